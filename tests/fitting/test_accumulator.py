"""Streams and accumulators, beyond what the contract asks of every source."""

import copy
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from fractions import Fraction
from functools import reduce
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
import suora
from sources import csv_file, pandas_frame, parquet_file
from suora import Accumulator, SuoraError

FIRST = {"x": [0, 1, 2], "y": [1, 2, 6]}
SECOND = {"x": [3, 4, 5, 6], "y": [5, 9, 8, 14]}


def line(*batches):
    x, y = ([value for batch in batches for value in batch[name]] for name in "xy")
    return exact.least_squares([[1] * len(x), x], y).coef


def cut(columns, edges):
    return [{name: values[start:stop] for name, values in columns.items()} for start, stop in pairwise(edges)]


def test_it_can_be_fitted_pickled_and_updated_again():
    total = Accumulator("y ~ x")
    assert total.update(FIRST) is total
    early, restored = total.fit(), pickle.loads(pickle.dumps(total))
    assert restored.update(SECOND).fit().coef == pytest.approx(line(FIRST, SECOND), rel=1e-14)
    assert early.coef == pytest.approx([0.5, 2.5], rel=1e-14)
    assert (total.n, restored.n) == (3, 7)
    assert repr(restored) == "<Accumulator('y ~ x') with n = 7>"


def test_a_merge_changes_only_the_accumulator_that_is_called():
    mine, theirs = Accumulator("y~x"), Accumulator("y ~ x").update(FIRST)
    assert mine.merge(theirs) is mine
    copy.copy(theirs).update(SECOND)
    mine.update(SECOND).merge(Accumulator("y ~ x"))
    assert (theirs.n, *theirs.fit().coef) == pytest.approx([3, 0.5, 2.5])
    assert mine.fit().coef == pytest.approx(line(FIRST, SECOND), rel=1e-14)


def test_a_merge_with_itself_counts_each_row_twice():
    total = Accumulator("y ~ x").update(FIRST)
    fit = total.merge(total).fit()
    assert (fit.n, fit.sse) == pytest.approx((6, 3))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (Accumulator("y ~ 0 + x"), "cannot be merged"),
        (Accumulator("y ~ x", weights="x"), "weights='x'"),
        (Accumulator("y ~ x").update({"x": ["a", "b"], "y": [1, 2]}), "'x' holds text in the other accumulator"),
        (Accumulator("y ~ x").update({**FIRST, "z": [1, 2, 3]}), "other accumulator differ .* adds 'z'"),
        (FIRST, "For rows, use update"),
    ],
)
def test_unlike_accumulators_do_not_merge(other, message):
    total = Accumulator("y ~ x").update(FIRST)
    with pytest.raises(SuoraError, match=message):
        total.merge(other)
    assert total.n == 3


def fails_late():
    yield SECOND
    raise SuoraError("The source broke.")


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"y": [1]}, "batch 1 differ .* lacks 'x'"),
        ({**SECOND, "z": SECOND["x"]}, "batch 1 differ .* adds 'z'"),
        ({"x": ["a"], "y": [1]}, "'x' holds text in batch 1, but numbers in batch 0"),
        ({"x": [date(2020, 1, 1)], "y": [1]}, "'x' holds dates in batch 1"),
        ({"x": [1, 2], "y": [1, "many"]}, "batch 1: Column 'y'"),
        ({"x": [1, np.inf], "y": [1, 2]}, "batch 1: Column 'x' is infinite at row 1"),
        (fails_late(), "batch 1: The source broke"),
        ("absent.csv", "batch 1: There is no file"),
        (None, "batch 1: The data is of type NoneType"),
    ],
)
def test_a_failed_update_names_the_batch_and_adds_nothing(batch, message):
    total = Accumulator("y ~ x").update(FIRST)
    with pytest.raises(SuoraError, match=message):
        total.update(batch)
    assert total.update(SECOND).fit().coef == pytest.approx(line(FIRST, SECOND), rel=1e-14)


def test_the_first_batch_that_is_taken_fixes_the_dot(tmp_path):
    total = Accumulator("y ~ .").update({})
    with pytest.raises(SuoraError, match="infinite"):
        total.update({"y": [1], "other": [np.inf]})
    total.update({"b": [1, 0, 0], **FIRST}).update({**SECOND, "b": [0, 1, 1, 0]})
    truth = exact.least_squares([[1] * 7, [1, 0, 0, 0, 1, 1, 0], range(7)], FIRST["y"] + SECOND["y"])
    assert total.fit().names == ("Intercept", "b", "x")
    assert total.fit().coef == pytest.approx(truth.coef, rel=1e-14)
    with pytest.raises(SuoraError, match="In batch 3 the model is 'y ~ x', but here it is"):
        total.update(csv_file(FIRST, tmp_path))


def test_a_batch_may_be_any_data(tmp_path):
    total = Accumulator("y ~ x").update(pandas_frame(FIRST)).update(csv_file(SECOND, tmp_path))
    total.update(parquet_file(FIRST, tmp_path)).update(iter([SECOND, {"x": [], "y": []}]))
    total.update(pytest.importorskip("dask.dataframe").from_pandas(pandas_frame(SECOND), npartitions=2))
    assert total.fit().coef == pytest.approx(line(FIRST, FIRST, SECOND, SECOND, SECOND), rel=1e-14)
    assert type(total.fit().terms()) is type(pandas_frame(FIRST))


