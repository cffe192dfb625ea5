"""Rows at the edges of a table that are no data: units, footnotes and totals."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from suora.data.files.cells import Row, as_date, is_mark, is_number, is_value
from suora.data.files.layout import Layout

_RULE = re.compile(r"[:+]?[-=_─]{2}[-=_─+| ]*:?|```\w*")
_NOTE = re.compile(r"(?i)(sources?|notes?|footnotes?|quelle|fuente|fonte|lähde|källa) ?:|©|copyright\b.")
_TOTAL = re.compile(
    r"(?i)\W*(grand |sub)?(totals?|totale|totaal|totalt|sum|summ[ae]|suma|soma|gesamt\w*|insgesamt|yhteensä|razem"
    r"|итого|всего|合計|合计|总计)(\W*|\W+(all|result|general|général|of .*|\(.*\))\W*)"
)
_SUMMARY = re.compile(r"(?i)\W*(total\b.*|all|overall|mean|average|avg|median)\W*")


def without_units(layout: Layout) -> tuple[Layout, list[Row]]:
    """The layout past any ruled lines and rows of units below the header, and those rows of units."""
    units = []
    for row in layout.rows[:-1][:3]:
        below = replace(layout, rows=layout.rows[1:], body_line=row.end + 1)
        if not _is_rule(row):
            if not _is_units(row, below):
                break
            units.append(row)
        layout = below
    return layout, units


def _is_rule(row: Row) -> bool:
    return all(_RULE.fullmatch(cell) for cell in row.cells if cell)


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


def footnotes(backwards: Iterable[Row], layout: Layout) -> int:
    """How many of a file's last records, given last first, stand below the table."""
    tail: list[Row] = []
    for row in backwards:
        is_whole = len(row.cells) >= layout.named_width and row.filled >= (2 if layout.named_width > 1 else 1)
        has_values = _has_values(row, layout) or not any(map(layout.is_numeric, range(layout.width)))
        if is_whole and has_values and not _is_note(row, layout, after_gap=False):
            # A row of means may be data, unless it stands below the totals.
            word = summary_word(row, layout)
            if not word or any(word in other.cells for other in tail):
                break
            if _TOTAL.fullmatch(word):
                if filled := [at for at, other in enumerate(tail) if other.filled]:
                    return filled[-1] + 1
                break
        tail.append(row)
    tail.reverse()
    for at, row in enumerate(tail):
        if row.filled and _is_note(row, layout, after_gap=at > 0 and not tail[at - 1].filled):
            return len(tail) - at
    return 0


def _has_values(row: Row, layout: Layout) -> bool:
    return any(
        cell and (is_value(cell) or is_mark(cell)) and layout.is_numeric(at) for at, cell in enumerate(row.cells)
    )


def _is_note(row: Row, layout: Layout, *, after_gap: bool) -> bool:
    """Whether a row is prose. One that may be data, cut short or mistyped, stays to raise its error."""
    at, first = next((at, cell) for at, cell in enumerate(row.cells) if cell)
    if (_NOTE.match(first) and _is_new(first, at, layout)) or _is_rule(row):
        return True
    text = " ".join(row.cells).strip()
    if len(re.findall(r"[^\W\d]", text)) < 3 or is_value(first) or (is_mark(first) and first not in ("*", "**")):
        return False
    is_sentence, is_misfit = len(first.split()) > 1, len(row.cells) != layout.width
    if _has_values(row, layout) and not is_mark(first):
        return layout.is_numeric(at) and is_sentence and (after_gap or is_misfit or ":" in first)
    if layout.is_numeric(at):
        return (is_sentence or is_misfit or after_gap or row.filled == 1 < layout.width) and not _is_data(row, layout)
    if after_gap or (first[0] in "#*†" and row.filled == 1):
        return True
    labels = layout.cells(at)
    words = len(text.split()) + (is_sentence and not any(" " in label for label in labels))
    return is_misfit and words > 2 and not any(label.startswith(first) for label in labels)


def _is_data(row: Row, layout: Layout) -> bool:
    return is_mark(row.cells[0]) and len(row.cells) == layout.width and (row.filled > 1 or layout.width == 1)


class Totals:
    """The running sums of a table's number columns, by which a last row shows itself to be their total."""

    def __init__(self) -> None:
        self._sums: dict[int, float] = {}
        self._rows = 0

    def add(self, columns: Mapping[int, NDArray[np.number]], n_rows: int) -> None:
        self._rows += n_rows
        with np.errstate(all="ignore"):
            for position, values in columns.items():
                total = float(values.sum(dtype=np.float64))
                total = float(np.nansum(values)) if math.isnan(total) else total
                self._sums[position] = self._sums.get(position, 0.0) + total

    def closed_by(self, row: Row, values: Mapping[int, float], layout: Layout) -> bool:
        """Whether `row`, which has these values in the summed columns, is a row of totals."""
        named = [at for at, cell in enumerate(row.cells) if _TOTAL.fullmatch(cell) and _is_new(cell, at, layout)]
        if any(map(layout.is_numeric, named)) or (named and not values):
            return True
        # Totals are often summed before their parts are rounded.
        close = [math.isclose(value, self._sums.get(at, 0), rel_tol=5e-3) for at, value in values.items()]
        if named or summary_word(row, layout):
            return self._rows > 1 and any(close)
        exact = sum(
            value != 0
            and math.isclose(value, self._sums.get(at, 0), rel_tol=1e-5)
            and _is_new(row.cells[at], at, layout)
            for at, value in values.items()
        )
        if any(not cell and _is_new(cell, at, layout) for at, cell in enumerate(row.cells[: layout.named_width])):
            return self._rows > (2 if exact > 1 else 4) and exact >= max(1, len(values) - 1)
        # With no word and no gap to show for it, chance must be ruled out: 0, 1, 2, 3 ends in its own total.
        return self._rows > 3 and exact == len(values) > 1

    def opened_by(self, first: Mapping[int, float], last: Mapping[int, float]) -> bool:
        """Whether the first row, which is in the sums, totals the rest, of which only the last is not yet."""
        rest = {at: self._sums.get(at, 0) - value + last.get(at, 0) for at, value in first.items()}
        return self._rows > 1 and any(math.isclose(first[at], rest[at], rel_tol=5e-3) for at in first)


def _is_new(cell: str, position: int, layout: Layout) -> bool:
    """Whether no other row of the sample, which may reach to the last row, has this cell."""
    return layout.cells(position).count(cell) <= 1


def summary_word(row: Row, layout: Layout) -> str | None:
    """The cell that makes a row look like a summary of the others."""
    words = (
        cell
        for at, cell in enumerate(row.cells)
        if (_TOTAL.fullmatch(cell) or _SUMMARY.fullmatch(cell)) and _is_new(cell, at, layout)
    )
    return next(words, None)
