"""Absorbed fixed effects, against the same model with dummies in exact arithmetic."""

import json
import pickle
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
import sources
import suora
from suora import SuoraError, SuoraWarning
from suora.cli import run


def panel(seed=0, n=120, scale=1.0, workers=30, firms=6):
    """It has singletons, two groups of firms that no worker joins, and regions that hold whole firms."""
    rng = np.random.default_rng(seed)
    worker = rng.integers(workers, size=n)
    firm, year = rng.integers(firms // 2, size=n) * 2 + worker % 2, rng.integers(4, size=n)
    effects = scale * (rng.normal(size=workers)[worker] + rng.normal(size=firms)[firm])
    x, z = rng.normal(size=n) + effects / 2, rng.normal(size=n) + 2000
    keys = {"worker": worker, "firm": [f"f{each}" for each in firm], "year": year + 2001, "region": firm // 2}
    others = {"w": rng.uniform(0.2, 5, n), "k": rng.integers(1, 3, n), "kind": rng.choice(["a", "b", "c"], n)}
    return pd.DataFrame(keys | others | {"x": x, "z": z, "y": 2 * x - z + effects + rng.normal(size=n)})


def without_singletons(table, effects, counts=None):
    while True:
        sizes = table[counts] if counts else pd.Series(1, table.index)
        keep = np.all(
            [sizes.groupby([table[name] for name in each.split(":")]).transform("sum") > 1 for each in effects], axis=0
        )
        if keep.all():
            return table
        table = table[keep]


def dummies(table, effects):
    """Independent ones."""
    kept = []
    for each in effects:
        for column in pd.get_dummies(table[each.split(":")].astype(str).agg("|".join, axis=1)).to_numpy().T * 1:
            if np.linalg.matrix_rank(np.array([*kept, column])) > len(kept):
                kept.append(column)
    return kept


def truth(table, effects, weights=None, terms=("x", "z")):
    table = without_singletons(table, effects)
    columns = [*(table[name] for name in terms), *dummies(table, effects)]
    found = exact.least_squares(columns, table["y"], None if weights is None else table[weights])
    found.coef, found.std_error, found.n, found.df = (
        found.coef[: len(terms)],
        found.std_error[: len(terms)],
        len(table),
        len(table) - len(columns),
    )
    return found


EFFECTS = [
    ["worker"],
    ["worker", "firm"],
    ["firm", "region"],
    ["region", "firm"],
    ["year", "firm:year"],
    ["worker", "firm", "year"],
]


@settings(max_examples=25)
@given(
    st.integers(0, 999),
    st.sampled_from(EFFECTS),
    st.sampled_from([None, "w"]),
    st.sampled_from([1.0, 1e6]),
    st.booleans(),
)
def test_slopes_are_those_of_the_model_with_dummies(seed, effects, weights, scale, is_stream):
    table = panel(seed, 70, scale, 20)
    data = iter([table[:20], table[20:21], table[21:]]) if is_stream else table
    fit, expected = (
        suora.fit(f"y ~ x + z | {' + '.join(effects)}", data, weights=weights),
        truth(table, effects, weights),
    )
    assert (fit.names, fit.n) == (("x", "z"), expected.n)
    assert 10 <= fit.digits <= exact.correct_digits(fit.coef, expected) + 0.1
    assert fit.sse == pytest.approx(expected.sse, rel=1e-8)
    assert fit.df_residual == expected.df if len(effects) < 3 else fit.df_residual <= expected.df
    assert fit.std_error * (fit.df_residual / expected.df) ** 0.5 == pytest.approx(expected.std_error, rel=1e-8)


@pytest.mark.parametrize("source", sources.ROUTES)
def test_every_source_gives_the_same_fit(source, tmp_path):
    table, expected = panel(), truth(panel(), ["worker", "firm"], "w")
    fit = sources.fit_table(source, "y ~ x + z | worker + firm", table.to_dict("list"), tmp_path, weights="w")
    assert (fit.n, fit.df_residual) == (expected.n, expected.df)
    assert fit.coef == pytest.approx(expected.coef, rel=1e-10)
    assert fit.std_error == pytest.approx(expected.std_error, rel=1e-8)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"weights": "w"},
        {"counts": "k"},
        {"weights": "w", "counts": "k", "vcov": "HC1"},
        {"vcov": "HC0"},
        {"vcov": "HAC", "lags": 2},
    ],
)
@pytest.mark.parametrize("effects", [["worker"], ["worker", "firm"]])
def test_figures_are_those_of_factors(effects, keywords):
    table = panel()
    rows = without_singletons(table, effects, keywords.get("counts"))
    fit = suora.fit(f"y ~ x + kind * z | {' + '.join(effects)}", table, **keywords)
    with warnings.catch_warnings(action="ignore"):
        full = suora.fit(f"y ~ {' + '.join(f'C({each})' for each in effects)} + x + kind * z", rows, **keywords)
    places = [full.names.index(name) for name in fit.names]
    assert fit.coef == pytest.approx(full.coef[places], rel=1e-9)
    assert fit.std_error == pytest.approx(full.std_error[places], rel=1e-7)
    for name in ("n", "df_residual", "r2", "adj_r2", "sigma", "aic", "bic"):
        assert getattr(fit, name) == pytest.approx(getattr(full, name), rel=1e-9), name
    assert fit.predict(rows) == pytest.approx(full.predict(rows), rel=1e-10)
    assert fit.score(rows).r2 == pytest.approx(full.score(rows).r2)
    assert fit.test("x = 2").f_value == pytest.approx(full.test("x = 2").f_value, rel=1e-6)
    for name in ("estimate", "std_error"):
        assert list(fit.slopes(rows, "z")[name]) == pytest.approx(list(full.slopes(rows, "z")[name]), rel=1e-6)
        with warnings.catch_warnings(action="ignore"):
            assert list(fit.pairwise(rows, "kind")[name]) == pytest.approx(
                list(full.pairwise(rows, "kind")[name]), rel=1e-6
            )


