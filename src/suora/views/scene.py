"""What pictures show: a fit among some rows, the few figures of each row, and the curves along the model's own axes.

Nothing here draws. Several pictures share one scene, so that no pass is made twice.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from suora.data.batch import roles_of
from suora.data.files.description import names_files
from suora.data.opening import describe
from suora.data.source import Source
from suora.errors import SuoraError
from suora.inference.influence import observation_columns
from suora.inference.margins import Typical, typical_values
from suora.inference.prediction import Interval, Predictor
from suora.inference.results import Results
from suora.numerics.basis import TYPED_ROUNDING
from suora.numerics.double_double import Floats, Indices
from suora.numerics.linalg import length, row_lengths
from suora.numerics.solution import Solution

_MOST_AXES = 2  # no picture has room for the values of more numeric columns, or the levels of more factors
_EXTREME_SHARE = 0.02  # of a sample; more would make the tails look heavier than they are

ROLES = ("weights", "counts", "cluster")

_CURVE_POINTS = 300
_SURFACE_POINTS = 25


@dataclass(frozen=True, eq=False)
class Cloud:
    """The rows in use. `numbers` and `codes` are filled only for a model of few enough columns to draw against."""

    n_input: int
    rows: Indices  # their places among the input rows
    observed: Floats
    residuals: Floats
    weights: Floats | None = None  # times the counts
    numbers: Mapping[str, Floats] = field(default_factory=dict)
    codes: Mapping[str, Indices] = field(default_factory=dict)  # places among `factor_levels`
    combined: tuple[Floats, ...] = ()  # one for each of the maps that `gather` was given
    precisions: Floats | None = None  # the weights alone

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def fitted(self) -> Floats:
        return self.observed - self.residuals

    @cached_property
    def sse(self) -> float:
        with np.errstate(over="ignore"):
            return float(self.residuals @ (self.residuals if self.weights is None else self.weights * self.residuals))


def gather(fit: Results, source: Source, maps: Floats | None = None) -> Cloud:
    """One pass over the rows. Each row of `maps` is a further combination of the basis columns to keep."""
    design, solution = fit.design, fit.solution
    own = np.array([solution.fitted_map + solution.residual_map, solution.residual_map])
    maps = own if maps is None else np.concatenate((own, maps))
    has_axes = not design.effect_sizes and max(len(design.numeric_columns), len(design.factor_levels)) <= _MOST_AXES
    rows, figures, weights, precisions, axes, n_input = [], [], [], [], [], 0
    for batch in source.batches():
        matrix = design.matrix(batch)
        if matrix.n_rows:
            rows.append(n_input + (np.arange(matrix.n_rows) if matrix.kept is None else matrix.device.get(matrix.kept)))
            figures.append(matrix.combined(maps))
            if (offsets := matrix.offsets(slice(None))) is not None:
                figures[-1][0] += offsets
            if not np.isfinite(figures[-1][1]).all():
                matrix.require_finite()
            given = [matrix.device.get(values) for values in (matrix.weights, matrix.counts) if values is not None]
            weights += [np.prod(given, axis=0)] if given else []
            precisions += given[:1] if matrix.weights is not None else []
            axes.append(design.predictor_values(batch, matrix) if has_axes else ({}, {}))
        n_input += matrix.n_input
    if not rows:
        raise SuoraError("There are no rows to draw. Give rows that have the response and every predictor.")
    observed, residuals, *combined = figures[0] if len(figures) == 1 else np.concatenate(figures, axis=1)
    if _is_rounding_alone(solution, observed, residuals):
        residuals = np.zeros(len(residuals))
    numbers, codes = (
        {name: np.concatenate([part[name] for part in parts]) for name in parts[0]} for parts in zip(*axes, strict=True)
    )
    weighting, precision = (np.concatenate(parts) if parts else None for parts in (weights, precisions))
    return Cloud(
        n_input, np.concatenate(rows), observed, residuals, weighting, numbers, codes, tuple(combined), precision
    )


def _is_rounding_alone(solution: Solution, observed: Floats, residuals: Floats) -> bool:
    """Whether these rows, which may not be the fitted ones, lie on an exact fit, whose SSE is given as 0."""
    if solution.residual_length:
        return False
    cancellation = 1.0
    if solution.r is not None and (whole := length(solution.effects)):
        cancellation += float(np.nansum(np.abs(solution.coef) * row_lengths(solution.written_factor().T))) / whole
    return length(residuals) <= 2 * TYPED_ROUNDING * cancellation * length(observed)


def sample_rows(n_rows: int, most: int, keys: Sequence[Floats]) -> Indices:
    """At most `most` places, in order: those at both ends of each key, and a random sample that never changes."""
    if n_rows <= most:
        return np.arange(n_rows)
    drawn = np.random.default_rng(0).choice(n_rows, most, replace=False)
    if not keys:
        return np.sort(drawn)
    each = max(int(most * _EXTREME_SHARE / 2 / len(keys)), 1)
    extremes = np.unique([_ends(key, each) for key in keys])
    return np.sort(np.concatenate((extremes, drawn[~np.isin(drawn, extremes)]))[:most])


def _ends(key: Floats, each: int) -> Indices:
    """The places of the smallest and of the largest values. Both partitions put NaN last."""
    return np.concatenate([np.argpartition(signed, each - 1)[:each] for signed in (key, -key)])


class Scene:
    """`roles` are the `weights`, `counts` and `cluster` that the fit took as values, given again."""

    def __init__(self, fit: Results, data: Any = None, y: Any = None, **roles: Any) -> None:
        self.fit, self.y = fit, y
        self.data = list(data) if isinstance(data, Iterator) and not names_files(data) else data
        self.roles = roles_of(**roles)
        self.numbers, self.factors = fit.design.numeric_columns, fit.design.factor_levels

    @cached_property
    def source(self) -> Source:
        """The rows, weighted as in the fit."""
        return self.fit.fitted_rows(self.data, self.y, self.roles)

    @cached_property
    def cloud(self) -> Cloud:
        """Any rows can be drawn beside a fit, so they are taken plainly if its weights or excluded rows are absent."""
        try:
            return gather(self.fit, self.source)
        except SuoraError:
            if not self.roles.is_empty:
                raise
        return gather(self.fit, self.fit.design.open(self.data, self.y))

    @cached_property
    def observations(self) -> dict[str, Floats]:
        """The figures of each input row. Rows other than those fitted are an error."""
        return observation_columns(self.fit.design, self.fit.solution, self.source)

    @cached_property
    def typical(self) -> dict[str, Typical]:
        """The mean and the range of each numeric predictor."""
        return typical_values(self.fit, self.data, self.roles)

    @cached_property
    def dates(self) -> frozenset[str]:
        """The columns known to be calendar dates. The design's own list has durations too."""
        if self.fit.design.dates:
            with suppress(SuoraError):
                return frozenset(name for name, kind in describe(self.data) if kind == "date")
        return frozenset()

    def locations(self, rows: Collection[int]) -> dict[int, str]:
        """Where some input rows are, in the words of an error message."""
        found: dict[int, str] = {}
        start = 0
        for batch in self.source.batches():
            found |= {row: batch.locate(row - start) for row in rows if start <= row < start + batch.n_rows}
            if len(found) == len(rows):
                break
            start += batch.n_rows
        return found

    def counts(self) -> Floats | None:
        """How many times each row in use was counted, if any was counted more than once."""
        if self.fit.n == self.fit.solution.counts.n_rows:
            return None
        return np.concatenate(
            [each.device.get(each.counts) for each in map(self.fit.design.matrix, self.source.batches())]
        )


