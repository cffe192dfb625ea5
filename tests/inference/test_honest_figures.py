"""Intervals, errors and degrees of freedom that must not promise more than the data hold."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import suora
from suora import SuoraError, SuoraWarning
from suora.cli import run


def noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


X = np.repeat([1, 2, 5, 10, 20, 50, 100.0], 3)
STANDARDS = pd.DataFrame({"x": X, "y": 1000 * X * (1 + 0.03 * noise(21)), "w": X**-2})
LIMITS = (
    smf.wls("y ~ x", STANDARDS, weights=STANDARDS.w)
    .fit()
    .get_prediction(STANDARDS, weights=STANDARDS.w)
    .conf_int(obs=True)
)


def limits(table):
    return np.column_stack((table["lower"], table["upper"]))


def test_prediction_intervals_use_the_new_rows_weights():
    fit, arrays = suora.fit("y ~ x", STANDARDS, weights="w"), suora.fit(X, STANDARDS.y, weights=X**-2)
    for table in (
        fit.predict_interval(STANDARDS),
        fit.predict_interval({"x": X}, weights=X**-2),
        fit.predict_interval({"x": X, "other": X**-2}, weights="other"),
        arrays.predict_interval(X, weights=X**-2),
    ):
        assert limits(table) == pytest.approx(LIMITS)
    assert limits(fit.predict_interval({"x": [100]}, weights=1e-4)) == pytest.approx(LIMITS[-1:])
    for model, rows in (fit, {"x": [3]}), (arrays, [3]):
        with pytest.raises(SuoraError, match="weights="):
            model.predict_interval(rows)
        assert np.isfinite(limits(model.predict_interval(rows, "confidence"))).all()


def test_a_new_row_without_weight_keeps_its_fitted_value():
    table = suora.fit("y ~ x", STANDARDS, weights="w").predict_interval({"x": [3, 3], "w": [0, None]})
    assert np.isfinite(table["fitted"].to_numpy()).all()
    np.testing.assert_array_equal(table["upper"], [np.inf, np.nan])


def test_the_command_line_and_the_plot_weigh_new_rows(write):
    STANDARDS.to_csv("a.csv", index=False)
    assert run(["fit", "a.csv", "y ~ x", "--weights", "w", "--save", "m.json"]) == 0
    assert run(["predict", "m.json", "a.csv", "--interval", "prediction", "-o", "b.csv"]) == 0
    assert limits(pd.read_csv("b.csv")) == pytest.approx(LIMITS)
    band = suora.load("m.json").plot("a.csv", interval="prediction").axes[0].collections[-1].get_paths()[0].vertices
    for x, expected in (1, LIMITS[0]), (10, LIMITS[9]), (100, LIMITS[-1]):
        assert np.unique(band[band[:, 0] == x, 1]) == pytest.approx(expected)


@pytest.mark.parametrize("keywords", [{}, {"vcov": "HC1"}, {"weights": "w"}])
def test_rows_far_outside_are_warned_of(keywords, write, capsys):
    fit = suora.fit("y ~ x", STANDARDS, **keywords)
    fit.predict_interval(STANDARDS, "confidence")
    with pytest.warns(SuoraWarning, match="row 1 lie far outside"):
        fit.predict_interval({"x": [50, 5000], "w": [1e-4, 1e-4]}, "confidence")
    fit.save("m.json")
    assert run(["predict", "m.json", write(["x", "w"], [(5000, 1e-4)])]) == 0
    assert "line 2 of a.csv lie far outside" in capsys.readouterr().err


@pytest.mark.parametrize(("sep", "mark"), [(";", ","), ("\t", "."), (",", "."), ("|", ",")])
def test_predictions_are_written_as_the_input_is(sep, mark, write):
    suora.fit("y ~ x", {"x": [0, 1, 2], "y": [0.25, 1.25, 2.25]}).save("m.json")
    assert run(["predict", "m.json", write(["x", "other"], [(f"1{mark}5", f"7{mark}25")], sep), "-o", "b.csv"]) == 0
    assert pd.read_csv("b.csv", sep=sep, decimal=mark).to_numpy().tolist() == [[1.5, 7.25, 1.75]]


@pytest.mark.parametrize("n_clusters", [8, 40])
@pytest.mark.parametrize("cluster", ["g", ["g", "t"]])
@pytest.mark.filterwarnings("ignore::suora.SuoraWarning")
def test_what_one_cluster_determines_has_no_error(n_clusters, cluster, tmp_path):
    n = 7 * n_clusters
    data = pd.DataFrame({"g": np.arange(n) // 7, "t": np.arange(n) % 7, "x": noise(n), "y": noise(n, 1)})
    fit = suora.fit("y ~ x + C(g)", data, cluster=cluster)
    fit.save(tmp_path / "m.json")
    for model in (fit, suora.load(tmp_path / "m.json")):
        assert np.isfinite(model.std_error).tolist() == [False, True] + [False] * (n_clusters - 1)
        assert np.isnan([model.f_value, model.test("g[1] = g[2]").f_value, model.anova()["f_value"][1]]).all()
        assert np.isfinite(limits(model.predict_interval(data))).all()
    if cluster == "g":
        peer = smf.ols("y ~ x + C(g)", data).fit(cov_type="cluster", cov_kwds={"groups": data.g})
        assert fit.std_error[1] == pytest.approx(peer.bse["x"])
    assert "single cluster" in " ".join(fit.notes)


@pytest.mark.filterwarnings("ignore::suora.SuoraWarning")
def test_one_treated_cluster_has_no_error_alone_in_parts_or_in_groups():
    g = np.arange(400) % 20
    data = pd.DataFrame({"g": g, "treated": g == 3, "x": noise(400), "y": noise(400, 1), "half": np.arange(400) // 200})
    fits = [suora.fit("y ~ x + treated", rows, cluster="g") for rows in (data, [data[:133], data[133:]])]
    fits += suora.fit_groups("y ~ x + treated", data, "half", cluster="g").values()
    assert [np.isfinite(fit.std_error).tolist() for fit in fits] == [[True, True, False]] * 4


def test_few_clusters_leave_each_error_defined():
    X = noise((60, 8))
    assert np.isfinite(suora.fit(X, noise(60, 1), cluster=np.arange(60) % 4).std_error).all()


@pytest.mark.parametrize("keywords", [{"vcov": "HC0"}, {"vcov": "HC1"}, {"vcov": "HAC", "lags": 3}])
@pytest.mark.parametrize("lone", ["a", "z"])
def test_a_level_of_one_row_gets_the_variance_of_the_fit(keywords, lone):
    data = {"g": ["m"] * 200 + [lone], "y": noise(201), "all": [0] * 201}
    for fit in (suora.fit("y ~ g", data, **keywords), suora.fit_groups("y ~ g", data, "all", **keywords)[0]):
        assert fit.std_error[1] == pytest.approx(np.std(data["y"][:200], ddof=1), rel=0.01)
        assert "leverage of 1" in " ".join(fit.notes)


@pytest.mark.parametrize(("n", "p", "intercept"), [(60, 8, True), (60, 8, False), (20, 50, True), (20, 50, False)])
@pytest.mark.parametrize("ridge", [1e-3, 7.0, 1e9])
def test_ridge_has_effective_degrees_of_freedom(n, p, intercept, ridge, tmp_path):
    X, y = noise((n, p)) * np.geomspace(0.1, 30, p) + 2, noise(n, 1)
    squares = np.linalg.svd(X - X.mean(axis=0) * intercept, compute_uv=False)[: n - intercept] ** 2
    df = n - intercept - len(squares) + np.sum(ridge / (squares + ridge))
    fit = suora.fit(X, y, ridge=ridge, intercept=intercept)
    fit.save(tmp_path / "m.json")
    for model in (fit, suora.load(tmp_path / "m.json")):
        assert model.df_residual == pytest.approx(df, rel=1e-6)
        assert model.sigma == pytest.approx(np.sqrt(fit.sse / df), rel=1e-6)
        assert model.adj_r2 == pytest.approx(1 - (1 - fit.r2) * (n - intercept) / df, abs=1e-5)
        assert model.aic == pytest.approx(2 * (n - df + 1) - 2 * fit.log_likelihood)
        assert model.bic == pytest.approx(np.log(n) * (n - df + 1) - 2 * fit.log_likelihood)


def test_ridge_groups_have_their_own_effective_degrees_of_freedom():
    data = pd.DataFrame({"g": np.arange(40) % 2, "x": noise(40), "y": noise(40, 1)})
    squares = data.groupby("g").x.var().to_numpy() * 19
    table = suora.fit_groups("y ~ x", data, "g", ridge=5.0).overview()
    assert table.df_residual.to_numpy() == pytest.approx(19 - squares / (squares + 5))


@pytest.mark.parametrize("level", [0.01, 0.05, 0.1])
def test_a_significance_level_is_no_coverage(level):
    fit = suora.fit("y ~ x", STANDARDS)
    for call in (fit.conf_int, fit.terms, lambda level: fit.predict_interval(STANDARDS, level=level)):
        with pytest.raises(SuoraError, match=f"give {1 - level:g}"):
            call(level)


@pytest.mark.parametrize(("n", "p"), [(15, 1), (15, 4), (40, 2), (1000, 3)])
def test_at_most_one_clean_sample_in_ten_alarms(n, p):
    samples = (noise((n, p + 1), seed) for seed in range(300))
    assert (
        sum(bool(suora.fit(rows[:, 1:], rows[:, 0]).check(rows[:, 1:], rows[:, 0]).warnings) for rows in samples) <= 30
    )


def test_a_row_that_moves_a_slope_is_named_with_its_move():
    data = pd.DataFrame({"x": np.append(noise(40), 3.8), "y": np.append(noise(40, 1), 3.4)}, index=np.arange(41) + 100)
    fit = suora.fit("y ~ x", data)
    move = (fit["x"] - np.polyfit(data.x[:40], data.y[:40], 1)[0]) / fit.std_error[1]
    message = fit.check(data)["influential rows"].message
    assert "row 140" in message
    assert f"moves the slope of x by {move:.3g} standard errors" in message
