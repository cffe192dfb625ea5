"""Which of a source's columns a request means."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from suora.data.batch import Request
from suora.errors import SuoraError
from suora.wording import listed, shown


def tidy(text: str) -> str:
    """Text without its outer spaces, in one Unicode composition, with plain spaces for no-break ones."""
    return unicodedata.normalize("NFC", text).strip().replace("\xa0", " ")


def loose(name: str) -> str:
    """What two spellings of one name have in common. A line break in a header cell counts as a space."""
    return tidy(name).casefold().replace("\r\n", " ").replace("\n", " ")


def find(name: str, columns: Sequence[str], where: str = "the data") -> int:
    """The position of the column with exactly this name, else of the only one that matches loosely."""
    if columns.count(name) == 1:
        return columns.index(name)
    key = loose(name)
    matches = [position for position, column in enumerate(columns) if loose(column) == key]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise SuoraError(
            f"The name {shown(name)} fits {len(matches)} columns of {where} "
            f"({listed([columns[position] for position in matches])}). Rename all but one of them."
        )
    raise SuoraError(f"There is no column {shown(name)} in {where}. {_suggestion(key, columns)}")


def _suggestion(key: str, columns: Sequence[str]) -> str:
    by_key = {loose(column)[:200]: column for column in columns if column}
    near = get_close_matches(key[:200], by_key, n=1) or [other for other in by_key if other.startswith(key)]
    if not near:
        return f"Its columns are {listed(list(by_key.values()))}." if by_key else "It has no named columns."
    match = by_key[near[0]]
    quoting = "" if match.isidentifier() else " In a formula, put that name between backticks."
    return f"Did you mean {shown(match)}?{quoting}"


@dataclass
class Selection:
    """A request resolved to column positions."""

    values: dict[str, int]
    labels: dict[str, int]
    names: dict[str, str]
    rest: tuple[str, ...]
    order: tuple[str, ...] = ()

    @property
    def positions(self) -> list[int]:
        """The columns to read, in the source's order."""
        return sorted({*self.values.values(), *self.labels.values()})


def select(
    request: Request, columns: Sequence[str], where: str = "the data", nameless: Collection[int] = ()
) -> Selection:
    """Resolve a request. The `nameless` columns never join its rest."""
    found = {name: find(name, columns, where) for name in (*request.values, *request.labels, *request.unread)}
    values = {name: found[name] for name in request.values}
    rest: tuple[str, ...] = ()
    order = rest
    if request.rest:
        taken = {*found.values(), *nameless}
        for position, name in enumerate(columns):
            if position not in taken:
                values[name] = find(name, columns, where) if name in values else position
        rest = tuple(name for name in values if name not in found)
        order = tuple(columns[position] for position in sorted({*found.values(), *values.values()}))
    labels = {name: found[name] for name in request.labels}
    return Selection(values, labels, {name: columns[position] for name, position in found.items()}, rest, order)
