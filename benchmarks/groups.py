"""Many groups and rolling windows, against polars-ds and polars-ols."""

from functools import partial

import numpy as np
import polars as pl
import polars_ols  # noqa: F401  (registers `least_squares` on Polars expressions)

import suora
from benchmarks.data import conditioned, realistic
from benchmarks.harness import Race
from benchmarks.leaders import lin_reg

N = 1_000_000


def table(x, y):
    names = [f"x{index}" for index in range(x.shape[1])]
    return pl.DataFrame(dict(zip(names, x.T.copy(), strict=True)) | {"y": y}), names, "y ~ " + " + ".join(names)


def grouped(work, data, n_groups, target=2, as_text=False):
    frame, names, formula = table(*data)
    keys = pl.Series(np.random.default_rng(1).integers(0, n_groups, frame.height))
    frame = frame.with_columns(g="group " + keys.cast(pl.String) if as_text else keys)
    theirs = pl.col("y").least_squares.ols(*names, add_intercept=True, mode="coefficients")
    peers = {"polars-ols": lambda: frame.group_by("g").agg(theirs)}
    if keys.value_counts()["count"].min() > len(names):  # one short group makes polars-ds refuse them all
        peers["polars-ds"] = lambda: frame.group_by("g").agg(lin_reg(names))
    return Race(work, lambda: suora.fit_groups(formula, frame, by="g").terms(), peers, target)


def options(data, n_groups):
    """Each option beside the plain grouped fit, whose time it should at most triple."""
    frame, _, formula = table(*data)
    keys, kinds, firms = np.random.default_rng(1).integers(0, [[n_groups], [4], [10]], (3, frame.height))
    frame = frame.with_columns(g=keys, kind=np.array(list("abcd"))[kinds], firm=firms)

    def fits(formula=formula, **keywords):
        return lambda: suora.fit_groups(formula, frame, by="g", **keywords).terms()

    for work, call in {
        "a factor of 4 levels": fits(formula + " + kind"),
        "HC1": fits(vcov="HC1"),
        "HC3": fits(vcov="HC3"),
        "10 clusters each": fits(cluster="firm"),
        "ridge": fits(ridge=1.0),
        "scale()": fits(formula.replace("x0", "scale(x0)")),
    }.items():
        yield Race(f"{n_groups:,} groups in 1e6×3, {work}", call, {"the plain fit": fits()}, 1 / 3)


def rolling(work, data, window, target=2, n_groups=0):
    frame, names, formula = table(*data)
    fitter = pl.col("y").least_squares
    method = fitter.expanding_ols if window is None else partial(fitter.rolling_ols, window_size=window)
    theirs = method(*names, add_intercept=True, mode="coefficients")
    if n_groups:
        frame, theirs = frame.with_columns(g=np.arange(frame.height) % n_groups), theirs.over("g")
    return Race(
        work,
        lambda: suora.fit_rolling(formula, frame, window, by="g" if n_groups else None),
        {"polars-ols": lambda: frame.select(theirs)},
        target,
    )


def races():
    one, three, ten, hard = realistic(N, 1), realistic(N, 3), realistic(N, 10), conditioned(N, 3, 1e5)
    yield grouped("10,000 groups in 1e6×3", three, 10_000)
    yield from options(three, 10_000)
    yield grouped("10,000 groups in 1e6×3, text keys", three, 10_000, as_text=True)
    yield grouped("10,000 groups in 1e6×3, condition 1e5", hard, 10_000)
    yield grouped("10,000 groups in 1e6×1", one, 10_000)
    yield grouped("10,000 groups in 1e6×10", ten, 10_000)
    yield grouped("10 groups in 1e6×3", three, 10)
    yield grouped("100,000 groups in 1e6×3", three, 100_000)
    yield rolling("window of 250 over 1e6×3", three, 250, target=3)
    yield rolling("window of 250 over 1e6×3, in 500 groups", three, 250, n_groups=500)
    yield rolling("window of 250 over 1e6×3, condition 1e5", hard, 250)
    yield rolling("window of 250 over 1e6×1", one, 250)
    yield rolling("window of 250 over 1e6×10", ten, 250)
    yield rolling("window of 20 over 1e6×3", three, 20)
    yield rolling("window of 10,000 over 1e6×3", three, 10_000)
    yield rolling("expanding window over 1e6×3", three, None)
