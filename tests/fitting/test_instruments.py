"""Two-stage least squares, against exact arithmetic and the textbook's matrix formulas."""

import warnings
from fractions import Fraction
from operator import mul

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
import sources
import suora
from suora import SuoraError, SuoraWarning

FORMULA = "y ~ x | d ~ a + b"


def market(seed=0, n=150, offset=0.0, strength=1.0):
    rng = np.random.default_rng(seed)
    (x, a, b, shock), group = rng.normal(size=(4, n)), np.arange(n) % 15
    d = strength * (a + b) + x + shock + group / 5
    y = 1 + x - 2 * d + shock * (1 + np.abs(a)) + rng.normal(size=n)
    others = {
        "group": group,
        "w": rng.uniform(0.5, 2, n),
        "judge": np.where(a > 0.5, "c", np.where(a > -0.5, "b", "a")),
    }
    return pd.DataFrame({"x": x + offset, "a": a + offset, "b": b, "d": d + offset, "y": y, **others})


def exact_coef(table):
    ones = [1] * len(table)
    instruments = [ones, *(exact.rational(table[name]) for name in "xab")]
    first = exact.least_squares(instruments, table["d"]).exact_coef
    projected = [sum(map(mul, first, row), Fraction(0)) for row in zip(*instruments, strict=True)]
    return exact.least_squares([ones, table["x"], projected], table["y"]).coef


@settings(max_examples=20)
@given(st.integers(0, 999), st.sampled_from([0.0, 1e9]), st.sampled_from([1.0, 1e-3]), st.booleans())
def test_coefficients_have_the_digits_claimed(seed, offset, strength, is_stream):
    table = market(seed, 40, offset, strength)
    with warnings.catch_warnings(action="ignore"):
        fit = suora.fit(FORMULA, iter([table[:9], table[9:]]) if is_stream else table)
    expected = exact_coef(table)
    assert fit.digits >= 10
    assert (np.abs(fit.coef - expected) <= 1.5 * 10**-fit.digits * np.maximum(np.abs(expected), fit.std_error)).all()


@pytest.mark.parametrize("source", sources.ROUTES)
def test_every_source_gives_the_same_fit(source, tmp_path):
    fit = sources.fit_table(source, FORMULA, market().to_dict("list"), tmp_path)
    assert fit.names == ("Intercept", "x", "d")
    assert fit.coef == pytest.approx(exact_coef(market()), rel=1e-10)


def by_matrices(x, z, y, vcov, groups):
    """The coefficients, their errors, and Sargan's or Hansen's statistic."""
    (n, p), projected = x.shape, z @ np.linalg.lstsq(z, x)[0]
    bread = np.linalg.inv(projected.T @ projected)
    residuals = y - x @ (coef := bread @ projected.T @ y)
    if vcov == "classical":
        sargan = n * (residuals @ z @ np.linalg.lstsq(z, residuals)[0]) / (residuals @ residuals)
        return coef, np.sqrt(bread.diagonal() * (residuals @ residuals) / (n - p)), sargan
    apart = np.abs(np.subtract.outer(np.arange(n), np.arange(n)))
    kernel = {"cluster": np.equal.outer(groups, groups), "HAC": np.maximum(1 - apart / 3, 0)}.get(vcov, np.eye(n))
    scaled = residuals / (1 - np.einsum("ij,jk,ik->i", projected, bread, projected)) ** {"HC2": 0.5, "HC3": 1}.get(
        vcov, 0
    )
    factor = {"HC1": n / (n - p), "cluster": 15 / 14 * (n - 1) / (n - p)}.get(vcov, 1)
    errors = np.sqrt(
        factor * (bread @ projected.T @ (kernel * np.outer(scaled, scaled)) @ projected @ bread).diagonal()
    )
    weight = z @ np.linalg.inv(z.T @ (kernel * np.outer(residuals, residuals)) @ z) @ z.T
    left = y - x @ np.linalg.solve(x.T @ weight @ x, x.T @ weight @ y)
    return coef, errors, left @ weight @ left


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("vcov", ["classical", "HC0", "HC1", "HC2", "HC3", "HAC", "cluster"])
def test_errors_and_tests_follow_the_vcov(vcov, weights):
    table = market().assign(one=1.0)
    keywords = {"cluster": {"cluster": "group"}, "HAC": {"vcov": "HAC", "lags": 2}}.get(vcov, {"vcov": vcov}) | {
        "weights": weights
    }
    fit, roots = suora.fit(FORMULA, table, **keywords), np.sqrt(table[[weights or "one"]].to_numpy())
    x, z, y = (table[names].to_numpy() * roots for names in (["one", "x", "d"], ["one", "x", "a", "b"], ["y"]))
    coef, errors, surplus = by_matrices(x, z, y[:, 0], vcov, table["group"].to_numpy())
    assert (fit.coef, fit.std_error) == (pytest.approx(coef), pytest.approx(errors))
    first = suora.fit("d ~ x + a + b", table, **keywords)
    hausman = suora.fit("y ~ x + d + v", table.assign(v=first.residuals(table)), **keywords).test("v")
    tests = fit.iv_tests()
    assert list(tests["statistic"]) == pytest.approx([first.test("a, b").f_value, hausman.f_value, surplus])
    assert list(tests["df"]) == [2, 1, 1]
    assert tests["test"][2] == ("Sargan" if vcov == "classical" else "Hansen's J")
    assert fit.first_stage["d"].std_error == pytest.approx(first.std_error)
    assert fit.first_stage["d"].predict(table) == pytest.approx(first.predict(table))
    assert fit.residuals(table[["x", "d", "y"]]) == pytest.approx(table["y"] - table[["one", "x", "d"]] @ coef)


