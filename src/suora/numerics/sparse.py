"""Sparse matrices with exact entries, for changes of basis, and their LU decomposition."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from heapq import heapify, heappop, heappush
from operator import add, mul, truediv
from typing import Any, Self, TypeAlias, overload

import numpy as np

from suora.numerics.double_double import Double, Floats, Indices, Real, Scalar, allocated, each, rounded, segment_sums
from suora.numerics.linalg import Batched, Problems, take

_LARGEST_DENSE = 128 * 128
_PIVOT_TOLERANCE = 8  # a term's own basis column is preferred unless another is this much larger: it keeps sparsity


@dataclass(frozen=True, eq=False)
class BatchedNumber:
    """A number that has its own value in each problem of a batch, for algebra that is written for fractions.

    The values are worked out in double-double. Whether two such numbers are equal, and so which entries of a matrix
    cancel, is decided exactly on `generic`: the value in a made-up problem, near the real ones, without coincidences.
    """

    generic: Fraction
    values: Real

    def __bool__(self) -> bool:
        return bool(self.generic)

    def __float__(self) -> float:
        return float(self.generic)

    def __eq__(self, other: object) -> bool:
        return self.generic == (other.generic if isinstance(other, BatchedNumber) else other)

    def __neg__(self) -> "BatchedNumber":
        return BatchedNumber(-self.generic, -self.values)

    def __add__(self, other: "Exact") -> "BatchedNumber":
        return self._apply(add, other)

    __radd__ = __add__

    def __sub__(self, other: "Exact") -> "BatchedNumber":
        return self + -other

    def __rsub__(self, other: "Exact") -> "BatchedNumber":
        return -self + other

    def __mul__(self, other: "Exact") -> "BatchedNumber":
        return self if other == 1 else self._apply(mul, other)

    __rmul__ = __mul__

    def __truediv__(self, other: "Exact") -> "BatchedNumber":
        return self._apply(truediv, other)

    def __rtruediv__(self, other: "Exact") -> "BatchedNumber":
        return _batched(other) / self

    def _apply(self, operator: Callable[[Any, Any], Any], other: "Exact") -> "BatchedNumber":
        second = _batched(other)
        return BatchedNumber(operator(self.generic, second.generic), operator(Double.of(self.values), second.values))


Exact: TypeAlias = Fraction | int | BatchedNumber
Combination: TypeAlias = Mapping[int, Exact]


def _batched(number: Exact) -> BatchedNumber:
    return (
        number if isinstance(number, BatchedNumber) else BatchedNumber(Fraction(number), Double.of_fractions([number]))
    )


def exact_number(value: Scalar, label: int = 0) -> Fraction | BatchedNumber:
    """A float without further rounding, or one for each problem. Unrelated numbers of a batch need different labels."""
    if not isinstance(value, np.ndarray):
        return Fraction(value)
    middle = float(np.nan_to_num(value[len(value) // 2], posinf=0.0, neginf=0.0))
    return BatchedNumber(Fraction(middle + 1e-6 * math.sin(1.0 + label) * (abs(middle) or 1.0)), value)


@dataclass(frozen=True, eq=False)
class SparseMatrix(Batched):
    """Entries in any order, in double-double. A product has the precision of the matrix on its right."""

    shape: tuple[int, int]
    rows: Indices
    columns: Indices
    values: Double

    @classmethod
    def of_rows(cls, rows: Sequence[Combination], width: int, batch: tuple[int, ...] = ()) -> "SparseMatrix":
        """`batch` is the shape of the axis of problems, if there is one."""
        entries: list[Any] = [value for row in rows for value in row.values()]
        if batch:
            values = allocated((len(entries), *batch), exact=True)
            for place, entry in enumerate(entries):
                values[place] = _batched(entry).values
        else:
            values = Double.of_fractions(entries)
        return cls(
            (len(rows), width),
            np.array([index for index, row in enumerate(rows) for _ in row], dtype=np.intp),
            np.array([column for row in rows for column in row], dtype=np.intp),
            values,
        )

    def take(self, problems: Problems) -> Self:
        return replace(self, values=take(self.values, problems))

    @property
    def T(self) -> "SparseMatrix":
        return SparseMatrix(self.shape[::-1], self.columns, self.rows, self.values)

    def __abs__(self) -> "SparseMatrix":
        return SparseMatrix(self.shape, self.rows, self.columns, Double.of(np.abs(self.values.hi)))

    def dense(self) -> Floats:
        matrix = np.zeros(self.shape)
        matrix[self.rows, self.columns] = self.values.hi
        return matrix

    def exact_rows(self, size: int | None = None) -> list[Combination]:
        """The reverse of `of_rows`; of the leading square, if its `size` is given."""
        rows: list[dict[int, Fraction | int]] = [{} for _ in range(self.shape[0] if size is None else size)]
        parts = (self.rows, self.columns, self.values.hi, self.values.lo)
        for row, column, hi, lo in zip(*(part.tolist() for part in parts), strict=True):
            if hi and (size is None or max(row, column) < size):
                rows[row][column] = 1 if (hi, lo) == (1, 0) else Fraction(hi) + Fraction(lo)
        return list(rows)

    @classmethod
    def of_dense(cls, matrix: Real) -> "SparseMatrix":
        rows, columns = np.nonzero(rounded(matrix))
        return cls(matrix.shape, rows, columns, Double.of(matrix[rows, columns]))

    def extended(self) -> Double:
        """`dense` in double-double."""
        matrix = Double.of(np.zeros(self.shape))
        matrix[self.rows, self.columns] = self.values
        return matrix

    @cached_property
    def _plain(self) -> Any:
        if self.shape[0] * self.shape[1] <= _LARGEST_DENSE:
            return self.dense()
        from scipy.sparse import csr_array

        return csr_array((self.values.hi, (self.rows, self.columns)), shape=self.shape)

    @overload
    def __matmul__(self, other: Floats) -> Floats: ...
    @overload
    def __matmul__(self, other: Double) -> Double: ...
    def __matmul__(self, other: Real) -> Real:
        is_exact, values = isinstance(other, Double), self.values
        if values.ndim == 1 and not is_exact:
            return self._plain @ other
        product = each(lambda part: np.zeros((self.shape[0], *part.shape[1:])), other)
        is_one = ((values.hi == 1) & (values.lo == 0)).all(axis=tuple(range(1, values.ndim)))
        is_copied = is_one & (np.bincount(self.rows, minlength=self.shape[0])[self.rows] == 1)
        product[self.rows[is_copied]] = other[self.columns[is_copied]]
        mixed = np.flatnonzero(~is_copied)
        if not is_exact:
            for entry in mixed.tolist():
                product[self.rows[entry]] += values.hi[entry] * other[self.columns[entry]]
        elif mixed.size:
            mixed = mixed[np.argsort(self.rows[mixed], kind="stable")]
            rows, starts = np.unique(self.rows[mixed], return_index=True)
            weights = values[mixed] if other.ndim == values.ndim else values[mixed, None]
            product[rows] = segment_sums(other[self.columns[mixed]] * weights, starts)
        return product


class ExactLU:
    """Gaussian elimination on sparse columns, one at a time, in exact arithmetic.

    With X the columns that were added and Z the `reduced` ones, Z = X `from_original` and X = Z `to_original`.
    """

    def __init__(self, norms: Sequence[float]) -> None:
        """`norms` are the sizes of the vectors that the columns combine, for threshold pivoting."""
        self.reduced: list[dict[int, Exact]] = []
        self.from_original: list[Combination] = []
        self.to_original: list[Combination] = []
        self._norms = norms
        self._owners: dict[int, int] = {}  # each pivot, and the column that has it

    def add(self, original: Combination, with_pivot: bool = True) -> None:
        """Without a pivot, a column is taken out of no later one."""
        column = {index: weight for index, weight in original.items() if weight}
        from_original: dict[int, Exact] = {len(self.reduced): 1}
        to_original = dict(from_original)
        # Earliest owner first: a column holds no pivot of an earlier one, so none comes back.
        pivots = [(self._owners[index], index) for index in column if index in self._owners]
        heapify(pivots)
        while pivots:
            owner, pivot = heappop(pivots)
            if pivot not in column:
                continue
            earlier = self.reduced[owner]
            weight = earlier[pivot]
            multiple = column[pivot] * (weight if weight in (1, -1) else Fraction(1) / weight)
            for index in earlier:
                if index not in column and index in self._owners:
                    heappush(pivots, (self._owners[index], index))
            _subtract(column, multiple, earlier)
            _subtract(from_original, multiple, self.from_original[owner])
            to_original[owner] = multiple
        if with_pivot:
            self._choose_pivot(column)
        self.reduced.append(column)
        self.from_original.append(from_original)
        self.to_original.append(to_original)

    def _choose_pivot(self, column: Combination) -> None:
        sizes = {index: abs(float(weight)) * self._norms[index] for index, weight in column.items()}
        if enough := max(sizes.values(), default=0.0) / _PIVOT_TOLERANCE:
            self._owners[max(index for index, size in sizes.items() if size >= enough)] = len(self.reduced)


def _subtract(column: dict[int, Exact], multiple: Exact, other: Combination) -> None:
    for index, weight in other.items():
        part = multiple if weight == 1 else multiple * weight
        if index not in column:
            column[index] = -part
        elif column[index] == part:
            del column[index]
        else:
            column[index] -= part


def composed(combination: Combination, columns: Sequence[Combination]) -> Combination:
    """A combination of some columns, as one of what those are made of."""
    total: dict[int, Exact] = {}
    for place, outer in combination.items():
        for inner, weight in columns[place].items():
            total[inner] = total.get(inner, 0) + outer * weight
    return total
