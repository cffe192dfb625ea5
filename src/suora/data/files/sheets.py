"""A workbook's sheets as CSV, so that one set of rules reads both.

The library that loads the cells knows nothing of merged cells or uncalculated formulas, takes durations for dates,
and fails on newer error values. So an xlsx file is mended first, in the XML that states these things.
"""

import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any, NamedTuple
from xml.etree import ElementTree

import fastexcel
import numpy as np
import polars as pl

from suora.data.batch import loose
from suora.data.files.cells import UNCALCULATED
from suora.data.files.description import File, ReadOptions, unreadable
from suora.errors import SuoraError
from suora.wording import listed, shown

CELL_LIMIT, BYTE_LIMIT = 100_000_000, 4 << 30
_TIME_FORMATS = {18, 19, 20, 21, 32, 33, 34, 35, 45, 46, 47}  # built in (ECMA-376, 18.8.30)
_NEWER_ERROR = re.compile(rb"(t=.e.[^>]*>(?:<f[^>]*/>|<f[^>]*>[^<]*</f>)?<v>)[^<]*")
_FORMULA = re.compile(rb'<c (r="\w+")([^>]*)><f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v ?/>|<v>([^<]*)</v>)?</c>')
_MERGED = re.compile(rb'<mergeCell ref="([A-Z]{1,3})(\d{1,9}):[A-Z]+(\d{1,9})"')
_DAMAGE = (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError, OSError, KeyError)


class Sheet(NamedTuple):
    name: str
    text: bytes  # row N is line N
    is_hidden: bool
    has_times: bool


def is_workbook(file: File) -> bool:
    """For a zip archive, which may also hold a text file. One that is damaged is judged by its name."""
    if not zipfile.is_zipfile(file.path):
        return not file.path.lower().endswith(".zip")
    with zipfile.ZipFile(file.path) as archive:
        return any(name.startswith("xl/") or name == "content.xml" for name in archive.namelist())


def sheets_as_csv(file: File, options: ReadOptions) -> Iterator[Sheet]:
    """The chosen sheet, or each that has cells."""
    try:
        book, merged, has_times = _mended(file)
        for name in _chosen(fastexcel.read_excel(book).sheet_names, options.sheet, file):
            cells, is_hidden = _cells(book, name, options, merged.get(name, []))
            if cells.height:
                yield Sheet(name, cells.write_csv(include_header=False).encode(), is_hidden, has_times)
    except _DAMAGE as error:
        raise unreadable(f"{file.name} as a workbook", error) from None


def _mended(file: File) -> tuple[str | bytes, dict[str, list[tuple[bytes, ...]]], bool]:
    """The workbook, the merged ranges of each sheet, and whether it has any format of a time or a duration."""
    if not zipfile.is_zipfile(file.path):
        return file.path, {}, False
    merged, has_times, mended = {}, False, io.BytesIO()
    with zipfile.ZipFile(file.path) as archive, zipfile.ZipFile(mended, "w") as copy:
        if sum(part.file_size for part in archive.infolist()) > BYTE_LIMIT:
            raise SuoraError(f"{file.name} unpacks to more than the limit of 4 GB. Save the table as CSV.")
        if "xl/workbook.xml" not in archive.namelist():
            return file.path, {}, False
        index, links = (archive.read(f"xl/{part}") for part in ("workbook.xml", "_rels/workbook.xml.rels"))
        targets = {link.get("Id"): link.get("Target", "") for link in ElementTree.fromstring(links)}
        names = {
            posixpath.join("xl", targets[link]).lstrip("/"): sheet.get("name", "")
            for sheet in ElementTree.fromstring(index).iterfind(".//{*}sheet")
            for key, link in sheet.items()
            if key.endswith("}id")
        }
        for part in filter(re.compile(r"\.(xml|rels)$").search, archive.namelist()):
            content = archive.read(part)
            if part in names:
                _require_size(content[:4096], file)
                merged[names[part]] = _MERGED.findall(content, max(content.rfind(b"</sheetData>"), 0))
                content = _mended_cells(content, b'fullCalcOnLoad="1"' in index)
            elif part == "xl/styles.xml":
                content, has_times = _without_time_formats(content)
            copy.writestr(part, content)
    return mended.getvalue(), merged, has_times


def _require_size(start: bytes, file: File) -> None:
    """A sheet is loaded as a full grid, however few of its cells are filled."""
    extent = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', start)
    if extent and _column_number(extent[1]) * int(extent[2]) > CELL_LIMIT:
        raise SuoraError(
            f"A sheet of {file.name} reaches to cell {(extent[1] + extent[2]).decode()}, past the limit of "
            f"{CELL_LIMIT:,} cells. Delete the stray cells, or save the table as CSV."
        )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**at for at, letter in enumerate(letters[::-1]))


