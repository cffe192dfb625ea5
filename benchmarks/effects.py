"""Fixed effects and instruments, with standard errors, beside fereg and pyfixest.

The panels are made by `panels.py` of the reference folder beside the clone.

    python -m benchmarks.effects    # 1e8 rows from Parquet: time and peak memory
"""

import resource
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import suora
from benchmarks.harness import Race

PANELS = Path(__file__).parents[2] / "shared" / "panels.py"
THREE = "worker + firm + year"


def race(work, formula, table, target, cluster=None, is_slow=False):
    """pyfixest takes half a minute on a long chain, and is left out where it `is_slow`."""
    import fereg
    import pyfixest

    frame, vcov = table.to_pandas(), {"CRV1": cluster} if cluster else "iid"
    return Race(
        work + ", clustered" * bool(cluster),
        lambda: suora.fit(formula, table, cluster=cluster).std_error,
        {"fereg": lambda: fereg.feols(formula, table, vcov=vcov).se()},
        target * (0.8 if cluster else 1),
        {} if is_slow else {"pyfixest": lambda: pyfixest.feols(formula, frame, vcov=vcov).se()},
    )


def instrumented(n):
    rng = np.random.default_rng(0)
    x, shock = rng.normal(size=(10, n)), rng.normal(size=n)
    columns = {f"x{j}": x[j] for j in range(10)} | {"d": x[7:].sum(0) + shock, "group": np.arange(n) // 10}
    return pl.DataFrame(columns | {"y": x[:7].sum(0) + columns["d"] + shock + rng.normal(size=n)})


def races():
    panel, slopes = runpy.run_path(str(PANELS))["panel"], "y ~ x0 + x1 + x2"
    cases = [("random", "worker", 1.3), ("random", "worker + year", 1)]
    for kind, effects, target in (*cases, ("random", THREE, 0.6), ("chain", THREE, 1), ("movers", THREE, 2)):
        table = panel(10**6, kind)
        for cluster in None, "worker":
            yield race(f"{effects}, {kind}", f"{slopes} | {effects}", table, target, cluster, kind == "chain")
    formula = f"y ~ {' + '.join(f'x{j}' for j in range(7))} | d ~ x7 + x8 + x9"
    for cluster in None, "group":
        yield race("instruments, 10 columns", formula, instrumented(10**6), 4, cluster)
    table, two = panel(10**6, "random"), "worker + year"
    yield race(f"{two}, shuffled", f"{slopes} | {two}", table.sample(fraction=1, shuffle=True, seed=0), 1)
    yield race(f"{two}, text keys", f"{slopes} | {two}", table.with_columns(worker="w" + pl.col("worker").cast(str)), 1)
    many = " + ".join(f"x{j}" for j in range(25))
    yield race(f"{two}, 25 slopes", f"y ~ {many} | {two}", panel(10**6, "random", slopes=25), 1)
    yield race(f"{two}, 20,000 rows", f"{slopes} | {two}", panel(20_000, "random"), 1)
    yield race(f"{THREE}, 20,000 rows", f"{slopes} | {THREE}", panel(20_000, "random"), 1)


def main(n_files=20, rows=5_000_000):
    rng = np.random.default_rng(0)
    customers, months = rng.normal(size=10**6), rng.normal(size=12)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(n_files):
            customer, month = rng.integers(10**6, size=rows), rng.integers(12, size=rows)
            x = rng.normal(size=(2, rows)) + 0.3 * (effects := customers[customer] + months[month])
            table = {
                "customer": customer,
                "month": month,
                "a": x[0],
                "b": x[1],
                "y": x.sum(0) + effects + rng.normal(size=rows),
            }
            pl.DataFrame(table).write_parquet(f"{folder}/part-{number}.parquet")
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "suora", "fit", f"{folder}/*.parquet", "y ~ a + b | customer + month"], check=True
        )
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"{n_files * rows:,} rows: {time.perf_counter() - start:.1f} s, peak memory {peak:,.0f} MB")


if __name__ == "__main__":
    main()
