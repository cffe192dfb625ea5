"""`suora.fit_rolling`."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.regression.rolling import RollingOLS
from test_groups import SOURCES

import exact
import suora
from subset_cases import MODELS, assert_ten_digits, hard_data, truth

quietly = pytest.mark.filterwarnings("ignore::suora.SuoraWarning")


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x, noise = rng.standard_normal((2, 90))
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.cumsum(rng.integers(0, 3, 90)), "D")
    return pd.DataFrame({"when": when, "g": rng.integers(0, 2, 90), "x": x, "y": 2 * x + noise}, np.arange(90)[::-1])


def line(rows, weights=None):
    return exact.least_squares([[1] * len(rows), rows.x], rows.y, weights)


@quietly
@pytest.mark.parametrize(("window", "is_weighted"), [(30, False), (30, True), (None, False)])
@pytest.mark.parametrize("formula", MODELS)
def test_hard_windows_have_ten_digits(formula, window, is_weighted):
    data = hard_data(np.arange(100) // 45 * 7)
    weights = np.random.default_rng(1).uniform(0.01, 5, 100) if is_weighted else None
    full = suora.fit_rolling(formula, data, window, weights=weights, std_errors=True, residuals=True).to_numpy()
    coef = suora.fit_rolling(formula, data, window, weights=weights).to_numpy()
    p = coef.shape[1]
    for row in (29, 44, 45, 63, 99):
        expected = truth(formula, data, slice(row + 1 - window if window else 0, row + 1), weights)
        assert_ten_digits(full[row, :p], full[row, p:-1], expected)
        assert exact.correct_digits(coef[row], expected) >= 10
        assert full[row, -1] == pytest.approx(expected.last_residual, abs=1e-10 * expected.sse**0.5)


def test_agrees_with_statsmodels_and_keeps_the_index(frame):
    frame.loc[50, "y"] = np.nan
    table = suora.fit_rolling("y ~ x", frame, 12, std_errors=True, residuals=True)
    peer = RollingOLS(frame.y, frame[["x"]].assign(one=1.0)[["one", "x"]], 12).fit()
    assert list(table.columns) == ["Intercept", "x", "Intercept_std_error", "x_std_error", "residual"]
    assert table.index.equals(frame.index)
    residual = frame.y - peer.params.one - peer.params.x * frame.x
    np.testing.assert_allclose(table, np.column_stack((peer.params, peer.bse, residual)), rtol=1e-9)


@pytest.mark.parametrize("column", ["x", "y", "w"])
def test_a_spike_leaves_no_trace(column, frame):
    for place in (31, 39, 40):
        spiked = frame.assign(w=1.0)
        spiked.iloc[place, spiked.columns.get_loc(column)] = 1e12
        table = suora.fit_rolling("y ~ x", spiked, 10, weights="w", std_errors=True).to_numpy()
        for row in range(place - 1, place + 13):
            rows = spiked.iloc[row - 9 : row + 1]
            assert_ten_digits(table[row, :2], table[row, 2:], line(rows, rows.w))


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_by_time_and_group(source, frame, tmp_path):
    opener, kind = SOURCES[source]
    frame = frame.reset_index(drop=True).assign(y=lambda rows: rows.y.mask(rows.index % 11 == 5))
    table = suora.fit_rolling("y ~ x", opener(frame, tmp_path), "12d", on="When", by="g")
    assert isinstance(table, kind)
    for row, (when, g) in enumerate(zip(frame.when, frame.g, strict=True)):
        rows = frame[(frame.index <= row) & (frame.g == g) & (frame.when > when - pd.Timedelta(days=12))].dropna()
        expected = line(rows).coef[1] if len(rows) > 1 else np.nan
        assert np.asarray(table["x"])[row] == pytest.approx(expected, rel=1e-10, nan_ok=True)


@pytest.mark.parametrize(
    "window",
    ["3d", "72h", "2 days 24h", "4320min", "2.5D", dt.timedelta(3), pd.Timedelta("3D"), np.timedelta64(3, "D")],
)
@pytest.mark.parametrize("unit", ["D", "s", "ns"])
def test_durations_hold_the_rows_that_pandas_takes(window, unit, frame):
    data = {"when": frame.when.to_numpy().astype(f"datetime64[{unit}]"), "y": frame.y}
    expected = frame.rolling("3D", on="when").y.mean()
    np.testing.assert_allclose(suora.fit_rolling("y ~ 1", data, window, on="when")["Intercept"], expected)


def test_windows_along_numbers():
    def means(at, window):
        return suora.fit_rolling("y ~ 1", {"at": at, "y": [0, 2, 4, 6]}, window, on="at")["Intercept"].to_list()

    assert means([-5, -4, 0, 1], 5) == means([-5, -4, 0, 1], 4.5) == [0, 1, 3, 5]
    assert means([0.1, 0.2, 0.3, 0.4], 0.2) == [0, 1, 3, 5]
    assert means([-(2**63), 2**63 - 3, 2**63 - 2, 2**63 - 1], 2) == [0, 2, 3, 5]
    assert means(np.array([0, 9, 99, 999], "datetime64[D]"), 2)[1:] == [1, 3, 5]


def test_when_windows_start():
    def first_rows(window, **keywords):
        data = {"x": [0, 1, 2, 3, 4, 5, 6], "y": [1, 3, 2, 5, None, 4, 9]}
        return np.flatnonzero(suora.fit_rolling("y ~ x", data, window, **keywords)["x"].is_not_nan()).tolist()

    assert first_rows(4) == [3, 4, 5, 6]
    assert first_rows(4, min_rows=4) == [3]
    assert first_rows(4, min_rows=1) == first_rows(None) == [1, 2, 3, 4, 5, 6]
    assert first_rows(None, min_rows=5) == [5, 6]
    assert first_rows(2) == [1, 2, 3, 6]
    for window in (8, 10**30):
        with pytest.raises(suora.SuoraError, match="No window holds enough rows: the fullest has 6"):
            first_rows(window)


def test_counts_repeat_rows(frame):
    frame["c"] = np.arange(90) % 4
    table = suora.fit_rolling("y ~ x", frame, 9, counts="c", by="g", std_errors=True).to_numpy()
    for row in (40, 41, 42, 89):
        rows = frame.iloc[: row + 1].query(f"g == {frame.g.iloc[row]}").tail(9)
        assert_ten_digits(table[row, :2], table[row, 2:], line(rows.loc[rows.index.repeat(rows.c)]))


def test_a_term_that_is_constant_in_a_window_is_nan_there():
    with pytest.warns(suora.SuoraWarning, match="2 of 3 windows.*ends at row 2") as caught:
        table = suora.fit_rolling("y ~ x", {"x": [0.1, 0.1, 0.1, 0.1, 1.1], "y": [1, 2, 3, 4, 8]}, 3)
    assert len(caught) == 1
    np.testing.assert_allclose(table[2:], [[2, np.nan], [3, np.nan], [3.05, 4.5]])


@quietly
@pytest.mark.parametrize("keywords", [{}, {"vcov": "HC0"}])
def test_a_column_keeps_its_meaning_where_levels_are_absent(keywords):
    data = {"f": list("aabbccb"), "y": [1, 3, 5, 7, 20, 22, 9]}
    table = suora.fit_rolling("y ~ f", data, 4, **keywords)
    assert table.columns == ["Intercept", "f[b]", "f[c]"]
    np.testing.assert_allclose(table[3:], [[2, 4, np.nan], [3, 3, 17], [np.nan] * 3, [np.nan] * 3])
    np.testing.assert_allclose(suora.fit_rolling("y ~ 0 + f", data, 4, **keywords)[-1], [[np.nan, 8, 21]])


def test_center_learns_from_each_window(frame):
    table = suora.fit_rolling("y ~ center(x)", frame, 10)
    np.testing.assert_allclose(table.Intercept, frame.y.rolling(10).mean())


@pytest.mark.parametrize("closeness", [1, 1e-6])
@pytest.mark.parametrize("window", [5, 700, 30_000, None])
def test_long_series_across_chunks(window, closeness):
    rng = np.random.default_rng(3)
    x, z, y = rng.integers(-(10**4), 10**4, (3, 70_000))
    z = x * 10**6 + z * int(closeness * 10**6)
    g = np.arange(70_000) >= 3000
    table = suora.fit_rolling("y ~ x + z", {"x": x, "z": z, "y": y, "g": g}, window, by="g").to_numpy()
    for row in (32_999, 49_999, 69_999):
        rows = slice(row + 1 - window if window else 3000, row + 1)
        expected = exact.least_squares([[1] * len(y[rows]), x[rows], z[rows]], y[rows])
        assert exact.correct_digits(table[row], expected) >= 10


@pytest.mark.parametrize("formula", ["y ~ a + near", "y ~ a + nearer", "y_close ~ a + b", "y_far ~ far + b"])
def test_long_collinear_series(formula):
    data = hard_data(np.arange(12_000) // 40)
    table = suora.fit_rolling(formula, data, 60, std_errors=True, residuals=True).to_numpy()
    for row in range(59, 12_000, 997):
        expected = truth(formula, data, slice(row - 59, row + 1))
        assert_ten_digits(table[row, :3], table[row, 3:6], expected)
        assert table[row, 6] == pytest.approx(expected.last_residual, abs=1e-10 * expected.sse**0.5)


def test_rounding_is_seen_through_collinear_columns():
    rng = np.random.default_rng(4)
    x, gap, y = rng.standard_normal((3, 12_000))
    z = 3 * (x + 1e6) + 1e-4 * gap * (np.arange(12_000) >= 100)
    with pytest.warns(suora.SuoraWarning, match="In 51 of 11,951 windows"):
        table = suora.fit_rolling("y ~ x + z", {"x": x + 1e6, "z": z - 3e6, "y": y}, 50)
    assert table["z"].is_nan().arg_true().to_list() == list(range(100))


_ROW = st.tuples(st.integers(0, 1), st.sampled_from([0, 1, 1, 9]), st.integers(-3, 3), st.none() | st.integers(-9, 9))


@quietly
@given(st.lists(_ROW, min_size=1, max_size=40), st.integers(1, 30))
def test_any_small_table_in_any_window(rows, window):
    frame = pd.DataFrame(rows, columns=["g", "at", "x", "y"], dtype=float).assign(at=lambda rows: rows["at"].cumsum())
    try:
        table = suora.fit_rolling("y ~ x", frame, window, on="at", by="g").to_numpy()
    except suora.SuoraError:  # which is right only if no window has a figure
        table = np.full((len(frame), 2), np.nan)
    for row, (g, at) in enumerate(zip(frame.g, frame["at"], strict=True)):
        own = frame[(frame.index <= row) & (frame.g == g) & (frame["at"] > at - window) & frame.y.notna()]
        expected = line(own).coef if own.x.nunique() > 1 else [own.y.mean() if len(own) > 1 else np.nan, np.nan]
        np.testing.assert_allclose(table[row], expected, atol=1e-12)


def test_a_row_without_a_group_is_nan():
    table = suora.fit_rolling("y ~ 1", pl.DataFrame({"g": ["a", None, "a"], "y": [1, 50, 3]}), None, by="g")
    np.testing.assert_array_equal(table["Intercept"], [1, np.nan, 2])


def test_an_unsorted_file_is_refused_with_its_line(tmp_path):
    (path := tmp_path / "prices.csv").write_text("day,y\n2024-01-01,1\n2024-01-03,2\n2024-01-02,3\n")
    with pytest.raises(suora.SuoraError, match=r"'day' is not sorted.*line 4"):
        suora.fit_rolling("y ~ 1", path, "2d", on="day")


@pytest.mark.parametrize(
    ("window", "keywords", "message"),
    [
        *((window, {}, "is no length") for window in (0, -1, True, np.nan, "", "3mo", "1y", "30", "d", [3])),
        ("3d", {}, "Add on="),
        (2.5, {}, "Add on="),
        ("3d", {"on": "x"}, "holds plain numbers"),
        (3, {"on": "y"}, "'y' is not sorted: its value at row 2"),
        (None, {"on": "y", "by": "g"}, "not sorted within each group: its value at row 3"),
        (3, {"on": "gap"}, "missing or infinite at row 1"),
        (3, {"on": "g"}, "holds text"),
        (1, {}, "too short to determine 2 coefficients"),
        (3, {"min_rows": 4}, "more than the window's 3 rows"),
        (3, {"min_rows": 0}, "min_rows must be"),
    ],
)
def test_bad_input(window, keywords, message):
    data = {"g": list("abab"), "x": [1, 2, 3, 4], "y": [1, 5, 3, 2], "gap": [1, None, 2, 3]}
    with pytest.raises(suora.SuoraError, match=message):
        suora.fit_rolling("y ~ x", data, window, **keywords)
