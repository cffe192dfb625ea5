"""Files of any format, one after another, as one source."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from suora.data.batch import Batch, Request, exclusion_notes
from suora.data.files.conventions import Parts
from suora.data.files.decoding import CHUNK_BYTES, Chunk, chunks_of, text_chunks
from suora.data.files.description import File, Files, ReadOptions, option, unreadable
from suora.data.files.text import TextTable
from suora.data.files.typed import TypedTable, open_typed
from suora.data.source import TableSource, progress_listener
from suora.data.streams import of_one_kind, require_same_columns
from suora.errors import Caution, SuoraError
from suora.forks import require_unforked
from suora.wording import brief_notes, listed

_CACHED_VALUES = 4_000_000


def open_file(
    file: File, options: ReadOptions, wanted: Collection[str], whole: Sequence[File]
) -> TextTable | TypedTable:
    """The table of one of the `whole` files. Its first bytes, not its name, tell the format."""
    require_unforked()
    start = _first_bytes(file)
    if _is_workbook(file, start):
        return _open_sheet(file, options, wanted)
    typed = open_typed(file, start, options, whole)
    return typed or TextTable(file, options, partial(text_chunks, file, options.encoding), wanted)


def _first_bytes(file: File) -> bytes:
    try:
        with open(file.path, "rb") as stream:
            return stream.read(32)
    except OSError as error:
        raise unreadable(file.name, error) from None


def _is_workbook(file: File, start: bytes) -> bool:
    if not start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return False
    from suora.data.files.sheets import is_workbook

    return is_workbook(file)


def sheet_names(file: File) -> list[str]:
    """Empty unless the file is a workbook that can be read."""
    import fastexcel

    with suppress(fastexcel.FastExcelError, SuoraError):
        if _is_workbook(file, _first_bytes(file)):
            return fastexcel.read_excel(Path(file.path).read_bytes()).sheet_names
    return []


def _open_sheet(file: File, options: ReadOptions, wanted: Collection[str]) -> TextTable:
    """The first sheet that holds the names, or else comes nearest. Hidden sheets come last."""
    from suora.data.files.sheets import sheets_as_csv

    tables, scores = {}, {}
    for name, text, is_hidden, has_times in sheets_as_csv(file, options):
        if text.strip(b'\n," '):
            sheet = replace(file, name=f"{file.name} (sheet {name!r})")
            # Lines are excluded from the chosen sheet alone, and another may lack them.
            chunks = partial(_sheet_chunks, text, sheet)
            table = TextTable(
                sheet, replace(options, sep=","), partial(_sheet_chunks, text, replace(sheet, excluded=())), wanted
            )
            tables[name] = table, chunks, has_times
            has_table = len(table.layout.sample) > 1 and any(map(table.layout.is_numeric, range(table.layout.width)))
            scores[name] = table.layout.matched, has_table, not is_hidden
    if not tables:
        raise SuoraError(f"The workbook is empty: {file.line(1)} has no header. Check the file and the sheet.")
    first, *others = (name for name in tables if scores[name] == max(scores.values()))
    table, chunks, has_times = tables[first]
    table = TextTable(table.file, table.options, chunks, wanted) if file.excluded else table
    if others and wanted:
        table.note(
            Caution(
                f"Sheet {first!r} of {file.name} was read, but the columns are also on {listed(others)}. "
                f"Choose the sheet: {option('sheet', first)}."
            )
        )
    if not scores[first][-1] and options.sheet is None:
        table.note(Caution(f"The columns are on sheet {first!r} of {file.name}, which is hidden."))
    if has_times:
        table.note(f"Any times of day and durations in {file.name} are in days.")
    return table


def _sheet_chunks(text: bytes, sheet: File) -> Iterator[Chunk]:
    size = os.path.getsize(sheet.path)
    starts = range(0, len(text), CHUNK_BYTES)
    blocks = ((text[at : at + CHUNK_BYTES], min(size, size * (at + CHUNK_BYTES) // len(text))) for at in starts)
    return chunks_of(blocks, sheet, "utf_8")


def _text_tables(files: Sequence[File], options: ReadOptions, wanted: Collection[str]) -> Iterator[TextTable]:
    tables = (open_file(file, options, wanted, files) for file in files)
    return (table for table in tables if isinstance(table, TextTable))


class FileSource(TableSource):
    """Reads files as they were when it was opened. Little data is kept after the first pass; much is read again."""

    is_slow_to_read = excludes_lines = True

    def __init__(self, data: Files, request: Request) -> None:
        self._files, self._request = tuple(file.stamped() for file in data.files), request
        wanted, whole = {*request.values, *request.labels, *request.unread}, data.whole or self._files
        self._open = partial(open_file, options=data.options, wanted=wanted, whole=whole)
        self._parts = Parts(
            partial(_text_tables, whole, data.options, wanted) if len(whole) > 1 else None, request.conventions
        )
        self._first = self._open(self._files[0])
        self.selection = self._first.select(request)
        excluded = [
            f"{file.name}:{line}" if file.is_part else line
            for file in data.whole or self._files
            for line in file.excluded
        ]
        self.notes = (*self._first.notes, *exclusion_notes(excluded))
        self._kept: list[Batch] | None = None

    def read(self) -> Iterator[Batch]:
        if self._kept is not None:
            yield from self._kept
            return
        kept: list[Batch] = []
        room = 0 if self._request.verbatim else _CACHED_VALUES
        named = self._named_batches()
        for batch in of_one_kind(named) if len(self._files) > 1 else (batch for _, batch in named):
            room -= batch.n_rows * (len(batch.values) + len(batch.labels) + 1)
            kept = [*kept, batch] if room > 0 else []
            yield batch
        self._kept = kept if room > 0 else None

    def _named_batches(self) -> Iterator[tuple[str, Batch]]:
        request, report = self._request, progress_listener.get() or (lambda done, total: None)
        sizes = [file.stamp[0] if file.stamp else 0 for file in self._files]
        before, total, notes, echoed = 0, sum(sizes), dict.fromkeys(self.notes), None
        for file, size in zip(self._files, sizes, strict=True):
            try:
                table = self._first if file.stamped() and file is self._files[0] else self._open(file)
                if request.rest:
                    require_same_columns(table.select(request).rest, self.selection.rest, file.name)
                for batch, done in table.batches(request, self._parts):
                    report(before + done, total)
                    if batch.verbatim is not None:
                        echoed = echoed or batch.verbatim.rows.columns
                        require_same_columns(batch.verbatim.rows.columns, echoed, file.name)
                        batch = replace(batch, verbatim=batch.verbatim._replace(rows=batch.verbatim.rows[:, echoed]))
                    yield file.name, batch
            except SuoraError:
                file.stamped()  # a change would explain any other error
                raise
            file.stamped()
            before, notes = before + size, notes | table.notes
        report(total, total)
        self.notes = brief_notes(list(notes))
        self.conventions = {
            self.renames.get(name, name): each
            for name, each in self._parts.settled.items()
            if any(value is not None for value in each)
        }
