"""The rows of a fit as one matrix, for the solvers that work on rows rather than on moments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from suora.errors import SuoraError
from suora.numerics.basis import LEAST_ROUNDING, ChangeOfBasis
from suora.numerics.design_matrix import DesignMatrix
from suora.numerics.double_double import ROUNDOFF, TINY, Floats, Indices
from suora.numerics.linalg import length
from suora.numerics.moments import RowCounts
from suora.numerics.normal_equations import digits_of
from suora.numerics.solution import Method, Solution
from suora.numerics.threads import pairwise_sum

_MARGIN = 10.0  # on the scatter of a few trials
_FAINT = 1e-2  # of a typical slope: it stands in for the standard error, below which digits are not counted
_LEAST_ERROR, _USUAL_ERROR = 2e-14, 0.99e-10


@dataclass(frozen=True, eq=False)
class WholeMatrix:
    """The predictors as written, and the responses; less their shifts if there is an intercept, and weighted.

    All predictors are divided by one `unit`, so that the length of the slopes keeps its meaning.
    """

    change: ChangeOfBasis
    counts: RowCounts
    predictors: Any  # one row an observation; dense or sparse
    responses: Floats
    roots: Floats  # of the rows' weights
    unit: float
    rounding: Floats  # for each working column, how far the rounding of the inputs can move it

    @classmethod
    def of(cls, matrices: Sequence[DesignMatrix], has_intercept: bool, n_terms: int) -> "WholeMatrix":
        """Every row of some matrices in one basis. The predictors of a sparse matrix stay sparse."""
        basis, first, p = matrices[0].basis, int(has_intercept), n_terms
        blocks = [matrix.weighted(slice(0, matrix.n_rows)) for matrix in matrices if matrix.n_rows]
        norms = np.sqrt(pairwise_sum(block.squares() for block in blocks))
        if not np.isfinite(norms).all():
            for matrix in matrices:
                matrix.require_finite()
            raise SuoraError(
                "The squares of some values overflow. Look for placeholders such as 1e300, and remove them."
            )
        # Nothing but the intercept is taken out of these working columns, so that each stays the term that was written.
        change = basis.change_of_basis(norms, range(first, p))
        constant, predictors, responses = blocks[0].joined(blocks[1:]).working_columns(change)
        units = change.units[first:p]
        unit = float(units.max()) if len(units) else 1.0
        if (units != unit).any():
            predictors = predictors * (units / unit)
            predictors = predictors if isinstance(predictors, np.ndarray) else predictors.tocsr()
        rounding = change.magnitudes(basis.rounding(norms, basis.shifts.rounding) + LEAST_ROUNDING * norms)
        counts = pairwise_sum(matrix.row_counts() for matrix in matrices)
        return cls(change, counts, predictors, responses, constant.copy(), unit, rounding)

    def at(self, rows: Indices) -> "WholeMatrix":
        """Some of the rows, each counted once."""
        counts = RowCounts(len(rows), len(rows))
        return replace(
            self,
            counts=counts,
            predictors=self.predictors[rows],
            responses=self.responses[rows],
            roots=self.roots[rows],
        )

    @property
    def constant(self) -> Floats | None:
        """The intercept's column."""
        return self.roots if self.change.has_intercept else None

    @property
    def slopes(self) -> slice:
        """The places of the slopes among the terms."""
        return slice(int(self.change.has_intercept), self.change.n_terms)

    @cached_property
    def projection(self) -> Floats:
        """The weights on the rows that give a column's mean; zeros if there is no intercept."""
        constant = self.constant
        return np.zeros(len(self.responses)) if constant is None else constant / (constant @ constant)

    @cached_property
    def means(self) -> Floats:
        return self.projection @ self.predictors  # type: ignore[no-any-return]

    @cached_property
    def norms(self) -> Floats:
        """Of the centred predictors; zero where no more than rounding is left."""
        squares = squared_norms(self.predictors)
        if self.constant is not None:
            squares -= (self.constant @ self.constant) * self.means**2 + 8 * ROUNDOFF * squares
        return np.sqrt(np.where(squares > self.predictor_rounding**2, squares, 0.0))

    @property
    def predictor_rounding(self) -> Floats:
        return (self.rounding * (self.change.units / self.unit))[self.slopes]

    def centred(self, column: Floats) -> Floats:
        return column if self.constant is None else column - self.constant * (self.projection @ column)

    def reflected(self, columns: Floats) -> Floats:
        """Columns centred by a Householder reflection, which drops the one row that centring makes redundant."""
        if self.constant is None:
            return columns
        direction = self.constant / np.linalg.norm(self.constant)
        reflected = np.multiply.outer(direction[1:], (columns[0] + direction @ columns) / (1 + direction[0]))
        return np.subtract(columns[1:], reflected, out=reflected)  # type: ignore[no-any-return]

    def dense(self) -> Floats:
        return self.predictors if isinstance(self.predictors, np.ndarray) else self.predictors.toarray()

    def written(self) -> tuple[Floats, Floats]:
        """X, the intercept's column included, and y, as the user wrote them."""
        change = self.change
        x, y = self.dense() * self.unit, self.responses[:, 0] * change.units[change.n_terms]
        if self.constant is None:
            return x, y
        shifts = (change.to_written.T @ np.eye(1, len(change.units))[0]) * change.units
        x += np.multiply.outer(self.constant, shifts[self.slopes])
        return np.column_stack((self.constant, x)), y + self.constant * shifts[change.n_terms]

    def direction(self, response: int, slopes: Floats) -> Floats:
        """The combination of the working columns that is the residual of these slopes."""
        change = self.change
        direction = np.zeros(len(change.units))
        direction[self.slopes] = -slopes * (change.units[self.slopes] / self.unit)
        direction[change.n_terms + response] = 1.0
        if self.constant is not None:
            direction[0] = self.means @ slopes - self.projection @ self.responses[:, response]
        return direction

    def coef(self, response: int, slopes: Floats) -> Floats:
        return self.change.coefficients(self.change.n_terms + response, self.direction(response, slopes))

    def solution(
        self, method: Method, response: int, trials: Sequence[Floats], rank: int, is_exact: bool = False
    ) -> Solution:
        """The solution with the slopes of the first trial. The others, rounded differently, show its digits."""
        change, slopes, column = self.change, trials[0], self.change.n_terms + response
        direction, unit = self.direction(response, slopes), float(change.units[column])
        target = self.centred(self.responses[:, response])
        total = float(np.linalg.norm(target))
        residual = float(np.linalg.norm(target - self.centred(self.predictors @ slopes)))
        if is_exact or residual <= np.abs(direction) @ self.rounding / 8 + 1e-13 * total:
            residual = 0.0
        coef, *others = (self.coef(response, trial) for trial in trials)
        errors = _MARGIN * np.abs(np.array(others) - coef).max(axis=0)
        errors += 4 * ROUNDOFF * (abs(change.from_written) @ np.abs(direction))[: len(coef)] * unit / change.term_units
        floors = np.full(len(coef), _FAINT * total * unit * np.linalg.norm(self.projection))
        floors[self.slopes] = faint_sizes(slopes, self.norms) * (unit / self.unit)
        # The floors only spare a faint coefficient from a warning: they never vouch for more than the usual digits.
        of_own_size = min(relative_error(errors, coef, 0 * floors), _USUAL_ERROR - _LEAST_ERROR)
        digits = digits_of(max(relative_error(errors, coef, floors), of_own_size) + _LEAST_ERROR)
        lengths = residual * unit, total * unit
        return Solution.without_factor(change, column, self.counts, method, direction, rank, lengths, digits)


def squared_norms(columns: Any) -> Floats:
    if isinstance(columns, np.ndarray):
        return np.einsum("ij,ij->j", columns, columns)  # type: ignore[no-any-return]
    return np.bincount(columns.indices, columns.data**2, columns.shape[1]).astype(np.float64, copy=False)


def faint_sizes(slopes: Floats, norms: Floats) -> Floats:
    """For each slope, a size far below the typical one, whether slopes grow or shrink with their columns."""
    if not norms.any():
        return np.zeros(len(slopes))
    by_share = length(slopes * norms) / math.sqrt(len(slopes)) / np.where(norms > 0, norms, np.inf)
    return _FAINT * np.minimum(by_share, length(slopes) * (norms / length(norms)))


def relative_error(errors: Floats, coef: Floats, floors: Floats) -> float:
    """The worst error, each relative to its coefficient or its floor, whichever is larger."""
    return float(np.max(errors / np.maximum(np.fmax(np.abs(coef), floors), TINY), initial=0.0))
