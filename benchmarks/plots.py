"""Plots of a million rows, saved as PNG, and the degree curve."""

import io

import numpy as np
import statsmodels.api as sm
from matplotlib.figure import Figure

import suora
from benchmarks.data import realistic
from benchmarks.harness import Race


def _saved(figure):
    figure.savefig(io.BytesIO(), format="png")


def _every_point(model):
    """Observed against fitted, with no sampling."""
    figure = Figure()
    figure.subplots().scatter(model.fittedvalues, model.model.endog, s=7, alpha=0.35)
    _saved(figure)


def _leave_one_out(x, y):
    """statsmodels' closed form for each degree, on a basis that it can solve."""
    columns = np.polynomial.legendre.legvander(2 * (x - x.min()) / np.ptp(x) - 1, 12)
    return [sm.OLS(y, columns[:, : degree + 1]).fit().get_influence().ess_press for degree in range(1, 13)]


def races():
    x, y = realistic(1_000_000, 10)
    fit, model = suora.fit(x, y), sm.OLS(y, sm.add_constant(x)).fit()
    yield Race(
        "fit plot, 1,000,000×10",
        lambda: _saved(fit.plot(x, y)),
        {"Matplotlib, every point": lambda: _every_point(model)},
        beside={f"suora {kind}": lambda kind=kind: _saved(fit.plot(x, y, kind)) for kind in ("diagnostics", "partial")},
    )
    for n in (100, 100_000):
        data = {"x": x[:n, 0].copy(), "y": y[:n]}
        yield Race(
            f"degree_curve, {n:,} rows",
            lambda data=data: suora.degree_curve("y ~ x", data),
            {"statsmodels": lambda data=data: _leave_one_out(data["x"], data["y"])},
        )
