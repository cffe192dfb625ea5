"""The lasso, the elastic net and linear constraints: their conditions of optimality, exact arithmetic and peers."""

import warnings
from fractions import Fraction
from itertools import combinations
from operator import mul

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import ElasticNet, Ridge

import exact
import sources
import suora
from suora import SuoraError


def problem(seed, n=40, p=6):
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) + rng.uniform(-9, 9, p)) * 10 ** rng.uniform(-1, 1, p)
    return x, x[:, :3] @ (rng.normal(size=3) / x[:, :3].std(axis=0)) + rng.normal(size=n), rng.uniform(0.2, 3, n)


def assert_optimal(fit, x, y, w, lasso, ridge=0.0, standardize=False, positive=False, intercept=True):
    slopes = fit.coef[intercept:]
    scales = np.sqrt(np.cov(x.T, aweights=w, bias=True).diagonal()) if standardize else np.ones(x.shape[1])
    residuals = y - x @ slopes - intercept * fit.coef[0]
    gradient, limit = (w * residuals) @ x - ridge * scales**2 * slopes, w.sum() * lasso * scales
    slack = 1e-9 * np.linalg.norm(x, axis=0) * np.linalg.norm(y)
    assert (np.abs(gradient - limit * np.sign(slopes)) <= slack)[slopes != 0].all()
    assert ((gradient if positive else np.abs(gradient)) <= limit + slack)[slopes == 0].all()
    assert not positive or slopes.min() >= 0
    assert not intercept or abs(w @ residuals) < 1e-9 * np.linalg.norm(y)
    assert fit.sse == pytest.approx(w @ residuals**2, rel=1e-7)
    assert fit.digits >= 10


@given(
    st.integers(0, 9999),
    st.sampled_from([(40, 6), (12, 30), (30, 30)]),
    st.sampled_from([1.0, 0.1, 0.003]),
    st.sampled_from([0.0, 2.0]),
    st.tuples(*[st.booleans()] * 5),
)
def test_the_conditions_of_optimality_hold(seed, shape, lasso, ridge, flags):
    (x, y, w), (standardize, positive, intercept, is_collinear, is_sparse) = problem(seed, *shape), flags
    if is_collinear:
        x[:, 3], x[:, 4] = x[:, 0], x[:, 1] - 2 * x[:, 2]
    keywords = {
        "lasso": lasso,
        "ridge": ridge,
        "standardize": standardize,
        "positive": positive,
        "intercept": intercept,
    }
    assert_optimal(suora.fit(sparse.csr_array(x) if is_sparse else x, y, weights=w, **keywords), x, y, w, **keywords)


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("seed", range(5))
def test_the_digits_of_a_lasso_hold(seed, offset):
    x, y, _ = problem(seed)
    fit = suora.fit(x := x + offset, y, lasso=0.05)
    active = np.flatnonzero(fit.coef[1:])
    plain = exact.least_squares([[1] * 40, *x.T[active]], y)
    pulls = [0, *(40 * Fraction(0.05) * int(sign) for sign in np.sign(fit.coef[1 + active]))]
    expected = np.array(
        [float(own - sum(map(mul, row, pulls))) for own, row in zip(plain.exact_coef, plain.inverse, strict=True)]
    )
    assert (
        np.abs(fit.coef[[0, *(1 + active)]] - expected)
        <= 1.5 * 10**-fit.digits * np.maximum(np.abs(expected), plain.std_error)
    ).all()
    assert fit.df_residual == 40 - 1 - len(active)


@pytest.mark.parametrize("source", sources.ROUTES)
def test_every_source_gives_scikit_learns_elastic_net(source, tmp_path):
    x, y, _ = problem(1, p=3)
    kind = np.array(list("abcd") * 10)
    table = {"a": x[:, 0].tolist(), "b": x[:, 1].tolist(), "kind": kind.tolist(), "y": y.tolist()}
    fit = sources.fit_table(source, "y ~ a + b + a^2 + kind", table, tmp_path, lasso=0.02, ridge=0.8)
    columns = np.column_stack((x[:, :2], x[:, 0] ** 2, kind[:, None] == ["b", "c", "d"]))
    peer = ElasticNet(0.04, l1_ratio=0.5, tol=1e-14, max_iter=10**6).fit(columns, y)
    assert fit.coef == pytest.approx([peer.intercept_, *peer.coef_], rel=1e-7, abs=0)


