"""Sandwich covariances, for one problem or a batch, with a bound on the error of each standard error.

One plain pass is usually enough. Extreme weights or values, and tiny residuals, leave it too few digits, and the
residuals, the leverages and the meat are then taken again in double-double.
"""

import math
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import partial, reduce
from itertools import compress, product
from typing import NamedTuple, cast

import numpy as np

from suora.data.batch import Given
from suora.errors import Caution, SuoraError
from suora.inference.hat_matrix import HatMatrix
from suora.inference.meat import (
    ClusterSums,
    Leverages,
    batched_cluster_meats,
    batched_newey_west_meat,
    cluster_sums,
    heteroskedastic_meat,
    in_effects,
    newey_west_meat,
    phase_gram,
    pinned_rows,
)
from suora.inference.statistics import df_model, df_residual, is_unseen, sigma
from suora.numerics.blocks import Block
from suora.numerics.cholesky import is_positive_definite, semidefinite_root
from suora.numerics.design_matrix import AnotherPass
from suora.numerics.double_double import (
    DOUBLE_ROUNDOFF,
    MOST_SPLITS,
    ROUNDOFF,
    TINY,
    Double,
    Floats,
    Real,
    Scalar,
    each,
    rounded,
)
from suora.numerics.linalg import (
    diagonal,
    dot,
    for_each_problem,
    holds_anywhere,
    matmul,
    problems_first,
    problems_last,
    row_lengths,
    transposed,
)
from suora.numerics.moments import Moments
from suora.numerics.normal_equations import STANDARD, NormalEquations, Verdicts, digits_of
from suora.numerics.precision import extended, factored, refined
from suora.numerics.solution import Covariance, Solution
from suora.wording import counted, keyword, listed

_ROUNDING = 1e-9  # of the largest eigenvalue of a meat
_FAITHFUL = 1e-7
_LARGEST_EXTENDED = 200  # terms; an extended factor of more would take far longer than the fit
_MEAT_ERROR = 30 * ROUNDOFF
_VANISHING = 1e-10  # of the largest variance in a meat
_ANGLES = 2  # for each cluster; with one, two clusters would too often turn alike
_WITHIN_ONE = 1e-6  # the share of a direction that may lie outside its cluster
_FAINTEST_SCORE = 1e-13  # of the largest
_NO_DIGIT = 0.1
_WORTH_A_WARNING = 10 * STANDARD.sse  # the bound is at least this much above the error
_POWERS = {"HC2": 0.5, "HC3": 1.0}


class Adjustment(IntEnum):
    """In which coordinates the negative eigenvalues of a two-way covariance were set to zero."""

    NONE = 0
    WRITTEN = 1
    UNCORRELATED = 2


