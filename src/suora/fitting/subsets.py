"""The fits of many subsets of the rows: as a batch where the model allows, and otherwise one by one."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from suora.data.batch import Batch, rows_of
from suora.data.source import Source
from suora.design.design import Design
from suora.design.formula import FormulaDesign
from suora.design.subsets import SubsetRanges, Subsets, batched_design
from suora.design.transforms import Learned
from suora.errors import SuoraError
from suora.fitting.fit import Fit, build_fit, fit_source
from suora.fitting.notes import ROUGH_SSE
from suora.fitting.options import Options
from suora.numerics.design_matrix import cross_products
from suora.numerics.double_double import MOST_SPLITS, Indices, Mask, Scalar, rounded
from suora.numerics.linalg import diagonal, take
from suora.numerics.moments import Moments, RowCounts
from suora.numerics.normal_equations import STANDARD, WANTED_DIGITS, NormalEquations
from suora.numerics.precision import extended, solve_batch
from suora.numerics.solution import Solution

if TYPE_CHECKING:
    from suora.inference.sandwich import Sandwich

# The standard errors and the SSE of a subset have as many digits as its coefficients.
TEN_DIGITS = STANDARD._replace(inverse=STANDARD.coefficients, sse=STANDARD.coefficients)
DOUBTFUL_ERRORS = "some standard errors are undefined or have few correct digits"
_WIDEST_BATCH = 128  # columns of the basis; past this, LAPACK on each problem beats long loops over all
_BATCH_ELEMENTS = 2_000_000  # of the moments that are solved together
_SMALLEST_SQUARE, _LARGEST_SQUARE = 1e-200, 1e250  # past these, products underflow or overflow


def can_batch(design: Design, options: Options) -> bool:
    is_counted_series = options.lags is not None and options.roles.counts is not None
    is_plain = options.method == "auto" and not (options.penalty_keywords.keys() - {"ridge"} or is_counted_series)
    return is_plain and not design.has_bar and design.n_basis <= _WIDEST_BATCH and design.n_columns > 0


def in_chunks(problems: Indices, design: Design) -> list[Indices]:
    length = _BATCH_ELEMENTS // design.n_basis**2
    return [problems[start : start + length] for start in range(0, len(problems), length)]


def is_in_range(moments: Moments) -> Mask:
    """The problems whose values are near enough to the units of all the rows for their products to be numbers."""
    squares, offsets = diagonal(rounded(moments.gram)), moments.basis.shifts.offsets**2
    if squares.max() < _LARGEST_SQUARE and squares.min() > _SMALLEST_SQUARE:
        return np.ones(squares.shape[1], dtype=bool)
    is_fine = (squares < _LARGEST_SQUARE) & ((squares > _SMALLEST_SQUARE) | (squares == 0))
    return cast(
        Mask, is_fine.all(axis=0) & ((offsets > _SMALLEST_SQUARE) | (moments.basis.shifts.centres == 0)).all(axis=0)
    )


def subset_moments(
    design: FormulaDesign, ranges: SubsetRanges, numbers: Indices, counts: RowCounts, learned: Learned | None = None
) -> tuple[Moments, Subsets]:
    """The first pass over some subsets of rows that are held in memory. `counts` and `learned` are theirs."""
    rows, starts, stops = ranges
    centres = rows.centres(starts[numbers], stops[numbers])
    subsets = Subsets(design, lambda: [ranges], numbers, centres)
    gram, errors = subsets.total(partial(cross_products, splits=0)).parts
    basis = batched_design(design if learned is None else replace(design, learned=learned), centres)
    return Moments(basis, gram, np.sqrt(errors), counts), subsets


class BatchFit(NamedTuple):
    """The fits of some problems of a batch."""

    problems: Indices
    solution: Solution
    equations: NormalEquations | None = None  # unless there is a ridge
    sandwich: "Sandwich | None" = None


def has_doubtful_errors(solution: Solution) -> Scalar:
    """Whether a subset's own fit warns of its standard errors."""
    return (solution.sse_error > ROUGH_SSE) | solution.covariance.is_doubtful


