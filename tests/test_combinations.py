"""Every source with every kind of model and everything that follows a fit: the right answer, or a clear refusal.

Each kind of model is held to a peer on one frame. Every other source, and the saved model, must then agree with that.
"""

import warnings
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import sparse
from sklearn import linear_model

import suora
from sources import ARRAYS, REPEATABLE, ROUTES, TABLES, as_numpy, batches, fit_table
from suora import SuoraError, SuoraWarning

pytestmark = pytest.mark.filterwarnings("ignore::suora.SuoraWarning")

N = 120
_rng = np.random.default_rng(0)
_x, _u, _z, _shock, _noise = _rng.normal(size=(5, N))
_firm, _g = _rng.integers(0, 8, N), _rng.integers(0, 3, N)
FRAME = pd.DataFrame(
    {
        "x": _x,
        "u": _u,
        "z": _z,
        "p": _z + _shock + 0.3 * _x,
        "g": np.array(list("abc"))[_g],
        "firm": _firm,
        "year": np.arange(N) % 5,
        "w": _rng.uniform(0.5, 2, N),
        "k": _rng.integers(1, 4, N),
        "y": 1 + 2 * _x - _u + _z + 2 * _shock + _g + _firm / 3 + _noise,
    }
).round(6)
COLUMNS = FRAME.to_dict("list")


def ols(formula, rows=FRAME, weights=1.0):
    return smf.wls(formula, rows, weights=weights).fit().predict(FRAME).to_numpy()


def two_stage(rest, weights=1.0):
    stage = FRAME.assign(p=ols(f"p ~ {rest} + z", weights=weights))
    return ols(f"y ~ {rest} + p", stage, weights)


def penalised(model, rows=FRAME, weights=None, scaled=False):
    def matrix(frame):
        return np.column_stack((frame["x"], frame["u"], frame["g"] == "b", frame["g"] == "c")).astype(float)

    scales = matrix(rows).std(axis=0) if scaled else 1
    return model.fit(matrix(rows) / scales, rows["y"], weights).predict(matrix(FRAME) / scales)


def within_lasso():
    means = FRAME.groupby("firm")[["x", "u", "y"]].transform("mean")
    left = FRAME[["x", "u", "y"]] - means
    return means["y"].to_numpy() + lasso(0.3).fit(left[["x", "u"]], left["y"]).predict(left[["x", "u"]])


def lasso(alpha):
    return linear_model.Lasso(alpha, tol=1e-14, max_iter=10**5)


PLAIN, SOME = "y ~ x + u + g", FRAME.query("z > -1")
MODELS = {
    "plain": (PLAIN, {}, lambda: ols(PLAIN)),
    "weights": (PLAIN, {"weights": "1 / w^2"}, lambda: ols(PLAIN, weights=FRAME["w"] ** -2)),
    "counts": (PLAIN, {"counts": "k"}, lambda: ols(PLAIN, weights=FRAME["k"])),
    "where": (PLAIN, {"where": "z > -1"}, lambda: ols(PLAIN, SOME)),
    "clusters": (PLAIN, {"cluster": "firm"}, lambda: ols(PLAIN)),
    "offset": ("y ~ x + g + offset(u)", {}, lambda: ols("I(y - u) ~ x + g") + FRAME["u"].to_numpy()),
    "spline": ("y ~ bs(x, df=5) + g", {}, lambda: ols("y ~ bs(x, df=5) + g")),
    "effect": (f"{PLAIN} | firm", {}, lambda: ols(f"{PLAIN} + C(firm)")),
    "effects": (
        f"{PLAIN} | firm + year",
        {"weights": "w", "cluster": "firm"},
        lambda: ols(f"{PLAIN} + C(firm) + C(year)", weights=FRAME["w"]),
    ),
    "effect, spline": ("y ~ bs(x, df=5) + g | firm", {}, lambda: ols("y ~ bs(x, df=5) + g + C(firm)")),
    "effect, where": (f"{PLAIN} | firm", {"where": "z > -1"}, lambda: ols(f"{PLAIN} + C(firm)", SOME)),
    "effect, lasso": ("y ~ x + u | firm", {"lasso": 0.3}, within_lasso),
    "effect, constraints": (f"{PLAIN} | firm", {"constraints": "x + u = 0"}, lambda: ols("y ~ I(x - u) + g + C(firm)")),
    "instrument": ("y ~ x + g | p ~ z", {}, lambda: two_stage("x + g")),
    "instrument, effect": (
        "y ~ x + g | firm | p ~ z",
        {"weights": "w", "vcov": "HC1"},
        lambda: two_stage("x + g + C(firm)", FRAME["w"]),
    ),
    "ridge": (PLAIN, {"ridge": 9, "weights": "w"}, lambda: penalised(linear_model.Ridge(9), weights=FRAME["w"])),
    "lasso": (
        PLAIN,
        {"lasso": 0.3, "standardize": True, "where": "z > -1"},
        lambda: penalised(lasso(0.3), SOME, scaled=True),
    ),
    "positive": (PLAIN, {"positive": True}, lambda: penalised(linear_model.LinearRegression(positive=True))),
    "constraints": (PLAIN, {"constraints": "x + u = 0", "vcov": "HC1"}, lambda: ols("y ~ I(x - u) + g")),
    "spline, constraints": ("y ~ bs(x, df=5) + u + g", {"constraints": "u >= 0"}, lambda: ols("y ~ bs(x, df=5) + g")),
}


