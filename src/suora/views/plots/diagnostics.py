"""The four classic plots of residuals, with the extreme rows named."""

import os
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from suora.numerics.double_double import Floats, Indices
from suora.views.plots import style
from suora.views.plots.points import DASHES, MOST_POINTS, sampling_note, scatter
from suora.views.plots.style import BLUE, INK, MUTED, SMALL, VERMILION
from suora.views.scene import Scene, sample_rows

_LABELLED = 3
_DISTANCES = (0.5, 1)
_GUIDE: dict[str, Any] = {"color": MUTED, "linewidth": 0.9, "zorder": 2}

_SMOOTHED_ROWS = 20_000
_FEWEST_SMOOTHED = 20  # a trend through fewer rows shows mostly chance
_TREND_POINTS = 60
_SPAN = 0.75  # the share of the rows that shapes each point of a trend

_FONT = SMALL - 0.5
_GAPS, _RISES = (5, 18, 34), (0, 8, -8, 19, -19, 30, -30)  # in points, like every length here
_CLEARANCE = 2.5
_COST_OF_COVERING, _COST_OF_CLASHING = 30, 1000  # as the distance worth moving to avoid it


def draw_diagnostics(scene: Scene, ax: Any = None) -> Figure:
    rows = np.flatnonzero(~np.isnan(scene.observations["fitted"]))
    fitted, residuals, standardised, leverages, distances = (
        scene.observations[column][rows]
        for column in ("fitted", "residual", "std_residual", "leverage", "cooks_distance")
    )
    shown = sample_rows(len(rows), MOST_POINTS, [standardised, residuals, fitted, leverages, distances])
    outlying, swaying = (_largest(np.abs(values), shown) for values in (standardised, distances))
    # A row of leverage 1 has no standardised residual. Its plain one is 0, so it is drawn there.
    is_pinned = leverages == 1
    pinned = np.flatnonzero(is_pinned)[:_LABELLED]
    shown, swaying = np.union1d(shown, pinned), np.append(pinned, swaying)
    labels = _labels(scene, rows, np.union1d(outlying, swaying))
    spreads, scores = scale_location(standardised), normal_scores(standardised, scene.counts())
    axes = style.panels(ax, 4, 2, (4.3, 3.5))
    for panel, x, y, notable in zip(
        axes,
        (fitted, scores, fitted, leverages),
        (residuals, standardised, spreads, np.where(is_pinned, 0.0, standardised)),
        (outlying, outlying, outlying, swaying),
        strict=True,
    ):
        scatter(panel, x[shown], y[shown], scale=0.7)
        panel.margins(0.06, 0.09)
        if x is fitted:
            panel.plot(*trend(x, y), color=VERMILION, linewidth=1.6, zorder=4)
        if x is leverages:
            _cooks_contours(panel, scene.fit.rank)
        if x is scores:
            panel.plot(ends := [np.nanmin(x), np.nanmax(x)], ends, **_GUIDE)
        elif y is spreads:
            panel.set_ylim(bottom=0)
        else:
            panel.plot(panel.set_xlim(panel.get_xlim()), [0, 0], **_GUIDE)
        name_points(panel, x[shown], y[shown], {int(shown.searchsorted(place)): labels[place] for place in notable})
    _explain(axes, style.name(scene.fit.response, 30), len(pinned) > 0)
    if note := sampling_note(len(shown), len(rows)):
        style.footnote(axes[2], note, is_own=ax is None)
    return style.figure_of(axes[0])


def _explain(axes: list[Axes], response: str, has_pinned: bool) -> None:
    fitted, standardised = f"Fitted {response}", "Standardised residual"
    style.label(axes[0], fitted, "Residual", "Residuals against fitted", "A bend means that the model misses a curve.")
    style.label(axes[1], "Normal quantile", standardised, "Normal Q-Q", "Normal residuals follow the line.")
    style.label(axes[2], fitted, "√|standardised residual|", "Scale-location", "A slope means that the spread changes.")
    style.label(
        axes[3],
        "Leverage",
        standardised,
        "Residuals against leverage",
        "Rows past a dashed Cook's distance D sway the fit." + " The fit goes through any of leverage 1." * has_pinned,
    )


