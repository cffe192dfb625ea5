"""Fitted values, their intervals, and how close they come to the truth.

All are computed in the shifted basis, where they keep their digits.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from numbers import Number
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from suora.data.arrays import as_matrix, as_vector
from suora.data.batch import Given, Roles
from suora.data.columns import to_host
from suora.data.files.description import names_files
from suora.data.frames import make_table, shared_index, table_kind
from suora.data.source import Source, is_dask
from suora.design.design import Design
from suora.errors import Caution, SuoraError, UnknownColumn, announce, warn
from suora.inference.hat_matrix import HatMatrix, HatRows
from suora.inference.results import Results
from suora.inference.statistics import df_test, has_std_errors, sigma, t_quantile
from suora.numerics.blocks import Block
from suora.numerics.design_matrix import DesignMatrix
from suora.numerics.double_double import Floats, Real
from suora.numerics.solution import Solution
from suora.wording import keyword, listed

Result = TypeVar("Result")

FAR_LEVERAGE = 1 + 1e-6  # a leverage that no fitted row has, with room for rounding
_HARMLESS_OFFSET = 1000  # times the response's spread: 13 digits are left


class Interval(NamedTuple):
    """`weights` are those of the new rows: a column's name, one number for all, or values. None means one."""

    kind: str  # "prediction" or "confidence"
    level: float = 0.95
    weights: Any = None


def interval_of(fit: Results, kind: str, level: float, weights: Any) -> Interval:
    """By default a weighted fit finds the weights of new rows as it found its own."""
    if kind not in ("prediction", "confidence"):
        raise SuoraError(f'The kind of interval is "prediction" or "confidence", not {kind!r}.')
    if isinstance(weights, Number) and not 0 < cast(float, weights) < math.inf:
        raise SuoraError(f"The weight of the new rows is {weights!r}. Give a positive number.")
    if weights is None and fit.is_weighted and kind == "prediction":
        weights = fit.roles.weights
        if weights is None or isinstance(weights, Given):
            raise SuoraError(
                f"The fit is weighted, so a prediction interval depends on the new rows' weights. {_weigh()}"
            )
    return Interval(kind, level, weights)


def _weigh() -> str:
    return f"Give them with {keyword('weights')}; {keyword('weights', 1)} is for a new row of weight one."


