"""The design of a formula. Its basis is products of shifted inputs, and those times the cells of factors' levels."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from fractions import Fraction
from functools import cached_property, lru_cache, partial
from itertools import chain
from itertools import product as cartesian
from typing import Any, Self, cast

import numpy as np

from suora.data.batch import NO_ROLES, Batch, Column, Computed, Conventions, Labels, Numbers, Request, Roles
from suora.data.columns import missing_rows, no_labels, ticks_of
from suora.data.opening import open_table
from suora.data.source import Source, unknown_level
from suora.design.computed import with_computed
from suora.design.contrasts import Levels, refuse_identifier, refuse_many_levels
from suora.design.design import Design, ModelColumn, beside_intercept, check_weights
from suora.design.polynomials import Polynomial, one_lower, product, scaled, substitute, top
from suora.design.spec import Contrast, ModelSpec, Powers, model_spec, require_within_limit
from suora.design.splines import given_knots, placed_knots
from suora.design.table_matrix import ALL_ROWS, FormulaMatrix, RowsInUse, rows_in_use, seems_complete
from suora.design.transforms import Evaluator, Learned, Spread, inverse_of
from suora.errors import SuoraError
from suora.formula.terms import expand, parse
from suora.formula.tree import (
    Call,
    Expression,
    Factor,
    Formula,
    Name,
    Spline,
    Term,
    bare_names,
    columns_of,
    compared_texts,
    splines_of,
    standardised_calls,
    standardised_within,
)
from suora.formula.unparse import label_of, unparse
from suora.numerics.basis import NO_SHIFTS, ChangeOfBasis, ShiftedColumns, Shifts, sample_span, typical_norms
from suora.numerics.blocks import Cells
from suora.numerics.design_matrix import DesignMatrix
from suora.numerics.double_double import Floats, Indices, Scalar
from suora.numerics.linalg import Problems, dot, in_any_problem, larger, take
from suora.numerics.sparse import Combination, SparseMatrix, exact_number
from suora.numerics.threads import Sums
from suora.wording import INTERCEPT, shown

_SMALL_LEVEL = 30
_FORM_ERROR = 1e-7
_ROWS_FOR_LEVELS, _SWAMPING = 500, 30
_LONGEST_RANGED_LINE = 65_536
_FEWEST_UNSCREENED = 200_000
_MOST_LEVELS_UNCHECKED = 3000  # in one batch; the moments of more would be too large to build and then refuse

_Numbers = frozenset[tuple[Expression, int]]  # the inputs that a column multiplies, each with its power


def open_formula(
    text: str, data: Any, roles: Roles = NO_ROLES, also: Request | None = None, may_hold: bool = True
) -> tuple[Source, "FormulaDesign"]:
    """Open `data` for a formula. The columns of `also` are read too, and stay out of its `.`."""
    parsed = parse(text)
    data, roles = with_computed(data, roles)
    source = open_table(data, parsed.request if also is None else parsed.request | also, roles)
    names, order = source.selection.names, []
    if parsed.request.rest:
        mentioned = {names[name] for name in (*parsed.request.values, *parsed.request.labels, *parsed.request.unread)}
        computed = (role for role in (roles.weights, roles.where) if isinstance(role, Computed))
        mentioned |= {names[name] for role in computed for name in role.request.values}.difference(
            (*source.roles.weighting, *source.roles.clusters),
            (names[name] for name in (*also.values, *also.labels)) if also else (),
        )
        apart = set(names.values()) - mentioned
        order = [name for name in source.selection.order if name not in apart]
    formula = expand(parsed, names, order).joint
    if may_hold and not source.repeatable and not all(map(given_knots, splines_of(formula))):
        source = source.holding()  # the knots come from all the rows, which are then needed again
    return source, FormulaDesign(formula)


@dataclass(eq=False)
class FormulaDesign(Design):
    formula: Formula = field()
    learned: Learned = field(default_factory=dict)
    text_columns: frozenset[str] = frozenset()  # the columns that are factors without `C()`
    shifts: Shifts = NO_SHIFTS  # of the spec's inputs
    levels: tuple[Levels, ...] = ()
    dates: tuple[str, ...] = ()
    conventions: Conventions = field(default_factory=dict)
    ranges: Mapping[Expression, tuple[float, float]] = field(default_factory=dict)  # of those `ranged`, where known

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **{each.name: vars(self)[each.name] for each in fields(self)}), ()

    def take(self, problems: Problems) -> Self:
        return replace(self, learned=take(self.learned, problems), shifts=take(self.shifts, problems), ranges={})

    @cached_property
    def spec(self) -> ModelSpec:
        return model_spec(self.formula, self.text_columns, self.learned)

    @property
    def factors(self) -> tuple[Factor, ...]:  # type: ignore[override]
        return self.spec.factors

    @property
    def response(self) -> str:
        return label_of(self.formula.response)

    @property
    def has_intercept(self) -> bool:
        return self.formula.intercept and not self.formula.effects

    @property
    def numeric_columns(self) -> tuple[str, ...]:
        return self.spec.numeric_columns

    @property
    def read_columns(self) -> tuple[str, ...]:
        request = self._request(with_response=True)
        return request.values + request.labels

    # The columns as they were written.

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def variables(self) -> dict[str, Term]:
        return {":".join(map(label_of, term)): term for term in self.formula.terms}

    @cached_property
    def terms(self) -> dict[str, list[int]]:
        labels = [":".join(map(label_of, term)) for term in self.formula.terms]
        terms: dict[str, list[int]] = {}
        for place, column in enumerate(self.columns):
            if column.term >= 0:
                terms.setdefault(labels[column.term], []).append(place)
        return terms

    @cached_property
    def columns(self) -> tuple[ModelColumn, ...]:
        columns: dict[object, ModelColumn] = {}
        for position, term in enumerate(self.spec.terms):
            # The first variable of a term varies fastest, as in R.
            for backwards in cartesian(*map(self._choices, reversed(term))):
                choices = backwards[::-1]
                name = ":".join(name for name, _ in choices)
                name = beside_intercept(name) if self.has_intercept else name
                numbers = tuple((name, part) for name, part in choices if isinstance(part, dict))
                levels = tuple(part for _, part in choices if isinstance(part, tuple))
                # `x + poly(x, 2)` holds x once.
                key = name, levels, tuple(top(polynomial) for _, polynomial in numbers)
                columns.setdefault(key, ModelColumn(name, position, numbers, levels))
        return (*([ModelColumn(INTERCEPT, -1)] if self.has_intercept else []), *columns.values())

    def _choices(self, part: Contrast | Powers) -> Sequence[tuple[str, Polynomial | tuple[int, int]]]:
        if not isinstance(part, Contrast):
            return part
        column, texts = self.factors[part.factor].column, self.levels[part.factor].texts
        places = self.level_orders[part.factor][0 if part.all_levels else 1 :]
        return [(f"{column}[{texts[place]}]", (part.factor, place)) for place in places]

    def name_with(self, column: ModelColumn, texts: Sequence[str]) -> str:
        """The name of a column with other texts in place of those of its levels."""
        numbers, levels = iter(column.numbers), iter(texts)
        return ":".join(
            f"{self.factors[part.factor].column}[{next(levels)}]" if isinstance(part, Contrast) else next(numbers)[0]
            for part in self.spec.terms[column.term]
        )

    @cached_property
    def level_orders(self) -> list[list[int]]:
        """The places of each factor's levels, its reference first."""
        return [levels.with_reference_first(factor) for factor, levels in zip(self.factors, self.levels, strict=True)]

    # Learning from rows.

    def standardised(self, source: Source) -> Self:
        design, pending = self, standardised_calls(self.formula)
        if pending:
            source.require_repeatable(f"{pending[0].function}()")
        while pending:
            ready = [
                call for call in pending if all(inner in design.learned for inner in standardised_within(call.argument))
            ]
            learned = dict(design.learned)
            for call, spread in zip(ready, source.total(partial(design._spreads, ready)).parts, strict=True):
                learned[call] = float(spread.mean), float(spread.divisor(call)) if spread.n else 1.0
                if not learned[call][1]:
                    raise SuoraError(f"{label_of(call)} is undefined, as its values do not vary. Leave the term out.")
            design, pending = replace(design, learned=learned), [call for call in pending if call not in learned]
        if not (splines := splines_of(self.formula)):
            return design
        knots = {spline: given_knots(spline) for spline in splines}
        if unplaced := [spline for spline in splines if not knots[spline]]:
            if not (parts := source.total(partial(design._arguments, unplaced))):
                raise SuoraError(
                    f"No rows are left to place the knots of {label_of(unplaced[0])}. Check the missing values."
                )
            counts, *arguments = (
                None if each[0] is None else np.concatenate(each) for each in zip(*parts, strict=True)
            )
            knots |= {
                spline: placed_knots(spline, cast(Floats, values), counts)
                for spline, values in zip(unplaced, arguments, strict=True)
            }
        return replace(design, learned={**design.learned, **cast(Learned, knots)})

    @np.errstate(all="ignore")
    def _arguments(self, splines: list[Spline], batch: Batch) -> list[tuple[Floats | None, ...]]:
        """The counts of the rows in use and the splines' arguments there, in a list, as lists add up."""
        rows = self.typed(batch).screened(batch)
        evaluator = Evaluator(batch, rows.kept, self.learned)
        return [(rows.counts, *(evaluator.values(each.argument, slice(None)) for each in splines))] * bool(
            evaluator.n_rows
        )

    @cached_property
    def ranged(self) -> list[Expression]:
        """What the range is kept of: the arguments of splines, and the column of a curve in one predictor."""
        lone = (
            [Name(name) for name in self.numeric_columns] if len(self.numeric_columns) == 1 and not self.factors else []
        )
        return list(dict.fromkeys((*lone, *(spline.argument for spline in splines_of(self.formula)))))

    def past_data(self, matrix: DesignMatrix) -> list[str]:
        evaluator, past = cast(FormulaMatrix, matrix).evaluator, []
        for spline, knots in self.learned.items():
            if isinstance(spline, Spline) and spline.function == "bs" and matrix.n_rows:
                values, (low, high) = (
                    evaluator.values(spline.argument, slice(None)),
                    self.ranges.get(spline.argument, (knots[0], knots[-1])),
                )
                past += [f"{label_of(spline)} was fitted from {low:.15g} to {high:.15g}"] * bool(
                    values.min() < low or values.max() > high
                )
        return past

    def original_scale(self) -> Callable[[Floats], Floats]:
        return inverse_of(self.formula.response, self.learned)

    def _spreads(self, calls: list[Call], batch: Batch) -> Sums:
        rows = self.typed(batch).screened(batch)
        evaluator, start = Evaluator(batch, rows.kept, self.learned), np.zeros(1, dtype=np.intp)
        if not evaluator.n_rows:
            return Sums((Spread(),) * len(calls))
        with np.errstate(all="ignore"):
            spreads = (
                Spread.of_runs(evaluator.values(call.argument, slice(None)), rows.counts, start) for call in calls
            )
            return Sums(tuple(take(spread, 0) for spread in spreads))

    def typed(self, batch: Batch) -> Self:
        """Knowing which of the batch's columns hold text, and which dates."""
        text = frozenset(name for name in _may_be_text(self.formula) if not isinstance(batch.values.get(name), Numbers))
        dates = tuple(name for name, column in batch.values.items() if ticks_of(column))
        if dates:
            used = {name for variable in self.formula.variables for name in columns_of(variable)}
            dates = tuple(name for name in dates if name in used)
        return type(self)(self.formula, self.learned, text, dates=dates)

    def _used_columns(self, batch: Batch, with_response: bool = True) -> list[tuple[str, Column]]:
        request = self._request(with_response)
        numbers = [(name, batch.values[name]) for name in request.values]
        return numbers + [(name, batch.categories(name)) for name in request.labels]

    def _request(self, with_response: bool) -> Request:
        numbers = self.numeric_columns
        if with_response:
            own = (name for name in columns_of(self.formula.response) if name not in self.text_columns)
            numbers = tuple(dict.fromkeys((*numbers, *own)))
        labels = chain((factor.column for factor in self.factors), *self.formula.effects)
        return Request(numbers, tuple(dict.fromkeys(labels)), frozenset(numbers))

    def screened(self, batch: Batch) -> RowsInUse:
        return rows_in_use(batch, self._used_columns(batch))

    def learn(self, batch: Batch, is_screened: bool = True) -> FormulaMatrix:
        design = self.typed(batch)
        spec, columns = design.spec, design._used_columns(batch)
        is_complete = (
            not is_screened
            and batch.n_rows >= _FEWEST_UNSCREENED
            and batch.roles.is_empty
            and all(isinstance(expression, Name) for expression in spec.inputs)
            and all(seems_complete(column) for _, column in columns)
        )
        rows = ALL_ROWS if is_complete else rows_in_use(batch, columns)
        evaluator = Evaluator(batch, rows.kept, self.learned)
        span = sample_span(evaluator.n_rows)
        with np.errstate(all="ignore"):
            sample = np.array([evaluator.values(expression, span) for expression in spec.inputs])
            design.shifts = Shifts.of_sample(sample, np.array(list(map(evaluator.rounding, spec.inputs))), spec.degree)
            for index in spec.inputs_by_level:
                sizes = np.abs(evaluator.values(spec.inputs[index], sample_span(evaluator.n_rows, _ROWS_FOR_LEVELS)))
                # All levels share one shift, which would swamp a level whose values are far smaller.
                if np.count_nonzero(sizes * _SWAMPING < abs(design.shifts.centres[index])) > 1:
                    design.shifts.centres[index] = 0.0
            # A straight line needs its range only for a warning, which is not worth a pass over a long batch.
            if evaluator.n_rows and (
                evaluator.n_rows <= _LONGEST_RANGED_LINE or spec.inputs[:-1] != tuple(design.ranged) or spec.degree > 1
            ):
                values = ((each, evaluator.values(each, slice(None))) for each in design.ranged)
                design.ranges = {each: (float(own.min()), float(own.max())) for each, own in values}
        design.levels = tuple(self._levels(factor, evaluator) for factor in spec.factors)
        return design._matrix(evaluator, rows, True)

    def _levels(self, factor: Factor, evaluator: Evaluator) -> Levels:
        column = evaluator.batch.categories(factor.column)
        present = np.flatnonzero(np.bincount(evaluator.take(column.codes)))
        if len(present) > _MOST_LEVELS_UNCHECKED and factor.column in bare_names(self.formula):
            refuse_identifier(self.formula, factor.column, len(present), evaluator.n_rows)
        refuse_many_levels(self.formula, factor.column, len(present))
        require_within_limit(len(present), f"the levels of {shown(factor.column)}")
        return Levels.of_column(column, present)

    def require_fittable(self, n: int) -> None:
        for factor, levels in zip(self.factors, self.levels, strict=True):
            if any(Name(factor.column) in term or factor in term for term in self.formula.terms):
                refuse_identifier(self.formula, factor.column, len(levels.texts), n)
        for name, text in (
            (pair for variable in self.formula.variables for pair in compared_texts(variable)) if self.factors else ()
        ):
            if name in self.text_columns and text not in self.factor_levels[name]:
                raise unknown_level(name, text, self.factor_levels[name])
        if not (self.names or self.formula.effects):
            raise SuoraError("The model has no columns, as each of its factors has one level. Add a term.")

    def with_levels_of(self, other: Self) -> Self:
        levels = tuple(mine.merged(theirs) for mine, theirs in zip(self.levels, other.levels, strict=True))
        pairs = ((each, own, other.ranges[each]) for each, own in self.ranges.items() if each in other.ranges)
        for factor, own in zip(self.factors, levels, strict=True):
            refuse_many_levels(self.formula, factor.column, len(own.texts))
        design = replace(self, levels=levels, ranges={each: (min(a[0], b[0]), max(a[1], b[1])) for each, a, b in pairs})
        require_within_limit(design.n_basis, "its terms and their factors' levels")
        return design

    # New rows.

    def open(
        self,
        data: Any,
        y: Any = None,
        roles: Roles = NO_ROLES,
        with_response: bool = True,
        verbatim: bool = False,
        labels: tuple[str, ...] = (),
    ) -> Source:
        """`labels` are further columns, to group the rows by."""
        if y is not None:
            raise SuoraError(f"This fit finds its response, {self.response}, in the data. Leave y out.")
        request = self._request(with_response)
        request = request | Request(labels=labels) if labels else request
        request = replace(request, verbatim=verbatim, every_record=not with_response, conventions=self.conventions)
        data, roles = with_computed(data, roles)
        return open_table(data, request, roles, {})

    def matrix(self, batch: Batch, with_response: bool = True) -> FormulaMatrix:
        # A batch cannot tell the kind of a column that has no values in it; the design can.
        blank: dict[str, Column] = {
            name: no_labels(batch.n_rows) if name in self.text_columns else Numbers(np.full(batch.n_rows, np.nan))
            for name, column in batch.values.items()
            if (name in self.text_columns) == isinstance(column, Numbers) and missing_rows(column).all()
        }
        batch = replace(batch, values={**batch.values, **blank}) if blank else batch
        columns = self._used_columns(batch, with_response)
        for name, column in columns:
            if isinstance(column, Numbers) and bool(column.ticks_per_day) != (name in self.dates):
                _require_no_values(name, column, name in self.dates)
        rows = rows_in_use(batch, columns)
        return self._matrix(Evaluator(batch, rows.kept, self.learned), rows, with_response)

    def unlearned(self) -> Design:
        return FormulaDesign(self.formula, self.learned)

    def apart_from_weights(self, batch: Batch) -> tuple[Batch, Floats | None]:
        if (name := batch.roles.weights) is None:
            return batch, None
        is_missing = missing_rows(column := batch.numbers(name))
        check_weights(f"Column {shown(name)}", np.where(is_missing, 0.0, column.values), batch.locate, False)
        return replace(batch, roles=NO_ROLES), np.where(is_missing, np.nan, column.values)

    def _matrix(self, evaluator: Evaluator, rows: RowsInUse, with_response: bool) -> FormulaMatrix:
        if self.factors:
            require_within_limit(self.n_basis, "its terms and their factors' levels")
        return FormulaMatrix(self, self.spec, self.cells(self.codes(evaluator)), evaluator, rows, with_response)

    def codes(self, evaluator: Evaluator) -> list[Indices]:
        """For each factor, the place of each row among its levels."""
        return [
            evaluator.codes(factor.column, levels) for factor, levels in zip(self.factors, self.levels, strict=True)
        ]

    def cells(self, codes: Sequence[Indices]) -> tuple[Cells, ...]:
        """The partitions of the rows, from each factor's codes."""
        cells = []
        for crossing, multiplies in self.spec.cells:
            shape, joint = self._cell_shape(crossing), codes[crossing[0]]
            for factor, size in zip(crossing[1:], shape[1:], strict=True):
                joint = joint * size + codes[factor]
            cells.append(Cells(joint, math.prod(shape), multiplies))
        return tuple(cells)

    def batch_of(self, numbers: Mapping[str, Floats], codes: Mapping[str, Any]) -> Batch:
        n_rows, levels = max(np.size(values) for values in (*numbers.values(), *codes.values(), 0)), self.factor_levels
        labels = {name: Labels(np.broadcast_to(code, n_rows), levels[name]) for name, code in codes.items()}
        columns = {name: Numbers(values, None, 1 if name in self.dates else None) for name, values in numbers.items()}
        return Batch(n_rows, columns, labels, str)

    def predictor_values(self, batch: Batch, matrix: DesignMatrix) -> tuple[dict[str, Floats], dict[str, Indices]]:
        evaluator = Evaluator(batch, matrix.kept, {})
        numbers = {name: evaluator.values(Name(name), slice(None)) for name in self.numeric_columns}
        return numbers, {
            factor.column: codes for factor, codes in zip(self.factors, self.codes(evaluator), strict=True)
        }

    def saved(self) -> dict[str, Any]:
        return {
            "kind": "formula",
            "formula": unparse(self.formula),
            "text_columns": sorted(self.text_columns),
            "standardised": [self.learned[call] for call in standardised_calls(self.formula)],
            "levels": [levels.texts for levels in self.levels],
            **({"knots": [self.learned[each] for each in splines]} if (splines := splines_of(self.formula)) else {}),
            **({"ranges": [self.ranges[each] for each in self.ranged]} if self.ranges else {}),
        }

    # The basis.

    @property
    def n_dense(self) -> int:
        return len(self.spec.monomials)

    @property
    def n_basis(self) -> int:
        sizes = (math.prod(self._cell_shape(crossing)) * len(multiplies) for crossing, multiplies in self.spec.cells)
        return len(self.spec.monomials) + sum(sizes)

    def input_place(self, index: int) -> int:
        return self.spec.places.get((index,), 0)

    def change_of_basis(self, norms: Floats, unused: Collection[int] = ()) -> ChangeOfBasis:
        if self.spec.is_linear and self.has_intercept:
            return ShiftedColumns(self.shifts)
        combinations, units = self.written_columns(norms)
        if self.formula.effects:  # they hold the constant
            combinations = [{place: weight for place, weight in each.items() if place} for each in combinations]
        return ChangeOfBasis.of_columns(combinations[:-1], combinations[-1:], units, norms, unused)

    def written_columns(self, norms: Floats) -> tuple[list[Combination], Floats]:
        """The columns and the response, each over its unit, as combinations of the basis; and those units."""
        units = self.shifts.units.ravel().tolist()
        inputs: list[Polynomial] = [
            {(index,): 1 if unit == 1 else Fraction(unit), (): exact_number(centre, index)}
            for index, (unit, centre) in enumerate(zip(units, self.shifts.centres, strict=True))
        ]
        response = ModelColumn("", -1, (("", {(len(inputs) - 1,): 1}),))
        shifted: dict[tuple[int, ...], tuple[Polynomial, float]] = {}
        combinations, column_units, implied = [], [], self._implied_levels(typical_norms(norms))
        for column in (*self.columns, response):
            key = tuple(id(polynomial) for _, polynomial in column.numbers)
            if key not in shifted:
                raw = product(polynomial for _, polynomial in column.numbers)
                unit = math.prod((units[index] for index in top(raw)), start=1.0)
                if not 0 < unit < math.inf:
                    raise SuoraError(f"The values of {column.name} are past the range of float64. Rescale its columns.")
                shifted[key] = scaled(substitute(raw, inputs), 1 if unit == 1 else 1 / Fraction(unit)), unit
            combinations.append(self._in_basis(shifted[key][0], column.levels, implied))
            column_units.append(shifted[key][1])
        return combinations, np.array(column_units)

    def _cell_shape(self, crossing: Sequence[int]) -> list[int]:
        return [len(self.levels[factor].texts) for factor in crossing]

    @cached_property
    def _runs(self) -> dict[tuple[tuple[int, ...], int], range]:
        """The places in the basis of each crossing's cells times a dense column; the empty crossing has one cell."""
        start = len(self.spec.monomials)
        runs: dict[tuple[tuple[int, ...], int], range] = {
            ((), dense): range(dense, dense + 1) for dense in range(start)
        }
        for crossing, multiplies in self.spec.cells:
            size = math.prod(self._cell_shape(crossing))
            for dense in multiplies:
                runs[crossing, dense] = range(start, start + size)
                start += size
        return runs

    def _implied_levels(self, norms: Floats) -> dict[tuple[int, int], int]:
        """For each factor and dense column, the level whose cell is written as the whole less the other cells.

        That is the reference, which most models lack anyway, unless it is so small that the difference would cancel.
        """
        implied = {}
        for (crossing, dense), run in self._runs.items():
            if len(crossing) == 1:
                sizes, reference = norms[run.start : run.stop], self.level_orders[crossing[0]][0]
                is_small = sizes[reference] * _SMALL_LEVEL < sizes.max()
                implied[crossing[0], dense] = int(sizes.argmax()) if is_small else reference
        return implied

    def _in_basis(
        self, polynomial: Polynomial, levels: tuple[tuple[int, int], ...], implied: Mapping[tuple[int, int], int]
    ) -> Combination:
        """A polynomial in the shifted inputs, times the indicator of some levels, as weights on the basis."""
        weights = {self.spec.places[monomial]: weight for monomial, weight in polynomial.items()}
        if not levels:
            return weights
        return {
            self._runs[crossing, dense][cell]: weight if sign > 0 else -weight
            for dense, weight in weights.items()
            for crossing, cell, sign in self._cells_of(levels, dense, implied)
        }

    def _cells_of(
        self, levels: tuple[tuple[int, int], ...], dense: int, implied: Mapping[tuple[int, int], int]
    ) -> Iterator[tuple[tuple[int, ...], int, int]]:
        """An indicator as signed cells that avoid implied levels, so that no basis column in use is a sum of others."""
        options: list[list[tuple[int, int, int] | None]] = []
        for factor, place in sorted(levels):
            if place == implied[factor, dense]:
                others = (other for other in self.level_orders[factor] if other != place)
                options.append([None, *((factor, other, -1) for other in others)])
            else:
                options.append([(factor, place, 1)])
        for chosen in cartesian(*options):
            crossing, cell, sign = [], 0, 1
            for factor, place, factor_sign in filter(None, chosen):
                crossing.append(factor)
                cell, sign = cell * len(self.levels[factor].texts) + place, sign * factor_sign
            yield tuple(crossing), cell, sign

    @cached_property
    def derivatives(self) -> tuple[Indices, Indices, Indices]:
        """Each time that an input occurs in a basis column: the input, the column, and the column without it."""
        occurrences = [
            (index, *pair)
            for (crossing, dense), run in self._runs.items()
            for index, lower in one_lower(self.spec.monomials[dense])
            for pair in zip(run, self._runs[crossing, self.spec.places[lower]], strict=True)
        ]
        inputs, own, without = np.array(occurrences).T
        return inputs, own, without

    def rounding(self, sizes: Floats, relative: Floats) -> Floats:
        if self.spec.is_linear:
            return super().rounding(sizes, relative)
        inputs, own, without = self.derivatives
        moved = np.zeros(sizes.shape)
        np.add.at(moved, own, relative[inputs] * (np.abs(self.shifts.offsets)[inputs] * sizes[without] + sizes[own]))
        return moved

    def row_rounding(self, weights: Floats, relative: Floats) -> Floats:
        inputs, own, without = self.derivatives
        carried, moved = relative[inputs] * weights[own], np.zeros(weights.shape)
        np.add.at(moved, own, carried)
        np.add.at(moved, without, carried * np.abs(self.shifts.offsets)[inputs])
        return moved

    def sensitivity(self, combination: Floats, gram: Floats, norms: Floats, relative: Floats) -> Scalar:
        """The sum over the inputs x of their relative rounding times the norm of x ∂p/∂x, for the combination p.

        An input moves all its powers together, and where those cancel so does its rounding.
        """
        loose = super().sensitivity(combination, gram, norms, relative)
        if self.spec.degree < 2 and not self.spec.inputs_by_level:
            return loose
        inputs, own, without = self.derivatives
        total: Scalar = 0.0
        for index in np.flatnonzero(in_any_problem(relative > 0)).tolist():
            here = inputs == index
            places, merged = np.unique(np.concatenate((own[here], without[here])), return_inverse=True)
            weights, derivative = combination[own[here]], np.zeros(norms[places].shape)
            np.add.at(derivative, merged, np.concatenate((weights, self.shifts.offsets[index] * weights)))
            square = dot(derivative, dot(derivative, gram[np.ix_(places, places)]))
            # What cancels below the root of float64's precision cannot be seen in a quadratic form.
            unseen = _FORM_ERROR * dot(np.abs(derivative), norms[places])
            total = total + relative[index] * (larger(square, 0.0) ** 0.5 + unseen)
        return np.minimum(loose, total)

    def in_terms_of(self, old: Self) -> SparseMatrix:
        inputs: list[Polynomial] = [
            {(index,): slope, (): offset} for index, (slope, offset) in enumerate(self.shifts.in_terms_of(old.shifts))
        ]
        rows: list[Combination] = []
        for crossing, dense in self._runs:
            polynomial = substitute({self.spec.monomials[dense]: 1}, inputs)
            parts = [
                (old._runs[crossing, self.spec.places[monomial]], 1 if weight == 1 else weight)
                for monomial, weight in polynomial.items()
                if weight
            ]
            rows.extend(
                {} if cell is None else {run[cell]: weight for run, weight in parts}
                for cell in self._cells_in(old, crossing)
            )
        return SparseMatrix.of_rows(rows, old.n_basis)

    def _cells_in(self, old: Self, crossing: tuple[int, ...]) -> list[int | None]:
        """The place of each cell of a crossing among the `old` design's, where it has one."""
        cells: list[int | None] = [0]
        for factor in crossing:
            size, places = (
                len(old.levels[factor].texts),
                list(map(old.levels[factor].places.get, self.levels[factor].texts)),
            )
            cells = [
                None if cell is None or place is None else cell * size + place for cell in cells for place in places
            ]
        return cells

    # Other models.

    def submodel(
        self, formula: Formula, response: tuple[Combination, float] | None = None
    ) -> tuple[Self, list[Combination]]:
        """The design of some of the terms on the same rows, and each column of its basis in terms of this one.

        A `response` of its own is a combination of this basis, with its unit.
        """
        levels = {factor.column: own for factor, own in zip(self.factors, self.levels, strict=True)}
        texts = self.text_columns.union(name for name, _ in compared_texts(formula.response)) & _may_be_text(formula)
        learned = {each: self.learned[each] for each in (*standardised_calls(formula), *splines_of(formula))}
        design = replace(self, formula=formula, learned=learned, text_columns=texts, ranges={})
        spec, read = design.spec, {name for variable in formula.variables for name in columns_of(variable)}
        inputs = [*map(self.spec.inputs.index, spec.inputs[:-1]), len(self.spec.inputs) - 1]
        design.shifts = Shifts(self.shifts.centres[inputs], self.shifts.units[inputs], self.shifts.rounding[inputs])
        design.levels = tuple(levels[factor.column] for factor in spec.factors)
        design.dates = tuple(name for name in self.dates if name in read)
        if self.ranges.keys() >= set(design.ranged):
            design.ranges = {each: self.ranges[each] for each in design.ranged}
        columns: list[Combination] = []
        for crossing, dense in design._runs:
            factors = [self.factors.index(spec.factors[factor]) for factor in crossing]
            monomial = tuple(sorted(inputs[index] for index in spec.monomials[dense]))
            places = np.reshape(
                self._runs[tuple(sorted(factors)), self.spec.places[monomial]], self._cell_shape(sorted(factors))
            )
            columns += ({place: 1} for place in places.transpose(np.argsort(np.argsort(factors))).ravel().tolist())
        if response is not None:
            combination, unit = response
            design.shifts.centres[-1] = centre = float(constant := combination.get(0, 0)) * unit
            design.shifts.units[-1], design.shifts.rounding[-1] = unit, self.shifts.rounding.max()
            rest = 0 if formula.effects else constant - Fraction(centre / unit)
            columns[len(spec.monomials) - 1] = {**combination, 0: rest}
        return design, columns

    def spans(self, other: Design) -> bool:
        """As `g / x` holds `x`. Whether it holds the other's constant is not asked."""
        if not isinstance(other, FormulaDesign) or self.formula.offsets != other.formula.offsets:
            return False
        spanned: list[tuple[_Numbers, frozenset[str]]] = [(frozenset(), frozenset())] if self.has_intercept else []

        def is_spanned(numbers: _Numbers, factors: frozenset[str]) -> bool:
            # A factor's cells hold every function of its own column.
            return any(
                factors <= split and theirs == {each for each in numbers if not split.issuperset(columns_of(each[0]))}
                for theirs, split in spanned
            )

        for (highest, *lower), factors, contrasted in self._products():
            # A column adds its highest product only if what else it holds is there already: its lower powers, and for
            # a factor coded by contrasts, the term without that factor.
            if all(is_spanned(numbers, factors) for numbers in lower) and all(
                is_spanned(highest, factors - {factor}) for factor in contrasted
            ):
                spanned.append((highest, factors))
        return all(is_spanned(numbers, factors) for found, factors, _ in other._products() for numbers in found)

    def _products(self) -> Iterator[tuple[list[_Numbers], frozenset[str], list[str]]]:
        """For each column of numbers: its products, highest first, its factors, and those that lack their reference."""
        spec = self.spec
        for term in spec.terms:
            contrasts = {spec.factors[part.factor].column: part for part in term if isinstance(part, Contrast)}
            powers = [[polynomial for _, polynomial in part] for part in term if not isinstance(part, Contrast)]
            for polynomial in map(product, cartesian(*powers)):
                monomials = sorted(polynomial, key=len, reverse=True)
                found = [frozenset(Counter(spec.inputs[index] for index in each).items()) for each in monomials]
                yield found, frozenset(contrasts), [name for name, part in contrasts.items() if not part.all_levels]


@lru_cache(maxsize=128)
def _may_be_text(formula: Formula) -> set[str]:
    return bare_names(formula) | {name for variable in formula.variables for name, _ in compared_texts(variable)}


def _require_no_values(name: str, column: Numbers, wants_dates: bool) -> None:
    """For numbers where the fit had dates, or the reverse: a spreadsheet's serial day would pass unnoticed."""
    if not missing_rows(column).all():
        wanted, found = ("dates or times", "plain numbers")[:: 1 if wants_dates else -1]
        raise SuoraError(f"Column {shown(name)} holds {found}, but held {wanted} in the fit. Convert it to {wanted}.")
