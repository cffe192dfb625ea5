"""Estimated marginal means (Searle, Speed and Milliken 1980), their comparisons, and average slopes."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import compress
from itertools import product as cartesian
from numbers import Real as RealNumber
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from suora.data.batch import Batch, Roles, find, label_text, tidy
from suora.data.grouping import Grouping, by_columns
from suora.data.opening import has_column
from suora.data.source import Source, unknown_level
from suora.design.effects import AbsorbedDesign
from suora.design.formula import FormulaDesign
from suora.design.table_matrix import FormulaMatrix
from suora.design.transforms import Spread, days_of
from suora.errors import Caution, SuoraError, announce, warn
from suora.formula.derivatives import ZERO, derivative, is_step
from suora.formula.tree import Name, columns_of, nodes_of, term_columns
from suora.formula.unparse import label_of
from suora.inference.estimates import Columns, Estimates
from suora.inference.meat import sums_by_group
from suora.inference.multiplicity import ADJUSTMENTS, adjusted
from suora.inference.prediction import undone
from suora.inference.results import Results
from suora.inference.subspaces import Subspaces
from suora.numerics.double_double import Floats, Indices
from suora.numerics.linalg import take
from suora.numerics.threads import Sums
from suora.wording import keyword, listed, shown

MOST_CELLS = 1_000_000
_MOST_WEIGHTS = 30_000_000  # means times columns of the basis
_MOST_VALUES = 20  # of a numeric column whose means are wanted at each
_CHUNK = 2_000_000  # weights


def formula_design(fit: Results, purpose: str) -> FormulaDesign:
    if not isinstance(fit.design, FormulaDesign):
        raise SuoraError(f"{purpose} needs a fit of a formula. In a fit on arrays each slope is a coefficient.")
    return fit.design.plain if isinstance(fit.design, AbsorbedDesign) else fit.design


def _rows(fit: Results, data: Any, given: Roles, labels: tuple[str, ...] = ()) -> tuple[Source, bool]:
    """The rows that the fit would use, and whether they have the response. Weights matter only where they are zero."""
    design = formula_design(fit, "This")
    data, has_response = has_column(data, next(columns_of(design.formula.response)))
    if not has_response:
        return design.open(data, None, given, False, labels=labels), False
    weights = 1 if given.weights is None and not fit.solution.counts.n_weightless else given.weights
    roles = fit.fitted_roles(given._replace(weights=weights))
    return design.open(
        data, None, roles._replace(weights=None) if weights is not given.weights else roles, labels=labels
    ), True


class Typical(NamedTuple):
    """Of a numeric column. `values` are its different ones, while they are few."""

    spread: Spread
    low: float
    high: float
    values: frozenset[float] | None

    def __add__(self, other: Any) -> "Typical":
        values = None if self.values is None or other.values is None else self.values | other.values
        return Typical(self.spread + other.spread, min(self.low, other.low), max(self.high, other.high), values)


def typical_values(fit: Results, data: Any, given: Roles) -> dict[str, Typical]:
    source, has_response = _rows(fit, data, given)
    found = source.total(partial(_typical_of_batch, formula_design(fit, "This"), has_response)).parts
    if not found[0].spread.n:
        raise SuoraError("No row of the data has every predictor, so there are no means to hold them at. Check it.")
    return dict(zip(fit.design.numeric_columns, found, strict=True))


@np.errstate(all="ignore")
def _typical_of_batch(design: FormulaDesign, has_response: bool, batch: Batch) -> Sums:
    matrix = design.matrix(batch, has_response)
    if not matrix.n_rows:
        return Sums((Typical(Spread(), math.inf, -math.inf, frozenset()),) * len(design.numeric_columns))
    parts = []
    for values in (matrix.evaluator.values(Name(name), slice(None)) for name in design.numeric_columns):
        few = frozenset(np.unique(values).tolist()) if len(np.unique(values[:1000])) <= _MOST_VALUES else None
        spread = take(Spread.of_runs(values, matrix.counts, np.zeros(1, dtype=np.intp)), 0)
        parts.append(Typical(spread, float(values.min()), float(values.max()), few))
    return Sums(tuple(parts))


class ReferenceGrid:
    """Every combination of some values of each predictor. The means are kept apart by `columns`, the last fastest."""

    def __init__(
        self, fit: Results, typical: Callable[[], Mapping[str, Typical]], columns: Sequence[str], at: Any = None
    ) -> None:
        """`typical` reads the rows, and is called only if a number must stand at its mean."""
        self.design = design = formula_design(fit, "A marginal mean")
        self.past_data: list[str] = []
        self._levels, self._typical = design.factor_levels, cache(typical)
        if not isinstance(at, Mapping | None):
            raise SuoraError(f'at takes values by column, such as {{"x": 200}}, not {shown(at)}.')
        self.columns = [self._resolved(name) for name in columns]
        if len(set(self.columns)) < len(self.columns):
            raise SuoraError(f"A column stands twice in {listed(self.columns)}. Give {keyword('by')} another one.")
        given = {self._resolved(name): values for name, values in (at or {}).items()}
        others = (name for name in (*self._levels, *design.numeric_columns) if name not in self.columns)
        self.axes = {name: self._axis(name, given) for name in (*self.columns, *others)}
        self.shape = tuple(len(self.axes[name]) for name in self.columns)
        self._n_cells = math.prod(map(len, self.axes.values()))
        if self._n_cells > MOST_CELLS or math.prod(self.shape) * design.n_basis > _MOST_WEIGHTS:
            raise SuoraError(
                f"The grid has {self._n_cells:,} cells for {math.prod(self.shape):,} means of {design.n_basis:,} "
                "columns, "
                f"past the limit of a million cells or {_MOST_WEIGHTS:,} weights. Hold some factors with "
                f"{keyword('at')}."
            )

    def _resolved(self, name: Any) -> str:
        names = list(dict.fromkeys((*self._levels, *self.design.numeric_columns)))
        if not isinstance(name, str):
            raise SuoraError(f"A predictor's name is needed, not {shown(name)}. Give one of {listed(names)}.")
        plain = {label_of(factor): factor.column for factor in self.design.factors}
        return names[find(name if name in names else plain.get(name, name), names, "the model's predictors")]

    def _axis(self, name: str, given: Mapping[str, Any]) -> NDArray[Any]:
        """Codes for a factor, and values for a number."""
        if name in self._levels and name in self.design.numeric_columns:
            raise SuoraError(f"Column {shown(name)} is both a factor and a number in the model. Keep one of the two.")
        if name in given:
            values = list(given[name]) if np.ndim(given[name]) else [given[name]]
            if not values:
                raise SuoraError(f"at has no value for {shown(name)}. Give one, or leave the column out.")
            return np.array(list(dict.fromkeys(self._position(name, value) for value in values)))
        if name in self._levels:
            return np.arange(len(self._levels[name]))
        typical = self._typical()[name]
        if name not in self.columns:
            return np.array([typical.spread.mean])
        if typical.values is None or len(typical.values) > _MOST_VALUES:
            raise SuoraError(f"Column {shown(name)} is a number with many values. Choose some with {keyword('at')}.")
        return np.array(sorted(typical.values))

    def _position(self, name: str, value: Any) -> float:
        value = value.item() if isinstance(value, np.number | np.bool_) else value
        if name in self._levels:
            if (text := tidy(label_text(value))) not in self._levels[name]:
                raise unknown_level(name, text, self._levels[name])
            return self._levels[name].index(text)
        if name in self.design.dates and not isinstance(value, RealNumber):
            value = days_of(str(value))
        with suppress(TypeError, ValueError):
            if math.isfinite(number := float(value)):
                return number
        raise SuoraError(f"at needs a finite number, or a date for dates, as the value of {shown(name)}. Correct it.")

    def labels(self, name: str) -> list[Any]:
        values: list[Any] = self.axes[name].tolist()
        return [self._levels[name][code] for code in values] if name in self._levels else values

    def keys(self, columns: Sequence[str], repeats: int = 1) -> Columns:
        """The columns of a table with `repeats` rows for each combination of some of the `columns`."""
        combinations = [each for each in cartesian(*map(self.labels, columns)) for _ in range(repeats)]
        return {name: [each[place] for each in combinations] for place, name in enumerate(columns)}

    @np.errstate(all="ignore")
    def averages(self) -> tuple[Floats, Floats]:
        """For each mean, the average of its cells' rows of the basis, and that of their offsets."""
        places = dict(
            zip(self.axes, np.unravel_index(np.arange(self._n_cells), list(map(len, self.axes.values()))), strict=True)
        )
        numbers, codes = (
            {name: self.axes[name][places[name]] for name in names}
            for names in (self.design.numeric_columns, self._levels)
        )
        batch = replace(self.design.batch_of(numbers, codes), locate=lambda row: "the values that it is held at")
        matrix, size = self.design.matrix(batch, with_response=False), math.prod(self.shape)
        each, self.past_data = self._n_cells // size, self.design.past_data(matrix)
        groups, offsets = np.arange(self._n_cells) // each, matrix.offsets(slice(None))
        sums = matrix.sum_blocks(
            lambda span: sums_by_group(matrix.block(span), groups[span], size, np.ones(span.stop - span.start)),
            matrix.block_rows(),
        )
        return _dense(sums) / each, np.zeros(size) if offsets is None else offsets.reshape(size, each).mean(axis=1)

    def notes(self) -> Iterator[str]:
        """After `averages`."""
        yield from (Caution(f"Some means lie past the data: {phrase}.") for phrase in self.past_data)
        reads = (term_columns(term) for term in self.design.variables.values() if len(term) > 1)
        partners = {name for names in reads if not names.isdisjoint(self.columns) for name in names}
        if averaged := [
            name for name in self.axes if name in partners and name not in self.columns and len(self.axes[name]) > 1
        ]:
            yield Caution(
                f"These average equally over {listed(averaged)}, which interacts with {listed(self.columns)}, so "
                "they may "
                f"hide differences. To see those, give {keyword('by', averaged[0])}."
            )


