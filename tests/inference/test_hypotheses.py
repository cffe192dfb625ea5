"""ANOVA and Wald tests."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
import suora
from designs import close, frame, peer
from suora import SuoraError, SuoraWarning

anova_lm = pytest.importorskip("statsmodels.stats.anova").anova_lm

DATA = frame()
FIT = suora.fit("y ~ g + a + b", DATA)


def figures(table):
    return table[["df", "sum_sq", "f_value", "p_value"]].to_numpy()


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "formula", ["y ~ g + a + b", "y ~ g * h", "y ~ g * h * a", "y ~ firm + a * b", "y ~ 0 + a + b"]
)
def test_anova_matches_statsmodels(formula, weights):
    fit = suora.fit(formula, DATA, weights=weights)
    table = fit.anova().set_index("term").rename({"Residuals": "Residual"})
    truth = anova_lm(peer(formula, DATA, weights), typ=2).loc[table.index]
    assert figures(table) == close(truth[["df", "sum_sq", "F", "PR(>F)"]])


def test_type_1_follows_the_order_and_is_always_classical():
    table = suora.fit("y ~ g + b + a", DATA, vcov="HC3").anova(type=1)
    assert figures(table) == close(anova_lm(peer("y ~ g + b + a", DATA))[["df", "sum_sq", "F", "PR(>F)"]])


def test_type_2_follows_vcov():
    table = suora.fit("y ~ g * a", DATA, vcov="HC3").anova().set_index("term")
    truth = anova_lm(peer("y ~ g * a", DATA), typ=2, robust="hc3")
    assert table["f_value"].to_numpy() == close(truth["F"])
    assert table["sum_sq"].to_numpy() == close(anova_lm(peer("y ~ g * a", DATA), typ=2)["sum_sq"])


@pytest.mark.parametrize("vcov", ["classical", "HC1"])
def test_type_2_does_not_depend_on_an_offset(vcov):
    near, far = (DATA.assign(t=offset + DATA["town"]) for offset in (-25, 1_700_000_000))
    for formula in ("y ~ poly(t, 5) + g", "y ~ poly(t, 3) * g * a"):
        expected = figures(suora.fit(formula, near, vcov=vcov).anova())
        assert figures(suora.fit(formula, far, vcov=vcov).anova()) == close(expected, 1e-7)


def test_a_lower_power_is_tested_as_written():
    years = (2000 + DATA["town"]).tolist()
    powers = [[year**power for year in years] for power in range(5)]
    fit, whole = suora.fit("y ~ t + t^2 + t^3 + t^4", DATA.assign(t=years)), exact.least_squares(powers, DATA["y"])
    gains = [exact.least_squares(powers[:at] + powers[at + 1 :], DATA["y"]).sse - whole.sse for at in range(1, 5)]
    assert list(fit.anova()["sum_sq"][:-1]) == pytest.approx(gains, rel=1e-8)
    gain = exact.least_squares([powers[0], *powers[3:]], DATA["y"]).sse - whole.sse
    assert fit.test("t = t^2 = 0").f_value == pytest.approx(gain / 2 / (whole.sse / 295), rel=1e-8)
    assert fit.test("t = 0, t^2 = 0, t**3 = 0, I(t^4) = 0").f_value == pytest.approx(fit.f_value, rel=1e-9)
    at_2020 = sum(coefficient * 2020**power for power, coefficient in enumerate(whole.exact_coef))
    mean = fit.predict_interval({"t": [2020]}, "confidence").row(0)
    test = fit.test(f"Intercept + 2020 * t + {2020**2} * t^2 + {2020**3} * t^3 + {2020**4} * t^4 = {mean[2]!r}")
    assert (mean[0], test.p_value) == pytest.approx((float(at_2020), 0.05), rel=1e-8)


@pytest.mark.filterwarnings("ignore:The design matrix is rank")
def test_aliased_terms_are_tested_by_comparing_models():
    data = DATA.assign(total=DATA["a"] + DATA["b"], is_q=DATA["g"] == "q")
    data = data[(data["g"] != "r") | (data["h"] != "v")]

    def gain(smaller, larger):
        small, large = peer(f"y ~ {smaller}", data), peer(f"y ~ {larger}", data)
        return large.df_model - small.df_model, small.ssr - large.ssr

    with pytest.warns(SuoraWarning):
        sums, cells = (suora.fit(formula, data).anova() for formula in ("y ~ a + b + total + g + is_q", "y ~ g * h"))
    nothing = (0, 0)
    expected = [nothing, nothing, nothing, gain("a + b + is_q", "a + b + g"), nothing]
    assert sums[["df", "sum_sq"]][:-1].to_numpy() == close(expected)
    expected = [gain("h", "g + h"), gain("g", "g + h"), gain("g + h", "g * h")]
    assert cells[["df", "sum_sq"]][:-1].to_numpy() == close(expected)


@pytest.mark.parametrize(
    ("text", "weights", "constants"),
    [
        ("a", [[0, 0, 0, 1, 0]], [0]),
        ("a = -b", [[0, 0, 0, 1, 1]], [0]),
        ("2*a - b/4 + 1 == 3.5e0", [[0, 0, 0, 2, -0.25]], [2.5]),
        ("(g[q] + g[r]) / 2 = .5; `a` * 3 = -(b - 1)", [[0, 0.5, 0.5, 0, 0], [0, 0, 0, 3, 1]], [0.5, 1]),
        ("g[q] = g[r] = 0", [[0, 1, 0, 0, 0], [0, 0, 1, 0, 0]], [0, 0]),
        (["(Intercept) = 2", "A = 1"], [[1, 0, 0, 0, 0], [0, 0, 0, 1, 0]], [2, 1]),
        ("0.1 * a = 0.3, a = 3\n a + b = 2,\n b = -1", [[0, 0, 0, 1, 0], [0, 0, 0, 0, 1]], [3, -1]),
    ],
)
@pytest.mark.parametrize("vcov", ["classical", "HC3"])
def test_hypotheses_match_statsmodels(text, weights, constants, vcov):
    test = suora.fit("y ~ g + a + b", DATA, vcov=vcov).test(text)
    truth = peer("y ~ g + a + b", DATA, cov_type=vcov.replace("classical", "nonrobust")).f_test((weights, constants))
    assert (test.f_value, test.df, test.p_value) == pytest.approx((truth.fvalue, len(weights), truth.pvalue), rel=1e-8)


def test_any_name_can_be_tested_as_it_is_printed():
    names = {"a": "fixed acidity", "w": "b-c", "town": "2020"}
    data = DATA.rename(columns=names).assign(g=DATA["g"].map({"p": "0", "q": "1, 2 = x", "r": "a+(b]"}))
    fit = suora.fit("y ~ `fixed acidity` * g + `b-c` + b + c + b^2 + I(b / c) + log(`b-c`) + `2020`", data)
    for name, p_value in zip(fit.names, fit.p_value, strict=True):
        for spelt in {f"`{name}`", name} - {"2020"}:
            assert fit.test(f"2 * {spelt} = 0").p_value == pytest.approx(p_value, rel=1e-8)
    assert fit.test("b - c = 0") == fit.test("b = c")
    assert fit.test("I(b / c) = log(`b-c`)") == fit.test("I(b/c)=log(b-c)")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = bb", "no term 'bb'.*Did you mean 'b'"),
        ("g = 0", r"Its coefficients are 'g\[q\]', 'g\[r\]'"),
        ("a * b = 0", "not linear"),
        ("a / 0 = 1", "not linear"),
        ("a = 1, a = 2", "contradict"),
        ("a = a", "says nothing"),
        ("a = ", "cannot be read at its end"),
        ("", "cannot be read"),
        ("(a = 1", "cannot be read"),
        ("a > 0", "is an inequality"),
        ("2a = 1", "no term '2a'"),
        ("a = 1e999", "past the range"),
        ("(" * 500 + "a", "nested"),
        ("print('ran') = 0", "no term"),
        (None, "is text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_hypotheses(text, message):
    with pytest.raises(SuoraError, match=message):
        FIT.test(text)


@given(st.lists(st.sampled_from([*"ab+-*/=,() 01.`[\n", "g[q]", "e9", "**"]), max_size=12).map("".join))
def test_any_text_gives_a_test_or_a_clear_error(text):
    with contextlib.suppress(SuoraError):
        assert 0 <= FIT.test(text).p_value <= 1


def test_an_aliased_term_and_an_unknown_type_are_errors():
    with pytest.warns(SuoraWarning):
        fit = suora.fit("y ~ a + twice", DATA.assign(twice=2 * DATA["a"]))
    with pytest.raises(SuoraError, match="'twice' is aliased"):
        fit.test("twice = 0")
    with pytest.raises(SuoraError, match="types 1, 2 and 3"):
        fit.anova(4)


def test_an_exact_fit_has_no_f():
    fit = suora.fit("y ~ a + b", DATA.assign(y=DATA["a"]))
    assert np.isnan([fit.test("b = 0").f_value, *fit.anova()["f_value"]]).all()