def _largest(sizes: Floats, shown: Indices) -> Indices:
    known = shown[np.isfinite(sizes[shown])]
    return known[np.argsort(-sizes[known], kind="stable")[:_LABELLED]]


def _labels(scene: Scene, rows: Indices, places: Indices) -> dict[int, str]:
    """Rows as the checks and the errors name them, less a file's name that they all share."""
    found = scene.locations(rows[places].tolist())
    split = [found[row].partition(" of ") for row in rows[places].tolist()]
    is_one_source = len({source for _, _, source in split}) <= 1
    texts = style.names(
        (row if is_one_source else f"{row} of {os.path.basename(source)}" for row, _, source in split), 28
    )
    return dict(zip(places.tolist(), texts, strict=True))


def _cooks_contours(ax: Axes, rank: int) -> None:
    ax.set_xlim(left=0)
    right, (bottom, top) = ax.get_xlim()[1], ax.get_ylim()
    ax.set_ylim(bottom, top)
    leverages = np.linspace(0, min(right, 1), 200)[1:]
    for distance in _DISTANCES:
        heights = cooks_contour(distance, rank, leverages)
        for sign in (1, -1):
            ax.plot(leverages, sign * heights, color=VERMILION, linewidth=0.9, linestyle=DASHES, zorder=2)
        # Named in the margin, where no point can be.
        if (sign := 1 if heights[-1] < top else -1) * heights[-1] > bottom and (heights[-1] > 0.3 or distance == 1):
            place: dict[str, Any] = {"textcoords": "offset points", "va": "center", "annotation_clip": False}
            ax.annotate(
                f"D = {distance:g}", (right, sign * heights[-1]), (3, 0), color=VERMILION, fontsize=SMALL, **place
            )


