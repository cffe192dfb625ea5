"""Fitted values, their intervals, and how close they come to the truth.

All are computed in the shifted basis, where they keep their digits.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from suora.data.arrays import as_matrix, as_vector
from suora.data.columns import to_host
from suora.data.frames import make_table, shared_index, table_kind
from suora.data.source import Source, is_dask
from suora.design.design import Design
from suora.errors import SuoraError, announce, warn
from suora.inference.statistics import df_test, has_std_errors, sigma, t_quantile
from suora.numerics.blocks import Block
from suora.numerics.double_double import Floats, Real
from suora.numerics.solution import Solution
from suora.wording import listed

Result = TypeVar("Result")

_HARMLESS_OFFSET = 1000  # times the response's spread: 13 digits are left


class Predictor:
    """Predicts batch after batch, and remembers which relations of aliased terms the rows broke."""

    def __init__(self, design: Design, solution: Solution, interval: str | None = None, level: float = 0.95) -> None:
        self._design, self._solution, self._interval = design, solution, interval
        self._maps, self._n_broken = solution.fitted_map[None, :], np.zeros(len(solution.relations), dtype=np.int64)
        if solution.relations:
            self._relations = np.zeros((len(solution.relations), self._maps.shape[1]))
            for weights, relation in zip(self._relations, solution.relations, strict=True):
                weights[list(relation.in_basis)] = list(relation.in_basis.values())
            self._tolerances = np.abs(self._relations) * [[relation.relative] for relation in solution.relations]
            self._tolerances[:, 0] += [relation.absolute for relation in solution.relations]
        if interval is not None:
            if interval not in ("prediction", "confidence"):
                raise SuoraError(f'The kind of interval is "prediction" or "confidence", not {interval!r}.')
            self._margin = t_quantile(level, df_test(solution)) * float(sigma(solution))
            self._maps = np.concatenate((self._maps, _error_maps(solution)))

    def __call__(self, batch: Any) -> dict[str, Real]:
        """`fitted`, and `lower` and `upper` if an interval is wanted, for every row of a batch."""
        matrix = self._design.matrix(batch, with_response=False)
        xp, figures = matrix.device.xp, matrix.device.empty(1 if self._interval is None else 2, matrix.n_rows)

        def fill(span: slice) -> Real:
            block = matrix.block(span)
            combined = block.combine(self._maps)
            figures[0, span] = combined[0, :]
            if self._interval is not None:
                variances = xp.sum(combined[1:, :] ** 2, axis=0) + float(self._interval == "prediction")
                figures[1, span] = self._margin * xp.sqrt(variances)
            if (is_broken := self.broken(block)) is None:
                return 0
            figures[:, span] = xp.where(xp.any(is_broken, axis=0), xp.nan, figures[:, span])
            return matrix.device.get(xp.count_nonzero(is_broken, axis=1))

        if matrix.n_rows:
            with np.errstate(all="ignore"):
                self._n_broken += matrix.sum_blocks(fill, matrix.block_rows(matrix.n_dense + len(self._maps) - 1))
                if not math.isfinite(xp.sum(figures[0, :])):
                    matrix.require_finite(allow_nan=True)
        fitted = matrix.at_input_rows(figures[0, :])
        if self._interval is None:
            return {"fitted": fitted}
        margin = matrix.at_input_rows(figures[1, :])
        return {"fitted": fitted, "lower": fitted - margin, "upper": fitted + margin}

    def broken(self, block: Block) -> Real | None:
        """For each relation of an aliased term and each row of an unweighted block, whether the row breaks it."""
        if not self._solution.relations:
            return None
        return block.device.xp.abs(block.combine(self._relations)) > abs(block).combine(self._tolerances)

    def each_batch(self, source: Source) -> Iterator[tuple[Any, dict[str, Real]]]:
        """Each batch with its predictions, and then a warning if any rows broke a relation."""
        for batch in source.batches():
            yield batch, self(batch)
        if self._solution.relations and self._n_broken.any():
            names = [self._design.names[each.term] for each in compress(self._solution.relations, self._n_broken)]
            warn(
                f"Some rows break the relation that made {listed(names)} aliased. The fitted data say nothing about "
                "such rows, so their predictions are NaN. To predict them, fit again without the aliased terms."
            )


def _error_maps(solution: Solution) -> Floats:
    """Rows of weights on the basis whose squares add up to a fitted value's variance, over sigma²."""
    root, spread = solution.covariance.root, sigma(solution)
    if solution.r_inverse is None or not has_std_errors(solution):
        return np.full((1, len(solution.fitted_map)), np.nan)
    return solution.in_basis(solution.r_inverse if root is None or not spread else solution.r_inverse @ (root / spread))


