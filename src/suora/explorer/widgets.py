"""The page's own controls. marimo's sliders round what is typed, and the arrow keys skip its radio buttons."""

import math
from dataclasses import dataclass
from pathlib import Path

import traitlets
from anywidget import AnyWidget

_HERE = Path(__file__).parent
_USUAL_STEPS, _MOST_STEPS = 400, 1_000_000
_FINEST = 1e-12  # of the centre: smaller steps would be lost in its rounding


@dataclass(frozen=True)
class Dial:
    """Evenly spaced round values: from `first` to `last` times `digit` times ten to the `exponent`."""

    first: int
    last: int
    digit: int = 1
    exponent: int = 0

    @classmethod
    def around(cls, centre: float, reach: float, coarsest: float = math.inf) -> "Dial":
        """With the usual number of steps, or with more if those would be longer than about `coarsest`."""
        least = max(min(2 * reach / _USUAL_STEPS, coarsest), 2 * reach / _MOST_STEPS, abs(centre) * _FINEST)
        exponent = math.floor(math.log10(least))
        digit = next((digit for digit in (1, 2, 5) if digit * 10.0**exponent >= least), 10)
        step = float(f"{digit}e{exponent}")
        first, last = math.floor((centre - reach) / step / 10), math.ceil((centre + reach) / step / 10)
        return cls(10 * first, 10 * max(last, first + 1), digit, exponent)

    def at(self, position: int) -> float:
        # Going by way of text gives 0.9 itself, where 90 * 0.01 may be its neighbour.
        return float(f"{position * self.digit}e{self.exponent}")

    @property
    def step(self) -> float:
        return self.at(1)

    @property
    def limits(self) -> tuple[float, float]:
        return self.at(self.first), self.at(self.last)

    def nearest(self, value: float) -> float:
        return self.at(round(min(max(value / self.step, self.first), self.last)))


class _Widget(AnyWidget):
    _css = _HERE / "widgets.css"
    label = traitlets.Unicode().tag(sync=True)


class Slider(_Widget):
    """If it `is_free`, a typed number need not be one of the dial's."""

    _esm = _HERE / "slider.js"
    dial = traitlets.List(traitlets.Int()).tag(sync=True)
    number = traitlets.Float().tag(sync=True)
    is_free = traitlets.Bool().tag(sync=True)


class Radios(_Widget):
    _esm = _HERE / "radios.js"
    options = traitlets.List(traitlets.Unicode()).tag(sync=True)
    choice = traitlets.Unicode().tag(sync=True)


class Canvas(_Widget):
    _esm = _HERE / "canvas.js"
    marks = traitlets.List(traitlets.Dict()).tag(sync=True)
