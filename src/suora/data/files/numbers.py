"""A column of numbers: its decimal mark, thousands marks, sign and missing values."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from itertools import islice

import polars as pl

from suora.data.batch import Numbers
from suora.data.columns import from_polars
from suora.data.files.cells import NUMBER, SYMBOL, THOUSANDS, is_mark, is_number, without_symbol
from suora.data.files.conventions import Evidence, Locate, Origin
from suora.data.files.description import option
from suora.errors import Caution

# No thousands mark comes before an exponent, so a point there is a decimal point under either convention.
_EXPONENT = r"[+\-]?[0-9]*\.[0-9]*[eE][+\-]?[0-9]+"
_DATE_NAME = re.compile(r"(?<![a-z])(date|datetime|datum|day|timestamp)(?![a-z])", re.IGNORECASE)
_SERIAL = re.compile(r"[34][0-9]{4}([.,][0-9]+)?")  # from 1982 to 2036
_MARKS_KEPT = 8
_MINUSES = str.maketrans({"−": "-", "–": "-"})
_OTHER = {".": ",", ",": "."}

# What the digits of a cell can show. A mark itself stands for the proof that it is the decimal mark.
_FACTS = {"whole": "[1-9][0-9]*", "grouped": "[0-9]+[.,][0-9]+[.,][0-9.,]*"}
for _mark, _other in _OTHER.items():
    _FACTS[f"{_mark} or thousands"] = f"[1-9][0-9]{{0,2}}[{_mark}][0-9]{{3}}"
    _FACTS[f"{_mark} and three digits"] = f"[0-9]*[{_mark}][0-9]{{3}}"
    _FACTS[_mark] = (
        f"[0-9]+[{_mark}][0-9]{{0,2}}|[{_mark}][0-9]+|[0-9]+[{_mark}][0-9]{{4,}}|(0[0-9]*|[0-9]{{4,}})[{_mark}][0-9]{{3}}"
        f"|[0-9]+({THOUSANDS[_mark]}[0-9]{{2,3}})+[{_mark}][0-9]*|[0-9]+([{_other}][0-9]{{2,3}})+[{_other}][0-9]{{3}}"
    )
_FACTS[","] += "|[0-9]*,[0-9]*[eE][+−-]?[0-9]+"
_SHOWS = {fact: re.compile(f"^[ +−–$€£¥₹-]*(?:{digits})[ \u00a0\u202f$€£¥₹%]*$") for fact, digits in _FACTS.items()}


def _witness(cells: pl.Series, locate: Locate) -> Evidence:
    return Evidence.of({fact: cells.str.contains(shows.pattern) for fact, shows in _SHOWS.items()}, cells, locate)


def _has_proof(evidence: Evidence) -> bool:
    return "." in evidence or "," in evidence


def _has_point_or_proof(evidence: Evidence) -> bool:
    return ". or thousands" in evidence or _has_proof(evidence)


def _has_grouping(evidence: Evidence) -> bool:
    return "grouped" in evidence


def proved_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that most of a few cells prove."""
    votes = Counter(mark for cell in cells for mark in _OTHER if _SHOWS[mark].match(cell))
    return max(votes, key=votes.__getitem__, default=None)


def number_in(cell: str, decimal: str | None) -> Decimal | None:
    """The number in one cell, with the digits that it is printed to."""
    cell = without_symbol(cell)
    with suppress(ArithmeticError):
        for mark in decimal or ".,":
            if NUMBER[mark].fullmatch(cell):
                return Decimal(re.sub(THOUSANDS[mark], "", cell).translate(_MINUSES).replace(",", "."))
        return Decimal(cell) if re.fullmatch(_EXPONENT, cell) else None
    return None


def without_marks(origin: Origin, texts: pl.Series) -> pl.Series:
    """Cells without their outer spaces, and null where they mark a missing value."""
    texts = texts.str.strip_chars()
    suspects = texts.filter(texts.str.contains("(?i)^([^0-9]*$|#|Err)")).unique()
    marks = [*filter(is_mark, suspects), *(origin.missing or ())]
    return texts.replace(list(dict.fromkeys(marks)), None) if marks else texts


