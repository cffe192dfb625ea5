"""What the reader of one column may ask of the table around it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import polars as pl

from suora.data.files.description import File, ReadOptions
from suora.data.files.layout import Layout
from suora.errors import SuoraError
from suora.wording import shown

Locate = Callable[[int], str]


class Table(Protocol):
    """A text table, as its columns see it."""

    file: File
    options: ReadOptions
    layout: Layout

    @property
    def decimal_marks(self) -> frozenset[str]:
        """The decimal marks that the sample of any number column shows beyond doubt."""

    def note(self, text: str) -> None:
        """Tell the user, once."""

    def texts(self, position: int) -> Iterator[pl.Series]:
        """A column's filled cells, in a pass of their own that goes on into a glob's other files."""

    def marks_numbers_with(self, mark: str) -> bool:
        """Whether any number column has this cell."""


@dataclass(frozen=True)
class Origin:
    """One column of a table."""

    table: Table
    position: int

    @property
    def name(self) -> str:
        return shown(self.table.layout.names[self.position])

    @property
    def sample(self) -> list[str]:
        return self.table.layout.cells(self.position)

    def texts(self) -> Iterator[pl.Series]:
        return self.table.texts(self.position)

    def error(self, value: str, where: str, problem: str) -> SuoraError:
        return SuoraError(f"Column {self.name} has {shown(value)} on {where}, {problem}")
