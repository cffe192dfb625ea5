"""Penalised and constrained least squares, from the same moments as the plain fit.

The active-set method says, in float64, which slopes are zero and which constraints bind. The engine then solves that
problem with its usual bounds and precision, and checks the conditions of optimality.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import compress, starmap
from typing import Any, TypeVar, cast

import numpy as np

from suora.errors import SuoraError
from suora.numerics.basis import Basis, ChangeOfBasis, Submodel
from suora.numerics.centred import MomentProducts
from suora.numerics.design_matrix import AnotherPass, residual_sums
from suora.numerics.double_double import (
    DOUBLE_ROUNDOFF,
    MOST_SPLITS,
    ROUNDOFF,
    TINY,
    Double,
    Floats,
    Indices,
    Mask,
    Real,
    Scalar,
    concatenate,
    each,
    rounded,
    segment_sums,
)
from suora.numerics.linalg import dot, larger, least, remaining_length
from suora.numerics.moments import Absorbed, Moments, cholesky_error
from suora.numerics.normal_equations import STANDARD, WANTED_DIGITS, NormalEquations, Verdicts, digits_of
from suora.numerics.precision import extended, factored
from suora.numerics.solution import Method, Solution
from suora.numerics.solvers.penalties import LinearConstraint, Penalty, constrained_optimum, contradiction, optimum
from suora.numerics.sparse import Combination, SparseMatrix, composed

# A penalised estimate's digits count from the standard error that it would have. With few terms and rows, where more
# precision is cheap, they count from this share of it.
_FEW_TERMS, _FAINT = 100, 1e-2
_FAINT_PART = 1e-7  # of a relation between terms
_CHEAP_VALUES = 250_000  # rows times columns
_MOST_EXCHANGES = 200
_TIE = 1e-13  # relative; a constraint or a condition of optimality that is missed by less is met

Result = TypeVar("Result")
State = tuple[int, ...]  # the sign of each slope, and then for each linear constraint 0 if it binds, or else 1


def constrained_solution(
    plain: NormalEquations, response: int, another_pass: AnotherPass | None, penalty: Penalty
) -> Solution:
    """Try moments of growing precision until the digits suffice. `plain` is the solve with no constraint."""
    moments, free = plain.moments, plain.solution(response)
    if penalty == Penalty(positive=True) and (free.coef[int(free.change.has_intercept) :] > 0).all():
        return replace(free, method=Method.POSITIVE)
    problem, state = _Problem(plain, free, penalty), None
    while True:
        solution, state = problem.solve(moments, state, another_pass)
        is_enough = solution.digits >= WANTED_DIGITS and solution.sse_error <= STANDARD.sse
        if is_enough or another_pass is None or moments.splits == MOST_SPLITS:
            break
        moments = extended(moments, another_pass, MOST_SPLITS if moments.splits else 1)
    if penalty.ridge and not np.isfinite(solution.coef).all():
        raise SuoraError(
            f"A ridge of {penalty.ridge:g} overflows beside columns of this size. Rescale them, or lower it."
        )
    return solution


class _Penalised(Basis):
    """A basis with one more column for each term and response, zero in the data, whose products are the penalties.

    Each slope's term takes in its column. That column's square is the ridge, which adds ridge times the squared slope
    to the SSE, and its product with the response's adds a multiple of the slope itself.
    """

    def __init__(self, basis: Basis, size: int) -> None:
        self.basis, self.size, self.shifts = basis, size, basis.shifts

    def change_of_basis(self, norms: Floats, unused: Collection[int] = ()) -> ChangeOfBasis:
        self.unpenalised = change = self.basis.change_of_basis(norms[: self.size], unused)
        places, ones = np.arange(self.size), Double.of(np.ones(norms[: self.size].shape))
        own = change.from_basis or SparseMatrix((self.size, self.size), places, places, ones)
        mixing = change.from_written
        chosen = (mixing.rows >= change.has_intercept) & (mixing.rows < len(norms) - self.size)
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


def _penalised_equations(
    moments: Moments, plain: Solution, ridges: Scalar, pulls: Floats | None = None, held: Mask | None = None
) -> NormalEquations:
    """Twice the sum of `pulls` times the coefficients is added to the SSE."""
    size, p = len(moments.noise), plain.change.n_terms
    width = p if pulls is None else plain.response + 1
    gram = each(lambda part: np.pad(part, [(0, width), (0, width), (0, 0)][: part.ndim]), moments.gram)
    extra = size + np.arange(p)
    gram[extra, extra] = ridges
    if pulls is not None:
        gram[extra, -1] = gram[-1, extra] = -pulls
    error = 4 * DOUBLE_ROUNDOFF if moments.splits else 4 * ROUNDOFF + cholesky_error(size)
    noise = np.concatenate((moments.noise, np.zeros((width, *plain.coef.shape[1:]))))
    noise[extra] = np.sqrt(error * ridges)
    # The standard errors that digits count from have the degrees of freedom of the plain fit.
    n_free = p if held is None else p - int(held.sum())
    counts = moments.counts._replace(n=larger(moments.counts.n_free - plain.rank, 1) + n_free, absorbed=Absorbed())
    independent = np.ones((len(plain.change.units), *plain.coef.shape[1:]), dtype=bool)
    equations = factored(
        Moments(_Penalised(moments.basis, size), gram, noise, counts, moments.splits), Verdicts(held, independent)
    )
    equations.sharpen()
    return equations


def ridge_solution(moments: Moments, plain: Solution, ridge: float) -> Solution:
    """In the precision of these moments, for one problem or a batch."""
    return _penalised_solution(_penalised_equations(moments, plain, ridge), moments, plain, ridge, Method.RIDGE)


def _penalised_solution(
    equations: NormalEquations, moments: Moments, plain: Solution, ridges: Scalar, method: Method
) -> Solution:
    change, column, held = (
        cast(_Penalised, equations.moments.basis).unpenalised,
        plain.response,
        equations.verdicts.held,
    )
    errors, direction = equations.errors[column - change.n_terms], equations.cholesky.directions[:, column]
    error = errors.coefficients
    if change.n_terms <= _FEW_TERMS and np.max(plain.counts.n_rows) * change.n_terms <= _CHEAP_VALUES:
        error = np.minimum(errors.of_own_size, error / _FAINT)
    # A term that is passed over, and not held, has a penalty too small to tell from the noise.
    digits = digits_of(error) * (equations.rank + (0 if held is None else int(held.sum())) == change.n_terms)
    lengths = _residual_length(plain, moments, change, direction), plain.total_length
    solution = Solution.without_factor(
        change, column, plain.counts, method, rounded(direction), plain.rank, lengths, digits
    )
    # The trace of the hat matrix is the number of free terms less the ridge times the slopes' trace of the inverse.
    slopes = slice(int(change.has_intercept), None)
    shrinkage = np.nansum(np.square(equations.unit_errors / change.term_units * np.sqrt(ridges))[slopes], axis=0)
    return replace(
        solution,
        coef=change.coefficients(column, direction),
        spans_constant=plain.spans_constant,
        effective_df=larger(plain.counts.n_free - equations.rank + shrinkage, plain.counts.n_free - plain.rank),
    )


def _residual_length(plain: Solution, moments: Moments, change: ChangeOfBasis, direction: Real) -> Scalar:
    """That of the plain fit, and the part of a residual that the terms could still explain."""
    assert plain.r_inverse is not None
    residual = change.in_basis(rounded(direction))
    if moments.splits:
        products = segment_sums(moments.gram * residual[:, None], np.zeros(1, dtype=np.intp)).hi[0]
    else:
        products = dot(residual, moments.gram)
    effects = dot(plain.change.from_products(products)[: plain.change.n_terms], plain.r_inverse)
    excess = dot(effects, effects) ** 0.5 * change.units[plain.response]
    return np.hypot(plain.residual_length, excess) * ((plain.total_length > 0) | (not change.has_intercept))


class _Problem:
    """One response under a penalty."""

    def __init__(self, equations: NormalEquations, plain: Solution, penalty: Penalty) -> None:
        self._plain, self._penalty, moments = plain, penalty, equations.moments
        self._first, self._p, self._column = int(plain.change.has_intercept), plain.change.n_terms, plain.response
        self._products = products = MomentProducts(moments, MomentProducts.unmixed(moments), self._column - self._p)
        scales = (
            products.penalty_scales(penalty.standardize) * products.units
            if penalty.standardize
            else np.ones(len(products.units))
        )
        scales = np.pad(scales, (self._first, 0))
        self._ridges, self._lassos = penalty.ridge * scales**2, penalty.lasso * products.weight * scales
        self._is_signed = bool(penalty.lasso or penalty.positive)
        # The fit with no constraint has had the rows' verdicts, and one that it does not fit exactly no other does.
        independent, known = np.zeros(len(plain.change.units), dtype=bool), equations.verdicts.independent
        independent[self._column] = plain.residual_length > 0
        self._verdicts = equations.verdicts._replace(
            independent=independent | (known is not None and known), determined=None
        )

    def solve(self, moments: Moments, state: State | None, another_pass: AnotherPass | None) -> tuple[Solution, State]:
        """From a state, or else from the guess in float64."""
        equations, state, is_settled = exchanged(partial(self._examine, moments), state or self._guess())
        penalty, plain = self._penalty, self._plain
        binding = tuple(place for place, is_slack in enumerate(state[self._p - self._first :]) if not is_slack)
        if penalty.ridge or penalty.lasso:
            method = Method.POSITIVE_RIDGE if penalty.positive else Method.RIDGE
            method = (Method.ELASTIC_NET if penalty.ridge else Method.LASSO) if penalty.lasso else method
            solution = _penalised_solution(equations, moments, plain, self._ridges, method)
            is_plain = not (moments.splits or penalty.constraints) and moments.bias is None
            if (
                solution.digits < WANTED_DIGITS
                and another_pass
                and is_plain
                and self._refine(equations, state, another_pass)
            ):
                solution = _penalised_solution(equations, moments, plain, self._ridges, method)
            solution = replace(solution, digits=min(solution.digits, self._digits_of_penalties(equations, solution)))
        else:
            equations.sharpen()
            solution = equations.solution(self._column - self._p)
            if binding:
                solution = self._under_equations(equations, solution)
            elif penalty.positive or penalty.held:
                method = Method.POSITIVE if penalty.positive else solution.method
                solution = replace(solution, method=method, coef=np.nan_to_num(solution.coef), relations=())
        if not is_settled and self._broken(np.nan_to_num(solution.coef), range(len(penalty.constraints)), 1e-9):
            raise contradiction(penalty.constraints, penalty.positive)
        return replace(solution, binding=binding, digits=solution.digits * is_settled), state

    def _refine(self, equations: NormalEquations, state: State, another_pass: AnotherPass) -> bool:
        """A step against the rows, at O(np). Returns whether it holds, which needs a state that is beyond doubt."""
        column, size = self._column, cast(_Penalised, equations.moments.basis).size
        signs, columns = np.array(state), np.array([column])
        zeros = self._first + np.flatnonzero(signs == 0)
        if not equations.inverse_error <= STANDARD.inverse or self._worth_freeing(equations, zeros, [], -1.0):
            return False
        maps = equations.remainder_maps(columns)
        with_basis, squares = another_pass.total(partial(residual_sums, splits=1), maps[:, :size], None).parts
        extra = maps[:, size:] @ equations.moments.gram[size:, size:]
        squares = squares + np.vecdot(extra, maps[:, size:])
        equations.refine(columns, concatenate((with_basis.T, Double.of(extra.T))).T, squares, 1)
        coef = equations.change.coefficients(column, equations.cholesky.directions[:, column])
        return not (self._is_signed and (coef[self._first :] * signs < 0).any())

    def _guess(self) -> State:
        penalty, n_slopes = self._penalty, self._p - self._first
        signs, binding = np.ones(n_slopes), list[int]()
        if penalty.constraints:
            signs, binding = constrained_optimum(self._products, penalty)
        elif self._is_signed:
            signs = optimum(self._products, penalty).signs
        signs = signs if self._is_signed else np.ones(n_slopes)
        signs[list(penalty.held)] = 0
        return *signs.astype(int).tolist(), *(int(place not in binding) for place in range(len(penalty.constraints)))

    def _digits_of_penalties(self, equations: NormalEquations, solution: Solution) -> float:
        """Those that the rounding of a lasso's total, or of standard deviations, leaves."""
        if not (self._penalty.lasso or self._penalty.standardize):
            return solution.digits  # type: ignore[no-any-return]
        errors = equations.unit_errors / solution.change.term_units
        moved = 4 * ROUNDOFF * np.nansum(errors * (self._lassos + self._ridges * np.abs(solution.coef)))
        spread = solution.residual_length / math.sqrt(solution.counts.n)
        return float(digits_of(moved / (max(least(np.abs(solution.coef) / errors), spread) + TINY)))

    def _under_equations(self, equations: NormalEquations, solution: Solution) -> Solution:
        plain, r = self._plain, rounded(equations.cholesky.r)
        return replace(
            solution,
            method=Method.CONSTRAINED,
            effects=r[: self._p, self._column] * solution.change.units[self._column],
            total_length=plain.total_length,
            model_length=remaining_length(plain.total_length, solution.residual_length),
            spans_constant=plain.spans_constant,
        )

    def _examine(self, moments: Moments, state: State) -> tuple[NormalEquations, list[int], dict[int, int]]:
        first, p, penalty = self._first, self._p, self._penalty
        signs, is_held = np.pad(state[: p - first], (first, 0)), np.zeros(len(self._plain.change.units), dtype=bool)
        is_held[first:p] = signs[first:] == 0
        zeros, binding = np.flatnonzero(is_held), [at for at, is_slack in enumerate(state[p - first :]) if not is_slack]
        if binding:
            change = moments.basis.change_of_basis(moments.norms, set(zeros.tolist()))
            change, pivots = _eliminated(
                change, self._column, set(zeros.tolist()), [penalty.constraints[at] for at in binding], moments.norms
            )
            moments, is_held[pivots] = (
                replace(moments, basis=Submodel(moments.basis, lambda norms, unused: change)),
                True,
            )
        if penalty.ridge or penalty.lasso:
            pulls = self._lassos * signs if penalty.lasso else None
            equations = _penalised_equations(moments, self._plain, self._ridges, pulls, is_held)
        else:
            equations = factored(moments, self._verdicts._replace(held=is_held), bool(moments.splits))
        coef = equations.change.coefficients(self._column, equations.cholesky.directions[:, self._column])
        is_lost = ~(equations.cholesky.kept | is_held)[:p] & bool(penalty.lasso)
        wrong = np.flatnonzero((coef * signs < 0)[first:] & self._is_signed).tolist()
        wrong += [self._displaced(equations, lost, coef, signs) - first for lost in np.flatnonzero(is_lost).tolist()]
        wrong += [
            p - first + at for at in self._broken(coef, range(len(penalty.constraints)), _TIE) if at not in binding
        ]
        return equations, wrong, self._worth_freeing(equations, zeros, binding)

    def _displaced(self, equations: NormalEquations, lost: int, coef: Floats, signs: Any) -> int:
        """Active terms determine another. Where it has their effect for less penalty, it displaces one of them."""
        move = equations.written()[: self._p, lost] / equations.change.term_units * signs[lost]
        pulls = self._lassos * signs * move
        is_falling = (signs * move < 0) & (np.abs(pulls) > _FAINT_PART * np.abs(pulls).max())
        if pulls.sum() >= -_FAINT_PART * np.abs(pulls).sum():
            return lost
        return int(np.where(is_falling, -coef / move, np.inf).argmin())

    def _broken(self, coef: Floats, places: Iterable[int], tolerance: float) -> list[int]:
        def is_broken(constraint: LinearConstraint) -> bool:
            parts = [*(float(weight) * coef[at] for at, weight in constraint.weights.items()), -float(constraint.bound)]
            excess = math.fsum(parts)
            return (abs(excess) if constraint.is_equation else -excess) > tolerance * sum(map(abs, parts))

        return [place for place in places if is_broken(self._penalty.constraints[place])]

    def _worth_freeing(
        self, equations: NormalEquations, zeros: Indices, binding: list[int], leniency: float = 1.0
    ) -> dict[int, int]:
        """The zeros and the binding inequalities that break their condition of optimality, each with its new state.

        With a `leniency` of -1, so do the zeros that meet it only within rounding.
        """
        if not (binding or (self._is_signed and len(zeros))):
            return {}
        change, factor, column, p = equations.change, equations.cholesky, self._column, self._p
        passed, gradient = np.flatnonzero(~factor.kept[:p]), np.zeros(p)
        products = equations.gram[passed] * factor.directions[:, column]
        if isinstance(products, Double):
            gradient[passed] = [math.fsum(row) for row in np.hstack((products.hi, products.lo)).tolist()]
        else:
            gradient[passed] = products.sum(axis=1)
        doubt = (equations.noise + equations.norms * equations.inverse_error**0.5) * factor.noise_squares[column] ** 0.5
        doubt += equations.rounding * max(
            equations.remainder(column), equations.rounding @ np.abs(rounded(factor.directions)[:, column])
        )
        # The kept working columns have no gradient, so that of the written terms has no cancellation.
        units = change.term_units * change.units[column]
        gradient = change.of_terms(change.to_written.T, gradient) * units
        doubt = change.of_terms(abs(change.to_written).T, doubt[:p] * ~factor.kept[:p]) * units + _TIE * self._lassos
        wanted = {}
        if binding:
            matrix = np.zeros((len(binding), p))
            for row, at in zip(matrix, binding, strict=True):
                weights = self._penalty.constraints[at].weights
                row[list(weights)] = list(map(float, weights.values()))
            free = np.setdiff1d(np.arange(p), zeros)
            inverse = np.linalg.pinv(matrix[:, free].T)
            multipliers, slack = inverse @ gradient[free], np.abs(inverse) @ (doubt + _TIE * np.abs(gradient))[free]
            gradient, doubt = gradient - multipliers @ matrix, doubt + slack @ np.abs(matrix)
            loose = compress(binding, multipliers > slack)
            wanted = {p - self._first + at: 1 for at in loose if not self._penalty.constraints[at].is_equation}
        excess = (gradient if self._penalty.positive else np.abs(gradient)) - self._lassos - leniency * doubt
        places = (at - self._first for at in zeros[excess[zeros] > 0].tolist())
        return wanted | {at: int(np.sign(gradient[at + self._first])) for at in places if at not in self._penalty.held}


