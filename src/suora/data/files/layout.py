"""Where the table is in a file's first lines, and how its fields are set apart.

The header is the first line that holds the wanted names, and the separator is the one that sets them apart.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from suora.data.batch import loose
from suora.data.files.cells import Kind, Row, is_number, is_value, kind_of, split_rows
from suora.data.files.description import SPACES, File
from suora.errors import SuoraError

COLUMN_LIMIT = 100_000
_SEPARATORS = ("\t", ";", "|", ",", SPACES)  # those least likely to occur within a value come first
_HEADER_WITHIN = (30, 1000)  # lines
_SAMPLE_ROWS = 100
_SAMPLE_CELLS = 200_000


@dataclass
class Layout:
    """A table's place and shape, with a sample of its rows."""

    sep: str
    names: list[str]  # one for each field of a row; "" where the header has none
    header_width: int
    header_line: int
    body_line: int
    rows: list[Row]  # the first that are not empty
    has_row_names: bool
    matched: int  # how many of the wanted names the header holds
    _kinds: dict[int, Kind | None] = field(default_factory=dict, init=False)

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def named_width(self) -> int:
        """The fields that a row must have."""
        return _named_width(self.names)

    @cached_property
    def sample(self) -> list[Row]:
        """The first rows that could be data."""
        least = self.named_width
        return [row for row in self.rows if len(row.cells) >= least and row.filled >= min(2, least)]

    def cells(self, position: int) -> list[str]:
        """The sample of one column."""
        return [row.cells[position] for row in self.sample if position < len(row.cells)]

    def kind(self, position: int) -> Kind | None:
        """What the sample says that a column holds."""
        if position not in self._kinds:
            self._kinds[position] = kind_of(self.cells(position))
        return self._kinds[position]

    def is_numeric(self, position: int) -> bool:
        return position < self.width and self.kind(position) in ("number", "date")


class _Candidate(NamedTuple):
    """A header under one separator. The first three fields rank it."""

    matched: int
    fits: bool  # most rows below have its fields
    splits: bool  # it has several names, set apart by nothing else
    sep: str
    rows: list[Row]  # from the header on

    @property
    def is_ragged(self) -> bool:
        return any(len(row.cells) != len(self.rows[0].cells) for row in self.rows[:-1])


def find_layout(head: bytes, wanted: Collection[str], sep: str | None, file: File) -> Layout:
    """The layout of the table in `head`, which is the start of a file. If no line holds the names, the likeliest."""
    if not head[:4096].decode(errors="ignore").strip() and not head.decode().strip():
        raise SuoraError(f"The file is empty: {file.line(1)} has no header. Save or export it again.")
    if declared := re.match(rb'"?sep=([^\w\n"])"?[^\w\n]*\n', head, re.IGNORECASE):
        sep, head = sep or declared[1].decode(), b"\n" + head[declared.end() :]
    keys = set(map(loose, wanted))
    for within in _HEADER_WITHIN:
        text = _first_lines(head, within + _SAMPLE_ROWS).decode()
        separators = [sep] if sep else [mark for mark in _SEPARATORS if mark in text or mark in ", "]
        best = _best(list(_candidates(text, separators, keys, within)))
        if (best.matched == len(keys) and best.fits and (keys or best.splits)) or text.count("\n") <= within:
            break
    if len(best.rows[0].cells) > COLUMN_LIMIT:
        raise SuoraError(
            f"The limit of {COLUMN_LIMIT:,} columns is passed at {file.line(best.rows[0].line + 1)}. "
            "Save only the columns that the fit needs."
        )
    return _layout(best)


def _best(candidates: list[_Candidate]) -> _Candidate:
    best, last = max(candidates, key=lambda candidate: candidate[:3]), candidates[-1]
    # Tabs that only line the columns up come in runs of any length.
    aligned = best.sep == "\t" and last.sep == SPACES and last[:3] == best[:3] and best.is_ragged
    return last if aligned and not last.is_ragged else best


def _first_lines(data: bytes, count: int) -> bytes:
    lines = re.match(rb"(?:[^\n]*+\n){0,%d}+" % count, data)
    assert lines is not None
    return lines[0]


