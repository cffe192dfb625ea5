"""A fit in plain sentences. Each is worded for the model at hand; where no short one is true, there is none."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from suora.data.batch import Given
from suora.formula.tree import Expression, Factor, Name, Poly, columns_of, term_columns
from suora.formula.unparse import label_of
from suora.inference.collinearity import HIGH_VIF, Predictors, per_column
from suora.inference.results import WEAK_F, Results
from suora.views.text import count, number
from suora.wording import counted, shorten, shorten_all

_NAME = 60
_MOST_EFFECTS = 4
_MOST_EXPLAINED = 3  # terms that need a sentence of their own


def rows_used(fit: Results) -> str:
    """Such as `32 rows, counted 90 times by carb`."""
    counts, parts = fit.solution.counts, [counted(int(fit.solution.counts.n_rows), "row")]

    def by(column: str | None) -> str:
        return "" if column is None or isinstance(column, Given) else f" by {shorten(column, _NAME)}"

    if fit.roles.counts is not None or counts.n != counts.n_rows:
        parts.append(f"counted {count(counts.n)} times{by(fit.roles.counts)}")
    if fit.is_weighted:
        parts.append(f"weighted{by(fit.roles.weights)}")
    return ", ".join(parts)


class _Terms:
    """How the terms of a model bear on each other's meaning."""

    def __init__(self, fit: Results) -> None:
        self.design = design = fit.design
        self._read = {label: term_columns(term) for label, term in design.variables.items() if label in design.terms}
        self._readers: dict[str, list[str]] = defaultdict(list)
        for label, names in self._read.items():
            for name in names:
                self._readers[name].append(label)
        # Where a term is aliased, the terms that it repeats carry its effect too.
        self._carriers = {term for each in fit.solution.relations for term in (each.term, *each.weights)}
        self.short = dict(zip(design.terms, shorten_all(list(design.terms), _NAME), strict=True))

    def partners(self, label: str) -> list[str]:
        """The other terms that are made of any of the same columns."""
        return list(
            dict.fromkeys(
                other for name in sorted(self._read[label]) for other in self._readers[name] if other != label
            )
        )

    def levels(self, label: str) -> tuple[tuple[int, int], ...]:
        return self.design.columns[self.design.terms[label][0]].levels

    def reference(self, label: str, factor: int) -> str | None:
        """The level of a factor that has no column in a term, if there is one."""
        used = {
            place for at in self.design.terms[label] for own, place in self.design.columns[at].levels if own == factor
        }
        absent = [text for place, text in enumerate(self.design.levels[factor].texts) if place not in used]
        return shorten(absent[0], _NAME) if absent else None

    def is_simple(self, label: str) -> bool:
        """Whether a term is one number or one factor, none of whose columns has a part in aliasing."""
        places = self.design.terms[label]
        is_single = len(self.design.variables[label]) == 1 and (len(places) == 1 or bool(self.levels(label)))
        return is_single and self._carriers.isdisjoint(places)

    def stands_alone(self, label: str) -> bool:
        """Whether a term can change while the others stay as they are."""
        return self.is_simple(label) and all(len(self._readers[name]) == 1 for name in self._read[label])

    def conditions(self, label: str) -> list[str]:
        """Where the interactions of a simple term vanish; empty unless those are all its partners."""
        (own,), conditions = self.design.variables[label], {}
        for other in self.partners(label):
            if own not in (variables := self.design.variables[other]):
                return []
            factors = {self.design.factors[factor].column: factor for factor, _ in self.levels(other)}
            for variable in variables:
                if variable == own:
                    continue
                if not self._read[label].isdisjoint(columns := set(columns_of(variable))):
                    return []
                if isinstance(variable, Name | Factor) and (name := min(columns)) in factors:
                    conditions[name] = self.reference(other, factors[name])
                else:
                    argument = variable.argument if isinstance(variable, Poly) else variable
                    conditions[label_of(argument)] = "0" if isinstance(argument, Expression) else None
        if None in conditions.values():
            return []
        return [f"{shorten(name, _NAME)} is {value}" for name, value in conditions.items()]


def how_to_read(fit: Results) -> Iterator[str]:
    """What the estimates of the table mean, as raw text."""
    terms, labels = _Terms(fit), list(fit.design.terms)
    alone = [label for label in labels if terms.stands_alone(label)]
    others = _held_fixed(fit)
    slopes = [terms.short[label] for label in alone if not terms.levels(label)]
    if slopes and len(alone) == len(labels):
        yield f"A slope is the change in the response for one more unit of its term{others}."
    elif slopes:
        yield f"The slope of {_some(slopes, 'or')} is the change in the response for one more unit of it{others}."
    references = {label: terms.reference(label, terms.levels(label)[0][0]) for label in alone if terms.levels(label)}
    if named := [
        f"{fit.design.factors[terms.levels(label)[0][0]].column}[{text}]" for label, text in references.items() if text
    ]:
        whose = (
            "A category's estimate"
            if len(alone) == len(labels) == len(slopes) + len(named)
            else (f"An estimate for {_some([terms.short[label] for label, text in references.items() if text], 'or')}")
        )
        yield f"{whose} is its difference from the reference: {_some(shorten_all(named, _NAME), 'and')}."
    if whole := [terms.short[label] for label, text in references.items() if not text]:
        yield f"Each level of {whole[0]} has an intercept of its own."
    yield from _entangled(terms, [label for label in labels if not terms.stands_alone(label)])


def _held_fixed(fit: Results) -> str:
    held = ["the other terms"] * (len(fit.design.terms) > 1) + shorten_all(list(fit.design.effect_sizes), _NAME)
    return f", with {_some(held, 'and')} held fixed" if held else ""


