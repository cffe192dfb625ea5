"""Digits, against exact arithmetic."""

from datetime import date, datetime, timedelta
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import sparse

import exact
import suora


def conditioned(rng, n, p, condition, noise=0.1):
    left, right = np.linalg.qr(rng.standard_normal((n, p)))[0], np.linalg.qr(rng.standard_normal((p, p)))[0]
    x = (left * np.geomspace(1, 1 / condition, p) * n**0.5) @ right
    return x, x @ rng.standard_normal(p) + noise * rng.standard_normal(n)


def truth_of(x, y, weights=None, intercept=True):
    return exact.least_squares([*([np.ones(len(y))] if intercept else []), *x.T], y, weights)


@pytest.mark.parametrize("condition", [1, 1e2, 1e4, 1e6, 1e8])
@pytest.mark.parametrize("n", [30, 9000])
@pytest.mark.parametrize("intercept", [True, False])
def test_ten_digits_whatever_the_units_offsets_and_order(condition, n, intercept):
    rng = np.random.default_rng(n)
    x, y = conditioned(rng, n, 5, condition)
    x = (x + intercept * 10 ** rng.uniform(0, 4, 5)) * 10 ** rng.uniform(-12, 12, 5)
    truth = truth_of(x, y, intercept=intercept)
    for order in (slice(None), np.argsort(y)):
        fit = suora.fit(x[order], y[order], intercept=intercept)
        assert 10 <= fit.digits <= exact.correct_digits(fit.coef, truth)
        assert fit.std_error == pytest.approx(truth.std_error, rel=1e-7, abs=0)
        assert fit.sse == pytest.approx(truth.sse, rel=1e-7, abs=0)


@pytest.mark.filterwarnings("ignore::suora.SuoraWarning")
@pytest.mark.parametrize("condition", [1e10, 1e12, 1e13])
@pytest.mark.parametrize("n", [50, 6000])
def test_past_1e8_no_fewer_digits_than_qr(condition, n):
    x, y = conditioned(np.random.default_rng(1), n, 6, condition)
    truth = truth_of(x, y)
    q, r = np.linalg.qr(np.column_stack((np.ones(n), x)))
    fit = suora.fit(x, y)
    assert exact.correct_digits(fit.coef, truth) >= exact.correct_digits(np.linalg.solve(r, q.T @ y), truth)
    assert fit.digits <= exact.correct_digits(fit.coef, truth)


def test_lost_digits_are_announced():
    x, y = conditioned(np.random.default_rng(1), 50, 6, 1e13)
    with pytest.warns(suora.SuoraWarning, match="digits"):
        assert suora.fit(x, y).digits < 10


@pytest.mark.filterwarnings("ignore::suora.SuoraWarning")
@settings(max_examples=120)
@given(
    seed=st.integers(0, 2**32),
    n=st.sampled_from([12, 60, 700, 5000]),
    p=st.integers(1, 6),
    log_condition=st.integers(0, 12),
    log_noise=st.integers(-8, 1),
    values=st.sampled_from(["normal", "two", "heavy", "repeated"]),
    weighting=st.sampled_from([None, "constant", "wild"]),
    intercept=st.booleans(),
)
def test_digits_never_boast(seed, n, p, log_condition, log_noise, values, weighting, intercept):
    rng = np.random.default_rng(seed)
    x = {"two": rng.choice([0.1, 0.3], (n, p)), "heavy": rng.standard_cauchy((n, p))}.get(
        values, rng.normal(size=(n, p))
    )
    x = (x * np.geomspace(1, 10.0**-log_condition, p)) @ np.linalg.qr(rng.normal(size=(p, p)))[0]
    y = x @ (rng.normal(size=p) * (rng.random(p) > 0.2)) + 10.0**log_noise * rng.normal(size=n)
    if values == "repeated":
        x, y = x[np.arange(n) % 11], y[np.arange(n) % 11]
    x = (x + 10 ** rng.uniform(-1, 3, p)) * 10 ** rng.uniform(-9, 9, p)
    weights = {"constant": np.full(n, 0.1), "wild": 10 ** rng.uniform(-6, 6, n)}.get(weighting)
    fit = suora.fit(x, y, weights=weights, intercept=intercept)
    assume(not fit.aliased)
    assert fit.digits <= exact.correct_digits(fit.coef, truth_of(x, y, weights, intercept))


