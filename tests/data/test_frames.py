"""Every library's table, and every stream of them, gives the same fit."""

import datetime as dt
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import suora
from suora import SuoraError, SuoraWarning

Y = [1.0, 4.0, 9.0, 3.0, 8.0, 7.0]
STEPS = [1, 2, None, 3, 7, 5]
EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
LINE = np.polyfit([1, 2, 3, 7, 5], [1, 4, 3, 8, 7], 1)[::-1]


def halves(data):
    return [{name: values[rows] for name, values in data.items()} for rows in (slice(3), slice(3, None))]


SOURCES = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "pandas objects": lambda data: pd.DataFrame(data, dtype=object),
    "pandas nullable": lambda data: pd.DataFrame(data).convert_dtypes(),
    "pandas on Arrow": lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "arrow": lambda data: pa.concat_tables(map(pa.table, halves(data))),
    "arrow stream": lambda data: pa.table(data).to_reader(2),
    "dict of series": lambda data: dict(zip(data, (pl.Series(values) for values in data.values()), strict=True)),
    "list": halves,
    "generator": lambda data: map(pd.DataFrame, halves(data)),
    "rows": lambda data: [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)],
}
TYPES = {
    "integer": int,
    "float": float,
    "decimal": Decimal,
    "duration": dt.timedelta,
    "date": lambda days: EPOCH.date() + dt.timedelta(days),
    "zoned": lambda days: (EPOCH + dt.timedelta(days)).astimezone(dt.timezone(dt.timedelta(hours=5))),
}


@pytest.fixture(params=SOURCES)
def source(request):
    return SOURCES[request.param]


@pytest.mark.parametrize("kind", TYPES)
def test_each_type_is_a_number_with_its_missing_row_counted(kind, source):
    fit = suora.fit("y ~ x", source({"x": [step and TYPES[kind](step) for step in STEPS], "y": Y}))
    assert (fit.n, fit.n_dropped) == (5, 1)
    assert fit.coef == pytest.approx(LINE)


def test_booleans_are_zero_and_one(source):
    fit = suora.fit("y ~ b", source({"b": [True, False, None, True, False, False], "y": Y}))
    assert fit.coef == pytest.approx([19 / 3, 2 - 19 / 3])


def test_spaces_and_composition_make_no_level(source):
    fit = suora.fit("y ~ G", source({"g ": ["é", "a", None, " a", "e\u0301", "é "], "y": Y}))
    assert [name[-3:] for name in fit.names] == ["ept", "[é]"]
    assert fit.coef == pytest.approx([3.5, 16 / 3 - 3.5])


def test_numbers_as_categories_sort_by_value(source):
    fit = suora.fit("y ~ C(k)", source({"k": [10, 9, None, 10, 9, 9], "y": Y}))
    assert fit.names == ("Intercept", "k[10]")


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, dict])
@pytest.mark.parametrize("level", [lambda k: f"l{k:02}", lambda k: 3 * k - 20, lambda k: k / 2, lambda k: k * 10**15])
def test_long_columns_become_the_right_codes(level, make):
    keys = np.append(np.random.default_rng(0).integers(0, 12, 9000), [12, 13])
    data = make({"k": [*(level(key) for key in keys.tolist()), None], "y": np.append(keys + 1.0, 0)})
    assert suora.fit("y ~ 0 + C(k)", data).coef == pytest.approx(np.arange(1, 15))


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(["high", "low"] * 3, ["none", "low", "high"]),
        pl.Series(["high", "low"] * 3, dtype=pl.Enum(["none", "low", "high"])),
        pa.DictionaryArray.from_arrays([2, 1] * 3, ["none", "low", "high"], ordered=True),
    ],
)
def test_a_declared_order_gives_the_reference(column):
    assert suora.fit("y ~ g", {"g": column, "y": Y}).names == ("Intercept", "g[high]")


def test_an_undeclared_order_is_by_code_point():
    for column in (pl.Series(["b", "a"] * 3, dtype=pl.Categorical), pa.array(["b", "a"] * 3).dictionary_encode()):
        assert suora.fit("y ~ g", {"g": column, "y": Y}).names == ("Intercept", "g[b]")


def test_a_masked_value_is_missing():
    x = np.ma.masked_equal([1, 2, -9, 3, 7, 5], -9)
    assert suora.fit("y ~ x", {"x": x, "y": Y}).coef == pytest.approx(LINE)


def test_names_that_are_not_text_or_not_unique():
    frame = pd.DataFrame(zip(STEPS, Y, Y, Y, strict=True), columns=[0, "y", "z", "z"])
    assert suora.fit("y ~ `0`", frame).coef == pytest.approx(LINE)
    with pytest.raises(SuoraError, match="'z' fits 2 columns"):
        suora.fit("y ~ .", frame)


def test_fractions_held_as_text_warn():
    with pytest.warns(SuoraWarning, match="numbers as text"):
        suora.fit("y ~ x", {"x": [f"{step}.5" for step in range(6)] * 4, "y": Y + Y[::-1] * 3})


def test_a_column_without_values_takes_its_kind_from_later_batches():
    batches = [
        pd.DataFrame({"g": [np.nan], "y": [0]}),
        {"g": ["a", "b", "b"], "y": [1, 2, 4.5]},
        {"g": [None], "y": [1]},
    ]
    fit = suora.fit("y ~ g", iter(batches))
    assert (fit.n_dropped, *fit.coef) == pytest.approx((2, 1, 2.25))


def test_batches_may_keep_time_in_different_units():
    first, second = np.array([1, 2], "M8[D]"), np.array([3, 7, 5], "M8[D]").astype("M8[ns]")
    fit = suora.fit("y ~ x", [{"x": first, "y": [1, 4]}, {"y": [3, 8, 7], "x": second}])
    assert fit.coef == pytest.approx(LINE)


GOOD = {"x": [1, 2], "y": [3, 4]}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": [1, 2], "y": [1]}, "'y' has 1 rows.*'x' has 2"),
        ({"xx": [1], "y": [1]}, "no column 'x'.*'xx'"),
        ({"X": [1], "x ": [2], "y": [1]}, "'x' fits 2 columns"),
        ({"x": [None, 1.5, "?"], "y": [1, 2, 3]}, r"'x'.*'\?'.*row 2"),
        ({"x": [1, 2], "y": ["1.5", "oops"]}, "'y'.*'oops'.*row 1"),
        ({"x": [1j, 2j], "y": [1, 2]}, "'x'.*complex"),
        (pl.DataFrame({"x": [[1], [2]], "y": [1, 2]}), "'x'.*List"),
        (pl.LazyFrame({"x": ["a"], "y": [1]}).cast({"x": pl.Int64}), "lazy frame"),
        ([GOOD, {"x": [1], "z": [2]}], "batch 1.*lacks 'y' and adds 'z'"),
        ([GOOD, GOOD, {"x": ["a"], "y": [2]}], "'x' holds text in batch 2"),
        ([GOOD, {"x": [1, np.inf], "y": [1, 2]}], "row 3"),
        ([GOOD, 5], "Batch 1"),
        ([], "no rows"),
        (3.5, "float"),
    ],
)
def test_bad_tables_say_what_and_where(data, message):
    with pytest.raises(SuoraError, match=message):
        suora.fit("y ~ x", data)


def test_pandas_needs_neither_arrow_nor_polars():
    script = (
        "import sys; sys.modules['pyarrow'] = sys.modules['polars'] = None; import pandas, suora;"
        "print(suora.fit('y ~ g', pandas.DataFrame({'g': ['a', 'b', None] * 50, 'y': range(150)})).n)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "100\n"
