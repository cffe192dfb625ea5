"""`suora.compare`: fits side by side, as text, Markdown, LaTeX and HTML. Users' names stay text in each."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from suora.data.frames import make_table
from suora.errors import SuoraError
from suora.formula.unparse import loose_label
from suora.inference.hypotheses import FTest, nested_test, why_other_data
from suora.inference.results import Results
from suora.views.text import UNDEFINED, Grid, count, html_text, notebook_html, number, p_value, plain, width
from suora.wording import listed, shown

_FIGURES = ("n", "rank", "df_residual", "sse", "sigma", "r2", "adj_r2", "aic", "bic")

_STARS = {"***": 0.001, "**": 0.01, "*": 0.05}
_LATEX = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    **{mark: f"${mark}$" for mark in "<>|"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "²": "$^2$",
    "[": "{[}",  # at the start of a row, this and the star would be read as options of \\
    "]": "{]}",
    "*": "{*}",
    "`": "{`}",
}
_LATEX_NUMBER = re.compile(r"(\(?)(-?[\d.]+)(?:e([+-]\d+))?(\)?)(\**)")

Row = Sequence[str]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """`tests` holds each fit's F test against the fit whose place is in `against`, or None; `notes` say why not."""

    fits: tuple[Results, ...]
    names: tuple[str, ...]
    tests: tuple[FTest | None, ...]
    against: tuple[int | None, ...]
    notes: tuple[str, ...]
    terms: tuple[str, ...]  # those that are shown
    labels: Mapping[str, str]  # in place of the names of terms, responses and effects
    cv_rmse: tuple[float, ...] = ()  # of each fit, if they were cross-validated

    @property
    def cv_ranks(self) -> list[float]:
        """From 1, for the least error."""
        return [
            math.nan if math.isnan(own) else 1.0 + sum(other < own for other in self.cv_rmse) for own in self.cv_rmse
        ]

    def overview(self) -> Any:
        """A table with one row for each fit: its figures, and its test against an earlier fit."""
        columns: dict[str, Any] = {"model": list(self.names)}
        overviews = [fit.overview_columns() for fit in self.fits]
        columns |= {name: [overview[name][0] for overview in overviews] for name in _FIGURES}
        for name in ("f_value", "df", "p_value"):
            columns[name] = [float(vars(test)[name]) if test else math.nan for test in self.tests]
        columns["against"] = ["" if place is None else self.names[place] for place in self.against]
        if self.cv_rmse:
            columns |= {"cv_rmse": list(self.cv_rmse), "cv_rank": self.cv_ranks}
        return make_table(columns, self.fits[0].table_kind)

    def to_markdown(self, digits: int = 4, stars: bool = True) -> str:
        """The table, with estimates to `digits` significant digits and `stars` for small p-values."""
        return _as_markdown(self, digits, stars)

    def to_latex(self, digits: int = 4, stars: bool = True) -> str:
        """The same as a `tabular`, which needs no package."""
        return _as_latex(self, digits, stars)

    def to_html(self, digits: int = 4, stars: bool = True) -> str:
        return _as_html(self, digits, stars)

    def _repr_html_(self) -> str:
        return self.to_html()

    def __repr__(self) -> str:
        return _as_text(self)


def comparison_of(
    fits: tuple[Results, ...], names: Sequence[str] | None, keep: Any, drop: Any, labels: Mapping[str, str] | None
) -> Comparison:
    titles = tuple(f"({place})" for place in range(1, len(fits) + 1)) if names is None else tuple(map(str, names))
    if len(titles) != len(fits) or isinstance(names, str):
        raise SuoraError(f"names= must be a list with one name for each of the {len(fits)} fits.")
    against, results = zip((None, None), *(_nearest_test(fits, place) for place in range(1, len(fits))), strict=True)
    notes = [
        f"No F test of {titles[place]} against {titles[place - 1]}: {result}."
        for place, result in enumerate(results)
        if isinstance(result, str)
    ]
    tests = tuple(result if isinstance(result, FTest) else None for result in results)
    terms = [name for fit in fits for name in fit.names] if keep is None else _named(fits, keep)
    dropped = set(_named(fits, drop or ()))
    chosen = tuple(name for name in dict.fromkeys(terms) if name not in dropped)
    return Comparison(
        fits, titles, tests, against, (*notes, *_criteria_notes(fits, titles)), chosen, _labels(fits, labels)
    )


