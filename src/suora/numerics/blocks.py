"""A block of rows in the basis, and the kernels that multiply it: dense columns by BLAS, cells by grouped sums.

The basis has dense columns, the constant first, and then columns for cells: a dense column times the indicator of
one level, or of one combination of levels. Those are never built. A block is stored transposed, with one array row
for each dense column. In a batch its shape is (columns, problems, rows), and every column is dense.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from suora.numerics.basis import ChangeOfBasis
from suora.numerics.double_double import (
    MOST_SPLITS,
    Double,
    Floats,
    Indices,
    Mask,
    Real,
    each,
    rounded,
    split,
    sum_of_squares,
)
from suora.numerics.linalg import problems_first, problems_last, transposed
from suora.numerics.threads import Sums, pairwise_sum

RUN = 256  # rows in one short product
_WIDEST_IN_PANELS, _WIDEST_IN_RUNS = 64, 240  # columns, stored one by one and row by row
_LONG_RUN = 1024
_FEWEST_FOR_SPARSE_SUMS = 8, 8192  # columns and rows
_FEW_MAPS = 4
_FAINT_CELL = 2.0**-30  # of a column's sum of squares


class Device:
    """Where the values of blocks are. This one is NumPy's own memory."""

    xp: Any = np  # the array namespace

    def put(self, values: NDArray[Any]) -> Real:
        return values

    def get(self, values: Real) -> Real:
        return values

    def empty(self, *shape: int) -> Real:
        return np.empty(shape)

    def products(self, left: Real, right: Real | None = None, has_ones: bool = False) -> Floats:
        """As the function of this name, with the result in NumPy's memory."""
        return products(left, right, has_ones)

    def longest_run(self, width: int, n_rows: int) -> int:
        """The most terms that `products` may add one after another, whatever order BLAS takes them in."""
        run = RUN if width <= _WIDEST_IN_PANELS else _LONG_RUN if width <= _WIDEST_IN_RUNS else n_rows
        return n_rows if n_rows <= run else run + n_rows // RUN


HOST = Device()


def products(left: Floats, right: Floats | None = None, has_ones: bool = False) -> Floats:
    """The dot product of each row of `left` with each row of `right`, which is `left` itself by default.

    Rows are multiplied as a batch of short products, which are then added. That bounds the run of additions, and so
    the rounding error, and BLAS has kernels for small matrices that need not copy their operands.
    `has_ones` says that the first row of `left` is all ones.
    """
    width, n_rows = len(left), left.shape[-1]
    if left.ndim == 2 and (n_rows <= RUN or width > _WIDEST_IN_RUNS):
        return left.dot(left.T if right is None else right.T)  # type: ignore[no-any-return]
    is_row_major = left.strides[0] < left.strides[-1]
    run = RUN if width <= _WIDEST_IN_PANELS else RUN // (1 + (width > 120)) if is_row_major else _LONG_RUN
    whole = n_rows - n_rows % run
    if whole in (0, n_rows):
        runs, last = _in_runs(left, min(run, n_rows)), None
    else:
        runs, last = (
            _in_runs(left[..., :whole], run),
            products(left[..., whole:], right if right is None else right[..., whole:], has_ones),
        )
    if right is None and run != _LONG_RUN:
        total = _symmetric_products(runs, has_ones)
    else:
        total = _added(runs @ (runs if right is None else _in_runs(right[..., : whole or None], runs.shape[-1])).mT)
    return problems_last(total) if last is None else problems_last(total) + last


def _in_runs(rows: Floats, run: int) -> Floats:
    """A view whose last three axes are the runs, the columns, and the rows of one run."""
    runs = rows.reshape(*rows.shape[:-1], -1, run)
    return runs.transpose(1, 0, 2) if rows.ndim == 2 else runs.transpose(1, 2, 0, 3)


def _added(parts: Floats) -> Floats:
    return parts[..., 0, :, :] if parts.shape[-3] == 1 else np.add.reduce(parts, axis=-3)


def _symmetric_products(runs: Floats, has_ones: bool) -> Floats:
    """The upper triangle by panels of columns. None is square, as NumPy would hand that to the slower `syrk`."""
    *batch, n_runs, width, run = runs.shape
    gram, first = np.empty((*batch, width, width)), runs[..., 0, :]
    gram[..., 0, 0] = n_runs * run if has_ones else np.add.reduce(np.vecdot(first, first), axis=-1)
    panel, stop = 8 if width < 17 else 16 if width <= _WIDEST_IN_PANELS else 32, width
    while stop > 1:
        # NumPy keeps the GIL during a product whose result is small, so a narrow last panel joins the one before.
        start = stop - panel if stop > panel + 3 else 1
        gram[..., :stop, start:stop] = _added(runs[..., :stop, :] @ runs[..., start:stop, :].mT)
        stop = start
    return np.where(_below_diagonal(width), gram.mT, gram)


