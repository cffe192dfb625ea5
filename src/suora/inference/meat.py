"""The meat of a sandwich: the cross-products of the scores, of their sums by cluster, or of their moving sums.

A score is a row of Q times the row's residual. In those coordinates the bread is the identity.
"""

import hashlib
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse

from suora.data.batch import label_text
from suora.inference.hat_matrix import HatMatrix, HatRows, for_each_row
from suora.numerics.blocks import HOST, Block, Device, products, unpack
from suora.numerics.design_matrix import AnotherPass, DesignMatrix
from suora.numerics.double_double import MOST_SPLITS, Double, Floats, Indices, Real, Scalar, rounded
from suora.numerics.levels import CodeSums, crossed, for_sums, indicators, rows_for_sums
from suora.numerics.linalg import distinct
from suora.numerics.threads import Sums, pairwise_sum, serial_blas

_ROWS_FOR_A_CLUSTER = 4  # at least, in a block, so that a block's table costs less than its rows
_ROWS_FOR_A_LAG = 8  # at least, in a block, so that joining blocks costs less than summing them
_THIN = 50  # clusters for each term
_HIGH_LEVERAGE = 0.5


def _gram(hat: HatMatrix, scores: Real, device: Device = HOST) -> Real:
    return Block(scores).exact_gram(MOST_SPLITS).parts[0] if hat.is_exact else device.products(scores)


class Leverages(NamedTuple):
    """What a pass learns of the leverages, for the error bound. Sums stand in for the largest of their terms."""

    n_pinned: Scalar = 0  # rows of leverage one
    eighth_powers: Scalar = 0.0
    # Over the other rows of high leverage:
    inverse_freedoms: Scalar = 0.0
    inverse_residuals: Scalar = 0.0
    freedom_errors: Scalar = 0.0  # relative; known only to an exact pass


def heteroskedastic_meat(matrix: DesignMatrix, hat: HatMatrix, df: Scalar, power: float, with_leverage: bool) -> Sums:
    """The meat of MacKinnon and White (1985), where residuals are divided by this `power` of one less the leverage.

    The sums are the meat, which is in the basis if `hat.by_cells`, and then the fields of `Leverages`.
    """
    if not matrix.n_rows:
        return Sums((0.0, *Leverages()))
    xp = np if hat.is_exact else matrix.device.xp

    def of_block(span: slice) -> Sums:
        rows, found = hat.rows(matrix, span), Leverages()
        residuals = rounded(rows.residuals())
        if with_leverage:
            leverages, freedom = rows.leverages()
            total = partial(_total, rows.block.device)
            found = Leverages(eighth_powers=total(xp.square(xp.square(xp.square(leverages)))))
            if power and xp.any(is_high := leverages > _HIGH_LEVERAGE):
                is_pinned = xp.isnan(freedom)
                terms = [
                    1 / freedom,
                    1 / xp.abs(residuals),
                    *([rows.leverage_errors() / freedom] if hat.is_exact else []),
                ]
                sums = (total(xp.where(is_high & ~is_pinned, each, 0.0)) for each in terms)
                found = Leverages(total(xp.astype(is_pinned, xp.float64)), found.eighth_powers, *sums)
                residuals = xp.where(is_pinned, for_each_row(np.maximum(df, 1.0) ** -0.5), residuals / freedom**power)
            elif power:
                residuals = residuals / (freedom if power == 1 else xp.sqrt(freedom))
        if rows.counts is not None:
            residuals = residuals * xp.sqrt(rows.counts)
        return Sums((_scaled_gram(rows, residuals), *found))

    return _sum_of_grams(matrix, hat, of_block)


def _scaled_gram(rows: HatRows, factors: Real) -> Real:
    """The cross-products of the rows of Q, each times its factor; by cells, those of the basis. It spoils the rows."""
    if rows.hat.by_cells:
        rows.block.scale_rows(factors)
        return rows.block.gram()
    scores = rows.q()
    scores *= factors
    return _gram(rows.hat, scores, rows.block.device)


def _sum_of_grams(matrix: DesignMatrix, hat: HatMatrix, of_block: Callable[[slice], Sums]) -> Sums:
    """The first of each block's sums is a `_scaled_gram`."""
    gram, *rest = matrix.sum_blocks(of_block, max(hat.block_rows(matrix), hat.by_cells * matrix.gram_rows())).parts
    return Sums((unpack(matrix.n_dense, matrix.cells, gram) if hat.by_cells else gram, *rest))


def in_effects(hat: HatMatrix, gram: Real) -> Real:
    """A total of `_scaled_gram` in the coordinates of Q."""
    return hat.q_map @ gram @ hat.q_map.T if hat.by_cells else gram


