"""A file in the explorer: its columns of numbers, and the reading options as the page offers them."""

import io
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from suora.data.files.description import File, Files, ReadOptions, as_files, read
from suora.data.files.reader import sheet_names
from suora.data.opening import describe
from suora.errors import SuoraError
from suora.explorer.points import Points, sample_of
from suora.wording import shown, spelt

_VARIABLE = "SUORA_EXPLORE_DATA"
AUTOMATIC = "automatic"
# The label of each option, with its choices if it is a menu.
READING: dict[str, tuple[str, dict[str, object]]] = {
    "day_first": ("Dates", {"day first": True, "month first": False}),
    "decimal": ("Decimal mark", {"point": ".", "comma": ","}),
    "year_first": ("Two-digit year", {"first": True, "last": False}),
    "header": ("First row", {"names": True, "values": False}),
    "keep_totals": ("Totals", {"keep as data": True}),
    "sep": ("Separator", {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "spaces": " "}),
    "years_from": ("Years from", {}),
    "missing": ("Missing mark", {}),
    "encoding": ("Encoding", {}),
    "exclude": ("Lines to leave out", {}),
}


@dataclass(frozen=True)
class NumericColumns:
    """A file and its columns of numbers or dates; or, with no `columns`, the `problem` in their place."""

    files: Files | None = None
    columns: tuple[str, ...] = ()
    problem: str | None = None
    dates: frozenset[str] = frozenset()
    can_be_settled: bool = False  # whether a reading option or another sheet may solve the problem

    @classmethod
    def of(cls, files: Files, choices: Mapping[str, Any] | None = None) -> "NumericColumns":
        """`choices` are reading options from the page, which take the place of those of `files`."""
        asked: list[str] = []
        try:
            with spelt(partial(_as_choice, asked)):
                files = _with_choices(files, choices or {})
                kinds = _numeric_columns(files)
        except SuoraError as error:
            return cls(files, problem=str(error), can_be_settled=bool(asked) or len(sheet_names(files.files[0])) > 1)
        return cls(files, tuple(kinds), dates=frozenset(name for name, kind in kinds.items() if kind == "date"))

    def points(self, x_name: str, y_name: str) -> Points:
        if self.files is None or self.problem:
            return Points(notes=(self.problem,) if self.problem else ())
        try:
            with spelt(partial(_as_choice, [])):
                return sample_of(self.files, x_name, y_name, self.dates)
        except SuoraError as error:
            return Points(notes=(str(error),))


def _as_choice(asked: list[str], name: str, value: object) -> str:
    """A reading option as the page offers it."""
    asked.append(name)
    label, choices = READING.get(name, (name.capitalize(), {}))
    text = ",".join(map(str, value)) if isinstance(value, list) else value
    return f"“{label}: {next((choice for choice, own in choices.items() if own == value), text)}” above"


def _with_choices(files: Files, choices: Mapping[str, Any]) -> Files:
    given = {name: value for name, value in choices.items() if value not in (None, "")}
    lines = str(given.pop("exclude", "")).replace(",", " ").split()
    if str(given.get("years_from", "")).strip().isdecimal():
        given["years_from"] = int(given["years_from"][:9])
    options = read([file.path for file in files.files], **(asdict(files.options) | given)).options
    return replace(files, options=options).excluding(lines)


def _numeric_columns(files: Files) -> dict[str, str]:
    kinds = {name: kind for name, kind in describe(files) if kind in ("number", "date")}
    if len(kinds) < 2:
        found = f"has only one, {shown(*kinds)}" if kinds else "has none, so it may be no table"
        raise SuoraError(
            f"The explorer needs two columns of numbers, and {files.files[0].name} {found}. Choose another file."
        )
    return kinds


def uploaded(name: str, content: bytes) -> NumericColumns:
    files = read(io.BytesIO(content))
    return NumericColumns.of(replace(files, files=(replace(files.files[0], name=name),)))


def environment_for(data: Any) -> dict[str, str]:
    """What makes `given_table` find `data` in another process. Data that the explorer cannot use is an error here."""
    if data is None:
        return {_VARIABLE: ""}
    files = as_files(data)
    _numeric_columns(files)
    parts = [(file.path, file.name, file.partition, file.excluded, file.is_part) for file in files.files]
    return {_VARIABLE: json.dumps((parts, asdict(files.options)))}


def given_table() -> NumericColumns | None:
    """The files named on the command line, if there were any."""
    if not (handed := os.environ.get(_VARIABLE)):
        return None
    parts, options = json.loads(handed)
    files = tuple(
        File(path, name, tuple(map(tuple, keys)), tuple(lines), is_part) for path, name, keys, lines, is_part in parts
    )
    return NumericColumns.of(Files(files, ReadOptions(**options)))
