"""`Source`: any data as a sequence of batches, over which a function can be added up. Engines see nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from suora.data.batch import (
    NO_CONVENTIONS,
    NO_ROLES,
    Batch,
    Computed,
    Conventions,
    Labels,
    Numbers,
    Roles,
    Selection,
    excluded_among,
    label_text,
    rows_of,
)
from suora.data.columns import kind_of
from suora.errors import SuoraError
from suora.numerics.threads import pairwise_sum
from suora.wording import counted, listed, near_miss, shorten, shown

Result = TypeVar("Result")

_LEVELS_KEPT = 30  # of a batch, for a hint
NO_ROWS = "The data has no rows. Check that it is the right file or table."

# File readers call this with the bytes done and the bytes in all, in the thread that asks for the batches.
progress_listener: ContextVar[Callable[[int, int], None] | None] = ContextVar("progress_listener", default=None)


@dataclass(frozen=True)
class Matches:
    """What `where` has met: how many rows, and of each column of text, the levels that it names and a few others."""

    n_rows: int = 0
    n_true: int = 0
    n_unknown: int = 0  # for a missing value
    levels: Mapping[str, frozenset[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, batch: Batch, where: Computed, truth: Any) -> "Matches":
        levels = {}
        for name, sought in where.texts.items():
            if isinstance(column := batch.values[name], Labels) and column.levels:
                texts = list(map(label_text, column.levels))
                levels[name] = frozenset(texts[:_LEVELS_KEPT]) | frozenset(sought).intersection(texts)
        n_unknown = 0 if truth.dtype == bool else int(np.count_nonzero(np.isnan(truth)))
        return cls(batch.n_rows, int(np.count_nonzero(truth)) - n_unknown, n_unknown, levels)

    def __add__(self, other: "Matches") -> "Matches":
        levels = {**other.levels, **{name: own.union(other.levels.get(name, ())) for name, own in self.levels.items()}}
        return Matches(self.n_rows + other.n_rows, self.n_true + other.n_true, self.n_unknown + other.n_unknown, levels)

    def require_any(self, where: Computed | None) -> None:
        """Refuse a condition that names a level which the data lacks, or that no row meets."""
        if where is None:
            return
        for name, levels in self.levels.items():
            if absent := [text for text in where.texts[name] if text not in levels]:
                raise unknown_level(name, absent[0], sorted(levels))
        if self.n_rows and not self.n_true:
            raise SuoraError(f"There are no rows where {shown(where)}, among {self.n_rows:,}. Check the condition.")

    def notes(self, where: Computed | None) -> tuple[str, ...]:
        if where is None:
            return ()
        unknown = f", {self.n_unknown:,} of them as a value in the condition is missing" * bool(self.n_unknown)
        left_out = f"{self.n_rows - self.n_true:,} of the data's {counted(self.n_rows, 'row')}"
        return (f"Only rows where {shorten(where, 200)} are used. That leaves out {left_out}{unknown}.",)


def unknown_level(column: str, text: str, levels: Sequence[str]) -> SuoraError:
    hint = (
        f"Did you mean {shown(near)}?" if (near := near_miss(text, levels)) else f"Its levels include {listed(levels)}."
    )
    return SuoraError(f"Column {shown(column)} has no level {shown(text)}. {hint}")


class Source(ABC):
    """A batch is a `Batch` of named columns, or `Arrays`."""

    repeatable = True  # whether the batches can be gone over more than once
    is_local = True  # whether `total` runs in this process
    is_slow_to_read = False  # whether another pass costs far more than its arithmetic
    roles = NO_ROLES
    kind = "polars"  # of the tables that results come in
    notes: tuple[str, ...] = ()  # on the reading, where a `Caution` also warns; whole after one full pass
    conventions = NO_CONVENTIONS  # by which files were read; whole after one full pass
    matches = Matches()  # whole after one full pass
    selection: Selection  # of a table: the columns that its request came to

    @abstractmethod
    def batches(self) -> Iterator[Any]:
        """The rows, in order, in this process. A column is `Numbers` in every batch or `Labels` in every batch."""

    def total(self, function: Callable[[Any], Result]) -> Result:
        """The sum of a function of each batch, wherever the batches are. Both must be fit to pickle."""
        results = map(function, self.batches())
        for first in results:
            return pairwise_sum(chain([first], results))
        raise SuoraError(NO_ROWS)

    def subtotal(self, function: Callable[[Any], Any], where: str) -> "Subtotal":
        """`total` for a source that is one piece, called `where`, of larger data. It may have no batches."""
        subtotals = (Subtotal.of_batch(function, where, batch) for batch in self.batches())
        subtotal = pairwise_sum(chain([Subtotal()], subtotals))
        return replace(subtotal, notes=self.notes, conventions=self.conventions, matches=self.matches)

    def holding(self, batches: Iterable[Any] | None = None) -> "HeldSource":
        """A source like this one with all its batches in memory, or with other ones."""
        held = list(self.batches() if batches is None else batches)
        return HeldSource(held, self.notes, self.roles, self.kind, self.conventions, self.matches)

    def require_repeatable(self, purpose: str) -> None:
        if not self.repeatable:
            raise SuoraError(
                f"{purpose} needs a second look at the rows, but these batches can be read only once. "
                "Give a list of batches, a lazy frame or a file instead."
            )


@dataclass
class HeldSource(Source):
    """Batches in memory. Without any, it is all that a fit needs to know of a source that is gone."""

    held: list[Any]
    notes: tuple[str, ...] = ()
    roles: Roles = NO_ROLES
    kind: str = "polars"
    conventions: Conventions = field(default_factory=dict)
    matches: Matches = field(default_factory=Matches)

    def batches(self) -> Iterator[Any]:
        return iter(self.held)


class TableSource(Source):
    """A table that is opened for one request. Subclasses `read` it, and this gives the batches their roles."""

    renames: Mapping[str, str] = {}  # from the request's spelling to that of the batches
    excludes_lines = False  # whether `read` itself leaves out what is excluded
    beside: Batch | None = None  # the columns of the roles that were given as values

    @abstractmethod
    def read(self) -> Iterator[Batch]:
        """The batches, with columns keyed as the request spelt them."""

    def batches(self) -> Iterator[Batch]:
        batches = self.read()
        if self.roles.excluded and not self.excludes_lines:
            batches = self._marked(batches)
        if self.roles.where is not None:
            batches = self._selected(batches, self.roles.where)
        if self.renames or not self.roles.is_empty:
            batches = map(self._labelled, batches)
        return batches if self.beside is None else _joined(batches, self.beside)

    def _marked(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        start = 0
        for batch in batches:
            if batch.index is not None:
                yield replace(batch, excluded=excluded_among(batch.index, self.roles))
                return
            rows, start = range(start, start + batch.n_rows), start + batch.n_rows
            yield replace(batch, excluded=excluded_among(rows, self.roles._replace(is_part=True)))
        excluded_among(range(start), self.roles)

    def _selected(self, batches: Iterator[Batch], where: Computed) -> Iterator[Batch]:
        matches = Matches()
        for batch in batches:
            matches += Matches.of(batch, where, truth := where.truth(batch))
            is_false = np.logical_not(truth) if truth.dtype == bool else truth != 1
            yield replace(batch, excluded=is_false if batch.excluded is None else batch.excluded | is_false)
        self.matches = matches
        matches.require_any(None if self.roles.is_part else where)

    def _labelled(self, batch: Batch) -> Batch:
        values = {self.renames.get(name, name): column for name, column in batch.values.items()}
        if isinstance(weights := self.roles.weights, Computed):
            values[weights] = Numbers(weights.values(batch))
        labels = {self.renames.get(name, name): column for name, column in batch.labels.items()}
        return replace(batch, values=values, labels=labels, roles=self.roles)


def _joined(batches: Iterator[Batch], beside: Batch) -> Iterator[Batch]:
    start = 0
    for batch in batches:
        if start + batch.n_rows <= beside.n_rows:
            extra = rows_of(beside, slice(start, start + batch.n_rows))
            yield replace(batch, values={**batch.values, **extra.values}, labels={**batch.labels, **extra.labels})
        start += batch.n_rows
    if start != beside.n_rows:
        raise SuoraError(
            f"{' and '.join((*beside.values, *beside.labels))} has {beside.n_rows:,} values, but the data has "
            f"{start:,} rows. Give one value for each row, or the name of a column."
        )


@dataclass(frozen=True)
class FilesOnCluster:
    """Files that the workers of a Dask cluster read for themselves."""

    files: Any


def is_dask(data: object) -> bool:
    """Whether `data` is for Dask to compute, without importing Dask."""
    return type(data).__module__.startswith("dask") or type(data) is FilesOnCluster


@dataclass(frozen=True)
class Subtotal:
    """The sum of a function over a piece of the data that is read on its own: a partition, or an accumulator's batch.

    It holds what the reading showed too, and adding two checks that their columns' types agree.
    """

    total: Any = None  # None while there has been no batch
    kinds: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # what each column holds, and where it first did
    notes: tuple[str, ...] = ()
    conventions: Conventions = field(default_factory=dict)
    matches: Matches = field(default_factory=Matches)

    @classmethod
    def of_batch(cls, function: Callable[[Any], Any], where: str, batch: Any) -> "Subtotal":
        columns = batch.values if isinstance(batch, Batch) and batch.n_rows else {}
        kinds = {name: (kind, where) for name, column in columns.items() if (kind := kind_of(column))}
        return cls(function(batch), kinds)

    def __add__(self, other: "Subtotal") -> "Subtotal":
        for name, (kind, where) in other.kinds.items():
            earlier, earlier_place = self.kinds.get(name, (kind, where))
            if earlier != kind:
                raise SuoraError(
                    f"Column {shown(name)} holds {kind} in {where}, but {earlier} in {earlier_place}. "
                    "Give the column one type throughout."
                )
        if self.total is None or other.total is None:
            total = other.total if self.total is None else self.total
        else:
            total = self.total + other.total
        conventions = dict(self.conventions)
        for name, later in other.conventions.items():
            where = other.kinds.get(name, ("", "a later part"))[1]
            conventions[name] = conventions.get(name, later).joined(later, shown(name), where)
        notes = tuple(dict.fromkeys(self.notes + other.notes))
        return Subtotal(total, {**other.kinds, **self.kinds}, notes, conventions, self.matches + other.matches)


@contextmanager
def naming(where: str) -> Iterator[None]:
    """Says which piece an error is in, unless it does so itself."""
    try:
        yield
    except SuoraError as error:
        if where in str(error):
            raise
        raise SuoraError(f"In {where}: {error}") from None
