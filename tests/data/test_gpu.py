"""On a real GPU, through CuPy or PyTorch; skipped without one. It needs only NumPy, SciPy and threadpoolctl besides."""

import numpy as np
import pytest

import exact
import suora
from suora import SuoraError, SuoraWarning

N = 20_000


@pytest.fixture(params=["cupy", "torch"])
def to_gpu(request):
    library = pytest.importorskip(request.param)
    if not library.cuda.is_available():
        pytest.skip("there is no GPU")
    return library.asarray if request.param == "cupy" else lambda values: library.tensor(values, device="cuda")


def conditioned(condition):
    rng = np.random.default_rng(0)
    x = (rng.standard_normal((N, 4)) * np.geomspace(1, 1 / condition, 4)) @ np.linalg.qr(rng.random((4, 4)))[0]
    return x + 10, x @ [1, 2, 3, 4] + 0.1 * rng.standard_normal(N)


def assert_exact(fit, x, y, weights=None):
    truth = exact.least_squares([[1] * len(y), *x.T], y, weights)
    assert 10 <= fit.digits <= exact.correct_digits(fit.coef, truth)
    assert fit.std_error == pytest.approx(truth.std_error, rel=1e-7, abs=0)


@pytest.mark.parametrize("condition", [1, 1e3, 1e5, 1e8])
@pytest.mark.parametrize("weights", [None, np.arange(N) % 4 / 3], ids=["plain", "weighted"])
def test_hard_data_has_ten_digits(to_gpu, condition, weights):
    x, y = conditioned(condition)
    assert_exact(suora.fit(to_gpu(x), to_gpu(y), weights=None if weights is None else to_gpu(weights)), x, y, weights)


def test_float32_and_long_integers_are_fitted_as_they_stand(to_gpu):
    x, y = (values.astype(np.float32) for values in conditioned(100))
    assert_exact(suora.fit(to_gpu(x), to_gpu(y)), x, y)
    nanoseconds = 1_700_000_000_123_456_789 + np.arange(N)[:, None] ** 2
    assert_exact(suora.fit(to_gpu(nanoseconds), y), nanoseconds, y)


@pytest.mark.parametrize("nearness", [1, 1e-5])
def test_several_blocks_agree_with_the_host(to_gpu, nearness):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 100, (800_000, 100)) / 7
    x[:, 1] = x[:, 0] + nearness * x[:, 1]
    y = x.sum(axis=1) + rng.standard_normal(len(x))
    assert exact.correct_digits(suora.fit(to_gpu(x), to_gpu(y)).coef, suora.fit(x, y)) >= 9.5


def test_predictions_stay_on_the_gpu(to_gpu):
    x, y = conditioned(10)
    there, truth = (to_gpu(x), to_gpu(y)), exact.least_squares([[1] * N, *x.T], y)
    fit = suora.fit(*there, vcov="HC3")
    fitted = fit.predict(there[0])
    assert (type(fitted), fitted.device) == (type(there[0]), there[0].device)
    assert fitted.tolist() == pytest.approx(truth.coef[0] + x @ truth.coef[1:], abs=1e-9)
    assert fit.score(*there).sse == pytest.approx(truth.sse, rel=1e-10)
    assert fit.std_error == pytest.approx(suora.fit(x, y, vcov="HC3").std_error, rel=1e-7)
    assert there[0].tolist() == x.tolist()


def test_faults_are_named(to_gpu):
    x, y = conditioned(10)
    x[:, 3] = x[:, 0] + x[:, 1]
    with pytest.warns(SuoraWarning, match="x3 is aliased"):
        fit = suora.fit(to_gpu(x), to_gpu(y))
    assert not np.isnan(fit.predict(to_gpu(x)).tolist()).any()
    x[12_345, 2] = np.nan
    with pytest.raises(SuoraError, match=r"Column 2 \(x2\) of X is NaN at row 12345"):
        suora.fit(to_gpu(x), to_gpu(y))
