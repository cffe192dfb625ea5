"""F tests under a fit's covariance: of linear hypotheses, of each term, and of one fit nested in another."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import compress
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from suora.design.design import Design
from suora.errors import Caution, SuoraError
from suora.inference.restrictions import CONSTANT, Linear, read_restrictions
from suora.inference.results import Results
from suora.inference.statistics import df_residual, df_test, f_p_value, is_unseen, sigma, sse, wald_f
from suora.inference.subspaces import Subspaces, reduced
from suora.numerics.double_double import Floats
from suora.numerics.linalg import length, row_lengths
from suora.numerics.solution import CHOSEN, Method, Solution
from suora.numerics.sparse import Combination
from suora.wording import listed, shown

Line = tuple[int, float, float]  # a term's degrees of freedom, the length of its effects, and its F

_AGREEMENT = 1e-7  # between figures of two fits, each of which has at least seven digits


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
    if not spread > 0 or is_unseen(solution.covariance.unseen, axes).any():
        f_value = math.nan
    else:
        f_value = float(
            np.mean((departures / spread) ** 2) if root is None else wald_f(departures, axes @ root, spread)
        )
    return FTest(f_value, len(axes), df, float(f_p_value(f_value, len(axes), df)))


def wald_test(design: Design, solution: Solution, hypothesis: str | Sequence[str]) -> FTest:
    spaces, restrictions = Subspaces(solution, "A test"), read_restrictions(hypothesis, design)
    for place in (place for each in restrictions for place, weight in each.items() if place != CONSTANT and weight):
        if not solution.unit_errors[place] > 0:
            held = "held at zero" if solution.coef[place] == 0 else "fixed by a constraint"
            state = "aliased" if any(relation.term == place for relation in solution.relations) else held
            raise SuoraError(
                f"{shown(design.names[place])} is {state}, so it has no estimate to test. "
                "Leave it out of the hypothesis."
            )
    return f_test(solution, *_departures(solution, spaces, restrictions))


def _departures(solution: Solution, spaces: Subspaces, restrictions: Sequence[Linear]) -> tuple[Floats, Floats]:
    """How far the fit is from some restrictions along orthonormal rows in the coordinates of `effects`, and those."""
    exact = []
    for restriction in restrictions:
        weights = spaces.on_working({place: weight for place, weight in restriction.items() if place != CONSTANT})
        largest = max(map(abs, weights.values()), default=0) or 1
        weights[len(solution.coef)] = restriction.get(CONSTANT, Fraction(0))
        exact.append({place: weight / largest for place, weight in weights.items()})
    table, constants = _independent(exact, spaces)
    departures, root = spaces.combined(table)
    axes, triangle = np.linalg.qr(root.T)
    if (
        solution.method is Method.CONSTRAINED
        and (np.abs(triangle.diagonal()) <= _AGREEMENT * np.abs(table) @ row_lengths(spaces.r_inverse)).any()
    ):
        raise SuoraError("The constraints of the fit already decide a part of this hypothesis. Leave that part out.")
    return solve_triangular(triangle, departures + constants, trans="T", check_finite=False), axes.T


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
    """Analysis of variance: each term after those before it (type 1), after all that do not contain it (type 2),
    or after all others under sum-to-zero coding (type 3).
    """
    if type not in (1, 2, 3):
        raise SuoraError(f"anova has types 1, 2 and 3, not {type!r}. For any other hypothesis, use test().")
    spaces = Subspaces(solution, "anova")
    if solution.method is Method.CONSTRAINED:
        raise SuoraError("Under constraints a term cannot be left out on its own, so there is no anova. Use test.")
    if type == 1 and not solution.has_hat_matrix:
        raise SuoraError("Under instruments the sums of squares do not add up, so there is no type 1. Use type 2.")
    lines = list({1: _sequential, 2: _marginal, 3: _averaged}[type](design, solution, spaces))
    denominator = df_residual(solution) if type == 1 else df_test(solution)
    return {
        "term": [*design.terms, "Residuals"],
        "df": np.array([*(df for df, _, _ in lines), df_residual(solution)], dtype=np.int64),
        "sum_sq": np.array([*(size * size for _, size, _ in lines), sse(solution)]),
        "f_value": np.array([*(f_value for _, _, f_value in lines), math.nan]),
        "p_value": np.array([*(f_p_value(f_value, df, denominator) for df, _, f_value in lines), math.nan]),
    }


def anova_notes(solution: Solution, columns: Mapping[str, Any]) -> Iterator[str]:
    """Why some terms of a table have no F."""
    lines = [
        line[:2]
        for line in zip(columns["term"][:-1], columns["df"], columns["f_value"], strict=False)
        if np.isnan(line[2])
    ]
    if unknown := list(compress(columns["term"], np.isnan(columns["sum_sq"]))):
        lines = [line for line in lines if line[0] not in unknown]
        yield Caution(
            f"Type 3 has no test of {listed(unknown)}: it averages over an empty cell or an aliased term. Use type 2."
        )
    if empty := [term for term, df in lines if not df]:
        yield f"There is no F for {listed(empty)}: each adds nothing to the terms that it is tested after."
    if terms := [term for term, df in lines if df]:
        yield f"There is no F for {listed(terms)}: {_why_no_test(solution)}."


def _why_no_test(solution: Solution) -> str:
    if not sigma(solution) > 0:
        return "the fit leaves no residuals to test against"
    if solution.covariance.label == CHOSEN.label:
        return "the terms were chosen from the same rows"
    if solution.covariance.df_test is None:
        return "the residuals are too few to estimate a robust covariance of these coefficients"
    return (
        "clustered errors cannot estimate the variance of what single clusters determine, or of more coefficients "
        "together than there are clusters"
    )


def _classical(solution: Solution, effects: Floats) -> Line:
    df, size = len(effects), length(effects)
    return (
        df,
        size,
        (size / sigma(solution)) ** 2 / df
        if df and sigma(solution) > 0 and solution.covariance.label != CHOSEN.label
        else math.nan,
    )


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
        if root is not None:
            is_seen = not is_unseen(solution.covariance.unseen, axes[n_given:]).any()
            f_value = wald_f(axes @ effects, axes @ root, sigma(solution), n_given) if is_seen else math.nan
        yield df, size, f_value


def _averaged(design: Design, solution: Solution, spaces: Subspaces) -> Iterator[Line]:
    """Each term's effect, averaged equally over the levels of the factors that it interacts with."""
    alike = defaultdict(list)
    for place, column in enumerate(design.columns):
        alike[tuple(name for name, _ in column.numbers)].append(place)
    for places in design.terms.values():
        restrictions = _average_effects(design, places, alike)
        if not all(_is_estimable(solution, each) for each in restrictions) and any(
            len(each) > 1 for each in restrictions
        ):
            yield len(places), math.nan, math.nan
            continue
        if all(len(each) == 1 for each in restrictions):
            axes = spaces.added_by(places)
            departures = axes @ solution.effects
        else:
            kept = [{place: weight for place, weight in each.items() if solution.kept[place]} for each in restrictions]
            departures, axes = _departures(solution, spaces, kept)
        yield len(axes), length(departures), f_test(solution, departures, axes).f_value if len(axes) else math.nan