def _dense(matrix: Any) -> Floats:
    return cast(Floats, matrix if isinstance(matrix, np.ndarray) else matrix.toarray())


def _table(fit: Results, keys: Columns, estimates: Estimates, figures: Columns) -> Columns:
    announce(
        estimates.notes(fit.solution, lambda row: ", ".join(f"{name} {values[row]}" for name, values in keys.items()))
    )
    return {**{f"{name}_group" if name in figures else name: values for name, values in keys.items()}, **figures}


def _columns(column: str, by: Any) -> tuple[str, ...]:
    return *(() if by is None else by_columns(by)), column


def marginal_means(fit: Results, grid: ReferenceGrid) -> Estimates:
    if fit.design.effect_sizes:
        raise SuoraError(
            "A marginal mean needs the errors of the fixed effects, which were absorbed. Use pairwise or slopes, "
            "in which they cancel, or write the effects as factors."
        )
    rows, offsets = grid.averages()
    values, errors = Estimates.of_basis(Subspaces(fit.solution, "A marginal mean"), rows, np.abs(rows))
    return Estimates(values + offsets, errors)


def on_original_scale(fit: Results, figures: Columns) -> Columns:
    """The tests stay those of the model's own scale, and the errors come by the delta method."""
    undo, (values, errors) = fit.design.original_scale(), (figures[name] for name in ("estimate", "std_error"))
    own = undone(undo, {name: figures[name] for name in ("estimate", "conf_low", "conf_high")}, "conf_low", "conf_high")
    return {**figures, **own, "std_error": np.abs(undo(values + errors / 1e3) - undo(values - errors / 1e3)) * 500}


