"""Splines, average slopes and `where`, beside statsmodels, marginaleffects and the plain fit."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import marginaleffects
import numpy as np
import polars as pl
import statsmodels.formula.api as smf

import suora
from benchmarks.harness import Race


def average_slopes(model):
    """marginaleffects 0.6 looks for floats in a list of integers, which Polars 2 refuses, so the list is cast."""
    is_in = pl.Series.is_in
    with patch.object(pl.Series, "is_in", lambda own, values: is_in(own, pl.Series(values).cast(own.dtype).implode())):
        return marginaleffects.avg_slopes(model, variables="x")


def races():
    rng, n = np.random.default_rng(0), 1_000_000
    x, z = rng.uniform(0, 24, n), rng.normal(size=n)
    table = pl.DataFrame({"x": x, "z": z, "y": np.sin(x / 4) + z * x / 9 + rng.normal(size=n)})
    frame = table.to_pandas()
    yield Race(
        "bs(x, df=8), 1e6",
        lambda: suora.fit("y ~ bs(x, df=8)", frame).std_error,
        {"statsmodels": lambda: smf.ols("y ~ bs(x, df=8)", frame).fit().bse},
        target=10,
    )
    ours, theirs = suora.fit("y ~ x * z + x^2", frame), smf.ols("y ~ x * z + I(x**2)", frame).fit()
    yield Race(
        "slopes, 1e6",
        lambda: ours.slopes(frame, "x"),
        {"marginaleffects": lambda: average_slopes(theirs)},
        target=20,
    )
    with tempfile.TemporaryDirectory() as folder:
        table.write_csv(text := Path(folder, "rows.csv"))
        table.write_parquet(typed := Path(folder, "rows.parquet"))
        for name, path in ("CSV", text), ("Parquet", typed):
            yield Race(
                f"where, {name} 1e6",
                lambda path=path: suora.fit("y ~ x + z", path, where="x > 6 & z < 1").std_error,
                {"the plain fit": lambda path=path: suora.fit("y ~ x + z", path).std_error},
                target=1 / 1.2,
            )