@pytest.mark.parametrize(
    "terms",
    [
        "d ~ judge + b",
        "d + d^2 ~ a * b + a^2 + b^2",
        "high ~ a + b",
        "poly(d, 2) ~ poly(a, 3)",
        "d + d:high2 ~ (a + b) * high2",
    ],
)
@pytest.mark.parametrize("vcov", ["classical", "HC1"])
def test_effects_and_factors_go_with_instruments(terms, vcov):
    table = market().assign(
        high=lambda rows: np.where(rows["d"] > 1, "yes", "no"), high2=lambda rows: np.where(rows["x"] > 0, "p", "q")
    )
    with warnings.catch_warnings(action="ignore"):
        fit, full = (
            suora.fit(f"y ~ x + high2 {effect} | {terms}", table, vcov=vcov) for effect in ("| group", "+ C(group)")
        )
    places = [full.names.index(name) for name in fit.names]
    assert (fit.coef, fit.std_error) == (pytest.approx(full.coef[places]), pytest.approx(full.std_error[places]))
    assert list(fit.iv_tests()["statistic"]) == pytest.approx(list(full.iv_tests()["statistic"]), nan_ok=True)
    assert (fit.r2, fit.predict(table)) == (pytest.approx(full.r2), pytest.approx(full.predict(table)))
    for stage in (*fit.first_stage.values(), *full.first_stage.values()):
        alone = suora.fit(stage.formula, table, vcov=vcov)
        assert (stage.coef, stage.r2) == (pytest.approx(alone.coef), pytest.approx(alone.r2))
        assert stage.residuals(table) == pytest.approx(alone.residuals(table))


def test_a_saved_fit_does_everything(tmp_path):
    table = market()
    table.loc[3, "a"] = np.nan
    fit = suora.fit("y ~ x | group | d ~ a + b", table)
    fit.save(tmp_path / "model.json")
    loaded = suora.load(tmp_path / "model.json")
    assert (str(loaded), str(loaded.first_stage["d"])) == (str(fit), str(fit.first_stage["d"]))
    assert np.flatnonzero(loaded.observations(table)["residual"].isna()).tolist() == [3]
    assert loaded.with_vcov(table, vcov="HC1").std_error == pytest.approx(
        suora.fit(fit.formula, table, vcov="HC1").std_error
    )
    assert {finding.verdict for finding in loaded.check(table)} == {"undefined"}
    loaded.report(table, tmp_path / "report.html")
    assert "Wu-Hausman" in (tmp_path / "report.html").read_text()


def test_weak_instruments_are_said_in_words():
    with pytest.warns(SuoraWarning, match="weak for d"):
        suora.fit(FORMULA, market(strength=0.05))


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("y ~ 1 | d + x ~ a", {}, "too few instruments: 1 for 2"),
        ("y ~ x | d ~ I(2 * x)", {}, "too few instruments: 0 for 1"),
        ("y ~ x | d ~ x", {}, "an instrument that is not a term"),
        ("y ~ x + d | d ~ a", {}, "d is instrumented"),
        ("y ~ x | d ~ .", {}, "A dot"),
        (FORMULA, {"ridge": 1}, "no penalty"),
    ],
)
def test_bad_input_is_named(formula, keywords, message):
    with pytest.raises(SuoraError, match=message):
        suora.fit(formula, market(), **keywords)


def test_a_table_for_a_paper():
    fits = [
        suora.fit(formula, market()) for formula in ("y ~ x + d + judge", "y ~ x + d | group", "y ~ x | group | d ~ a")
    ]
    table = suora.compare(fits, drop=["Intercept", "judge"], labels={"d": "Price", "group": "Market"})
    lines = [" ".join(line.split()) for line in str(table).splitlines()]
    assert "Market fixed effects no yes yes" in lines
    assert [line.split()[0] for line in lines[2:6:2]] == ["x", "Price"]
    assert "judge" not in table.to_latex()
    assert suora.compare(*fits, keep=["judge", "d"]).terms == ("judge[b]", "judge[c]", "d")
    with pytest.raises(SuoraError, match="None of the fits has"):
        suora.compare(fits, keep="price")


@pytest.mark.parametrize("instruments", ["b", "a:x:b + b", "judge:x + b"])
def test_a_first_stage_with_interactions_is_the_ordinary_fit_and_is_saved(instruments, tmp_path):
    data = market()
    suora.fit(f"y ~ x * a | d ~ {instruments}", data).save(tmp_path / "model.json")
    stage = suora.load(tmp_path / "model.json").first_stage["d"]
    peer = smf.ols(f"d ~ x * a + {instruments}", data).fit()
    assert np.asarray(stage.predict(data)) == pytest.approx(peer.fittedvalues.to_numpy(), rel=1e-9)
    assert suora.fit(stage.formula, data).sse == pytest.approx(peer.ssr)


@pytest.mark.parametrize("formula", ["y ~ x + x:d | d ~ a", "y ~ x | d ~ a + a:d"])
def test_an_interaction_with_an_instrumented_term_is_not_exogenous(formula):
    with pytest.raises(SuoraError, match="Instrument both"):
        suora.fit(formula, market())