def trend(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Local straight-line fits with tricube weights (Cleveland 1979); empty if there are too few rows."""
    chosen = sample_rows(len(x), _SMOOTHED_ROWS, [])
    x, y = x[chosen], y[chosen]
    is_known = np.isfinite(y)
    x, y = x[is_known], y[is_known]
    distinct = np.unique(x)
    if len(x) < _FEWEST_SMOOTHED or len(distinct) < 2:
        return np.empty(0), np.empty(0)
    if len(distinct) < _FEWEST_SMOOTHED // 2:
        return distinct, np.array([y[x == value].mean() for value in distinct])
    # The few outermost rows would steer the ends alone.
    low, high = np.quantile(x, [0.005, 0.995], method="nearest")
    grid = np.linspace(low, high, _TREND_POINTS)
    offsets = (x - grid[:, None]) / np.ptp(x)
    reach = np.quantile(np.abs(offsets), _SPAN, axis=1, keepdims=True) * 1.001 + 1e-12
    weights = np.maximum(1 - np.abs(offsets / reach) ** 3, 0) ** 3
    weights /= weights.sum(axis=1, keepdims=True)
    centres = np.vecdot(weights, offsets)
    offsets -= centres[:, None]
    slopes = (weights * offsets) @ y / (np.vecdot(weights * offsets, offsets) + 1e-6 * reach[:, 0] ** 2)
    return grid, weights @ y - slopes * centres


def normal_scores(values: Floats, counts: Floats | None = None) -> Floats:
    """Where each value would lie in a normal sample, at the plotting positions of R's `qqnorm`; NaN stays NaN."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    sizes = np.ones(len(order)) if counts is None else counts[order]
    n = sizes.sum()
    shift = 3 / 8 if n <= 10 else 1 / 2
    scores = np.full(len(values), np.nan)
    scores[order] = ndtri((np.cumsum(sizes) - (sizes - 1) / 2 - shift) / (n + 1 - 2 * shift))
    return scores


def scale_location(std_residuals: Floats) -> Floats:
    """The root of a residual's size, which is far less skewed than the size itself."""
    return np.sqrt(np.abs(std_residuals))


def cooks_contour(distance: float, rank: int, leverages: Floats) -> Floats:
    """The standardised residual at which a row of each leverage has the given Cook's distance."""
    return np.sqrt(distance * rank * (1 - leverages) / leverages)


def name_points(ax: Axes, x: Floats, y: Floats, labels: Mapping[int, str]) -> None:
    """Label some of a panel's points, by their places in `x` and `y`, once its limits and lines are final."""
    size = style.room(ax)
    corners = np.array([ax.get_xlim(), ax.get_ylim()]).T

    def on_page(points: Floats) -> Floats:
        return (points - corners[0]) / (corners[1] - corners[0]) * size  # type: ignore[no-any-return]

    points = on_page(np.column_stack((x, y)))
    traces = [
        _traced(on_page(np.asarray(line.get_xydata()))) for line in ax.lines if line.get_transform() is ax.transData
    ]
    marks, taken = np.concatenate([points, *traces]), np.empty((0, 2))
    ax.scatter(x[list(labels)], y[list(labels)], s=20, color=BLUE, edgecolors=INK, linewidths=0.7, zorder=4.5)
    for place, text in labels.items():
        half = np.array([0.3 * _FONT * len(text), _FONT / 2])
        offsets = np.array(
            [(side * gap, rise) for gap, rise, side in product(_GAPS, _RISES, (1, -1))], dtype=np.float64
        )
        centres = points[place] + offsets + np.sign(offsets) * (half[0], 0)
        is_outside = ((centres < half) | (centres + half > size)).any(axis=1)
        costs = np.hypot(*offsets.T) + _COST_OF_COVERING * np.sqrt(_covered(centres, half, marks))
        costs += (
            3
            * _COST_OF_COVERING
            * np.array([_covered(_pointer(points[place], offset), 0, taken).any() for offset in offsets])
        )
        best = np.argmin(costs + _COST_OF_CLASHING * (is_outside + (_covered(centres, half, taken) > 0) * 1.0))
        outline = centres[best] + half * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
        pointer = _pointer(points[place], offsets[best])
        marks, taken = np.concatenate((marks, pointer)), np.concatenate((taken, _traced(outline)))
        _write(ax, text, (x[place], y[place]), *offsets[best].tolist())


def _pointer(point: Floats, offset: Floats) -> Floats:
    return point + np.linspace(0.2, 1, 12)[:, None] * offset


def _traced(corners: Floats) -> Floats:
    """Points close together along a line."""
    steps = np.linspace(0, 1, max(100 // max(len(corners), 1), 1), endpoint=False)[:, None, None]
    return (corners[:-1] + steps * np.diff(corners, axis=0)).reshape(-1, 2)


def _covered(centres: Floats, half: Floats | int, marks: Floats) -> Floats:
    """How many marks a box would cover at each of some centres."""
    return (np.abs(centres[:, None] - marks) < half + _CLEARANCE).all(axis=2).sum(axis=1)  # type: ignore[no-any-return]


def _write(ax: Axes, text: str, point: tuple[float, float], across: float, up: float) -> None:
    pointer = {
        "arrowstyle": "-",
        "color": MUTED,
        "linewidth": 0.5,
        "shrinkA": 1,
        "patchA": None,
        "relpos": (float(across < 0), 0.5),
    }
    ax.annotate(
        text,
        point,
        (across, up),
        textcoords="offset points",
        ha="left" if across > 0 else "right",
        va="center",
        color=INK,
        fontsize=_FONT,
        arrowprops=pointer if up or abs(across) > _GAPS[0] else None,
        zorder=5,
        in_layout=False,
        **style.LITERAL,
    )
