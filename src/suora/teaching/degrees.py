"""Under- and overfitting: polynomials of every degree, scored on their own rows and by exact leave-one-out."""

import math
from functools import partial
from numbers import Integral
from typing import Any, cast

import numpy as np

from suora.data.arrays import Arrays
from suora.data.frames import make_table, table_kind
from suora.design.arrays import ArrayDesign
from suora.design.design import Design
from suora.design.formula import open_formula
from suora.design.transforms import Evaluator
from suora.errors import SuoraError
from suora.formula.tree import MAX_DEGREE, Factor, Poly, Spline
from suora.numerics.double_double import MOST_SPLITS, ROUNDOFF, Floats, rounded
from suora.numerics.normal_equations import NormalEquations

_TOLERANCE = 1e-9  # the relative error accepted in 1 - leverage, and so in a left-out residual
_LEAST_FREEDOM = 10 * ROUNDOFF / _TOLERANCE  # a row whose leverage is nearer to 1 than this is left out for real


def degree_curve(formula: str, data: Any, max_degree: int = 12) -> Any:
    """For `y ~ x`, a table of each degree's RMSE, MSE, MAE and R², in training and in leave-one-out validation.

    A figure that the rows cannot support, such as a cubic's through three points, is NaN.
    """
    return make_table(degree_columns(formula, data, max_degree), table_kind(data))


def degree_columns(formula: str, data: Any, max_degree: int = 12) -> dict[str, Any]:
    """The columns of `degree_curve`, for callers that need no data frame."""
    if not (isinstance(max_degree, Integral) and 1 <= max_degree <= MAX_DEGREE):
        raise SuoraError(f"max_degree must be a whole number from 1 to {MAX_DEGREE}, not {max_degree!r}. Try 12.")
    x, y = _points(formula, data)
    unit = math.ldexp(1.0, math.frexp(np.ptp(y) or y[0])[1] - 1)  # exact, and keeps the squares in range
    y = y / unit
    with np.errstate(all="ignore"):
        squares, sizes = _error_sums(x, y, int(max_degree))[..., 1:] / len(y)
        figures = {
            "rmse": np.sqrt(squares) * unit,
            "mse": squares * unit * unit,
            "mae": sizes * unit,
            "r2": 1 - squares / (np.var(y - y[0]) or math.nan),
        }
    columns: dict[str, Any] = {"degree": np.arange(1, max_degree + 1)}
    for name, (train, validation) in figures.items():
        columns |= {f"train_{name}": train, f"validation_{name}": validation}
    return columns


def best_degree(columns: Any) -> int | None:
    """The lowest degree whose validation error is, but for rounding, the least; None if no degree has one."""
    errors = np.asarray(columns["validation_rmse"], dtype=np.float64)
    if np.isnan(errors).all():
        return None
    return int(np.asarray(columns["degree"])[np.argmax(errors <= np.nanmin(errors) * (1 + _TOLERANCE))])


def _points(text: str, data: Any) -> tuple[Floats, Floats]:
    advice = 'degree_curve needs one numeric predictor and an intercept, as in "y ~ x". It adds the powers itself.'
    if not isinstance(text, str):
        raise SuoraError(advice)
    source, design = open_formula(text, data)
    design.require_no_bar("degree_curve")
    formula = design.formula
    variables = [variable for term in formula.terms for variable in term]
    if (
        len(variables) != 1
        or formula.offsets
        or not formula.intercept
        or isinstance(predictor := variables[0], Factor | Poly | Spline)
    ):
        raise SuoraError(advice)
    design = design.standardised(source)
    parts = [np.empty((2, 0))]
    for batch in source.batches():
        if (typed := design.typed(batch)).factors:
            raise SuoraError(advice)
        evaluator = Evaluator(batch, typed.screened(batch).kept, design.learned)
        with np.errstate(all="ignore"):
            parts.append(np.array([evaluator.values(each, slice(None)) for each in (predictor, formula.response)]))
    x, y = np.concatenate(parts, axis=1)
    if not len(x):
        raise SuoraError("The data has no row with both the response and the predictor. Check the columns.")
    return x, y


