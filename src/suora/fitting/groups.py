"""`suora.fit_groups`: groups are sorted into batches of problems, from rows in memory or a stream of moments."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, compress, islice
from numbers import Number
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from suora.data.batch import NO_ROLES, Batch, Request, Roles, concatenated, exclusion_notes, label_text, rows_of
from suora.data.columns import missing_rows
from suora.data.frames import make_table
from suora.data.grouping import Grouping, as_read, by_columns, sorted_by_group
from suora.data.source import NO_ROWS, Source
from suora.design.contrasts import Levels, looks_like_identifier
from suora.design.design import Design
from suora.design.formula import FormulaDesign, open_formula
from suora.design.subsets import SubsetRanges, SubsetRows, Subsets, batched_design
from suora.design.table_matrix import FormulaMatrix
from suora.design.transforms import Learned, Spread
from suora.errors import Caution, SuoraError, UnknownName, announce
from suora.fitting.fit import Fit, build_fit, fit_moments
from suora.fitting.notes import solution_notes
from suora.fitting.options import Options, passed_options, require_suited
from suora.fitting.subsets import (
    DOUBTFUL_ERRORS,
    BatchFit,
    SubsetFitter,
    batch_fits,
    can_batch,
    has_doubtful_errors,
    in_chunks,
    is_in_range,
    subset_moments,
    undetermined_fit,
)
from suora.formula.tree import Call, splines_of, standardised_calls, standardised_within
from suora.inference.prediction import Predictor, residuals_of
from suora.inference.statistics import coefficient_figures, model_figures
from suora.numerics.design_matrix import cross_products
from suora.numerics.double_double import (
    DOUBLE_ROUNDOFF,
    ONE_PASS_SPLITS,
    ROUNDOFF,
    Floats,
    Indices,
    Mask,
    allocated,
    each,
    rounded,
)
from suora.numerics.linalg import diagonal, distinct, take
from suora.numerics.moments import Moments, RowCounts
from suora.numerics.normal_equations import WANTED_DIGITS
from suora.numerics.solution import Method, Solution
from suora.wording import keyword, listed, shown

Columns = dict[str, Any]

_LARGEST_BATCHED_CELLS = 200_000  # rows times columns of a group with factors; for more, sums by level are the faster


def fit_groups(
    formula: str, data: Any, by: str | Sequence[str], *, weights: Any = None, counts: Any = None, **keywords: Any
) -> "GroupFits":
    """One fit for each value of the column `by`, or each combination of several: a mapping from group to `Fit`.

    `data` and the keywords, such as `weights`, `counts` and `vcov`, are those of `fit`. A group whose rows do not
    determine a coefficient has NaN there, and a note.
    """
    options = passed_options("fit_groups", weights=weights, counts=counts, **keywords)
    grouping = Grouping(by_columns(by))
    source, design = open_formula(formula, data, options.roles, also=Request(labels=grouping.columns))
    require_suited(design, options)
    with np.errstate(all="ignore"):
        solver = GroupSolver(source, design, grouping, options)
    notes = tuple(
        dict.fromkeys(
            (*source.notes, *source.matches.notes(source.roles.where), *exclusion_notes(options.roles.excluded))
        )
    )
    if solver.n_keyless:
        notes += (f"Rows with no value of {listed(grouping.columns)} are in no group: {solver.n_keyless:,}.",)
    fits = GroupFits(grouping, solver.batches, solver.apart, notes, source.holding([]), options)
    announce(fits.notes)
    return fits


class GroupFits(Mapping[Any, Fit]):
    """The fit of each group, in the order of the groups' values. It holds no rows."""

    def __init__(
        self,
        grouping: Grouping,
        batches: list["GroupBatch"],
        apart: dict[int, Fit],
        notes: tuple[str, ...],
        source: Source,
        options: Options,
    ) -> None:
        """`apart` has the fits of the groups, by number, that are in none of the batches."""
        self.by, (self._order, self._key_columns) = grouping.columns, grouping.in_order()
        self._batches, self._apart, self._built = batches, apart, dict(apart)
        self._source, self._options = source, options._replace(roles=source.roles)
        self.notes = (*notes, *self._cautions())

    @cached_property
    def _places(self) -> Indices:
        """For each group: which batch has it, and where."""
        places = np.full((len(self), 2), -1)
        for number, batch in enumerate(self._batches):
            places[batch.groups, 0], places[batch.groups, 1] = number, np.arange(len(batch.groups))
        return places

    @cached_property
    def _keys(self) -> list[Any]:
        return self._key_columns[0] if len(self.by) == 1 else list(zip(*self._key_columns, strict=True))

    @cached_property
    def _numbers(self) -> dict[Any, int]:
        return dict(zip(self, self._order.tolist(), strict=True))

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys)

    def __contains__(self, key: object) -> bool:
        return key in self._numbers or as_read(key) in self._numbers

    def __getitem__(self, key: Any) -> Fit:
        if key not in self:
            raise UnknownName(f"There is no group {key!r:.80}. The groups are {listed(self._keys, _shown_key)}.")
        return self._fit(self._numbers[key if key in self._numbers else as_read(key)])

    @np.errstate(all="ignore")
    def _fit(self, group: int) -> Fit:
        if group not in self._built:
            number, place = self._places[group].tolist()
            self._built[group] = self._batches[number].fit(place, self._source, self._options)
        return self._built[group]

    def terms(self, level: float = 0.95) -> Any:
        """A table with one row for each coefficient of each group: the `by` columns, then those of `Fit.terms`."""
        parts = [_labelled(group, fit.terms_columns(level)) for group, fit in self._apart.items()]
        for batch in self._batches:
            columns = {"term": batch.names(), **coefficient_figures(batch.found.solution, level)}
            parts.append(
                (
                    np.repeat(batch.groups, batch.design.n_columns),
                    {name: values.T.ravel() for name, values in columns.items()},
                )
            )
        return self._table(parts)

    def overview(self) -> Any:
        """A table with one row for each group: the `by` columns, then those of `Fit.overview`."""
        parts = [_labelled(group, fit.overview_columns()) for group, fit in self._apart.items()]
        for batch in self._batches:
            figures = model_figures(batch.found.solution).items()
            whole = {
                name: np.full(len(batch.groups), values, object if isinstance(values, str) else None)
                for name, values in figures
            }
            parts.append((batch.groups, whole))
        return self._table(parts)

    def predict(self, data: Any) -> Floats:
        """Each row's fitted value by its own group's fit; NaN where an input is missing or the fit has no figures."""
        return self._by_group(data, with_response=False)

    def residuals(self, data: Any) -> Floats:
        """Observed less fitted, for each row; NaN where `predict` is, or `where` or `exclude` leaves the row out."""
        return self._by_group(data, with_response=True)

    @np.errstate(all="ignore")
    def _by_group(self, data: Any, with_response: bool) -> Floats:
        roles, parts = self._options.roles, [np.empty(0)]
        design = self._batches[0].design if self._batches else cast(FormulaDesign, self._fit(0).design)
        chosen = Roles(excluded=roles.excluded, where=roles.where) if with_response else NO_ROLES
        for batch in design.open(data, None, chosen, with_response, labels=self.by).batches():
            groups, figures = self._groups_of(batch), np.full(batch.n_rows, np.nan)
            is_left = groups >= 0
            for number, together in enumerate(self._batches):
                if together.is_plain and len(rows := np.flatnonzero(is_left & (self._places[:, 0] == number)[groups])):
                    own = batch if len(rows) == batch.n_rows else rows_of(batch, rows)
                    figures[rows], is_left[rows] = (
                        together.figures(own, self._places[groups[rows], 1], with_response),
                        False,
                    )
            order, edges = sorted_by_group(np.where(is_left, groups, -1), len(self))
            for group in np.flatnonzero(np.diff(edges)).tolist():
                if (fit := self._fit(group)).solution.method is not Method.NONE:
                    own = rows_of(batch, rows := order[edges[group] : edges[group + 1]])
                    figures[rows] = (
                        residuals_of(fit.design, fit.solution, own)
                        if with_response
                        else Predictor(fit.design, fit.solution)(own)["fitted"]
                    )
            parts.append(figures)
        return np.concatenate(parts)

    def _groups_of(self, batch: Batch) -> Indices:
        """The number of each row's group; -1 where its key is missing or it is left out."""
        codes = (grouping := Grouping(self.by)).codes(batch)
        codes = codes if batch.excluded is None else np.where(batch.excluded, -1, codes)
        if not len(grouping):
            return codes
        (order, columns), numbers = grouping.in_order(), np.full(len(grouping) + 1, -1)
        known = {
            tuple(map(label_text, key)): number
            for key, number in zip(zip(*self._key_columns, strict=True), self._order.tolist(), strict=True)
        }
        numbers[order] = [known.get(tuple(map(label_text, key)), -1) for key in zip(*columns, strict=True)]
        if (is_unseen := (numbers[codes] < 0) & (codes >= 0)).any():
            row = int(is_unseen.argmax())
            key = ", ".join(label_text(column[int(np.flatnonzero(order == codes[row])[0])]) for column in columns)
            raise SuoraError(
                f"There is no fit for the group {shown(key)} at {batch.locate(row)}. The groups are "
                f"{listed(self._keys, _shown_key)}."
            )
        return numbers[codes]

    def _table(self, parts: list[tuple[Indices, Columns]]) -> Any:
        """Parts are the group of each row, and the columns of those rows."""
        columns = parts[0][1]
        places = np.argsort(self._order)[np.concatenate([part[0] for part in parts])]
        if len(parts) > 1 or (places[1:] < places[:-1]).any():
            order = np.argsort(places, kind="stable")
            places = places[order]
            columns = {name: np.concatenate([part[name] for _, part in parts])[order] for name in columns}
        keys = {
            f"{name}_group" if name in columns else name: _as_array(values)[places]
            for name, values in zip(self.by, self._key_columns, strict=True)
        }
        plain = {name: _plain(values) for name, values in (keys | columns).items()}
        return make_table(plain, self._source.kind)

    def _cautions(self) -> Iterator[str]:
        has_gaps, lacks_digits, is_doubtful = np.zeros((3, len(self)), dtype=bool)
        for batch in self._batches:
            has_gaps[batch.groups] = np.isnan(batch.found.solution.coef).any(axis=0)
            is_doubtful[batch.groups] = has_doubtful_errors(batch.found.solution)
        for group, fit in self._apart.items():
            has_gaps[group] = np.isnan(fit.coef).any()
            lacks_digits[group] = not has_gaps[group] and fit.digits < WANTED_DIGITS
            is_doubtful[group] = has_doubtful_errors(fit.solution)
        faults = (
            "the rows do not determine every coefficient, and those are NaN",
            f"fewer than {WANTED_DIGITS} digits are sure",
            DOUBTFUL_ERRORS,
        )
        for chosen, fault in zip((has_gaps, lacks_digits, is_doubtful), faults, strict=True):
            if count := np.count_nonzero(chosen):
                yield Caution(
                    f"In {count:,} of {len(self):,} groups {fault}: {self._listed(chosen)}. "
                    "The notes of each group's fit say why."
                )

    def _listed(self, chosen: Mask) -> str:
        return listed(list(compress(self._keys, chosen[self._order].tolist())), _shown_key)

    def __repr__(self) -> str:
        heading = f"Fits for {len(self):,} groups by {', '.join(map(shown, self.by))}"
        return "\n".join((f"{heading}: {listed(self._keys, _shown_key)}.", *self.notes))


