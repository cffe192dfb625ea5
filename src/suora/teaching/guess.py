"""`suora.guess`: coefficients chosen by hand, worked row by row and set against the best ones."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from suora.data.batch import loose
from suora.design.formula import open_formula
from suora.errors import SuoraError
from suora.fitting.fit import Fit, fit_source
from suora.fitting.options import DEFAULTS
from suora.numerics.double_double import Floats
from suora.numerics.solution import Solution
from suora.views.scene import Cloud, Scene, gather
from suora.views.summary import equation
from suora.views.text import Grid, count, html_text, notebook_html, number, plain, sse_text
from suora.wording import ELLIPSIS, listed, shorten, shown

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_ROWS = 60  # a longer table shows only its ends
_HEAD, _TAIL = 20, 5
_NAME = 24


@dataclass(frozen=True, eq=False, repr=False)
class Guess:
    """A model with coefficients chosen by hand. Unlike a `Fit`, it keeps the figures of its rows."""

    line: Fit  # has the chosen coefficients, and no standard errors
    best: Fit
    cloud: Cloud
    dates: frozenset[str]  # the columns that are calendar dates

    @property
    def names(self) -> tuple[str, ...]:
        return self.line.names

    @property
    def coef(self) -> Floats:
        return self.line.coef

    def __getitem__(self, name: str) -> float:
        return self.line[name]

    @property
    def residuals(self) -> Floats:
        """Observed minus guessed, for each input row; NaN where a value is missing."""
        residuals = np.full(self.cloud.n_input, np.nan)
        residuals[self.cloud.rows] = self.cloud.residuals
        return residuals

    @property
    def sse(self) -> float:
        return self.cloud.sse

    @property
    def least_sse(self) -> float:
        """The SSE of the least-squares fit, which no guess can beat."""
        return self.best.sse

    def predict(self, data: Any) -> Any:
        """One value for each row; NaN where an input is missing."""
        return self.line.predict(data)

    def plot(self, data: Any = None, kind: str | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """The guess among its own rows, or those of `data`. `kind` is "fit", "squares" or "surface"."""
        from suora.views.plots.fonts import with_fonts
        from suora.views.plots.kinds import KINDS, KINDS_OF_ROWS, checked_kind
        from suora.views.plots.points import Subject

        if kind is None and isinstance(data, str) and data in KINDS:
            data, kind = None, data
        scene = Scene(self.line, data)
        choices = [name for name in KINDS_OF_ROWS if KINDS[name].suits(scene)]
        chosen = KINDS[checked_kind("fit" if kind is None else kind, choices)]
        cloud = self.cloud if data is None else scene.cloud
        least = f"; the least possible is {sse_text(self.least_sse)}" if data is None else ""
        with np.errstate(all="ignore"):
            subject = Subject(self.line, cloud, self.dates, f"SSE = {sse_text(cloud.sse)}{least}", self.best)
            return with_fonts(chosen.draw(subject, ax=ax))

    def __repr__(self) -> str:
        return _as_text(self)

    def _repr_html_(self) -> str:
        return _as_html(self)


def guess(formula: str, data: Any, coefficients: Mapping[str, float]) -> Guess:
    """Try coefficients by hand: `guess("y ~ x", data, {"Intercept": 1, "x": 0.9})`."""
    if not (isinstance(formula, str) and isinstance(coefficients, Mapping)):
        raise SuoraError('Give a formula, data and a dict, as in guess("y ~ x", data, {"Intercept": 1, "x": 0.9}).')
    source, design = open_formula(formula, data)
    design.require_no_bar("guess")
    source.require_repeatable("A guess")
    best = fit_source(source, design.standardised(source), DEFAULTS)
    coef = _in_order(coefficients, best.names)
    line = replace(best, solution=_with_coefficients(best.solution, coef))
    return Guess(line, best, gather(line, source), Scene(line, data).dates)


def _in_order(coefficients: Mapping[str, float], names: tuple[str, ...]) -> Floats:
    by_spelling = {loose(name): name for name in names}
    chosen: dict[str, float] = {}
    for key, value in coefficients.items():
        name = key if key in names else by_spelling.get(loose(str(key)))
        if name is None or name in chosen:
            problem = "is no term of the formula" if name is None else "is given twice"
            raise SuoraError(f"{shown(key)} {problem}. Give one value for each of {listed(names)}.")
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise SuoraError(f"The guess for {shown(key)} is {value!r}. Give a finite number.")
        chosen[name] = float(value)
    if missing := [name for name in names if name not in chosen]:
        raise SuoraError(f"The guess has no value for {listed(missing)}. Give one for each term; 0 leaves a term out.")
    return np.array([chosen[name] for name in names])


def _with_coefficients(best: Solution, coef: Floats) -> Solution:
    """A solution that predicts by `coef`, aliased terms included, and claims no standard error."""
    change = best.change
    scaled = coef * change.term_units / change.units[best.response]
    return replace(
        best,
        coef=coef,
        working_coef=change.of_terms(change.to_written, scaled) - change.offset(best.response),
        unit_errors=np.full(len(coef), np.nan),
        r=None,
        r_inverse=None,
        relations=(),
        digits=15.0,
    )


def _as_text(guess: Guess) -> str:
    parts = [plain(_title(guess)), _rows_grid(guess).text(), _totals_grid(guess).text(), *_notes(guess)]
    return "\n\n".join(parts)


def _as_html(guess: Guess) -> str:
    parts = [
        f"<p><strong>{html_text(_title(guess))}</strong></p>",
        _rows_grid(guess).html(),
        _totals_grid(guess).html(),
    ]
    parts += [f"<p>{note}</p>" for note in _notes(guess)]
    return notebook_html("guess", parts)


def _title(guess: Guess) -> str:
    return f"Guess: {equation(guess.line)}"


def _rows_grid(guess: Guess) -> Grid:
    cloud, total = guess.cloud, len(guess.cloud)
    header = [shorten(name, _NAME) for name in (*cloud.numbers, guess.line.response)]
    columns = [*cloud.numbers.values(), cloud.observed, cloud.fitted, cloud.residuals]
    rows = []
    for place in range(total) if total <= _MOST_ROWS else [*range(_HEAD), *range(total - _TAIL, total)]:
        figures = [float(column[place]) for column in columns]
        # The last digits of a difference are the rounding of its parts.
        noise = 1e-13 * max(abs(figures[-3]), abs(figures[-2]))
        *given, observed, guessed, residual = figures
        observed, guessed, residual = (0.0 if abs(each) < noise else each for each in (observed, guessed, residual))
        rows.append([str(cloud.rows[place]), *map(number, (*given, observed, guessed, residual, residual * residual))])
    if total > _MOST_ROWS:
        rows.insert(_HEAD, [f"{ELLIPSIS} {count(total - len(rows))} more", *[""] * (len(columns) + 1)])
    return Grid(["Row", *header, "Guessed", "Residual", "Square"], rows)


def _totals_grid(guess: Guess) -> Grid:
    rows = [
        ("SSE", sse_text(guess.sse), "the sum of the squares above"),
        ("Least possible", sse_text(guess.least_sse), "which suora.fit reaches"),
    ]
    return Grid((), rows, "<><")


def _notes(guess: Guess) -> list[str]:
    dropped = guess.best.n_dropped
    return [f"Rows left out for missing values: {count(dropped)}."] if dropped else []