def batch_fits(moments: Moments, subsets: Subsets | None, options: Options) -> Iterator[BatchFit]:
    """Those that are sure, by the rung that made them so. The others are left for `fit` to judge or to refuse."""
    in_range = is_in_range(moments)
    for problems, equations, is_sure in solve_batch(moments, subsets, TEN_DIGITS):
        if not len(sure := np.flatnonzero(is_sure & in_range[problems])):
            continue
        if len(sure) < len(problems):
            problems, equations = problems[sure], equations.take(sure)
        found, rows = BatchFit(problems, equations.solution(), equations), subsets and subsets.take(problems)
        if options.ridge:
            yield from _ridge_fits(found, equations.moments, rows, options.ridge)
        elif options.is_robust:
            assert rows is not None
            yield from _robust_fits(found, equations.moments, rows, options)
        else:
            yield found


def _ridge_fits(plain: BatchFit, moments: Moments, subsets: Subsets | None, ridge: float) -> Iterator[BatchFit]:
    from suora.numerics.solvers.constrained import ridge_solution

    solution = ridge_solution(moments, plain.solution, ridge)
    is_sure = (solution.digits >= WANTED_DIGITS) & np.isfinite(solution.coef).all(axis=0)
    yield from _only(BatchFit(plain.problems, solution), is_sure)
    if subsets is not None and moments.splits < MOST_SPLITS and len(short := np.flatnonzero(~is_sure)):
        subsets = subsets.take(short)
        yield from _ridge_fits(take(plain, short), extended(moments.take(short), subsets, MOST_SPLITS), subsets, ridge)


def _robust_fits(classical: BatchFit, moments: Moments, subsets: Subsets, options: Options) -> Iterator[BatchFit]:
    from suora.inference.sandwich import sandwich

    solution, vcov, lags = classical.solution, options.vcov, options.lags
    if lags is not None and lags >= solution.counts.n.max():
        return
    found = sandwich(moments, subsets, solution, len(moments.noise), vcov, lags, bool(options.roles.clusters))
    solution = replace(solution, covariance=found.covariance(vcov, lags, ()))
    is_possible = reduce(np.logical_and, (size > 1 for size in found.n_clusters), solution.counts.n > (lags or 0))
    yield from _only(classical._replace(solution=solution, sandwich=found), is_possible)


def _only(found: BatchFit, is_wanted: Mask) -> Iterator[BatchFit]:
    if is_wanted.any():
        yield found if is_wanted.all() else take(found, np.flatnonzero(is_wanted))


class SubsetFitter:
    """Fits subsets of one batch one by one. A fault of the data is raised at once; a subset's own is its note."""

    def __init__(self, source: Source, batch: Batch, design: FormulaDesign, options: Options) -> None:
        self.source, self._batch, self._model, self._options = source.holding([batch]), batch, design, options
        self.matrix = design.standardised(self.source).learn(batch)
        self.design = cast(FormulaDesign, self.matrix.basis)
        self._first_error: SuoraError | None = None
        self.has_fitted = False

    def fit(self, rows: Indices) -> Fit:
        """`rows` are among those of the batch."""
        batch = rows_of(self._batch, rows)
        source = self.source.holding([batch])
        try:
            fit = fit_source(source, self._model.standardised(source), self._options)
        except SuoraError as error:
            counts = self.design.matrix(batch).row_counts()
            if counts.n < self.design.n_columns:
                return undetermined_fit(self.design, counts, source)
            self._first_error = self._first_error or error
            return undetermined_fit(self.design, counts, source, str(error))
        self.has_fitted = True
        if fit.n < len(fit.names) and not self._options.is_penalised:
            return undetermined_fit(fit.design, fit.solution.counts, source)
        return fit

    def residual(self, fit: Fit, row: int) -> float:
        """Of one of the rows that a fit was made on."""
        if not fit.solution.residual_length > 0:
            return float(fit.solution.residual_length)
        return float(
            fit.design.matrix(rows_of(self._batch, slice(row, row + 1))).combined(fit.solution.residual_map[None])[0, 0]
        )

    def require_any_fit(self) -> None:
        """What fails in every subset is a fault of the call."""
        if self._first_error and not self.has_fitted:
            raise self._first_error


@np.errstate(all="ignore")
def undetermined_fit(design: Design, counts: RowCounts, source: Source, reason: str = "") -> Fit:
    """The `Fit` of rows that determine nothing: every figure is NaN, and the last note says why."""
    reason = reason or f"Too few rows are usable ({counts.n:,}) to determine the coefficients ({design.n_columns:,})."
    solution = Solution.undetermined(design, design.n_basis, counts)
    return build_fit(design, solution, source, [f"{reason} Every figure of this fit is NaN."])
