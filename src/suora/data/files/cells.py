"""What the text of one cell looks like. The patterns suit both Python and Polars."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import Literal, NamedTuple

from suora.data.files.description import SPACES

Kind = Literal["number", "date", "boolean", "text"]

# Marks of a missing value in a number column. In a text column, the first are doubtful and the second certain.
DOUBTFUL_MARK = re.compile(r"\#?n[./]?a\.?|[+-]?nan|nat|null|<na>|\\N|\?", re.IGNORECASE)
SHEET_ERROR = re.compile(r"\#(N/[ABD]|NV|Н/Д|[¡¿]?[A-ZÀ-ÝА-Я][A-ZÀ-ÝА-Я/0_ .]+[!?])|\#{3,}|Err:\d{3}")
_MARK = re.compile(rf"(?i){DOUBTFUL_MARK.pattern}|{SHEET_ERROR.pattern}|[-–—−]+|[.…]+|:|\*+|\?+|")

_GROUP = "[ \u00a0\u202f\u2009'’{mark}]"
_NUMBER = (
    r"[+\-−–]?(?:(?:[0-9]+(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][+\-−]?[0-9]+)?"
    r"|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}})*{group}[0-9]{{3}}(?:{point}[0-9]*)?)"
)
THOUSANDS = {".": _GROUP.format(mark=","), ",": _GROUP.format(mark=".")}  # by decimal mark
NUMBER = {mark: re.compile(_NUMBER.format(point=f"[{mark}]", group=THOUSANDS[mark])) for mark in ".,"}
SYMBOL = re.compile(r"[$€£¥₹%]")

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<name>(?:{'|'.join(MONTHS)})[a-z]{{0,6}})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?P<weekday>(?:mon|tue|wed|thu|fri|sat|sun)(?:[a-z]{0,3}day)?),? )?"
_CLOCK = r"\d\d?[:.]\d\d(?:[:.]\d\d(?:\.\d+)?)?"
_TIME = rf"(?P<time>(?:T|,? +){_CLOCK}(?: ?[ap]m)?(?: ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?))?)?"
DATES = tuple(
    re.compile(_WEEKDAY + day + _TIME, re.IGNORECASE | re.ASCII)
    for day in (
        r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
        r"(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<second>\d\d?)(?P=mark) ?(?P<year>\d{4}|\d\d)",
        rf"{_DAY}\.?[- /]?{_MONTH},?[- /]?(?P<year>\d{{4}}|\d\d)",
        rf"{_MONTH}[- /]{_DAY},?[- /](?P<year>\d{{4}}|\d\d)",
        rf"(?P<year>\d{{4}})[- /]{_MONTH}[- /]{_DAY}",
    )
)
_DECORATED = re.compile(r"[<>≤≥~≈(]?\s*[+\-−]?\d[\d.,]*[)*\-]?|[+-]?inf(inity)?", re.IGNORECASE)
_MEASURE = re.compile(r"[+\-−]?\d[\d.,]*\s?[^\d\s]{1,3}")
_AMOUNT = re.compile(r"[+\-−]?\d+([.,]\d+)*")
_PLAIN = re.compile(r"-?[0-9]{1,30}([.,][0-9]{1,30})?")  # most numbers, which spares them the slower patterns
_LONGEST_VALUE = 400
UNCALCULATED = "#UNCALCULATED"  # what a sheet's formula is read as if it has no value


def is_mark(cell: str) -> bool:
    """Whether a number column would take this cell as missing."""
    return _MARK.fullmatch(cell) is not None


def without_symbol(cell: str) -> str:
    """A cell less one currency or percent sign."""
    return SYMBOL.sub("", cell, count=1).strip()


def is_number(cell: str) -> bool:
    """Whether a cell is meant as a number, even one that is refused, such as <0.5."""
    if _PLAIN.fullmatch(cell):
        return True
    bare = without_symbol(cell)
    patterns = (NUMBER["."], NUMBER[","], _DECORATED)
    return len(bare) < _LONGEST_VALUE and any(pattern.fullmatch(bare) for pattern in patterns)


def as_date(cell: str) -> re.Match[str] | None:
    """The parts of a date, by name."""
    return next(filter(None, (pattern.fullmatch(cell) for pattern in DATES)), None)


def is_value(cell: str) -> bool:
    """Whether a cell is a number or a date, or one mistyped."""
    return is_number(cell) or bool(as_date(cell) or _MEASURE.fullmatch(cell))


def _kind(cell: str) -> Kind:
    if _PLAIN.fullmatch(cell):
        return "number"
    if as_date(cell):
        return "date"
    return "number" if is_number(cell) else "boolean" if cell.lower() in ("true", "false") else "text"


def kind_of(cells: Iterable[str]) -> Kind | None:
    """What a sample says that its column holds, or None if it has no value."""
    present = [cell for cell in cells if not is_mark(cell)]
    if not present or UNCALCULATED in present:
        return "number" if present else None
    distinct = {cell: _kind(cell) for cell in dict.fromkeys(present)}
    if set(distinct.values()) == {"boolean"}:
        return "boolean"
    kind: Kind
    for kind in ("date", "number"):
        if 2 * sum(distinct[cell] == kind for cell in present) >= len(present):
            return kind
        if 2 * sum(other == kind for other in distinct.values()) > len(distinct):
            return kind
    return "number" if _are_measures(distinct, len(present)) else "text"


def _are_measures(distinct: Collection[str], n_cells: int) -> bool:
    """A few doses such as "5 mg" are labels, as is "plot 12". Many such as "53 kg" or "EUR 5.30" need cleaning."""
    amounts = [match for match in map(_AMOUNT.search, distinct) if match]
    enough = max(4 if len(distinct) == n_cells else 8, 0.9 * len(distinct))
    has_fraction = any(match[1] for match in amounts)
    if has_fraction and sum(map(is_value, distinct)) > enough:
        return True
    units = Counter((match.string[: match.start()], match.string[match.end() :].strip()) for match in amounts)
    bare = units.pop(("", ""), 0)
    return any(count + bare > enough and (has_fraction or not before) for (before, _), count in units.items())


class Row(NamedTuple):
    """One record, without quotes or outer spaces."""

    cells: list[str]
    quoted: frozenset[int]
    line: int  # counted from 0
    end: int  # the next record's line

    def cell(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


@cache
def _field(sep: str) -> re.Pattern[str]:
    inside = r'"((?:[^"]++|"")*+)"'
    if sep == SPACES:
        return re.compile(rf"[ \t]*+(?:{inside}(?=\s)|([^ \t\n]*+))[ \t]*+(\n?)")
    return re.compile(rf"(?: *+{inside} *+|([^{re.escape(sep)}\n]*+))(?:{re.escape(sep)}|(\n))")


def split_rows(text: str, sep: str) -> Iterator[Row]:
    """The records of some whole lines, forgivingly: a quote that encloses no field is plain text."""
    field, start, line = _field(sep), 0, 0
    while (end := text.find("\n", start) + 1) > 0:
        quoted: list[int] = []
        if text.find('"', start, end) < 0:
            cells = re.split(r"[ \t]+", text[start:end].strip()) if sep == SPACES else text[start:end].split(sep)
        else:
            cells = list[str]()
            for match in field.finditer(text, start):
                if match[1] is not None:
                    quoted.append(len(cells))
                cells.append(match[2] if match[1] is None else match[1].replace('""', '"'))
                if match[3]:
                    end = match.end()
                    break
        row = Row([cell.strip() for cell in cells], frozenset(quoted), line, line + text.count("\n", start, end))
        yield row
        start, line = end, row.end