def report(fit, data, folder):
    fit.report(data, folder / "report.html")
    return len((folder / "report.html").read_text("utf-8")) > 10_000


# Each takes the fit, the data and a folder.
FIGURES = {
    "terms": lambda fit, *_: fit.terms(),
    "overview": lambda fit, *_: [fit.n, fit.df_residual, fit.sse, fit.sigma, fit.r2, fit.aic, fit.f_value],
    "anova": lambda fit, *_: fit.anova(),
    "vif": lambda fit, *_: fit.vif(),
    "estimate": lambda fit, *_: fit.estimate(f"`{fit.names[-1]}` - `{fit.names[-2]}`"),
    "predict": lambda fit, data, _: fit.predict(data),
    "intervals": lambda fit, data, _: fit.predict_interval(data),
    "residuals": lambda fit, data, _: fit.residuals(data),
    "score": lambda fit, data, _: [fit.score(data).rmse],
    "means": lambda fit, data, _: fit.means(data, "g"),
    "pairwise": lambda fit, data, _: fit.pairwise(data, "g"),
    "slopes": lambda fit, data, _: fit.slopes(data, "x"),
    "observations": lambda fit, data, _: fit.observations(data),
    "with_vcov": lambda fit, data, _: fit.with_vcov(data, vcov="HC0").std_error,
    "check": lambda fit, data, _: [len(str(fit.check(data)).splitlines())],
}
PICTURES = {
    "report": report,
    "summary": lambda fit, *_: fit.response in str(fit) and fit.response in fit._repr_html_(),
    "compare": lambda fit, data, _: "Cross-validated" in str(suora.compare(fit, fit, data=data, folds=3)),
    **{
        f"plot {kind}": lambda fit, data, _, kind=kind: bool(fit.plot(data, kind=kind).axes)
        for kind in ("fit", "diagnostics", "coefficients", "partial", "means", "effects", "correlation")
    },
}


def outcome(action, *arguments):
    """The numbers of the answer, or the refusal."""
    try:
        answer = action(*arguments)
        answer = answer.compute() if hasattr(answer, "compute") else answer
    except SuoraError as error:
        return error
    if hasattr(answer, "to_pandas") or isinstance(answer, pd.DataFrame):
        answer = (answer if isinstance(answer, pd.DataFrame) else answer.to_pandas()).select_dtypes(float)
    return np.asarray(answer, dtype=float)


@cache
def on_a_frame(model, follow_up=None):
    formula, keywords, _ = MODELS[model]
    if follow_up:
        return outcome(FIGURES[follow_up], on_a_frame(model), FRAME, None)
    with warnings.catch_warnings(action="ignore", category=SuoraWarning):
        return suora.fit(formula, FRAME, **keywords)


def assert_agrees(found, expected, what, reads_once=False):
    if isinstance(expected, SuoraError) or (reads_once and isinstance(found, SuoraError)):
        assert isinstance(found, SuoraError), what
    else:
        assert not isinstance(found, SuoraError), f"{what}: {found}"
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9, err_msg=what)


@pytest.mark.parametrize("source", [*ROUTES, "saved"])
@pytest.mark.parametrize("model", MODELS)
def test_every_source_model_and_follow_up(model, source, tmp_path):
    formula, keywords, peer = MODELS[model]
    if source == "saved":
        on_a_frame(model).save(tmp_path / "model.json")
        fit = suora.load(tmp_path / "model.json")
    else:
        fit = outcome_of_fit(source, formula, tmp_path, keywords)
    if isinstance(fit, SuoraError):
        # Only what is read once may refuse, and only what needs the rows again.
        assert source in ("generator", "accumulator", "merged"), fit
        assert keywords.keys() & {"vcov", "cluster"} or "bs(" in formula, fit
        return
    assert fit.predict(FRAME) == pytest.approx(peer(), rel=1e-8, abs=1e-8)
    data = REPEATABLE.get(source, REPEATABLE["pandas"])(COLUMNS, tmp_path)
    for name, action in FIGURES.items():
        given = iter(batches(COLUMNS)) if source == "generator" else data
        assert_agrees(outcome(action, fit, given, tmp_path), on_a_frame(model, name), name, source == "generator")


