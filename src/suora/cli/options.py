"""The arguments and options that several commands share."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, is_dataclass
from typing import Annotated, Any, Literal

from typer import Argument, Option

from suora.errors import SuoraError
from suora.wording import as_option

Data = Annotated[
    str,
    Argument(
        metavar="DATA", help="A CSV, TSV, text, .gz, Parquet or xlsx file; a glob in quotes; or - for standard input."
    ),
]
Folds = Annotated[
    str | None,
    Option(metavar="N", help="Cross-validate on this many folds, or by holding out each group of this column."),
]
Seed = Annotated[int, Option(metavar="N", min=0, help="Chooses the rows that are held out.")]
_Standardize = Annotated[
    bool | None,
    Option("--standardize/--no-standardize", help="Whether penalties act per standard deviation of each term."),
]
_Positive = Annotated[bool, Option("--positive", help="Hold the slopes non-negative.")]
_MOST_EXCLUDED = 1_000_000
FORMULA_HELP = 'The response, ~, then the terms, in quotes: "y ~ a + b".'


def whole_formula(formula: str | None) -> str | None:
    """A formula or glob that the shell took apart, or swapped arguments, leave something else in its place."""
    if formula is not None and "~" not in formula:
        raise SuoraError(
            f"The formula {formula!r:.80} has no ~. The data comes first, then the whole formula in quotes "
            '(a glob needs them too): data.csv "y ~ a + b"'
        )
    return formula


def folds_of(text: str) -> int | str:
    return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else text


@dataclass(frozen=True)
class Rows:
    """The keywords that weight and choose rows."""

    weights: Annotated[
        str | None, Option(metavar="COLUMN", help='Precision weights: a column, or an expression such as "1/x^2".')
    ] = None
    counts: Annotated[str | None, Option(metavar="COLUMN", help="How many times each row was observed.")] = None
    where: Annotated[str | None, Option(metavar="CONDITION", help='Fit only these rows, such as "year >= 2000".')] = (
        None
    )


@dataclass(frozen=True)
class Choosing(Rows):
    """The keywords of `suora.select`."""

    method: Annotated[
        Literal["lasso", "ridge", "elastic-net", "subsets", "forward", "backward"] | None,
        Option(metavar="NAME", help="lasso, unless this says ridge, elastic-net, subsets, forward or backward."),
    ] = None
    folds: Folds = None
    seed: Seed = 0
    criterion: Annotated[
        Literal["cv", "aic", "bic"] | None, Option(metavar="NAME", help="For a choice of terms: cv, aic or bic.")
    ] = None
    rule: Annotated[
        Literal["min", "1se"] | None,
        Option(metavar="NAME", help="min, or 1se for the simplest model that is about as good."),
    ] = None
    penalties: Annotated[str | None, Option(metavar="NUMBERS", help="Those to try, such as 1,0.1,0.01.")] = None
    l1_ratio: Annotated[
        float | None, Option(metavar="SHARE", help="The lasso's share of an elastic net; 0.5 unless given.")
    ] = None
    standardize: _Standardize = None
    positive: _Positive = False

    def keywords(self) -> dict[str, Any]:
        given = _given(self)
        if self.folds:
            given["folds"] = folds_of(self.folds)
        if self.penalties:
            given["penalties"] = self.penalties.split(",")
        return given


@dataclass(frozen=True)
class Fitting(Rows):
    """The keywords of `suora.fit`."""

    vcov: Annotated[
        Literal["classical", "HC0", "HC1", "HC2", "HC3", "HAC"] | None,
        Option(
            case_sensitive=False, metavar="KIND", help="Standard errors: classical, HC0 to HC3, or HAC with --lags."
        ),
    ] = None
    lags: Annotated[int | None, Option(metavar="N", help="The lags of --vcov HAC (Newey-West).")] = None
    cluster: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Cluster the errors by a column. Give it twice for two-way.")
    ] = None
    method: Annotated[
        Literal["auto", "closed-form", "normal", "qr", "svd", "iterative"] | None,
        Option(metavar="ROUTE", help="auto, or a textbook route: closed-form, normal, qr, svd or iterative."),
    ] = None
    ridge: Annotated[
        float | None, Option(metavar="ALPHA", help="Add ALPHA times the sum of the squared slopes to the SSE.")
    ] = None
    lasso: Annotated[
        float | None, Option(metavar="ALPHA", help="Penalise the slopes' sizes, which sets some to 0.")
    ] = None
    standardize: _Standardize = None
    positive: _Positive = False
    constraints: Annotated[
        list[str] | None,
        Option("--constraints", metavar="TEXT", help='Equations and bounds, such as "a + b = 1, a >= 0".'),
    ] = None

    def keywords(self) -> dict[str, Any]:
        given = _given(self)
        if self.cluster and len(self.cluster) == 1:
            given["cluster"] = self.cluster[0]
        return given


@dataclass(frozen=True)
class Reading:
    """The keywords of `suora.read`."""

    sep: Annotated[str | None, Option(metavar="CHARACTER", help="The file's separator; \\t is a tab.")] = None
    decimal: Annotated[str | None, Option(metavar="MARK", help="The file's decimal mark: . or ,")] = None
    encoding: Annotated[str | None, Option(metavar="NAME", help="The file's encoding, such as shift_jis.")] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")] = None
    missing: Annotated[
        list[str] | None, Option(metavar="TEXT", help="A further mark of a missing value. May be repeated.")
    ] = None
    day_first: Annotated[
        bool | None, Option("--day-first/--month-first", help="How to read a date such as 03/04/2025.")
    ] = None

    year_first: Annotated[
        bool | None, Option("--year-first/--year-last", help="How to read a date such as 24-01-15.")
    ] = None
    years_from: Annotated[
        int | None, Option(metavar="YEAR", help="The first of the hundred years that two-digit years stand for.")
    ] = None
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether there are names. Without, columns are c1, c2, ...")
    ] = None
    keep_totals: Annotated[
        bool | None, Option("--keep-totals", help="Take every record as data, even one that totals others.")
    ] = None
    exclude: Annotated[
        list[str] | None, Option(metavar="LINES", help="Leave lines out unread, such as 30,41-45 or part-2.csv:7.")
    ] = None

    def open(self, data: str) -> Any:
        from suora.data.files import read

        given = _given(self)
        given["exclude"] = [line for text in self.exclude or () for line in _lines(text)]
        return read(data, **given)

    def flags(self) -> list[str]:
        """The options as they would be typed again."""
        given = (
            (name, each)
            for name, value in _given(self).items()
            for each in (value if isinstance(value, list) else [value])
        )
        return [
            as_option(name, value if isinstance(value, bool) else None)
            + ("" if isinstance(value, bool) else f"={value}")
            for name, value in given
        ]


def _lines(text: str) -> Iterator[str]:
    for piece in text.split(","):
        span = re.fullmatch(r"(.*:)?(\d{1,15})(?:-(\d{1,15}))?", piece.strip())
        lines = range(int(span[2]), int(span[3] or span[2]) + 1) if span else range(0)
        if not (span and 0 < len(lines) <= _MOST_EXCLUDED):
            raise SuoraError(f"--exclude has {piece!r:.80}. Give lines, or ranges of up to a million, as in 30,41-45.")
        yield from (f"{span[1] or ''}{line}" for line in lines)


def _given(options: Rows | Reading) -> dict[str, Any]:
    """The options that the user set, so that each default has one home: the library."""
    return {name: value for name, value in vars(options).items() if value is not None}


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each dataclass parameter as its fields, and hand the command the dataclass."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: parameter.annotation for name, parameter in parameters.items() if is_dataclass(parameter.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def grouped(**values: Any) -> None:
        built = {name: group(**{field: values.pop(field) for field in fields[name]}) for name, group in groups.items()}
        command(**values, **built)

    flat = [field for name, parameter in parameters.items() for field in fields.get(name, {name: parameter}).values()]
    grouped.__annotations__ = {field.name: field.annotation for field in flat}
    vars(grouped)["__signature__"] = inspect.Signature([field.replace(kind=field.KEYWORD_ONLY) for field in flat])
    return grouped
