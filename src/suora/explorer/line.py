"""A line moved by hand, the ranges of its sliders, and the line that each algorithm finds."""

import math
from functools import cached_property

import numpy as np
from marimo import Html
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection

from suora.errors import SuoraError
from suora.explorer import page
from suora.explorer.points import ROUTES, Points, as_date, quiet_fit
from suora.explorer.stage import Stage, frame_points, panels
from suora.explorer.widgets import Dial
from suora.numerics.double_double import Floats
from suora.teaching.guess import Guess, guess
from suora.views.plots import style
from suora.views.plots.points import scatter
from suora.views.text import UNDEFINED, Grid, count, number, sse_text

_NUDGE = 0.05  # of a typical residual
_FARTHEST = 1e6  # ranges of a slider, by which a typed value may lie outside it
_FIRST_GUESS = (0.9, 1.0)
_LISTED = 12  # points in the table of residuals
_SQUARED = 100  # points whose squares are drawn
_CONTOURS = np.array([0.004, 0.015, 0.04, 0.085, 0.17, 0.33, 0.6])  # shares of the way up the bowl
_HOW = {
    "closed-form": "two formulas in the sums of x, y, x² and xy",
    "normal": "solves XᵀX β = Xᵀy",
    "qr": "makes the columns of X perpendicular first",
    "svd": "splits X into rotations and a stretch",
    "iterative": "walks downhill on the map, step by step",
    "auto": "the normal equation, with more precision if needed",
}


class LineLesson:
    """Lines y = m (x - origin) + b through points that have no `obstacle`.

    The origin is 0 unless all x are far from it: on years, the least change of m would throw the line off the page.
    """

    def __init__(self, points: Points) -> None:
        self.points, self.origin = points, _origin(points)
        self._x = points.x - self.origin
        self._data = {"x": self._x, "y": points.y}
        self._best = quiet_fit("y ~ x", self._data)
        self._b, self._m = self._best.coef
        spread = float(np.std(points.y - points.y[0]) or abs(points.y[0]) or 1)
        reach = 1.2 * spread / float(np.std(self._x))
        # Within such steps of the best line, the SSE is within about a hundredth of the least.
        nudge = _NUDGE * math.sqrt(self._best.sse / len(points)) or math.inf
        self.slopes = Dial.around(self._m, reach, nudge / math.sqrt(float(np.mean(self._x**2))))
        self.intercepts = Dial.around(self._b, reach * abs(float(self._x.mean())) + spread, nudge)
        self._axes = left, right = panels(1.35, 1)
        largest = f"; only the {_SQUARED} largest are drawn" if len(points) > _SQUARED else ""
        frame_points(left, points, "Residuals and their squares", f"The SSE is the area of all the squares{largest}.")
        self._draw_map(right)
        self._stage = Stage(self._axes)

    @property
    def start(self) -> tuple[float, float]:
        """The first m and b: the same for any points that they suit, and otherwise a level line through the mean."""
        m, b = _FIRST_GUESS
        if (self.slopes.nearest(m), self.intercepts.nearest(b)) == (m, b):
            return m, b
        return self.slopes.nearest(0), self.intercepts.nearest(float(self.points.y.mean()))

    def by_hand(self, m: float, b: float, show_best: bool = False) -> Html:
        if self._is_wild(m, b):
            return page.part("line", page.notices(["This line is too far from the points to draw. Move the sliders."]))
        tried = self._guess(m, b)
        headline = {"Your line": self._equation(m, b), "SSE": sse_text(tried.sse)}
        picture = self._stage.frame([*self._line(tried, show_best), *self._mark(m, b)])
        return page.part(
            "line",
            page.figures({**headline, "Least possible SSE": sse_text(tried.least_sse)}),
            page.picture(picture, "Your line with its squared residuals, and its place on a contour map of the SSE"),
            self._residual_table(tried),
            self._origin_notice(),
        )

    def routes(self, m: float, b: float) -> Html:
        yours = [
            "Your guess",
            "the sliders above",
            number(m, 12),
            number(b, 12),
            UNDEFINED if self._is_wild(m, b) else sse_text(self._guess(m, b).sse),
            "",
        ]
        grid = Grid(("Route", "How", "m", "b", "SSE", "Digits vouched for"), [yours, *self._route_rows], "<<>")
        return page.part("routes", page.table(grid, marked=0))

    @cached_property
    def _route_rows(self) -> list[list[str]]:
        return [[name, _HOW[method], *self._route_figures(method)] for method, name in ROUTES.items()]

    def _route_figures(self, method: str) -> list[str]:
        try:
            fit = quiet_fit("y ~ x", self._data, method)
        except SuoraError:
            return [UNDEFINED] * 3 + ["0"]
        return [number(fit["x"]), number(fit["Intercept"]), sse_text(fit.sse), str(math.floor(fit.digits))]

    def _is_wild(self, m: float, b: float) -> bool:
        dials = (m, self.slopes.limits), (b, self.intercepts.limits)
        return any(abs(value - low) > _FARTHEST * (high - low) for value, (low, high) in dials)

    def _guess(self, m: float, b: float) -> Guess:
        return guess("y ~ x", self._data, {"Intercept": b, "x": m})

    def _equation(self, m: float, b: float) -> str:
        x = f"(x {_signed(-self.origin, 15)})" if self.origin else "x"
        x = f"(days since {as_date(self.origin)})" if "x" in self.points.dates else x
        return f"y = {number(m, 12)}{x} {_signed(b, 12)}"

    def _origin_notice(self) -> str:
        if "x" in self.points.dates:
            return page.notices(
                [f"x is a date, so m is the change in a day, and b the height on {as_date(self.origin)}."]
            )
        if not self.origin:
            return ""
        plain = f"y = {number(self._m, 9)}x {_signed(self._b - self._m * self.origin, 9)}"
        place = f"x = {number(self.origin, 15)}"
        return page.notices(
            [f"All x are far from 0, so b is the height at {place}. Written out, the best line is {plain}."]
        )

    def _residual_table(self, tried: Guess) -> str:
        x, y, residuals = self.points.x[:_LISTED], self.points.y[:_LISTED], tried.residuals[:_LISTED]
        # The last digits of a difference are the rounding of its parts.
        residuals = np.where(np.abs(residuals) < 1e-13 * np.abs(y), 0, residuals)
        lines = {
            "x": (x, 12 if self.origin else 6),
            "y": (y, 6),
            "Residual": (residuals, 4),
            "Square": (residuals**2, 4),
        }
        rows = [
            [name, *(as_date(value) if name in self.points.dates else number(value, digits) for value in values)]
            for name, (values, digits) in lines.items()
        ]
        more = f"These are the first {_LISTED} of {count(len(self.points))} points."
        return page.table(Grid((), rows, "<>")) + (page.sentence(more) if len(self.points) > _LISTED else "")

    def _line(self, tried: Guess, show_best: bool) -> list[Artist]:
        ax, points = self._axes[0], self.points
        ends = np.array(ax.get_xlim())
        artists = _squares(ax, points, tried.residuals, tried["x"])
        if show_best:
            heights = self._m * (ends - self.origin) + self._b
            artists += ax.plot(ends, heights, color=style.INK, linewidth=1.6, linestyle=(0, (5, 2)))
        artists += ax.plot(ends, tried.predict({"x": ends - self.origin}), color=style.VERMILION, linewidth=2)
        return [*artists, scatter(ax, points.x, points.y)]

    def _draw_map(self, ax: Axes) -> None:
        m, b = np.meshgrid(np.linspace(*self.slopes.limits, 120), np.linspace(*self.intercepts.limits, 120))
        # The best line's residuals are perpendicular to every line, so another adds just its squared distance.
        tilt, lift = m - self._m, b - self._b
        least = self._best.sse
        sse = least + len(self._x) * ((lift + tilt * self._x.mean()) ** 2 + (tilt * self._x.std()) ** 2)
        levels = _round_levels(least + _CONTOURS * (sse.max() - least), sse.min())
        shades = [(style.SKY, alpha) for alpha in np.linspace(0.6, 0.05, len(levels))]
        ax.grid(False)
        ax.locator_params("x", nbins=5)
        ax.contourf(m, b, sse, [-levels[0], *levels], colors=shades)
        contours = ax.contour(m, b, sse, levels, colors=style.BLUE, linewidths=0.6)
        ax.clabel(contours, levels[1:], fmt=lambda level: number(level, 3), fontsize=style.SMALL, colors=style.MUTED)
        ax.plot(self._m, self._b, "*", color=style.INK, markersize=15, markeredgecolor=style.PAPER)
        style.label(
            ax, "slope m", "intercept b", "The SSE of every line", "The dot is your line, and the star the best."
        )

    def _mark(self, m: float, b: float) -> list[Artist]:
        ax = self._axes[1]
        if not ax.viewLim.contains(m, b):
            return []
        cross = [
            draw(at, color=style.VERMILION, linewidth=0.7, alpha=0.6) for draw, at in ((ax.axvline, m), (ax.axhline, b))
        ]
        dot = ax.plot(m, b, "o", color=style.VERMILION, markersize=8, markeredgecolor=style.PAPER, clip_on=False)
        return [*cross, *dot]