def test_many_columns_in_extended_precision():
    """Small integers times a Kahan-like mixing are exact in float64, so the coefficients are known."""
    rng = np.random.default_rng(2)
    x = rng.integers(-1000, 1000, (400, 70)).astype(float)
    x[:, 1::7] = x[:, ::7] + rng.integers(-8, 8, (400, 10)) / 2**20
    coef = rng.integers(1, 9, 70).astype(float)
    fit = suora.fit(np.vstack((x, x)), np.concatenate((x @ coef + 1, x @ coef - 1)) + 5)
    assert fit.coef == pytest.approx([5, *coef], rel=1e-10)
    assert fit.sse == pytest.approx(800, rel=1e-9)


@pytest.mark.parametrize(
    ("formula", "powers"),
    [
        ("y ~ poly(x, 12)", range(13)),
        ("y ~ x + x^3", [0, 1, 3]),
        ("y ~ 0 + poly(x, 4)", [1, 2, 3, 4]),
        ("y ~ x^5 + I(x * x * x * x) + x^3 + x**2 + x", [0, 5, 4, 3, 2, 1]),
    ],
)
def test_powers_of_calendar_years(formula, powers):
    years = np.arange(1980.0, 2025)
    y = np.sin(years / 5) + np.random.default_rng(3).normal(size=45) / 10
    truth = exact.least_squares([[int(year) ** power for year in years] for power in powers], y)
    fit = suora.fit(formula, {"x": years, "y": y})
    assert fit.coef == pytest.approx(truth.coef, rel=1e-12, abs=0)
    assert fit.std_error == pytest.approx(truth.std_error, rel=1e-10, abs=0)
    at = Fraction(2001.25)
    expected = sum(coef * at**power for coef, power in zip(truth.exact_coef, powers, strict=True))
    assert fit.predict({"x": [2001.25]}) == pytest.approx([float(expected)], rel=1e-11)


@pytest.mark.parametrize("formula", ["y ~ g * t", "y ~ 0 + g + g:t", "y ~ g / t"])
@pytest.mark.parametrize("n", [40, 9000])
def test_slopes_by_level_on_epoch_nanoseconds(formula, n):
    rng = np.random.default_rng(4)
    t, codes = 1_790_000_000 * 10**9 + rng.integers(10**6, size=n), np.arange(n) % 3
    y, w = (t - t[0]) * (1 + codes) / 1e6 + rng.normal(size=n), rng.random(n)
    fit = suora.fit(formula, {"t": t, "g": np.array(list("abc"))[codes], "y": y, "w": w}, weights="w")
    parts = {"Intercept": np.ones(n, int), "t": t} | {f"g[{level}]": 1 * (codes == i) for i, level in enumerate("abc")}
    truth = exact.least_squares(
        [np.prod([parts[part] for part in name.split(":")], axis=0) for name in fit.names], y, w
    )
    assert 10 <= fit.digits <= exact.correct_digits(fit.coef, truth)
    assert fit.std_error == pytest.approx(truth.std_error, rel=1e-7, abs=0)


def test_times_are_days_in_any_unit():
    stamps = [datetime(2026, 3, 1) + timedelta(microseconds=37 * k * k) for k in range(20)]
    y = np.random.default_rng(5).normal(size=20) + np.arange(20)
    days = [Fraction((stamp - datetime(1970, 1, 1)) // timedelta(microseconds=1), 86_400 * 10**6) for stamp in stamps]
    truth = exact.least_squares([[1] * 20, days], y)
    fit = suora.fit("y ~ t", pd.DataFrame({"t": stamps, "y": y}))
    assert fit.coef == pytest.approx(truth.coef, rel=1e-13)
    assert fit.predict({"t": [date(2026, 3, 1)]})[0] == pytest.approx(
        float(truth.exact_coef[0] + truth.exact_coef[1] * days[0])
    )
    assert "days since 1970" in " ".join(fit.notes)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e200, 1), (1e-200, 1), (1e170, 1e180), (1e-170, 1e-180)])
