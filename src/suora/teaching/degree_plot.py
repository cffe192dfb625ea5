"""Training and validation error by degree."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from suora.errors import SuoraError
from suora.numerics.double_double import Floats
from suora.teaching.degrees import best_degree
from suora.views.plots import style
from suora.views.plots.points import DASHES, lines
from suora.views.plots.style import BLUE, MUTED, VERMILION, Entry
from suora.wording import listed

_SCORES = {"rmse": "RMSE", "mse": "MSE", "mae": "MAE", "r2": "R²"}
_WIDEST_LINEAR = 8  # the ratio of the largest error to the least, past which the scale is logarithmic
_MOST_ABOVE = 1e3  # times the first degree's error; a taller axis would flatten the part that matters


def plot_degree_curve(table: Any, ax: Axes | None = None, score: str = "rmse") -> Figure:
    """Draw the table of `degree_curve`. `score` is "rmse", "mse", "mae" or "r2"."""
    if not (isinstance(score, str) and score in _SCORES):
        raise SuoraError(f"There is no score {score!r}. Use one of {listed(list(_SCORES))}.")
    try:
        degrees, train, validation = (
            np.asarray(table[column], dtype=np.float64)
            for column in ("degree", f"train_{score}", f"validation_{score}")
        )
    except Exception as error:  # each library of tables has an error of its own for a column that it lacks
        raise SuoraError("This is not a degree curve. Give the table that suora.degree_curve returns.") from error
    ax = style.panel(ax)
    entries: list[Entry] = [
        (ax.plot(degrees, train, color=BLUE, marker="o", markersize=5, linewidth=1.8)[0], "Training"),
        (
            ax.plot(degrees, validation, color=VERMILION, marker="s", markersize=5, linewidth=1.8)[0],
            "Validation (leave one out)",
        ),
    ]
    best = best_degree(table)
    if best is not None:
        entries.append((ax.axvline(best, color=MUTED, linestyle=DASHES, linewidth=0.9), "Least validation RMSE"))
    ax.set_xlim(degrees.min(initial=1) - 0.5, degrees.max(initial=1) + 0.5)
    ax.xaxis.set_major_locator(MaxNLocator(15, integer=True, min_n_ticks=1))
    both = np.concatenate((train, validation))
    is_log = score != "r2" and _log_scale(ax, both)
    if score == "r2" and np.nanmin(both, initial=0) < -1:
        ax.set_ylim(-1, 1.05)
    title = "Too few points to validate any degree" if best is None else f"Degree {best} predicts left-out rows best"
    too_few = "Degrees that the rows cannot support are left blank." * bool(np.isnan(both).any())
    note = lines(_lesson(best, degrees[np.isfinite(validation)]), too_few)
    style.label(ax, "Degree of the polynomial", _SCORES[score] + " (log scale)" * is_log, title, note)
    style.legend(ax, entries)
    return style.figure_of(ax)


def _lesson(best: int | None, validated: Floats) -> str:
    if best is None or not len(validated):
        return ""
    below, above = "Lower degrees miss part of the shape.", "Higher degrees follow the noise."
    return f"{below * bool(best > validated.min())} {above * bool(best < validated.max())}".strip()


def _log_scale(ax: Axes, errors: Floats) -> bool:
    """Use a logarithmic scale if the errors need one, and say whether they did."""
    positive = errors[(errors > 0) & np.isfinite(errors)]
    if not len(positive) or positive.max() < _WIDEST_LINEAR * positive.min():
        ax.set_ylim(bottom=0)
        return False
    low, high = positive.min() / 1.3, 1.3 * min(positive.max(), _MOST_ABOVE * positive[0])
    ax.set_yscale("log", nonpositive="mask")
    ax.set_ylim(low, high)
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
    ax.yaxis.set_major_formatter(FuncFormatter("{:g}".format))
    ax.yaxis.set_minor_formatter(NullFormatter())
    ax.tick_params(which="minor", length=0)
    return True
