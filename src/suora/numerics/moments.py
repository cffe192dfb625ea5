"""The moments of some rows: all that least squares needs of them. They are small, and they add up."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from suora.numerics.basis import Basis
from suora.numerics.double_double import DOUBLE_ROUNDOFF, ROUNDOFF, Floats, Real, Scalar, rounded
from suora.numerics.levels import LevelSums
from suora.numerics.linalg import Batched, Problems, diagonal, take, transposed
from suora.numerics.sparse import SparseMatrix


class Absorbed(NamedTuple):
    """What fixed effects took from the rows."""

    rank: int = 0
    n_nested: int = 0  # the part of the rank that lies within clusters, which clustered errors do not count
    n_singletons: int = 0  # rows left out for being alone in a level


class RowCounts(NamedTuple):
    """How many rows were used and left out."""

    n: Scalar  # observations: rows of positive weight, each times its count
    n_rows: Scalar
    n_dropped: Scalar = 0
    n_weightless: Scalar = 0
    log_weights: Scalar = 0.0  # their sum, which the likelihood needs
    missing: Mapping[str, Scalar] = {}  # by column
    absorbed: Absorbed = Absorbed()  # known only once all rows are added up

    @property
    def n_free(self) -> Scalar:
        """The degrees of freedom that any fixed effects leave."""
        return self.n - self.absorbed.rank if self.absorbed.rank else self.n

    def __add__(self, other: Any) -> "RowCounts":
        figures = [mine + theirs for mine, theirs in zip(self[:5], other[:5], strict=True)]
        missing = {
            name: self.missing.get(name, 0) + other.missing.get(name, 0) for name in (*self.missing, *other.missing)
        }
        return RowCounts._make((*figures, missing, self.absorbed))


@dataclass(slots=True, eq=False)
class Moments(Batched):
    """The weighted cross-products of a basis. Entry (i, j) is off by no more than about noise[i] * noise[j].

    Moments in bases with other shifts and levels add up too, in a basis that suits the rows of both.
    """

    basis: Basis
    gram: Real  # a `Double` if there were splits
    noise: Floats
    counts: RowCounts
    splits: int = 0
    # These two stand in for rows that cannot be read again: the total weight if every row had a typical one, or 0 if
    # there are no weights, and the names of the columns that the rows of some batch showed to be more than rounding.
    typical_weight: Scalar = 0.0
    independent: frozenset[str] = frozenset()
    levels: LevelSums | None = None  # for fixed effects that are yet to be absorbed
    bias: Floats | None = None  # the part of the noise that absorbing them left, which no further pass removes
    folds: Mapping[Hashable, "Moments"] | None = None  # the same for each part of the rows, in this basis

    @property
    def norms(self) -> Floats:
        return np.sqrt(abs(diagonal(rounded(self.gram))))

    def take(self, problems: Problems) -> "Moments":
        basis, gram, noise, counts = take((self.basis, self.gram, self.noise, self.counts), problems)
        return Moments(basis, gram, noise, counts, self.splits, take(self.typical_weight, problems))

    def plain(self) -> "Moments":
        """Rounded to float64."""
        noise = np.hypot(self.noise, math.sqrt(cholesky_error(len(self.noise))) * self.norms)
        return replace(self, gram=rounded(self.gram), noise=noise, splits=0)

    def transformed(self, combinations: SparseMatrix) -> tuple[Real, Floats]:
        """The cross-products of other columns, each a row of `combinations`, and their noise."""
        return combinations @ transposed(combinations @ self.gram), abs(combinations) @ self.noise

    def __add__(self, other: "Moments") -> "Moments":
        counts = self.counts + other.counts
        if not (self.counts.n_rows and other.counts.n_rows):
            return replace(self if self.counts.n_rows else other, counts=counts)
        grams = rounded(self.gram), rounded(other.gram)
        basis, from_mine, from_theirs = self.basis.merged(
            other.basis, grams[1][0, 0] / sum(g[0, 0] for g in grams), grams
        )
        total = self._in(basis, from_mine).plus(other._in(basis, from_theirs))
        total.levels = self.levels and other.levels and self.levels.joined(other.levels, (from_mine, from_theirs))
        if self.folds is not None and other.folds is not None:
            total.folds = folds = {key: part._in(basis, from_mine) for key, part in self.folds.items()}
            for key, part in other.folds.items():
                folds[key] = (
                    folds[key].plus(part._in(basis, from_theirs)) if key in folds else part._in(basis, from_theirs)
                )
        return total

    def _in(self, basis: Basis, combinations: SparseMatrix) -> "Moments":
        return Moments(
            basis, *self.transformed(combinations), self.counts, self.splits, self.typical_weight, self.independent
        )

    def plus(self, other: "Moments") -> "Moments":
        """With other rows in the same basis."""
        gram, splits = self.gram + other.gram, min(self.splits, other.splits)
        gram = gram if splits else rounded(gram)
        # Roundings of successive sums are independent, so their bounds add as squares.
        roundoff = (DOUBLE_ROUNDOFF / 4 if splits else ROUNDOFF / 2) * diagonal(rounded(gram))
        noise = np.sqrt(np.hypot(self.noise**2 + other.noise**2, roundoff))
        typical_weight, counts = self.typical_weight + other.typical_weight, self.counts + other.counts
        return Moments(self.basis, gram, noise, counts, splits, typical_weight, self.independent | other.independent)


def cholesky_error(size: int) -> float:
    """What a factorisation in float64 adds to the relative error of the moments. Plain moments count it in."""
    return ROUNDOFF * math.sqrt(size)
