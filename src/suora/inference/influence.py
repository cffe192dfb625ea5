"""Each fitted row's residual and influence, in closed form (Belsley, Kuh and Welsch 1980).

A fit holds no rows, so they are given again, and the same pass makes sure that they are the rows that were fitted.
"""

import math
from functools import partial
from typing import Any, cast

import numpy as np

from suora.data.source import Source
from suora.design.design import Design
from suora.errors import SuoraError
from suora.inference.hat_matrix import HatMatrix, HatRows
from suora.inference.statistics import df_residual
from suora.numerics.design_matrix import DesignMatrix
from suora.numerics.double_double import ROUNDOFF, Floats, Real
from suora.numerics.moments import RowCounts
from suora.numerics.solution import Solution
from suora.numerics.threads import Sums, pairwise_sum

COLUMNS = (
    *("fitted", "residual", "leverage", "std_residual"),
    *("student_residual", "cooks_distance", "dffits", "loo_residual"),
)
_LEAST_SHARE = 1e-14  # of the SSE; if less is left without a row, the other rows fit exactly
_SPREAD = 1e-6  # ten times the error that a fit may leave in its SSE and its factor
_ARITHMETIC = 1000 * ROUNDOFF


def fingerprint(rows: HatRows, residuals: Real, leverages: Real) -> Sums:
    """Sums whose values over the fitted rows are known from the fit."""
    block, xp = rows.block, rows.block.device.xp
    if (absorbed := rows.absorbed()) is not None:
        leverages = leverages - absorbed
    products = block.products_with(rows.counted(residuals[None, :]))[0]
    if rows.counts is not None:
        block = block.like(block.values * 1.0)
        block.scale_rows(xp.sqrt(rows.counts))
    squares, leverage = (float(xp.sum(rows.counted(figures))) for figures in (residuals * residuals, leverages))
    return Sums((squares, leverage, products, block.squares()))


def require_fitted_rows(
    design: Design, solution: Solution, hat: HatMatrix, counts: RowCounts, sums: Sums | None
) -> None:
    """Refuse rows other than those fitted, given their `fingerprint`. Their order does not matter."""
    if counts.n != solution.counts.n or sums is None:
        difference = f"{counts.n:,} of them can be used, where the fit used {solution.counts.n:,}"
    elif not _agree(design, solution, hat, sums):
        difference = "their values or weights differ"
    else:
        return
    raise SuoraError(
        f"These are not the rows that were fitted: {difference}. Give the same data, with any weights= or counts= "
        "that were given as values. For other rows, use predict or score."
    )


def require_same_rows(design: Design, solution: Solution, source: Source) -> None:
    """`require_fitted_rows`, in a pass of its own."""
    hat = HatMatrix.of(solution, design.n_dense)
    counts, sums = source.total(partial(_fingerprint_of_batch, design, hat)).parts
    require_fitted_rows(design, solution, hat, counts, pairwise_sum(sums) if sums else None)


@np.errstate(all="ignore")
def _fingerprint_of_batch(design: Design, hat: HatMatrix, batch: Any) -> Sums:
    matrix = design.matrix(batch)

    def of_block(span: slice) -> Sums:
        rows = hat.rows(matrix, span)
        return fingerprint(rows, rows.residuals(), rows.leverages()[0])

    return Sums((matrix.row_counts(), [matrix.sum_blocks(of_block, hat.block_rows(matrix))] if matrix.n_rows else []))


def _agree(design: Design, solution: Solution, hat: HatMatrix, sums: Sums) -> bool:
    squares, leverage, products, basis_squares = sums.parts
    if not np.isfinite(basis_squares).all():
        return False
    norms, is_exact_fit, rank = (
        np.sqrt(basis_squares),
        not solution.residual_length,
        solution.rank * bool(len(hat.q_map)),
    )
    solved = _SPREAD if is_exact_fit else max(10.0 ** (1 - solution.digits), _ARITHMETIC)
    slack = np.abs(hat.residual_map[0]) @ (solved * norms + 2 * design.rounding(norms, design.shifts.rounding))
    in_q = _ARITHMETIC * math.sqrt(hat.inflation)
    return bool(
        abs(math.sqrt(squares) - (not is_exact_fit)) <= _SPREAD + slack
        and np.linalg.norm(hat.q_map @ products) <= slack + in_q
        and abs(leverage - rank) <= (rank + solution.counts.absorbed.rank) * (_SPREAD + solved + in_q)
    )