def _shown_key(key: Any) -> str:
    """As it is typed to look the group up, so that a number has no quotes."""
    if isinstance(key, tuple):
        return f"({', '.join(map(_shown_key, key))})"
    return str(key) if isinstance(key, Number) else shown(key)


def _labelled(group: int, columns: Mapping[str, Iterable[Any]]) -> tuple[Indices, Columns]:
    arrays = {name: _as_array(list(values)) for name, values in columns.items()}
    return np.full(len(next(iter(arrays.values()))), group), arrays


def _as_array(values: list[Any]) -> Any:
    if set(map(type, values)) <= {int, float} and (numbers := np.array(values)).tolist() == values:
        return numbers
    return np.array(values, np.float64) if isinstance(values[0], float) else np.fromiter(values, object, len(values))


def _plain(values: Any) -> Any:
    """Each library finds the type of a list by itself."""
    return values.tolist() if values.dtype == object else values


@dataclass(frozen=True, eq=False)
class GroupBatch:
    """The fits of groups that have the same number of each factor's levels. It holds no rows."""

    groups: Indices
    design: FormulaDesign  # with the shifts and means of these groups, and the levels of any one
    found: BatchFit
    levels: tuple[Levels, ...] = ()  # of all groups
    level_codes: Sequence[Indices] = ()  # for each factor, the places of each group's own levels among those

    def fit(self, place: int, source: Source, options: Options) -> Fit:
        found = take(self.found, place)
        levels = (
            replace(all_levels, texts=tuple(all_levels.texts[code] for code in codes[:, place].tolist()))
            for all_levels, codes in zip(self.levels, self.level_codes, strict=True)
        )
        design, solution = replace(self.design.take(place), levels=tuple(levels)), found.solution
        if solution.method is Method.NONE:
            return undetermined_fit(design, solution.counts, source)
        if found.equations is not None:
            solution = replace(solution, relations=found.equations.relations())
        notes = list(solution_notes(design, solution, options))
        if found.sandwich is not None:
            covariance = found.sandwich.covariance(options.vcov, options.lags, source.roles.clusters)
            notes += found.sandwich.notes(design.names, solution, options.vcov, options.lags)
            solution = replace(solution, covariance=covariance)
        return build_fit(design, solution, source, notes)

    @property
    def is_plain(self) -> bool:
        """Whether the groups differ only in their centres and coefficients, none of which is aliased."""
        return not (self.design.factors or self.design.learned) and bool(self.found.solution.kept.all())

    def figures(self, batch: Batch, places: Indices, with_response: bool) -> Floats:
        """Of a plain batch: the residuals, or else the fitted values, of rows whose groups are at these `places`."""
        first, solution = self.design.take(0), self.found.solution
        matrix = first.matrix(batch, with_response)
        evaluator, places, inputs = matrix.evaluator, matrix.evaluator.take(places), first.spec.inputs
        known = [*map(evaluator.unrounded, inputs[: len(inputs) - 1 + with_response]), np.zeros(matrix.n_rows)]
        rows, centres = SubsetRows(matrix, known, (), (None, None)), self.design.shifts.centres.take(places, axis=1)
        maps = (solution.residual_map if with_response else solution.fitted_map).take(places, axis=1)
        figures = np.einsum("in,in->n", rows.columns(first, np.arange(matrix.n_rows), centres, False), maps)
        offsets = None if with_response else matrix.offsets(slice(None))
        return cast(Floats, matrix.at_input_rows(figures if offsets is None else figures + offsets))

    def names(self) -> NDArray[np.object_]:
        """A row for each coefficient, and a column for each group."""
        names = np.empty((self.design.n_columns, len(self.groups)), dtype=object)
        for own, column in zip(names, self.design.columns, strict=True):
            own[:] = column.name
            if column.levels:
                factors = [self.levels[factor].texts for factor, _ in column.levels]
                shape = list(map(len, factors))
                codes = np.ravel_multi_index(
                    [self.level_codes[factor][level] for factor, level in column.levels], shape
                )
                present, places = distinct(codes, math.prod(shape))
                texts = [
                    [of[code] for code in found]
                    for of, found in zip(factors, np.unravel_index(present, shape), strict=True)
                ]
                own[:] = np.array([self.design.name_with(column, each) for each in zip(*texts, strict=True)], object)[
                    places
                ]
        return names


