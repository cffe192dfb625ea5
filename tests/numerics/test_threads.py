"""Whatever threads fit, and however they end, the limit on BLAS threads is the user's. Each case is a process."""

import subprocess
import sys

import pytest

START = """
import os, threading, numpy as np, scipy.linalg, suora, threadpoolctl
from concurrent.futures import ThreadPoolExecutor
x = np.random.default_rng(0).random((400_000, 8))
def limits():
    return {library["num_threads"] for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas"}
def fit(x=x):
    return suora.fit(x[:, 1:], x[:, 0]).coef.tolist()
found = limits()
"""
CASES = {
    "concurrent fits": "list(ThreadPoolExecutor(4).map(fit, [x] * 24))",
    "a failed fit": """
x[-1, 1] = np.nan
try:
    fit()
except suora.SuoraError:
    pass
""",
    "a later limit of the user's": """
pool = ThreadPoolExecutor(1)
coef = pool.submit(fit).result()
with threadpoolctl.threadpool_limits(1):
    assert limits() <= {1}
    assert fit() == coef
    assert limits() <= {1}
""",
    "a fork during a fit": """
thread = threading.Thread(target=lambda: [fit() for _ in range(30)])
fit(), thread.start()
for _ in range(3 * hasattr(os, "fork")):
    if not (child := os.fork()):
        os._exit(limits() != found)
    assert os.waitpid(child, 0)[1] == 0
thread.join()
""",
}


@pytest.mark.parametrize("case", CASES)
def test_the_limit_is_left_as_it_was_found(case):
    code = f"{START}{CASES[case]}\nassert limits() == found, (limits(), found)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode == 0, result.stderr
