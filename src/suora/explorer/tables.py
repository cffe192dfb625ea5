"""Files for the explorer: their numeric columns, and any two of those as a bounded sample of points."""

import io
import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from suora.data.batch import Batch, Request
from suora.data.files.description import Files, read
from suora.data.opening import describe, open_table
from suora.errors import SuoraError
from suora.explorer.points import MOST_POINTS, Points
from suora.numerics.double_double import Floats
from suora.wording import shown

MOST_ROWS = 5_000_000  # read in a few seconds

_VARIABLE = "SUORA_EXPLORE_DATA"


@dataclass(frozen=True)
class Table:
    """A file and its columns of numbers or dates; or, with no `files`, the `problem` in their place."""

    files: Files | None = None
    columns: tuple[str, ...] = ()
    problem: str | None = None

    def points(self, x_name: str, y_name: str) -> Points:
        if self.files is None:
            return Points(notes=(self.problem,) if self.problem else ())
        try:
            return _sample(self.files, x_name, y_name)
        except SuoraError as error:
            return Points(notes=(str(error),))


def coffee() -> Points:
    """The example that the explorer starts on."""
    return _sample(read(Path(__file__).with_name("coffee.csv")), "coffee", "backspaces")


def uploaded(name: str, content: bytes) -> Table:
    return _opened(io.BytesIO(content), name)


def environment_for(data: str | os.PathLike[str] | None) -> dict[str, str]:
    """What makes `given` find `data` in another process. Data that the explorer cannot use is an error here."""
    if data is None:
        return {_VARIABLE: ""}
    files = read(data)
    _numeric_columns(files)
    first, *others = files.files
    return {_VARIABLE: json.dumps((os.fspath(data), None) if others else (first.path, first.name))}


def given() -> Table | None:
    """The file named on the command line, if there was one."""
    handed = os.environ.get(_VARIABLE)
    return _opened(*json.loads(handed)) if handed else None


def _opened(source: str | io.BytesIO, name: str | None) -> Table:
    try:
        files = read(source)
        if name:
            files = replace(files, files=(replace(files.files[0], name=name),))
        return Table(files, _numeric_columns(files))
    except SuoraError as error:
        return Table(problem=str(error))


def _numeric_columns(files: Files) -> tuple[str, ...]:
    columns = tuple(dict.fromkeys(name for name, kind in describe(files) if kind in ("number", "date")))
    if len(columns) < 2:
        found = f"only one, {shown(columns[0])}" if columns else "none"
        raise SuoraError(
            f"The explorer needs two named columns of numbers, and {files.files[0].name} has {found}. "
            "Choose a table with the names in its first row."
        )
    return columns


def _sample(files: Files, x_name: str, y_name: str) -> Points:
    """Every complete row gets a random key, and those with the least keys stay: a fair sample, in one pass."""
    names = tuple(dict.fromkeys((x_name, y_name)))
    reader = open_table(files, Request(names, numbers=frozenset(names)))
    random, kept = np.random.default_rng(0), np.empty((3, 0))
    n_read = n_complete = 0
    notes: dict[str, None] = {}
    for batch in reader.batches():
        if n_read >= MOST_ROWS:
            notes[f"Only the first {n_read:,} rows were read; suora fit uses them all."] = None
            break
        rows = np.stack((_floats(batch, x_name), _floats(batch, y_name), random.random(batch.n_rows)))
        rows = rows[:, ~np.isnan(rows).any(axis=0)]
        n_read, n_complete = n_read + batch.n_rows, n_complete + rows.shape[1]
        kept = np.hstack((kept, rows))
        if kept.shape[1] > MOST_POINTS:
            kept = kept[:, np.sort(np.argpartition(kept[2], MOST_POINTS)[:MOST_POINTS])]
        notes |= {
            f"{shown(name)} is in days since 1970-01-01.": None for name in names if batch.numbers(name).ticks_per_day
        }
    if n_complete < n_read:
        notes[f"Rows with a missing value are left out: {n_read - n_complete:,} of {n_read:,}."] = None
    if n_complete > MOST_POINTS:
        notes[f"Every figure below is for a random sample of {MOST_POINTS:,} of the {n_complete:,} rows."] = None
    return Points(kept[0].copy(), kept[1].copy(), x_name, y_name, (*reader.notes, *notes))


def _floats(batch: Batch, name: str) -> Floats:
    """A column with NaN where it is missing."""
    column = batch.numbers(name)
    values: Floats = column.values.astype(float) / (column.ticks_per_day or 1)
    if column.missing is not None:
        values[column.missing] = np.nan
    if (infinite := np.isinf(values)).any():
        place = batch.locate(int(infinite.argmax()))
        raise SuoraError(f"Column {shown(name)} is infinite at {place}. Correct the value, or choose another column.")
    return values
