"""A fit in plain sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from suora.formula.tree import Poly, term_columns
from suora.inference.results import Results
from suora.views.text import count, number, shorten
from suora.wording import counted

_MOST_EFFECTS = 4
_NAME = 60


def in_short(fit: Results) -> Iterator[str]:
    """How well the model fits, and its clearest effects, as raw text."""
    response = shorten(fit.response, _NAME)
    rows = counted(fit.n, "row")
    if fit.df_model and fit.r2 >= 0:
        share = "over 99.9%" if 0.999 < fit.r2 < 1 else f"{100 * fit.r2:.1f}%"
        about = "" if fit.solution.spans_constant else " about zero"
        yield f"The model explains {share} of the variation in {response}{about}, across {rows}."
    else:
        yield f"The model was fitted to {rows}."
    if fit.sigma > 0:
        weighted = " at a row of weight one" if fit.solution.counts.log_weights else ""
        yield f"It typically misses {response} by about {number(fit.sigma, 3, fit.digits)}{weighted}."
    if fit.f_p_value >= 0.05:
        yield f"Chance alone could well give a fit this good (p = {number(fit.f_p_value, 2)})."
    yield from _effects(fit, response)


def _effects(fit: Results, response: str) -> Iterator[str]:
    clear = [column for column in _standing_alone(fit) if fit.p_value[column] < 0.05]
    others = ", with the other terms held fixed" if len(fit.design.terms) > 1 else ""
    intervals = fit.conf_int()
    for column in strongest(fit, clear, _MOST_EFFECTS):
        term, estimate = shorten(fit.names[column], _NAME), fit.coef[column]
        size, low, high = (number(value, 3, fit.digits) for value in (abs(estimate), *sorted(abs(intervals[column]))))
        change = f"{size} {'higher' if estimate > 0 else 'lower'}"
        if fit.design.columns[column].levels:
            finding = f"For {term}, {response} averages {change} than at the reference level"
        else:
            unit = "day" if fit.names[column] in fit.design.dates else "unit"
            finding = f"For each further {unit} of {term}, {response} averages {change}"
        yield f"{finding}{others} (95% interval: {low} to {high})."
    if len(clear) > _MOST_EFFECTS:
        yield f"Those are the clearest of {count(len(clear))} such terms with p below 0.05."


def _standing_alone(fit: Results) -> list[int]:
    """The coefficients that can be read one at a time: their columns are in no power, product or other term."""
    design = fit.design
    # Where a term is aliased, the terms that it repeats carry its effect too.
    carriers = {term for relation in fit.solution.relations for term in relation.weights}
    terms = list(design.variables.values())
    read = list(map(term_columns, terms))
    uses = Counter(name for names in read for name in names)
    return [
        place
        for place, column in enumerate(design.columns)
        if column.term >= 0 and place not in carriers and (design.has_intercept or not column.levels)
        if len(term := terms[column.term]) == 1 and not isinstance(term[0], Poly)
        if all(uses[name] == 1 for name in read[column.term])
    ]


def strongest(fit: Results, columns: Sequence[int], most: int) -> list[int]:
    """The `most` columns with the largest |t|, in the model's order; the first ones, if there is no t."""
    strengths = np.nan_to_num(np.abs(fit.t_value[list(columns)]), nan=-1.0)
    return sorted(columns[place] for place in np.argsort(-strengths, kind="stable")[:most])
