"""Searches among subsets of a model's terms, on a triangular factor of its centred columns.

Orthogonal steps on the factor keep the digits that sweeps of the moments would square away.
"""

import math
from collections.abc import Callable, Iterable, Sequence, Set
from typing import Any, cast

import numpy as np
from scipy.linalg import solve_triangular

from suora.numerics.double_double import TINY, Floats, Indices
from suora.numerics.linalg import length, row_lengths, row_squares

_ROTATION = 2000  # the fixed cost of one, in entries
MOST_WORK = 60_000_000  # entries of all the factors of an exhaustive search: about half a second for each fold


class Search:
    """A term is a list of columns, and comes only beside the terms that are its `parts`."""

    def __init__(
        self, factor: Floats, terms: Sequence[Sequence[int]], parts: Sequence[Set[int]], tolerance: float
    ) -> None:
        """The last column of `factor` is the response. One left with under `tolerance` of its length is aliased."""
        self._lengths = np.where((lengths := row_lengths(factor.T)) > 0, lengths, 1.0)
        self._factor, self._terms, self._parts, self._tolerance = factor / self._lengths, terms, parts, tolerance

    def best_subsets(self) -> list[list[int]]:
        """The terms of least SSE for each size from 0, among all subsets at once (Gatu and Kontoghiorghes 2006)."""
        order = sorted(range(len(self._terms)), key=lambda term: -len(self._terms[term]))
        columns = [*(column for term in order for column in self._terms[term]), -1]
        factors = np.zeros((len(columns), len(columns), 1))
        own = np.linalg.qr(self._factor[:, columns], mode="r")
        factors[: len(own), :, 0] = own
        for term in order:
            without = within = factors
            for _ in self._terms[term]:
                is_aliased, without = np.abs(within[0, 0]) <= self._tolerance, _without_first(without)
                within = (
                    np.where(is_aliased, _without_first(within), within[1:, 1:]) if is_aliased.any() else within[1:, 1:]
                )
            factors = np.concatenate((without, within), axis=-1)
        lengths, subsets = np.abs(factors[0, 0]), np.arange(factors.shape[-1])
        for bit, term in enumerate(order):
            if needed := sum(1 << order.index(part) for part in self._parts[term]):
                lengths[(subsets >> bit & 1 == 1) & (subsets & needed != needed)] = np.inf
        sizes, least = np.bitwise_count(subsets), np.full(len(order) + 1, np.inf)
        np.minimum.at(least, sizes, lengths)
        best = np.flatnonzero(lengths == least[sizes])
        best = best[np.unique(sizes[best], return_index=True)[1]]
        return [sorted(term for bit, term in enumerate(order) if subset >> bit & 1) for subset in best.tolist()]

    def forward(self) -> list[list[int]]:
        """Each step adds the term that lowers the SSE most."""
        order = self._steps(self._factor[:, :-1].T.copy(), self._factor[:, -1].copy(), self._parts, np.argmax)
        return [order[:size] for size in range(len(order) + 1)]

    def backward(self) -> list[list[int]]:
        """Each step drops the term that raises the SSE least: it is the same search among the rows of the inverse."""
        triangle, effects, kept, _ = self._orthogonalised(range(self._factor.shape[1] - 1))
        duals = np.zeros((self._factor.shape[1] - 1, len(kept)))
        duals[kept] = solve_triangular(triangle, np.eye(len(kept))) if kept else 0.0
        duals /= np.maximum(row_lengths(duals), TINY)[:, None]
        wholes = [
            {other for other, parts in enumerate(self._parts) if term in parts} for term in range(len(self._terms))
        ]
        order = self._steps(duals, effects, wholes, np.argmin)[::-1]
        return [order[:size] for size in range(len(order) + 1)]

    def _steps(
        self, vectors: Floats, target: Floats, before: Sequence[Set[int]], choose: Callable[[Any], Any]
    ) -> list[int]:
        """The terms in the order in which they are chosen, by the part of the target that their vectors take."""
        order: list[int] = []
        while len(order) < len(self._terms):
            done, squares = set(order), row_squares(vectors)
            singles = np.where(squares > self._tolerance**2, (vectors @ target) ** 2 / (squares + TINY), 0.0)
            ready = [term for term in range(len(self._terms)) if term not in done and before[term] <= done]
            gains = [
                singles[own[0]] if len(own) == 1 else np.sum((self._axes(vectors[own]) @ target) ** 2)
                for own in (list(self._terms[term]) for term in ready)
            ]
            order.append(ready[int(choose(gains))])
            axes = self._axes(vectors[list(self._terms[order[-1]])])
            vectors -= vectors @ axes.T @ axes
            target -= axes @ target @ axes
        return order

    def _axes(self, vectors: Floats) -> Floats:
        """Orthonormal rows with the span of some vectors."""
        _, values, axes = np.linalg.svd(vectors, full_matrices=False)
        return cast(Floats, axes[values > self._tolerance])

    def _orthogonalised(self, columns: Iterable[int]) -> tuple[Floats, Floats, list[int], float]:
        """Modified Gram-Schmidt, in order: R, the effects, the columns that are not aliased, and what is left."""
        columns = list(columns)
        vectors, rows, kept = self._factor.T[[*columns, -1]], [], []
        for place in range(len(columns)):
            if (size := length(vectors[place])) > self._tolerance:
                axis = vectors[place] / size
                rows.append(np.append(np.zeros(place), products := vectors[place:] @ axis))
                vectors[place:] -= np.multiply.outer(products, axis)
                kept.append(place)
        table = np.reshape(rows, (len(kept), len(columns) + 1))
        return table[:, kept], table[:, -1], [columns[place] for place in kept], length(vectors[-1])

    def fits(self, subsets: Sequence[Sequence[int]]) -> tuple[Floats, Floats, Indices]:
        """For each subset: a column of slopes, the length of its residuals, and its rank. A chain shares one factor."""
        slopes, lengths = np.zeros((len(self._lengths) - 1, len(subsets))), np.zeros(len(subsets))
        ranks, whole = np.zeros(len(subsets), dtype=np.intp), None
        for place, subset in reversed(list(enumerate(subsets))):
            columns = [column for term in subset for column in self._terms[term]]
            if whole is None or whole[: len(columns)] != columns:
                whole, (triangle, effects, kept, left) = columns, self._orthogonalised(columns)
            ranks[place] = rank = len(set(kept).intersection(columns))
            lengths[place] = math.hypot(left, *effects[rank:])
            if rank:
                slopes[kept[:rank], place] = solve_triangular(
                    triangle[:rank, :rank], effects[:rank], check_finite=False
                )
        return slopes * (self._lengths[-1] / self._lengths[:-1, None]), lengths * self._lengths[-1], ranks


def exhaustive_work(sizes: Sequence[int]) -> int:
    """The entries that `best_subsets` goes through for terms of these numbers of columns."""
    left, work = sum(sizes) + 1, 0
    for depth, size in enumerate(sorted(sizes, reverse=True)):
        work, left = work + (size * left**2 << depth) + _ROTATION * size * left, left - size
    return work


def _without_first(factors: Floats) -> Floats:
    """Triangular factors, along the last axis, without their first column: Givens rotations restore the triangle."""
    rows = factors[:, 1:].copy()
    for place in range(len(rows) - 1):
        upper, lower = rows[place, place:], rows[place + 1, place:]
        size = np.sqrt(upper[0] * upper[0] + lower[0] * lower[0])
        is_zero = size == 0
        cosine, sine = (upper[0] + is_zero) / (size + is_zero), lower[0] / (size + is_zero)
        upper[:], lower[:] = cosine * upper + sine * lower, cosine * lower - sine * upper
    return rows[:-1]
