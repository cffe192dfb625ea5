"""Files of any format, one after another, as one source."""

import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from suora.data.batch import Batch, Request, Selection
from suora.data.files.decoding import CHUNK_BYTES, Chunk, chunks_of, text_chunks
from suora.data.files.description import File, Files, ReadOptions, option, unreadable
from suora.data.files.text import TextTable
from suora.data.files.text_pass import TextPass
from suora.data.source import TableSource, progress_listener
from suora.data.streams import LazySource, of_one_kind, require_same_columns
from suora.errors import Caution, SuoraError
from suora.wording import brief_notes, listed

_CACHED_VALUES = 4_000_000
_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class TypedTable:
    """A Parquet or Arrow file, which needs no guessing."""

    def __init__(self, file: File, options: ReadOptions, query: pl.LazyFrame) -> None:
        if options != ReadOptions():
            raise SuoraError(f"{file.name} holds typed columns, to which no reading option applies. Leave them out.")
        self.file, self._query = file, query
        self.notes: dict[str, None] = {}

    def _open(self, request: Request) -> LazySource:
        return LazySource(self._query, request, self.file.name, partial(unreadable, self.file.name))

    def head(self, n_rows: int) -> pl.DataFrame:
        reader = self._open(Request(rest=True))
        with reader.running():
            return self._query.head(n_rows).collect()[:, list(reader.selection.rest)]

    def select(self, request: Request) -> Selection:
        return self._open(request).selection

    def batches(self, request: Request) -> Iterator[tuple[Batch, int]]:
        reader, size = self._open(request), os.path.getsize(self.file.path)
        done, n_rows = 0, 0
        for batch in reader.read():
            done, n_rows = done + batch.n_rows, n_rows or self._query.select(pl.len()).collect().item()
            yield batch, size * done // n_rows
        self.notes = dict.fromkeys(reader.notes)


def open_file(file: File, options: ReadOptions, wanted: Collection[str]) -> TextTable | TypedTable:
    """A file's table. Its first bytes, not its name, tell the format."""
    try:
        with open(file.path, "rb") as stream:
            start = stream.read(8)
    except OSError as error:
        raise unreadable(file.name, error) from None
    if start.startswith(b"PAR1\x15") or (start.startswith(b"PAR1") and file.path.lower().endswith(".parquet")):
        return TypedTable(file, options, pl.scan_parquet(file.path, glob=False, hive_partitioning=False))
    if start == b"ARROW1\0\0":
        return TypedTable(file, options, pl.scan_ipc(file.path, glob=False, hive_partitioning=False))
    if start.startswith(_WORKBOOK):
        return _open_sheet(file, options, wanted)
    return TextTable(file, options, partial(text_chunks, file, options.encoding), wanted)


def _open_sheet(file: File, options: ReadOptions, wanted: Collection[str]) -> TextTable:
    """The first sheet that holds the names, or else comes nearest."""
    from suora.data.files.sheets import sheets_as_csv

    tables = {}
    for name, text in sheets_as_csv(file, options):
        sheet = replace(file, name=f"{file.name} (sheet {name!r})")
        if text.strip(b'\n," '):
            tables[name] = TextTable(sheet, replace(options, sep=","), partial(_sheet_chunks, text, sheet), wanted)
    if not tables:
        raise SuoraError(f"The workbook is empty: {file.line(1)} has no header. Check the file and the sheet.")
    scores = {name: (table.layout.matched, _has_table(table)) for name, table in tables.items()}
    first, *others = (name for name in tables if scores[name] == max(scores.values()))
    if others and wanted:
        tables[first].note(
            Caution(
                f"Sheet {first!r} of {file.name} was read, but the columns are also on {listed(others)}. "
                f"Choose the sheet: {option('sheet', first)}."
            )
        )
    return tables[first]


def _has_table(table: TextTable) -> bool:
    return len(table.layout.sample) > 1 and any(map(table.layout.is_numeric, range(table.layout.width)))


def _sheet_chunks(text: bytes, sheet: File) -> Iterator[Chunk]:
    size = os.path.getsize(sheet.path)
    starts = range(0, len(text), CHUNK_BYTES)
    blocks = ((text[at : at + CHUNK_BYTES], min(size, size * (at + CHUNK_BYTES) // len(text))) for at in starts)
    return chunks_of(blocks, sheet, "utf_8")


class FileSource(TableSource):
    """Reads files. Little data is kept after the first pass; much is read again for each."""

    is_slow_to_read = True

    def __init__(self, data: Files, request: Request) -> None:
        self._data, self._request = data, request
        self._wanted = {*request.values, *request.labels, *request.unread}
        self._first = self._open(data.files[0])
        self.selection = self._first.select(request)
        self.notes = tuple(self._first.notes)
        self._kept: list[Batch] | None = None

    def _open(self, file: File) -> TextTable | TypedTable:
        table = open_file(file, self._data.options, self._wanted)
        if isinstance(table, TextTable):
            table.siblings = partial(self._text_tables, file)
        return table

    def _text_tables(self, but: File) -> Iterator[TextTable]:
        tables = (self._open(file) for file in self._data.files if file != but)
        return (table for table in tables if isinstance(table, TextTable))

    def read(self) -> Iterator[Batch]:
        if self._kept is not None:
            yield from self._kept
            return
        kept: list[Batch] = []
        room = 0 if self._request.verbatim else _CACHED_VALUES
        named = self._named_batches()
        for batch in of_one_kind(named) if len(self._data.files) > 1 else (batch for _, batch in named):
            room -= batch.n_rows * (len(batch.values) + len(batch.labels) + 1)
            kept = [*kept, batch] if room > 0 else []
            yield batch
        self._kept = kept if room > 0 else None

    def _named_batches(self) -> Iterator[tuple[str, Batch]]:
        files, request = self._data.files, self._request
        report = progress_listener.get() or (lambda done, total: None)
        sizes = [os.path.getsize(file.path) if os.path.exists(file.path) else 0 for file in files]
        before, total, notes, echoed = 0, sum(sizes), dict.fromkeys(self.notes), None
        for file, size in zip(files, sizes, strict=True):
            table = self._first if file is files[0] else self._open(file)
            if request.rest:
                require_same_columns(table.select(request).rest, self.selection.rest, file.name)
            batches = TextPass(table, request) if isinstance(table, TextTable) else table.batches(request)
            for batch, done in batches:
                report(before + done, total)
                if batch.verbatim is not None:
                    echoed = echoed or batch.verbatim.columns
                    require_same_columns(batch.verbatim.columns, echoed, file.name)
                    batch = replace(batch, verbatim=batch.verbatim[:, echoed])
                yield file.name, batch
            before, notes = before + size, notes | table.notes
        report(total, total)
        self.notes = brief_notes(list(notes))
