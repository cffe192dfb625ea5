"""One table in text, and a pass over it. Threads check and parse the next blocks while a batch is in use."""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cached_property, partial
from itertools import repeat, takewhile
from typing import Any, TypeVar

import polars as pl

from suora.data.batch import Batch, Request, Selection, Verbatim, select
from suora.data.files.cells import Kind, kind_of
from suora.data.files.conventions import BadCell, Locate, Origin, Parts
from suora.data.files.dates import DateColumn
from suora.data.files.decoding import Chunk
from suora.data.files.description import SPACES, File, ReadOptions
from suora.data.files.labels import BooleanColumn, LabelColumn, keep_quoted_na
from suora.data.files.layout import find_layout
from suora.data.files.numbers import NumberColumn, proved_mark
from suora.data.files.records import RecordBlock, blocks, separator
from suora.data.files.totals import Totals, labelled_rows
from suora.errors import SuoraError
from suora.numerics.double_double import Indices

Result = TypeVar("Result")
Types = dict[int, type[pl.DataType]]
Columns = dict[int, pl.Series]

_SAVED_INDEX = re.compile(r"|Unnamed: \d+")
_PARSERS = 2  # Polars has threads of its own, but starts and ends each block on one


class TextTable:
    """A table in text, found by the names that are wanted of it."""

    def __init__(
        self, file: File, options: ReadOptions, chunks: Callable[[], Iterator[Chunk]], wanted: Collection[str]
    ) -> None:
        self.file, self.options, self._chunks = file, options, chunks
        self.notes: dict[str, None] = {}
        self._marks: dict[str, bool] = {}
        head = next(chunks(), Chunk(b"", 1, 0))
        self.is_short = head.last
        self.layout, units = find_layout(head.data, wanted, options, file)
        top, start = self.layout.header_line, "The header is" if self.layout.has_header else "The table starts"
        if any(line.strip(b' \t,;|"') for line in head.data.split(b"\n", top - 1)[:-1]):
            self.note(f"{start} on {file.line(top)}; the text above it was left out.")
        if not self.layout.has_header and options.header is None:
            self.note(f"{file.name} starts with values, not names, so its columns are c1, c2 and so on.")
        if self.layout.has_row_names:
            self.note(f"The rows of {file.name} have one field more than its header; the first was taken as row names.")
        for row in units:
            self.note(f"The row of units on {file.line(row.line + 1)} was left out.")

    def note(self, text: str) -> None:
        self.notes[text] = None

    def select(self, request: Request) -> Selection:
        names, where = self.layout.names, f"the header on {self.file.line(self.layout.header_line)}"
        nameless = [at for at, name in enumerate(names) if _SAVED_INDEX.fullmatch(name)]
        where = where if self.layout.has_header else f"{self.file.name}, which has no header"
        selection = select(request, names, where, nameless)
        skipped = [at for at in sorted({*nameless} - {*selection.positions}) if any(self.layout.cells(at))]
        if request.rest and skipped and not self.layout.has_row_names:
            self.note(f"Column {skipped[0] + 1} of {self.file.name} has no name, so '.' leaves it out.")
        return selection

    def batches(self, request: Request, parts: Parts) -> Iterator[tuple[Batch, int]]:
        """Each with the bytes of the file done."""
        return iter(_Pass(self, request, parts))

    def blocks(self) -> Iterator[RecordBlock]:
        return blocks(self._chunks(), self.layout, self.file, self.note)

    def parse(self, data: bytes, types: Types, marks: Sequence[str] = (), decimal: str = ".") -> Columns:
        """Some columns of a block, by position."""
        if not types:
            return {}
        sep, names = separator(self.layout), [str(at) for at in range(self.layout.width)]
        # A header of our own keeps Polars from guessing the width, or a compression, from the first record.
        frame = pl.read_csv(
            sep.join(names).encode() + b"\n" + data,
            separator=sep,
            schema={name: types.get(at, pl.String) for at, name in enumerate(names)},
            columns=sorted(types),
            truncate_ragged_lines=True,
            null_values=marks or None,
            decimal_comma=decimal == ",",
        )
        return dict(zip(sorted(types), frame.get_columns(), strict=True))

    def texts(self, position: int) -> Iterator[tuple[pl.Series, Locate]]:
        for block in self.blocks():
            cells = self.parse(block.data, {position: pl.String})[position]
            yield cells.str.strip_chars(), partial(_place, self.file, block.lines)

    def kind(self, position: int, marks: Collection[str]) -> Kind | None:
        """What a column holds besides some `marks`, by its first values, however far down they are."""
        sample = (cell for cell in self.layout.cells(position) if cell not in marks)
        if kind := kind_of(sample) if marks else self.layout.kind(position):
            return kind
        samples = (texts.drop_nulls().unique(maintain_order=True).head(200) for texts, _ in self.texts(position))
        return next(filter(None, (kind_of(cell for cell in sample if cell not in marks) for sample in samples)), None)

    def columns(self) -> Iterator[tuple[str, str, tuple[int, int]]]:
        """Each named column that has values: its kind, and the distinct and the filled cells of its first block."""
        names, data = self.layout.names, next((block.data for block in self.blocks() if block.data), b"")
        named = [at for at, name in enumerate(names) if not _SAVED_INDEX.fullmatch(name)]
        for at, cells in self.parse(data, dict.fromkeys(named, pl.String)).items():
            kind, filled = self.kind(at, self.options.missing or ()), cells.drop_nulls()
            if kind or not data:
                yield names[at], kind if kind in ("date", "text") else "number", (filled.n_unique(), len(filled))

    @cached_property
    def decimal_marks(self) -> frozenset[str]:
        layout = self.layout
        numbers = (at for at in range(layout.width) if layout.kind(at) == "number")
        return frozenset(filter(None, (proved_mark(layout.cells(at)) for at in numbers)))

    def marks_numbers_with(self, mark: str) -> bool:
        if mark not in self._marks:
            layout, text = self.layout, mark.encode()
            types: Types = {at: pl.String for at in range(layout.width) if layout.is_numeric(at)}
            self._marks[mark] = any(
                (column.str.strip_chars() == mark).any()
                for block in self.blocks()
                if text in block.data
                for column in self.parse(block.data, types).values()
            )
        return self._marks[mark]


