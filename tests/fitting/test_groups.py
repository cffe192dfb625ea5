"""`suora.fit_groups`."""

import datetime as dt
import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import exact
import suora
from subset_cases import MODELS, assert_ten_digits, hard_data, truth

quietly = pytest.mark.filterwarnings("ignore::suora.SuoraWarning")


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x, z, noise = rng.standard_normal((3, 120))
    g = rng.choice([10, 9, 100], 120)
    columns = {"g": g, "x": x + 1e3 * g, "z": z, "y": g * x + z + noise}
    return pd.DataFrame(columns | {"w": rng.uniform(0.1, 3, 120), "c": rng.integers(0, 4, 120)})


def exact_fit(rows, weights=None):
    return exact.least_squares([[1] * len(rows), rows.x, rows.z], rows.y, weights)


def terms_of(groups, key, by="g"):
    table = groups.terms()
    table = table if isinstance(table, pd.DataFrame) else table.to_pandas()
    return table[table[by] == key]


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("formula", MODELS)
def test_hard_groups_have_ten_digits(formula, is_weighted):
    g = np.arange(160) % 4 * 11
    data = hard_data(g) | {"g": g}
    weights = np.random.default_rng(1).uniform(0.01, 5, 160) if is_weighted else None
    groups = suora.fit_groups(formula, data, by="g", weights=weights)
    for key, fit in groups.items():
        expected, rows = truth(formula, data, g == key, weights), groups.terms().filter(g=key)
        assert_ten_digits(fit.coef, fit.std_error, expected)
        assert_ten_digits(rows["estimate"], rows["std_error"], expected)
        assert fit.digits <= max(exact.correct_digits(fit.coef, expected), 10)


def batches_of(frame):
    return [frame[start : start + 7] for start in range(0, len(frame), 7)]


def saved(frame, path):
    frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    return path


def on_dask(frame):
    return pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=3)


SOURCES = {
    "pandas": (lambda frame, _: frame, pd.DataFrame),
    "polars": (lambda frame, _: pl.from_pandas(frame), pl.DataFrame),
    "lazy": (lambda frame, _: pl.from_pandas(frame).lazy(), pl.DataFrame),
    "arrow": (lambda frame, _: pa.Table.from_pandas(frame), pa.Table),
    "batches": (lambda frame, _: batches_of(frame), pd.DataFrame),
    "one pass": (lambda frame, _: iter(batches_of(frame)), pl.DataFrame),
    "csv": (lambda frame, folder: saved(frame, folder / "data.csv"), pl.DataFrame),
    "parquet": (lambda frame, folder: saved(frame, folder / "data.parquet"), pl.DataFrame),
    "dask": (lambda frame, _: on_dask(frame), pd.DataFrame),
}


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + C(z)"])
@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_numbers_as_keys_and_tables_of_its_kind(source, formula, frame, tmp_path):
    opener, kind = SOURCES[source]
    frame = frame.assign(z=(frame.z > 0) * 1, y=frame.y.mask(frame.index % 10 == 3))
    groups = suora.fit_groups(formula, opener(frame, tmp_path), by="G", weights="w")
    assert list(groups) == [9, 10, 100]
    assert isinstance(groups.terms(), kind)
    assert isinstance(groups.overview(), kind)
    for key, rows in frame.groupby("g"):
        expected, terms = exact_fit(rows.dropna(), rows.dropna().w), terms_of(groups, key)
        assert_ten_digits(groups[key].coef, groups[key].std_error, expected)
        assert_ten_digits(terms.estimate, terms.std_error, expected)
        assert (groups[key].n, groups[key].n_dropped) == (rows.y.count(), rows.y.isna().sum())


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ 0 + z"])
def test_tables_agree_with_statsmodels(formula, frame):
    frame = frame.assign(x=frame.x - 1e3 * frame.g)
    groups = suora.fit_groups(formula, frame, by="g", weights="w")
    for row, (key, rows) in zip(groups.overview().itertuples(), frame.groupby("g"), strict=True):
        peer, terms = smf.wls(formula, rows, weights=rows.w).fit(), groups.terms(level=0.9).query(f"g == {key}")
        assert list(terms.term) == list(peer.params.index)
        expected = np.column_stack((peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int(0.1)))
        np.testing.assert_allclose(terms.iloc[:, 2:], expected, rtol=1e-8)
        assert (row.g, row.n, row.df_residual) == (key, peer.nobs, peer.df_resid)
        ours = row.sse, row.sigma, row.r2, row.adj_r2, row.f_value, row.f_p_value, row.log_likelihood, row.aic, row.bic
        theirs = peer.ssr, peer.scale**0.5, peer.rsquared, peer.rsquared_adj, peer.fvalue, peer.f_pvalue, peer.llf
        assert ours == pytest.approx((*theirs, peer.aic + 2, peer.bic + np.log(peer.nobs)), rel=1e-8, abs=0)
        assert groups[key].aic == pytest.approx(peer.aic + 2)
        np.testing.assert_allclose(groups[key].predict(rows), peer.fittedvalues)
    assert list(groups.overview().columns) == ["g", *groups[9].overview().columns]


