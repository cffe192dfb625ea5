"""What the plots of rows share: their subject, its axes, and points sized to their number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num

from suora.inference.results import Results
from suora.numerics.double_double import Floats, Indices
from suora.views.plots.style import BLUE, MUTED, PAPER, figure_text, name, names
from suora.views.scene import Cloud, Scene, gather, sample_rows
from suora.views.summary import equation
from suora.views.text import count, plain

MOST_POINTS = 5000
MOST_MARKED = 150  # rows whose residuals are drawn one by one; more would be a blur
DASHES = (0, (3, 2))
_TITLE = 62


@dataclass(frozen=True)
class Subject:
    """A fit or a guess among some rows."""

    fit: Results
    cloud: Cloud
    dates: frozenset[str]
    figures: str  # how well it does, in a line
    best: Results | None = None  # the fit to set a guess against

    @classmethod
    def of_fit(cls, scene: Scene, needs_weights: bool) -> "Subject":
        fit = scene.fit
        cloud = gather(fit, scene.source) if needs_weights else scene.cloud
        figures = [f"n = {count(fit.n)}"]
        if not math.isnan(fit.r2):
            r2 = "R² > 0.999" if 0.999 < fit.r2 < 1 else f"R² = {figure_text(fit.r2, fit.digits)}"
            figures.append(r2 if fit.solution.is_centred else f"uncentred {r2}")
        if not math.isnan(fit.sigma):
            figures.append(f"residual std. error = {figure_text(fit.sigma, fit.digits)}")
        other = f"Those figures are of the fitted rows, not of the {count(len(cloud))} given here." * (
            len(cloud) != fit.solution.counts.n_rows
        )
        return cls(fit, cloud, scene.dates, lines(",  ".join(figures), other))

    @property
    def adjective(self) -> str:
        return "Fitted" if self.best is None else "Guessed"

    @property
    def title(self) -> str:
        """The equation if it fits on a line, else the formula, else a description."""
        fit, text = self.fit, equation(self.fit)
        if len(text) <= _TITLE:
            is_ambiguous = any(sign in each for each in (fit.response, *fit.names) for sign in "*-")
            return plain(text if is_ambiguous else text.replace("*", "×").replace(" -", " −"))
        if fit.formula and len(fit.formula) <= _TITLE:
            return plain(fit.formula)
        columns = [*fit.design.numeric_columns, *fit.design.factor_levels]
        named = " and ".join(names(columns, 18)) if 0 < len(columns) <= 2 else ""
        return f"{name(fit.response, 20)} against {named or f'{count(len(columns))} predictors'}"

    def axis_name(self, column: str, limit: int = 48) -> str:
        in_days = column in self.fit.design.dates and column not in self.dates
        return name(column, limit) + (" (days)" if in_days else "")

    def place(self, column: str, values: Floats) -> Floats:
        """Values as positions on an axis. Matplotlib's day zero is a setting."""
        return values + date2num(np.datetime64("1970-01-01")) if column in self.dates else values  # type: ignore[no-untyped-call]

    def mark_dates(self, column: str, axis: Axis) -> None:
        if column in self.dates:
            mark_dates(axis)

    def sample(self, most: int = MOST_POINTS) -> Indices:
        cloud = self.cloud
        return sample_rows(
            len(cloud), most, [cloud.residuals, cloud.observed, *(cloud.numbers.values() or [cloud.fitted])]
        )

    def note(self, n_shown: int) -> str:
        weighting = "Larger points have more weight." * (self.cloud.weights is not None)
        counting = "Dates count in days since 1970-01-01." * bool(self.dates and " = " in self.title)
        return lines(self.figures, f"{weighting} {counting}".strip(), sampling_note(n_shown, len(self.cloud)))


def mark_dates(axis: Axis) -> None:
    locator = AutoDateLocator(UTC, minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator, UTC, usetex=False))  # type: ignore[no-untyped-call]


def lines(*texts: str) -> str:
    return "\n".join(filter(None, texts))


def sampling_note(n_shown: int, n_rows: int) -> str:
    if n_shown == n_rows:
        return ""
    return f"Showing {count(n_shown)} of {count(n_rows)} rows: the extremes and a random sample."


def point_style(n_shown: int, weights: Floats | None = None, scale: float = 1.0) -> dict[str, Any]:
    """The more points, the smaller and fainter, so that density shows. Their areas follow their weights."""
    area: Any = scale * float(np.interp(math.log10(max(n_shown, 1)), (1.3, 2.5, 3.7), (38, 20, 7)))
    if weights is not None:
        area = area * np.clip(weights / weights.mean(), 0.2, 6)
    alpha = float(np.interp(math.log10(max(n_shown, 1)), (1.5, 2.5, 3.7), (0.95, 0.7, 0.35)))
    return {"s": area, "alpha": alpha, "edgecolors": PAPER, "linewidths": 0.5 if n_shown <= 500 else 0, "zorder": 3}


def line_layer(n_shown: int) -> float:
    """A line goes under a few points, and over a crowd."""
    return 2.5 if n_shown <= MOST_MARKED else 4


def weights_at(cloud: Cloud, places: Indices) -> Floats | None:
    return None if cloud.weights is None else cloud.weights[places]


def scatter(ax: Axes, x: Floats, y: Floats, weights: Floats | None = None, scale: float = 1.0) -> PathCollection:
    return ax.scatter(x, y, color=BLUE, **point_style(len(x), weights, scale))


def dashes(ax: Axes, x: Floats, ends: Sequence[Floats], colour: str = MUTED) -> LineCollection:
    """A dashed residual for each point."""
    return ax.vlines(x, ends[0], ends[1], colors=colour, linestyles=[DASHES], linewidth=0.9, zorder=2)  # type: ignore[arg-type]
