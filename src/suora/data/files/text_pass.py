"""One pass over a text table. Threads check and parse the next blocks while a batch is in use."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import repeat, takewhile
from typing import TypeVar

import polars as pl

from suora.data.batch import Batch, Numbers, Request
from suora.data.files.cells import Row
from suora.data.files.dates import DateColumn
from suora.data.files.labels import BooleanColumn, LabelColumn, keep_quoted_na
from suora.data.files.margins import Totals, summary_word
from suora.data.files.numbers import NumberColumn
from suora.data.files.origin import Origin
from suora.data.files.records import RecordBlock, separator
from suora.data.files.text import TextTable, Types
from suora.errors import Caution
from suora.wording import shown

Result = TypeVar("Result")
Cells = dict[int, pl.Series]

_PARSERS = 2  # Polars has threads of its own, but starts and ends each block on one


def _overlapped(jobs: Iterable[Callable[[], Result]], threads: int) -> Iterator[Result]:
    """The jobs' results in order, with the next ones under way."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads, "suora-read") as pool:
        for job in jobs:
            pending.append(pool.submit(job))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class TextPass:
    """The batches of one request, each with the bytes of the file done."""

    def __init__(self, table: TextTable, request: Request) -> None:
        self._table, self._verbatim = table, request.verbatim
        selection = table.select(request)
        self._values = {name: (at, self._column(at, name in request.numbers)) for name, at in selection.values.items()}
        self._labels = {
            name: (at, LabelColumn(Origin(table, at), table.kind(at), asked=True))
            for name, at in selection.labels.items()
        }
        self._numbers = {at: column for at, column in self._values.values() if isinstance(column, NumberColumn)}
        self._totals = Totals()

    def _column(self, position: int, numeric: bool) -> NumberColumn | DateColumn | BooleanColumn | LabelColumn:
        origin, kind = Origin(self._table, position), self._table.kind(position)
        if kind == "date":
            return DateColumn(origin)
        if kind == "boolean":
            return BooleanColumn(origin)
        return LabelColumn(origin, kind, asked=False) if kind == "text" and not numeric else NumberColumn(origin)

    def __iter__(self) -> Iterator[tuple[Batch, int]]:
        for block, cells in self._parsed():
            n_rows = len(block.lines)
            if block.last_row and self._ends_in_totals(block, block.last_row, cells):
                n_rows -= 1
            if n_rows:
                batch = self._batch(block, cells, n_rows)
                self._add_to_totals(batch)
                yield replace(batch, verbatim=self._untouched(block)[:n_rows]) if self._verbatim else batch, block.done

    def _parsed(self) -> Iterator[tuple[RecordBlock, Cells]]:
        blocks = self._table.blocks()
        if self._table.is_short:
            return (self._parser(block)() for block in blocks)
        checked = takewhile(bool, _overlapped(repeat(lambda: next(blocks, None)), 1))
        return _overlapped(map(self._parser, filter(None, checked)), _PARSERS)

    def _parser(self, block: RecordBlock) -> Callable[[], tuple[RecordBlock, Cells]]:
        """The parsing of a block, by what the columns have learnt so far."""
        types: Types = {at: column.dtype for at, column in (*self._values.values(), *self._labels.values())}
        decimal = "," if any(column.decimal == "," for column in self._numbers.values()) else "."
        types |= {at: pl.String for at, column in self._numbers.items() if column.decimal not in (None, decimal)}
        marks = sorted({mark for column in self._numbers.values() for mark in column.marks})
        return partial(self._parse, block, types, marks, decimal)

    def _parse(self, block: RecordBlock, types: Types, marks: list[str], decimal: str) -> tuple[RecordBlock, Cells]:
        """The used columns: as numbers where that works, and otherwise as text, for a closer look."""
        table = self._table
        data = keep_quoted_na(block.data, separator(table.layout)) if pl.String in types.values() else block.data
        try:
            if decimal == "." and not marks:
                return block, table.parse(data, types)
            # Polars would apply the marks to labels too, and take the point of 1.234 for a decimal one.
            direct: Types = {at: dtype for at, dtype in types.items() if dtype != pl.String}
            spoil = (b".", b"\x7f" if decimal == "," else b".")
            marks = [mark.encode().replace(*spoil).decode() for mark in marks]
            cells = table.parse(block.data.replace(*spoil), direct, marks, decimal)
            return block, cells | table.parse(data, {at: pl.String for at in types if at not in direct})
        except pl.exceptions.ComputeError:
            return block, table.parse(data, dict.fromkeys(types, pl.String))

    def _batch(self, block: RecordBlock, cells: Cells, n_rows: int) -> Batch:
        lines, file = block.lines, self._table.file

        def locate(row: int) -> str:
            return file.line(lines[row])

        values = {name: column.read(cells[at][:n_rows], locate) for name, (at, column) in self._values.items()}
        labels = {name: column.read(cells[at][:n_rows], locate) for name, (at, column) in self._labels.items()}
        return Batch(n_rows, values, labels, locate)

    def _untouched(self, block: RecordBlock) -> pl.DataFrame:
        layout = self._table.layout
        echoed = [at for at, name in enumerate(layout.names) if name or any(layout.cells(at))]
        columns: dict[str, pl.Series] = {}
        for at, cells in self._table.parse(block.data, dict.fromkeys(echoed, pl.String)).items():
            name = layout.names[at]
            while name in columns:
                name += f"_{at + 1}"
            columns[name] = cells
        return pl.DataFrame(columns)

    def _add_to_totals(self, batch: Batch) -> None:
        columns = ((at, batch.values[name]) for name, (at, _) in self._values.items() if at in self._numbers)
        self._totals.add({at: column.values for at, column in columns if isinstance(column, Numbers)}, batch.n_rows)

    def _numbers_in(self, row: Row) -> dict[int, float]:
        values = {at: column.value(row.cells[at]) for at, column in self._numbers.items() if at < len(row.cells)}
        return {at: value for at, value in values.items() if value is not None}

    def _ends_in_totals(self, block: RecordBlock, row: Row, cells: Cells) -> bool:
        table, where = self._table, self._table.file.line(block.lines[-1])
        if len(block.lines) > 1:
            self._add_to_totals(self._batch(block, cells, len(block.lines) - 1))
        if self._totals.closed_by(row, self._numbers_in(row), table.layout):
            table.note(f"The last row, on {where}, totals the columns and was left out.")
            return True
        if word := summary_word(row, table.layout):
            table.note(
                Caution(
                    f"The last row, on {where}, says {shown(word)} but does not total the columns, so it was kept. "
                    "Remove it if it is a summary."
                )
            )
        for first in table.layout.sample[:1]:
            is_sum = self._totals.opened_by(self._numbers_in(first), self._numbers_in(row))
            if is_sum and summary_word(first, table.layout):
                where = table.file.line(first.line + 1)
                table.note(Caution(f"The first row, on {where}, totals the others but was kept. Remove it."))
        return False