def test_it_holds_no_rows():
    x = np.random.default_rng(0).random(10_000)
    total, rows = Accumulator("y ~ x").update({"x": x, "y": x**2}), weakref.ref(x)
    del x
    assert rows() is None
    assert len(pickle.dumps(total)) < 3000


def test_what_it_cannot_do_is_refused_at_once():
    with pytest.raises(SuoraError, match=r"scale\(x\) needs the mean of all the rows"):
        Accumulator("y ~ scale(x)")
    with pytest.raises(SuoraError, match="Give a column's name"):
        Accumulator("y ~ x", weights=[1, 2, 3])
    with pytest.raises(SuoraError, match="needs the rows"):
        Accumulator("y ~ x").update(FIRST).fit(method="qr")
    with pytest.raises(SuoraError, match="no rows"):
        Accumulator("y ~ x").fit()
    with pytest.raises(SuoraError, match="no rows"):
        Accumulator("y ~ x").update({"x": [], "y": []}).fit()


def test_a_named_reference_level_may_arrive_after_a_failed_fit():
    total = Accumulator('y ~ C(g, ref="z")').update({"g": ["a", "a", "b"], "y": [1, 3, 7]})
    with pytest.raises(SuoraError, match="no level 'z'"):
        total.fit()
    assert total.update({"g": ["z"], "y": [10]}).fit().coef == pytest.approx([10, -8, -3])


@pytest.mark.parametrize("step", [1, -1])
def test_levels_are_ordered_as_if_they_had_come_together(step):
    pd = pytest.importorskip("pandas")
    parts = [
        {"g": ["m", "z", "z"], "k": [9, 10, 9], "y": [1, 2, 4]},
        {"g": ["a", "m", "a"], "k": [10, 9, 2], "y": [0, 5, 3]},
    ]
    frames = [pd.DataFrame(part).astype({"g": "category"}) for part in parts[::step]]
    fit = reduce(Accumulator.update, frames, Accumulator("y ~ g + C(k)")).fit()
    assert fit.names == ("Intercept", "g[m]", "g[z]", "k[9]", "k[10]")


def test_threads_lose_no_update():
    total = Accumulator("y ~ x")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(total.update, [FIRST] * 100))
    assert total.n == 300


def test_a_batch_of_zeros_does_not_drown_tiny_values():
    columns = {"x": [0.0] * 4 + [1e-170, 3e-170, 4e-170], "y": FIRST["y"] + SECOND["y"]}
    assert suora.fit("y ~ x", iter(cut(columns, [0, 4, 7]))).coef == pytest.approx(line(columns), rel=1e-14)


@pytest.mark.parametrize("container", [list, iter])
def test_a_long_sorted_stream_keeps_ten_digits(container):
    rng = np.random.default_rng(0)
    t = 1.7e9 + np.sort(rng.random(12_000)) * 1e6
    near = t + 3 * rng.standard_normal(len(t))
    columns = {"t": t, "near": near, "y": t - near + rng.standard_normal(len(t))}
    fit = suora.fit("y ~ poly(t, 2) + near", container(cut(columns, [0, 1, 2, *range(100, 3001, 100), 12_000])))
    truth = exact.least_squares([[1] * len(t), t, [Fraction(value) ** 2 for value in t], near], columns["y"])
    assert 10 <= fit.digits <= exact.correct_digits(fit.coef, truth)


@given(st.integers(0, 2**32), st.sampled_from([0, 1e3, 1e9]), st.lists(st.integers(0, 36), max_size=8))
def test_any_tree_of_merges_gives_the_exact_answer(seed, offset, edges):
    rng = np.random.default_rng(seed)
    x, g, h = offset + np.sort(rng.standard_normal(36)), np.arange(36)[::-1] // 12, np.arange(36) % 2
    columns = {"x": x, "g": g, "h": np.array(["p", "q"])[h], "y": rng.random(36), "w": 10 ** rng.uniform(-4, 4, 36)}
    pending = [
        Accumulator("y ~ C(g) * (x + h)", weights="w").update(batch) for batch in cut(columns, [0, *sorted(edges), 36])
    ]
    while len(pending) > 1:
        taken = pending.pop(rng.integers(len(pending)))
        pending[rng.integers(len(pending))].merge(taken)
    dummies = [(g == level).astype(int) for level in (1, 2)]
    terms = [[1] * 36, *dummies, x, h, *(dummy * other for other in (x, h) for dummy in dummies)]
    fit, truth = pending[0].fit(), exact.least_squares(terms, columns["y"], columns["w"])
    assert 10 <= fit.digits <= exact.correct_digits(fit.coef, truth)
    assert fit.std_error == pytest.approx(truth.std_error, rel=1e-10, abs=0)


def test_a_wrong_type_after_a_merge_speaks_of_no_other_accumulator():
    merged = Accumulator("y ~ x").merge(Accumulator("y ~ x").update(FIRST))
    with pytest.raises(SuoraError, match="text in batch 1, but numbers in the rows merged earlier"):
        merged.update({"x": ["a", "b"], "y": [1, 2]})
