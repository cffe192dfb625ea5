"""Curves of rising degree through the same points: under- and overfitting."""

import math

import numpy as np
from marimo import Html
from matplotlib.artist import Artist

from suora.explorer import page
from suora.explorer.points import Points, quiet_fit
from suora.explorer.stage import Stage, frame_points, highlight, panels
from suora.teaching.degree_plot import plot_degree_curve
from suora.teaching.degrees import best_degree, degree_columns
from suora.views.plots import style
from suora.views.plots.points import scatter
from suora.views.text import Grid, count, number

MOST_DEGREES = 12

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

    def at(self, degree: int) -> Html:
        shown = {_COLUMNS[key]: number(self._columns[key][degree - 1], 4) for key in ("train_rmse", "validation_rmse")}
        rows = [
            [str(index + 1), *(number(self._columns[key][index], 4) for key in _COLUMNS)]
            for index in range(min(MOST_DEGREES, self._n_places - 1))
        ]
        moving = [*self._curve(degree), highlight(self._axes[1], degree)]
        return page.part(
            "degrees",
            page.figures({"Degree": str(degree), **shown}),
            page.notices([self._verdict(degree)]),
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

    def _curve(self, degree: int) -> list[Artist]:
        if not self._can_fit(degree):
            return []
        ax, x = self._axes[0], self.points.x
        # Powers of x as it stands could overflow, and any rescaling gives the same curve.
        fit = quiet_fit(f"y ~ poly(x, {degree})", {"x": (x - x[0]) / np.ptp(x), "y": self.points.y})
        if fit.aliased:
            return []
        grid = np.linspace(*ax.get_xlim(), 600)
        return [*ax.plot(grid, fit.predict({"x": (grid - x[0]) / np.ptp(x)}), color=style.VERMILION, linewidth=2)]
