"""More terms than rows, and sparse matrices."""

import tracemalloc
import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import suora
from exact import correct_digits, least_squares, rational


def wide_fit(*arguments, **keywords):
    with pytest.warns(suora.SuoraWarning, match="minimum-norm"):
        return suora.fit(*arguments, **keywords)


def by_pseudoinverse(x, y, weights=None):
    root = np.sqrt(np.ones(len(y)) if weights is None else weights)
    means, mean = np.average(x, axis=0, weights=weights), np.average(y, weights=weights)
    slopes = np.linalg.pinv((x - means) * root[:, None], rtol=1e-11) @ ((y - mean) * root)
    return np.append(mean - means @ slopes, slopes)


def exact_shortest(x, y):
    """Differences from the first row take the intercept out. The slopes are a combination of those differences."""
    x, y = np.array([rational(row) for row in x]), np.array(rational(y))
    rows = x[1:] - x[0]
    slopes = np.array(least_squares(list(rows @ rows.T), y[1:] - y[0]).exact_coef, dtype=Fraction) @ rows
    return np.array([y[0] - x[0] @ slopes, *slopes], dtype=float)


def wide(n=12, p=30, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(3, 1, (n, p)), rng.normal(size=n)


@pytest.mark.parametrize("method", ["auto", "qr", "svd", "iterative"])
@pytest.mark.parametrize("storage", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_more_terms_than_rows_gives_the_shortest_slopes(method, storage, tmp_path):
    x, y = wide()
    fit = wide_fit(storage(x), y, method=method)
    assert fit.coef == pytest.approx(exact_shortest(x, y), rel=1e-10)
    assert (fit.rank, fit.sse, fit.r2, fit.aliased, len(fit.notes)) == (12, 0, 1, {}, 1)
    assert np.isnan(fit.std_error).all()
    fit.save(tmp_path / "model.json")
    loaded, new = suora.load(tmp_path / "model.json"), wide(seed=1)[0]
    assert loaded.predict(storage(new)) == pytest.approx(fit.coef[0] + new @ fit.coef[1:])
    assert "minimum-norm" in str(loaded)


@pytest.mark.parametrize("method", ["auto", "qr", "svd", "iterative"])
def test_wide_gives_a_constant_column_no_slope_and_loses_no_digits_to_it(method):
    x, y = wide()
    x[:, 0] = 0.1
    assert wide_fit(x, y, method=method).coef == pytest.approx(exact_shortest(x, y), rel=1e-10, abs=0)


def test_wide_through_the_origin():
    x, y = wide()
    assert wide_fit(x, y, intercept=False).coef == pytest.approx(np.linalg.pinv(x) @ y)


@pytest.mark.parametrize("once", [False, True])
def test_wide_formula(once):
    x, y = wide(6, 7)
    frame = pd.DataFrame(x, columns=list("abcdefh")).assign(y=y, g=list("ppqqrr"))
    fit = wide_fit("y ~ . + a^2", iter([frame[:2], frame[2:]]) if once else frame)
    columns = np.column_stack((x, frame.g == "q", frame.g == "r", x[:, 0] ** 2))
    assert fit.coef == pytest.approx(by_pseudoinverse(columns, y), rel=1e-9)
    assert fit.predict(frame.assign(b=0.0)) == pytest.approx(y - fit["b"] * frame.b.to_numpy())
    assert (fit.aliased, len(fit.notes)) == ({}, 1)


@pytest.mark.parametrize("kind", ["repeated rows", "low rank", "constant columns", "zero weights"])
def test_wide_data_of_lower_rank(kind):
    (x, y), weights = wide(), np.linspace(0.5, 2, 12)
    if kind == "repeated rows":
        x[[5, 7]], rank = x[0], 10
    elif kind == "low rank":
        x, rank = x[:, :3] @ wide(3, 30, 1)[0], 4
    elif kind == "constant columns":
        x[:, 5:], rank = 0.1, 6
    else:
        (x, y), rank = wide(12, 8), 7
        weights[:5] = 0
    fit, expected = wide_fit(x, y, weights=weights), by_pseudoinverse(x, y, weights)
    assert fit.coef == pytest.approx(expected, rel=1e-9, abs=1e-13)
    assert fit.sse == pytest.approx(weights @ (y - expected[0] - x @ expected[1:]) ** 2)
    assert (fit.rank, len(fit.notes)) == (rank, 1 + (kind == "zero weights"))


@given(seed=st.integers(0, 999), spread=st.sampled_from([0, 2, 7]), closeness=st.sampled_from([0, 3, 6, 9]))
def test_wide_digits_are_honest(seed, spread, closeness):
    (x, y), rng = wide(5, 7, seed), np.random.default_rng(seed)
    x[1] = x[0] + x[1] * 10.0**-closeness
    x *= 10.0 ** rng.uniform(-spread, spread, 7)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", suora.SuoraWarning)
        fit = suora.fit(x, y)
    truth = exact_shortest(x, y)
    norms = np.linalg.norm(x - x.mean(axis=0), axis=0)
    faint = 0.01 * np.append(y.std(), np.linalg.norm(truth[1:] * norms) / norms / 7**0.5)
    assert np.max(np.abs(fit.coef - truth) / np.maximum(np.abs(truth), faint)) <= 10.0**-fit.digits
    assert fit.digits >= 10 - closeness


def test_one_row():
    assert wide_fit([[1.0, 2.0]], [3.0]).coef.tolist() == [3, 0, 0]


def test_the_normal_equation_refuses_more_terms_than_rows():
    with pytest.raises(suora.SuoraError, match=r"singular.*more terms"):
        suora.fit(*wide(), method="normal")


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(5, 40), (500, 40)])
def test_nan_is_named(storage, shape):
    x = sparse.random_array(shape, density=0.03, rng=0).toarray()
    x[3, 7] = np.nan
    with pytest.raises(suora.SuoraError, match=r"x7.*NaN at row 3"):
        suora.fit(storage(x), np.arange(shape[0]))


