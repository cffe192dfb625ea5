"""Each residual as a square, whose areas add up to the SSE."""

from typing import Any

import numpy as np
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from suora.numerics.double_double import Floats
from suora.views.plots import style
from suora.views.plots.points import MOST_MARKED, Subject, lines, sampling_note, scatter, weights_at
from suora.views.plots.style import ORANGE, VERMILION, name
from suora.views.scene import curve, groups_of
from suora.views.text import sse_text

_MOST_UNEQUAL = 8  # the ratio of the two ranges, past which equal axes would leave a sliver


def draw(subject: Subject, ax: Any = None) -> Figure:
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
