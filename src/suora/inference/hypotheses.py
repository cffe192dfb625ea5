"""F tests under a fit's covariance: of linear hypotheses, and of each term."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from suora.design.design import Design
from suora.errors import SuoraError
from suora.inference.restrictions import CONSTANT, Linear, read_restrictions
from suora.inference.statistics import df_residual, df_test, f_p_value, sigma, sse, wald_f
from suora.inference.subspaces import Subspaces, reduced
from suora.numerics.double_double import Floats
from suora.numerics.linalg import length, row_lengths
from suora.numerics.solution import Solution
from suora.numerics.sparse import Combination
from suora.wording import shown

Line = tuple[int, float, float]  # a term's degrees of freedom, the length of its effects, and its F


@dataclass(frozen=True)
class FTest:
    """F on `df` independent restrictions and `df_test` degrees of freedom. It is NaN if it is undefined."""

    f_value: float
    df: int
    df_test: int
    p_value: float


def f_test(solution: Solution, departures: Floats, axes: Floats) -> FTest:
    """The test of departures along orthonormal rows, in the coordinates of `effects`."""
    root, spread, df = solution.covariance.root, sigma(solution), int(df_test(solution))
    if not spread > 0:
        f_value = math.nan
    else:
        f_value = float(
            np.mean((departures / spread) ** 2) if root is None else wald_f(departures, axes @ root, spread)
        )
    return FTest(f_value, len(axes), df, float(f_p_value(f_value, len(axes), df)))


def wald_test(design: Design, solution: Solution, hypothesis: str | Sequence[str]) -> FTest:
    texts = hypothesis if isinstance(hypothesis, list | tuple) else [hypothesis]
    if not (texts and all(isinstance(text, str) for text in texts)):
        raise SuoraError(f'A hypothesis is text such as "a = b, c = 0", not {shown(hypothesis)}.')
    spaces = Subspaces(solution, "A test")
    restrictions = [each for text in texts for each in read_restrictions(str(text), design.names, design.terms)]
    weights, constants = _independent([_on_working(design, solution, spaces, each) for each in restrictions], spaces)
    # The response's working column is the written one less this offset.
    estimates = solution.working_coef + solution.change.offset(solution.response)
    departures = weights @ estimates * solution.change.units[solution.response] + constants
    axes, triangle = np.linalg.qr((weights @ spaces.r_inverse).T)
    return f_test(solution, solve_triangular(triangle, departures, trans="T", check_finite=False), axes.T)


def _on_working(design: Design, solution: Solution, spaces: Subspaces, restriction: Linear) -> Combination:
    """A restriction as exact weights on the working coefficients, the largest of size one, and then its constant."""
    weights: dict[int, Any] = {}
    for place, weight in restriction.items():
        if place == CONSTANT or not weight:
            continue
        if not solution.kept[place]:
            state = "aliased" if any(relation.term == place for relation in solution.relations) else "held at zero"
            raise SuoraError(
                f"{shown(design.names[place])} is {state}, so it has no estimate to test. "
                "Leave it out of the hypothesis."
            )
        for working, part in spaces.coefficients[place].items():
            share = weight * part / Fraction(float(solution.change.units[place]))
            weights[working] = weights.get(working, 0) + share
    largest = max(map(abs, weights.values()), default=0) or 1
    weights[len(design.names)] = restriction.get(CONSTANT, Fraction(0))
    return {place: weight / largest for place, weight in weights.items()}


def _independent(restrictions: Sequence[Combination], spaces: Subspaces) -> tuple[Floats, Floats]:
    """Restrictions to the same effect that are far from parallel, without those that repeat others."""
    try:
        table = reduced(restrictions, np.append(row_lengths(spaces.r_inverse), 0.0))
    except OverflowError:
        raise SuoraError("The numbers in the hypothesis are past the range of float64. Use smaller ones.") from None
    has_terms = table[:, :-1].any(axis=1)
    if table[~has_terms, -1].any():
        raise SuoraError("The equations of the hypothesis contradict each other, so it cannot hold. Correct one.")
    if not has_terms.any():
        raise SuoraError('The hypothesis says nothing about the coefficients. Name a term, as in "x = 0".')
    return table[has_terms, :-1], table[has_terms, -1]


def anova_columns(design: Design, solution: Solution, type: int = 2) -> dict[str, Any]:
    """Analysis of variance: each term after those before it (type 1), or after all that do not contain it (type 2)."""
    if type not in (1, 2):
        raise SuoraError(f"anova has types 1 and 2, not {type!r}. For any other hypothesis, use test().")
    spaces = Subspaces(solution, "anova")
    lines = list(_sequential(design, solution, spaces) if type == 1 else _marginal(design, solution, spaces))
    denominator = df_residual(solution) if type == 1 else df_test(solution)
    return {
        "term": [*design.terms, "Residuals"],
        "df": np.array([*(df for df, _, _ in lines), df_residual(solution)], dtype=np.int64),
        "sum_sq": np.array([*(size * size for _, size, _ in lines), sse(solution)]),
        "f_value": np.array([*(f_value for _, _, f_value in lines), math.nan]),
        "p_value": np.array([*(f_p_value(f_value, df, denominator) for df, _, f_value in lines), math.nan]),
    }


def _classical(solution: Solution, effects: Floats) -> Line:
    df, size = len(effects), length(effects)
    return df, size, (size / sigma(solution)) ** 2 / df if df and sigma(solution) > 0 else math.nan


def _sequential(design: Design, solution: Solution, spaces: Subspaces) -> Iterator[Line]:
    for places in design.terms.values():
        yield _classical(solution, solution.effects[spaces.kept(places)])


def _marginal(design: Design, solution: Solution, spaces: Subspaces) -> Iterator[Line]:
    """As `Anova` of R's car: a robust test is of a term's coefficients, given those of the terms that contain it."""
    effects, root = solution.effects, solution.covariance.root
    for places, above in _with_containing(design):
        axes, n_given = spaces.added_by({*places, *above}), 0
        if above:
            given = spaces.added_by(above)
            axes, n_given = np.linalg.qr(axes @ given.T, mode="complete")[0].T @ axes, len(given)
        df, size, f_value = _classical(solution, axes[n_given:] @ effects)
        yield df, size, f_value if root is None else wald_f(axes @ effects, axes @ root, sigma(solution), n_given)


def _with_containing(design: Design) -> Iterator[tuple[list[int], set[int]]]:
    """The columns of each term, with those of the interactions that hold all its variables."""
    variables = {label: set(term) for label, term in design.variables.items()}
    interactions = [label for label in design.terms if len(variables[label]) > 1]
    for label, places in design.terms.items():
        containing = (other for other in interactions if variables[label] < variables[other])
        yield places, {place for other in containing for place in design.terms[other]}