def _average_effects(design: Design, places: list[int], alike: Mapping[tuple[str, ...], list[int]]) -> list[Linear]:
    """For each column of a term, the coefficient that it would have if the other factors' codes added up to zero."""
    columns, sizes = design.columns, [len(levels.texts) for levels in design.levels]
    own = {factor: {dict(columns[at].levels)[factor] for at in places} for factor, _ in columns[places[0]].levels}
    references = {factor: min(set(range(sizes[factor])) - used, default=None) for factor, used in own.items()}
    contrasted = {factor for factor, reference in references.items() if reference is not None}
    effects: list[Linear] = []
    others: dict[tuple[str, ...], list[tuple[int, dict[int, int]]]] = {}
    for place in places:
        if (key := tuple(name for name, _ in columns[place].numbers)) not in others:
            found = (
                (at, dict(columns[at].levels)) for at in alike[key] if columns[at].term not in (-1, columns[place].term)
            )
            others[key] = [
                (at, levels) for at, levels in found if contrasted <= levels.keys() and levels.keys() - own.keys()
            ]
        effects.append({place: Fraction(1)})
        for at, levels in others[key]:
            shared = (
                (levels[factor], level, references[factor])
                for factor, level in columns[place].levels
                if factor in levels
            )
            if sign := math.prod((theirs == level) - (theirs == reference) for theirs, level, reference in shared):
                effects[-1][at] = Fraction(sign, math.prod(sizes[factor] for factor in levels.keys() - own.keys()))
    return effects


def _is_estimable(solution: Solution, weights: Linear) -> bool:
    """Whether a combination of the coefficients is the same whichever of some aliased terms is left out."""
    for relation in solution.relations:
        parts = [
            float(weights.get(relation.term, 0)),
            *(-own * weights.get(at, 0) for at, own in relation.weights.items()),
        ]
        if abs(sum(parts)) > _AGREEMENT * sum(map(abs, parts)):
            return False
    return True


def _with_containing(design: Design) -> Iterator[tuple[list[int], set[int]]]:
    """The columns of each term, with those of the interactions that hold all its variables."""
    variables = {label: set(term) for label, term in design.variables.items()}
    interactions = [label for label in design.terms if len(variables[label]) > 1]
    for label, places in design.terms.items():
        containing = (other for other in interactions if variables[label] < variables[other])
        yield places, {place for other in containing for place in design.terms[other]}


