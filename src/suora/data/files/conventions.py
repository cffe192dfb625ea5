"""How the convention of a column is settled: by its own cells, else by those of the table's other parts.

A sample may prove a convention, which every later cell must then obey. Otherwise the evidence of the whole column is
added up, in a pass of its own that ends as soon as there is proof.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import polars as pl

from suora.data.batch import Convention, find
from suora.data.files.cells import UNCALCULATED
from suora.data.files.description import File, ReadOptions
from suora.data.files.layout import Layout
from suora.errors import SuoraError
from suora.wording import shown

Locate = Callable[[int], str]


@dataclass(frozen=True)
class Evidence:
    """How many cells show each fact, and the first that does, with its place."""

    counts: Counter[str] = field(default_factory=Counter)
    firsts: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, facts: Mapping[str, pl.Series], cells: pl.Series, locate: Locate) -> "Evidence":
        rows = {fact: found for fact, is_shown in facts.items() if len(found := is_shown.arg_true())}
        firsts = {fact: f"{shown(cells[found[0]])} on {locate(found[0])}" for fact, found in rows.items()}
        return cls(Counter({fact: len(found) for fact, found in rows.items()}), firsts)

    def __add__(self, later: "Evidence") -> "Evidence":
        return Evidence(self.counts + later.counts, {**later.firsts, **self.firsts})

    def __contains__(self, fact: str) -> bool:
        return fact in self.counts

    def among(self, facts: Sequence[str]) -> list[str]:
        """Those that are shown, the commonest first."""
        return [fact for fact, _ in self.counts.most_common() if fact in facts]


Witness = Callable[[pl.Series, Locate], Evidence]


class Table(Protocol):
    """A text table, as its columns see it."""

    file: File
    options: ReadOptions
    layout: Layout
    is_short: bool  # whether it is one block, which costs little to read again

    @property
    def decimal_marks(self) -> frozenset[str]:
        """The decimal marks that the sample of any number column proves."""

    def note(self, text: str) -> None:
        """Tell the user, once."""

    def texts(self, position: int) -> Iterator[tuple[pl.Series, Locate]]:
        """A column's cells without their outer spaces, in a pass of their own."""

    def marks_numbers_with(self, mark: str) -> bool:
        """Whether any number column has this cell."""


@dataclass
class Parts:
    """What the parts of one table share. Columns go by the names that were asked for."""

    tables: Callable[[], Iterator[Table]] | None  # opens each part in text, if there are several parts
    remembered: Mapping[str, Convention]  # from the fit
    settled: dict[str, Convention] = field(default_factory=dict)
    surveys: dict[tuple[Any, ...], Any] = field(default_factory=dict)


class BadCell(SuoraError):
    """A cell that cannot be read, at a `row` of its block."""

    row = 0


@dataclass(frozen=True)
class Origin:
    """One column of one part."""

    table: Table
    position: int
    key: str
    parts: Parts

    @property
    def name(self) -> str:
        return shown(self.table.layout.names[self.position])

    @property
    def sample(self) -> list[str]:
        return self.table.layout.cells(self.position)

    @property
    def remembered(self) -> Convention:
        return self.parts.remembered.get(self.key, Convention())

    @property
    def missing(self) -> tuple[str, ...] | None:
        """The user's own marks of a missing value."""
        return self.remembered.missing if self.table.options.missing is None else self.table.options.missing

    def settle(self, **found: Any) -> None:
        settled = self.parts.settled.get(self.key, Convention())
        self.parts.settled[self.key] = settled.joined(Convention(**found), self.name, self.table.file.name)

    def in_every_part(self) -> Iterator["Origin"]:
        for table in self.parts.tables() if self.parts.tables else [self.table]:
            yield Origin(table, find(self.key, table.layout.names, table.file.name), self.key, self.parts)

    def survey(self, witness: Witness, is_enough: Callable[[Evidence], Any], whole: bool = False) -> Evidence:
        """The evidence of this part, or of the `whole` table, each part read until it is enough."""
        whole = whole and self.parts.tables is not None
        if (key := (whole or self.table.file, self.key, witness, is_enough)) not in self.parts.surveys:
            if whole:
                found = sum((part.survey(witness, is_enough) for part in self.in_every_part()), Evidence())
            else:
                rows, file, later = self.table.layout.sample, self.table.file, self.table.texts(self.position)
                found = witness(pl.Series(self.sample, dtype=pl.String), lambda row: file.line(rows[row].line + 1))
                found = found if is_enough(found) else Evidence()
                while not is_enough(found) and (block := next(later, None)):
                    found += witness(*block)
            self.parts.surveys[key] = found
        evidence: Evidence = self.parts.surveys[key]
        return evidence

    def proved(
        self, rivals: Sequence[str], witness: Witness, is_enough: Callable[[Evidence], Any], advice: str
    ) -> tuple[str | None, Evidence]:
        """Which of two rival facts this part shows, or else the other parts agree on; and the evidence."""
        evidence = self.survey(witness, is_enough)
        if not evidence.among(rivals):
            evidence += self.survey(witness, is_enough, whole=True)
            if len(evidence.among(rivals)) > 1:
                first, second = map(evidence.firsts.__getitem__, rivals)
                raise self.doubt(f"{first} but {second}, and {self.table.file.name} could follow either", advice)
        return next(iter(evidence.among(rivals)), None), evidence

    def doubt(self, finding: str, advice: str) -> SuoraError:
        return SuoraError(f"Column {self.name} has {finding}. {advice}.")

    def error(self, cells: pl.Series, row: int, locate: Locate, problem: str) -> BadCell:
        cell = cells[row].strip()
        if cell == UNCALCULATED:
            problem = "a formula that was never calculated. Open the workbook in a spreadsheet, and save it again."
        error = BadCell(f"Column {self.name} has {shown(cell)} on {locate(row)}, {problem}")
        error.row = row
        return error
