"""`suora.guess`."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import suora
from exact import least_squares

LINE = {"Intercept": 1, "coffee": 0.9}
RESIDUALS = [-0.95, -1.65, 1.475, -0.675, 0.45, -1.45, -3.075, -0.475, 0.45, -1.5]


@pytest.fixture
def tried(coffee):
    return suora.guess("backspaces ~ coffee", coffee, LINE)


def test_the_coffee_line(tried, coffee):
    x, y = np.loadtxt(coffee, delimiter=",", skiprows=1).T
    assert tried.residuals == pytest.approx(RESIDUALS)
    assert tried.sse == pytest.approx(20.695)
    assert tried.least_sse == pytest.approx(least_squares([np.ones(10), x], y).sse)
    assert tried.predict({"coffee": [0, 10, None]}) == pytest.approx([1, 10, np.nan], nan_ok=True)
    assert (tried["coffee"], tried.names, list(tried.coef)) == (0.9, ("Intercept", "coffee"), [1, 0.9])


def test_printing_lists_each_residual_its_square_and_both_sums(tried):
    lines = [line.split() for line in str(tried).splitlines()]
    assert ["0", "0.5", "0.5", "1.45", "-0.95", "0.9025"] in lines
    assert [float(line[4]) for line in lines if line and line[0].isdigit()] == RESIDUALS
    assert lines[-2][:2] == ["SSE", "20.70"]
    assert lines[-1][:3] == ["Least", "possible", "14.97"]


@given(st.lists(st.tuples(*[st.integers(-50, 50)] * 2), min_size=1, max_size=8), *[st.integers(-9, 9)] * 3)
def test_any_parabola_on_any_rows(points, a, b, c):
    x, y = np.add(points, (2000.0, 0)).T
    tried = suora.guess("y ~ poly(x, 2)", {"x": x, "y": y}, {"Intercept": a, "x": b, "x^2": c})
    assert tried.residuals == pytest.approx(y - (a + b * x + c * x * x), abs=1e-7)
    assert tried.sse >= tried.least_sse - 1e-9


def test_levels_missing_rows_and_no_intercept():
    data = pd.DataFrame({"x": [1, 2, None, 4], "g": list("abab"), "y": [3, 5, 7, 10]})
    tried = suora.guess("y ~ 0 + g + x", data, {"X": Fraction(2), "g[a]": 1, "g[b]": -1})
    assert tried.residuals == pytest.approx([0, 2, np.nan, 3], nan_ok=True)
    assert tried.sse == pytest.approx(13)
    assert "missing values: 1" in str(tried)


def test_a_long_table_shows_its_ends():
    x = np.arange(1000.0)
    text = str(suora.guess("y ~ x", {"x": x, "y": x}, {"Intercept": 1, "x": 1}))
    assert "975 more" in text
    assert "1,000.00" in text


def test_names_stay_text_in_a_notebook():
    html = suora.guess("y ~ `<i>`", {"<i>": [1, 2], "y": [1, 3]}, {"Intercept": 0, "<i>": 1})._repr_html_()
    assert "<i>" not in html
    assert "&lt;i&gt;" in html


@pytest.mark.parametrize(
    ("coefficients", "message"),
    [
        ({"coffee": 1}, "no value for 'Intercept'"),
        ({**LINE, "tea": 1}, "'tea' is no term"),
        ({**LINE, "Coffee": 1}, "given twice"),
        ({**LINE, "coffee": np.nan}, "finite number"),
        ({**LINE, "coffee": "1"}, "finite number"),
        ([1, 0.9], "a dict"),
    ],
)
def test_bad_coefficients(coefficients, message, coffee):
    with pytest.raises(suora.SuoraError, match=message):
        suora.guess("backspaces ~ coffee", coffee, coefficients)


def test_its_plots_show_its_own_line(tried, coffee):
    (ax,) = tried.plot().axes
    x, y = ax.lines[0].get_data()
    assert y == pytest.approx(1 + 0.9 * x)
    for figure in (tried.plot("squares"), tried.plot(coffee, kind="squares")):
        (ax,) = figure.axes
        assert sum(square.get_width() * square.get_height() for square in ax.patches) == pytest.approx(20.695)
        assert "20.70" in ax.get_title()
    with pytest.raises(suora.SuoraError, match="'fit', 'squares'"):
        tried.plot(kind="diagnostics")