class Predictor:
    """Predicts batch after batch, and remembers which rows broke a relation of aliased terms or lay far outside."""

    def __init__(
        self, design: Design, solution: Solution, interval: Interval | None = None, with_leverage: bool = False
    ) -> None:
        self._design, self._solution, self._interval = design, solution, interval
        self._maps, self._n_broken = solution.fitted_map[None, :], np.zeros(len(solution.relations), dtype=np.int64)
        self._n_far, self._first_far = 0, ""
        self._past: dict[str, None] = {}
        if solution.relations:
            self._relations, self._tolerances = relation_maps(solution)
        self._n_unconnected = 0
        if interval is not None:
            if design.effect_sizes and not (design.has_leverages and solution.covariance.root is None):
                raise SuoraError(
                    "An interval needs the errors of the fixed effects, which are known only for one effect "
                    "under classical errors. Write the effects as factors, or use predict alone."
                )
            self._margin = t_quantile(interval.level, df_test(solution)) * float(sigma(solution))
            self._maps = np.concatenate((self._maps, _error_maps(solution)))
        self._with_leverage = with_leverage and solution.has_hat_matrix
        # The classical variance of a fitted value is its leverage.
        needs_hat = self._with_leverage and not (interval and solution.covariance.root is None)
        self._hat = HatMatrix.of(solution, design.n_dense) if needs_hat else None

    def __call__(self, batch: Any) -> dict[str, Real]:
        """`fitted`, and `lower` and `upper` if an interval is wanted, for every row of a batch."""
        batch, weights = self._design.apart_from_weights(batch)
        matrix, interval = self._design.matrix(batch, with_response=False), self._interval
        fitted, *spreads = self._figures(matrix)
        self._n_unconnected += matrix.n_unconnected
        self._past |= dict.fromkeys(self._design.past_data(matrix))
        if weights is None and interval:
            weights = interval.weights
        if self._with_leverage and (weights is not None or not self._solution.counts.log_weights):
            is_far = to_host(spreads[-1] if weights is None else spreads[-1] * weights) > FAR_LEVERAGE
            if is_far.any():
                self._n_far += int(is_far.sum())
                self._first_far = self._first_far or batch.locate(int(is_far.argmax()))
        if interval is None:
            return {"fitted": fitted}
        with np.errstate(divide="ignore", invalid="ignore"):
            own = 0.0 if interval.kind == "confidence" else 1.0 if weights is None else 1.0 / weights
            margin = self._margin * (spreads[0] + own) ** 0.5
            return {"fitted": fitted, "lower": fitted - margin, "upper": fitted + margin}

    def _figures(self, matrix: DesignMatrix) -> list[Real]:
        """The fitted values, and as they are wanted, their variances over sigma² and their leverages."""
        xp, hat = matrix.device.xp, self._hat
        figures = matrix.device.empty(1 + (self._interval is not None) + (hat is not None), matrix.n_rows)

        def fill(span: slice) -> Real:
            block = matrix.block(span)
            combined = block.combine(self._maps)
            figures[0, span] = combined[0, :]
            if (offsets := matrix.offsets(span)) is not None:
                figures[0, span] += offsets
            if self._interval is not None:
                figures[1, span] = xp.sum(combined[1:, :] ** 2, axis=0)
                if (absorbed := matrix.absorbed_leverages(span)) is not None:
                    figures[1, span] += absorbed
            if hat is not None:
                rows = HatRows(hat, block, None)
                figures[-1, span] = rows.hat_with(rows)
            if (is_broken := self.broken(block)) is None:
                return 0
            figures[:, span] = xp.where(xp.any(is_broken, axis=0), xp.nan, figures[:, span])
            return matrix.device.get(xp.count_nonzero(is_broken, axis=1))

        if matrix.n_rows:
            length = matrix.block_rows(matrix.n_dense + len(self._maps) - 1)
            with np.errstate(all="ignore"):
                self._n_broken += matrix.sum_blocks(
                    fill, length if hat is None else min(length, hat.block_rows(matrix))
                )
                if not math.isfinite(xp.sum(figures[0, :])):
                    matrix.require_finite(allow_nan=True)
        return [matrix.at_input_rows(figures[place, :]) for place in range(figures.shape[0])]

    def broken(self, block: Block) -> Real | None:
        """For each relation of an aliased term and each row of an unweighted block, whether the row breaks it."""
        if not self._solution.relations:
            return None
        return block.device.xp.abs(block.combine(self._relations)) > abs(block).combine(self._tolerances)

    def each_batch(self, source: Source) -> Iterator[tuple[Any, dict[str, Real]]]:
        """Each batch with its predictions, and then any warnings."""
        for batch in source.batches():
            yield batch, self(batch)
        if self._solution.relations and self._n_broken.any():
            names = [self._design.names[each.term] for each in compress(self._solution.relations, self._n_broken)]
            warn(
                f"Some rows break the relation that made {listed(names)} aliased. The fitted data say nothing about "
                "such rows, so their predictions are NaN. To predict them, fit again without the aliased terms."
            )
        if self._n_unconnected:
            warn(f"{_unconnected(self._n_unconnected)}, so their predictions are NaN.")
        for phrase in self._past:
            warn(f"Some rows lie past the data: {phrase}, and beyond that it can swing wildly. ns() goes on straight.")
        if self._n_far:
            rows = (
                f"{self._n_far:,} rows, from {self._first_far} on, lie"
                if self._n_far > 1
                else f"The values at {self._first_far} lie"
            )
            warn(
                f"{rows} far outside the fitted data (a leverage above 1), where the model may not hold. Check the "
                "units."
            )


def _unconnected(n_rows: int) -> str:
    return (
        f"Some rows ({n_rows:,}) have a level of a fixed effect that the fit has not seen or left out as a singleton, "
        "or levels that were never connected"
    )


def relation_maps(solution: Solution) -> tuple[Floats, Floats]:
    """For each aliased term, the weights on the basis that should give zero, and those on its sizes that bound that."""
    relations = np.zeros((len(solution.relations), len(solution.fitted_map)))
    for weights, relation in zip(relations, solution.relations, strict=True):
        weights[list(relation.in_basis)] = list(relation.in_basis.values())
    tolerances = np.abs(relations) * np.array([relation.relative for relation in solution.relations])[:, None]
    tolerances[:, 0] += [relation.absolute for relation in solution.relations]
    return relations, tolerances


