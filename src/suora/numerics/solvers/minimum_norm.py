"""More terms than the rows determine: of the slopes that fit best, the shortest.

They are found from the rows, without ever forming the p x p moments, or else from the relations of the aliased terms.
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack, qr, solve_triangular

from suora.numerics.centred import RowProducts
from suora.numerics.double_double import ROUNDOFF, TINY, Floats, Mask, rounded
from suora.numerics.linalg import length
from suora.numerics.normal_equations import WANTED_DIGITS, NormalEquations, digits_of
from suora.numerics.solution import Method, Solution
from suora.numerics.solvers.constrained import State, exchanged
from suora.numerics.solvers.penalties import Penalty, optimum
from suora.numerics.solvers.rows import WholeMatrix, faint_sizes, relative_error
from suora.numerics.threads import serial_blas

# The same problem times each of these has the same answer but other rounding errors, which shows their size.
_TRIALS = (1.0, 0.7, 1.3)
_LEAST_RECIPROCAL_CONDITION = 1e-14
_MOST_STEPS = 8
_REFINEMENTS = 3
_MET = 1e-10  # of a column's length times the response's: a condition of optimality that is missed by less is met
_MOST_NEWTON_STEPS, _HALVINGS = 60, 30
_STAGE = 30  # the factor between one ridge and the next
_LEAST_THREADED = 500  # rows
_DOUBT = 1e-13  # of the fitted values: a smaller part of them has no sign
_SERIAL_SIZES = range(48, 2000)  # of a factor that gains less from BLAS threads than they cost
_MOST_ROWS_RETRIED = 2000
_MOST_DRIFT = 1e-7  # of the fitted values, relative to the response's spread
_NOISE_IN_RELATION = 1e-12  # of its largest part


def minimum_norm_solutions(matrix: WholeMatrix, penalty: Penalty = Penalty()) -> list[Solution]:  # noqa: B008
    """One for each response, from the rows, under a ridge or non-negative slopes or both."""
    a, targets = matrix.reflected(matrix.dense()), matrix.reflected(matrix.responses)
    if not matrix.norms.all():
        a = a * (matrix.norms > 0)
    ridge, rounding, scales = penalty.ridge / matrix.unit / matrix.unit, matrix.predictor_rounding, None
    if penalty.positive:
        return [_positive(matrix, a, target, place, ridge) for place, target in enumerate(targets.T)]
    if penalty.standardize and ridge:
        scales = 1 / RowProducts(matrix).penalty_scales(True)
        a, ridge, rounding = a * scales, penalty.ridge, rounding * scales
    lower = _product_factor(a, ridge, rounding)
    if lower is not None:
        solutions = _solutions(matrix, _refined(a, targets, ridge, lower), len(a), lower, ridge, scales)
        if len(a) > _MOST_ROWS_RETRIED or min(solution.digits for solution in solutions) >= WANTED_DIGITS:
            return solutions
    return _solutions(matrix, *_by_rotations(a, targets, ridge, rounding), ridge, scales)


def active_set_solution(matrix: WholeMatrix, response: int, penalty: Penalty) -> Solution:
    """The lasso from the rows. The active slopes are refined against them, and the others' gradients checked."""
    products = RowProducts(matrix, response)
    solver, ridges = optimum(products, penalty), penalty.ridges(products)
    lassos, signs = penalty.lasso * penalty.lasso_weights(products), solver.signs
    trials: list[Floats] = []
    for scale in _TRIALS[::-1]:
        slopes = solver.slopes * scale
        for _ in range(_REFINEMENTS):
            gradient = (
                matrix.centred(products.target * scale - matrix.predictors @ slopes) @ matrix.predictors
                - ridges * slopes
            )
            slopes += solver.solved(gradient - scale * lassos * signs)
        trials.insert(0, slopes / scale)
    slack = _MET * np.sqrt(products.squares * products.response_squares)
    excess = np.where(
        signs == 0, (gradient if penalty.positive else np.abs(gradient)) - lassos, np.abs(gradient - lassos * signs)
    )
    is_optimal = (excess <= slack)[products.squares > 0].all() and (
        not (penalty.lasso or penalty.positive) or (slopes * signs >= 0).all()
    )
    method = (
        (Method.ELASTIC_NET if penalty.ridge else Method.LASSO)
        if penalty.lasso
        else Method.POSITIVE_RIDGE
        if penalty.positive
        else Method.RIDGE
    )
    rank = min(solver.size + (matrix.constant is not None), matrix.counts.n)
    solution = matrix.solution(method, response, trials, rank)
    df = matrix.counts.n - solver.size - (matrix.constant is not None) + solver.shrinkage
    return replace(solution, effective_df=max(df, 0.0), digits=solution.digits * bool(is_optimal))


