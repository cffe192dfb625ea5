"""What the model predicts as one predictor changes: marginal means, and each predictor's effect with its band."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from suora.data.batch import find
from suora.errors import SuoraError
from suora.formula.tree import columns_of, term_columns
from suora.inference.estimates import Estimates
from suora.inference.margins import ReferenceGrid, Typical, marginal_means, on_original_scale
from suora.inference.prediction import FAR_LEVERAGE
from suora.inference.results import Results
from suora.numerics.double_double import Mask
from suora.numerics.solution import CLASSICAL
from suora.views.plots import style
from suora.views.plots.points import lines, mark_dates
from suora.views.plots.style import BLUE, MARKERS, PALETTE
from suora.views.scene import Scene
from suora.views.text import count, number
from suora.wording import shown

_POINTS = 100
_MOST_LEVELS = 40
_FAR_OUTSIDE = "Predictions far outside the data (a leverage above 1) are not drawn."
_USUAL_PANELS, _MOST_PANELS = 9, 36


def drawable(fit: Results) -> list[str]:
    """The predictors that have an axis: numbers, and factors of few enough levels."""
    design = fit.design
    if (
        design.formula is None
        or design.effect_sizes
        or not fit.solution.is_projection
        or set(design.factor_levels) & set(design.numeric_columns)
    ):
        return []
    read = dict.fromkeys(name for term in design.formula.terms for variable in term for name in columns_of(variable))
    return [name for name in read if len(design.factor_levels.get(name, ())) <= _MOST_LEVELS]


def _partners(fit: Results, column: str) -> list[str]:
    """The predictors that a column interacts with, and that have few enough values for a colour each."""
    levels, reads = fit.design.factor_levels, (term_columns(term) for term in fit.design.variables.values())
    shared = {name for names in reads if column in names for name in names}
    found = [name for name in drawable(fit) if name in shared - {column} and len(levels.get(name, ())) <= len(PALETTE)]
    return sorted(found, key=lambda name: name not in levels)


def draw_means(
    scene: Scene,
    ax: Any = None,
    column: str | None = None,
    by: str | None = None,
    at: Any = None,
    level: float = 0.95,
    original_scale: bool = False,
) -> Figure:
    levels = scene.fit.design.factor_levels
    factors = sorted(
        (name for name in drawable(scene.fit) if name in levels and name != by), key=lambda name: -len(levels[name])
    )
    if column is None and factors:
        column, *others = factors
        by = by or next(
            (
                name
                for name in (*_partners(scene.fit, column), *others)
                if name in others and len(levels[name]) <= len(PALETTE)
            ),
            None,
        )
    ax = style.panel(ax)
    is_cut = _draw(ax, scene, str(column), by, at or {}, level, original_scale)
    style.label(
        ax,
        ax.get_xlabel(),
        ax.get_ylabel(),
        f"Estimated marginal means with {100 * level:g}% intervals",
        lines(_held(original_scale), _FAR_OUTSIDE * is_cut),
    )
    return style.figure_of(ax)


def draw_effects(
    scene: Scene, ax: Any = None, terms: Any = None, level: float = 0.95, original_scale: bool = False
) -> Figure:
    fit, offered = scene.fit, drawable(scene.fit)
    columns = offered[:_USUAL_PANELS] if terms is None else _named(fit, terms, offered)
    across = min(len(columns), 2 if len(columns) <= 4 else 3)
    axes = style.panels(ax, len(columns), across, {1: style.SIZE, 2: (4.3, 3.8), 3: (3.3, 3.2)}[across])
    is_cut = False
    for panel, column, title in zip(axes, columns, style.names(columns, 24), strict=True):
        by, at = next(iter(_partners(fit, column)), None), {}
        if column in scene.numbers:
            typical = scene.typical[column]
            is_binary = typical.values is not None and len(typical.values) <= 2
            at[column] = [typical.low, typical.high] if is_binary else np.linspace(typical.low, typical.high, _POINTS)
        if by in scene.numbers:
            at[by] = _some_values(scene.typical[by])
        is_cut |= _draw(panel, scene, column, by, at, level, original_scale)
        style.label(panel, panel.get_xlabel(), panel.get_ylabel(), f"Effect of {title}")
    cut = f"The first {len(columns)} of {count(len(offered))} predictors." * (
        terms is None and len(offered) > len(columns)
    )
    style.footnote(
        axes[-1],
        lines(f"With {100 * level:g}% confidence limits.", _held(original_scale), _FAR_OUTSIDE * is_cut, cut),
        is_own=ax is None,
    )
    return style.figure_of(axes[0])


def _held(original_scale: bool) -> str:
    return (
        "Other numbers stand at their means, and other factors count equally." + " These are medians." * original_scale
    )


def _named(fit: Results, terms: Any, offered: list[str]) -> list[str]:
    wanted = [terms] if isinstance(terms, str) else list(terms)
    variables = fit.design.variables
    names = (
        name
        for term in wanted
        for name in (sorted(term_columns(variables[term])) if term in variables else [str(term)])
    )
    columns = list(dict.fromkeys(offered[find(name, offered, "the predictors that can be drawn")] for name in names))
    if not 0 < len(columns) <= _MOST_PANELS:
        raise SuoraError(f"terms= names {len(columns):,} predictors. Name from 1 to {_MOST_PANELS} of them.")
    return columns


def _some_values(typical: Typical) -> list[float]:
    """A number's own values if they are few, or else its mean and a standard deviation to either side."""
    if typical.values is not None and len(typical.values) <= 3:
        return sorted(typical.values)
    reach = typical.spread.length / math.sqrt(typical.spread.n)
    return [float(np.clip(typical.spread.mean + side * reach, typical.low, typical.high)) for side in (-1, 0, 1)]