def _error_maps(solution: Solution) -> Floats:
    """Rows of weights on the basis whose squares add up to a fitted value's variance, over sigma².

    Where clustered errors see no variance, as in a cluster's own mean, the classical one stands in.
    """
    (_, root, *_, unseen), spread = solution.covariance, sigma(solution)
    if solution.r_inverse is None or not (has_std_errors(solution) or unseen is not None):
        return np.full((1, len(solution.fitted_map)), np.nan)
    if root is None or not spread:
        return solution.in_basis(solution.r_inverse)
    return solution.in_basis(
        solution.r_inverse @ (root / spread if unseen is None else np.hstack((root / spread, unseen)))
    )


def _open(design: Design, data: Any, weights: Any, is_needed: bool, verbatim: bool = False) -> Source:
    """New rows with their `weights`, or without if they lack the column and it is not needed."""
    opened = partial(design.open, with_response=False, verbatim=verbatim)
    if weights is None or isinstance(weights, Number):
        return opened(data)
    data = list(data) if isinstance(data, Iterator) and not names_files(data) else data
    try:
        return opened(data, roles=Roles(weights))
    except UnknownColumn as error:
        source = opened(data)
        if is_needed:
            raise SuoraError(f"A prediction interval depends on the new rows' weights. {error} {_weigh()}") from None
        return source


def predicted_batches(
    fit: Results,
    data: Any,
    interval: Interval | None,
    with_leverage: bool,
    original_scale: bool,
    verbatim: bool = False,
) -> Iterator[tuple[Any, dict[str, Real]]]:
    """Each batch with its predictions. A row's leverage depends on its weight, so that is read if it is there."""
    predictor, weights = Predictor(fit.design, fit.solution, interval, with_leverage), interval and interval.weights
    is_needed = weights is not None
    if not is_needed and with_leverage and not isinstance(fit.roles.weights, Given):
        weights = fit.roles.weights
    source = _open(fit.design, data, weights, is_needed, verbatim)
    undo = fit.design.original_scale() if original_scale and fit.design.formula else None
    for batch, figures in predictor.each_batch(source):
        yield batch, figures if undo is None else undone(undo, figures, "lower", "upper")
    # There is no summary to say which lines of an echoed file were left out.
    announce(map(Caution, source.notes) if verbatim else source.notes)


def undone(undo: Callable[[Floats], Floats], figures: Mapping[str, Floats], low: str, high: str) -> dict[str, Floats]:
    """Figures on the response's own scale. A falling transformation swaps the ends of an interval."""
    own = {name: undo(values) for name, values in figures.items()}
    if low in own:
        own[low], own[high] = np.minimum(own[low], own[high]), np.maximum(own[low], own[high])
    return own


def _predicted(fit: Results, data: Any, interval: Interval | None, original_scale: bool) -> dict[str, Real]:
    parts = [figures for _, figures in predicted_batches(fit, data, interval, interval is not None, original_scale)]
    if len(parts) == 1:
        return parts[0]
    names = ("fitted",) if interval is None else ("fitted", "lower", "upper")
    return {name: np.concatenate([np.empty(0), *(part[name] for part in parts)]) for name in names}


def _by_coefficients(design: Design, solution: Solution, x: Floats) -> Floats | None:
    """X times the coefficients, the quickest way, unless offsets would cancel digits or a value is not finite."""
    centres = design.centres_of_slopes()
    if centres is None or solution.relations or x.shape[1:] != centres.shape or solution.counts.log_weights:
        return None
    slopes = solution.coef[design.has_intercept :]
    if (
        not np.abs(slopes).dot(np.abs(centres)) * math.sqrt(solution.counts.n)
        <= _HARMLESS_OFFSET * solution.total_length
    ):
        return None
    with np.errstate(all="ignore"):
        fitted: Floats = x @ slopes
        if design.has_intercept:
            fitted += solution.coef[0]
        return fitted if math.isfinite(np.add.reduce(fitted)) else None


