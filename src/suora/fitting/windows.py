"""Which rows each window holds."""

import datetime as dt
import math
import re
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from suora.data.batch import Batch, Numbers, find
from suora.data.columns import is_a, missing_rows
from suora.data.grouping import Grouping, sorted_by_group
from suora.errors import SuoraError
from suora.numerics.design_matrix import DesignMatrix
from suora.numerics.double_double import Indices
from suora.wording import shown

_DAY = 86_400 * 10**9
_SPELLINGS = {
    "ns": 1,
    "us µs": 10**3,
    "ms": 10**6,
    "s sec second seconds": 10**9,
    "m min minute minutes": 60 * 10**9,
    "h H hour hours": 3600 * 10**9,
    "d D day days": _DAY,
    "w W week weeks": 7 * _DAY,
}
_NANOSECONDS = {unit: length for units, length in _SPELLINGS.items() for unit in units.split()}
_UNITS = [(unit, _NANOSECONDS[unit]) for unit in ("days", "hours", "minutes", "seconds")]
_PART = re.compile(r"\s*([0-9]{1,30}(?:\.[0-9]{1,30})?)\s*([a-zA-Zµ]+)\s*")


@dataclass(frozen=True)
class Extent:
    """A `length` of None is all rows so far. Otherwise it is in days, or else in rows or the units of `on`."""

    length: Fraction | None
    is_duration: bool
    on: str | None

    @classmethod
    def checked(cls, window: Any, on: Any) -> "Extent":
        if not isinstance(on, str | None):
            raise SuoraError(f'on= takes the name of one column, not {on!r:.80}. Try on="date".')
        if window is None:
            return cls(None, False, on)
        is_duration = isinstance(window, str | dt.timedelta | np.timedelta64)
        length = _days(window) if is_duration else _number(window)
        if length <= 0:
            raise SuoraError(
                f'window={window!r:.80} is no length. Give a positive number of rows, a duration such as "30d" '
                'or "1h30m" (months and years have no fixed length), or None for all rows so far.'
            )
        if on is None and (is_duration or length.denominator != 1):
            raise SuoraError(f"window={window!r} is no count of rows. Add on=, the column that it is measured along.")
        return cls(length, is_duration, on)

    def starts(self, batch: Batch, order: Indices | None, edges: Indices) -> tuple[Indices, int | None]:
        """Where the window that ends at each of the rows in `order` starts; and its length, if that is in rows."""
        firsts = np.repeat(edges[:-1], np.diff(edges))
        column = None if self.on is None else _sorted_column(batch, self.on, order, firsts)
        if self.length is None:
            return firsts, None
        if column is not None and self.is_duration and not column.ticks_per_day:
            raise SuoraError(
                f"The window is a duration, but column {shown(self.on)} holds plain numbers. "
                "Give the window as a number in that column's units, or convert the column to dates."
            )
        if column is not None and (self.is_duration or not column.ticks_per_day):
            return _starts_along(column.values, self.length * (column.ticks_per_day or 1), edges), None
        if self.length.denominator != 1:
            raise SuoraError(f'Column {shown(self.on)} holds dates. Give a count of rows, or a duration such as "36h".')
        back = min(int(self.length), len(firsts) + 1) - 1
        return np.maximum(np.arange(-back, len(firsts) - back, dtype=edges.dtype), firsts, out=firsts), int(self.length)


class Windows(NamedTuple):
    """Ranges among the usable rows, sorted by group."""

    starts: Indices
    stops: Indices
    n: Indices  # observations
    places: Indices  # the input row that each window belongs to

    def at(self, chosen: Any) -> "Windows":
        return Windows(*(values[chosen] for values in self))


def find_windows(
    batch: Batch, matrix: DesignMatrix, extent: Extent, by: tuple[str, ...], min_rows: int | None, n_terms: int
) -> tuple[Indices | None, Windows]:
    """The order of the kept rows by group, if there are groups, and the windows that have enough of those rows."""
    order, edges = None, np.array([0, batch.n_rows])
    if by:
        grouping = Grouping(by)
        order, edges = sorted_by_group(grouping.codes(batch), len(grouping))
    # Narrow positions take less memory than the result does.
    edges = edges.astype(np.int32 if batch.n_rows < 2**30 else np.intp)
    starts, length = extent.starts(batch, order, edges)
    counts = matrix.counts
    _require_room(length, min_rows, n_terms if counts is None else 1)
    ends = np.arange(len(starts) + 1, dtype=edges.dtype)
    stops, places = ends[1:], ends[:-1] if order is None else order
    n = stops - starts
    is_due = n >= (min(length, batch.n_rows + 1) if length and min_rows is None else 1)
    if matrix.kept is not None:
        among_kept = np.full(batch.n_rows, -1)
        among_kept[matrix.kept] = np.arange(len(matrix.kept))
        is_kept = among_kept[places] >= 0
        kept_before = np.append(0, np.cumsum(is_kept))
        starts, stops = kept_before[starts], kept_before[1:]
        n, order = stops - starts, None if order is None else among_kept[order[is_kept]]
    if min_rows:
        is_due &= n >= min_rows
    if counts is not None:
        # Whole numbers are subtracted without error, and wrap around harmlessly.
        counted_before = np.append(0, np.cumsum((counts if order is None else counts[order]).astype(np.int64)))
        n = counted_before[stops] - counted_before[starts]
    is_due &= n >= n_terms
    if not is_due.any():
        raise _never_enough(extent, int(n.max(initial=0)), max(n_terms, min_rows or length or 0))
    first = int(is_due.argmax())
    return order, Windows(starts, stops, n, places).at(slice(first, None) if is_due[first:].all() else is_due)


