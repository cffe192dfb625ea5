"""Tests of the residuals, and the one pass behind them: sums that add up in order, in memory that does not grow.

Each test gives the size of the departure beside its p-value.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from suora.design.design import Design
from suora.inference.hat_matrix import HatMatrix
from suora.inference.influence import fingerprint, studentising
from suora.inference.statistics import df_model, df_residual, f_p_value
from suora.numerics.blocks import Block
from suora.numerics.design_matrix import DesignMatrix
from suora.numerics.double_double import Floats
from suora.numerics.linalg import row_lengths
from suora.numerics.solution import Solution
from suora.numerics.threads import Sums

MOST_NAMED = 3
_HIGH_COOK, _HIGH_DFFITS = 1.0, 1.0
_LEAST_PULL = 0.125  # below this, a move of one standard error takes a residual of eight
_MOST_MOVERS, _MOST_PULLS = 50, 2000
_HIGH_SHARE = 0.1  # of the SSE, in one row

_NEGLIGIBLE = 1e-7  # of a sum of squares: the error that a fit may leave in its factor
_FEWEST_FOR_SHAPE = 8


class InfluentialRow(NamedTuple):
    """A row that sways the fit. Its Cook's distance is infinite if its leverage is one."""

    cooks_distance: float
    student_residual: float
    leverage: float
    row: Any  # its place among a batch's kept rows, and then in words
    move: float = 0.0  # the most that it moves a slope, in the fit's standard errors
    slope: int = -1  # the place of that slope
    is_extreme: bool = True  # in its residual or its leverage; if not, only its move can count against it


class _End(NamedTuple):
    """The first or last row of a run of rows."""

    residual: float
    q: Floats


@dataclass(frozen=True)
class ResidualSums:
    """Sums over all copies of some rows. A residual u is weighted, and scaled so that its mean square is one."""

    fingerprint: Sums
    # The products of 1, u, u², the squared standardised residual, and the fitted value squared and cubed...
    gram: Floats  # ...with each other
    with_basis: Floats  # ...and with the basis
    steps: Floats  # the squared differences between neighbours: of u, and of the rows of Q
    first: _End
    last: _End
    largest: Floats  # Cook's distance, and squared studentised residual
    flagged: Floats  # how many rows have leverage one, and how many others sway the fit
    influential: tuple[InfluentialRow, ...]
    # The largest moves that a standardised residual of one would give, and the counts of their rows.
    pulls: Floats

    def __radd__(self, nothing: int) -> "ResidualSums":
        return self

    def __add__(self, later: "ResidualSums | int") -> "ResidualSums":
        if isinstance(later, int):
            return self
        step = [
            (later.first.residual - self.last.residual) ** 2,
            np.sum((later.first.q - self.last.q) ** 2),
        ]
        return ResidualSums(
            self.fingerprint + later.fingerprint,
            self.gram + later.gram,
            self.with_basis + later.with_basis,
            self.steps + later.steps + np.array(step),
            self.first,
            later.last,
            np.fmax(self.largest, later.largest),
            self.flagged + later.flagged,
            _worst(self.influential + later.influential),
            _largest_pulls(np.hstack((self.pulls, later.pulls))),
        )


ONE, RESIDUAL, SQUARE, STANDARDISED_SQUARE = range(4)
CURVES = slice(4, 6)


def _worst(influential: tuple[InfluentialRow, ...]) -> tuple[InfluentialRow, ...]:
    """The first few of leverage one, the most influential few of the extreme, and those that move a slope most."""
    ordered = sorted((row for row in influential if row.is_extreme), key=lambda row: -row.cooks_distance)
    movers = sorted((row for row in influential if not row.is_extreme), key=lambda row: -row.move)
    pinned = sum(row.leverage == 1 for row in ordered)
    return (*ordered[:pinned][:MOST_NAMED], *ordered[pinned:][:MOST_NAMED], *movers[:_MOST_MOVERS])


def _largest_pulls(pulls: Floats) -> Floats:
    return pulls if pulls.shape[1] <= _MOST_PULLS else pulls[:, np.argpartition(-pulls[0], _MOST_PULLS)[:_MOST_PULLS]]