class Sandwich(NamedTuple):
    root: Floats  # as in `Covariance`
    std_error: Floats
    error: Floats  # relative, of each standard error
    n_pinned: Scalar  # rows of leverage one
    n_clusters: tuple[Scalar, ...]  # of each grouping
    adjustment: Scalar
    unseen: Floats | None = None  # as in `Covariance`

    def covariance(self, vcov: str, lags: int | None, clusters: Sequence[str]) -> Covariance:
        """`clusters` are the columns of the groupings."""
        is_doubtful = (self.error > _WORTH_A_WARNING).any(axis=0)
        if not self.n_clusters:
            label = vcov if lags is None else f"HAC (Newey-West, {counted(lags, 'lag')})"
            return Covariance(label, self.root, None, self.std_error, lags is not None, is_doubtful)
        by = (
            "" if not clusters or any(isinstance(name, Given) for name in clusters) else f" by {' and '.join(clusters)}"
        )
        sizes = "" if self.root.ndim > 2 else f" ({' and '.join(f'{size:,}' for size in self.n_clusters)} clusters)"
        return Covariance(
            f"clustered{by}{sizes}",
            self.root,
            reduce(np.minimum, self.n_clusters) - 1,
            self.std_error,
            True,
            is_doubtful,
            self.unseen,
        )

    def notes(self, names: Sequence[str], solution: Solution, vcov: str, lags: int | None) -> Iterator[str]:
        if not sigma(solution) > 0:
            return
        if self.n_pinned:
            yield (
                f"{'1 row has' if self.n_pinned == 1 else f'{int(self.n_pinned):,} rows have'} a leverage of 1, and "
                f"so a residual of 0, which tells {vcov} nothing. The variance of such a row is taken as that of the "
                "whole fit, so the standard errors of the terms that rest on it are not robust."
            )
        if lags and (solution.counts.n_dropped or solution.counts.n_weightless):
            yield "The lags count the rows used, so the rows on either side of one left out are neighbours."
        if self.adjustment:
            where = " in uncorrelated coordinates, as the terms' scales or offsets differ too much to do so in theirs"
            yield Caution(
                "The two-way clustered covariance had negative eigenvalues, which were set to zero"
                f"{where if self.adjustment == Adjustment.UNCORRELATED else ''}. Treat its standard errors as rough."
            )
        rests_on_one = solution.kept & is_unseen(self.unseen, solution.coefficient_root())
        if rests_on_one.any():
            yield Caution(
                f"The standard errors of {listed(list(compress(names, rests_on_one)))} are undefined: the residuals "
                "that bear on them cancel, as each rests on what a single cluster determines. "
                "No test of them has an F either."
            )
        if undefined := list(compress(names, solution.kept & np.isnan(self.std_error) & ~rests_on_one)):
            yield Caution(
                f"The standard errors of {listed(undefined)} are undefined: the residuals that bear on them cancel, "
                "or are lost beside extreme values."
            )
        if (is_rough := np.isfinite(self.std_error) & (self.error > _WORTH_A_WARNING)).any():
            yield Caution(
                f"The standard errors of {listed(list(compress(names, is_rough)))} can be vouched for to only "
                f"{int(digits_of(self.error[is_rough].max()))} digits. Look for extreme values and weights."
            )
        directions = np.count_nonzero(self.root.any(axis=0))
        if len(self.n_clusters) == 1:  # the sums of scores add up to zero, which costs them a direction
            directions = min(directions, self.n_clusters[0] - 1)
        if directions < df_model(solution):
            yield (
                "The covariance is singular, as with too few clusters for the terms, so the model's F is undefined, "
                "and so is that of any term or test with more coefficients than it can tell apart."
            )


def require_enough_rows(n: int, lags: int | None) -> None:
    if lags is not None and lags >= n:
        raise SuoraError(
            f"{keyword('lags', lags)} reaches past the {n:,} rows used. Give fewer lags than rows; "
            f"{keyword('lags', int(n**0.25))} is a usual choice for this many."
        )


def require_enough_clusters(n_clusters: Sequence[int], columns: Sequence[str]) -> None:
    """`columns` is empty for a fit on arrays."""
    for way, size in enumerate(n_clusters):
        if size < 2:
            name = f"Column {columns[way]!r}" if columns and not isinstance(columns[way], Given) else "cluster="
            raise SuoraError(
                f"{name} puts every row used in one cluster, and clustered errors need at least two clusters. "
                f"Choose a grouping with more, or use {keyword('vcov', 'HC3')}."
            )


def sandwich(
    moments: Moments,
    another_pass: AnotherPass,
    solution: Solution,
    n_dense: int,
    vcov: str,
    lags: int | None,
    is_clustered: bool,
    scores: ClusterSums | None = None,
) -> Sandwich:
    """The covariance that `vcov` and `lags`, or else the rows' clusters, ask for. Their `scores` may be at hand."""
    estimate = partial(_estimate, n_dense=n_dense, vcov=vcov, lags=lags, is_clustered=is_clustered)
    found = estimate(
        another_pass, solution, HatMatrix.of(solution, n_dense, with_leverage=vcov in _POWERS), moments, scores=scores
    )
    # A row that is alone in its level has a leverage of exactly one. Any other may only have come too near to it.
    gram = rounded(moments.gram)
    n_alone = np.count_nonzero((diagonal(gram) == 1) & (gram[0] == 1), axis=0)
    is_short = (np.fmax.reduce(found.error, initial=0.0) > STANDARD.sse) | (found.n_pinned > n_alone)
    if solution.change.n_terms > _LARGEST_EXTENDED or not holds_anywhere(is_short):
        return found
    kept, is_batch = solution.kept, solution.coef.ndim > 1
    if is_batch:
        short = np.flatnonzero(is_short)
        moments, kept, another_pass = moments.take(short), kept[:, short], another_pass.take(short)
    held = np.zeros((len(solution.change.units), *kept.shape[1:]), dtype=bool)
    held[: len(kept)] = ~kept
    moments = extended(moments, another_pass, MOST_SPLITS)
    equations = refined(factored(moments, Verdicts(held, np.ones_like(held))), another_pass)
    solution = equations.solution()
    better = estimate(another_pass, solution, HatMatrix.exact(equations, solution), moments, equations)
    if not is_batch:
        return better
    for values, improved in zip(found[:4], better[:4], strict=True):
        values[..., short] = improved
    if found.unseen is not None:
        found.unseen[..., short] = 0.0 if better.unseen is None else better.unseen
    return found


