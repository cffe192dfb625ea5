"""Regression splines as R's `bs` and `ns` have them (de Boor 1978; Hastie 1992): their knots and their columns."""

from collections import Counter
from functools import lru_cache
from typing import Any

import numpy as np

from suora.errors import SuoraError
from suora.formula.tree import Spline
from suora.formula.unparse import label_of
from suora.numerics.double_double import Floats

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
    basis = _basis(spline.function, spline.degree, knots)
    inside = x if spline.function == "bs" else np.clip(x, knots[0], knots[-1])
    values: Floats = basis(inside, nu=int(is_derivative))
    if inside is not x and not is_derivative and len(beyond := np.flatnonzero(inside != x)):
        values[beyond] += basis(inside[beyond], nu=1) * (x - inside)[beyond, None]
    return values.T


@lru_cache(maxsize=64)
def _basis(function: str, degree: int, knots: Knots) -> Any:
    """The first B-spline is left out, as the intercept stands for it."""
    from scipy.interpolate import BSpline

    padded = np.array([knots[0]] * degree + list(knots) + [knots[-1]] * degree)
    coefficients = np.eye(len(padded) - degree - 1)[:, 1:]
    if function == "ns":
        curvatures = BSpline(padded, coefficients, degree)([knots[0], knots[-1]], nu=2)
        coefficients = coefficients @ np.linalg.qr(curvatures.T, mode="complete")[0][:, 2:]
    return BSpline(padded, np.ascontiguousarray(coefficients), degree)
