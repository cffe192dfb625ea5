"""The summary of a fit, as text for a terminal and as HTML for a notebook."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from suora.inference.prediction import Scores
from suora.inference.results import Results
from suora.numerics.solution import Method
from suora.views.sentences import how_to_read, rows_used
from suora.views.text import UNDEFINED, Grid, count, html_text, notebook_html, number, p_phrase, p_value, plain, width
from suora.wording import ELLIPSIS, INTERCEPT, either, shorten, shorten_all

_LINE = 100  # columns, for the equation
_NAME = 48
_FORMULA = 80
_EQUATION_TERMS = 16
_TABLE_TERMS = 100  # a longer table shows only its ends
_SPELT_OUT = str.maketrans({"Σ": "sum ", "σ": "sd ", "−": "-"})  # Western consoles on Windows lack these
_KINDS = {
    Method.TWO_STAGE: "Two-stage least-squares fit",
    Method.LASSO: "Lasso fit",
    Method.ELASTIC_NET: "Elastic-net fit",
}
_HEAD, _TAIL = 30, 10


def as_text(fit: Results) -> str:
    if fit.solution.method is Method.NONE:
        return "\n".join((f"No fit of {fit.formula}", *fit.notes))
    parts = [plain(_title(fit)), _wrapped(_equation_pieces(fit))]
    if fit.working:
        parts.append(f"Working\n{working_grid(fit).text()}")
    parts += [terms_grid(fit).text(), "\n".join(map(plain, legend(fit))), quality_grid(fit).text()]
    parts += (grid.text() for grid in further_grids(fit))
    if fit.notes:
        parts.append("Notes\n" + "\n".join(f"- {plain(note)}" for note in fit.notes))
    return "\n\n".join(parts)


def as_html(fit: Results) -> str:
    parts = [f"<p><strong>{html_text(_title(fit))}</strong></p>", f"<p><code>{html_text(equation(fit))}</code></p>"]
    if fit.working:
        parts += ["<p><strong>Working</strong></p>", working_grid(fit).html()]
    reading = " ".join(map(html_text, legend(fit)))
    parts += [terms_grid(fit).html(), f"<p><small>{reading}</small></p>", quality_grid(fit).html()]
    parts += (grid.html() for grid in further_grids(fit))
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
    names = zip(shown, shorten_all([fit.names[index] for index in shown], _NAME), strict=True)
    rows = [_term_cells(fit, name, {key: values[index] for key, values in columns.items()}) for index, name in names]
    if abridged:
        rows.insert(_HEAD, [f"{ELLIPSIS} {count(total - len(rows))} more terms", *[""] * 6])
    header = ["Term", "Estimate", "Std. error", "t", "p", "95% low", "95% high"]
    size = len(header) if fit.has_std_errors else 2
    return Grid(header[:size], [row[:size] for row in rows])


def quality_grid(fit: Results) -> Grid:
    """How well the model fits, each figure with what it means."""
    digits = fit.digits
    weighted, effective = "weighted " * fit.is_weighted, "effective " * (fit.solution.effective_df is not None)
    left_out = f"{count(fit.n_dropped)} left out for missing values" if fit.n_dropped else ""
    described = rows_used(fit) if fit.is_weighted or fit.n != fit.solution.counts.n_rows else ""
    r2, tested = f"the share of the response's {weighted}variation that the fit explains", "slopes"
    if not fit.solution.is_centred:
        r2, tested = "uncentred: measured about zero, so not comparable with a fit that has an intercept", "terms"
    within = []
    if fit.design.effect_sizes:
        r2 += ", fixed effects included"
        within = [("Within R-squared", _share(fit.r2_within, digits), "the same for what the fixed effects leave")]
    if fit.first_stage:
        r2 = "no measure of a fit with instruments, which does not seek the least SSE"
    f_test = f"all {tested} against none, on {count(fit.df_model)} and {count(fit.df_test)} degrees of freedom"
    rows = [
        ("Rows used", count(fit.n), "; ".join(filter(None, (described, left_out)))),
        ("R-squared", _share(fit.r2, digits), r2),
        ("Adjusted R-squared", _share(fit.adj_r2, digits), f"the same, allowing for the {effective}number of terms"),
        *within,
        (
            "Residual std. error",
            number(fit.sigma, 4, digits),
            f"the size of a typical miss{' at weight one' * fit.is_weighted}, on {count(fit.df_residual)} {effective}"
            "degrees of freedom",
        ),
        ("SSE", number(fit.sse, 6, digits), f"the {weighted}sum of the squared misses"),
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


def further_grids(fit: Results) -> Iterator[Grid]:
    """Of any fixed effects, and of the tests of any instruments."""
    if sizes := fit.design.effect_sizes:
        yield Grid(
            ("Fixed effect", "Levels"),
            list(zip(shorten_all(list(sizes), _NAME), map(count, sizes.values()), strict=True)),
        )
    if fit.instrument_tests:
        asks = ["an F below 10 is weak"] * len(fit.first_stage)
        asks += [
            "a small p means that ordinary least squares would differ",
            "a small p means that the instruments disagree",
        ]
        rows = [
            (
                shorten(test, 2 * _NAME),
                number(statistic, 4),
                count(df),
                p_value(p),
                meaning if not math.isnan(p) else "" if df else "needs more instruments than instrumented terms",
            )
            for (test, statistic, df, p), meaning in zip(fit.instrument_tests, asks, strict=False)
        ]
        yield Grid(("Test of the instruments", "Statistic", "df", "p", ""), rows, "<...<")


def anova_grid(fit: Results, columns: Mapping[str, Any]) -> Grid:
    names, *figures = columns.values()
    rows = [
        [term, count(df), number(squares, 6, fit.digits), number(f, 4, fit.digits), p_value(p, fit.digits)]
        for term, df, squares, f, p in zip(shorten_all(names, _NAME), *figures, strict=True)
    ]
    rows[-1][-2:] = "", ""
    return Grid(("Term", "Degrees of freedom", "Sum of squares", "F", "p"), rows)


def working_grid(fit: Results) -> Grid:
    return Grid(
        (),
        [
            (re.sub(r"(?<=\w)Σ", " Σ", label).translate(_SPELT_OUT), number(value, 8, fit.digits))
            for label, value in fit.working.items()
        ],
    )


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
    kind = _KINDS.get(fit.solution.method, "Least-squares fit")
    return f"{kind}: {formula}" if 0 < len(formula) <= _FORMULA else f"{kind} of {shorten(fit.response, _NAME)}"


def legend(fit: Results) -> Iterator[str]:
    yield from how_to_read(fit)
    if fit.has_std_errors:
        yield "A small p (below 0.05, say) means that chance alone would seldom give an estimate so far from 0."
        yield f"Standard errors: {fit.vcov}, with t on {count(fit.df_test)} degrees of freedom."
    if len(fit.names) > _TABLE_TERMS:
        yield f"For every term, use {either('fit.terms()', '--json')}."


def _term_cells(fit: Results, name: str, row: Mapping[str, Any]) -> list[str]:
    error, digits = row["std_error"], fit.digits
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
    first = estimated[:_EQUATION_TERMS]
    for index, name in zip(first, shorten_all([fit.names[index] for index in first], _NAME), strict=True):
        value = fit.coef[index]
        size = _vouched(abs(value), fit.std_error[index], 6, fit.digits)
        product = size if (index, name) == (0, INTERCEPT) else f"{size} * {name}"
        negative = value < 0 and size != "0"
        signs = ("", "-") if len(pieces) == 1 else ("+ ", "- ")
        pieces.append(signs[bool(negative)] + product)
    if len(estimated) > _EQUATION_TERMS:
        pieces.append(f"+ {ELLIPSIS} ({count(len(estimated) - _EQUATION_TERMS)} more)")
    for label in fit.design.effect_sizes:
        pieces.append(f"{'+ ' * (len(pieces) > 1)}effect[{shorten(label, _NAME)}]")
    return pieces if len(pieces) > 1 else [*pieces, "0"]


def _wrapped(pieces: Sequence[str]) -> str:
    """An indented equation, broken only between terms."""
    lines = [f"  {plain(pieces[0])}"]
    for piece in map(plain, pieces[1:]):
        if width(lines[-1]) + width(piece) >= _LINE:
            lines.append(" " * 5)
        lines[-1] += f" {piece}"
    return "\n".join(lines)
