"""Penalties and constraints on the slopes, and their optimum and paths in float64."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, cast

import numpy as np

from suora.errors import SuoraError
from suora.numerics.centred import CentredProducts, MomentProducts, RowProducts
from suora.numerics.design_matrix import DesignMatrix
from suora.numerics.double_double import ROUNDOFF, Floats, Mask, sum_of_squares
from suora.numerics.solvers.active_set import ActiveSet, Constraints, active_set
from suora.numerics.threads import serial_blas
from suora.wording import keyword, listed

_CONTINUATION = 0.7  # the factor between penalties, on the way down to one for more terms than rows


class LinearConstraint(NamedTuple):
    """The sum of `weights` times the coefficients at their places is at least `bound`, or equal to it."""

    weights: Mapping[int, Fraction]
    bound: Fraction
    is_equation: bool
    text: str


class Penalty(NamedTuple):
    """`ridge` times the squared slopes, and twice the total weight times `lasso` times their sizes, add to the SSE."""

    ridge: float = 0.0
    lasso: float = 0.0
    standardize: bool = False
    positive: bool = False
    constraints: tuple[LinearConstraint, ...] = ()
    held: frozenset[int] = frozenset()  # the places of slopes that are left out, as zeros

    def ridges(self, products: CentredProducts) -> Floats:
        return (
            cast(Floats, (self.ridge**0.5 * products.penalty_scales(self.standardize)) ** 2)
            if self.ridge
            else 0 * products.units
        )

    def lasso_weights(self, products: CentredProducts) -> Floats:
        """For a lasso of one."""
        return products.penalty_scales(self.standardize) * (products.weight / products.response_unit)

    def largest_lasso(self, products: CentredProducts) -> float:
        """The least one that holds every slope at zero."""
        gradient = products.with_response * (products.squares > 0)
        return float(
            np.max((gradient if self.positive else np.abs(gradient)) / self.lasso_weights(products), initial=0.0)
        )


def optimum(products: CentredProducts, penalty: Penalty) -> ActiveSet:
    """Without linear constraints."""
    solver, weights = active_set(products, penalty.positive), penalty.lasso_weights(products)
    solver.set_ridges(penalty.ridges(products))
    with serial_blas():
        level = penalty.largest_lasso(products) if penalty.lasso and len(weights) >= products.n_rows else 0.0
        while (level := level * _CONTINUATION) > max(
            penalty.lasso, ROUNDOFF * penalty.largest_lasso(products) * bool(level)
        ):
            solver.minimise(level * weights)
        solver.minimise(penalty.lasso * weights)
    return solver


def constrained_optimum(products: MomentProducts, penalty: Penalty) -> tuple[Floats, list[int]]:
    """The sign of each slope, and the constraints that bind. The first variable is the fit at the means, if any."""
    change, first = products.change, int(products.change.has_intercept)
    p, slopes = change.n_terms, slice(first, change.n_terms)
    # The written coefficients are `to_written` times the variables, plus `at_zero`.
    to_written, at_zero = np.diag(products.response_unit / change.term_units), np.zeros(p)
    if first:
        means = (products.means + change.to_written.T @ np.eye(1, len(change.units))[0]) * products.response_unit
        to_written[0, 1:], at_zero[0] = -means[1:p], means[products.response_column]
    matrix, bounds, is_equation = _as_arrays(penalty.constraints, p)
    start = cast(Floats, np.linalg.solve(to_written, feasible_point(penalty, first, p) - at_zero))
    gram = np.zeros((p, p))
    gram[slopes, slopes] = products.rows(np.arange(p - first)) * np.outer(*[products.squares > 0] * 2)
    gram[:first, :first] = products.weight

    def padded(values: Any) -> Any:
        return np.pad(np.broadcast_to(values, p - first), (first, 0))

    constraints = Constraints(matrix @ to_written, bounds - matrix @ at_zero, is_equation, start)
    size = max(products.response_squares, float(start @ gram @ start) * ROUNDOFF) ** 0.5
    solver = ActiveSet(
        gram.__getitem__,
        gram.diagonal(),
        padded(products.with_response),
        size,
        p,
        padded(penalty.positive),
        constraints,
    )
    solver.set_ridges(padded(penalty.ridges(products)))
    with serial_blas():
        solver.minimise(padded(penalty.lasso * penalty.lasso_weights(products)))
    return solver.signs[slopes], sorted(solver.binding)


def _as_arrays(constraints: Sequence[LinearConstraint], p: int) -> tuple[Floats, Floats, Mask]:
    """Each row over its largest weight."""
    matrix, bounds = np.zeros((len(constraints), p)), np.zeros(len(constraints))
    for row, (weights, bound, *_) in enumerate(constraints):
        largest = max(map(abs, weights.values()))
        matrix[row, list(weights)], bounds[row] = (
            [float(each / largest) for each in weights.values()],
            float(bound / largest),
        )
    return matrix, bounds, np.array([each.is_equation for each in constraints], dtype=bool)


def feasible_point(penalty: Penalty, first: int, p: int) -> Floats:
    """Coefficients that meet the constraints. Otherwise the error names a least set that cannot be met."""
    from scipy.optimize import linprog

    limits = [(0 if penalty.positive and place >= first else None, None) for place in range(p)]

    def point(constraints: Sequence[LinearConstraint]) -> Floats | None:
        matrix, bounds, is_equation = _as_arrays(constraints, p)
        unit, others = float(np.abs(bounds).max(initial=0.0)) or 1.0, ~is_equation
        parts = -matrix[others], -bounds[others] / unit, matrix[is_equation], bounds[is_equation] / unit
        found = cast(Any, linprog)(np.zeros(p), *parts, limits, options={"primal_feasibility_tolerance": 1e-10})
        return cast(Floats, found.x * unit) if found.success else None

    if (start := point(penalty.constraints)) is not None:
        return start
    culprits = list(penalty.constraints)
    for each in penalty.constraints:
        if point(fewer := [other for other in culprits if other is not each]) is None:
            culprits = fewer
    raise contradiction(culprits, penalty.positive)


def contradiction(constraints: Sequence[LinearConstraint], positive: bool) -> SuoraError:
    beside = f", with {keyword('positive', True)}," * positive
    return SuoraError(
        f"The constraints {listed([each.text for each in constraints])}{beside} contradict each other. Correct or "
        "drop one."
    )


def lasso_path(products: CentredProducts, penalty: Penalty, levels: Floats, l1_ratio: float = 1.0) -> Floats:
    """A column of slopes for each of some falling penalties, of which the share `l1_ratio` is a lasso.

    The rest, times the total weight, is a ridge, as in scikit-learn's elastic net.
    """
    solver, weights = active_set(products, penalty.positive), penalty.lasso_weights(products)
    solver.set_ridges(penalty.ridges(products))
    if l1_ratio == 1:
        return solver.path(weights, levels)
    found = np.empty((len(weights), len(levels)))
    for place, level in enumerate(levels):
        solver.set_ridges(
            penalty._replace(ridge=penalty.ridge + products.weight * level * (1 - l1_ratio)).ridges(products)
        )
        solver.minimise(level * l1_ratio * weights)
        found[:, place] = solver.slopes
    return found


def ridge_spectrum(products: CentredProducts, standardize: bool) -> tuple[Floats, Floats]:
    """Eigenvalues d and columns V, such that the inverse of the products under a ridge r is V diag(1 / (d + r)) V'.

    Where there are more terms than rows, that holds within the span of the rows.
    """
    scales = (products.squares > 0) / products.penalty_scales(standardize)
    if isinstance(products, RowProducts) and products.n_rows < len(scales):
        _, values, axes = np.linalg.svd(
            products.matrix.reflected(products.matrix.dense()) * scales, full_matrices=False
        )
        return values**2, (axes * scales).T
    values, axes = np.linalg.eigh(products.rows(np.arange(len(scales))) * np.outer(scales, scales))
    return np.maximum(values, 0.0), axes * scales[:, None]


def ridge_path(products: CentredProducts, penalty: Penalty, levels: Floats) -> Floats:
    """A column of slopes for each ridge."""
    if penalty.positive:
        return np.column_stack([optimum(products, penalty._replace(ridge=level)).slopes for level in levels])
    values, axes = ridge_spectrum(products, penalty.standardize)
    return axes @ (_shrunk(values, levels) * (products.with_response @ axes)[:, None])


def _shrunk(values: Floats, ridges: Floats) -> Floats:
    """One over each eigenvalue plus each ridge; zero where that sum is rounding alone."""
    sums = np.add.outer(values, ridges)
    return cast(
        Floats,
        np.divide(1.0, sums, out=np.zeros(sums.shape), where=sums > len(values) * ROUNDOFF * values.max(initial=0.0)),
    )


def ridge_leave_one_out(
    matrix: DesignMatrix, products: MomentProducts, standardize: bool, ridges: Floats, out: Floats | None = None
) -> Floats:
    """For each ridge, the weighted sum of the squared errors of each row under the fit without it.

    `out`, with a row for each ridge, gets those errors, each times the root of its weight.
    """
    values, axes = ridge_spectrum(products, standardize)
    shrunk, at_zero = _shrunk(values, ridges).T, products.residual_maps(np.zeros((len(values), 1)))
    scores = (at_zero - products.residual_maps(axes)).T / products.response_unit
    maps = np.concatenate((scores, at_zero.T, np.eye(1, len(at_zero))))
    to_residuals = np.column_stack(
        (-shrunk * (products.with_response @ axes) * products.response_unit, np.ones(len(ridges)))
    )
    to_leverages = np.column_stack(
        (shrunk, np.zeros(len(ridges)), np.full(len(ridges), products.change.has_intercept / products.weight))
    )

    def of_block(span: slice) -> Floats:
        combined = matrix.weighted(span).combine(maps)
        errors = to_residuals @ combined[:-1]
        freedom = to_leverages @ np.square(combined, out=combined)
        errors /= np.subtract(1.0, freedom, out=freedom)
        if out is not None:
            out[:, span] = errors
        return cast(Floats, sum_of_squares(errors))

    return matrix.sum_blocks(of_block, matrix.block_rows(matrix.n_dense + len(ridges)))