@pytest.mark.parametrize("vcov", ["classical", "HC2", "HC3"])
def test_one_effect_has_exact_leverages(vcov):
    rows = without_singletons(panel(), ["worker"])
    fit, full = (
        suora.fit(formula, rows, vcov=vcov, weights="w") for formula in ("y ~ x | worker", "y ~ x + C(worker)")
    )
    assert fit.std_error[0] == pytest.approx(full.std_error[1], rel=1e-8)
    pd.testing.assert_frame_equal(fit.observations(rows), full.observations(rows), rtol=1e-7)
    if vcov == "classical":
        pd.testing.assert_frame_equal(fit.predict_interval(rows), full.predict_interval(rows), rtol=1e-9)


@pytest.mark.parametrize(
    ("cluster", "counted"), [("worker", ["year"]), ("half", ["year"]), ("kind", ["worker", "year"])]
)
def test_clustered_errors_do_not_count_nested_effects(cluster, counted):
    table = panel().assign(half=lambda rows: rows["worker"] // 2)
    rows = without_singletons(table, ["worker", "year"])
    columns = [rows["x"], *dummies(rows, ["worker", "year"])]
    expected = exact.robust_std_errors(columns, rows["y"], clusters=pd.factorize(rows[cluster])[0].tolist())[0]
    expected *= ((len(rows) - len(columns)) / (len(rows) - 1 - len(dummies(rows, counted)))) ** 0.5
    for data in table, [table[:50], table[50:]]:
        assert suora.fit("y ~ x | worker + year", data, cluster=cluster).std_error[0] == pytest.approx(
            expected, rel=1e-8
        )


def with_known_slopes(first, second, scale, seed=0):
    """Each pair of levels has two rows, whose difference alone decides the slope. All values are whole numbers."""
    rng, n = np.random.default_rng(seed), len(first)
    effects = [
        rng.integers(-scale, scale, first.max() + 1)[first] + rng.integers(-scale, scale, second.max() + 1)[second]
        for _ in "xy"
    ]
    x, y, signs = rng.integers(-9, 10, n), rng.integers(-9, 10, n), np.repeat([1, -1], n)
    table = {
        "a": np.tile(first, 2),
        "b": np.tile(second, 2),
        "x": np.tile(effects[0], 2) + signs * np.tile(x, 2),
        "y": np.tile(effects[1], 2) + signs * np.tile(y, 2),
    }
    return table, exact.least_squares([x], y)


GRAPHS = {
    "chain": lambda rng: (np.arange(12_000) // 2, (np.arange(12_000) + 1) // 2),
    "random": lambda rng: (np.arange(30_000) // 10, rng.integers(2000, size=30_000)),
    "local": lambda rng: (
        np.arange(30_000) // 6,
        (np.arange(30_000) // 20 + rng.integers(30, size=30_000) + 700 * (rng.random(30_000) < 0.002)),
    ),
}


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("scale", [3, 10**7])
@pytest.mark.parametrize("graph", GRAPHS)
def test_large_graphs_keep_their_digits(graph, scale, is_stream):
    table, expected = with_known_slopes(*GRAPHS[graph](np.random.default_rng(1)), scale)
    fit = suora.fit("y ~ x | a + b", iter([table]) if is_stream else table)
    assert 10 <= fit.digits <= exact.correct_digits(fit.coef, expected) + 0.2
    assert fit.sse == pytest.approx(2 * expected.sse, rel=1e-8)


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("graph", GRAPHS)
def test_a_term_that_the_effects_determine_is_aliased(graph, is_stream):
    table, expected = with_known_slopes(*GRAPHS[graph](np.random.default_rng(1)), 3)
    table["v"] = np.sin(table["a"]) + np.sqrt(table["b"])
    table["u"] = table["x"] / 3 + np.cos(table["b"])
    with pytest.warns(SuoraWarning, match="fixed effects"):
        fit = suora.fit("y ~ v + x + u | a + b", iter([table]) if is_stream else table)
    assert list(fit.aliased) == ["v", "u"]
    assert fit["x"] == pytest.approx(expected.coef[0], rel=1e-9)


def test_an_exact_fit_is_known_as_one():
    table = panel().assign(y=lambda rows: 2 * rows["x"] + rows["worker"] / 7 + rows["year"])
    fit = suora.fit("y ~ x | worker + year", table)
    assert (fit.sse, fit.r2, fit["x"]) == (0, 1, pytest.approx(2))


def test_not_converging_is_an_error(monkeypatch):
    monkeypatch.setattr("suora.numerics.solvers.dummies._MOST_STEPS", 1)
    with pytest.raises(SuoraError, match="did not converge"):
        suora.fit("y ~ x | a + b", with_known_slopes(*GRAPHS["local"](np.random.default_rng(1)), 3)[0])


def test_the_effects_add_up_to_the_predictions():
    table = panel()
    rows, fit = without_singletons(table, ["firm", "worker"]), suora.fit("y ~ x + z^2 | firm + worker", table)
    effects = fit.fixed_effects()
    values = effects.set_index(["effect", "level"])["estimate"]
    total = values["firm"][rows["firm"]].to_numpy() + values["worker"][rows["worker"].astype(str)].to_numpy()
    assert total + fit["x"] * rows["x"].to_numpy() + fit["z^2"] * rows["z"].to_numpy() ** 2 == pytest.approx(
        fit.predict(rows)
    )
    assert dict(effects.query("effect == 'firm'")[["level", "n"]].to_numpy()) == Counter(rows["firm"])
    assert (values["worker"] == 0).sum() == 2  # a reference in each of the two groups


def test_levels_that_were_never_connected_are_not_predicted():
    table = panel()
    fit, seen = suora.fit("y ~ x | worker + firm", table), without_singletons(table, ["worker", "firm"]).iloc[0]
    other = f"f{(int(seen['firm'][1]) + 1) % 6}"
    new = {
        "x": [0, 0, 0],
        "worker": [str(seen["worker"]), str(seen["worker"]), "new"],
        "firm": [seen["firm"], other, other],
    }
    with pytest.warns(SuoraWarning, match="never connected"):
        assert np.isnan(fit.predict(new)).tolist() == [False, True, True]


def test_age_period_and_cohort_predict_only_where_they_agree():
    age, period = np.divmod(np.tile(np.arange(36), 3), 6)
    rng = np.random.default_rng(0)
    table = {"age": age, "period": period, "cohort": period - age, "x": rng.normal(size=108), "y": rng.normal(size=108)}
    fit = suora.fit("y ~ x | age + period + cohort", table)
    with pytest.warns(SuoraWarning, match="never connected"):
        assert np.isnan(fit.predict({"x": [0, 0], "age": [1, 1], "period": [3, 3], "cohort": [2, 1]})).tolist() == [
            False,
            True,
        ]


@pytest.mark.parametrize(
    "formula", ["y ~ x + kind | worker", "y ~ x + z | worker + firm^year", "y ~ 1 | worker + firm + year"]
)
def test_a_saved_fit_does_everything(formula, tmp_path):
    table = panel(n=200)
    fit = suora.fit(formula, table, cluster="worker")
    fit.save(tmp_path / "model.json")
    for loaded in suora.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit)):
        assert str(loaded) == str(fit)
        pd.testing.assert_frame_equal(loaded.fixed_effects(), fit.fixed_effects())
        pd.testing.assert_frame_equal(loaded.observations(table), fit.observations(table))
        assert loaded.check(table)["non-normality"].verdict == ("ok" if fit.names else "undefined")
        assert loaded.with_vcov(table).vcov == "classical"
    fit.report(table, tmp_path / "report.html")
    assert "Within R-squared" in (tmp_path / "report.html").read_text()


def test_the_summary_and_the_command_line(tmp_path, capsys):
    table = panel()
    rows = without_singletons(table, ["worker", "year"])
    table.to_csv(path := str(tmp_path / "panel.csv"), index=False)
    text = " ".join(str(suora.fit("y ~ x | worker + year", path)).split())
    assert f"worker {rows['worker'].nunique()} year 4" in text
    assert f"{len(table) - len(rows)} singleton" in text
    assert "with worker and year held fixed" in text
    assert "uncentred" not in text
    assert run(["fit", path, "y ~ x | worker + year", "--fixed-effects", "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["fixed_effects"]) == rows["worker"].nunique() + 4


def test_a_ridge_acts_on_the_slopes_alone():
    rows = without_singletons(panel(), ["worker"])
    within = rows[["x", "z", "y"]] - rows.groupby("worker")[["x", "z", "y"]].transform("mean")
    x = within[["x", "z"]].to_numpy()
    assert suora.fit("y ~ x + z | worker", rows, ridge=9).coef == pytest.approx(
        np.linalg.solve(x.T @ x + 9 * np.eye(2), x.T @ within["y"])
    )


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("y ~ x | log(worker)", {}, "A fixed effect is a column"),
        ("y ~ x | worker | firm", {}, r"a \| too many"),
        ("y ~ x | nobody", {}, "no column 'nobody'"),
        ("y ~ z | x", {}, "only one in a level"),
        ("y ~ x | worker + year", {"vcov": "HC3"}, "leverage"),
        ("y ~ x | worker", {"method": "qr"}, "no fixed effects"),
        ("y ~ x + (1 | worker)", {}, "no random effects"),
    ],
)
def test_bad_input_is_named(formula, keywords, message):
    with pytest.raises(SuoraError, match=message):
        suora.fit(formula, panel(), **keywords)


def test_a_factor_of_thousands_of_levels_leads_to_the_bar():
    rng = np.random.default_rng(0)
    table = {
        "id": [f"c{each // 3}" for each in range(30_000)],
        "x": rng.normal(size=30_000),
        "y": rng.normal(size=30_000),
    }
    with pytest.raises(SuoraError, match=r"y ~ x \| id"):
        suora.fit("y ~ .", table)
    assert any(
        "y ~ x | id" in note for note in suora.fit("y ~ .", {name: each[:3600] for name, each in table.items()}).notes
    )
    assert suora.fit("y ~ . | id", table).names == ("x",)
