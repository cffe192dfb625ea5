"""Many subsets of the same rows, such as groups or windows, as a batch of problems.

Subsets of about one size are gathered side by side and padded with rows of zeros. Every pass over a design matrix
then serves them as it serves one fit, each about its own centres.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from suora.data.batch import Labels
from suora.design.formula import FormulaDesign
from suora.design.table_matrix import FormulaMatrix, fill_products
from suora.design.transforms import Learned
from suora.numerics.basis import Shifts, median_and_spread, shift_into
from suora.numerics.blocks import Block, cell_columns
from suora.numerics.design_matrix import DesignMatrix
from suora.numerics.double_double import Double, Floats, Indices, Mask, Real, allocated, each, rounded
from suora.numerics.linalg import take
from suora.numerics.threads import Sums, pairwise_sum, parallel_map

Result = TypeVar("Result")

_BUCKET_ELEMENTS = 300_000
_SAMPLED = np.array([1, 3, 5, 7, 9])  # the tenths of a subset at which its rows are sampled


@dataclass(frozen=True, eq=False)
class SubsetRows:
    """The rows in use of one batch. A subset is a range of them in `order`, or in their own order if that is None."""

    matrix: FormulaMatrix
    inputs: Sequence[Real]  # one that float64 would round is a `Double`
    codes: Sequence[Indices]  # of each factor
    weighting: tuple[Floats | None, Floats | None]  # the weights and the counts
    order: Indices | None = None

    @classmethod
    def of(cls, matrix: FormulaMatrix, order: Indices | None, learned: Learned | None = None) -> "SubsetRows":
        """`learned` has a value for each row in use, in place of the design's own."""
        evaluator = matrix.evaluator if learned is None else replace(matrix.evaluator, learned=learned)
        with np.errstate(all="ignore"):
            inputs = list(map(evaluator.unrounded, matrix.spec.inputs))
        return cls(
            matrix, inputs, cast(FormulaDesign, matrix.basis).codes(evaluator), (matrix.weights, matrix.counts), order
        )

    @cached_property
    def inexact_inputs(self) -> Mask:
        return self.matrix.inexact_inputs()

    def at(self, places: Indices) -> Indices:
        """The rows at some places in the order. Places past either end, whose rows are never used, wrap around."""
        return places if self.order is None else self.order.take(places, mode="wrap")

    def in_order(self) -> "SubsetRows":
        """The same with the values stored in the order, the clusters aside."""
        order = self.order
        assert order is not None
        inputs = parallel_map(partial(each, lambda part: part.take(order)), self.inputs)
        weights, counts = self.weights(order)
        return SubsetRows(self.matrix, inputs, [codes.take(order) for codes in self.codes], (weights, counts))

    def values(self, rows: Indices) -> Floats:
        """The inputs of some rows, rounded."""
        return np.array([rounded(values).take(rows) for values in self.inputs])

    def weights(self, rows: Indices) -> list[Floats | None]:
        """The weights and the counts of some rows."""
        return [None if values is None else values.take(rows, mode="wrap") for values in self.weighting]

    def centres(self, starts: Indices, stops: Indices) -> Floats:
        """Of some subsets, none empty: the median of three rows, which takes no sorting."""
        first, middle, last = (self.values(self.at(starts + (stops - starts) * sixth // 6)) for sixth in (1, 3, 5))
        return np.clip(middle, np.minimum(first, last), np.maximum(first, last))

    def sampled(self, starts: Indices, stops: Indices) -> tuple[Floats, Floats, Floats]:
        """For rows that are seen once: the inputs' centres and spreads, and the typical weight of a row, or 0."""
        rows = self.at(starts[:, None] + (stops - starts)[:, None] * _SAMPLED // 10)
        weights = [values for values in self.weights(rows) if values is not None]
        typical = median_and_spread(reduce(np.multiply, weights))[0] if weights else np.zeros(len(starts))
        return *median_and_spread(self.values(rows)), typical

    def columns(self, design: FormulaDesign, rows: Indices, centres: Floats, exact: bool) -> Real:
        """Every column of the basis at an array of rows, unweighted, about `centres` that broadcast against it."""

        def shift(target: Real, index: int) -> None:
            values = each(lambda part: part.take(rows, mode="wrap"), self.inputs[index])
            if not isinstance(values, Double):
                shift_into(target, values, centres[index])
            else:
                target[...] = values - centres[index] if exact else (values.hi - centres[index]) + values.lo

        columns = allocated((design.n_basis, *rows.shape), exact)
        fill_products(columns, design.spec, design.shifts, shift)
        partitions = design.cells([codes.take(rows, mode="wrap") for codes in self.codes])
        for cells, dense, place in cell_columns(design.n_dense, partitions):
            is_in_cell = np.equal.outer(np.arange(cells.size), cells.codes)
            columns[place] = each(partial(np.multiply, is_in_cell), columns[dense]) if dense else is_in_cell
        return columns


class _SubsetMatrix(DesignMatrix):
    """Subsets side by side. A shorter one repeats its last row, which its blocks then hold as zeros."""

    has_ones = False

    def __init__(
        self, rows: SubsetRows, design: FormulaDesign, centres: Floats, starts: Indices, sizes: Indices
    ) -> None:
        self.n_rows, self.n_dense = int(sizes.max()), design.n_basis
        self._rows, self._design, self._centres = rows, design, centres[..., None]
        steps, self._is_row = np.arange(self.n_rows), None
        if sizes.min() < self.n_rows:
            steps, self._is_row = np.minimum(steps, sizes[:, None] - 1), steps < sizes[:, None]
        self._index = rows.at(starts[:, None] + steps)
        self.weights, self.counts = rows.weights(self._index)

    @property
    def clusters(self) -> tuple[Labels, ...]:  # type: ignore[override]
        return tuple(replace(labels, codes=labels.codes.take(self._index)) for labels in self._rows.matrix.clusters)

    def block(self, span: slice, exact: bool = False) -> Block:
        values = self._rows.columns(self._design, self._index[:, span], self._centres, exact)
        if self._is_row is not None:
            values[(slice(None), *np.nonzero(~self._is_row[:, span]))] = 0.0
        return Block(values)

    def inexact_inputs(self) -> Mask:
        return np.repeat(self._rows.inexact_inputs[:, None], len(self._index), axis=1)


# The rows of one batch of the source, with the start and the stop of each subset among them.
SubsetRanges: TypeAlias = tuple[SubsetRows, Indices, Indices]


@dataclass(frozen=True, eq=False)
class Subsets:
    """An `AnotherPass` over some subsets, whose rows may be spread over the batches of a source."""

    design: FormulaDesign  # for its columns and units, which the subsets share
    ranges: Callable[[], Iterable[SubsetRanges]]
    numbers: Indices  # the places of these subsets in the ranges
    centres: Floats

    def take(self, problems: Indices) -> "Subsets":
        return replace(self, numbers=self.numbers[problems], centres=self.centres[:, problems])

    def total(self, function: Callable[..., Result], *arguments: Any) -> Result:
        found = (self._of_batch(ranges, function, arguments) for ranges in self.ranges())
        return cast(Result, pairwise_sum(sums for sums in found if sums is not None))

    def _of_batch(self, ranges: SubsetRanges, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Sums | None:
        rows, starts, sizes = ranges[0], ranges[1][self.numbers], ranges[2][self.numbers] - ranges[1][self.numbers]
        if not (buckets := _buckets(sizes, _BUCKET_ELEMENTS // self.design.n_basis)):
            return None

        def of_bucket(problems: Indices) -> Any:
            matrix = _SubsetMatrix(rows, self.design, self.centres[:, problems], starts[problems], sizes[problems])
            return function(matrix, *take(arguments, problems)).parts

        # Each part is put in the order of the problems, with a zero for those that have no rows here.
        places = np.full(len(sizes), -1)
        places[np.concatenate(buckets)] = np.arange(np.count_nonzero(sizes))
        return Sums(
            tuple(_in_order(parts, buckets, places) for parts in zip(*parallel_map(of_bucket, buckets), strict=True))
        )


def _buckets(sizes: Indices, most_rows: int) -> list[Indices]:
    """The subsets that have rows, in buckets of about one size that fit in the cache."""
    order = np.argsort(sizes, kind="stable")
    ordered = sizes[order]
    buckets, start = [], int(ordered.searchsorted(1))
    while start < len(order):
        longest = int(ordered[start]) * 9 // 8 + 2
        stop = min(int(ordered.searchsorted(longest, "right")), start + max(most_rows // longest, 1))
        buckets.append(order[start:stop])
        start = stop
    return buckets


def _in_order(parts: Sequence[Real], buckets: list[Indices], places: Indices) -> Real:
    def joined(pieces: Sequence[Any]) -> Floats:
        shape = np.shape(pieces[0])[:-1]
        whole = [np.broadcast_to(piece, (*shape, len(bucket))) for piece, bucket in zip(pieces, buckets, strict=True)]
        return np.concatenate((*whole, np.zeros((*shape, 1), whole[0].dtype)), axis=-1).take(places, axis=-1)

    if isinstance(parts[0], Double):
        return Double(joined([part.hi for part in parts]), joined([part.lo for part in parts]))
    return joined(parts)


def batched_design(design: FormulaDesign, centres: Floats, spreads: Floats | None = None) -> FormulaDesign:
    """The design of a batch whose problems have these centres."""
    shifts = design.shifts
    return design.with_shifts(
        Shifts(centres, shifts.units[:, None], shifts.rounding[:, None], spreads, shifts.is_scaled)
    )
