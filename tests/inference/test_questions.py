"""Estimates, means, comparisons, slopes and calibration, against cell means, statsmodels, SciPy and closed forms."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import suora
from suora import SuoraError, SuoraWarning
from suora.inference.multiplicity import range_tail

RNG = np.random.default_rng(5)
N = 150
DATA = pd.DataFrame(
    {
        "a": RNG.choice(list("pqr"), N),
        "b": RNG.choice(list("uvw"), N),
        "x": RNG.uniform(1, 9, N),
        "z": RNG.normal(size=N),
    }
)
DATA["y"] = 20 + DATA.x + (DATA.a == "q") * DATA.x + 2 * (DATA.b == "v") + DATA.z + RNG.normal(size=N)
HOLED = DATA[(DATA.a != "r") | (DATA.b != "w")]


def test_means_of_a_full_factorial_average_the_cell_means():
    fit, cells = suora.fit("y ~ a * b", DATA), DATA.groupby(["a", "b"]).y.agg(["mean", "size"])
    with pytest.warns(SuoraWarning, match="average equally over 'b'"):
        table = fit.means(DATA, "a")
    assert table.a.tolist() == list("pqr")
    assert table.estimate.tolist() == pytest.approx(cells["mean"].groupby("a").mean().tolist())
    assert table.std_error.tolist() == pytest.approx(
        (fit.sigma * (1 / cells["size"]).groupby("a").sum() ** 0.5 / 3).tolist()
    )
    assert fit.means(DATA, "b", by="a").estimate.tolist() == pytest.approx(cells["mean"].tolist())


def test_numbers_stand_at_the_mean_of_the_rows_used_or_where_they_are_put():
    fit = suora.fit("y ~ a * log(x) + offset(z)", DATA, where="x > 3", vcov="HC3")
    used = DATA[DATA.x > 3]
    for at, x in (None, used.x.mean()), ({"x": 4}, 4):
        expected = fit.predict_interval({"a": list("pqr"), "x": [x] * 3, "z": [used.z.mean()] * 3}, "confidence")
        assert fit.means(DATA, "a", at=at).conf_low.tolist() == pytest.approx(expected["lower"].to_list())


def test_an_empty_cell_gives_nan_and_a_note():
    with pytest.warns(SuoraWarning, match="aliased"):
        fit = suora.fit("y ~ a * b", HOLED)
    with pytest.warns(SuoraWarning, match="cannot estimate"):
        assert fit.means(HOLED, "b", by="a").estimate.isna().tolist() == [False] * 8 + [True]
    with pytest.warns(SuoraWarning, match="cannot estimate"):
        assert fit.pairwise(HOLED, "b", by="a").p_value.isna().tolist() == [False] * 7 + [True] * 2
    with pytest.warns(SuoraWarning, match="cannot estimate"):
        assert fit.estimate("a[r]:b[w] + 1, a[q]").estimate.isna().tolist() == [True, False]
    with pytest.warns(SuoraWarning, match="empty cell"):
        assert fit.anova(3).f_value.isna().tolist() == [True, True, False, True]


def test_tukey_agrees_with_scipy():
    table, peer = (
        suora.fit("z ~ a", DATA).pairwise(DATA, "a"),
        stats.tukey_hsd(*(rows.z for _, rows in DATA.groupby("a"))),
    )
    later = ([1, 2, 2], [0, 0, 1])
    assert table.contrast.tolist() == ["q - p", "r - p", "r - q"]
    assert table.p_value.tolist() == pytest.approx(peer.pvalue[later], rel=1e-6)
    assert table.conf_low.tolist() == pytest.approx(peer.confidence_interval().low[later], rel=1e-6)


@settings(max_examples=20)
@given(st.floats(0.1, 8), st.integers(2, 100), st.sampled_from([1, 2, 5, 30, 5000]))
def test_the_studentised_range(q, k, df):
    assert range_tail(np.array([q]), k, df)[0] == pytest.approx(
        stats.studentized_range.sf(q, k, df), rel=1e-5, abs=1e-9
    )
    assert range_tail(np.array([9 * q]), 2, df)[0] == pytest.approx(2 * stats.t.sf(9 * q / 2**0.5, df), rel=1e-6, abs=0)


@pytest.mark.parametrize("adjust", ["holm", "bonferroni"])
def test_other_adjustments(adjust):
    fit = suora.fit("y ~ b + x", DATA)
    expected = sm.stats.multipletests(fit.pairwise(DATA, "b", adjust="none").p_value, method=adjust)[1]
    assert fit.pairwise(DATA, "b", adjust=adjust).p_value.tolist() == pytest.approx(expected)


@pytest.mark.parametrize("terms", ["a * b", "a * b * x", "a * x + b * z", "a + a:b", "a + a:x"])
@pytest.mark.parametrize("vcov", ["classical", "HC3"])
def test_type_3_is_sum_to_zero_coding_whatever_the_reference(terms, vcov):
    peer = smf.ols("y ~ " + terms.replace("a", "C(a, Sum)").replace("b", "C(b, Sum)"), DATA).fit()
    expected = sm.stats.anova_lm(peer, typ=3, robust=None if vcov == "classical" else "hc3").F.iloc[1:-1]
    for formula in (terms, terms.replace("a", 'C(a, ref="r")')):
        assert sorted(suora.fit(f"y ~ {formula}", DATA, vcov=vcov).anova(3).f_value[:-1]) == pytest.approx(
            sorted(expected)
        )


@pytest.mark.parametrize(
    "terms",
    ["a * poly(x, 3)", "log(x):z + sqrt(x)", "bs(x, df=6) * z", "a * ns(log(x), df=3)", "scale(x)^2 + max(x - 4, 0)",
     "I(z / x) + exp(x / 9) + offset(log(x, 2))", "sin(x) + I(2^x) + abs(x - 5):b", "tanh(x / 5) + min(x, z + 5)"],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:Some rows lie past")
def test_slopes_are_the_mean_derivative_of_the_prediction(terms):
    fit = suora.fit(f"y ~ {terms}", DATA)
    steps = (fit.predict(DATA.assign(x=DATA.x + 1e-6)) - fit.predict(DATA.assign(x=DATA.x - 1e-6))) / 2e-6
    assert fit.slopes(DATA, "x").estimate[0] == pytest.approx(steps.mean(), rel=1e-6)
    table = fit.slopes([DATA[:70], DATA[70:]], "x", by="b")
    assert table.estimate.tolist() == pytest.approx(pd.Series(steps).groupby(DATA.b).mean().tolist(), rel=1e-6)


def test_estimates_keep_their_digits_on_epoch_seconds():
    near = DATA.assign(t=np.rint(DATA.x * 100), y=DATA.y - (DATA.x - 5) ** 2)
    far = near.assign(t=near.t + 1.7e9)
    small, large = (suora.fit("y ~ a + t + t^2", rows, vcov="HC1") for rows in (near, far))
    for ask in (lambda fit, rows: fit.slopes(rows, "t"), lambda fit, rows: fit.pairwise(rows, "a")):
        assert ask(large, far).t_value.tolist() == pytest.approx(ask(small, near).t_value.tolist(), rel=1e-9)
    turn, shifted = small.estimate("-t / (2 * t^2)"), large.estimate("-t / (2 * t^2) - 1700000000")
    assert [shifted.estimate[0], shifted.std_error[0]] == pytest.approx([turn.estimate[0], turn.std_error[0]], rel=1e-9)


def test_the_delta_method():
    fit = suora.fit("y ~ x + z", DATA, cluster=np.arange(N) % 20)
    _, x, z = fit.coef
    table = fit.estimate("x / z, exp(x) - log(z, 2); (x + 1)^2")
    gradients = np.array([[0, 1 / z, -x / z**2], [0, np.exp(x), -1 / z / np.log(2)], [0, 2 * (x + 1), 0]])
    assert table.expression.tolist() == ["x / z", "exp(x) - log(z, 2)", "(x + 1)^2"]
    assert table.estimate.tolist() == pytest.approx([x / z, np.exp(x) - np.log2(z), (x + 1) ** 2])
    assert table.std_error.tolist() == pytest.approx(np.diag(gradients @ fit.cov @ gradients.T) ** 0.5)
    assert fit.estimate(" + ".join(["x"] * 300)).estimate[0] == pytest.approx(float(300 * Fraction(x)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.means(DATA, "c"), "no column 'c'"),
        (lambda fit: fit.means(DATA, "a", at={"b": "uu"}), "no level 'uu'"),
        (lambda fit: fit.means(DATA, "a", at={"x": "many"}), "finite number"),
        (lambda fit: fit.means(DATA, "x"), "many values"),
        (lambda fit: fit.means(DATA, "a", by="a"), "twice"),
        (lambda fit: fit.means(DATA, "a", at={"x": range(1000), "z": range(1000)}), "million"),
        (lambda fit: fit.pairwise(DATA, "a", adjust="sidak"), "unknown"),
        (lambda fit: fit.slopes(DATA, "a"), "pairwise"),
        (lambda fit: fit.estimate("x = z"), "use test"),
        (lambda fit: fit.estimate("log(-x)"), "undefined"),
        (lambda fit: fit.estimate("((x^50)^50)^50"), "degree"),
        (lambda fit: fit.inverse_predict(3), "one numeric predictor"),
        (lambda fit: fit.with_vcov(DATA[1:], vcov="HC1"), "not the rows"),
    ],
)
def test_bad_questions(call, message):
    with pytest.raises(SuoraError, match=message):
        call(suora.fit("y ~ a + b + x + z", DATA))


@pytest.mark.parametrize("keywords", [{"vcov": "HC2"}, {"cluster": "b"}, {"vcov": "HAC", "lags": 2}, {}])
def test_with_vcov_is_the_fit_with_those_errors(keywords, tmp_path):
    suora.fit("y ~ a + ns(x, df=3)", DATA, where="z > -1", weights="1/x", vcov="HC0").save(tmp_path / "m.json")
    expected = suora.fit("y ~ a + ns(x, df=3)", DATA[DATA.z > -1], weights="1/x", **keywords)
    assert suora.load(tmp_path / "m.json").with_vcov(DATA, **keywords).std_error == pytest.approx(expected.std_error)


def test_residuals_and_dfbetas():
    fit, peer = suora.fit("y ~ a + x", DATA), smf.ols("y ~ a + x", DATA).fit()
    assert fit.residuals(DATA) == pytest.approx(peer.resid.to_numpy())
    assert fit.observations(DATA, dfbetas=True).filter(like="dfbetas").to_numpy() == pytest.approx(
        peer.get_influence().dfbetas
    )


@pytest.mark.parametrize(
    ("response", "undo"),
    [("log(y)", np.exp), ("log10(y + 1)", lambda v: 10**v - 1), ("sqrt(y)", np.square), ("1 / y", np.reciprocal),
     ("log(y, 3)", lambda v: 3**v), ("scale(y)", lambda v: DATA.y.mean() + v * DATA.y.std()),
     ("y^-2", lambda v: v**-0.5)],
)  # fmt: skip
def test_the_original_scale(response, undo):
    fit = suora.fit(f"{response} ~ a * x", DATA)
    own, plain = (fit.predict_interval(DATA, "confidence", original_scale=flag).to_numpy() for flag in (True, False))
    assert own[:, 1:] == pytest.approx(np.sort(undo(plain[:, 1:])))
    assert fit.predict(DATA, original_scale=True) == pytest.approx(undo(plain[:, 0]))
    assert fit.means(DATA, "a", original_scale=True).estimate.tolist() == pytest.approx(
        undo(fit.means(DATA, "a").estimate).tolist()
    )


X = np.repeat([1, 2, 5, 10, 20, 50, 100.0], 2)
STANDARDS = {"x": X, "y": 10 * X * (1 - X / 900) * (1 + 0.03 * RNG.normal(size=14))}


@pytest.mark.parametrize("replicates", [1, 3])
@pytest.mark.parametrize("shift", [0, 1.7e9])
def test_fiellers_limits_of_a_line(replicates, shift):
    fit, y = suora.fit("y ~ x", {**STANDARDS, "x": X + shift}), 300
    slope, gap, margin = (
        np.polyfit(X, STANDARDS["y"], 1)[0],
        y - STANDARDS["y"].mean(),
        (stats.t.ppf(0.975, 12) * fit.sigma) ** 2,
    )
    roots = np.roots(
        [slope**2 - margin / (14 * X.var()), -2 * slope * gap, gap**2 - margin * (1 / replicates + 1 / 14)]
    )
    expected = X.mean() + np.array([gap / slope, *sorted(roots)])
    assert np.array(fit.inverse_predict(y, replicates=replicates).row(0)) - shift == pytest.approx(expected)
    assert suora.fit(X, STANDARDS["y"]).inverse_predict(y, replicates=replicates).row(0) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("formula", "weights"),
    [("y ~ x", "1 / x^2"), ("y ~ x + x^2", "1/x"), ("log(y) ~ log(x)", None), ("y ~ ns(x, df=2)", None)],
)
def test_the_limits_lie_where_the_prediction_band_meets_the_reading(formula, weights):
    fit, readings = suora.fit(formula, STANDARDS, weights=weights), [60, 400]
    table = fit.inverse_predict(readings, original_scale=True)
    for end, side in ("estimate", "fitted"), ("lower", "upper"), ("upper", "lower"):
        assert fit.predict_interval({"x": table[end]}, original_scale=True)[side].to_list() == pytest.approx(readings)


def test_calibrations_that_cannot_answer():
    with pytest.warns(SuoraWarning, match="infinite"):
        assert suora.fit("z ~ x", DATA).inverse_predict(DATA.z.mean()).iloc[0, 1:].tolist() == [-np.inf, np.inf]
    hill = suora.fit("y ~ x + x^2", DATA.assign(y=DATA.z - (DATA.x - 5) ** 2))
    with pytest.raises(SuoraError, match="twice"):
        hill.inverse_predict(-5)
    with pytest.warns(SuoraWarning, match="never reaches"):
        assert np.isnan(hill.inverse_predict([50, np.nan]).to_numpy()).all()
    with pytest.warns(SuoraWarning, match="outside"):
        suora.fit("y ~ x", STANDARDS).inverse_predict(1100)
    with pytest.raises(SuoraError, match="weight of a reading"):
        suora.fit("y ~ x", STANDARDS, weights=1 / X).inverse_predict(60)
