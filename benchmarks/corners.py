"""Inputs off the tuned path, each beside the fastest peer that can take it."""

import numpy as np
import polars as pl
import pyarrow as pa
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.linear_model import LinearRegression, Ridge

import suora
from benchmarks import data
from benchmarks.fitting import array_peers, ours, polars_ols_fit, pyfixest_fit, size, with_factor
from benchmarks.harness import Race


def _arrays():
    for n, p in (3000, 8), (50_000, 4), (2_000_000, 3), (500_000, 20), (200_000, 50), (30_000, 300), (5000, 2000):
        x, y = data.realistic(n, p, seed=p)
        yield Race(f"shape {n:,}×{p}", ours(x, y), array_peers(x, y), 1.5 if p >= 300 else 2)
    x, y = data.realistic(700_000, 14, seed=1)
    forms = {
        "Fortran order": np.asfortranarray(x),
        "strided view": np.repeat(x, 2, axis=1)[:, ::2],
        "float32": x.astype(np.float32),
        "integers": np.rint(x / x.std(axis=0) * 100).astype(np.int64),
        "two decimals": np.round(x / x.std(axis=0), 2),
    }
    for name, form in forms.items():
        yield Race(f"{name}, {size(*x.shape)}", ours(form, y), array_peers(form, y))
    w = np.random.default_rng(2).random(len(y))
    peer = {"Ridge(0)": lambda: Ridge(0, solver="cholesky").fit(x, y, w)}
    yield Race(f"weights, {size(*x.shape)}", ours(x, y, weights=w), peer)
    exact = x @ (1 / x.std(axis=0))
    yield Race(f"R² of 1, {size(*x.shape)}", ours(x, exact), array_peers(x, exact))
    collinear = np.column_stack((x, 1.5 * x[:, 0] + 0.02))
    peers = {
        "LinearRegression": lambda: LinearRegression().fit(collinear, y),
        "Ridge(0)": array_peers(collinear, y)["Ridge(0)"],
    }
    yield Race(f"collinear column, {size(*x.shape)}", ours(collinear, y), peers)


def _frames():
    table, formula = data.frame(700_000, 6, seed=3)
    polars, names = pl.from_pandas(table), list(table.columns[:-1])
    peer = {"polars-ols": polars_ols_fit(polars, names)}
    kinds = {"pandas": table, "Arrow": pa.table(table), "dict": dict(table), "LazyFrame": polars.lazy()}
    for name, kind in kinds.items():
        yield Race(f"{name}, 7e5×6", ours(formula, kind), peer)
    gaps = pl.from_pandas(table.mask(np.random.default_rng(4).random(table.shape) < 0.01))
    yield Race(
        "missing values, 7e5×6", ours(formula, gaps), {"polars-ols": polars_ols_fit(gaps, names, null_policy="drop")}
    )
    pairs = [(pl.col(a) * pl.col(b)).alias(a + b) for index, a in enumerate(names) for b in names[:index]]
    peer = {"polars-ols": polars_ols_fit(polars, [*names, *pairs])}
    yield Race("all pairs, 7e5×6", ours(f"y ~ ({' + '.join(names)})^2", polars), peer)
    for degree in 3, 8:
        peer = {"polars-ols": polars_ols_fit(polars, [(pl.col("x0") ** k).alias(str(k)) for k in range(1, degree + 1)])}
        peer["numpy.polyfit"] = lambda degree=degree: np.polyfit(table["x0"], table["y"], degree)
        yield Race(f"poly(x, {degree}), 7e5", ours(f"y ~ poly(x0, {degree})", polars), peer)
    peer = {"polars-ols": polars_ols_fit(polars, [pl.col("x0").abs().log(), pl.col("x1") / pl.col("x2")])}
    yield Race("log and ratio, 7e5", ours("y ~ log(abs(x0)) + I(x1 / x2)", polars), peer)
    grouped = with_factor(table, 2000)
    yield Race(
        "2,000 levels, 7e5×6", ours(formula + " + g", grouped), {"pyfixest": pyfixest_fit(formula + " | g", grouped)}
    )
    grouped["twice"] = 2 * grouped["x0"] + 1
    grouped["of_level"] = grouped["g"].str.len() * 0.1
    for name, terms in ("a column", " + twice + g"), ("the levels", " + g + of_level"):
        peer = {"the plain fit": ours(formula + " + g", grouped)}
        yield Race(f"2,000 levels and a column aliased with {name}", ours(formula + terms, grouped), peer, 0.5)
    few = with_factor(table, 5)
    yield Race(
        "slopes by 5 levels, 7e5",
        ours("y ~ g * x0 + x1", few),
        {"statsmodels": lambda: smf.ols("y ~ g * x0 + x1", few).fit().bse},
    )
    small = few[:300]
    yield Race(
        "slopes by 5 levels, 300",
        ours("y ~ g * x0 + x1", small),
        {"statsmodels": lambda: smf.ols("y ~ g * x0 + x1", small).fit().bse},
    )


def _predictions():
    x, y = data.realistic(10**6, 10, seed=5)
    fit, peer = suora.fit(x, y), LinearRegression().fit(x[:999], y[:999])
    other = sm.OLS(y[:999], sm.add_constant(x[:999])).fit()
    table, formula = data.frame(10**6, 10, seed=5)
    of_formula, formula_peer = suora.fit(formula, table), smf.ols(formula, table[:999]).fit()
    for label, n in ("one row", 1), ("1e6 rows", 10**6):
        rows, frame = x[:n], table[:n]
        peers = {
            "LinearRegression": lambda rows=rows: peer.predict(rows),
            "statsmodels": lambda rows=rows: other.predict(sm.add_constant(rows, has_constant="add")),
        }
        yield Race(f"predict arrays, {label}", lambda rows=rows: fit.predict(rows), peers)
        peers = {"statsmodels": lambda frame=frame: formula_peer.predict(frame)}
        yield Race(f"predict formula, {label}", lambda frame=frame: of_formula.predict(frame), peers)
    peers = {"statsmodels": lambda: formula_peer.get_prediction(table).conf_int(obs=True)}
    yield Race("predict_interval, 1e6 rows", lambda: of_formula.predict_interval(table), peers)
    yield Race("score, 1e6 rows", lambda: fit.score(x, y), {"LinearRegression": lambda: peer.score(x, y)})


def races():
    yield from _arrays()
    yield from _frames()
    yield from _predictions()
    x, y = data.realistic(10**7, 10, seed=6)
    tenth = ours(x[: 10**6], y[: 10**6])
    yield Race("ten times the rows, 1e7×10", ours(x, y), {"ten fits of 1e6": lambda: [tenth() for _ in range(10)]}, 0.8)
