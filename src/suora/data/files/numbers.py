"""A column of numbers: its decimal mark, thousands marks and missing values."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice

import polars as pl

from suora.data.batch import Numbers
from suora.data.columns import from_polars
from suora.data.files.cells import NUMBER, SYMBOL, THOUSANDS, is_mark, is_number, without_symbol
from suora.data.files.description import option
from suora.data.files.origin import Locate, Origin
from suora.errors import Caution

_AMBIGUOUS = re.compile(r"[+\-−–]?[1-9][0-9]{0,2}[.,][0-9]{3}")
# No thousands mark comes before an exponent, so a point there is a decimal point under either convention.
_EXPONENT = r"[+\-]?[0-9]*\.[0-9]*[eE][+\-]?[0-9]+"
_DATE_NAME = re.compile(r"(?<![a-z])(date|datetime|datum|day|timestamp)(?![a-z])", re.IGNORECASE)
_SERIAL = re.compile(r"[34][0-9]{4}([.,][0-9]+)?")  # from 1982 to 2036
_MARKS_KEPT = 8
_SPELLINGS = str.maketrans({"−": "-", "–": "-"})


def marks_shown(cells: Iterable[str]) -> list[str]:
    """The decimal marks under which alone some cell is a number, the commonest first."""
    votes: Counter[str] = Counter()
    for cell in map(without_symbol, cells):
        readings = [mark for mark, pattern in NUMBER.items() if pattern.fullmatch(cell)]
        if len(readings) == 1 and not re.fullmatch(_EXPONENT, cell):
            votes[readings[0]] += 1
    return [mark for mark, _ in votes.most_common()]


def without_marks(origin: Origin, texts: pl.Series) -> pl.Series:
    """Cells without their outer spaces, and null where they mark a missing value."""
    texts = texts.str.strip_chars()
    suspects = texts.filter(texts.str.contains("(?i)^([^0-9]*$|#|Err)")).unique()
    marks = [*filter(is_mark, suspects), *(origin.table.options.missing or ())]
    return texts.replace(list(dict.fromkeys(marks)), None) if marks else texts


class NumberColumn:
    """Reads numbers. While its cells are plain, `dtype` lets Polars parse them straight from the bytes."""

    def __init__(self, origin: Origin) -> None:
        self._origin, sample = origin, list(filter(is_number, dict.fromkeys(origin.sample)))
        self.decimal = origin.table.options.decimal or next(iter(marks_shown(sample)), None)
        # The marks of missing values that have been met so far.
        self.marks = set(islice(filter(is_mark, sorted(set(origin.sample) - {""})), _MARKS_KEPT))
        self._whole = not any(re.search("[.,eE]", cell) for cell in sample)
        symbols = {"".join(SYMBOL.findall(cell)) for cell in sample}
        self._symbol = symbols.pop() if len(symbols) == 1 else ""
        self._plain = True
        if self._symbol:
            origin.table.note(f"Column {origin.name} was read without its {self._symbol} signs.")
        if _DATE_NAME.search(origin.name) and sample and all(map(_SERIAL.fullmatch, sample)):
            origin.table.note(
                Caution(
                    f"Column {origin.name} looks like a spreadsheet's serial dates, which count days from 1899-12-30. "
                    "It was read as plain numbers. To count from 1970, format the cells as dates and save again."
                )
            )

    @property
    def dtype(self) -> type[pl.DataType]:
        if self._plain and (self._whole or self.decimal):
            return pl.Int64 if self._whole else pl.Float64
        return pl.String

    def read(self, cells: pl.Series, locate: Locate) -> Numbers:
        numbers = self._parse(cells, locate) if cells.dtype == pl.String else cells
        if codes := [code for code in map(self.value, self._origin.table.options.missing or ()) if code is not None]:
            numbers = numbers.set(numbers.cast(pl.Float64).is_in(codes).fill_null(False), None)
        column = from_polars(numbers)
        assert isinstance(column, Numbers)
        return column

    def value(self, cell: str) -> float | None:
        """The number in one cell, if it has one."""
        cell = without_symbol(cell)
        for mark in self.decimal or ".,":
            if NUMBER[mark].fullmatch(cell):
                return float(re.sub(THOUSANDS[mark], "", cell).translate(_SPELLINGS).replace(",", "."))
        return float(cell) if re.fullmatch(_EXPONENT, cell) else None

    def _parse(self, texts: pl.Series, locate: Locate) -> pl.Series:
        self.decimal = self.decimal or self._find_decimal(texts, locate)
        plain = texts
        if self.decimal == ",":
            # A point would be a thousands mark: spoiling it sends the cell down the careful route.
            plain = texts.str.replace(".", "_", literal=True).str.replace(",", ".", literal=True)
        numbers = plain.cast(pl.Int64 if self._whole else pl.Float64, strict=False)
        if numbers.null_count() == texts.null_count():
            return numbers
        rows = (numbers.is_null() & texts.is_not_null()).arg_true()
        cleaned = self._clean(without_marks(self._origin, texts.gather(rows)))
        mended = cleaned.cast(numbers.dtype, strict=False)
        if mended.null_count() == cleaned.null_count():
            self.marks.update(texts.gather(rows).filter(cleaned.is_null()).unique().head(_MARKS_KEPT))
            self._plain &= mended.null_count() == len(mended) and len(self.marks) < _MARKS_KEPT
            return numbers.scatter(rows, mended)
        if self._whole:
            self._whole = False
            return self._parse(texts, locate)
        row = rows.filter(mended.is_null() & cleaned.is_not_null())[0]
        raise self._origin.error(texts[row].strip(), locate(row), self._advice(texts[row].strip()))

    def _clean(self, texts: pl.Series) -> pl.Series:
        """Numbers in the plain spelling. What is no number stays none."""
        mark, cell = self.decimal or ".", pl.first()
        if self._symbol:
            cell = cell.str.replace(self._symbol, "", literal=True).str.strip_chars()
        plain = cell.str.replace_all(THOUSANDS[mark], "").str.replace_many([",", "−", "–"], [".", "-", "-"])
        spoilt = pl.when(cell.str.contains(f"^(?:{_EXPONENT}|[^0-9]*)$")).then(cell).otherwise("_" + cell)
        cleaned = pl.when(cell.str.contains(f"^(?:{NUMBER[mark].pattern})$")).then(plain).otherwise(spoilt)
        return texts.to_frame().select(cleaned).to_series()

    def _advice(self, cell: str) -> str:
        other = "." if self.decimal == "," else ","
        if NUMBER[other].fullmatch(cell):
            return (
                f"but its decimal mark is {self.decimal or '.'!r}. "
                f"Correct the value, or name the mark: {option('decimal', other)}."
            )
        if re.fullmatch(r"\([\d.,]+\)|[\d.,]+-", cell):
            return "where a number is needed. Write a negative number with its minus sign first."
        return (
            f"where a number is needed. Correct the value, or mark it as missing: {option('missing', cell[:40])}. "
            "If the column holds categories, write C() around it."
        )

    def _find_decimal(self, texts: pl.Series, locate: Locate) -> str | None:
        """The decimal mark, by the column's own cells, else by its neighbours'; None while no cell needs one."""
        rows = texts.str.contains("[0-9][.,]|[.,][0-9]").arg_true()
        marked = texts.gather(rows).str.strip_chars()
        doubtful = marked.str.contains(rf"^\D*?{_AMBIGUOUS.pattern}\D*$")
        if marks := marks_shown(marked.filter(~doubtful).head(200)):
            return marks[0]
        if not doubtful.any():
            return "." if len(marked) and marked.str.contains(_EXPONENT).all() and not self._whole else None
        row, table = rows.filter(doubtful)[0], self._origin.table
        cell, layout = texts[row].strip(), table.layout
        others = set(table.decimal_marks)
        has_integers = any(re.fullmatch(r"-?[1-9]\d*", other) for other in self._origin.sample)
        usual = layout.sep == "," or (layout.sep != ";" and not has_integers)
        if "." in cell and ("." in others or (usual and not others)) and (usual or len(others) == 1):
            return "."
        for more in self._origin.texts():
            telling = more.filter(more.str.contains("[.,]") & ~more.str.contains(f"^{_AMBIGUOUS.pattern}$"))
            if marks := marks_shown(telling.head(200)):
                return marks[0]
        if len(others) == 1 and (layout.sep != "," or ("," in cell)):
            mark = others.pop()
            if mark not in cell:
                table.note(f"In column {self._origin.name}, {cell} was read as {cell.translate({44: '', 46: ''})}.")
            return mark
        raise self._origin.error(
            cell,
            locate(row),
            "which is ambiguous: the mark could set off decimals or thousands. "
            f"Name the decimal mark: {option('decimal', ',')} (or '.').",
        )