def outcome_of_fit(source, formula, folder, keywords):
    try:
        return fit_table(source, formula, COLUMNS, folder, **keywords)
    except SuoraError as error:
        return error


@pytest.mark.parametrize("model", MODELS)
def test_every_model_is_drawn_or_refused(model, tmp_path):
    """The sources take turns, as a picture gets its rows by way of the figures above."""
    source = list(REPEATABLE)[list(MODELS).index(model) % len(REPEATABLE)]
    data = REPEATABLE[source](COLUMNS, tmp_path)
    for name, action in PICTURES.items():
        found = outcome(action, on_a_frame(model), data, tmp_path)
        assert (name.startswith("plot") and isinstance(found, SuoraError)) or found == 1, f"{name}: {found}"


@pytest.mark.parametrize("source", TABLES)
@pytest.mark.parametrize("model", MODELS)
def test_every_model_is_cross_validated(model, source, tmp_path):
    formula, keywords, _ = MODELS[model]
    found = suora.cross_validate(formula, TABLES[source](COLUMNS, tmp_path), folds="k", **keywords)
    assert np.asarray(found["sse"]) == pytest.approx(held_out_errors(model), rel=1e-8)


@cache
def held_out_errors(model):
    formula, keywords, _ = MODELS[model]
    rows = FRAME.query(keywords.get("where", "k > 0"))
    weights = rows.eval(keywords.get("weights", keywords.get("counts", "1")).replace("^", "**"))
    squares = [
        (rows["y"] - suora.fit(formula, rows[rows["k"] != fold], **keywords).predict(rows)) ** 2 for fold in (1, 2, 3)
    ]
    return [(each * weights)[rows["k"] == fold].sum() for fold, each in enumerate(squares, 1)]


@pytest.mark.parametrize("model", MODELS)
def test_every_model_rolls_or_is_refused(model):
    formula, keywords, _ = MODELS[model]
    found = outcome(lambda: suora.fit_rolling(formula, FRAME, None, **keywords))
    if isinstance(found, SuoraError):
        assert "|" in formula, found
    else:
        last = found[FRAME.query(keywords.get("where", "k > 0")).index[-1]]
        assert last == pytest.approx(on_a_frame(model).coef, rel=1e-8, abs=1e-9)


@pytest.mark.parametrize("method", ["lasso", "forward"])
@pytest.mark.parametrize("model", MODELS)
def test_every_model_is_selected_alike_from_every_source_or_refused(model, method, tmp_path):
    formula, keywords, _ = MODELS[model]

    def errors(source):
        return suora.select(formula, TABLES[source](COLUMNS, tmp_path), method, folds=3, **keywords).table

    expected = outcome(errors, "pandas")
    is_choosable = "~ z" not in formula and keywords.keys() <= {"weights", "counts", "where", "positive"}
    assert isinstance(expected, SuoraError) != (is_choosable and (model, method) != ("positive", "forward"))
    for source in "glob", "lazy", "dask", "generator":
        assert_agrees(outcome(errors, source), expected, source)


@pytest.mark.parametrize("kind", [*ARRAYS, "sparse"])
@pytest.mark.parametrize("keywords", [{}, {"ridge": 9}, {"lasso": 0.3}, {"constraints": "x0 + x1 = 0"}], ids=str)
def test_every_kind_of_array_agrees_with_the_formula(keywords, kind):
    x, y, w = FRAME[["x", "u", "z"]].to_numpy(), FRAME["y"].to_numpy(), FRAME["w"].to_numpy()
    table = {"x0": x[:, 0], "x1": x[:, 1], "x2": x[:, 2], "y": y}
    given = (sparse.csr_array(x), y) if kind == "sparse" else (ARRAYS[kind](x), ARRAYS[kind](y))
    fit, same = suora.fit(*given, weights=w, **keywords), suora.fit("y ~ .", table, weights=w, **keywords)
    assert as_numpy(fit.predict(given[0])) == pytest.approx(same.predict(table), rel=1e-9)
    for function in partial(suora.cross_validate, **keywords), lambda *rows, **more: suora.select(*rows, **more).table:
        found, expected = (outcome(partial(function, weights=w, folds=3), *rows) for rows in (given, ("y ~ .", table)))
        assert_agrees(found, expected, "folds")
