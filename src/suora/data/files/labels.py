"""A column of categories, or of true and false."""

import re
from functools import cached_property

import numpy as np
import polars as pl

from suora.data.batch import Labels, Numbers, label_text, tidy
from suora.data.columns import factorize_polars, merged_labels
from suora.data.files.cells import DOUBTFUL_MARK, SHEET_ERROR, UNCALCULATED, Kind, is_mark, is_number, kind_of
from suora.data.files.conventions import Locate, Origin
from suora.data.files.description import option
from suora.data.files.numbers import number_in, proved_mark, without_marks
from suora.errors import Caution
from suora.wording import listed, shown

_FRACTION = re.compile(r"-?(0|[1-9][0-9]{0,14})?([.,])[0-9]*(e0)?")
_PLAIN_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_PADDED = re.compile(r".*[.,][0-9]*[1-9]0+")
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
        self._decimal = origin.table.options.decimal or proved_mark(origin.sample) or origin.remembered.decimal or "."
        self._codes = {number_in(mark, None) for mark in origin.missing or ()} - {None}

    def read(self, cells: pl.Series, locate: Locate) -> Labels:
        codes, texts = factorize_polars(cells)
        if UNCALCULATED in texts:
            raise self._origin.error(cells, (cells == UNCALCULATED).arg_true()[0], locate, "")
        if len(self._levels) > _REMEMBERED:
            self._levels.clear()
        self._levels.update({text: self._level(text) for text in texts if text not in self._levels})
        levels = [self._levels[text] for text in texts]
        if not self._asked and len(texts) > 20 and kind_of(filter(None, levels[:100])) == "number":
            cell = next((cell for cell in self._origin.sample if not is_mark(cell) and not is_number(cell)), "text")
            finding = f"{shown(cell)} on the first lines of {self._origin.table.file.name}, but numbers further down"
            raise self._origin.doubt(finding, "Mark that text as missing, or write C() around the column")
        if self._kind == "number":
            self._note_merged()
        numeric = self._kind == "number" and all(map(_PLAIN_NUMBER.fullmatch, filter(None, levels)))
        return merged_labels(codes, levels, numeric=numeric)

    def _note_merged(self) -> None:
        """Whole numbers are one level however they are spelt, but fractions may be the numbers of versions."""
        origin = self._origin
        firsts = origin.parts.surveys.setdefault((origin.key, "levels"), {})
        for text, level in self._levels.items() if len(firsts) < _REMEMBERED else ():
            spelling = tidy(text).replace(",", ".").removesuffix("e0")
            if level and (first := firsts.setdefault(level, spelling)) != spelling:
                if "." in level and origin.parts.surveys.get((origin.key, "spellings")) == []:
                    advice = "Spell them alike if they are one level, or else start every label with a letter"
                    raise origin.doubt(f"{shown(first)} and, later in {origin.table.file.name}, {shown(text)}", advice)
                origin.table.note(
                    firsts.setdefault(None, f"In column {origin.name}, {listed([first, spelling])} are one level.")
                )

    def _level(self, text: str) -> str | None:
        """The level that a cell stands for, or None if it is missing."""
        level, marks = tidy(text.replace("\0", "")), self._origin.missing
        if not level or level in (marks or ()) or SHEET_ERROR.fullmatch(level):
            return None
        if self._kind == "text":
            doubtful = marks is None and DOUBTFUL_MARK.fullmatch(level)
            return None if doubtful and self._means_missing(level, bare=text == level) else level
        if is_mark(level):
            return None
        if self._kind == "boolean":
            return level.title()
        if self._kind != "number":
            return level
        if self._codes and number_in(level, self._decimal) in self._codes:
            return None
        shortest, is_padded = self._shortest(level), bool(_PADDED.fullmatch(level))
        if "." in shortest and not is_padded:
            self._origin.settle(has_zeros=False)
        return level.replace(",", ".") if is_padded and shortest != level and self._keeps_zeros else shortest

    def _shortest(self, level: str) -> str:
        """A number as a frame would spell it."""
        fraction = _FRACTION.fullmatch(level)
        if fraction and (fraction[2] == self._decimal or fraction[3]) and is_number(level):
            return label_text(float(level.replace(",", ".")))
        return level

    @cached_property
    def _keeps_zeros(self) -> bool:
        """Whether the column has two spellings of one fraction, as versions 3.1 and 3.10 are."""
        origin = self._origin
        decimals = {len(cell) - cell.replace(",", ".").find(".") for cell in origin.sample if is_number(cell)}
        key = origin.key, "spellings"
        if len(decimals) == 1 and not origin.table.is_short:  # a fixed format, to which `_note_merged` holds the rest
            origin.parts.surveys.setdefault(key, [])
        if key not in origin.parts.surveys:
            blocks = (cells for part in origin.in_every_part() for cells, _ in part.table.texts(part.position))
            texts = pl.concat([cells.filter(cells.str.contains("[.,]")).unique() for cells in blocks]).unique().sort()
            spellings: dict[str, dict[str, None]] = {}
            for text in texts.str.strip_suffix("e0"):
                spellings.setdefault(self._shortest(text), {})[text.replace(",", ".")] = None
            origin.parts.surveys[key] = [
                list(each) for level, each in spellings.items() if len(each) > 1 and "." in level
            ]
        if alike := origin.parts.surveys[key]:
            origin.table.note(Caution(f"In column {origin.name}, {listed(alike[0])} are kept apart as labels."))
        elif origin.remembered.has_zeros is False and not origin.remembered.keeps_zeros:
            origin.table.note(
                Caution(f"In column {origin.name}, labels such as 3.10 were matched to the fit's as 3.1.")
            )
        origin.settle(has_zeros=True, keeps_zeros=bool(alike) or None)
        return bool(alike or origin.remembered.keeps_zeros)

    def _means_missing(self, mark: str, *, bare: bool) -> bool:
        table, position = self._origin.table, self._origin.position
        rows = [row for row in table.layout.sample if not is_mark(row.cell(position))]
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
            raise self._origin.error(cells, strays[0], locate, problem)
        missing = texts.is_null().to_numpy()
        return Numbers(np.asarray((texts == "true").fill_null(False)), missing if missing.any() else None)
