"""Every kind of input, made from plain columns or arrays. A new source joins a list here and inherits the contract."""

import csv
import gzip
from itertools import pairwise

import numpy as np
import pytest

import suora


def n_rows(columns):
    return len(next(iter(columns.values())))


def batches(columns, count=5):
    """Dicts of unequal length, in the rows' order, of which one has no rows. Each has only its own values' types."""
    n = n_rows(columns)
    edges = sorted([*(n * step**2 // count**2 for step in range(count + 1)), n // 4, n // 4])
    return [{name: values[start:stop] for name, values in columns.items()} for start, stop in pairwise(edges)]


def pandas_frame(columns, folder=None):
    return pytest.importorskip("pandas").DataFrame(columns)


def polars_frame(columns, folder=None):
    import polars as pl

    return pl.DataFrame(columns)


def arrow_table(columns, folder):
    return pytest.importorskip("pyarrow").table(columns)


def csv_file(columns, folder, name="rows.csv", opener=open):
    with opener(folder / name, "wt", newline="") as handle:
        csv.writer(handle).writerows([columns, *zip(*columns.values(), strict=True)])
    return str(folder / name)


def gzip_file(columns, folder):
    return csv_file(columns, folder, "rows.csv.gz", gzip.open)


def parquet_file(columns, folder):
    polars_frame(columns).write_parquet(folder / "rows.parquet")
    return folder / "rows.parquet"


def workbook(columns, folder):
    with pytest.importorskip("xlsxwriter").Workbook(folder / "rows.xlsx") as book:
        sheet = book.add_worksheet()
        for place, (name, values) in enumerate(columns.items()):
            sheet.write_column(0, place, [name, *values])
    return folder / "rows.xlsx"


def csv_glob(columns, folder):
    for number, batch in enumerate(batches(columns)):
        csv_file(batch, folder, f"part-{number}.csv")
    return str(folder / "part-*.csv")


def dask_frame(columns, folder):
    dd = pytest.importorskip("dask.dataframe")
    whole, parts = pandas_frame(columns), batches(columns)
    edges = np.cumsum([0, *map(n_rows, parts)])
    return dd.from_map(lambda span: whole[span], list(map(slice, edges, edges[1:])), meta=whole[:0])


# These can be read again, and so serve every option.
REPEATABLE = {
    "dict": lambda columns, folder: columns,
    "pandas": pandas_frame,
    "polars": polars_frame,
    "arrow": arrow_table,
    "csv": csv_file,
    "gz": gzip_file,
    "parquet": parquet_file,
    "xlsx": workbook,
    "glob": csv_glob,
    "lazy": lambda columns, folder: polars_frame(columns).lazy(),
    "list": lambda columns, folder: batches(columns),
    "dask": dask_frame,
}
TABLES = {**REPEATABLE, "generator": lambda columns, folder: iter(batches(columns))}

GROUPED = {"group": dict, "group of a list": batches, "group of a generator": lambda columns: iter(batches(columns))}


def fit_window(formula, columns, **keywords):
    """The coefficients and standard errors of a window that has slid over the rows and now holds a copy of them."""
    twice = {name: [*values, *values] for name, values in columns.items()}
    last = suora.fit_rolling(formula, twice, n_rows(columns), min_rows=1, std_errors=True, **keywords).to_numpy()[-1]
    return np.split(last, 2)


def fit_table(source, formula, columns, folder, **keywords):
    """The fit of the columns by way of one of `ROUTES`."""
    if source in TABLES:
        return suora.fit(formula, TABLES[source](columns, folder), **keywords)
    if source in GROUPED:
        n = n_rows(columns)
        return suora.fit_groups(formula, GROUPED[source]({**columns, "group": [0] * n}), "group", **keywords)[0]
    roles = {key: keywords.pop(key) for key in ("weights", "counts", "where") if key in keywords}
    total = suora.Accumulator(formula, **roles)
    if source == "accumulator":
        for batch in batches(columns):
            total.update(batch)
    else:
        for batch in reversed(batches(columns)):
            total.merge(suora.Accumulator(formula, **roles).update(batch))
    return total.fit(**keywords)


ROUTES = [*TABLES, "accumulator", "merged", *GROUPED]


def dask_array(values):
    # X and y are chunked differently, and X by columns too.
    chunks = (len(values) // 5 + 1, 2) if values.ndim == 2 else len(values) // 3 + 1
    return pytest.importorskip("dask.array").from_array(values, chunks)


def strict_array(values):
    """On a pretend device, from which NumPy cannot read: whatever strays from the standard fails."""
    xp = pytest.importorskip("array_api_strict")
    return xp.asarray(values, device=xp.Device("device1"))


ARRAYS = {
    "numpy": np.asarray,
    "dask": dask_array,
    "torch": lambda values: pytest.importorskip("torch").tensor(values),
    "strict": strict_array,
}


def as_numpy(values):
    return np.asarray(values.compute()) if hasattr(values, "compute") else np.from_dlpack(values, device="cpu")