def pinned_rows(matrix: DesignMatrix, hat: HatMatrix) -> Sums:
    """The cross-products of the rows of leverage one, as `_scaled_gram` has them, and their number."""
    if not matrix.n_rows:
        return Sums((0.0, 0))

    def of_block(span: slice) -> Sums:
        rows = hat.rows(matrix, span)
        xp = rows.block.device.xp
        is_pinned = xp.astype(xp.isnan(rows.leverages()[1]), xp.float64)
        return Sums((_scaled_gram(rows, is_pinned), _total(rows.block.device, is_pinned)))

    return _sum_of_grams(matrix, hat, of_block)


def phase_gram(matrix: DesignMatrix, hat: HatMatrix, way: int, draw: int, shift: float) -> Sums:
    """Q'(I + C)Q, as `_scaled_gram` has it, where C holds the cosine of a pseudo-random angle of each row's cluster."""
    if not matrix.n_rows:
        return Sums((0.0,))
    labels = matrix.clusters[way]
    digests = b"".join(
        hashlib.blake2b(label_text(level).encode(errors="replace"), digest_size=16).digest() for level in labels.levels
    )
    angles = np.frombuffer(digests, "<u4").reshape(-1, 4)[:, draw] * (2 * math.pi / 2**32)
    roots = np.sqrt(1 + np.cos(angles + shift))

    def of_block(span: slice) -> Sums:
        rows = hat.rows(matrix, span)
        factors = matrix.device.put(roots.take(labels.codes[..., span]))
        return Sums((_scaled_gram(rows, factors if rows.counts is None else factors * rows.counts**0.5),))

    return _sum_of_grams(matrix, hat, of_block)


def _total(device: Device, figures: Real) -> Scalar:
    return device.get(device.xp.sum(figures, axis=-1))


@dataclass(frozen=True)
class ClusterSums:
    """Sums of scores in the basis. They add up over batches, each of which numbers its clusters its own way.

    `scores` has a row for each cluster, or with two groupings each crossing, that has rows.
    It is sparse if the basis has cells. `codes` holds each row's place among the `levels` of each grouping.
    """

    levels: tuple[Sequence[Hashable], ...]
    codes: tuple[Indices, ...]
    scores: Any

    def by(self, way: int) -> Any:
        """The sums for the clusters of one grouping."""
        if len(self.codes) == 1:
            return self.scores
        present, groups = distinct(self.codes[way], len(self.levels[way]))
        return _grouped(groups, len(present), self.scores)

    def meats(self, hat: HatMatrix) -> Sums:
        """As `batched_cluster_meats` gives them."""
        ways = [self.by(way) for way in range(len(self.codes))] + [self.scores] * (len(self.codes) > 1)
        return Sums(tuple(part for scores in ways for part in (_cluster_meat(scores, hat), scores.shape[0])))

    def __add__(self, other: "ClusterSums") -> "ClusterSums":
        if not (len(self.codes[0]) and len(other.codes[0])):
            return self if len(self.codes[0]) else other
        levels, codes = [], []
        for way in range(len(self.codes)):
            places: dict[str, int] = {}
            codes.append(np.concatenate([side._recoded(way, places) for side in (self, other)]))
            levels.append(list(places))
        present, groups = _crossings(codes, levels)
        stack = sparse.vstack if sparse.issparse(self.scores) else np.vstack
        return ClusterSums(
            tuple(levels), present, _grouped(groups, len(present[0]), stack((self.scores, other.scores)))
        )

    def _recoded(self, way: int, places: dict[str, int]) -> Indices:
        """The codes as places among texts, to which those not yet there are added."""
        levels = self.levels[way]
        present, groups = distinct(self.codes[way], len(levels))
        return np.array([places.setdefault(label_text(levels[code]), len(places)) for code in present.tolist()])[groups]


def _crossings(codes: Sequence[Any], levels: Sequence[Sequence[Hashable]]) -> tuple[tuple[Indices, ...], Indices]:
    """The combinations of codes that occur, and each row's place among them."""
    present, groups = crossed(codes, [max(len(labels), 1) for labels in levels])
    return tuple(present), groups


def _grouped(groups: Indices, size: int, scores: Any) -> Any:
    return indicators(groups, size).tocsr() @ scores


def sums_by_group(block: Block, groups: Indices, size: int, weights: Floats) -> Any:
    """The weighted sums of the basis, a row for each of `size` groups. The matrix is sparse if the basis has cells."""
    if not block.cells:
        return indicators(groups, size, weights) @ block.dense().T
    by_cell = [
        sparse.csr_array((block.values[column] * weights, (groups, cells.codes)), shape=(size, cells.size))
        for cells, column, _ in block.cell_columns()
    ]
    return sparse.hstack((sparse.csr_array(indicators(groups, size, weights) @ block.values.T), *by_cell), format="csr")