def test_a_large_offset_is_not_taken_for_an_intercept():
    x, y = 1e10 + np.arange(4), np.array([1.0, 4, 2, 3])
    groups = suora.fit_groups("y ~ 0 + x", {"g": [0] * 4, "x": x, "y": y}, by="g")
    assert groups.overview()["r2"][0] == pytest.approx(1 - exact.least_squares([x], y).sse / (y @ y))


def test_counts_repeat_rows(frame):
    groups = suora.fit_groups("y ~ x + z", frame, by="g", counts="c", weights="w")
    for key, rows in frame.loc[frame.index.repeat(frame.c)].groupby("g"):
        terms = terms_of(groups, key)
        assert_ten_digits(terms.estimate, terms.std_error, exact_fit(rows, rows.w))
        assert groups[key].n == len(rows)
        assert "weight or count of zero" in groups[key].notes[0]


DEGENERATE = {
    "g": ["fine"] * 4 + ["one row"] + ["constant"] * 3 + ["missing"] * 2 + ["two rows"] * 2 + [None],
    "x": [0, 1, 2, 3, 5, 0.1, 0.1, 0.1, 1, 2, 1, 3, 0],
    "y": [1, 2, 6, 7, 5, 1, 2, 6, None, None, 3, 7, 0],
}


@pytest.mark.parametrize("keywords", [{}, {"vcov": "HC0"}])
def test_degenerate_groups_get_nan_and_a_note_and_spoil_no_other(keywords):
    with pytest.warns(suora.SuoraWarning, match="3 of 5 groups.*'constant', 'missing', 'one row'") as caught:
        groups = suora.fit_groups("y ~ x", DEGENERATE, by="g", **keywords)
    assert len(caught) == 1
    expected = {
        "constant": [3, np.nan],
        "fine": [0.7, 2.2],
        "missing": [np.nan, np.nan],
        "one row": [np.nan, np.nan],
        "two rows": [1, 2],
    }
    np.testing.assert_allclose([fit.coef for fit in groups.values()], list(expected.values()))
    np.testing.assert_allclose(groups.terms()["estimate"], np.ravel(list(expected.values())))
    assert groups["constant"].aliased == {"x": {"Intercept": 0.1}}
    assert groups["fine"].notes == ()
    assert "in no group: 1" in groups.notes[0]
    assert groups.overview()["n"].to_list() == [3, 4, 0, 1, 2]
    for key in ("missing", "one row"):
        fit = pickle.loads(pickle.dumps(groups[key]))
        assert "Too few rows" in fit.notes[-1]
        assert "Too few rows" in str(fit)
        assert np.isnan([*fit.std_error, *fit.p_value, fit.r2, fit.aic, fit.bic, *fit.predict({"x": [1]})]).all()


@quietly
def test_aliasing_that_later_terms_are_built_on():
    x = np.arange(1.0, 9)
    data = {"g": [0] * 8, "x": x, "z": x, "y": 1 + 2 * x + 3 * x * x}
    for source in (data, iter([data])):
        estimates = suora.fit_groups("y ~ x * z", source, by="g").terms()["estimate"]
        np.testing.assert_allclose(estimates, [1, 2, np.nan, 3])


def test_an_exact_fit_has_exact_zeros():
    x = np.arange(10) / 10
    terms = suora.fit_groups("y ~ x + x^2", {"g": [0] * 10, "x": x, "y": 3 * x}, by="g").terms()
    assert terms["estimate"].to_list() == [0, pytest.approx(3), 0]
    assert terms["std_error"].to_list() == [0, 0, 0]


def test_each_group_has_its_own_levels_and_means():
    data = {"g": [1] * 4 + [2] * 4, "f": list("aabbbbcc"), "x": [1, 2, 3, 6, 11, 12, 13, 16], "y": [1, 3, 5, 7] * 2}
    terms = suora.fit_groups("y ~ f", data, by="g").terms()
    assert terms["term"].to_list() == ["Intercept", "f[b]", "Intercept", "f[c]"]
    assert terms["estimate"].to_list() == pytest.approx([2, 4, 2, 4])
    assert [fit["Intercept"] for fit in suora.fit_groups("y ~ center(x)", data, by="g").values()] == [4, 4]
    with pytest.warns(suora.SuoraWarning, match="1 of 2 groups"):
        groups = suora.fit_groups('y ~ C(f, ref="a")', data, by="g")
    assert "no level 'a'" in groups[2].notes[-1]


