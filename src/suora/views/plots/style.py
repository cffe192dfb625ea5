"""The one look of every plot. It is set on each artist, never in Matplotlib's settings, which threads share."""

import math
from collections.abc import Iterable, Sequence
from io import BytesIO
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, MaxNLocator
from matplotlib.transforms import ScaledTranslation

from suora.errors import SuoraError
from suora.views.text import number, plain
from suora.wording import shorten, shorten_all

# Okabe and Ito's colours, which stay apart under every common kind of colour blindness.
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
INK, MUTED, FAINT, PAPER = "#222222", "#666666", "#E8E8E8", "#FFFFFF"
PALETTE = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, INK, "#999999")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "p")  # so that groups differ in print without colour too

SIZE = (6.4, 4.4)  # inches
SMALL, NORMAL, LARGE = 8.5, 10, 11.5  # points
_CHARACTER = 0.53  # a typical one's width, over the size of the font

# A dollar sign or a backslash in a user's name is neither mathematics nor TeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}

Entry = tuple[Artist | tuple[Artist, ...], str]  # of a legend

_WRITTEN_OUT = (1e-4, 1e9)  # sizes outside these get an exponent, if that is the shorter
_LEAST_MARKED = 10_000  # a smaller number may be a year, and gets no thousands mark


class Plot(Figure):
    """A figure that a notebook shows although pyplot has never heard of it."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = BytesIO()
        self.savefig(image, format="png", dpi=2 * self.dpi)
        return image.getvalue(), {"width": round(self.get_figwidth() * self.dpi)}


def new_figure(size: tuple[float, float] = SIZE) -> Figure:
    figure = Plot(figsize=size, dpi=100, facecolor=PAPER, layout="constrained")
    figure.get_layout_engine().set(w_pad=0.1, h_pad=0.08)  # type: ignore[union-attr, call-arg]
    FigureCanvasAgg(figure)
    return figure


def panel(ax: Axes | None = None, size: tuple[float, float] = SIZE) -> Axes:
    """The given axes, or those of a new figure, in this style."""
    if ax is None:
        ax = new_figure(size).add_subplot()
    elif not isinstance(ax, Axes) or ax.name != "rectilinear":
        raise SuoraError("This plot is one flat panel. Give ax= one Matplotlib Axes, or leave it out.")
    ax.set_facecolor(PAPER)
    ax.set_axisbelow(True)
    ax.grid(True, color=FAINT, linewidth=0.7, linestyle="-")
    ax.tick_params(color=MUTED, labelcolor=INK, labelsize=SMALL, length=3, width=0.7)
    for side, spine in ax.spines.items():
        spine.set(visible=side in ("left", "bottom"), color=MUTED, linewidth=0.7)
    for axis in (ax.xaxis, ax.yaxis):
        axis.get_offset_text().set(color=INK, fontsize=SMALL)
        if axis.get_scale() == "linear" and axis.isDefault_majloc and not axis.have_units():
            write_out(axis)
    return ax


def panels(axes: Any, count: int, columns: int, size: tuple[float, float]) -> list[Axes]:
    """Several panels: the given axes, or those of a new figure in which each has about this `size`."""
    if axes is None:
        rows = -(-count // columns)
        figure = new_figure((size[0] * columns, size[1] * rows))
        axes = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    elif len(axes := np.ravel(axes)) != count:
        raise SuoraError(f"This plot has {count} panels, not {len(axes)}. Give ax= that many axes, or leave it out.")
    return [panel(ax) for ax in axes]


def figure_of(ax: Axes) -> Figure:
    """The whole figure, also for axes in a subfigure."""
    figure: Any = ax.figure
    while not isinstance(figure, Figure):
        figure = figure.figure
    return figure


def room(ax: Axes) -> Any:
    """About how wide and high a panel will be, in points. Its figure is not laid out until it is drawn."""
    return np.array(ax.get_position(original=True).size) * ax.figure.bbox.size * 72 / ax.figure.dpi


def name(text: str, limit: int = 48) -> str:
    """A user's name on one line of bounded length."""
    return shorten(plain(text), limit)


def names(texts: Iterable[str], limit: int = 48) -> list[str]:
    """The same for names that stand together, and so must stay distinct."""
    return shorten_all(list(map(plain, texts)), limit)


def label(ax: Axes, x: str = "", y: str = "", title: str = "", note: str = "") -> None:
    """Name the axes. The `note` is a quieter line, or several, between the title and the plot."""
    ax.set_xlabel(x, color=INK, fontsize=NORMAL, **LITERAL)
    ax.set_ylabel(y, color=INK, fontsize=NORMAL, **LITERAL)
    width = room(ax)[0]
    title, note = _wrapped(title, 1.1 * width / LARGE), _wrapped(note, 1.1 * width / SMALL)
    pad = 8 + (note.count("\n") + 1) * 1.3 * SMALL * bool(note)
    ax.set_title(title, x=0, ha="left", pad=pad, color=INK, fontsize=LARGE, **LITERAL)
    if note:
        place: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points", "va": "bottom"}
        ax.annotate(note, (0, 1), (0, 5), color=MUTED, fontsize=SMALL, **place, **LITERAL)


def _wrapped(text: str, ems: float) -> str:
    return "\n".join(fill(line, max(int(ems / _CHARACTER), 16), break_on_hyphens=False) for line in text.split("\n"))


