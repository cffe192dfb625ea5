"""`Fit.check`: its statistics against peers, and its verdicts on data whose faults are known."""

import dataclasses
import tracemalloc

import numpy as np
import pytest
from scipy import stats

import suora
from designs import FORMULAS, frame, in_batches, peer, repeated
from sources import TABLES
from suora import SuoraError, SuoraWarning

diagnostic = pytest.importorskip("statsmodels.stats.diagnostic")

X = [10, 8, 13, 9, 11, 14, 6, 4, 12, 7, 5]
ANSCOMBE = [
    (X, [8.04, 6.95, 7.58, 8.81, 8.33, 9.96, 7.24, 4.26, 10.84, 4.82, 5.68]),
    (X, [9.14, 8.14, 8.74, 8.77, 9.26, 8.10, 6.13, 3.10, 9.13, 7.26, 4.74]),
    (X, [7.46, 6.77, 12.74, 7.11, 7.81, 8.84, 6.08, 5.39, 8.15, 6.42, 5.73]),
    ([8] * 7 + [19] + [8] * 3, [6.58, 5.76, 7.71, 8.84, 8.47, 7.04, 5.25, 12.5, 5.56, 7.91, 6.89]),
]


def checked(x, y):
    return suora.fit(x, y).check(x, y)


def warned(findings):
    return [finding.name for finding in findings.warnings]


def figures(findings):
    return np.array([(finding.statistic, finding.p_value) for finding in findings])


def test_anscombes_quartet():
    first, curved, outlier, lever = (checked(x, y) for x, y in ANSCOMBE)
    assert [finding.verdict for finding in first] == ["ok"] * 6
    assert warned(curved) == ["non-linearity"]
    assert warned(outlier) == ["non-normality", "influential rows"]
    assert "row 2: it has a studentised residual of 1204" in outlier["influential rows"].message
    assert warned(lever) == ["influential rows"]
    assert "leverage is 1 at row 7" in lever["influential rows"].message


@pytest.mark.filterwarnings("ignore:The design matrix is rank")
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_statistics_match_peers(formula, weights):
    data = frame(2)
    found, truth = suora.fit(formula, data, weights=weights).check(in_batches(data, 77)), peer(formula, data, weights)
    residuals, columns, fitted = truth.wresid, truth.model.wexog, truth.fittedvalues
    curved = peer(f"{formula} + f2 + f3", data.assign(f2=fitted**2, f3=fitted**3), weights).compare_f_test(truth)
    spread = diagnostic.het_breuschpagan(residuals, np.column_stack((np.ones(300), columns)))[0]
    freedom = np.linalg.matrix_rank(np.column_stack((np.ones(300), columns))) - 1
    assert figures(found)[1:4] == pytest.approx(
        np.array([curved[:2], (spread, stats.chi2.sf(spread, freedom)), stats.normaltest(residuals)]), rel=1e-7
    )
    assert found["autocorrelation"].statistic == pytest.approx(np.sum(np.diff(residuals) ** 2) / truth.ssr)
    scaled = diagnostic.OLS(truth.model.wendog, columns).fit()
    assert found["influential rows"].statistic == pytest.approx(scaled.get_influence().cooks_distance[0].max())


def test_the_durbin_watson_p_value_is_near_that_of_a_simulation():
    rng, x = np.random.default_rng(0), np.vander(np.linspace(-1, 1, 30), 4)
    residuals = rng.standard_normal((40_000, 30)) @ (np.eye(30) - x @ np.linalg.pinv(x))
    simulated = (np.diff(residuals) ** 2).sum(axis=1) / (residuals**2).sum(axis=1)
    y = residuals[np.argsort(simulated)[1000]]
    assert checked(x[:, :3], y)["autocorrelation"].p_value == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ firm + a"])
def test_counts_equal_repeated_rows(formula):
    data = frame()
    found = suora.fit(formula, data, weights="w", counts="c").check(data)
    expected = suora.fit(formula, repeated(data), weights="w").check(repeated(data))
    assert figures(found) == pytest.approx(figures(expected), rel=1e-7, nan_ok=True)
    assert warned(found) == warned(expected)


@pytest.mark.parametrize("source", TABLES)
def test_every_source_gives_the_same_findings(source, tmp_path):
    columns = frame(n=80)[["y", "a", "g", "w"]].to_dict("list")
    columns["a"][3], columns["y"][50] = None, 99.0
    fit = suora.fit("y ~ a + g", columns, weights="w")
    found = fit.check(TABLES[source](columns, tmp_path))
    assert figures(found) == pytest.approx(figures(fit.check(columns)), rel=1e-8, nan_ok=True)
    if source in ("csv", "pandas", "list"):
        assert ("line 52" if source == "csv" else "row 50") in found["influential rows"].message


@pytest.mark.parametrize("n", [300, 100_000])
def test_each_fault_gets_its_own_warning(n):
    a, b, noise, other = np.random.default_rng(n).standard_normal((4, n))
    x, line = np.column_stack((a, b)), 1 + 2 * a + b
    far = np.vstack((x[1:], [n, 0]))
    faulty = {
        "collinearity": (np.column_stack((a, a + b / 20)), line + noise),
        "non-linearity": (x, line + line**2 / 20 + noise),
        "unequal variance": (x, line + noise * np.exp(a / 5)),
        "non-normality": (x, line + noise + np.abs(other) * 4),
        "autocorrelation": (x, line + noise + np.roll(noise, 1) / 3),
        "influential rows": (far, far @ [2, 1] + noise + (far[:, 0] == n) * 3 * n**0.5),
    }
    for name, rows in faulty.items():
        found = checked(*rows)
        # A single far row can bend the residuals too.
        assert warned(found)[-1 if name == "influential rows" else 0 :] == [name]
        assert found[name].advice


