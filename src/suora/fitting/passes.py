"""From a source to its solutions: the first pass, which learns the design, the further ones, and the solver."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from suora.data.arrays import ArraySource, is_sparse
from suora.data.source import Source
from suora.design.design import Design
from suora.errors import SuoraError
from suora.fitting.options import Options
from suora.numerics.design_matrix import AnotherPass, DesignMatrix
from suora.numerics.double_double import MOST_SPLITS, ONE_PASS_SPLITS, Indices
from suora.numerics.moments import Moments, RowCounts
from suora.numerics.normal_equations import NO_VERDICTS, STANDARD, WANTED_DIGITS, Verdicts
from suora.numerics.precision import SMALL_VALUES, factored, foreseen_splits, solve
from suora.numerics.solution import Solution
from suora.numerics.solvers.rows import WholeMatrix
from suora.wording import keyword, shown

if TYPE_CHECKING:
    from suora.design.effects import AbsorbedDesign
    from suora.design.table_matrix import FormulaMatrix
    from suora.fitting.folds import Folds
    from suora.numerics.solvers.penalties import Penalty

Result = TypeVar("Result")

# A solve holds about eight p x p matrices: 1.6 GB and 14 GB. A dense X that has more columns is itself about as large.
MOST_SPARSE_TERMS, MOST_DENSE_TERMS = 5_000, 15_000
_TELLING_ROWS = 10_000
_MOST_JUDGED_IN_BATCHES = 64  # columns; to solve every batch of a wider model would cost more than its moments
_RESPONSE = ""  # among the names of columns, none of which is empty

_MANY_TERMS, _MOST_COPIED = 500, 50_000_000  # columns and values of an X whose rows are tried first
_MOST_DENSIFIED = 4_000_000  # values of a wide sparse matrix
_MOST_CONSTRAINED = 200_000_000  # values that the non-negative solver may hold


class Passes:
    """The rows of a fit, as an `AnotherPass`. `moments` is None for arrays too wide to have any."""

    def __init__(self, source: Source, design: Design, folds: "Folds | None" = None, tries_rows: bool = False) -> None:
        """With `folds`, the first pass is theirs. `tries_rows` puts off the moments of arrays with many terms."""
        self.source, self.matrix = source, None  # while there is only one batch, later passes need not read it again
        self.moments: Moments | None
        self.are_moments_put_off = False
        if isinstance(source, ArraySource):
            self.matrix = matrix = design.learn(source.arrays)
            self.design = cast(Design, matrix.basis)
            self.moments = None
            if not self._is_too_wide(source.arrays.x):
                self.are_moments_put_off = tries_rows and _suits_rows(source.arrays.x)
                if self.are_moments_put_off:
                    require_any_row(matrix.row_counts())
                else:
                    self.moments = _checked(matrix.moments() if folds is None else folds.moments(matrix), matrix)
        elif folds is not None:
            self.moments = Source.total(source, partial(self._fold_moments, design, folds, itertools.count()))
            self.design = cast(Design, self.moments.basis)
        else:
            is_foreseen = source.is_slow_to_read and not design.has_bar
            self._splits, self._n_batches = None if is_foreseen else 0, 0
            of_batch = self._first_moments if source.is_local else _plain_moments
            self.moments = source.total(partial(of_batch if source.repeatable else one_pass_moments, design))
            self.design = cast(Design, self.moments.basis)
        if self.moments is not None:
            require_fittable(self.moments)
            if self.moments.levels is not None:
                self._absorb(self.moments)

    def _absorb(self, moments: Moments) -> None:
        """From here on, the rows are those that the fixed effects leave."""
        from suora.fitting.effects import absorbed

        self.moments = absorbed(moments, self if self.source.repeatable else None, self.source.roles.clusters)
        self.design = design = cast("AbsorbedDesign", self.moments.basis)
        self.matrix = self.matrix and design.demeaned(cast("FormulaMatrix", self.matrix))

    def _is_too_wide(self, x: Any) -> bool:
        assert self.matrix is not None
        if x.shape[1] < self.matrix.n_rows and x.shape[1] <= MOST_SPARSE_TERMS:
            return False
        is_huge = x.shape[1] > (MOST_SPARSE_TERMS if is_sparse(x) else MOST_DENSE_TERMS)
        return bool(self.matrix.n_rows) and (is_huge or self.design.n_columns > self.matrix.row_counts().n)

    def _first_moments(self, design: Design, batch: Any) -> Moments:
        """In the precision that the first long batch suggests, which usually spares a slow source a second reading."""
        matrix, moments = _moments_of(design, self._splits or 0, batch)
        self.matrix, self._n_batches = None if self._n_batches else matrix, self._n_batches + 1
        if self._splits is not None or matrix.n_rows < _TELLING_ROWS:
            return moments
        try:
            self._splits = foreseen_splits(moments)
        except SuoraError:  # a reference level may come later
            self._splits = 1
        return matrix.moments(self._splits) if self._splits else moments

    @np.errstate(all="ignore")
    def _fold_moments(self, design: Design, folds: "Folds", numbers: Iterator[int], batch: Any) -> Moments:
        """Rows get their folds in order, so they come to this process."""
        matrix = design.learn(batch)
        self.matrix = None if next(numbers) else matrix
        return _checked(folds.moments(matrix, 0 if self.source.repeatable else ONE_PASS_SPLITS), matrix)

    @property
    def is_by_rows(self) -> bool:
        """Whether there are too many terms to solve from moments."""
        moments = self.moments
        return moments is None or (
            self.source.repeatable and self.design.n_columns > moments.counts.n and moments.bias is None
        )

    def matrices(self) -> Iterator[DesignMatrix]:
        """In order, in this process."""
        return map(self.design.matrix, self.source.batches()) if self.matrix is None else iter([self.matrix])

    def total(self, function: Callable[..., Result], *arguments: Any) -> Result:
        if self.matrix is not None:
            return function(self.matrix, *arguments)
        return self.source.total(partial(_of_batch, function, arguments, self.design))

    def take(self, problems: Indices) -> AnotherPass:
        raise NotImplementedError("These are the rows of one problem.")

    def whole_matrix(self) -> WholeMatrix:
        """Every row in memory at once."""
        return WholeMatrix.of(list(self.matrices()), self.design.has_intercept, self.design.n_columns)


def _suits_rows(x: Any) -> bool:
    """A lasso needs the products of its active columns alone, and an iteration none, but both copy X."""
    is_small = is_sparse(x) or (isinstance(x, np.ndarray) and x.size <= _MOST_COPIED)
    return is_small and x.shape[1] >= _MANY_TERMS


@np.errstate(all="ignore")
def _of_batch(function: Callable[..., Result], arguments: tuple[Any, ...], design: Design, batch: Any) -> Result:
    return function(design.matrix(batch), *arguments)


def _plain_moments(design: Design, batch: Any) -> Moments:
    return _without_rows(_moments_of(design, 0, batch)[1])


def _without_rows(moments: Moments) -> Moments:
    """For moments that are kept or sent."""
    moments.levels = moments.levels and moments.levels.compact()
    return moments


@np.errstate(all="ignore")
def _moments_of(design: Design, splits: int, batch: Any) -> tuple[DesignMatrix, Moments]:
    """A batch in the basis that is learned from it, and its moments."""
    matrix = design.learn(batch, is_screened=bool(splits))
    moments = matrix.moments(MOST_SPLITS if splits and matrix.n_rows * matrix.n_dense <= SMALL_VALUES else splits)
    if not splits and not np.isfinite(moments.noise).all():
        matrix = design.learn(batch)
        moments = matrix.moments()
    return matrix, _checked(moments, matrix)


def _checked(moments: Moments, matrix: DesignMatrix) -> Moments:
    if not math.isfinite(moments.noise.dot(moments.noise)):
        matrix.require_finite()
        raise SuoraError(
            "A few values or weights are so much larger than the rest that their squares overflow. "
            "Look for placeholders such as 1e300, and mark them as missing."
        )
    return moments


@np.errstate(all="ignore")
def one_pass_moments(design: Design, batch: Any) -> Moments:
    """For rows that will not be seen again: extended moments, and what the rows say while they are at hand.

    A relation that holds in all the rows holds in each batch. So a column that this batch's rows show to be
    independent is so in the whole, whatever the norms of the whole may suggest.
    """
    matrix, moments = _moments_of(design, ONE_PASS_SPLITS, batch)
    design = cast(Design, matrix.basis)
    if not design.has_bar and matrix.n_rows > 1 and design.n_basis <= _MOST_JUDGED_IN_BATCHES:
        with suppress(SuoraError):  # a reference level may come later
            moments.independent = _independent_columns(design, moments, matrix)
    moments.basis = design.with_shifts(
        design.shifts._replace(rounding=design.shifts.rounding * matrix.inexact_inputs())
    )
    return _without_rows(moments)


def _independent_columns(design: Design, moments: Moments, matrix: DesignMatrix) -> frozenset[str]:
    if not design.names:
        return frozenset()
    equations = factored(moments.plain())
    if not equations.cholesky.is_clear and matrix.n_rows > design.n_columns:
        equations = solve(moments, matrix)
    # A level's column means something else in a batch that has other levels.
    names = {
        column.name
        for column, kept in zip(design.columns, equations.cholesky.kept, strict=False)
        if kept and not column.levels
    }
    return frozenset(names if equations.is_exact_fit(design.n_columns) else {*names, _RESPONSE})


def verdicts_of_batches(moments: Moments) -> Verdicts:
    """What `one_pass_moments` found, for the columns of the whole."""
    if not moments.independent:
        return NO_VERDICTS
    design = cast(Design, moments.basis)
    is_independent = [name in moments.independent for name in (*design.names, _RESPONSE)]
    size = len(design.change_of_basis(moments.norms).units) if not design.has_intercept else len(is_independent)
    return Verdicts(independent=np.array([*is_independent, False][:size]))


def require_fittable(moments: Moments) -> None:
    require_any_row(moments.counts)
    cast(Design, moments.basis).require_fittable(moments.counts.n)


def require_any_row(counts: RowCounts) -> None:
    if not counts.n_rows:
        raise SuoraError(_why_no_rows(counts))


def _why_no_rows(counts: RowCounts) -> str:
    total = counts.n_dropped + counts.n_weightless
    if not total:
        return "The data has no rows. Check that it is the right file, table or array."
    if not counts.n_dropped:
        return "Every row has a weight or count of zero, so there are no rows to fit. Check the weights."
    worst = max(counts.missing, key=counts.missing.__getitem__)
    return (
        f"No rows are left to fit: column {shown(worst)} is missing in {counts.missing[worst]:,} of {total:,} rows. "
        "Fill in the column, or leave it out of the formula."
    )


def solutions_of(passes: Passes, options: Options) -> list[Solution]:
    """One for each response."""
    if passes.are_moments_put_off and passes.matrix is not None and passes.moments is None:
        if options.lasso and not options.constraints:
            solutions = solutions_of_rows(passes.whole_matrix(), options.penalty(passes.design))
            if min(solution.digits for solution in solutions) >= WANTED_DIGITS:
                return solutions
        passes.moments = _checked(passes.matrix.moments(), passes.matrix)
    if passes.is_by_rows and options.constraints and passes.moments is None:
        if passes.matrix is None or passes.design.n_columns > MOST_SPARSE_TERMS:
            raise SuoraError(f"{keyword('constraints')} takes at most {MOST_SPARSE_TERMS:,} terms here. Use fewer.")
        passes.moments = _checked(passes.matrix.moments(), passes.matrix)
    if passes.moments is None or (passes.is_by_rows and not options.constraints):
        return solutions_of_rows(passes.whole_matrix(), options.penalty(passes.design))
    return solutions_of_moments(passes.moments, passes if passes.source.repeatable else None, options)


def solutions_of_moments(moments: Moments, another_pass: AnotherPass | None, options: Options) -> list[Solution]:
    # Under a penalty the plain fit gives only the rank and the SSE.
    target = STANDARD._replace(coefficients=STANDARD.sse, of_own_size=math.inf) if options.is_penalised else STANDARD
    equations = solve(moments, another_pass, NO_VERDICTS if another_pass else verdicts_of_batches(moments), target)
    responses = range(len(equations.errors))
    if options.penalty_keywords:
        from suora.numerics.solvers.constrained import constrained_solution

        penalty = options.penalty(cast(Design, moments.basis))
        return [constrained_solution(equations, each, another_pass, penalty) for each in responses]
    solutions = list(map(equations.solution, responses))
    if equations.change.n_terms <= moments.counts.n:
        return solutions
    from suora.numerics.solvers.minimum_norm import minimum_norm_solution

    return [minimum_norm_solution(equations, solution) for solution in solutions]


def solutions_of_rows(matrix: WholeMatrix, penalty: "Penalty") -> list[Solution]:
    """For more terms than rows, or so many that their moments would not fit in memory."""
    (n, p), is_wide = matrix.predictors.shape, matrix.change.n_terms > matrix.counts.n
    is_dense, responses = (
        isinstance(matrix.predictors, np.ndarray) or n * p <= _MOST_DENSIFIED,
        range(matrix.responses.shape[1]),
    )
    if penalty.lasso or (penalty.standardize and (penalty.positive or not (is_wide and is_dense))):
        from suora.numerics.solvers.minimum_norm import active_set_solution

        return [active_set_solution(matrix, response, penalty) for response in responses]
    if penalty.positive and not (is_wide and (n + p * bool(penalty.ridge)) * p <= _MOST_CONSTRAINED):
        raise SuoraError(
            f"{keyword('positive', True)} cannot hold {n:,} rows of {p:,} terms in memory. Drop it, or use fewer terms."
        )
    if is_wide and (penalty.positive or is_dense):
        from suora.numerics.solvers.minimum_norm import minimum_norm_solutions

        return minimum_norm_solutions(matrix, penalty)
    from suora.numerics.solvers.iterative import iterated_solution

    return [iterated_solution(matrix, response, penalty.ridge) for response in responses]


def only_solution(solutions: list[Solution]) -> Solution:
    if len(solutions) != 1:
        raise SuoraError(f"y has {len(solutions)} columns. Give one, or use suora.LinearRegression for several.")
    return solutions[0]
