"""The commands. Each imports only what it needs, since start-up is most of a small fit's time."""

import sys
from contextlib import nullcontext
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Exit, Option, Typer

import suora
from suora.cli.options import (
    FORMULA_HELP,
    Choosing,
    Data,
    Fitting,
    Folds,
    Reading,
    Seed,
    folds_of,
    whole_formula,
    with_option_groups,
)
from suora.cli.outputs import STANDARD_OUTPUT, Outputs, as_json, require_csv, require_safe_outputs, tables_as_json
from suora.cli.questions import ModelQuestions, RowQuestions, answers_text, table_text
from suora.cli.terminal import progress_bar, show
from suora.errors import warn
from suora.output import whole_file

Json = Annotated[bool, Option("--json", help="Print the result as JSON, at full precision.")]
Model = Annotated[str, Argument(metavar="MODEL", help="A model saved by suora fit --save.")]


def _examples(*lines: str) -> str:
    # \b tells Typer not to reflow the paragraph.
    return "\b\nExamples:\n" + "\n".join(f"  suora {line}" for line in lines)


app = Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=_examples(
        "fit examples/coffee.csv",
        'fit examples/coffee.csv "backspaces ~ coffee" --save model.json',
        "predict model.json examples/coffee.csv",
        'check examples/coffee.csv "backspaces ~ coffee"',
        "explore",
    ),
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        show(f"suora {version('suora')}")
        raise Exit


