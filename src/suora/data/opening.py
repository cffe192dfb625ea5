"""The one way in: any `data` as a `Source`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from suora.data.arrays import Arrays, ArraySource, as_matrix, as_vector, columns_of_frame, require_rows
from suora.data.batch import NO_ROLES, Batch, Column, Computed, Given, Labels, Request, Roles
from suora.data.columns import UnusableColumn, is_a, is_on_device, to_host
from suora.data.devices import ArrayDevice, device_matrix
from suora.data.files.description import as_files, names_files
from suora.data.frames import Frame, FrameSource, frame_of, is_table, shared_index, table_kind
from suora.data.source import Source, TableSource, is_dask
from suora.data.streams import LazySource, StreamSource, require_same_columns, running
from suora.errors import SuoraError, UnknownColumn

_DESCRIBED_ROWS = 1000


def open_table(data: Any, request: Request, roles: Roles = NO_ROLES, names: Mapping[str, str] | None = None) -> Source:
    """Open `data` for the columns of a request, and those of the `roles`.

    Columns are renamed from the request's spelling as `names` says; if that is None, to the source's own.
    """
    if is_dask(data):
        return _open_dask_table(data, request, roles, names)
    beside = None
    if not roles.is_empty:
        shared_index({"the data": data, **_by_keyword(roles)})
        roles, beside = _named_roles(roles)
        request |= _request_of(roles, is_given=False) | Request(roles.present)
        for computed in (role for role in (roles.weights, roles.where) if isinstance(role, Computed)):
            request |= computed.request
    source = _table_source(
        as_files(data).excluding(roles.excluded) if roles.excluded and names_files(data) else data, request
    )
    names = source.selection.names if names is None else names
    source.renames = renames = {written: actual for written, actual in names.items() if written != actual}
    source.roles, source.beside, source.kind = roles.map(lambda name: renames.get(name, name)), beside, table_kind(data)
    return source


def has_column(data: Any, name: str) -> tuple[Any, bool]:
    """The data, which must be used in place of a stream that was looked into, and whether it has a column."""
    start = data
    if isinstance(data, Iterator) and not names_files(data):
        start = list(islice(data, 1))
        data = chain(start, data)
    try:
        open_table(start, Request(unread=(name,)))
    except UnknownColumn:
        return data, False
    return data, True


def _table_source(data: Any, request: Request) -> TableSource:
    if frame := frame_of(data):
        return FrameSource(frame, request)
    if names_files(data):
        from suora.data.files.reader import FileSource

        return FileSource(as_files(data), request)
    if is_a(data, "polars", "LazyFrame"):
        return LazySource(data, request)
    if isinstance(data, Iterable) and not hasattr(data, "shape") and not isinstance(data, bytes):
        return StreamSource(data, request, repeatable=isinstance(data, Sequence))
    raise SuoraError(
        f"The data is of type {type(data).__name__}, which has no named columns. "
        "Give a path, a pandas, Polars or Arrow table, a dict of columns, or an iterable of such tables."
    )


def _by_keyword(roles: Roles) -> dict[str, Any]:
    return dict(zip(Given, (roles.weights, roles.counts, *roles.clusters), strict=False))


def _named_roles(roles: Roles) -> tuple[Roles, Batch | None]:
    """The column of each role, and a batch of those that were given as values."""
    given = _by_keyword(roles)
    weights, counts, *clusters = (role if isinstance(role, str | None) else key for key, role in given.items())
    named = roles._replace(weights=weights, counts=counts, clusters=tuple(clusters))
    if not (arrays := {key: to_host(role) for key, role in given.items() if not isinstance(role, str | None)}):
        return named, None
    return named, next(_table_source(arrays, _request_of(named, is_given=True)).read())


def _request_of(roles: Roles, is_given: bool) -> Request:
    """The columns of the roles that were given as values, or of the others."""
    numbers = tuple(
        name for name in roles.weighting if isinstance(name, Given) == is_given and not isinstance(name, Computed)
    )
    labels = tuple(name for name in roles.clusters if isinstance(name, Given) == is_given)
    return Request(numbers, labels, frozenset(numbers))


def _open_dask_table(data: Any, request: Request, roles: Roles, names: Mapping[str, str] | None) -> Source:
    from suora.data.dask import DaskSource, only_columns, roles_without_rows, without_rows

    template = open_table(without_rows(data), request, roles_without_rows(roles), names)
    selection = template.selection
    opener = partial(_open_partition, request, selection.names if names is None else names, selection.rest)
    source = DaskSource(opener, only_columns(data, {*selection.names.values(), *selection.rest}), None, roles, template)
    source.selection = selection
    return source


def _open_partition(
    request: Request, names: Mapping[str, str], rest: tuple[str, ...], data: Any, y: None, roles: Roles
) -> Source:
    source = open_table(data, request, roles, names)
    require_same_columns(source.selection.rest, rest, "this part")
    return source


def open_arrays(x: Any, y: Any, roles: Roles = NO_ROLES, names: tuple[str, ...] | None = None) -> Source:
    """Open X, and y if given. Of a data frame X, all columns are taken, or those `names`."""
    kind, device, index = "polars", None, None
    if roles.where is not None:
        raise SuoraError("A fit on arrays has no columns for where= to name. Index the arrays, or use a formula.")
    if not (type(x) is type(y) is np.ndarray and roles is NO_ROLES):
        index = shared_index({"X": x, "y": y, **_by_keyword(roles)})
    if type(x) is np.ndarray:
        x = as_matrix("X", x)
    elif is_table(x) or isinstance(x, dict):
        kind, x = table_kind(x), columns_of_frame("X", x, names)
    elif is_dask(x):
        return open_dask_arrays(partial(open_arrays, names=names), x, y, roles)
    elif is_on_device(x):
        device, x = ArrayDevice.of(x), device_matrix("X", x)
        device.require_usable()
    else:
        x = as_matrix("X", x)
    n_rows = x.shape[0]
    if y is not None:
        y = as_matrix("y", y) if device is None and type(y) is np.ndarray else _matrix_beside(device, "y", y)
        if y.shape[0] != n_rows:
            require_rows("y", y.shape[0], n_rows)
    if roles is NO_ROLES or roles.is_empty:
        return ArraySource(Arrays(x, y, index=index), kind)
    if any(isinstance(given, str) for given in (*roles.weighting, *roles.clusters)):
        raise SuoraError("A fit on arrays has no columns to name. Give weights, counts and clusters as arrays.")
    weights = None if roles.weights is None else _vector_beside(device, "weights", roles.weights, n_rows)
    counts = None if roles.counts is None else _vector_beside(device, "counts", roles.counts, n_rows)
    beside = _named_roles(Roles(clusters=roles.clusters))[1]
    clusters = () if beside is None else tuple(beside.labels.values())
    for labels in clusters:
        require_rows("cluster", len(labels.codes), n_rows)
    source = ArraySource(Arrays(x, y, weights, counts, clusters, index=index), kind)
    if weights is not None and not (np if device is None else device.xp).all((weights == 1) | (weights == 0)):
        source.roles = Roles(Given.WEIGHTS)
    if roles.excluded:
        source.exclude(roles)
    is_used = source.arrays.excluded is None or ~source.arrays.excluded
    for labels in clusters:
        if (is_missing := (labels.codes < 0) & is_used).any():
            where = source.arrays.locate(int(is_missing.argmax()))
            raise SuoraError(f"cluster is missing at {where}. Give every row a cluster.")
    return source


def _matrix_beside(device: ArrayDevice | None, label: str, values: Any) -> Any:
    """Values as a matrix in the same place as X."""
    if device is None:
        return as_matrix(label, to_host(values))
    return device_matrix(label, values) if device.holds(values) else device.put(as_matrix(label, to_host(values)))


def _vector_beside(device: ArrayDevice | None, label: str, values: Any, n_rows: int) -> Any:
    if device is not None and device.holds(values) and values.shape in ((n_rows,), (n_rows, 1)):
        return device.floats(device_matrix(label, values)[:, 0])
    vector = as_vector(label, to_host(values), n_rows)
    return vector if device is None else device.put(vector)


def open_dask_arrays(opener: Callable[[Any, Any, Roles], Source], x: Any, y: Any, roles: Roles) -> Source:
    """`opener` opens the pieces of one partition."""
    from suora.data.dask import DaskSource, roles_without_rows, without_rows

    return DaskSource(opener, x, y, roles, opener(without_rows(x), np.empty(0), roles_without_rows(roles)))


def input_paths(data: Any) -> list[str]:
    """The absolute paths of the files behind `data`, if there are any."""
    return [file.path for file in as_files(data).files] if names_files(data) else []


def describe(data: Any) -> list[tuple[str, str]]:
    """Each named column, and what a sample says that it holds: "number", "date", "text" or "identifier".

    A column that no formula could use is left out.
    """
    if names_files(data):
        from suora.data.files.reader import open_file
        from suora.data.files.text import TextTable

        files = as_files(data)
        table = open_file(files.files[0], files.options, (), files.files)
        if isinstance(table, TextTable):
            return [(name, _text_kind(*counts) if kind == "text" else kind) for name, kind, counts in table.columns()]
        frame: Frame | None = table.frame(table.names, 0, _DESCRIBED_ROWS)[0]
    elif is_a(data, "polars", "LazyFrame"):
        with running():
            frame = frame_of(data.head(_DESCRIBED_ROWS).collect())
    else:
        frame = frame_of(data[0] if isinstance(data, list | tuple) and data else data)
    if frame is None:
        raise SuoraError(f"The columns of a {type(data).__name__} cannot be listed. Give a path or a table.")
    described = []
    for position, name in enumerate(frame.names):
        with suppress(UnusableColumn):
            described += [(name, _kind(frame.column(position, False)))] if position not in frame.levels else []
    return described


def _kind(column: Column) -> str:
    if isinstance(column, Labels):
        codes = column.codes[column.codes >= 0][:_DESCRIBED_ROWS]
        return _text_kind(len(np.unique(codes)), len(codes))
    return "date" if column.values.dtype.kind == "M" else "number"


def _text_kind(n_levels: int, n_rows: int) -> str:
    return "identifier" if n_rows > 2 and n_levels > 0.8 * n_rows else "text"
