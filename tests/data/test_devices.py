"""Device arrays, beyond what the contract asks of every array: on PyTorch's CPU and on array-api-strict."""

import subprocess
import sys

import numpy as np
import pytest

import exact
import suora
from sources import ARRAYS, as_numpy, strict_array
from suora import SuoraError, SuoraWarning

on_each_device = pytest.mark.parametrize("kind", ["torch", "strict"])

_rng = np.random.default_rng(0)
X = _rng.standard_normal((60, 2))
Y = X @ [1, 2] + _rng.standard_normal(60)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def truth_of(x, y, weights=None):
    return exact.least_squares([[1] * len(y), *x.T], y, weights)


@on_each_device
@pytest.mark.parametrize("condition", [1, 1e3, 1e5, 1e10])
def test_many_blocks_keep_ten_digits_and_only_small_arrays_come_back(kind, condition, monkeypatch):
    rng, sizes = np.random.default_rng(1), []
    x = (rng.standard_normal((9000, 3)) * np.geomspace(1, 1 / condition, 3)) @ np.linalg.qr(rng.random((3, 3)))[0]
    y, weights = x @ [1, 2, 3] + rng.standard_normal(9000), rng.integers(0, 3, 9000)

    def counted(values):
        if values is None or isinstance(values, np.ndarray):
            return values
        sizes.append(np.prod(values.shape))
        return as_numpy(values)

    monkeypatch.setattr("suora.design.array_matrix._DEVICE_BLOCK_ELEMENTS", 10_000)
    monkeypatch.setattr("suora.design.array_matrix._CPU_BLOCK_ELEMENTS", 10_000)
    monkeypatch.setattr("suora.data.devices.to_host", counted)
    make = ARRAYS[kind]
    fit = suora.fit(make(x), make(y), weights=make(weights))
    assert 10 <= fit.digits <= exact.correct_digits(fit.coef, truth_of(x, y, weights))
    assert 0 < max(sizes) <= 70 * 5


@on_each_device
def test_extreme_units_are_scaled_on_the_device(kind):
    x = X * [1e-170, 1e170]
    assert suora.fit(ARRAYS[kind](x), Y).coef == pytest.approx(truth_of(x, Y).coef, rel=1e-12, abs=0)


@on_each_device
def test_arrays_from_elsewhere_go_to_where_x_is(kind):
    weights, truth = np.arange(60) % 3, truth_of(X, Y, np.arange(60) % 3)
    backwards = Y[::-1].astype(">f8")[::-1]
    backwards.setflags(write=False)
    for x, y in [(ARRAYS[kind](X), backwards), (X, ARRAYS[kind](Y)), (ARRAYS[kind](X), strict_array(Y))]:
        for given in (weights.tolist(), ARRAYS[kind](weights)):
            assert suora.fit(x, y, weights=given).coef == pytest.approx(truth.coef, rel=1e-12)


@on_each_device
def test_rows_that_break_a_relation_are_nan(kind):
    make, x = ARRAYS[kind], np.column_stack((X, X.sum(axis=1))).astype(np.float32)
    with pytest.warns(SuoraWarning, match="x2 is aliased"):
        fit = suora.fit(make(x), make(Y))
    x[7, 2] += 1
    with pytest.warns(SuoraWarning, match="break the relation"):
        assert np.flatnonzero(np.isnan(as_numpy(fit.predict(make(x))))).tolist() == [7]
    with pytest.warns(SuoraWarning, match="left out of the scores"):
        assert fit.score(make(x), make(Y)).n == 59


@on_each_device
def test_tables_of_rows_are_as_numpy_gives_them(kind):
    fit, x, y = suora.fit(X, Y), ARRAYS[kind](X), ARRAYS[kind](Y)
    assert fit.predict_interval(x).to_numpy() == pytest.approx(fit.predict_interval(X).to_numpy())
    assert fit.observations(x, y).to_numpy() == pytest.approx(fit.observations(X, Y).to_numpy())
    assert str(fit.check(x, y)) == str(fit.check(X, Y))
    assert as_numpy(fit.predict(x[3, :])) == pytest.approx(fit.predict(X[3]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_tensors_are_multiplied_in_float64_apart_from_their_gradients(torch, dtype):
    x, y = (torch.tensor(values, dtype=getattr(torch, dtype), requires_grad=True) for values in (X, Y))
    truth = truth_of(*(values.detach().double().numpy() for values in (x, y)))
    with torch.autocast("cpu"):
        fit = suora.fit(x, y, weights=torch.ones(60, requires_grad=True))
        fitted = fit.predict(x)
    assert fit.coef == pytest.approx(truth.coef, rel=1e-12)
    assert (fitted.dtype, fitted.requires_grad) == (torch.float64, False)
    assert suora.score(y, fitted).sse == pytest.approx(truth.sse)


def test_unusable_tensors_are_refused(torch):
    with pytest.raises(SuoraError, match="sparse tensor"):
        suora.fit(torch.tensor(X).to_sparse(), Y)
    with pytest.raises(SuoraError, match="X has 3 dimensions"):
        suora.fit(torch.zeros(60, 2, 2), Y)


def test_a_device_without_float64_is_refused():
    xp = pytest.importorskip("array_api_strict")
    with pytest.raises(SuoraError, match="has no float64"):
        suora.fit(xp.asarray(X.astype(np.float32), device=xp.Device("no_float64")), Y)


def test_a_fit_on_a_device_needs_only_numpy_scipy_and_threadpoolctl():
    pytest.importorskip("array_api_strict")
    program = """
import sys
sys.modules.update(dict.fromkeys(["array_api_compat", "lark", "matplotlib", "narwhals", "pandas", "polars", "rich"]))
import array_api_strict as xp, suora
x, y = xp.asarray([0.0, 1, 2]), xp.asarray([1.0, 2, 6])
fit = suora.fit(x, y, vcov="HC1")
print(*fit.coef, float(fit.predict(x)[2]), fit.score(x, y).sse)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert list(map(float, printed.stdout.split())) == pytest.approx([0.5, 2.5, 5.5, 1.5]), printed.stderr