def _solutions(
    matrix: WholeMatrix, trials: list[Floats], rank: int, spectrum: Floats, ridge: float, scales: Floats | None
) -> list[Solution]:
    trials = trials if scales is None else [trial * scales[:, None] for trial in trials]
    rank += matrix.constant is not None
    is_exact, method = rank == len(matrix.responses) and not ridge, Method.RIDGE if ridge else Method.MINIMUM_NORM
    solutions = (
        matrix.solution(method, response, [trial[:, response] for trial in trials], rank, is_exact)
        for response in range(matrix.responses.shape[1])
    )
    if not ridge:
        return [replace(solution, spectrum=spectrum * matrix.unit) for solution in solutions]
    df = _effective_df(matrix, rank, spectrum, ridge)
    return [replace(solution, effective_df=df) for solution in solutions]


def _effective_df(matrix: WholeMatrix, rank: int, factor: Floats, ridge: float) -> float:
    """Of the residuals, from a triangular factor of AAᵀ + ridge. The hat matrix is I - ridge (AAᵀ + ridge)⁻¹."""
    if not factor.any():
        return float(matrix.counts.n - rank)
    inverse = lapack.dtrtri(factor, lower=not np.triu(factor, 1).any())[0]
    return float(matrix.counts.n - rank + ridge * np.einsum("ij,ij->", inverse, inverse))


def _product_factor(a: Floats, ridge: float, rounding: Floats) -> Floats | None:
    """The Cholesky factor of AAᵀ + ridge, if the rows are independent beyond doubt."""
    if not 0 < len(a) <= a.shape[1] + bool(ridge) * len(a):
        return None
    product = (a @ a.T).T  # symmetric, and now in LAPACK's memory order
    product[np.diag_indices(len(a))] += ridge
    size = float(np.linalg.norm(product, 1))
    with serial_blas(len(product) in _SERIAL_SIZES):
        lower, failed = lapack.dpotrf(product, lower=True, overwrite_a=True)
        least_eigenvalue = 0.0 if failed else lapack.dpocon(lower, size, uplo="L")[0] * size
    doubt = max(_LEAST_RECIPROCAL_CONDITION * size, 4 * float(rounding @ rounding) / len(a))
    return lower if least_eigenvalue > doubt else None


def _refined(a: Floats, targets: Floats, ridge: float, lower: Floats) -> list[Floats]:
    """Slopes Aᵀ(AAᵀ + ridge)⁻¹y, corrected by their residuals in the rows, which undoes the squared condition."""
    wanted = residuals = np.hstack([targets * scale for scale in _TRIALS])
    multipliers, slopes, last = np.zeros(wanted.shape), np.zeros((wanted.shape[1], a.shape[1])), math.inf
    for _ in range(_MOST_STEPS):
        with serial_blas(len(lower) in _SERIAL_SIZES):
            step = lapack.dpotrs(lower, residuals, lower=True)[0]
        multipliers += step
        change = step.T @ a
        slopes += change
        size = float(np.max(np.linalg.norm(change, axis=1) / np.maximum(np.linalg.norm(slopes, axis=1), TINY)))
        if size * size <= ROUNDOFF * min(last, 1.0) / 100 or size > last / 2:
            break
        residuals, last = wanted - a @ slopes.T - ridge * multipliers, size
    return [part.T / scale for part, scale in zip(np.split(slopes, len(_TRIALS)), _TRIALS, strict=True)]


def _by_rotations(a: Floats, targets: Floats, ridge: float, rounding: Floats) -> tuple[list[Floats], int, Floats]:
    """The slower way, for rows that repeat each other and for very mixed units: each trial, the rank, a spectrum."""
    norms = np.linalg.norm(a, axis=0)
    used = np.flatnonzero(norms)
    trials = [np.zeros((a.shape[1], targets.shape[1])) for _ in _TRIALS]
    if not used.size:
        return trials, 0, np.zeros((1, 1))
    # Householder QR keeps the digits of small rows if they come last (Cox and Higham 1998).
    used = used[np.argsort(-norms[used], kind="stable")]
    clear = None
    for trial, scale in zip(trials, _TRIALS, strict=True):
        scaled = a[:, used] * scale
        # The rank is judged on columns of one length, so that it does not depend on their units.
        axes, lengths, relations = (part.T for part in np.linalg.svd((scaled / norms[used]).T, False)[::-1])
        if clear is None:
            clear = lengths > np.abs(relations) @ (rounding / np.where(norms, norms, 1))[used]
            clear &= lengths > 8 * ROUNDOFF * math.sqrt(max(a.shape)) * lengths[0]
        if not clear.any():
            return trials, 0, np.zeros((1, 1))
        equations = axes[:, clear].T @ scaled
        if ridge:
            equations = np.hstack((equations, math.sqrt(ridge) * scale * np.eye(len(equations))))
        q, r, order = qr(equations.T, mode="economic", pivoting=True)
        trial[used] = q[: len(used)] @ solve_triangular(r, (axes[:, clear].T @ (targets * scale))[order], trans="T")
    return trials, len(r), r / scale


