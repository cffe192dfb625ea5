"""The centred products of a model's slopes and its response, in float64: all that a search among models reads.

They come from moments or, where there are too many terms for those, from the rows. The terms are those that were
written, each over its unit.
"""

import sys
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from suora.numerics.basis import ChangeOfBasis
from suora.numerics.double_double import ROUNDOFF, Floats, Indices, rounded
from suora.numerics.moments import Moments
from suora.numerics.solvers.rows import WholeMatrix, squared_norms


class CentredProducts(ABC):
    """Without an intercept nothing is centred, but `spreads` are still about the means."""

    weight: float  # of all the rows
    n_rows: int
    squares: Floats  # of each slope's column
    spreads: Floats  # its standard deviation, with divisor n
    with_response: Floats
    response_squares: float
    centred_response_squares: float  # about the mean, and in its own units
    units: Floats
    response_unit: float

    @abstractmethod
    def rows(self, slopes: Indices) -> Floats:
        """For each of some slopes, the products of its column with those of all."""

    @abstractmethod
    def squared_errors(self, training: Self, slopes: Floats) -> Floats:
        """The SSE of these rows, in the response's units, under each column of slopes fitted to other rows."""

    def penalty_scales(self, standardize: bool) -> Floats:
        """What a penalty multiplies each slope by, for a response of unit one. A constant is not standardised."""
        return np.where(self.spreads > 0, self.spreads, 1 / self.units) if standardize else 1 / self.units

    def written(self, slopes: Floats) -> Floats:
        """Columns of slopes in the terms' own units."""
        return slopes * (self.response_unit / self.units)[:, None]

    def _set_spreads(self, raw: Floats, centred: Floats, floors: Floats, is_centred: bool) -> None:
        """`floors` are the lengths that rounding could leave of constant columns."""
        centred = np.where(centred > floors**2 + 8 * ROUNDOFF * raw, centred, 0.0)
        self.squares, self.spreads = centred if is_centred else raw, np.sqrt(centred / self.weight)


class MomentProducts(CentredProducts):
    def __init__(self, moments: Moments, change: ChangeOfBasis, response: int = 0) -> None:
        """`change` comes from `unmixed`."""
        self.moments, self.change, self._raw, p = moments, change, rounded(moments.gram), change.n_terms
        self._slopes, self.response_column = slice(int(change.has_intercept), p), p + response
        gram = self._raw if change.from_basis is None else change.from_basis @ (change.from_basis @ self._raw).T
        constant = gram[0 if change.has_intercept else -1]
        self.weight, self.n_rows = float(self._raw[0, 0]), moments.counts.n_rows
        self.means = constant / self.weight  # of the working columns
        floors = change.magnitudes(moments.basis.rounding(moments.norms, moments.basis.shifts.rounding))
        raw = gram.diagonal()
        self._set_spreads(
            raw[self._slopes], (raw - constant * self.means)[self._slopes], floors[self._slopes], change.has_intercept
        )
        self._gram = gram - np.outer(constant, self.means) if change.has_intercept else gram
        self.with_response = self._gram[self.response_column, self._slopes]
        self.response_squares = max(float(self._gram[self.response_column, self.response_column]), 0.0)
        self.units, self.response_unit = change.units[self._slopes], float(change.units[self.response_column])
        self.centred_response_squares = (
            float((raw - constant * self.means)[self.response_column]) * self.response_unit * self.response_unit
        )

    @staticmethod
    def unmixed(moments: Moments) -> ChangeOfBasis:
        """Working columns from which nothing but the intercept is taken, so that each stays as it was written."""
        change = moments.basis.change_of_basis(moments.norms, range(1, sys.maxsize))
        return change if change.has_intercept else moments.basis.change_of_basis(moments.norms, range(sys.maxsize))

    def rows(self, slopes: Indices) -> Floats:
        return cast(Floats, self._gram[self._slopes, self._slopes][slopes])

    def residual_maps(self, slopes: Floats) -> Floats:
        """For each column of slopes, a column of weights on the basis that give the residuals, with these means."""
        directions = np.zeros((len(self.change.units), slopes.shape[1]))
        directions[self._slopes], directions[self.response_column] = -slopes, 1.0
        if self.change.has_intercept:
            directions[0] = -self.means @ directions
        return cast(Floats, self.change.in_basis(directions) * self.response_unit)

    def squared_errors(self, training: Self, slopes: Floats) -> Floats:
        maps = training.residual_maps(slopes)
        return cast(Floats, np.maximum(np.einsum("ij,ij->j", maps, self._raw @ maps), 0.0))


class RowProducts(CentredProducts):
    def __init__(self, matrix: WholeMatrix, response: int = 0) -> None:
        self.matrix, self._response = matrix, matrix.responses[:, response]
        self.target, self.n_rows = matrix.centred(self._response), len(self._response)
        self.weight = float(matrix.roots @ matrix.roots)
        raw = squared_norms(matrix.predictors)
        self._set_spreads(
            raw,
            raw - (matrix.roots @ matrix.predictors) ** 2 / self.weight,
            matrix.predictor_rounding,
            matrix.constant is not None,
        )
        self.with_response, self.response_squares = self.target @ matrix.predictors, float(self.target @ self.target)
        self.units = np.full(len(raw), matrix.unit)
        self.response_unit = float(matrix.change.units[matrix.change.n_terms + response])
        about_mean = self._response - matrix.roots * (matrix.roots @ self._response / self.weight)
        self.centred_response_squares = float(about_mean @ about_mean) * self.response_unit * self.response_unit

    @cached_property
    def _by_columns(self) -> Any:
        predictors = self.matrix.predictors
        return np.ascontiguousarray(predictors.T) if isinstance(predictors, np.ndarray) else predictors.T.tocsr()

    def rows(self, slopes: Indices) -> Floats:
        products = self._by_columns[slopes] @ self.matrix.predictors
        products = products if isinstance(products, np.ndarray) else products.toarray()
        return cast(Floats, products - np.outer(self.weight * self.matrix.means[slopes], self.matrix.means))

    def squared_errors(self, training: Self, slopes: Floats) -> Floats:
        levels = training.matrix.projection @ training._response - training.matrix.means @ slopes
        residuals = self._response[:, None] - self.matrix.predictors @ slopes - np.outer(self.matrix.roots, levels)
        return cast(Floats, np.einsum("ij,ij->j", residuals, residuals) * self.response_unit * self.response_unit)