def chance_of_move(move: float, pulls: Floats, df: int) -> float:
    """Bonferroni's bound on the chance that normal errors make any of these rows move a slope this far.

    A row's move is its pull times its standardised residual, whose square over `df` has a beta distribution.
    """
    from scipy.special import betaincc

    return float(pulls[1] @ betaincc(0.5, (df - 1) / 2, np.minimum((move / pulls[0]) ** 2 / df, 1.0)))


class ResidualPass:
    """Takes the sums of one batch, wherever that is. Rows are flagged at the `level` for all of them together."""

    def __init__(self, design: Design, solution: Solution, level: float) -> None:
        from scipy.special import betainccinv

        self.hat, self._design = HatMatrix.of(solution, design.n_dense), design
        self._fitted_map = _standard_fitted_map(solution)
        # Each of many levels rests on a few rows by its nature, so those are left to the other rules.
        self._slopes = [
            place
            for place, column in enumerate(design.columns)
            if column.term >= 0
            and solution.kept[place]
            and not (column.levels and (self.hat.by_cells or not column.numbers))
        ]
        root = solution.coefficient_root()[self._slopes]
        self._move_map = (root / row_lengths(root)[:, None]) @ self.hat.q_map
        self._n, self._df, self._rank = n, df, _ = (
            int(solution.counts.n),
            int(df_residual(solution)),
            int(solution.rank + solution.counts.absorbed.rank),
        )
        # With normal errors and predictors, a row's share of the SSE and its leverage have beta distributions.
        self._rare_square = df * float(betainccinv(0.5, (df - 1) / 2, level / n))
        self._rare_leverage = 1 / n + float(betainccinv(max(df_model(solution), 1) / 2, df / 2, level / n))

    def __call__(self, batch: Any) -> Sums:
        """The counts of the rows, and their `ResidualSums`, or 0 if no row is in use."""
        matrix = self._design.matrix(batch)
        if not matrix.n_rows:
            return Sums((matrix.row_counts(), 0))
        with np.errstate(all="ignore"):
            sums = matrix.sum_blocks(partial(self._of_block, matrix), self.hat.block_rows(matrix))
        located = tuple(
            each._replace(row=batch.locate(each.row if matrix.kept is None else int(matrix.kept[each.row])))
            for each in sums.influential
        )
        return Sums((matrix.row_counts(), replace(sums, influential=located)))

    def _of_block(self, matrix: DesignMatrix, span: slice) -> ResidualSums:
        rows, xp, get = self.hat.rows(matrix, span), matrix.device.xp, matrix.device.get
        scaled, (leverages, freedom) = rows.residuals(), rows.leverages()
        residuals, size = scaled * math.sqrt(self._n), scaled.shape[0]
        standardised = scaled * scaled * self._df / freedom
        weighted = rows.block.combine(self._fitted_map)[0, :]
        fitted = weighted if matrix.weights is None else weighted / rows.block.column(0)
        known = xp.where(xp.isnan(freedom), 1.0, standardised)
        series = xp.stack(
            (xp.ones_like(scaled), residuals, residuals**2, known, weighted * fitted, weighted * fitted * fitted)
        )
        neighbours = rows.at(slice(0, size - 1)).hat_with(rows.at(slice(1, size)))
        steps = (residuals[1:] - residuals[:-1]) ** 2, leverages[1:] + leverages[:-1] - 2 * neighbours
        first, last = (_End(float(residuals[at]), get(rows.at(slice(at, at + 1)).q()).copy()) for at in (0, size - 1))
        return ResidualSums(
            fingerprint(rows, scaled, leverages),
            matrix.device.products(rows.counted(series), series),
            rows.block.products_with(rows.counted(series)),
            np.array([float(xp.sum(step)) for step in steps]),
            first,
            last,
            *self._influence(span.start, rows.block, *map(get, (rows.counts, residuals, standardised, leverages))),
        )

    def _influence(
        self, start: int, block: Block, counts: Floats | None, residuals: Floats, squares: Floats, leverages: Floats
    ) -> tuple[Floats, Floats, tuple[InfluentialRow, ...], Floats]:
        odds = leverages / (1 - leverages)
        cooks, students = squares * odds / max(self._rank, 1), squares * studentising(squares, self._df)
        largest = np.array([np.fmax.reduce(cooks), np.fmax.reduce(students)])
        matters = (students * odds >= _HIGH_DFFITS**2) | (squares >= _HIGH_SHARE * self._df)
        sways = (squares > self._rare_square) & matters | (leverages > self._rare_leverage) & (cooks >= _HIGH_COOK)
        pinned, swaying = np.flatnonzero(np.isnan(squares)), np.flatnonzero(sways)
        flagged = [len(places) if counts is None else counts[places].sum() for places in (pinned, swaying)]
        influential = [InfluentialRow(math.inf, math.nan, 1.0, start + at) for at in pinned[:MOST_NAMED].tolist()]
        chosen = swaying[np.argsort(-cooks[swaying], kind="stable")[:MOST_NAMED]]
        moves, slopes, pulls = None, None, np.empty((2, 0))
        # No pull is more than the root of the odds, which spares most long blocks the product.
        if self._slopes and np.fmax.reduce(odds * np.maximum(squares, _LEAST_PULL**-2)) >= 1:
            shares = np.abs(block.device.get(block.combine(self._move_map)))
            slopes, sizes = shares.argmax(axis=0), shares.max(axis=0) / np.sqrt(1 - leverages)
            moves, strong = sizes * np.sqrt(squares), np.flatnonzero((sizes >= _LEAST_PULL) & ~np.isnan(squares))
            pulls = _largest_pulls(
                np.array([sizes[strong], np.ones(len(strong)) if counts is None else counts[strong]])
            )
            movers = np.flatnonzero((moves > 1) & ~sways)
            chosen = np.append(chosen, movers[np.argsort(-moves[movers], kind="stable")[:_MOST_MOVERS]])
        for at in chosen.tolist():
            student = math.copysign(math.sqrt(students[at]), residuals[at])
            row = InfluentialRow(
                float(cooks[at]), student, float(leverages[at]), start + at, is_extreme=bool(sways[at])
            )
            if moves is not None and slopes is not None:
                row = row._replace(move=float(moves[at]), slope=self._slopes[slopes[at]])
            influential.append(row)
        return largest, np.array(flagged, dtype=np.float64), tuple(influential), pulls


