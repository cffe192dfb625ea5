"""`suora.LinearRegression` in place of scikit-learn's."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import suora
from exact import least_squares
from suora import LinearRegression


def problem(n=50, p=4, targets=()):
    rng = np.random.default_rng(0)
    x = rng.normal(1, 1, (n, p))
    return x, 3 + x @ rng.normal(size=(p, *targets)) + rng.normal(size=(n, *targets))


@parametrize_with_checks([LinearRegression(), LinearRegression(fit_intercept=False, positive=True)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_scikit_learns_check_of_column_names():
    check_dataframe_column_names_consistency("LinearRegression", LinearRegression())


@pytest.mark.parametrize("keywords", [{}, {"fit_intercept": False}, {"positive": True}])
@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize("kind", ["tall", "aliased", "wide"])
def test_attributes_are_scikit_learns(keywords, targets, kind):
    x, y = problem(50, 60 if kind == "wide" else 4, targets)
    if kind == "aliased":
        x = np.column_stack((x, x[:, 0] - 2 * x[:, 1], np.ones(50), np.tile(np.eye(2), (25, 1))))
    weights = np.linspace(0.1, 2, 50)
    ours, peer = (model(**keywords).fit(x, y, weights) for model in (LinearRegression, linear_model.LinearRegression))
    assert ours.predict(x) == pytest.approx(peer.predict(x))
    names = ["n_features_in_", *(["coef_", "intercept_"] if kind == "tall" or "positive" not in keywords else [])]
    for name in names if "positive" in keywords else [*names, "rank_", "singular_"]:
        assert np.shape(getattr(ours, name)) == np.shape(getattr(peer, name))
        assert getattr(ours, name) == pytest.approx(getattr(peer, name), abs=1e-9)
    assert ours.get_params() == peer.get_params()


def test_fit_has_standard_errors_for_each_target():
    x, y = problem(targets=(2,))
    for fit, column in zip(LinearRegression().fit(x, y).fit_, y.T, strict=True):
        truth = least_squares([np.ones(50), *x.T], column)
        assert fit.std_error == pytest.approx(truth.std_error)
        assert fit.score(x, column).sse == pytest.approx(truth.sse)


def test_no_slope_is_lost_to_the_scale_of_another_column():
    x = problem(200, 2)[0] * [1e7, 1]
    assert LinearRegression().fit(x, x @ [3e-7, 2]).coef_ == pytest.approx([3e-7, 2], rel=1e-10)


def test_the_shortest_slopes_leave_terms_in_tiny_units_alone():
    x, y = problem(60, 2)
    indicators = np.tile(np.eye(3), (20, 1))
    model = LinearRegression().fit(np.column_stack((x * [1e-9, 1e9], indicators)), y)
    truth = least_squares([*x.T, *indicators.T], y).coef
    assert model.coef_ == pytest.approx([*truth[:2] / [1e-9, 1e9], *(truth[2:] - truth[2:].mean())], rel=1e-9)


@pytest.mark.filterwarnings("ignore:Only . digits")
@pytest.mark.parametrize("degree", [12, 30])
def test_high_powers_predict_no_worse_than_scikit_learns(degree):
    x = np.linspace(0, 1, 80)[:, None]
    y, powers = np.sin(9 * x[:, 0]) + 0.1 * np.sin(np.arange(80) ** 2), PolynomialFeatures(degree).fit_transform(x)
    assert (
        LinearRegression().fit(powers, y).score(powers, y)
        >= linear_model.LinearRegression().fit(powers, y).score(powers, y) - 1e-4
    )


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_frames_keep_their_names_and_float32_stays_float32(frame, dtype):
    x, y = problem()
    table = frame(dict(zip("abcd", (10 * x).astype(dtype).T, strict=True)))
    ours, peer = LinearRegression().fit(table, y), linear_model.LinearRegression().fit(table, y)
    assert ours.fit_.names == ("Intercept", *ours.feature_names_in_) == ("Intercept", *"abcd")
    assert ours.coef_ == pytest.approx(peer.coef_, rel=1e-4)
    assert (ours.coef_.dtype, ours.predict(table).dtype) == (peer.coef_.dtype, peer.predict(table).dtype)
    assert type(ours.intercept_) is type(peer.intercept_)
    assert not hasattr(ours.fit(x, y), "feature_names_in_")


def test_sparse_input_gives_the_dense_answer():
    x, y = sparse.random_array((500, 40), density=0.05, rng=0), problem(500, targets=(2,))[1]
    peer = linear_model.LinearRegression().fit(x.toarray(), y)
    assert LinearRegression().fit(x, y).coef_ == pytest.approx(peer.coef_, rel=1e-10)


def test_pipeline_search_clone_and_pickle():
    x = np.random.default_rng(0).uniform(-2, 2, (90, 1))
    y = 1 - x[:, 0] ** 3 + 0.01 * np.sin(np.arange(90))
    pipeline = make_pipeline(PolynomialFeatures(), LinearRegression())
    search = GridSearchCV(clone(pipeline), {"polynomialfeatures__degree": [1, 2, 3]}).fit(x, y)
    restored = pickle.loads(pickle.dumps(search.best_estimator_))
    assert restored[-1].coef_ == pytest.approx([0, 0, 0, -1], abs=0.01)
    assert restored[-1].fit_.rank == 4


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_is_found_even_where_its_slope_is_zero(bad):
    x, y = problem()
    model = LinearRegression().fit(np.column_stack((x, np.zeros(50))), y)
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        model.predict(np.column_stack((x, np.full(50, bad))))


def test_without_scikit_learn_the_error_says_how_to_install_it():
    code = "import sys; sys.modules['sklearn'] = None; from suora import LinearRegression"
    assert (
        "pip install '.[sklearn]'"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize("drop", [None, "first"])
def test_many_one_hot_columns_give_the_shortest_slopes_and_their_errors_when_asked(drop):
    rng = np.random.default_rng(0)
    levels, weights = rng.integers(0, (900, 200, 5), (8000, 3)), rng.uniform(1, 2, 8000)
    x, y = OneHotEncoder(drop=drop).fit_transform(levels), np.sin(levels).sum(axis=1) + rng.normal(size=8000)
    peer = linear_model.LinearRegression().fit(x.toarray(), y, weights)
    model = suora.LinearRegression().fit(x[:50], y[:50]).fit(x, y, weights)
    assert "fit_" not in vars(model)
    assert [model.intercept_, *model.coef_] == pytest.approx([peer.intercept_, *peer.coef_], abs=1e-9)
    sse = weights @ (y - peer.predict(x)) ** 2
    x.data[:], y[:] = 0, 0
    loaded = pickle.loads(pickle.dumps(model))
    assert "_whole_fit" not in vars(loaded)
    assert (loaded.fit_.sse, model.fit_.n, model.rank_) == pytest.approx((sse, 8000, peer.rank_))


def test_many_sparse_columns_are_not_iterated_where_that_would_hide_something():
    rng = np.random.default_rng(0)
    x, (a, b, y) = OneHotEncoder().fit_transform(rng.integers(0, 1200, (6000, 1))), rng.normal(size=(3, 6000))
    with pytest.raises(ValueError, match="weight"):
        LinearRegression().fit(x, y, np.zeros(6000))
    with warnings.catch_warnings(action="ignore", category=suora.SuoraWarning):
        model = LinearRegression().fit(sparse.hstack((x, np.column_stack((a, a + 1e-13 * b)))), y + 9 * b)
    assert model.coef_[-1] == pytest.approx(9e13, rel=0.05)


def test_the_rank_can_be_set_as_in_scikit_learn_and_follows_a_new_fit():
    x, y = problem(p=4)
    model = LinearRegression().fit(x, y)
    model.rank_ = 1
    assert (model.rank_, model.fit(x[:, :3], y).rank_) == (1, 3)
