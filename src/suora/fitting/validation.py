"""Fits on some of the rows, scored on the rest: cross-validation, and one holdout."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise, tee
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from suora.data.arrays import Arrays, ArraySource
from suora.data.batch import NO_ROLES, label_text
from suora.data.frames import make_table
from suora.data.grouping import sorted_by_group
from suora.data.source import Source, naming
from suora.design.design import Design
from suora.design.formula import open_formula
from suora.errors import SuoraError, announce, warn
from suora.fitting.fit import Fit, fit_source, open_rows
from suora.fitting.folds import Folds, Splitter, TrainingRows, training_moments
from suora.fitting.options import Options, checked_options, passed_options, require_suited
from suora.fitting.passes import Passes, only_solution, require_any_row, solutions_of_moments
from suora.inference.prediction import Scores, residuals_of, score_source
from suora.numerics.design_matrix import DesignMatrix
from suora.numerics.double_double import ROUNDOFF, Floats, Mask
from suora.numerics.moments import Moments, RowCounts
from suora.numerics.precision import factored
from suora.numerics.solution import Solution
from suora.numerics.threads import pairwise_sum
from suora.wording import counted

_MOST_PLAIN_ERROR = 1e-9  # of the inverse; a training set with less predicts well enough from its moments alone
_N_SUMS = 7  # of `_error_sums`
_MOST_COMBINED = 16  # folds whose residuals are all formed in every row, which is quicker than sorting the rows


def cross_validate(
    formula: Any = None,
    data: Any = None,
    *,
    folds: Any = 10,
    seed: int = 0,
    X: Any = None,
    y: Any = None,
    intercept: bool = True,
    **keywords: Any,
) -> Any:
    """A table with a row for each fold: `fold`, `n`, `sse`, `rmse`, `mae` and `r2` under a fit to the others.

    `folds` is a count, or a column whose groups are held out in turn. The other keywords are those of `fit`.
    """
    options = passed_options("cross_validate", **keywords)
    columns, kind, _ = validation_columns(
        formula if X is None else X, data if y is None else y, intercept, options, folds, seed
    )
    return make_table(columns, kind)


@np.errstate(all="ignore")
def validation_columns(
    first: Any, second: Any, intercept: bool, options: Options, given: Any, seed: int
) -> tuple[dict[str, Any], str, float]:
    """The columns of `cross_validate`, the kind of table, and the RMSE of all held-out rows."""
    folds, roles = Folds.checked(given, seed, options.roles)
    options = options._replace(roles=roles._replace(clusters=()), vcov="classical", lags=None)
    source, design = open_rows(first, second, intercept, roles)
    require_suited(design, options)
    source = source if source.repeatable else source.holding()  # absolute errors take a second look
    learned = design.standardised(source)
    sums = None
    if learned is design and not design.has_bar and options.method == "auto":
        passes = Passes(source, design, folds)
        if passes.moments is not None:
            names = folds.in_order(passes.moments.counts.n_rows)
            sums = _by_moments(passes, folds, list(names), options)
    if sums is None:
        counts = pairwise_sum(
            [RowCounts(0, 0), *(matrix.row_counts() for matrix, _ in folds.each(map(learned.learn, source.batches())))]
        )
        require_any_row(counts)
        names = folds.in_order(counts.n_rows)
        sums = np.full((_N_SUMS, len(names)), np.nan)
    unscored: dict[Any, int] = {}
    for number in np.flatnonzero(np.isnan(sums[0])).tolist():
        training, held_out = (_Part(source, learned, folds, partial(test, number)) for test in (np.not_equal, np.equal))
        with naming(f"the fit without fold {names[number]}"):
            fit = fit_source(training.as_source(), design.standardised(training), options)
        for batch in _KnownLevels(held_out, fit.design).batches():
            matrix = fit.design.matrix(batch)
            is_predicted = np.isfinite(residuals_of(fit.design, fit.solution, batch))
            matrix = matrix.subset(
                np.flatnonzero(is_predicted[slice(None) if matrix.kept is None else matrix.device.get(matrix.kept)])
            )
            sums[:, number] = (
                np.nan_to_num(sums[:, number])
                + _error_sums(matrix, np.zeros(matrix.n_rows, np.uint8), [fit.solution])[:, 0]
            )
        if n_unscored := held_out.n_rows - int(sums[-1, number]):
            unscored[names[number]] = n_unscored
    if not sums[-1].any():
        raise SuoraError(
            "No held-out row has levels that the other folds know. Choose folds that cut across the levels."
        )
    if unscored:
        which = f"Fold {next(iter(unscored))} has" if len(unscored) == 1 else f"{len(unscored):,} folds have"
        warn(
            f"{which} {counted(sum(unscored.values()), 'row')} that the other folds cannot predict, as no other has "
            "their level or their relation between terms. They are left out of the scores."
        )
    n, weight, sse, absolute, total, squares, _ = sums[:, list(names)]
    spread = squares - total**2 / weight
    figures = {"sse": sse + 0 / weight, "rmse": np.sqrt(sse / weight), "mae": absolute / weight}
    r2 = np.where(spread > 8 * ROUNDOFF * squares, 1 - sse / spread, np.nan)
    return (
        {"fold": list(names.values()), "n": n.astype(np.int64), **figures, "r2": r2},
        source.kind,
        float(np.sqrt(sse.sum() / weight.sum())),
    )


def _by_moments(passes: Passes, folds: Folds, numbers: list[int], options: Options) -> Floats:
    """NaN for a fold whose training rows lack a level or alias a term: it needs a design of its own."""
    parts = cast(Mapping[Hashable, Moments], cast(Moments, passes.moments).folds)
    numbers, solutions, n_dense = sorted(numbers), {}, passes.design.n_dense
    for number, training in zip(numbers, training_moments([parts[number] for number in numbers]), strict=True):
        equations = factored(training)
        lacks_cells = (parts[number].norms[n_dense:] > 0) & (training.norms[n_dense:] == 0)
        is_easy = equations.cholesky.is_clear and equations.inverse_error <= _MOST_PLAIN_ERROR
        if is_easy and not options.penalty_keywords:
            solutions[number] = equations.solution()
        elif not lacks_cells.any() and training.counts.n >= passes.design.n_columns:
            rows = None if is_easy else TrainingRows(passes, folds, number)
            if not (solution := only_solution(solutions_of_moments(training, rows, options))).relations:
                solutions[number] = solution
    if not solutions:
        return np.full((_N_SUMS, len(numbers)), np.nan)
    each = [solutions.get(number, next(iter(solutions.values()))) for number in numbers]
    sums = pairwise_sum(_error_sums(matrix, own, each) for matrix, own in folds.each(passes.matrices()))
    return cast(Floats, np.where([number in solutions for number in numbers], sums, np.nan))


def _error_sums(matrix: DesignMatrix, numbers: NDArray[Any], solutions: Sequence[Solution]) -> Floats:
    """By fold: the count, the weight, the weighted sums of e², |e|, the shifted y and its square, and the rows."""
    size, some, get = len(solutions), solutions[0], matrix.device.get
    if not matrix.n_rows:
        return np.zeros((_N_SUMS, size))
    if size > _MOST_COMBINED:
        order, edges = sorted_by_group(numbers, size)
        parts = zip(solutions, (order[start:stop] for start, stop in pairwise(edges)), strict=True)
        return np.hstack(
            [_error_sums(matrix.subset(rows), np.zeros(len(rows), np.uint8), [each]) for each, rows in parts]
        )
    maps, place = np.array([each.residual_map for each in solutions]), some.change.responses[0]
    centre = matrix.basis.shifts.centres[-1] * bool(some.counts.absorbed.rank)

    def of_block(span: slice) -> Floats:
        block, own = matrix.block(span), numbers[span].astype(np.intp)
        errors = np.ascontiguousarray(get(block.combine(maps))).take(own * len(own) + np.arange(len(own)))
        truth = get(block.column(place)) * some.change.units[some.response]
        if (offsets := matrix.offsets(span)) is not None:
            truth += offsets - centre
        rows, weights = (
            np.bincount(own, minlength=size),
            get(matrix.total_weights(span)) if matrix.is_weighted else None,
        )
        n = rows if matrix.counts is None else np.bincount(own, get(matrix.counts[span]), size)
        figures = errors * errors, np.abs(errors), truth, truth * truth
        sums = (np.bincount(own, each if weights is None else each * weights, size) for each in figures)
        return np.array([n, rows if weights is None else np.bincount(own, weights, size), *sums, rows])

    return matrix.sum_blocks(of_block, 2 * matrix.block_rows())


class _Part(Source):
    """The rows whose folds pass a test. The others are excluded, and so keep their places for messages."""

    def __init__(self, whole: Source, design: Design, folds: Folds, test: Callable[[Any], Mask]) -> None:
        """`design` says which rows are in use."""
        self._whole, self._design, self._folds, self._test = whole, design, folds, test
        self.roles, self.kind, self.n_rows = whole.roles, whole.kind, 0

    def batches(self) -> Iterator[Any]:
        batches, again = tee(self._whole.batches())
        self.n_rows = 0
        for batch, (matrix, numbers) in zip(batches, self._folds.each(map(self._design.learn, again)), strict=True):
            is_chosen = self._test(numbers)
            is_excluded = np.zeros(batch.n_rows, dtype=bool) if batch.excluded is None else batch.excluded.copy()
            is_excluded[slice(None) if matrix.kept is None else matrix.device.get(matrix.kept)] = ~is_chosen
            self.n_rows += int(np.count_nonzero(is_chosen))
            yield _excluding(batch, is_excluded)
        self.notes, self.conventions, self.matches = self._whole.notes, self._whole.conventions, self._whole.matches

    def as_source(self) -> Source:
        """Arrays stay arrays, which may be too wide for moments."""
        return ArraySource(next(self.batches()), self.kind) if isinstance(self._whole, ArraySource) else self


def _excluding(batch: Any, is_excluded: Mask) -> Any:
    return batch._replace(excluded=is_excluded) if isinstance(batch, Arrays) else replace(batch, excluded=is_excluded)


class _KnownLevels(Source):
    """The rows of a part whose levels a design has seen. The others cannot be predicted, and are counted."""

    def __init__(self, part: _Part, design: Design, is_weighted: bool = True) -> None:
        self._part, self._design, self._is_weighted, self.n_unseen = part, design, is_weighted, 0

    def batches(self) -> Iterator[Any]:
        for batch in self._part.batches():
            is_known = np.ones(batch.n_rows, dtype=bool)
            for factor, levels in zip(self._design.factors, self._design.levels, strict=True):
                column = batch.categories(factor.column)
                is_known &= np.array([*(label_text(level) in levels.places for level in column.levels), True])[
                    column.codes
                ]
            self.n_unseen += int(np.count_nonzero(~(is_known | batch.excluded)))
            batch = _excluding(batch, batch.excluded | ~is_known)
            yield batch if self._is_weighted else replace(batch, roles=NO_ROLES)


class _Holdout(Splitter):
    """Fold 1 is the given share of the rows: a whole fold of as many as fit, and evenly spaced rows of the next."""

    def __init__(self, fraction: float, seed: int) -> None:
        super().__init__(max(math.ceil(1 / fraction - 1e-9), 2), seed)
        self._share = max(fraction * self.count - 1, 0.0)

    def folds(self, start: int, size: int) -> NDArray[Any]:
        folds, runs = super().folds(start, size), np.arange(start, start + size) // self.count
        is_added = np.floor((runs + 1) * self._share + 0.5) > np.floor(runs * self._share + 0.5)
        return cast(NDArray[Any], (folds == 0) | ((folds == 1) & is_added))


def fit_holdout(formula: str, data: Any, fraction: float, seed: int, **keywords: Any) -> tuple[Fit, Scores, Scores]:
    """The fit without a random `fraction` of the rows, its scores on its own rows, and those on the held-out ones."""
    if not 1e-6 <= fraction < 1:
        raise SuoraError(f"The holdout is a fraction between 0 and 1, not {fraction!r}. Try 0.2.")
    options = checked_options(**keywords)
    whole, design = open_formula(formula, data, options.roles)
    whole.require_repeatable("A holdout")
    learned, folds = design.standardised(whole), Folds(_Holdout(fraction, seed))
    training, held_out = (_Part(whole, learned, folds, test) for test in (np.logical_not, np.asarray))
    fit = fit_source(training, design.standardised(training), options)
    announce(fit.notes)
    validation = _KnownLevels(held_out, fit.design, False)
    scores = [
        score_source(fit.design, fit.solution, rows) for rows in (_KnownLevels(training, fit.design, False), validation)
    ]
    notes = [f"A random {fraction:.0%} of the rows (seed {seed}) is held out of the fit."]
    if validation.n_unseen:
        notes.append(f"Held-out rows with a level that the fit has not seen ({validation.n_unseen:,}) are not scored.")
    return replace(fit, notes=(*fit.notes, *notes)), *scores  # type: ignore[return-value]
