"""Ridge and non-negative least squares, from the same moments as the plain fit."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np

from suora.errors import SuoraError
from suora.numerics.basis import Basis, ChangeOfBasis
from suora.numerics.design_matrix import AnotherPass
from suora.numerics.double_double import (
    DOUBLE_ROUNDOFF,
    MOST_SPLITS,
    ROUNDOFF,
    Double,
    Floats,
    Mask,
    Scalar,
    concatenate,
    each,
    rounded,
    segment_sums,
)
from suora.numerics.linalg import dot, larger
from suora.numerics.moments import Absorbed, Moments, cholesky_error
from suora.numerics.normal_equations import STANDARD, WANTED_DIGITS, NormalEquations, Verdicts, digits_of
from suora.numerics.precision import extended, factored
from suora.numerics.solution import Method, Solution
from suora.numerics.sparse import SparseMatrix
from suora.numerics.threads import serial_blas

# A ridge estimate's digits count from the standard error that it would have. With few terms, where more precision is
# cheap, they count from this share of it.
_FEW_TERMS, _FAINT = 100, 1e-2
_MOST_EXCHANGES = 200
_MOST_NEWTON_STEPS, _HALVINGS = 60, 30
_STAGE = 30  # the factor between one ridge and the next
_LEAST_THREADED = 500  # rows

Result = TypeVar("Result")


def constrained_solution(
    plain: NormalEquations, response: int, another_pass: AnotherPass | None, ridge: float, positive: bool
) -> Solution:
    """Try moments of growing precision until the digits suffice. `plain` is the solve with no constraint."""
    moments, free = plain.moments, plain.solution(response)
    if not ridge and (free.coef[int(free.change.has_intercept) :] > 0).all():
        return replace(free, method=Method.POSITIVE)
    while True:
        if positive:
            solution = _positive_solution(moments, free, ridge, plain.verdicts)
        else:
            solution = ridge_solution(moments, free, ridge)
        is_enough = solution.digits >= WANTED_DIGITS and solution.sse_error <= STANDARD.sse
        if is_enough or another_pass is None or moments.splits == MOST_SPLITS:
            break
        moments = extended(moments, another_pass, MOST_SPLITS if moments.splits else 1)
    if not np.isfinite(solution.coef).all():
        raise SuoraError(f"A ridge of {ridge:g} overflows beside columns of this size. Rescale them, or lower it.")
    return solution


class _Penalised(Basis):
    """A basis with one more column for each term, zero in the data and √ridge in an extra row of its own.

    Each slope's term takes in its column, which adds ridge times the squared slope to the SSE.
    """

    def __init__(self, basis: Basis, size: int, ridge: float) -> None:
        self.basis, self.size, self.ridge, self.shifts = basis, size, ridge, basis.shifts

    def change_of_basis(self, norms: Floats, unused: Collection[int] = ()) -> ChangeOfBasis:
        self.unpenalised = change = self.basis.change_of_basis(norms[: self.size], unused)
        places, ones = np.arange(self.size), Double.of(np.ones(norms[: self.size].shape))
        own, mixing = (
            change.from_basis or SparseMatrix((self.size, self.size), places, places, ones),
            change.from_written,
        )
        chosen = (mixing.rows >= change.has_intercept) & (mixing.rows < change.n_terms)
        terms = mixing.rows[chosen]
        extra = each(lambda part: part[chosen] / change.units[terms], mixing.values)
        from_basis = SparseMatrix(
            (len(change.units), len(norms)),
            np.append(own.rows, mixing.columns[chosen]),
            np.append(own.columns, self.size + terms),
            concatenate((own.values, extra)),
        )
        return ChangeOfBasis(change.n_terms, change.responses, change.units, from_basis, mixing, change.to_written)

    def rounding(self, sizes: Floats, relative: Floats) -> Floats:
        """Under a penalty no term is aliased."""
        return np.zeros(sizes.shape)


def _penalised_equations(moments: Moments, plain: Solution, ridge: float, held: Mask | None = None) -> NormalEquations:
    size, p = len(moments.noise), plain.change.n_terms
    gram = each(lambda part: np.pad(part, [(0, p), (0, p), (0, 0)][: part.ndim]), moments.gram)
    extra = size + np.arange(p)
    gram[extra, extra] = ridge
    error = 4 * DOUBLE_ROUNDOFF if moments.splits else 4 * ROUNDOFF + cholesky_error(size)
    noise = np.concatenate((moments.noise, np.full(plain.coef.shape, math.sqrt(error * ridge))))
    # The standard errors that digits count from have the degrees of freedom of the plain fit.
    counts = moments.counts._replace(n=larger(moments.counts.n_free - plain.rank, 1) + p, absorbed=Absorbed())
    independent = np.ones((len(plain.change.units), *plain.coef.shape[1:]), dtype=bool)
    penalised = Moments(_Penalised(moments.basis, size, ridge), gram, noise, counts, moments.splits)
    equations = factored(penalised, Verdicts(held, independent))
    equations.sharpen()
    return equations


def ridge_solution(moments: Moments, plain: Solution, ridge: float) -> Solution:
    """In the precision of these moments, for one problem or a batch."""
    return _ridge_solution(_penalised_equations(moments, plain, ridge), moments, plain, Method.RIDGE)


def _ridge_solution(equations: NormalEquations, moments: Moments, plain: Solution, method: Method) -> Solution:
    penalised = cast(_Penalised, equations.moments.basis)
    change, column, held = penalised.unpenalised, plain.response, equations.verdicts.held
    errors, direction = equations.errors[column - change.n_terms], equations.cholesky.directions[:, column]
    error = errors.coefficients
    if change.n_terms <= _FEW_TERMS:
        error = np.minimum(errors.of_own_size, error / _FAINT)
    # A term that is passed over, and not held, has a penalty too small to tell from the noise.
    digits = digits_of(error) * (equations.rank + (0 if held is None else int(held.sum())) == change.n_terms)
    excess = _explicable(plain, moments, change.in_basis(rounded(direction))) * change.units[column]
    residual = np.hypot(plain.residual_length, excess) * ((plain.total_length > 0) | (not change.has_intercept))
    lengths = residual, plain.total_length
    solution = Solution.without_factor(
        change, column, plain.counts, method, rounded(direction), plain.rank, lengths, digits
    )
    # The trace of the hat matrix is the number of free terms less the ridge times the slopes' trace of the inverse.
    slopes = slice(int(change.has_intercept), None)
    shrinkage = np.nansum(
        np.square(equations.unit_errors / change.term_units * math.sqrt(penalised.ridge))[slopes], axis=0
    )
    return replace(
        solution,
        coef=change.coefficients(column, direction),
        spans_constant=plain.spans_constant,
        effective_df=larger(plain.counts.n_free - equations.rank + shrinkage, plain.counts.n_free - plain.rank),
    )


def _explicable(plain: Solution, moments: Moments, residual: Floats) -> Scalar:
    """The length of the part of a residual, given in the basis, that the terms could still explain."""
    assert plain.r_inverse is not None
    if moments.splits:
        products = segment_sums(moments.gram * residual[:, None], np.zeros(1, dtype=np.intp)).hi[0]
    else:
        products = dot(residual, moments.gram)
    effects = dot(plain.change.from_products(products)[: plain.change.n_terms], plain.r_inverse)
    return dot(effects, effects) ** 0.5


def _positive_solution(moments: Moments, plain: Solution, ridge: float, verdicts: Verdicts) -> Solution:
    column, p, first = plain.response, plain.change.n_terms, int(plain.change.has_intercept)
    # The fit with no constraint has had the rows' verdicts, and one that it does not fit exactly no other does.
    independent = np.zeros(len(plain.change.units), dtype=bool)
    independent[column] = plain.residual_length > 0
    verdicts = verdicts._replace(independent=independent | (verdicts.independent is not None and verdicts.independent))

    def examine(held: frozenset[int]) -> tuple[NormalEquations, list[int], list[int]]:
        is_held = np.isin(np.arange(len(independent)) - first, list(held))
        if ridge:
            equations = _penalised_equations(moments, plain, ridge, is_held)
        else:
            equations = factored(moments, verdicts._replace(held=is_held, determined=None), bool(moments.splits))
        negative = np.flatnonzero(equations.written_residuals[first:p, column - p] > 0).tolist()
        return equations, negative, _worth_freeing(equations, sorted(held), column)

    equations, _, is_settled = exchanged(examine, _first_guess(plain, ridge))
    if ridge:
        solution = _ridge_solution(equations, moments, plain, Method.POSITIVE_RIDGE)
    else:
        equations.sharpen()
        solution = equations.solution(column - p)
        solution = replace(solution, method=Method.POSITIVE, coef=np.nan_to_num(solution.coef), relations=())
    return solution if is_settled else replace(solution, digits=0.0)


def _first_guess(plain: Solution, ridge: float) -> frozenset[int]:
    """Past its first row, the factor of a model with an intercept is that of the centred columns."""
    first, units = int(plain.change.has_intercept), plain.change.term_units
    a, target = (plain.written_factor() / units)[first:, first:], plain.effects[first:]
    penalties = math.sqrt(ridge) / units[first:] if ridge else None
    return held_at_first(a, target / plain.change.units[plain.response], penalties)


def _worth_freeing(equations: NormalEquations, held: list[int], column: int) -> list[int]:
    """The held slopes whose terms' products with the residual are positive beyond doubt."""
    terms, factor = np.array(held, dtype=np.intp) + equations.change.has_intercept, equations.cholesky
    products = equations.gram[terms] * factor.directions[:, column]
    if isinstance(products, Double):
        gradient = np.array([math.fsum(row) for row in np.hstack((products.hi, products.lo)).tolist()])
    else:
        gradient = products.sum(axis=1)
    doubt = (equations.noise + equations.norms * equations.inverse_error**0.5) * factor.noise_squares[column] ** 0.5
    doubt += equations.rounding * max(
        equations.remainder(column), equations.rounding @ np.abs(rounded(factor.directions)[:, column])
    )
    return [held[place] for place in np.flatnonzero(gradient > doubt[terms]).tolist()]