def test_robust_errors_by_group(frame):
    groups = suora.fit_groups("y ~ z", frame, by="g", vcov="HC3")
    for key, rows in frame.groupby("g"):
        np.testing.assert_allclose(terms_of(groups, key).std_error, smf.ols("y ~ z", rows).fit(cov_type="HC3").bse)


def test_keys():
    days = [dt.date(2020, 1, day) for day in (2, 2, 1, 1)]
    size = pd.Categorical(["low", "high", "high", "low"], ["low", "unused", "high"])
    data = pd.DataFrame({"day": days, "size": size, "n": [True, False] * 2, "y": [1.0, 2, 3, 4]})
    assert list(suora.fit_groups("y ~ 1", data, by="size")) == ["low", "high"]
    groups = suora.fit_groups("y ~ 1", data, by=["day", "size"])
    assert {key: fit.coef[0] for key, fit in groups.items()} == {
        (days[2], "low"): 4,
        (days[2], "high"): 3,
        (days[0], "low"): 1,
        (days[0], "high"): 2,
    }
    assert groups.terms().estimate.tolist() == [4, 3, 1, 2]
    assert suora.fit_groups("y ~ 1", data, by="n").overview().n_group.tolist() == [False, True]
    assert groups.get("none") is None
    with pytest.raises(suora.SuoraError, match="no group 'none'"):
        groups["none"]


def test_groups_are_found_by_times_with_a_zone_and_by_periods():
    days = pd.Series(pd.date_range("2024-01-31", periods=2, tz="Europe/Helsinki"))
    for keys in (days, days.dt.tz_localize(None).dt.to_period("M")):
        groups = suora.fit_groups("y ~ 1", pd.DataFrame({"g": keys, "y": [3, 5]}), by="g")
        assert [groups[key]["Intercept"] for key in keys] == [3, 5]


def test_the_dot_leaves_out_the_groups(frame):
    assert suora.fit_groups("y ~ .", frame[["g", "x", "y", "w"]], by="g", weights="w")[9].names == ("Intercept", "x")


def test_the_result_holds_no_rows():
    x = np.arange(50_000.0)
    groups, held = suora.fit_groups("y ~ x", {"g": x % 2, "x": x, "y": np.sin(x)}, by="g"), weakref.ref(x)
    del x
    gc.collect()
    assert held() is None
    assert len(pickled := pickle.dumps(groups)) < 10_000
    assert pickle.loads(pickled)[1].n == 25_000


def test_large_and_small_groups_of_either_precision_across_chunks():
    rng = np.random.default_rng(2)
    g = rng.permutation(np.concatenate((np.repeat([-1, 5000], 20_000), np.arange(30_000) // 6)))
    x, z = rng.standard_normal((2, len(g)))
    frame = pd.DataFrame({"g": g, "x": x, "z": np.where(g % 2, x + 1e-6 * z, z), "y": x + rng.standard_normal(len(g))})
    groups = suora.fit_groups("y ~ x + z", frame, by="g")
    assert (groups[5000].method, groups[-1].method) == ("cholesky", "extended-cholesky")
    for key in (-1, 0, 1, 2222, 4999, 5000):
        terms = terms_of(groups, key)
        assert_ten_digits(terms.estimate, terms.std_error, exact_fit(frame[g == key]))


@quietly
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(-3, 3), st.integers(-9, 9)), min_size=1), st.integers(1, 9))
def test_any_small_table_in_any_batches(rows, size):
    frame = pd.DataFrame(rows, columns=["g", "x", "y"])
    groups = suora.fit_groups("y ~ x", [frame[at : at + size] for at in range(0, len(frame), size)], by="g")
    for key, own in frame.groupby("g"):
        expected = [own.y.mean() if len(own) > 1 else np.nan, np.nan]
        if own.x.nunique() > 1:
            expected = exact.least_squares([[1] * len(own), own.x], own.y).coef
        np.testing.assert_allclose([terms_of(groups, key).estimate, groups[key].coef], [expected] * 2, atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("y ~ x", {"by": "gg"}, "no column 'gg'"),
        ("y ~ x", {"by": []}, "by= takes the name"),
        ("y ~ x", {"by": "nothing"}, "missing in every row"),
        ("y ~ log(x)", {"by": "g"}, "log.x. is undefined or infinite at row 2"),
        ("y ~ log(x)", {"by": "g", "vcov": "HC1"}, "log.x. is undefined or infinite at row 2"),
        ("y ~ x", {"by": "g", "weights": [1, -1, 1, 1]}, "is -1 at row 1"),
        ('y ~ C(x, ref="7")', {"by": "g"}, "no level '7'"),
    ],
)
def test_bad_input(formula, keywords, message):
    data = {"g": [2, 1, 1, 2], "x": [1, 2, 0, 3], "y": [1, 2, 3, 5], "nothing": [None] * 4}
    with pytest.raises(suora.SuoraError, match=message):
        suora.fit_groups(formula, data, **keywords)


