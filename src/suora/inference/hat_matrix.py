"""Rows as a solution sees them, block by block: their residuals, their rows of Q, and their leverages.

With Q = X R^-1, the hat matrix is QQ'. It is never formed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from suora.numerics.blocks import HOST, Block
from suora.numerics.design_matrix import BLOCK_ELEMENTS, DesignMatrix
from suora.numerics.double_double import (
    MOST_SPLITS,
    ROUNDOFF,
    Double,
    Floats,
    Real,
    Scalar,
    each,
    rounded,
)
from suora.numerics.linalg import dot, row_squares, transposed
from suora.numerics.normal_equations import NormalEquations
from suora.numerics.solution import Method, Solution
from suora.numerics.threads import pairwise_sum

_LONG_BLOCK = 20_000
_MOST_CELLS_IN_Q = 16  # with more, looking up entries of the inverse beats forming the rows of Q
_MOST_INFLATION_FOR_CELLS = 1e8  # sums in the basis then keep eight digits
_LEVERAGE_MARGIN, _LOOSEST_LEVERAGE = 100, 1e-7


class HatMatrix(NamedTuple):
    """The maps from the basis that a pass needs. It is small enough to send to where the rows are."""

    residual_map: Real  # one row, which gives a residual over `scale`; a `Double` for exact passes, like `q_map`
    scale: Scalar  # keeps the squares of residuals in range
    q_map: Real  # a row for each term, zero if it is aliased; no rows if the solution is no projection
    # The sum of the working columns' uncentred VIFs: by this much, sums of products in the basis magnify rounding.
    inflation: Scalar
    least_freedom: Scalar  # a leverage that is nearer to one cannot be told from one
    by_cells: bool = False  # whether sums are better taken in the basis, by its cells
    inverse: Floats | None = None  # of the moments, in the basis, if leverages are looked up in it
    noise_map: Floats | None = None  # for exact passes: it turns a row of Q into the noise of the row's leverage

    @classmethod
    def of(cls, solution: Solution, n_dense: int, with_leverage: bool = True) -> "HatMatrix":
        lengths = solution.residual_length, solution.total_length
        scale = np.where(lengths[0] > 0, lengths[0], np.where(lengths[1] > 0, lengths[1], 1.0))[()]
        residual_map = solution.residual_map[None] / scale
        if solution.r is None or solution.r_inverse is None or solution.method is Method.TWO_STAGE:
            return cls(residual_map, scale, residual_map[:0], 0.0, 0.0)
        q_map = np.ascontiguousarray(solution.in_basis(solution.r_inverse))
        inflation = dot(row_squares(transposed(solution.r)), row_squares(solution.r_inverse))
        least_freedom = np.minimum(_LEVERAGE_MARGIN * ROUNDOFF * inflation, _LOOSEST_LEVERAGE)
        by_cells = (
            q_map.ndim == 2
            and q_map.shape[1] - n_dense > _MOST_CELLS_IN_Q
            and 0 < inflation < _MOST_INFLATION_FOR_CELLS
        )
        inverse = q_map.T @ q_map if by_cells and with_leverage else None
        return cls(residual_map, scale, q_map, inflation, least_freedom, by_cells, inverse)

    @classmethod
    def exact(cls, equations: NormalEquations, solution: Solution) -> "HatMatrix":
        """From extended equations and their solution, for passes in double-double."""
        plain, p = cls.of(solution, len(equations.moments.noise)), solution.change.n_terms
        maps = equations.remainder_maps(np.arange(p + 1))
        residual_map = maps[p:] * (solution.change.units[p] / plain.scale)
        q_map, noise_map = maps[:p] * (1.0 * solution.kept[:, None]), transposed(plain.q_map * equations.moments.noise)
        return cls(residual_map, plain.scale, q_map, plain.inflation, 0.0, noise_map=noise_map)

    @property
    def is_exact(self) -> bool:
        return isinstance(self.q_map, Double)

    def block_rows(self, matrix: DesignMatrix) -> int:
        """Narrow blocks are lengthened: these passes make many calls on single columns, and each passes the GIL."""
        width = matrix.n_dense + (matrix.n_dense if self.by_cells else self.q_map.shape[0])
        if self.is_exact:
            return min(matrix.block_rows(4 * width), matrix.gram_rows(MOST_SPLITS))
        return max(matrix.block_rows(width), min(_LONG_BLOCK, 4 * BLOCK_ELEMENTS // width))

    def rows(self, matrix: DesignMatrix, span: slice) -> "HatRows":
        block = matrix.weighted(span, self.is_exact, counted=False)
        counts = None if matrix.counts is None else matrix.counts[..., span]
        if self.is_exact and block.device is not HOST:
            block, counts = Block(each(block.device.get, block.values)), block.device.get(counts)
        return HatRows(self, block, counts, absorbed=partial(matrix.absorbed_leverages, span))


@dataclass
class HatRows:
    """Some rows, each times the root of its weight. A row with a count stands for one of its copies."""

    hat: HatMatrix
    block: Block
    counts: Real | None
    _q: Real | None = None
    absorbed: Callable[[], Floats | None] = lambda: None  # the fixed effects' part of the leverages

    def counted(self, figures: Real) -> Real:
        """Each row's figure times its count."""
        return figures if self.counts is None else figures * self.counts

    def at(self, rows: slice) -> "HatRows":
        counts, q = (None if values is None else values[..., rows] for values in (self.counts, self._q))
        return HatRows(self.hat, self.block.at(rows), counts, q)

    def residuals(self) -> Real:
        return self.block.combine(self.hat.residual_map)[0, ...]

    def q(self) -> Real:
        if self._q is None:
            self._q = self.block.combine(self.hat.q_map)
        return self._q

    def hat_with(self, other: "HatRows") -> Real:
        """The entry of the hat matrix for each row and its counterpart among other rows."""
        inverse, mine, theirs = self.hat.inverse, self.block, other.block
        if inverse is None:
            return _column_dots(self.q(), other.q(), mine.device.xp)
        on_dense = inverse[: len(mine.values)]
        entries = _column_dots(mine.values, theirs.combine(on_dense), np)
        for cells, dense, place in mine.cell_columns():
            own = place.start + cells.codes
            image = _column_dots(on_dense.take(own, axis=1), theirs.values, np)
            for partner, partner_dense, partner_place in theirs.cell_columns():
                image += inverse[own, partner_place.start + partner.codes] * theirs.values[partner_dense]
            entries += mine.values[dense] * image
        return entries

    def leverages(self) -> tuple[Real, Real]:
        """Each row's leverage, and one minus that: NaN where the leverage is one within its rounding."""
        leverages, xp = self.hat_with(self), self.block.device.xp
        if (absorbed := self.absorbed()) is not None:
            leverages = leverages + absorbed
        freedom = rounded(1.0 - leverages)
        least = _LEVERAGE_MARGIN * self.leverage_errors() if self.hat.is_exact else for_each_row(self.hat.least_freedom)
        if absorbed is not None:
            least = least + _LEVERAGE_MARGIN * ROUNDOFF * absorbed
        if xp.any(is_pinned := freedom <= least):
            freedom = xp.where(is_pinned, math.nan, freedom)
        return rounded(leverages), freedom

    def leverage_errors(self) -> Floats:
        """Of exact leverages. A change E in the moments moves that of row x by x'G^-1 E G^-1 x."""
        noise = Block(rounded(self.q())).combine(self.hat.noise_map)
        errors: Floats = _column_dots(noise, noise, np)
        return errors


def for_each_row(figure: Scalar) -> Any:
    """A figure of each problem, shaped to broadcast against its rows on any device."""
    return figure[:, None] if np.ndim(figure) else float(figure)


def _column_dots(first: Real, second: Real, xp: Any) -> Real:
    if isinstance(first, Double):
        return pairwise_sum(first[place] * second[place] for place in range(first.shape[0]))
    return np.einsum("i...,i...->...", first, second) if xp is np else xp.sum(first * second, axis=0)
