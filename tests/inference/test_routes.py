"""Inference on the fits of the other routes: the right figure, or none."""

import numpy as np
import pytest
from scipy import sparse

import suora
from designs import close, frame, peer
from suora import SuoraError

pytestmark = pytest.mark.filterwarnings("ignore::suora.SuoraWarning")

DATA = frame()
X, Y = DATA[["a", "b", "w"]].to_numpy(), DATA["y"].to_numpy()
_rng = np.random.default_rng(0)
WITHOUT_ERRORS = {
    "ridge": (X, Y, {"ridge": 5.0}),
    "wide": (_rng.standard_normal((8, 20)), Y[:8], {}),
    "iterative": (sparse.random_array((30_000, 20_000), density=5e-4, rng=0), _rng.standard_normal(30_000), {}),
}


@pytest.mark.parametrize("route", WITHOUT_ERRORS)
def test_a_fit_without_errors_gives_residuals_and_nothing_else(route):
    x, y, keywords = WITHOUT_ERRORS[route]
    fit = suora.fit(x, y, **keywords)
    table = fit.observations(x, y).to_numpy()
    assert table[:, 1] == pytest.approx(y - fit["Intercept"] - x @ fit.coef[1:], abs=1e-9)
    assert np.isnan(table[:, 2:]).all()
    assert {finding.verdict for finding in fit.check(x, y)} == {"undefined"}
    assert "no standard errors" in suora.compare(fit, fit).notes[0]
    for call in (fit.vif, fit.correlation, fit.anova, lambda: fit.test("x0 = 0")):
        with pytest.raises(SuoraError, match="this fit has none"):
            call()
    with pytest.raises(SuoraError, match="not the rows"):
        fit.observations(x, y + 1)


@pytest.mark.parametrize("vcov", ["classical", "HC3"])
def test_terms_held_at_zero_are_as_if_left_out(vcov):
    data = DATA.assign(y=DATA["y"] + DATA["w"] + DATA["town"] / 10)
    fit = suora.fit("y ~ a + b + w + town", data, positive=True, vcov=vcov)
    free = suora.fit("y ~ a + w + town", data, vcov=vcov)
    assert fit["b"] == 0
    assert fit.std_error == close(np.insert(free.std_error, 2, np.nan))
    assert fit.observations(data).to_numpy() == close(free.observations(data))
    assert fit.vif()["vif"].to_numpy() == close(np.insert(free.vif()["vif"], 1, np.nan))
    assert fit.correlation()["a"].to_numpy() == close(np.insert(free.correlation()["a"], 1, np.nan))
    assert fit.anova()["f_value"].to_numpy() == close(np.insert(free.anova()["f_value"], 1, np.nan))
    assert fit.test("a = w").f_value == pytest.approx(free.test("a = w").f_value)
    assert [finding.statistic for finding in fit.check(data)] == close([each.statistic for each in free.check(data)])
    assert "constrained" in suora.compare(suora.fit("y ~ a", data), fit).notes[0]
    with pytest.raises(SuoraError, match="'b' is held at zero"):
        fit.test("b = 0")


@pytest.mark.parametrize("method", ["normal", "qr", "svd", "iterative"])
def test_textbook_methods(method):
    fit, truth = suora.fit(X, Y, method=method, vcov="HC3"), peer("y ~ a + b + w", DATA, cov_type="HC3")
    assert fit.std_error == close(truth.bse)
    assert fit.observations(X, Y)["cooks_distance"].to_numpy() == close(truth.get_influence().cooks_distance[0], 1e-6)
    # A method that has lost its digits still knows its own rows.
    far = X + np.array([1e7, 0, 0])
    assert len(suora.fit(far, Y, method=method).check(far, Y)) == 6


@pytest.mark.parametrize("options", [{"vcov": "HC3"}, {"vcov": "HAC", "lags": 2}, {"cluster": DATA["town"]}], ids=len)
def test_a_sparse_matrix_gives_what_a_dense_one_does(options):
    x = sparse.random_array((300, 30), density=0.05, rng=1)
    given = {"weights": DATA["w"], "counts": DATA["c"]}
    fit, dense = (suora.fit(rows, Y, **given, **options) for rows in (x, x.toarray()))
    assert fit.cov == close(dense.cov)
    assert fit.observations(x, Y, **given).to_numpy() == close(dense.observations(x.toarray(), Y, **given).to_numpy())
    assert str(fit.check(x, Y, **given)) == str(dense.check(x.toarray(), Y, **given))
