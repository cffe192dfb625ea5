"""Formats that state their own types, and so need no guessing: Parquet, Arrow, Stata, SPSS and SAS."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import count
from typing import Any
from urllib.parse import unquote

import numpy as np
import polars as pl

from suora.data.batch import Batch, Column, Labels, Request, Selection, Verbatim, label_text, rows_of, select, tidy
from suora.data.columns import from_polars, tidy_labels, to_labels
from suora.data.files.cells import MONTHS
from suora.data.files.description import File, ReadOptions, unreadable
from suora.data.frames import Frame, batch_of, doubts
from suora.data.streams import row_locator, running
from suora.errors import Caution, SuoraError, missing_extra
from suora.wording import shown

_BATCH_VALUES = 5_000_000
_DAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_STATISTICAL = {
    "dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
    "sav": rb"\$FL[23]",
    "sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
}


class TypedTable(ABC):
    """Reads the used columns a slice at a time, which spares the memory that a reader spends on reading ahead."""

    names: list[str]
    apart: Collection[str] = ()  # the columns that are no part of a formula's dot

    def __init__(self, file: File) -> None:
        self.file, self.notes = file, dict[str, None]()

    @abstractmethod
    def rows(self, names: list[str], start: int, size: int) -> pl.DataFrame: ...

    @abstractmethod
    def count(self) -> int:
        """The rows, or 0 if the file does not say."""

    @abstractmethod
    def column(self, values: pl.Series, as_labels: bool, as_numbers: bool) -> Column: ...

    def select(self, request: Request) -> Selection:
        return select(request, self.names, self.file.name, [self.names.index(name) for name in self.apart])

    def frame(self, names: list[str], start: int, size: int, numbers: Collection[int] = ()) -> tuple[Frame, Any]:
        with running(partial(unreadable, self.file.name)):
            table = self.rows(names, start, size)

        def column(at: int, as_labels: bool) -> Column:
            return self.column(table[self.names[at]], as_labels, at in numbers)

        return Frame(self.names, table.height, column, levels=list(map(self.names.index, self.apart))), table

    def batches(self, request: Request, parts: object) -> Iterator[tuple[Batch, int]]:
        """Each with the bytes of the file done."""
        selection, file = self.select(request), self.file
        names = self.names if request.verbatim else [self.names[at] for at in selection.positions or [0]]
        size, n_rows = max(1000, _BATCH_VALUES // len(names)), 0
        for start in count(0, size):
            frame, table = self.frame(names, start, size, [selection.values[name] for name in request.numbers])
            end = start + frame.n_rows
            n_rows = n_rows or (self.count() if frame.n_rows == size else end)
            if frame.n_rows:
                batch = batch_of(frame, selection, request, row_locator(start, f" of {file.name}"))
                self.notes |= dict.fromkeys(doubts(batch))
                batch = replace(batch, verbatim=Verbatim(table)) if request.verbatim else batch
                if file.excluded:
                    kept = np.flatnonzero(~np.isin(np.arange(start, end), file.excluded))
                    batch = replace(rows_of(batch, kept), verbatim=Verbatim(table[kept]) if request.verbatim else None)
                if batch.n_rows:
                    yield batch, os.path.getsize(file.path) * end // max(n_rows, end)
            if frame.n_rows < size:
                break
        if file.excluded and file.excluded[-1] >= end:
            raise SuoraError(f"exclude names a row that {file.name} lacks. Its rows are 0 to {end - 1:,}.")


def open_typed(file: File, start: bytes, options: ReadOptions, whole: Sequence[File]) -> TypedTable | None:
    """The table of a file that starts with these bytes, if they mark a typed format."""
    kind = next((kind for kind, magic in _STATISTICAL.items() if re.match(magic, start)), None)
    is_parquet = start.startswith(b"PAR1\x15") or (start.startswith(b"PAR1") and file.path.lower().endswith(".parquet"))
    if not (kind or is_parquet or start.startswith(b"ARROW1\0\0")):
        return None
    if replace(options, keep_totals=None) != ReadOptions():
        raise SuoraError(f"{file.name} holds typed columns, to which no reading option applies. Leave them out.")
    with running(partial(unreadable, file.name)):
        return _Statistical(file, kind) if kind else _Columnar(file, is_parquet, whole)


class _Columnar(TypedTable):
    """Parquet or Arrow, with the columns that its folders name, and with what pandas has recorded of its frame."""

    def __init__(self, file: File, is_parquet: bool, whole: Sequence[File]) -> None:
        super().__init__(file)
        query = (pl.scan_parquet if is_parquet else pl.scan_ipc)(file.path, glob=False, hive_partitioning=False)
        stored = query.collect_schema().names()
        recorded = _of_pandas(file) if is_parquet else {}
        types = {
            column["field_name"]: column for column in recorded.get("columns", ()) if column["field_name"] in stored
        }
        self._categorical = {name for name, column in types.items() if column["pandas_type"] == "categorical"}
        self._orders: dict[str, list[Any]] = {}
        self._periods = {
            name: column["numpy_type"] for name, column in types.items() if column["numpy_type"].startswith("period")
        }
        index = [name for name in recorded.get("index_columns", ()) if isinstance(name, str) and name in stored]
        for steps in recorded.get("index_columns", ()):
            if isinstance(steps, dict) and isinstance(name := steps["name"], str) and name not in stored:
                query = query.with_row_index(name).with_columns(
                    pl.col(name).cast(pl.Int64) * steps["step"] + steps["start"]
                )
                index.append(name)
        self.apart = {*index, *(name for name in stored if name.startswith("__index_level_"))}
        self._query = query.with_columns(
            _partition_value(key, value, whole).alias(unquote(key))
            for key, value in file.partition
            if key not in stored
        )
        self.names = self._query.collect_schema().names() if file.partition or index else stored

    def count(self) -> int:
        return int(self._query.select(pl.len()).collect().item())

    def rows(self, names: list[str], start: int, size: int) -> pl.DataFrame:
        table = self._query.select(pl.nth([self.names.index(name) for name in names])).slice(start, size).collect()
        periods = [self._period_starts(table[name]) for name in names if name in self._periods]
        return table.with_columns(periods) if periods else table

    def _period_starts(self, periods: pl.Series) -> pl.Series:
        """pandas counts periods from the one that holds the start of 1970. Its years and weeks end where it is told."""
        unit, _, anchor = self._periods[periods.name][len("period[") : -1].partition("-")
        counts = (periods.ext.storage() if isinstance(periods.dtype, pl.BaseExtension) else periods).cast(pl.Int64)
        if unit in ("Y", "A", "Q", "M"):
            months = counts * {"M": 1, "Q": 3}.get(unit, 12) + (MONTHS.index(anchor.lower() or "dec") - 11)
            return pl.Series(periods.name, months.to_numpy().astype("M8[M]").astype("M8[D]"))
        if unit in ("W", "D"):
            return (counts * 7 + _DAYS.index(anchor) - 10 if anchor else counts).cast(pl.Date)
        if unit in ("h", "min", "s"):
            return (counts * {"h": 3_600_000, "min": 60_000, "s": 1000}[unit]).cast(pl.Datetime("ms"))
        raise SuoraError(
            f"Column {shown(periods.name)} of {self.file.name} holds periods of {unit!r}. Save them as dates."
        )

    def column(self, values: pl.Series, as_labels: bool, as_numbers: bool) -> Column:
        column = from_polars(values, as_labels)
        if values.name not in self._categorical:
            return column
        if values.name not in self._orders:
            self._orders[values.name] = self._order(values.name)
        return _in_order(column if isinstance(column, Labels) else to_labels(column), self._orders[values.name])

    def _order(self, name: str) -> list[Any]:
        """Polars does not keep the order of a file's dictionary."""
        if find_spec("pyarrow") is None:
            self.notes[Caution(f"The order of the levels of {shown(name)} is read only if pyarrow is installed.")] = (
                None
            )
            return []
        from pyarrow.parquet import ParquetFile

        with ParquetFile(self.file.path) as file:
            values = next(file.iter_batches(1, columns=[name])).column(0)
        return values.dictionary.to_pylist() if hasattr(values, "dictionary") else []


