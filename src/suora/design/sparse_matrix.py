"""The design matrix of a SciPy sparse X. Only columns that are mostly filled are shifted, so the rest stay sparse."""

import math
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy.sparse import csr_array

from suora.data.arrays import Arrays
from suora.design.array_matrix import ArrayMatrix, shifted_block
from suora.numerics.basis import Shifts, is_whole, sample_span, shift_into
from suora.numerics.blocks import Block
from suora.numerics.double_double import ROUNDOFF, Floats, Indices, Mask, Real, allocated, each
from suora.numerics.moments import cholesky_error
from suora.numerics.sparse_blocks import SparseBlock
from suora.numerics.threads import Sums

_WIDEST_DENSE = 24  # columns; up to here, and from this share of filled cells on, dense blocks are the faster
_DENSE_SHARE = 0.1
_ORDINARY = 2.0**100  # values beyond this, or its inverse, may need a unit
_LONGEST_BLOCK, _LONGEST_SPLIT_BLOCK = 1 << 17, 1 << 16
_TYPICAL_FILL = 4  # values that a row stores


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
    def _is_dense(self) -> bool:
        n, p = self.arrays.x.shape
        return bool(p <= _WIDEST_DENSE or self.arrays.x.nnz + n * len(self._shifted) >= _DENSE_SHARE * n * p)

    def block_rows(self, width: int = 0) -> int:
        """Work that only combines the columns holds no number for each of them."""
        is_narrow = width >= self.n_dense and not self._is_dense
        return super().block_rows(width - self.n_dense + _TYPICAL_FILL if is_narrow else width)

    def gram_rows(self, splits: int = 0) -> int:
        return super().gram_rows(splits) if self._is_dense else _LONGEST_SPLIT_BLOCK if splits else _LONGEST_BLOCK

    def block(self, span: slice, exact: bool = False) -> Block:
        shifts, x, y = self.basis.shifts, self._taken(self.arrays.x, span), self.arrays.y
        (n_rows, p), y = x.shape, None if y is None else y[self._rows(span)]
        if self._is_dense:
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
        if splits or self._is_dense or not self.n_rows:
            return super().cross_products(splits)

        def of_block(span: slice) -> Sums:
            block = cast(SparseBlock, self.weighted(span))
            gram = block.gram()
            return Sums((gram, block.error_growth() * gram.diagonal()))

        gram, errors = self.sum_blocks(of_block, self.gram_rows()).parts
        return gram, (8 * ROUNDOFF + cholesky_error(len(gram))) * gram.diagonal() + ROUNDOFF * errors

    def _summation_error(self, length: int) -> float:
        return super()._summation_error(length) if self._is_dense else ROUNDOFF * (8 + math.sqrt(length))


def _with_stored_columns(x: Any, columns: Indices) -> Any:
    """The same matrix, in which every row stores a value for each of some columns."""
    entries, n_rows = x.tocoo(), x.shape[0]
    rows = np.append(entries.row, np.repeat(np.arange(n_rows), len(columns)))
    places = rows, np.append(entries.col, np.tile(columns, n_rows))
    return csr_array((np.append(entries.data, np.zeros(n_rows * len(columns), x.dtype)), places), shape=x.shape)
