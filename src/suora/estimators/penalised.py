"""scikit-learn's ridge, lasso and elastic net, with and without cross-validation, on suora's engine.

Their solutions are exact, so `tol`, `max_iter`, `solver`, `selection`, `precompute` and `warm_start` have no effect.
Each has the `Fit` as `fit_`, or a list of them for several targets.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, Self, cast

import numpy as np
from sklearn import linear_model
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import column_or_1d

from suora.data.arrays import ArraySource
from suora.design.arrays import ArrayDesign
from suora.errors import SuoraError
from suora.estimators.base import LinearEstimator
from suora.fitting.folds import Folds
from suora.fitting.options import Options, checked_options
from suora.fitting.passes import MOST_SPARSE_TERMS, Passes
from suora.fitting.selection import FoldProducts
from suora.numerics.centred import CentredProducts, MomentProducts
from suora.numerics.design_matrix import DesignMatrix
from suora.numerics.double_double import Floats, Indices
from suora.numerics.moments import Moments
from suora.numerics.solvers.penalties import Penalty, lasso_path, ridge_leave_one_out, ridge_path
from suora.numerics.threads import serial_blas
from suora.wording import shown

_RESOLUTION = float(np.finfo(np.float64).resolution)


class _Penalised(LinearEstimator):
    def _solve(self, passes: Passes, each_options: Sequence[Options], is_vector: bool) -> Self:
        """These classes of scikit-learn give a lone column of y a vector of slopes."""
        super()._solve(passes, each_options, is_vector)
        self.coef_ = self.coef_[0] if self.coef_.ndim == 2 and len(self.coef_) == 1 else self.coef_
        return self


class Ridge(_Penalised, linear_model.Ridge):  # type: ignore[misc]
    """Replaces `sklearn.linear_model.Ridge`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        source, is_vector = self._opened(X, y, sample_weight)
        if (alphas := np.ravel(self.alpha)).size not in (1, n_targets := _n_targets(source)):
            raise SuoraError(
                f"Number of targets and number of penalties do not correspond: {alphas.size} != {n_targets}"
            )
        self.n_iter_, self.solver_ = np.ones(n_targets, dtype=int), "cholesky"
        with self._solving(source):
            options = [checked_options(ridge=alpha, positive=self.positive) for alpha in alphas.tolist()]
            return self._solve(self._passes(source), options, is_vector)


class _Net(_Penalised):
    positive: bool

    def _solve_net(self, passes: Passes, alpha: float, l1_ratio: float, is_vector: bool) -> Self:
        arrays = cast(ArraySource, passes.source).arrays
        weight = arrays.n_rows if arrays.weights is None else float(arrays.weights.sum())
        options = Options(ridge=weight * alpha * (1 - l1_ratio), lasso=alpha * l1_ratio, positive=bool(self.positive))
        self._solve(passes, [options], is_vector)
        shape = self.coef_.shape[:-1]
        self.n_iter_, self.dual_gap_ = [1] * shape[0] if shape else 1, np.zeros(shape)[()]
        return self


class _OneNet(_Net):
    alpha: float
    l1_ratio: float

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        source, is_vector = self._opened(X, y, sample_weight)
        with self._solving(source):
            return self._solve_net(
                self._passes(source, bool(self.alpha and self.l1_ratio)),
                float(self.alpha),
                float(self.l1_ratio),
                is_vector,
            )


class ElasticNet(_OneNet, linear_model.ElasticNet):  # type: ignore[misc]
    """Replaces `sklearn.linear_model.ElasticNet`."""


class Lasso(_OneNet, linear_model.Lasso):  # type: ignore[misc]
    """Replaces `sklearn.linear_model.Lasso`."""


