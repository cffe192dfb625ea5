"""The design matrix of a SciPy sparse X, whose kernels take time that grows with the stored values.

Only columns that are mostly filled are shifted, so the rest stay sparse.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from scipy.sparse import csr_array

from suora.data.arrays import Arrays
from suora.design.array_matrix import ArrayMatrix, shifted_block
from suora.numerics.basis import ChangeOfBasis, Shifts, is_whole, sample_span, shift_into
from suora.numerics.blocks import Block, products
from suora.numerics.design_matrix import inexact_repeats
from suora.numerics.double_double import (
    ROUNDOFF,
    Double,
    Floats,
    Indices,
    Mask,
    Real,
    allocated,
    each,
    segment_sums,
    split_by_norms,
    sum_of_squares,
)
from suora.numerics.moments import cholesky_error
from suora.numerics.threads import Sums

_LONGEST_SHORT_ROW = 64
_SAMPLED_VALUES = 2048

_WIDEST_DENSE = 24  # columns; up to here, and from this share of filled cells on, dense blocks are the faster
_DENSE_SHARE = 0.1
_ORDINARY = 2.0**100  # values beyond this, or its inverse, may need a unit
_LONGEST_BLOCK, _LONGEST_SPLIT_BLOCK = 1 << 17, 1 << 16
_TYPICAL_FILL = 4  # values that a row stores


@dataclass(slots=True)
class SparseBlock(Block):
    """`values` is one vector: the constant and the responses, a column after another, then the stored predictors.

    Whatever treats each value alone is therefore done as for a dense block.
    """

    pattern: Any = None  # a CSR matrix with sorted indices, and one row for each observation
    n_others: int = 2

    @property
    def _width(self) -> int:
        return int(self.pattern.shape[1]) + self.n_others

    @property
    def _places(self) -> list[int]:
        """Those of the constant and the responses in the basis."""
        return [0, *range(self.pattern.shape[1] + 1, self._width)]

    def _others(self) -> Real:
        n_rows = self.pattern.shape[0]
        return each(lambda part: part[: self.n_others * n_rows].reshape(-1, n_rows), self.values)

    def _stored(self) -> Real:
        return self.values[self.n_others * self.pattern.shape[0] :]

    def _predictors(self) -> Any:
        return csr_array((self._stored(), self.pattern.indices, self.pattern.indptr), shape=self.pattern.shape)

    def scale_rows(self, factors: Real) -> None:
        lengths = np.diff(self.pattern.indptr)
        self.values *= each(lambda part: np.concatenate((*[part] * self.n_others, np.repeat(part, lengths))), factors)

    def column(self, place: int) -> Real:
        return self._others()[self._places.index(place)]

    def at(self, rows: slice) -> Block:
        pattern = self._predictors()[rows]
        return SparseBlock(np.append(self._others()[:, rows], pattern.data), pattern=pattern, n_others=self.n_others)

    def dense(self) -> Floats:
        others = self._others()
        return np.concatenate((others[:1], self._predictors().toarray().T, others[1:]))

    def working_columns(self, change: ChangeOfBasis) -> tuple[Floats, Any, Floats]:
        others, predictors = self._others(), self._predictors()
        if change.has_intercept:
            return others[0], predictors, others[1:].T
        # There is no intercept to take up the shifts, so they are put back.
        offsets, p = change.from_products(np.eye(1, self._width)[0]), change.n_terms
        predictors = predictors + csr_array(others[0][:, None]) @ csr_array(offsets[None, :p])
        return others[0], predictors, others[1:].T + np.outer(others[0], offsets[p:-1])

    def combine(self, maps: Real) -> Real:
        slopes = maps[:, 1 : self.pattern.shape[1] + 1]
        if not isinstance(maps, Double):
            return maps[:, self._places] @ self._others() + (self._predictors() @ slopes.T).T
        combined = Block(self._others()).combine(maps[:, self._places])
        if len(rows := np.flatnonzero(np.diff(self.pattern.indptr))):
            products = slopes.T[self.pattern.indices] * self._stored()[:, None]
            combined[:, rows] += segment_sums(products, self.pattern.indptr[rows]).T
        return combined

    def products_with(self, rows: Real) -> Floats:
        dense = products(rows, self._others())
        return np.hstack((dense[:, :1], rows @ self._predictors(), dense[:, 1:]))

    def squares(self) -> Floats:
        others = sum_of_squares(self._others())
        return np.insert(others, 1, np.bincount(self.pattern.indices, self._stored() ** 2, self.pattern.shape[1]))

    def gram(self, other: Self | None = None, has_ones: bool = False) -> Floats:
        inner, x = slice(1, self.pattern.shape[1] + 1), self._predictors()
        if other is None:
            gram, border = _upper_products(x, self._width), self.products_with(self._others())
            gram[inner, inner] += np.triu(gram[inner, inner], 1).T
        else:
            gram, border = np.zeros((self._width,) * 2), other.products_with(self._others())
            border += self.products_with(other._others())
            gram[inner, inner] = crossed = (x.T @ other._predictors()).toarray()
            gram[inner, inner] += crossed.T
        gram[self._places], gram[:, self._places] = border, border.T
        return gram

    def split(self, count: int) -> tuple[list[Self], Self]:
        norms, n_rows = np.sqrt(self.rounded().squares()), self.pattern.shape[0]
        of_values = np.append(np.repeat(norms[self._places], n_rows), norms[1:][self.pattern.indices])
        slices, rest = split_by_norms(self.values, of_values, n_rows, count)
        return list(map(self.like, slices)), self.like(rest)

    def error_growth(self) -> Floats:
        """Each column's error in roundoffs. Varied values err like a random walk; a repeated one piles up."""
        runs = np.bincount(self.pattern.indices, minlength=self.pattern.shape[1])
        piled, walked = runs / 3, np.sqrt(runs)
        inner = piled if _repeats_inexact_values(self._stored()) else walked
        run = self.device.longest_run(self.n_others, self.pattern.shape[0])
        others = [
            max(piled.max(), run / 3) if _repeats_inexact_values(other) else max(inner.max(), math.sqrt(run))
            for other in self._others()
        ]
        return np.insert(others, 1, inner)