def held_at_first(a: Floats, target: Floats, penalties: Floats | None) -> frozenset[int]:
    """The columns that Lawson and Hanson's method holds, once their units are taken out.

    This is a first guess: it is judged in plain precision, and SciPy's routine can stop short where columns tie.
    """
    if penalties is not None and len(a) < a.shape[1]:
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            return frozenset(np.flatnonzero(~_free_under_ridge(a / penalties, target)).tolist())
    from scipy.optimize import nnls

    if penalties is not None:
        a, target = np.vstack((a, np.diag(penalties))), np.append(target, np.zeros(len(penalties)))
    norms, length, slopes = np.linalg.norm(a, axis=0), np.linalg.norm(target), np.zeros(a.shape[1])
    if length and norms.any():
        with suppress(RuntimeError):  # it ran out of steps
            slopes = nnls(a / np.where(norms, norms, 1.0), target / length, maxiter=30 * a.shape[1])[0]
    return frozenset(np.flatnonzero(slopes <= 0).tolist())


def _free_under_ridge(a: Floats, target: Floats) -> Mask:
    """The positive slopes under a ridge of one, found in the space of the rows, which is the smaller.

    The slopes are max(Aᵀm, 0), for the multipliers m that minimise a convex function made of quadratic pieces
    (Mangasarian 2002). Newton's method is quick on it only from nearby, so the ridge comes down by stages.
    """
    ridge, multipliers = max(float(np.vdot(a, a)) / max(len(a), 1), 1.0), np.zeros(len(a))
    if not math.isfinite(ridge):
        raise np.linalg.LinAlgError
    with serial_blas(len(a) < _LEAST_THREADED):
        while ridge > 1:
            multipliers, ridge = _newton(a, target, ridge, multipliers), ridge / _STAGE
        return _newton(a, target, 1.0, multipliers) @ a > 0