def test_values_whose_squares_leave_the_range_of_floats(x_unit, y_unit):
    x, y = conditioned(np.random.default_rng(6), 30, 2, 10)
    x, y = x * [x_unit, 1], y * y_unit
    truth = truth_of(x, y)
    for fit in (suora.fit(x, y), suora.fit("y ~ a + b", {"a": x[:, 0], "b": x[:, 1], "y": y})):
        assert fit.coef == pytest.approx(truth.coef, rel=1e-12, abs=0)
        assert fit.std_error == pytest.approx(truth.std_error, rel=1e-12, abs=0)


@pytest.mark.parametrize("n", [20, 20_000])
def test_tiny_residuals_are_measured(n):
    x, y = conditioned(np.random.default_rng(7), n, 3, 3, noise=1e-10)
    assert suora.fit(x, y).sse == pytest.approx(truth_of(x, y).sse, rel=1e-7, abs=0)


@pytest.mark.parametrize("n", [20, 20_000])
def test_rounding_noise_is_not_a_figure(n):
    x = np.round(np.random.default_rng(8).uniform(0, 99, (n, 2)), 1)
    fit = suora.fit(x, 0.3 * x[:, 0])
    assert (fit.sse, fit.r2, fit["Intercept"], fit["x1"]) == (0, 1, 0, 0)
    assert fit["x0"] == pytest.approx(0.3, rel=1e-14)
    assert np.isnan([fit.f_value, fit.aic, *fit.t_value]).all()
    assert "exact" in " ".join(fit.notes)


def by_level(codes, x, degree):
    values = exact.rational(x)
    return [
        [v**power * (code == level) for v, code in zip(values, codes.tolist(), strict=True)]
        for power in range(degree + 1)
        for level in range(3)
    ]


@pytest.mark.parametrize(
    ("ratio", "degree"), [(100.0, 2), (30.0, 3), (1000.0, 2), (100.0, 3), (1e6, 1), (0.01, 3), (1e4, 5)]
)
def test_curves_by_level_where_levels_differ_in_scale(ratio, degree):
    index = np.arange(300)
    codes, within = index % 3, 1 + index / 300
    x, y = within * ratio**codes, np.sin(index) + 50 * (codes == 0) * (within - 1.5) ** 2
    fit = suora.fit(f"y ~ 0 + g + g:poly(x, {degree})", {"g": np.array(list("abc"))[codes], "x": x, "y": y})
    truth = exact.least_squares(by_level(codes, x, degree), y)
    assert 10 <= fit.digits <= exact.correct_digits(fit.coef, truth)
    assert fit.std_error == pytest.approx(truth.std_error, rel=1e-7, abs=0)


@pytest.mark.filterwarnings("ignore:.*(vouched|3 correct digits):suora.SuoraWarning")
@pytest.mark.parametrize("days", [1, 30, 365])
@pytest.mark.parametrize("dtype", [float, int])
def test_curves_by_session_on_epoch_seconds(days, dtype):
    codes, second = np.arange(180) % 3, np.arange(180) // 3
    t = (1_790_000_000 + 86_400 * days * codes + second).astype(dtype)
    y = (second - 30) ** 2 / 900 + np.sin(np.arange(180)) / 30
    fit = suora.fit("y ~ g * poly(t, 2)", {"g": np.array(list("abc"))[codes], "t": t, "y": y})
    assert fit.rank == 9
    assert fit.sse == pytest.approx(exact.least_squares(by_level(codes, t, 2), y).sse, rel=1e-3)


