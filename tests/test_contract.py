"""Each promise once, over every source and method. Expected values come from exact arithmetic."""

import math
import pickle
import warnings
from fractions import Fraction
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

import exact
import suora
from sources import ARRAYS, GROUPED, REPEATABLE, ROUTES, TABLES, as_numpy, fit_table, fit_window
from suora import SuoraError, SuoraWarning

METHODS = ["auto", "closed-form", "normal", "qr", "svd", "iterative"]
N = 400
ONES = [1] * N

every_route = pytest.mark.parametrize("source", ROUTES)
every_table = pytest.mark.parametrize("source", TABLES)
every_repeatable = pytest.mark.parametrize("source", [*REPEATABLE, "group", "group of a list"])
every_array = pytest.mark.parametrize("kind", ARRAYS)


def typed(values):
    """With the 15 digits that every file format keeps."""
    return [float(f"{value:.15g}") for value in values]


def ill_conditioned(rng):
    """Three predictors of condition number 1e5, far from zero."""
    rotation = np.linalg.qr(rng.standard_normal((3, 3)))[0]
    x = (rng.standard_normal((N, 3)) * [1, 3e-3, 1e-5]) @ rotation + [1e3, -50, 7]
    a, b, c, y = map(typed, (*x.T, x @ [1, -2, 3] + 1e-3 * rng.standard_normal(N)))
    return "y ~ a + b + c", {"a": a, "b": b, "c": c, "y": y}, {"Intercept": ONES, "a": a, "b": b, "c": c}


def offsets(rng):
    """Epoch seconds in order, beside picometres and billions."""
    t = (1_700_000_000 + np.sort(rng.integers(0, 5000, N))).tolist()
    small, large = typed(1e-12 * rng.standard_normal(N)), typed(1e9 * (1e3 + rng.standard_normal(N)))
    y = typed(1e9 + 0.01 * np.subtract(t, t[0]) + 1e12 * np.array(small) + rng.standard_normal(N))
    terms = {"t": t, "small": small, "large": large}
    return "y ~ .", {**terms, "y": y}, {"Intercept": ONES, **terms}


def late_reference(rng):
    """The level that sorts first, and so is the reference, has only the last rows."""
    g = ["m"] * 90 + rng.choice(["m", "z"], 290).tolist() + ["a"] * 20
    x = typed(2000 + np.arange(N) + rng.random(N))
    y = typed(np.multiply(x, [{"a": 1, "m": 2, "z": -1}[level] for level in g]) + rng.standard_normal(N))
    dummies = {f"g[{level}]": [int(each == level) for each in g] for level in "mz"}
    slopes = {f"x:{name}": np.multiply(x, dummy) for name, dummy in dummies.items()}
    return "y ~ x * g", {"x": x, "g": g, "y": y}, {"Intercept": ONES, "x": x, **dummies, **slopes}


def sorted_polynomial(rng):
    """No batch spans the range of the whole."""
    x = typed(np.linspace(1950, 2030, N))
    y = typed(np.sin(np.divide(x, 15)) + 0.01 * rng.standard_normal(N))
    powers = {f"x^{power}": [Fraction(value) ** power for value in x] for power in range(2, 7)}
    return "y ~ poly(x, 6)", {"x": x, "y": y}, {"Intercept": ONES, "x": x, **powers}


def no_intercept(rng):
    x = typed(1e6 + np.arange(N) * 0.37)
    y = typed(np.multiply(x, 3) + rng.standard_normal(N))
    return "y ~ 0 + x + x^3", {"x": x, "y": y}, {"x": x, "x^3": [Fraction(value) ** 3 for value in x]}


