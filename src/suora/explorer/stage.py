"""Pictures that keep up with a slider: what stays still is drawn once, and only what moves is drawn again."""

from collections.abc import Iterable
from io import BytesIO
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from suora.explorer.points import Points
from suora.numerics.double_double import Floats
from suora.views.plots import style
from suora.views.plots.fonts import with_fonts
from suora.views.plots.points import mark_dates

SIZE = (10.4, 4.2)  # inches

_DPI = 150  # sharp on a dense screen, and still quick to encode


def panels(*widths: float) -> list[Axes]:
    """A row of axes in a new figure."""
    figure = style.new_figure(SIZE)
    figure.set_dpi(_DPI)
    grid = figure.add_gridspec(1, len(widths), width_ratios=widths, wspace=0.05)
    return [style.panel(figure.add_subplot(grid[place])) for place in range(len(widths))]


class Stage:
    """A figure as it stands now, as the backdrop of any number of frames. Its limits and layout no longer change."""

    def __init__(self, axes: list[Axes]) -> None:
        figure = with_fonts(style.figure_of(axes[0]))
        self._canvas = FigureCanvasAgg(figure)
        self._canvas.draw()  # type: ignore[no-untyped-call]
        self._backdrop = self._canvas.copy_from_bbox(figure.bbox)  # type: ignore[no-untyped-call]
        boxes: list[Any] = [ax.get_tightbbox() for ax in axes]
        self._cuts = [round(min(left.x1 + right.x0, 2 * right.x0) / 2) for left, right in pairwise(boxes)]
        for ax in axes:
            ax.set_autoscale_on(False)

    def frame(self, artists: Iterable[Artist]) -> tuple[bytes, bytes]:
        """The backdrop under these artists, which then leave their axes: side by side, and stacked for a phone."""
        self._canvas.restore_region(self._backdrop)  # type: ignore[no-untyped-call]
        for artist in artists:
            self._canvas.figure.draw_artist(artist)
            artist.remove()
        wide = Image.fromarray(np.asarray(self._canvas.buffer_rgba())).convert("RGB")  # type: ignore[no-untyped-call]
        parts = [wide.crop((left, 0, right, wide.height)) for left, right in pairwise([0, *self._cuts, wide.width])]
        tall = Image.new("RGB", (max(part.width for part in parts), len(parts) * wide.height), style.PAPER)
        for place, part in enumerate(parts):
            tall.paste(part, ((tall.width - part.width) // 2, place * wide.height))
        return _png(wide), _png(tall)


def _png(image: Image.Image) -> bytes:
    png = BytesIO()
    image.save(png, "png", compress_level=1)
    return png.getvalue()


def frame_points(ax: Axes, points: Points, title: str, note: str) -> None:
    """Axes that hold the points, with room above and below for a line that misses them."""
    ax.set(xlim=_padded(points.x, 0.1), ylim=_padded(points.y, 0.25))
    for name, axis in ("x", ax.xaxis), ("y", ax.yaxis):
        if name in points.dates:
            mark_dates(axis)
    style.label(ax, style.name(points.x_name), style.name(points.y_name, 36), title, note)


def highlight(ax: Axes, x: float) -> Artist:
    """A band that shows where a slider stands."""
    return ax.axvline(x, color=style.ORANGE, alpha=0.3, linewidth=14)


def _padded(values: Floats, share: float) -> tuple[float, float]:
    room = share * float(np.ptp(values) or abs(values[0]) or 1)
    return values.min() - room, values.max() + room