def _of_pandas(file: File) -> Any:
    try:
        return json.loads(pl.read_parquet_metadata(file.path).get("pandas", "{}"))
    except ValueError as error:
        raise unreadable(file.name, error) from None


def _partition_value(key: str, value: str, whole: Sequence[File]) -> pl.Expr:
    """In the first type that every file's value has. A number with a leading zero is a code."""
    texts = [unquote(text) for text in (value, *{dict(file.partition).get(key, value) for file in whole})]
    values = pl.Series(texts).replace("__HIVE_DEFAULT_PARTITION__", None)
    for dtype in () if values.str.contains("^0[0-9]").any() else (pl.Int64, pl.Float64, pl.Date):
        typed = values.str.to_date("%F", strict=False) if dtype == pl.Date else values.cast(dtype, strict=False)
        if typed.null_count() == values.null_count():
            return pl.lit(typed[0], dtype)
    return pl.lit(values[0], pl.String)


def _in_order(column: Labels, order: Sequence[Any]) -> Labels:
    """With these levels first, as declared ones."""
    if not order:
        return column
    places = {
        level: place
        for place, level in enumerate(
            dict.fromkeys([*(tidy(each) if isinstance(each, str) else each for each in order), *column.levels])
        )
    }
    codes = np.array([*map(places.__getitem__, column.levels), -1], np.int32)[column.codes]
    return Labels(codes, list(places), declared=True)