CASES = [ill_conditioned, offsets, late_reference, sorted_polynomial, no_intercept]
WEIGHTS = [0.0] * 20 + typed(np.geomspace(1e-3, 1e3, N - 40)) + [0.0, 1.0] * 10
COUNTS = [0, 1, 2, 5] * (N // 4)


@cache
def made(case, weighted=False):
    formula, columns, terms = case(np.random.default_rng(0))
    truth = exact.least_squares(terms.values(), columns["y"], WEIGHTS if weighted else None)
    fitted = [
        sum(map(Fraction.__mul__, truth.exact_coef, row))
        for row in zip(*map(exact.rational, terms.values()), strict=True)
    ]
    residuals = np.array([float(Fraction(value) - mean) for value, mean in zip(columns["y"], fitted, strict=True)])
    return SimpleNamespace(
        formula=formula, columns=columns, terms=terms, truth=truth, fitted=np.array(fitted, float), residuals=residuals
    )


def assert_exact(fit, truth):
    digits = exact.correct_digits(fit.coef, truth)
    assert 10 <= fit.digits <= digits
    assert fit.std_error == pytest.approx(truth.std_error, rel=1e-9, abs=0)
    assert fit.sse == pytest.approx(truth.sse, rel=1e-9, abs=0)


def as_arrays(case, kind):
    x = np.array([values for name, values in case.terms.items() if name != "Intercept"], dtype=float).T
    return ARRAYS[kind](x), ARRAYS[kind](np.array(case.columns["y"]))


def sandwich(case, groups):
    """The standard errors of CR0, which is HC0 if each row is its own group."""
    x = np.array(list(case.terms.values()), dtype=float).T
    centring = np.eye(x.shape[1])
    centring[0, 1:] = -x[:, 1:].mean(axis=0)
    q, r = np.linalg.qr(x @ centring)
    sums = np.zeros((max(groups) + 1, x.shape[1]))
    np.add.at(sums, groups, q * case.residuals[:, None])
    return np.linalg.norm(centring @ np.linalg.solve(r, sums.T), axis=1)


@every_route
@pytest.mark.parametrize("case", CASES)
def test_hard_data_has_ten_digits(source, case, tmp_path):
    case = made(case)
    fit = fit_table(source, case.formula, case.columns, tmp_path)
    assert (fit.names, fit.n) == (tuple(case.terms), N)
    assert_exact(fit, case.truth)


@every_route
@pytest.mark.parametrize("case", [offsets, late_reference])
def test_weights_have_ten_digits_and_zeros_count_for_nothing(source, case, tmp_path):
    case = made(case, weighted=True)
    fit = fit_table(source, case.formula, {**case.columns, "w": WEIGHTS}, tmp_path, weights="w")
    assert fit.n == N - 30
    assert_exact(fit, case.truth)


@pytest.mark.filterwarnings("ignore:In .* windows")
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("weighted", [False, True])
def test_a_window_has_ten_digits(case, weighted):
    case = made(case, weighted)
    coef, std_error = fit_window(case.formula, case.columns, weights=WEIGHTS * 2 if weighted else None)
    assert exact.correct_digits(coef, case.truth) >= 10
    assert std_error == pytest.approx(case.truth.std_error, rel=1e-9, abs=0)


@every_route
def test_counts_repeat_rows(source, tmp_path):
    case = made(ill_conditioned)
    fit = fit_table(source, case.formula, {**case.columns, "k": COUNTS}, tmp_path, counts="k")
    y, *terms = (np.repeat(values, COUNTS) for values in (case.columns["y"], *case.terms.values()))
    assert fit.n == sum(COUNTS)
    assert_exact(fit, exact.least_squares(terms, y))


@every_route
def test_missing_rows_are_left_out_and_counted(source, tmp_path):
    """Whole batches lack a column's values, the first among them."""
    case = made(late_reference)
    gaps = {"g": range(20), "x": range(60, 150), "y": range(145, 155)}
    columns = {
        name: [None if row in gaps[name] else value for row, value in enumerate(values)]
        for name, values in case.columns.items()
    }
    kept = [row for row in range(N) if not any(row in rows for rows in gaps.values())]
    y, *terms = (np.take(values, kept) for values in (case.columns["y"], *case.terms.values()))
    fit = fit_table(source, case.formula, columns, tmp_path)
    assert (fit.n, fit.n_dropped) == (285, 115)
    assert_exact(fit, exact.least_squares(terms, y))


@every_route
def test_an_aliased_term_is_named_with_its_relation(source, tmp_path):
    a, b = [row / 10 for row in range(50)], [row * row % 17 / 10 for row in range(50)]
    y = [row % 7 for row in range(50)]
    with pytest.warns(SuoraWarning, match="In 1 of 1 groups" if source in GROUPED else "c is aliased"):
        fit = fit_table(source, "y ~ a + b + c", {"a": a, "b": b, "c": typed(np.add(a, b) + 2), "y": y}, tmp_path)
    assert fit.notes[0].startswith("c is aliased")
    assert fit.aliased == {"c": {"Intercept": 2, "a": 1, "b": 1}}
    assert fit.coef[:3] == pytest.approx(exact.least_squares([[1] * 50, a, b], y).coef, rel=1e-10)


@every_route
def test_bad_input_is_refused(source, tmp_path):
    columns = {"x": list(range(50)), "y": [row % 7 for row in range(50)], "w": [1] * 49 + [-1], "none": [None] * 50}
    for formula, keywords, message in [
        ("y ~ log(x)", {}, r"log\(x\) is undefined or infinite at (row 0|line 2)"),
        ("y ~ x", {"weights": "w"}, "'w' is -1 at"),
        ("y ~ xx", {}, "Did you mean 'x'"),
        # A group without usable rows gets NaN and a note.
        *[("none ~ x", {}, "'none' is missing in 50 of 50 rows")] * (source not in GROUPED),
    ]:
        with pytest.raises(SuoraError, match=message):
            fit_table(source, formula, columns, tmp_path, **keywords)


@every_route
def test_a_fit_holds_no_rows(source, tmp_path):
    case = made(ill_conditioned)
    assert len(pickle.dumps(fit_table(source, case.formula, case.columns, tmp_path))) < 8 * N * 2


@every_table
@pytest.mark.parametrize("method", METHODS)
def test_every_method_solves_every_table(source, method, tmp_path):
    fit = fit_table(source, "y ~ x", {"x": [0, 1, 2, 3] * 5, "y": [1, 2, 6, None] * 5}, tmp_path, method=method)
    assert (fit.n, fit.n_dropped) == (15, 5)
    assert fit.coef == pytest.approx([0.5, 2.5], rel=1e-10)
    assert method in ("auto", fit.method)


@every_route
def test_ridge_and_positive_act_on_all_the_rows(source, tmp_path):
    case = made(late_reference)
    x, y = case.columns["x"], case.columns["y"]
    # A penalty is one more row for each slope.
    truth = exact.least_squares([[*ONES, 0], [*x, 1000]], [*y, 0])
    assert fit_table(source, "y ~ x", case.columns, tmp_path, ridge=1e6).coef == pytest.approx(truth.coef, rel=1e-10)
    assert truth.coef[1] < 0
    assert fit_table(source, "y ~ x", case.columns, tmp_path, positive=True).coef == pytest.approx([np.mean(y), 0])


@pytest.mark.parametrize("source", [source for source in ROUTES if source not in GROUPED])
def test_more_terms_than_rows_give_the_shortest_slopes(source, tmp_path):
    with warnings.catch_warnings(action="ignore", category=SuoraWarning):
        fit = fit_table(source, "y ~ a + b", {"a": [0, 3], "b": [0, 4], "y": [1, 26]}, tmp_path)
    assert fit.coef == pytest.approx([1, 3, 4], rel=1e-10)


@pytest.mark.parametrize("source", ["dict", "list", "dask"])
@pytest.mark.parametrize("method", [method for method in METHODS if method != "closed-form"])
@pytest.mark.parametrize("case", [ill_conditioned, late_reference])
def test_no_method_claims_more_digits_than_it_has(source, method, case, tmp_path):
    case = made(case)
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        fit = fit_table(source, case.formula, case.columns, tmp_path, method=method)
    assert fit.digits <= max(exact.correct_digits(fit.coef, case.truth), 0)
    assert fit.digits >= 10 or any(each.category is SuoraWarning for each in raised)


@every_table
def test_predictions_and_scores_are_exact(source, tmp_path):
    case = made(sorted_polynomial)
    fit = suora.fit(case.formula, case.columns)
    assert as_numpy(fit.predict(TABLES[source](case.columns, tmp_path))) == pytest.approx(case.fitted, abs=1e-12)
    scores = fit.score(TABLES[source](case.columns, tmp_path))
    assert (scores.n, scores.sse, scores.mae) == pytest.approx((N, case.truth.sse, abs(case.residuals).mean()), 1e-10)
    assert scores.r2 == pytest.approx(1 - case.truth.sse / (N * np.var(case.columns["y"])), rel=1e-10)


@every_repeatable
def test_center_and_scale_learn_from_all_the_rows(source, tmp_path):
    case = made(late_reference)
    x, y = np.array(case.columns["x"]), case.columns["y"]
    truth = exact.least_squares([ONES, (x - x.mean()) / x.std(ddof=1)], y)
    assert fit_table(source, "y ~ scale(x)", case.columns, tmp_path).coef == pytest.approx(truth.coef, rel=1e-10)


@every_repeatable
def test_robust_errors_span_the_batches(source, tmp_path):
    case, groups = made(late_reference), [row * row % 23 for row in range(N)]
    columns, n_groups = {**case.columns, "firm": groups}, len(set(groups))
    fit = fit_table(source, case.formula, columns, tmp_path, vcov="HC0")
    assert fit.std_error == pytest.approx(sandwich(case, range(N)), rel=1e-8)
    fit = fit_table(source, case.formula, columns, tmp_path, cluster="firm")
    factor = math.sqrt(n_groups / (n_groups - 1) * (N - 1) / (N - 6))
    assert fit.std_error == pytest.approx(factor * sandwich(case, groups), rel=1e-8)


@pytest.mark.parametrize("source", [source for source in ROUTES if source not in REPEATABLE | GROUPED])
@pytest.mark.parametrize(("formula", "vcov"), [("y ~ center(x)", "classical"), ("y ~ x", "HC1")])
def test_one_pass_refuses_what_needs_two(source, formula, vcov, tmp_path):
    with pytest.raises(SuoraError, match=r"list of batches|sees each batch once"):
        fit_table(source, formula, made(late_reference).columns, tmp_path, vcov=vcov)


@every_array
@pytest.mark.parametrize("case", [ill_conditioned, offsets, late_reference])
@pytest.mark.parametrize("weighted", [False, True])
def test_hard_arrays_have_ten_digits(kind, case, weighted):
    case = made(case, weighted)
    fit = suora.fit(*as_arrays(case, kind), weights=ARRAYS[kind](np.array(WEIGHTS)) if weighted else None)
    assert fit.n == N - 30 * weighted
    assert_exact(fit, case.truth)


@every_array
def test_arrays_take_counts_and_no_intercept(kind):
    case = made(ill_conditioned)
    y, _, *terms = (np.repeat(values, COUNTS) for values in (case.columns["y"], *case.terms.values()))
    assert_exact(suora.fit(*as_arrays(case, kind), counts=COUNTS, intercept=False), exact.least_squares(terms, y))


@every_array
@pytest.mark.parametrize(
    "x",
    [
        np.linspace(100, 101, 60, dtype=np.float32),
        np.arange(60) ** 2 + 1_700_000_000_123_456_789,
        np.arange(60, dtype=np.uint64) ** 2 + np.uint64(2**63 + 1),
        np.arange(60, dtype=np.int8) * 2,
        np.arange(60) % 3 == 0,
    ],
    ids=lambda x: str(x.dtype),
)
def test_any_real_type_is_fitted_as_it_stands(kind, x):
    y = np.cos(np.arange(60), dtype=np.float32)
    assert_exact(suora.fit(ARRAYS[kind](x), ARRAYS[kind](y)), exact.least_squares([[1] * 60, x], y))


@every_array
@pytest.mark.parametrize("method", METHODS)
def test_every_method_solves_arrays(kind, method):
    x, y = ARRAYS[kind](np.array([0.0, 1, 2, 3] * 5)), ARRAYS[kind](np.array([1.0, 2, 6, 9] * 5))
    fit = suora.fit(x, y, weights=[1, 1, 1, 0] * 5, method=method)
    assert fit.coef == pytest.approx([0.5, 2.5], rel=1e-10)
    assert method in ("auto", fit.method)


@every_array
def test_arrays_take_ridge_and_more_terms_than_rows(kind):
    x, y = ARRAYS[kind](np.array([[0.0, 0], [3, 4]])), ARRAYS[kind](np.array([1.0, 26]))
    with warnings.catch_warnings(action="ignore", category=SuoraWarning):
        assert suora.fit(x, y).coef == pytest.approx([1, 3, 4], rel=1e-10)
        assert suora.fit(x, y, ridge=12.5).coef == pytest.approx([7.25, 1.5, 2], rel=1e-10)


@every_array
def test_arrays_are_predicted_in_their_own_kind_and_left_unchanged(kind):
    case = made(ill_conditioned)
    x, y = as_arrays(case, kind)
    before = as_numpy(x).copy(), as_numpy(y).copy()
    fit = suora.fit(x, y)
    fitted = fit.predict(x)
    assert type(fitted) is type(x)
    assert as_numpy(fitted) == pytest.approx(case.fitted, rel=1e-12)
    assert fit.score(x, y).sse == pytest.approx(case.truth.sse, rel=1e-9)
    assert suora.score(y, fitted).sse == pytest.approx(case.truth.sse, rel=1e-6)
    assert np.array_equal(as_numpy(x), before[0])
    assert np.array_equal(as_numpy(y), before[1])


@every_array
def test_arrays_have_robust_errors(kind):
    case, groups = made(late_reference), np.arange(N) % 7
    x, y = as_arrays(case, kind)
    assert suora.fit(x, y, vcov="HC0").std_error == pytest.approx(sandwich(case, range(N)), rel=1e-8)
    clustered = math.sqrt(7 / 6 * (N - 1) / (N - 6)) * sandwich(case, groups)
    assert suora.fit(x, y, cluster=ARRAYS[kind](groups)).std_error == pytest.approx(clustered, rel=1e-8)


@every_array
def test_bad_arrays_are_refused_at_their_row(kind):
    make, x, y = ARRAYS[kind], np.random.default_rng(0).random((50, 3)), np.arange(50.0)
    holed, endless = x.copy(), y.copy()
    holed[37, 2], endless[41] = np.nan, np.inf
    for arrays, keywords, message in [
        ((holed, y), {}, r"Column 2 \(x2\) of X is NaN at row 37"),
        ((x, endless), {}, "y is infinite at row 41"),
        ((x, y[:-1]), {}, "y has 49 rows, but (X|the data) has 50"),
        ((x, y), {"weights": make(abs(y - 21) - 1)}, "weights is -1 at row 21"),
        ((x, y), {"counts": make(1 - (y == 30) / 2)}, "counts is 0.5 at row 30"),
        ((x, y), {"weights": 0 * y}, "Every row has a weight or count of zero"),
        ((x[:0], y[:0]), {}, "no rows"),
        ((x * 1j, y), {}, "not real numbers"),
    ]:
        with pytest.raises(SuoraError, match=message):
            suora.fit(*map(make, arrays), **keywords)
    fit = suora.fit(x, y)
    assert np.flatnonzero(np.isnan(as_numpy(fit.predict(make(holed))))).tolist() == [37]
    with pytest.raises(SuoraError, match="X has 2 columns, but the fit has 3"):
        fit.predict(make(x[:, :2]))
