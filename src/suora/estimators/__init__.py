"""`suora.LinearRegression`: scikit-learn's estimator, on suora's engine."""

from contextlib import suppress
from copy import copy, deepcopy
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np

from suora.data.arrays import ArraySource, is_sparse
from suora.estimators.base import LinearEstimator
from suora.fitting.fit import Fit
from suora.fitting.options import Options
from suora.fitting.passes import MOST_SPARSE_TERMS
from suora.numerics.double_double import Floats
from suora.numerics.solution import Method
from suora.numerics.solvers.iterative import NotConverged, shortest_by_restarts

# isort: split
from sklearn import linear_model

_MANY_FEATURES, _USUAL_STEPS = 1000, 50
_COST_OF_STEP = 300  # for each stored value, over that of a factor for each cubed column, allowing for several runs
_ITERATED_DIGITS = 9  # these count from a hundredth of the typical slope, which is usually below its standard error


class LinearRegression(LinearEstimator, linear_model.LinearRegression):  # type: ignore[misc]
    """Least squares with the parameters, attributes and methods of `sklearn.linear_model.LinearRegression`.

    `fit_` is the `suora.Fit`, with standard errors and notes, or a list of them for a 2-D `y`. Where features
    determine each other, `coef_` is the minimum-norm solution. `copy_X`, `tol` and `n_jobs` have no effect: X is
    never changed, and the rank does not depend on a cut-off.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit every column of `y` in one pass. `sample_weight` holds precision weights."""
        source, is_vector = self._opened(X, y, sample_weight)
        for name in "fit_", "rank_", "_whole_fit":
            self.__dict__.pop(name, None)
        with self._solving(source):
            if (each_coef := self._iterated(source)) is None:
                return self._by_moments(source, is_vector)
        self._whole_fit = partial(copy(self)._by_moments, deepcopy(source), is_vector)
        return self._set_coef(source.arrays.x, each_coef, is_vector)

    def _by_moments(self, source: ArraySource, is_vector: bool) -> Self:
        with self._solving(source):
            return self._solve(self._passes(source), [Options(positive=bool(self.positive))], is_vector)

    def _iterated(self, source: ArraySource) -> list[Floats] | None:
        """The coefficients alone, where X is so sparse that steps on it cost less than a factor of its moments."""
        (n, p), n_targets = source.arrays.x.shape, cast(Any, source.arrays.y).shape[1]
        if self.positive or not is_sparse(source.arrays.x):
            return None
        most = p**3 // (_COST_OF_STEP * (source.arrays.x.nnz + 2 * n) * n_targets)
        if most < _USUAL_STEPS or not _MANY_FEATURES <= p <= min(n // 2, MOST_SPARSE_TERMS):
            return None
        if not (passes := self._passes(source, tries_rows=True)).are_moments_put_off:
            return None
        matrix, x = passes.whole_matrix(), source.arrays.x.tocsr()
        is_whole = np.bincount(x.indices[x.data != np.rint(x.data)], minlength=p) == 0
        with suppress(NotConverged):
            found = [shortest_by_restarts(matrix, target, most, is_whole) for target in range(n_targets)]
            if min(solution.digits for solution in found) >= _ITERATED_DIGITS:
                return [solution.coef for solution in found]
        return None

    @cached_property
    def fit_(self) -> Fit | list[Fit]:  # type: ignore[override]
        """Where `coef_` came by iteration, this is worked out when first read, from a copy of the rows."""
        fits = self._whole_fit().fit_
        del self._whole_fit
        return fits

    def __getstate__(self) -> Any:
        """A pickle never holds the rows."""
        if "_whole_fit" in vars(self):
            _ = self.fit_
        return super().__getstate__()

    @cached_property
    def rank_(self) -> int:
        """Of X, centred if there is an intercept."""
        fit = self.fit_[0] if isinstance(self.fit_, list) else self.fit_
        return int(fit.rank - fit.design.has_intercept)

    @property
    def singular_(self) -> Floats:
        """The singular values of X, centred if there is an intercept. They are worked out when asked for."""
        fit = self.fit_[0] if isinstance(self.fit_, list) else self.fit_
        factor, first = fit.solution.spectrum, int(fit.design.has_intercept)
        if fit.solution.method is not Method.POSITIVE and fit.solution.r is not None:
            factor = fit.solution.written_factor()[first:, first:]
        if factor is None:
            raise AttributeError(f"The {fit.method} route does not give singular_.")
        size = min(fit.solution.counts.n_rows + fit.solution.counts.n_weightless, self.n_features_in_)
        values = np.linalg.svd(factor, compute_uv=False)[:size]
        return np.pad(values, (0, size - len(values))).astype(self.coef_.dtype)