@app.callback()
def _suora(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Least-squares regression on files."""


@app.command(
    "fit",
    epilog=_examples(
        "fit examples/coffee.csv",
        'fit examples/coffee.csv "backspaces ~ coffee" --plot fit.png',
        'fit teeth.csv "len ~ supp * C(dose)" --anova --means dose --pairwise dose --by supp',
        'fit panel.csv "wage ~ tenure | worker + year" --cluster worker',
        'fit wine.csv "quality ~ ." --holdout 0.2',
        "fit homes.xlsx 'log(price) ~ `floor area` + C(year)' --vcov HC3 --report homes.html",
        'fit "parts/*.parquet" "y ~ a * b" --cluster firm --json',
    ),
)
@with_option_groups
def fit_command(
    data: Data,
    formula: Annotated[str | None, Argument(metavar="FORMULA", help=FORMULA_HELP, callback=whole_formula)] = None,
    *,
    json: Json = False,
    asked: ModelQuestions,
    of_rows: RowQuestions,
    files: Outputs,
    holdout: Annotated[
        float | None,
        Option(metavar="FRACTION", help="Keep this share of the rows out of the fit, and score it on them."),
    ] = None,
    folds: Folds = None,
    seed: Seed = 0,
    fitting: Fitting,
    reading: Reading,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Fit on this Dask cluster.")] = None,
) -> None:
    """Fit a formula and print the summary.

    Without a formula, list the columns and suggest one.
    """
    if formula is None and (json or asked or of_rows or of_rows.by or files.paths() or folds or holdout is not None):
        raise BadParameter('there is nothing to fit without one, such as "y ~ x".', param_hint="FORMULA")
    if of_rows.original_scale and not (of_rows.means or files.plot_kind in ("means", "effects")):
        raise BadParameter("it needs --means, or --plot-kind means or effects.", param_hint="--original-scale")
    is_grouped = bool(of_rows.by and not of_rows)
    if is_grouped and (asked or files.paths() or folds or holdout is not None):
        raise BadParameter(
            "a fit of each group gives only its tables. Choose one group with --where.", param_hint="--by"
        )
    source = _open(data, reading, files.paths())
    if formula is None:
        from suora.cli.outputs import listing
        from suora.data.opening import describe

        show(listing(describe(source), ["suora", "fit", *reading.flags(), data]))
        return
    with progress_bar(), _placed(source, scheduler) as rows:
        if is_grouped:
            _show_groups(suora.fit_groups(formula, rows, of_rows.by or [], **fitting.keywords()), json)
            return
        fit, scores = _fit(formula, rows, holdout, seed, fitting)
        tables, notes = asked.answers(fit)
        tables |= of_rows.answers(fit, source)
        if folds:
            table = suora.cross_validate(formula, source, folds=folds_of(folds), seed=seed, **fitting.keywords())
            tables["cross_validation"] = table.to_dict(as_series=False)
        drawn = fit
        if scores and files.need_rows:
            warn("The report, the plot and the observations show a fit on all the rows, the held-out ones included.")
            drawn = suora.fit(formula, rows, **fitting.keywords())
        files.draw(drawn, source, of_rows.plot_keywords(files.plot_kind))
        if files.save:
            fit.save(files.save)
    if json:
        show(as_json(fit, scores, tables, notes))
        return
    show("\n".join((str(fit), *answers_text(fit, tables, notes, asked, of_rows))))
    if scores:
        from suora.views.summary import holdout_grid

        show("\nHoldout\n" + holdout_grid(scores["train"], scores["validation"], fit.digits).text())


def _show_groups(groups: Any, json: bool) -> None:
    tables = {"terms": groups.terms().to_dict(as_series=False), "overview": groups.overview().to_dict(as_series=False)}
    if json:
        show(tables_as_json(tables, groups.notes))
        return
    keys = list(tables["overview"])[: len(groups.by)]
    quality = {name: tables["overview"][name] for name in (*keys, "n", "r2", "sigma")}
    show(
        "\n\n".join(
            (
                table_text(tables["terms"], min(filter(None, tables["overview"]["digits"]), default=15)),
                table_text(quality),
                *groups.notes,
            )
        )
    )


def _open(data: str, reading: Reading, outputs: list[str], *other_inputs: str) -> Any:
    from suora.data.opening import input_paths

    source = reading.open(data)
    if outputs:
        require_safe_outputs(outputs, [data, *input_paths(source), *other_inputs])
    return source


def _placed(source: Any, scheduler: str | None) -> Any:
    if scheduler is None:
        return nullcontext(source)
    from suora.data.dask import on_scheduler

    return on_scheduler(scheduler, source)


def _fit(
    formula: str, rows: Any, holdout: float | None, seed: int, fitting: Fitting
) -> "tuple[suora.Fit, dict[str, suora.Scores]]":
    if holdout is None:
        return suora.fit(formula, rows, **fitting.keywords()), {}
    from suora.fitting.validation import fit_holdout

    fit, train, validation = fit_holdout(formula, rows, holdout, seed, **fitting.keywords())
    return fit, {"train": train, "validation": validation}


@app.command(
    "predict",
    epilog=_examples(
        "predict model.json new.csv",
        "predict calibration.json samples.csv --inverse",
        "predict model.json new.csv --interval prediction --level 0.9 -o predicted.csv",
    ),
)
@with_option_groups
def predict_command(
    model: Model,
    data: Data,
    *,
    interval: Annotated[
        Literal["prediction", "confidence"] | None,
        Option(help="Add lower and upper: bounds for a new observation, or for the mean."),
    ] = None,
    level: Annotated[
        float | None, Option(metavar="SHARE", help="The coverage of --interval; 0.95 unless given.")
    ] = None,
    weights: Annotated[
        str | None, Option(metavar="COLUMN", help="The new rows' weights, or one number; by default, as in the fit.")
    ] = None,
    original_scale: Annotated[
        bool, Option("--original-scale", help="Undo a logarithm or the like of the response. That gives medians.")
    ] = False,
    inverse: Annotated[
        bool, Option("--inverse", help="From each row's response, estimate the one predictor, with limits.")
    ] = False,
    replicates: Annotated[
        int | None, Option(metavar="N", min=1, help="For --inverse: the readings that each row is the mean of.")
    ] = None,
    out: Annotated[str, Option("--output", "-o", metavar="OUT", help="The file to write; - is standard output.")] = "-",
    reading: Reading,
) -> None:
    """Write each row with its prediction, as CSV."""
    from suora.cli.predictions import write_predictions
    from suora.inference.prediction import interval_of, predicted_batches

    for name, value in ("--level", level), ("--weights", weights):
        if value is not None and not (interval or inverse):
            raise BadParameter("it needs --interval or --inverse as well.", param_hint=name)
    if replicates and not inverse:
        raise BadParameter("it needs --inverse as well.", param_hint="--replicates")
    if inverse and interval == "confidence":
        raise BadParameter("its limits are those of the prediction band.", param_hint="--inverse")
    to_file = out != "-"
    source = _open(data, reading, [out if to_file else STANDARD_OUTPUT], model)
    require_csv(out, "--output")
    fit = suora.load(model)
    level, given = 0.95 if level is None else level, _number_or_text(weights)
    if inverse:
        from suora.inference.calibration import inverse_batches

        found: Any = inverse_batches(fit, source, level, replicates or 1, given)
    else:
        found = predicted_batches(
            fit, source, interval and interval_of(fit, interval, level, given), True, original_scale, True
        )
    batches = ((batch.verbatim, figures) for batch, figures in found)
    with (
        whole_file(out) if to_file else nullcontext(sys.stdout.buffer) as handle,
        progress_bar(wanted=not handle.isatty()),
    ):
        write_predictions(batches, handle)


def _number_or_text(text: str | None) -> float | str | None:
    try:
        return text and float(text)
    except ValueError:
        return text


@app.command("show", epilog=_examples("show model.json", 'show model.json --anova --estimate "a - b" --json'))
@with_option_groups
def show_command(model: Model, *, json: Json = False, asked: ModelQuestions) -> None:
    """Print the summary of a saved model."""
    fit = suora.load(model)
    tables, notes = asked.answers(fit)
    if json:
        show(as_json(fit, {}, tables, notes))
    else:
        show("\n".join((str(fit), *answers_text(fit, tables, notes, asked, RowQuestions()))))


@app.command("compare", epilog=_examples('compare cars.csv "mpg ~ wt" "mpg ~ wt + hp" --format markdown'))
@with_option_groups
def compare_command(
    data: Data,
    formulas: Annotated[list[str], Argument(metavar="FORMULA...", help="Each in its own quotes.")],
    *,
    form: Annotated[
        Literal["text", "markdown", "latex", "html"], Option("--format", help="How to write the table.")
    ] = "text",
    keep: Annotated[list[str] | None, Option(metavar="TERM", help="Show only these terms. May be repeated.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="TERM", help="Do not show these terms.")] = None,
    labels: Annotated[
        list[str] | None, Option("--label", "--labels", metavar="TERM=TEXT", help="Show a term under another name.")
    ] = None,
    folds: Folds = None,
    seed: Seed = 0,
    json: Json = False,
    fitting: Fitting,
    reading: Reading,
) -> None:
    """Fit several formulas, and set them side by side with F tests."""
    formulas, source = [whole_formula(formula) or "" for formula in formulas], reading.open(data)
    if not all("=" in each for each in labels or ()):
        raise BadParameter("write it as TERM=TEXT, as in wt=Weight.", param_hint="--label")
    with progress_bar():
        fits = [suora.fit(formula, source, **fitting.keywords()) for formula in formulas]
        ranking: dict[str, Any] = {"data": source, "folds": folds_of(folds), "seed": seed} if folds else {}
        renamed = dict(each.rpartition("=")[::2] for each in labels or ())
        table = suora.compare(fits, keep=keep, drop=drop, labels=renamed, **ranking)
    if not json:
        show(
            {"text": table.__repr__, "markdown": table.to_markdown, "latex": table.to_latex, "html": table.to_html}[
                form
            ]()
        )
        return
    terms = [
        {"model": [name] * len(fit.names), **fit.terms_columns()}
        for name, fit in zip(table.names, table.fits, strict=True)
    ]
    tables = {
        "terms": {name: [value for each in terms for value in each[name]] for name in terms[0]},
        "overview": {**table.overview().to_dict(as_series=False), "formula": formulas},
    }
    show(tables_as_json(tables, table.notes))


@app.command(
    "select",
    epilog=_examples(
        'select wine.csv "quality ~ ." --plot path.png --save model.json',
        'select cars.csv "mpg ~ ." --method subsets --criterion bic',
    ),
)
@with_option_groups
def select_command(
    data: Data,
    formula: Annotated[str, Argument(metavar="FORMULA", help=FORMULA_HELP, callback=whole_formula)],
    *,
    choosing: Choosing,
    json: Json = False,
    plot: Annotated[str | None, Option(metavar="IMAGE", help="Draw the errors and the coefficients' paths.")] = None,
    save: Annotated[str | None, Option(metavar="MODEL", help="Save the chosen model as JSON.")] = None,
    reading: Reading,
) -> None:
    """Choose a penalty, or a subset of the terms, and print the chosen fit."""
    files = Outputs(save=save, plot=plot)
    source = _open(data, reading, files.paths())
    with progress_bar():
        chosen = suora.select(formula, source, **choosing.keywords())
    if plot:
        files.write_plot(chosen.plot())
    if save:
        chosen.best.save(save)
    table = {**chosen.columns, "chosen": [row == chosen.chosen for row in range(len(chosen.columns["n_terms"]))]}
    show(as_json(chosen.best, {}, {"selection": table}, []) if json else chosen)


@app.command("check", epilog=_examples('check examples/coffee.csv "backspaces ~ coffee"'))
@with_option_groups
def check_command(
    data: Data,
    formula: Annotated[str, Argument(metavar="FORMULA", help=FORMULA_HELP, callback=whole_formula)],
    *,
    fitting: Fitting,
    reading: Reading,
) -> None:
    """Say in words what is wrong with a fit.

    Looks for collinearity, non-linearity, unequal variance, non-normality, autocorrelation and influential rows.
    """
    source = reading.open(data)
    with progress_bar():
        fit = suora.fit(formula, source, **fitting.keywords())
        findings = fit.check(source)
    show(findings)
    if fit.notes:
        show("\n- ".join(("\nNotes on the fit", *fit.notes)))


@app.command("explore", epilog=_examples("explore", "explore examples/coffee.csv --port 8080 --no-browser"))
@with_option_groups
def explore_command(
    data: Annotated[str | None, Argument(metavar="DATA", help="A file to start with.")] = None,
    *,
    port: Annotated[int | None, Option(metavar="N", min=1, max=65535, help="The port, on this machine only.")] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Print the address without opening it.")] = False,
    edit: Annotated[bool, Option("--edit", help="Open a copy of the notebook, to change it.")] = False,
    reading: Reading,
) -> None:
    """Draw points and move a line, in a browser."""
    from suora.explorer import launch

    if data is None and reading.flags():
        raise BadParameter("the reading options need a file.", param_hint="DATA")
    launch(data and reading.open(data), port=port, browser=not no_browser, edit=edit)