def cluster_sums(matrix: DesignMatrix, *hats: HatMatrix) -> Sums:
    """The `ClusterSums` of each of some solutions in one basis and one precision."""
    levels = tuple(labels.levels for labels in matrix.clusters)
    present, groups = _crossings([labels.codes for labels in matrix.clusters], levels)
    size, is_sparse = len(present[0]), bool(matrix.cells)

    def of_block(span: slice) -> Sums:
        rows, own = hats[0].rows(matrix, span), groups[span]
        block = rows.block.rounded()
        scores = [block.device.get(rows.counted(rounded(replace(rows, hat=hat).residuals()))) for hat in hats]
        if is_sparse:
            return Sums(tuple(sums_by_group(block, own, size, each) for each in scores))
        columns = for_sums(block.dense())
        return Sums(tuple(CodeSums.of(columns, own, size, each) for each in scores))

    if not matrix.n_rows:
        tables: Sequence[Any] = [np.zeros((size, 0))] * len(hats)
    elif is_sparse:
        tables = matrix.sum_blocks(of_block, max(matrix.block_rows(), _ROWS_FOR_A_CLUSTER * size)).parts
    else:
        tables = [
            each.table(size) for each in matrix.sum_blocks(of_block, rows_for_sums(groups, matrix.block_rows())).parts
        ]
    return Sums(tuple(ClusterSums(levels, present, table) for table in tables))


