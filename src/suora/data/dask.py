"""Dask: a function of each partition runs where that partition is, and the results are added in a fixed tree."""

import math
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np

from suora.data.arrays import ArraySource, wrong_dimensions
from suora.data.batch import Roles
from suora.data.columns import is_a
from suora.data.files import parts
from suora.data.frames import make_table
from suora.data.source import NO_ROWS, FilesOnCluster, Source, Subtotal, is_dask, naming
from suora.errors import SuoraError, missing_extra
from suora.numerics.threads import pairwise_sum
from suora.wording import brief_notes

Result = TypeVar("Result")

_FAN_IN = 8  # a power of two, so that the whole tree is that of `pairwise_sum`
_CONNECT_SECONDS = 10

# Opens data or X, with y and the roles, as a source in the process that calls it. It must be fit to pickle.
Opener = Callable[[Any, Any, Roles], Source]

_LABELS = ("y", "weights", "counts", "cluster", "cluster")


class DaskSource(Source):
    """Partitions, each opened as an ordinary source by whichever worker holds it. `template` is one without rows."""

    is_local = False

    def __init__(self, opener: Opener, data: Any, y: Any, roles: Roles, template: Source) -> None:
        self.roles, self.kind = template.roles, template.kind
        self._partitions = partitions_of(opener, data, y, roles)

    def subtotal(self, function: Callable[[Any], Any], where: str) -> Subtotal:
        from dask.delayed import delayed

        level = [delayed(partial(_subtotal, function, partition))(*pieces) for partition, pieces in self._partitions]
        while len(level) > 1:
            level = [delayed(_add)(*level[start : start + _FAN_IN]) for start in range(0, len(level), _FAN_IN)]
        subtotal: Subtotal = level[0].compute()
        self.notes = brief_notes(list(subtotal.notes))
        return replace(subtotal, notes=self.notes)

    def total(self, function: Callable[[Any], Result]) -> Result:
        total: Result | None = self.subtotal(function, "").total
        if total is None:
            raise SuoraError(NO_ROWS)
        return total

    def batches(self) -> Iterator[Any]:
        """Fetches the partitions one at a time."""
        from dask.base import compute

        notes: dict[str, None] = {}
        for partition, pieces in self._partitions:
            with naming(partition.name):
                source = partition.open(*compute(*pieces))
                yield from source.batches()
            notes |= dict.fromkeys(source.notes)
        self.notes = brief_notes(list(notes))


def _subtotal(function: Callable[[Any], Any], partition: "Partition", *pieces: Any) -> Subtotal:
    with naming(partition.name):
        return partition.open(*pieces).subtotal(function, partition.name)


def _add(*addends: Subtotal) -> Subtotal:
    return pairwise_sum(addends)


@contextmanager
def on_scheduler(address: str, data: Any) -> Iterator[FilesOnCluster]:
    """`data` as files that a cluster's workers read, at the same paths as here, while the connection lasts."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise SuoraError(missing_extra("Fitting on a cluster", "dask")) from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise SuoraError(
            f"No Dask scheduler answers at {address!r} ({error}). Give its address, such as tcp://127.0.0.1:8786."
        ) from None
    with client:
        try:
            yield FilesOnCluster(data)
        except (KilledWorker, CancelledError) as error:
            raise SuoraError(
                f"The cluster at {address} could not finish the fit ({error}). "
                "Check its logs, and that it has suora and enough memory."
            ) from None


@dataclass(frozen=True)
class Partition:
    """How to open one partition from its pieces. A piece that is a column's name, or None, stands for itself."""

    opener: Opener
    name: str
    first_row: int = 0

    def open(self, data: Any, y: Any, weights: Any, counts: Any, *clusters: Any) -> Source:
        for label, values in zip(_LABELS, (y, weights, counts, *clusters), strict=False):
            if _has_rows(values) and _length(values) != _length(data):
                raise SuoraError(
                    f"{label} has {_length(values):,} rows where the data has {_length(data):,}. Give both the same "
                    "partitions, or arrays whose chunk sizes are known: to_dask_array(lengths=True)."
                )
        source = self.opener(data, y, Roles(weights, counts, clusters))
        if self.first_row and isinstance(source, ArraySource):
            source.arrays = source.arrays._replace(first_row=self.first_row)
        return source


def is_frame(data: object) -> bool:
    return is_a(data, "dask.dataframe", "DataFrame", "Series")


def without_rows(data: Any) -> Any:
    """Something with the columns of Dask data that costs next to nothing to open."""
    if isinstance(data, FilesOnCluster):
        return parts(data.files)[0]
    if is_frame(data):
        return data._meta
    return np.empty((0, *_by_rows("X", data).shape[1:]), data.dtype)


def roles_without_rows(roles: Roles) -> Roles:
    return roles.map(lambda given: np.empty(0) if _has_rows(given) else given)


def only_columns(data: Any, names: Collection[str]) -> Any:
    """A frame without its other columns, which Dask then never reads."""
    if not is_frame(data) or not names or not data.columns.is_unique:
        return data
    return data[[column for column in data.columns if str(column) in names]]


