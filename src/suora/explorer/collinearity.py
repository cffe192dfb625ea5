"""Two predictors made ever more alike: what the data can no longer tell, and what the arithmetic loses."""

import math
from functools import cache

import numpy as np
from marimo import Html
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from suora.errors import SuoraError
from suora.explorer import page
from suora.explorer.points import ROUTES, quiet_fit
from suora.explorer.stage import Stage, highlight, panels
from suora.numerics.double_double import Floats
from suora.views.plots import style
from suora.views.plots.points import scatter
from suora.views.text import Grid, number

MOST_NINES = 14
FORMULA = "y ~ x1 + x2"
SLOPES = {"x1": 2.0, "x2": 3.0}

_ROWS = 50
_LOOKS = {"auto": (style.BLUE, "o"), "qr": (style.GREEN, "s"), "normal": (style.VERMILION, "^")}


def collinear(nines: float) -> dict[str, Floats]:
    """Rows of y = 1 + 2 x1 + 3 x2 + noise, whose predictors have the correlation 1 - 10^-nines."""
    draws = np.random.default_rng(11).standard_normal((_ROWS, 3))
    x1, apart = math.sqrt(_ROWS) * np.linalg.qr(draws[:, :2] - draws[:, :2].mean(axis=0))[0].T
    gap = 10.0**-nines
    x2 = (1 - gap) * x1 + math.sqrt(gap * (2 - gap)) * apart
    return {"x1": x1, "x2": x2, "y": 1 + SLOPES["x1"] * x1 + SLOPES["x2"] * x2 + draws[:, 2]}


@cache
def _digits(nines: float, method: str) -> float:
    try:
        return max(quiet_fit(FORMULA, collinear(nines), method).digits, 0)
    except SuoraError:
        return 0


class CollinearityLesson:
    def __init__(self) -> None:
        self._axes = cloud, intervals, digits = panels(0.9, 1.15, 1.1)
        cloud.set(xlim=(-3.5, 3.5), ylim=(-3.5, 3.5))
        style.label(cloud, "x1", "x2", "The two predictors", f"{_ROWS} rows")
        _frame_intervals(intervals)
        _draw_digits(digits)
        self._stage = Stage(self._axes)

    def at(self, nines: float) -> Html:
        data = collinear(nines)
        fit = quiet_fit(FORMULA, data)
        vifs, estimates, bounds = list(fit.vif()["vif"]), fit.coef[1:], fit.conf_int()[1:]
        headline = {
            "Correlation of x1 and x2": f"{1 - 10.0**-nines:.{math.ceil(nines) + 1}f}".rstrip("0").rstrip("."),
            "VIF": number(vifs[0], 4),
            **{f"Digits: {ROUTES[method]}": str(math.floor(_digits(nines, method))) for method in reversed(_LOOKS)},
        }
        columns = zip(SLOPES.values(), estimates, *bounds.T, vifs, strict=True)
        rows = [[name, *(number(value, 4) for value in values)] for name, values in zip(SLOPES, columns, strict=True)]
        cloud, intervals, digits = self._axes
        moving = [scatter(cloud, data["x1"], data["x2"]), *_intervals(intervals, estimates, bounds)]
        return page.part(
            "collinearity",
            page.figures(headline),
            page.picture(
                self._stage.frame([*moving, highlight(digits, nines)]),
                "The predictors, the intervals of their slopes, and the correct digits of three routes",
            ),
            page.table(Grid(("Term", "True slope", "Estimate", "95% from", "95% to", "VIF"), rows, "<>")),
        )


def _frame_intervals(ax: Axes) -> None:
    ax.set_xscale("symlog", linthresh=5, linscale=9)
    ax.set(xlim=(-3e7, 3e7), ylim=(len(SLOPES) - 0.4, -0.6))
    ax.set_xticks([-1e6, -5, 0, 5, 1e6], ["−10⁶", "−5", "0", "5", "10⁶"])
    ax.set_yticks(range(len(SLOPES)), list(SLOPES))
    ax.minorticks_off()
    ax.axvline(0, color=style.MUTED, linewidth=0.7)
    for place, slope in enumerate(SLOPES.values()):
        ax.plot([slope, slope], [place - 0.2, place + 0.2], color=style.INK, linewidth=1.2)
    style.label(ax, "slope (squeezed beyond ±5)", "", "95% intervals", "A black bar marks each true slope.")


def _intervals(ax: Axes, estimates: Floats, bounds: Floats) -> list[Artist]:
    places = np.arange(len(estimates))
    bars = ax.hlines(places, bounds[:, 0], bounds[:, 1], color=style.SKY, linewidth=9, alpha=0.8)
    return [bars, *ax.plot(estimates, places, "o", color=style.BLUE, markersize=5)]


def _draw_digits(ax: Axes) -> None:
    levels = np.arange(0, MOST_NINES + 1.0)
    entries: list[style.Entry] = []
    for method, (colour, marker) in _LOOKS.items():
        found = [_digits(float(nines), method) for nines in levels]
        (line,) = ax.plot(levels, found, color=colour, marker=marker, markersize=4, linewidth=1.5)
        entries.append((line, ROUTES[method]))
    ax.set(ylim=(-0.5, 16.5), yticks=range(0, 17, 4), xticks=levels[::2])
    style.legend(ax, entries)
    style.label(
        ax, "nines in the correlation", "correct digits", "Digits that survive", "What each route can vouch for."
    )
