"""Dask: a function of each partition runs where that partition is, and the results are added in a fixed tree."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, pairwise, repeat
from typing import Any, TypeVar

import numpy as np

from suora.data.arrays import ArraySource, wrong_dimensions
from suora.data.batch import NO_ROLES, Roles
from suora.data.columns import is_a
from suora.data.files import parts
from suora.data.frames import make_table
from suora.data.source import NO_ROWS, FilesOnCluster, Matches, Source, Subtotal, is_dask, naming
from suora.errors import SuoraError, missing_extra
from suora.numerics.threads import pairwise_sum
from suora.wording import Spelling, brief_notes, current_spelling, spelt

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
        self.roles, self.kind = template.roles._replace(is_part=False), template.kind
        self._partitions = partitions_of(opener, data, y, roles)

    def subtotal(self, function: Callable[[Any], Any], where: str) -> Subtotal:
        from dask.delayed import delayed

        level = [delayed(partial(_subtotal, function, partition))(*pieces) for partition, pieces in self._partitions]
        while len(level) > 1:
            level = [delayed(_add)(*level[start : start + _FAN_IN]) for start in range(0, len(level), _FAN_IN)]
        subtotal: Subtotal = level[0].compute()
        self.notes, self.conventions = brief_notes(list(subtotal.notes)), subtotal.conventions
        self.matches = subtotal.matches
        return replace(subtotal, notes=self.notes)

    def total(self, function: Callable[[Any], Result]) -> Result:
        total: Result | None = self.subtotal(function, "").total
        self.matches.require_any(self.roles.where)
        if total is None:
            raise SuoraError(NO_ROWS)
        return total

    def batches(self) -> Iterator[Any]:
        """Fetches the partitions one at a time."""
        from dask.base import compute

        notes: dict[str, None] = {}
        matches = Matches()
        for partition, pieces in self._partitions:
            with naming(partition.name):
                source = partition.open(*compute(*pieces))
                yield from source.batches()
            notes, matches = notes | dict.fromkeys(source.notes), matches + source.matches
        self.notes, self.matches = brief_notes(list(notes)), matches
        matches.require_any(self.roles.where)


def _subtotal(function: Callable[[Any], Any], partition: "Partition", *pieces: Any) -> Subtotal:
    with naming(partition.name), spelt(partition.spelling):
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
    roles: Roles = NO_ROLES  # only those that choose rows
    first_row: int = 0
    joined: tuple[int, ...] = ()  # the places of the other pieces that come as columns of the data
    spelling: Spelling | None = field(default_factory=current_spelling)

    def open(self, data: Any, *others: Any) -> Source:
        if self.joined:
            others = tuple(
                data[_joined_name(place)] if place in self.joined else each for place, each in enumerate(others)
            )
            data = data.drop(columns=list(map(_joined_name, self.joined)))
        y, weights, counts, *clusters = others
        for label, values in zip(_LABELS, others, strict=False):
            if _has_rows(values) and _length(values) != _length(data):
                raise SuoraError(
                    f"{label} has {_length(values):,} rows where the data has {_length(data):,}. Give both the same "
                    "partitions, or arrays whose chunk sizes are known: to_dask_array(lengths=True)."
                )
        roles = self.roles._replace(weights=weights, counts=counts, clusters=tuple(clusters), is_part=True)
        source = self.opener(data, y, roles)
        if self.first_row and isinstance(source, ArraySource):
            source.arrays = source.arrays._replace(first_row=self.first_row, index=None)
            if roles.excluded:
                source.exclude(roles)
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
    return roles.map(lambda given: np.empty(0) if _has_rows(given) else given)._replace(is_part=True)


def only_columns(data: Any, names: Collection[str]) -> Any:
    """A frame without its other columns, which Dask then never reads."""
    if not is_frame(data) or not names or not data.columns.is_unique:
        return data
    return data[[column for column in data.columns if str(column) in names]]


def partitions_of(opener: Opener, data: Any, y: Any, roles: Roles) -> list[tuple[Partition, tuple[Any, ...]]]:
    """Each partition with its pieces, which are yet to be computed."""
    others, choosing = (
        [y, roles.weights, roles.counts, *roles.clusters],
        Roles(excluded=roles.excluded, where=roles.where),
    )
    if isinstance(data, FilesOnCluster):
        if any(map(_has_rows, others)):
            raise SuoraError("Files on a cluster take their weights, counts and clusters from columns. Name those.")
        return [(Partition(opener, file.files[0].name, choosing), (_held(file), *others)) for file in parts(data.files)]
    data, others = (
        _by_rows("X", data),
        [_by_rows(label, values) for label, values in zip(_LABELS, others, strict=False)],
    )
    # Cut apart, two columns of one frame would be shuffled apart, or read in other partitions.
    if joined := tuple(place for place, values in enumerate(others) if _belongs_with(data, values)):
        data = data.to_frame() if data.ndim == 1 else data
        data = data.assign(**{_joined_name(place): _as_series(others[place]) for place in joined})
        others = [None if place in joined else values for place, values in enumerate(others)]
    own, *of_others = _pieces(data, *others)
    lengths = _known_lengths(data)
    for label, values, pieces in zip(_LABELS, others, of_others, strict=False):
        if (theirs := is_dask(values) and _shuffles(pieces)) and _shuffles(own) not in (theirs, set()):
            raise SuoraError(
                f"{label} and the data come from separate shuffles, which may order their rows differently. "
                "Give columns of one Dask data frame, or persist() it before taking them apart."
            )
        is_paired = is_dask(values) and _known_lengths(values) is None and len(pieces) == len(own)
        if lengths is None and ((_has_rows(values) and not is_paired) or (roles.excluded and not is_frame(data))):
            lengths = _lengths(data, own)
    if lengths is not None:
        of_others = [_cut(*each, lengths) for each in zip(_LABELS, others, of_others, strict=False)]
    columns = [
        pieces if _has_rows(values) else [values] * len(own) for values, pieces in zip(others, of_others, strict=True)
    ]
    # The rows of an array count on across its partitions; a frame's go by their labels.
    starts = repeat(0) if lengths is None or is_frame(data) else accumulate(lengths, initial=0)
    return [
        (Partition(opener, f"partition {number}", choosing, start, joined), pieces)
        for number, (pieces, start) in enumerate(zip(zip(own, *columns, strict=True), starts, strict=False))
    ]


def _joined_name(place: int) -> str:
    return f"\0{place}"


def _belongs_with(data: Any, values: Any) -> bool:
    """Whether `values` is one column that has the rows of the same frame as the data."""
    if not (is_frame(data) and is_frame(values) and (values.ndim == 1 or len(values.columns) == 1)):
        return False
    from dask.dataframe.dask_expr._expr import are_co_aligned  # Dask has no public test of this

    return bool(are_co_aligned(data.expr, values.expr))


def _as_series(values: Any) -> Any:
    return values if values.ndim == 1 else values[values.columns[0]]


def _shuffles(pieces: list[Any]) -> set[Any]:
    """The shuffles behind some pieces that deliver rows in no fixed order. Each of those waits at a barrier."""
    from dask.optimization import cull

    graph = pieces[0].dask if pieces else {}
    barriers = {key for key in graph if "barrier-" in (key[0] if isinstance(key, tuple) else str(key))}
    return barriers and barriers & cull(dict(graph), [piece.key for piece in pieces])[0].keys()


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


def _known_lengths(values: Any) -> tuple[int, ...] | None:
    return None if is_frame(values) or math.isnan(values.shape[0]) else tuple(values.chunks[0])


def _lengths(values: Any, pieces: list[Any]) -> tuple[int, ...]:
    """The rows in each piece, at the cost of a pass if they are not known."""
    from dask.base import compute
    from dask.delayed import delayed

    return _known_lengths(values) or tuple(compute(*map(delayed(_length), pieces)))


def _cut(label: str, values: Any, pieces: list[Any], lengths: tuple[int, ...]) -> list[Any]:
    """Values in pieces of the given lengths."""
    from dask.delayed import delayed

    if not _has_rows(values):
        return pieces
    own = _lengths(values, pieces) if is_dask(values) else (_length(values),)
    if sum(own) != sum(lengths):
        raise SuoraError(f"{label} has {sum(own):,} rows, but the data has {sum(lengths):,}. Give one for each row.")
    spans = list(pairwise(accumulate(lengths, initial=0)))
    if not is_dask(values):
        rows = values.iloc if is_a(values, "pandas", "Series", "DataFrame") else values
        return [_held(rows[start:stop]) for start, stop in spans]
    if own == lengths:
        return pieces
    edges, cut = list(accumulate(own, initial=0)), []
    for start, stop in spans:
        first = min(bisect_right(edges, start), len(pieces)) - 1
        needed = pieces[first : max(bisect_left(edges, stop), first + 1)]
        cut.append(delayed(_rows_between)(start - edges[first], stop - edges[first], *needed))
    return cut


def _rows_between(start: int, stop: int, *pieces: Any) -> Any:
    join = np.ma.concatenate if any(map(np.ma.is_masked, pieces)) else np.concatenate
    return join([np.asanyarray(piece) for piece in pieces])[start:stop]


def _pieces(*columns: Any) -> Iterator[list[Any]]:
    """Those of each collection; none for anything else. Their number is known only once Dask has optimised it.

    Arrays are optimised together, so that work that they share is done once.
    """
    from dask.base import optimize

    arrays = iter(optimize(*(values for values in columns if is_dask(values) and not is_frame(values))))
    for values in columns:
        if is_frame(values):
            yield values.to_delayed()
        else:
            yield next(arrays).to_delayed(optimize_graph=False).ravel().tolist() if is_dask(values) else []


def _held(value: Any) -> Any:
    """A value that Dask passes on without looking inside it."""
    from dask.delayed import delayed

    return delayed(value, traverse=False)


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