class _Statistical(TypedTable):
    """Missing codes are missing. A column is a factor if each of its values has a label, and otherwise numbers."""

    def __init__(self, file: File, kind: str) -> None:
        super().__init__(file)
        try:
            import pyreadstat
        except ImportError:
            raise SuoraError(missing_extra(f"{file.name} is a Stata, SPSS or SAS file, which", "readstat")) from None
        readers = {"dta": pyreadstat.read_dta, "sav": pyreadstat.read_sav, "xport": pyreadstat.read_xport}
        self._reader: Any = readers.get(kind, pyreadstat.read_sas7bdat)
        self._errors = pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError
        described = self._read(metadataonly=True)[1]
        self.names, self._n_rows, self._labels = (
            described.column_names,
            described.number_rows,
            described.variable_value_labels,
        )
        if kind == "sas7bdat" and os.path.exists(catalog := os.path.splitext(file.path)[0] + ".sas7bcat"):
            formats = pyreadstat.read_sas7bcat(catalog, output_format="polars")[1].value_labels
            self._labels = {name: formats[key] for name, key in described.variable_to_label.items() if key in formats}
        self._is_factor: dict[str, bool] = {}

    def count(self) -> int:
        return int(self._n_rows or 0)

    def _read(self, **keywords: Any) -> Any:
        try:
            return self._reader(self.file.path, output_format="polars", **keywords)
        except self._errors as error:
            raise unreadable(self.file.name, error) from None

    def rows(self, names: list[str], start: int, size: int) -> pl.DataFrame:
        table: pl.DataFrame = self._read(usecols=names, row_offset=start, row_limit=size)[0]
        # These formats have an empty text for a missing one.
        return table.with_columns(pl.col(pl.String).replace("", None))

    def column(self, values: pl.Series, as_labels: bool, as_numbers: bool) -> Column:
        column, labels, name = from_polars(values, as_labels), self._labels.get(values.name), values.name
        if not labels or as_numbers:
            return column
        if name not in self._is_factor and not as_labels:
            slices = (
                self.rows([name], start, _BATCH_VALUES)[name] for start in range(0, self.count() or 1, _BATCH_VALUES)
            )
            self._is_factor[name] = all(set(each.drop_nulls().unique()) <= labels.keys() for each in slices)
        if not (as_labels or self._is_factor[name] or isinstance(column, Labels)):
            return column
        # Codes that share a label stay apart.
        counts = Counter(labels.values())
        texts = {code: text if counts[text] == 1 else f"{text} ({label_text(code)})" for code, text in labels.items()}
        column = column if isinstance(column, Labels) else to_labels(column)
        present: Any = column.levels
        codes = sorted({*present, *(code for code in texts if isinstance(code, str) == (values.dtype == pl.String))})
        column = _in_order(column, codes)
        return tidy_labels(column.codes, [texts.get(code, label_text(code)) for code in column.levels], declared=True)
