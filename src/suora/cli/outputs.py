"""What `suora fit` writes besides its summary, and the checks that come before any long read."""

import json
import math
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import BadParameter, Option

from suora.errors import SuoraError
from suora.formula.unparse import quote
from suora.output import whole_file
from suora.views.text import Grid, count, plain
from suora.wording import ELLIPSIS, shorten_all

if TYPE_CHECKING:
    from suora import Fit, Scores

STANDARD_OUTPUT = "/dev/stdout"  # which the shell may have pointed at an input
_IMAGE_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "webp", "tif", "tiff", "eps")
_NOT_CSV = (".gz", ".bz2", ".xz", ".zip", ".xls", ".xlsx", ".parquet", ".arrow", ".json")
_SCORES = ("sse", "mse", "rmse", "mae", "r", "r2")

_LISTED = 100
_SPELT_OUT = 70  # characters; a longer sum of predictors is suggested as a dot
_ID_NAME = re.compile(r"(?i)(.*[ _.])?id|index|rownames")


@dataclass(frozen=True)
class Outputs:
    """The files that a fit can leave behind."""

    save: Annotated[str | None, Option(metavar="MODEL", help="Save the model as JSON, for suora predict.")] = None
    report: Annotated[str | None, Option(metavar="HTML", help="Write a report as one HTML file.")] = None
    observations: Annotated[
        str | None, Option(metavar="CSV", help="Write each row with its residual and influence.")
    ] = None
    plot: Annotated[str | None, Option(metavar="IMAGE", help="Draw the fit to a .png, .svg or .pdf file.")] = None
    plot_kind: Annotated[
        Literal[
            "fit", "squares", "surface", "diagnostics", "correlation", "coefficients", "partial", "means", "effects"
        ]
        | None,
        Option(
            metavar="KIND",
            help="fit, squares, surface, diagnostics, correlation, coefficients, partial, means or effects.",
        ),
    ] = None

    plot_interval: Annotated[
        Literal["confidence", "prediction"] | None,
        Option(metavar="KIND", help="The band around the fit: confidence, unless this says prediction."),
    ] = None

    def __post_init__(self) -> None:
        for name, value in ("--plot-kind", self.plot_kind), ("--plot-interval", self.plot_interval):
            if self.plot is None and value:
                raise BadParameter("it needs --plot IMAGE as well.", param_hint=name)
        require_csv(self.observations or "", "--observations")
        if self.plot is not None and _image_format(self.plot) not in _IMAGE_FORMATS:
            raise BadParameter(f"the name must end in .{', .'.join(_IMAGE_FORMATS)}.", param_hint="--plot")

    def paths(self) -> list[str]:
        return [path for path in (self.save, self.report, self.plot, self.observations) if path is not None]

    @property
    def need_rows(self) -> bool:
        return bool(self.report or self.plot or self.observations)

    def write_plot(self, figure: Any) -> None:
        with whole_file(path := str(self.plot)) as handle:
            figure.savefig(handle, format=_image_format(path), dpi=150)

    def draw(self, fit: "Fit", data: Any, plot_keywords: Mapping[str, Any]) -> None:
        """Write the report, the plot and the observations, given the rows that were fitted."""
        # The plot is first, as it alone can refuse a model, and then nothing is written.
        if self.plot:
            interval = {"interval": self.plot_interval} if self.plot_interval else {}
            self.write_plot(fit.plot(data, kind=self.plot_kind, **interval, **plot_keywords))
        if self.report:
            fit.report(data, self.report)
        if self.observations:
            from suora.cli.predictions import write_observations

            with whole_file(self.observations) as handle:
                write_observations(fit, data, handle)


def require_csv(path: str, option: str) -> None:
    if path.lower().endswith(_NOT_CSV):
        raise BadParameter("rows are written as plain CSV, so name a .csv file.", param_hint=option)


def _image_format(path: str) -> str:
    return Path(path).suffix[1:].lower()