def predict(fit: Results, data: Any, original_scale: bool = False) -> Any:
    is_plain = type(data) is np.ndarray and data.dtype == np.float64
    if is_plain and (fitted := _by_coefficients(fit.design, fit.solution, data)) is not None:
        return fitted
    if is_dask(data):
        from suora.data.dask import lazy_vector

        return lazy_vector(
            partial(predict, fit, original_scale=original_scale), _only_predictors(fit.design, data), "fitted"
        )
    return _predicted(fit, data, None, original_scale)["fitted"]


def predict_interval(fit: Results, data: Any, interval: Interval, original_scale: bool) -> Any:
    columns = partial(_interval_columns, fit, interval, original_scale)
    if is_dask(data):
        from suora.data.dask import lazy_table

        if not isinstance(interval.weights, str | Number | None):
            raise SuoraError("Beside Dask data, give the weights as one number or as a column of the frame.")
        return lazy_table(columns, _only_predictors(fit.design, data, interval.weights))
    return make_table(columns(data), table_kind(data), index_of=data)


def _interval_columns(fit: Results, interval: Interval, original_scale: bool, data: Any) -> dict[str, Floats]:
    return {name: to_host(values) for name, values in _predicted(fit, data, interval, original_scale).items()}


def _only_predictors(design: Design, data: Any, weights: Any = None) -> Any:
    """Dask data without the columns that a prediction does not use."""
    from suora.data.dask import only_columns, without_rows

    if design.formula is None:
        return data
    return only_columns(data, set(_open(design, without_rows(data), weights, True).selection.names.values()))


@np.errstate(all="ignore")
def residuals_of(design: Design, solution: Solution, batch: Any) -> Floats:
    """Unweighted, for every row of a batch: NaN where one is left out, or breaks the relation of an aliased term."""
    matrix, predictor = design.matrix(batch), Predictor(design, solution)
    residuals = np.empty(matrix.n_rows)

    def fill(span: slice) -> int:
        block = matrix.block(span)
        residuals[span] = matrix.device.get(block.combine(solution.residual_map[None, :])[0, :])
        if (is_broken := predictor.broken(block)) is not None:
            residuals[span][matrix.device.get(is_broken).any(axis=0)] = np.nan
        return 0

    if matrix.n_rows:
        matrix.sum_blocks(fill, matrix.block_rows())
        if not math.isfinite(residuals.sum()):
            matrix.require_finite(allow_nan=True)
    return cast(Floats, matrix.at_input_rows(residuals))


@dataclass(frozen=True)
class Scores:
    """`r` correlates the truth with the predictions; `r2` is 1 - SSE / (squares about these rows' own mean)."""

    sse: float
    mse: float
    rmse: float
    mae: float
    r: float
    r2: float
    n: int


@dataclass(frozen=True)
class _Errors:
    """Sums over rows, with products taken about their own means and merged as by Chan, Golub and LeVeque (1983)."""

    n: int = 0
    sse: float = 0.0
    absolute: float = 0.0
    means: tuple[float, float] = (0.0, 0.0)  # of the truth and the predictions
    products: tuple[float, float, float] = (0.0, 0.0, 0.0)  # truth², predictions², and the two together
    n_unpredicted: int = 0
    n_unconnected: int = 0

    @classmethod
    def of(cls, truth: Real, predicted: Real, xp: Any = np, n_unpredicted: int = 0) -> "_Errors":
        if not truth.shape[0]:
            return cls(n_unpredicted=n_unpredicted)
        residuals = truth - predicted
        (a, a_mean), (b, b_mean) = _centred(truth, xp), _centred(predicted, xp)
        products = _dot(a, a), _dot(b, b), _dot(a, b)
        absolute = float(xp.sum(xp.abs(residuals)))
        return cls(truth.shape[0], _dot(residuals, residuals), absolute, (a_mean, b_mean), products, n_unpredicted)

    def __add__(self, other: "_Errors") -> "_Errors":
        n = self.n + other.n
        share = other.n / (n or 1)
        a, b = (theirs - mine for mine, theirs in zip(self.means, other.means, strict=True))
        gaps = zip(self.products, other.products, (a * a, b * b, a * b), strict=True)
        aa, bb, ab = (mine + theirs + gap * self.n * share for mine, theirs, gap in gaps)
        means = self.means[0] + share * a, self.means[1] + share * b
        unpredicted = self.n_unpredicted + other.n_unpredicted
        return _Errors(
            n,
            self.sse + other.sse,
            self.absolute + other.absolute,
            means,
            (aa, bb, ab),
            unpredicted,
            self.n_unconnected + other.n_unconnected,
        )

    def scores(self, unit: float = 1.0) -> Scores:
        if not self.n:
            raise SuoraError("There are no rows to score. Give rows that have the response and every predictor.")
        truth, predicted, both = self.products
        r = both / math.sqrt(truth) / math.sqrt(predicted) if truth and predicted else math.nan
        return Scores(
            self.sse * unit * unit,
            self.sse / self.n * unit * unit,
            math.sqrt(self.sse / self.n) * unit,
            self.absolute / self.n * unit,
            float(np.clip(r, -1, 1)),
            1 - self.sse / truth if truth else math.nan,
            self.n,
        )