def _place(file: File, lines: Indices, row: int) -> str:
    return file.line(lines[row])


def _overlapped(jobs: Iterable[Callable[[], Result]], threads: int) -> Iterator[Result]:
    """The jobs' results in order, with the next ones under way."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads, "suora-read") as pool:
        for job in jobs:
            pending.append(pool.submit(copy_context().run, job))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class _Pass:
    """The batches of one request."""

    def __init__(self, table: TextTable, request: Request, parts: Parts) -> None:
        self._table, self._verbatim, selection = table, request.verbatim, table.select(request)
        keeps_totals = table.options.keep_totals
        if keeps_totals is None:
            keeps_totals = any(each.keep_totals for each in parts.remembered.values())

        def column(name: str, position: int, as_labels: bool) -> tuple[int, Any]:
            origin = Origin(table, position, name, parts)
            origin.settle(missing=table.options.missing, keep_totals=table.options.keep_totals)
            kind = table.kind(position, origin.missing or ())
            if as_labels or (kind == "text" and name not in request.numbers):
                return position, LabelColumn(origin, kind, asked=as_labels)
            return position, (DateColumn if kind == "date" else BooleanColumn if kind == "boolean" else NumberColumn)(
                origin
            )

        self._values = {name: column(name, at, False) for name, at in selection.values.items()}
        self._labels = {name: column(name, at, True) for name, at in selection.labels.items()}
        numbers = {name: pair for name, pair in self._values.items() if isinstance(pair[1], NumberColumn)}
        self._numbers = dict(numbers.values())
        self._totals = Totals(table, numbers, keeps_totals or request.every_record)

    def __iter__(self) -> Iterator[tuple[Batch, int]]:
        blocks = self._table.blocks()
        if self._table.is_short:
            parsed: Iterable[Any] = (self._parser(block)() for block in blocks)
        else:
            checked = takewhile(bool, _overlapped(repeat(lambda: next(blocks, None)), 1))
            parsed = _overlapped(map(self._parser, filter(None, checked)), _PARSERS)
        for block, labelled, columns in parsed:
            for batch in self._totals.data_of(block, labelled, partial(self._batch, block, columns)):
                if batch.n_rows:
                    yield batch, block.done

    def _parser(self, block: RecordBlock) -> Callable[[], tuple[RecordBlock, dict[str, Indices], Columns]]:
        """The parsing of a block, by what the columns have learnt so far."""
        types: Types = {at: column.dtype for at, column in (*self._values.values(), *self._labels.values())}
        decimal = "," if any(column.decimal == "," for column in self._numbers.values()) else "."
        types |= {at: pl.String for at, column in self._numbers.items() if column.decimal not in (None, decimal)}
        marks = sorted({mark for column in self._numbers.values() for mark in column.marks})
        layout, names = self._table.layout, self._totals.names
        return lambda: (block, labelled_rows(block, layout, names), self._parse(block, types, marks, decimal))

    def _parse(self, block: RecordBlock, types: Types, marks: list[str], decimal: str) -> Columns:
        """The used columns: as numbers where that works, and otherwise as text, for a closer look."""
        table = self._table
        data = keep_quoted_na(block.data, separator(table.layout)) if pl.String in types.values() else block.data
        try:
            if decimal == "." and not marks:
                return table.parse(data, types)
            # Polars would apply the marks to labels too, and take the point of 1.234 for a decimal one.
            direct: Types = {at: dtype for at, dtype in types.items() if dtype != pl.String}
            spoil = (b".", b"\x7f" if decimal == "," else b".")
            marks = [mark.encode().replace(*spoil).decode() for mark in marks]
            cells = table.parse(block.data.replace(*spoil), direct, marks, decimal)
            return cells | table.parse(data, {at: pl.String for at in types if at not in direct})
        except pl.exceptions.ComputeError:
            return table.parse(data, dict.fromkeys(types, pl.String))

    def _batch(self, block: RecordBlock, columns: Columns, rows: Indices | slice) -> Batch:
        table, lines = self._table, block.lines[rows]
        locate = partial(_place, table.file, lines)
        try:
            values = {name: column.read(columns[at][rows], locate) for name, (at, column) in self._values.items()}
            labels = {name: column.read(columns[at][rows], locate) for name, (at, column) in self._labels.items()}
        except BadCell as error:
            block.require_one_table(int(block.lines.searchsorted(lines[error.row])), table.layout, table.file)
            raise SuoraError(str(error)) from None
        return Batch(len(lines), values, labels, locate, self._untouched(block, rows) if self._verbatim else None)

    def _untouched(self, block: RecordBlock, rows: Indices | slice) -> Verbatim:
        layout = self._table.layout
        echoed = [at for at, name in enumerate(layout.names) if name or any(layout.cells(at))]
        columns: dict[str, pl.Series] = {}
        for at, cells in self._table.parse(block.data, dict.fromkeys(echoed, pl.String)).items():
            name = layout.names[at]
            while name in columns:
                name += f"_{at + 1}"
            columns[name] = cells
        return Verbatim(pl.DataFrame(columns)[rows], "\t" if layout.sep == SPACES else layout.sep, self._decimal())

    def _decimal(self) -> str:
        """The file's decimal mark. Where no number shows it, semicolons go with commas, as in spreadsheets."""
        table = self._table
        marks = {column.decimal for column in self._numbers.values() if column.decimal} or table.decimal_marks
        return table.options.decimal or min(marks, default="," if table.layout.sep == ";" else ".")
