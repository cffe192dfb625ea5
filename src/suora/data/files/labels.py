"""A column of categories, or of true and false."""

import re

import numpy as np
import polars as pl

from suora.data.batch import Labels, Numbers, label_text, tidy
from suora.data.columns import factorize_polars, merged_labels
from suora.data.files.cells import DOUBTFUL_MARK, SHEET_ERROR, Kind, is_mark, is_number, kind_of
from suora.data.files.description import option
from suora.data.files.numbers import marks_shown, without_marks
from suora.data.files.origin import Locate, Origin
from suora.errors import Caution
from suora.wording import shown

_FRACTION = re.compile(r"-?(0|[1-9][0-9]{0,14})?([.,])[0-9]*(e0)?")
_PLAIN_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_REMEMBERED = 100_000


def keep_quoted_na(data: bytes, sep: str) -> bytes:
    """Polars drops quotes, so a space, which no level keeps, tells "NA" from a bare NA."""
    if b'"' not in data or b'"NA"' not in data:
        return data
    other = b"[^" + re.escape(sep.encode()) + b"\n]"
    return re.sub(b'"NA"(?<!' + other + b'"NA")(?!' + other + b")", b'"NA "', data)


class LabelColumn:
    """Reads categories: text, or whatever a formula has put in C()."""

    dtype = pl.String

    def __init__(self, origin: Origin, kind: Kind | None, *, asked: bool) -> None:
        self._origin, self._kind, self._asked = origin, kind or "text", asked
        self._levels: dict[str, str | None] = {}
        self._decimal = origin.table.options.decimal or "."
        if kind == "number" and not origin.table.options.decimal:
            self._decimal = next(iter(marks_shown(origin.sample)), ".")

    def read(self, cells: pl.Series, locate: Locate) -> Labels:
        codes, texts = factorize_polars(cells)
        if len(self._levels) > _REMEMBERED:
            self._levels.clear()
        self._levels.update({text: self._level(text) for text in texts if text not in self._levels})
        levels = [self._levels[text] for text in texts]
        if not self._asked and len(texts) > 20 and kind_of(filter(None, levels[:100])) == "number":
            cell = next((cell for cell in self._origin.sample if not is_mark(cell) and not is_number(cell)), "text")
            problem = "but numbers further down. Mark that text as missing, or write C() around the column."
            raise self._origin.error(cell, f"the first lines of {self._origin.table.file.name}", problem)
        numeric = self._kind == "number" and all(map(_PLAIN_NUMBER.fullmatch, filter(None, levels)))
        return merged_labels(codes, levels, numeric=numeric)

    def _level(self, text: str) -> str | None:
        """The level that a cell stands for, or None if it is missing."""
        level, marks = tidy(text.replace("\0", "")), self._origin.table.options.missing
        if not level or level in (marks or ()) or SHEET_ERROR.fullmatch(level):
            return None
        if self._kind == "text":
            doubtful = marks is None and DOUBTFUL_MARK.fullmatch(level)
            return None if doubtful and self._means_missing(level, bare=text == level) else level
        if is_mark(level):
            return None
        if self._kind == "boolean":
            return level.title()
        fraction = _FRACTION.fullmatch(level)
        if self._kind == "number" and fraction and (fraction[2] == self._decimal or fraction[3]) and is_number(level):
            return label_text(float(level.replace(",", ".")))
        return level

    def _means_missing(self, mark: str, *, bare: bool) -> bool:
        table, position = self._origin.table, self._origin.position
        rows = [row for row in table.layout.sample if not is_mark(row.cells[position])]
        among_quoted = bool(rows) and all(position in row.quoted for row in rows)
        if (bare and among_quoted and mark == "NA") or table.marks_numbers_with(mark):
            return True
        table.note(
            Caution(
                f"In column {self._origin.name}, {shown(mark)} was taken as a label, since no number column uses it "
                f"for a missing value. If it is one, say so: {option('missing', mark)}."
            )
        )
        return False


class BooleanColumn:
    """Reads true and false, in any letter case."""

    dtype = pl.String

    def __init__(self, origin: Origin) -> None:
        self._origin = origin

    def read(self, cells: pl.Series, locate: Locate) -> Numbers:
        texts = without_marks(self._origin, cells).str.to_lowercase()
        strays = (~texts.is_in(["true", "false"]) & texts.is_not_null()).arg_true()
        if len(strays):
            problem = "where true or false is needed. Correct the value, or write C() around the column."
            raise self._origin.error(cells[strays[0]], locate(strays[0]), problem)
        missing = texts.is_null().to_numpy()
        return Numbers(np.asarray((texts == "true").fill_null(False)), missing if missing.any() else None)