def scattered(n, p, density, seed=0):
    rng = np.random.default_rng(seed)
    x = sparse.random_array((n, p), density=density, format="csr", rng=rng)
    return x, 5 + x @ rng.normal(size=p) + 0.1 * rng.normal(size=n)


@pytest.mark.parametrize("storage", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.lil_matrix])
@pytest.mark.parametrize("vcov", ["classical", "HC3"])
@pytest.mark.parametrize("intercept", [True, False])
def test_sparse_agrees_with_statsmodels(storage, vcov, intercept):
    x, y = scattered(900, 40, 0.03)
    weights = np.random.default_rng(0).uniform(0.5, 2, 900) * (np.arange(900) > 9)
    fit = suora.fit(storage(x), y, weights=weights, vcov=vcov, intercept=intercept)
    dense = sm.add_constant(x.toarray()) if intercept else x.toarray()
    peer = sm.WLS(y[10:], dense[10:], weights[10:]).fit(cov_type="nonrobust" if vcov == "classical" else vcov)
    assert fit.coef == pytest.approx(peer.params, rel=1e-10)
    assert fit.std_error == pytest.approx(peer.bse, rel=1e-8)
    assert fit.predict(storage(x)) == pytest.approx(dense @ peer.params)
    assert fit.score(storage(x), y).sse == pytest.approx(np.sum((y - dense @ peer.params) ** 2))
    assert fit.predict_interval(x, "confidence")["fitted"].to_numpy() == pytest.approx(dense @ peer.params)


@pytest.mark.parametrize("scale", [1, 1e-170, 1e170])
def test_sparse_keeps_its_digits_beside_a_large_offset_and_in_extreme_units(scale):
    x, y = scattered(300, 26, 0.04)
    x = x.toarray()
    x[:, 3] = 1.7e9 + np.arange(300) / 7
    x[:, 5] *= scale
    fit = suora.fit(sparse.csr_array(x), y)
    assert 10 <= fit.digits <= correct_digits(fit.coef, least_squares([np.ones(300), *x.T], y))


def test_sparse_indicators_are_aliased_and_the_input_is_unchanged():
    codes = np.arange(600) % 30
    y = codes + np.sin(np.arange(600))
    # Each entry is stored as two halves.
    x = sparse.csr_array((np.full(1200, 0.5), np.repeat(codes, 2), 2 * np.arange(601)), shape=(600, 30))
    with pytest.warns(suora.SuoraWarning, match="x29 is aliased"):
        fit = suora.fit(x, y)
    assert fit.predict(x[:30]) == pytest.approx(y.reshape(20, 30).mean(axis=0))
    assert x.nnz == 1200


@pytest.mark.parametrize("ridge", [0, 0.5])
def test_very_many_sparse_terms_go_iterative_and_stay_sparse(ridge):
    x, y = scattered(40_000, 6000, 0.001)
    x = sparse.hstack((x, (1e9 + np.arange(40_000.0))[:, None], sparse.csr_array((40_000, 1))), format="csr")
    tracemalloc.start()
    fit = suora.fit(x, y, ridge=ridge)
    residuals = y - fit.predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6
    assert x[:, :6000].T @ residuals == pytest.approx(ridge * fit.coef[1:6001], abs=1e-10)
    assert (fit.method, fit.coef[-1]) == ("iterative", 0)
    assert fit.sse == pytest.approx(residuals @ residuals)
    assert fit.digits >= 10
    assert np.isnan(fit.std_error).all()
    assert "no standard errors" in fit.notes[0]
    with pytest.raises(suora.SuoraError, match='method="auto"'):
        suora.fit(x, y, method="qr")


