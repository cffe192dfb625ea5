"""`suora.compare`."""

import re

import numpy as np
import pytest

import exact
import suora
from designs import frame, peer
from suora import SuoraError

DATA = frame()


def compared(first, second, **keywords):
    return suora.compare(suora.fit(first, DATA, **keywords), suora.fit(second, DATA, **keywords))


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("1", "a"),
        ("a", "g + b + a"),
        ("0 + a", "a + b"),
        ("g + a", "g * a"),
        ("a", "g / a"),
        ("g", "0 + g + a"),
        ("a:b", "b * a"),
        ("g + h", "0 + g:h"),
    ],
)
def test_nested_fits_match_statsmodels_in_either_order(small, large, weights):
    expected = peer(f"y ~ {large}", DATA, weights).compare_f_test(peer(f"y ~ {small}", DATA, weights))
    for first, second in ((small, large), (large, small)):
        nothing, test = compared(f"y ~ {first}", f"y ~ {second}", weights=weights).tests
        assert nothing is None
        assert (test.f_value, test.p_value, test.df) == pytest.approx(expected, rel=1e-8)


def test_the_test_follows_the_larger_fits_vcov():
    truth = peer("y ~ a + b + w", DATA, cov_type="cluster", cov_kwds={"groups": DATA["town"]}).f_test("b = 0, w = 0")
    table = compared("y ~ a", "y ~ a + b + w", cluster="town").overview()
    assert list(table.loc[1, ["f_value", "p_value"]]) == pytest.approx([truth.fvalue, truth.pvalue], rel=1e-8)


def test_columns_of_arrays_are_known_by_their_values():
    x, y = DATA[["a", "b", "w", "town"]].to_numpy(), DATA["y"]
    large = suora.fit(x[:, :3], y)
    expected = peer("y ~ a + b + w", DATA).compare_f_test(peer("y ~ a + w", DATA))[0]
    assert suora.compare(suora.fit(x[:, [2, 0]], y), large).tests[1].f_value == pytest.approx(expected)
    assert "not nested" in suora.compare(suora.fit(x[:, 3], y), large).notes[0]


def test_powers_of_epoch_seconds():
    near, far = (DATA.assign(t=DATA["town"] + offset) for offset in (-25, 1_700_000_000))
    expected = peer("y ~ t + I(t**2) + I(t**3) + I(t**4)", near).compare_f_test(peer("y ~ t + I(t**2)", near))[0]
    test = suora.compare(*(suora.fit(f"y ~ poly(t, {degree})", far) for degree in (2, 4))).tests[1]
    assert test.f_value == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    ("formula", "data", "keywords", "reason"),
    [
        ("y ~ a + b", DATA[1:], {}, "different rows (300 and 299"),
        ("y ~ a + b", frame(1), {}, "different rows"),
        ("y ~ a + b", DATA.assign(y=-DATA["y"]), {}, "different rows"),
        ("y ~ a + b", DATA, {"weights": "w"}, "weight the rows differently"),
        ("w ~ a + b", DATA, {}, "different responses"),
        ("y ~ b + w", DATA, {}, "not nested"),
        ("y ~ b", DATA, {}, "neither is nested"),
        ("y ~ a + b", DATA.assign(a=np.log(DATA["w"])), {}, "do not hold the same values"),
    ],
)
def test_no_test_and_why(formula, data, keywords, reason):
    comparison = suora.compare(suora.fit("y ~ a", DATA), suora.fit(formula, data, **keywords))
    assert comparison.tests == (None, None)
    for text in (str(comparison), comparison.to_markdown(), comparison.to_latex(), comparison.to_html()):
        assert reason in text


def test_tables_hold_estimates_errors_and_stars():
    comparison, truth = compared("y ~ a", "y ~ a + b"), peer("y ~ a + b", DATA)
    estimate, error = f"{truth.params['b']:.3g}", f"{truth.bse['b']:.3g}"
    assert re.search(rf"\| b +\| +\| {estimate} +\|\n\| +\| +\| \({error}\)", comparison.to_markdown(3, stars=False))
    assert f"b &  & ${estimate}{{}}^{{***}}$ \\\\\n &  & $({error})$ \\\\" in comparison.to_latex(3)
    assert f">{estimate}***</td>" in comparison.to_html(3)


