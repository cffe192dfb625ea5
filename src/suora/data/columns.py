"""Arrays, lists and the columns of pandas, Polars and Arrow as `Numbers` or `Labels`, each by its own fastest route.

A library is looked up among those already loaded: whoever holds its frames has imported it.
"""

import array as packed
import datetime as dt
import math
import sys
from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suora.data.batch import Column, Labels, Numbers, label_text, tidy
from suora.forks import require_unforked
from suora.numerics.linalg import distinct

_TICKS_PER_DAY = {"D": 1, "s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_FEWEST_PACKED = 1000  # levels
_SAMPLED_TEXTS = 2000
_NULL_TYPES = ("NoneType", "NAType", "NaTType", "MaskedConstant")
_KINDS: tuple[tuple[str, type | tuple[type, ...]], ...] = (
    ("text", str),
    ("duration", (dt.timedelta, np.timedelta64)),  # before the integers, of which NumPy's duration is one
    ("boolean", (bool, np.bool_)),
    ("integer", Integral),
    ("float", (Real, Decimal)),
    ("datetime", (dt.datetime, np.datetime64)),
    ("date", dt.date),
    ("time", dt.time),
)


class UnusableColumn(Exception):
    """What a column holds that cannot be fitted, and the first row that shows it."""

    def __init__(self, holds: str, row: int | None = None) -> None:
        self.holds, self.row = holds, row


def from_numpy(values: NDArray[Any], missing: NDArray[np.bool_] | None = None, *, as_labels: bool = False) -> Column:
    """A one-dimensional array as a column. Dates keep their NumPy type until `in_ticks` or `to_labels`."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise UnusableColumn(f"an array of shape {values.shape}")
    if values.dtype.kind in "fiubMm":
        return Numbers(values, missing)
    if values.dtype.kind in "OUTS":
        return from_objects(values.tolist(), as_labels=as_labels)
    raise UnusableColumn(f"values of type {values.dtype}")


def _kind(cls: type) -> str:
    if cls.__name__ in _NULL_TYPES:
        return "null"
    return next((kind for kind, bases in _KINDS if issubclass(cls, bases)), "other")


def _is_null(item: Any) -> bool:
    return type(item).__name__ in _NULL_TYPES or (isinstance(item, Real | Decimal) and bool(item != item))


def from_objects(items: Sequence[Any], *, as_labels: bool = False) -> Column:
    """Python objects as a column. Numbers mixed with text are categories only when `as_labels` asks."""
    types = set(map(type, items))
    if types == {float}:
        return Numbers(np.array(items, np.float64))
    kinds = set(map(_kind, types))
    missing = None
    if "null" in kinds or (len(kinds) > 1 and "float" in kinds):
        missing = np.fromiter(map(_is_null, items), np.bool_, len(items))
        present = [item for item, gap in zip(items, missing.tolist(), strict=True) if not gap]
    column = _from_present(items if missing is None else present, as_labels, missing)
    if missing is None:
        return column
    if isinstance(column, Labels):
        return Labels(_spread(column.codes, missing, -1), column.levels)
    return Numbers(_spread(column.values, missing, 0), missing)


def _spread(values: NDArray[Any], missing: NDArray[np.bool_], filler: int) -> NDArray[Any]:
    spread = np.full(len(missing), filler).astype(values.dtype)
    spread[~missing] = values
    return spread


def _from_present(items: Sequence[Any], as_labels: bool, missing: NDArray[np.bool_] | None) -> Column:
    kinds = set(map(_kind, types := set(map(type, items))))
    if kinds == {"text"}:
        return _factorize(items)
    if kinds <= {"boolean", "integer", "float"}:
        if Decimal in types:
            items = list(map(_plain_number, items))
            kinds = set(map(_kind, types := set(map(type, items))))
        values = _number_array(items, kinds)
        # Keys that float64 would round must stay apart.
        is_rounded = (
            as_labels and values.dtype.kind == "f" and types & {int, Decimal} and values.tolist() != list(items)
        )
        return _factorize(items) if is_rounded else Numbers(values)
    if kinds <= {"date", "datetime"} or kinds in ({"duration"}, {"time"}):
        return Numbers(_time_array(items, kinds))
    if as_labels:
        return _factorize([label_text(item) for item in items])
    stray = "other" if "other" in kinds else "text" if "text" in kinds else min(kinds)
    at = next(row for row, item in enumerate(items) if _kind(type(item)) == stray)
    holds = f"the {type(items[at]).__name__} {items[at]!r:.80}" + ("" if len(kinds) == 1 else " among other types")
    raise UnusableColumn(holds, at if missing is None else int(np.flatnonzero(~missing)[at]))


def _plain_number(item: Any) -> Any:
    """A decimal as an integer or a float, if one of those has all its digits."""
    if not (isinstance(item, Decimal) and item.is_finite()):
        return item
    return (
        int(item) if item == item.to_integral_value() else float(item) if Decimal(repr(float(item))) == item else item
    )


def _number_array(items: Sequence[Any], kinds: set[str]) -> NDArray[Any]:
    if kinds == {"boolean"}:
        return np.array(items, np.bool_)
    try:
        if kinds and "float" not in kinds and min(items) >= -(2**63) and max(items) < 2**63:
            return np.array(items, np.int64)
        return np.array(items, np.float32 if set(map(type, items)) == {np.float32} else np.float64)
    except OverflowError:
        raise UnusableColumn("a number too large for floating point") from None


def _time_array(items: Sequence[Any], kinds: set[str]) -> NDArray[Any]:
    if kinds == {"time"}:
        return np.array([dt.datetime.combine(dt.date.min, item, None) - dt.datetime.min for item in items], "m8[us]")
    return np.array([_numpy_time(item) for item in items])


def _numpy_time(item: Any) -> Any:
    if hasattr(item, "asm8"):  # pandas keeps nanoseconds there
        return item.asm8
    if getattr(item, "tzinfo", None):
        item = item.astimezone(dt.UTC).replace(tzinfo=None)
    return np.timedelta64(item) if isinstance(item, dt.timedelta | np.timedelta64) else np.datetime64(item)


def _factorize(texts: Sequence[Any]) -> Labels:
    code = {text: position for position, text in enumerate(dict.fromkeys(texts))}
    return tidy_labels(np.fromiter(map(code.__getitem__, texts), np.int32, len(texts)), list(code))


def tidy_labels(codes: NDArray[Any], levels: Sequence[Any], *, declared: bool = False) -> Labels:
    """Labels in which outer spaces and Unicode composition make no level of their own."""
    if set(map(type, levels)) == {str} and "".join(levels).isascii():
        return merged_labels(codes, list(map(str.strip, levels)), declared=declared)
    tidied = [tidy(str(level)) if isinstance(level, str) else level for level in levels]
    return merged_labels(codes, tidied, declared=declared)


def merged_labels(
    codes: NDArray[Any], levels: Sequence[Hashable], *, declared: bool = False, numeric: bool = False
) -> Labels:
    """Labels in which equal levels are one, and the level None is missing."""
    unique = dict.fromkeys(levels)
    unique.pop(None, None)
    if len(unique) < len(levels):
        code = {level: position for position, level in enumerate(unique)}
        codes = np.array([*(code.get(level, -1) for level in levels), -1], np.int32)[codes]
    return Labels(codes, list(unique), declared, numeric)


def ticks_of(column: Column) -> int | None:
    """The ticks in a day, if the column holds dates, times or durations."""
    return column.ticks_per_day if isinstance(column, Numbers) else None


def missing_rows(column: Column) -> NDArray[np.bool_]:
    """Where a column has no value."""
    if isinstance(column, Labels):
        return column.codes < 0
    gaps: NDArray[np.bool_] = np.isnan(column.values)
    return gaps if column.missing is None else gaps | column.missing


def in_ticks(column: Numbers) -> Numbers:
    """NumPy dates and durations as integer ticks."""
    values, missing = column.values, missing_rows(column)
    unit, step = np.datetime_data(values.dtype)
    if unit not in _TICKS_PER_DAY or step != 1:
        unit = "D" if unit in "YMWD" else "s" if unit in "hms" else "ns"
        values = values.astype(f"{values.dtype.kind}8[{unit}]")
    ticks = values.view(np.int64)
    if not missing.any():
        return Numbers(ticks, None, _TICKS_PER_DAY[unit])
    return Numbers(np.where(missing, 0, ticks), missing, _TICKS_PER_DAY[unit])


def to_labels(column: Numbers) -> Labels:
    """Numbers, booleans or NumPy dates as categories."""
    values, missing = column.values, column.missing
    if missing is not None or values.dtype.kind in "fMm":
        missing = missing_rows(column)
    if missing is not None and missing.any():
        present = to_labels(Numbers(values[~missing]))
        return Labels(_spread(present.codes, missing, -1), present.levels)
    levels, codes = _unique(values)
    if levels.dtype.kind == "f" and levels.dtype.itemsize < 8:
        levels = levels.astype(str).astype(np.float64)  # 0.1, not 0.10000000149
    elif levels.dtype.kind in "Mm" and np.datetime_data(levels.dtype)[0] == "ns":
        coarse = levels.astype(f"{levels.dtype.kind}8[us]")  # the finest unit that Python's dates hold
        return Labels(codes, coarse.tolist() if (coarse == levels).all() else list(levels))
    elif len(levels) > _FEWEST_PACKED and np.can_cast(levels.dtype, np.int64):
        return Labels(
            codes, packed.array("q", levels.astype(np.int64).tobytes())
        )  # a list would cost more than the codes
    return Labels(codes, levels.tolist())


def _unique(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Sorted distinct values and each row's code. Whole numbers of a narrow range need no sort."""
    if len(values) > 1000 and values.dtype.kind in "iubf":
        low, high = values.min().item(), values.max().item()
        if math.isfinite(high - low) and high - low < 4 * len(values) and max(-low, high) < 2**53:
            whole = values.astype(np.intp, copy=False)
            if values.dtype.kind != "f" or (whole == values).all():
                present, codes = distinct(whole - int(low) if low else whole, int(high - low) + 1)
                return (present + int(low)).astype(values.dtype), codes
    return np.unique(values, return_inverse=True)


def is_a(data: object, library: str, *classes: str) -> bool:
    """Whether `data` is of one of a library's classes, without importing the library."""
    module = sys.modules.get(library)
    return module is not None and any(isinstance(data, getattr(module, name, ())) for name in classes)


def from_any(values: Any, as_labels: bool) -> Column:
    """Whatever a dict may hold for a column."""
    if isinstance(values, np.ndarray):
        masked = np.ma.getmaskarray(values).ravel() if hasattr(values, "mask") else None
        if masked is not None and values.dtype.kind in "OUS":
            return from_objects(values.tolist(), as_labels=as_labels)
        return from_numpy(np.asarray(values), masked, as_labels=as_labels)
    if isinstance(values, list | tuple):
        return from_objects(values, as_labels=as_labels)
    if is_a(values, "pandas", "Series", "Index"):
        return from_pandas(values.array, as_labels)
    if is_a(values, "pandas.api.extensions", "ExtensionArray"):
        return from_pandas(values, as_labels)
    if is_a(values, "polars", "Series"):
        return from_polars(values, as_labels)
    if is_a(values, "pyarrow", "Array", "ChunkedArray"):
        return from_arrow(values, as_labels)
    if hasattr(values, "__array__"):
        return from_numpy(np.asarray(values), as_labels=as_labels)
    if isinstance(values, Sequence) or (isinstance(values, Iterable) and hasattr(values, "mapping")):
        return from_objects(list(values), as_labels=as_labels)
    raise UnusableColumn(f"a {type(values).__name__} in place of a list of values")


def from_pandas(array: Any, as_labels: bool) -> Column:
    """The array behind a pandas column."""
    pd, dtype = sys.modules["pandas"], array.dtype
    dtype = dtype.numpy_dtype if type(array) is pd.arrays.NumpyExtensionArray else dtype
    if isinstance(dtype, np.dtype):
        values = np.asarray(array)
        if dtype.kind == "O" and len(values) > 100 and pd.api.types.infer_dtype(values) == "string":
            codes, levels = pd.factorize(values)
            return tidy_labels(codes, levels.tolist())
        return from_numpy(values, as_labels=as_labels)
    if isinstance(dtype, pd.CategoricalDtype):
        return tidy_labels(array.codes, dtype.categories.tolist(), declared=True)
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return from_arrow(array.__arrow_array__(), as_labels)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return Numbers(np.asarray(array.tz_convert(None)))
    if isinstance(dtype, pd.PeriodDtype) and not as_labels:
        return Numbers(np.asarray(array.to_timestamp()))
    if isinstance(array, pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray):
        missing = array.isna()
        return Numbers(array.to_numpy(dtype.numpy_dtype, na_value=0), missing if missing.any() else None)
    return from_pandas(np.asarray(array), as_labels)


def from_arrow(array: Any, as_labels: bool) -> Column:
    """An Arrow array, chunked or not."""
    pa, kind = sys.modules["pyarrow"], array.type
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)
    if is_text and len(array) <= 20:
        return from_objects(array.to_pylist()) if array.null_count < len(array) else no_labels(len(array))
    if is_text:
        array = array.dictionary_encode()
    if isinstance(array, pa.ChunkedArray):
        if pa.types.is_dictionary(kind) and array.num_chunks > 1:  # together they may outgrow the type of their codes
            array = array.cast(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        codes = array.indices
        if codes.null_count or pa.types.is_unsigned_integer(codes.type):
            codes = codes.cast(pa.int32()).fill_null(-1)
        return tidy_labels(codes.to_numpy(), array.dictionary.to_pylist(), declared=array.type.ordered)
    if array.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        filled = array.fill_null(pa.scalar(0).cast(kind))
        return Numbers(filled.to_numpy(zero_copy_only=False), array.is_null().to_numpy(zero_copy_only=False))
    return from_numpy(array.to_numpy(zero_copy_only=False), as_labels=as_labels)


def from_polars(series: Any, as_labels: bool = False) -> Column:
    """A Polars series."""
    pl, dtype = sys.modules["polars"], series.dtype
    if dtype.is_float():
        return Numbers(series.to_numpy())
    if dtype == pl.Enum:
        return tidy_labels(_polars_codes(series), dtype.categories.to_list(), declared=True)
    if dtype in (pl.String, pl.Categorical):
        return tidy_labels(*factorize_polars(series))
    if dtype.is_decimal() or dtype in (pl.Int128, pl.UInt128):
        require_unforked()
        whole = series.cast(pl.Int64, strict=False)
        if whole.null_count() == series.null_count() and (whole.cast(dtype, strict=False) == series).all():
            return from_polars(whole)
        if as_labels:
            return from_objects(series.to_list(), as_labels=True)
        return Numbers(series.cast(pl.String).cast(pl.Float64).to_numpy())
    if dtype == pl.Time:
        return Numbers(series.cast(pl.Duration("ns")).to_numpy())
    if series.null_count() and (dtype.is_integer() or dtype == pl.Boolean):
        return Numbers(series.fill_null(strategy="zero").to_numpy(), series.is_null().to_numpy())
    if dtype.is_nested():
        raise UnusableColumn(f"values of type {dtype}")
    return from_numpy(series.to_numpy(), as_labels=as_labels)


def factorize_polars(series: Any) -> tuple[Any, list[str]]:
    """The codes and distinct texts of a Polars text column."""
    if len(series) <= 200:
        texts = series.to_list()
        levels = [text for text in dict.fromkeys(texts) if text is not None]
        code = {text: position for position, text in enumerate(levels)}
        return np.array([code.get(text, -1) for text in texts], np.int32), levels
    require_unforked()
    pl = sys.modules["polars"]
    if series.dtype == pl.String:
        # A few rows usually show every level, and a fixed list is faster to look up than a growing one.
        sampled = series.gather_every(max(1, len(series) // _SAMPLED_TEXTS)).unique(maintain_order=True).drop_nulls()
        if len(sampled) < _SAMPLED_TEXTS // 2:
            coded = series.cast(pl.Enum(sampled), strict=False)
            if coded.null_count() == series.null_count():
                return _polars_codes(coded), sampled.to_list()
        if len(series.head(_SAMPLED_TEXTS).rle()) < _SAMPLED_TEXTS // 3 < len(series) // 100:
            # The keys of a sorted panel repeat in runs, of which only the first rows need looking up.
            starts = series.ne_missing(series.shift()).scatter(0, True).arg_true()
            if len(starts) < len(series) // 2:
                codes, levels = factorize_polars(series.gather(starts))
                return np.repeat(codes, np.diff(starts.to_numpy().astype(np.intp), append=len(series))), levels
    distinct = series.unique(maintain_order=True).drop_nulls().cast(pl.String)
    return _polars_codes(series.cast(pl.Enum(distinct))), distinct.to_list()


def _polars_codes(series: Any) -> Any:
    codes = series.to_physical().cast(sys.modules["polars"].Int32)
    return (codes.fill_null(-1) if codes.null_count() else codes).to_numpy()


def no_labels(n_rows: int) -> Labels:
    """A column of categories in which every row is missing."""
    return Labels(np.full(n_rows, -1, np.int32), [])


def kind_of(column: Column) -> str | None:
    """What a column holds, or None if every row is missing."""
    if isinstance(column, Labels):
        return "text" if column.codes[0] >= 0 or (column.codes >= 0).any() else None
    may_be_blank = column.missing is not None or np.isnan(column.values[0])
    if may_be_blank and missing_rows(column).all():
        return None
    return "numbers" if column.ticks_per_day is None else "dates"


def is_on_device(values: object) -> bool:
    if values is None or isinstance(values, np.ndarray | np.generic):
        return False
    if is_a(values, "torch", "Tensor") or is_a(values, "cupy", "ndarray"):
        return True
    # JAX's arrays cannot be written to and lack float64 by default, so NumPy reads them.
    return hasattr(type(values), "__array_namespace__") and not is_a(values, "jax", "Array")


def to_host(values: Any) -> Any:
    """A device's array as NumPy's; anything else as it is."""
    if not is_on_device(values):
        return values
    if is_a(values, "torch", "Tensor"):
        # NumPy lacks PyTorch's short floats, all of which float32 holds.
        return (values.float() if values.is_floating_point() and values.itemsize < 4 else values).numpy(force=True)
    return values.get() if is_a(values, "cupy", "ndarray") else np.from_dlpack(values, device="cpu")
