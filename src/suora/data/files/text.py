"""One text table: its layout, its blocks, and what its columns may ask of it."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property

import polars as pl

from suora.data.batch import Request, Selection, find, select
from suora.data.files.cells import Kind, kind_of
from suora.data.files.decoding import Chunk
from suora.data.files.description import File, ReadOptions
from suora.data.files.layout import find_layout
from suora.data.files.margins import without_units
from suora.data.files.numbers import marks_shown
from suora.data.files.records import RecordBlock, blocks, separator

Types = dict[int, type[pl.DataType]]

_SAVED_INDEX = re.compile(r"|Unnamed: \d+")


class TextTable:
    """A table in text, found by the names that are wanted of it."""

    def __init__(
        self, file: File, options: ReadOptions, chunks: Callable[[], Iterator[Chunk]], wanted: Collection[str]
    ) -> None:
        self.file, self.options, self._chunks = file, options, chunks
        self.notes: dict[str, None] = {}
        self.siblings: Callable[[], Iterable[TextTable]] = tuple
        self._marks: dict[str, bool] = {}
        head = next(chunks(), Chunk(b"", 1, 0))
        self.is_short = head.last
        self.layout, units = without_units(find_layout(head.data, wanted, options.sep, file))
        if any(line.strip(b' \t,;|"') for line in head.data.split(b"\n", self.layout.header_line - 1)[:-1]):
            self.note(f"The header is on {file.line(self.layout.header_line)}; the text above it was left out.")
        if self.layout.has_row_names:
            self.note(f"The rows of {file.name} have one field more than its header; the first was taken as row names.")
        for row in units:
            self.note(f"The row of units on {file.line(row.line + 1)} was left out.")

    def note(self, text: str) -> None:
        self.notes[text] = None

    def select(self, request: Request) -> Selection:
        names = self.layout.names
        nameless = [at for at, name in enumerate(names) if _SAVED_INDEX.fullmatch(name)]
        selection = select(request, names, f"the header on {self.file.line(self.layout.header_line)}", nameless)
        skipped = [at for at in sorted({*nameless} - {*selection.positions}) if any(self.layout.cells(at))]
        if request.rest and skipped and not self.layout.has_row_names:
            self.note(f"Column {skipped[0] + 1} of {self.file.name} has no name, so '.' leaves it out.")
        return selection

    def blocks(self) -> Iterator[RecordBlock]:
        found = blocks(self._chunks(), self.layout, self.file, self.note)
        return (block for block in found if len(block.lines))

    def parse(self, data: bytes, types: Types, marks: Sequence[str] = (), decimal: str = ".") -> dict[int, pl.Series]:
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

    def own_texts(self, position: int) -> Iterator[pl.Series]:
        for block in self.blocks():
            yield self.parse(block.data, {position: pl.String})[position].drop_nulls().str.strip_chars()

    def texts(self, position: int) -> Iterator[pl.Series]:
        yield from self.own_texts(position)
        for table in self.siblings():
            yield from table.own_texts(find(self.layout.names[position], table.layout.names, table.file.name))

    def kind(self, position: int) -> Kind | None:
        """What a column holds, by its first values, however far down they are."""
        marks = self.options.missing or ()
        if kind := kind_of(cell for cell in self.layout.cells(position) if cell not in marks):
            return kind
        samples = (texts.unique(maintain_order=True).head(200) for texts in self.own_texts(position))
        return next(filter(None, (kind_of(cell for cell in sample if cell not in marks) for sample in samples)), None)

    def columns(self) -> Iterator[tuple[str, str, tuple[int, int]]]:
        """Each named column that has values: its kind, and the distinct and the filled cells of its first block."""
        names, block = self.layout.names, next(self.blocks(), None)
        named = [at for at, name in enumerate(names) if not _SAVED_INDEX.fullmatch(name)]
        for at, cells in self.parse(block.data if block else b"", dict.fromkeys(named, pl.String)).items():
            kind, filled = self.kind(at), cells.drop_nulls()
            if kind or not block:
                yield names[at], kind if kind in ("date", "text") else "number", (filled.n_unique(), len(filled))

    @cached_property
    def decimal_marks(self) -> frozenset[str]:
        layout = self.layout
        numbers = (at for at in range(layout.width) if layout.kind(at) == "number")
        return frozenset(mark for at in numbers for mark in marks_shown(layout.cells(at))[:1])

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