@pytest.mark.filterwarnings("ignore:.*(vouched|3 correct digits):suora.SuoraWarning")
@pytest.mark.parametrize(("largest", "noise", "weight"), [(1e15, 0.1, 1), (1e6, 1e-10, 1), (2, 1e-10, 1e12)])
def test_one_large_row_does_not_make_a_fit_exact(largest, noise, weight):
    x, weights = np.append(np.linspace(0, 1, 99), largest), np.append(np.ones(99), weight)
    y = 2 * x + noise * (1 + np.sin(np.arange(100)))
    fit, truth = suora.fit(x, y, weights=weights), truth_of(x[:, None], y, weights)
    assert 9 <= fit.digits <= exact.correct_digits(fit.coef, truth)
    assert "exact" not in " ".join(fit.notes)
    assert fit.sse == pytest.approx(truth.sse, rel=1e-3) or "SSE" in " ".join(fit.notes)


@pytest.mark.parametrize("order", ["C", "F"])
def test_many_rows_in_either_memory_order(order):
    """Pairs of rows with opposite residuals, on a grid that keeps y exact, have known coefficients."""
    rng = np.random.default_rng(9)
    x, coef = rng.integers(2**30, size=(100_000, 12)) / 2**20 + 5000, rng.integers(1, 99, 12) / 8
    noise = rng.integers(2**31, size=100_000) / 2**20
    fit = suora.fit(
        np.array(np.vstack((x, x)), order=order), np.concatenate((x @ coef + noise, x @ coef - noise)) + 3e5
    )
    assert fit.digits >= 10
    assert fit.coef == pytest.approx([3e5, *coef], rel=10**-fit.digits)
    assert fit.sse == pytest.approx(2 * noise @ noise, rel=1e-10)


@pytest.mark.parametrize("n", [30, 30_000])
@pytest.mark.parametrize("offset", [0, 1e3, 1e7])
def test_in_an_exact_fit_only_zeros_are_exempt_from_digits(n, offset):
    x = offset + 11 * np.arange(n) / n
    fit, truth = suora.fit(x, 3.1 * x), truth_of(x[:, None], 3.1 * x)
    assert fit.digits <= exact.correct_digits(np.where(fit.coef == 0, truth.coef, fit.coef), truth)
    assert fit.predict(x) == pytest.approx(3.1 * x, rel=1e-13, abs=1e-13)


@pytest.mark.parametrize("closeness", [1, 2**-20])
def test_many_rows_with_slopes_by_level(closeness):
    rng = np.random.default_rng(10)
    x, codes, noise = (
        rng.integers(1000, size=(7, 60_000)).astype(float),
        rng.integers(3, size=60_000),
        rng.integers(99, size=60_000),
    )
    x[1] = x[0] + closeness * x[1]
    y = 50 + x.sum(axis=0) + 7 * codes + codes * x[0]
    data = {name: np.tile(values, 2) for name, values in zip("abcdefgh", (*x, codes), strict=True)}
    fit = suora.fit("y ~ a + b + c + d + e + f + g + C(h) + a:C(h)", data | {"y": np.append(y + noise, y - noise)})
    assert fit.coef == pytest.approx([50, *[1] * 7, 7, 14, 1, 2], rel=1e-10)
    assert fit.sse == pytest.approx(2 * noise @ noise, rel=1e-7)


def test_one_heavy_row_does_not_make_a_sparse_fit_exact():
    rng = np.random.default_rng(0)
    x = sparse.random_array((3000, 40), density=0.05, rng=rng, format="csr")
    y, weights = 1 + x @ np.full(40, 2.0) + 1e-11 * rng.normal(size=3000), np.append(1e12, np.ones(2999))
    fit = suora.fit(x, y, weights=weights)
    assert fit.sse == pytest.approx(truth_of(x.toarray(), y, weights).sse, rel=1e-7, abs=0)
    assert fit.coef == pytest.approx([1, *[2] * 40], rel=1e-9)