def require_safe_outputs(outputs: Iterable[str], inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Refuse an output that is an input under any name, is given twice, or lies in no folder."""
    taken = {_identity(path): "is an input, and would be lost" for path in inputs}
    for output in outputs:
        path = Path(output).expanduser()
        if path.is_dir():
            raise SuoraError(f"Cannot write {output!r}: it is a folder. Name a file.")
        if not path.parent.is_dir() and output != STANDARD_OUTPUT:
            raise SuoraError(f"Cannot write {output!r}: its folder does not exist. Create it first.")
        if path.exists() and not path.is_file():
            continue
        if reason := taken.get(_identity(path)):
            raise SuoraError(f"Will not overwrite {output!r}: it {reason}. Choose another name for the output.")
        taken[_identity(path)] = "is named for two outputs"


def _identity(path: str | os.PathLike[str]) -> object:
    """The same for every link to one file, and for standard input redirected from it."""
    try:
        status = os.stat(0 if path == "-" else os.path.expanduser(path))
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def as_json(fit: "Fit", holdout: "Mapping[str, Scores]", tables: Mapping[str, Any], notes: Sequence[str]) -> str:
    document: dict[str, object] = {
        "terms": _records(fit.terms_columns()),
        "overview": _records(fit.overview_columns())[0],
        "notes": [*fit.notes, *notes],
        **{name: _records(columns) for name, columns in tables.items()},
    }
    if fit.first_stage:
        document["iv_tests"] = _records(fit.instrument_columns())
        document["first_stage"] = {name: _records(stage.terms_columns()) for name, stage in fit.first_stage.items()}
    if holdout:
        document["holdout"] = {
            part: {key: _json_value(vars(scores)[key]) for key in _SCORES} for part, scores in holdout.items()
        }
    return json.dumps(document, indent=2, allow_nan=False)


def tables_as_json(tables: Mapping[str, Any], notes: Sequence[str]) -> str:
    document = {**{name: _records(columns) for name, columns in tables.items()}, "notes": list(notes)}
    return json.dumps(document, indent=2, allow_nan=False, default=str)


def _records(columns: Mapping[str, Any]) -> list[dict[str, object]]:
    return [dict(zip(columns, map(_json_value, row), strict=True)) for row in zip(*columns.values(), strict=True)]


def _json_value(value: Any) -> object:
    """A Python scalar, with null for what JSON cannot hold."""
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def listing(columns: Sequence[tuple[str, str]], command: Sequence[str]) -> str:
    """`columns` are names with their kinds; `command` is the one given, which lacks only its formula."""
    names = shorten_all([quote(name) for name, _ in columns[:_LISTED]], 80)
    rows = [(name, kind) for name, (_, kind) in zip(names, columns, strict=False)]
    if len(columns) > _LISTED:
        rows.append((f"{ELLIPSIS} {count(len(columns) - _LISTED)} more", ""))
    table = Grid(("Column", "Holds"), rows, "<").text()
    formula = _suggestion(columns)
    if formula is None:
        return (
            f"{table}\n\nNo column holds numbers, so none can be the response. If one should, try --sep or --decimal."
        )
    example = plain(shlex.join([*command, formula]))
    return f"{table}\n\nAdd a formula (the column to explain, ~, then those that explain it), such as:\n\n  {example}"


def _suggestion(columns: Sequence[tuple[str, str]]) -> str | None:
    """The last number column against the others, less those that only name the rows."""
    numbers = [name for name, kind in columns if kind == "number"]
    if not numbers:
        return None
    useless = dict.fromkeys(name for name, kind in columns if kind == "identifier" or _ID_NAME.fullmatch(name))
    response = next((name for name in reversed(numbers) if name not in useless), numbers[-1])
    predictors = " + ".join(quote(name) for name, _ in columns if name != response and name not in useless)
    if len(predictors) > _SPELT_OUT:
        return " - ".join([f"{quote(response)} ~ .", *map(quote, useless)])
    return f"{quote(response)} ~ {predictors or '1'}"
