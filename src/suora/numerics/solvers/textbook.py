"""Least squares as it is taught. Each route takes the matrix X, whose first column is the intercept's, and y.

Under weights, each row has been multiplied by the root of its weight, so the intercept's column holds those roots.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from suora.numerics.double_double import Double, Floats, rounded
from suora.numerics.linalg import remaining_length
from suora.numerics.normal_equations import WANTED_DIGITS, digits_of
from suora.numerics.solution import Solution
from suora.numerics.solvers.rows import relative_error

_ROUNDING_ALONE = 1e-13  # of the response: in an exact fit, a term with a smaller share has a coefficient of zero


def closed_form(x: Floats, y: Floats, working: dict[str, Any]) -> Floats:
    """The line through one predictor. The steps that lead to it are written into `working`."""
    if x.shape[1] == 1:
        xy, xx = x[:, 0] @ y, x[:, 0] @ x[:, 0]
        working |= {"Σxy": xy, "Σx²": xx, "slope m = Σxy / Σx²": xy / xx}
        return np.array([xy / xx])
    one, x = x.T
    n, sum_x, sum_y = one @ one, one @ x, one @ y
    dx, dy = x - one * sum_x / n, y - one * sum_y / n
    sigma_x, sigma_y = np.sqrt(dx @ dx / n), np.sqrt(dy @ dy / n)
    # This is (nΣxy − ΣxΣy) / (nΣx² − (Σx)²), with the means taken out before they can cancel.
    slope = (dx @ dy) / (dx @ dx)
    intercept = sum_y / n - slope * sum_x / n
    working |= {"n": n, "Σx": sum_x, "Σy": sum_y, "Σxy": x @ y, "Σx²": x @ x, "Σy²": y @ y}
    working |= {
        "mean of x": sum_x / n,
        "mean of y": sum_y / n,
        "σx, the standard deviation of x (over n)": sigma_x,
        "σy, the standard deviation of y (over n)": sigma_y,
        "r, the correlation": dx @ dy / n / sigma_x / sigma_y,
        "slope m = (nΣxy − ΣxΣy) / (nΣx² − (Σx)²) = r·σy/σx": slope,
        "intercept b = mean of y − m · mean of x": intercept,
    }
    return np.array([intercept, slope])


def normal(x: Floats, y: Floats) -> Floats:
    """w = (XᵀX)⁻¹Xᵀy. Forming XᵀX squares the condition number, and so doubles the digits lost."""
    return np.linalg.inv(x.T @ x) @ x.T @ y


def qr(x: Floats, y: Floats) -> Floats:
    """X = QR, with Q orthonormal and R triangular, so that w = R⁻¹Qᵀy.

    With more columns than rows it is Xᵀ = QR, and w = QR⁻ᵀy is the shortest of the many solutions.
    """
    if x.shape[1] > len(x):
        q, r = np.linalg.qr(x.T)
        return np.asarray(q @ solve_triangular(r, y, trans="T", check_finite=False), dtype=np.float64)
    q, r = np.linalg.qr(x)
    return np.asarray(solve_triangular(r, q.T @ y, check_finite=False), dtype=np.float64)


def svd(x: Floats, y: Floats, rank: int | None = None) -> Floats:
    """X = USVᵀ, with U and V orthonormal and S diagonal, so that w = VS⁻¹Uᵀy. Values of S past the rank are zeros."""
    u, s, vt = np.linalg.svd(x, full_matrices=False)
    return vt[:rank].T @ (u[:, :rank].T @ y / s[:rank])  # type: ignore[no-any-return]


def with_coefficients(reference: Solution, coef: Floats) -> Solution:
    """The solution that predicts by `coef`, with their SSE, and with their digits as measured against `reference`."""
    assert reference.r is not None
    change, kept, p = reference.change, reference.kept, len(coef)
    floors = _floors(reference)
    errors = np.abs(coef - reference.coef)
    if not reference.residual_length:
        # Only a coefficient that is reported as 0 may have its digits counted from more than its own size.
        is_zero = (reference.coef == 0) & (errors <= _ROUNDING_ALONE * floors)
        coef, floors = np.where(is_zero, 0.0, coef), floors * is_zero
    unit = float(change.units[reference.response])
    direction = np.zeros((len(change.units), 1))
    direction[:p, 0], direction[reference.response] = np.where(kept, -coef * (change.term_units / unit), 0.0), 1.0
    working_coef = -rounded(change.to_written @ Double.of(direction))[:p, 0]
    departure = reference.r @ (working_coef - reference.working_coef)
    error = relative_error(errors[kept], reference.coef[kept], floors[kept])
    digits = digits_of(error + 10.0**-reference.digits)
    is_exact = not reference.residual_length and digits >= WANTED_DIGITS
    excess, model = 0.0 if is_exact else float(np.linalg.norm(departure)) * unit, reference.model_length
    return replace(
        reference,
        coef=coef,
        working_coef=working_coef,
        effects=reference.effects + departure * unit,
        residual_length=math.hypot(reference.residual_length, excess),
        model_length=remaining_length(model, excess),
        digits=digits,
    )


def _floors(solution: Solution) -> Floats:
    """Each coefficient's standard error; in an exact fit, the size at which its term would be the whole response."""
    if solution.residual_length:
        return solution.unit_errors * (
            float(solution.residual_length) / math.sqrt(max(solution.counts.n - solution.rank, 1))
        )
    change = solution.change
    unit = change.units[solution.response]
    norms = np.linalg.norm(solution.written_factor() / change.term_units, axis=0)
    whole: Floats = np.linalg.norm(solution.effects / unit) / np.where(norms, norms, 1.0)
    return whole * (unit / change.term_units)  # type: ignore[no-any-return]