def _dot(a: Real, b: Real) -> float:
    return float(np.dot(a, b) if isinstance(a, np.ndarray) else a @ b)


def _centred(values: Real, xp: Any) -> tuple[Real, float]:
    """Going by way of the first value leaves a constant column exactly zero."""
    first = float(values[0])
    deviations = values - first
    offset = float(xp.mean(deviations))
    deviations -= offset
    return deviations, first + offset


def score(y: Any, predicted: Any) -> Scores:
    """Scores for any predictions. Rows where either value is NaN are left out."""
    shared_index({"y": y, "predicted": predicted})
    y, predicted = as_matrix("y", to_host(y)), as_matrix("predicted", to_host(predicted))
    truth = as_vector("y", y, len(y))
    if len(predicted) != len(truth):
        raise SuoraError(f"y has {len(truth):,} values, but predicted has {len(predicted):,}. Give one for each row.")
    guesses = as_vector("predicted", predicted, len(truth))
    for label, values in (("y", truth), ("predicted", guesses)):
        if np.isinf(values).any():
            raise SuoraError(f"{label} is infinite at row {np.isinf(values).argmax()}. Correct or remove that row.")
    known = ~(np.isnan(truth) | np.isnan(guesses))
    return _Errors.of(*((truth, guesses) if known.all() else (truth[known], guesses[known]))).scores()


def score_source(design: Design, solution: Solution, source: Source) -> Scores:
    """The source must have no roles: each row counts once."""
    errors = source.total(partial(_errors_of_batch, design, solution))
    if errors.n_unpredicted:
        warn(f"Rows that break the relation of an aliased term ({errors.n_unpredicted:,}) are left out of the scores.")
    if errors.n_unconnected:
        warn(f"{_unconnected(errors.n_unconnected)}, and are left out of the scores.")
    return errors.scores(float(solution.change.units[solution.response]))


def _errors_of_batch(design: Design, solution: Solution, batch: Any) -> _Errors:
    """Truth and predictions are both taken less the response's shift, which changes no score and saves digits."""
    matrix, predictor = design.matrix(batch), Predictor(design, solution)
    if not matrix.n_rows:
        return _Errors(n_unconnected=matrix.n_unconnected)
    own, xp = solution.change.responses[solution.response - solution.change.n_terms], matrix.device.xp
    to_predicted = -solution.in_basis(-solution.working_coef, 1.0)
    to_predicted[own] = 0.0

    def of_block(span: slice) -> _Errors:
        block = matrix.block(span)
        truth, predicted = block.column(own), block.combine(to_predicted[None, :])[0, :]
        if (offsets := matrix.offsets(span)) is not None:
            offsets = offsets / solution.change.units[solution.response]
            truth, predicted = truth + offsets, predicted + offsets
        if (is_broken := predictor.broken(block)) is None:
            return _Errors.of(truth, predicted, xp)
        obeys = ~xp.any(is_broken, axis=0)
        return _Errors.of(truth[obeys], predicted[obeys], xp, int(xp.count_nonzero(~obeys)))

    with np.errstate(all="ignore"):
        errors = matrix.sum_blocks(of_block, 3 * matrix.block_rows())  # most of the work is on single columns
    if not math.isfinite(errors.sse):
        matrix.require_finite()
    return replace(errors, n_unconnected=matrix.n_unconnected)
