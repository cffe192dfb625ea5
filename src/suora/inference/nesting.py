"""Whether one fit is another with terms left out, judged from the fits alone, and the F test if it is."""

import math

import numpy as np

from suora.inference.hypotheses import FTest, f_test
from suora.inference.results import Results
from suora.inference.statistics import f_p_value
from suora.inference.subspaces import Subspaces
from suora.numerics.double_double import Floats
from suora.numerics.linalg import length, row_lengths

_AGREEMENT = 1e-7  # between figures of two fits, each of which has at least seven digits


def nested_test(first: Results, second: Results) -> FTest | str:
    """The test of the larger fit's further terms, under its `vcov`; or the reason why there is none."""
    small, large = sorted((first, second), key=lambda fit: fit.rank)
    if reason := _why_not_comparable(first, second):
        return reason
    if small.rank == large.rank:
        return "they have the same number of coefficients, so neither is nested in the other"
    if (shared := _shared_columns(small, large)) is not None:
        axes = Subspaces(large.solution, "compare").added_by(set(range(len(large.names))) - shared)
        effects = axes @ large.solution.effects
        # Only if the rows and columns are truly the same does the larger fit give the smaller one's SSE.
        left = length(np.append(effects, large.solution.residual_length))
        if len(axes) == large.rank - small.rank and _agree(left, small.solution.residual_length, _noise(large)):
            return f_test(large.solution, effects, axes)
        return "the terms that they share do not hold the same values in both"
    has_constant = large.solution.spans_constant or not small.design.has_intercept
    if not (
        has_constant and large.design.spans(small.design)
    ) or small.solution.residual_length < large.solution.residual_length * (1 - _AGREEMENT):
        return "the terms of the smaller are not all in the larger, so they are not nested"
    if large.solution.covariance.root is not None:
        return "a robust test needs each term of the smaller to be written the same in the larger"
    df, gain = large.rank - small.rank, max(small.sse - large.sse, 0.0)
    f_value = gain / df / large.sigma**2 if large.sigma > 0 else math.nan
    return FTest(f_value, df, large.df_residual, float(f_p_value(f_value, df, large.df_residual)))


def _why_not_comparable(first: Results, second: Results) -> str | None:
    if reason := why_other_data(first, second):
        return reason
    for fit in (first, second):
        if not fit.solution.is_projection or fit.rank + len(fit.solution.relations) < len(fit.names):
            return "one of them is penalised or constrained, or has no standard errors"
    return None if _have_same_weights(first, second) else "they weight the rows differently"


def _have_same_weights(first: Results, second: Results) -> bool:
    return _agree(first.solution.counts.log_weights, second.solution.counts.log_weights, _AGREEMENT)


def why_other_data(first: Results, second: Results) -> str | None:
    """What shows that two fits do not explain the same values, if anything does."""
    if first.response != second.response and first.formula and second.formula:
        return f"they have different responses ({first.response} and {second.response})"
    if first.n != second.n:
        return f"they were fitted on different rows ({first.n:,} and {second.n:,} of them)"
    if not (first.solution.is_projection and second.solution.is_projection and _have_same_weights(first, second)):
        return None
    sizes = [length(np.append(fit.solution.effects, fit.solution.residual_length)) for fit in (first, second)]
    is_same = _agree(sizes[0], sizes[1])
    if first.solution.spans_constant and second.solution.spans_constant:
        is_same &= _agree(first.solution.total_length, second.solution.total_length)
        is_same &= _agree(_response_sum(first), _response_sum(second), _AGREEMENT * sizes[0])
    return None if is_same else "they were fitted on different rows, responses or weights"


def _response_sum(fit: Results) -> float:
    constant = fit.solution.constant
    assert constant is not None
    return float(fit.solution.effects @ (constant / length(constant)))


def _noise(fit: Results) -> float:
    return math.pow(10, 1 - min(fit.digits, 12)) * float(fit.solution.total_length)


def _agree(first: float, second: float, slack: float = 0.0) -> bool:
    return abs(first - second) <= _AGREEMENT * max(abs(first), abs(second)) + slack


def _shared_columns(small: Results, large: Results) -> set[int] | None:
    """The places in the larger fit of all the smaller's kept columns, if it has them."""
    kept = np.flatnonzero(small.solution.kept).tolist()
    if small.design.has_names and large.design.has_names:
        places = {name: place for place, name in enumerate(large.names)}
        names = [small.names[place] for place in kept]
        return {places[name] for name in names} if all(name in places for name in names) else None
    # The names x0, x1, ... say nothing, so a column is known by its moments.
    is_centred = small.design.has_intercept and large.design.has_intercept
    own, others = (_signatures(fit, is_centred) for fit in (small, large))
    shared = set()
    for signature in own[kept]:
        misses = np.abs(others - signature).max(axis=1)
        if misses.min() > _AGREEMENT:
            return None
        shared.add(int(misses.argmin()))
    return shared


def _signatures(fit: Results, is_centred: bool) -> Floats:
    """For each column, the logarithm of its length, its cosine with the response, and the same about the means."""
    columns, effects = fit.solution.written_factor().T, fit.solution.effects
    figures = []
    for first in range(1 + is_centred):
        lengths = np.maximum(row_lengths(columns[:, first:]), np.finfo(np.float64).tiny)
        response = length(np.append(effects[first:], fit.solution.residual_length)) or 1.0
        figures += [np.log(lengths), (columns[:, first:] / lengths[:, None]) @ (effects[first:] / response)]
    return np.column_stack(figures)
