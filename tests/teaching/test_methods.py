"""The textbook routes, and their comparison."""

import math
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import suora
from exact import correct_digits, least_squares

GENERAL = ["normal", "qr", "svd", "iterative"]
ROUTES = ["closed-form", *GENERAL]
LINE = {"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 4, 5]}


def conditioned(n, p, condition, seed=0):
    rng = np.random.default_rng(seed)
    x = (rng.standard_normal((n, p)) * np.geomspace(1, 1 / condition, p)) @ np.linalg.qr(rng.standard_normal((p, p)))[0]
    return x, x @ rng.standard_normal(p) + 1e-3 * rng.standard_normal(n)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"a": rng.normal(3, 1, 60), "b": rng.normal(size=60), "g": rng.choice(list("pqr"), 60)})
    y = 1 + frame.a - 2 * frame.b + frame.a * (frame.g == "q") + rng.normal(size=60)
    return frame.assign(y=y, w=rng.uniform(0.5, 2, 60), k=rng.integers(0, 4, 60))


@pytest.mark.parametrize("method", ROUTES)
def test_each_route_is_a_full_fit(method, tmp_path):
    fit = suora.fit("y ~ x", LINE, method=method)
    assert fit.method == method
    assert fit.coef == pytest.approx([2.2, 0.6], rel=1e-13)
    assert (fit.sse, fit.r2, fit.f_value) == pytest.approx((2.4, 0.6, 4.5))
    assert fit.std_error == pytest.approx([math.sqrt(0.88), math.sqrt(0.08)])
    assert fit.digits >= 12
    fit.save(tmp_path / "model.json")
    for copy in (suora.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert copy.predict({"x": [10]}) == pytest.approx([8.2])
        assert str(copy) == str(fit)


def test_closed_form_shows_its_working():
    fit = suora.fit("y ~ x", LINE, method="closed-form")
    working = {label.split(",")[0]: value for label, value in fit.working.items()}
    expected = {"n": 5, "Σx": 15, "Σy": 20, "Σxy": 66, "Σx²": 55, "σx": 2**0.5, "σy": 1.2**0.5, "r": 0.6**0.5}
    assert {label: working[label] for label in expected} == pytest.approx(expected)
    assert "sum xy" in str(fit)


@pytest.mark.parametrize("method", ROUTES)
def test_through_the_origin(method):
    assert suora.fit("y ~ 0 + x", LINE, method=method).coef == pytest.approx([66 / 55])
    assert suora.fit(LINE["x"], LINE["y"], intercept=False, method=method).coef == pytest.approx([66 / 55])


@pytest.mark.parametrize("method", ROUTES)
def test_an_exact_line_with_no_intercept_to_find_keeps_its_digits(method):
    fit = suora.fit([0.1, 0.2, 0.4, 0.7], [0.3, 0.6, 1.2, 2.1], method=method)
    assert fit.coef == pytest.approx([0, 3], abs=1e-13)
    assert fit.sse == 0


@pytest.mark.parametrize("method", GENERAL)
@pytest.mark.parametrize("source", ["frame", "file", "once"])
def test_weights_counts_factors_and_robust_errors(method, source, table, tmp_path):
    table.to_csv(tmp_path / "rows.csv", index=False)
    data = {"frame": table, "file": tmp_path / "rows.csv", "once": iter([table[:25], table[25:]])}[source]
    fit = suora.fit("y ~ a * g + b", data, weights="w", counts="k", vcov="HC1", method=method)
    repeated = table.loc[table.index.repeat(table.k)]
    peer = smf.wls("y ~ a * g + b", repeated, weights=repeated.w).fit(cov_type="HC1")
    names = [name.replace("[", "[T.") for name in fit.names]
    assert fit.coef == pytest.approx(peer.params[names].to_numpy(), rel=1e-9)
    assert fit.std_error == pytest.approx(peer.bse[names].to_numpy(), rel=1e-9)
    assert (fit.sse, fit.n) == pytest.approx((peer.ssr, len(repeated)))


@pytest.mark.parametrize("method", GENERAL)
@given(
    seed=st.integers(0, 99),
    condition=st.integers(0, 9),
    offset=st.sampled_from([0, 1e3, 1e7]),
    intercept=st.booleans(),
)
def test_digits_are_never_more_than_the_truth(method, seed, condition, offset, intercept):
    x, y = conditioned(20, 3, 10.0**condition, seed)
    x[:, 0] += offset
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fit = suora.fit(x, y, intercept=intercept, method=method)
        except suora.SuoraError:
            assert condition > 6 or offset > 1e3
            return
    if not fit.aliased:
        truth = correct_digits(fit.coef, least_squares([*[np.ones(20)] * intercept, *x.T], y))
        assert min(truth, 11) - 1 <= fit.digits <= max(truth, 0)
        assert (fit.digits < 10) == any("digits" in str(warning.message) for warning in caught)


def test_the_sse_is_that_of_the_routes_own_coefficients():
    x, y = conditioned(200, 4, 1e7)
    with pytest.warns(suora.SuoraWarning, match='method="auto"'):
        fit = suora.fit(x, y, method="normal")
    own = float(np.sum((y - fit.coef[0] - x.astype(np.longdouble) @ fit.coef[1:]) ** 2))
    assert fit.sse == pytest.approx(own, rel=1e-9)
    assert fit.score(x, y).sse == pytest.approx(own, rel=1e-8)
    assert fit.sse > least_squares([np.ones(200), *x.T], y).sse * (1 + 1e-8)


def test_the_normal_equation_names_collinear_terms(table):
    with pytest.raises(suora.SuoraError, match=r"singular.*total = a \+ b"):
        suora.fit("y ~ a + b + total", table.assign(total=table.a + table.b), method="normal")


@pytest.mark.parametrize("method", ["qr", "svd", "iterative"])
def test_other_routes_leave_aliased_terms_out(method, table):
    with pytest.warns(suora.SuoraWarning, match="total is aliased"):
        fit = suora.fit("y ~ a + b + total + w", table.assign(total=table.a + table.b), method=method)
    truth = least_squares([np.ones(60), table.a, table.b, table.w], table.y)
    assert fit.coef == pytest.approx(np.insert(truth.coef, 3, np.nan), nan_ok=True)
    assert fit.sse == pytest.approx(truth.sse)


@pytest.mark.parametrize("method", GENERAL)
def test_sparse_x(method):
    x, y = sparse.random_array((400, 30), density=0.05, rng=0), np.random.default_rng(0).normal(size=400)
    truth = np.linalg.lstsq(np.column_stack((np.ones(400), x.toarray())), y)[0]
    assert suora.fit(x, y, method=method).coef == pytest.approx(truth, rel=1e-9)


def test_not_converging_is_an_error():
    with pytest.raises(suora.SuoraError, match="did not converge"):
        suora.fit(*conditioned(400, 100, 1e9), method="iterative")


@pytest.mark.parametrize(
    ("keywords", "mentions"),
    [
        ({"method": "closed-form"}, r"one predictor.*has 3.*\"qr\""),
        ({"method": "newton"}, "'normal', 'qr'"),
        ({"ridge": -1}, "0 or more"),
        ({"ridge": 1, "method": "qr"}, 'method="auto"'),
        ({"positive": True, "method": "svd"}, 'method="auto"'),
        ({"ridge": 1, "vcov": "HC1"}, "no standard errors"),
        ({"positive": "no"}, "True"),
    ],
)
def test_options_that_do_not_go_together(keywords, mentions, table):
    with pytest.raises(suora.SuoraError, match=mentions):
        suora.fit("y ~ a + b + w", table, **keywords)


def test_comparison_shows_the_normal_equation_losing_digits():
    x, y = conditioned(30_000, 4, 1e6)
    rows = {row["method"]: row for row in suora.compare_methods(x, y).to_dicts()}
    assert list(rows) == ["auto", *GENERAL]
    assert rows["normal"]["digits"] + 3 < rows["qr"]["digits"]
    assert all(row["seconds"] > 0 for row in rows.values())
    assert rows["auto"]["sse"] == pytest.approx(np.linalg.lstsq(np.column_stack((np.ones(len(x)), x)), y)[1][0])


def test_comparison_takes_batches_read_once_and_survives_a_route_that_fails(table):
    assert list(suora.compare_methods("y ~ a", iter([table[:9], table[9:]]))["method"]) == ["auto", *ROUTES]
    compared = suora.compare_methods("y ~ a + twice", table.assign(twice=2 * table.a)).set_index("method")
    assert list(compared.columns) == ["seconds", "digits", "sse"]
    assert compared.loc["normal"].isna().all()
    assert compared.sse["qr"] == pytest.approx(least_squares([np.ones(60), table.a], table.y).sse)


@pytest.mark.parametrize("method", ROUTES)
@pytest.mark.parametrize("offset", [0, 2000, 1e7])
@pytest.mark.filterwarnings("ignore::suora.SuoraWarning")
def test_on_exact_data_the_notes_and_digits_are_of_the_routes_own_figures(method, offset):
    x = offset + np.arange(30.0) * 0.375
    fit = suora.fit(x, 3 * x, method=method)
    assert any("SSE is given as 0" in note for note in fit.notes) == (fit.sse == 0)
    assert any("all rounding error" in note for note in fit.notes) == (fit.sse > 0)
    assert fit.coef[0] == 0 or fit.digits == 0
