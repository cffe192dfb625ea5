"""The moments of sliding windows, by additions alone: a row that has left a window leaves no trace in it.

Each window is cut at an anchor, a row that it shares with its neighbours. Moments are cumulated backwards and
forwards from there, about the anchor's own values, and a window's are one suffix plus one prefix.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from suora.numerics.double_double import (
    DOUBLE_ROUNDOFF,
    ROUNDOFF,
    Double,
    Floats,
    Indices,
    Real,
    allocated,
    each,
    rounded,
    segment_sums,
)
from suora.numerics.linalg import diagonal

# Of a moment, relative to its two columns' norms. No sum here adds more than about 16 terms in a row.
_PLAIN_ERROR, _EXTENDED_ERROR = 20 * ROUNDOFF, 16 * DOUBLE_ROUNDOFF
_LONGEST_LANE = 16
_CHUNK_ELEMENTS, _MOST_ELEMENTS = 500_000, 2_000_000
_SHORTEST_CHUNK = 12_000  # threads that take shorter steps spend their time passing the GIL

# Given rows, centres and whether to be exact: the columns of the basis, and the same times the rows' weights.
WeightedColumns: TypeAlias = Callable[[Indices, Floats, bool], tuple[Real, Real]]


class WindowMoments:
    """Windows are ranges of rows, none of them empty, whose starts and stops never fall."""

    def __init__(self, size: int, values: Callable[[Indices], Floats], weighted: WeightedColumns, exact: bool) -> None:
        """`size` is that of the basis, and `values` gives the inputs of some rows, to serve as centres."""
        self._size, self._values, self._weighted, self._exact = size, values, weighted, exact
        self._n_moments = n_moments = size * (size + 1) // 2
        # Moments are packed by the rows of their upper triangle, and this is where each row starts.
        self._firsts = [n_moments - (size - row) * (size - row + 1) // 2 for row in range(size + 1)]
        length = min(max(_CHUNK_ELEMENTS // n_moments, _SHORTEST_CHUNK), _MOST_ELEMENTS // n_moments)
        self._length = max(length // (8 if exact else 2), 1)
        self._totals: dict[tuple[int, int, int], Real] = {}

    def _products(self, rows: Indices, centres: Floats) -> Real:
        """What each of a matrix of rows adds to the packed moments, stored with the matrix's first axis outermost."""
        columns, weighted = self._weighted(rows, centres, self._exact)
        packed = each(
            lambda part: part.swapaxes(0, 1), allocated((len(rows), self._n_moments, rows.shape[1]), self._exact)
        )
        packed[: self._size] = weighted
        for row, (first, stop) in enumerate(pairwise(self._firsts[1:]), 1):
            if self._exact:
                packed[first:stop] = weighted[row] * columns[row:]
            else:
                np.multiply(weighted[row], columns[row:], out=packed[first:stop])
        return packed

    def _added(self, sums: Real, suffixes: Indices, prefixes: Indices) -> Real:
        """As symmetric matrices, the packed moments at some places of the lanes plus those at others."""
        gram, n_lanes = allocated((self._size, self._size, len(suffixes)), self._exact), sums.shape[-1]
        flat, offsets = each(lambda part: part.swapaxes(0, 1).ravel(), sums), n_lanes * np.arange(self._size)[:, None]
        ends = suffixes + offsets, prefixes + offsets
        for row, (first, stop) in enumerate(pairwise(self._firsts)):
            moments, (before, after) = flat[first * n_lanes :], (places[: stop - first] for places in ends)
            if self._exact:
                gram[row, row:] = moments[before] + moments[after]
            else:
                moments.take(before, out=gram[row, row:], mode="wrap")
                gram[row, row:] += moments.take(after, mode="wrap")
            gram[row + 1 :, row] = gram[row, row + 1 :]
        return gram

    def chunks(self, starts: Indices, stops: Indices) -> Iterator[slice]:
        """Runs of windows that are few, and whose ends move over few rows."""
        first = 0
        while first < len(starts):
            reach = (ends.searchsorted(ends[first] + self._length, "right") for ends in (starts, stops))
            last = int(min(first + self._length, *reach))
            yield slice(first, last)
            first = last

    def of(self, starts: Indices, stops: Indices) -> tuple[Real, Floats, Floats]:
        """The cross-products of one chunk of windows, their noise, and the centres that they are about."""
        starts, stops = starts.astype(np.intp), stops.astype(np.intp)
        cuts = self._cuts(starts, stops)
        firsts = np.flatnonzero(np.diff(cuts, prepend=-1))
        counts = np.diff(firsts, append=len(cuts))
        lasts, anchors = firsts + counts - 1, cuts[firsts] - 1
        centres = self._values(anchors)
        # The rows that all of an anchor's windows hold need only a total, which pays if they are many.
        is_long = stops[firsts] - starts[lasts] > self._length
        lefts, rights = np.where(is_long, starts[lasts], anchors + 1), np.where(is_long, stops[firsts], anchors + 1)

        lengths = np.concatenate((lefts - starts[firsts], stops[lasts] - rights))
        lanes = _Lanes(lengths + 1)
        rows = lanes.rows(np.concatenate((lefts, rights - 1)), np.repeat((-1, 1), len(firsts)))
        sums = self._products(rows, np.repeat(np.tile(centres, 2), lanes.counts, axis=1))
        sums[:, 0, lanes.firsts] = 0.0
        for run in np.flatnonzero(is_long).tolist():
            sums[:, 0, lanes.firsts[run]] = self._total(int(anchors[run]), int(lefts[run]), int(rights[run]))
        sums = lanes.cumulated(sums)

        origins = lanes.firsts.reshape(2, -1) * lanes.length
        ends = np.repeat(origins[0] + lefts, counts) - starts, np.repeat(origins[1] - rights, counts) + stops
        gram = self._added(sums, *(lanes.places(steps, self._n_moments) for steps in ends))
        noise = np.sqrt((_EXTENDED_ERROR if self._exact else _PLAIN_ERROR) * diagonal(rounded(gram)))
        return gram, noise, np.repeat(centres, counts, axis=1)

    def _cuts(self, starts: Indices, stops: Indices) -> Indices:
        """The row after each window's anchor."""
        lengths = stops - starts
        shortest = int(lengths.min())
        # Evenly spaced anchors are the fewest. Long windows need ones that do not depend on the chunk.
        if int(lengths.max()) <= min(shortest * 3 // 2, self._length):
            return stops // shortest * shortest
        return _roundest(starts, stops)

    def _total(self, anchor: int, start: int, stop: int) -> Real:
        """The moments of a range, from halves that later chunks will ask for again."""
        if (total := self._totals.get((anchor, start, stop))) is not None:
            return total
        if stop - start <= self._length:
            centres = self._values(np.array([anchor]))
            terms = self._products(np.arange(start, stop)[None], centres)[:, 0]
            total = _exact_row_sums(terms) if self._exact else terms.sum(axis=1)
        else:
            middle = int(_roundest(np.array([start]), np.array([stop - 1]))[0])
            total = self._total(anchor, start, middle) + self._total(anchor, middle, stop)
        if (stop - start).bit_count() == 1:
            self._totals[anchor, start, stop] = total
        return total


def _exact_row_sums(terms: Double) -> Double:
    """The error of `segment_sums` grows with the length of a run, so it is used on two levels."""
    pieces = segment_sums(terms.T, np.arange(0, terms.shape[1], 64))
    return segment_sums(pieces, np.zeros(1, dtype=np.intp))[0]


def _roundest(after: Indices, up_to: Indices) -> Indices:
    """The number in each range that ends in the most binary zeros. Overlapping ranges mostly agree on it."""
    highest_differing_bit = ((after ^ up_to).astype(np.float64).view(np.int64) >> 52) - 1023
    return up_to >> highest_differing_bit << highest_differing_bit  # type: ignore[no-any-return]


class _Lanes:
    """Runs of any lengths, folded into lanes of one length, so that all are cumulated by a few long additions.

    Arrays have a lane's steps along their last axis but one. Steps past the end of a run are never read.
    """

    def __init__(self, lengths: Indices) -> None:
        self._bits = min(max(int(lengths.mean()).bit_length() - 2, 1), _LONGEST_LANE.bit_length() - 1)
        self.length = 1 << self._bits
        self.counts = (lengths + self.length - 1) >> self._bits
        self.firsts = np.cumsum(self.counts) - self.counts
        self._places = np.arange(self.counts.sum()) - np.repeat(self.firsts, self.counts)

    def rows(self, origins: Indices, directions: Indices) -> Indices:
        """The row at each step, for runs that set out from `origins`."""
        steps = self._places * self.length + np.arange(self.length)[:, None]
        steps *= np.repeat(directions, self.counts)
        steps += np.repeat(origins, self.counts)
        return steps  # type: ignore[no-any-return]

    def cumulated(self, terms: Real) -> Real:
        for step in range(1, self.length):
            terms[:, step] += terms[:, step - 1]
        # What comes before each lane in its run, by doubling (Hillis and Steele 1986).
        before = each(partial(self._moved, 1), terms[:, -1])
        for level in range(max(int(self.counts.max()) - 2, 0).bit_length()):
            before += each(partial(self._moved, 1 << level), before)
        terms += before[:, None]
        return terms

    def _moved(self, distance: int, lanes: Floats) -> Floats:
        """Each lane's values, `distance` lanes further on in the same run."""
        moved = np.zeros(lanes.shape)
        np.copyto(moved[:, distance:], lanes[:, :-distance], where=self._places[distance:] >= distance)
        return moved

    def places(self, steps: Indices, n_moments: int) -> Indices:
        """Where in the memory of some sums the first moment is, after steps counted through all the lanes in turn."""
        places: Indices = (steps & (self.length - 1)) * (n_moments * len(self._places)) + (steps >> self._bits)
        return places