def _never_enough(extent: Extent, most: int, needed: int) -> SuoraError:
    problem = f"No window holds enough rows: the fullest has {most:,} that can be used, and {needed:,} are needed."
    if extent.length is None or not extent.is_duration:
        return SuoraError(f"{problem} Check window= and min_rows=, and the missing values.")
    unit, size = next((pair for pair in _UNITS if extent.length * _DAY >= pair[1]), _UNITS[-1])
    months = ' In a window, m is minutes; for three months, write "91d".' * (unit == "minutes")
    return SuoraError(
        f"{problem} The window is {float(extent.length * _DAY / size):g} {unit}; give a longer one.{months}"
    )


def _require_room(length: int | None, min_rows: int | None, n_terms: int) -> None:
    if length is not None and length < n_terms:
        raise SuoraError(f"window={length} is too short to determine {n_terms} coefficients. Give a longer window.")
    if length is not None and length < (min_rows or 0):
        raise SuoraError(f"min_rows={min_rows} is more than the window's {length} rows. Lower it.")


def _number(window: Any) -> Fraction:
    if isinstance(window, bool) or not isinstance(window, Real):
        return Fraction(0)
    if isinstance(window, Integral):
        return Fraction(int(window))
    return Fraction(float(window) if math.isfinite(window) else 0)


def _days(window: Any) -> Fraction:
    """Zero for what is no duration."""
    if isinstance(window, str):
        parts = _PART.findall(window[:200])
        if _PART.sub("", window[:200]) or len(window) > 200 or any(unit not in _NANOSECONDS for _, unit in parts):
            return Fraction(0)
        return Fraction(sum(Fraction(count) * _NANOSECONDS[unit] for count, unit in parts), _DAY)
    if isinstance(window, dt.timedelta):
        nanoseconds = cast(Any, window).nanoseconds if is_a(window, "pandas", "Timedelta") else 0
        return Fraction(1000 * (window // dt.timedelta(microseconds=1)) + nanoseconds, _DAY)
    unit, step = np.datetime_data(window.dtype)
    return Fraction(int(window.astype(np.int64)) * step * _NANOSECONDS.get(unit, 0), _DAY)


def _sorted_column(batch: Batch, written: str, order: Indices | None, firsts: Indices) -> Numbers:
    names = list(batch.values)
    name = names[find(written, names)]
    column = batch.numbers(name)
    rows = slice(None) if order is None else order
    values = column.values[rows]

    def first_place(faults: Any) -> str:
        return batch.locate(int(faults.argmax() if order is None else order[faults].min()))

    if (gaps := missing_rows(column)[rows] | np.isinf(values)).any():
        raise SuoraError(
            f"Column {shown(name)} is missing or infinite at {first_place(gaps)}. Fill it in, or drop the row."
        )
    falls = np.append(False, values[1:] < values[:-1]) & (firsts != np.arange(len(values)))
    if falls.any():
        within = "" if order is None else " within each group"
        raise SuoraError(
            f"Column {shown(name)} is not sorted{within}: its value at {first_place(falls)} is less than the one "
            f"before. Sort the data by {shown(name)} first."
        )
    return Numbers(values, None, column.ticks_per_day)


def _starts_along(values: NDArray[Any], length: Fraction, edges: Indices) -> Indices:
    """The first row of the same group that is less than `length` before each row."""
    if values.dtype.kind == "f":
        # A row that is a whole window back in decimals is out, whichever way the decimals were rounded.
        slack = np.finfo(values.dtype).eps * (np.abs(values, dtype=np.float64) + float(length))
        values = values.astype(np.float64)
        earliest = np.minimum(values - float(length) + 2 * slack, values)
    else:
        # Unsigned distances from the least value cannot overflow.
        values = values.astype(np.uint64) - values.min(initial=values.flat[0] if len(values) else 0).astype(np.uint64)
        reach = np.uint64(min(math.ceil(length) - 1, 2**64 - 1))
        earliest = np.maximum(values, reach) - reach
    starts = np.empty(len(values), dtype=edges.dtype)
    for start, stop in pairwise(edges.tolist()):
        starts[start:stop] = values[start:stop].searchsorted(earliest[start:stop]) + start
    return starts
