"""Correct digits of the coefficients, against exact arithmetic: `python -m benchmarks.accuracy [NIST_FOLDER]`."""

import runpy
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

import suora
from benchmarks import data

# By its path, as some of the peers install a package called tests.
exact = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "tests" / "exact.py")))

_NIST_DEGREES = {"norris": 1, "pontius": 2, "filip": 10, "wampler1": 5, "wampler3": 5, "wampler5": 5}


def peers(a, y):
    q, r = np.linalg.qr(a)
    estimator = LinearRegression().fit(a[:, 1:], y)
    return (
        np.linalg.inv(a.T @ a) @ a.T @ y,
        np.linalg.solve(r, q.T @ y),
        np.array([estimator.intercept_, *estimator.coef_]),
        sm.OLS(y, a).fit().params,
    )


def row(label, fit, columns, y):
    truth = exact.least_squares(columns, y).coef
    answers = fit.coef, *peers(np.array(columns, dtype=float).T, y)
    digits = [np.clip(-np.log10(np.abs(coef / truth - 1).max() + 1e-16), 0, 15) for coef in answers]
    print(f"| {label} | " + " | ".join(f"{value:.1f}" for value in (fit.digits, *digits)) + " |")


def main():
    warnings.simplefilter("ignore")
    print("| data | `fit.digits` | suora | normal equation | QR | scikit-learn | statsmodels |\n" + "| --- " * 7 + "|")
    for exponent in 2, 4, 6, 8, 10, 12:
        x, y = data.conditioned(20_000, 8, 10.0**exponent)
        row(f"condition 1e{exponent}", suora.fit(x, y), [np.ones(len(y)), *x.T], y)
    for name, degree in _NIST_DEGREES.items() if sys.argv[1:] else ():
        table = pd.read_csv(Path(sys.argv[1]) / f"{name}.csv", float_precision="round_trip")
        powers = [[value**power for value in exact.rational(table["x"])] for power in range(degree + 1)]
        row(f"NIST {name.title()}", suora.fit(f"y ~ poly(x, {degree})", table), powers, table["y"].to_numpy(float))


if __name__ == "__main__":
    main()
