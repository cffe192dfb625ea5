"""The summary of a fit, and the formatting that every view shares."""

import math
import re
import warnings
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import suora
from suora.views.text import Grid, number, p_value, plain
from suora.wording import shorten

HOSTILE = "<script>x</script>[red]\x1b[2J\u202e\n"


def row(text, label):
    """The cells that follow `label` in a text table."""
    (line,) = (line for line in text.splitlines() if line.startswith(f"{label}  "))
    return re.split(r"\s{2,}", line)[1:]


def significant(figure):
    return len(re.sub(r"\D", "", figure.partition("e")[0]).lstrip("0"))


def quiet_fit(*arguments, **keywords):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", suora.SuoraWarning)
        return suora.fit(*arguments, **keywords)


def test_summary_shows_the_figures_that_statsmodels_finds(coffee):
    peer = smf.ols("backspaces ~ coffee", pd.read_csv(coffee)).fit()
    text = str(suora.fit("backspaces ~ coffee", coffee))
    assert f"backspaces = {peer.params['Intercept']:.6g} + {peer.params['coffee']:.6g} * coffee" in text
    for term in ("Intercept", "coffee"):
        expected = [
            peer.params[term],
            peer.bse[term],
            peer.tvalues[term],
            peer.pvalues[term],
            *peer.conf_int().loc[term],
        ]
        assert [float(cell) for cell in row(text, term)] == pytest.approx(expected, rel=5e-3)
    figures = {"Rows used": 10, "R-squared": peer.rsquared, "SSE": peer.ssr, "F": peer.fvalue}
    assert {label: float(row(text, label)[0]) for label in figures} == pytest.approx(figures, rel=5e-4)


def test_equation_reads_signs_and_shows_no_rounding_noise():
    x = np.array([[-0.1, 1], [0.1, 1], [-0.3, 2], [0.3, 2], [-0.7, 4], [0.7, 4]])
    assert "y = 6.5 + 0 * x0 - 1.35714 * x1" in str(suora.fit(x, [5, 5, 4, 4, 1, 1]))


def test_aliased_term_is_marked_and_explained():
    fit = quiet_fit("y ~ a + b", {"y": [1, 3, 2, 5, None], "a": [1, 2, 3, 4, 5], "b": [2, 4, 6, 8, 10]})
    text = str(fit)
    assert row(text, "b") == ["aliased"]
    assert "* b" not in text.partition("Term")[0]
    assert row(text, "Rows used") == ["4", "1 left out for missing values"]
    assert fit.notes
    assert all(note in text for note in fit.notes)


@pytest.mark.parametrize(("terms", "named"), [("g", ["g[a]"]), ("C(g, ref='b')", ["g[b]"]), ("0 + g", [])])
def test_reference_level_is_named(terms, named):
    text = str(suora.fit(f"y ~ {terms}", {"g": list("aabbcc"), "y": [3, 5, 7, 9, 1, 2]}))
    assert re.findall(r"the reference: (.*)\.", text) == named


def test_fit_without_standard_errors_shows_estimates_alone():
    text = str(quiet_fit("y ~ x", {"y": [1, 3], "x": [1, 2]}))
    assert (row(text, "Term"), row(text, "x"), row(text, "F")) == (["Estimate"], ["2"], ["n/a"])


def test_closed_form_shows_its_working(coffee):
    fit = suora.fit("backspaces ~ coffee", coffee, method="closed-form")
    assert row(str(fit), "sum x") == ["50.5"]  # the sum of the coffee column


def test_no_estimate_has_more_digits_than_the_fit_vouches_for():
    rng = np.random.default_rng(0)
    a = rng.normal(size=50)
    data = {"a": a, "b": a + 1e-6 * rng.normal(size=50), "y": a + rng.normal(size=50)}
    fit = quiet_fit("y ~ a + b", data, method="normal")
    assert 1 <= fit.digits < 6
    assert max(significant(cell) for term in fit.names for cell in row(str(fit), term)) <= fit.digits


def test_many_terms_with_long_names_stay_readable():
    rng = np.random.default_rng(0)
    names = [f"{'a very long question ' * 20}{index}" for index in range(300)]
    text = str(suora.fit(pd.DataFrame(rng.normal(size=(400, 300)), columns=names), rng.normal(size=400)))
    assert "261 more terms" in text
    assert "question 299  " in text
    assert len(text.splitlines()) < 90
    assert max(map(len, text.splitlines())) <= 120


def test_names_stay_text_in_the_terminal_and_in_html():
    fit = quiet_fit("y ~ .", {"y": [1, 3, 2, 5], HOSTILE: [1, 2, 3, 4], f"{HOSTILE}2": [2, 4, 6, 8]})
    assert all(line.isprintable() for line in str(fit).split("\n"))
    assert r"<script>x</script>[red]\x1b[2J\u202e\n" in str(fit)
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed(fit._repr_html_())
    assert "table" in tags
    assert "script" not in tags
    assert "&lt;script&gt;" in fit._repr_html_()


@pytest.mark.parametrize(
    ("value", "digits", "trusted", "text"),
    [
        (0.123456789, 6, 15, "0.123457"),
        (0.123456789, 6, 3.9, "0.123"),
        (123456.7, 3, 15, "123457"),
        (123456.7, 3, 4, "1.23e+05"),
        (1.5e12, 6, 15, "1.5e+12"),
        (987.0, 6, 0, "1e+03"),
        (-0.0, 6, 15, "0"),
        (math.nan, 6, 15, "n/a"),
        (math.inf, 6, math.inf, "inf"),
    ],
)
def test_number(value, digits, trusted, text):
    assert number(value, digits, trusted) == text


@given(st.floats(-1e300, 1e300, allow_subnormal=False), st.integers(1, 12), st.integers(1, 15))
def test_number_is_close_and_never_longer_than_trusted(value, digits, trusted):
    text = number(value, digits, trusted)
    assert significant(text) <= trusted
    assert abs(float(text) - value) <= 0.51 * 10.0 ** (1 - min(digits, trusted)) * abs(value)


def test_tiny_p_value_is_a_bound():
    assert [p_value(p) for p in (0.04321, 1e-9, 0.0, math.nan)] == ["0.0432", "<0.0001", "<0.0001", "n/a"]


def test_ordinary_text_is_left_alone():
    assert plain("Neliöhinta\xa0(€/m²) 価格") == "Neliöhinta\xa0(€/m²) 価格"
    assert shorten("abcdefghijkl", 9) == "abc...jkl"


def test_grid_aligns_decimal_points_and_wide_characters():
    grid = Grid(("name", "value"), [("価格", "-12.5"), ("a", "0.125"), ("b", "1e-09"), ("c", "n/a")])
    assert grid.text().splitlines() == [
        "name    value",
        "----  -------",
        "価格  -12.5",
        "a       0.125",
        "b       1e-09",
        "c         n/a",
    ]