def _standard_fitted_map(solution: Solution) -> Floats:
    """The map to the fitted values in standard units, centred if the model allows: their powers then stay apart."""
    if solution.r_inverse is None or not solution.model_length:
        return np.zeros((1, len(solution.fitted_map)))
    effects, length = solution.effects, math.sqrt(solution.counts.n)
    if solution.spans_constant and solution.constant is not None:
        length = float(np.linalg.norm(solution.constant))
        axis = solution.constant / length
        effects = effects - axis * (axis @ effects)
    return solution.in_basis(solution.r_inverse @ (effects / solution.model_length * length))[None, :]


class TestResult(NamedTuple):
    statistic: float
    p_value: float
    size: float


def reset(sums: ResidualSums, q_map: Floats, df: int) -> TestResult | None:
    """Ramsey's F for the square and cube of the fitted values. The size is their share of the SSE."""
    gram, explained = sums.gram[CURVES, CURVES], sums.with_basis[CURVES] @ q_map.T
    lengths = np.sqrt(gram.diagonal())
    if not (lengths.all() and np.isfinite(lengths).all()):
        return None
    squares, axes = np.linalg.eigh((gram - explained @ explained.T) / np.outer(lengths, lengths))
    is_new = squares > _NEGLIGIBLE
    if not 0 < (added := int(is_new.sum())) < df:
        return None
    effects = (sums.gram[RESIDUAL, CURVES] / lengths) @ axes[:, is_new]
    share = min(float(np.sum(effects**2 / squares[is_new]) / sums.gram[RESIDUAL, RESIDUAL]), 1.0)
    f_value = share / (1 - share) * (df - added) / added if share < 1 - _NEGLIGIBLE else math.inf
    return TestResult(f_value, float(f_p_value(f_value, added, df - added)), share)