def _draw(ax: Axes, scene: Scene, column: str, by: str | None, at: Any, level: float, original_scale: bool) -> bool:
    """Returns whether anything was left out for lying far outside the data."""
    fit = scene.fit
    grid = ReferenceGrid(fit, lambda: scene.typical, [column] if by is None else [by, column], at)
    column, n_series = grid.columns[-1], math.prod(grid.shape[:-1])
    if n_series > len(PALETTE):
        raise SuoraError(
            f"{shown(by)} has {n_series:,} values, and there are {len(PALETTE)} colours. Choose some with at=."
        )
    is_far = _is_far(fit, grid)
    figures = Estimates(*np.where(is_far, np.nan, marginal_means(fit, grid))).columns(fit.solution, level)
    figures = on_original_scale(fit, figures) if original_scale else figures
    series = zip(*(figures[name].reshape(n_series, -1) for name in ("estimate", "conf_low", "conf_high")), strict=True)
    is_curve, x, keys = column in scene.numbers and grid.shape[-1] > _MOST_LEVELS, grid.axes[column], []
    for index, (middle, low, high) in enumerate(series):
        colour = PALETTE[index] if by else BLUE
        if is_curve:
            ax.fill_between(x, low, high, color=colour, alpha=0.16, linewidth=0)
            keys += ax.plot(x, middle, color=colour, linewidth=2)
        else:
            places = np.arange(len(x)) + 0.4 * ((index + 0.5) / n_series - 0.5)
            ax.vlines(places, low, high, colors=colour, linewidth=1.6)
            keys += ax.plot(
                places, middle, color=colour, marker=MARKERS[index], linestyle=":" if by else "", linewidth=1
            )
    drop = 0.0
    if not is_curve:
        ticks = _labels(scene, grid, column)
        ax.set_xticks(range(len(x)), ticks, **style.LITERAL)
        ax.set_xlim(-0.6, len(x) - 0.4)
        drop = style.slant_if_tight(ax, ticks, style.room(ax)[0])
    elif column in scene.dates:
        mark_dates(ax.xaxis)
    response = next(columns_of(grid.design.formula.response)) if original_scale else fit.response
    style.label(ax, style.name(column, 32), style.name(response, 28))
    if by is not None:
        texts = (f"{style.name(grid.columns[0], 20)} = {text}" for text in _labels(scene, grid, grid.columns[0]))
        style.legend(ax, list(zip(keys, texts, strict=True)), drop)
    return bool(is_far.any())


def _is_far(fit: Results, grid: ReferenceGrid) -> Mask:
    """The means of a leverage above one, whose bands would flatten all others. With weights that has no scale."""
    classical = replace(fit, solution=replace(fit.solution, covariance=CLASSICAL))
    is_far: Mask = marginal_means(classical, grid).std_errors > FAR_LEVERAGE**0.5 * fit.sigma
    return is_far & (not fit.is_weighted)


def _labels(scene: Scene, grid: ReferenceGrid, column: str) -> list[str]:
    values = grid.labels(column)
    if column in scene.dates:
        return [str(np.datetime64(round(days), "D")) for days in values]
    return style.names((each if isinstance(each, str) else number(each, 4) for each in values), 20)
