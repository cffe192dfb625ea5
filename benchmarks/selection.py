"""Cross-validated penalties beside scikit-learn and celer, and the cost of folds and of best subsets."""

from functools import partial

import celer
import numpy as np
from sklearn import linear_model
from sklearn.model_selection import KFold

import suora
from benchmarks.harness import Race


def sparse_truth(n, p):
    """Mildly correlated features, of which a tenth, and at least five, matter."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1))
    slopes = rng.standard_normal(max(min(p, n) // 10, 5))
    return x, x[:, : len(slopes)] @ slopes + 2 * rng.standard_normal(n)


def celer_paths(x, y):
    """celer's LassoCV does not run beside scikit-learn 1.9, so this is its path on each training set."""
    alphas = np.abs((y - y.mean()) @ x).max() / len(y) * np.geomspace(1, 1e-3, 100)
    for train, _ in KFold(5).split(x):
        own, target = np.asfortranarray(x[train] - x[train].mean(axis=0)), y[train] - y[train].mean()
        celer.celer_path(own, target, "lasso", alphas=alphas, tol=1e-4, prune=1)


def races():
    for n, p, target in (10**6, 20, 30), (10**5, 200, 10), (10**4, 500, 3), (500, 20, 1.5), (200, 5000, 2):
        x, y = sparse_truth(n, p)
        yield Race(
            f"LassoCV(cv=5), {n:,}×{p:,}",
            lambda x=x, y=y: suora.LassoCV(cv=5).fit(x, y),
            {"scikit-learn": lambda x=x, y=y: linear_model.LassoCV(cv=5).fit(x, y)},
            target,
            {"celer": lambda x=x, y=y: celer_paths(x, y)} if n * p <= 5 * 10**6 else {},
        )
    (x, y), alphas = sparse_truth(10**6, 20), np.geomspace(1e-2, 1e5, 50)
    yield Race(
        "RidgeCV, 50 penalties, 1,000,000×20",
        lambda: suora.RidgeCV(alphas).fit(x, y),
        {"scikit-learn": lambda: linear_model.RidgeCV(alphas).fit(x, y)},
        10,
    )
    for n, p in (150, 7), (40_000, 33), (3000, 2000):
        rows = sparse_truth(n, p)
        for name in "Ridge", "Lasso":
            ours, peer = (partial(getattr(module, name)(0.1).fit, *rows) for module in (suora, linear_model))
            yield Race(f"{name}(0.1), {n:,}×{p:,}", ours, {"scikit-learn": peer})
    plain = {"the plain fit": lambda: suora.fit(x, y).std_error}
    yield Race("cross_validate, 10 folds, 1,000,000×20", lambda: suora.cross_validate(x, y), plain, 0.25)
    yield Race("select by lasso, 10 folds, 1,000,000×20", lambda: suora.select(x, y), plain, 0.1)
    yield Race("select among all subsets, 10 folds, 1,000,000×20", lambda: suora.select(x, y, "subsets"), plain, 0.003)