def _entangled(terms: _Terms, labels: list[str]) -> Iterator[str]:
    explained = 0
    for label in labels:
        if explained == _MOST_EXPLAINED or not (terms.is_simple(label) and (conditions := terms.conditions(label))):
            continue
        where, levels = _some(conditions, "and"), terms.levels(label)
        if not levels:
            yield f"The slope of {terms.short[label]} holds only where {where}."
        elif reference := terms.reference(label, levels[0][0]):
            yield f"The estimates for {terms.short[label]} are differences from {reference} only where {where}."
        explained += 1
    if any(len(terms.design.variables[label]) > 1 for label in labels):
        yield "Terms that interact cannot be read one at a time: compare the model's predictions instead."
    curves = [label for label in labels if len(terms.design.variables[label]) == 1 and not terms.levels(label)]
    if any(len(terms.design.terms[label]) > 1 or set(terms.partners(label)) & set(curves) for label in curves[:100]):
        yield "Terms made of the same column describe one curve together, and cannot be read one at a time."


def _some(names: Sequence[str], conjunction: str) -> str:
    if len(names) > 2 * _MOST_EXPLAINED:
        names = [*names[: 2 * _MOST_EXPLAINED - 1], f"{count(len(names) - 2 * _MOST_EXPLAINED + 1)} more"]
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}" if len(names) > 1 else names[0]


def in_short(fit: Results) -> Iterator[str]:
    """How well the model fits, and its clearest effects, as raw text."""
    response = shorten(fit.response, _NAME)
    if fit.first_stage:
        names = _some(shorten_all(list(fit.first_stage), _NAME), "and")
        yield (
            f"The model was fitted to {rows_used(fit)}, with instruments for {names}. It holds only if those are valid."
        )
        if any(each.statistic < WEAK_F for each in fit.instrument_tests[: len(fit.first_stage)]):
            yield "The instruments are weak, so the estimates and their intervals may mislead."
            return
    elif fit.design.effect_sizes and fit.r2_within >= 0:
        yield (
            f"The model explains {100 * fit.r2:.1f}% of the variation in {response}, across {rows_used(fit)}. Its "
            f"terms explain {100 * fit.r2_within:.1f}% of what the fixed effects leave."
        )
    elif fit.df_model and fit.r2 >= 0 and fit.solution.spans_constant:
        share = "over 99.9%" if 0.999 < fit.r2 < 1 else f"{100 * fit.r2:.1f}%"
        yield f"The model explains {share} of the variation in {response}, across {rows_used(fit)}."
    else:
        yield f"The model was fitted to {rows_used(fit)}."
    if not fit.solution.is_centred:
        yield "It has no intercept, so its R-squared is measured about zero and says little of how well it fits."
    if fit.sigma > 0:
        weighted = " at a row of weight one" if fit.is_weighted else ""
        yield f"It typically misses {response} by about {number(fit.sigma, 3, fit.digits)}{weighted}."
    if fit.f_p_value >= 0.05:
        found = "slopes this large" if fit.design.has_bar else "a fit this good"
        yield f"Chance alone could well give {found} (p = {number(fit.f_p_value, 2)})."
    if fit.has_std_errors:
        yield from _effects(fit, response)


def _effects(fit: Results, response: str) -> Iterator[str]:
    terms, design = _Terms(fit), fit.design
    alone = [label for label in design.terms if terms.stands_alone(label)]
    collinear = _collinear(fit, alone)
    readable = {
        place: label
        for label in alone
        if label not in collinear and all(terms.reference(label, factor) for factor, _ in terms.levels(label))
        for place in design.terms[label]
    }
    clear = [place for place in readable if fit.p_value[place] < 0.05]
    others = _held_fixed(fit)
    intervals, chosen = fit.conf_int(), strongest(fit, clear, _MOST_EFFECTS)
    for place, name in zip(chosen, shorten_all([fit.names[place] for place in chosen], _NAME), strict=True):
        estimate = fit.coef[place]
        size, low, high = (number(value, 3, fit.digits) for value in (abs(estimate), *sorted(abs(intervals[place]))))
        change = f"{response} averages {size} {'higher' if estimate > 0 else 'lower'}"
        if levels := design.columns[place].levels:
            finding = (
                f"For {name}, {change} than at the reference level ({terms.reference(readable[place], levels[0][0])})"
            )
        else:
            finding = f"For each further {'day' if fit.names[place] in design.dates else 'unit'} of {name}, {change}"
        yield f"{finding}{others} (95% interval: {low} to {high})."
    if len(clear) > _MOST_EFFECTS:
        yield f"Those are the clearest of {count(len(clear))} such terms with p below 0.05."
    if collinear:
        names = _some([terms.short[label] for label in collinear], "and")
        yield (
            f"The other terms nearly determine {names}, so the data say little about "
            f"{'their' if collinear[1:] else 'its'} own effect."
        )


def _collinear(fit: Results, labels: list[str]) -> list[str]:
    if len(fit.design.terms) < 2 or fit.solution.constant is None or not fit.solution.is_ordinary:
        return []
    predictors = Predictors(fit.design, fit.solution, "A summary")
    vifs = predictors.vifs()
    return [label for label in labels if per_column(*vifs[label]) >= HIGH_VIF and not predictors.is_structural(label)]


def strongest(fit: Results, columns: Sequence[int], most: int) -> list[int]:
    """The `most` columns with the largest |t|, in the model's order; the first ones, if there is no t."""
    strengths = np.nan_to_num(np.abs(fit.t_value[list(columns)]), nan=-1.0)
    return sorted(columns[place] for place in np.argsort(-strengths, kind="stable")[:most])
