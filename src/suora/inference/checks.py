"""`Fit.check`: what is wrong with a fit, in words. A warning needs a departure that is both clear and large."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from suora.data.source import Source
from suora.design.design import Design
from suora.errors import SuoraError
from suora.formula.tree import Call, Name
from suora.formula.unparse import quote, source_text
from suora.inference import residual_tests
from suora.inference.collinearity import HIGH_VIF, Predictors, cause, per_column
from suora.inference.influence import require_fitted_rows
from suora.inference.residual_tests import (
    MOST_NAMED,
    InfluentialRow,
    ResidualPass,
    ResidualSums,
    TestResult,
    chance_of_move,
)
from suora.inference.statistics import df_residual, sigma, t_p_values
from suora.numerics.double_double import Floats
from suora.numerics.solution import Solution
from suora.wording import either, keyword

LEVEL = 0.005  # of each test, so that all of them together seldom alarm on clean data
_LEVEL_OF_MOVES = 0.03  # with the others, at most one clean sample in ten raises an alarm
_LEAST_CURVATURE = 0.02  # of the SSE
_LEAST_VARIATION = 0.25  # of the variance, relative to its mean
_LEAST_CORRELATION = 0.1

_STATISTICS = {
    "collinearity": "largest VIF",
    "non-linearity": "RESET F",
    "unequal variance": "Breusch-Pagan",
    "non-normality": "D'Agostino K²",
    "autocorrelation": "Durbin-Watson",
    "influential rows": "largest Cook's distance",
}


@dataclass(frozen=True)
class Finding:
    """One check. `message` is one plain sentence, and `advice`, what to try next, is empty if all is well."""

    name: str
    statistic: float
    statistic_name: str
    p_value: float
    verdict: Literal["ok", "warning", "undefined"]
    message: str
    advice: str = ""


def check(design: Design, solution: Solution, source: Source) -> tuple[Finding, ...]:
    if not solution.has_hat_matrix:
        reason = "This check needs an ordinary least-squares fit with standard errors, and this fit has none."
        if solution.is_projection:
            reason = "This check is for ordinary least squares. Under instruments, see their tests in the summary."
        return tuple(_undefined(name, reason) for name in _STATISTICS)
    of_batch = ResidualPass(design, solution, LEVEL)
    counts, sums = source.total(of_batch).parts
    require_fitted_rows(design, solution, of_batch.hat, counts, sums.fingerprint if sums else None)
    return _collinearity(design, solution), *_of_residuals(design, solution, sums, of_batch.hat.q_map)


def _of_residuals(design: Design, solution: Solution, sums: ResidualSums, q_map: Floats) -> Iterator[Finding]:
    if not sigma(solution) > 0:
        reason = "The fit is exact, so there are no residuals to check."
        yield from (_undefined(name, reason) for name in list(_STATISTICS)[1:])
        return
    df, has_effects = df_residual(solution), bool(design.effect_sizes)
    if has_effects:
        yield _undefined(
            "non-linearity", "This check does not allow for fixed effects. Add a power of a term, and test it."
        )
    else:
        yield _non_linearity(design, residual_tests.reset(sums, q_map, df))
    yield _unequal_variance(design, solution, residual_tests.breusch_pagan(sums, q_map, solution.rank, df))
    yield _non_normality(design, solution, *residual_tests.shape(sums))
    if has_effects:
        reason = (
            "Fixed effects make the residuals of a level related by themselves. To allow for more, give "
            f"{keyword('cluster')}."
        )
        yield _undefined("autocorrelation", reason)
    else:
        yield _autocorrelation(solution, residual_tests.durbin_watson(sums, df))
    if design.has_leverages:
        yield _influence(design, solution, sums)
    else:
        yield _undefined("influential rows", "Leverages are not known under several fixed effects that cross.")


def _undefined(name: str, reason: str) -> Finding:
    return Finding(name, math.nan, _STATISTICS[name], math.nan, "undefined", reason)


def _finding(name: str, statistic: float, p_value: float, message: str, advice: str = "") -> Finding:
    """A warning if there is advice."""
    return Finding(name, statistic, _STATISTICS[name], p_value, "warning" if advice else "ok", message, advice)


def _judged(name: str, outcome: TestResult, least: float, fine: str, departure: str, advice: str) -> Finding:
    if not outcome.p_value < LEVEL:
        return _finding(name, outcome.statistic, outcome.p_value, f"{fine}.")
    if abs(outcome.size) < least:
        return _finding(name, outcome.statistic, outcome.p_value, f"{departure}, which is too little to matter.")
    return _finding(name, outcome.statistic, outcome.p_value, f"{departure}.", advice)


def _collinearity(design: Design, solution: Solution) -> Finding:
    name = "collinearity"
    if relations := solution.relations:
        term, others = design.names[relations[0].term], design.relation_text(relations[0].weights)
        more = f", and {len(relations) - 1:,} more terms are aliased too" if len(relations) > 1 else ""
        message = f"{term} is aliased, as {term} = {others} in every row{more}."
        advice = "Leave out the aliased terms; the fit stays the same."
        if design.columns[relations[0].term].levels:
            advice = "The data cannot tell that level from the other terms. Merge levels, or use a simpler model."
        return _finding(name, math.inf, math.nan, message, advice)
    try:
        predictors = Predictors(design, solution, "This check")
    except SuoraError as error:
        return _undefined(name, str(error))
    vifs = {label: per_column(*vif) for label, vif in predictors.vifs().items() if vif[1]}
    if not vifs:
        return _undefined(name, "The model has no predictors.")
    largest = max(vifs.values())
    if largest < HIGH_VIF:
        return _finding(name, largest, math.nan, "No term is close to a combination of the others.")
    high = sorted((label for label, vif in vifs.items() if vif >= HIGH_VIF), key=lambda label: -vifs[label])
    worst = next((label for label in high if not predictors.is_structural(label)), None)
    if worst is None:
        message = "The large VIFs are harmless: only powers, interactions or levels of the same variables overlap."
        return _finding(name, largest, math.nan, message)
    message = (
        f"The other terms nearly determine {worst} ({cause(predictors, worst)}), "
        f"which widens its confidence interval {math.sqrt(vifs[worst]):,.1f} times."
    )
    advice = f"To read single coefficients, drop or combine these terms, or try {keyword('ridge', 1)}."
    if predictors.involves_levels(design.terms[worst]):
        advice = (
            "Keep every level of a factor. The data can hardly tell its effect from the other terms', so read them "
            "together."
        )
    return _finding(name, largest, math.nan, message, f"{advice} Predictions do not suffer.")


def _non_linearity(design: Design, outcome: TestResult | None) -> Finding:
    name = "non-linearity"
    if outcome is None:
        return _undefined(name, "There are too few rows or different fitted values to look for a curve.")
    departure = f"The residuals curve: powers of the fitted values would remove {_percent(outcome.size)} of the SSE"
    x = _example_predictor(design)
    advice = (
        f"Add a power such as {x}^2 or an interaction, or transform a variable, as in "
        f"{_logarithm(design) or f'log({x})'}."
    )
    return _judged(name, outcome, _LEAST_CURVATURE, "The residuals show no clear curve", departure, advice)


def _unequal_variance(design: Design, solution: Solution, outcome: TestResult | None) -> Finding:
    name = "unequal variance"
    if outcome is None:
        return _undefined(name, "The residuals or the terms vary too little to compare spreads.")
    departure = f"The residuals' variance changes with the terms, typically by {_percent(outcome.size)} of its mean"
    remedies = " or ".join(filter(None, (keyword("weights"), _logarithm(design))))
    advice = (
        f"Use {keyword('vcov', 'HC3' if design.has_leverages else 'HC1')} for standard errors that allow for it, or "
        f"try {remedies} instead."
    )
    if solution.covariance.root is not None:
        advice = f"The standard errors allow for it, but prediction intervals do not. Try {remedies} for those."
    fine = "The spread of the residuals does not clearly change with the terms"
    return _judged(name, outcome, _LEAST_VARIATION, fine, departure, advice)


def _non_normality(design: Design, solution: Solution, n: float, skewness: float, excess: float) -> Finding:
    name, outcome = "non-normality", residual_tests.normality(n, skewness, excess, df_residual(solution))
    if outcome is None:
        return _undefined(name, "There are too few different residuals to judge their shape.")
    advice = "Look for outliers or a missing factor"
    if 2 * abs(skewness) >= min(abs(excess), 1):
        advice += _against_skew(design, skewness)
        departure = f"The residuals are skewed to the {'right' if skewness > 0 else 'left'} (skewness {skewness:.2g})"
    else:
        tails = "heavier" if excess > 0 else "lighter"
        departure = f"The residuals have {tails} tails than normal ones (excess kurtosis {excess:.2g})"
    advice += ". Prediction intervals suffer, and with few rows so do p-values."
    return _judged(name, outcome, 1.0, "The residuals are not clearly unlike normal ones", departure, advice)


def _against_skew(design: Design, skewness: float) -> str:
    """A logarithm draws in the right tail and stretches the left one."""
    if not (logarithm := _logarithm(design)):
        return f", or try a {'stronger' if skewness > 0 else 'milder'} transformation of the response"
    return f", or transform the response, as in {logarithm if skewness > 0 else 'its square'}"


def _logarithm(design: Design) -> str:
    """The response's logarithm, to suggest; empty if the response is transformed already."""
    if design.formula is None:
        return f"log({design.response})"
    return source_text(Call("log", design.formula.response)) if isinstance(design.formula.response, Name) else ""