class GroupSolver:
    """Fits all groups: in `batches` where it can, and the rest `apart`. Groups are numbered as `grouping` has them."""

    def __init__(self, source: Source, design: FormulaDesign, grouping: Grouping, options: Options) -> None:
        self._source, self._model, self._grouping, self._options = source, design, grouping, options
        self.batches: list[GroupBatch] = []
        self.apart: dict[int, Fit] = {}
        self.n_keyless = 0
        batches = (batch for batch in self._rows() if batch.n_rows)
        if not (first := list(islice(batches, 2))):
            raise SuoraError(NO_ROWS)
        is_learned = standardised_calls(design.formula) or splines_of(design.formula)
        needs_rows = options.is_robust or is_learned or (typed := design.typed(first[0])).factors
        if len(first) > 1 and not needs_rows and can_batch(typed, options):
            self._stream(chain(first, batches))
        else:
            self._hold(concatenated([*first, *batches]))

    def _rows(self) -> Iterator[Batch]:
        """The batches, without the rows that are excluded."""
        for batch in self._source.batches():
            yield batch if batch.excluded is None else rows_of(batch, np.flatnonzero(~batch.excluded))

    def _keyed(self, batch: Batch) -> tuple[Batch, Indices]:
        """The rows that are in a group, with their groups."""
        codes = self._grouping.codes(batch)
        if not len(codes) or codes.min() >= 0:
            return batch, codes
        keyed = np.flatnonzero(codes >= 0)
        return rows_of(batch, keyed), codes[keyed]

    def _require_groups(self) -> None:
        if not len(self._grouping):
            raise SuoraError(
                f"{listed(self._grouping.columns)} is missing in every row, so there are no groups. Check "
                f"{keyword('by')}."
            )

    def _ranges(self, matrix: FormulaMatrix, codes: Indices) -> SubsetRanges:
        order, edges = sorted_by_group(codes if matrix.kept is None else codes[matrix.kept], len(self._grouping))
        return SubsetRows.of(matrix, order), edges[:-1], edges[1:]

    def _hold(self, whole: Batch) -> None:
        """With all the rows in memory, each group has its own levels and means, and they can be passed over at will."""
        batch, codes = self._keyed(whole)
        self.n_keyless, n_groups = whole.n_rows - batch.n_rows, len(self._grouping)
        self._require_groups()
        fitter = SubsetFitter(self._source, batch, self._model, self._options)
        design, (rows, starts, stops) = fitter.design, self._ranges(fitter.matrix, codes)
        counts, of_row = (
            _row_counts(fitter.matrix, codes, stops - starts),
            codes[slice(None) if fitter.matrix.kept is None else fitter.matrix.kept],
        )
        rows, learned, is_batched = _standardised_by_group(design, (rows, starts, stops), of_row)
        own = [
            _OwnLevels(design, factor, rows.codes[factor], of_row, n_groups) for factor in range(len(design.factors))
        ]
        rows = replace(rows, codes=[each.codes for each in own])
        for factor, levels in zip(design.factors, own, strict=True):
            is_refused = (levels.references < 0) | looks_like_identifier(
                design.formula, factor.column, levels.sizes, counts.n
            )
            is_batched &= ~is_refused | (counts.n == 0)
        for groups in _of_one_shape(own, np.flatnonzero(is_batched)):
            shaped = replace(design, levels=tuple(each.levels_of(int(groups[0])) for each in own)) if own else design
            is_large = own and counts.n_rows[groups].mean() * shaped.n_basis > _LARGEST_BATCHED_CELLS
            if is_large or not can_batch(shaped, self._options):
                continue
            groups = self._set_aside_short(groups, shaped, counts, own)
            for chunk in in_chunks(groups, shaped):
                own_learned = take(learned, chunk) if learned else None
                moments, subsets = subset_moments(
                    shaped, (rows, starts, stops), chunk, take(counts, chunk), own_learned
                )
                self._solve(chunk, moments, subsets, own)
        fitter.has_fitted = any(batch.found.solution.method is not Method.NONE for batch in self.batches)
        if len(unsolved := self._unsolved()):
            self._fit_apart(fitter, codes, unsolved)
            fitter.require_any_fit()

    def _stream(self, batches: Iterable[Batch]) -> None:
        """Keep only each group's moments, about centres from the first batch that has any of its rows."""
        sums: _RunningMoments | None = None
        for whole in batches:
            batch, codes = self._keyed(whole)
            self.n_keyless += whole.n_rows - batch.n_rows
            matrix = self._model.learn(batch)
            sums = sums or _RunningMoments(
                cast(FormulaDesign, matrix.basis), 0 if self._source.repeatable else ONE_PASS_SPLITS
            )
            sums.add(self._ranges(matrix, codes), codes)
        self._require_groups()
        assert sums is not None
        moments, design = sums.moments(), sums.design
        subsets = Subsets(
            design, partial(self._ranges_again, design), np.arange(len(self._grouping)), moments.basis.shifts.centres
        )
        for chunk in in_chunks(self._set_aside_short(subsets.numbers, design, moments.counts, []), design):
            self._solve(chunk, moments.take(chunk), subsets.take(chunk) if self._source.repeatable else None, [])
        if not len(unsolved := self._unsolved()):
            return
        if self._source.repeatable:
            is_wanted = np.isin(np.arange(len(self._grouping) + 1), unsolved)
            wanted = (rows_of(each, np.flatnonzero(is_wanted[self._grouping.codes(each)])) for each in self._rows())
            batch = concatenated(list(wanted))
            self._fit_apart(
                SubsetFitter(self._source, batch, self._model, self._options), self._grouping.codes(batch), unsolved
            )
            return
        reason = "The values are so large or small that their squares are out of range. Rescale them."
        for group, in_range in zip(unsolved.tolist(), is_in_range(moments)[unsolved], strict=True):
            own = moments.take(group)
            fit = fit_moments(own, self._source, self._options) if in_range else None
            self.apart[group] = fit or undetermined_fit(cast(Design, own.basis), own.counts, self._source, reason)

    def _ranges_again(self, design: FormulaDesign) -> Iterator[SubsetRanges]:
        for batch, codes in map(self._keyed, self._rows()):
            yield self._ranges(design.matrix(batch), codes)

    def _set_aside_short(
        self, groups: Indices, design: FormulaDesign, counts: RowCounts, own: list["_OwnLevels"]
    ) -> Indices:
        """Give NaN to the groups with too few rows, and return the others."""
        is_short: Mask = counts.n[groups] < (1 if self._options.ridge else design.n_columns)
        if len(short := groups[is_short]):
            basis = batched_design(design, np.zeros((len(design.shifts.centres), len(short))))
            self._keep(
                short, basis, BatchFit(short, Solution.undetermined(basis, design.n_basis, take(counts, short))), own
            )
        return groups[~is_short]

    def _solve(self, groups: Indices, moments: Moments, subsets: Subsets | None, own: list["_OwnLevels"]) -> None:
        for found in batch_fits(moments, subsets, self._options):
            design = cast(FormulaDesign, moments.basis.take(found.problems))
            # The equations are needed again only for the relations of aliased terms.
            self._keep(
                groups[found.problems],
                design,
                found._replace(equations=None) if found.solution.kept.all() else found,
                own,
            )

    def _keep(self, groups: Indices, design: FormulaDesign, found: BatchFit, own: list["_OwnLevels"]) -> None:
        levels, codes = tuple(each.all_levels for each in own), [each.places_of(groups) for each in own]
        self.batches.append(GroupBatch(groups, design, found, levels, codes))

    def _unsolved(self) -> Indices:
        is_solved = np.zeros(len(self._grouping), dtype=bool)
        for batch in self.batches:
            is_solved[batch.groups] = True
        return np.flatnonzero(~is_solved)

    def _fit_apart(self, fitter: SubsetFitter, codes: Indices, groups: Indices) -> None:
        order, edges = sorted_by_group(codes, len(self._grouping))
        self.apart = {group: fitter.fit(order[edges[group] : edges[group + 1]]) for group in groups.tolist()}


