"""Ridge and non-negative slopes."""

from fractions import Fraction
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import Ridge

import suora
from exact import correct_digits, least_squares, rational


def exact_ridge(columns, y, ridge, intercept=True, weights=None):
    """Least squares with one more row for each slope."""
    n, p = len(y), len(columns)
    padded = [[*rational(column), *np.eye(p)[index]] for index, column in enumerate(columns)]
    weights = [*([1] * n if weights is None else weights), *[ridge] * p]
    return least_squares([*[[1] * n + [0] * p] * intercept, *padded], [*y, *[0] * p], weights)


def exact_positive(x, y, ridge=0, intercept=True):
    """The best of all subsets whose slopes are positive."""
    best = None
    for size in range(not intercept, x.shape[1] + 1):
        for free in map(list, combinations(range(x.shape[1]), size)):
            found = exact_ridge(x.T[free], y, ridge, intercept)
            if (found.coef[intercept:] > 0).all() and (best is None or found.sse < best[0].sse):
                best = found, free
    return best or (None, [])


def mixed(seed, n=15, p=4):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) * 10.0 ** rng.integers(-1, 4)
    y = x @ rng.normal(size=p) + rng.normal(size=n)
    return (x + 10.0 ** rng.integers(0, 6, p)) * 10.0 ** rng.integers(-6, 9, p), y


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(200, 6), (300, 60), (12, 40)])
def test_ridge_is_scikit_learns(shape, intercept):
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(2, 1, shape), rng.normal(5, 1, shape[0]), rng.uniform(0.5, 2, shape[0])
    fit = suora.fit(x, y, ridge=3.5, weights=weights, intercept=intercept)
    peer = Ridge(3.5, fit_intercept=intercept, solver="svd").fit(x, y, weights)
    assert fit.coef == pytest.approx([*[peer.intercept_] * intercept, *peer.coef_], rel=1e-9)
    assert fit.predict(x) == pytest.approx(peer.predict(x))
    assert fit.sse == pytest.approx(weights @ (y - peer.predict(x)) ** 2)
    if intercept:
        assert fit.r2 == pytest.approx(peer.score(x, y, weights))
    assert np.isnan([*fit.std_error, *fit.p_value, fit.f_value]).all()
    assert "biased" in " ".join(fit.notes)


@pytest.mark.filterwarnings("ignore:Only . digits")
@given(seed=st.integers(0, 999), power=st.integers(-12, 12), intercept=st.booleans(), is_aliased=st.booleans())
def test_ridge_has_its_digits_whatever_the_units(seed, power, intercept, is_aliased):
    x, y = mixed(seed)
    if is_aliased:
        x[:, 3], power = 2 * x[:, 1], power + int(2 * np.log10(x[:, 1].std()))
    fit, truth = suora.fit(x, y, ridge=10.0**power, intercept=intercept), exact_ridge(x.T, y, 10.0**power, intercept)
    assert not fit.aliased
    assert (3 if is_aliased else 10) <= fit.digits <= correct_digits(fit.coef, truth)
    fitted = np.array([[1] * intercept + rational(row) for row in x]) @ truth.exact_coef
    assert fit.sse == pytest.approx(float(sum((fitted - rational(y)) ** 2)), rel=1e-8)


def test_ridge_acts_on_powers_as_written():
    year = np.arange(1990, 2020)
    y = np.sin(year / 4)
    fit = suora.fit("y ~ poly(year, 3)", {"year": year, "y": y}, ridge=0.01)
    truth = exact_ridge([[Fraction(int(value)) ** power for value in year] for power in (1, 2, 3)], y, 0.01)
    assert fit.coef == pytest.approx(truth.coef, rel=1e-10)


@given(seed=st.integers(0, 999), ridge=st.sampled_from([0, 0, 1.0]), intercept=st.booleans())
def test_positive_is_the_optimum_whatever_the_units(seed, ridge, intercept):
    x, y = mixed(seed)
    fit = suora.fit(x, y, positive=True, ridge=ridge, intercept=intercept)
    truth, free = exact_positive(x, y, ridge, intercept)
    assert np.flatnonzero(fit.coef[intercept:]).tolist() == free
    assert not fit.aliased
    if truth is not None:
        places = [0] * intercept + [index + intercept for index in free]
        assert 10 <= fit.digits <= correct_digits(fit.coef[places], truth)
        if not ridge:
            assert fit.std_error[places] == pytest.approx(truth.std_error, rel=1e-7)
            assert np.isnan(np.delete(fit.std_error, places)).all()
            assert fit.sse == pytest.approx(truth.sse, rel=1e-7)