def _eliminated(
    change: ChangeOfBasis, column: int, zeros: set[int], equations: Sequence[LinearConstraint], norms: Floats
) -> tuple[ChangeOfBasis, list[int]]:
    """Working columns whose every combination meets some equations, once the returned ones are held.

    Each equation, in exact arithmetic, gives its earliest coefficient in terms of later ones, which keeps R triangular.
    """
    p, size, written = change.n_terms, len(change.units), change.from_written.exact_rows()
    solved: dict[int, Combination] = {}
    for weights, bound, *_ in equations:
        # The residual's combination has minus each coefficient, over the units, and one for the response.
        unit = Fraction(float(change.units[column]))
        scaled = {at: weight * unit / Fraction(float(change.units[at])) for at, weight in weights.items()}
        row = dict(composed({**scaled, column: bound}, written))
        row = {
            at: weight
            for at, weight in composed(row, [solved.get(at, {at: 1}) for at in range(size)]).items()
            if weight and at not in zeros and (at < p or at == column)
        }
        if (pivot := min(row, default=p)) < p:
            lead = row.pop(pivot)
            solved[pivot] = {at: Fraction(-1) * weight / lead for at, weight in row.items()}
            own = [solved[pivot] if at == pivot else {at: 1} for at in range(size)]
            solved = {at: composed(each, own) for at, each in solved.items()}
    mixing, unmixing = (
        [{at: 1, **{to: sign * weight for to, weight in solved.get(at, {}).items()}} for at in range(size)]
        for sign in (1, -1)
    )
    from_basis = [{at: 1} for at in range(size)] if change.from_basis is None else change.from_basis.exact_rows()
    to_written = change.to_written.exact_rows()
    matrices = (
        ([composed(each, from_basis) for each in SparseMatrix.of_rows(mixing, size).T.exact_rows()], len(norms)),
        ([composed(each, mixing) for each in written], size),
        ([composed(each, to_written) for each in unmixing], size),
    )
    return ChangeOfBasis(p, change.responses, change.units, *starmap(SparseMatrix.of_rows, matrices)), list(solved)


def exchanged(
    examine: Callable[[State], tuple[Result, list[int], dict[int, int]]], state: State
) -> tuple[Result, State, bool]:
    """Confirm a state, and change the first part of it that is wrong until none is (Murty 1974).

    `examine` solves in a state. It lists the places that must become zero, and the zeros that should not be, with their
    signs. Returns its last result that needed no further zero, the state there, and whether that is the optimum.
    """
    seen: set[State] = set()
    feasible = None
    while feasible is None or (state not in seen and len(seen) < _MOST_EXCHANGES):
        seen.add(state)
        result, wrong, wanted = examine(state)
        if not wrong:
            feasible = result, state
            if not wanted:
                return *feasible, True
        changes = dict.fromkeys(wrong, 0) | (wanted if feasible else {})
        changes = {min(changes): changes[min(changes)]} if feasible else changes
        state = tuple(changes.get(place, sign) for place, sign in enumerate(state))
    return *feasible, False
