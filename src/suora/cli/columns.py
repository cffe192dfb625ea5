"""`suora fit DATA` alone: the columns, and a command to start from."""

import re
import shlex
from collections.abc import Sequence

from suora.formula.unparse import quote
from suora.views.text import ELLIPSIS, Grid, count, plain, shorten

_LISTED = 100
_SPELT_OUT = 70  # characters; a longer sum of predictors is suggested as a dot
_ID_NAME = re.compile(r"(?i)(.*[ _.])?id|index|rownames")


def listing(columns: Sequence[tuple[str, str]], command: Sequence[str]) -> str:
    """`columns` are names with their kinds; `command` is the one given, which lacks only its formula."""
    rows = [(shorten(quote(name), 80), kind) for name, kind in columns[:_LISTED]]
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
