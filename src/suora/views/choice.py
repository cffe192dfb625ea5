"""A choice among candidate models, as data and as text."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from suora.numerics.double_double import Floats
from suora.views.text import Grid, count, number
from suora.wording import either, shorten

_MOST_SHOWN = 25  # candidates
_TITLES = {
    **{"lasso": "Lasso path", "ridge": "Ridge path", "elastic-net": "Elastic-net path"},
    **{"subsets": "Best subsets", "forward": "Forward steps", "backward": "Backward steps"},
}
_HEADINGS = {
    **{"penalty": "Penalty", "n_terms": "Terms", "sse": "SSE", "aic": "AIC", "bic": "BIC"},
    **{"cv_mse": "CV error (MSE)", "cv_std_error": "Std. error", "terms": "Model"},
}


@dataclass(frozen=True, eq=False, repr=False)
class Choice:
    method: str
    criterion: str
    columns: Mapping[str, Any]  # of the table, with the simplest candidate first
    chosen: int  # the row of the table
    names: tuple[str, ...]  # of the slopes
    path: Floats  # a column of slopes for each candidate
    spreads: Floats  # the standard deviation of each slope's column

    @property
    def title(self) -> str:
        return _TITLES[self.method]


def choice_text(choice: Choice) -> str:
    """A long table shows evenly spaced rows, and the chosen one."""
    size, keys = len(choice.columns["n_terms"]), [key for key in _HEADINGS if key in choice.columns]
    shown = sorted({*range(0, size, -(-size // _MOST_SHOWN)), choice.chosen, size - 1})

    def cell(key: str, row: int) -> str:
        value = choice.columns[key][row]
        return shorten(value or "(none)", 70) if key == "terms" else number(value, 6 if key in ("aic", "bic") else 4)

    rows = [["*" * (row == choice.chosen), *(cell(key, row) for key in keys)] for row in shown]
    grid = Grid(
        ["", *map(_HEADINGS.__getitem__, keys)], rows, "<" + "".join("<" if key == "terms" else "." for key in keys)
    )
    cut = f" These are {len(shown)} of {count(size)} rows; {either('.table', '--json')} has all." * (len(shown) < size)
    return f"{choice.title}\n\n{grid.text()}\n\n* is the chosen model.{cut}"
