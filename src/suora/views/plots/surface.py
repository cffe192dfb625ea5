"""Two predictors: the rows and the fitted surface in three dimensions."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from mpl_toolkits.mplot3d import Axes3D
from mpl_toolkits.mplot3d.art3d import Line3DCollection

from suora.errors import SuoraError
from suora.numerics.double_double import Floats
from suora.views.plots import style
from suora.views.plots.points import MOST_MARKED, Subject, point_style, weights_at
from suora.views.plots.style import BLUE, INK, MUTED, NORMAL, PAPER, SMALL, VERMILION, name, tick_texts, write_out
from suora.views.scene import surface_grid
from suora.wording import either, keyword

_MOST_POINTS = 2000
_SHEET = "#9AA7B2"


def draw_surface(subject: Subject, ax: Any = None) -> Figure:
    cloud, shown = subject.cloud, subject.sample(_MOST_POINTS)
    *grids, heights = surface_grid(subject.fit, cloud)
    if not np.isfinite(heights).all():
        raise SuoraError(
            "The fit has no value on part of the plane of its two predictors, as a term is aliased or undefined "
            f"there. Use {keyword(either('kind', 'plot_kind'), 'fit')} instead."
        )
    ax = _space(ax)
    grids = [subject.place(column, grid) for column, grid in zip(cloud.numbers, grids, strict=True)]
    ax.plot_surface(*grids, heights, color=_SHEET, alpha=0.3, shade=False, linewidth=0, zorder=2)
    ax.plot_wireframe(*grids, heights, rstride=3, cstride=3, color=_SHEET, linewidth=0.6, zorder=2)
    for is_above in (False, True):
        _side(ax, subject, shown[(cloud.residuals[shown] >= 0) == is_above], is_above, len(shown))
    ax.view_init(elev=20, azim=_azimuth(heights))
    first, second = cloud.numbers
    style.label(
        ax, subject.axis_name(first, 28), subject.axis_name(second, 28), subject.title, subject.note(len(shown))
    )
    ax.set_zlabel(name(subject.fit.response, 28), color=INK, fontsize=NORMAL, rotation=90, **style.LITERAL)
    for column, axis in zip(cloud.numbers, (ax.xaxis, ax.yaxis), strict=True):
        subject.mark_dates(column, axis)
    _make_room_for_ticks(ax)
    keys = [Line2D([], [], color=colour, marker=marker, linestyle="") for colour, marker in map(_look, (True, False))]
    sheet = Patch(color=_SHEET, alpha=0.4)
    style.legend(ax, [(sheet, f"{subject.adjective} surface"), (keys[0], "Above it"), (keys[1], "Below it")], -0.3)
    return style.figure_of(ax)


def _look(is_above: bool) -> tuple[str, str]:
    return (BLUE, "o") if is_above else (VERMILION, "v")


def _side(ax: Any, subject: Subject, places: Any, is_above: bool, n_shown: int) -> None:
    """The rows on one side of the surface. It is seen from above, so it covers those below."""
    if not len(places):
        return
    cloud, (colour, marker) = subject.cloud, _look(is_above)
    x, y = (subject.place(column, values[places]) for column, values in cloud.numbers.items())
    looks = point_style(n_shown, weights_at(cloud, places), 0.8) | {"zorder": 4 if is_above else 1.5}
    ax.scatter(x, y, cloud.observed[places], color=colour, marker=marker, depthshade=False, **looks)
    if len(cloud) <= MOST_MARKED:
        ends = np.array([(x, y, heights[places]) for heights in (cloud.fitted, cloud.observed)]).transpose(2, 0, 1)
        ax.add_collection3d(Line3DCollection(ends, colors=colour, linewidths=0.8, zorder=3 if is_above else 1))


def _space(ax: Any) -> Any:
    if ax is None:
        ax = style.new_figure((6.4, 5.8)).add_subplot(projection="3d")
    elif not isinstance(ax, Axes3D):
        raise SuoraError('A surface needs three dimensions. Give ax= from add_subplot(projection="3d").')
    ax.computed_zorder = False
    ax.set_facecolor(PAPER)
    ax.grid(False)
    ax.tick_params(color=MUTED, labelcolor=INK, labelsize=SMALL, pad=1)
    for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
        write_out(axis)
        axis.set_rotate_label(axis is not ax.zaxis)
        axis.pane.set(facecolor="#F6F6F6", edgecolor="#CCCCCC", alpha=1)
        axis.line.set_color(MUTED)
    return ax


def _make_room_for_ticks(ax: Any) -> None:
    """Three-dimensional axes centre each number at a fixed distance, however long it is."""
    longest = max(map(len, tick_texts(ax.get_zticks())))
    ax.tick_params(axis="z", pad=1.3 * longest)
    ax.zaxis.labelpad = 3.2 * longest - 6
    ax.set_box_aspect((4, 4, 3.2), zoom=float(np.interp(longest, (4, 16), (0.98, 0.7))))
    left_and_right = (ax.xaxis, ax.yaxis) if ax.azim % 180 > 90 else (ax.yaxis, ax.xaxis)
    for axis, side in zip(left_and_right, ("right", "left"), strict=True):
        texts = axis.get_ticklabels()
        if (longest := max(len(text.get_text()) for text in texts)) > 5:
            axis.set_tick_params(pad=-3)
            axis.labelpad = 2.2 * longest
            for text in texts:
                text.set_horizontalalignment(side)


def _azimuth(heights: Floats) -> float:
    """A view from the low side, mostly along the level lines, so that both the slope and the residuals show."""
    uphill = np.arctan2(np.mean(heights[-1] - heights[0]), np.mean(heights[:, -1] - heights[:, 0]))
    views = np.array([-60.0, -30, 30, 60, 120, 150, -150, -120])
    return float(views[np.argmin(np.abs(np.cos(np.radians(views) - uphill) + 0.5))])
