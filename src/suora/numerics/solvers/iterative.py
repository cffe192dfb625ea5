"""LSMR (Fong and Saunders 2011), which needs only products with X and Xᵀ, so that a sparse X stays sparse."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsmr

from suora.errors import SuoraError
from suora.numerics.double_double import Floats, Mask
from suora.numerics.normal_equations import WANTED_DIGITS
from suora.numerics.solution import Method, Solution
from suora.numerics.solvers.rows import WholeMatrix
from suora.numerics.threads import serial_blas
from suora.wording import keyword

_OUT_OF_STEPS = (3, 6, 7)  # LSMR's codes for a condition number past its limit and for its last step
_FEWEST_STEPS, _MOST_STEPS = 200, 10_000
_MOST_RELATIONS, _FAINT_SHARE = 12, 1e-9
_UNDETERMINED = 3  # digits; fewer mean that the answer depends on where the steps began


def iterate(
    matrix: WholeMatrix,
    response: int,
    scales: Floats,
    ridge: float = 0.0,
    start: Floats | None = None,
    most: int = _MOST_STEPS,
) -> Floats:
    """The slopes, by steps on the centred columns times `scales`, until rounding stops them."""
    x, n = matrix.predictors, len(matrix.responses)
    damping = math.sqrt(ridge) / matrix.unit * scales
    transposed = x.T

    def forward(steps: Floats) -> Floats:
        fitted = matrix.centred(x @ (scales * steps))
        return np.concatenate((fitted, damping * steps)) if ridge else fitted

    def backward(residuals: Floats) -> Floats:
        gradient: Floats = scales * (transposed @ matrix.centred(residuals[:n]))
        return gradient + damping * residuals[n:] if ridge else gradient

    target = np.concatenate((matrix.centred(matrix.responses[:, response]), np.zeros(len(scales) if ridge else 0)))
    operator = LinearOperator((len(target), len(scales)), matvec=forward, rmatvec=backward, dtype=np.float64)
    most = min(_FEWEST_STEPS + 20 * min(x.shape), most)
    # Beside a sparse product, BLAS has only vectors to work on, and its threads would just spin.
    with serial_blas(not isinstance(x, np.ndarray)):
        steps, outcome, n_steps = lsmr(operator, target, atol=0, btol=0, conlim=0, maxiter=most, x0=start)[:3]
    if outcome in _OUT_OF_STEPS or not np.isfinite(steps).all():
        raise NotConverged(
            f"The iterative method did not converge in {n_steps:,} steps, as the terms are close to collinear. "
            "Drop the terms that overlap or add a ridge; with a few thousand terms or fewer, use "
            f"{keyword('method', 'auto')}."
        )
    return scales * steps


class NotConverged(SuoraError):
    """LSMR ran out of steps."""


def unit_scales(matrix: WholeMatrix, kept: Mask | bool = True, ridge: float = 0.0) -> Floats:
    """Scales that give the kept columns one length, which speeds the steps, and the other columns none."""
    norms = np.hypot(matrix.norms, math.sqrt(ridge) / matrix.unit)
    return np.where((matrix.norms > 0) & kept, 1 / np.where(norms > 0, norms, 1.0), 0.0)


def equal_scales(matrix: WholeMatrix) -> Floats:
    """Steps from zero on columns that keep their units lead to the shortest solution."""
    return (matrix.norms > 0) / (matrix.norms.max() or 1.0)


def iterated_solution(matrix: WholeMatrix, response: int, ridge: float) -> Solution:
    """A solution whose digits come from a second run that begins elsewhere."""
    n, n_varying = len(matrix.responses), int(np.count_nonzero(matrix.norms))
    rank = min(n_varying + matrix.change.has_intercept, n)
    random = np.random.default_rng(0)

    def from_two_starts(scales: Floats, direction: Floats) -> Solution:
        slopes = iterate(matrix, response, scales, ridge)
        length = np.linalg.norm(slopes / np.where(scales, scales, 1.0)) / (np.linalg.norm(direction) or 1.0)
        return matrix.solution(
            Method.ITERATIVE, response, [slopes, iterate(matrix, response, scales, ridge, length * direction)], rank
        )

    def on_unit_columns() -> Solution:
        return from_two_starts(unit_scales(matrix, ridge=ridge), random.standard_normal(len(matrix.norms)))

    def in_span_of_rows() -> Solution:
        return from_two_starts(equal_scales(matrix), matrix.centred(random.standard_normal(n)) @ matrix.predictors)

    is_wide = n_varying + matrix.change.has_intercept > n
    if ridge:
        # Scaling leads the steps out of the span of the rows, where in wide data only the ridge can bring them back.
        solution = _first_accurate((in_span_of_rows, on_unit_columns) if is_wide else (on_unit_columns,))
        return replace(solution, effective_df=math.nan)
    scaled = None if is_wide else on_unit_columns()
    if scaled and scaled.digits >= _UNDETERMINED:
        return scaled
    try:
        return replace(in_span_of_rows(), is_unique=False)
    except NotConverged:
        if scaled is None:
            raise
        return scaled


def shortest_by_restarts(matrix: WholeMatrix, response: int, most: int, is_whole: Mask) -> Solution:
    """The shortest slopes where the columns have few relations, by runs of at `most` so many steps.

    Steps on unit columns are quick, but end at any of the best fits. Two runs differ by a relation, so runs from random
    starts collect the relations, until one brings nothing new and so shows the digits. Steps cannot tell a relation
    from one that fails in the last digits, so only columns of whole numbers, `is_whole`, may have any.
    """
    scales, random = unit_scales(matrix), np.random.default_rng(0)
    first, relations = iterate(matrix, response, scales, most=most), np.zeros((len(scales), 0))
    size = np.linalg.norm(first * matrix.norms) / math.sqrt(len(scales)) or 1.0
    for n_relations in range(_MOST_RELATIONS + 1):
        other = iterate(matrix, response, scales, 0.0, size * random.standard_normal(len(scales)), most)
        trials = [slopes - relations @ (slopes @ relations) for slopes in (first, other)]
        rank = int(np.count_nonzero(scales)) + matrix.change.has_intercept - n_relations
        if (solution := matrix.solution(Method.ITERATIVE, response, trials, rank)).digits >= _UNDETERMINED:
            return solution
        relations = np.linalg.qr(np.column_stack((relations, other - first)))[0]
        if (shares := np.abs(relations[:, -1]) * matrix.norms)[~is_whole].sum() > _FAINT_SHARE * shares.max():
            break
    raise NotConverged(f"Steps cannot settle the relations among these terms. Use {keyword('method', 'auto')}.")


def _first_accurate(attempts: Sequence[Callable[[], Solution]]) -> Solution:
    """The first solution with the digits wanted, or else the best."""
    found: list[Solution] = []
    for attempt in attempts:
        try:
            found.append(attempt())
        except NotConverged:
            if attempt is attempts[-1] and not found:
                raise
        if found and found[-1].digits >= WANTED_DIGITS:
            break
    return max(found, key=lambda solution: solution.digits)