def test_very_many_indicators_give_the_shortest_slopes():
    codes = np.arange(18_000) % 6000
    y = np.sin(np.arange(18_000))
    with pytest.warns(suora.SuoraWarning, match="shortest"):
        fit = suora.fit(sparse.csr_array((np.ones(18_000), codes, np.arange(18_001))), y)
    assert fit.coef == pytest.approx([y.mean(), *(y.reshape(3, 6000).mean(axis=0) - y.mean())], abs=1e-12)


def test_wide_sparse_stays_sparse():
    x, y = scattered(150, 30_000, 0.001)
    fit = wide_fit(x, y)
    assert fit.coef == pytest.approx(by_pseudoinverse(x.toarray(), y), abs=1e-11)
    assert (fit.method, fit.sse) == ("iterative", 0)


@pytest.mark.parametrize("closeness", [3, 6, 9])
@pytest.mark.parametrize("weighted", [False, True])
def test_sparse_keeps_its_digits_on_nearly_collinear_columns(closeness, weighted):
    x, y = scattered(300, 26, 0.04)
    x, weights = x.toarray(), np.linspace(0.1, 3, 300) if weighted else None
    x[:, 1] = x[:, 0] + x[:, 1] * 10.0**-closeness
    x[:, 3] = 0.3 + np.sin(np.arange(300))
    fit = suora.fit(sparse.csr_array(x), y, weights=weights)
    assert 10 <= fit.digits <= correct_digits(fit.coef, least_squares([np.ones(300), *x.T], y, weights))


@pytest.mark.parametrize("weighted", [False, True])
def test_sparse_refinement_stays_sparse_and_keeps_its_digits(weighted, monkeypatch):
    x, y = scattered(2000, 26, 0.04)
    x, weights = x.toarray(), np.linspace(0.1, 3, 2000) if weighted else None
    x[:, 1] = x[:, 0] + x[:, 1] * 1e-3
    to_dense = sparse.csr_array.toarray

    def of_few_rows(matrix):
        assert matrix.shape[0] < 500
        return to_dense(matrix)

    monkeypatch.setattr(sparse.csr_array, "toarray", of_few_rows)
    fit = suora.fit(sparse.csr_array(x), y, weights=weights)
    assert fit.method == "cholesky"
    assert 11 <= fit.digits <= correct_digits(fit.coef, least_squares([np.ones(2000), *x.T], y, weights))


@pytest.mark.parametrize("n_sparse", [0, 40])
def test_sparse_through_the_origin_keeps_its_digits_beside_large_offsets(n_sparse):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(150, 3))
    x = np.hstack((a[:, :1] + 1e-5 * a + 1e7, np.eye(150, n_sparse)))
    y = x[:, :3] @ [1, 2, 3] + 1e-3 * rng.normal(size=150)
    fit = suora.fit(sparse.csr_array(x), y, intercept=False)
    assert 10 <= fit.digits <= correct_digits(fit.coef, least_squares(list(x.T), y))


@pytest.mark.parametrize("method", ["auto", "qr", "iterative"])
@pytest.mark.parametrize("shape", [(400, 60), (30, 60)])
@pytest.mark.filterwarnings("ignore:There are more terms")
def test_sparse_through_the_origin_with_a_filled_column(shape, method):
    x, y = scattered(*shape, 0.06)
    x = np.column_stack((x.toarray(), 3 + np.sin(np.arange(len(y)))))
    weights = np.linspace(0.5, 2, len(y))
    fit = suora.fit(sparse.csr_array(x), y, intercept=False, method=method, weights=weights)
    assert fit.coef == pytest.approx(np.linalg.pinv(x * weights[:, None] ** 0.5) @ (y * weights**0.5), abs=1e-9)


@pytest.mark.parametrize("ridge", [1, 1e-3, 1e-8])
def test_wide_sparse_ridge_has_the_digits_that_it_claims_and_no_warning(ridge):
    rng = np.random.default_rng(1)
    x, y = sparse.random_array((300, 20_000), density=0.01, rng=rng), rng.normal(size=300)
    fit, centred = suora.fit(x, y, ridge=ridge), x.toarray() - x.mean(axis=0)
    slopes = np.linalg.solve(centred @ centred.T + ridge * np.eye(300) + 1, y - y.mean()) @ centred
    norms = np.linalg.norm(centred, axis=0)
    faint = 0.01 * np.linalg.norm(slopes) * norms / np.linalg.norm(norms)
    assert fit.digits >= 10
    assert (np.abs(fit.coef[1:] - slopes) <= 10.0**-fit.digits * np.maximum(np.abs(slopes), faint)).all()
