"""The penalised estimators, against scikit-learn's own at a tight tolerance."""

import numpy as np
import pytest
import sklearn
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

import suora

NAMES = ["Ridge", "RidgeCV", "Lasso", "LassoCV", "ElasticNet", "ElasticNetCV"]
CASES = [
    ("Ridge", {"alpha": 3}),
    ("Ridge", {"alpha": 3, "fit_intercept": False}),
    ("Lasso", {"alpha": 0.05}),
    ("Lasso", {"alpha": 0.05, "positive": True, "fit_intercept": False}),
    ("ElasticNet", {"alpha": 0.1, "l1_ratio": 0.3}),
    ("RidgeCV", {"alphas": [0.1, 3, 20, 300], "store_cv_results": True}),
    ("RidgeCV", {"alphas": [0.1, 3, 20, 300], "fit_intercept": False}),
    ("RidgeCV", {"alphas": [0.1, 3, 20, 300], "cv": 4}),
    ("RidgeCV", {"alphas": [0.1, 3, 20, 300], "scoring": "neg_mean_absolute_error"}),
    ("LassoCV", {"eps": 0.02}),
    ("LassoCV", {"eps": 0.02, "positive": True, "cv": KFold(3, shuffle=True, random_state=0)}),
    ("LassoCV", {"alphas": [0.03, 1, 0.2], "cv": ShuffleSplit(4, test_size=0.3, random_state=0)}),
    ("ElasticNetCV", {"eps": 0.02, "l1_ratio": [0.3, 1], "cv": TimeSeriesSplit(2)}),
]
ATTRIBUTES = ["coef_", "intercept_", "alpha_", "alphas_", "l1_ratio_", "mse_path_", "best_score_", "cv_results_"]


@pytest.mark.filterwarnings("ignore::suora.SuoraWarning")
@parametrize_with_checks([getattr(suora, name)() for name in NAMES])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def assert_same(name, parameters, x, y, weights=None):
    tight = {} if "Ridge" in name else {"tol": 1e-13, "max_iter": 10**6}
    peer = getattr(linear_model, name)(**parameters, **tight).fit(x.toarray() if sparse.issparse(x) else x, y, weights)
    ours = getattr(suora, name)(**parameters).fit(x, y, weights)
    for attribute in (each for each in ATTRIBUTES if hasattr(peer, each)):
        np.testing.assert_allclose(
            getattr(ours, attribute), getattr(peer, attribute), 1e-6, 1e-9, err_msg=attribute, strict=True
        )
    np.testing.assert_allclose(ours.predict(x), peer.predict(x), 1e-6, 1e-9, strict=True)


@pytest.mark.parametrize("kind", ["plain", "weighted", "sparse", "wide"])
@pytest.mark.parametrize(("name", "parameters"), CASES)
def test_answers_are_scikit_learns(name, parameters, kind):
    if name == "LassoCV" and "positive" in parameters and sklearn.__version__.startswith("1.6."):
        pytest.skip("the penalties of scikit-learn 1.6 start from the largest gradient of either sign")
    rng = np.random.default_rng(0)
    x = rng.normal(size=(24, 40) if kind == "wide" else (60, 6)) + 1
    y, weights = x[:, 0] - x[:, 1] + rng.normal(size=len(x)), rng.uniform(0.3, 3, len(x))
    assert_same(
        name, parameters, sparse.csr_array(x) if kind == "sparse" else x, y, weights if kind == "weighted" else None
    )


@pytest.mark.parametrize("n_targets", [1, 3])
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("Ridge", {}),
        ("Lasso", {"alpha": 0.1}),
        ("RidgeCV", {"cv": 3}),
        ("RidgeCV", {"alpha_per_target": True, "store_cv_results": True}),
    ],
)
def test_several_targets(name, parameters, n_targets):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 4))
    assert_same(name, parameters, x, x[:, :n_targets] * [9, 1, 0.1][:n_targets] + rng.normal(size=(50, n_targets)))
