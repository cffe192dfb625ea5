"""P-values and intervals that allow for comparing every pair of some means."""

import math
from functools import lru_cache
from typing import cast

import numpy as np
from numpy.polynomial import Chebyshev
from scipy.special import log_ndtr, ndtr, softmax

from suora.inference.statistics import t_p_values, t_quantile
from suora.numerics.double_double import Floats

ADJUSTMENTS = ("tukey", "holm", "bonferroni", "none")
_WIDEST = 20.0  # a wider range is all but surely that of one pair alone
_ROWS = 2000  # of a quadrature at a time


def adjusted(adjust: str, t_values: Floats, n_means: int, df: float, level: float) -> tuple[Floats, float]:
    """The p-values of one family, and the half-width of its intervals in standard errors.

    A comparison without a t is no part of the family. Holm's method has no intervals, so it takes Bonferroni's.
    """
    p_values, size = t_p_values(t_values, df), max(int(np.count_nonzero(~np.isnan(t_values))), 1)
    if adjust == "none" or size == 1:
        return p_values, t_quantile(level, df)
    if adjust == "tukey":
        from scipy.optimize import brentq

        def excess(q: float) -> float:
            return float(range_tail(np.array([q]), n_means, df)[0]) - (1 - level)

        widest = 2 * t_quantile(1 - (1 - level) / math.comb(n_means, 2), df)
        return range_tail(math.sqrt(2) * np.abs(t_values), n_means, df), brentq(excess, 0, widest) / math.sqrt(2)
    scaled = p_values * size
    if adjust == "holm":
        order = np.argsort(p_values)
        scaled[order] = np.maximum.accumulate(p_values[order] * (size - np.arange(len(order))))
    return np.minimum(scaled, 1.0), t_quantile(1 - (1 - level) / size, df)


def range_tail(q: Floats, k: int, df: float) -> Floats:
    """The chance that the studentised range of k means exceeds q.

    It is the normal range's tail at q s, averaged over s by the trapezoid rule in log s, around where that product
    peaks. SciPy's takes milliseconds for each value, and loses those below 1e-11.
    """
    widths, logs = _normal_range(k)
    spread, tails = math.sqrt(0.5 / df), []

    def log_density(t: Floats) -> Floats:
        return df * (t - np.expm1(2 * t) / 2)

    below, above, steps = 36 / df + 9 * spread, min(9 * spread, 2.5), np.linspace(0, 1, 300 + int(2000 / df))
    whole = -below + (below + above) * steps
    area = np.exp(log_density(whole)).sum() * (below + above)
    for part in np.array_split(q[:, None], len(q) // _ROWS + 1):
        peak = -np.log1p(part**2 / (2 * df)) / 2
        length = np.minimum(-peak, 2) + below + above
        t = peak - below + length * steps
        w = part * np.exp(t)
        of_pairs = math.log(k * (k - 1)) + log_ndtr(-w / math.sqrt(2))
        tails.append(np.exp(log_density(t) + of_pairs + np.interp(w, widths, logs)).sum(axis=1) * length[:, 0] / area)
    return cast(Floats, np.minimum(np.concatenate(tails), 1.0))


@lru_cache(maxsize=8)
def _normal_range(k: int) -> tuple[Floats, Floats]:
    """A table of the logarithm of the tail of the range of k normal values, over the sum of the tails of the pairs."""

    def logarithm(w: Floats) -> Floats:
        z = np.linspace(-9, 19, 561)[:, None]  # the largest value
        with np.errstate(divide="ignore"):
            some_far = -np.expm1((k - 1) * np.log1p(-np.minimum(ndtr(z - w) / ndtr(z), 1.0)))
        tail = softmax((k - 1) * log_ndtr(z[:, 0]) - z[:, 0] ** 2 / 2) @ some_far
        return cast(Floats, np.log(tail / (k * (k - 1))) - log_ndtr(-w / math.sqrt(2)))

    widths = np.linspace(0, _WIDEST, 20_001)
    return widths, Chebyshev.interpolate(logarithm, 127, (0, _WIDEST))(widths)