def _newton(a: Floats, target: Floats, ridge: float, multipliers: Floats) -> Floats:
    """Each step goes towards the least point of the piece that it starts in, for as long as the function falls."""
    for _ in range(_MOST_NEWTON_STEPS):
        scores = multipliers @ a
        free = a[:, scores > 0]
        step = np.linalg.solve(free @ free.T + ridge * np.eye(len(a)), target) - multipliers
        change = step @ a
        if ((scores + change > 0) == (scores > 0)).all():
            return multipliers + step
        slope, curvature = (ridge * multipliers - target) @ step, ridge * (step @ step)
        low, high = 0.0, 1.0
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            is_falling = slope + middle * curvature + np.maximum(scores + middle * change, 0) @ change < 0
            low, high = (middle, high) if is_falling else (low, middle)
        multipliers = multipliers + high * step
    raise np.linalg.LinAlgError


def exchanged(
    examine: Callable[[frozenset[int]], tuple[Result, list[int], list[int]]], held: frozenset[int]
) -> tuple[Result, frozenset[int], bool]:
    """Confirm the held slopes, and exchange the first that is wrong until none is (Murty 1974).

    `examine` solves with some slopes held, and lists the free ones that are negative and the held ones worth freeing.
    Returns its last result that has no negative slope, the slopes held there, and whether that is the optimum.
    """
    seen: set[frozenset[int]] = set()
    feasible = None
    while feasible is None or (held not in seen and len(seen) < _MOST_EXCHANGES):
        seen.add(held)
        result, negative, wanted = examine(held)
        if not negative:
            feasible = result, held
            if not wanted:
                return *feasible, True
        held = held | set(negative) if feasible is None else held ^ {min(negative + wanted)}
    return *feasible, False
