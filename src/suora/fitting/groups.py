"""`suora.fit_groups`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress
from numbers import Number
from typing import Any

import numpy as np

from suora.data.batch import Request
from suora.data.frames import make_table
from suora.data.grouping import Grouping, as_read, by_columns
from suora.data.source import Source
from suora.design.formula import open_formula
from suora.errors import Caution, UnknownName, announce
from suora.fitting.fit import Fit
from suora.fitting.group_solver import GroupBatch, GroupSolver
from suora.fitting.options import Options, passed_options
from suora.fitting.subsets import DOUBTFUL_ERRORS, has_doubtful_errors
from suora.inference.statistics import coefficient_figures, model_figures
from suora.numerics.double_double import Indices, Mask
from suora.numerics.normal_equations import WANTED_DIGITS
from suora.wording import listed, shown

Columns = dict[str, Any]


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
    with np.errstate(all="ignore"):
        solver = GroupSolver(source, design, grouping, options)
    notes = source.notes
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
        batches: list[GroupBatch],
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
        places = np.zeros((len(self), 2), dtype=np.intp)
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
