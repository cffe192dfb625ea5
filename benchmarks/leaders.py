"""Arrays against the fastest peers known. Those give coefficients only, and suora's time includes standard errors."""

import polars as pl
import polars_ds
from sklearnex.linear_model import LinearRegression

import suora
from benchmarks import data
from benchmarks.harness import Race

TARGETS = {
    (100, 3): 0.6,
    (3000, 8): 0.55,
    (50_000, 4): 0.5,
    (10**7, 1): 2,
    (10**6, 10): 1.5,
    (500_000, 24): 2,
    (10**6, 100): 2,
    (10**4, 100): 1.5,
    (10**4, 1000): 1.3,
}


def lin_reg(names):
    return polars_ds.lin_reg(*names, target="y", add_bias=True, solver="cholesky")


def races():
    for (n, p), target in TARGETS.items():
        x, y = data.realistic(n, p)
        table = pl.DataFrame({f"x{index}": column for index, column in enumerate(x.T.copy())} | {"y": y})
        query = lin_reg(table.columns[:-1])
        peers = {
            "polars-ds": lambda table=table, query=query: table.select(query),
            "scikit-learn-intelex": lambda x=x, y=y: LinearRegression().fit(x, y),
        }
        yield Race(f"{n:,}×{p}", lambda x=x, y=y: suora.fit(x, y).std_error, peers, target)