def _example_predictor(design: Design) -> str:
    return quote(design.numeric_columns[0]) if len(design.numeric_columns) == 1 else "x"


def _autocorrelation(solution: Solution, outcome: TestResult | None) -> Finding:
    name = "autocorrelation"
    if outcome is None:
        return _undefined(name, "There are too few rows to compare neighbours.")
    departure = f"Neighbouring rows have related residuals, with a correlation of about {min(outcome.size, 1):.2g}"
    advice = (
        f"If the rows are in time order, use {keyword('vcov', 'HAC')} with "
        f"{keyword('lags', max(int(solution.counts.n**0.25), 1))}; "
        f"if they come in groups, give {keyword('cluster')} the column of those."
    )
    if solution.covariance.allows_correlation:
        advice = "The standard errors allow for it if the lags or clusters are wide enough. Look for a missing term."
    if solution.counts.n != solution.counts.n_rows:
        advice += " The copies of a counted row are neighbours too, so ignore this if the order means nothing."
    fine = "Neighbouring rows do not have clearly related residuals"
    return _judged(name, outcome, _LEAST_CORRELATION, fine, departure, advice)


def _influence(design: Design, solution: Solution, sums: ResidualSums) -> Finding:
    name, (cook, square), (n_pinned, n_extreme) = "influential rows", sums.largest.tolist(), sums.flagged
    if (df := int(df_residual(solution))) < 2:
        return _undefined(name, "There are too few rows to leave one out.")
    p_value = min(solution.counts.n * float(t_p_values(np.sqrt([square]), df - 1)[0]), 1.0)
    pinned, others = ([each for each in sums.influential if (each.leverage == 1) == wanted] for wanted in (True, False))
    swaying = [
        each for each in others if each.is_extreme or chance_of_move(each.move, sums.pulls, df) < _LEVEL_OF_MOVES
    ]
    if swaying:
        n_swaying = n_extreme + sum(not each.is_extreme for each in swaying)
        worst, *_ = swaying = sorted(swaying, key=lambda each: -each.cooks_distance)[:MOST_NAMED]
        message = (
            f"The fit is swayed by {_rows(swaying, n_swaying)}: {worst.row if n_swaying > 1 else 'it'} has a "
            f"studentised residual of {worst.student_residual:.4g}, a leverage of {worst.leverage:.2g} and a "
            f"Cook's distance of {worst.cooks_distance:.3g}"
        )
        if worst.move > 1:
            message += f", and moves the slope of {design.names[worst.slope]} by {worst.move:.3g} standard errors"
        advice = f"Check such rows for mistakes, and leave them out with {keyword('exclude')} to see what changes."
        if n_swaying > len(swaying):
            advice += f" {either('Fit.observations', 'suora fit --observations')} lists every row."
        return _finding(name, cook, p_value, f"{message}.", advice)
    if pinned:
        message = f"The leverage is 1 at {_rows(pinned, n_pinned)}, so a coefficient rests on a single row, unchecked."
        advice = "Collect more rows like it, merge rare levels, or leave out the term that it decides."
        return Finding(name, 1.0, "largest leverage", math.nan, "warning", message, advice)
    return _finding(name, cook, p_value, "No row sways the fit by more than chance would.")


def _rows(influential: Sequence[InfluentialRow], total: float) -> str:
    more = f" and {int(total) - len(influential):,} more" if total > len(influential) else ""
    return ", ".join(each.row for each in influential) + more


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{share:.1%}" if share >= 0.001 else "under 0.1%"