def _error_sums(x: Floats, y: Floats, max_degree: int) -> Floats:
    """The sums of squared and of absolute errors, in training and in validation, for each degree from 0."""
    sums = np.full((2, 2, max_degree + 1), np.nan)
    repeats = np.unique(x, return_counts=True)[1]
    if len(repeats) < 2:
        return sums
    nested = _Nested(x, y, min(max_degree, len(repeats) - 1))
    # Leaving out the only row at some x leaves one value fewer to pin the curve.
    n_validated = min(nested.size, len(repeats) - int(repeats.min() == 1))
    of_block = partial(_block_sums, nested, n_validated, x, y)
    sums[..., : nested.size] = nested.matrix.sum_blocks(of_block, nested.matrix.block_rows(4 * nested.size))
    return sums


def _block_sums(nested: "_Nested", n_validated: int, x: Floats, y: Floats, span: slice) -> Floats:
    residuals, freedom = nested.errors(nested.matrix.block(span).values)
    residuals[nested.is_exact] = 0.0
    left_out = residuals / freedom
    left_out[n_validated:] = np.nan
    # Leverages add up to the number of terms, so no more rows than that can need a fit of their own.
    for place in np.flatnonzero(freedom[n_validated - 1] < _LEAST_FREEDOM):
        degrees = np.flatnonzero((freedom[:, place] < _LEAST_FREEDOM)[:n_validated])
        left_out[degrees, place] = _without_row(x, y, span.start + int(place), int(degrees[-1]))[degrees]
    sizes = np.abs([residuals, left_out])
    return np.array([np.vecdot(sizes, sizes), sizes.sum(axis=-1)])


def _without_row(x: Floats, y: Floats, row: int, degree: int) -> Floats:
    """A row's residual at each degree from 0, in a fit of the other rows."""
    nested = _Nested(x, y, degree, row)
    residuals = np.full(degree + 1, np.nan)
    residuals[: nested.size] = nested.errors(nested.matrix.block(slice(row, row + 1)).values)[0][:, 0]
    return residuals


def _newton_columns(x: Floats, degree: int, is_used: Floats) -> Floats:
    """Polynomials of degree 1, 2 and so on that stay well conditioned however the used rows are spread.

    Each is the last one times x less the value where that one is largest: Newton's form, at Leja points.
    """
    columns = np.empty((degree, len(x)))
    column, node = np.ones(len(x)), x[is_used > 0].min()
    for index in range(degree):
        column = column * (x - node)
        largest = np.where(is_used, np.abs(column), -1).argmax()
        columns[index] = column = column / (column[largest] or 1)
        node = x[largest]
    return columns.T


class _Nested:
    """One fit of the highest degree. Its first k + 1 columns of Q span the polynomials of degree k."""

    def __init__(self, x: Floats, y: Floats, degree: int, without: int | None = None) -> None:
        is_used = np.ones(len(x)) if without is None else 1.0 * (np.arange(len(x)) != without)
        columns = _newton_columns(x, degree, is_used)
        arrays = Arrays(columns, y[:, None])
        fitted = ArrayDesign(intercept=True).learn(arrays if without is None else arrays._replace(weights=is_used))
        equations = NormalEquations(fitted.moments(MOST_SPLITS), is_final=True)
        factor, response = equations.cholesky, degree + 1
        self.size, self.matrix = int(factor.kept.argmin()), cast(Design, fitted.basis).matrix(arrays)
        self._r_inverse = rounded(factor.directions)[: self.size, : self.size].T
        self._effects = rounded(factor.r)[: self.size, response, None]
        # A degree fits exactly if no more is left of the response than the rounding of the inputs.
        later = np.append(self._effects[1:], equations.estimates()[2] / equations.change.units[response])
        self.is_exact = np.hypot.accumulate(later[::-1])[::-1] <= equations.rounding[response]

    def errors(self, block: Floats) -> tuple[Floats, Floats]:
        """The residuals, and 1 - leverage, of a block's rows at each degree."""
        q = self._r_inverse @ block[: self.size]
        residuals = block[-1] - np.cumsum(q * self._effects, axis=0)
        return residuals, 1 - np.cumsum(q * q, axis=0)
