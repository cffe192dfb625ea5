"""The summary of a fit: as text for a terminal, as HTML for a notebook, and in plain sentences."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from suora.formula.tree import Poly, term_columns
from suora.inference.prediction import Scores
from suora.inference.results import Results
from suora.numerics.solution import Method
from suora.views.text import (
    ELLIPSIS,
    UNDEFINED,
    Grid,
    count,
    html_text,
    notebook_html,
    number,
    p_phrase,
    p_value,
    plain,
    shorten,
    width,
)
from suora.wording import INTERCEPT, counted

_LINE = 100  # columns, for the equation
_NAME = 48
_FORMULA = 80
_EQUATION_TERMS = 16
_TABLE_TERMS = 100  # a longer table shows only its ends
_HEAD, _TAIL = 30, 10

_MOST_EFFECTS = 4
_NAME_IN_A_SENTENCE = 60


def as_text(fit: Results) -> str:
    if fit.solution.method is Method.NONE:
        return "\n".join((f"No fit of {fit.formula}", *fit.notes))
    parts = [plain(_title(fit)), _wrapped(_equation_pieces(fit))]
    if fit.working:
        parts.append(f"Working\n{working_grid(fit).text()}")
    parts += [terms_grid(fit).text(), "\n".join(map(plain, legend(fit))), quality_grid(fit).text()]
    if fit.notes:
        parts.append("Notes\n" + "\n".join(f"- {plain(note)}" for note in fit.notes))
    return "\n\n".join(parts)


def as_html(fit: Results) -> str:
    parts = [f"<p><strong>{html_text(_title(fit))}</strong></p>", f"<p><code>{html_text(equation(fit))}</code></p>"]
    if fit.working:
        parts += ["<p><strong>Working</strong></p>", working_grid(fit).html()]
    reading = " ".join(map(html_text, legend(fit)))
    parts += [terms_grid(fit).html(), f"<p><small>{reading}</small></p>", quality_grid(fit).html()]
    if fit.notes:
        items = "".join(f"<li>{html_text(note)}</li>" for note in fit.notes)
        parts.append(f"<p><strong>Notes</strong></p><ul>{items}</ul>")
    return notebook_html("summary", parts)


def equation(fit: Results) -> str:
    """The fitted equation on one line, as raw text. A long one ends in a count of the terms left out."""
    return " ".join(_equation_pieces(fit))


def terms_grid(fit: Results) -> Grid:
    """The coefficient table. A long one shows its ends."""
    columns, total = fit.terms_columns(), len(fit.names)
    abridged = total > _TABLE_TERMS
    shown = [*range(_HEAD), *range(total - _TAIL, total)] if abridged else range(total)
    rows = [_term_cells(fit, {key: values[index] for key, values in columns.items()}) for index in shown]
    if abridged:
        rows.insert(_HEAD, [f"{ELLIPSIS} {count(total - len(rows))} more terms", *[""] * 6])
    header = ["Term", "Estimate", "Std. error", "t", "p", "95% low", "95% high"]
    size = len(header) if fit.has_std_errors else 2
    return Grid(header[:size], [row[:size] for row in rows])


def quality_grid(fit: Results) -> Grid:
    """How well the model fits, each figure with what it means."""
    digits = fit.digits
    f_test = f"all slopes against none, on {count(fit.df_model)} and {count(fit.df_test)} degrees of freedom"
    rows = [
        ("Rows used", count(fit.n), f"{count(fit.n_dropped)} left out for missing values" if fit.n_dropped else ""),
        ("R-squared", _share(fit.r2, digits), "the share of the response's variation that the fit explains"),
        ("Adjusted R-squared", _share(fit.adj_r2, digits), "the same, allowing for the number of terms"),
        (
            "Residual std. error",
            number(fit.sigma, 4, digits),
            f"the size of a typical miss, on {count(fit.df_residual)} degrees of freedom",
        ),
        ("SSE", number(fit.sse, 6, digits), "the sum of the squared misses"),
        (
            "F",
            number(fit.f_value, 4, digits),
            "" if math.isnan(fit.f_value) else f"{f_test}: {p_phrase(fit.f_p_value, digits)}",
        ),
        ("AIC", number(fit.aic, 6, digits), "for comparing models of the same rows: lower is better"),
        ("BIC", number(fit.bic, 6, digits), "the same, with a higher price on each term"),
        ("Condition number", number(fit.condition_number, 3, digits), "large when terms nearly repeat each other"),
        ("Correct digits", count(math.floor(digits)), f"that the arithmetic vouches for (method: {fit.method})"),
    ]
    return Grid((), [(label, value, "" if value == UNDEFINED else gloss) for label, value, gloss in rows], "<><")


def working_grid(fit: Results) -> Grid:
    return Grid((), [(label, number(value, 8, fit.digits)) for label, value in fit.working.items()])


def holdout_grid(train: Scores, validation: Scores, digits: float) -> Grid:
    """Scores on the rows fitted beside those on the rows held out."""
    labels = {"sse": "SSE", "mse": "MSE", "rmse": "RMSE", "mae": "MAE", "r": "r", "r2": "R-squared"}
    rows = [
        (label, *(number(vars(scores)[key], 6, digits) for scores in (train, validation)))
        for key, label in labels.items()
    ]
    return Grid(("Score", "Train", "Validation"), rows)


def _title(fit: Results) -> str:
    formula = " ".join((fit.formula or "").split())
    if 0 < len(formula) <= _FORMULA:
        return f"Least-squares fit: {formula}"
    return f"Least-squares fit of {shorten(fit.response, _NAME)}"


def legend(fit: Results) -> Iterator[str]:
    if fit.df_model:
        yield "A slope is the change in the response for one more unit of its term, with the others held fixed."
    if references := list(_reference_levels(fit)):
        yield f"A category's estimate is its difference from the reference: {shorten(', '.join(references), _LINE)}."
    if fit.has_std_errors:
        yield "A small p (below 0.05, say) means that chance alone would seldom give an estimate so far from 0."
        yield f"Standard errors: {fit.vcov}, with t on {count(fit.df_test)} degrees of freedom."
    if len(fit.names) > _TABLE_TERMS:
        yield "For every term, use fit.terms(), or --json on the command line."


def _reference_levels(fit: Results) -> Iterator[str]:
    """The one level that has no term, for each factor whose other levels have."""
    names = set(fit.names)
    for factor, levels in zip(fit.design.factors, fit.design.levels, strict=True):
        absent = {f"{factor.column}[{text}]" for text in levels.texts} - names
        if len(absent) == 1 and len(levels.texts) > 1:
            yield absent.pop()


def _term_cells(fit: Results, row: Mapping[str, Any]) -> list[str]:
    name, error, digits = shorten(row["term"], _NAME), row["std_error"], fit.digits
    if row["term"] in fit.aliased:
        return [name, "aliased", *[""] * 5]
    return [
        name,
        _vouched(row["estimate"], error, 6, digits),
        number(error, 4, digits),
        _vouched(row["t_value"], 1, 3, digits),
        p_value(row["p_value"], digits),
        _vouched(row["conf_low"], error, 4, digits),
        _vouched(row["conf_high"], error, 4, digits),
    ]


def _vouched(value: float, std_error: float, wanted: int, digits: float) -> str:
    """`Fit.digits` counts from the standard error where that is the larger, so a smaller value has fewer."""
    if 0 < abs(value) < std_error:
        digits -= math.log10(std_error / abs(value))
        if digits < 0 and abs(value) < 1e-6 * std_error:
            return "0"
    return number(value, wanted, digits)


def _share(value: float, digits: float) -> str:
    """R-squared, with enough digits to tell a close fit from a perfect one."""
    nines = math.floor(-math.log10(1 - value)) if 0 < value < 1 else 0
    return number(value, max(4, nines + 2), digits)


def _equation_pieces(fit: Results) -> list[str]:
    estimated = [index for index, value in enumerate(fit.coef) if not math.isnan(value)]
    pieces = [f"{shorten(fit.response, _NAME)} ="]
    for index in estimated[:_EQUATION_TERMS]:
        name, value = fit.names[index], fit.coef[index]
        size = _vouched(abs(value), fit.std_error[index], 6, fit.digits)
        product = size if (index, name) == (0, INTERCEPT) else f"{size} * {shorten(name, _NAME)}"
        negative = value < 0 and size != "0"
        signs = ("", "-") if len(pieces) == 1 else ("+ ", "- ")
        pieces.append(signs[bool(negative)] + product)
    if len(estimated) > _EQUATION_TERMS:
        pieces.append(f"+ {ELLIPSIS} ({count(len(estimated) - _EQUATION_TERMS)} more)")
    return pieces if estimated else [*pieces, "0"]


def _wrapped(pieces: Sequence[str]) -> str:
    """An indented equation, broken only between terms."""
    lines = [f"  {plain(pieces[0])}"]
    for piece in map(plain, pieces[1:]):
        if width(lines[-1]) + width(piece) >= _LINE:
            lines.append(" " * 5)
        lines[-1] += f" {piece}"
    return "\n".join(lines)


def in_short(fit: Results) -> Iterator[str]:
    """How well the model fits, and its clearest effects, as raw text."""
    response = shorten(fit.response, _NAME_IN_A_SENTENCE)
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
        term, estimate = shorten(fit.names[column], _NAME_IN_A_SENTENCE), fit.coef[column]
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