def test_groups_are_named_as_they_are_typed(frame):
    groups = suora.fit_groups("y ~ x", frame, "g")
    assert "9, 10, 100." in repr(groups)
    with pytest.raises(KeyError, match=r"no group '9'\. The groups are 9, 10, 100"):
        groups["9"]
    assert "(9, 'a'), (10, 'a')" in repr(suora.fit_groups("y ~ x", frame.assign(h="a"), ["g", "h"]))


def test_an_unknown_keyword_is_named_with_the_function_that_got_it(frame):
    calls = {
        "fit_groups": lambda: suora.fit_groups("y ~ x", frame, "g", foo=1),
        "fit_rolling": lambda: suora.fit_rolling("y ~ x", frame, 10, foo=1),
        "Accumulator.fit": lambda: suora.Accumulator("y ~ x").update(frame).fit(foo=1),
    }
    for name, call in calls.items():
        with pytest.raises(suora.SuoraError, match=f"{name} has no keyword 'foo'"):
            call()


@quietly
@pytest.mark.parametrize("intercept", [0, 1e-9, 1e-7, 1e-5])
def test_on_exact_data_only_a_coefficient_of_zero_is_exempt_from_digits(intercept):
    x = 1e7 + np.arange(30.0) * 0.37
    y = intercept + 3.1 * x
    fit = suora.fit_groups("y ~ x", {"x": x, "y": y, "g": np.zeros(30, int)}, "g")[0]
    expected = exact.least_squares([np.ones(30), x], y).coef
    assert ((fit.coef == 0) | (np.abs(fit.coef - expected) <= 10.0**-fit.digits * np.abs(expected))).all()


FORMULAS = [
    "y ~ a + b",
    "y ~ 0 + a + b",
    "y ~ a + kind",
    "y ~ 0 + kind + a:kind",
    "y ~ a * C(kind, ref='q')",
    "y ~ scale(a) * center(b)",
    "y ~ poly(scale(a), 2) + kind",
    "y ~ a + twice + b",
    "y ~ kind + of_kind + a",
]
OPTIONS = [
    {},
    {"weights": "w"},
    {"counts": "k"},
    {"vcov": "HC1", "counts": "k"},
    {"vcov": "HC3", "weights": "w"},
    {"vcov": "HAC", "lags": 2},
    {"cluster": "firm"},
    {"cluster": ["firm", "year"]},
    {"ridge": 2.0, "weights": "w"},
]


@pytest.mark.filterwarnings("ignore::suora.SuoraWarning")
@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_group_has_the_fit_of_its_own_rows(formula, options, tmp_path):
    """The groups differ in their sizes, offsets and levels. `fit` is checked against exact arithmetic elsewhere."""
    rng = np.random.default_rng(0)
    group = rng.permutation(np.repeat(np.arange(8), [40, 41, 45, 42, 90, 300, 43, 44]))
    (a, b, noise), n = rng.standard_normal((3, len(group))), len(group)
    kinds = np.minimum(rng.integers(0, 4, n), 1 + group % 3) + (group == 4)
    frame = pd.DataFrame({"group": group, "a": a + 100 * group, "b": np.where(rng.random(n) < 0.05, np.nan, b)})
    frame = frame.assign(y=a - b + noise * (1 + abs(a)), twice=2 * frame["a"] + 1, kind=np.array(list("pqrst"))[kinds])
    frame = frame.assign(of_kind=kinds / 10, w=rng.random(n), k=rng.integers(0, 4, n))
    frame = frame.assign(firm=rng.integers(0, 12, n), year=rng.integers(0, 9, n))
    fits = suora.fit_groups(formula, frame, "group", **options)
    terms = fits.terms()
    for key, rows in frame.groupby("group"):
        ours, alone, listed = fits[key], suora.fit(formula, rows, **options), terms[terms["group"] == key]
        assert (ours.names, ours.notes, ours.vcov) == (alone.names, alone.notes, alone.vcov)
        assert tuple(listed["term"]) == alone.names
        for found in (ours.coef, listed["estimate"]), (ours.std_error, listed["std_error"]):
            np.testing.assert_allclose(*found, rtol=1e-12)
        for figure in "coef", "std_error", "p_value", "r2", "f_value", "aic", "n_dropped":
            np.testing.assert_allclose(getattr(ours, figure), getattr(alone, figure), rtol=1e-7, atol=1e-10)
        ours.save(tmp_path / "model.json")
        np.testing.assert_allclose(suora.load(tmp_path / "model.json").predict(rows), alone.predict(rows), atol=1e-8)
