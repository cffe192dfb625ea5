"""What fixed effects need beside the moments: the sums by level, and the counts by combination of levels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from suora.errors import SuoraError
from suora.numerics.double_double import ONE_PASS_SPLITS, Double, Floats, Indices, Real, concatenate, split
from suora.numerics.linalg import distinct
from suora.numerics.sparse import SparseMatrix
from suora.numerics.threads import pairwise_sum

# The levels of one effect: an array for each column that it crosses, of whole numbers or else of texts.
Keys: TypeAlias = tuple[NDArray[Any], ...]

_MOST_SUMS = 300_000_000  # 2.4 GB


def crossed(codes: Sequence[Indices], sizes: Sequence[int]) -> tuple[list[Indices], Indices]:
    """The combinations of some codes that occur, in order, and each row's place among them."""
    present, places = distinct(codes[0], sizes[0]) if len(codes) == 1 else (np.arange(sizes[0]), codes[0])
    parts = [present]
    for own, size in zip(codes[1:], sizes[1:], strict=True):
        present, places = distinct(places.astype(np.intp, copy=False) * size + own, len(parts[0]) * size)
        earlier, last = np.divmod(present, max(size, 1))
        parts = [*(part.take(earlier) for part in parts), last]
    return parts, places


def united(first: Keys, second: Keys) -> tuple[Keys, Indices, Indices]:
    """The levels of both, and the places of each one's among them."""
    if all(np.array_equal(mine, theirs) for mine, theirs in zip(first, second, strict=True)):
        return first, np.arange(len(first[0])), np.arange(len(first[0]))
    values, codes = zip(*map(_coded, first, second), strict=True)
    parts, places = crossed(codes, list(map(len, values)))
    return tuple(map(np.take, values, parts)), places[: len(first[0])], places[len(first[0]) :]


def _coded(first: NDArray[Any], second: NDArray[Any]) -> tuple[NDArray[Any], Indices]:
    if first.dtype.kind == second.dtype.kind == "i":
        both = np.concatenate((first, second))
        if (size := int(both.max()) - int(low := both.min()) + 1) > 4 * len(both):
            return np.unique(both, return_inverse=True)
        present, codes = distinct(both - low, size)
        return present + low, codes
    texts = [text for keys in (first, second) for text in as_texts(keys)]
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    return np.array(list(places), dtype=object), np.fromiter(map(places.__getitem__, texts), np.intp, len(texts))


def as_texts(keys: NDArray[Any]) -> list[str]:
    return list(map(str, keys.tolist())) if keys.dtype.kind == "i" else cast(list[str], keys.tolist())


def indicators(codes: Indices, size: int, weights: Floats | None = None) -> Any:
    """The matrix that takes weighted sums by code. Its product is three times as fast as `bincount` by columns."""
    from scipy.sparse import csc_array

    starts = np.arange(len(codes) + 1, dtype=np.int32 if codes.dtype == np.int32 else np.intp)
    parts: Any = np.ones(len(codes)) if weights is None else weights, codes, starts
    return csc_array(parts, shape=(size, len(codes)))


def sums_by_code(rows: Real, codes: Indices, size: int) -> Real:
    """A row of sums for each code, in the precision of the rows."""
    matrix = indicators(codes, size)
    if not isinstance(rows, Double):
        return matrix @ rows
    # Sums of slices are exact in any order.
    slices, rest = split(rows.T, ONE_PASS_SPLITS)
    return pairwise_sum(Double.of(matrix @ part.T) for part in (rest, *slices[::-1]))


def require_room(n_levels: int, width: int) -> None:
    if n_levels * width > _MOST_SUMS:
        raise SuoraError(
            f"The fixed effects have {n_levels:,} levels, each with sums of {width:,} columns, and the limit is "
            f"{_MOST_SUMS:,} sums. Move a factor with many levels behind the |, or use fewer terms."
        )


@dataclass(frozen=True, eq=False)
class LevelSums:
    """It adds up over batches, each of which has its own levels. A cell is a combination of levels, and may repeat.

    After the effects, `keys` and `cells` may have groupings of clusters, in which effects may be nested.
    """

    keys: tuple[Keys, ...]
    sums: tuple[Real, ...]  # for each effect, the weighted sums of the basis, a row for each level
    cells: tuple[NDArray[Any], ...]  # the level of each cell
    counts: Floats | None  # of each cell; None if all are one
    weights: Real | None  # None if they are the counts
    error: float  # of the sums, relative to the norms

    @property
    def sizes(self) -> list[int]:
        return [len(keys[0]) for keys in self.keys]

    @property
    def totals(self) -> Real | None:
        """The weight of each cell."""
        return self.counts if self.weights is None else self.weights

    def compact(self) -> "LevelSums":
        """With each cell once, so that the size does not grow with the rows."""
        parts, places = crossed(self.cells, self.sizes)
        size, cells = len(parts[0]), tuple(part.astype(np.int32) for part in parts)
        del parts
        counts = np.bincount(places, self.counts, size).astype(np.float64)
        weights = None if self.weights is None else sums_by_code(self.weights[:, None], places, size)[:, 0]
        return replace(self, cells=cells, counts=counts, weights=weights)

    def joined(self, other: "LevelSums", changes: Sequence[SparseMatrix]) -> "LevelSums":
        """`changes` give the basis of both in terms of that of each."""
        keys, *places = zip(*map(united, self.keys, other.keys), strict=True)
        is_exact, sides, sums = isinstance(self.sums[0], Double), (self, other), []
        for effect in range(len(self.sums)):
            require_room(*(shape := (len(keys[effect][0]), changes[0].shape[0])))
            total = Double.of(np.zeros(shape)) if is_exact else np.zeros(shape)
            for side, change, own in zip(sides, changes, places, strict=True):
                total[own[effect]] += (change @ side.sums[effect].T).T
            sums.append(total)
        cells = tuple(
            np.concatenate(
                [own[way].astype(np.int32).take(side.cells[way]) for side, own in zip(sides, places, strict=True)]
            )
            for way in range(len(keys))
        )
        counts = np.concatenate([np.ones(len(side.cells[0])) if side.counts is None else side.counts for side in sides])
        weights = None if self.weights is None else concatenate((self.weights, other.weights))
        return LevelSums(keys, tuple(sums), cells, counts, weights, max(self.error, other.error)).compact()
