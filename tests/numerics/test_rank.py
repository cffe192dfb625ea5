"""Which terms are aliased, and how."""

import numpy as np
import pytest

import exact
import suora


def aliased_fit(*arguments, **keywords):
    with pytest.warns(suora.SuoraWarning, match="aliased"):
        return suora.fit(*arguments, **keywords)


@pytest.mark.parametrize("n", [15, 30_000])
def test_the_relation_is_named(n):
    x1, other, y = np.random.default_rng(0).normal(size=(3, n))
    data = {"x0": 1.5 * x1 + 0.02, "x1": x1, "other": other, "y": y}
    fit = aliased_fit("y ~ other + x1 + x0", data)
    assert fit.aliased == {"x0": {"Intercept": 0.02, "x1": 1.5}}
    assert "x0 = 1.5 * x1 + 0.02" in " ".join(fit.notes)
    truth = exact.least_squares([np.ones(n), other, x1], y)
    assert fit.coef == pytest.approx([*truth.coef, np.nan], rel=1e-10, nan_ok=True)
    assert (fit.rank, fit.df_residual) == (3, n - 3)


@pytest.mark.parametrize("n", [15, 30_000])
@pytest.mark.parametrize("unit", [1e-12, 1, 1e9])
def test_a_difference_of_large_values_is_aliased_in_any_unit(n, unit):
    rng = np.random.default_rng(1)
    start, span = np.round(1.7e9 + rng.uniform(0, 1e5, n), 1), np.round(rng.uniform(1, 99, n), 1)
    fit = aliased_fit(np.column_stack((start, start + span, span * unit)), rng.normal(size=n))
    assert fit.aliased["x2"] == pytest.approx({"x0": -unit, "x1": unit}, rel=1e-5)


@pytest.mark.parametrize("n", [15, 30_000])
def test_float32_is_judged_at_its_own_precision(n):
    a, b, y = np.random.default_rng(2).normal(size=(3, n)).astype(np.float32)
    x = np.column_stack((a, b, a + b))
    assert list(aliased_fit(x, y).aliased) == ["x2"]
    assert not suora.fit(x.astype(np.float64), y).aliased


def test_integers_that_differ_by_one_are_not_aliased():
    rng = np.random.default_rng(3)
    a = 10**18 + rng.integers(10**9, size=40)
    x, y = np.column_stack((a, a + rng.integers(2, size=40))), rng.normal(size=40)
    assert suora.fit(x, y).coef == pytest.approx(exact.least_squares([[1] * 40, *x.T], y).coef, rel=1e-10)


def test_a_relation_to_a_few_decimals_is_kept_and_named():
    celsius, y = np.random.default_rng(4).uniform(0, 30, (2, 200))
    fit = suora.fit("y ~ c + f", {"c": celsius, "f": np.round(1.8 * celsius + 32, 2), "y": y})
    assert not fit.aliased
    assert "f is very nearly 1.8 * c + 32." in " ".join(fit.notes)


def test_later_terms_are_free_of_an_aliased_one():
    rng = np.random.default_rng(5)
    x, z, y = rng.choice([3.0, 5.0], 40), rng.normal(size=40) + 9, rng.normal(size=40)
    fit = aliased_fit("y ~ x + x^2 + z + x^2:z", {"x": x, "z": z, "y": y})
    assert fit.aliased == {"x^2": {"Intercept": -15, "x": 8}}
    products = [a * a * b for a, b in zip(exact.rational(x), exact.rational(z), strict=True)]
    assert np.delete(fit.coef, 2) == pytest.approx(
        exact.least_squares([np.ones(40), x, z, products], y).coef, rel=1e-12
    )


def test_many_aliased_columns_among_many():
    rng = np.random.default_rng(6)
    x = np.hstack([np.eye(6)[rng.integers(6, size=3000)] for _ in range(12)])
    y = rng.normal(size=3000)
    fit = aliased_fit(x, y)
    assert list(fit.aliased) == [f"x{index}" for index in range(5, 72, 6)]
    assert fit.aliased["x11"] == {"Intercept": 1} | {f"x{index}": -1 for index in range(6, 11)}
    assert fit.predict(x) == pytest.approx(x @ np.linalg.lstsq(x, y)[0], abs=1e-11)


def test_a_row_off_the_relation_has_no_prediction():
    fit = aliased_fit([[1, 7], [2, 7], [4, 7]], [1, 3, 7])
    with pytest.warns(suora.SuoraWarning, match="x1"):
        assert fit.predict([[3, 7], [3, 8]]) == pytest.approx([5, np.nan], nan_ok=True)


@pytest.mark.parametrize("n", [12, 30_000])
@pytest.mark.parametrize("spanning", ["ones", "indicators"])
def test_columns_that_span_a_constant_get_the_centred_r2(n, spanning):
    x, noise = np.random.default_rng(7).normal(size=(2, n))
    flag = np.arange(n) % 2
    y = 100 + x + flag + noise
    columns = (np.ones(n) if spanning == "ones" else 1 - flag, flag, x)
    fit = suora.fit(np.column_stack(columns), y, intercept=False)
    assert fit.r2 == pytest.approx(1 - exact.least_squares(columns, y).sse / (n * y.var()), rel=1e-9)
    assert fit.df_model == 2
