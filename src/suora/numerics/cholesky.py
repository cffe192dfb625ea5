"""Cholesky factorisation of the moments, in order, that passes over each column which earlier ones determine.

A matrix that may be singular, and whose order does not matter, is factored with pivoting instead.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from suora.numerics.basis import filled
from suora.numerics.double_double import (
    DOUBLE_ROUNDOFF,
    ROUNDOFF,
    Double,
    Floats,
    Mask,
    Real,
    Scalar,
    allocated,
    each,
    rounded,
    square_root,
)
from suora.numerics.linalg import diagonal, dot, for_each_problem

_PANEL = 24  # columns eliminated one by one between two matrix products
_HUGE = 1e300  # a pivot so large that its column takes nothing out of the later ones
_NUDGE = 4.0
_MOST_ATTEMPTS = 4


class Cholesky(NamedTuple):
    """Only terms may be pivots; the other columns, such as the responses, are only regressed on them.

    Column j of `directions` combines the columns into what is left of column j after the earlier pivots. It is
    scaled to unit length if j is kept, so that those columns form the inverse of R.
    """

    r: Real  # R'R is the moments; the row of a term that is not kept is zero
    directions: Real
    kept: Mask
    # Of each direction: its squared length, and the square of the noise in that length.
    squares: Floats
    noise_squares: Floats
    is_clear: bool  # whether every column of every problem, not only the terms, passes the rank test


def cholesky(
    gram: Real, n_terms: int, noise: Floats, rounding: Floats, held: Mask | None = None, spared: Mask | None = None
) -> Cholesky:
    """Keep a term if more is left of it than the `noise` of the moments and the `rounding` of the inputs explain.

    Terms that are `held` are never kept, and those that are `spared` are judged by the noise alone.
    """
    test = _RankTest(noise * noise, rounding, held, spared)
    if isinstance(gram, Double):
        return _eliminate(gram, n_terms, test)
    if gram.ndim == 3:
        # By the Cauchy-Schwarz inequality, this makes the rounding of every direction less than its noise.
        is_negligible = spared is None and (rounding * len(gram) ** 0.5 <= noise).all()
        return _by_rows(gram, n_terms, test._replace(rounding=None) if is_negligible else test)
    dropped = [] if held is None else np.flatnonzero(held).tolist()
    for attempt in range(_MOST_ATTEMPTS):
        if (found := _by_lapack(gram, n_terms, test, dropped, trusts_pivots=attempt > 0)) is None:
            suspects = _suspects(gram, n_terms, test, dropped)
        elif found.is_clear or (suspects := np.flatnonzero(~found.kept[:n_terms]).tolist()) == dropped:
            return found
        dropped = suspects
    return _eliminate(gram, n_terms, test)


class _RankTest(NamedTuple):
    noise_squares: Floats
    rounding: Floats | None  # None if it can move no direction further than the noise can
    held: Mask | None
    spared: Mask | None

    def __call__(self, directions: Floats, squares: Scalar, columns: int | slice) -> tuple[Mask, Floats]:
        """Whether the directions of some columns, of these squared lengths, stand out; and their squared noise."""
        noise_squares = dot(self.noise_squares[: len(directions)], directions * directions)
        if self.rounding is None:
            stands_out = squares > 3 * noise_squares
        else:
            tolerances = dot(self.rounding[: len(directions)], abs(directions))
            if self.spared is not None:
                tolerances = tolerances * ~self.spared[columns]
            stands_out = squares > tolerances * tolerances + 2 * noise_squares
        return stands_out if self.held is None else stands_out & ~self.held[columns], noise_squares


def _by_lapack(gram: Floats, p: int, test: _RankTest, dropped: list[int], trusts_pivots: bool) -> Cholesky | None:
    """The factor without the `dropped` terms, where `kept` is what the rank test makes of that choice.

    Unless it `trusts_pivots`, it does not invert a large factor that has a suspect one.
    """
    size, r = len(gram), gram.copy()
    others: Any = [*dropped, *range(p, size)] if dropped else slice(p, None)
    pivots = r.ravel()[:: size + 1]
    pivots[others] = _HUGE
    # The transpose of an upper triangle is a lower one in LAPACK's memory order, so nothing is copied.
    if lapack.dpotrf(r.T, True, True, True)[1]:
        return None
    if size > _PANEL and not trusts_pivots and (_are_suspect(pivots, test.noise_squares)).any():
        return None
    r[others] = 0.0
    squares = filled(size, 1.0).copy()
    for column in (*dropped, *range(p, size)):
        effects = r[:, column]
        squares[column] = gram[column, column] - effects.dot(effects)
    pivots[others] = 1.0
    directions = lapack.dtrtri(r.T, True)[0].T
    if dropped:
        pivots[dropped] = 0.0
    kept, noise_squares = test(directions, squares, slice(None))
    is_clear = not dropped and all(kept.tolist())
    kept[p:] = False
    return Cholesky(r, directions, kept, squares, noise_squares, is_clear)


def _are_suspect(pivots: Floats, noise_squares: Floats) -> Mask:
    """What is left of an exact relation is the noise of all its terms, which may be every level of a factor."""
    return pivots * pivots < 100 * max(len(pivots), 100) * noise_squares


def _suspects(gram: Floats, p: int, test: _RankTest, dropped: list[int]) -> list[int]:
    """The terms that are probably aliased. Raising the diagonal by a few times its noise lets LAPACK get past them."""
    r, noise = gram[:p, :p].copy(), test.noise_squares[:p]
    pivots, is_dropped = r.ravel()[:: p + 1], noise == 0
    is_dropped[dropped] = True
    pivots[:] = np.where(is_dropped, _HUGE, pivots + _NUDGE * noise)
    if failed := lapack.dpotrf(r.T, True, False, True)[1]:
        is_dropped[failed - 1] = True
    else:
        is_dropped |= _are_suspect(pivots, noise)
    return np.flatnonzero(is_dropped).tolist()


def _by_rows(gram: Floats, p: int, test: _RankTest) -> Cholesky:
    """A batch in float64. It fills the table of `_eliminate` a row at a time, as LDL' that is scaled at the end."""
    size, _, count = gram.shape
    table, (squares, noise_squares, reciprocals) = np.zeros((size, 2 * size, count)), np.empty((3, size, count))
    kept = np.empty((size, count), dtype=bool)
    for j in range(size):
        above, row, direction = table[: min(j, p)], table[j, j : size + j + 1], table[j, size : size + j + 1]
        if end := len(above):
            np.einsum(
                "in,ijn->jn", above[:, j] * reciprocals[:end], above[:, j : size + end], out=row[: size - j + end]
            )
        row[: size - j] += gram[j, j:]
        direction[j], squares[j] = 1.0, row[0]
        kept[j], noise_squares[j] = test(direction, squares[j], j)
        np.divide(-1.0, squares[j], out=reciprocals[j])
        if not kept[j].all():
            reciprocals[j, ~kept[j]] = -1.0
            row[: size - j] *= kept[j]
    is_clear, kept[p:], table[p:, :size] = bool(kept.all()), False, 0.0
    reciprocals = -reciprocals[:p]
    squares[:p] *= reciprocals
    noise_squares[:p] *= reciprocals
    for j, scales in enumerate(np.sqrt(reciprocals)):
        table[j, j : size + j + 1] *= scales
    return Cholesky(table[:, :size], table[:, size:].swapaxes(0, 1), kept, squares, noise_squares, is_clear)


