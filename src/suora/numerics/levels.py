"""What fixed effects need beside the moments: the sums by level, and the counts by combination of levels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from suora.errors import SuoraError
from suora.numerics.double_double import ONE_PASS_SPLITS, Double, Floats, Indices, Real, each, split
from suora.numerics.linalg import distinct
from suora.numerics.sparse import SparseMatrix
from suora.numerics.threads import pairwise_sum

# The levels of one effect: an array for each column that it crosses, of whole numbers or else of texts.
Keys: TypeAlias = tuple[NDArray[Any], ...]

_MOST_SUMS = 300_000_000  # 2.4 GB
_FEW_CODES = 256
_MOST_APART = 6  # columns; more are summed in one product, although that must transpose them


def crossed(codes: Iterable[Indices], sizes: Sequence[int]) -> tuple[list[Indices], Indices]:
    """The combinations of some codes that occur, in order, and each row's place among them."""
    later = iter(codes)
    present, places = distinct(next(later), sizes[0]) if len(sizes) == 1 else (np.arange(sizes[0]), next(later))
    parts = [present]
    for size in sizes[1:]:
        places = places * np.intp(size)
        places += next(later)
        present, places = distinct(places, len(parts[0]) * size)
        parts = [
            *(part.take(present // max(size, 1)) for part in parts),
            np.remainder(present, max(size, 1), out=present),
        ]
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


def sums_by_code(columns: Real, codes: Indices, size: int, weights: Floats | None = None) -> Real:
    """For each array row of `columns` and each code, the weighted sum. Exact ones are summed exactly, unweighted."""
    matrix = indicators(codes, size, weights)

    def sums(values: Floats) -> Floats:
        if (values := for_sums(values)).strides[0] < values.strides[1]:
            return cast(Floats, (matrix @ values.T).T)
        return np.array([matrix @ column for column in values])

    if not isinstance(columns, Double):
        return sums(columns)
    # Sums of slices are exact in any order.
    slices, rest = split(columns, ONE_PASS_SPLITS)
    return pairwise_sum(Double.of(sums(part)) for part in (rest, *slices[::-1]))


@dataclass(frozen=True)
class CodeSums:
    """`sums_by_code` in pieces, each for the codes from some one on. Sorted rows then cost no table of all codes."""

    pieces: tuple[tuple[int, Real], ...]

    @classmethod
    def of(cls, columns: Real, codes: Indices, size: int, weights: Floats | None = None) -> "CodeSums":
        low, high = (int(codes.min()), int(codes.max()) + 1) if size > _FEW_CODES else (0, size)
        return cls(((low, sums_by_code(columns, codes - low if low else codes, high - low, weights).T),))

    def table(self, high: int, low: int = 0) -> Real:
        """A row for each code in a range."""
        total = each(lambda part: np.zeros((high - low, part.shape[1])), self.pieces[0][1])
        for start, sums in self.pieces:
            total[start - low : start - low + sums.shape[0]] += sums
        return total

    def __add__(self, other: "CodeSums") -> "CodeSums":
        both = CodeSums(self.pieces + other.pieces)
        low, high = min(start for start, _ in both.pieces), max(start + sums.shape[0] for start, sums in both.pieces)
        overlaps = sum(sums.shape[0] for _, sums in both.pieces) > 3 * (high - low)
        return CodeSums(((low, both.table(high, low)),)) if overlaps else both


def for_sums(columns: Floats) -> Floats:
    """In the order of memory in which they are summed most quickly."""
    return np.asfortranarray(columns) if len(columns) > _MOST_APART else columns


def rows_for_sums(codes: Indices, usual: int) -> int:
    """A length for blocks whose tables of sums do not outgrow them."""
    return max(usual, int(np.ptp(codes[:usual])))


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
        return self._with_cells([self], self.cells)

    def _with_cells(self, sides: Sequence["LevelSums"], cells: Iterable[Indices]) -> "LevelSums":
        """`cells` are those of the `sides` in turn, among these levels."""
        parts, places = crossed(cells, self.sizes)
        parts, size, start = [part.astype(np.int32) for part in parts], len(parts[0]), 0
        counts, weights = np.zeros(size), []
        for side in sides:
            own = places[start : (start := start + len(side.cells[0]))]
            np.add.at(counts, own, 1.0 if side.counts is None else side.counts)
            weights += [] if side.weights is None else [sums_by_code(side.weights[None], own, size)[0]]
        return replace(self, cells=tuple(parts), counts=counts, weights=pairwise_sum(weights) if weights else None)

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
        cells = (
            np.concatenate(
                [own[way].astype(np.int32).take(side.cells[way]) for side, own in zip(sides, places, strict=True)]
            )
            for way in range(len(keys))
        )
        return replace(self, keys=keys, sums=tuple(sums), error=max(self.error, other.error))._with_cells(sides, cells)
