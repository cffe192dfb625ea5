"""Plots with one mark or panel for each term: coefficients, correlations and added variables."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from suora.errors import SuoraError
from suora.inference.collinearity import HIGH_VIF, Predictors, correlation_columns, per_column
from suora.inference.results import Results
from suora.numerics.double_double import Floats, Mask
from suora.numerics.linalg import row_lengths
from suora.views.plots import style
from suora.views.plots.points import MOST_POINTS, lines, sampling_note, scatter, weights_at
from suora.views.plots.style import BLUE, INK, MUTED, PAPER, SMALL, VERMILION, figure_text, name
from suora.views.scene import Cloud, Scene, gather, sample_rows
from suora.views.sentences import strongest
from suora.views.text import count, number, p_phrase
from suora.wording import either, listed, shown

_MOST_COEFFICIENTS = 50
_MOST_UNEQUAL = 20  # the longest interval's reach over a typical one's, past which the others are specks

_MOST_CORRELATED = 40
_MOST_WRITTEN = 13  # columns whose correlations have room to be written in their cells
_DIVERGING = LinearSegmentedColormap.from_list("suora", [VERMILION, "#F7F7F7", BLUE])

_USUAL_PANELS, _MOST_PANELS = 12, 36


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


def draw_coefficients(
    scene: Scene, ax: Any = None, level: float = 0.95, terms: Any = None, standardised: bool = False
) -> Figure:
    if not (fit := scene.fit).names:
        raise SuoraError("This fit has only fixed effects, and no coefficient to draw. See fixed_effects().")
    offered = (slopes(fit) or [0]) if terms is None else chosen_columns(fit, terms)
    columns = list(offered) if len(offered) <= _MOST_COEFFICIENTS else strongest(fit, offered, _MOST_COEFFICIENTS)
    figures = np.column_stack((fit.coef, fit.conf_int(level)))[columns]
    if standardised:
        figures *= scales(fit)[columns, None]
    names, texts = style.names((fit.names[column] for column in columns), 32), [_text(fit, *row) for row in figures]
    width = max(3.9 + 0.07 * (max(map(len, names)) + max(map(len, texts))), style.SIZE[0])
    ax = style.panel(ax, (width, 1.6 + (0.3 if len(columns) <= 15 else 0.2) * len(columns)))
    _intervals(ax, names, *figures.T)
    style.margin_column(ax, texts, [INK] * len(texts))
    has_errors = fit.has_std_errors
    title = "Rescaled coefficients" if standardised else "Coefficients"
    title += f" with {100 * level:g}% confidence intervals" * has_errors
    which = "with the largest |t|" if has_errors else "that come first"
    note = lines(
        "A filled point's interval excludes zero." if has_errors else "This fit has no standard errors.",
        "Each slope is times its term's standard deviation; indicators are not rescaled." * standardised,
        either("The units differ; standardised=True evens them.", "The units differ.")
        * (not standardised and is_lopsided(fit, columns)),
        f"The {len(columns)} of {count(len(offered))} terms {which}." * (len(columns) < len(offered)),
    )
    change = (
        f"Change in {name(fit.response, 24)} per "
        f"{'standard deviation, or from 0 to 1' if standardised else 'unit of the term'}"
    )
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
    """Whether one interval would dwarf the others, in a fit whose terms' spreads are known."""
    if not fit.solution.is_ordinary:
        return False
    reaches = np.abs(fit.conf_int()[list(columns or slopes(fit))]).max(axis=1)
    reaches = reaches[np.isfinite(reaches)]
    return len(reaches) > 1 and bool(reaches.max() > _MOST_UNEQUAL * np.sort(reaches)[(len(reaches) - 1) // 2])


def _text(fit: Results, estimate: float, low: float, high: float) -> str:
    if np.isnan(estimate):
        return "aliased"
    middle, *ends = (figure_text(value, fit.digits) for value in (estimate, low, high))
    return middle if np.isnan(low) else f"{middle}  ({ends[0]} to {ends[1]})"


def scales(fit: Results) -> Floats:
    """The standard deviation of each written column, under the fit's weights; 1 for an indicator."""
    predictors = Predictors(fit.design, fit.solution, "standardised=True")
    root_weight = float(predictors.constant @ predictors.axis)
    spreads = row_lengths(predictors.columns) * (math.sqrt(fit.n / max(fit.n - 1, 1)) / root_weight)
    return np.where(predictors.is_indicator, 1.0, spreads)


def draw_correlation(scene: Scene, ax: Any = None) -> Figure:
    names, *columns = correlation_columns(scene.fit.design, scene.fit.solution).values()
    vifs, texts, is_high = _vif_of_each_column(scene.fit)
    kept = np.sort(np.argsort(-np.nan_to_num(vifs), kind="stable")[:_MOST_CORRELATED])
    ticks = style.names((names[place] for place in kept), 24)
    margin, side = 0.07 * max(map(len, ticks)), float(np.interp(len(kept), (2, _MOST_WRITTEN, 40), (2.6, 5.4, 6.4)))
    ax = style.panel(ax, (max(side + margin + 2.3, 5.6), side + 0.7 * margin + 1.2))
    cells = _heat_map(ax, np.array([columns[place][kept] for place in kept]))
    ax.set_xticks(range(len(kept)), ticks, **style.LITERAL)
    ax.set_yticks(range(len(kept)), ticks, **style.LITERAL)
    style.slant_if_tight(ax, ticks, min(72 * side, style.room(ax)[0]))
    colours = [VERMILION if high else INK for high in is_high[kept]]
    style.margin_column(ax, [texts[place] for place in kept], colours)
    _colour_bar(ax, cells)
    cut = f"The {len(kept)} of {count(len(names))} terms with the largest VIF." * (len(kept) < len(names))
    note = lines(
        f"Red marks a VIF of {HIGH_VIF} or more, unless it is due to a term's own powers, interactions or levels.", cut
    )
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


def _vif_of_each_column(fit: Results) -> tuple[Floats, list[str], Mask]:
    """As the check has it, on the scale of one column's; in words; and whether it is a concern."""
    predictors, size = Predictors(fit.design, fit.solution, "This plot"), len(fit.names)
    vifs, is_high = np.full(size, np.nan), np.isnan(fit.coef)
    for term, (vif, df) in predictors.vifs().items():
        vifs[fit.design.terms[term]] = vif = per_column(vif, df)
        if df and vif >= HIGH_VIF and not predictors.is_structural(term):
            is_high[fit.design.terms[term]] = True
    texts = ["aliased" if np.isnan(coef) else f"VIF {number(vif, 3)}" for vif, coef in zip(vifs, fit.coef, strict=True)]
    first = slopes(fit).start
    return np.where(np.isnan(fit.coef), np.inf, vifs)[first:], texts[first:], is_high[first:]


def estimated(fit: Results) -> list[int]:
    return [column for column in slopes(fit) if np.isfinite(fit.solution.unit_errors[column])]


def draw_added_variables(scene: Scene, ax: Any = None, terms: Any = None) -> Figure:
    fit = scene.fit
    columns = strongest(fit, estimated(fit), _USUAL_PANELS) if terms is None else _checked(fit, terms)
    scene.observations  # noqa: B018  (the slopes are those of the fitted rows alone, so others are refused)
    cloud = gather(fit, scene.source, unexplained_maps(fit, columns))
    across = len(columns) if len(columns) <= 3 else 2 if len(columns) == 4 else 3
    axes = style.panels(ax, len(columns), across, {1: style.SIZE, 2: (4.3, 3.5), 3: (3.2, 2.8)}[across])
    response = name(fit.response, 24 if across < 3 else 16)
    names = style.names((fit.names[column] for column in columns), 26)
    for panel, column, term, (x, y) in zip(axes, columns, names, added_variables(fit, cloud, columns), strict=True):
        shown = sample_rows(len(x), MOST_POINTS if across < 3 else 2000, [x, y])
        scatter(panel, x[shown], y[shown], weights_at(cloud, shown), 1 / across**0.5)
        ends = np.array([x.min(), x.max()])
        panel.plot(ends, fit.coef[column] * ends, color=VERMILION, linewidth=1.8, zorder=4)
        style.label(panel, f"{term} | others", f"{response} | others", term, _slope(fit, column))
    total = len(estimated(fit))
    is_cut = terms is None and total > len(columns)
    cut = (
        f"The {len(columns)} of {count(total)} terms with the largest |t|{either('; terms= chooses others', '')}."
        if is_cut
        else ""
    )
    meaning = "“| others” is what is left after the other terms." if ax is None else ""
    if note := lines(meaning, cut, sampling_note(len(shown), len(cloud))):
        style.footnote(axes[-1], note, is_own=ax is None)
    return style.figure_of(axes[0])


def _checked(fit: Results, terms: Any) -> list[int]:
    columns = [column for column in chosen_columns(fit, terms) if column in estimated(fit)]
    if not 0 < len(columns) <= _MOST_PANELS:
        raise SuoraError(
            f"terms= names {len(columns):,} slopes that have standard errors. Name from 1 to {_MOST_PANELS} of them."
        )
    return columns


def _slope(fit: Results, column: int) -> str:
    slope, p = f"slope {figure_text(fit.coef[column], fit.digits)}", fit.p_value[column]
    return slope if np.isnan(p) else f"{slope},  {p_phrase(p, fit.digits)}"


def unexplained_maps(fit: Results, columns: Sequence[int]) -> Floats:
    """Weights on the basis that give what the other terms leave of each of these columns.

    That is X (X'X)^-1 e / (e' (X'X)^-1 e), with e the column's own axis, and so needs no further fit.
    """
    solution = fit.solution
    assert solution.r_inverse is not None
    root = solution.coefficient_root()[list(columns)]
    lengths = row_lengths(root)[:, None]
    return solution.in_basis(solution.r_inverse @ (root / lengths).T) / lengths


def added_variables(fit: Results, cloud: Cloud, columns: Sequence[int]) -> list[tuple[Floats, Floats]]:
    """For a cloud gathered with `unexplained_maps`: what the other terms leave of each column, and of the response."""
    return [(x, cloud.residuals + fit.coef[column] * x) for column, x in zip(columns, cloud.combined, strict=True)]
