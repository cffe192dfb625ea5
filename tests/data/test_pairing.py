"""Rows and values in memory keep their partners and their digits."""

from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import suora
from exact import assert_line
from suora import SuoraError

_rng = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": _rng.normal(size=200), "w": _rng.integers(1, 5, 200)}).assign(
    y=lambda t: 2 * t.x + np.sin(t.index)
)
SORTED = FRAME.sort_values("x")


@pytest.mark.parametrize(
    "call",
    [
        lambda: suora.fit(SORTED[["x"]], FRAME.y),
        lambda: suora.fit(FRAME.x.to_numpy(), FRAME.y, counts=SORTED.w),
        lambda: suora.fit("y ~ x", FRAME, weights=SORTED.w),
        lambda: suora.fit("y ~ x", FRAME, cluster=SORTED[["w", "y"]]),
        lambda: suora.fit("y ~ x", {"x": SORTED.x, "y": FRAME.y}),
        lambda: suora.fit_groups("y ~ x", FRAME, "w", weights=SORTED.w),
        lambda: suora.fit(FRAME.x, FRAME.y).score(FRAME.x, SORTED.y),
        lambda: suora.score(FRAME.y, SORTED.y),
    ],
)
def test_the_same_labels_in_another_order_are_refused(call):
    with pytest.raises(SuoraError, match=r"another order.*\.loc\["):
        call()


def test_unrelated_labels_pair_by_position_as_in_the_estimator():
    some = FRAME.sample(50, random_state=0)
    assert_line(suora.fit(pd.DataFrame(some[["x"]].to_numpy()), some.y), some.x, some.y)
    assert_line(suora.LinearRegression().fit(SORTED[["x"]], FRAME.y).fit_, SORTED.x, FRAME.y)


def test_the_levels_of_an_index_are_columns_but_no_part_of_the_dot():
    frame = FRAME.set_index(["w", "x"])
    for data in frame, [frame[:90], frame[90:]], dd.from_pandas(FRAME.set_index("x"), 3):
        assert_line(suora.fit("y ~ x", data), FRAME.x, FRAME.y)
    assert suora.fit("y ~ .", FRAME.set_index("w")).names == ("Intercept", "x")
    assert list(suora.fit_groups("y ~ x", frame, "w")) == [1, 2, 3, 4]


def test_a_labelled_row_is_matched_by_name():
    for fit in suora.fit(FRAME[["x", "w"]], FRAME.y), suora.fit("y ~ x + w", FRAME):
        assert fit.predict(pd.Series({"w": 3, "note": "a", "x": 80.0})) == pytest.approx([fit.coef @ [1, 80, 3]])
        with pytest.raises(SuoraError, match="no column 'x'"):
            fit.predict(pd.Series({"w": 3.0, "z": 80.0}))
    assert len(suora.fit(FRAME[["x"]], FRAME.y).predict(pd.Series({"a": 1.0, "b": 2.0}))) == 2


def test_no_value_behind_a_mask_is_used():
    x, y = FRAME[["x"]].to_numpy(), FRAME.y.to_numpy()
    masked, estimator = np.ma.array(x, mask=x > 2), suora.LinearRegression().fit(x, y)
    for call in (
        lambda: suora.fit(list(masked), y),
        lambda: suora.fit(x, y).predict(masked),
        lambda: suora.LinearRegression().fit(x, masked[:, 0]),
        lambda: suora.LinearRegression().fit(x, y, sample_weight=abs(masked[:, 0])),
        lambda: estimator.predict(masked),
        lambda: estimator.score(x, masked[:, 0]),
    ):
        with pytest.raises(SuoraError, match="masked"):
            call()
    assert_line(suora.fit("y ~ x", {"x": masked, "y": y}), x[x <= 2], y[x[:, 0] <= 2])


@pytest.mark.parametrize("first", [Decimal(10**18), 10**20, Decimal("1000000000000000000.5")], ids=str)
@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_long_keys_stay_apart(first, table):
    keys = [first + row % 20 for row in range(200)]
    columns = {
        "x": FRAME.x.tolist(),
        "y": FRAME.y.tolist(),
        "id": keys if table is not pa.table else list(map(Decimal, keys)),
    }
    assert list(suora.fit_groups("y ~ x", table(columns), "id")) == keys[:20]
    assert suora.fit("y ~ x", table(columns), cluster="id").df_test == 19


@pytest.mark.parametrize(("dtype", "unit"), [("int64", 1), ("uint64", 1), ("M8[ns]", 86_400e9)])
def test_a_difference_is_taken_before_it_is_rounded(dtype, unit):
    start, gap = 17 * 10**17 + np.arange(200) * 10**6, np.arange(200) * 37 % 500 + 1
    data = {"start": start.astype(dtype), "end": (start + gap).astype(dtype), "y": FRAME.y}
    assert_line(suora.fit("y ~ I(end - start)", data), gap / unit, FRAME.y)
    assert_line(suora.fit("y ~ log(-start + end)", data), np.log(gap / unit), FRAME.y)


def test_arrow_chunks_with_their_own_dictionaries():
    parts = (FRAME.assign(g=pd.Categorical([f"{part}{row % 100}" for row in range(200)])) for part in "ab")
    assert suora.fit("y ~ g", pa.concat_tables(map(pa.table, parts))).rank == 200


def test_tensors_in_a_dict():
    torch = pytest.importorskip("torch")
    x, y = torch.tensor(FRAME.x, dtype=torch.bfloat16), torch.tensor(FRAME.y, requires_grad=True)
    for fit in (
        suora.fit("y ~ x", {"x": x, "y": y}),
        suora.fit(x, y),
        suora.fit("y ~ x", FRAME.assign(x=x.tolist()), weights=x * 0 + 1),
    ):
        assert_line(fit, x.tolist(), FRAME.y)


@pytest.fixture
def shuffled():
    rows = dd.from_pandas(pd.concat([FRAME] * 50, ignore_index=True).assign(k=np.arange(10_000) % 997), 8)
    return rows.merge(dd.from_pandas(pd.DataFrame({"k": range(997)}), 6), on="k", broadcast=False)


def test_the_columns_of_a_shuffled_dask_frame_stay_together(shuffled):
    x, y = (np.repeat(FRAME[name], 50 * FRAME.w) for name in "xy")
    assert_line(suora.fit(shuffled[["x"]], shuffled.y, counts=shuffled.w), x, y)
    assert_line(suora.fit(shuffled.x, shuffled[["y"]], counts=shuffled.w + 0), x, y)
    assert_line(suora.fit("y ~ x", shuffled, counts=shuffled.w), x, y)


def test_arrays_from_separate_shuffles_are_refused(shuffled):
    with pytest.raises(SuoraError, match="separate shuffles"):
        suora.fit(shuffled[["x"]].to_dask_array(), shuffled.y.to_dask_array())
    held = shuffled.persist()
    assert_line(
        suora.fit(held[["x"]].to_dask_array(), held.y.to_dask_array()), *(np.repeat(FRAME[name], 50) for name in "xy")
    )


def test_a_filtered_parquet_frame_has_the_partitions_that_dask_makes_of_it(tmp_path):
    dd.from_pandas(FRAME.assign(**dict.fromkeys("abcdefgh", 1.5)), 12).to_parquet(tmp_path)
    rows, kept = dd.read_parquet(tmp_path), FRAME[FRAME.w > 1]
    rows = rows[rows.w > 1]
    for fit in suora.fit("y ~ x", rows), suora.fit(rows[["x"]], rows.y), suora.fit(rows[["x"]], kept.y.to_numpy()):
        assert_line(fit, kept.x, kept.y)
