"""`suora.LinearRegression`: scikit-learn's estimator, on suora's engine."""

from typing import Any, Self

import numpy as np

from suora.estimators.base import LinearEstimator
from suora.fitting.options import Options
from suora.numerics.double_double import Floats
from suora.numerics.solution import Method

# isort: split
from sklearn import linear_model


class LinearRegression(LinearEstimator, linear_model.LinearRegression):  # type: ignore[misc]
    """Least squares with the parameters, attributes and methods of `sklearn.linear_model.LinearRegression`.

    `fit_` is the `suora.Fit`, with standard errors and notes, or a list of them for a 2-D `y`. Where features
    determine each other, `coef_` is the minimum-norm solution. `copy_X`, `tol` and `n_jobs` have no effect: X is
    never changed, and the rank does not depend on a cut-off.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit every column of `y` in one pass. `sample_weight` holds precision weights."""
        source, is_vector = self._opened(X, y, sample_weight)
        with self._solving(source):
            self._solve(self._passes(source), [Options(positive=bool(self.positive))], is_vector)
        self.rank_ = (self.fit_[0] if isinstance(self.fit_, list) else self.fit_).rank - int(self.fit_intercept)
        return self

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
