"""Random formulas of the whole grammar, some damaged, are fitted or refused, within a cap on memory and time."""

import random
import subprocess
import sys
import warnings

import numpy as np
import pytest

import suora

ROWS = np.random.default_rng(0).uniform(0.5, 3, (5, 80))
DATA = {**dict(zip("yabcz", ROWS, strict=True)), "g": list("pqrs") * 20, "f": np.arange(80) % 5}
NUMBERS = ["0", "1", "2", "-1", "0.5", "3", "1e300", "1e-300", "100000", "1e999"]
SHAPES = [
    *(f"{{}} {operator} {{}}" for operator in ("+", "-", "*", "/", "^", ">", "==", "!=", "<=", "&", "|", "and")),
    *["({})", "-{}", "!{}", "log({})", "log({}, {})", "max({}, {})", "min({}, {})", "ifelse({}, {}, {})", "exp({})"],
    *["{} %in% c({}, {})", "g == 'p'"],
]
TERMS = ["I({})", "offset({})", "poly({}, N)", "bs({}, df=N)", "ns({}, df=N)", "bs({}, knots=c(N, N))", "scale({})"]
PIECES = [*"~+-*/:^.|(),=<!`'\" ", "%in%", "df=", "bs(", "offset("]


def expression(rng, depth=2):
    if depth == 0 or rng.random() < 0.45:
        return rng.choice([*"aabbccz", "g", rng.choice(NUMBERS)])
    return rng.choice(SHAPES).format(*(expression(rng, depth - 1) for _ in range(3)))


def terms(rng, depth=2):
    if depth and rng.random() < 0.6:
        shape = rng.choice(["{} + {}", "{} + {}", "{} * {}", "({}):{}", "({}) / {}", "({} + {})^2", "{} - {}"])
        return shape.format(terms(rng, depth - 1), terms(rng, depth - 1))
    term = rng.choice([*"abcg01", "C(f)", *TERMS]).format(expression(rng))
    return term.replace("N", rng.choice(NUMBERS), 1).replace("N", "2")


def model(rng):
    effects = rng.choice(["", "", "", " | f", " | f + g", " | f:g", f" | {terms(rng, 1)}"])
    stage = rng.choice(["", "", "", " | c ~ z", f" | {terms(rng, 0)} ~ {terms(rng, 1)}"])
    text = f"{rng.choice(['y', 'y', 'log(y)', expression(rng)])} ~ {terms(rng)}{effects}{stage}"
    if rng.random() < 0.15:
        place = rng.randrange(len(text))
        text = text[:place] + rng.choice(PIECES) + text[place + rng.randint(0, 2) :]
    keywords = {"where": expression(rng), "weights": expression(rng), "constraints": f"{expression(rng)} >= b"}
    keywords |= {"lasso": 0.1, "ridge": 1, "cluster": "f", "vcov": "HC3"}
    return text, {name: value for name, value in keywords.items() if rng.random() < 0.08}


def count_fits(seed, n_models, path):
    """A fit must also print, and predict the same once it is saved and loaded."""
    rng, n_fits = random.Random(seed), 0
    warnings.simplefilter("ignore", suora.SuoraWarning)
    for _ in range(n_models):
        text, keywords = model(rng)
        print(text, keywords, file=sys.stderr)
        try:
            fit = suora.fit(text, DATA, **keywords)
            fitted = fit.predict(DATA)
        except suora.SuoraError:
            continue
        fit.save(path)
        loaded = suora.load(path)
        assert loaded.response in str(loaded)
        np.testing.assert_allclose(loaded.predict(DATA), fitted, rtol=1e-9, atol=1e-9)
        n_fits += 1
    return n_fits


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_any_formula_is_fitted_or_refused(tmp_path):
    command = [sys.executable, "-W", "error::RuntimeWarning", __file__, tmp_path / "model.json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    assert int(done.stdout) > 300


if __name__ == "__main__":
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (2**33, 2**33))
    print(count_fits(0, 3000, sys.argv[1]))
