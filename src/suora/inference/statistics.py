"""The textbook statistics of a solution, for one problem or a batch. A figure that is undefined is NaN."""

import math
from typing import cast

import numpy as np

from suora.errors import SuoraError
from suora.numerics.double_double import Floats, Mask, Scalar
from suora.numerics.linalg import (
    diagonal,
    dot,
    for_each_problem,
    larger,
    matmul,
    problems_first,
    row_lengths,
    transposed,
    triangular_factor,
)
from suora.numerics.moments import RowCounts
from suora.numerics.solution import Method, Solution

_LEAST_LEVEL = 0.1  # up to here a level is surely meant as a significance level
_UNSEEN_SHARE = 0.01  # of a variance
_SINGULAR = 1e-7  # of a standard error: about the root of the rounding in a sum of squares


def _positive(values: Scalar) -> Scalar:
    """NaN in place of what is not positive."""
    if isinstance(values, np.ndarray):
        return np.where(values > 0, values, np.nan)
    return values if values > 0 else math.nan


def df_residual(solution: Solution) -> Scalar:
    """Under a ridge it is n less the trace of the hat matrix (Hastie, Tibshirani and Friedman 2009, section 3.4.1)."""
    return larger(solution.counts.n_free - solution.rank, 0) if solution.effective_df is None else solution.effective_df


def n_parameters(solution: Solution) -> Scalar:
    """The rank, or under a ridge the effective number of coefficients; with that of any fixed effects."""
    return (
        solution.rank + solution.counts.absorbed.rank
        if solution.effective_df is None
        else solution.counts.n - solution.effective_df
    )


def df_model(solution: Solution) -> Scalar:
    return n_parameters(solution) - solution.counts.absorbed.rank - solution.spans_constant


def df_test(solution: Solution) -> Scalar:
    """The degrees of freedom of t, and of the denominator of F."""
    return df_residual(solution) if solution.covariance.df_test is None else solution.covariance.df_test


def residual_std_error(residual_length: Scalar, df: Scalar) -> Scalar:
    return residual_length / _positive(df) ** 0.5


def sigma(solution: Solution) -> Scalar:
    return residual_std_error(solution.residual_length, df_residual(solution))


@np.errstate(over="ignore")
def sse(solution: Solution) -> Scalar:
    return solution.residual_length * solution.residual_length


@np.errstate(over="ignore")
def r_squared(solution: Solution) -> Scalar:
    """From whichever of the two parts is the smaller, so that neither end of the scale cancels."""
    model, residual, total = solution.model_length, solution.residual_length, solution.total_length
    if solution.absorbed_length:
        model, total = np.hypot(model, solution.absorbed_length), np.hypot(total, solution.absorbed_length)
    total, is_split = _positive(total), solution.method is not Method.TWO_STAGE
    return np.where(
        (model < residual) & (residual <= total) & is_split, np.square(model / total), 1 - np.square(residual / total)
    )


def adjusted_r2(solution: Solution) -> Scalar:
    r2, absorbed = r_squared(solution), max(solution.counts.absorbed.rank - 1, 0)
    return r2 - (1 - r2) * (df_model(solution) + absorbed) / _positive(df_residual(solution))


def log_likelihood(solution: Solution) -> Scalar:
    """Two-stage least squares maximises none."""
    length = math.nan if solution.method is Method.TWO_STAGE else solution.residual_length
    return normal_log_likelihood(solution.counts, length)


def normal_log_likelihood(counts: RowCounts, residual_length: Scalar) -> Scalar:
    n = counts.n
    return (counts.log_weights - n * (np.log(2 * math.pi / _positive(n)) + 1)) / 2 - n * np.log(
        _positive(residual_length)
    )


def information_criteria(log_likelihood: Scalar, n_coefficients: Scalar, n: Scalar) -> tuple[Scalar, Scalar]:
    """AIC and BIC, which count the residual variance as a parameter."""
    return 2 * (n_coefficients + 1) - 2 * log_likelihood, np.log(_positive(n)) * (
        n_coefficients + 1
    ) - 2 * log_likelihood


def aic(solution: Solution) -> Scalar:
    return information_criteria(log_likelihood(solution), n_parameters(solution), solution.counts.n)[0]


def bic(solution: Solution) -> Scalar:
    return information_criteria(log_likelihood(solution), n_parameters(solution), solution.counts.n)[1]


def std_error(solution: Solution) -> Floats:
    robust = solution.covariance.std_error
    return sigma(solution) * solution.unit_errors if robust is None else robust


def has_std_errors(solution: Solution) -> Scalar:
    """Whether any coefficient has a standard error."""
    return np.isfinite(std_error(solution)).any(axis=0)


def covariance_matrix(solution: Solution) -> Floats:
    """Of the coefficients of one problem."""
    is_undefined, root = np.isnan(std_error(solution)), solution.covariance.root
    if is_undefined.all():
        return np.full((len(is_undefined),) * 2, np.nan)
    written = solution.coefficient_root() * sigma(solution) if root is None else solution.coefficient_root() @ root
    written[is_undefined] = np.nan
    return written @ written.T