def _cluster_meat(scores: Any, hat: HatMatrix) -> Real:
    """From each cluster's sum of scores in the basis, one a row of a dense or sparse matrix."""
    q_map, size = rounded(hat.q_map), scores.shape[0]
    if hat.by_cells and size > len(q_map):
        return q_map @ (scores.T @ scores).toarray() @ q_map.T
    step = max(1_000_000 // len(q_map), len(q_map))
    # BLAS threads a tall, thin product badly, and its threads then spin while the next pass wants the cores.
    with serial_blas(size > _THIN * len(q_map)):
        return pairwise_sum(_gram(hat, (scores[at : at + step] @ q_map.T).T) for at in range(0, size, step))


def batched_cluster_meats(matrix: DesignMatrix, hat: HatMatrix) -> Sums:
    """For each grouping, and for the crossing of two: the meat and the number of clusters, in a batch of problems."""
    rows = hat.rows(matrix, slice(0, matrix.n_rows))
    scores, is_row = rounded(rows.q()) * rows.counted(rounded(rows.residuals())), rounded(rows.block.column(0)) != 0
    ways = [_numbered_in_rows(labels.codes, len(labels.levels)) for labels in matrix.clusters]
    if len(ways) == 2:
        ways.append(_numbered_in_rows(ways[0][0] * ways[1][1] + ways[1][0], ways[0][1] * ways[1][1]))
    parts = []
    for codes, size in ways:
        places, shape = (codes + size * np.arange(len(codes))[:, None]).ravel(), (len(codes), size)
        *sums, n_rows = (
            np.bincount(places, each.ravel(), math.prod(shape)).reshape(shape) for each in (*scores, is_row)
        )
        parts += [_gram(hat, np.array(sums)), np.count_nonzero(n_rows, axis=1)]
    return Sums(tuple(parts))


def _numbered_in_rows(codes: Indices, size: int) -> tuple[Indices, int]:
    """Codes below `size`, numbered anew in each row of their matrix if that makes them fewer, with their new limit."""
    length = codes.shape[1]
    if size <= length:
        return codes.astype(np.intp, copy=False), size
    bits = length.bit_length()
    tagged = np.sort(codes.astype(np.int64) << bits | np.arange(length))
    ranks = np.zeros(codes.shape, dtype=np.intp)
    np.cumsum((tagged[:, 1:] ^ tagged[:, :-1]) >> bits != 0, axis=1, out=ranks[:, 1:])
    numbered = np.empty_like(ranks)
    np.put_along_axis(numbered, tagged & (1 << bits) - 1, ranks, axis=1)
    return numbered, int(ranks[:, -1].max()) + 1


class _Scores(NamedTuple):
    """The scores of consecutive rows, one a column, with their counts."""

    values: Floats
    counts: Floats | None

    def then(self, later: "_Scores") -> "_Scores":
        counts = None if self.counts is None or later.counts is None else np.concatenate((self.counts, later.counts))
        return _Scores(np.concatenate((self.values, later.values), axis=-1), counts)

    def first(self, count: int) -> "_Scores":
        return self._taken(slice(count))

    def last(self, count: int) -> "_Scores":
        return self._taken(slice(max(self.values.shape[-1] - count, 0), None))

    def _taken(self, span: slice) -> "_Scores":
        return _Scores(self.values[..., span].copy(), None if self.counts is None else self.counts[span].copy())

    def meat(self, lags: int, is_exact: bool) -> Real:
        """Bartlett's weights count the windows of `lags + 1` rows that hold both rows of a pair.

        So the meat is the sum of the squared moving sums of the scores, over every window that touches a row, and
        its cost does not grow with the lags.
        """
        width = lags + 1
        sums = _moving_sums(self.values, width) if self.counts is None else _ramps(self.values, self.counts, width)
        return (Block(sums).exact_gram(MOST_SPLITS).parts[0] if is_exact else products(sums)) / float(width)


def _moving_sums(scores: Floats, width: int) -> Floats:
    count = scores.shape[-1]
    changes = np.empty((*scores.shape[:-1], count + width - 1))
    changes[..., :count], changes[..., count:] = scores, 0.0
    changes[..., width:] -= scores[..., :-1]
    return np.cumsum(changes, axis=-1, out=changes)


def _ramps(scores: Floats, counts: Floats, width: int) -> Floats:
    """Columns with the same products as the moving sums of repeated scores, without repeating them.

    Until either end of the window reaches another row, the moving sum changes by the same step each time.
    """
    edges = np.concatenate(([0.0], np.cumsum(counts)))
    breaks = np.union1d(edges, edges + width)
    starts, lengths = breaks[:-1], np.diff(breaks)
    padded = np.pad(scores, ((0, 0), (1, 1)))
    entering, leaving = (padded.take(edges.searchsorted(at, "right"), axis=1) for at in (starts, starts - width))
    steps = entering - leaving
    middles = np.cumsum(steps * lengths, axis=1) - steps * ((lengths - 1) / 2)
    return np.concatenate((middles * np.sqrt(lengths), steps * np.sqrt(lengths * (lengths**2 - 1) / 12)), axis=1)


@dataclass(frozen=True)
class NeweyWestMeat:
    """The meat of Newey and West (1987) for consecutive rows, and the rows at each end, which reach beyond them."""

    lags: int
    meat: Real
    ends: tuple[_Scores, _Scores] | None  # None if there are no rows, or no lags

    def __add__(self, later: "NeweyWestMeat") -> "NeweyWestMeat":
        lags, meat = self.lags, self.meat + later.meat
        if self.ends is None or later.ends is None:
            return NeweyWestMeat(lags, meat, self.ends or later.ends)
        (head, before), (after, tail) = self.ends, later.ends
        joined, *apart = (scores.meat(lags, isinstance(meat, Double)) for scores in (before.then(after), before, after))
        ends = head.then(after).first(lags), before.then(tail).last(lags)
        return NeweyWestMeat(lags, meat + (joined - apart[0] - apart[1]), ends)


def newey_west_meat(matrix: DesignMatrix, hat: HatMatrix, lags: int) -> NeweyWestMeat:
    def of_block(span: slice) -> NeweyWestMeat:
        rows = hat.rows(matrix, span)
        values = rounded(rows.q())
        values *= rounded(rows.residuals())
        scores = _Scores(*map(rows.block.device.get, (values, rows.counts)))
        ends = (scores.first(lags), scores.last(lags)) if lags else None
        return NeweyWestMeat(lags, scores.meat(lags, hat.is_exact), ends)

    if not matrix.n_rows:
        return NeweyWestMeat(lags, 0.0, None)
    return matrix.sum_blocks(
        of_block, max(matrix.block_rows(matrix.n_dense + hat.q_map.shape[0]), _ROWS_FOR_A_LAG * lags)
    )


def batched_newey_west_meat(matrix: DesignMatrix, hat: HatMatrix, lags: int) -> Sums:
    """Each problem of a batch has all its rows in one matrix, so nothing is joined across matrices."""
    return Sums((newey_west_meat(matrix, hat, lags).meat,))


def plain_meat(another_pass: AnotherPass, hat: HatMatrix, lags: int | None, scores: ClusterSums | None) -> Floats:
    """Of one problem, without any correction for small samples. `scores` are those of any clusters."""
    if scores is not None:
        meat, *others = scores.meats(hat).parts[::2]
        return cast(Floats, meat + others[0] - others[1] if others else meat)
    if lags is not None:
        return cast(Floats, another_pass.total(partial(newey_west_meat, lags=lags), hat).meat)
    meat = another_pass.total(partial(heteroskedastic_meat, power=0.0, with_leverage=False), hat, 1).parts[0]
    return cast(Floats, in_effects(hat, meat))