def partitions_of(opener: Opener, data: Any, y: Any, roles: Roles) -> list[tuple[Partition, tuple[Any, ...]]]:
    """Each partition with its pieces, which are yet to be computed."""
    others = (y, roles.weights, roles.counts, *roles.clusters)
    if isinstance(data, FilesOnCluster):
        if any(map(_has_rows, others)):
            raise SuoraError("Files on a cluster take their weights, counts and clusters from columns. Name those.")
        return [(Partition(opener, file.files[0].name), (_held(file), *others)) for file in parts(data.files)]
    data = _by_rows("X", data)
    others = tuple(_by_rows(label, values) for label, values in zip(_LABELS, others, strict=False))
    lengths = _known_lengths(data)
    if lengths is None and not all(_pairs_with(data, values) for values in others if _has_rows(values)):
        lengths = _lengths(data)
    if lengths is not None:
        others = tuple(_cut(label, values, lengths) for label, values in zip(_LABELS, others, strict=False))
    pieces = list(zip(*_pieces(_n_partitions(data), data, *others), strict=True))
    # The rows of an array count on across its partitions; a frame's count from 0 in each.
    starts = [0] * len(pieces) if _known_lengths(data) is None else accumulate(data.chunks[0], initial=0)
    return [
        (Partition(opener, f"partition {number}", start), own)
        for number, (own, start) in enumerate(zip(pieces, starts, strict=False))
    ]


def _has_rows(values: object) -> bool:
    return not isinstance(values, str | None)


def _length(values: Any) -> int:
    shape = getattr(values, "shape", None)
    return int(shape[0]) if shape else len(values) if hasattr(values, "__len__") else 1


def _by_rows(label: str, values: Any) -> Any:
    """An array with all its columns in each chunk; anything else as it is."""
    if not is_dask(values) or is_frame(values):
        return values
    if not is_a(values, "dask.array", "Array"):
        raise SuoraError(f"A Dask {type(values).__name__} cannot be fitted. Make it a Dask data frame or array.")
    if values.ndim not in (1, 2):
        raise wrong_dimensions(label, values.ndim)
    if values.ndim == 2 and math.isnan(values.shape[1]):
        values = values.copy().compute_chunk_sizes()
    return values.rechunk({1: -1}) if values.ndim == 2 and values.numblocks[1] > 1 else values


def _n_partitions(values: Any) -> int:
    return int(values.npartitions if is_frame(values) else values.numblocks[0])


def _known_lengths(values: Any) -> tuple[int, ...] | None:
    return None if is_frame(values) or math.isnan(values.shape[0]) else tuple(values.chunks[0])


def _lengths(values: Any) -> tuple[int, ...]:
    """The rows in each partition, at the cost of a pass if they are not known."""
    from dask.base import compute
    from dask.delayed import delayed

    return _known_lengths(values) or tuple(compute(*map(delayed(_length), *_pieces(0, values))))


def _pairs_with(data: Any, values: Any) -> bool:
    """Whether `values` may be taken to have the partitions of `data`, as its columns do. Each task checks that."""
    return is_dask(values) and _known_lengths(values) is None and _n_partitions(values) == _n_partitions(data)


def _cut(label: str, values: Any, lengths: tuple[int, ...]) -> Any:
    """Values in partitions of the given lengths: a Dask array, or a tuple of pieces."""
    if not _has_rows(values):
        return values
    own = _lengths(values) if is_dask(values) else (_length(values),)
    if sum(own) != sum(lengths):
        raise SuoraError(f"{label} has {sum(own):,} rows, but the data has {sum(lengths):,}. Give one for each row.")
    if not is_dask(values):
        rows = values.iloc if is_a(values, "pandas", "Series", "DataFrame") else values
        return tuple(_held(rows[start:stop]) for start, stop in pairwise(accumulate(lengths, initial=0)))
    if own == lengths:
        return values
    if _known_lengths(values) is None:
        values = values.to_dask_array(lengths=own) if is_frame(values) else values.copy().compute_chunk_sizes()
    return values.rechunk({0: lengths})


def _held(value: Any) -> Any:
    """A value that Dask passes on without looking inside it."""
    from dask.delayed import delayed

    return delayed(value, traverse=False)


def _pieces(n_partitions: int, *columns: Any) -> Iterator[Any]:
    """The pieces of each collection. Arrays are optimised together, so that work that they share is done once."""
    from dask.base import optimize

    arrays = iter(optimize(*(values for values in columns if is_dask(values) and not is_frame(values))))
    for values in columns:
        if is_frame(values):
            yield values.to_delayed()
        elif is_dask(values):
            yield next(arrays).to_delayed(optimize_graph=False).ravel().tolist()
        else:
            yield values if _has_rows(values) else [values] * n_partitions


def lazy_vector(function: Callable[[Any], Any], data: Any, name: str) -> Any:
    """One number a row, yet to be computed: a series with a frame's index, or an array with an array's chunks."""
    if is_frame(data):
        return lazy_table(lambda partition: {name: function(partition)}, data)[name]
    matrix = _as_matrix(data)
    function(without_rows(matrix))
    return matrix.map_blocks(partial(_of_chunk, function), drop_axis=1, meta=np.empty(0))


def lazy_table(function: Callable[[Any], Any], data: Any) -> Any:
    """A frame, yet to be computed, of the columns that `function` gives for each partition."""
    if not is_frame(data):
        from dask.dataframe import from_dask_array

        matrix = _as_matrix(data)
        names = list(function(without_rows(matrix)))
        stacked = partial(_of_chunk, lambda chunk: np.column_stack(list(function(chunk).values())))
        figures = matrix.map_blocks(stacked, chunks=(matrix.chunks[0], (len(names),)), meta=np.empty((0, 0)))
        return from_dask_array(figures, columns=names)

    def of_partition(partition: Any, partition_info: Any = None) -> Any:
        with naming(f"partition {partition_info['number']}") if partition_info else nullcontext():
            return make_table(function(partition), "pandas", index_of=partition)

    return data.map_partitions(of_partition, meta=of_partition(without_rows(data)))


def _as_matrix(array: Any) -> Any:
    array = _by_rows("X", array)
    return array[:, None] if array.ndim == 1 else array


def _of_chunk(function: Callable[[Any], Any], chunk: Any, block_id: tuple[int, ...] = (0,)) -> Any:
    with naming(f"partition {block_id[0]}"):
        return function(chunk)