def test_users_text_stays_text():
    name = r"<i>a|b</i> *c* [d](e) $f_g$ \input{h} 5% &lt; #~^"
    fit = suora.fit(DATA[["a"]].rename(columns={"a": name}), DATA["y"])
    comparison = suora.compare(fit, fit, names=[name, "two\nlines"])
    shown = name.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    assert comparison.to_html().count(shown) == 3
    markdown = pytest.importorskip("markdown_it").MarkdownIt("commonmark").enable("table")
    assert markdown.render(comparison.to_markdown()).count(shown) == 3
    latex = r"$<$i$>$a$|$b$<$/i$>$ {*}c{*} {[}d{]}(e) \$f\_g\$ \textbackslash{}input\{h\} 5\% \&lt; \#"
    assert comparison.to_latex().count(latex + r"\textasciitilde{}\textasciicircum{}") == 3


def test_bad_input():
    fit = suora.fit("y ~ a", DATA)
    for call in (suora.compare, lambda: suora.compare(fit, "y ~ b"), lambda: suora.compare(fit, fit, names=["one"])):
        with pytest.raises(SuoraError, match="fit"):
            call()
    with pytest.raises(SuoraError, match="digits must be"):
        suora.compare(fit).to_latex(0)


@pytest.mark.parametrize(("smaller", "larger"), [("u", "C(u)"), ("center(u)", "u + z"), ("scale(u)", "poly(u, 2)")])
def test_nesting_is_seen_through_another_spelling(smaller, larger):
    rng = np.random.default_rng(0)
    data = {"u": np.arange(60) % 5, "z": rng.normal(size=60), "y": rng.normal(size=60)}
    columns = {"C(u)": np.eye(5)[data["u"]][:, 1:].T, "u + z": [data["u"], data["z"]]}.get(
        larger, [data["u"], data["u"] ** 2]
    )
    small, large = (exact.least_squares([np.ones(60), *each], data["y"]).sse for each in ([data["u"]], columns))
    test = suora.compare(suora.fit(f"y ~ {smaller}", data), suora.fit(f"y ~ {larger}", data)).tests[-1]
    assert test.f_value == pytest.approx((small - large) / (len(columns) - 1) / large * (59 - len(columns)))


def test_each_fit_is_tested_against_the_nearest_earlier_one_that_it_is_nested_with():
    formulas = ["y ~ a", "y ~ a + b", "y ~ a + w", "y ~ a + b + g"]
    comparison = suora.compare(*(suora.fit(formula, DATA) for formula in formulas), names=list("pqrs"))
    assert (comparison.against, comparison.notes) == ((None, 0, 0, 1), ())
    for large, small in ((2, 0), (3, 1)):
        expected = peer(formulas[large], DATA).compare_f_test(peer(formulas[small], DATA))[0]
        assert comparison.tests[large].f_value == pytest.approx(expected)
    assert list(comparison.overview()["against"]) == ["", "p", "p", "q"]
    assert re.search(r"Tested against +p +p +q", str(comparison))


@pytest.mark.parametrize(
    ("formula", "data", "keywords", "is_comparable"),
    [
        ("y ~ b", DATA[1:], {}, False),
        ("y ~ b", frame(1), {}, False),
        ("w ~ b", DATA, {}, False),
        ("y ~ b", DATA, {}, True),
        ("y ~ b", DATA, {"weights": "w"}, True),
        ("y ~ a + b + I(-w)", DATA, {"positive": True}, True),
    ],
)
def test_a_caution_where_aic_cannot_be_compared(formula, data, keywords, is_comparable):
    comparison = suora.compare(suora.fit("y ~ a", DATA), suora.fit(formula, data, **keywords))
    assert ("AIC and BIC cannot be compared" not in str(comparison)) == is_comparable