def test_positive_drops_no_indicator_beforehand():
    groups = np.tile(np.eye(3), (4, 1))
    y = groups @ [1, 4, 20] + np.sin(np.arange(12))
    fit = suora.fit(groups, y, positive=True)
    assert fit.coef[1:].min() >= 0
    assert fit.sse == pytest.approx(least_squares(groups.T, y).sse)
    assert fit.predict(groups[:3]) == pytest.approx(y.reshape(4, 3).mean(axis=0))


def test_positive_with_robust_errors_is_the_fit_of_the_free_terms():
    import statsmodels.api as sm

    rng = np.random.default_rng(3)
    x = rng.normal(size=(80, 3))
    y = x @ [1, -2, 3] + rng.normal(size=80)
    fit, peer = suora.fit(x, y, positive=True, vcov="HC3"), sm.OLS(y, sm.add_constant(x[:, [0, 2]])).fit(cov_type="HC3")
    assert fit.std_error == pytest.approx(np.insert(peer.bse, 2, np.nan), nan_ok=True)
    assert "'x1' at 0" in " ".join(fit.notes)


@given(
    seed=st.integers(0, 999),
    n_rows=st.sampled_from([1, 2, 8, 40]),
    ridge=st.sampled_from([0, 0.7]),
    intercept=st.booleans(),
)
def test_positive_meets_the_conditions_for_an_optimum_among_columns_that_tie(seed, n_rows, ridge, intercept):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(0, 2, (n_rows, 30)), rng.normal(1, 1, n_rows)
    x[:, 1], x[:, 2] = x[:, 0], 1 - x[:, 3]
    fit = suora.fit(x, y, positive=True, ridge=ridge, intercept=intercept)
    slopes = fit.coef[intercept:]
    gradient = x.T @ (y - fit.predict(x)) - ridge * slopes
    assert slopes.min() >= 0
    assert gradient.max() < 1e-10
    assert gradient[slopes > 0] == pytest.approx(0, abs=1e-10)


@pytest.mark.parametrize("keywords", [{"ridge": 2}, {"positive": True}, {"ridge": 2, "positive": True}])
def test_files_streams_sparse_matrices_and_saved_models_agree(keywords, tmp_path):
    rng = np.random.default_rng(5)
    frame = pd.DataFrame({"a": rng.normal(size=50), "b": rng.normal(size=50), "g": rng.choice(list("pqr"), 50)})
    frame["y"] = frame.a - frame.b + 2 * (frame.g == "r") + rng.normal(size=50)
    x = np.column_stack((frame.a, frame.b, frame.g == "q", frame.g == "r"))
    truth, free = exact_ridge(x.T, frame.y, 2), range(4)
    if "positive" in keywords:
        truth, free = exact_positive(x, frame.y, keywords.get("ridge", 0))
    expected = np.zeros(5)
    expected[[0, *np.add(free, 1)]] = truth.coef
    frame.to_csv(tmp_path / "rows.csv", index=False)
    assert suora.fit(sparse.csr_array(x), frame.y, **keywords).coef == pytest.approx(expected)
    for data in (tmp_path / "rows.csv", iter([frame[:20], frame[20:]])):
        fit = suora.fit("y ~ a + b + g", data, **keywords)
        assert fit.coef == pytest.approx(expected)
    fit.save(tmp_path / "model.json")
    loaded = suora.load(tmp_path / "model.json")
    assert loaded.predict(frame) == pytest.approx(expected[0] + x @ expected[1:])
    assert loaded.score(frame).sse == pytest.approx(fit.sse)
    assert str(loaded) == str(fit)


def test_ridge_through_the_origin_misses_a_constant_response():
    fit = suora.fit(np.ones(3), np.full(3, 2.0), intercept=False, ridge=1)
    assert (fit.coef[0], fit.sse) == pytest.approx((1.5, 0.75))


@pytest.mark.parametrize("keywords", [{"ridge": 2}, {"positive": True}])
def test_a_constant_column_and_a_constant_response(keywords):
    x = np.column_stack((np.arange(6.0), np.full(6, 0.1)))
    assert suora.fit(x, [1, 2, 2, 4, 5, 7], **keywords).coef[2] == 0
    fit = suora.fit(x, np.full(6, 0.3), **keywords)
    assert (fit.coef.tolist(), fit.sse) == ([0.3, 0, 0], 0)


@pytest.mark.parametrize("ridge", [1e-6, 1, 1e4])
@pytest.mark.parametrize("spread", [0, 2])
def test_wide_positive_ridge_meets_the_conditions_of_the_optimum(ridge, spread):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 400)) * 10.0 ** rng.uniform(-spread, spread, 400), rng.normal(size=30)
    fit = suora.fit(x, y, ridge=ridge, positive=True)
    slopes, pull = fit.coef[1:], (y - fit.predict(x)) @ x
    assert ridge * slopes == pytest.approx(np.maximum(pull, 0), rel=1e-8, abs=1e-11)
    assert 0 < np.count_nonzero(slopes) < 400