def _candidates(text: str, separators: Sequence[str], keys: set[str], within: int) -> Iterator[_Candidate]:
    for sep in separators:
        rows, n_cells = [], 0
        for row in split_rows(text, sep):
            rows.append(row)
            n_cells += len(row.cells)
            if n_cells > _SAMPLE_CELLS and len(rows) > 3:
                break
        filled = [row for row in rows if row.filled] or rows
        yield _header(filled, sep, keys, within)


def _header(rows: list[Row], sep: str, keys: set[str], within: int) -> _Candidate:
    """The best header under one separator."""
    tops = [_uncommented(row, sep, keys) for row in rows[:within]]
    matched = [len(keys.intersection(map(loose, row.cells))) if keys else 0 for row in tops]
    most, usual = max(matched), _commonest([row.filled for row in rows[len(rows) // 2 :]])
    pool = [at for at, count in enumerate(matched) if count == most]
    fitting = [at for at in pool if _heads(tops[at], rows[at + 1 : at + 21])]
    pool = [at for at in fitting if tops[at].filled >= max(usual - 1, min(usual, 2))] or fitting or pool
    at = pool[0]
    for later in pool[1:]:
        # Export details and group names may hold a name too, but the header has the rows right below it.
        row, below = tops[later], rows[later + 1 : later + 3]
        apart = most > 0 or row.line > rows[later - 1].end
        rival = later < pool[0] + 30 and row.filled + apart > tops[at].filled and row.cells != tops[at].cells
        if rival and not any(map(is_value, row.cells)) and _has_numbers(below):
            at = later
    header = tops[at]
    if sep == SPACES and any(cell[-1:] in (",", ";", "|") for cell in header.cells):
        return _Candidate(0, False, False, sep, [header])
    splits = header.filled > 1 and (sep != SPACES or _has_numbers(rows[at:]))
    return _Candidate(most, bool(fitting), splits, sep, [header, *rows[at + 1 :]])


def _has_numbers(rows: Sequence[Row]) -> bool:
    return any(is_number(cell) for row in rows[:5] for cell in row.cells)


def _commonest(counts: Sequence[int]) -> int:
    return Counter(counts).most_common(1)[0][0]


def _uncommented(row: Row, sep: str, keys: set[str]) -> Row:
    """A header without the "#" that NumPy and others put before it."""
    first = row.cells[0]
    if first == "#" and "#" not in keys and len(row.cells) > 1 and sep == SPACES:
        return row._replace(cells=row.cells[1:])
    if first.startswith("#") and loose(first) not in keys and (first[1:2] == " " or loose(first[1:]) in keys):
        return row._replace(cells=[first[1:].strip(), *row.cells[1:]])
    return row


def _heads(header: Row, below: Sequence[Row]) -> bool:
    """Whether most of the rows below could belong to this header."""
    least, most = _named_width(header.cells), len(header.cells)
    fitting = sum(len(row.cells) >= least and not any(row.cells[most + (0 in row.quoted) :]) for row in below)
    return 2 * fitting >= len(below) and (bool(below) or not any(map(is_value, header.cells)))


def _named_width(cells: Sequence[str]) -> int:
    return next((at + 1 for at in reversed(range(len(cells))) if cells[at]), 0)


def _layout(candidate: _Candidate) -> Layout:
    header, *body = candidate.rows
    names, body = header.cells, body[:_SAMPLE_ROWS]
    usual = _commonest([len(row.cells) for row in body] or [0])
    has_row_names = usual == len(names) + 1 and _has_row_names(body, candidate.sep)
    names = ["", *names] if has_row_names else names
    header_width = len(names)
    if usual > len(names) and not any(any(row.cells[len(names) :]) for row in body if len(row.cells) == usual):
        names = names + [""] * (usual - len(names))
    lines = header.line + 1, header.end + 1
    return Layout(candidate.sep, names, header_width, *lines, body, has_row_names, candidate.matched)


def _has_row_names(body: Sequence[Row], sep: str) -> bool:
    """R's write.table gives the rows a quoted name or a number, and the header no field for it."""
    firsts = [row.cells[0] for row in body]
    counted = firsts == list(map(str, range(1, len(body) + 1))) or firsts == list(map(str, range(len(body))))
    quoted = all(0 in row.quoted for row in body) and len(set(firsts)) == len(firsts)
    # Among commas, a field too many is more often a decimal comma.
    return (all if sep == "," else any)((counted, quoted)) and any(row.cells[-1] for row in body)