@dataclass(frozen=True, eq=False)
class Curve:
    """Fitted values with their limits, which are NaN if the fit has no standard errors."""

    x: Floats
    fitted: Floats
    lower: Floats
    upper: Floats


@dataclass(frozen=True, eq=False)
class Group:
    """The rows of a cloud that have one level of each of some factors."""

    codes: Mapping[str, int]
    levels: tuple[str, ...]
    places: Indices


def groups_of(fit: Results, cloud: Cloud, factors: tuple[str, ...]) -> list[Group]:
    """Each combination of levels that has rows; without factors, all the rows."""
    if not factors:
        return [Group({}, (), np.arange(len(cloud)))]
    levels = fit.design.factor_levels
    shape = [len(levels[factor]) for factor in factors]
    cells = np.ravel_multi_index([cloud.codes[factor] for factor in factors], shape)
    groups = []
    for cell in np.flatnonzero(np.bincount(cells)):
        codes = dict(zip(factors, map(int, np.unravel_index(cell, shape)), strict=True))
        texts = tuple(levels[factor][code] for factor, code in codes.items())
        groups.append(Group(codes, texts, np.flatnonzero(cells == cell)))
    return groups


def curve(fit: Results, cloud: Cloud, group: Group, level: float, kind: str = "confidence") -> Curve:
    """The fit across the range that a group has of the one numeric column."""
    ((column, values),) = cloud.numbers.items()
    values = values[group.places]
    low, high = values.min(), values.max()
    grid = np.linspace(low, high, _CURVE_POINTS)
    if 0 < 10 * low < high:
        grid = np.union1d(grid, np.geomspace(low, high, _CURVE_POINTS // 2))  # logarithms bend most near zero
    sampled = sample_rows(len(values), _CURVE_POINTS, [values])
    own, places = np.unique(values[sampled], return_inverse=True)

    def along(x: Floats) -> Curve:
        weights = None
        if kind == "prediction" and cloud.precisions is not None:
            # A new row has the weight of the rows at its place, and between those a weight in between.
            spreads = np.bincount(places, cloud.precisions[group.places[sampled]] ** -0.5) / np.bincount(places)
            weights = np.interp(x, own, spreads) ** -2
        return Curve(x, **_predicted(fit, {column: x}, group.codes, Interval(kind, level, weights)))

    try:
        return along(np.union1d(grid, own) if kind == "prediction" else grid)
    except SuoraError:  # a term is undefined somewhere between the rows
        return along(own)


def means(fit: Results, cloud: Cloud, factor: str, group: Group, level: float) -> Curve:
    """The fit at each level of `factor` that a group has; `x` holds their codes."""
    codes = np.flatnonzero(np.bincount(cloud.codes[factor][group.places]))
    return Curve(
        codes.astype(np.float64), **_predicted(fit, {}, {**group.codes, factor: codes}, Interval("confidence", level))
    )


def surface_grid(fit: Results, cloud: Cloud) -> tuple[Floats, Floats, Floats]:
    """A grid over the two numeric columns, and the fit above it."""
    first, second = np.meshgrid(*(np.linspace(x.min(), x.max(), _SURFACE_POINTS) for x in cloud.numbers.values()))
    numbers = dict(zip(cloud.numbers, (first.ravel(), second.ravel()), strict=True))
    try:
        return first, second, _predicted(fit, numbers, {}, None)["fitted"].reshape(first.shape)
    except SuoraError:  # a term is undefined somewhere between the rows
        return first, second, np.full(first.shape, np.nan)


def _predicted(fit: Results, numbers: Mapping[str, Floats], codes: Mapping[str, Any], interval: Interval | None) -> Any:
    return Predictor(fit.design, fit.solution, interval)(fit.design.batch_of(numbers, codes))
