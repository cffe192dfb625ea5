"""Correlations and variance inflation factors."""

import math
from fractions import Fraction

import numpy as np
import pytest

import exact
import suora
from designs import close, frame, pd, repeated
from suora import SuoraWarning


def vifs(formula, data, **keywords):
    table = suora.fit(formula, data, **keywords).vif()
    return dict(zip(table["term"], table["vif"], strict=True))


def exact_gvif(own, others):
    """The ratio of generalised variances, before and after the other terms, as a product of one for each column."""
    ones = [1] * len(own[0])
    return math.prod(
        exact.least_squares([ones, *own[:at]], column).sse / exact.least_squares([ones, *others, *own[:at]], column).sse
        for at, column in enumerate(own)
    )


@pytest.mark.parametrize("start", ["", "0 +"])
def test_correlations_are_weighted_and_centred(start):
    data = frame()
    table = suora.fit(f"y ~ {start} a + b + town", data, weights="w", counts="c").correlation()
    moments = np.cov(data[["a", "b", "town"]].T, aweights=data["w"] * data["c"])
    correlations = moments / np.sqrt(np.outer(*[moments.diagonal()] * 2))
    assert list(table.columns) == ["term", "a", "b", "town"]
    assert table[table["term"]].to_numpy() == close(correlations)
    assert list(vifs(f"y ~ {start} a + b + town", repeated(data), weights="w").values()) == close(
        np.linalg.inv(correlations).diagonal()
    )


@pytest.mark.parametrize("offset", [0, 1_700_000_000])
def test_a_factor_that_holds_the_constant_has_the_same_vif(offset):
    data = frame(n=60).assign(t=lambda data: offset + data["town"] + 20 * (data["g"] == "q"))
    dummies, t = [(data["g"] == level).astype(int) for level in "qr"], [data["t"]]
    expected = {"g": exact_gvif(dummies, t), "t": exact_gvif(t, dummies)}
    for formula in ("y ~ g + t", "y ~ 0 + g + t"):
        assert vifs(formula, data) == pytest.approx(expected, rel=1e-6)
        assert list(suora.fit(formula, data).vif()["df"]) == [2, 1]


@pytest.mark.parametrize("offset", [2000, 1_700_000_000])
def test_powers_of_a_year_and_their_interactions(offset):
    data = frame(n=50).assign(t=lambda data: offset + data["town"])
    powers = [[t**power for t in data["t"].tolist()] for power in range(1, 5)]
    a = [Fraction(value) for value in data["a"]]
    products = [[first * second for first, second in zip(column, a, strict=True)] for column in powers]
    expected = {"poly(t,4)": exact_gvif(powers, [a]), "a": exact_gvif([a], powers)}
    assert vifs("y ~ poly(t, 4) + a", data) == pytest.approx(expected, rel=1e-8)
    assert vifs("y ~ t + t^2 + t^3 + t^4", data)["t^2"] == pytest.approx(
        exact_gvif(powers[1:2], [powers[0], *powers[2:]]), rel=1e-8
    )
    expected = {
        "poly(t,4)": exact_gvif(powers, [a, *products]),
        "a": exact_gvif([a], [*powers, *products]),
        "poly(t,4):a": exact_gvif(products, [a, *powers]),
    }
    assert vifs("y ~ poly(t, 4) * a", data) == pytest.approx(expected, rel=1e-6)


def test_aliased_and_constant_terms():
    data = frame().assign(total=lambda data: data["a"] + data["b"], same=0.1)
    with pytest.warns(SuoraWarning):
        fit = suora.fit("y ~ a + b + total + same", data)
    table, pair = fit.vif(explain=True), 1 / (1 - data["a"].corr(data["b"]) ** 2)
    assert list(table["vif"]) == pytest.approx([pair, pair, math.inf, math.inf])
    assert list(table["relation"]) == ["", "", "total = a + b", "same = 0.1"]
    expected = data[["a", "b", "total"]].corr().reindex(index=fit.names[1:], columns=fit.names[1:])
    assert fit.correlation().set_index("term").to_numpy() == close(expected)


def test_a_high_vif_names_its_causes_alone():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.standard_normal((4000, 4)) * [1, 1000, 1, 1], columns=["a", "b", "other", "y"])
    data["total"] = 2 * data["a"] - 0.003 * data["b"] + 40 + 0.05 * rng.standard_normal(4000)
    fit = suora.fit("y ~ a + b + other + total", data)
    assert list(fit.vif(explain=True)["relation"])[2:] == ["", "total is about 2 * a - 0.003 * b + 40"]
    assert "total is about 2 * a - 0.003 * b + 40" in fit.check(data)["collinearity"].message


def test_shares_of_a_whole_are_collinear_once_centred():
    shares = np.random.default_rng(0).dirichlet([1, 1, 1], 30)
    fit = suora.fit(shares, np.arange(30), intercept=False)
    assert fit.vif(explain=True)["vif"].to_list() == [math.inf] * 3


def test_a_predictor_named_term_and_none_at_all():
    data = frame().rename(columns={"a": "term"})
    assert list(suora.fit("y ~ term + b", data).correlation().columns) == ["term", "term_", "b"]
    assert len(suora.fit("y ~ 1", data).vif()) == len(suora.fit("y ~ 1", data).correlation()) == 0
