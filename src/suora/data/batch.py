"""What a source of tables delivers: batches of the columns that a request names, each either numbers or labels."""

import unicodedata
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from itertools import accumulate
from numbers import Integral
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from suora.errors import SuoraError, UnknownColumn
from suora.wording import keyword, listed, near_miss, shorten, shown


@dataclass(frozen=True)
class Numbers:
    """A column of floats, integers or booleans in its own dtype, often a view of the caller's memory.

    A value is missing where it is NaN or where `missing` is true. Dates, times and durations are int64
    ticks (since 1970-01-01 UTC, for dates), and `ticks_per_day` is then their unit.
    """

    values: NDArray[Any]
    missing: NDArray[np.bool_] | None = None
    ticks_per_day: int | None = None


@dataclass(frozen=True)
class Labels:
    """A column of categories: `codes` index `levels`, and -1 is missing. Some levels may have no rows.

    Levels are text, or a frame's own numbers, booleans or dates. `declared` says that the user chose their
    order; `numeric`, that the text of every level spells a number, so that they sort by value.
    """

    codes: NDArray[np.signedinteger[Any]]
    levels: Sequence[Hashable]
    declared: bool = False
    numeric: bool = False


Column = Numbers | Labels
RowName = int | str  # a file's line, a pandas label or a position; a label of another type goes by its text
Kind = TypeVar("Kind", bound=Column)


def label_text(level: Hashable) -> str:
    """The text of a level, the same whether a frame holds it as 2008, 2008.0 or "2008"."""
    if isinstance(level, float) and level.is_integer() and abs(level) < 2**63:
        return str(int(level))
    if isinstance(level, datetime):
        return str(level).removesuffix(" 00:00:00")
    if isinstance(level, tuple):
        return str(tuple(part.item() if isinstance(part, np.number) else part for part in level))
    return str(level)


class Given(StrEnum):
    """The column of a keyword that was given as values, not by name. Its text is what messages call it."""

    WEIGHTS = "weights="
    COUNTS = "counts="
    CLUSTER = "cluster="
    SECOND_CLUSTER = "the second cluster="


class Computed(str, ABC):
    """A column that is worked out from others. Its text is the expression, and its name in a batch."""

    @property
    @abstractmethod
    def request(self) -> "Request":
        """The columns that it reads."""

    @property
    @abstractmethod
    def texts(self) -> Mapping[str, Collection[str]]:
        """For each column that it compares with text, those texts."""

    @abstractmethod
    def values(self, batch: "Batch") -> NDArray[np.float64]:
        """One for each row; NaN where an input is missing."""

    @abstractmethod
    def truth(self, batch: "Batch") -> NDArray[np.float64]:
        """The same for a condition, which is 1 or 0."""


class Roles(NamedTuple):
    """What weights, groups and excludes rows. A column is given as a name or as values; a batch has it by name."""

    weights: Any = None
    counts: Any = None
    clusters: tuple[Any, ...] = ()
    excluded: tuple[RowName, ...] = ()
    is_part: bool = False  # whether the rows are only some of the data, and so may lack those that are excluded
    where: Any = None  # a condition, which is `Computed` by the time that a source has it
    present: tuple[str, ...] = ()  # further columns in which a missing value leaves the row out

    @property
    def weighting(self) -> tuple[Any, ...]:
        return tuple(role for role in (self.weights, self.counts) if role is not None)

    @property
    def is_empty(self) -> bool:
        return (
            self.weights is None
            and self.counts is None
            and not self.clusters
            and not self.excluded
            and self.where is None
            and not self.present
        )

    def map(self, function: Callable[[Any], Any]) -> "Roles":
        """With a function of each role that is filled."""
        weights, counts = (None if role is None else function(role) for role in (self.weights, self.counts))
        return self._replace(weights=weights, counts=counts, clusters=tuple(map(function, self.clusters)))


NO_ROLES = Roles()