def _squares(ax: Axes, points: Points, residuals: Floats, slope: float) -> list[Artist]:
    """The largest residuals as squares on the screen, whatever the units, each on the side away from the line."""
    chosen = np.argsort(-np.abs(residuals))[:_SQUARED]
    x, y, residuals = points.x[chosen], points.y[chosen], residuals[chosen]
    x_per_y = (ax.viewLim.width / ax.bbox.width) / (ax.viewLim.height / ax.bbox.height)
    far, foot = x - math.copysign(x_per_y, slope) * residuals, y - residuals
    corners = np.array([(x, y), (x, foot), (far, foot), (far, y)]).transpose(2, 0, 1)
    weight = min(1, math.sqrt(_LISTED / len(x)))  # a crowd is drawn more lightly
    squares = PolyCollection(
        list(corners), facecolors=[(style.ORANGE, 0.2 * weight**2)], edgecolors=style.ORANGE, linewidths=0.7 * weight
    )
    sides = LineCollection(list(corners[:, :2]), colors=style.VERMILION, linewidths=weight, linestyles="--")
    return [ax.add_collection(each, autolim=False) for each in (squares, sides)]


def _round_levels(levels: Floats, floor: float) -> Floats:
    """The levels, rounded to two digits, or as many as keep them apart and above the `floor`."""
    for digits in range(2, 18):
        rounded = np.array([float(f"{level:.{digits}g}") for level in levels])
        if (np.diff(rounded, prepend=floor) > 0).all():
            break
    return rounded


def _origin(points: Points) -> float:
    """0, or a round number near the middle of x. Among dates it is the start of a day."""
    span, middle = float(np.ptp(points.x)), float(points.x.mean())
    if "x" in points.dates:
        return math.floor(middle)
    return round(middle, -math.floor(math.log10(span))) if abs(middle) > 2 * span else 0.0


def _signed(value: float, digits: int) -> str:
    return f"{'-' if value < 0 else '+'} {number(abs(value), digits)}"