def _named(fits: Sequence[Results], wanted: str | Sequence[str]) -> list[str]:
    """The coefficients that some names stand for, in that order."""
    known: dict[str, list[str]] = defaultdict(list)
    for fit in fits:
        for place, name in enumerate(fit.names):
            column = fit.design.columns[place]
            is_level = len(column.levels) == 1 and not column.numbers
            for key in (name, fit.design.factors[column.levels[0][0]].column) if is_level else (name,):
                known[loose_label(key)].append(name)
        for label, places in fit.design.terms.items():
            known[loose_label(label)] += [fit.names[place] for place in places]
    names, found = [name for fit in fits for name in fit.names], []
    for each in [wanted] if isinstance(wanted, str) else map(str, wanted):
        if each not in names and loose_label(each) not in known:
            raise SuoraError(
                f"None of the fits has a term {shown(each)}. They have {listed(list(dict.fromkeys(names)))}."
            )
        found += [each] if each in names else known[loose_label(each)]
    return found


def _labels(fits: Sequence[Results], labels: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(labels, Mapping | None):
        raise SuoraError('labels takes a new name for each old one, as in {"wt": "Weight"}.')
    others = {name for fit in fits for name in (fit.response, *fit.design.effect_sizes)}
    renamed: dict[str, str] = {}
    for name, label in (labels or {}).items():
        first, *more = dict.fromkeys([name] if name in others else _named(fits, name))
        is_whole = not more and loose_label(first) == loose_label(name)
        renamed |= {
            each: str(label) + ("" if is_whole else each[each.find("[") :] if "[" in each else f" {each}")
            for each in (first, *more)
        }
    return renamed


def _nearest_test(fits: Sequence[Results], place: int) -> tuple[int | None, FTest | str]:
    """The nearest earlier fit that gives a test, and that test; or else why the neighbour gives none."""
    reasons = []
    for earlier in reversed(range(place)):
        if isinstance(result := nested_test(fits[earlier], fits[place]), FTest):
            return earlier, result
        reasons.append(result)
    return None, reasons[0]


def _criteria_notes(fits: Sequence[Results], titles: Sequence[str]) -> Iterator[str]:
    rated = [place for place, fit in enumerate(fits) if math.isfinite(fit.aic)]
    for place in rated[1:]:
        if reason := why_other_data(fits[rated[0]], fits[place]):
            yield f"AIC and BIC cannot be compared between {titles[rated[0]]} and {titles[place]}: {reason}."


class Sheet(NamedTuple):
    """The cells as raw text."""

    header: Row
    terms: list[Row]
    figures: list[Row]
    notes: list[str]

    def grid(self) -> Grid:
        return Grid(self.header, [*self.terms, [""] * len(self.header), *self.figures], "<>")


def _as_text(comparison: Comparison) -> str:
    sheet = _sheet(comparison, 4, True)
    return "\n".join((sheet.grid().text(), "", *map(plain, sheet.notes)))


def _as_html(comparison: Comparison, digits: int, stars: bool) -> str:
    sheet = _sheet(comparison, digits, stars)
    notes = "<br>\n".join(map(html_text, sheet.notes))
    return notebook_html("comparison", [sheet.grid().html(), f"<p><small>{notes}</small></p>"])


def _as_markdown(comparison: Comparison, digits: int, stars: bool) -> str:
    sheet = _sheet(comparison, digits, stars)
    rows = [list(map(_markdown, row)) for row in (sheet.header, *sheet.terms, *sheet.figures)]
    sizes = [max(3, *map(width, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, [":" + "-" * (sizes[0] - 1), *("-" * (size - 1) + ":" for size in sizes[1:])])
    lines = [
        "| " + " | ".join(cell + " " * (size - width(cell)) for cell, size in zip(row, sizes, strict=True)) + " |"
        for row in rows
    ]
    return "\n\n".join(("\n".join(lines), *map(_markdown, sheet.notes))) + "\n"


def _markdown(text: str) -> str:
    escaped = re.sub(r"([\\`*_\[\]|~$@^])", r"\\\1", plain(text).replace("&", "&amp;"))
    return escaped.replace("<", "&lt;").replace(">", "&gt;")


def _as_latex(comparison: Comparison, digits: int, stars: bool) -> str:
    sheet = _sheet(comparison, digits, stars)

    def lines(rows: Sequence[Row], cell: Callable[[str], str]) -> list[str]:
        return [" & ".join((_latex(row[0]), *map(cell, row[1:]))) + r" \\" for row in rows] + [r"\hline"]

    table = [
        rf"\begin{{tabular}}{{l{'c' * len(comparison.fits)}}}",
        r"\hline",
        *lines([sheet.header], _latex),
        *lines(sheet.terms, _latex_number),
        *lines(sheet.figures, _latex_number),
        r"\end{tabular}",
    ]
    return "\n".join(table) + "\n\n{\\footnotesize " + "\n".join(map(_latex, sheet.notes)) + "\\par}\n"


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in plain(text))


def _latex_number(cell: str) -> str:
    if not (match := _LATEX_NUMBER.fullmatch(cell)):
        return _latex(cell)
    opening, digits, exponent, closing, stars = match.groups()
    power = rf" \times 10^{{{int(exponent)}}}" if exponent else ""
    return f"${opening}{digits}{power}{closing}" + (f"{{}}^{{{stars}}}$" if stars else "$")


def _sheet(comparison: Comparison, digits: int, stars: bool) -> Sheet:
    if type(digits) is not int or not 1 <= digits <= 17:
        raise SuoraError(f"digits must be a whole number from 1 to 17, not {digits!r}. Try digits=3.")
    legend = ["Standard errors are in parentheses."]
    if stars:
        legend[0] += " Stars: " + ", ".join(f"{mark} p < {level}" for mark, level in reversed(_STARS.items())) + "."
    if any(comparison.tests):
        other = "an earlier one" if _skips_a_fit(comparison) else "the one to its left"
        legend.append(f"Each F tests a model against {other}, under the standard errors of the larger.")
    if uncentred := [
        name for name, fit in zip(comparison.names, comparison.fits, strict=True) if not fit.solution.is_centred
    ]:
        legend.append(
            f"Without an intercept R² is uncentred, and not comparable with the usual one: {', '.join(uncentred)}."
        )
    terms, figures = _term_rows(comparison, digits, stars), _figure_rows(comparison, digits)
    return Sheet(("Term", *comparison.names), list(terms), list(figures), [*legend, *comparison.notes])


def _skips_a_fit(comparison: Comparison) -> bool:
    return any(earlier not in (None, place - 1) for place, earlier in enumerate(comparison.against))


def _term_rows(comparison: Comparison, digits: int, stars: bool) -> Iterator[Row]:
    fits = comparison.fits
    cells = [{name: _term_cells(fit, place, digits, stars) for place, name in enumerate(fit.names)} for fit in fits]
    for name in comparison.terms:
        estimates, errors = zip(*(of_fit.get(name, ("", "")) for of_fit in cells), strict=True)
        yield (comparison.labels.get(name, name), *estimates)
        if any(errors):
            yield ("", *errors)


def _term_cells(fit: Results, place: int, digits: int, stars: bool) -> tuple[str, str]:
    estimate, error = float(fit.coef[place]), float(fit.std_error[place])
    if math.isnan(estimate):
        return "aliased", ""
    mark = next((mark for mark, level in _STARS.items() if stars and fit.p_value[place] < level), "")
    below = "" if math.isnan(error) else f"({number(error, digits, fit.digits)})"
    return number(estimate, digits, fit.digits) + mark, below


def _figure_rows(comparison: Comparison, digits: int) -> Iterator[Row]:
    fits, tests = comparison.fits, comparison.tests
    yield ("Response", *(comparison.labels.get(fit.response, fit.response) for fit in fits))
    for effect in dict.fromkeys(effect for fit in fits for effect in fit.design.effect_sizes):
        yield (
            f"{comparison.labels.get(effect, effect)} fixed effects",
            *("yes" if effect in fit.design.effect_sizes else "no" for fit in fits),
        )
    if any(fit.first_stage for fit in fits):
        yield (
            "Instrumented",
            *(", ".join(comparison.labels.get(name, name) for name in fit.first_stage) for fit in fits),
        )
        weakest = ([test.statistic for test in fit.instrument_tests[: len(fit.first_stage)]] for fit in fits)
        yield ("First-stage F", *(number(min(values), digits) if values else "" for values in weakest))
    yield ("Standard errors", *(fit.vcov if fit.has_std_errors else UNDEFINED for fit in fits))
    yield ("Rows", *(count(fit.n) for fit in fits))
    labels = {
        "r2": "R²",
        "adj_r2": "Adjusted R²",
        "r2_within": "Within R²",
        "sigma": "Residual std. error",
        "aic": "AIC",
        "bic": "BIC",
    }
    overviews = [fit.overview_columns() for fit in fits]
    for key, label in labels.items():
        size = digits + 2 * (key in ("aic", "bic"))  # only their differences mean anything
        if any(key in overview for overview in overviews):
            yield (label, *(number(each[key][0], size, each["digits"][0]) if key in each else "" for each in overviews))
    if comparison.cv_rmse:
        yield ("Cross-validated RMSE", *(number(each, digits) for each in comparison.cv_rmse))
        yield ("Rank by it", *map(count, comparison.cv_ranks))
    if _skips_a_fit(comparison):
        yield ("Tested against", *("" if place is None else comparison.names[place] for place in comparison.against))
    if any(tests):
        yield ("F", *(number(test.f_value, digits) if test else "" for test in tests))
        yield ("Degrees of freedom", *(f"{test.df}, {test.df_test}" if test else "" for test in tests))
        yield ("p", *(p_value(test.p_value) if test else "" for test in tests))