class Convention(NamedTuple):
    """How a column of a text file was read, where that was spelt out or settled. A model remembers it."""

    decimal: str | None = None
    sign: str | None = None  # of currency or percent; empty if there is none
    day_first: bool | None = None
    year_first: bool | None = None
    years_from: int | None = None
    has_zeros: bool | None = None  # whether labels that are fractions end in zeros, as 0.50 does
    keeps_zeros: bool | None = None  # whether those set levels apart
    missing: tuple[str, ...] | None = None
    keep_totals: bool | None = None
    mixed: tuple[str, ...] = ()  # the fields in which the parts of the table differ

    def joined(self, later: "Convention", name: str, where: str) -> "Convention":
        """With that of a later part, called `where`, of the column `name`."""
        if None not in (self.sign, later.sign) and self.sign != later.sign:
            now, before = (f"the sign {sign}" if sign else "no sign" for sign in (later.sign, self.sign))
            raise SuoraError(f"Column {name} has {now} in {where}, but {before} before it. Write all in one unit.")
        pairs = zip(self._fields[:-1], self, later, strict=False)
        found: dict[str, Any] = {field: {*values} - {None} for field, *values in pairs}
        mixed = tuple(field for field in found if len(found[field]) > 1 or field in self.mixed + later.mixed)
        return Convention(
            **{field: each.pop() for field, each in found.items() if each and field not in mixed}, mixed=mixed
        )


Conventions = Mapping[str, Convention]  # by column
NO_CONVENTIONS: Conventions = {}


@dataclass(frozen=True)
class Request:
    """The columns that a caller needs, named as the user wrote them."""

    values: tuple[str, ...] = ()  # delivered in `Batch.values` as whatever they hold
    labels: tuple[str, ...] = ()  # delivered in `Batch.labels` as categories, even if they hold numbers
    numbers: frozenset[str] = frozenset()  # those of `values` known to be numbers or dates; text is an error
    rest: bool = False  # every column not named here joins `values`, as a formula's `.` asks
    unread: tuple[str, ...] = ()  # must exist and stay out of `rest`, as in `. - id`
    verbatim: bool = False  # also deliver every column untouched, in `Batch.verbatim`
    every_record: bool = False  # whether a file's rows of totals are delivered too
    conventions: Conventions = field(default_factory=dict)  # for a file that cannot settle its own

    def __or__(self, other: "Request") -> "Request":
        return replace(
            self,
            values=tuple(dict.fromkeys(self.values + other.values)),
            labels=tuple(dict.fromkeys(self.labels + other.labels)),
            numbers=self.numbers | other.numbers,
        )


class Verbatim(NamedTuple):
    """Every column of some rows as a file has them, in a Polars frame, with the file's separator and decimal mark."""

    rows: Any
    sep: str = ","
    decimal: str = "."


@dataclass(frozen=True)
class Batch:
    """Consecutive rows. Columns are keyed as the request spelt them; those of `rest`, by their own names."""

    n_rows: int
    values: Mapping[str, Column]
    labels: Mapping[str, Labels]
    locate: Callable[[int], str] = field(repr=False)  # a row of this batch as "row 17" or "line 19 of a.csv"
    verbatim: Verbatim | None = None
    roles: Roles = NO_ROLES
    excluded: NDArray[np.bool_] | None = None  # rows that keep their places but are not to be used
    index: Any = None  # that of a pandas frame whose rows go by their labels

    def numbers(self, name: str) -> Numbers:
        """A column of `values` that is known to hold numbers or dates."""
        if not isinstance(column := self.values.get(name), Numbers):
            raise SuoraError(f"Column {shown(name)} holds text, where numbers are needed. Only compare it with text.")
        return column

    def categories(self, name: str) -> Labels:
        """A column that was asked for as labels, or turned out to hold them."""
        column = self.labels.get(name) or self.values[name]
        assert isinstance(column, Labels)
        return column


def rows_of(batch: Batch, rows: slice | NDArray[np.intp]) -> Batch:
    """The chosen rows. Errors still name their places in the source."""
    places: Any = range(batch.n_rows)[rows] if isinstance(rows, slice) else rows
    return Batch(
        len(places),
        {name: _taken(column, rows) for name, column in batch.values.items()},
        {name: _taken(column, rows) for name, column in batch.labels.items()},
        lambda row: batch.locate(int(places[row])),
        roles=batch.roles,
        excluded=None if batch.excluded is None else batch.excluded[rows],
    )


def _taken(column: Kind, rows: slice | NDArray[np.intp]) -> Kind:
    if isinstance(column, Labels):
        return replace(column, codes=column.codes[rows])
    assert isinstance(column, Numbers)
    return replace(column, values=column.values[rows], missing=None if column.missing is None else column.missing[rows])


