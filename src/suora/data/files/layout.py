"""Where the table is in a file's first lines, and how its fields are set apart.

The header is the first line that holds the wanted names, and the separator is the one that sets them apart.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from suora.data.batch import loose
from suora.data.files.cells import Kind, Row, as_date, is_mark, is_number, is_value, kind_of, split_rows
from suora.data.files.description import SPACES, File, ReadOptions
from suora.errors import SuoraError

COLUMN_LIMIT = 100_000
_SEPARATORS = ("\t", ";", "|", ",", SPACES)  # those least likely to occur within a value come first
_HEADER_WITHIN = (30, 1000)  # rows
_SAMPLE_ROWS = 100
_SAMPLE_CELLS = 200_000
_RULE = re.compile(r"[:+]?[-=_─]{2}[-=_─+| ]*:?|```\w*")


@dataclass
class Layout:
    """A table's place and shape, with a sample of its rows."""

    sep: str
    names: list[str]  # one for each field of a row; "" where the header has none
    header_width: int
    header_line: int  # that of the first row, if there is no header
    body_line: int
    rows: list[Row]  # the first that are not empty
    has_row_names: bool
    matched: int  # how many of the wanted names the header holds
    _kinds: dict[int, Kind | None] = field(default_factory=dict, init=False)

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def has_header(self) -> bool:
        return self.header_line < self.body_line

    @cached_property
    def named_width(self) -> int:
        return _named_width(self.names)

    @cached_property
    def sample(self) -> list[Row]:
        """The first rows that could be data."""
        rows = (row for row in self.rows if row.filled >= min(2, self.named_width))
        return [row for row in rows if len(row.cells) >= self.named_width or any(map(is_value, row.cells))]

    def cells(self, position: int) -> list[str]:
        """The sample of one column."""
        return [row.cell(position) for row in self.sample]

    def kind(self, position: int) -> Kind | None:
        """What the sample says that a column holds."""
        if position not in self._kinds:
            self._kinds[position] = kind_of(self.cells(position))
        return self._kinds[position]

    def is_numeric(self, position: int) -> bool:
        return position < self.width and self.kind(position) in ("number", "date")

    def has_values(self, row: Row) -> bool:
        """Whether a row has a number or a date where the table does."""
        return any(is_value(cell) and self.is_numeric(at) for at, cell in enumerate(row.cells))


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


def find_layout(head: bytes, wanted: Collection[str], options: ReadOptions, file: File) -> tuple[Layout, list[Row]]:
    """The layout of the table that starts a file, and its rows of units. If no line has the names, the likeliest."""
    text, sep, keys = head.decode(), options.sep, set(map(loose, wanted))
    if text.isspace() or not text:
        raise SuoraError(f"The file is empty: {file.line(1)} has no header. Save or export it again.")
    if declared := re.match(r'"?sep=([^\w\n"])"?[^\w\n]*\n', text, re.IGNORECASE):
        sep, text = sep or declared[1], "\n" + text[declared.end() :]
    for within in _HEADER_WITHIN:
        start = re.match(rf"(?:[^\n]*+\n){{0,{within + _SAMPLE_ROWS}}}+", text)
        assert start is not None
        separators = [sep] if sep else [mark for mark in _SEPARATORS if mark in start[0] or mark in ", "]
        best = _best(
            [_header(_first_rows(text, mark, within), mark, keys, within, options.header) for mark in separators]
        )
        if (best.matched == len(keys) and best.fits and (keys or best.splits)) or start[0].count("\n") <= within:
            break
    if len(best.rows[0].cells) > COLUMN_LIMIT:
        raise SuoraError(
            f"The limit of {COLUMN_LIMIT:,} columns is passed at {file.line(best.rows[0].line + 1)}. "
            "Save only the columns that the fit needs."
        )
    return _without_units(_layout(best))


def _best(candidates: list[_Candidate]) -> _Candidate:
    best, last = max(candidates, key=lambda candidate: candidate[:3]), candidates[-1]
    # Tabs that only line the columns up come in runs of any length.
    aligned = best.sep == "\t" and last.sep == SPACES and last[:3] == best[:3] and best.is_ragged
    return last if aligned and not last.is_ragged else best


def _first_rows(text: str, sep: str, within: int) -> list[Row]:
    rows, n_cells = [], 0
    for row in split_rows(text, sep):
        rows.append(row)
        n_cells += len(row.cells)
        if len(rows) == within + _SAMPLE_ROWS or (n_cells > _SAMPLE_CELLS and len(rows) > 3):
            break
    return [row for row in rows if row.filled] or rows