def _estimate(
    another_pass: AnotherPass,
    solution: Solution,
    hat: HatMatrix,
    moments: Moments,
    equations: NormalEquations | None = None,
    *,
    n_dense: int,
    vcov: str,
    lags: int | None,
    is_clustered: bool,
    scores: ClusterSums | None = None,
) -> Sandwich:
    """In the precision of `hat`. If that is exact, it comes from `equations`."""
    n, df, is_batch = solution.counts.n, df_residual(solution), solution.coef.ndim > 1
    # No row's residual is off by more than the root of its leverage times this.
    arithmetic = 4 * (DOUBLE_ROUNDOFF if hat.is_exact else ROUNDOFF) * dot(np.abs(solution.residual_map), moments.norms)
    residual_error = (solution.fitted_error + arithmetic) / hat.scale
    leverages, n_clusters, adjustment = Leverages(eighth_powers=1.0), tuple[Scalar, ...](), np.zeros(np.shape(n), int)
    unseen = None
    if is_clustered:
        parts = (
            another_pass.total(batched_cluster_meats, hat)
            if is_batch
            else (scores or another_pass.total(cluster_sums, hat).parts[0]).meats(hat)
        )
        # CR1; for two groupings, the sum of both less that of their crossing (Cameron, Gelbach and Miller 2011).
        factors = (
            np.divide(size * (n - 1.0), (size - 1.0) * (df + solution.counts.absorbed.n_nested))
            for size in parts.parts[1::2]
        )
        meat, *others = (part * factor for part, factor in zip(parts.parts[::2], factors, strict=True))
        n_clusters = parts.parts[1::2][:2]
        sizes = diagonal(rounded(meat + others[0] if others else meat))
        root, adjustment = (
            _two_way_root(meat + others[0] - others[1], solution) if others else (semidefinite_root(meat), adjustment)
        )
        unseen = _unseen(another_pass, solution, HatMatrix.of(solution, n_dense, False), [meat, *others[:1]])
    else:
        if lags is None:
            power = _POWERS.get(vcov, 0.0)
            with_leverage = bool(power) or (
                not hat.by_cells and holds_anywhere(residual_error * df**0.5 > STANDARD.sse / 4)
            )
            of_rows = partial(heteroskedastic_meat, power=power, with_leverage=with_leverage)
            meat, *found = another_pass.total(of_rows, hat, df).parts
            leverages = Leverages(*found) if with_leverage else leverages
            meat = in_effects(hat, meat)
            meat = meat * np.divide(n, df) if vcov == "HC1" else meat
        elif is_batch:
            (meat,) = another_pass.total(partial(batched_newey_west_meat, lags=lags), hat).parts
        else:
            meat = another_pass.total(partial(newey_west_meat, lags=lags), hat).meat
        if vcov not in _POWERS and holds_anywhere(_is_singular(meat, solution)):
            # The residual of a row of leverage one is zero whatever its variance, so that of the fit stands in.
            with_inverse = HatMatrix.of(solution, n_dense) if hat.by_cells else hat
            pinned, n_pinned = another_pass.total(pinned_rows, with_inverse).parts
            meat, leverages = (
                meat + in_effects(hat, pinned) * (1 / np.maximum(df, 1.0)),
                leverages._replace(n_pinned=n_pinned),
            )
        root, sizes = semidefinite_root(meat), diagonal(rounded(meat))

    std_error = _std_errors(solution, root, hat.scale, equations)
    sizes = np.sqrt(np.abs(sizes))
    # A first-order bound, as a multiple of the unit errors: from the residuals, from R, and from forming the scores.
    is_summed = is_clustered or lags is not None
    scoring = 4 * (ROUNDOFF if is_summed or not hat.is_exact else DOUBLE_ROUNDOFF) * hat.inflation**0.5
    bound = residual_error * np.minimum(leverages.eighth_powers, 1.0) ** (1 / 16) + 4 * ROUNDOFF * is_summed
    bound = bound + (solution.inverse_error + scoring) * dot(sizes, sizes) ** 0.5
    per_unit = hat.scale * solution.unit_errors / std_error
    error = bound * per_unit + leverages.freedom_errors
    if not hat.is_exact:
        error += (solution.inverse_error + scoring) * leverages.inverse_freedoms
    error += residual_error * np.fmin(per_unit * leverages.inverse_freedoms, leverages.inverse_residuals)
    # The meat is rounded relative to its diagonal, of which a standard error may be a small remainder.
    cancellation = hat.scale * dot(sizes, transposed(np.abs(solution.coefficient_root()))) / std_error
    rounding = 4 * DOUBLE_ROUNDOFF if hat.is_exact else _MEAT_ERROR * (hat.inflation**0.5 if hat.by_cells else 1.0)
    error += rounding * cancellation**2

    # An exact fit has standard errors of zero, and one without degrees of freedom has none.
    is_exact_fit, has_rows = solution.residual_length == 0, (df > 0) & (solution.rank > 0)
    is_estimated = (solution.unit_errors > 0) & has_rows
    error = np.where(is_estimated & np.logical_not(is_exact_fit), np.nan_to_num(error, nan=np.inf), np.nan)
    if unseen is not None:
        error = np.where(is_unseen(unseen, solution.coefficient_root()) & ~np.isnan(error), np.inf, error)
    std_error = np.where(is_exact_fit & is_estimated, 0.0, np.where(error < _NO_DIGIT, std_error, np.nan))
    root = np.where(has_rows, np.where(is_exact_fit, 0.0, rounded(root) * hat.scale), np.nan)
    n_pinned = leverages.n_pinned * (has_rows & np.logical_not(is_exact_fit)) + np.zeros(np.shape(n))
    return Sandwich(root, std_error, error, n_pinned[()], n_clusters, adjustment[()], unseen)