def concatenated(batches: Sequence[Batch]) -> Batch:
    """All the rows of at least one batch. Errors still name their places in the source."""
    if len(batches) == 1:
        return batches[0]
    starts = list(accumulate((batch.n_rows for batch in batches), initial=0))
    locators = [batch.locate for batch in batches]

    def locate(row: int) -> str:
        number = bisect_right(starts, row) - 1
        return locators[number](row - starts[number])

    values = {name: _column([batch.values[name] for batch in batches]) for name in batches[0].values}
    labels = {name: _labels([batch.labels[name] for batch in batches]) for name in batches[0].labels}
    excluded = None if batches[0].excluded is None else np.concatenate([cast(Any, each.excluded) for each in batches])
    return Batch(starts[-1], values, labels, locate, roles=batches[0].roles, excluded=excluded)


def _column(parts: Sequence[Column]) -> Column:
    """A part of the other kind has no values: the sources see to that."""
    if any(isinstance(part, Labels) and len(part.levels) for part in parts):
        return _labels([p if isinstance(p, Labels) else Labels(np.full(len(p.values), -1), ()) for p in parts])
    return _numbers([p if isinstance(p, Numbers) else Numbers(np.full(len(p.codes), np.nan)) for p in parts])


def _numbers(parts: Sequence[Numbers]) -> Numbers:
    finest = max(part.ticks_per_day or 0 for part in parts)
    gaps = [np.zeros(len(part.values), dtype=bool) if part.missing is None else part.missing for part in parts]
    values = [part.values * (finest // part.ticks_per_day) if part.ticks_per_day else part.values for part in parts]
    # The filler of a part with no values must not widen the type of the others.
    filled = [part for part, gap in zip(values, gaps, strict=True) if not gap.all()]
    joined = np.concatenate(values, dtype=np.result_type(*(filled or values)), casting="unsafe")
    missing = np.concatenate(gaps)
    return Numbers(joined, missing if missing.any() else None, finest or None)


def _labels(parts: Sequence[Labels]) -> Labels:
    places: dict[Hashable, int] = {}
    codes = [
        np.array([*(places.setdefault(level, len(places)) for level in part.levels), -1], np.int32)[part.codes]
        for part in parts
    ]
    filled = [part for part in parts if len(part.levels)]
    is_declared = any(part.declared and list(part.levels) == list(places) for part in filled)
    return Labels(np.concatenate(codes), list(places), is_declared, bool(filled) and all(p.numeric for p in filled))


def roles_of(
    weights: Any = None, counts: Any = None, cluster: Any = None, exclude: Any = None, where: Any = None
) -> Roles:
    """From the keywords of these names."""
    if not isinstance(where, str | None):
        raise SuoraError(f'where is a condition as text, such as "year >= 2000", not this {type(where).__name__}.')
    return Roles(weights, counts, _groupings(cluster), row_names(exclude), where=where)


def row_names(exclude: Any) -> tuple[RowName, ...]:
    """From the keyword `exclude`: one row or several."""
    if exclude is None:
        return ()
    rows = list(exclude) if isinstance(exclude, Iterable) and not isinstance(exclude, str) else [exclude]
    if any(isinstance(row, bool | np.bool_) for row in rows):
        raise SuoraError("exclude takes the names of rows, not true and false. Give their lines, labels or positions.")
    return tuple(dict.fromkeys(int(row) if isinstance(row, Integral) else label_text(row) for row in rows))


def excluded_among(rows: Any, roles: Roles) -> NDArray[np.bool_]:
    """Which of some rows are excluded. They are a pandas index, or a range of positions."""
    numbers = [row for row in roles.excluded if isinstance(row, int)]
    texts = [row for row in roles.excluded if isinstance(row, str)]
    if isinstance(rows, range):
        is_excluded = np.zeros(len(rows), dtype=bool)
        is_excluded[[number - rows.start for number in numbers if number in rows]] = True
        found: set[Any] = {*(np.flatnonzero(is_excluded) + rows.start).tolist()}
    else:
        is_excluded = rows.to_flat_index().isin(numbers) if numbers else np.zeros(len(rows), dtype=bool)
        if texts:
            is_excluded = is_excluded | rows.to_flat_index().map(label_text).isin(texts)
        found = {name for label in rows[is_excluded] for name in (label, label_text(label))}
    if not roles.is_part and (absent := [row for row in roles.excluded if row not in found]):
        advice = f"Rows count from 0 to {len(rows) - 1:,}" if isinstance(rows, range) else "Give labels of the index"
        raise SuoraError(f"exclude has {listed(absent, repr)}, but the data has no such row. {advice}.")
    return is_excluded


def exclusion_notes(excluded: Sequence[RowName]) -> tuple[str, ...]:
    return (
        (f"Left out by exclude: {listed(sorted(excluded, key=lambda row: (type(row) is str, row)), str)}.",)
        if excluded
        else ()
    )


def row_namer(index: Any) -> Callable[[int], str]:
    """Names rows by their labels in a pandas index, or by position if that is None."""
    return "row {}".format if index is None else lambda row: f"row {label_text(index[row])}"


def _groupings(cluster: Any) -> tuple[Any, ...]:
    """One grouping, or two: as a pair of names or arrays, or as the columns of a matrix or frame."""
    if cluster is None:
        return ()
    groupings: tuple[Any, ...] = (cluster,)
    if hasattr(cluster, "shape") and len(cluster.shape) == 2:
        groupings = (
            tuple(cluster[name] for name in cluster.columns) if hasattr(cluster, "columns") else tuple(cluster.T)
        )
    elif isinstance(cluster, list | tuple) and len(cluster) <= 3 and all(hasattr(part, "__len__") for part in cluster):
        groupings = tuple(cluster)
    if len(groupings) not in (1, 2):
        raise SuoraError(
            f"{keyword('cluster')} names {len(groupings)} groupings. Give one, or two for two-way clusters."
        )
    return groupings


def tidy(text: str) -> str:
    """Text without its outer spaces, in one Unicode composition, with plain spaces for no-break ones."""
    return unicodedata.normalize("NFC", text).strip().replace("\xa0", " ")


def loose(name: str) -> str:
    """What two spellings of one name have in common. A line break in a header cell counts as a space."""
    return tidy(name).casefold().replace("\r\n", " ").replace("\n", " ")


def find(name: str, columns: Sequence[str], where: str = "the data") -> int:
    """The position of the column with exactly this name, else of the only one that matches loosely."""
    if columns.count(name) == 1:
        return columns.index(name)
    key = loose(name)
    matches = [position for position, column in enumerate(columns) if loose(column) == key]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise SuoraError(
            f"The name {shown(name)} fits {len(matches)} columns of {where} "
            f"({listed([columns[position] for position in matches])}). Rename all but one of them."
        )
    raise UnknownColumn(f"There is no column {shown(name)} in {where}. {_suggestion(key, columns)}")


def _suggestion(key: str, columns: Sequence[str]) -> str:
    by_key = {loose(column): column for column in columns if column}
    near = near_miss(key, by_key) or next((other for other in by_key if other.startswith(key)), None)
    if not near:
        return f"Its columns are {listed(list(by_key.values()))}." if by_key else "It has no named columns."
    match = by_key[near]
    quoting = "" if match.isidentifier() else f" In a formula, put that name between backticks: `{shorten(match, 80)}`."
    return f"Did you mean {shown(match)}?{quoting}"


@dataclass
class Selection:
    """A request resolved to column positions."""

    values: dict[str, int]
    labels: dict[str, int]
    names: dict[str, str]
    rest: tuple[str, ...]
    order: tuple[str, ...] = ()

    @property
    def positions(self) -> list[int]:
        """The columns to read, in the source's order."""
        return sorted({*self.values.values(), *self.labels.values()})


def select(
    request: Request, columns: Sequence[str], where: str = "the data", nameless: Collection[int] = ()
) -> Selection:
    """Resolve a request. The `nameless` columns never join its rest."""
    found = {name: find(name, columns, where) for name in (*request.values, *request.labels, *request.unread)}
    values = {name: found[name] for name in request.values}
    rest: tuple[str, ...] = ()
    order = rest
    if request.rest:
        taken = {*found.values(), *nameless}
        for position, name in enumerate(columns):
            if position not in taken:
                values[name] = find(name, columns, where) if name in values else position
        rest = tuple(name for name in values if name not in found)
        order = tuple(columns[position] for position in sorted({*found.values(), *values.values()}))
    labels = {name: found[name] for name in request.labels}
    return Selection(values, labels, {name: columns[position] for name, position in found.items()}, rest, order)
