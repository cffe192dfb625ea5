"""The rows of one batch in a basis, and the passes over them: for their moments, and for their residuals."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from itertools import combinations
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from suora.numerics.basis import Basis, sample_span
from suora.numerics.blocks import HOST, RUN, Block, Cells, Device, unpack
from suora.numerics.double_double import (
    DOUBLE_ROUNDOFF,
    ROUNDOFF,
    TINY,
    Double,
    Floats,
    Indices,
    Mask,
    Real,
    each,
    rounded,
    square_root,
    sum_of_squares,
)
from suora.numerics.levels import CodeSums, for_sums, require_room, rows_for_sums
from suora.numerics.linalg import diagonal
from suora.numerics.moments import Moments, RowCounts, cholesky_error
from suora.numerics.threads import Sums, pairwise_sum, parallel_map

Result = TypeVar("Result")

BLOCK_ELEMENTS = 120_000  # stays in a core's own cache, with room for what is made from it
_GRAM_BLOCK_ELEMENTS = 1_000_000  # a plain pass makes nothing else, and longer blocks pass the GIL less often
_NARROW = 8  # calls on fewer columns are so short that threads would spend their time passing the GIL
_WIDEST_THREADED = 2048  # past this a product for each thread costs too much memory, and BLAS threads it well
_TASKS = 16  # few enough that handing out work costs nothing; fixed, so that sums do not depend on the threads
_FEW_TASKS = 4  # for a pass of a millisecond or so
_WIDE = 32  # columns that make enough work of half as many elements
_LONGEST_GRAM_BLOCK = 1 << 17
_LONGEST_SPLIT_BLOCK = 16384  # a longer block leaves fewer bits to each slice
_SAMPLE_ROWS, _SHORTEST_SAMPLED = 64, 4096
_EXACT_SUM_ERROR = 1e-29
_BLOCKS_SAMPLED = 5
_MANY_REPEATS = 8  # in one column of the sample
# A row's rounding error is simulated with these many signs, each a pseudo-random function of the row's own values.
_SIGN_MULTIPLIERS = (1009.37, 3571.91, 7919.53, 15013.17)
N_SIMULATIONS = len(_SIGN_MULTIPLIERS)
_SIMULATION_MARGIN = 8.0


class AnotherPass(Protocol):
    """A way to go over the rows of a fit again, wherever they are."""

    def total(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """The sum of `function(matrix, *arguments)` over the design matrices that hold the rows.

        In a batch, the arguments are cut to the problems of each matrix, and the function returns `Sums`.
        """

    def take(self, problems: Indices) -> "AnotherPass":
        """The same for some problems of a batch."""


class DesignMatrix(ABC):
    """The rows in use, made a block at a time. They are the input rows `kept`, or all `n_input` if that is None."""

    basis: Basis
    n_rows: int
    n_dense: int
    n_input: int
    kept: Real | None = None
    cells: tuple[Cells, ...] = ()
    weights: Real | None = None  # positive, like `counts`: rows of weight zero are not kept
    counts: Real | None = None
    clusters: tuple[Any, ...] = ()  # the labels of each grouping
    n_dropped = 0  # for missing values
    n_excluded = 0
    n_unconnected = 0  # of those, the rows whose sum of fixed effects is unknown
    missing: Mapping[str, int] = RowCounts(0, 0).missing
    device: Device = HOST
    has_ones = True  # whether the constant is one in every row of an unweighted block

    @abstractmethod
    def block(self, span: slice, exact: bool = False) -> Block:
        """Some rows, unweighted."""

    @abstractmethod
    def inexact_inputs(self) -> Mask:
        """For each input, whether it holds any value but the whole numbers that its type holds exactly."""

    def offsets(self, span: slice) -> Floats | None:
        """What some rows' fitted values hold beside the terms, if anything. The basis has the response less that."""
        return None

    def require_finite(self, allow_nan: bool = False) -> None:  # noqa: B027
        """Name the first value that is not finite, if the rows were not screened for such values."""

    def total(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Rows that are all in one matrix are their own `AnotherPass`."""
        return function(self, *arguments)

    def take(self, problems: Indices) -> AnotherPass:
        raise NotImplementedError("This matrix holds one problem.")

    def subset(self, rows: Indices) -> Self:
        """Some of the rows in use, in their order. The others count as excluded."""
        xp, part, places = self.device.xp, copy(self), self.device.put(rows)
        places = xp.astype(places, xp.int64)
        part.kept = places if self.kept is None else xp.take(self.kept, places)
        part.weights, part.counts = (
            None if each is None else xp.take(each, places) for each in (self.weights, self.counts)
        )
        part.cells, part.clusters = tuple(cells.at(rows) for cells in self.cells), ()
        part.n_rows, part.n_dropped, part.n_excluded, part.missing = len(rows), 0, self.n_input - len(rows), {}
        return part

    @property
    def n_basis(self) -> int:
        return self.n_dense + sum(cells.size * len(cells.multiplies) for cells in self.cells)

    @property
    def is_dense(self) -> bool:
        """Whether a block's values are a NumPy array."""
        return self.device is HOST

    @property
    def is_weighted(self) -> bool:
        return self.weights is not None or self.counts is not None

    def row_counts(self) -> RowCounts:
        n, log_weights, xp = self.n_rows, 0.0, self.device.xp
        if self.counts is not None:
            n = int(xp.sum(self.counts))
        if self.weights is not None:
            logs = xp.log(self.weights)
            log_weights = float(xp.sum(logs if self.counts is None else logs * self.counts))
        n_weightless = self.n_input - self.n_dropped - self.n_excluded - self.n_rows
        return RowCounts(n, self.n_rows, self.n_dropped, n_weightless, log_weights, self.missing)

    def at_input_rows(self, values: Real) -> Real:
        """One value for each input row, from one for each row in use; NaN at the others."""
        if self.kept is None:
            return values
        spread = np.full(self.n_input, np.nan)
        spread[self.device.get(self.kept)] = values
        return spread

    def weighted(self, span: slice, exact: bool = False, counted: bool = True) -> Block:
        """Some rows, each times the square root of its weight and, if `counted`, of its count."""
        block, counts = self.block(span, exact), self.counts if counted else None
        if self.weights is not None or counts is not None:
            first, *other = (values[..., span] for values in (self.weights, counts) if values is not None)
            block.scale_rows(square_root(math.prod(other, start=Double.of(first) if exact else first)))
        return block

    def block_rows(self, width: int = 0) -> int:
        """The length of a block, for work that holds `width` numbers a row (by default, the dense columns)."""
        width = width or self.n_dense
        if width < _NARROW:
            return min(2 * BLOCK_ELEMENTS // width, 1 << 16)
        return max(BLOCK_ELEMENTS // width, min(8 * width, 2560))

    def gram_rows(self, splits: int = 0) -> int:
        """The length of a block whose cross-products are taken. With cells, their tables must not outgrow the rows."""
        length = min(self.block_rows(), _LONGEST_SPLIT_BLOCK) if splits else self.block_rows()
        if not splits:
            elements = _GRAM_BLOCK_ELEMENTS // (1 if self.n_dense < _WIDE else 2)
            length = max(length, min(elements // self.n_dense, _LONGEST_GRAM_BLOCK))
        if not self.cells:
            return length
        sizes = [cells.size for cells in self.cells]
        return max(length, min(2 * sum(sizes) + sum(a * b for a, b in combinations(sizes, 2)), 1 << 20))

    def sum_blocks(self, function: Callable[[slice], Result], length: int) -> Result:
        """The sum of `function` over the spans of the blocks, in a fixed tree. There must be at least one row."""
        if self.n_rows <= length:
            return function(slice(0, self.n_rows))
        n_blocks = -(-self.n_rows // length)
        n_tasks = min(1 << (n_blocks - 1).bit_length(), _FEW_TASKS if n_blocks < _TASKS else _TASKS)
        in_task = -(-n_blocks // n_tasks)
        # Blocks are of one length, a multiple of the short products', so that the tasks end together.
        step = -(-self.n_rows // (n_tasks * in_task))
        step += -step % RUN if step > 2 * RUN else 0
        spans = [slice(start, min(start + step, self.n_rows)) for start in range(0, self.n_rows, step)]
        tasks = [spans[start : start + in_task] for start in range(0, len(spans), in_task)]
        if self.device is not HOST or self.n_dense > _WIDEST_THREADED:
            return pairwise_sum(map(function, spans))
        return pairwise_sum(parallel_map(lambda task: pairwise_sum(map(function, task)), tasks))

    def combined(self, maps: Floats) -> Floats:
        """Combinations of the basis, one for each row of `maps`, in every row in use, unweighted."""
        combined = np.empty((len(maps), self.n_rows))

        def fill(span: slice) -> int:
            combined[:, span] = self.device.get(self.block(span).combine(maps))
            return 0

        with np.errstate(all="ignore"):
            self.sum_blocks(fill, self.block_rows(self.n_dense + len(maps)))
        return combined

    def moments(self, splits: int = 0) -> Moments:
        """One pass: plain with no splits, else with each block cut into slices that multiply exactly."""
        gram, errors = self.cross_products(splits)
        typical_weight = 0.0
        if self.is_weighted and self.n_rows:
            span, given = sample_span(self.n_rows), (self.weights, self.counts)
            sample = math.prod(self.device.get(values[span]) for values in given if values is not None)
            typical_weight = self.n_rows * float(np.median(sample))
        return Moments(self.basis, gram, np.sqrt(errors), self.row_counts(), splits, typical_weight)

    def cross_products(self, splits: int) -> tuple[Real, Floats]:
        """The cross-products of the basis, and the squares of their noise."""
        if not self.n_rows:
            empty = np.zeros((self.n_basis, self.n_basis))
            return Double.of(empty) if splits else empty, np.zeros(self.n_basis)
        length = self.gram_rows(splits) if self.n_rows > RUN else RUN
        error = self.summation_error(min(length, self.n_rows))
        if not splits:
            gram = self.sum_blocks(self._plain_gram, length)
            gram = unpack(self.n_dense, self.cells, gram)
            return gram, (error + cholesky_error(len(gram))) * diagonal(gram)
        packed, rest = self.sum_blocks(lambda span: self.weighted(span, exact=True).exact_gram(splits), length).parts
        gram = each(partial(unpack, self.n_dense, self.cells), packed)
        squares = np.abs(diagonal(gram.hi))
        # Only the products with the rest are rounded, so the error shrinks with the rest's share of a column.
        share = np.sqrt(np.max(rest / np.where(squares > 0, squares, np.inf), axis=0))
        return gram, (2 * error * share + 4 * DOUBLE_ROUNDOFF) * squares

    def _plain_gram(self, span: slice) -> Floats:
        block = self.weighted(span)
        return block.gram(None, has_ones=self.has_ones and not self.is_weighted)

    def sums_by_level(
        self, codes: Sequence[Indices], sizes: Sequence[int], exact: bool
    ) -> tuple[tuple[Real, ...], float]:
        """For each of some groupings, a row of the weighted sums of the basis for each level; and their error."""
        for size in sizes:
            require_room(size, self.n_basis)
        if not self.n_rows:
            return tuple(np.zeros((size, self.n_basis)) for size in sizes), 0

        def of_block(span: slice) -> Sums:
            block = self.block(span, exact)
            columns = each(lambda part: Block(part, block.cells).dense(), block.values)
            weights = self.total_weights(span, exact) if self.is_weighted else None
            columns = columns if exact else for_sums(columns)
            if exact and weights is not None:
                columns, weights = columns * weights, None
            return Sums(
                tuple(CodeSums.of(columns, own[span], size, weights) for own, size in zip(codes, sizes, strict=True))
            )

        length = max(rows_for_sums(own, self.block_rows(self.n_basis)) for own in codes)
        length = min(length, max(8 * _GRAM_BLOCK_ELEMENTS // self.n_basis, RUN))
        sums = tuple(own.table(size) for own, size in zip(self.sum_blocks(of_block, length).parts, sizes, strict=True))
        if exact:
            return sums, _EXACT_SUM_ERROR
        # A level's run is its share of a block, unless the rows are sorted by it.
        shares = (np.bincount(own[: length // 8]).max(initial=0) * 8 for own in codes if self.n_rows > RUN)
        return sums, self.summation_error(min(length, self.n_rows), min(max(shares, default=0), self.n_rows))

    def total_weights(self, span: slice, exact: bool = False) -> Real:
        """Of some weighted rows: each one's weight times its count."""
        first, *other = (values[..., span] for values in (self.weights, self.counts) if values is not None)
        return math.prod(other, start=Double.of(first) if exact else first)

    def absorbed_leverages(self, span: slice) -> Floats | None:
        """What the fixed effect with the most levels adds to the leverages of some rows, if there is one."""
        return None

    def summation_error(self, length: int, run: int = 0) -> float:
        """The error of a plain sum of products, relative to the two columns' norms, with a margin of about four.

        Rounding errors of varied values cancel like a random walk (Higham and Mary 2019). A value that repeats
        rounds the same way each time, so that the error grows with the length of the run instead.
        """
        run = max(run, self.device.longest_run(self.n_dense, length))
        if self.cells:
            starts = {(self.n_rows - length) * step // _BLOCKS_SAMPLED for step in range(_BLOCKS_SAMPLED + 1)}
            blocks = (cells.codes[start : start + length] for cells in self.cells for start in starts)
            run = max(run, *(int(np.bincount(codes).max()) for codes in blocks))
        growth = run / math.sqrt(self.n_rows) + math.sqrt(length / RUN * length / self.n_rows)
        repetition = 1.0 if self.n_rows < _SHORTEST_SAMPLED else self._repetition()
        return ROUNDOFF * (8 + max(growth, repetition * run / 3))

    def _repetition(self) -> float:
        """From 0 to 1. A sample of varied values repeats one or two by chance, most of all in float32."""
        sample = self.device.get(self.weighted(sample_span(self.n_rows, _SAMPLE_ROWS)).values)
        return min(inexact_repeats(sample) / _MANY_REPEATS, 1.0)


def inexact_repeats(sample: Floats) -> int:
    """The most values that repeat along the last axis, small integers aside: sums of their products are exact."""
    ordered = np.sort(sample)
    later = ordered[..., 1:]
    is_inexact = (later != np.rint(later)) | (np.abs(later) > 2**18)
    return int(np.max(np.count_nonzero((later == ordered[..., :-1]) & is_inexact, axis=-1)))


def cross_products(matrix: DesignMatrix, splits: int) -> Sums:
    """`DesignMatrix.cross_products` in a form that adds up."""
    return Sums(matrix.cross_products(splits))


def residual_sums(matrix: DesignMatrix, maps: Real, tolerances: Floats | None, splits: int) -> Sums:
    """For the combinations of the basis in the rows of `maps`: their products with the basis, and their squares.

    The combinations are formed row by row, where cancellation costs half the digits that it costs in moments, and
    none if `maps` is a `Double`. With `tolerances`, the sums also hold how many rows pass theirs, as
    `count_violations` has it, and `inexact_inputs`.
    """
    xp = matrix.device.xp

    def of_block(span: slice) -> Sums:
        block = matrix.weighted(span, exact=bool(splits))
        residuals = rounded((block if isinstance(maps, Double) else block.rounded()).combine(maps))
        with_basis = block.exact_products_with(residuals, splits) if splits else block.products_with(residuals)
        sums = with_basis, matrix.device.get(sum_of_squares(residuals, xp))
        if tolerances is None:
            return Sums(sums)
        return Sums((*sums, _count(block, xp.abs(residuals) > abs(block).combine(tolerances))))

    if matrix.n_rows:
        length = matrix.block_rows(matrix.n_dense + maps.shape[0])
        sums = matrix.sum_blocks(of_block, min(length, matrix.gram_rows(splits)) if splits else length).parts
    else:
        sums = (np.zeros(maps.shape), *[np.zeros(maps.shape[0])] * (1 if tolerances is None else 2))
    return Sums(sums if tolerances is None else (*sums, matrix.inexact_inputs()))


def count_violations(matrix: DesignMatrix, maps: Floats, tolerances: Floats, movements: Floats | None) -> Sums:
    """For each combination in `maps`, how many rows leave more of it than rounding explains; and simulated errors.

    A row's own tolerance is `tolerances` times the sizes of its values. The other rows' rounding moves its fitted value
    too. That is estimated from a few simulations (Kenney and Laub 1994): without `movements`, this pass gives every row
    an error as large as its tolerance, and sums their products with the basis. The regressions of those errors are
    the `movements` of the next pass. Equal rows get equal errors, as they would from real rounding.
    """
    xp, count = matrix.device.xp, len(maps)
    if not matrix.n_rows:
        return Sums((np.zeros(count), np.zeros((N_SIMULATIONS * count, matrix.n_basis)) if movements is None else 0))

    def of_block(span: slice) -> Sums:
        block = matrix.weighted(span)
        residuals, allowed = block.combine(maps), abs(block).combine(tolerances)
        if movements is not None:
            moved = xp.reshape(xp.abs(block.combine(movements)), (N_SIMULATIONS, *residuals.shape))
            allowed = allowed + _SIMULATION_MARGIN / N_SIMULATIONS * xp.sum(moved, axis=0)
            return Sums((_count(block, xp.abs(residuals) > allowed), 0))
        shares = residuals / (allowed + TINY)
        phases = xp.concat([shares * multiplier for multiplier in _SIGN_MULTIPLIERS], axis=0)
        errors = (2 * (phases - xp.floor(phases)) - 1) * xp.concat([allowed] * N_SIMULATIONS, axis=0)
        return Sums((_count(block, xp.abs(residuals) > allowed), block.products_with(errors)))

    return matrix.sum_blocks(of_block, matrix.block_rows(matrix.n_dense + N_SIMULATIONS * count))


def _count(block: Block, flags: Real) -> Indices:
    counts: Indices = block.device.get(block.device.xp.count_nonzero(flags, axis=-1))
    return counts