def _eliminate(gram: Real, n_terms: int, test: _RankTest) -> Cholesky:
    """In either precision: row operations on [G | I] leave [R | R^-T], so each direction is at hand in its turn."""
    size, batch = gram.shape[0], gram.shape[2:]
    places = np.arange(size)
    # Matrix products in extended precision need columns of like size.
    scale = np.exp2(-np.frexp(diagonal(rounded(gram)) + test.noise_squares)[1] // 2)
    assert test.rounding is not None
    scaled_test = test._replace(noise_squares=test.noise_squares * scale**2, rounding=test.rounding * scale)
    table = each(lambda part: np.concatenate((part * scale * scale[:, None], np.zeros(part.shape)), axis=1), gram)
    table[places, size + places] = 1.0
    squares, kept = np.empty((size, *batch)), np.zeros((size, *batch), dtype=bool)
    panel = size if batch else _PANEL
    for start in range(0, size, panel):
        stop = min(start + panel, size)
        if (pivots := np.flatnonzero(kept[:start])).size:
            earlier = table[pivots, start : size + start]
            table[start:stop, start : size + start] -= earlier[:, : stop - start].T @ earlier
        for j in range(start, stop):
            row = table[j, j : size + j + 1]
            squares[j] = rounded(row)[0]
            if j < n_terms:
                kept[j] = scaled_test(rounded(row)[size - j :], squares[j], j)[0]
                if kept[j].any():
                    _pivot(table, row, j, stop, kept[j])
    on_or_above = for_each_problem(places >= places[:, None], squares)
    column_scale = np.where(kept, 1.0, 1 / scale)
    r = each(lambda part: part[:, :size] * (on_or_above & kept[:, None]) / scale, table)
    directions = each(lambda part: part[:, size:].swapaxes(0, 1) * scale[:, None] * column_scale, table)
    squares = np.where(kept, 1.0, squares / scale**2)
    stands_out, noise_squares = test(rounded(directions), squares, slice(None))
    is_clear = bool(kept[:n_terms].all() and stands_out[n_terms:].all())
    return Cholesky(r, directions, kept, squares, noise_squares, is_clear)


def _pivot(table: Real, row: Real, j: int, stop: int, kept: Mask) -> None:
    """Scale row j and clear its column down to row `stop`, in those problems where it is kept."""
    span = slice(j, table.shape[0] + j + 1)
    everywhere = kept.all()
    pivot = row[0] if everywhere else each(lambda part: part * kept, row[0]) + 1.0 * ~kept
    table[j, span] = row = row * (1.0 / square_root(pivot))
    if j + 1 < stop:
        multiples = row[1 : stop - j] if everywhere else each(lambda part: part * kept, row[1 : stop - j])
        table[j + 1 : stop, span] -= multiples[:, None] * row


def semidefinite_root(matrix: Real) -> Real:
    """A matrix whose product with its transpose is this one. What is rounding alone gets no column, or one of zeros.

    Without pivoting, a pivot that is barely above the rounding would spoil all later columns (Higham 1990).
    """
    size, squares = matrix.shape[0], np.abs(diagonal(rounded(matrix)))
    squares[~(squares > 0)] = 1.0
    if not isinstance(matrix, Double) and matrix.ndim == 2:
        sizes = np.sqrt(squares)
        lower, pivots, rank, _ = lapack.dpstrf(np.nan_to_num(matrix / sizes / sizes[:, None]), lower=True)
        root = np.zeros((size, max(rank, 1)))
        root[pivots - 1, :rank] = np.tril(lower[:, :rank])
        return root * sizes[:, None]
    is_exact = isinstance(matrix, Double)
    root, tolerance = allocated(matrix.shape, is_exact), 2 * size * (DOUBLE_ROUNDOFF if is_exact else ROUNDOFF)
    for j in range(size):
        shares = diagonal(rounded(matrix)) / squares
        place, is_real = shares.argmax(axis=0)[None], shares.max(axis=0) > tolerance
        column = each(partial(np.take_along_axis, indices=place[None], axis=1), matrix)[:, 0]
        pivot = each(partial(np.take_along_axis, indices=place, axis=0), column)
        root[:, j] = column = column * (1.0 * is_real / square_root(pivot * (1.0 * is_real) + 1.0 * ~is_real))
        matrix = matrix - column[:, None] * column
    return root


def is_positive_definite(matrix: Floats) -> Scalar:
    if matrix.ndim == 2:
        return np.bool_(lapack.dpotrf(matrix)[1] == 0)
    is_positive = np.ones(matrix.shape[-1], dtype=bool)
    while len(matrix):
        is_positive &= matrix[0, 0] > 0
        matrix = matrix[1:, 1:] - matrix[1:, :1] * (matrix[0, 1:] / np.where(is_positive, matrix[0, 0], np.inf))
    return is_positive
