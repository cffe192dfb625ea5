"""Robust errors and diagnostics, the fit included, beside statsmodels and pyfixest."""

import numpy as np
import pyfixest
import statsmodels.api as sm
from statsmodels.stats.diagnostic import het_breuschpagan, linear_reset
from statsmodels.stats.outliers_influence import variance_inflation_factor

import suora
from benchmarks.data import frame, realistic
from benchmarks.harness import Race


def races():
    x, y = realistic(1_000_000, 10)
    with_ones = sm.add_constant(x)
    groups = np.random.default_rng(1).integers(5000, size=len(y))

    def peer(**keywords):
        return sm.OLS(y, with_ones).fit(**keywords)

    def peer_checks():
        fit = peer()
        return linear_reset(fit), het_breuschpagan(fit.resid, with_ones), fit.get_influence().cooks_distance

    yield Race(
        "HC3, 1e6×10",
        lambda: suora.fit(x, y, vcov="HC3").std_error,
        {"statsmodels": lambda: peer(cov_type="HC3").bse},
        target=12,
    )
    yield Race(
        "5,000 clusters, 1e6×10",
        lambda: suora.fit(x, y, cluster=groups).std_error,
        {"statsmodels": lambda: peer(cov_type="cluster", cov_kwds={"groups": groups}).bse},
        target=8,
    )
    yield Race(
        "Newey-West with 20 lags, 1e6×10",
        lambda: suora.fit(x, y, vcov="HAC", lags=20).std_error,
        {"statsmodels": lambda: peer(cov_type="HAC", cov_kwds={"maxlags": 20}).bse},
    )
    yield Race(
        "observations, 1e6×10",
        lambda: suora.fit(x, y).observations(x, y),
        {"statsmodels (Cook's distance)": lambda: peer().get_influence().cooks_distance},
        target=6,
    )
    yield Race(
        "all VIFs, 1e6×10",
        lambda: suora.fit(x, y).vif(),
        {"statsmodels": lambda: [variance_inflation_factor(with_ones, column) for column in range(1, 11)]},
        target=100,
    )
    yield Race("check, 1e6×10", lambda: suora.fit(x, y).check(x, y), {"statsmodels": peer_checks})

    data, formula = frame(1_000_000, 10)
    data["firm"] = groups
    yield Race(
        "formula clustered by firm, 1e6×10",
        lambda: suora.fit(formula, data, cluster="firm").std_error,
        {"pyfixest": lambda: pyfixest.feols(formula, data, vcov={"CRV1": "firm"}).se()},
    )
