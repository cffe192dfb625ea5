"""What the estimators share: scikit-learn's checks and attributes, around suora's engine."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import cycle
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
from suora.numerics.solution import Solution
from suora.numerics.solvers.minimum_norm import minimum_norm_solution, minimum_norm_solutions


class MissingScikitLearn(SuoraError, ImportError):
    """An `ImportError` too, as `from suora import LinearRegression` should raise."""


try:
    from sklearn.utils.validation import assert_all_finite, check_array, check_is_fitted, validate_data
except ImportError as error:
    raise MissingScikitLearn(missing_extra("suora.LinearRegression, like the other estimators,", "sklearn")) from error

# NaN and infinity show in the moments and in the predictions, so X needs no scan of its own.
_OF_X = {"accept_sparse": ["csr", "csc", "coo"], "ensure_all_finite": False}
_FEWEST_QUIET_DIGITS = 6  # as many as scikit-learn's own `tol` asks for


class LinearEstimator:
    """It comes before one of scikit-learn's classes, which gives the parameters."""

    fit_intercept: bool
    _validate_params: Callable[[], None]
    feature_names_in_: Any

    def _opened(self, X: Any, y: Any, sample_weight: Any) -> tuple[ArraySource, bool]:
        """The rows after scikit-learn's checks, and whether y is a vector."""
        self._validate_params()
        _require_unmasked(X=X, y=y, sample_weight=sample_weight)
        x, y = self._checked(X, y)
        matrix = x if isinstance(x, FrameColumns) else as_matrix("X", x)
        arrays = Arrays(matrix, as_matrix("y", y), _checked_weights(sample_weight, x.shape[0]))
        return ArraySource(arrays, table_kind(X)), y.ndim == 1

    @contextmanager
    def _solving(self, source: ArraySource) -> Iterator[None]:
        """A value that is not finite gets scikit-learn's own error."""
        try:
            with np.errstate(all="ignore"):
                yield
        except SuoraError:
            x = source.arrays.x
            self._require_finite(x[:] if isinstance(x, FrameColumns) else x)
            raise

    def _passes(self, source: ArraySource, tries_rows: bool = False) -> Passes:
        return Passes(source, ArrayDesign(bool(self.fit_intercept)), tries_rows=tries_rows)

    def _solve(self, passes: Passes, each_options: Sequence[Options], is_vector: bool) -> Self:
        """Fit each target, under its own options or all under one, and set the attributes."""
        found = {options: _solutions(passes, options) for options in set(each_options)}
        x, design, fits, shortest = cast(ArraySource, passes.source).arrays.x, cast(ArrayDesign, passes.design), [], []
        if hasattr(self, "feature_names_in_") and not design.has_names:
            design = replace(design, column_names=tuple(self.feature_names_in_))
        for target, options in zip(range(len(found[each_options[0]])), cycle(each_options)):
            solution, least = found[options][target]
            fits.append(
                build_fit(design, solution, passes.source, solution_notes(design, solution, options), options=options)
            )
            shortest.append(least.coef)
        self.fit_: Fit | list[Fit] = fits[0] if is_vector else fits
        if (digits := min(fit.digits for fit in fits)) < _FEWEST_QUIET_DIGITS:
            warn(f"Only {int(digits)} digits of coef_ can be vouched for, as the features are close to collinear.")
        return self._set_coef(x, shortest, is_vector)

    def _set_coef(self, x: Any, each_coef: Sequence[Floats], is_vector: bool) -> Self:
        dtypes = [column.values.dtype for column in x.columns] if isinstance(x, FrameColumns) else [x.dtype]
        dtype = np.float32 if np.result_type(*set(dtypes)) in (np.float16, np.float32) else np.float64
        coef, first = np.array(each_coef[0] if is_vector else each_coef, dtype=dtype), int(self.fit_intercept)
        self.coef_ = np.ascontiguousarray(coef[..., first:])
        self.intercept_ = coef.T[0] if first else 0.0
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
        return cast(float, super().score(X, y, sample_weight))  # type: ignore[misc]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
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


def _solutions(passes: Passes, options: Options) -> list[tuple[Solution, Solution]]:
    """The solution for each target, and the same with the minimum norm where terms are aliased."""
    if passes.moments is None or options.penalty_keywords:
        return [(solution, solution) for solution in solutions_of(passes, options)]
    equations = solve(passes.moments, passes)
    solutions = shortest = list(map(equations.solution, range(len(equations.errors))))
    if solutions[0].relations:
        shortest = [minimum_norm_solution(equations, solution) for solution in solutions]
        if not (all(solution.digits for solution in shortest) or is_sparse(cast(ArraySource, passes.source).arrays.x)):
            shortest = minimum_norm_solutions(passes.whole_matrix())
    return list(zip(solutions, shortest, strict=True))
