"""The sentences on everything that a user should know of a fit."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress

from suora.design.contrasts import MANY_LEVELS, absorbing
from suora.design.design import Design
from suora.errors import Caution
from suora.fitting.options import Options
from suora.inference.statistics import n_parameters
from suora.numerics.moments import RowCounts
from suora.numerics.normal_equations import WANTED_DIGITS
from suora.numerics.solution import Method, Relation, Solution
from suora.wording import counted, keyword, listed, shown

_MOST_NAMED = 10
ROUGH_SSE = 1e-3


def data_notes(design: Design, counts: RowCounts) -> Iterator[str]:
    """On the rows and columns, whatever the solver."""
    if counts.n_dropped:
        missing = [f"{name}: {count:,}" for name, count in counts.missing.items() if count]
        columns = ", ".join(missing[:_MOST_NAMED]) + (", ..." if len(missing) > _MOST_NAMED else "")
        yield f"{counted(counts.n_dropped, 'row')} with missing values left out ({columns})."
    if counts.n_weightless:
        yield f"{counted(counts.n_weightless, 'row')} with a weight or count of zero left out."
    if singletons := counts.absorbed.n_singletons:
        yield (
            f"{counted(singletons, 'singleton')} left out: a row that is alone in its level of a fixed effect is "
            "fitted exactly, and says nothing of the slopes."
        )
    if design.dates:
        yield f"Dates and times ({listed(design.dates)}) are in days since 1970-01-01, and durations in days."
    for factor, levels in zip(design.factors, design.levels, strict=True) if design.factors else ():
        if len(levels.texts) == 1:
            yield Caution(
                f"Column {shown(factor.column)} is {shown(levels.texts[0])} in every row used, "
                "so there is no other level to compare it with."
            )
        if len(levels.texts) > MANY_LEVELS and design.formula and (instead := absorbing(design.formula, factor.column)):
            yield (
                f"Column {shown(factor.column)} has {len(levels.texts):,} levels. As a fixed effect it gives the same "
                f"slopes far sooner: {instead}"
            )
        if groups := levels.lookalikes():
            yield Caution(
                f"Column {shown(factor.column)} has levels that look alike and are kept apart: "
                f"{'; '.join(map(listed, groups[:_MOST_NAMED]))}. If they mean the same, spell them the same."
            )


def solution_notes(design: Design, solution: Solution, options: Options) -> Iterator[str]:
    """On how the coefficients were found, and on aliased terms, undefined figures and lost digits."""
    is_constrained = bool(options.penalty_keywords)
    if solution.method is Method.ITERATIVE and design.n_columns <= solution.counts.n:
        yield from _iteration_notes(design, solution)
    elif solution.r is None and not is_constrained:
        yield Caution(
            f"There are more terms ({design.n_columns:,}) than rows ({solution.counts.n:,}), so many sets of slopes "
            f"fit {'equally well' if solution.residual_length else 'exactly'}. These are the minimum-norm solution, "
            f"and have no standard errors or tests. To predict new rows, try {keyword('ridge', 1)} or fewer terms."
        )
    if is_constrained:
        yield from _constraint_notes(design, solution, options)
    if solution.relations:
        yield from _aliasing_notes(design, solution.relations)
    if not solution.total_length:
        undefined = "R² is" if solution.r is None else "R², F and the tests are"
        if solution.counts.absorbed.rank:
            yield f"The fixed effects determine {design.response}, so the within R², F and the tests are undefined."
        else:
            yield f"The response {design.response} does not vary, so {undefined} undefined."
    if solution.r is not None:
        if solution.counts.n_free <= solution.rank:
            yield "There are no more rows than coefficients, so standard errors and tests are undefined."
        elif solution.total_length and not solution.residual_length:
            yield (
                "The fit is exact: the residuals are no larger than the rounding of the data. "
                "The SSE is given as 0, and t, F and the likelihood are undefined."
            )
        if solution.rank == solution.spans_constant and solution.method is not Method.CONSTRAINED:
            yield (
                f"The model holds only {'fixed effects' if design.effect_sizes else 'a constant'}, so it has no F test."
            )
    if solution.digits < WANTED_DIGITS:
        yield Caution(
            f"The coefficients can be vouched for to only {solution.digits:g} digits, as the terms are close to "
            "collinear. Drop or combine the terms that overlap."
        )
    for term, weights in (
        solution.near_relations().items() if solution.method not in (Method.TWO_STAGE, Method.CONSTRAINED) else ()
    ):
        # High powers always lean on lower ones, and the shifted basis has already dealt with that.
        # A level nearly follows from the others if the reference is rare, which is no reason to leave it out.
        if weights and design.columns[term].degree < 2 and not design.columns[term].levels:
            yield (
                f"{design.names[term]} is very nearly {design.relation_text(weights)}. It is kept, but the "
                "data can hardly tell these terms apart; if the relation is meant to be exact, leave one out."
            )
    if solution.sse_error > ROUGH_SSE:
        yield Caution(
            "The SSE and the standard errors may have fewer than 3 correct digits, as the residuals are tiny beside "
            "the largest terms or rows. Look for extreme rows, and for terms that overlap."
        )


def _aliasing_notes(design: Design, relations: Sequence[Relation]) -> Iterator[str]:
    for relation in relations[:_MOST_NAMED]:
        name, others = design.names[relation.term], design.relation_text(relation.weights)
        if relation.is_exact:
            yield Caution(
                f"{name} is aliased: {name} = {others} to within rounding, "
                "so it adds nothing to the terms before it and has no coefficient."
            )
        else:
            yield Caution(
                f"{name} is treated as aliased, and has no coefficient: it differs from {others} by too little to "
                "measure beside the largest rows. Look for extreme values and weights."
            )
    if rest := relations[_MOST_NAMED:]:
        yield Caution(f"More terms are aliased: {listed([design.names[relation.term] for relation in rest])}.")


def _iteration_notes(design: Design, solution: Solution) -> Iterator[str]:
    yield (
        f"The moments of {design.n_columns:,} terms would not fit in memory, so the slopes were found by iteration. "
        "There are no standard errors or tests, and the rank is an upper bound."
    )
    if solution.rank < design.n_columns:
        yield f"Terms that do not vary are given a coefficient of 0: {listed(_slopes_of_zero(design, solution))}."
    if not solution.is_unique:
        yield Caution("Some terms determine others, so of the slopes that fit equally these are the shortest.")


def _slopes_of_zero(design: Design, solution: Solution) -> list[str]:
    first = int(design.has_intercept)
    return list(compress(design.names[first:], solution.coef[first:] == 0))


def _constraint_notes(design: Design, solution: Solution, options: Options) -> Iterator[str]:
    if options.is_penalised:
        sizes = [f"{name} of {size:g}" for name, size in (("lasso", options.lasso), ("ridge", options.ridge)) if size]
        slopes = "the slopes, per standard deviation of their terms," if options.standardize else "the slopes"
        yield (
            f"A {' and a '.join(sizes)} shrink{'s' * (len(sizes) == 1)} {slopes} towards 0. "
            "The estimates are biased, so they have no standard errors or tests."
        )
        if options.lasso:
            n_slopes = design.n_columns - design.has_intercept
            yield (
                f"{n_slopes - len(_slopes_of_zero(design, solution)):,} of the {counted(n_slopes, 'slope')} are not 0."
            )
        if math.isnan(n_parameters(solution)):
            yield "The iteration does not give the effective degrees of freedom, so sigma, AIC and BIC are undefined."
    if options.positive:
        held = _slopes_of_zero(design, solution)
        note = f"The slopes are held non-negative, which keeps {listed(held) if held else 'none of them'} at 0."
        if solution.r is not None:
            note += " Standard errors are those of the terms left free, as if these had been chosen beforehand."
        elif not options.is_penalised:
            note += " With more terms than rows, other slopes may fit as well, and there are no standard errors."
        yield note
    if options.constraints:
        texts = [each.text for each in options.penalty(design).constraints]
        binding = list(dict.fromkeys(texts[place] for place in solution.binding))
        note = (
            f"These constraints hold as equations: {listed(binding)}."
            if binding
            else f"The fit meets {listed(list(dict.fromkeys(texts)))} by itself."
        )
        if binding and solution.r is not None:
            note += " Standard errors and degrees of freedom are those of a fit with them, and there is no F test."
        yield note
