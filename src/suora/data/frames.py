"""A table in memory as one batch of views, and results as tables of the caller's own kind."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suora.data.batch import Batch, Column, Labels, Numbers, Request, Selection, select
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


def frame_of(data: Any) -> Frame | None:
    """The view of a table in memory, or None if `data` is something else."""
    if is_a(data, "pandas", "DataFrame"):
        return _frame_of_pandas(data)
    if is_a(data, "polars", "DataFrame"):
        return Frame(data.columns, data.height, lambda at, as_labels: from_polars(data.to_series(at), as_labels))
    if is_a(data, "pyarrow", "Table", "RecordBatch"):
        return Frame(data.schema.names, data.num_rows, lambda at, as_labels: from_arrow(data.column(at), as_labels))
    if isinstance(data, Mapping):
        return _frame_of_dict(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _frame_of_dict({name: data[name] for name in data.dtype.names})
    return None


def _frame_of_pandas(data: Any) -> Frame:
    labels, n_rows = data.columns.tolist(), len(data)
    names = list(map(str, labels))
    if n_rows * len(names) <= _FEW_VALUES and all(dtype == np.float64 for dtype in data.dtypes.tolist()):
        values = data.to_numpy().T  # pandas takes as long to hand out one column as to copy all of a small frame
        return Frame(names, n_rows, lambda at, as_labels: from_numpy(values[at], as_labels=as_labels))
    is_by_name = labels == names and len(set(names)) == len(names)  # which is twice as quick as by position

    def column(at: int, as_labels: bool) -> Column:
        return from_pandas((data[names[at]] if is_by_name else data.iloc[:, at]).array, as_labels)

    return Frame(names, n_rows, column)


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
    return Frame(names, n_rows, lambda at, as_labels: from_any(columns[at], as_labels))


def _as_sized(values: Any) -> Any:
    """A lone value is a column of one row."""
    if isinstance(values, np.ndarray):
        return np.atleast_1d(values)
    if isinstance(values, Sized) and not isinstance(values, str | bytes):
        return values
    return list(values) if isinstance(values, Iterator) else [values]


def batch_of(frame: Frame, selection: Selection, request: Request, locate: Callable[[int], str]) -> Batch:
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
    return Batch(frame.n_rows, values, labels, locate)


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
        self.selection = select(request, frame.names)
        self._batch = batch_of(frame, self.selection, request, "row {}".format)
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