def _row_counts(matrix: FormulaMatrix, codes: Indices, n_rows: Indices) -> RowCounts:
    """Of each group. `codes` has the group of each input row."""
    total, zeros = partial(np.bincount, minlength=len(n_rows)), np.zeros_like(n_rows)
    used, weights, counts = codes if matrix.kept is None else codes[matrix.kept], matrix.weights, matrix.counts
    n = n_rows if counts is None else total(used, counts).astype(np.int64)
    log_weights = 1.0 * zeros if weights is None else total(used, np.log(weights) * (1.0 if counts is None else counts))
    batch = matrix.evaluator.batch
    gaps = {name: missing_rows(batch.values.get(name) or batch.labels[name]) for name in matrix.missing}
    n_dropped = total(codes[np.logical_or.reduce(list(gaps.values()))]) if gaps else zeros
    n_weightless = zeros if matrix.kept is None else total(codes) - n_rows - n_dropped
    return RowCounts(
        n, n_rows, n_dropped, n_weightless, log_weights, {name: total(codes[gap]) for name, gap in gaps.items()}
    )


class _RunningMoments:
    """The moments of each group so far. Its arrays grow as batches bring new groups."""

    def __init__(self, design: FormulaDesign, splits: int) -> None:
        self.design, self._splits, size = design, splits, design.n_basis
        self._sums = [allocated((size, size, 0), bool(splits)), np.zeros((size, 0)), np.zeros(0)]
        self._centres = self._spreads = np.zeros((len(design.shifts.centres), 0))
        self._counts = RowCounts(*np.zeros((5, 0), dtype=np.int64))
        self._rounding = 0 * design.shifts.rounding

    def add(self, ranges: SubsetRanges, codes: Indices) -> None:
        rows, starts, stops = ranges
        widen, design = partial(each, partial(_widened, len(starts))), cast(FormulaDesign, rows.matrix.basis)
        gram, errors, typical_weight = self._sums = list(map(widen, self._sums))
        self._centres, self._spreads = widen(self._centres), widen(self._spreads)
        before = RowCounts(
            *map(widen, self._counts[:5]), {name: widen(count) for name, count in self._counts.missing.items()}
        )  # type: ignore[call-arg]
        self._counts = before + _row_counts(rows.matrix, codes, stops - starts)
        if not len(present := np.flatnonzero(stops > starts)):
            return
        if not before.n_rows.any():
            self.design = design  # the first batch that has rows chooses the units
        self._rounding = np.maximum(self._rounding, design.shifts.rounding * (rows.inexact_inputs | (not self._splits)))
        centres, spreads, weights = rows.sampled(starts[present], stops[present])
        is_new = before.n_rows[present] == 0
        self._centres[:, present[is_new]], self._spreads[:, present[is_new]] = centres[:, is_new], spreads[:, is_new]
        subsets = Subsets(self.design, lambda: [ranges], present, self._centres[:, present])
        more, more_errors = subsets.total(partial(cross_products, splits=self._splits)).parts
        gram[..., present] = total = gram[..., present] + more
        errors[:, present] += more_errors + (DOUBLE_ROUNDOFF if self._splits else ROUNDOFF) / 3 * diagonal(
            rounded(total)
        )
        typical_weight[present] += weights * (stops - starts)[present]

    def moments(self) -> Moments:
        self.design = self.design.with_shifts(self.design.shifts._replace(rounding=self._rounding))
        basis, (gram, errors, typical_weight) = batched_design(self.design, self._centres, self._spreads), self._sums
        return Moments(basis, gram, np.sqrt(errors), self._counts, self._splits, typical_weight)