def nested_test(first: Results, second: Results) -> FTest | str:
    """The test of the larger fit's further terms, under its `vcov`; or the reason why there is none."""
    small, large = sorted((first, second), key=lambda fit: fit.rank)
    if reason := _why_not_comparable(first, second):
        return reason
    if small.rank == large.rank:
        return "they have the same number of coefficients, so neither is nested in the other"
    if (shared := _shared_columns(small, large)) is not None:
        axes = Subspaces(large.solution, "compare").added_by(set(range(len(large.names))) - shared)
        effects = axes @ large.solution.effects
        # Only if the rows and columns are truly the same does the larger fit give the smaller one's SSE.
        left = length(np.append(effects, large.solution.residual_length))
        if len(axes) == large.rank - small.rank and _agree(left, small.solution.residual_length, _noise(large)):
            return f_test(large.solution, effects, axes)
        return "the terms that they share do not hold the same values in both"
    has_constant = large.solution.spans_constant or not small.design.has_intercept
    if not (
        has_constant and large.design.spans(small.design)
    ) or small.solution.residual_length < large.solution.residual_length * (1 - _AGREEMENT):
        return "the terms of the smaller are not all in the larger, so they are not nested"
    if large.solution.covariance.root is not None:
        return "a robust test needs each term of the smaller to be written the same in the larger"
    df, gain = large.rank - small.rank, max(small.sse - large.sse, 0.0)
    f_value = gain / df / large.sigma**2 if large.sigma > 0 else math.nan
    return FTest(f_value, df, int(large.df_residual), float(f_p_value(f_value, df, large.df_residual)))


def _why_not_comparable(first: Results, second: Results) -> str | None:
    if reason := why_other_data(first, second):
        return reason
    if first.design.effect_sizes != second.design.effect_sizes:
        return "they absorb different fixed effects"
    for fit in (first, second):
        if fit.vcov == CHOSEN.label:
            return "the terms of one were chosen from the same rows"
        if fit.first_stage:
            return "one of them has instruments"
        if not fit.solution.is_projection or fit.rank + len(fit.solution.relations) < len(fit.names):
            return "one of them is penalised or constrained, or has no standard errors"
    return None if _have_same_weights(first, second) else "they weight the rows differently"


def _have_same_weights(first: Results, second: Results) -> bool:
    return _agree(first.solution.counts.log_weights, second.solution.counts.log_weights, _AGREEMENT)


def why_other_data(first: Results, second: Results) -> str | None:
    """What shows that two fits do not explain the same values, if anything does."""
    if first.response != second.response and first.formula and second.formula:
        return f"they have different responses ({first.response} and {second.response})"
    if first.n != second.n:
        return f"they were fitted on different rows ({first.n:,} and {second.n:,} of them)"
    is_alike = first.design.effect_sizes == second.design.effect_sizes and _have_same_weights(first, second)
    if not (first.solution.is_ordinary and second.solution.is_ordinary and is_alike):
        return None
    sizes = [length(np.append(fit.solution.effects, fit.solution.residual_length)) for fit in (first, second)]
    is_same = _agree(sizes[0], sizes[1])
    if first.solution.spans_constant and second.solution.spans_constant:
        is_same &= _agree(first.solution.total_length, second.solution.total_length)
        is_same &= _agree(_response_sum(first), _response_sum(second), _AGREEMENT * sizes[0])
    return None if is_same else "they were fitted on different rows, responses or weights"


def _response_sum(fit: Results) -> float:
    constant = fit.solution.constant
    assert constant is not None
    return float(fit.solution.effects @ (constant / length(constant)))


def _noise(fit: Results) -> float:
    return math.pow(10, 1 - min(fit.digits, 12)) * float(fit.solution.total_length)


def _agree(first: float, second: float, slack: float = 0.0) -> bool:
    return abs(first - second) <= _AGREEMENT * max(abs(first), abs(second)) + slack


def _shared_columns(small: Results, large: Results) -> set[int] | None:
    """The places in the larger fit of all the smaller's kept columns, if it has them."""
    kept = np.flatnonzero(small.solution.kept).tolist()
    if small.design.has_names and large.design.has_names:
        places = {name: place for place, name in enumerate(large.names)}
        names = [small.names[place] for place in kept]
        return {places[name] for name in names} if all(name in places for name in names) else None
    # The names x0, x1, ... say nothing, so a column is known by its moments.
    is_centred = small.design.has_intercept and large.design.has_intercept
    own, others = (_signatures(fit, is_centred) for fit in (small, large))
    shared = set()
    for signature in own[kept]:
        misses = np.abs(others - signature).max(axis=1)
        if misses.min() > _AGREEMENT:
            return None
        shared.add(int(misses.argmin()))
    return shared


def _signatures(fit: Results, is_centred: bool) -> Floats:
    """For each column, the logarithm of its length, its cosine with the response, and the same about the means."""
    columns, effects = fit.solution.written_factor().T, fit.solution.effects
    figures = []
    for first in range(1 + is_centred):
        lengths = np.maximum(row_lengths(columns[:, first:]), np.finfo(np.float64).tiny)
        response = length(np.append(effects[first:], fit.solution.residual_length)) or 1.0
        figures += [np.log(lengths), (columns[:, first:] / lengths[:, None]) @ (effects[first:] / response)]
    return np.column_stack(figures)