def breusch_pagan(sums: ResidualSums, q_map: Floats, rank: int, df: int) -> TestResult | None:
    """Koenker's n R² of the squared residuals on the weighted terms and a constant.

    The size is the coefficient of variation of the variance that they predict, less what chance gives. It is
    taken from standardised residuals, since plain ones are small wherever the leverage is high.
    """
    from scipy.special import chdtrc

    n, ones = sums.gram[ONE, ONE], q_map @ sums.with_basis[ONE]
    outside = n - ones @ ones
    is_outside = outside > _NEGLIGIBLE * n
    added = rank - 1 + is_outside

    def regression(series: int) -> tuple[float, float, float]:
        mean = sums.gram[ONE, series] / n
        effects = q_map @ sums.with_basis[series] - mean * ones
        explained = effects @ effects + ((ones @ effects) ** 2 / outside if is_outside else 0.0)
        return mean, explained, sums.gram[series, series] / n - mean**2

    _, explained, variance = regression(SQUARE)
    if not added or df < 2 or variance <= _NEGLIGIBLE:
        return None
    statistic = float(explained / variance)
    mean, explained, variance = regression(STANDARDISED_SQUARE)
    size = math.sqrt(max(explained / n - added * variance / df, 0.0)) / mean
    return TestResult(statistic, float(chdtrc(added, statistic)), float(size))


def shape(sums: ResidualSums) -> tuple[float, float, float]:
    """The number of residuals that are free to vary, their skewness and their excess kurtosis."""
    gram = sums.gram
    n = gram[ONE, ONE] - sums.flagged[0]
    mean, second, third, fourth = gram[[ONE, ONE, RESIDUAL, SQUARE], [RESIDUAL, SQUARE, SQUARE, SQUARE]] / n
    variance = second - mean**2
    if variance <= _NEGLIGIBLE:
        return float(n), math.nan, math.nan
    skewness = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
    kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2
    return float(n), float(skewness), float(kurtosis - 3)


def normality(n: float, skewness: float, excess: float, df: int) -> TestResult | None:
    """The omnibus K² (D'Agostino, Belanger and D'Agostino 1990). A skewness of 1/2 or an excess of 1 has size one."""
    if min(n, df + 1) < _FEWEST_FOR_SHAPE or math.isnan(skewness):
        return None
    statistic = _skewness_z(n, skewness) ** 2 + _kurtosis_z(n, excess) ** 2
    return TestResult(statistic, math.exp(-statistic / 2), max(2 * abs(skewness), abs(excess)))


def _skewness_z(n: float, skewness: float) -> float:
    standard = skewness * math.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    tails = 36 * (n - 7) * (n * n + 2 * n - 5) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    stretch = 2 * tails / (math.sqrt(4 + 2 * tails) + 2)
    return math.asinh(standard * math.sqrt(stretch / 2)) / math.sqrt(math.log1p(stretch) / 2)


def _kurtosis_z(n: float, excess: float) -> float:
    standard = (excess + 6 / (n + 1)) / math.sqrt(24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5)))
    skew = 6 * (n * n - 5 * n + 2) / ((n + 7) * (n + 9)) * math.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    df = 6 + 8 / skew * (2 / skew + math.sqrt(1 + 4 / skew**2))
    divisor = 1 + standard * math.sqrt(2 / (df - 4))
    if divisor <= 0:
        return -math.inf  # flatter than the approximating distribution can be
    return (1 - 2 / (9 * df) - math.cbrt((1 - 2 / df) / divisor)) / math.sqrt(2 / (9 * df))


def durbin_watson(sums: ResidualSums, df: int) -> TestResult | None:
    """The two-sided p-value is from a beta distribution with the exact mean. The size is the implied correlation."""
    from scipy.special import betainc

    n = sums.gram[ONE, ONE]
    if df < 3:
        return None
    statistic = float(sums.steps[0] / sums.gram[RESIDUAL, RESIDUAL])
    expected = float(2 * (n - 1) - sums.steps[1]) / df
    # The variance, 4 df / (n (df + 2)), is right to first order in the rank both for smooth and for random terms.
    total = max(expected * (4 - expected) * n * (df + 2) / (4 * df) - 1, 1.0)
    a, b = total * expected / 4, total * (1 - expected / 4)
    tail = min(float(betainc(a, b, statistic / 4)), float(betainc(b, a, 1 - statistic / 4)))
    return TestResult(statistic, min(2 * tail, 1.0), (expected - statistic) / 2)
