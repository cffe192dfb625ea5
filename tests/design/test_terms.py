"""Formulas through `suora.fit`: the names of the terms, and their columns against Formulaic's."""

import formulaic
import numpy as np
import pandas as pd
import pytest

import suora


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    columns = {name: rng.uniform(1, 3, 120) for name in ("a", "y", "b")}
    return pd.DataFrame(columns | {"g": rng.choice(["p", "q", "r"], 120), "year": rng.choice([2007, 2008], 120)})


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("1", "Intercept"),
        (".", "Intercept a b g[q] g[r] year"),
        ("0 + . - g - year", "a b"),
        (". - g + log(a) + a:b", "Intercept a b year log(a) a:b"),
        (". - g + C(year)", "Intercept a b year[2008]"),
        ("(. - g)^2 - a:b", "Intercept a b year a:year b:year"),
        ("a * g", "Intercept a g[q] g[r] a:g[q] a:g[r]"),
        ("g / a", "Intercept g[q] g[r] g[p]:a g[q]:a g[r]:a"),
        ("b:a + a", "Intercept a b:a"),
        ("C(g, ref='r') + factor(year, ref=2008)", "Intercept g[p] g[q] year[2007]"),
        ("poly(a, 3)", "Intercept a a^2 a^3"),
        ("a + a**2 + I(a^2) + log(b)^2", "Intercept a a^2 log(b)^2"),
        ("I(a / b) + center(a) + scale(b)", "Intercept I(a/b) center(a) scale(b)"),
        ("A + ` B `", "Intercept a b"),
    ],
)
def test_names_of_the_terms_also_once_saved(table, terms, names, tmp_path):
    fit = suora.fit(f"y ~ {terms}", table)
    fit.save(tmp_path / "model.json")
    loaded = suora.load(tmp_path / "model.json")
    assert list(fit.names) == list(loaded.names) == names.split()
    assert loaded.predict(table) == pytest.approx(fit.predict(table), rel=1e-12)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ a * b * g",
        "y ~ (a + b + g)**2 - a:b",
        "y ~ g / a",
        "y ~ 0 + g + g:b",
        "y ~ C(year) * g - 1",
        "log(y) ~ I(a / (b + 1)) + exp(-b) + I(-a**2 + 2 * b - 1 - a)",
    ],
)
def test_model_is_the_one_that_formulaic_builds(table, formula):
    response, design = (part.to_numpy(dtype=float) for part in formulaic.model_matrix(formula, table))
    fit = suora.fit(formula, table)
    assert len(fit.names) == design.shape[1]
    assert fit.predict(table) == pytest.approx((design @ np.linalg.lstsq(design, response)[0]).ravel(), rel=1e-9)


def test_removed_column_is_not_read(table):
    fit = suora.fit("y ~ . - broken - g", table.assign(broken=[np.inf, np.nan] * 60))
    assert (list(fit.names), fit.n) == (["Intercept", "a", "b", "year"], 120)


def test_removed_column_must_exist(table):
    with pytest.raises(suora.SuoraError, match="yaer"):
        suora.fit("y ~ . - yaer", table)


def test_backticks_stay_out_of_the_names(table):
    renamed = table.rename(columns={"a": "fixed acidity", "y": "J-D"})
    fit = suora.fit("`J-D` ~ `fixed acidity` + log(`fixed acidity`)", renamed)
    assert list(fit.names) == ["Intercept", "fixed acidity", "log(fixed acidity)"]
