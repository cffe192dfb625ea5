"""Regression splines as R's `bs` and `ns` have them (de Boor 1978; Hastie 1992): their knots and their columns."""

import math
from collections import Counter
from functools import lru_cache
from typing import Any, cast

import numpy as np

from suora.errors import SuoraError
from suora.formula.tree import Spline
from suora.formula.unparse import label_of
from suora.numerics.double_double import Floats

_MOST_COMPARED = 40  # edges; past this a binary search beats comparing with each
Knots = tuple[float, ...]  # the lower boundary, the interior knots, and the upper boundary


def given_knots(spline: Spline) -> Knots | None:
    """If the formula states them all."""
    if spline.boundary is None or spline.n_columns > spline.n_fixed + len(spline.knots or ()):
        return None
    return _checked(spline, (spline.boundary[0], *(spline.knots or ()), spline.boundary[1]))


def placed_knots(spline: Spline, values: Floats, counts: Floats | None) -> Knots:
    """At the ends and at evenly spaced quantiles of the values, each repeated by its count, unless they are given."""
    if counts is None:
        values = np.sort(values)
    else:
        order = np.argsort(values)
        values, counts = values[order], counts[order]
    low, high = spline.boundary or (float(values[0]), float(values[-1]))
    if outside := [knot for knot in spline.knots or () if not values[0] < knot < values[-1]]:
        raise SuoraError(
            f"The knot {outside[0]:g} of {label_of(spline)} lies outside the data, which run from {values[0]:.15g} to "
            f"{values[-1]:.15g}. Give knots strictly between those."
        )
    inside = slice(int(values.searchsorted(low)), int(values.searchsorted(high, "right")))
    interior, size = spline.knots or (), spline.n_columns - spline.n_fixed
    if spline.knots is None and inside.stop > inside.start:
        values, ends = values[inside], None if counts is None else np.cumsum(counts[inside])
        ranks = np.arange(1, size + 1) / (size + 1) * ((len(values) if ends is None else ends[-1]) - 1)
        below, above = (
            values[whole.astype(np.intp) if ends is None else ends.searchsorted(whole, "right")]
            for whole in (np.floor(ranks), np.ceil(ranks))
        )
        interior = tuple((below + (above - below) * (ranks % 1)).tolist())
    return _checked(spline, (low, *interior, high))


def knots_around(spline: Spline) -> Knots:
    """Without a look at the rows. The end pieces of a B-spline go on past its boundary, so any gives the same curve."""
    if knots := given_knots(spline):
        return knots
    if spline.function != "bs" or not spline.knots:
        raise SuoraError(
            f"{label_of(spline)} needs all the rows to place its knots, but an accumulator sees each batch once. Give "
            f"them, as in {spline.function}(x, knots=[9, 12], boundary=[0, 24])."
        )
    reach = (spline.knots[-1] - spline.knots[0]) or abs(spline.knots[0]) or 1.0
    return _checked(spline, (spline.knots[0] - reach, *spline.knots, spline.knots[-1] + reach))


def are_valid(spline: Spline, knots: Knots) -> bool:
    if len(knots) != spline.n_columns - spline.n_fixed + 2 or not np.isfinite(knots).all():
        return False
    is_ordered = knots[0] < knots[1] and knots[-2] < knots[-1] and list(knots) == sorted(knots)
    return is_ordered and max(Counter(knots).values()) <= spline.degree


def _checked(spline: Spline, knots: Knots) -> Knots:
    if are_valid(spline, knots):
        return knots
    if spline.knots is None:
        raise SuoraError(
            f"{label_of(spline)} has too few different values to set its knots apart. Lower df, or give knots=."
        )
    raise SuoraError(f"The knots of {label_of(spline)} repeat, or do not lie within its boundary. Give others.")


def spline_columns(spline: Spline, knots: Knots, x: Floats, is_derivative: bool) -> Floats:
    """One row for each column. Past its boundary a natural spline is a straight line."""
    inside = x if spline.function == "bs" else np.clip(x, knots[0], knots[-1])
    values = _evaluated(spline, knots, inside, is_derivative)
    if inside is not x and not is_derivative and len(beyond := np.flatnonzero(inside != x)):
        values[:, beyond] += _evaluated(spline, knots, inside[beyond], True) * (x - inside)[beyond]
    return values


def _evaluated(spline: Spline, knots: Knots, x: Floats, is_derivative: bool) -> Floats:
    """As Taylor polynomials about the nearer end of each piece, so that a column keeps its digits where it fades.

    One sparse product picks each row's polynomials. Unlike SciPy's own evaluation, it lets other threads run.
    """
    from scipy.sparse import csr_array

    edges, origins, table = _taylor_table(spline.function, spline.degree, knots, is_derivative)
    if len(edges) > _MOST_COMPARED:
        halves = edges.searchsorted(x, "right")
    else:
        halves = (x >= edges[:, None]).sum(axis=0, dtype=np.int8).astype(np.intp)
    size, steps = spline.degree + 1, x - origins.take(halves)
    powers, places = np.ones((len(x), size)), np.arange(len(table), dtype=np.int32).reshape(-1, size).take(halves, 0)
    steps /= knots[-1] - knots[0]
    for power in range(1, size):
        np.multiply(powers[:, power - 1], steps, out=powers[:, power])
    starts = np.arange(0, powers.size + 1, size, dtype=np.int32 if powers.size < 2**31 else np.int64)
    parts: Any = powers.ravel(), places.ravel(), starts
    return cast(Floats, (csr_array(parts, shape=(len(x), len(table))) @ table).T)


@lru_cache(maxsize=64)
def _taylor_table(function: str, degree: int, knots: Knots, is_derivative: bool) -> tuple[Floats, Floats, Floats]:
    """The edges between the halves of the pieces, the knot of each half, and a row for each half and power.

    The first B-spline is left out, as the intercept stands for it.
    """
    from scipy.interpolate import BSpline

    width, ends = knots[-1] - knots[0], np.unique(knots)
    padded = (np.array([knots[0]] * degree + list(knots) + [knots[-1]] * degree) - knots[0]) / width
    weights = np.eye(len(padded) - degree - 1)[:, 1:]
    if function == "ns":
        curvatures = BSpline(padded, weights, degree)([0.0, 1.0], nu=2)
        weights = weights @ np.linalg.qr(curvatures.T, mode="complete")[0][:, 2:]
    # SciPy takes a knot's derivatives from its right, so those from its left come from the mirror image.
    sides = BSpline(padded, weights, degree), BSpline(-padded[::-1], weights[::-1], degree)
    at, table = (ends - knots[0]) / width, np.zeros((len(ends) - 1, 2, degree + 1, weights.shape[1]))
    for power, order in enumerate(range(is_derivative, degree + 1)):
        scale = math.factorial(power) * width**is_derivative
        table[:, 0, power] = sides[0](at[:-1], nu=order) / scale
        table[:, 1, power] = sides[1](-at[1:], nu=order) * (-1) ** order / scale
    edges = np.column_stack((ends[:-1], ends[:-1] + np.diff(ends) / 2)).ravel()[1:]
    return edges, np.repeat(ends, 2)[1:-1], table.reshape(-1, weights.shape[1])