def _positive(matrix: WholeMatrix, a: Floats, target: Floats, response: int, ridge: float) -> Solution:
    def examine(state: State) -> tuple[tuple[list[Floats], int, Floats], list[int], dict[int, int]]:
        is_held = np.equal(state, 0)
        trials, rank, factor = _by_rotations(a * ~is_held, target[:, None], ridge, matrix.predictor_rounding)
        slopes = trials[0][:, 0]
        doubt = _DOUBT * (np.abs(slopes) @ matrix.norms + np.linalg.norm(target))
        negative, wanted = slopes * matrix.norms < -doubt, (target - a @ slopes) @ a > doubt * matrix.norms
        clipped = [np.maximum(trial[:, 0], 0.0) for trial in trials]
        return (
            (clipped, rank, factor),
            np.flatnonzero(negative).tolist(),
            dict.fromkeys(np.flatnonzero(wanted & is_held).tolist(), 1),
        )

    is_free = None
    with suppress(np.linalg.LinAlgError):
        is_free = _free_under_ridge(a / math.sqrt(ridge), target) if ridge else None
    if is_free is None:
        is_free = optimum(RowProducts(matrix, response), Penalty(ridge * matrix.unit**2, positive=True)).signs > 0
    (trials, rank, factor), _, is_settled = exchanged(examine, tuple(is_free.astype(int).tolist()))
    method = Method.POSITIVE_RIDGE if ridge else Method.POSITIVE
    solution = matrix.solution(method, response, trials, rank + (matrix.constant is not None))
    if ridge:
        solution = replace(solution, effective_df=_effective_df(matrix, solution.rank, factor, ridge))
    return solution if is_settled else replace(solution, digits=0.0)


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


def minimum_norm_solution(equations: NormalEquations, plain: Solution) -> Solution:
    """Move along the relations of the aliased terms, which changes no fitted value, to the shortest slopes.

    Relations that hold only just, as among high powers, would change them. Then nothing moves, and no digit is claimed.
    """
    change, column, first = plain.change, plain.response, int(plain.change.has_intercept)
    aliased, before = [relation.term for relation in plain.relations], np.nan_to_num(plain.coef)
    factor = plain.written_factor() / change.term_units
    moves, slack = _moves(equations, plain, np.linalg.norm(factor, axis=0))
    q, r = np.linalg.qr(moves[first:])
    amounts = np.linalg.solve(r, q.T @ before[first:])
    is_stuck = np.abs(amounts) @ slack > _MOST_DRIFT * equations.moments.basis.shifts.coarseness**0.5 * length(
        plain.effects[first:]
    )
    if is_stuck:
        amounts = np.zeros(len(aliased))
    coef, directions = before - moves @ amounts, rounded(equations.cholesky.directions)
    residual = directions[:, column] + directions[:, aliased] @ amounts / change.units[column]

    is_moved = np.count_nonzero(moves, axis=1) > 0
    errors = 10.0**-plain.digits * (np.abs(before) + np.abs(moves) @ np.abs(amounts))
    errors[first:] += is_moved[first:] * length((errors * is_moved)[first:])
    floors, norms = np.abs(before), np.linalg.norm(factor[first:], axis=0) * change.term_units
    floors[first:] = faint_sizes(coef[first:], norms[first:])
    counted = (coef != 0) & (floors > 0)
    error = 1.0 if is_stuck else relative_error(errors[counted], coef[counted], floors[counted])
    lengths, digits = (plain.residual_length, plain.total_length), min(plain.digits, digits_of(error))
    method = Method.MINIMUM_NORM
    solution = Solution.without_factor(change, column, plain.counts, method, residual, plain.rank, lengths, digits)
    return replace(solution, coef=coef, spans_constant=plain.spans_constant)


def _moves(equations: NormalEquations, plain: Solution, norms: Floats) -> tuple[Floats, Floats]:
    """Each relation as a change of the coefficients, in a column, and how far it would move the fitted values."""
    aliased = [relation.term for relation in plain.relations]
    moves = equations.written()[: len(norms), aliased]
    # Noise in a relation would tie in terms that have no part in it, and in other units that could weigh much.
    shares = np.abs(moves) * norms[:, None]
    is_part = shares > _NOISE_IN_RELATION * shares.max(axis=0)
    for place, relation in enumerate(plain.relations):
        is_part[[*relation.weights, relation.term], place] = True
    slack = (shares * ~is_part).sum(axis=0) + [equations.remainder(term) for term in aliased]
    return moves * is_part / plain.change.term_units[:, None], slack