@pytest.mark.parametrize("shape", [(40, 6), (12, 30)])
def test_a_standardised_ridge(shape):
    x, y, _ = problem(2, *shape)
    assert suora.fit(x, y, ridge=3, standardize=True).coef[1:] == pytest.approx(
        Ridge(3).fit(x / x.std(axis=0), y).coef_ / x.std(axis=0)
    )


def test_the_lasso_of_a_sparse_matrix_too_wide_for_moments():
    rng = np.random.default_rng(0)
    x = sparse.random_array((7000, 6000), density=0.002, rng=rng, format="csr")
    y = x[:, :20] @ np.full(20, 9.0) + rng.normal(size=7000)
    peer = ElasticNet(0.001, l1_ratio=1, tol=1e-13, max_iter=10**5).fit(x, y)
    assert suora.fit(x, y, lasso=0.001).coef[1:] == pytest.approx(peer.coef_, abs=1e-8)


def by_enumeration(a, y, matrix, bounds, n_equations):
    """The best of the feasible fits with each set of constraints as equations."""
    fits, rows = [], range(n_equations, len(bounds))
    for chosen in (list(each) for size in range(len(rows) + 1) for each in combinations(rows, size)):
        own = matrix[[*range(n_equations), *chosen]]
        if not len(own) or np.linalg.matrix_rank(own) == len(own):
            system = np.block([[a.T @ a, own.T], [own, np.zeros((len(own),) * 2)]])
            coef = np.linalg.solve(system, np.append(a.T @ y, bounds[[*range(n_equations), *chosen]]))[: a.shape[1]]
            fits += [coef] * bool((matrix @ coef >= bounds - 1e-9).all())
    return min(fits, key=lambda coef: np.sum((y - a @ coef) ** 2), default=None)


@given(st.integers(0, 9999), st.integers(0, 1), st.integers(1, 5))
def test_constraints_give_the_best_feasible_fit(seed, n_equations, size):
    (x, y, _), rng = problem(seed, p=3), np.random.default_rng(seed)
    matrix, bounds = rng.integers(-2, 3, (size, 4)) * (rng.random((size, 4)) < 0.6), rng.integers(-3, 4, size)
    matrix[~matrix.any(axis=1), 1] = 1
    sums = (
        " + ".join(f"{weight} * {name}" for weight, name in zip(row, ["Intercept", "x0", "x1", "x2"], strict=True))
        for row in matrix
    )
    texts = [f"{left} {'=' if row < n_equations else '>='} {bounds[row]}" for row, left in enumerate(sums)]
    expected = by_enumeration(np.column_stack((np.ones(40), x)), y, matrix * 1.0, bounds * 1.0, n_equations)
    if expected is None:
        with pytest.raises(SuoraError, match="contradict"):
            suora.fit(x, y, constraints=texts)
    else:
        assert suora.fit(x, y, constraints=texts).coef == pytest.approx(expected, rel=1e-7, abs=1e-9)


@pytest.mark.parametrize("keywords", [{}, {"vcov": "HC3"}, {"cluster": "g"}])
def test_errors_are_those_of_the_substituted_model(keywords, tmp_path):
    x, y, _ = problem(3, p=4)
    table = dict(zip("abcd", x.T, strict=True)) | {"y": y, "g": np.arange(40) % 9}
    fit = suora.fit("y ~ a + b + c + d", table, constraints="a + b = 1, 50 <= c <= 60, d <= 1000", **keywords)
    same = suora.fit("y ~ I(b - a) + d + offset(a + 50 * c)", table, **keywords)
    fit.save(tmp_path / "model.json")
    for each in fit, suora.load(tmp_path / "model.json"):
        assert (each["c"], each["a"] + each["b"], each.df_residual) == (50, pytest.approx(1), 37)
        assert each.std_error == pytest.approx([*same.std_error[[0, 1, 1]], np.nan, same.std_error[2]], nan_ok=True)
        assert each.test("a = 0").f_value == pytest.approx(same.test("I(b-a) = 1").f_value)
        assert each.predict_interval(table).to_numpy() == pytest.approx(same.predict_interval(table).to_numpy())
        assert each.observations(table).to_numpy() == pytest.approx(same.observations(table).to_numpy())
        assert each.with_vcov(table)["c"] == 50
    assert "'a + b = 1', '50 <= c <= 60'" in fit.notes[-1]
    with pytest.raises(SuoraError, match="already decide"):
        fit.test("a + b = 2")