def _mended_cells(sheet: bytes, is_stale: bool) -> bytes:
    """A writer that cannot calculate leaves a formula's value out, or puts 0 for all and asks for a recalculation."""
    if b"#" in sheet:
        sheet = _NEWER_ERROR.sub(rb"\1#N/A", sheet)
    if sheet.find(b"f", sheet.find(b"<sheetData"), sheet.rfind(b"</sheetData>")) < 0:
        return sheet
    has_zeros = is_stale and all(formula[3] in (b"0", b"", None) for formula in _FORMULA.finditer(sheet))

    def marked(formula: re.Match[bytes]) -> bytes:
        is_blank = has_zeros or not (formula[3] or b'"str"' in formula[2])
        return b'<c %s t="str"><v>%s</v></c>' % (formula[1], UNCALCULATED.encode()) if is_blank else formula[0]

    return _FORMULA.sub(marked, sheet) if has_zeros or re.search(rb"(</f>|/>)(<v ?/>|<v></v>|</c>)", sheet) else sheet


def _without_time_formats(styles: bytes) -> tuple[bytes, bool]:
    """Cells that show a time of day or a duration become the plain numbers of days that they hold."""
    times = set(_TIME_FORMATS)
    for custom in ElementTree.fromstring(styles).iterfind("{*}numFmts/{*}numFmt"):
        code = re.sub(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]|general', "", custom.get("formatCode", "").lower())
        if re.search(r"[hs]|\[m", code) and not re.search("[dy]", code):
            times.add(int(custom.get("numFmtId", "")))
    mended, count = re.subn(
        rb'(<(?:\w+:)?xf [^>]*?numFmtId=")(?:%s)"' % "|".join(map(str, times)).encode(), rb'\g<1>0"', styles
    )
    return mended, count > 0


def _chosen(names: list[str], sheet: str | int | None, file: File) -> list[str]:
    if sheet is None:
        return names
    if str(sheet).isdecimal() and sheet not in names and int(sheet) < len(names):
        return [names[int(sheet)]]
    matches = [name for name in names if name == sheet] or [name for name in names if loose(name) == loose(str(sheet))]
    if not matches:
        raise SuoraError(f"There is no sheet {shown(sheet)} in {file.name}. Its sheets are {listed(names)}.")
    return matches[:1]


def _cells(
    book: str | bytes, name: str, options: ReadOptions, merged: list[tuple[bytes, ...]]
) -> tuple[pl.DataFrame, bool]:
    """Every cell as text that keeps a number's every digit, and whether the sheet is hidden."""

    def load(dtype: Any) -> tuple[pl.DataFrame, Any]:
        sheet = fastexcel.read_excel(book).load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)
        return sheet.to_polars(), sheet

    with ThreadPoolExecutor(2) as pool:
        (texts, sheet), (numbers, _) = pool.map(load, ("string", "float"))
    if texts.is_empty():
        return texts, False
    # Beside typed decimal commas, a stored 1.234 must not pass for thousands. Only stored numbers load as booleans.
    has_commas = options.decimal == "," or any(column.str.contains(r"^\W*[\d. ]+,\d+\W*$").any() for column in texts)
    stored = load("boolean")[0] if has_commas else None
    columns = {
        info.absolute_index + 1: _column(
            text, numbers[text.name], None if stored is None else stored[text.name], isinstance(book, str)
        )
        for info, text in zip(sheet.selected_columns, texts, strict=True)
    }
    # A merged cell holds for each of its rows.
    sources = {number: np.arange(texts.height) for number in {_column_number(each[0]) for each in merged} & {*columns}}
    for letters, top, bottom in merged:
        sources.get(_column_number(letters), np.empty(0))[int(top) : int(bottom)] = int(top) - 1
    filled = (column.gather(sources[number]) if number in sources else column for number, column in columns.items())
    return pl.DataFrame(filled), sheet.visible != "visible"


def _column(texts: pl.Series, numbers: pl.Series, stored: pl.Series | None, is_binary: bool) -> pl.Series:
    # The library's own text for a number has nine decimals at most.
    rounded = (texts.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    texts = numbers.cast(pl.String).zip_with(rounded, texts)
    if stored is not None:
        texts = (texts + "e0").zip_with(
            (stored.is_not_null() & texts.str.contains(r"^-?\d+\.\d+$")).fill_null(False), texts
        )
    if is_binary and texts.str.starts_with("1899-12-3").any():  # the times and durations of an xls file
        ticks = texts.str.to_datetime("%F %T%.f", strict=False) - pl.Series([datetime(1899, 12, 31)])
        texts = (ticks.dt.total_milliseconds() / 86_400_000).cast(pl.String).zip_with(ticks.is_not_null(), texts)
    return texts.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1").str.replace_all(r"\r\n|[\r\n]", " ")
