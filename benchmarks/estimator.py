"""`suora.LinearRegression` beside scikit-learn's."""

import numpy as np
from scipy import sparse
from sklearn import linear_model
from sklearn.preprocessing import OneHotEncoder

import suora
from benchmarks import data
from benchmarks.harness import Race


def fitting(work, x, y, target, **keywords):
    peer = {"scikit-learn": lambda: linear_model.LinearRegression(**keywords).fit(x, y)}
    return Race(f"estimator, {work}", lambda: suora.LinearRegression(**keywords).fit(x, y), peer, target)


def races():
    x, y = data.realistic(10**6, 10)
    yield fitting("1e6×10", x, y, 10)
    ours, peer = suora.LinearRegression().fit(x, y), linear_model.LinearRegression().fit(x, y)
    yield Race("estimator, predict 1e6×10", lambda: ours.predict(x), {"scikit-learn": lambda: peer.predict(x)}, 1)
    yield fitting("1e4×1000", *data.realistic(10**4, 1000), 3)
    yield fitting("positive 1e6×20", *data.realistic(10**6, 20), 10, positive=True)
    yield fitting("wide 500×10,000", *data.realistic(500, 10**4), 3)

    rng = np.random.default_rng(0)
    filled = sparse.random_array((200_000, 1000), density=0.005, format="csr", rng=rng)
    response = filled @ rng.standard_normal(1000) + 0.1 * rng.standard_normal(200_000)
    yield fitting("sparse 2e5×1000, 0.5% filled", filled, response, 0.5)
    levels = rng.integers(0, (2000, 1000, 50), (200_000, 3))
    response = np.sin(levels).sum(axis=1) + rng.standard_normal(200_000)
    for name, drop in ("every level", None), ("without the first", "first"):
        yield fitting(f"one-hot 2e5×3050, {name}", OneHotEncoder(drop=drop).fit_transform(levels), response, 0.5)
