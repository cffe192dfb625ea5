"""Tables that come in batches: a Polars lazy frame, or any iterable of tables, which must then agree."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from suora.data.batch import Batch, Column, Numbers, Request, select
from suora.data.columns import from_polars, kind_of, no_labels, ticks_of
from suora.data.frames import Frame, batch_of, doubts, frame_of
from suora.data.source import TableSource
from suora.errors import SuoraError
from suora.forks import require_unforked
from suora.wording import listed, shown

_LAZY_BATCH_VALUES = 1_000_000


def _failed_query(error: Exception) -> SuoraError:
    return SuoraError(f"Polars could not run the lazy frame. Correct its query. Polars says: {error}")


@contextmanager
def running(failed: Callable[[Exception], SuoraError] = _failed_query) -> Iterator[None]:
    """Turns what Polars raises into a `SuoraError`."""
    import polars as pl

    require_unforked()
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise failed(Exception(error)) from error


class LazySource(TableSource):
    """Reads the used columns of a Polars lazy frame in batches."""

    is_slow_to_read = True

    def __init__(self, query: Any, request: Request) -> None:
        self._query, self._request = query, request
        with running():
            self._columns: list[str] = query.collect_schema().names()
        saved_index = [at for at, name in enumerate(self._columns) if name.startswith("__index_level_")]
        self.selection = select(request, self._columns, nameless=saved_index)

    def read(self) -> Iterator[Batch]:
        import polars as pl

        positions, start = self.selection.positions or [0], 0
        size = max(1000, _LAZY_BATCH_VALUES // len(positions))
        with running():
            for table in self._query.select(pl.nth(positions)).collect_batches(chunk_size=size):
                if table.height:
                    frame = Frame(self._columns, table.height, partial(_column, table, self._columns))
                    batch = batch_of(frame, self.selection, self._request, row_locator(start))
                    self.notes = self.notes or doubts(batch)
                    yield batch
                    start += table.height


def _column(table: Any, names: list[str], position: int, as_labels: bool) -> Column:
    return from_polars(table[names[position]], as_labels)


class StreamSource(TableSource):
    """Reads an iterable of tables. Batches are numbered from 0, and rows count on across them."""

    def __init__(self, tables: Iterable[Any], request: Request, *, repeatable: bool) -> None:
        self.repeatable, self.is_slow_to_read = repeatable, True
        self._tables, self._request = tables, request
        frames = _frames(tables)
        first = next(frames, None)
        if first is None:
            raise SuoraError("The data has no rows: it gave no batch. If it is a generator, make a fresh one.")
        self._started: Iterator[tuple[int, Frame]] | None = chain([first], frames)
        self._columns, self._own = first[1].names, first[1].columns
        self.selection = select(request, self._columns, nameless=first[1].levels)

    def read(self) -> Iterator[Batch]:
        frames, self._started = self._started, None
        if frames is None and not self.repeatable:
            raise SuoraError("This needs a second look at the rows, but the batches can be read once. Pass a list.")
        return of_one_kind(self._numbered(frames or _frames(self._tables)))

    def _numbered(self, frames: Iterator[tuple[int, Frame]]) -> Iterator[tuple[str, Batch]]:
        start = 0
        for number, frame in frames:
            selection = self.selection
            if frame.names != self._columns:
                require_same_columns(frame.columns, self._own, f"batch {number}")
                selection = select(self._request, frame.names, f"batch {number}", frame.levels)
            if frame.n_rows:
                batch = batch_of(frame, selection, self._request, row_locator(start, f" (in batch {number})"))
                self.notes = self.notes or doubts(batch)
                yield f"batch {number}", batch
                start += frame.n_rows


def _frames(tables: Iterable[Any]) -> Iterator[tuple[int, Frame]]:
    for number, table in enumerate(tables):
        frame = frame_of(table)
        if frame is None:
            raise SuoraError(
                f"Batch {number} is of type {type(table).__name__}, not a table. "
                "Give a pandas, Polars or Arrow table, or a dict of columns."
            )
        if frame.names:
            yield number, frame


def require_same_columns(names: Sequence[str], expected: Sequence[str], where: str) -> None:
    """Refuse a part of the data whose columns, in any order, are not those expected."""
    lacking, extra = sorted(set(expected) - set(names)), sorted(set(names) - set(expected))
    if lacking or extra:
        faults = [f"{verb} {listed(which)}" for verb, which in (("lacks", lacking), ("adds", extra)) if which]
        raise SuoraError(
            f"The columns of {where} differ from those before it: it {' and '.join(faults)}. "
            "Give every part the same columns."
        )


def of_one_kind(named_batches: Iterable[tuple[str, Batch]]) -> Iterator[Batch]:
    """The batches, none empty, with each column of one kind throughout.

    A column without values takes the kind it has elsewhere, so batches wait until every kind is known.
    """
    models: dict[str, tuple[str, int | None]] = {}
    waiting: list[tuple[Batch, list[str]]] = []
    for where, batch in named_batches:
        kinds = {name: kind_of(column) for name, column in batch.values.items()}
        for name, kind in kinds.items():
            unit = ticks_of(batch.values[name])
            if kind and models.setdefault(name, (kind, unit))[0] != kind:
                raise SuoraError(
                    f"Column {shown(name)} holds {kind} in {where}, but {models[name][0]} before it. "
                    "Give the column one type throughout."
                )
        waiting.append((batch, [name for name, kind in kinds.items() if kind is None]))
        if len(models) == len(kinds):
            yield from (_with_blanks(*pair, models) for pair in waiting)
            waiting.clear()
    yield from (_with_blanks(*pair, models) for pair in waiting)


def _with_blanks(batch: Batch, blank: list[str], models: dict[str, tuple[str, int | None]]) -> Batch:
    values, n_rows = dict(batch.values), batch.n_rows
    for name in blank:
        kind, unit = models.get(name, ("numbers", None))
        if kind == "text":
            values[name] = no_labels(n_rows)
        else:
            values[name] = Numbers(np.zeros(n_rows, np.int64), np.ones(n_rows, np.bool_), unit)
    return replace(batch, values=values) if blank else batch


def row_locator(start: int, suffix: str = "") -> Callable[[int], str]:
    """Names the rows of a batch that begins at row `start`."""
    return lambda row: f"row {start + row}{suffix}"
