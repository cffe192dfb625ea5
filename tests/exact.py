"""Least squares in rational arithmetic: the source of expected values."""

import math
from fractions import Fraction
from operator import mul
from types import SimpleNamespace

import numpy as np


def rational(values):
    return [Fraction(value) for value in (values.tolist() if hasattr(values, "tolist") else values)]


def _over_one_denominator(values):
    fractions = rational(values)
    denominator = math.lcm(*{value.denominator for value in fractions})
    return [value.numerator * (denominator // value.denominator) for value in fractions], denominator


def _root(value):
    """The square root of a fraction that may be outside the range of float64."""
    half = (value.numerator.bit_length() - value.denominator.bit_length()) // 2
    return math.ldexp(math.sqrt(value / Fraction(4) ** half), half)


def least_squares(columns, y, weights=None):
    """Regress y on the columns as given: pass a column of ones for an intercept. Values may be fractions."""
    scaled = [_over_one_denominator(column) for column in (*columns, y)]
    w, w_denominator = _over_one_denominator([1] * len(y) if weights is None else weights)
    weighted = [list(map(mul, w, values)) for values, _ in scaled]
    p = len(scaled) - 1
    table = [
        [Fraction(sum(map(mul, left, right)), w_denominator * d * e) for right, e in scaled]
        for left, (_, d) in zip(weighted, scaled, strict=True)
    ]
    # The sweep operator leaves the inverse, the coefficients and the SSE in place (Goodnight 1979).
    for k in range(p):
        pivot, table[k][k] = table[k][k], Fraction(1)
        table[k] = [value / pivot for value in table[k]]
        for i, row in enumerate(table):
            if i != k:
                multiple, row[k] = row[k], 0
                table[i] = [value - multiple * other for value, other in zip(row, table[k], strict=True)]
    sse, df = table[p][p], sum(map(bool, w)) - p
    return SimpleNamespace(
        inverse=[row[:p] for row in table[:p]],
        exact_coef=[table[k][p] for k in range(p)],
        coef=np.array([float(table[k][p]) for k in range(p)]),
        std_error=np.array([_root(sse / df * table[k][k]) if df else math.nan for k in range(p)]),
        sse=_root(sse) * _root(sse),
    )


def robust_std_errors(columns, y, weights=None, vcov="HC0", clusters=None, lags=0):
    """Of the sandwich: HC0 to HC3, CR1 with `clusters`, or Newey-West with `lags`. Weights must be positive."""
    fit, (n, p) = least_squares(columns, y, weights), (len(y), len(columns))
    influences = []
    for row, value, weight in zip(
        zip(*map(rational, columns), strict=True),
        rational(y),
        rational([1] * n if weights is None else weights),
        strict=True,
    ):
        solved = [weight * sum(map(mul, of_term, row)) for of_term in fit.inverse]
        residual, freedom = value - sum(map(mul, fit.exact_coef, row)), 1 - sum(map(mul, solved, row))
        residual /= {"HC2": Fraction(_root(freedom)), "HC3": freedom}.get(vcov, 1)
        influences.append([each * residual for each in solved])
    if clusters is None:
        sets, factor = [range(max(end - lags, 0), min(end + 1, n)) for end in range(n + lags)], 1 / (lags + 1)
        factor *= n / (n - p) if vcov == "HC1" else 1
    else:
        sets = [np.flatnonzero(np.equal(clusters, label)) for label in set(clusters)]
        factor = len(sets) / (len(sets) - 1) * (n - 1) / (n - p)
    sums = np.array([[float(sum(influences[row][term] for row in rows)) for term in range(p)] for rows in sets])
    return math.sqrt(factor) * np.linalg.norm(sums, axis=0)


def correct_digits(coef, truth):
    """As `Fit.digits` defines them: relative to each coefficient or its standard error, whichever is larger."""
    errors = np.abs(coef - truth.coef) / np.fmax(np.abs(truth.coef), truth.std_error)
    return -math.log10(max(errors.max(), 1e-17))


def assert_line(fit, x, y):
    """That a fit is the line through just these points."""
    assert fit.n == len(x)
    np.testing.assert_allclose(fit.coef, least_squares([[1] * len(x), np.asarray(x)], np.asarray(y)).coef, rtol=1e-9)