def _is_singular(meat: Real, solution: Solution) -> Scalar:
    """Whether the scores all but miss some direction of the kept terms."""
    plain = np.nan_to_num(rounded(meat), posinf=0.0, neginf=0.0)
    # The residuals' squares add up to one, so under classical errors the meat is the identity over their number.
    size = np.maximum(diagonal(plain).max(axis=0), 1 / np.maximum(df_residual(solution), 1.0))
    identity = for_each_problem(np.eye(len(plain)), solution.coef)
    shifted = plain + identity * size * (~solution.kept - _VANISHING)
    return ~is_positive_definite(shifted) & (solution.residual_length > 0)


def _unseen(another_pass: AnotherPass, solution: Solution, hat: HatMatrix, meats: Sequence[Real]) -> Floats | None:
    """The projection on the directions that single clusters determine, given the meat of each grouping.

    The column Qv of such a direction is zero outside one cluster, so its score vanishes whatever the response. Turning
    each cluster's rows by an angle of its own then leaves Qv in the span of Q, which is so for no other direction:
    |Q'CQv|² + |Q'SQv|² = |v|², with C and S the cosines and sines.
    """
    identity, total = for_each_problem(np.eye(len(solution.coef)), solution.coef), None
    typical = np.maximum(df_residual(solution), 1.0) ** -0.5
    for way, meat in enumerate(meats):
        if not holds_anywhere(is_singular := _is_singular(meat, solution)):
            continue
        left = _ANGLES * identity
        for draw, shift in product(range(_ANGLES), (0.0, math.pi / 2)):
            (gram,) = another_pass.total(partial(phase_gram, way=way, draw=draw, shift=shift), hat).parts
            turned = in_effects(hat, gram) - identity * solution.kept
            left = left - matmul(turned, turned)
        projection = _projection(left, _WITHIN_ONE) * is_singular
        if isinstance(meat, Double):
            # An extreme row comes near to determining a direction alone, but in this precision its score shows.
            root = rounded(semidefinite_root(meat))
            seen = matmul(projection, root) / (_FAINTEST_SCORE * np.maximum(row_lengths(root).max(axis=0), typical))
            axes, sizes, _ = np.linalg.svd(problems_first(np.nan_to_num(seen)))
            projection = projection - problems_last((axes * (sizes > 1)[..., None, :]) @ axes.mT)
        total = projection if total is None else identity - _projection(total + projection, _WITHIN_ONE)
    return total if total is not None and (diagonal(total).sum(axis=0) > 0.5).any() else None


