"""The graph of the levels of fixed effects: its singletons, its connected components, and the rank that follows."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from suora.numerics.double_double import Floats, Indices, Mask

_FIRST_SHARE = 8  # one part in this many of the cells is looked at first, and usually settles a question


def singletons(cells: Sequence[Indices], by_level: Sequence[Floats]) -> tuple[Indices, list[Floats]]:
    """The cells that are, or become, alone in a level with a count of one; and each level's count without them."""
    lone = [np.flatnonzero(each == 1) for each in by_level]
    if not any(map(len, lone)):
        return lone[0], list(by_level)
    # Where one cell is left in a level, the sum of the cells' places is that cell's. So no round looks at all cells.
    places = np.arange(len(cells[0]), dtype=np.float64)
    left = [each.copy() for each in by_level]
    place_sums = [np.bincount(codes, places, len(each)) for codes, each in zip(cells, by_level, strict=True)]
    removed = []
    while len(found := np.unique(np.concatenate(list(map(np.take, place_sums, lone)))).astype(np.intp)):
        removed.append(found)
        for effect, codes in enumerate(cells):
            levels = codes[found]
            np.subtract.at(left[effect], levels, 1.0)
            np.subtract.at(place_sums[effect], levels, places[found])
            lone[effect] = levels[left[effect][levels] == 1]
    return np.concatenate(removed), left


def _representatives(first: Indices, second: Indices, size: int) -> Indices:
    """For each level of the first, one level of the second that it meets."""
    met = np.zeros(size, dtype=second.dtype)
    met[first] = second
    return met


def is_nested(inner: Indices, outer: Indices, size: int) -> bool:
    """Whether each of the `size` inner levels lies within one outer level."""
    spans = slice(len(inner) // _FIRST_SHARE), slice(None)
    return all((_representatives(inner[at], outer[at], size).take(inner[at]) == outer[at]).all() for at in spans)


def components(
    first: Indices, second: Indices, sizes: tuple[int, int], is_used: Mask
) -> tuple[Indices, Indices] | None:
    """The component of each level of two effects, or None if there is only one. `is_used` is of the second's levels."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    labels: Any = np.arange(sizes[1])
    for span in slice(len(first) // _FIRST_SHARE // _FIRST_SHARE), slice(len(first) // _FIRST_SHARE), slice(None):
        # A level of the first joins all its partners to one of them. Only edges between components tell anything.
        met = _representatives(first[span], second[span], sizes[0])
        ends = labels.take(met).take(first[span]), labels.take(second[span])
        new = np.flatnonzero(ends[0] != ends[1])
        graph: Any = coo_array((np.ones(len(new)), (ends[0][new], ends[1][new])), shape=(sizes[1],) * 2)
        labels = connected_components(graph, directed=False)[1].take(labels)
        if np.ptp(labels[is_used]) == 0:
            return None
    return labels.take(met), labels


class Connections(NamedTuple):
    """Which levels have rows, and the `components` of each pair of effects, the earlier one first."""

    is_used: Sequence[Mask]
    pairs: Mapping[tuple[int, int], tuple[Indices, Indices] | None]

    @classmethod
    def of(cls, cells: Sequence[Indices], is_used: Sequence[Mask]) -> "Connections":
        def of_pair(pair: tuple[int, int]) -> tuple[Indices, Indices] | None:
            large, small = sorted(pair, key=lambda effect: -len(is_used[effect]))
            found = components(cells[large], cells[small], (len(is_used[large]), len(is_used[small])), is_used[small])
            return found if found is None or large < small else found[::-1]

        return cls(is_used, {pair: of_pair(pair) for pair in combinations(range(len(is_used)), 2)})

    def rank(self, effects: Iterable[int]) -> int:
        """Of some effects' dummies and the constant: exact for up to two, and otherwise an upper bound.

        Two effects share a dimension for each component that they form (Abowd, Creecy and Kramarz 2002).
        """
        sizes = {effect: int(np.count_nonzero(self.is_used[effect])) for effect in effects}
        ordered = sorted(sizes, key=lambda effect: -sizes[effect])
        shared = (
            max((self._count(min(effect, other), max(effect, other)) for other in ordered[:place]), default=0)
            for place, effect in enumerate(ordered)
        )
        return max(sum(sizes.values()) - sum(shared), 1)

    def _count(self, first: int, second: int) -> int:
        found = self.pairs[first, second]
        return 1 if found is None else int(np.count_nonzero(np.bincount(found[1][self.is_used[second]])))