class NumberColumn:
    """Reads numbers. While its cells are plain, `dtype` lets Polars parse them straight from the bytes."""

    def __init__(self, origin: Origin) -> None:
        self._origin, given = origin, origin.table.options.decimal
        sample = [
            cell for cell in dict.fromkeys(origin.sample) if is_number(cell) and cell not in (origin.missing or ())
        ]
        self.decimal, self._groups_thousands = given or proved_mark(sample), bool(given)
        self._is_presumed = self._has_read = False  # a presumed point stands until a cell speaks against it
        if not self.decimal and any(_SHOWS[". or thousands"].match(cell) for cell in sample):
            self.decimal = self._find_decimal(may_presume=not origin.table.is_short)
        # The marks of missing values that have been met so far.
        self.marks = set(islice(filter(is_mark, sorted(set(origin.sample) - {""})), _MARKS_KEPT))
        self._whole = not any(re.search("[.,eE]", cell) for cell in sample)
        signs = Counter("".join(SYMBOL.findall(cell)) for cell in sample if re.search("[1-9]", cell))
        self._sign: str | None = None
        if signs:
            self._take_sign(signs.most_common(1)[0][0])
        self._plain = self._sign == ""
        if _DATE_NAME.search(origin.name) and sample and all(map(_SERIAL.fullmatch, sample)):
            origin.table.note(
                Caution(
                    f"Column {origin.name} looks like a spreadsheet's serial dates, which count days from 1899-12-30. "
                    "It was read as plain numbers. To count from 1970, format the cells as dates and save again."
                )
            )

    @property
    def dtype(self) -> type[pl.DataType]:
        if self._plain and (self._whole or self.decimal) and not self._is_presumed:
            return pl.Int64 if self._whole else pl.Float64
        return pl.String

    def read(self, cells: pl.Series, locate: Locate) -> Numbers:
        numbers = self._parse(self._unsigned(cells, locate), cells, locate) if cells.dtype == pl.String else cells
        codes = [
            number_in(mark, None if re.fullmatch(r"-?\d+\.\d\d?", mark) else self.decimal)
            for mark in self._origin.missing or ()
        ]
        if known := [float(code) for code in codes if code is not None]:
            numbers = numbers.set(numbers.cast(pl.Float64).is_in(known).fill_null(False), None)
        self._origin.settle(decimal=self.decimal)
        self._has_read = True
        column = from_polars(numbers)
        assert isinstance(column, Numbers)
        return column

    def _take_sign(self, sign: str) -> None:
        """A bare number in new data may be in the fit's own unit, but one with another sign is not."""
        origin, self._sign = self._origin, sign
        if sign and origin.remembered.sign and sign != origin.remembered.sign:
            finding = f"{sign} signs in {origin.table.file.name}, but had {origin.remembered.sign} signs in the fit"
            raise origin.doubt(finding, "Convert the values")
        origin.settle(sign=sign)
        if sign:
            origin.table.note(f"Column {origin.name} was read without its {sign} signs.")

    def _unsigned(self, texts: pl.Series, locate: Locate) -> pl.Series:
        """Without the currency or percent sign, which every number but zero must have if any does."""
        if self._sign is None and len(
            filled := without_marks(self._origin, texts.filter(texts.str.contains("[1-9]"))).drop_nulls()
        ):
            self._take_sign("".join(SYMBOL.findall(filled[0])))
            self._plain = not self._sign
        if not self._sign:
            return texts
        lacking = (~texts.str.contains(self._sign, literal=True)).arg_true()
        if len(lacking) and len(
            bare := lacking.filter(without_marks(self._origin, texts.gather(lacking)).str.contains("[1-9]"))
        ):
            problem = f"but its other numbers have the sign {self._sign}. Write them all in one unit."
            raise self._origin.error(texts, bare[0], locate, problem)
        return texts.str.replace(self._sign, "", literal=True)

    def _parse(self, texts: pl.Series, written: pl.Series, locate: Locate) -> pl.Series:
        if not self.decimal and texts.str.contains(r"^[^eE]*([0-9][.,]|[.,][0-9])[^eE]*$|,[0-9]*[eE]").any():
            self.decimal = self._find_decimal()
        if self._is_presumed:
            self._confirm_point(texts)
        plain = texts
        if self.decimal == ",":
            # A point would be a thousands mark: spoiling it sends the cell down the careful route.
            plain = texts.str.replace(".", "_", literal=True).str.replace(",", ".", literal=True)
        numbers = plain.cast(pl.Int64 if self._whole else pl.Float64, strict=False)
        if numbers.null_count() == texts.null_count():
            return numbers
        rows = (numbers.is_null() & texts.is_not_null()).arg_true()
        unusual = without_marks(self._origin, texts.gather(rows))
        cleaned = self._clean(unusual)
        mended = cleaned.cast(numbers.dtype, strict=False)
        if mended.null_count() == cleaned.null_count():
            self._require_grouping(unusual)
            self.marks.update(texts.gather(rows).filter(cleaned.is_null()).unique().head(_MARKS_KEPT))
            self._plain &= mended.null_count() == len(mended) and len(self.marks) < _MARKS_KEPT
            return numbers.scatter(rows, mended)
        if self._whole:
            self._whole = False
            return self._parse(texts, written, locate)
        row = rows.filter(mended.is_null() & cleaned.is_not_null())[0]
        raise self._origin.error(written, row, locate, self._advice(texts[row].strip()))

    def _clean(self, texts: pl.Series) -> pl.Series:
        """Numbers in the plain spelling. What is no number stays none."""
        mark, cell = self.decimal or ".", pl.first()
        plain = cell.str.replace_all(THOUSANDS[mark], "").str.replace_many([",", "−", "–"], [".", "-", "-"])
        spoilt = pl.when(cell.str.contains(f"^(?:{_EXPONENT}|[^0-9]*)$")).then(cell).otherwise("_" + cell)
        cleaned = pl.when(cell.str.contains(f"^(?:{NUMBER[mark].pattern})$")).then(plain).otherwise(spoilt)
        return texts.to_frame().select(cleaned).to_series()

    def _advice(self, cell: str) -> str:
        other = _OTHER[self.decimal or "."]
        if NUMBER[other].fullmatch(cell):
            return (
                f"but its decimal mark is {_OTHER[other]!r}. "
                f"Correct the value, or name the mark: {option('decimal', other)}."
            )
        if SYMBOL.search(cell) and is_number(cell):
            return "but its other numbers have no such sign. Write them all in one unit."
        if re.fullmatch(r"\([\d.,]+\)|[\d.,]+-", cell):
            return "where a number is needed. Write a negative number with its minus sign first."
        return (
            f"where a number is needed. Correct the value, or mark it as missing: {option('missing', cell[:40])}. "
            "If the column holds categories, write C() around it."
        )

    def _find_decimal(self, may_presume: bool = False) -> str | None:
        """By the column's own cells, else by the fit's, else by its neighbours' or custom; None if none needs one."""
        origin, layout = self._origin, self._origin.table.layout
        advice = f"Name the decimal mark: {option('decimal', ',')} (or '.')"
        neighbours, remembered = origin.table.decimal_marks, origin.remembered.decimal
        # Where a point is usual it needs no proof, since a cell that speaks against it cannot be read.
        is_usual = (layout.sep == "," and neighbours != {","}) or neighbours == {"."}
        is_customary = not (layout.sep in ",;" or neighbours)  # unless the column has bare integers too
        is_hasty = (is_usual or (is_customary and may_presume)) and remembered != ","
        is_enough = _has_point_or_proof if is_hasty else _has_proof
        mark, evidence = origin.proved(list(_OTHER), _witness, is_enough, advice)
        if mark or not (doubtful := evidence.among([". or thousands", ", or thousands"])):
            return mark
        has_point = ". or thousands" in doubtful
        if is_hasty and not is_usual and "whole" in evidence:
            return self._find_decimal()
        if has_point and (is_usual or (is_customary and "whole" not in evidence)):
            mark, self._is_presumed = ".", is_hasty and not is_usual
        elif len(neighbours) == 1 and not (has_point and layout.sep == ","):
            (mark,) = neighbours
        # One column has no separator to speak for it, and custom counts for nothing beside what the fit has seen.
        if remembered and (mark in (None, remembered) or layout.width == 1 or not (neighbours or layout.sep == ",")):
            return remembered
        if mark is None or remembered:
            finding = (
                f"{evidence.firsts[doubtful[0]]}, which is ambiguous: the mark could set off decimals or thousands"
            )
            raise origin.doubt(finding, advice)
        if thousands := evidence.firsts.get(f"{_OTHER[mark]} or thousands"):
            origin.table.note(f"In column {origin.name}, {thousands} was read as thousands.")
        return mark

    def _confirm_point(self, texts: pl.Series) -> None:
        """Any cell but those like 1.234 calls for the evidence of the whole column."""
        if without_marks(self._origin, texts.filter(~texts.str.contains(r"^-?[1-9][0-9]?[0-9]?\.[0-9]{3}$"))).count():
            self._is_presumed, self.decimal = False, self._find_decimal()
            if self.decimal != "." and self._has_read:
                proof = self._origin.survey(_witness, _has_proof, whole=True).firsts[","]
                raise self._origin.doubt(
                    f"{proof}, far below cells that seemed to have a decimal point",
                    f"Name the decimal mark: {option('decimal', ',')}",
                )

    def _require_grouping(self, texts: pl.Series) -> None:
        """1,297 beside 0.500 may have the other decimal mark, unless some cell has thousands marks for certain."""
        if self._groups_thousands or not self.decimal:
            return
        thousands, decimals = f"{_OTHER[self.decimal]} or thousands", f"{self.decimal} and three digits"
        if texts.str.contains(_SHOWS[thousands].pattern).any():
            self._groups_thousands, evidence = True, self._origin.survey(_witness, _has_grouping)
            if "grouped" not in evidence:
                evidence += self._origin.survey(_witness, _has_grouping, whole=True)
            if "grouped" not in evidence and decimals in evidence and thousands in evidence:
                raise self._origin.doubt(
                    f"{evidence.firsts[decimals]} and {evidence.firsts[thousands]}, so its decimal mark may change",
                    f"Write them alike or, if the second is in thousands, say so: {option('decimal', self.decimal)}",
                )
