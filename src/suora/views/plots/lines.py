"""The fit among its rows: against the one predictor, level by level, as squares, or observed against fitted."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from suora.errors import SuoraError
from suora.inference.prediction import interval_of
from suora.inference.results import Results
from suora.inference.statistics import t_quantile
from suora.numerics.double_double import Floats, Indices
from suora.views.plots import style
from suora.views.plots.points import (
    DASHES,
    MOST_MARKED,
    Subject,
    dashes,
    line_layer,
    lines,
    point_style,
    sampling_note,
    scatter,
    weights_at,
)
from suora.views.plots.style import INK, MARKERS, MUTED, ORANGE, PALETTE, PAPER, VERMILION, Entry, name, write_out
from suora.views.scene import Curve, Group, curve, groups_of, means
from suora.views.text import sse_text

_MOST_LEVELS = 40  # along an axis
_BAND_ALPHA = 0.16

_MOST_UNEQUAL = 8  # the ratio of the two ranges, past which equal axes would leave a sliver


def draw_fit(subject: Subject, ax: Any = None, level: float = 0.95, interval: str = "confidence") -> Figure:
    t_quantile(level, 1)
    interval_of(subject.fit, interval, level, 1)
    ax, cloud, shown = style.panel(ax), subject.cloud, subject.sample()
    factors = sorted(subject.fit.design.factor_levels.items(), key=lambda pair: -len(pair[1]))
    names, sizes = tuple(column for column, _ in factors), [len(levels) for _, levels in factors]
    is_plain = bool(cloud.numbers or cloud.codes) and not set(cloud.numbers) & set(names)
    if is_plain and len(cloud.numbers) == 1 and math.prod(sizes) <= len(PALETTE):
        _against_number(ax, subject, shown, names, level, interval)
    elif interval == "prediction":
        raise SuoraError("A prediction band needs one numeric predictor to be drawn along. Leave the interval out.")
    elif is_plain and not cloud.numbers and sizes[0] <= _MOST_LEVELS and math.prod(sizes[1:]) <= len(PALETTE):
        _against_levels(ax, subject, shown, names, level)
    elif not (subject.fit.design.terms or subject.fit.design.effect_sizes):
        _against_order(ax, subject, shown)
    else:
        _against_fitted(ax, subject, shown)
    return style.figure_of(ax)


def _against_number(
    ax: Axes, subject: Subject, shown: Indices, factors: tuple[str, ...], level: float, kind: str
) -> None:
    ((column, values),) = subject.cloud.numbers.items()
    x = subject.place(column, values)
    entries: list[Entry] = []
    has_band = False
    for index, group in enumerate(groups_of(subject.fit, subject.cloud, factors)):
        colour = PALETTE[index] if factors else VERMILION
        _group_points(ax, subject, x, shown, group, index)
        fitted = curve(subject.fit, subject.cloud, group, level, kind)
        line = _curve(ax, subject.place(column, fitted.x), fitted, colour, line_layer(len(shown)))
        has_band |= bool(np.isfinite(fitted.lower).any() and np.ptp(fitted.x))
        entries += (
            _level_entry(subject.fit, group, index)
            if factors
            else [(_point_key(0), "Observed"), (line, subject.adjective)]
        )
    if subject.best is not None and not factors and not subject.best.aliased:
        best = curve(subject.best, subject.cloud, group, level)
        (line,) = ax.plot(subject.place(column, best.x), best.fitted, color=INK, linewidth=1, linestyle=":", zorder=2)
        entries.append((line, "Least squares"))
    if has_band:
        weighted = " at the rows' weights" * (kind == "prediction" and subject.cloud.precisions is not None)
        band = Patch(color=MUTED if factors else VERMILION, alpha=_BAND_ALPHA, linewidth=0)
        entries.append((band, f"{100 * level:g}% {kind} band{weighted}"))
    subject.mark_dates(column, ax.xaxis)
    if not subject.dates and np.array_equal(x[shown], np.rint(x[shown])) and np.ptp(x[shown]) > 0:
        write_out(ax.xaxis, whole=True)
    _finish(ax, subject, shown, subject.axis_name(column), entries + _residual_entry(subject))


def _curve(ax: Axes, x: Floats, fitted: Curve, colour: str, layer: float) -> Line2D:
    """The line, with its band if it has one. If all rows share one x, it is a short dash."""
    if np.isfinite(fitted.lower).any():
        ax.fill_between(x, fitted.lower, fitted.upper, color=colour, alpha=_BAND_ALPHA, linewidth=0, zorder=1)
    if x[0] == x[-1]:
        ax.scatter(x[:1], fitted.fitted[:1], marker="_", s=600, color=colour, linewidth=2, zorder=layer)
    return ax.plot(x, fitted.fitted, color=colour, linewidth=2, zorder=layer)[0]


def _group_points(ax: Axes, subject: Subject, x: Floats, shown: Indices, group: Group, index: int) -> None:
    cloud = subject.cloud
    is_member = np.isin(shown, group.places)
    places, looks = shown[is_member], point_style(len(shown), weights_at(cloud, shown))
    if cloud.weights is not None:
        looks["s"] = looks["s"][is_member]
    ax.scatter(x[places], cloud.observed[places], color=PALETTE[index], marker=MARKERS[index], **looks)
    if len(cloud) <= MOST_MARKED and cloud.numbers:
        dashes(ax, x[places], (cloud.fitted[places], cloud.observed[places]), PALETTE[index] if group.levels else MUTED)


def _against_levels(ax: Axes, subject: Subject, shown: Indices, factors: tuple[str, ...], level: float) -> None:
    """A strip of points for each level, with the fitted mean and its interval beside it."""
    fit, cloud, factor = subject.fit, subject.cloud, factors[0]
    groups, texts = groups_of(fit, cloud, factors[1:]), fit.design.factor_levels[factor]
    room = 0.8 / len(groups)
    jitter = np.random.default_rng(0).uniform(-0.3, 0.1, len(cloud)) * room
    entries: list[Entry] = []
    for index, group in enumerate(groups):
        centre = (index + 0.5) * room - 0.4
        _group_points(ax, subject, cloud.codes[factor] + centre + jitter, shown, group, index)
        fitted = means(fit, cloud, factor, group, level)
        x, colour = fitted.x + centre + 0.25 * room, INK if factors[1:] else VERMILION
        ax.vlines(x, fitted.lower, fitted.upper, colors=colour, linewidth=1.6, zorder=4)
        ax.scatter(
            x, fitted.fitted, marker="_", s=min(900 * room / len(texts), 140), color=colour, linewidth=2, zorder=4
        )
        entries += _level_entry(fit, group, index, "") if factors[1:] else [(_point_key(0), "Observed")]
    has_interval = fit.has_std_errors
    mean = Line2D([], [], color=colour, marker="+" if has_interval else "_", markersize=11, markeredgewidth=2, ls="")
    entries.append((mean, f"{subject.adjective} mean" + (f" with {100 * level:g}% interval" if has_interval else "")))
    ticks = style.names(texts, 20)
    ax.set_xticks(range(len(texts)), ticks, **style.LITERAL)
    ax.set_xlim(-0.6, len(texts) - 0.4)
    ax.grid(False, axis="x")
    _finish(ax, subject, shown, name(factor), entries, drop=style.slant_if_tight(ax, ticks, style.room(ax)[0]))


def _against_order(ax: Axes, subject: Subject, shown: Indices) -> None:
    """A model of the mean alone has no predictor to draw against."""
    cloud = subject.cloud
    _points_and_residuals(ax, subject, cloud.rows[shown].astype(np.float64), shown)
    mean = ax.axhline(cloud.fitted[0], color=VERMILION, linewidth=2, zorder=4)
    write_out(ax.xaxis, whole=True)
    entries: list[Entry] = [(_point_key(0), "Observed"), (mean, subject.adjective), *_residual_entry(subject)]
    _finish(ax, subject, shown, "Row", entries)


def _against_fitted(ax: Axes, subject: Subject, shown: Indices) -> None:
    fitted = subject.cloud.fitted[shown]
    _points_and_residuals(ax, subject, fitted, shown)
    ends = [fitted.min(), fitted.max()]
    (line,) = ax.plot(ends, ends, color=VERMILION, linewidth=2, zorder=line_layer(len(shown)))
    response, adjective = name(subject.fit.response, 28), subject.adjective
    entries: list[Entry] = [
        (_point_key(0), "Rows"),
        (line, f"Observed = {adjective.lower()}"),
        *_residual_entry(subject),
    ]
    _finish(ax, subject, shown, f"{adjective} {response}", entries, f"Observed {response}")


def _points_and_residuals(ax: Axes, subject: Subject, x: Floats, shown: Indices) -> None:
    cloud = subject.cloud
    scatter(ax, x, cloud.observed[shown], weights_at(cloud, shown))
    if len(cloud) <= MOST_MARKED:
        dashes(ax, x, (cloud.fitted, cloud.observed))


def _point_key(index: int, linestyle: Any = "") -> Line2D:
    colour = PALETTE[index]
    return Line2D(
        [],
        [],
        color=colour,
        marker=MARKERS[index],
        linestyle=linestyle,
        markersize=6.5,
        markeredgecolor=PAPER,
        markeredgewidth=0.5,
    )


def _level_entry(fit: Results, group: Group, index: int, linestyle: str = "-") -> list[Entry]:
    levels, columns = fit.design.factor_levels, style.names(group.codes, 20)
    texts = (style.names(levels[column], 24)[code] for column, code in group.codes.items())
    return [
        (
            _point_key(index, linestyle),
            ", ".join(f"{column} = {text}" for column, text in zip(columns, texts, strict=True)),
        )
    ]


def _residual_entry(subject: Subject) -> list[Entry]:
    key = Line2D([], [], color=MUTED, linestyle=DASHES, linewidth=0.9)
    return [(key, "Residual")] if len(subject.cloud) <= MOST_MARKED else []


def _finish(
    ax: Axes, subject: Subject, shown: Indices, x: str, entries: list[Entry], y: str = "", drop: float = 0
) -> None:
    style.label(ax, x, y or name(subject.fit.response, 36), subject.title, subject.note(len(shown)))
    style.legend(ax, entries, drop)


def draw_squares(subject: Subject, ax: Any = None) -> Figure:
    cloud, shown = subject.cloud, subject.sample(MOST_MARKED)
    ((column, values),) = cloud.numbers.items()
    x, y, fitted = subject.place(column, values[shown]), cloud.observed[shown], cloud.fitted[shown]
    (everything,) = groups_of(subject.fit, cloud, ())
    line = curve(subject.fit, cloud, everything, 0.95)
    along = subject.place(column, line.x)
    stretch = _stretch(x, np.concatenate((y, fitted)))
    ax = style.panel(ax, (6.4, 5.4))
    fill = to_rgba(ORANGE, float(np.interp(len(x), (10, MOST_MARKED), (0.3, 0.1))))
    # Each square opens away from the line, so that the line does not cut through it.
    rises = np.interp(x, along, np.gradient(line.fitted))
    for at, observed, predicted, rise in zip(x, y, fitted, rises, strict=True):
        side = abs(observed - predicted)
        left = at - side * stretch if (observed > predicted) == (rise > 0) else at
        square = Rectangle((left, min(observed, predicted)), side * stretch, side, zorder=1.5)
        square.set(facecolor=fill, edgecolor=ORANGE, linewidth=0.8)
        ax.add_patch(square)
    (drawn,) = ax.plot(along, line.fitted, color=VERMILION, linewidth=2, zorder=2.5)
    points = scatter(ax, x, y, weights_at(cloud, shown))
    ax.set_aspect(stretch, adjustable="box" if len(ax.get_shared_x_axes().get_siblings(ax)) > 1 else "datalim")
    heading = subject.figures if subject.best is not None else f"SSE = {sse_text(cloud.sse)}"
    if stretch != 1:
        remark = "The axes differ in scale. Read the side of a square on the vertical one."
    else:
        remark = "The axes are equal, so the SSE is the total area of the squares."
    weighting = "" if cloud.weights is None else "Each square counts by the weight of its row."
    note = lines(subject.title, remark, weighting, sampling_note(len(shown), len(cloud)))
    subject.mark_dates(column, ax.xaxis)
    style.label(ax, subject.axis_name(column), name(subject.fit.response), heading, note)
    style.legend(ax, [(points, "Observed"), (drawn, subject.adjective), (square, "Squared residual")])
    return style.figure_of(ax)


def _stretch(x: Floats, y: Floats) -> float:
    """The units of x that look as long as one of y: one, unless the ranges are too unlike."""
    ratio = float(np.ptp(x) / np.ptp(y)) if np.ptp(x) and np.ptp(y) else 1.0
    return 1.0 if 1 / _MOST_UNEQUAL <= ratio <= _MOST_UNEQUAL else ratio
