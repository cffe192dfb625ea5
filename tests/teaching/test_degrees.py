"""`degree_curve` against refits in rational arithmetic."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import suora
from exact import least_squares, rational
from suora.teaching.degrees import best_degree, degree_columns


def exact_errors(x, y, degree):
    """Each row's residual in the fit of all rows, and in the fit of the others."""
    x, y = rational(x), rational(y)
    powers = [[(value - x[0]) ** power for value in x] for power in range(degree + 1)]

    def residual(row, coef):
        return float(y[row] - sum(c * column[row] for c, column in zip(coef, powers, strict=True)))

    rows = range(len(x))
    whole = least_squares(powers, y).exact_coef
    others = [least_squares(powers, y, [Fraction(other != row) for other in rows]).exact_coef for row in rows]
    return np.array([[residual(row, whole), residual(row, others[row])] for row in rows]).T


def assert_exact(x, y, degree):
    columns = degree_columns("y ~ x", {"x": x, "y": y}, degree)
    for part, errors in zip(("train", "validation"), exact_errors(x, y, degree), strict=True):
        mse = np.mean(errors**2)
        expected = {"mse": mse, "rmse": mse**0.5, "mae": np.mean(abs(errors)), "r2": 1 - mse / np.var(y)}
        for score, value in expected.items():
            assert columns[f"{part}_{score}"][-1] == pytest.approx(value, rel=1e-8, abs=1e-11), (part, score)


SHAPES = {
    "calendar years": np.arange(1990.0, 2015),
    "two rows to spare": np.arange(14.0),
    "epoch seconds": 1.7e9 + 3600 * np.arange(18.0),
    "one far row": np.append(np.arange(17.0), 90),
    "one very far row": np.append(np.arange(17.0), 1e6),
    "two clusters": np.append(np.arange(9.0), 1e4 + np.arange(9.0)),
    "skewed": np.round(2.5 ** np.arange(20) * 8) / 8,
    "repeats": np.repeat(np.arange(13.0), 2),
    "tiny": np.arange(16.0) * 2.0**-70,
}


@pytest.mark.parametrize("degree", [3, 12])
@pytest.mark.parametrize("shape", SHAPES)
def test_scores_are_those_of_leaving_each_row_out(shape, degree):
    x = SHAPES[shape]
    assert_exact(x, np.random.default_rng(1).integers(-50, 50, len(x)) / 4, degree)


@settings(max_examples=25)
@given(st.lists(st.integers(-300, 300), min_size=6, max_size=10, unique=True), st.integers(1, 4), st.integers(0, 99))
def test_any_small_sample(x, degree, seed):
    assert_exact(np.array(x, dtype=float), np.random.default_rng(seed).permutation(len(x)) * 1.0, degree)


def test_lower_degrees_do_not_depend_on_the_highest(coffee):
    few, many = (degree_columns("backspaces ~ coffee", coffee, most) for most in (3, 12))
    for name, values in few.items():
        assert many[name][:3] == pytest.approx(values, rel=1e-10)


def test_many_rows_agree_with_numpy():
    rng = np.random.default_rng(2)
    x = rng.uniform(-1, 1, 20_000)
    y = np.sin(4 * x) + rng.normal(size=len(x))
    q = np.linalg.qr(np.polynomial.legendre.legvander(x, 12))[0]
    left_out = (y - q @ (q.T @ y)) / (1 - (q**2).sum(axis=1))
    assert suora.degree_curve("y ~ x", {"x": x, "y": y})["validation_mse"][-1] == pytest.approx(np.mean(left_out**2))


def test_degrees_beyond_the_rows_are_nan(coffee):
    columns = degree_columns("backspaces ~ coffee", coffee)
    assert list(columns["degree"]) == list(range(1, 13))
    assert list(np.isnan(columns["train_rmse"])) == [degree > 9 for degree in range(1, 13)]
    assert list(np.isnan(columns["validation_rmse"])) == [degree > 8 for degree in range(1, 13)]
    assert columns["train_rmse"][8] == 0


@pytest.mark.parametrize("x", [[1.0], [2.0, 2.0, 2.0], [1.0, 2.0]])
def test_too_few_values_leave_no_best_degree(x):
    assert best_degree(degree_columns("y ~ x", {"x": x, "y": [1.0, 5.0, 2.0][: len(x)]})) is None


def test_an_exact_parabola_is_best_at_degree_two():
    x = np.arange(20) / 10
    columns = degree_columns("y ~ x", {"x": x, "y": 3 * x * x - x})
    assert best_degree(columns) == 2
    assert columns["validation_r2"][1] == 1


def test_missing_rows_and_functions_and_the_kind_of_table():
    x, y = np.array([1, 2, 3, 5, 8, 13, 21.0]), np.array([2, 1, 4, 3, 7, 6, 9.0])
    table = suora.degree_curve("y ~ log(x)", pd.DataFrame({"x": [*x, 4], "y": [*y, None]}), max_degree=2)
    assert table["validation_mae"].iloc[-1] == pytest.approx(np.mean(abs(exact_errors(np.log(x), y, 2)[1])))


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ 1", "y ~ 0 + x", "y ~ g", "y ~ poly(x, 2)", "y ~ x:z", None])
def test_other_formulas_are_refused(formula):
    with pytest.raises(suora.SuoraError, match="one numeric predictor"):
        suora.degree_curve(formula, {"x": [1, 2, 3], "z": [3, 1, 2], "g": list("aab"), "y": [1, 2, 4]})


@pytest.mark.parametrize("most", [0, 51, 2.5, "3"])
def test_max_degree_is_checked(most, coffee):
    with pytest.raises(suora.SuoraError, match="max_degree"):
        suora.degree_curve("backspaces ~ coffee", coffee, most)