@np.errstate(all="ignore")
def observation_columns(design: Design, solution: Solution, source: Source, dfbetas: bool = False) -> dict[str, Floats]:
    """The columns of `Fit.observations`, with NaN at the rows that the fit left out."""
    hat, counts, sums, parts = HatMatrix.of(solution, design.n_dense), RowCounts(0, 0), [], []
    names = [*COLUMNS, *(f"dfbetas[{name}]" for name in design.names if dfbetas)]
    # These rows turn a row of Q into its pull on each coefficient, in that coefficient's standard errors.
    pulls = np.full((len(names) - len(COLUMNS), len(hat.q_map)), np.nan)
    if dfbetas and solution.has_hat_matrix:
        pulls = solution.coefficient_root() / solution.unit_errors[:, None]
    for matrix in map(design.matrix, source.batches()):
        # One array each, so that a table can take them over without a copy.
        columns = [np.empty(matrix.n_rows) for _ in names]
        if matrix.n_rows:
            sums.append(
                matrix.sum_blocks(partial(_fill, solution, hat, pulls, matrix, columns), hat.block_rows(matrix))
            )
        counts += matrix.row_counts()
        parts.append(list(map(matrix.at_input_rows, columns)))
    require_fitted_rows(design, solution, hat, counts, pairwise_sum(sums) if sums else None)
    joined = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    return dict(zip(names, joined, strict=True))


def _fill(
    solution: Solution, hat: HatMatrix, pulls: Floats, matrix: DesignMatrix, columns: list[Floats], span: slice
) -> Sums:
    rows, xp, is_exact_fit = hat.rows(matrix, span), matrix.device.xp, not solution.residual_length
    residuals, (leverages, freedom) = rows.residuals(), rows.leverages()
    sums = fingerprint(rows, residuals, leverages)
    fitted = rows.block.combine(solution.fitted_map[None, :])[0, :]
    plain = xp.zeros_like(residuals) if is_exact_fit else residuals * float(hat.scale)
    if matrix.weights is not None:
        fitted, plain = fitted / rows.block.column(0), plain / rows.block.column(0)
    if (offsets := matrix.offsets(span)) is not None:
        fitted = fitted + offsets
    if not (solution.has_hat_matrix and cast(Design, matrix.basis).has_leverages):
        leverages = freedom = leverages * math.nan
    elif xp.any(is_pinned := xp.isnan(freedom)):
        leverages, plain = xp.where(is_pinned, 1.0, leverages), xp.where(is_pinned, 0.0, plain)
    df = math.nan if is_exact_fit else int(df_residual(solution))
    figures = (
        fitted,
        plain,
        leverages,
        *_influence(residuals, leverages, freedom, df, solution.rank + solution.counts.absorbed.rank, xp),
        plain / freedom,
    )
    if len(pulls):
        student = figures[COLUMNS.index("student_residual")]
        moves = (matrix.device.put(pulls) @ rows.q()) * (student / xp.sqrt(freedom))
        figures += tuple(moves[place, :] for place in range(len(pulls)))
    for column, values in zip(columns, figures, strict=True):
        column[span] = matrix.device.get(values)
    return sums


def _influence(residuals: Real, leverages: Real, freedom: Real, df: float, rank: int, xp: Real) -> tuple[Real, ...]:
    """Standardised and studentised residuals, Cook's distance and DFFITS, from residuals whose squares add to one."""
    standardised = residuals * xp.sqrt(df / freedom)
    squares, odds = standardised * standardised, leverages / freedom
    studentised = standardised * xp.sqrt(studentising(squares, df, xp))
    return standardised, studentised, squares * odds / max(rank, 1), studentised * xp.sqrt(odds)


def studentising(squares: Real, df: float, xp: Real = np) -> Real:
    """The residual variance over that of the fit without a row, from the square of its standardised residual."""
    left = df - squares
    if xp.any(is_all := left < _LEAST_SHARE * df):
        left = xp.where(is_all, 0.0, left)
    return (df - 1 if df > 1 else math.nan) / left