def mean_columns(
    fit: Results, data: Any, given: Roles, column: str, by: Any, at: Any, level: float, original_scale: bool
) -> Columns:
    grid = ReferenceGrid(fit, partial(typical_values, fit, data, given), _columns(column, by), at)
    estimates = marginal_means(fit, grid)
    announce(grid.notes())
    figures = estimates.columns(fit.solution, level)
    return _table(
        fit, grid.keys(grid.columns), estimates, on_original_scale(fit, figures) if original_scale else figures
    )


def pairwise_columns(
    fit: Results, data: Any, given: Roles, column: str, by: Any, at: Any, level: float, adjust: str
) -> Columns:
    if adjust not in ADJUSTMENTS:
        raise SuoraError(f"{keyword('adjust', adjust)} is unknown. Use one of {listed(ADJUSTMENTS)}.")
    grid = ReferenceGrid(fit, partial(typical_values, fit, data, given), _columns(column, by), at)
    spaces, k, n_families = Subspaces(fit.solution, "A comparison"), grid.shape[-1], math.prod(grid.shape[:-1])
    if not 0 < (n_pairs := math.comb(k, 2)) <= MOST_CELLS // n_families:
        raise SuoraError(
            f"There are {n_pairs * n_families:,} pairs to compare; from one to a million can be. Choose levels with "
            f"{keyword('at')}."
        )
    (rows, offsets), pairs = grid.averages(), np.triu_indices(k, 1)
    earlier, later = ((k * np.arange(n_families)[:, None] + places).ravel() for places in pairs)
    # Rows are subtracted before the coefficients are applied, so that what two means share cancels exactly.
    chunks = zip(
        *(np.array_split(places, len(later) * rows.shape[1] // _CHUNK + 1) for places in (earlier, later)), strict=True
    )
    parts = [Estimates.of_basis(spaces, rows[b] - rows[a], np.abs(rows[b]) + np.abs(rows[a])) for a, b in chunks]
    values, errors = map(np.concatenate, zip(*parts, strict=True))
    estimates = Estimates(values + (offsets[later] - offsets[earlier]), errors)
    figures = estimates.columns(fit.solution, level)
    for family in np.arange(len(values)).reshape(n_families, n_pairs):
        is_known = np.isfinite(errors[family])
        n_means = len(np.union1d(*(places[is_known] for places in pairs)))
        figures["p_value"][family], margin = adjusted(adjust, figures["t_value"][family], n_means, fit.df_test, level)
        for name, sign in ("conf_low", -1), ("conf_high", 1):
            figures[name][family] = estimates.values[family] + sign * margin * errors[family]
    announce(grid.notes())
    names = list(map(label_text, grid.labels(grid.columns[-1])))
    keys = {
        f"{name}_group" if name == "contrast" else name: each
        for name, each in grid.keys(grid.columns[:-1], n_pairs).items()
    }
    return _table(
        fit,
        {**keys, "contrast": [f"{names[b]} - {names[a]}" for a, b in zip(*pairs, strict=True)] * n_families},
        estimates,
        figures,
    )


def slope_columns(fit: Results, data: Any, given: Roles, column: str, by: Any, level: float) -> Columns:
    design, spaces = formula_design(fit, "slopes"), Subspaces(fit.solution, "slopes")
    names = list(dict.fromkeys((*design.numeric_columns, *design.factor_levels)))
    if (column := names[find(str(column), names, "the model's predictors")]) in design.factor_levels:
        raise SuoraError(
            f"Column {shown(column)} is a factor, which has no slope. To compare its levels, use pairwise."
        )
    grouping = Grouping(() if by is None else by_columns(by))
    source, has_response = _rows(fit, data, given, grouping.columns)
    totals = np.zeros((0, design.n_basis + 2))
    for batch in source.batches():
        groups = grouping.codes(batch) if grouping.columns else np.zeros(batch.n_rows, dtype=np.intp)
        if (size := len(grouping) if grouping.columns else 1) * design.n_basis > _MOST_WEIGHTS:
            raise SuoraError(f"{keyword('by')} gives too many groups for a model of this size. Choose a coarser one.")
        matrix = design.matrix(batch, has_response)
        totals = np.pad(totals, ((0, size - len(totals)), (0, 0)))
        if matrix.n_rows:
            totals += _derivative_sums(design, matrix, column, matrix.evaluator.take(groups), size)
    if not totals[:, -1].any():
        raise SuoraError("No row of the data has every predictor, so there is nothing to average over. Check it.")
    order, labels = grouping.in_order() if grouping.columns else (np.zeros(1, dtype=np.intp), [])
    has_rows = totals[order, -1] > 0
    rows = totals[order[has_rows], :-1] / totals[order[has_rows], -1:]
    values, errors = Estimates.of_basis(spaces, rows[:, :-1], np.abs(rows[:, :-1]))
    estimates = Estimates(values + rows[:, -1], errors)
    if any(
        is_step(node) and column in columns_of(node) for each in design.formula.variables[1:] for node in nodes_of(each)
    ):
        warn(f"The model jumps as {shown(column)} changes. The slope is that between the jumps, and leaves them out.")
    keys = {name: list(compress(values, has_rows)) for name, values in zip(grouping.columns, labels, strict=True)}
    keys = {f"{name}_group" if name == "term" else name: each for name, each in keys.items()}
    return _table(fit, {**keys, "term": [column] * len(rows)}, estimates, estimates.columns(fit.solution, level))


@np.errstate(all="ignore")
def _derivative_sums(design: FormulaDesign, matrix: FormulaMatrix, column: str, groups: Indices, size: int) -> Floats:
    """By group, the sums of the derivatives of the basis and of the offset, and the number of rows."""
    by_column = partial(derivative, column=column, divisor=lambda call: design.learned[call][1])
    inputs, own, without = design.derivatives
    rates = {index: rate for index, each in enumerate(design.spec.inputs[:-1]) if (rate := by_column(each)) != ZERO}
    weights, groups = (groups >= 0) * (1.0 if matrix.counts is None else matrix.counts), np.maximum(groups, 0)

    def of_block(span: slice) -> Floats:
        block, evaluator, sums = matrix.block(span), replace(matrix.evaluator), np.zeros((size, design.n_basis + 2))
        for index, rate in rates.items():
            scaled, here = weights[span] * evaluator.values(rate, span) / design.shifts.units[index], inputs == index
            by_group = (
                block.products_with(scaled[None])
                if size == 1
                else _dense(sums_by_group(block, groups[span], size, scaled))
            )
            np.add.at(sums.T, own[here], by_group.T[without[here]])
        if design.spec.offset is not None:
            sums[:, -2] = np.bincount(
                groups[span], weights[span] * evaluator.values(by_column(design.spec.offset), span), size
            )
        sums[:, -1] = weights[span].sum() if size == 1 else np.bincount(groups[span], weights[span], size)
        return sums

    return matrix.sum_blocks(of_block, matrix.block_rows())
