"""Chunks of lines as blocks of checked records, which Polars can parse without a surprise.

Fields are counted for a whole chunk at once. Only the records that stand out are looked at one by one.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from suora.data.files.cells import Row, is_mark, is_value, split_rows
from suora.data.files.decoding import LINE_LIMIT, Chunk
from suora.data.files.description import SPACES, File, option
from suora.data.files.layout import Layout, is_rule
from suora.errors import SuoraError
from suora.numerics.double_double import Indices, Mask
from suora.wording import keyword

Bytes = NDArray[np.uint8]

_TAB, _NEWLINE, _SPACE, _QUOTE, _HASH = b'\t\n "#'
_FOOTNOTE_LIMIT = 1000
FOOTNOTE = re.compile(r"(?i)(sources?|notes?|footnotes?|quelle|fuente|fonte|lähde|källa) ?:|©|copyright\b.")
_SUSPECTS = 20  # records of several lines, and lines of each, that get a closer look


class RecordBlock(NamedTuple):
    """Records whose fields fit the header, in standard quoting. None is blank."""

    data: bytes
    lines: Indices
    starts: Indices  # of each record in the data, and then its end
    done: int
    is_last: bool

    def row(self, at: int, layout: Layout) -> Row:
        return next(split_rows(self.data[self.starts[at] : self.starts[at + 1]].decode(), separator(layout)))

    def require_one_table(self, at: int, layout: Layout, file: File) -> None:
        """For a record that cannot be read: whether it is a title or a header, with rows of its own below."""
        rows = [self.row(later, layout) for later in range(at, min(at + 12, len(self.lines)))]
        top = next((place for place, row in enumerate(rows) if any(map(is_value, row.cells))), 0)
        is_apart = self.lines[at] > (self.lines[at - 1] + 1 if at else layout.body_line)
        if top and rows[top - 1].filled > 1 and (is_apart or set(rows[top - 1].cells) <= {"", *layout.names}):
            raise SuoraError(
                f"A second table, or the header again, starts on {file.line(self.lines[at])}. Save each table in a "
                f"file of its own, or leave lines out: {exclusion(file, self.lines[at])}."
            )


def exclusion(file: File, *lines: int) -> str:
    """The option that leaves out some lines, as the user would type it."""
    names = [f"{file.name}:{line}" if file.is_part else int(line) for line in sorted({*lines, *file.excluded})[:20]]
    return keyword("exclude", names)


def separator(layout: Layout) -> str:
    """The separator within blocks."""
    return "\t" if layout.sep == SPACES else layout.sep


def blocks(chunks: Iterable[Chunk], layout: Layout, file: File, note: Callable[[str], None]) -> Iterator[RecordBlock]:
    """The body of a table."""
    carried, line = b"", layout.body_line
    for chunk in chunks:
        data = chunk.data
        if not carried:
            data, line = data.split(b"\n", max(0, layout.body_line - chunk.line))[-1], max(line, chunk.line)
        data, carried = _whole_records(carried + data, layout.sep, file, line)
        if data:
            records = _Records(_tabbed(data) if layout.sep == SPACES else data, line, layout, file)
            yield records.block(chunk, note)
            line = records.next_line
        if carried and (chunk.last or len(carried) > LINE_LIMIT):
            raise _unclosed(file.line(line))


def _unclosed(where: str) -> SuoraError:
    return SuoraError(f"A quote that opens on {where} is never closed. Close or remove it, or the file is truncated.")


def _whole_records(data: bytes, sep: str, file: File, line: int) -> tuple[bytes, bytes]:
    """The whole records in standard quoting, and the start of one whose quote is still open."""
    if b'"' not in data:
        return data, b""
    bounds = b" \t" if sep == SPACES else sep.encode()
    if not _is_standard(np.frombuffer(data, np.uint8), bounds):
        data = _requoted(data, bounds, file, line)
    array = np.frombuffer(data, np.uint8)
    if np.count_nonzero(array == _QUOTE) % 2 == 0:
        return data, b""
    cut = int(np.flatnonzero((array == _NEWLINE) & _unquoted(array)).max(initial=-1)) + 1
    return data[:cut], data[cut:]


def _is_standard(array: Bytes, bounds: bytes) -> bool:
    """Whether every quote opens a field, closes one or is doubled."""
    quotes = np.flatnonzero(array == _QUOTE)
    allowed = np.zeros(256, np.bool_)
    allowed[[*bounds, _NEWLINE, _QUOTE]] = True
    return bool(allowed[array[quotes[::2] - 1]].all() and allowed[array[quotes[1::2] + 1]].all())


def _requoted(data: bytes, bounds: bytes, file: File, line: int) -> bytes:
    """Without spaces around quoted fields, and with quotes around those that hold one as text (5" pipe)."""
    edge, pad = b"[" + re.escape(bounds) + b"\n]", b"" if b" " in bounds else b" *+"
    other = b"[^" + edge[1:]
    quoted = pad + rb'("(?:[^"]++|"")*+(?:"' + pad + b"(?=" + edge + rb")|\Z))"
    plain = b'[^"' + edge[1:] + b'*+"' + other + b"*+"

    def requote(match: re.Match[bytes]) -> bytes:
        if match[1]:
            return match[1].rstrip(b" ")
        if match[0].lstrip().startswith(b'"') and match[0].count(b'"') % 2:
            raise _unclosed(file.line(line + data.count(b"\n", 0, match.start())))
        return b'"' + match[0].replace(b'"', b'""') + b'"'

    return re.sub(b"(?<!" + other + b")(?:" + quoted + b"|" + plain + b")", requote, data)


def _unquoted(array: Bytes) -> Mask:
    runs = np.diff(np.flatnonzero(array == _QUOTE), prepend=0, append=len(array))
    outside = np.zeros(len(runs), np.bool_)
    outside[::2] = True
    return np.repeat(outside, runs)


def _tabbed(data: bytes) -> bytes:
    """Each run of spaces and tabs between two fields as one tab."""
    array = np.frombuffer(data, np.uint8)
    blank = ((array == _SPACE) | (array == _TAB)) & _unquoted(array)
    kept = ~(blank & np.roll(blank | (array == _NEWLINE), 1))
    array, blank = array[kept], blank[kept]
    array[blank] = _TAB
    return bytes(array[~(blank & np.roll(array == _NEWLINE, -1))])


class _Records:
    """The records of one chunk: where each lies, and how many fields it has."""

    def __init__(self, data: bytes, line: int, layout: Layout, file: File) -> None:
        self._data, self._layout, self._file = data, layout, file
        self._array = array = np.frombuffer(data, np.uint8)
        self._sep = ord(separator(layout))
        seps, ends = array == self._sep, np.flatnonzero(array == _NEWLINE)
        self.next_line = line + len(ends)
        self._lines = np.arange(line, self.next_line)
        if b'"' in data:
            outside = _unquoted(array)
            seps &= outside
            closing = outside[ends]
            ends, self._lines = ends[closing], self._lines[np.roll(closing, 1)]
        self._starts, self._ends = np.concatenate([[0], ends[:-1] + 1]), ends
        counter = np.uint8 if (ends - self._starts).max() < 255 else np.uint32
        self._widths = np.add.reduceat(seps.view(np.uint8), self._starts, dtype=counter).astype(np.intp) + 1

    def _row(self, at: int) -> Row:
        return next(split_rows(self._data[self._starts[at] : self._ends[at] + 1].decode(), chr(self._sep)))

    def block(self, chunk: Chunk, note: Callable[[str], None]) -> RecordBlock:
        kept, count, layout = self._filled(), len(self._ends), self._layout
        whole = RecordBlock(self._data, self._lines, np.append(self._starts, len(self._data)), chunk.done, chunk.last)
        if self._lines[0] + count < self.next_line:
            self._require_no_rows_in_quotes()
        if chunk.last and (below := _footnotes(map(self._row, range(count - 1, -1, -1)[:_FOOTNOTE_LIMIT]), layout)):
            kept[-below:] = False
            note(f"The text below the table, from {self._file.line(self._lines[-below])}, was left out.")
        for at in np.flatnonzero(kept & ~self._fitting()).tolist():
            row = self._row(at)
            if row.cells[0].startswith("#") and 0 not in row.quoted and not _has_fields(row, layout):
                kept[at] = False
                note(f"Comment lines, which start with '#', were left out of {self._file.name}.")
            elif _has_remark(row, layout):
                note(f"Remarks to the right of the table were left out of {self._file.name}.")
            else:
                self._only(whole, kept).require_one_table(int(np.count_nonzero(kept[:at])), layout, self._file)
                raise self._misfit(row, at, is_last=chunk.last and not kept[at + 1 :].any())
        return whole if kept.all() else self._only(whole, kept)

    def _only(self, whole: RecordBlock, kept: Mask) -> RecordBlock:
        lengths = np.diff(whole.starts)
        data, starts = self._array[np.repeat(kept, lengths)].tobytes(), np.append(0, np.cumsum(lengths[kept]))
        return whole._replace(data=data, lines=self._lines[kept], starts=starts)

    def _require_no_rows_in_quotes(self) -> None:
        """Two stray quotes, such as ditto marks, make one valid field of all the rows between them."""
        layout, spans = self._layout, np.diff(self._lines, append=self.next_line)
        seps = np.add.reduceat(self._array == self._sep, self._starts, dtype=np.intp)
        for at in np.flatnonzero((spans > 1) & (seps >= 2 * (layout.named_width - 1)))[:_SUSPECTS].tolist():
            lines = self._data[self._starts[at] : self._ends[at]].decode().split("\n", _SUSPECTS)[:_SUSPECTS]
            rows = (next(split_rows(line + "\n", chr(self._sep))) for line in lines if line)
            if all(len(row.cells) >= layout.named_width and _has_fields(row, layout) for row in rows):
                raise _unclosed(self._file.line(self._lines[at]))

    def _filled(self) -> Mask:
        """The records with more in them than separators, spaces and quotes."""

        def is_content(array: Bytes) -> Mask:
            content: Mask = (array > _SPACE) & (array != self._sep)
            # In a table of one column, a pair of quotes is how a missing value is written.
            return content if self._layout.width == 1 else content & (array != _QUOTE)

        filled = is_content(self._array[self._starts])
        return filled if filled.all() else np.logical_or.reduceat(is_content(self._array), self._starts)

    def _fitting(self) -> Mask:
        """The records with the header's fields. Surplus ones must be empty, and no sign of a shifted row."""
        layout, widths = self._layout, self._widths
        fitting: Mask = (widths >= layout.named_width) & (widths <= layout.header_width)
        if fitting.all():
            return fitting
        fitting |= self._left_off()
        may_shift = "" in layout.cells(layout.width - 1)
        for width in np.unique(widths[widths > layout.header_width]).tolist():
            if width <= layout.width or not may_shift:
                records = np.flatnonzero(widths == width)
                surplus = self._ends[records, None] - np.arange(1, width - layout.header_width + 1)
                fitting[records] = (self._array[surplus] == self._sep).all(axis=1)
                doubtful = records[~fitting[records]][:_FOOTNOTE_LIMIT]  # spaces or quotes may fill an empty field
                fitting[doubtful] = [not any(self._row(at).cells[layout.header_width :]) for at in doubtful]
        return fitting

    def _left_off(self) -> Mask:
        """The records that lack only empty last fields, as against one that has lost a field or been cut short.

        Excel leaves those off in runs of rows. A lone row may lack only a column of remarks that is often empty.
        """
        layout, widths, needed = self._layout, self._widths, self._layout.named_width
        is_short: Mask = (widths < needed) & (self._array[self._starts] != _HASH)
        if not (is_short.any() and any(len(row.cells) >= needed for row in layout.sample)):
            return np.zeros_like(is_short)
        while needed > 1 and not layout.is_numeric(needed - 1) and layout.cells(needed - 1).count("") > 1:
            needed -= 1
        is_alike = (np.diff(widths) == 0) & (layout.sep != SPACES)
        is_in_run = np.append(is_alike, False) | np.append(False, is_alike)
        return cast(Mask, is_short & ((widths >= needed) | (is_in_run & (widths > (not layout.is_numeric(0))))))

    def _misfit(self, row: Row, at: int, *, is_last: bool) -> SuoraError:
        layout, count = self._layout, len(row.cells)
        if count < layout.header_width:
            advice = "The file may be truncated." if is_last else "Complete or remove the line."
        elif layout.sep == ",":
            advice = "Put quotes around any decimal comma or text with a comma, or save with semicolons."
        else:
            advice = "Put quotes around any value that holds the separator."
        text, header = self._data[self._starts[at] : self._ends[at]].decode(), "".join(layout.names)
        for other in ",;|":
            if header.count(other) == text.count(other) > 0 and other != layout.sep:
                advice = f"If the fields are set apart by {other!r}, say so: {option('sep', other)}."
        return SuoraError(
            f"There {'is 1 field' if count == 1 else f'are {count} fields'} on {self._file.line(self._lines[at])} "
            f"({text[:80]!r}), but the header has {layout.header_width}. {advice}"
        )


def _has_fields(row: Row, layout: Layout) -> bool:
    """Whether a line has a number where the table does, and so is a row, not a comment or quoted text."""
    return layout.sep != SPACES and layout.has_values(row)


def _has_remark(row: Row, layout: Layout) -> bool:
    """Whether an aligned row is whole, with words to its right. A label with a space in it would push a value there."""
    if layout.sep != SPACES or len(row.cells) <= layout.width or not layout.is_numeric(layout.width - 1):
        return False
    numbers = (row.cells[at] for at in range(layout.width) if layout.is_numeric(at))
    remark = row.cells[layout.width]
    is_words = remark[:1] in "#*†" or not (is_value(remark) or is_mark(remark))
    return is_words and all(is_value(cell) or is_mark(cell) for cell in numbers)


def _footnotes(backwards: Iterable[Row], layout: Layout) -> int:
    """How many of a file's last rows, given last first, stand below the table. None of them could be a record."""
    tail: list[Row] = []
    has_numbers = any(map(layout.is_numeric, range(layout.width)))
    for row in backwards:
        has_fields = row.filled >= min(2, layout.named_width) and (has_numbers or len(row.cells) >= layout.named_width)
        if has_fields and (_has_entries(row, layout) or not has_numbers) and not _is_prose(row, layout, False):
            break
        tail.insert(0, row)
    gaps = (at > 0 and not tail[at - 1].filled for at in range(len(tail)))
    starts = (at for at, gap in enumerate(gaps) if tail[at].filled and _is_prose(tail[at], layout, gap))
    return len(tail) - next(starts, len(tail))


def _has_entries(row: Row, layout: Layout) -> bool:
    return any(
        cell and layout.is_numeric(at) and (is_value(cell) or is_mark(cell)) for at, cell in enumerate(row.cells)
    )


def _is_prose(row: Row, layout: Layout, after_gap: bool) -> bool:
    """One that may be data, cut short or mistyped, is not, and stays to raise its error."""
    at, first = next((at, cell) for at, cell in enumerate(row.cells) if cell)
    text, is_sentence, is_misfit = " ".join(row.cells).strip(), len(first.split()) > 1, len(row.cells) != layout.width
    is_no_label = layout.is_numeric(at) or ((is_misfit or row.filled == 1) and layout.cells(at).count(first) < 2)
    if is_rule(row) or (FOOTNOTE.match(first) and is_no_label):
        return True
    if len(re.findall(r"[^\W\d]", text)) < 3 or is_value(first) or (is_mark(first) and first not in ("*", "**")):
        return False
    if _has_entries(row, layout) and not is_mark(first):
        return layout.is_numeric(at) and is_sentence and (after_gap or is_misfit or ":" in first)
    if layout.is_numeric(at):
        is_record = is_mark(row.cells[0]) and not is_misfit and (row.filled > 1 or layout.width == 1)
        return (is_sentence or is_misfit or after_gap or row.filled == 1 < layout.width) and not is_record
    if after_gap or (first[0] in "#*†" and row.filled == 1):
        return True
    labels = layout.cells(at)
    words = len(text.split()) + (is_sentence and not any(" " in label for label in labels))
    return is_misfit and words > 2 and not any(label.startswith(first) for label in labels)
