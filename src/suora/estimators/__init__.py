"""`suora.LinearRegression`: scikit-learn's estimator, on suora's engine."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np

from suora.data.arrays import (
    Arrays,
    ArraySource,
    FrameColumns,
    as_matrix,
    as_vector,
    columns_of_frame,
    is_sparse,
    require_rows,
)
from suora.data.columns import is_a
from suora.data.frames import is_table, table_kind
from suora.design.arrays import ArrayDesign
from suora.errors import SuoraError, missing_extra, warn
from suora.fitting.fit import Fit, build_fit
from suora.fitting.notes import solution_notes
from suora.fitting.options import Options
from suora.fitting.passes import Passes, solutions_of
from suora.numerics.double_double import Floats
from suora.numerics.precision import solve
from suora.numerics.solution import Method, Solution
from suora.numerics.solvers.minimum_norm import minimum_norm_solution, minimum_norm_solutions


class MissingScikitLearn(SuoraError, ImportError):
    """An `ImportError` too, as `from suora import LinearRegression` should raise."""


try:
    from sklearn import linear_model
    from sklearn.utils.validation import assert_all_finite, check_array, check_is_fitted, validate_data
except ImportError as error:
    raise MissingScikitLearn(missing_extra("suora.LinearRegression", "sklearn")) from error

# NaN and infinity show in the moments and in the predictions, so X needs no scan of its own.
_OF_X = {"accept_sparse": ["csr", "csc", "coo"], "ensure_all_finite": False}
_FEWEST_QUIET_DIGITS = 6  # as many as scikit-learn's own `tol` asks for


class LinearRegression(linear_model.LinearRegression):  # type: ignore[misc]
    """Least squares with the parameters, attributes and methods of `sklearn.linear_model.LinearRegression`.

    `fit_` is the `suora.Fit`, with standard errors and notes, or a list of them for a 2-D `y`. Where features
    determine each other, `coef_` is the minimum-norm solution. `copy_X`, `tol` and `n_jobs` have no effect: X is
    never changed, and the rank does not depend on a cut-off.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit every column of `y` in one pass. `sample_weight` holds precision weights."""
        self._validate_params()
        _require_unmasked(X=X, y=y, sample_weight=sample_weight)
        x, y = self._checked(X, y)
        matrix = x if isinstance(x, FrameColumns) else as_matrix("X", x)
        source = ArraySource(
            Arrays(matrix, as_matrix("y", y), _checked_weights(sample_weight, x.shape[0])), table_kind(X)
        )
        options = Options(positive=bool(self.positive))
        try:
            design, solutions, shortest = _solve(source, bool(self.fit_intercept), options)
        except SuoraError:
            self._require_finite(x[:] if isinstance(x, FrameColumns) else x)
            raise
        dtypes = [column.values.dtype for column in x.columns] if isinstance(x, FrameColumns) else [x.dtype]
        dtype = np.float32 if np.result_type(*set(dtypes)) in (np.float16, np.float32) else np.float64
        coef, first = np.array([solution.coef for solution in shortest], dtype=dtype), int(self.fit_intercept)
        if hasattr(self, "feature_names_in_") and not design.has_names:
            design = replace(design, column_names=tuple(self.feature_names_in_))
        fits = [
            build_fit(design, solution, source, solution_notes(design, solution, options)) for solution in solutions
        ]
        self.fit_: Fit | list[Fit] = fits[0] if y.ndim == 1 else fits
        coef = coef[0] if y.ndim == 1 else coef
        self.coef_ = np.ascontiguousarray(coef[..., first:])
        self.intercept_ = coef.T[0] if first else 0.0
        self.rank_ = fits[0].rank - first
        if (digits := min(fit.digits for fit in fits)) < _FEWEST_QUIET_DIGITS:
            warn(f"Only {int(digits)} digits of coef_ can be vouched for, as the features are close to collinear.")
        return self

    def predict(self, X: Any) -> Any:
        """`X @ coef_.T + intercept_`."""
        check_is_fitted(self)
        _require_unmasked(X=X)
        x = validate_data(self, X, reset=False, **_OF_X)
        with np.errstate(invalid="ignore", over="ignore"):
            predicted = x @ self.coef_.T
            if not np.isfinite(predicted.sum()):
                self._require_finite(x)
        return predicted + self.intercept_

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², as scikit-learn defines it."""
        _require_unmasked(y=y, sample_weight=sample_weight)
        return cast(float, super().score(X, y, sample_weight))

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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _checked(self, X: Any, y: Any) -> tuple[Any, Any]:
        """X and y after scikit-learn's checks. A frame of plain numbers keeps its columns where they are."""
        columns = _plain_columns(X) if is_table(X) else None
        if columns is None:
            x, y = validate_data(self, X, y, multi_output=True, y_numeric=True, **_OF_X)
        else:
            x, y = columns, validate_data(self, y=y, multi_output=True, y_numeric=True)
            validate_data(self, X, y, skip_check_array=True)
            require_rows("y", y.shape[0], columns.n_rows)
        return x, y.toarray() if is_sparse(y) else y.astype(np.float64) if y.dtype.kind in "US" else y

    def _require_finite(self, x: Any) -> None:
        assert_all_finite(x, estimator_name=type(self).__name__, input_name="X")


def _require_unmasked(**arrays: Any) -> None:
    """scikit-learn's checks would take the values behind a mask."""
    for label, values in arrays.items():
        if isinstance(values, np.ma.MaskedArray):
            as_matrix(label, values)


def _plain_columns(table: Any) -> FrameColumns | None:
    with suppress(SuoraError):
        columns = columns_of_frame("X", table)
        is_plain = columns.shape == table.shape and not any(column.ticks_per_day for column in columns.columns)
        if (
            is_plain
            and min(columns.shape)
            and columns.names
            == tuple(table.column_names if is_a(table, "pyarrow", "Table", "RecordBatch") else table.columns)
        ):
            return columns
    return None


def _checked_weights(sample_weight: Any, n_rows: int) -> Floats | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    return as_vector("sample_weight", check_array(sample_weight, ensure_2d=False, input_name="sample_weight"), n_rows)


@np.errstate(all="ignore")
def _solve(
    source: ArraySource, intercept: bool, options: Options
) -> tuple[ArrayDesign, list[Solution], list[Solution]]:
    """The design, the solution for each target, and the same with the minimum norm where terms are aliased."""
    passes = Passes(source, ArrayDesign(intercept))
    design = cast(ArrayDesign, passes.design)
    if passes.moments is None or options.positive:
        solutions = solutions_of(passes, options)
        return design, solutions, solutions
    equations = solve(passes.moments, passes)
    solutions = shortest = list(map(equations.solution, range(len(equations.errors))))
    if solutions[0].relations:
        shortest = [minimum_norm_solution(equations, solution) for solution in solutions]
        if not (all(solution.digits for solution in shortest) or is_sparse(source.arrays.x)):
            shortest = minimum_norm_solutions(passes.whole_matrix(), 0, False)
    return design, solutions, shortest
