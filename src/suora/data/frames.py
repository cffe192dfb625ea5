"""A table in memory as one batch of views, and results as tables of the caller's own kind."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suora.data.batch import Batch, Column, Labels, Numbers, Request, Selection, loose, row_namer, select
from suora.data.columns import (
    UnusableColumn,
    from_any,
    from_arrow,
    from_numpy,
    from_pandas,
    from_polars,
    in_ticks,
    is_a,
    missing_rows,
    to_host,
    to_labels,
)
from suora.data.source import TableSource
from suora.errors import Caution, SuoraError
from suora.wording import shown

_FEW_VALUES = 10_000


class Frame(NamedTuple):
    """Any library's table, seen the same way."""

    names: list[str]
    n_rows: int
    column: Callable[[int, bool], Column]  # by position, and whether it is wanted as labels
    index: Any = None  # of a pandas frame
    levels: Sequence[int] = ()  # the places of the names that are those of an index, and so no part of a dot

    @property
    def columns(self) -> list[str]:
        return [name for at, name in enumerate(self.names) if at not in self.levels]


def frame_of(data: Any) -> Frame | None:
    """The view of a table in memory, or None if `data` is something else."""
    if is_a(data, "pandas", "DataFrame"):
        return _frame_of_pandas(data)
    if is_a(data, "polars", "DataFrame"):
        return Frame(data.columns, data.height, lambda at, as_labels: from_polars(data.to_series(at), as_labels))
    if is_a(data, "pyarrow", "Table", "RecordBatch"):
        return Frame(data.schema.names, data.num_rows, lambda at, as_labels: from_arrow(data.column(at), as_labels))
    if is_a(data, "pandas", "Series") and data.index.inferred_type == "string":  # one row
        return _frame_of_dict({name: [value] for name, value in data.items()})
    if isinstance(data, Mapping):
        return _frame_of_dict(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _frame_of_dict({name: data[name] for name in data.dtype.names})
    return None


def _frame_of_pandas(data: Any) -> Frame:
    labels, index = data.columns.tolist(), data.index
    names = list(map(str, labels))
    levels = [name for name in index.names if isinstance(name, str) and loose(name) not in map(loose, names)]
    is_by_name = labels == names and len(set(names)) == len(names)  # which is twice as quick as by position
    # pandas takes as long to hand out one column as to copy all of a small frame.
    is_small = len(index) * len(names) <= _FEW_VALUES and all(dtype == np.float64 for dtype in data.dtypes.tolist())
    values = data.to_numpy().T if is_small else None

    def column(at: int, as_labels: bool) -> Column:
        if at >= len(names):
            return from_pandas(index.get_level_values(index.names.index(levels[at - len(names)])).array, as_labels)
        if values is not None:
            return from_numpy(values[at], as_labels=as_labels)
        return from_pandas((data[names[at]] if is_by_name else data.iloc[:, at]).array, as_labels)

    return Frame(names + levels, len(index), column, index, range(len(names), len(names) + len(levels)))


def _frame_of_dict(data: Mapping[Any, Any]) -> Frame:
    names = list(map(str, data))
    columns = [_as_sized(values) for values in data.values()]
    n_rows = len(columns[0]) if columns else 0
    for name, values in zip(names, columns, strict=True):
        if len(values) != n_rows:
            raise SuoraError(
                f"Column {shown(name)} has {len(values)} rows, but column {shown(names[0])} has {n_rows}. "
                "Give every column the same length."
            )
    index = shared_index({f"column {shown(name)}": values for name, values in zip(names, columns, strict=True)})
    return Frame(names, n_rows, lambda at, as_labels: from_any(columns[at], as_labels), index)


def shared_index(named: Mapping[str, Any]) -> Any:
    """That of the first pandas object, if any. Rows pair by position, so its labels in another order are refused."""
    if "pandas" not in sys.modules:
        return None
    indexes = {name: each.index for name, each in named.items() if is_a(each, "pandas", "DataFrame", "Series")}
    if not indexes:
        return None
    first, index = next(iter(indexes.items()))
    for name, other in indexes.items():
        if other is index or len(other) != len(index) or other.equals(index):
            continue
        if index.nlevels == other.nlevels and index.isin(other).all() and other.isin(index).all():
            raise SuoraError(
                f"The index of {name} has the labels of {first} in another order, so their rows may not belong "
                "together. Align them, as in b.loc[a.index]; or to pair them as they stand, give b.to_numpy()."
            )
    return index


def _as_sized(values: Any) -> Any:
    """A lone value is a column of one row."""
    if isinstance(values := to_host(values), np.ndarray):
        return np.atleast_1d(values)
    if isinstance(values, Sized) and not isinstance(values, str | bytes):
        return values
    return list(values) if isinstance(values, Iterator) else [values]


def batch_of(
    frame: Frame, selection: Selection, request: Request, locate: Callable[[int], str], index: Any = None
) -> Batch:
    """The selected columns of a frame."""
    values: dict[str, Column] = {}
    labels: dict[str, Labels] = {}
    try:
        for name, position in selection.values.items():
            column = frame.column(position, False)
            if isinstance(column, Labels):
                column = _as_numbers(column) if name in request.numbers else column
            elif column.values.dtype.kind in "Mm":
                column = in_ticks(column)
            values[name] = column
        for name, position in selection.labels.items():
            column = frame.column(position, True)
            labels[name] = column if isinstance(column, Labels) else to_labels(column)
    except UnusableColumn as problem:
        where = "" if problem.row is None else f" at {locate(problem.row)}"
        raise SuoraError(
            f"Column {shown(name)} holds {problem.holds}{where}. "
            "Convert the column to numbers, dates or categories, with None where a value is missing."
        ) from None
    return Batch(frame.n_rows, values, labels, locate, index=index)


def _as_numbers(column: Labels) -> Numbers:
    """Categories where numbers are needed: they pass only if their levels are numbers."""
    missing = missing_rows(column)
    if missing.all():
        return Numbers(np.full(len(missing), np.nan))
    if all(isinstance(level, int | float) for level in column.levels):
        return Numbers(np.array(column.levels)[column.codes], missing)
    # The value worth showing is the one that kept the column from being read as numbers.
    strays = np.array([not _spells_number(level) for level in column.levels])[column.codes] & ~missing
    row = int(np.argmax(strays if strays.any() else ~missing))
    raise UnusableColumn(f"text, where numbers are needed: {shown(column.levels[column.codes[row]])}", row)


def _spells_number(level: object) -> bool:
    return isinstance(level, str) and level.lstrip("+-").replace(".", "", 1).replace(",", "", 1).isdecimal()


def doubts(batch: Batch) -> tuple[str, ...]:
    """A note for each text column that may be meant as numbers. Fractions, unlike years and codes, surely are."""
    notes = []
    for name, column in batch.values.items():
        if isinstance(column, Labels) and not column.declared:
            numbers = [str(level) for level in column.levels[:20] if _spells_number(level)]
            if len(numbers) > 0.8 * max(len(column.levels[:20]), 5):
                note = (
                    f"Column {shown(name)} holds numbers as text, so it is taken as categories. "
                    "Convert it to numbers, or write C() around it if categories are meant."
                )
                notes.append(note if all(map(str.isdecimal, numbers)) else Caution(note))
    return tuple(notes)


class FrameSource(TableSource):
    """A table in memory."""

    def __init__(self, frame: Frame, request: Request) -> None:
        self.selection = select(request, frame.names, nameless=frame.levels)
        self._batch = batch_of(frame, self.selection, request, row_namer(frame.index), frame.index)
        self.notes = doubts(self._batch)

    def read(self) -> Iterator[Batch]:
        yield self._batch


def is_table(data: object) -> bool:
    """Whether `data` is a pandas, Polars or Arrow table in memory."""
    return (
        is_a(data, "pandas", "DataFrame")
        or is_a(data, "polars", "DataFrame")
        or is_a(data, "pyarrow", "Table", "RecordBatch")
    )


def table_kind(data: object) -> str:
    """The library in which results for `data` are given: "pandas", "arrow" or "polars"."""
    if isinstance(data, list | tuple) and data:
        data = data[0]
    if is_a(data, "pandas", "DataFrame", "Series") or is_a(data, "dask.dataframe", "DataFrame", "Series"):
        return "pandas"
    return "arrow" if is_a(data, "pyarrow", "Table", "RecordBatch", "RecordBatchReader") else "polars"


def make_table(columns: Mapping[str, Sequence[Any] | NDArray[Any]], kind: str, index_of: Any = None) -> Any:
    """A table of the given kind. If `index_of` is a pandas frame with as many rows, its index is kept."""
    plain = {name: list(values) if isinstance(values, tuple) else values for name, values in columns.items()}
    if kind == "pandas":
        import pandas as pd

        table = pd.DataFrame(plain)
        if isinstance(index_of, pd.DataFrame | pd.Series) and len(index_of) == len(table):
            table.index = index_of.index
        return table
    if kind == "arrow":
        import pyarrow as pa

        return pa.table(plain)
    import polars as pl

    return pl.DataFrame(plain, strict=False)
