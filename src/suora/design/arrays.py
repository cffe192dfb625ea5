"""The design of a fit on arrays: each column of X is a term."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from suora.data.arrays import Arrays, FrameColumns, as_matrix, is_sparse
from suora.data.batch import NO_ROLES, Roles
from suora.data.columns import is_a, is_on_device, to_host
from suora.data.devices import device_matrix
from suora.data.opening import open_arrays, open_dask_arrays
from suora.data.source import Source, is_dask
from suora.design.array_matrix import ArrayMatrix, DeviceMatrix
from suora.design.design import Design, ModelColumn, beside_intercept, check_weights
from suora.errors import SuoraError
from suora.formula.tree import Name, Term
from suora.numerics.basis import NO_SHIFTS, ChangeOfBasis, ShiftedColumns, Shifts
from suora.numerics.design_matrix import DesignMatrix
from suora.numerics.double_double import Floats, Indices, Real
from suora.numerics.sparse import Combination, SparseMatrix
from suora.wording import INTERCEPT


@dataclass(eq=False)
class ArrayDesign(Design):
    """The basis is the constant, then the shifted columns of X, then those of y."""

    intercept: bool
    shifts: Shifts = NO_SHIFTS
    n_predictors: int = 0
    column_names: tuple[str, ...] | None = None  # if X was a data frame
    dates: tuple[str, ...] = ()

    @property
    def response(self) -> str:
        return "y"

    @property
    def has_intercept(self) -> bool:
        return self.intercept

    @property
    def has_names(self) -> bool:  # type: ignore[override]
        return self.column_names is not None

    @cached_property
    def numeric_columns(self) -> tuple[str, ...]:
        return self.column_names or tuple(f"x{index}" for index in range(self.n_predictors))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return (INTERCEPT, *map(beside_intercept, self.numeric_columns)) if self.intercept else self.numeric_columns

    @property
    def n_columns(self) -> int:
        return self.n_predictors + self.intercept

    @cached_property
    def columns(self) -> tuple[ModelColumn, ...]:
        return tuple(ModelColumn(name, place - self.intercept) for place, name in enumerate(self.names))

    @cached_property
    def terms(self) -> dict[str, list[int]]:
        return {name: [place] for place, name in enumerate(self.numeric_columns, int(self.intercept))}

    @cached_property
    def variables(self) -> dict[str, Term]:
        return {name: (Name(name),) for name in self.numeric_columns}

    @property
    def n_dense(self) -> int:
        return len(self.shifts.centres) + 1

    def change_of_basis(self, norms: Floats, unused: Collection[int] = ()) -> ChangeOfBasis:
        shifts, p = self.shifts, self.n_predictors
        if self.intercept:
            return ShiftedColumns(shifts, len(shifts.centres) - p)
        offsets = enumerate(shifts.offsets.tolist(), 1)
        columns: list[Combination] = [{0: Fraction(offset), place: 1} for place, offset in offsets]
        return ChangeOfBasis.of_columns(columns[:p], columns[p:], shifts.units, norms, unused)

    def in_terms_of(self, old: Self) -> SparseMatrix:
        changes = self.shifts.in_terms_of(old.shifts)
        rows: list[Combination] = [{place: slope, 0: offset} for place, (slope, offset) in enumerate(changes, 1)]
        return SparseMatrix.of_rows([{0: 1}, *rows], len(rows) + 1)

    def learn(self, arrays: Arrays, is_screened: bool = True) -> DesignMatrix:
        x, names = arrays.x, None
        dates: tuple[str, ...] = ()
        if not (self.intercept or x.shape[1]):
            raise SuoraError("X has no columns and there is no intercept, so there is nothing to fit. Add a column.")
        if isinstance(x, FrameColumns):
            names = x.names
            dates = tuple(name for name, column in zip(names, x.columns, strict=True) if column.ticks_per_day)
        matrix = _matrix_of(arrays)
        return matrix.use(ArrayDesign(self.intercept, matrix.sampled_shifts(), x.shape[1], names, dates))

    def matrix(self, arrays: Arrays, with_response: bool = True) -> DesignMatrix:
        return _matrix_of(arrays).use(self)

    def unlearned(self) -> Design:
        return ArrayDesign(self.intercept)

    def apart_from_weights(self, arrays: Arrays) -> tuple[Arrays, Real | None]:
        if arrays.weights is not None:
            check_weights("weights", to_host(arrays.weights), arrays.locate, False)
        return arrays._replace(weights=None), arrays.weights

    def open(
        self, data: Any, y: Any = None, roles: Roles = NO_ROLES, with_response: bool = True, verbatim: bool = False
    ) -> Source:
        if with_response and y is None:
            raise SuoraError("This fit was made on arrays, so give both X and y.")
        if is_dask(data):
            return open_dask_arrays(partial(self.open, with_response=with_response), data, y, roles)
        source = open_arrays(self._as_rows(data), y, roles, self.column_names)
        if (width := next(source.batches()).x.shape[1]) != self.n_predictors:
            raise SuoraError(f"X has {width} columns, but the fit has {self.n_predictors}. Give the same columns.")
        return source

    def _as_rows(self, x: Any) -> Any:
        """A vector is one row where the fit has several predictors. If both have names, it goes by those."""
        if self.column_names and is_a(x, "pandas", "Series") and _is_labelled_row(x, self.column_names):
            return {str(name): [value] for name, value in x.items()}
        if self.n_predictors > 1 and (isinstance(x, list | tuple) or (hasattr(x, "ndim") and x.ndim == 1)):
            matrix = device_matrix("X", x) if is_on_device(x) else as_matrix("X", x)
            return matrix.T if matrix.shape == (self.n_predictors, 1) else matrix
        return x

    def batch_of(self, numbers: Mapping[str, Floats], codes: Mapping[str, Any]) -> Arrays:
        return Arrays(np.column_stack(list(numbers.values())), None)

    def predictor_values(self, batch: Arrays, matrix: DesignMatrix) -> tuple[dict[str, Floats], dict[str, Indices]]:
        """Read back from the basis, which is the same however X is stored."""
        p = self.n_predictors
        maps = np.eye(p, self.n_basis, 1) * self.shifts.units[:p, None]
        maps[:, 0] = self.shifts.centres[:p]
        return dict(zip(self.numeric_columns, matrix.combined(maps), strict=True)), {}

    def centres_of_slopes(self) -> Floats:
        return self.shifts.centres[: self.n_predictors]

    def saved(self) -> dict[str, Any]:
        return {
            "kind": "arrays",
            "n_predictors": self.n_predictors,
            "intercept": self.intercept,
            "columns": self.column_names,
        }


def _is_labelled_row(series: Any, names: tuple[str, ...]) -> bool:
    """Beside one predictor, a series is its column unless it is labelled with that predictor's name."""
    if series.index.inferred_type == "string":
        return len(names) > 1 or names[0] in series.index
    return len(series) == len(names) > 1 and {*names} == {*map(str, series.index)}


def _matrix_of(arrays: Arrays) -> ArrayMatrix:
    if isinstance(arrays.x, (np.ndarray, FrameColumns)):
        return ArrayMatrix(arrays)
    if not is_sparse(arrays.x):
        return DeviceMatrix(arrays)
    from suora.design.sparse_matrix import SparseArrayMatrix

    return SparseArrayMatrix(arrays)
