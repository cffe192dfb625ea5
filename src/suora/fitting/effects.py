"""Absorbing fixed effects: from the moments and the sums by level, the moments of what the effects leave.

With D the dummies and Z the basis, those are Z'Z - (D'Z)'(D'D)⁻(D'Z). The subtraction cancels where the effects explain
nearly all. The effects are then refined against the rows, or against sums in double-double if the rows are gone.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from suora.design.effects import AbsorbedDesign, FixedEffects
from suora.design.formula import FormulaDesign
from suora.design.table_matrix import FormulaMatrix
from suora.errors import SuoraError
from suora.numerics.design_matrix import AnotherPass
from suora.numerics.double_double import ONE_PASS_SPLITS, ROUNDOFF, Double, Floats, Real, each, rounded
from suora.numerics.graphs import Connections, is_nested, singletons
from suora.numerics.levels import LevelSums, sums_by_code
from suora.numerics.linalg import diagonal
from suora.numerics.moments import Absorbed, Moments, RowCounts
from suora.numerics.normal_equations import STANDARD
from suora.numerics.precision import factored, is_small_problem
from suora.numerics.solvers.dummies import DummyEquations
from suora.numerics.threads import Sums, pairwise_sum, serial_blas

_SOLVE_ERROR = 1e-9  # of the fitted effects, relative to the residuals; the moments have its square
_LEAST_SOLVE_ERROR = 1e-13  # relative to a column, whose sums are rounded
_MOST_CANCELLATION = 100  # of a column's length, past which its rows are demeaned in double-double
_BLOCK_ELEMENTS = 100_000
_MOST_REFINEMENTS = 6
_SETTLED = 1e-7  # a correction of this share of the effects leaves nothing for a further one


@np.errstate(all="ignore")
def absorbed(moments: Moments, another_pass: AnotherPass | None, clusters: tuple[str, ...] = ()) -> Moments:
    """The basis of the result is an `AbsorbedDesign`. `another_pass` is over the rows as they were."""
    design, levels = cast(FormulaDesign, moments.basis), moments.levels
    assert levels is not None
    n_effects, sums = len(levels.sums), list(map(rounded, levels.sums))
    cells, weights = levels.cells[:n_effects], [each[:, 0].copy() for each in sums]
    used, level_counts, counts = _without_singletons(levels, weights, moments.counts)
    connections = Connections.of(used.cells[:n_effects], [each > 0 for each in level_counts])
    rank = min(connections.rank(range(n_effects)), counts.n)
    free = connections.rank(effect for effect in range(n_effects) if not _is_nested(design, used, effect, clusters))
    counts = counts._replace(absorbed=counts.absorbed._replace(rank=rank, n_nested=max(rank - free, 0)))

    with serial_blas():
        equations, gram = DummyEquations(cells, rounded(levels.totals), weights), rounded(moments.gram)
        found = equations.solve(sums, gram.diagonal(), _SOLVE_ERROR, _LEAST_SOLVE_ERROR * moments.norms, n_effects > 2)
    effects = FixedEffects(
        levels.keys[:n_effects],
        level_counts,
        [np.ascontiguousarray(values) for values in found.values],
        [connections.pairs[0, effect] for effect in range(1, n_effects)],
        None,
        equations.first,
        weights[equations.first],
        np.sqrt(sum(own @ np.square(values) for own, values in zip(weights, found.values, strict=True))),
        _beside_constant(found.explained - np.outer(gram[0], gram[0] / gram[0, 0]), 0.0),
    )
    total = gram[0, 0] if used is levels else len(used.cells[0]) if used.totals is None else rounded(used.totals).sum()
    sizes = np.maximum(effects.sizes, moments.norms)
    bias = np.hypot(found.errors, _LEAST_SOLVE_ERROR * effects.sizes)
    noise = np.sqrt(moments.noise**2 + (levels.error + ROUNDOFF) * sizes**2 + bias**2)
    within = Moments(
        AbsorbedDesign.of(design, effects, rank),
        _beside_constant(gram - found.explained, total),
        noise,
        counts,
        0,
        moments.typical_weight,
        bias=bias,
    )
    if another_pass is None or not _is_enough(within, sizes):
        residuals = partial(_by_exact_sums, moments) if another_pass is None else partial(_by_rows, another_pass)
        within = _refined(within, equations, residuals)
    effects = cast(AbsorbedDesign, within.basis).effects
    if used is not levels:
        effects = replace(effects, between=_between(used, effects))
    later = zip(found.null or (), connections.is_used, strict=False)
    if any(np.ptp(null[is_used]) > _SETTLED for null, is_used in later):
        effects = replace(effects, null=found.null)
    return replace(within, basis=AbsorbedDesign.of(design, effects, rank))


def _without_singletons(
    levels: LevelSums, weights: list[Floats], counts: RowCounts
) -> tuple[LevelSums, list[Floats], RowCounts]:
    """The cells, the count of each level and the counts of the rows. The sums stay: a singleton changes no slope."""
    cells = levels.cells[: len(weights)]
    by_level = weights
    if levels.weights is not None:
        by_level = [
            np.bincount(codes, levels.counts, len(own)).astype(np.float64)
            for codes, own in zip(cells, weights, strict=True)
        ]
    lone, by_level = singletons(cells, by_level)
    if not (size := len(lone)):
        return levels, by_level, counts
    if size == counts.n:
        raise SuoraError(
            f"No rows are left to fit: each of the {size:,} is, or becomes, the only one in a level of the fixed "
            "effects. Use coarser effects."
        )
    logs = 0.0 if levels.weights is None else float(np.log(rounded(levels.weights)[lone]).sum())
    counts = counts._replace(
        n=counts.n - size,
        n_rows=counts.n_rows - size,
        log_weights=counts.log_weights - logs,
        absorbed=Absorbed(n_singletons=size),
    )
    kept = np.delete(np.arange(len(cells[0])), lone)
    own_counts, own_weights = (None if each is None else each[kept] for each in (levels.counts, levels.weights))
    used = replace(levels, cells=tuple(codes[kept] for codes in levels.cells), counts=own_counts, weights=own_weights)
    return used, by_level, counts


def _is_nested(design: FormulaDesign, levels: LevelSums, effect: int, clusters: tuple[str, ...]) -> bool:
    """Whether each level of an effect lies within one cluster of some grouping."""
    effects = design.formula.effects
    groupings = [*effects, *((name,) for name in clusters if (name,) not in effects)]
    return any(
        name in effects[effect]
        or is_nested(levels.cells[effect], levels.cells[groupings.index((name,))], levels.sizes[effect])
        for name in clusters
    )


def _beside_constant(gram: Real, total: float) -> Real:
    """The constant is not demeaned, and so is orthogonal to the other columns."""
    gram[0], gram[:, 0] = 0.0, 0.0
    gram[0, 0] = total
    return gram


def _is_enough(within: Moments, sizes: Floats) -> bool:
    """Whether the ladder of precision can reach its target from these moments and plainly demeaned rows."""
    if is_small_problem(within) or (sizes > _MOST_CANCELLATION * within.norms).any():
        return False
    equations, share = factored(within), np.nanmax(cast(Floats, within.bias) / within.noise)
    return equations.cholesky.is_clear and equations.shortfall(STANDARD) * share <= 0.5


# For a design: the moments of its demeaned rows, the squares of their noise, and the sums of those rows by level.
_Residuals = Callable[[AbsorbedDesign], tuple[Real, Floats, list[Floats]]]


def _refined(within: Moments, equations: DummyEquations, residuals: _Residuals) -> Moments:
    """Iterative refinement of the effects, until they are right but for their own rounding."""
    design = cast(AbsorbedDesign, within.basis)
    design = replace(design, effects=replace(design.effects, is_exact=True))
    for _ in range(_MOST_REFINEMENTS):
        gram, errors, sums = residuals(design)
        effects, squares = design.effects, np.abs(diagonal(rounded(gram)))
        with serial_blas():
            found = equations.solve(sums, squares, 0.0, ROUNDOFF * effects.sizes)
        design = replace(design, effects=replace(effects, values=list(map(np.add, effects.values, found.values))))
        corrections = np.sqrt(np.abs(found.explained.diagonal()))
        if (corrections <= _SETTLED * np.maximum(effects.sizes, squares**0.5)).all():
            break
    bias = np.hypot(found.errors, ROUNDOFF * effects.sizes)
    # To the verdicts, what the solve has left is like the rounding of larger effects.
    design = replace(design, effects=replace(design.effects, sizes=bias / ROUNDOFF))
    noise = np.sqrt(errors + bias**2 + _SOLVE_ERROR * corrections**2)
    gram = _beside_constant(gram - found.explained, within.gram[0, 0])
    return replace(
        within, basis=design, gram=gram, noise=noise, splits=ONE_PASS_SPLITS * isinstance(gram, Double), bias=bias
    )


def _by_rows(another_pass: AnotherPass, design: AbsorbedDesign) -> tuple[Real, Floats, list[Floats]]:
    gram, errors, *sums = another_pass.total(_demeaned_sums, design).parts
    return gram, errors, sums


def _demeaned_sums(plain: FormulaMatrix, design: AbsorbedDesign) -> Sums:
    matrix = design.demeaned(plain)
    sums, _ = matrix.sums_by_level(matrix.codes, list(map(len, design.effects.counts)), False)
    return Sums((*matrix.cross_products(0), *sums))


def _by_exact_sums(moments: Moments, design: AbsorbedDesign) -> tuple[Real, Floats, list[Floats]]:
    """With A the effects, S the sums and E = S - D'DA, the moments are Z'Z - A'(S + E)."""
    levels, values = cast(LevelSums, moments.levels), design.effects.values
    left, step = list(levels.sums), max(_BLOCK_ELEMENTS // design.n_basis, max(levels.sizes))
    for start in range(0, len(levels.cells[0]), step):
        cells = [codes[start : start + step] for codes in levels.cells[: len(values)]]
        fitted = pairwise_sum(Double.of(own.take(codes, axis=0)) for own, codes in zip(values, cells, strict=True))
        if levels.totals is not None:
            fitted = fitted * levels.totals[start : start + step, None]
        left = [own - sums_by_code(fitted.T, codes, own.shape[0]).T for own, codes in zip(left, cells, strict=True)]
    gram = moments.gram
    for own, sums, rest in zip(values, levels.sums, left, strict=True):
        # The extended product needs its inner axis balanced, which powers of two do without rounding.
        scales = np.exp2(np.frexp(sums.hi[:, :1])[1] // 2)
        gram = gram - Double.of((own * scales).T) @ each(lambda part, scales=scales: part / scales, sums + rest)  # type: ignore[misc]
    errors = moments.noise**2 + levels.error * np.maximum(design.effects.sizes, moments.norms) ** 2
    return (gram + gram.T) * 0.5, errors, [rest.hi for rest in left]


def _between(levels: LevelSums, effects: FixedEffects) -> Floats:
    """The centred products of the effects over the cells."""
    products, step = np.zeros((len(effects.sizes),) * 2), _BLOCK_ELEMENTS // len(effects.sizes) + 1
    for start in range(0, len(levels.cells[0]), step):
        span = slice(start, start + step)
        rows: Any = sum(
            values.take(codes[span], axis=0) for values, codes in zip(effects.values, levels.cells, strict=False)
        )
        rows[:, 0] = 1.0
        products += rows.T @ (rows if levels.totals is None else rows * rounded(levels.totals)[span, None])
    return cast(Floats, products - np.outer(products[0], products[0] / products[0, 0]))
