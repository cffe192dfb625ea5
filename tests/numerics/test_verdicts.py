"""What counts as aliased or exact is judged row by row, and alike for a fit, a stream, a group and a window."""

import numpy as np
import pytest

import exact
import suora
from sources import ARRAYS, fit_table, fit_window
from suora import SuoraWarning

ROUTES = ["dict", "list", "generator", "group", "group of a list", "group of a generator", "window"]
every_route = pytest.mark.parametrize("route", ROUTES)
pytestmark = pytest.mark.filterwarnings("ignore:In .* windows")

N = 90
A, B, NOISE = np.random.default_rng(0).standard_normal((3, N))


def figures(route, formula, columns, **keywords):
    if route == "window":
        return fit_window(formula, columns, **keywords)
    fit = fit_table(route, formula, columns, None, **keywords)
    return fit.coef, fit.std_error


def with_value(values, value, row=N // 2):
    return np.where(np.arange(len(values)) == row, value, values)


def assert_true_fit(route, columns, rel=1e-7):
    """Nothing is aliased, and the standard errors are those of the real residuals."""
    terms = [name for name in columns if name not in "yw"]
    truth = exact.least_squares([[1] * len(columns["y"]), *map(columns.get, terms)], columns["y"], columns.get("w"))
    coef, std_error = figures(route, "y ~ " + " + ".join(terms), columns, weights="w" if "w" in columns else None)
    assert exact.correct_digits(coef, truth) >= 10
    assert std_error == pytest.approx(truth.std_error, rel=rel, abs=0)


@every_route
@pytest.mark.parametrize("weight", [1e12, 1e18])
def test_one_heavy_row_excuses_no_other(route, weight):
    assert_true_fit(route, {"a": A, "b": B, "y": 1 + A - B + 1e-3 * NOISE, "w": with_value(np.ones(N), weight)}, 1e-4)


@every_route
def test_one_huge_row_on_the_line_excuses_no_other(route):
    a = with_value(A, 2.0**32)
    assert_true_fit(route, {"a": a, "y": 2 * a + with_value(1e-2 * NOISE, 0)}, 1e-4)


@every_route
def test_jitter_of_forty_units_in_the_last_place_is_real(route):
    a = np.arange(N, dtype=float)
    assert_true_fit(route, {"a": a, "y": 2.0**30 + a / 4 + np.rint(40 * NOISE) * 2.0**-22})


@pytest.mark.parametrize("route", [route for route in ROUTES if route != "window"])
def test_whole_numbers_carry_no_rounding(route):
    a = (1e7 + np.rint(30 * A)).astype(np.float32)
    assert_true_fit(route, {"a": a, "b": a + (B > 0).astype(np.float32), "y": NOISE})


@pytest.mark.parametrize("kind", ARRAYS)
def test_many_quiet_rows_do_not_drown_one_that_differs(kind):
    a = np.random.default_rng(1).uniform(1, 2, 100_000).astype(np.float32)
    x = np.column_stack((a, with_value(a, a[7] + np.float32(2e-5), row=7)))
    fit = suora.fit(ARRAYS[kind](x), ARRAYS[kind](np.cos(np.arange(len(a)))))
    assert (fit.rank, fit.aliased) == (3, {})


@every_route
def test_a_row_of_zeros_does_not_hide_a_change_of_units(route, recwarn):
    km = with_value(100 * abs(A), 0)
    miles = np.array([float(f"{value / 1.609344:.15g}") for value in km])
    coef, std_error = figures(route, "y ~ km + miles", {"km": km, "miles": miles, "y": NOISE})
    truth = exact.least_squares([[1] * N, km], NOISE)
    assert np.isnan([coef[2], std_error[2]]).all()
    assert [*coef[:2], *std_error[:2]] == pytest.approx([*truth.coef, *truth.std_error], rel=1e-10)
    assert route == "window" or any(each.category is SuoraWarning for each in recwarn)


@every_route
def test_a_response_computed_in_float64_is_fitted_exactly(route):
    coef, std_error = figures(route, "y ~ a + b", {"a": A, "b": B, "y": 0.1 + 0.7 * A - B / 3})
    assert coef == pytest.approx([0.1, 0.7, -1 / 3], rel=1e-13)
    assert std_error.tolist() == [0, 0, 0]


EXTREMES = {
    "one heavy row": {"a": A, "y": A + NOISE, "w": with_value(np.ones(N), 1e12)},
    "wild weights": {"a": A, "y": A + NOISE, "w": 10 ** (2.5 * B)},
    "a placeholder in x": {"a": with_value(A, 999_999_999), "y": A + NOISE},
    "a placeholder in y": {"a": A, "y": with_value(A + NOISE, -999_999_999)},
    "faint noise": {"a": A, "y": 3 + A + 1e-9 * NOISE},
}


@pytest.mark.parametrize("route", ["dict", "list", "group", "window"])
@pytest.mark.parametrize("case", EXTREMES)
@pytest.mark.parametrize("vcov", ["HC0", "HC1", "HC2", "HC3", "HAC", "clustered"])
def test_robust_errors_keep_seven_digits(route, case, vcov):
    columns = {"w": np.ones(N), "firm": np.arange(N) % 7, **EXTREMES[case]}
    ours, theirs = {
        "HAC": ({"vcov": "HAC", "lags": 3}, {"lags": 3}),
        "clustered": ({"cluster": "firm"}, {"clusters": columns["firm"]}),
    }.get(vcov, ({"vcov": vcov},) * 2)
    expected = exact.robust_std_errors([[1] * N, columns["a"]], columns["y"], columns["w"], **theirs)
    assert figures(route, "y ~ a", columns, weights="w", **ours)[1] == pytest.approx(expected, rel=1e-7, abs=0)
