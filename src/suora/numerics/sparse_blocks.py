"""Blocks of rows whose predictors stay sparse. Their kernels take time that grows with the stored values alone."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from suora.numerics.basis import ChangeOfBasis
from suora.numerics.blocks import Block, products
from suora.numerics.design_matrix import inexact_repeats
from suora.numerics.double_double import Double, Floats, Real, each, segment_sums, split_by_norms, sum_of_squares

_LONGEST_SHORT_ROW = 64
_SAMPLED_VALUES = 2048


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

    def gram(self, other: Self | None = None, is_weighted: bool = True) -> Floats:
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