def test_a_million_nearly_perfect_rows_raise_no_alarm_in_flat_memory():
    x, noise = np.random.default_rng(0).standard_normal((2, 1_000_000))
    assert not warned(checked(x, x + noise))
    y = x + 0.02 * x**2 + (noise + 0.02 * noise**2 + 0.02 * np.roll(noise, 1)) * np.exp(0.02 * x)
    fit = suora.fit(x, y)
    found = fit.check(x, y)
    assert not warned(found)
    assert all(finding.p_value < 1e-6 and "too little to matter" in finding.message for finding in found[1:5])
    peaks = []
    for copies in (5, 40):
        batches = [{"x": x[:5000], "y": y[:5000]}] * copies
        fit = suora.fit("y ~ x", batches)
        tracemalloc.start()
        fit.check(batches)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize(("n", "p"), [(12, 1), (30, 3), (150, 5)])
def test_small_clean_data_seldom_alarms(n, p):
    rng = np.random.default_rng(n)
    samples = (rng.standard_normal((n, p + 1)) for _ in range(200))
    assert sum(bool(warned(checked(rows[:, 1:], rows.sum(axis=1)))) for rows in samples) <= 200 / 10


@pytest.mark.parametrize("size", [2, 5])
def test_small_fixed_effects_are_no_fault(size):
    x, noise = np.random.default_rng(0).standard_normal((2, 300 * size))
    data = {"x": x, "firm": np.arange(len(x)) // size, "y": x + noise}
    assert not warned(suora.fit("y ~ x + C(firm)", data).check(data))


def test_offsets_change_no_finding_and_powers_are_not_blamed():
    data = frame().assign(t=lambda data: data["town"] - 25)
    far = data.assign(t=data["t"] + 1_700_000_000, y=(data["y"] + 1e6) * 1e150)
    near, found = (suora.fit("y ~ a + t + t^2", rows).check(rows) for rows in (data, far))
    assert figures(found)[1:] == pytest.approx(figures(near)[1:], rel=1e-6)
    assert found["collinearity"].statistic > 1e12
    assert found["collinearity"].verdict == "ok"


@pytest.mark.filterwarnings("ignore:.*aliased")
@pytest.mark.parametrize("formula", ["y ~ firm * a", "y ~ firm * h", "y ~ 0 + g / year", "y ~ year * a + year^2"])
def test_interactions_are_blamed_only_for_other_terms(formula):
    data = frame(n=600).assign(year=lambda data: 2000 + data["town"])
    found = suora.fit(formula, data).check(data)["collinearity"]
    assert (found.statistic > 10, found.verdict) == (True, "ok")
    data["echo"] = data["a"] + data["year"] + (data["h"] == "u") + data["w"] / 100
    assert suora.fit(f"{formula} + a + h + year + echo", data).check(data)[0].advice


def test_checks_that_cannot_be_made_say_why():
    assert [finding.verdict for finding in checked([1, 2, 4], [2, 4, 8])] == ["ok", *["undefined"] * 5]
    assert [finding.verdict for finding in checked([1, 2, 4], [2, 5, 8])] == ["ok", *["undefined"] * 5]
    data = frame()
    undefined = [finding.name for finding in suora.fit("y ~ 1", data).check(data) if finding.verdict == "undefined"]
    assert undefined == ["collinearity", "non-linearity", "unequal variance"]


def test_findings_are_frozen_data_whose_text_stays_text():
    data = frame().assign(**{"<b>\x1b": lambda data: 2 * data["a"]})
    with pytest.warns(SuoraWarning):
        found = suora.fit("y ~ . - firm", data).check(data)
    assert found[0] is found["collinearity"]
    assert "collinearity" in found
    assert "<b>\\x1b = 2 * a" in " ".join(str(found).split())
    assert "&lt;b&gt;" in found._repr_html_()
    assert "<b>" not in found._repr_html_()
    with pytest.raises(dataclasses.FrozenInstanceError):
        found[0].verdict = "ok"
    with pytest.raises(SuoraError, match="The checks are 'collinearity'"):
        found["outliers"]


@pytest.mark.parametrize(
    ("response", "sign", "advice"),
    [("v", 1, "log(v)"), ("v", -1, "its square"), ("log(v)", 1, "stronger"), ("log(v)", -1, "milder")],
)
def test_a_logarithm_is_advised_only_where_it_could_help(response, sign, advice):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, 500)
    y = 30 + x**3 / 3 + sign * x * rng.exponential(size=500) / 2
    data = {"x": x, "v": y if response == "v" else np.exp(y)}
    findings = suora.fit(f"{response} ~ x", data).check(data)
    assert advice in findings["non-normality"].advice
    assert ("log(" in findings["non-normality"].advice) == (advice == "log(v)")
    assert ("log(" in findings["unequal variance"].advice) == (response == "v")
    assert "observations()" not in str(findings)


def test_checks_that_were_not_made_are_not_called_clean():
    assert str(suora.fit(*ANSCOMBE[0], ridge=1).check(*ANSCOMBE[0])).startswith("Checks of the fit: none could be made")