class _Splits:
    """The products of the training and the test rows of any splitter. One that parts the rows takes one pass."""

    def __init__(self, estimator: Any, source: ArraySource, X: Any, y: Any, params: Mapping[str, Any]) -> None:
        n, self._pairs, cv = source.arrays.n_rows, None, 5 if estimator.cv is None else estimator.cv
        if (
            isinstance(cv, int) and 2 <= cv <= n and not params
        ):  # as `KFold`, whose lists of rows cost as much as the fit
            numbers = np.repeat(np.arange(cv, dtype=np.min_scalar_type(cv)), n // cv + (np.arange(cv) < n % cv))
        else:
            given = process_routing(estimator, "fit", **params).splitter.split if params else {}
            pairs, numbers = (
                [tuple(np.arange(n)[rows] for rows in pair) for pair in check_cv(cv).split(X, y, **given)],
                np.full(n, -1),
            )
            for number, (_, test) in enumerate(pairs):
                numbers[test] = number
            is_parted = sum(len(test) for _, test in pairs) == n and numbers.min() >= 0 and len(pairs) > 1
            if not (
                is_parted
                and all(
                    np.array_equal(np.sort(train), np.flatnonzero(numbers != at)) for at, (train, _) in enumerate(pairs)
                )
            ):
                self._pairs = pairs
        self._source, design = source, ArrayDesign(bool(estimator.fit_intercept))
        self.products = FoldProducts(source, design, None if self._pairs else Folds(given=numbers))

    def each(self, response: int = 0) -> Iterator[tuple[CentredProducts, CentredProducts]]:
        if self._pairs is None:
            return self.products.each(response)
        return ((self._of(train, response), self._of(test, response)) for train, test in self._pairs)

    def _of(self, rows: Indices, response: int) -> CentredProducts:
        matrix = cast(DesignMatrix, self.products.passes.matrix)
        if matrix.kept is not None:
            rows = matrix.kept.searchsorted(rows[np.isin(rows, matrix.kept)])
        return self.products.of_rows(rows, response)


class _NetCV(_Net):
    alphas: Any
    eps: float

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        source, is_vector = self._opened(X, y, sample_weight)
        if not is_vector:
            if _n_targets(source) > 1:
                raise SuoraError(f"For multi-task outputs, use MultiTask{type(self).__name__}")
            column_or_1d(source.arrays.y, warn=True)
        ratios, penalty = np.ravel(vars(self).get("l1_ratio", 1.0)), Penalty(positive=bool(self.positive))
        with self._solving(source):
            splits = _Splits(self, source, X, y, params)
            largest = penalty.largest_lasso(splits.products.whole())
            grids = np.array([self._grid(largest, ratio) for ratio in ratios.tolist()])

            def errors(pair: tuple[CentredProducts, CentredProducts]) -> list[Floats]:
                training, test = pair
                paths = (lasso_path(training, penalty, grid, ratio) for grid, ratio in zip(grids, ratios, strict=True))
                return [test.squared_errors(training, path) / test.weight for path in paths]

            with serial_blas():
                mse = np.moveaxis(np.array(list(map(errors, splits.each()))), 0, -1)
            best = np.unravel_index(mse.mean(axis=-1).argmin(), grids.shape)
            self.alpha_, self.mse_path_ = float(grids[best]), np.squeeze(mse)
            self.alphas_ = grids if len(ratios) > 1 and self._count is not None else grids[0]
            if "l1_ratio" in vars(self):
                self.l1_ratio_ = ratios[best[0]]
            return self._solve_net(splits.products.passes, self.alpha_, float(ratios[best[0]]), True)

    @property
    def _count(self) -> int | None:
        """Of the penalties, unless they are given. Before scikit-learn 1.9 it could also be `n_alphas`."""
        if not (self.alphas is None or isinstance(self.alphas, Integral | str)):
            return None
        return int(
            next((each for each in (self.alphas, vars(self).get("n_alphas")) if isinstance(each, Integral)), 100)
        )

    def _grid(self, largest: float, l1_ratio: float) -> Floats:
        if self._count is None:
            return np.sort(_penalties(self.alphas))[::-1]
        if not l1_ratio:
            raise SuoraError("Automatic alpha grid generation is not supported for l1_ratio=0. Give alphas.")
        if largest / l1_ratio <= _RESOLUTION:
            return np.full(self._count, _RESOLUTION)
        return np.geomspace(largest / l1_ratio, largest / l1_ratio * self.eps, self._count)


class ElasticNetCV(_NetCV, linear_model.ElasticNetCV):  # type: ignore[misc]
    """Replaces `sklearn.linear_model.ElasticNetCV`."""


class LassoCV(_NetCV, linear_model.LassoCV):  # type: ignore[misc]
    """Replaces `sklearn.linear_model.LassoCV`."""


class RidgeCV(_Penalised, linear_model.RidgeCV):  # type: ignore[misc]
    """Replaces `sklearn.linear_model.RidgeCV`.

    Under a `scoring`, and for leave-one-out with more features than rows, scikit-learn's own class chooses `alpha_`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        source, is_vector = self._opened(X, y, sample_weight)
        alphas, (n, p) = _penalties(self.alphas), source.arrays.x.shape
        is_loo, is_usual = self.cv is None, self.scoring is None and (alphas > 0).all()
        with self._solving(source):
            if (
                is_usual
                and is_loo
                and not params
                and p + 1 < n
                and p <= MOST_SPARSE_TERMS
                and (passes := self._passes(source)).moments
            ):
                self._leave_one_out(passes, alphas, is_vector)
            elif is_usual and not (is_loo or self.store_cv_results or self.alpha_per_target) and sample_weight is None:
                splits = _Splits(self, source, X, y, params)
                passes = splits.products.passes
                scores = np.mean(
                    [list(map(partial(_r2_path, alphas), splits.each(at))) for at in range(_n_targets(source))],
                    axis=(0, 1),
                )
                best = int(np.nan_to_num(scores, nan=-np.inf).argmax())
                self.alpha_, self.best_score_ = alphas[best], scores[best]
            else:
                passes = self._passes(source)
                linear_model.RidgeCV.fit(self, X, y, sample_weight, **params)
            return self._solve(passes, [Options(ridge=float(alpha)) for alpha in np.ravel(self.alpha_)], is_vector)

    def _leave_one_out(self, passes: Passes, alphas: Floats, is_vector: bool) -> None:
        matrix, moments, n_targets = (
            cast(DesignMatrix, passes.matrix),
            cast(Moments, passes.moments),
            _n_targets(cast(ArraySource, passes.source)),
        )
        errors = np.zeros((n_targets, len(alphas), matrix.n_rows)) if self.store_cv_results else [None] * n_targets
        each = (MomentProducts(moments, MomentProducts.unmixed(moments), target) for target in range(n_targets))
        scores = (
            np.array(
                [ridge_leave_one_out(matrix, own, False, alphas, out) for own, out in zip(each, errors, strict=True)]
            )
            / -matrix.n_input
        )
        scores = scores if self.alpha_per_target and not is_vector else scores.mean(axis=0)
        self.alpha_, self.best_score_ = np.squeeze(alphas[scores.argmax(axis=-1)])[()], scores.max(axis=-1)
        if self.store_cv_results:
            results = np.zeros((matrix.n_input, n_targets, len(alphas)))
            results[slice(None) if matrix.kept is None else matrix.kept] = np.square(cast(Floats, errors)).transpose(
                2, 0, 1
            )
            self.cv_results_ = results[:, 0] if is_vector else results


def _r2_path(alphas: Floats, pair: tuple[CentredProducts, CentredProducts]) -> Floats:
    training, test = pair
    return 1 - test.squared_errors(training, ridge_path(training, Penalty(), alphas)) / test.centred_response_squares


def _penalties(alphas: Any) -> Floats:
    values = np.ravel(np.asarray(alphas, dtype=np.float64))
    if not len(values) or not (values >= 0).all():
        raise SuoraError(f"alphas must be >= 0, and at least one, not {shown(alphas)}.")
    return values


def _n_targets(source: ArraySource) -> int:
    return int(cast(Any, source.arrays.y).shape[1])
