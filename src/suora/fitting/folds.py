"""Folds of the rows, and their moments from one pass. A training set's are a sum, never a difference."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate, pairwise
from numbers import Integral, Number
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from suora.data.batch import Batch, Roles
from suora.data.grouping import Grouping, sorted_by_group
from suora.errors import SuoraError
from suora.fitting.passes import Passes
from suora.numerics.blocks import Block, unpack
from suora.numerics.design_matrix import AnotherPass, DesignMatrix
from suora.numerics.double_double import Indices
from suora.numerics.moments import Moments, RowCounts, cholesky_error
from suora.numerics.threads import Sums, pairwise_sum
from suora.wording import keyword, shown

_TABLE_ELEMENTS = 50_000  # of the orders from which each run of rows draws one
_MOST_PRODUCTS = 250_000_000  # of all folds together: 2 GB
_MOST_IN_BLOCKS = 64  # folds; a block of rows has too few of each of more
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
Result = TypeVar("Result")


class Splitter:
    """Gives each row in use a fold, by its place among those rows alone: the same for every source and batch size.

    Each run of `count` rows has one row of each fold, in an order drawn at random, so the folds are of one size.
    """

    def __init__(self, count: int, seed: Any) -> None:
        if not (isinstance(seed, Integral) and int(seed) >= 0):
            raise SuoraError(f"seed must be a whole number from 0 up, not {seed!r}. Try {keyword('seed', 0)}.")
        self.count, self._seed, self._orders = count, int(seed), np.zeros((0, count), np.min_scalar_type(count))

    def folds(self, start: int, size: int) -> NDArray[Any]:
        """Of some consecutive rows."""
        first, stop = start // self.count, -(-(start + size) // self.count)
        n_orders = max(_TABLE_ELEMENTS // self.count, 1)
        if len(self._orders) < min(stop, n_orders):
            keys = np.random.default_rng(self._seed).random((min(stop, n_orders), self.count))
            self._orders = keys.argsort(axis=1).astype(self._orders.dtype)
        runs = np.arange(first, stop, dtype=np.uint64)
        # Later runs take the orders again, in a sequence that keeps time with no cycle of the rows.
        drawn = np.where(runs < n_orders, runs, ((runs * runs * _GOLDEN) >> np.uint64(32)) % np.uint64(n_orders))
        return self._orders.take(drawn.astype(np.intp), axis=0).ravel()[start % self.count :][:size]


class Folds:
    """By count, by the rows' one grouping of clusters, or as given for the rows of one matrix."""

    def __init__(self, splitter: Splitter | None = None, given: NDArray[Any] | None = None) -> None:
        self._splitter, self._given, self._start, self._grouping = splitter, given, 0, Grouping(("fold",))
        self._last: tuple[DesignMatrix, NDArray[Any]] | None = None

    @classmethod
    def checked(cls, folds: Any, seed: Any, roles: Roles) -> tuple["Folds", Roles]:
        """From the keywords, with the roles that then deliver a column of folds."""
        if isinstance(folds, Number | bool | None):
            if not (isinstance(folds, Integral) and 2 <= int(folds) <= _MOST_PRODUCTS):
                raise SuoraError(
                    f"folds is a whole number from 2 up, or a column, not {folds!r}: one fold would leave nothing "
                    f"to fit. Try {keyword('folds', 10)}."
                )
            return cls(Splitter(int(folds), seed)), roles._replace(clusters=())
        return cls(), roles._replace(clusters=(folds,))

    def each(self, matrices: Iterable[DesignMatrix]) -> Iterator[tuple[DesignMatrix, NDArray[Any]]]:
        """The matrices of one pass, each with the number of each row's fold."""
        self._start = 0
        return ((matrix, self._numbers(matrix)) for matrix in matrices)

    def _numbers(self, matrix: DesignMatrix) -> NDArray[Any]:
        start, self._start = self._start, self._start + matrix.n_rows
        if self._last is None or self._last[0] is not matrix:
            if self._splitter is not None:
                numbers = self._splitter.folds(start, matrix.n_rows)
            elif self._given is not None:
                numbers = self._given if matrix.kept is None else self._given[matrix.kept]
            else:
                numbers = self._grouping.codes(Batch(matrix.n_rows, {}, {"fold": matrix.clusters[0]}, str))
            self._last = matrix, numbers
        return self._last[1]

    def in_order(self, n_rows: int) -> dict[int, Any]:
        """After a pass over this many rows: the number of each fold, with its name."""
        if self._given is not None:
            return {number: number for number in range(int(self._given.max()) + 1)}
        if self._splitter is None:
            order, (names,) = self._grouping.in_order()
            if len(order) < 2:
                raise SuoraError(
                    f"The column of folds is {shown(names[0])} in every row used, and one fold leaves nothing to "
                    "fit. Choose one with more values."
                )
            return dict(zip(order.tolist(), names, strict=True))
        if (count := self._splitter.count) > n_rows:
            raise SuoraError(
                f"There are more folds ({count:,}) than rows ({n_rows:,}). Give {keyword('folds', n_rows)} at "
                "most, which leaves out one row at a time."
            )
        return {number: number + 1 for number in range(count)}

    def moments(self, matrix: DesignMatrix, splits: int = 0) -> Moments:
        """Of the next matrix of the first pass, with those of its folds."""
        if not matrix.n_rows:
            return matrix.moments(splits)
        if self._splitter is not None and self._splitter.count * matrix.n_basis**2 > _MOST_PRODUCTS:
            raise _too_many(self._splitter.count, matrix)
        numbers = self._numbers(matrix)
        if (size := int(numbers.max()) + 1) * matrix.n_basis**2 > _MOST_PRODUCTS:
            raise _too_many(size, matrix)
        if not splits and size <= _MOST_IN_BLOCKS and matrix.is_dense:
            parts = _moments_by_blocks(matrix, numbers, size)
        else:
            order, edges = sorted_by_group(numbers, size)
            spans = (
                (number, order[start:stop]) for number, (start, stop) in enumerate(pairwise(edges)) if stop > start
            )
            parts = {number: matrix.subset(rows).moments(splits) for number, rows in spans}
        return replace(reduce(Moments.plus, parts.values()), counts=matrix.row_counts(), folds=cast(Any, parts))


