"""Curves of rising degree through the same points: under- and overfitting."""

import math
from typing import Any

import numpy as np
from marimo import Html
from matplotlib.artist import Artist

from suora.data.arrays import Arrays
from suora.design.arrays import ArrayDesign
from suora.explorer import page
from suora.explorer.points import Points, quiet_fit
from suora.explorer.stage import Stage, frame_points, highlight, panels
from suora.numerics.centred import MomentProducts
from suora.numerics.solvers.penalties import Penalty, ridge_leave_one_out, ridge_path
from suora.teaching.degree_plot import plot_degree_curve
from suora.teaching.degrees import best_degree, degree_columns
from suora.views.plots import style
from suora.views.plots.points import scatter
from suora.views.text import Grid, count, number

MOST_DEGREES, MOST_PENALTY = 12, 10
_LEAST_RIDGE = 1e-8  # for each point, at a penalty of 1; each further step is ten times as much

_SCORES = {"mse": "MSE", "rmse": "RMSE", "mae": "MAE", "r2": "R²"}
_COLUMNS = {
    f"{kind}_{score}": f"{title} {name}"
    for kind, title in (("train", "Training"), ("validation", "Validation"))
    for score, name in _SCORES.items()
}
_NEAR_BEST = 1.02  # an error within this factor of the least is no worse, to speak of


class DegreeLesson:
    """Polynomials through points that have no `obstacle`."""

    def __init__(self, points: Points) -> None:
        self.points = points
        self._columns = degree_columns("y ~ x", points.data, MOST_DEGREES)
        self._best = best_degree(self._columns)
        self._n_places = len(np.unique(points.x))
        self._axes = curve, errors = panels(1.1, 1)
        frame_points(curve, points, "The best curve of this degree", "It has the least SSE on these points.")
        scatter(curve, points.x, points.y)
        plot_degree_curve(self._columns, errors)
        self._stage = Stage(self._axes)

    def at(self, degree: int, penalty: int = 0) -> Html:
        errors = {key: float(self._columns[key][degree - 1]) for key in ("train_rmse", "validation_rmse")}
        moving, verdict, extra = (
            [*self._curve(degree, bool(penalty)), highlight(self._axes[1], degree)],
            self._verdict(degree),
            {},
        )
        if penalty:
            plain, (artists, *figures) = errors["validation_rmse"], self._penalised(degree, penalty)
            errors, moving, verdict = (
                dict(zip(errors, figures, strict=True)),
                moving + artists,
                _penalty_verdict(plain, figures[1]),
            )
            extra = {"Validation RMSE without the penalty": number(plain, 4)}
        shown = {_COLUMNS[key]: number(value, 4) for key, value in errors.items()} | extra
        rows = [
            [str(index + 1), *(number(self._columns[key][index], 4) for key in _COLUMNS)]
            for index in range(min(MOST_DEGREES, self._n_places - 1))
        ]
        return page.part(
            "degrees",
            page.figures({"Degree": str(degree), **shown}),
            page.notices([verdict]),
            page.picture(self._stage.frame(moving), "The fitted curve, and training and validation error by degree"),
            page.table(Grid(("Degree", *_COLUMNS.values()), rows, ">"), marked=degree - 1),
        )

    def _verdict(self, degree: int) -> str:
        if degree >= self._n_places:
            return (
                f"Degree {degree} needs {degree + 1} points with different x, and there are {count(self._n_places)}. "
                "Lower the degree, or add points."
            )
        if not self._can_fit(degree):
            return f"These x lie too close together for a curve of degree {degree}. Lower the degree."
        errors = self._columns["validation_rmse"]
        if self._best is None or math.isnan(errors[degree - 1]):
            return "This curve needs every point, so none can be left out to test it. A close fit here proves nothing."
        if degree == self._best:
            return "No degree predicts a left-out point better than this one."
        if errors[degree - 1] <= _NEAR_BEST * errors[self._best - 1]:
            return f"This predicts a left-out point about as well as the best degree, {self._best}."
        if degree < self._best:
            return f"Underfitting: degree {self._best} bends more, and predicts left-out points better."
        return f"Overfitting: degree {self._best} bends less, and predicts left-out points better."

    def _can_fit(self, degree: int) -> bool:
        return not math.isnan(self._columns["train_rmse"][degree - 1])

    def _curve(self, degree: int, is_faint: bool) -> list[Artist]:
        if not self._can_fit(degree):
            return []
        ax, x = self._axes[0], self.points.x
        # Powers of x as it stands could overflow, and any rescaling gives the same curve.
        fit = quiet_fit(f"y ~ poly(x, {degree})", {"x": (x - x[0]) / np.ptp(x), "y": self.points.y})
        if fit.aliased:
            return []
        grid = np.linspace(*ax.get_xlim(), 600)
        looks: Any = {"color": style.MUTED, "linewidth": 1} if is_faint else {"color": style.VERMILION, "linewidth": 2}
        return [*ax.plot(grid, fit.predict({"x": (grid - x[0]) / np.ptp(x)}), **looks)]

    @np.errstate(all="ignore")
    def _penalised(self, degree: int, penalty: int) -> tuple[list[Artist], float, float]:
        """The curve under a ridge on the standardised powers, and its training and validation RMSE."""
        (curve, errors), x, y = self._axes, self.points.x, self.points.y
        ridge, grid = len(x) * _LEAST_RIDGE * 10.0 ** (penalty - 1), np.linspace(*curve.get_xlim(), 600)
        powers, along = (np.vander((each - x.min()) / np.ptp(x) * 2 - 1, degree + 1, True)[:, 1:] for each in (x, grid))
        matrix = ArrayDesign(intercept=True).learn(Arrays(powers, (y / (unit := np.abs(y).max() or 1.0))[:, None]))
        products = MomentProducts(moments := matrix.moments(), MomentProducts.unmixed(moments))
        slopes = ridge_path(products, Penalty(standardize=True), np.array([ridge]))
        fitted = y.mean() + (along - powers.mean(axis=0)) @ products.written(slopes)[:, 0] * unit
        squares = (
            products.squared_errors(products, slopes),
            ridge_leave_one_out(matrix, products, True, np.array([ridge])),
        )
        train, validation = (float(np.sqrt(each[0] / len(x)) * unit) for each in squares)
        marker = errors.plot([degree], [validation], marker="D", color=style.INK, markersize=8)
        return [*curve.plot(grid, fitted, color=style.VERMILION, linewidth=2), *marker], train, validation


def _penalty_verdict(plain: float, penalised: float) -> str:
    """From the validation errors without the penalty and with it."""
    if math.isnan(plain):
        return "Without a penalty these points cannot test this degree. The diamond is the validation error with it."
    if penalised * _NEAR_BEST < plain:
        return (
            f"The penalty calms the curve: it lowers the validation error from {number(plain, 3)} to "
            f"{number(penalised, 3)}, the diamond."
        )
    if penalised > plain * _NEAR_BEST:
        return (
            f"This penalty holds the curve too flat: it raises the validation error from {number(plain, 3)} to "
            f"{number(penalised, 3)}, the diamond."
        )
    return "This penalty makes little difference to the validation error."