def _projection(matrix: Floats, least: float) -> Floats:
    """On the eigenvectors of a symmetric matrix whose eigenvalues are below `least`."""
    values, axes = np.linalg.eigh(problems_first(np.nan_to_num(matrix)))
    return problems_last((axes * (values < least)[..., None, :]) @ axes.mT)


def _std_errors(solution: Solution, root: Real, scale: Scalar, equations: NormalEquations | None) -> Floats:
    if equations is None:
        return std_errors_of_root(solution, root * scale)
    p = solution.change.n_terms
    written = (solution.change.from_written @ equations.cholesky.directions)[:p, :p] * (1.0 * solution.kept)
    # The columns of the root are combined as the rows of a block are.
    combined = rounded(Block(each(lambda part: part.swapaxes(1, -1), Double.of(root))).combine(written))
    return cast(Floats, row_lengths(combined.swapaxes(1, -1)) * scale / solution.change.term_units)


def std_errors_of_root(solution: Solution, root: Floats) -> Floats:
    return row_lengths(matmul(solution.coefficient_root(), root))


def _two_way_root(meat: Real, solution: Solution) -> tuple[Real, Scalar]:
    """Zero the negative eigenvalues of the coefficients' covariance, as `fix=TRUE` of R's sandwich does.

    Where that matrix is too ill-conditioned to hold the meat, those of the meat itself are zeroed.
    """
    plain = problems_first(np.nan_to_num(rounded(meat), posinf=0.0, neginf=0.0))
    values = np.linalg.eigvalsh(plain)
    largest = np.abs(values).max(axis=-1)
    if not (is_indefinite := values[..., 0] < -_ROUNDING * largest).any():
        return semidefinite_root(meat), np.zeros(largest.shape, int)
    values, axes = _written_eigenpairs(plain, solution)
    is_faithful = np.abs((axes * values[..., None, :]) @ axes.mT - plain).max(axis=(-2, -1)) <= _FAITHFUL * largest
    if not is_faithful.all():
        own_values, own_axes = np.linalg.eigh(plain)
        values = np.where(is_faithful[..., None], values, own_values)
        axes = np.where(is_faithful[..., None, None], axes, own_axes)
    root = problems_last(axes * np.sqrt(np.maximum(values, 0.0))[..., None, :])
    if not is_indefinite.all():
        root = np.where(is_indefinite, root, rounded(semidefinite_root(meat)))
    return root, np.where(
        is_indefinite, np.where(is_faithful, Adjustment.WRITTEN, Adjustment.UNCORRELATED), Adjustment.NONE
    )


def _written_eigenpairs(meat: Floats, solution: Solution) -> tuple[Floats, Floats]:
    """The eigenvalues of the coefficients' covariance, with its eigenvectors in the coordinates of the meat."""
    to_written = problems_first(np.nan_to_num(solution.coefficient_root() * solution.kept[:, None]))
    from_written = problems_first(solution.written_factor() * solution.kept)
    sizes = np.abs(to_written).max(axis=-1)
    # With its large entries first, a graded matrix keeps its small eigenvalues.
    order, unit = np.argsort(-sizes), sizes.max(axis=-1)[..., None, None] + TINY
    scaled = np.take_along_axis(to_written, order[..., None], axis=-2) / unit
    values, axes = np.linalg.eigh(np.nan_to_num(scaled @ meat @ scaled.mT))
    return values, (np.take_along_axis(from_written, order[..., None, :], axis=-1) * unit) @ axes