@cache
def _below_diagonal(size: int) -> Mask:
    return np.tri(size, k=-1, dtype=bool)


class Cells(NamedTuple):
    """One partition of the rows. It adds `size` basis columns for each dense column in `multiplies`."""

    codes: Indices
    size: int
    multiplies: tuple[int, ...]

    def at(self, rows: Any) -> "Cells":
        return Cells(self.codes[rows], self.size, self.multiplies)


def cell_columns(n_dense: int, partitions: Sequence[Cells]) -> Iterator[tuple[Cells, int, slice]]:
    """Each run of cell columns: its partition, its dense column, and its place in the basis."""
    start = n_dense
    for cells in partitions:
        for dense in cells.multiplies:
            yield cells, dense, slice(start, start + cells.size)
            start += cells.size


@dataclass(slots=True)
class Block:
    """Some rows. Their `values` are a `Double` if they are exact."""

    values: Real
    cells: tuple[Cells, ...] = ()
    device: Device = HOST

    def like(self, values: Real) -> Self:
        """The same rows with other values."""
        return replace(self, values=values)

    def rounded(self) -> Self:
        return self.like(self.values.hi) if isinstance(self.values, Double) else self

    def __abs__(self) -> Self:
        return self.like(self.device.xp.abs(rounded(self.values)))

    def scale_rows(self, factors: Real) -> None:
        self.values *= factors

    def column(self, place: int) -> Real:
        """The values of the constant or of a response."""
        return self.values[place, ...]

    def at(self, rows: slice) -> "Block":
        """Some of the rows."""
        return Block(self.values[..., rows], tuple(cells.at(rows) for cells in self.cells), self.device)

    def cell_columns(self) -> Iterator[tuple[Cells, int, slice]]:
        return cell_columns(self.values.shape[0], self.cells)

    def dense(self) -> Floats:
        """Every column of the basis, cells included, in NumPy's memory."""
        values: Floats = self.device.get(self.values)
        cells = [(own.codes == np.arange(own.size)[:, None]) * values[dense] for own, dense, _ in self.cell_columns()]
        return np.concatenate((values, *cells)) if cells else values

    def joined(self, later: Sequence["Block"]) -> "Block":
        """These rows and then those of other blocks."""
        return Block(np.hstack([block.dense() for block in (self, *later)])) if later else self

    def working_columns(self, change: ChangeOfBasis) -> tuple[Floats, Any, Floats]:
        """The constant, the slopes' columns and the responses, with one row for each observation."""
        basis, p = self.dense(), change.n_terms
        columns = change.from_products(basis)
        return basis[0], columns[change.has_intercept : p].T, columns[p : p + len(change.responses)].T

    def combine(self, maps: Real) -> Real:
        """Combinations of the basis columns, one for each row of `maps`, which is a `Double` for exact ones."""
        values, n_dense = self.values, self.values.shape[0]
        if isinstance(maps, Double) and maps.ndim == 2 and maps.shape[0] > _FEW_MAPS and self.device is HOST:
            # The extended matrix product needs its inner axis balanced, which powers of two do without rounding.
            scales = np.exp2(np.frexp(np.abs(maps.hi[:, :n_dense]).max(axis=0))[1])
            left = each(lambda part: part[:, :n_dense] / scales, maps)
            combined = left @ each(lambda part: part * scales[:, None], Double.of(values))
        elif isinstance(maps, Double):
            weights = each(lambda part: self.device.put(part[:, :n_dense, ..., None]), maps)
            combined = pairwise_sum(weights[:, place, ...] * values[place, ...] for place in range(n_dense))
        elif maps.ndim == 3:
            return (np.ascontiguousarray(problems_first(maps)) @ values.transpose(1, 0, 2)).transpose(1, 0, 2)
        else:
            combined = self.device.put(maps[:, :n_dense]) @ values
        for cells, dense, place in self.cell_columns():
            combined += each(partial(np.take, indices=cells.codes, axis=1, mode="wrap"), maps[:, place]) * values[dense]
        return combined

    def products_with(self, rows: Real) -> Floats:
        """The dot product of each of some vectors, which have a value for each row, with every basis column."""
        found = [self.device.products(rows, self.values)]
        for cells, dense, _ in self.cell_columns():
            found.append(np.array([np.bincount(cells.codes, row * self.values[dense], cells.size) for row in rows]))
        return np.concatenate(found, axis=1)

    def squares(self) -> Floats:
        """The diagonal of A'A."""
        values = self.values
        sums = [np.bincount(cells.codes, values[dense] ** 2, cells.size) for cells, dense, _ in self.cell_columns()]
        return np.concatenate([self.device.get(sum_of_squares(values, self.device.xp)), *sums])

    def gram(self, other: Self | None = None, has_ones: bool = False) -> Floats:
        """A'A, or with another block, A'B + B'A. With cells it is in a compact form that adds up; see `unpack`.

        `has_ones` says that the constant is one in every row.
        """
        a, b = self.values, None if other is None else other.values
        dense = self.device.products(a, b, has_ones)
        if b is not None:
            dense = dense + transposed(dense)
        if not self.cells:
            return dense

        def product(i: int, j: int) -> Real:
            if b is not None:
                return a[i] * b[j] + b[i] * a[j]
            if not has_ones or (i and j):
                return a[i] * a[j]
            return a[i + j] if i + j else None

        runs = list(self.cell_columns())
        tables: list[Any] = [dense.ravel()]
        if all(size >= least for size, least in zip(a.shape, _FEWEST_FOR_SPARSE_SUMS, strict=True)):
            tables += self._sparse_sums(b)
        else:
            tables += (np.bincount(own.codes, product(i, j), own.size) for own, i, _ in runs for j in range(len(a)))
        for (first, i, _), (second, j, _) in combinations(runs, 2):
            if first is not second:
                joint = first.codes * second.size + second.codes
                tables.append(np.bincount(joint, product(i, j), first.size * second.size))
        return np.concatenate(tables)

    def _sparse_sums(self, b: Floats | None) -> Iterator[Floats]:
        """The sums with all dense columns in one sparse product, which unlike `bincount` lets other threads run."""
        from scipy.sparse import csc_array

        a = self.values
        starts = np.arange(a.shape[1] + 1)
        pairs = [(left, np.ascontiguousarray(right.T)) for left, right in ([(a, a)] if b is None else [(a, b), (b, a)])]
        for cells, i, _ in self.cell_columns():
            shape = cells.size, a.shape[1]
            tables = [csc_array((left[i], cells.codes, starts), shape=shape) @ right for left, right in pairs]
            yield np.sum(tables, axis=0).T.ravel()

    def split(self, count: int) -> tuple[list[Self], Self]:
        """Slices whose products with each other are exact, and the rest."""
        slices, rest = split(self.values, count, self.device.xp)
        return list(map(self.like, slices)), self.like(rest)

    def exact_gram(self, splits: int) -> Sums:
        """`gram` in double-double, and the squares of what the slices left, whose products alone are rounded."""
        return pairwise_sum(band._gram_of_slices(splits) for band in self._bands(splits))

    def _gram_of_slices(self, splits: int) -> Sums:
        slices, rest = self.split(splits)
        # With S the sum of the slices, (S + R)'(S + R) is S'S plus the symmetric product of R and S + R/2.
        total = Double.of(rest.gram(self.like(rounded(self.values) - 0.5 * rest.values)))
        for index, piece in reversed(list(enumerate(slices))):
            for finer in slices[index + 1 :]:
                total = total + piece.gram(finer)
            total = total + piece.gram()
        return Sums((total, rest.squares()))

    def exact_products_with(self, rows: Real, splits: int) -> Double:
        """`products_with` in double-double."""
        slices, rest = split(rows, splits, self.device.xp)
        stacked, count, parts = self.device.xp.concat((*slices, rest), axis=0), rows.shape[0], []
        for band in self._bands(splits):
            pieces, left = band.split(splits)
            for found in (piece.products_with(stacked) for piece in (*pieces, left)):
                parts += [Double.of(found[start : start + count]) for start in range(0, len(found), count)]
        return pairwise_sum(reversed(parts))

    def _bands(self, splits: int) -> Iterator[Self]:
        """Blocks that add up to this one, in none of which a cell is so faint that the finest slices would miss it."""
        if self.cells and splits == MOST_SPLITS:
            squares = self.rounded().squares()
            for _, dense, place in self.cell_columns():
                if np.any((squares[place] > 0) & (squares[place] < _FAINT_CELL * squares[dense])):
                    is_faint = rounded(self.values)[dense] ** 2 < _FAINT_CELL * squares[dense]
                    yield self.like(each(partial(np.multiply, ~is_faint), self.values))
                    yield from self.like(each(partial(np.multiply, is_faint), self.values))._bands(splits)
                    return
        yield self


def unpack(n_dense: int, partitions: Sequence[Cells], packed: Floats) -> Floats:
    """The symmetric matrix that `Block.gram` stands for."""
    if not partitions:
        return packed
    runs, start = list(cell_columns(n_dense, partitions)), 0
    gram = np.zeros((runs[-1][2].stop,) * 2)

    def next_table(height: int, width: int) -> Floats:
        nonlocal start
        start += height * width
        return packed[start - height * width : start].reshape(height, width)

    gram[:n_dense, :n_dense] = next_table(n_dense, n_dense)
    for cells, _, place in runs:
        gram[:n_dense, place] = table = next_table(n_dense, cells.size)
        gram[place, :n_dense] = table.T
        for partner, j, other_place in runs:
            if partner is cells:
                np.fill_diagonal(gram[place, other_place], table[j])
    for (first, _, place), (second, _, other_place) in combinations(runs, 2):
        if first is not second:
            gram[place, other_place] = table = next_table(first.size, second.size)
            gram[other_place, place] = table.T
    return gram