def legend(ax: Axes, entries: list[Entry], drop: float = 0.0) -> None:
    """A key under the axes, where it hides no point. Tall tick labels need it to `drop` further, in inches."""
    figure = figure_of(ax)
    widths = [_CHARACTER * SMALL * len(text) + 33 for _, text in entries]

    def width_in(n_lines: int) -> float:
        return sum(max(widths[start : start + n_lines]) for start in range(0, len(widths), n_lines))

    n_lines = next((n for n in range(1, len(entries)) if width_in(n) <= 1.1 * room(ax)[0]), len(entries))
    key = ax.legend(
        [handle for handle, _ in entries],
        ["?"] * len(entries),  # Matplotlib would drop a label that starts with an underscore
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=ax.transAxes + ScaledTranslation(0, -0.44 - drop, figure.dpi_scale_trans),
        ncols=-(-len(entries) // n_lines),
        frameon=False,
        fontsize=SMALL,
        columnspacing=1.4,
        handletextpad=0.5,
    )
    for artist, (_, text) in zip(key.get_texts(), entries, strict=True):
        artist.set(text=text, color=INK, **LITERAL)


def footnote(ax: Axes, text: str, is_own: bool) -> None:
    """A remark on several panels: under the whole figure if it is ours, else under one of them."""
    if is_own:
        figure_of(ax).supxlabel(text, color=MUTED, fontsize=SMALL, **LITERAL)
    else:
        place: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points", "va": "top"}
        ax.annotate(text, (0, 0), (0, -36), color=MUTED, fontsize=SMALL, **place, **LITERAL)


def margin_column(ax: Axes, texts: Sequence[str], colours: Sequence[str]) -> None:
    """One text to the right of each of the heights 0, 1, 2 and so on."""
    place: dict[str, Any] = {"xycoords": ax.get_yaxis_transform(), "textcoords": "offset points", "va": "center"}
    for row, (text, colour) in enumerate(zip(texts, colours, strict=True)):
        ax.annotate(text, (1, row), (8, 0), color=colour, fontsize=SMALL, annotation_clip=False, **place, **LITERAL)


def slant_if_tight(ax: Axes, ticks: Sequence[str], width: float) -> float:
    """Turn the names along the x axis if they need more than `width` points. Returns the inches that this adds."""
    length = 1.15 * _CHARACTER * SMALL * max(map(len, ticks))
    if (length + 2) * len(ticks) <= width:
        return 0.0
    is_upright = len(ticks) * 1.8 * SMALL > width
    for text in ax.get_xticklabels():
        text.set(rotation=90 if is_upright else 45, ha="right", va="center", rotation_mode="anchor")
    ax.tick_params(axis="x", pad=6)
    return max(length * (1 if is_upright else 0.7) - SMALL / 2, 0) / 72


def signed(text: str) -> str:
    """A number with a true minus sign."""
    return "−" + text[1:] if text.startswith("-") else text


def figure_text(value: float, trusted: float = 15) -> str:
    """A number as a plot quotes it."""
    return signed(number(value, 3, trusted))


def tick_texts(ticks: Any) -> list[str]:
    """Evenly spaced numbers, each with the digits that tell it from the next."""
    values = list(map(float, ticks))
    largest = max(map(abs, values), default=0.0)
    step = abs(values[1] - values[0]) if len(values) > 1 else largest
    if not (step and math.isfinite(largest)):
        return [figure_text(value) for value in values]
    last = math.floor(math.log10(step * 1.01))
    last -= abs(step / 10.0**last - round(step / 10.0**last)) > 0.1
    decimals = max(math.floor(math.log10(largest)) - last, 0)
    if _WRITTEN_OUT[0] <= largest < _WRITTEN_OUT[1] or (largest > 1 and last < 4):
        form = f"{',' * (largest >= _LEAST_MARKED)}.{max(-last, 0)}f"
    else:
        form = f".{decimals}e"
    return ["0" if abs(value) < step / 1e3 else signed(format(value, form)) for value in values]


class _Written(Formatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return signed(number(x))

    def format_ticks(self, values: Any) -> list[str]:
        return tick_texts(values)


class _Spaced(MaxNLocator):
    """Round values, as many as have room for their texts."""

    def __init__(self, whole: bool) -> None:
        super().__init__(steps=[1, 2, 5, 10], integer=whole)

    def tick_values(self, vmin: float, vmax: float) -> Any:
        axis: Any = self.axis
        is_flat = axis.axes.name != "3d"
        # Matplotlib's count of the room is for texts of about five characters.
        room = 5 * axis.get_tick_space() if is_flat else 32
        for nbins in range(int(np.clip(room // 5, 2, 8)), 0, -1):
            self.set_params(nbins=nbins)
            values = np.asarray(super().tick_values(vmin, vmax))
            length = max(map(len, tick_texts(values))) + 2
            if axis.axis_name == ("y" if is_flat else "z") or length * (vmax - vmin) / (values[1] - values[0]) <= room:
                return values
        # Not even two such texts have room side by side.
        inside = values[(values >= vmin) & (values <= vmax)]
        return inside[[0, -1]] if len(inside) > 2 else inside if len(inside) else values


def write_out(axis: Axis, whole: bool = False) -> None:
    """Give an axis these ticks; with `whole`, only at whole numbers."""
    axis.set_major_locator(_Spaced(whole))
    axis.set_major_formatter(_Written())
    # So that a later change of scale or units brings its own ticks, as it would on any axis.
    axis.isDefault_majloc = axis.isDefault_majfmt = True