def _header(rows: list[Row], sep: str, keys: set[str], within: int, has_header: bool | None) -> _Candidate:
    """The best header under one separator. A table that has none is given one, which takes up no line."""
    tops = [_uncommented(row, sep, keys) for row in rows[:within]]
    matched = [len(keys.intersection(map(loose, row.cells))) if keys and has_header is not False else 0 for row in tops]
    most, usual = max(matched), _commonest([row.filled for row in rows[len(rows) // 2 :]])
    pool = [at for at, count in enumerate(matched) if count == most]
    fitting = [at for at in pool if _heads(tops[at], rows[at + 1 : at + 21])]
    pool = [at for at in fitting if tops[at].filled >= max(usual - 1, min(usual, 2))] or fitting or pool
    at = pool[0]
    for later in pool[1:30] if has_header is not False else ():
        # Export details and group names may hold a name too, but the header has the rows right below it.
        row, current = tops[later], tops[at]
        apart = most > 0 or row.line > rows[later - 1].end or _holds_values(current)
        if row.filled + apart > current.filled and row.cells != current.cells and not _holds_values(row):
            if not most and _is_data(rows, at) and _is_data(rows, at + 1):
                break
            at = later if _has_numbers(rows[later + 1 : later + 3]) else at
    header, body = tops[at], rows[at + 1 :]
    if sep == SPACES and any(cell[-1:] in (",", ";", "|") for cell in header.cells):
        return _Candidate(0, False, False, sep, [header])
    splits = header.filled > 1 and (sep != SPACES or _has_numbers(rows[at:]))
    is_numbered = bool(keys) and all(re.fullmatch(r"c[1-9]\d*", key) for key in keys)
    if has_header is False:
        at = next((later for later in pool if _is_data(rows, later)), at)
    elif has_header or most or not (_is_data(rows, at) and (is_numbered or _holds_values(header))):
        return _Candidate(most, bool(fitting), splits, sep, [header, *body])
    names = [f"c{number}" for number in range(1, max(_named_width(row.cells) for row in rows[at : at + 3]) + 1)]
    header = Row(names, frozenset(), rows[at].line, rows[at].line)
    return _Candidate(len(keys.intersection(names)), bool(fitting), splits, sep, [header, *rows[at:]])


def _holds_values(row: Row) -> bool:
    """Whether a row has numbers or dates, other than a series that may name columns, such as years or wavelengths."""
    values = list(filter(is_value, row.cells))
    if len(values) < 2 or not all(map(str.isdecimal, values)):
        return bool(values)
    steps = {int(later) - int(value) for value, later in pairwise(values)}
    are_years = all(1800 < int(value) < 2200 for value in values)
    return not (min(steps) > 0 and (are_years or (len(steps) == 1 and len(values) > 2)))


def _is_data(rows: Sequence[Row], at: int) -> bool:
    """Whether a row has values in the columns where those below it do."""
    if at >= len(rows) or not any(map(is_value, rows[at].cells)):
        return False
    below = rows[at + 1 : at + 11]
    texts = (place for place, cell in enumerate(rows[at].cells) if not (is_value(cell) or is_mark(cell)))
    return not any(kind_of(row.cell(place) for row in below) in ("number", "date") for place in texts)


def is_rule(row: Row) -> bool:
    return all(_RULE.fullmatch(cell) for cell in row.cells if cell)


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


def _without_units(layout: Layout) -> tuple[Layout, list[Row]]:
    """The layout past any ruled lines and rows of units below the header, and those rows of units."""
    units = []
    for row in layout.rows[:-1][:3] if layout.has_header else ():
        below = replace(layout, rows=layout.rows[1:], body_line=row.end + 1)
        if not is_rule(row):
            if not _is_units(row, below):
                break
            units.append(row)
        layout = below
    return layout, units


def _is_units(row: Row, below: Layout) -> bool:
    if any((is_number(cell) or as_date(cell)) and below.is_numeric(at) for at, cell in enumerate(row.cells)):
        return False
    if len(row.cells) < below.named_width and (row.cells[0].startswith("#") or any(map(is_value, row.cells))):
        return False  # a comment, or data cut short
    if any(not is_mark(cell) and cell in below.cells(at) for at, cell in enumerate(row.cells)):
        return False  # it shares a label with the data
    if row.filled > 1 and all(cell in ("", "-", "–", "—") for cell in row.cells):
        # Dashes stand for no unit, unless the table uses them for missing values.
        return not any(cell in row.cells for other in below.sample for cell in other.cells if cell)
    return any(not is_mark(cell) and not is_value(cell) and below.is_numeric(at) for at, cell in enumerate(row.cells))
