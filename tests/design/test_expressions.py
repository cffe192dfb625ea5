"""Splines, comparisons, offsets, `where` and computed weights, from every source."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import suora
from sources import dask_frame
from suora import SuoraError, SuoraWarning

RNG = np.random.default_rng(2)
N = 120
DATA = pd.DataFrame({"x": RNG.uniform(1, 24, N).round(2), "z": RNG.integers(0, 5, N), "g": RNG.choice(list("abc"), N)})
DATA["day"] = pd.date_range("2024-01-01", periods=N)
DATA["y"] = (np.sin(DATA.x / 4) + DATA.z + RNG.normal(size=N) / 3).round(4)


def written(method, name):
    def source(folder):
        getattr(DATA, method)(folder / name, index=False)
        return folder / name

    return source


SOURCES = {
    "frame": lambda folder: DATA,
    "csv": written("to_csv", "a.csv"),
    "parquet": written("to_parquet", "a.parquet"),
    "stream": lambda folder: (DATA[start : start + 7] for start in range(0, N, 7)),
    "dask": lambda folder: dask_frame({name: DATA[name].to_numpy() for name in DATA}, folder),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_takes_where_weights_and_splines(source, tmp_path):
    where = "g != 'b' & (z >= 2 | day < '2024-02-01')"
    rows = DATA[(DATA.g != "b") & ((DATA.z >= 2) | (DATA.day < "2024-02-01"))]
    fit = suora.fit(
        'y ~ bs(x, df=5) + I(g == "c") + offset(z)', SOURCES[source](tmp_path), where=where, weights="1/x^2"
    )
    peer = smf.wls('I(y - z) ~ bs(x, df=5) + I(1 * (g == "c"))', rows, weights=rows.x**-2).fit()
    assert (fit.n, fit.n_dropped) == (len(rows), 0)
    assert fit.coef == pytest.approx(peer.params.to_numpy())
    assert f"leaves out {N - len(rows)} of the data's 120 rows" in " ".join(fit.notes)
    fit.save(tmp_path / "m.json")
    assert json.loads((tmp_path / "m.json").read_text())["version"] == 2
    loaded = suora.load(tmp_path / "m.json")
    assert loaded.predict(rows) == pytest.approx((peer.fittedvalues + rows.z).to_numpy())
    assert loaded.observations(DATA).fitted.dropna().tolist() == pytest.approx((peer.fittedvalues + rows.z).tolist())
    assert loaded.score(rows).sse == pytest.approx(peer.resid @ peer.resid)
    assert np.isnan(loaded.residuals(DATA)).sum() == N - len(rows)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("g != 'bb'", "no level 'bb'"),
        ("g in ['a', 'd']", "no level 'd'"),
        ("x > 99", "no rows where"),
        ("g > 1", "holds text"),
        ("z == 'a'", "holds numbers"),
        ("day > 2024-02-01", "quotes"),
        ("size > 1", "no column 'size'"),
        ("g = 'a'", "=="),
        ("z == 1 | 2", "neither true nor false"),
        ("z", "neither true nor false"),
        ("__import__('os')", "unknown function"),
        pytest.param("!" * 500 + "z", "nested", id="deep"),
    ],
)
def test_bad_conditions(source, where, message, tmp_path):
    with pytest.raises(SuoraError, match=message):
        suora.fit("y ~ x", SOURCES[source](tmp_path), where=where)


ATOMS = st.sampled_from(["x > 9", "z == 2", "z in [1, 3]", "z not in [0]", "g == 'a'", "5 < x <= 20", "x * z >= 12"])
CONDITIONS = st.recursive(
    ATOMS,
    lambda inner: st.one_of(
        st.builds("({}) {} ({})".format, inner, st.sampled_from("&|"), inner), inner.map("!({})".format)
    ),
    max_leaves=5,
)


@given(CONDITIONS)
@pytest.mark.filterwarnings("ignore::suora.SuoraWarning")
def test_conditions_agree_with_pandas_as_terms_and_as_where(condition):
    expected = DATA.eval(condition.replace("!", "~"))
    fit = suora.fit(f"y ~ x + I({condition})", DATA)
    assert suora.fit(fit.formula, DATA).names == fit.names
    assert fit.sse == pytest.approx(suora.fit("y ~ x + c", DATA.assign(c=expected)).sse)
    if expected.any():
        assert suora.fit("y ~ 1", DATA, where=condition).coef == pytest.approx([DATA.y[expected].mean()])


def test_missing_values_long_integers_and_times_in_conditions():
    data = {"y": [1, 2, 4, 8], "a": [1, None, None, 0], "b": [0, 1, 0, 0], "id": [2**60 + k for k in range(4)]}
    data["t"] = [dt.datetime(2024, 1, 1, hour) for hour in range(4)]
    for where, total in (
        ("a == 1 | b == TRUE", 3), ("!(a == 1)", 8), ("!(a == 1 & b)", 13), (f"id == {2**60 + 2}", 4),
        ("t >= '2024-01-01T04:00+02:00'", 12), ("a > 0 & log(a) >= 0", 1),
    ):  # fmt: skip
        fit = suora.fit("y ~ 1", data, where=where)
        assert (fit.coef[0] * fit.n, fit.n_dropped) == (pytest.approx(total), 0)


def test_the_dot_keeps_the_columns_of_expressions_and_a_column_wins_over_one():
    data = DATA[["x", "z", "y"]]
    assert suora.fit("y ~ .", data, where="z > 0", weights="1/x").names == ("Intercept", "x", "z")
    named = suora.fit("y ~ .", data.assign(**{"1/x": DATA.x}), weights="1/x")
    assert named.coef == pytest.approx(suora.fit("y ~ x + z", data, weights="x").coef)


@pytest.mark.parametrize(
    ("terms", "peer"),
    [
        ("x * (z + 1)", "x * z"),
        (
            "log(x, 2) + pmax(x - 9, 0) + min(x, z, 3)",
            "np.log2(x) + np.maximum(x - 9, 0) + np.minimum(np.minimum(x, z), 3)",
        ),
        ("ifelse(z > 0, log(z), 0) + I(z %% 2) + (x > 9)", "np.log(np.maximum(z, 1)) + I(z % 2) + I(1 * (x > 9))"),
        ("relevel(factor(g), 'b') + I(z %in% c(1, 2))", "C(g, Treatment('b')) + I(1 * z.isin([1, 2]))"),
        ("bs(x, knots=c(9, 12), degree=1)", "bs(x, knots=[9, 12], degree=1)"),
    ],
)
def test_what_r_accepts(terms, peer):
    assert suora.fit(f"y ~ {terms}", DATA).coef == pytest.approx(smf.ols(f"y ~ {peer}", DATA).fit().params.to_numpy())


def test_a_natural_spline_is_one_term_and_straight_past_the_data():
    fit = suora.fit("y ~ ns(x, knots=[8, 16]) + z", DATA)
    assert fit.sse == pytest.approx(smf.ols("y ~ cr(x, knots=[8, 16]) + z - 1", DATA).fit().ssr)
    assert fit.anova().df.tolist()[:2] == fit.vif().df.tolist() == [3, 1]
    assert np.diff(fit.predict({"x": [30, 40, 50], "z": [0] * 3}), 2) == pytest.approx([0], abs=1e-12)
    with pytest.warns(SuoraWarning, match="past the data"):
        suora.fit("y ~ bs(x, df=5)", DATA).predict({"x": [30]})


def test_knots_follow_the_counts():
    repeated = DATA.loc[DATA.index.repeat(DATA.z)]
    assert suora.fit("y ~ ns(x, df=4)", DATA, counts="z").coef == pytest.approx(
        suora.fit("y ~ ns(x, df=4)", repeated).coef
    )


@pytest.mark.parametrize("term", ["bs(x, knots=[9, 12])", "ns(x, knots=[9], boundary=[2, 20])"])
def test_an_accumulator_needs_the_knots_given(term):
    total = suora.Accumulator(f"y ~ {term}", where="g != 'a'", weights="1/x")
    for _, rows in DATA.groupby("g"):
        total.update(rows)
    assert total.fit().sse == pytest.approx(suora.fit(f"y ~ {term}", DATA[DATA.g != "a"], weights="1/x").sse)
    with pytest.raises(SuoraError, match="knots"):
        suora.Accumulator("y ~ bs(x, df=5)")


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("bs(x, knots=[30])", "outside the data"),
        ("bs(z, df=12)", "too few different"),
        ("bs(x, df=2)", "from 3"),
        ("ns(x, df=9999)", "limit"),
        ("I(g == 'd')", "no level 'd'"),
        ("I(g == 1)", "text"),
        ("x + (1 | g)", "neither true nor false|random effects"),
        ("x:offset(z)", "interaction"),
        ("x > 3", r"I\("),
    ],
)
def test_bad_terms(terms, message):
    with pytest.raises(SuoraError, match=message):
        suora.fit(f"y ~ {terms}", DATA)


@pytest.mark.parametrize("terms", ["x + offset(z)", "x + C(z)", "ns(x, df=2)", "scale(x)"])
def test_groups_predict_by_their_own_fits(terms):
    groups = suora.fit_groups(f"y ~ {terms}", DATA, "g", where="x > 3", weights="1/x")
    predicted, residuals = groups.predict(DATA.drop(columns="y")), groups.residuals(DATA)
    for _, rows in DATA.groupby("g"):
        expected = suora.fit(f"y ~ {terms}", rows[rows.x > 3], weights="1/x").predict(rows)
        assert predicted[rows.index] == pytest.approx(expected)
        np.testing.assert_allclose(residuals[rows.index], (rows.y - expected).where(rows.x > 3), atol=1e-9)
    with pytest.raises(SuoraError, match="no fit for the group 'd'"):
        groups.predict({"x": [5], "z": [1], "g": ["d"]})


@pytest.mark.parametrize(("terms", "keywords"), [("x", {}), ("0 + x", {}), ("x", {"vcov": "HC1"}), ("scale(x)", {})])
def test_windows_run_over_the_rows_where_a_condition_holds(terms, keywords):
    table = suora.fit_rolling(f"y ~ {terms}", DATA, 12, where="z > 0", weights="1/x", r2=True, sigma=True, **keywords)
    rows = DATA[DATA.z > 0]
    assert table.r2[DATA.z == 0].isna().all()
    for stop in (12, 40, len(rows)):
        own = rows[stop - 12 : stop]
        peer = smf.wls(f"y ~ {terms}", own, weights=1 / own.x).fit()
        assert table.loc[own.index[-1], ["r2", "sigma"]].tolist() == pytest.approx([peer.rsquared, peer.scale**0.5])