def _too_many(n_folds: int, matrix: DesignMatrix) -> SuoraError:
    return SuoraError(
        f"The moments of {n_folds:,} folds of {matrix.n_basis:,} columns would take over 2 GB. Use fewer folds."
    )


def _moments_by_blocks(matrix: DesignMatrix, numbers: NDArray[Any], size: int) -> dict[int, Moments]:
    """Each block is made once, and sorted into its folds while it is in the cache."""
    length, numbers = (
        max(matrix.block_rows() * min(size // 2, 4), matrix.block_rows()),
        numbers.astype(np.uint8, copy=False),
    )

    def of_block(span: slice) -> Sums:
        block, own = matrix.weighted(span), numbers[span]
        if (own[1:] < own[:-1]).any():
            order = own.argsort(kind="stable")
            values = block.values
            values = (
                values.T.take(order, axis=0).T if values.strides[0] < values.strides[1] else values.take(order, axis=1)
            )
            block, own = Block(values, tuple(cells.at(order) for cells in block.cells)), own[order]
        edges = own.searchsorted(np.arange(size + 1, dtype=np.uint8))
        grams = (
            block.at(slice(*ends)).gram(None, not matrix.is_weighted) if ends[1] > ends[0] else 0.0
            for ends in pairwise(edges.tolist())
        )
        return Sums((np.diff(edges), *grams))

    sizes, *grams = matrix.sum_blocks(of_block, max(length, matrix.gram_rows() * bool(matrix.cells))).parts
    error = matrix.summation_error(min(length, matrix.n_rows)) + cholesky_error(matrix.n_basis)
    counts = sizes if matrix.counts is None else np.bincount(numbers, matrix.counts, size)
    parts = {}
    for number in np.flatnonzero(sizes).tolist():
        gram = unpack(matrix.n_dense, matrix.cells, grams[number])
        parts[number] = Moments(
            matrix.basis, gram, np.sqrt(error * gram.diagonal()), RowCounts(int(counts[number]), int(sizes[number]))
        )
    return parts


def training_moments(parts: Sequence[Moments]) -> Iterator[Moments]:
    """For each fold, the sum of those before it and of those after it."""
    later = list(accumulate(parts[:0:-1], Moments.plus))
    yield later.pop()
    for earlier in accumulate(parts[:-1], Moments.plus):
        yield earlier.plus(later.pop()) if later else earlier


class TrainingRows(NamedTuple):
    """The rows outside one fold, as an `AnotherPass`."""

    passes: Passes
    folds: Folds
    number: int

    def total(self, function: Callable[..., Result], *arguments: Any) -> Result:
        each = self.folds.each(self.passes.matrices())
        return pairwise_sum(
            function(matrix.subset(np.flatnonzero(numbers != self.number)), *arguments) for matrix, numbers in each
        )

    def take(self, problems: Indices) -> AnotherPass:
        raise NotImplementedError("These are the rows of one problem.")
