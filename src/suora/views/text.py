"""What every view shares: numbers for reading, text that stays text, and tables as plain text or HTML."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

UNDEFINED = "n/a"

_LONGEST_WHOLE = 9  # digits; a larger number reads better with an exponent
_SMALLEST_P = 1e-4
_JOINERS = "\u200c\u200d"  # part of the spelling of Persian and of emoji


def number(value: float, digits: int = 6, trusted: float = 15) -> str:
    """`value` to `digits` significant digits, or to its whole part, but to no more than are `trusted` (at least 1)."""
    if math.isnan(value):
        return UNDEFINED
    most = int(max(1, min(trusted, 17)))
    if 1 <= abs(value) < 10 ** min(most, _LONGEST_WHOLE):
        digits = max(digits, len(f"{abs(value):.0f}"))
    return f"{value + 0.0:.{min(digits, most)}g}"  # adding 0.0 turns -0.0 into 0.0


def p_value(value: float, trusted: float = 15) -> str:
    return f"<{_SMALLEST_P:g}" if value < _SMALLEST_P else number(value, 3, trusted)


def p_phrase(value: float, trusted: float = 15) -> str:
    """Such as `p = 0.03` or `p < 0.0001`."""
    return f"p < {_SMALLEST_P:g}" if value < _SMALLEST_P else f"p = {p_value(value, trusted)}"


def sse_text(sse: float) -> str:
    """Two decimals at everyday sizes, so that two sums of squares read side by side."""
    return f"{sse:,.2f}" if 1 <= sse < 1e9 else number(sse, 4)


def count(value: float) -> str:
    """A number of rows or degrees of freedom, with thousands marks."""
    return f"{int(value):,}" if float(value).is_integer() else number(value, 4)


def plain(text: object) -> str:
    """One line that a terminal only displays: control and direction characters are written as escapes."""
    line = str(text)
    return line if line.isprintable() else "".join(map(_visible, line))


def _visible(character: str) -> str:
    harmless = character.isprintable() or character in _JOINERS or unicodedata.category(character) == "Zs"
    return character if harmless else ascii(character)[1:-1]


def html_text(text: object) -> str:
    """One line that a browser only displays."""
    return escape(plain(text))


def notebook_html(name: str, parts: Sequence[str]) -> str:
    """Pieces of HTML as one output. The last two classes stop notebooks from typesetting text between dollar signs."""
    return "\n".join((f'<div class="suora-{name} tex2jax_ignore mathjax_ignore">', *parts, "</div>"))


def width(text: str) -> int:
    """The terminal columns that a plain line takes."""
    if text.isascii():
        return len(text)
    spacing = (character for character in text if unicodedata.category(character) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing)


@dataclass(frozen=True)
class Grid:
    """A table for display. Cells are raw text: both renderings neutralise them.

    `align` has a character for each column: "<" left, ">" right, "." on the decimal point. Its last character
    serves all further columns. An empty `header` gives a table without one.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str = "<."

    def text(self) -> str:
        columns = [self._column(index) for index in range(len(self.header or (self.rows or [()])[0]))]
        return "\n".join("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))

    def html(self) -> str:
        """With its own padding and alignment, as the page that it lands on may have no styles."""
        head = f"<thead>{self._html_row(self.header, 'th', [0] * len(self.header))}</thead>\n" if self.header else ""
        gaps = [
            _gaps(column) if self._alignment(index) == "." else [0] * len(column)
            for index, column in enumerate(zip(*self.rows, strict=True))
        ]
        body = "\n".join(self._html_row(row, "td", own) for row, *own in zip(self.rows, *gaps, strict=True))
        return f'<table style="font-variant-numeric:tabular-nums">\n{head}<tbody>\n{body}\n</tbody>\n</table>'

    def _alignment(self, index: int) -> str:
        return self.align[min(index, len(self.align) - 1)]

    def _column(self, index: int) -> list[str]:
        alignment = self._alignment(index)
        cells = [plain(row[index]) for row in self.rows]
        if alignment == ".":
            cells = [cell + " " * gap for cell, gap in zip(cells, _gaps(cells), strict=True)]
        title = [plain(self.header[index])] if self.header else []
        size = max(map(width, title + cells))
        lines = [*title, "-" * size, *cells] if title else cells
        padded = ((line, " " * (size - width(line))) for line in lines)
        return [line + padding if alignment == "<" else padding + line for line, padding in padded]

    def _html_row(self, row: Sequence[str], tag: str, gaps: Sequence[int]) -> str:
        """Only in a font of one width do a point and an exponent take the room of as many digits."""
        cells = []
        for index, (cell, gap) in enumerate(zip(row, gaps, strict=True)):
            alignment = self._alignment(index)
            style = f"text-align:{'left' if alignment == '<' else 'right'};padding:.2em calc(.5em + {gap}ch) .2em .5em"
            if alignment == "." and tag == "td":
                style += ";font-family:ui-monospace,Menlo,Consolas,'Liberation Mono',monospace;white-space:nowrap"
            cells.append(f'<{tag} style="{style}">{html_text(cell)}</{tag}>')
        return f"<tr>{''.join(cells)}</tr>"


def _gaps(cells: Sequence[str]) -> list[int]:
    """The spaces after each cell with which their whole parts end together, once they are aligned right."""
    tails = [len(cell) - whole.end() if (whole := re.match(r"[<(+-]?-?[\d,]+", cell)) else None for cell in cells]
    longest = max((tail for tail in tails if tail is not None), default=0)
    return [0 if tail is None else longest - tail for tail in tails]