@np.errstate(over="ignore")
def model_f(solution: Solution) -> Scalar:
    """The test of all terms but the constant, under the solution's covariance."""
    df, spread, root = _positive(df_model(solution)), _positive(sigma(solution)), solution.covariance.root
    if root is None or solution.constant is None:
        f_value = np.square(solution.model_length / spread) / df
    else:
        # The axes that are not tested get no effect and a variance of their own, so that all problems have one shape.
        axis = ratio(solution.constant, row_lengths(solution.constant[None]))
        axis = np.nan_to_num(axis) * solution.spans_constant
        identity = for_each_problem(np.eye(len(axis)), axis)
        tested = identity * solution.kept - axis[:, None] * axis
        root = np.concatenate((matmul(tested, root), (identity - tested) * spread), axis=1)
        f_value = wald_f(dot(solution.effects, tested), root, spread) * len(axis) / df
        if solution.covariance.unseen is not None:
            f_value = np.where(
                np.sum(diagonal(matmul(tested, solution.covariance.unseen)), axis=0) > _UNSEEN_SHARE, np.nan, f_value
            )
    return np.where(has_std_errors(solution) & (solution.method is not Method.CONSTRAINED), f_value, np.nan)


def is_unseen(unseen: Floats | None, combinations: Floats) -> Mask:
    """For each row of weights on the effects, whether a part of its variance lies where a sandwich cannot see it."""
    if unseen is None:
        return np.zeros(combinations[:, 0].shape, dtype=bool)
    return cast(Mask, row_lengths(matmul(combinations, unseen)) > _UNSEEN_SHARE**0.5 * row_lengths(combinations))


def wald_f(departures: Floats, root: Floats, sigma: Scalar, n_given: int = 0) -> Scalar:
    """F for effects whose covariance is `root @ root.T`, after the first `n_given`; NaN if that is singular."""
    size = len(departures)
    if not n_given < size <= root.shape[1]:
        return math.nan
    is_known = np.isfinite(root).all(axis=(0, 1)) & np.isfinite(departures).all(axis=0)
    root = np.nan_to_num(root)
    triangle = triangular_factor(root)
    is_known &= np.abs(diagonal(triangle)).min(axis=0) > _SINGULAR * np.maximum(row_lengths(root).max(axis=0), sigma)
    triangle = np.where(is_known, triangle, for_each_problem(np.eye(size), departures))
    standard = np.linalg.solve(problems_first(transposed(triangle)), problems_first(np.nan_to_num(departures)[:, None]))
    return np.where(is_known, np.mean(standard[..., n_given:, 0] ** 2, axis=-1), np.nan)[()]


def coefficient_figures(solution: Solution, level: float) -> dict[str, Floats]:
    """The figures of each coefficient, as `Fit.terms` has them."""
    return estimate_figures(solution.coef, std_error(solution), df_test(solution), level)


def estimate_figures(estimates: Floats, errors: Floats, df: Scalar, level: float) -> dict[str, Floats]:
    t_value, margin = ratio(estimates, errors), t_quantile(level, df) * errors
    return {
        "estimate": estimates,
        "std_error": errors,
        "t_value": t_value,
        "p_value": t_p_values(t_value, df),
        "conf_low": estimates - margin,
        "conf_high": estimates + margin,
    }


def model_figures(solution: Solution) -> dict[str, Scalar]:
    """The figures of the model as a whole, as `Fit.overview` has them."""
    f_value = model_f(solution)
    return {
        "n": solution.counts.n,
        "n_dropped": solution.counts.n_dropped,
        "rank": solution.rank,
        "df_residual": df_residual(solution),
        "sse": sse(solution),
        "sigma": sigma(solution),
        "r2": r_squared(solution),
        "adj_r2": adjusted_r2(solution),
        "f_value": f_value,
        "f_p_value": f_p_value(f_value, df_model(solution), df_test(solution)),
        "log_likelihood": log_likelihood(solution),
        "aic": aic(solution),
        "bic": bic(solution),
        "digits": solution.digits,
        "method": str(solution.method),
    }


def ratio(numerators: Floats, denominators: Floats) -> Floats:
    """NaN where the denominator is zero."""
    return numerators / np.where(denominators == 0, np.nan, denominators)


def t_p_values(t_values: Floats, df: Scalar) -> Floats:
    from scipy.special import stdtr

    return np.asarray(2 * stdtr(df, -np.abs(t_values)), dtype=np.float64)


def f_p_value(f_value: Scalar, df_numerator: Scalar, df_denominator: Scalar) -> Scalar:
    from scipy.special import fdtrc

    return fdtrc(df_numerator, df_denominator, f_value)


def t_quantile(level: float, df: Scalar) -> Scalar:
    """The half-width of an interval, in standard errors."""
    from scipy.special import stdtrit

    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise SuoraError(f"level must be a number between 0 and 1, not {level!r}. For a 95% interval, give 0.95.")
    if level <= _LEAST_LEVEL:
        raise SuoraError(
            f"level is the share that an interval covers, so {level:g} would give a {100 * level:g}% interval. "
            f"For a {100 - 100 * level:g}% interval, give {1 - level:g}."
        )
    if not isinstance(df, np.ndarray):
        return -float(stdtrit(_positive(df), (1 - level) / 2))
    degrees, places = np.unique(df, return_inverse=True)
    return -np.asarray(stdtrit(_positive(degrees), (1 - level) / 2), dtype=np.float64)[places]
