"""`X` and `y` as checked matrices, without a copy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from suora.data.batch import Labels, Numbers, Request, Roles, excluded_among, row_namer
from suora.data.columns import is_a, to_host
from suora.data.frames import FrameSource, frame_of
from suora.data.source import Source
from suora.errors import SuoraError
from suora.wording import shown

Result = TypeVar("Result")


@dataclass(frozen=True)
class FrameColumns:
    """The columns of a data frame as a matrix. Each keeps its own memory and dtype until rows are taken."""

    names: tuple[str, ...]
    columns: tuple[Numbers, ...]
    n_rows: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, len(self.columns)

    def __getitem__(self, rows: Any) -> NDArray[np.float64]:
        rows = rows[0] if isinstance(rows, tuple) else rows
        taken = np.array([column.values[rows] for column in self.columns], dtype=np.float64).T
        if any(column.ticks_per_day for column in self.columns):
            taken /= [column.ticks_per_day or 1 for column in self.columns]
        return taken


def columns_of_frame(label: str, table: Any, names: tuple[str, ...] | None = None) -> FrameColumns:
    """A frame's columns: all of them, or those `names`. A missing value is NaN."""
    frame = frame_of(table)
    assert frame is not None
    request = Request(names, numbers=frozenset(names)) if names else Request(rest=True)
    (batch,) = FrameSource(frame, request).batches()
    columns = []
    for name, column in batch.values.items():
        if isinstance(column, Labels):
            raise SuoraError(f"Column {shown(name)} of {label} holds text or categories. Use a formula for those.")
        has_gaps = column.missing is not None and column.missing.any()
        columns.append(_with_nan(column) if has_gaps else column)
    return FrameColumns(tuple(batch.values), tuple(columns), batch.n_rows)


def _with_nan(column: Numbers) -> Numbers:
    assert column.missing is not None
    return Numbers(np.where(column.missing, np.nan, column.values / (column.ticks_per_day or 1)))


class Arrays(NamedTuple):
    """Consecutive rows: `x` and `y` have one column for each predictor and response."""

    x: Any
    y: Any | None
    weights: Any | None = None
    counts: Any | None = None
    clusters: tuple[Labels, ...] = ()
    first_row: int = 0
    index: Any = None  # of a pandas X or y, whose labels name the rows
    excluded: NDArray[np.bool_] | None = None

    @property
    def n_rows(self) -> int:
        return int(self.x.shape[0])

    def locate(self, row: int) -> str:
        return row_namer(self.index)(row if self.index is not None else self.first_row + row)


class ArraySource(Source):
    """Arrays in memory or on a device, as one batch."""

    def __init__(self, arrays: Arrays, kind: str) -> None:
        self.arrays, self.kind = arrays, kind

    def exclude(self, roles: Roles) -> None:
        arrays = self.arrays
        rows = range(arrays.first_row, arrays.first_row + arrays.n_rows) if arrays.index is None else arrays.index
        self.arrays = arrays._replace(excluded=excluded_among(rows, roles))
        self.roles = self.roles._replace(excluded=roles.excluded)

    def batches(self) -> Iterator[Arrays]:
        yield self.arrays

    def total(self, function: Callable[[Any], Result]) -> Result:
        return function(self.arrays)


def is_sparse(values: object) -> bool:
    return is_a(values, "scipy.sparse", "sparray", "spmatrix")


def as_matrix(label: str, values: Any) -> NDArray[Any]:
    """Real numbers in two dimensions; a vector becomes one column. A sparse X stays sparse, by rows."""
    matrix = values if type(values) is np.ndarray and values.dtype.kind in "fiub" else _as_numbers(label, values)
    if matrix.ndim == 1:
        return matrix[:, None]
    if matrix.ndim != 2:
        raise wrong_dimensions(label, matrix.ndim)
    return matrix


def as_vector(label: str, values: Any, n_rows: int) -> NDArray[np.float64]:
    """One number for each row."""
    matrix = as_matrix(label, values)
    require_rows(label, matrix.shape[0], n_rows)
    if matrix.shape[1] != 1:
        raise SuoraError(f"{label} has {matrix.shape[1]} columns. Give one number for each row.")
    return matrix[:, 0].astype(np.float64, copy=False)


def require_rows(label: str, found: int, n_rows: int) -> None:
    if found != n_rows:
        raise SuoraError(f"{label} has {found:,} rows, but X has {n_rows:,}. Give both one row for each observation.")


def wrong_dimensions(label: str, ndim: int) -> SuoraError:
    return SuoraError(f"{label} has {ndim} dimensions. Give it one row for each observation: 1-D or 2-D.")


def _as_numbers(label: str, values: Any) -> NDArray[Any]:
    advice = "Give real numbers in rows of equal length; for text, dates or missing values, use a formula."
    if (
        isinstance(values, list | tuple)
        and values
        and (isinstance(values[0], np.ndarray) and any(map(np.ma.is_masked, values)))
    ):
        values = np.ma.array(values)
    if np.ma.is_masked(values):
        row = np.argwhere(np.ma.getmaskarray(values))[0][0]
        raise SuoraError(f"{label} is masked at row {row}. {advice}")
    try:
        array: NDArray[Any] = values if is_sparse(values) and label == "X" else np.asarray(values)
        if array.dtype.kind == "O" and not any(isinstance(item, str | bytes) for item in array.flat):
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise SuoraError(f"{label} is not an array of numbers ({error}). {advice}") from None
    if array.dtype.kind not in "fiub":
        raise SuoraError(f"{label} holds {array.dtype} values, not real numbers. {advice}")
    return array if isinstance(array, np.ndarray) else _by_rows(array)


def _by_rows(x: Any) -> Any:
    from scipy.sparse import csr_array

    rows = x if isinstance(x, csr_array) and x.ndim == 2 else csr_array(x.reshape(-1, 1) if x.ndim == 1 else x)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def require_finite(arrays: Arrays, allow_nan: bool = False, xp: Any = np) -> None:
    """Raise an error that names the first NaN or infinity, if there is one."""
    if is_sparse(arrays.x):
        entries = arrays.x.tocoo()
        suspects = entries.row[np.isinf(entries.data) if allow_nan else ~np.isfinite(entries.data)]
        if suspects.size:
            row = int(suspects.min())
            require_finite(Arrays(entries.tocsr()[[row]].toarray(), None, first_row=arrays.first_row + row), allow_nan)
        arrays = arrays._replace(x=np.empty((arrays.n_rows, 0)))
    step = max(1_000_000 // (arrays.x.shape[1] + 1), 1)
    for start in range(0, arrays.n_rows, step):
        for matrix in (arrays.x, arrays.y):
            if matrix is None or not matrix.shape[1]:
                continue
            block = matrix[start : min(start + step, arrays.n_rows), :]
            rows, columns = xp.nonzero(xp.isinf(block) if allow_nan else ~xp.isfinite(block))
            if arrays.excluded is not None:
                rows, columns = to_host(rows), to_host(columns)
                rows, columns = (each[~arrays.excluded[start + rows]] for each in (rows, columns))
            if rows.shape[0]:
                row, column = int(rows[0]), int(columns[0])
                name = shown(matrix.names[column]) if isinstance(matrix, FrameColumns) else f"{column} (x{column})"
                where = f"Column {name} of X" if matrix is arrays.x else "y"
                what = "NaN" if xp.isnan(block[row, column]) else "infinite"
                raise SuoraError(
                    f"{where} is {what} at {arrays.locate(start + row)}. Correct or remove that row, "
                    "or fit a formula, which leaves out rows with missing values."
                )
