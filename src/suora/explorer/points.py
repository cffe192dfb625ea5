"""The points that every lesson works on: the coffee data, a built-in shape, a drawing, or two columns of a file."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from suora.data.batch import Batch, Request
from suora.data.files.description import Files, read
from suora.data.opening import open_table
from suora.errors import SuoraError, SuoraWarning
from suora.fitting.fit import Fit, fit
from suora.numerics.double_double import Floats
from suora.wording import shown

MOST_POINTS = 2000  # more would hide one another, and slow the sliders
PIXELS_A_UNIT = 100  # one square of the drawing's grid

_LARGEST = 1e100  # so that sums of squares, and of their ratios, stay within float64
_SHAPES: dict[str, Callable[[Floats], Floats]] = {
    "Line": lambda x: 2 + 0.6 * x,
    "U": lambda x: 1.5 + 0.3 * (x - 5) ** 2,
    "Wave": lambda x: 5 + 3 * np.sin(x),
}
SHAPES = tuple(_SHAPES)

MOST_ROWS = 5_000_000  # read in a few seconds


ROUTES = {
    "closed-form": "Closed form",
    "normal": "Normal equation",
    "qr": "QR",
    "svd": "SVD",
    "iterative": "Iterative",
    "auto": "suora's default",
}


@dataclass(frozen=True, eq=False)
class Points:
    """Finite pairs. `notes` say how they were come by, or why there are none."""

    x: Floats = field(default_factory=lambda: np.empty(0))
    y: Floats = field(default_factory=lambda: np.empty(0))
    x_name: str = "x"
    y_name: str = "y"
    notes: tuple[str, ...] = ()
    dates: frozenset[str] = frozenset()  # which of "x" and "y" are calendar dates, in days since 1970

    def __len__(self) -> int:
        return len(self.x)

    @property
    def data(self) -> dict[str, Floats]:
        """The columns for the formula `y ~ x`."""
        return {"x": self.x, "y": self.y}

    @property
    def obstacle(self) -> str | None:
        """Why no line can be fitted, in a sentence."""
        if not len(self):
            return "There are no points yet. Draw some, choose a shape or load a file."
        if len(self) == 1:
            return "One point is not enough, because a line of any slope can pass through it. Add another."
        if self.x.min() == self.x.max():
            return "All the points have the same x, so no slope is better than another. Add a point to one side."
        if any(np.abs(values).max() > _LARGEST or 0 < np.ptp(values) < 1 / _LARGEST for values in (self.x, self.y)):
            return "These numbers are too large or too small to square. Give them in other units."
        return None


def as_date(days: float) -> str:
    moment = np.datetime64(round(days * 86_400), "s")
    return str(moment).replace("T", " ").removesuffix(":00").removesuffix(" 00:00")


def shape(name: str) -> Points:
    """Twenty points scattered about one of `SHAPES`, the same each time."""
    random = np.random.default_rng(7)
    x = np.linspace(0.25, 9.75, 20) + random.uniform(-0.2, 0.2, 20)
    return Points(x.round(2), (_SHAPES[name](x) + random.normal(0, 0.7, 20)).round(2))


def drawn(marks: Sequence[Mapping[str, float]]) -> Points:
    """The marks of the canvas, in squares of its grid, to the nearest pixel."""
    x, y = (np.array([mark[axis] for mark in marks[-MOST_POINTS:]], float).round() / PIXELS_A_UNIT for axis in "xy")
    notes = (f"Only the last {MOST_POINTS:,} points that you drew are used.",) if len(marks) > MOST_POINTS else ()
    return Points(x, y, notes=notes)


def coffee() -> Points:
    """The example that the explorer starts on."""
    return sample_of(read(Path(__file__).with_name("coffee.csv")), "coffee", "backspaces")


def sample_of(files: Files, x_name: str, y_name: str, dates: Collection[str] = ()) -> Points:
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
            f"{shown(name)} is in days.": None
            for name in names
            if batch.numbers(name).ticks_per_day and name not in dates
        }
    if n_complete < n_read:
        notes[f"Rows with a missing value are left out: {n_read - n_complete:,} of {n_read:,}."] = None
    if n_complete > MOST_POINTS:
        notes[f"Every figure below is for a random sample of {MOST_POINTS:,} of the {n_complete:,} rows."] = None
    axes = frozenset(axis for axis, name in (("x", x_name), ("y", y_name)) if name in dates)
    return Points(kept[0].copy(), kept[1].copy(), x_name, y_name, (*reader.notes, *notes), axes)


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


def quiet_fit(formula: str, data: Mapping[str, Floats], method: str = "auto") -> Fit:
    with warnings.catch_warnings(action="ignore", category=SuoraWarning):
        return fit(formula, data, method=method)
