"""The predictors' correlations as a heat map, with their variance inflation factors."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from suora.inference.collinearity import HIGH_VIF, correlation_columns, per_column, vif_columns
from suora.inference.results import Results
from suora.views.plots import style
from suora.views.plots.coefficients import slopes
from suora.views.plots.points import lines
from suora.views.plots.style import BLUE, INK, MUTED, PAPER, SMALL, VERMILION, name
from suora.views.scene import Scene
from suora.views.text import count, number

_MOST_CORRELATED = 40
_MOST_WRITTEN = 13  # columns whose correlations have room to be written in their cells
_DIVERGING = LinearSegmentedColormap.from_list("suora", [VERMILION, "#F7F7F7", BLUE])


def draw(scene: Scene, ax: Any = None) -> Figure:
    names, *columns = correlation_columns(scene.fit.design, scene.fit.solution).values()
    vifs, texts = _vif_of_each_column(scene.fit)
    kept = np.sort(np.argsort(-np.nan_to_num(vifs), kind="stable")[:_MOST_CORRELATED])
    ticks = [name(names[place], 24) for place in kept]
    margin, side = 0.07 * max(map(len, ticks)), float(np.interp(len(kept), (2, _MOST_WRITTEN, 40), (2.6, 5.4, 6.4)))
    ax = style.panel(ax, (max(side + margin + 2.3, 5.6), side + 0.7 * margin + 1.2))
    cells = _heat_map(ax, np.array([columns[place][kept] for place in kept]))
    ax.set_xticks(range(len(kept)), ticks, **style.LITERAL)
    ax.set_yticks(range(len(kept)), ticks, **style.LITERAL)
    style.slant_if_tight(ax, ticks, min(72 * side, style.room(ax)[0]))
    colours = [VERMILION if vif >= HIGH_VIF else INK for vif in vifs[kept]]
    style.margin_column(ax, [texts[place] for place in kept], colours)
    _colour_bar(ax, cells)
    cut = f"The {len(kept)} of {count(len(names))} terms with the largest VIF." * (len(kept) < len(names))
    note = lines(f"A VIF of {HIGH_VIF} or more marks a term that others repeat.", cut)
    style.label(ax, "Term", "Term", "Correlations and variance inflation", note)
    return style.figure_of(ax)


def _heat_map(ax: Axes, matrix: Any) -> Any:
    cells = ax.imshow(matrix, cmap=_DIVERGING, vmin=-1, vmax=1, aspect="auto", origin="upper", interpolation="nearest")
    for edge in np.arange(len(matrix) - 1) + 0.5:
        ax.axhline(edge, color=PAPER, linewidth=0.8)
        ax.axvline(edge, color=PAPER, linewidth=0.8)
    if len(matrix) <= _MOST_WRITTEN:
        _write_cells(ax, matrix)
    ax.grid(False)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0, pad=5)
    return cells


def _colour_bar(ax: Axes, cells: Any) -> None:
    # Without a layout that makes room for the column of VIFs, the bar has to keep clear of it.
    pad = 0.04 if style.figure_of(ax).get_constrained_layout() else 0.2
    bar = ax.figure.colorbar(cells, ax=ax, shrink=0.7, aspect=25, pad=pad, ticks=np.linspace(-1, 1, 5))
    bar.set_label("Correlation", color=INK, fontsize=SMALL)
    bar.ax.tick_params(color=MUTED, labelcolor=INK, labelsize=SMALL)
    bar.ax.spines[:].set_visible(False)


def _write_cells(ax: Axes, matrix: Any) -> None:
    for (row, column), value in np.ndenumerate(matrix):
        text = "" if np.isnan(value) else f"{round(value, 2) + 0.0:.2f}".replace("-", "−")
        colour = PAPER if abs(value) > 0.75 else INK
        ax.text(column, row, text, color=colour, fontsize=SMALL - (len(matrix) > 9), ha="center", va="center")


def _vif_of_each_column(fit: Results) -> tuple[Any, list[str]]:
    """On the scale of one column's, and in words. The columns of one term share its generalised VIF."""
    vifs, table = np.full(len(fit.names), np.nan), vif_columns(fit.design, fit.solution)
    texts = np.full(len(fit.names), "", dtype=object)
    for term, vif, df in zip(table["term"], table["vif"], table["df"], strict=True):
        places = fit.design.terms[term]
        vifs[places], texts[places] = per_column(vif, df), f"{'GVIF' if df > 1 else 'VIF'} {number(vif, 3)}"
    vifs[np.isnan(fit.coef)], texts[np.isnan(fit.coef)] = np.inf, "aliased"
    return vifs[slopes(fit)], texts[slopes(fit)].tolist()
