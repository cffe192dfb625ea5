"""A workbook's sheets as CSV, so that one set of rules reads both."""

import re
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import fastexcel
import polars as pl

from suora.data.batch import loose
from suora.data.files.description import File, ReadOptions, unreadable
from suora.errors import SuoraError
from suora.wording import listed, shown

CELL_LIMIT = 100_000_000


def sheets_as_csv(file: File, options: ReadOptions) -> Iterator[tuple[str, bytes]]:
    """The name and text of the chosen sheet, or of each that has cells. Row N of a sheet is line N."""
    try:
        _require_size(file)
        book = fastexcel.read_excel(file.path)
        for name in _chosen(book.sheet_names, options.sheet, file):
            cells = _cells(file, name, options)
            if cells.height:
                yield name, cells.write_csv(include_header=False).encode()
    except (fastexcel.FastExcelError, zipfile.BadZipFile, OSError) as error:
        raise unreadable(f"{file.name} as a workbook", error) from None


def _require_size(file: File) -> None:
    """A sheet is loaded as a full grid, however few of its cells are filled."""
    if not zipfile.is_zipfile(file.path):
        return
    with zipfile.ZipFile(file.path) as archive:
        for part in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
            with archive.open(part) as sheet:
                extent = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', sheet.read(4096))
            columns = sum((letter - 64) * 26**at for at, letter in enumerate(extent[1][::-1])) if extent else 0
            if extent and columns * int(extent[2]) > CELL_LIMIT:
                raise SuoraError(
                    f"A sheet of {file.name} reaches to cell {(extent[1] + extent[2]).decode()}, past the limit of "
                    f"{CELL_LIMIT:,} cells. Delete the stray cells, or save the table as CSV."
                )


def _chosen(names: list[str], sheet: str | int | None, file: File) -> list[str]:
    if sheet is None:
        return names
    if str(sheet).isdecimal() and sheet not in names and int(sheet) < len(names):
        return [names[int(sheet)]]
    matches = [name for name in names if name == sheet] or [name for name in names if loose(name) == loose(str(sheet))]
    if not matches:
        raise SuoraError(f"There is no sheet {shown(sheet)} in {file.name}. Its sheets are {listed(names)}.")
    return matches[:1]


def _cells(file: File, name: str, options: ReadOptions) -> pl.DataFrame:
    """Every cell as text that keeps a number's every digit."""

    def load(dtype: str) -> pl.DataFrame:
        book: Any = fastexcel.read_excel(file.path)
        frame: pl.DataFrame = book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype).to_polars()
        return frame

    with ThreadPoolExecutor(2) as pool:
        texts, numbers = pool.map(load, ("string", "float"))
    if texts.is_empty():
        return texts
    # Beside typed decimal commas, a stored 1.234 must not pass for thousands. Only stored numbers load as booleans.
    has_commas = options.decimal == "," or any(column.str.contains(r"^\W*[\d. ]+,\d+\W*$").any() for column in texts)
    stored = load("boolean") if has_commas else None
    return pl.DataFrame(
        _column(text, numbers[text.name], None if stored is None else stored[text.name]) for text in texts
    )


def _column(texts: pl.Series, numbers: pl.Series, stored: pl.Series | None) -> pl.Series:
    # The library's own text for a number has nine decimals at most.
    rounded = (texts.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    texts = numbers.cast(pl.String).zip_with(rounded, texts)
    if stored is not None:
        texts = (texts + "e0").zip_with(
            (stored.is_not_null() & texts.str.contains(r"^-?\d+\.\d+$")).fill_null(False), texts
        )
    return texts.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1").str.replace_all(r"\r\n|[\r\n]", " ")
