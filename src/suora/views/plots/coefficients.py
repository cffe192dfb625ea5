"""The coefficients, with their confidence intervals."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from suora.errors import SuoraError
from suora.inference.collinearity import Predictors
from suora.inference.results import Results
from suora.numerics.double_double import Floats
from suora.numerics.linalg import row_lengths
from suora.views.plots import style
from suora.views.plots.points import lines
from suora.views.plots.style import BLUE, INK, MUTED, PAPER, name
from suora.views.plots.ticks import figure_text
from suora.views.scene import Scene
from suora.views.sentences import strongest
from suora.views.text import count
from suora.wording import listed, shown

_MOST_COEFFICIENTS = 50
_MOST_UNEQUAL = 20  # the longest interval's reach over a typical one's, past which the others are specks


def slopes(fit: Results) -> range:
    return range(int(fit.design.has_intercept), len(fit.names))


def chosen_columns(fit: Results, terms: Any) -> list[int]:
    """The places of the coefficients that `terms` names: one by one, or a factor or polynomial as a whole."""
    places = {**fit.design.terms, **{term: [place] for place, term in enumerate(fit.names)}}
    wanted = list(terms) if isinstance(terms, Iterable) and not isinstance(terms, str) else [terms]
    for term in wanted or [""]:
        if not (isinstance(term, str) and term in places):
            raise SuoraError(f"The fit has no term {shown(term)}. Give terms= some of {listed(fit.names)}.")
    return list(dict.fromkeys(place for term in wanted for place in places[term]))


def draw(scene: Scene, ax: Any = None, level: float = 0.95, terms: Any = None, standardised: bool = False) -> Figure:
    fit = scene.fit
    offered = (slopes(fit) or [0]) if terms is None else chosen_columns(fit, terms)
    columns = list(offered) if len(offered) <= _MOST_COEFFICIENTS else strongest(fit, offered, _MOST_COEFFICIENTS)
    figures = np.column_stack((fit.coef, fit.conf_int(level)))[columns]
    if standardised:
        figures *= spreads(fit)[columns, None]
    names, texts = [name(fit.names[column], 32) for column in columns], [_text(fit, *row) for row in figures]
    width = max(3.9 + 0.07 * (max(map(len, names)) + max(map(len, texts))), style.SIZE[0])
    ax = style.panel(ax, (width, 1.6 + (0.3 if len(columns) <= 15 else 0.2) * len(columns)))
    _intervals(ax, names, *figures.T)
    style.margin_column(ax, texts, [INK] * len(texts))
    has_errors = fit.has_std_errors
    title = f"Coefficients with {100 * level:g}% confidence intervals" if has_errors else "Coefficients"
    which = "with the largest |t|" if has_errors else "that come first"
    note = lines(
        "A filled point's interval excludes zero." if has_errors else "This fit has no standard errors.",
        "The units differ; standardised=True evens them." * (not standardised and is_lopsided(fit, columns)),
        f"The {len(columns)} of {count(len(offered))} terms {which}." * (len(columns) < len(offered)),
    )
    change = f"Change in {name(fit.response, 24)} per {'standard deviation' if standardised else 'unit'} of the term"
    style.label(ax, change if slopes(fit) else "Estimate", "Term", title, note)
    return style.figure_of(ax)


def _intervals(ax: Axes, names: list[str], estimates: Floats, low: Floats, high: Floats) -> None:
    heights = np.arange(len(names))
    ax.axvline(0, color=MUTED, linewidth=0.9, zorder=2)
    ax.hlines(heights, low, high, colors=BLUE, linewidth=1.8, zorder=3)
    fills = np.where((low > 0) | (high < 0) | np.isnan(low).all(), BLUE, PAPER).tolist()
    ax.scatter(estimates, heights, s=32, facecolors=fills, edgecolors=BLUE, linewidths=1.3, zorder=4)
    ax.set_yticks(heights, names, **style.LITERAL)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0, pad=6)
    ax.spines["left"].set_visible(False)


def is_lopsided(fit: Results, columns: Sequence[int] | None = None) -> bool:
    """Whether one interval would dwarf the others."""
    reaches = np.abs(fit.conf_int()[list(columns or slopes(fit))]).max(axis=1)
    reaches = reaches[np.isfinite(reaches)]
    return len(reaches) > 1 and bool(reaches.max() > _MOST_UNEQUAL * np.sort(reaches)[(len(reaches) - 1) // 2])


def _text(fit: Results, estimate: float, low: float, high: float) -> str:
    if np.isnan(estimate):
        return "aliased"
    middle, *ends = (figure_text(value, fit.digits) for value in (estimate, low, high))
    return middle if np.isnan(low) else f"{middle}  ({ends[0]} to {ends[1]})"


def spreads(fit: Results) -> Floats:
    """The standard deviation of each written column, under the fit's weights."""
    predictors = Predictors(fit.design, fit.solution, "standardised=True")
    root_weight = float(predictors.constant @ predictors.axis)
    return row_lengths(predictors.columns) * (math.sqrt(fit.n / max(fit.n - 1, 1)) / root_weight)