def test_a_constraint_identifies_aliased_dummies():
    groups, y = np.arange(12) % 3, np.arange(12.0) ** 2
    means = np.array([y[groups == each].mean() for each in range(3)])
    fit = suora.fit(np.eye(3)[groups], y, constraints="x0 + x1 + x2 = 0")
    assert fit.coef == pytest.approx([means.mean(), *(means - means.mean())])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("shape", [(40, 6), (8, 12)])
def test_a_lasso_whose_slopes_add_up_to_zero(seed, shape):
    """One multiplier must then make every slope's condition of optimality hold."""
    (x, y, _), (n, p) = problem(seed, *shape), shape
    with warnings.catch_warnings(action="error"):
        fit = suora.fit(x, y, lasso=0.05, constraints=" + ".join(f"x{j}" for j in range(p)) + " = 0")
    slopes, gradient = fit.coef[1:], (y - fit.predict(x)) @ x
    gradient -= np.mean((gradient - n * 0.05 * np.sign(slopes))[slopes != 0])
    assert slopes.sum() == pytest.approx(0, abs=1e-12)
    assert gradient[slopes != 0] == pytest.approx(n * 0.05 * np.sign(slopes[slopes != 0]), rel=1e-7)
    assert np.abs(gradient).max() <= n * 0.05 * (1 + 1e-7)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (
            {"constraints": "x2 >= 0, x0 + x1 = 1, x0 >= 1, x1 >= 1"},
            r"constraints 'x0 \+ x1 = 1', 'x0 >= 1', 'x1 >= 1' contradict",
        ),
        ({"constraints": "x0 <= -1", "positive": True}, "with positive=True"),
        ({"constraints": "x0 > 1"}, "strict"),
        ({"constraints": "x0 * x1 = 1"}, "not linear"),
        ({"constraints": "x9 = 1"}, "no term 'x9'"),
        ({"constraints": "1 = 1"}, "says nothing"),
        ({"lasso": -1}, "0 or more"),
        ({"lasso": 1, "vcov": "HC1"}, "no standard errors"),
        ({"lasso": 1, "method": "qr"}, "takes no lasso"),
    ],
)
def test_bad_input_is_named(keywords, message):
    with pytest.raises(SuoraError, match=message):
        suora.fit(*problem(0)[:2], **keywords)


@pytest.mark.parametrize("lasso", [0, 1e-4])
@pytest.mark.parametrize("seed", range(6))
def test_a_refined_penalised_fit_has_the_digits_that_it_claims(seed, lasso):
    """Too large for extended precision from the start, and too collinear for plain moments alone."""
    rng, (n, p) = np.random.default_rng(seed), (5000, 6)
    x = rng.normal(size=(n, 1)) + 10.0 ** -(seed / 2) * rng.normal(size=(n, p)) + 50
    y = x @ rng.normal(size=p) + rng.normal(size=n)
    fit = suora.fit(x, y, ridge=0.25, lasso=lasso)
    active = np.flatnonzero(fit.coef[1:])
    # A further row for each slope, of 0.5 in its column, adds the ridge and the lasso's pull.
    rows = np.vstack((np.column_stack((np.ones(n), x[:, active])), 0.5 * np.eye(len(active) + 1)[1:]))
    pulls = -2 * n * lasso * np.sign(fit.coef[1:][active])
    truth = exact.least_squares(list(rows.T), np.append(y, pulls))
    errors = np.abs(fit.coef[np.append(0, active + 1)] - np.array(truth.coef, dtype=float))
    assert fit.digits >= 10
    assert (errors <= 10**-fit.digits * np.maximum(np.abs(np.array(truth.coef, dtype=float)), truth.std_error)).all()


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("lasso", [0.3, 0.003])
def test_a_lasso_of_many_terms_is_optimal(lasso, is_sparse):
    x, y, w = problem(0, 900, 520)
    assert_optimal(suora.fit(sparse.csr_array(x) if is_sparse else x, y, weights=w, lasso=lasso), x, y, w, lasso)


@pytest.mark.parametrize("seed", range(20))
def test_of_two_columns_that_repeat_each_other_the_lasso_takes_the_first(seed):
    x, y, _ = problem(seed, 77, 3)
    is_high = 1.0 * (y > np.quantile(y, 0.3))
    fit = suora.fit(np.column_stack((is_high, 1 - is_high, x)), y + 3 * is_high, lasso=0.05)
    assert fit.coef[1] > 0 == fit.coef[2]
