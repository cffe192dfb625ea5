"""Predictions as CSV, a batch at a time, in which no cell can start a spreadsheet formula."""

import io
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, BinaryIO

import polars as pl

from suora.data.batch import NO_ROLES, Verbatim
from suora.errors import SuoraError, warn
from suora.inference.results import Results
from suora.views.text import plain

# What a spreadsheet would evaluate (OWASP, "CSV Injection"), and the cells among those that are only numbers.
_FORMULA_START = r"^(?:[\t\r]|\s*[=+\-@＝＋－＠])"
_NUMBER = r"^ *(?:-+|[+-][.,]?[0-9][0-9.,' \u00a0\u202f]*(?:[eE][+-]?[0-9]+)?) *$"


def write_predictions(batches: Iterable[tuple[Verbatim, Mapping[str, Any]]], handle: BinaryIO) -> None:
    """Write the input's columns, then the predicted ones, with the input's separator and decimal mark.

    A missing prediction is an empty cell.
    """
    first = None
    for echoed, predicted in batches:
        rows = echoed.rows
        if first is None:
            first = echoed
            _write_rows([pl.Series([name]) for name in _header(rows.columns, list(predicted))], first, handle)
        _write_rows([*rows, *(pl.Series(values, nan_to_null=True) for values in predicted.values())], first, handle)
    if first is None:
        raise SuoraError("The data has no rows, so there is nothing to predict. Check the file.")


def write_observations(fit: Results, data: Any, handle: BinaryIO) -> None:
    """Each row as the file has it, with the columns of `Fit.observations`."""
    from suora.inference.influence import observation_columns

    columns = observation_columns(fit.design, fit.solution, fit.fitted_rows(data, None, NO_ROLES))

    def batches() -> Iterator[tuple[Verbatim, dict[str, Any]]]:
        start = 0
        for batch in fit.design.open(data, None, fit.fitted_roles(NO_ROLES), verbatim=True).batches():
            yield batch.verbatim, {name: values[start : start + batch.n_rows] for name, values in columns.items()}
            start += batch.n_rows

    write_predictions(batches(), handle)


def _header(given: list[str], added: list[str]) -> list[str]:
    header = list(given)
    for name in added:
        if name in header:
            renamed = name
            while renamed in header:
                renamed = f"input_{renamed}"
            header[header.index(name)] = renamed
            warn(f"The data already has a column {name!r}, which is written as {renamed!r}.")
    return header + added


def _write_rows(columns: list[pl.Series], style: Verbatim, handle: BinaryIO) -> None:
    frame = pl.DataFrame({str(position): _writable(column) for position, column in enumerate(columns)})
    # Polars writes to memory, so that a closed pipe or a full disk is Python's own OSError.
    buffer = io.BytesIO()
    frame.with_columns(_defused()).write_csv(
        buffer, include_header=False, separator=style.sep, decimal_comma=style.decimal == ","
    )
    content = buffer.getvalue()
    if handle.isatty():
        content = "\n".join("\t".join(map(plain, line.split("\t"))) for line in content.decode().split("\n")).encode()
    handle.write(content)
    handle.flush()


def _writable(column: pl.Series) -> pl.Series:
    """Categories, and the types of a Parquet file that CSV has no place for, as text."""
    if isinstance(column.dtype, pl.Categorical | pl.Enum):
        return column.cast(pl.String)
    if column.dtype.is_nested() or isinstance(column.dtype, pl.Binary | pl.Duration):
        return pl.Series([None if value is None else str(value) for value in column.to_list()], dtype=pl.String)
    return column


@cache
def _defused() -> pl.Expr:
    """An apostrophe makes a spreadsheet take the cell as text."""
    text = pl.col(pl.String)
    harmless = ~text.str.contains(_FORMULA_START) | text.str.contains(_NUMBER)
    return pl.when(harmless).then(text).otherwise("'" + text)