def _upper_products(x: Any, size: int) -> Floats:
    """The upper triangle of XᵀX, at the predictors' places in the basis.

    Rows that store equally many values are multiplied out together, four times as fast as by SciPy's product.
    """
    products, lengths = np.zeros((size, size)), np.diff(x.indptr)
    flat = products.ravel()[size + 1 :]
    for length in np.flatnonzero(np.bincount(lengths)[: _LONGEST_SHORT_ROW + 1]).tolist():
        stored = x.indptr[:-1][lengths == length] + np.arange(length)[:, None]
        columns, values = x.indices[stored].astype(np.intp), x.data[stored]
        for first in range(length):
            places = columns[first] * size + columns[first:]
            np.add.at(flat, places.ravel(), (values[first] * values[first:]).ravel())
    if (is_long := lengths > _LONGEST_SHORT_ROW).any():
        long = x[is_long]
        products[1 : x.shape[1] + 1, 1 : x.shape[1] + 1] += np.triu((long.T @ long).toarray())
    return products


def _repeats_inexact_values(values: Floats) -> bool:
    sample = values[:: (len(values) // _SAMPLED_VALUES) | 1]
    return inexact_repeats(sample) > len(sample) // 100


class SparseArrayMatrix(ArrayMatrix):
    def sampled_shifts(self) -> Shifts:
        (x, y, *_), rows = self.arrays, np.arange(self.n_input)[self._rows(sample_span(self.n_rows))]
        assert y is not None
        shifts, p = ArrayMatrix(Arrays(x[rows].toarray(), y[rows])).sampled_shifts(), x.shape[1]
        sizes = np.abs(x.data, dtype=np.float64)
        if sizes.max(initial=1) <= _ORDINARY and sizes.min(initial=1) >= 1 / _ORDINARY:
            return shifts
        # A few rows may hold no value of a column, so its unit comes from all of them.
        extremes = np.zeros((p, 2))
        np.maximum.at(extremes[:, 1], x.indices, sizes)
        units = Shifts.of_sample(extremes, shifts.rounding[:p]).units
        return shifts._replace(units=np.append(units, shifts.units[p:]), is_scaled=True)

    @cached_property
    def _shifted(self) -> Indices:
        return np.flatnonzero(self.basis.shifts.centres[: self.arrays.x.shape[1]])

    @cached_property
    def is_dense(self) -> bool:
        n, p = self.arrays.x.shape
        return bool(p <= _WIDEST_DENSE or self.arrays.x.nnz + n * len(self._shifted) >= _DENSE_SHARE * n * p)

    def block_rows(self, width: int = 0) -> int:
        """Work that only combines the columns holds no number for each of them."""
        is_narrow = width >= self.n_dense and not self.is_dense
        return super().block_rows(width - self.n_dense + _TYPICAL_FILL if is_narrow else width)

    def gram_rows(self, splits: int = 0) -> int:
        return super().gram_rows(splits) if self.is_dense else _LONGEST_SPLIT_BLOCK if splits else _LONGEST_BLOCK

    def block(self, span: slice, exact: bool = False) -> Block:
        shifts, x, y = self.basis.shifts, self._taken(self.arrays.x, span), self.arrays.y
        (n_rows, p), y = x.shape, None if y is None else y[self._rows(span)]
        if self.is_dense:
            return Block(shifted_block(x.toarray(), y, None, shifts, exact))
        own = Shifts(shifts.centres[p:], shifts.units[p:], shifts.rounding[p:], None, shifts.is_scaled)
        others = shifted_block(np.empty((n_rows, 0)), y, None, own, exact)
        if len(shifted := self._shifted):
            x = _with_stored_columns(x, shifted)
        values = allocated((others.shape[0] * n_rows + x.nnz,), exact)
        values[: -x.nnz or None], stored = each(np.ravel, others), values[others.shape[0] * n_rows :]
        shift_into(stored, x.data, shifts.centres[x.indices] if len(shifted) else 0.0)
        if shifts.is_scaled:
            stored[...] = each(lambda part: part / shifts.units[x.indices], stored)
        return SparseBlock(values, pattern=x, n_others=others.shape[0])

    def _taken(self, values: Any, span: slice) -> Any:
        if isinstance(values, np.ndarray) or self.kept is not None or span.step:
            return values[self._rows(span)]
        # Consecutive rows share the matrix's memory, where SciPy's own slicing would copy them.
        starts = values.indptr[span.start : span.stop + 1]
        stored = slice(starts[0], starts[-1])
        return csr_array(
            (values.data[stored], values.indices[stored], starts - starts[0]), (len(starts) - 1, values.shape[1])
        )

    def _inexact_columns(self, values: Any, rounding: float) -> Mask:
        if isinstance(values, np.ndarray) or not rounding:
            return super()._inexact_columns(values, rounding)
        x = self._taken(values, slice(0, self.n_rows))
        return np.bincount(x.indices[~is_whole(x.data[:, None], rounding)], minlength=x.shape[1]) > 0

    def cross_products(self, splits: int) -> tuple[Real, Floats]:
        if splits or self.is_dense or not self.n_rows:
            return super().cross_products(splits)

        def of_block(span: slice) -> Sums:
            block = cast(SparseBlock, self.weighted(span))
            gram = block.gram()
            return Sums((gram, block.error_growth() * gram.diagonal()))

        gram, errors = self.sum_blocks(of_block, self.gram_rows()).parts
        return gram, (8 * ROUNDOFF + cholesky_error(len(gram))) * gram.diagonal() + ROUNDOFF * errors

    def summation_error(self, length: int, run: int = 0) -> float:
        return super().summation_error(length, run) if self.is_dense else ROUNDOFF * (8 + math.sqrt(length))


def _with_stored_columns(x: Any, columns: Indices) -> Any:
    """The same matrix, in which every row stores a value for each of some columns."""
    entries, n_rows = x.tocoo(), x.shape[0]
    rows = np.append(entries.row, np.repeat(np.arange(n_rows), len(columns)))
    places = rows, np.append(entries.col, np.tile(columns, n_rows))
    return csr_array((np.append(entries.data, np.zeros(n_rows * len(columns), x.dtype)), places), shape=x.shape)