def _predicted(design: Design, solution: Solution, interval: str | None, level: float, data: Any) -> dict[str, Real]:
    predictor, source = Predictor(design, solution, interval, level), design.open(data, with_response=False)
    parts = [figures for _, figures in predictor.each_batch(source)]
    announce(source.notes)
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


def predict(design: Design, solution: Solution, data: Any) -> Any:
    is_plain = type(data) is np.ndarray and data.dtype == np.float64
    if is_plain and (fitted := _by_coefficients(design, solution, data)) is not None:
        return fitted
    if is_dask(data):
        from suora.data.dask import lazy_vector

        return lazy_vector(partial(predict, design, solution), _only_predictors(design, data), "fitted")
    return _predicted(design, solution, None, 0.95, data)["fitted"]


def predict_interval(design: Design, solution: Solution, data: Any, kind: str, level: float) -> Any:
    columns = partial(_interval_columns, design, solution, str(kind), level)
    if is_dask(data):
        from suora.data.dask import lazy_table

        return lazy_table(columns, _only_predictors(design, data))
    return make_table(columns(data), table_kind(data), index_of=data)


def _interval_columns(design: Design, solution: Solution, kind: str, level: float, data: Any) -> dict[str, Floats]:
    return {name: to_host(values) for name, values in _predicted(design, solution, kind, level, data).items()}


def _only_predictors(design: Design, data: Any) -> Any:
    """Dask data without the columns that a prediction does not use."""
    from suora.data.dask import only_columns, without_rows

    if design.formula is None:
        return data
    return only_columns(data, set(design.open(without_rows(data), with_response=False).selection.names.values()))


def predict_batches(
    design: Design, solution: Solution, data: Any, interval: str | None = None, level: float = 0.95
) -> Iterator[tuple[Any, dict[str, Floats]]]:
    """Each batch of a file as it was written, with its predictions."""
    predictor, source = (
        Predictor(design, solution, interval, level),
        design.open(data, with_response=False, verbatim=True),
    )
    for batch, figures in predictor.each_batch(source):
        yield batch.verbatim, figures
    for note in source.notes:  # there is no summary to say which lines were left out
        warn(note)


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
        return _Errors(n, self.sse + other.sse, self.absolute + other.absolute, means, (aa, bb, ab), unpredicted)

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
    return errors.scores(float(solution.change.units[solution.response]))


def _errors_of_batch(design: Design, solution: Solution, batch: Any) -> _Errors:
    """Truth and predictions are both taken less the response's shift, which changes no score and saves digits."""
    matrix, predictor = design.matrix(batch), Predictor(design, solution)
    if not matrix.n_rows:
        return _Errors()
    own, xp = solution.change.responses[solution.response - solution.change.n_terms], matrix.device.xp
    to_predicted = -solution.in_basis(-solution.working_coef, 1.0)
    to_predicted[own] = 0.0

    def of_block(span: slice) -> _Errors:
        block = matrix.block(span)
        truth, predicted = block.column(own), block.combine(to_predicted[None, :])[0, :]
        if (is_broken := predictor.broken(block)) is None:
            return _Errors.of(truth, predicted, xp)
        obeys = ~xp.any(is_broken, axis=0)
        return _Errors.of(truth[obeys], predicted[obeys], xp, int(xp.count_nonzero(~obeys)))

    with np.errstate(all="ignore"):
        errors = matrix.sum_blocks(of_block, 3 * matrix.block_rows())  # most of the work is on single columns
    if not math.isfinite(errors.sse):
        matrix.require_finite()
    return errors
