"""The ladder of precision: solve from plain moments, and go over the rows again only as far as the data needs.

The rungs are plain moments, a refinement from the rows, moments with more and more splits, and a refinement of those.
In a batch, only the problems that fall short climb on.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from suora.numerics.design_matrix import N_SIMULATIONS, AnotherPass, count_violations, cross_products, residual_sums
from suora.numerics.double_double import MOST_SPLITS, ONE_PASS_SPLITS, Indices, Mask, rounded
from suora.numerics.linalg import holds_anywhere, in_any_problem, larger, transposed
from suora.numerics.moments import Moments
from suora.numerics.normal_equations import NO_VERDICTS, STANDARD, NormalEquations, Target, Verdicts
from suora.numerics.threads import serial_blas

SMALL_VALUES, _SMALL_COLUMNS = 25_000, 24  # below both, extended precision costs about a millisecond
_GAIN_OF_A_SPLIT = 2.0**20
_GROWTH_WITH_ROWS = 10  # errors grow against standard errors as the root of the rows: this allows for 100 times as many
_LARGEST_QUICK_EXTENDED = 200  # columns; a larger extended factor is worth trying to do without
# Solves of these sizes are too short for BLAS threads, and NumPy's and SciPy's pools would fight for the cores.
_SERIAL_SOLVES = range(48, 1200)

_SMALL = Target(1e-13, 1e-13, 1e-13, 1e-13)
# The bound on plain sums allows for their worst case, which short ones undercut tenfold.
_SMALL_AND_PLAIN = Target(1e-12, 1e-12, 1e-12, 1e-12)


def solve(
    moments: Moments, another_pass: AnotherPass | None, verdicts: Verdicts = NO_VERDICTS, target: Target = STANDARD
) -> NormalEquations:
    """Solve one problem to a target, or as near to it as can be had. By default, small ones seek 13 digits."""
    size = len(moments.noise)
    if another_pass is None:
        if moments.splits and size > _LARGEST_QUICK_EXTENDED:
            equations = factored(moments.plain(), verdicts)
            if equations.shortfall(STANDARD) <= 1:
                return equations
        equations = factored(moments, verdicts, is_final=True)
        equations.sharpen()
        return equations
    is_small = target is STANDARD and is_small_problem(moments)
    equations, target = factored(moments, verdicts), _SMALL if is_small else target
    shortfall = equations.shortfall(_SMALL_AND_PLAIN if is_small and not moments.splits else target)
    while not shortfall <= 1 and (higher := _next_rung(equations, another_pass, target, shortfall)):
        equations, shortfall = higher, higher.shortfall(target)
    return equations


def is_small_problem(moments: Moments) -> bool:
    return len(moments.noise) <= _SMALL_COLUMNS and bool(moments.counts.n_rows * len(moments.noise) <= SMALL_VALUES)


def solve_batch(
    moments: Moments, another_pass: AnotherPass | None, target: Target
) -> Iterator[tuple[Indices, NormalEquations, Mask]]:
    """For each rung: the problems that reached it, their equations, and which of them meet the target there."""
    equations, problems = NormalEquations(moments, is_final=another_pass is None), np.arange(moments.noise.shape[1])
    while True:
        shortfall = equations.shortfall(target)
        yield problems, equations, shortfall <= 1
        if another_pass is None or not len(short := np.flatnonzero(~(shortfall <= 1))):
            return
        problems, another_pass = problems[short], another_pass.take(short)
        if not (higher := _next_rung(equations.take(short), another_pass, target, np.median(shortfall[short]))):
            return
        equations = higher


def factored(moments: Moments, verdicts: Verdicts = NO_VERDICTS, is_final: bool = False) -> NormalEquations:
    if len(moments.noise) not in _SERIAL_SOLVES:
        return NormalEquations(moments, verdicts, is_final)
    with serial_blas():
        return NormalEquations(moments, verdicts, is_final)


def _next_rung(
    equations: NormalEquations, another_pass: AnotherPass, target: Target, shortfall: float
) -> NormalEquations | None:
    splits = equations.moments.splits
    # Refinement does nothing for the inverse. At the top it is still worth a pass for a verdict or for the SSE.
    is_worth_refining = np.mean(equations.inverse_error <= target.inverse) >= 0.5
    if splits == MOST_SPLITS:
        is_worth_refining |= equations.is_suspect is not None and equations.is_suspect.any()
        is_worth_refining |= any(holds_anywhere(errors.sse > equations.inverse_error) for errors in equations.errors)
    if is_worth_refining and equations.roundoff is None:
        with serial_blas(len(equations.noise) >= _SERIAL_SOLVES.start):
            return refined(equations, another_pass, target)
    if splits == MOST_SPLITS:
        return None
    splits = MOST_SPLITS if target is _SMALL else min(splits + _splits_to_gain(shortfall), MOST_SPLITS)
    return factored(extended(equations.moments, another_pass, splits), equations.verdicts)


def extended(moments: Moments, another_pass: AnotherPass, splits: int) -> Moments:
    """The same moments in double-double."""
    gram, errors = another_pass.total(partial(cross_products, splits=splits)).parts
    return replace(
        moments, gram=gram, noise=np.sqrt(errors if moments.bias is None else errors + moments.bias**2), splits=splits
    )


def refined(equations: NormalEquations, another_pass: AnotherPass, target: Target = STANDARD) -> NormalEquations:
    """Recompute the remainders from the rows, at O(np) each, and let the rows judge those that are suspect."""
    columns = equations.open_columns()
    splits = equations.moments.splits or int(_needs_exact_products(equations, target))
    has_suspects = equations.is_suspect is not None and equations.is_suspect.any()
    maps, tolerances = equations.remainder_maps(columns), equations.row_tolerances(columns) if has_suspects else None
    with_basis, squares, *of_rows = another_pass.total(partial(residual_sums, splits=splits), maps, tolerances).parts
    if has_suspects and equations.lower_rounding(of_rows[1] > 0):
        of_rows[0] = np.ones_like(of_rows[0])  # counted under tolerances that no longer hold
    equations.refine(columns, with_basis, squares, splits)
    if not has_suspects:
        return equations

    assert equations.is_suspect is not None
    is_within = ~equations.is_suspect[columns] | (of_rows[0] == 0)
    if (doubtful := np.flatnonzero(in_any_problem(~is_within))).size:
        is_within[doubtful] |= _within_rounding(equations, another_pass, columns[doubtful])
    is_trusted = (equations.inverse_error <= STANDARD.inverse) | (splits == MOST_SPLITS)
    equations.accept(columns, is_within, is_trusted)
    if equations.spare(equations.is_pivotable & is_trusted):
        return factored(equations.moments, equations.verdicts)
    return equations


def _within_rounding(equations: NormalEquations, another_pass: AnotherPass, columns: Indices) -> Mask:
    """Whether each row's remainder is within its own rounding, plus what the other rows' can move its fitted value."""
    assert equations.is_suspect is not None
    maps, tolerances = rounded(equations.remainder_maps(columns)), equations.row_tolerances(columns)
    violations, simulated = another_pass.total(count_violations, maps, tolerances, None).parts
    if violations[equations.is_suspect[columns]].any():
        coefficients = equations.regress(simulated, np.tile(columns, N_SIMULATIONS))[1]
        movements = transposed(equations.change.in_basis(coefficients))
        violations = another_pass.total(count_violations, maps, tolerances, movements).parts[0]
    is_within: Mask = violations == 0
    return is_within


def _needs_exact_products(equations: NormalEquations, target: Target) -> bool:
    """Plain refinement shrinks a response's noise from that of its terms' parts to that of its residual."""
    for column, errors in zip(equations.response_columns, equations.errors, strict=True):
        noise = equations.cholesky.noise_squares[column] ** 0.5
        noise_left = equations.relative_noise() * larger(equations.remainder(column) - 2 * noise, 0.0)
        if holds_anywhere(errors.coefficients * noise_left > noise * target.coefficients / 2):
            return True
    return False


def foreseen_splits(moments: Moments) -> int:
    """From the plain moments of the first rows, the splits with which all the rows will probably need only one pass."""
    if len(moments.noise) >= _SERIAL_SOLVES.stop:
        return 0  # an extended solve of this size costs more than reading again
    shortfall = factored(moments).shortfall(
        Target(*(error / _GROWTH_WITH_ROWS for error in STANDARD))._replace(of_own_size=1)
    )
    # An open verdict takes another look at the rows in any precision.
    return min(_splits_to_gain(shortfall), ONE_PASS_SPLITS) if 1 < shortfall < math.inf else 0


def _splits_to_gain(factor: float) -> int:
    return max(math.ceil(math.log(factor, _GAIN_OF_A_SPLIT)), 1) if math.isfinite(factor) else ONE_PASS_SPLITS
