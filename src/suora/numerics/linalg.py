"""Small linear algebra that serves one problem or a batch of them.

A batch has one more axis than one problem has, and that axis comes last: a vector is (k, B) and a matrix (k, k, B).
A figure of each problem, of shape (B,), then broadcasts as a number does, and every loop runs over adjacent memory.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, Self, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import norm

from suora.numerics.double_double import Double, Floats, Indices, Mask, Real, Scalar, each

Value = TypeVar("Value")
Problems: TypeAlias = Indices | int  # some problems of a batch, or one of them on its own

_LARGEST_FOR_BLAS = 4096  # entries; BLAS would share a larger product among threads, which then spin for a while
_LARGEST_SVD = 300


class Batched(ABC):
    """An object that may describe a batch of problems."""

    @abstractmethod
    def take(self, problems: Problems) -> Self:
        """The same for some of the problems."""


def take(value: Value, problems: Problems) -> Value:
    """The part of a value that belongs to some problems. An axis of length one is shared by all of them."""
    taken: Any = value
    if isinstance(value, np.ndarray):
        if isinstance(problems, int):
            taken = value.take(min(problems, value.shape[-1] - 1), axis=-1)
            taken = taken if value.ndim > 1 else taken.item()
        elif value.shape[-1] != 1:
            taken = value.take(problems, axis=-1)
    elif isinstance(value, Double):
        taken = Double(take(value.hi, problems), take(value.lo, problems))
    elif isinstance(value, Batched):
        taken = value.take(problems)
    elif isinstance(value, dict):
        taken = {key: take(part, problems) for key, part in value.items()}
    elif isinstance(value, tuple):
        taken = tuple.__new__(type(value), [take(part, problems) for part in value])
    return cast(Value, taken)


def dot(vector: Floats, other: Floats) -> Scalar:
    """The sum over the first axis of a vector times a vector or a matrix."""
    if vector.ndim == 2:
        return np.einsum("in,i...n->...n", vector, other)
    return vector.dot(other) if other.size <= _LARGEST_FOR_BLAS else np.einsum("i,i...->...", vector, other)


def matmul(left: Floats, right: Floats) -> Floats:
    """The product of two matrices."""
    if left.ndim == 2:
        return left @ right
    product = np.ascontiguousarray(problems_first(left)) @ np.ascontiguousarray(problems_first(right))
    return np.ascontiguousarray(problems_last(product))


def problems_first(matrices: Floats) -> Floats:
    """Matrices as `numpy.linalg` takes them."""
    return matrices if matrices.ndim == 2 else matrices.transpose(2, 0, 1)


def problems_last(matrices: Floats) -> Floats:
    return matrices if matrices.ndim == 2 else matrices.transpose(1, 2, 0)


def transposed(matrix: Real) -> Real:
    return each(lambda part: part.swapaxes(0, 1), matrix)


def diagonal(matrix: Floats) -> Floats:
    return matrix.diagonal() if matrix.ndim == 2 else matrix.diagonal().T


def for_each_problem(values: NDArray[Any], vector: NDArray[Any]) -> NDArray[Any]:
    """Values that all problems share, shaped to broadcast against those of the problems that `vector` belongs to."""
    return values if vector.ndim == 1 else values[..., None]


def in_any_problem(mask: Mask) -> Mask:
    """The entries of a vector that are true in at least one problem."""
    return mask if mask.ndim == 1 else cast(Mask, mask.any(axis=1))


def holds_anywhere(condition: Scalar) -> bool:
    return bool(np.count_nonzero(condition) if type(condition) is np.ndarray else condition)


def larger(first: Scalar, second: Scalar) -> Scalar:
    """`np.maximum`, which is ten times as slow as a comparison on two numbers."""
    if type(first) is np.ndarray or type(second) is np.ndarray:
        return np.maximum(first, second)
    return second if second > first else first


def total(vector: Floats) -> Scalar:
    """The sum of a vector. Like the next two functions, it spares one short vector the cost of setting up a ufunc."""
    return sum(vector.tolist()) if vector.ndim == 1 else vector.sum(axis=0)


def least(vector: Floats) -> Scalar:
    """The smallest entry that is not NaN."""
    return min([math.inf, *vector.tolist()]) if vector.ndim == 1 else np.fmin.reduce(vector, initial=np.inf)


def hypotenuse(first: Scalar, second: Scalar) -> Scalar:
    return np.hypot(first, second) if type(first) is np.ndarray else math.hypot(first, second)


def triangular_factor(vectors: Floats) -> Floats:
    """R, such that R'R holds the products of the rows of a matrix with each other."""
    return problems_last(np.asarray(np.linalg.qr(problems_first(transposed(vectors)), mode="r")))


def row_squares(matrix: Floats) -> Floats:
    """The squared length of each row."""
    squares: Floats = np.vecdot(matrix, matrix) if matrix.ndim == 2 else np.einsum("ijn,ijn->in", matrix, matrix)
    return squares


def row_lengths(matrix: Floats) -> Floats:
    """Euclidean lengths that neither overflow nor underflow."""
    largest = np.abs(matrix).max(axis=1, initial=0.0)
    return cast(Floats, largest * np.sqrt(row_squares(matrix / np.where(largest > 0, largest, 1.0)[:, None])))


def length(vector: Floats) -> float:
    """BLAS's Euclidean length, which neither overflows nor underflows."""
    return float(norm(vector, check_finite=False))


def remaining_length(whole: Scalar, part: Scalar) -> Scalar:
    """The length that is left of `whole` without a perpendicular `part`, found without squaring either."""
    return larger(whole - part, 0.0) ** 0.5 * (whole + part) ** 0.5


def spectral_norm(matrix: Floats, steps: int) -> float:
    """The 2-norm from below, by power iteration."""
    vector, estimate = matrix[row_squares(matrix).argmax()], 0.0
    for _ in range(steps if vector.any() else 0):
        image = matrix @ (vector / np.linalg.norm(vector))
        estimate = float(np.linalg.norm(image))
        vector = (image / estimate) @ matrix
    return estimate


def largest_singular_value(matrix: Floats) -> float:
    if not np.isfinite(matrix).all():
        return math.nan
    return float(np.linalg.norm(matrix, 2)) if len(matrix) <= _LARGEST_SVD else spectral_norm(matrix, steps=30)


def distinct(codes: Any, size: int) -> tuple[Indices, Indices]:
    """The codes that occur, of `size` possible ones, and each row's place among them."""
    if size > 4 * len(codes):
        return np.unique(codes, return_inverse=True)
    codes = codes.astype(np.intp, copy=False)
    is_present = np.zeros(size, dtype=bool)
    is_present[codes] = True
    return np.flatnonzero(is_present), codes if is_present.all() else (np.cumsum(is_present) - 1).take(codes)
