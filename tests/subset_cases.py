"""Hard data for groups and windows, each case with the columns of its model in rational arithmetic."""

from fractions import Fraction

import numpy as np

import exact

NANOSECONDS_IN_DAY = 86_400 * 10**9


def _data(n, seed, regime):
    """`regime` numbers the rows' groups, or their time: offsets move with it."""
    rng = np.random.default_rng(seed)
    a, b, noise = rng.standard_normal((3, n))
    ticks = 1_700_000_000 * 10**9 + 10**13 * regime + rng.integers(0, 1000, n)
    far = a + 1e9 * (1 + regime // 7)
    return {
        "a": a,
        "b": b,
        "near": a + 1e-5 * b,
        "nearer": a + 1e-9 * b,
        "far": far,
        "ticks": ticks,
        "time": ticks.astype("datetime64[ns]"),
        "year": 1990.0 + regime + rng.uniform(0, 5, n),
        "huge": a * 1e200,
        "tiny": b * 1e-200,
        "single": (a + 100).astype(np.float32),
        "f": np.array(["p", "q", "r"])[np.arange(n) % 3],
        "y": 1 + 2 * a - b + noise,
        "y_far": 3 * far + noise,
        "y_close": 1 + 2 * a - b + 1e-9 * noise,
    }


MODELS = {
    "y ~ a + b": lambda r: [1, r["a"], r["b"]],
    "y ~ 1": lambda r: [1],
    "y ~ a + near": lambda r: [1, r["a"], r["near"]],
    "y ~ a + nearer": lambda r: [1, r["a"], r["nearer"]],
    "y_far ~ far + b": lambda r: [1, r["far"], r["b"]],
    "y_close ~ a + b": lambda r: [1, r["a"], r["b"]],
    "y ~ ticks + a": lambda r: [1, r["ticks"], r["a"]],
    "y ~ time + a": lambda r: [1, r["time"] / NANOSECONDS_IN_DAY, r["a"]],
    "y ~ single": lambda r: [1, r["single"]],
    "y ~ huge + tiny": lambda r: [1, r["huge"], r["tiny"]],
    "y ~ poly(year, 4)": lambda r: [r["year"] ** power for power in range(5)],
    "y ~ year + year^3": lambda r: [1, r["year"], r["year"] ** 3],
    "y ~ year^2 + year": lambda r: [1, r["year"] ** 2, r["year"]],
    "y ~ poly(I((year - 2000) / 4), 2)": lambda r: [((r["year"] - 2000) / 4) ** power for power in range(3)],
    "y ~ I((year - 2000)^2)": lambda r: [1, (r["year"] - 2000) ** 2],
    "y ~ year * a": lambda r: [1, r["year"], r["a"], r["year"] * r["a"]],
    "y_far ~ 0 + far + year": lambda r: [r["far"], r["year"]],
    "y ~ year * f": lambda r: [1, r["year"], r["q"], r["r"], r["year"] * r["q"], r["year"] * r["r"]],
    "y ~ 0 + f + far": lambda r: [r["p"], r["q"], r["r"], r["far"]],
    "y ~ f + year:f": lambda r: [1, r["q"], r["r"], *(r["year"] * r[level] for level in "pqr")],
}


def hard_data(regime, seed=0):
    return _data(len(regime), seed, np.asarray(regime))


def truth(formula, data, rows, weights=None):
    """The exact fit of one of `MODELS` to some rows."""
    numbers = {name: exact.rational(values[rows]) for name, values in data.items() if values.dtype.kind in "fiM"}
    numbers |= {level: [Fraction(int(value == level)) for value in data["f"][rows]] for level in "pqr"}
    records = [dict(zip(numbers, values, strict=True)) for values in zip(*numbers.values(), strict=True)]
    design, y = list(map(MODELS[formula], records)), numbers[formula.split()[0]]
    fit = exact.least_squares(list(zip(*design, strict=True)), y, None if weights is None else weights[rows])
    fit.last_residual = float(y[-1] - sum(x * coef for x, coef in zip(design[-1], fit.exact_coef, strict=True)))
    return fit


def assert_ten_digits(coef, std_error, expected):
    assert exact.correct_digits(np.asarray(coef), expected) >= 10
    np.testing.assert_allclose(std_error, expected.std_error, rtol=1e-10)