def _widened(count: int, values: Floats) -> Floats:
    """With zeros along the last axis for the groups that are new."""
    new = count - values.shape[-1]
    return np.concatenate((values, np.zeros((*values.shape[:-1], new), values.dtype)), axis=-1) if new else values


class _OwnLevels:
    """The levels of one factor that each group has. `codes` has each row's place among those of its own group."""

    def __init__(self, design: FormulaDesign, factor: int, codes: Indices, groups: Indices, n_groups: int) -> None:
        self.all_levels = design.levels[factor]
        size = max(len(self.all_levels.texts), 1)
        present, places = distinct(groups * size + codes, n_groups * size)
        edges = present.searchsorted(np.arange(n_groups + 1) * size)
        self._places, self._firsts, self.sizes = present % size, edges[:-1], np.diff(edges)
        self.codes = codes if len(present) == n_groups * size else places - self._firsts[groups]
        # The place of each group's reference among its own levels, or -1 if it lacks the one that the formula names.
        self.references = np.zeros(n_groups, dtype=np.intp)
        if design.factors[factor].reference is not None:
            found = np.flatnonzero(self._places == design.level_orders[factor][0])
            self.references -= 1
            self.references[present[found] // size] = found - self._firsts[present[found] // size]

    def places_of(self, groups: Indices) -> Indices:
        """For groups with one number of levels, a column each with their places among all. One without rows has all."""
        if not (size := self.sizes[groups[0]]):
            return np.repeat(np.arange(len(self.all_levels.texts))[:, None], len(groups), axis=1)
        return self._places[self._firsts[groups] + np.arange(size)[:, None]]

    def levels_of(self, group: int) -> Levels:
        places = self.places_of(np.array([group]))[:, 0].tolist()
        return replace(self.all_levels, texts=tuple(self.all_levels.texts[place] for place in places))


def _of_one_shape(own: list[_OwnLevels], groups: Indices) -> list[Indices]:
    """The groups, sorted into those whose designs differ only in the names of their levels."""
    if not (own and len(groups)):
        return [groups] * bool(len(groups))
    keys = np.array([values[groups] for each in own for values in (each.sizes, each.references)])
    order = np.lexsort(keys)
    return np.split(groups[order], np.flatnonzero(np.diff(keys[:, order]).any(axis=0)) + 1)


def _standardised_by_group(
    design: FormulaDesign, ranges: SubsetRanges, groups: Indices
) -> tuple[SubsetRows, Learned, Mask]:
    """The rows, with what `center` and `scale` learn from each group, and the groups in which those are defined.

    `groups` has the group of each row.
    """
    rows, starts, stops = ranges
    learned: dict[Call, tuple[Floats, Floats]] = {}
    by_row: dict[Call, tuple[Floats, Floats]] = {}
    matrix, filled, is_defined = rows.matrix, np.flatnonzero(stops > starts), np.ones(len(starts), dtype=bool)
    if splines_of(design.formula):  # each group has its own knots
        return rows, learned, is_defined & False
    if not (design.learned and len(filled)):
        return rows, learned, is_defined
    counts = None if matrix.counts is None else matrix.counts[rows.order]
    in_inputs = {call for expression in design.spec.inputs for call in standardised_within(expression)}
    try:
        for call in design.learned:
            values = replace(matrix.evaluator, learned=by_row).values(call.argument, slice(None))
            spread, (means, divisors) = (
                Spread.of_runs(values[rows.order], counts, starts[filled]),
                np.ones((2, len(starts))),
            )
            means[filled], divisors[filled] = spread.mean, spread.divisor(call)
            is_defined &= divisors > 0
            learned[call] = means, np.where(divisors > 0, divisors, 1.0)
            if in_inputs or any(call in standardised_within(other.argument) for other in design.learned):
                by_row[call] = means[groups], learned[call][1][groups]
        return SubsetRows.of(matrix, rows.order, by_row) if in_inputs else rows, learned, is_defined
    except SuoraError:  # a function of such a term is undefined in some group
        return rows, {}, is_defined & False
