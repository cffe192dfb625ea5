"""Treatment contrasts: the levels of a factor, their order and reference, and the codes of new rows."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from suora.data.batch import Labels, label_text
from suora.errors import SuoraError
from suora.formula.tree import Factor, Formula, Name, term_columns
from suora.formula.unparse import quote, unparse
from suora.numerics.double_double import Indices, Scalar
from suora.wording import listed, shown

MANY_LEVELS, _MOST_LEVELS = 1000, 5000  # of a factor that could be absorbed; the second takes 1.6 GB as columns
_IDENTIFIER_SHARE = 0.9  # of the rows that have a level of their own
_FEWEST_IDENTIFIED, _FEWEST_BESIDE_OTHERS = 10, 4  # rows; a few levels alone are a table of means


@dataclass(frozen=True)
class Levels:
    """The levels that have rows, in order. The other fields say how to order levels that arrive later."""

    texts: tuple[str, ...]
    declared: tuple[str, ...] = ()
    numeric: bool = False

    @classmethod
    def of_column(cls, column: Labels, present: Indices) -> "Levels":
        """`present` holds the codes of the column's levels that have rows."""
        levels = [column.levels[code] for code in present.tolist()]
        declared = tuple(map(label_text, column.levels)) if column.declared else ()
        numeric = column.numeric or all(type(level) in (int, float) for level in levels)
        return cls._ordered(map(label_text, levels), declared, numeric)

    @classmethod
    def _ordered(cls, texts: Iterable[str], declared: tuple[str, ...], numeric: bool) -> "Levels":
        ordered = sorted(set(texts))
        if numeric:
            ordered.sort(key=float)
        if declared:
            places = {text: place for place, text in enumerate(declared)}
            ordered.sort(key=lambda text: places.get(text, len(places)))
        return cls(tuple(ordered), declared, numeric)

    def merged(self, other: "Levels") -> "Levels":
        if self == other:
            return self
        numeric, lists = self.numeric and other.numeric, sorted((self.declared, other.declared), key=len, reverse=True)
        declared = tuple(dict.fromkeys(lists[0] + lists[1]))
        # Batches that each made their own categories declared no more than the default order.
        if len(declared) > len(lists[0]) and all(self._ordered(texts, (), numeric).texts == texts for texts in lists):
            declared = self._ordered(declared, (), numeric).texts
        return self._ordered(self.texts + other.texts, declared, numeric)

    @cached_property
    def places(self) -> dict[str, int]:
        return {text: place for place, text in enumerate(self.texts)}

    def with_reference_first(self, factor: Factor) -> list[int]:
        """The places of the levels in the order of their terms."""
        if factor.reference is not None and factor.reference not in self.places:
            raise SuoraError(
                f"Column {shown(factor.column)} has no level {shown(factor.reference)} among the rows used. "
                f"Give ref= one of {listed(self.texts)}."
            )
        reference = 0 if factor.reference is None else self.places[factor.reference]
        return [reference, *(place for place in range(len(self.texts)) if place != reference)]

    def recode(self, name: str, column: Labels, codes: Indices, locate: Callable[[int], str]) -> Indices:
        """A column's own codes, none of them missing, as places among these levels."""
        places = [self.places.get(label_text(level), -1) for level in column.levels]
        if places == list(range(len(places))):
            return codes.astype(np.intp, copy=False)
        recoded: Indices = np.array(places, dtype=np.intp).take(codes)
        if -1 in places and len(recoded) and recoded.min() < 0:
            row = int(recoded.argmin())
            raise SuoraError(
                f"Column {shown(name)} holds {shown(label_text(column.levels[codes[row]]))} at {locate(row)}, a level "
                f"that the fit has not seen. Use one of {listed(self.texts)}, or fit again on rows that have it."
            )
        return recoded

    def lookalikes(self) -> list[list[str]]:
        """Groups of levels that differ only in letter case, character width or a final period."""
        groups = defaultdict(list)
        for text in self.texts:
            groups[unicodedata.normalize("NFKC", text).casefold().removesuffix(".")].append(text)
        return [group for group in groups.values() if len(group) > 1]


def looks_like_identifier(formula: Formula, column: str, n_levels: Scalar, n: Scalar) -> Scalar:
    """Whether a factor has nearly a level for each row."""
    is_alone = formula.terms == ((Name(column),),) or formula.terms == ((Factor(column),),)
    return (n >= (_FEWEST_IDENTIFIED if is_alone else _FEWEST_BESIDE_OTHERS)) & (n_levels >= _IDENTIFIER_SHARE * n)


def refuse_identifier(formula: Formula, column: str, n_levels: int, n: int) -> None:
    if looks_like_identifier(formula, column, n_levels, n):
        others = tuple(term for term in formula.terms if column not in term_columns(term))
        without = unparse(replace(formula, terms=others))
        if len(without) > 200:
            without = f"... - {quote(column)}"
        raise SuoraError(
            f"Column {shown(column)} has {n_levels:,} different values in {n:,} rows, so it looks like an identifier: "
            f"as a factor it would give nearly every row a term of its own. Leave it out: {without}"
            + (
                f" Or, to compare only the rows that share a value, absorb it: {instead}"
                if n_levels < n and (instead := absorbing(formula, column))
                else ""
            )
        )


def absorbing(formula: Formula, column: str) -> str | None:
    """The same model with a factor as a fixed effect, if there is one: the factor must stand alone as a term."""
    formula = formula.structural or formula
    own = [term for term in formula.terms + formula.instruments if column in term_columns(term)]
    if len(own) != 1 or len(own[0]) != 1 or own[0] not in formula.exogenous or not isinstance(own[0][0], Name | Factor):
        return None
    terms, effects = tuple(term for term in formula.terms if term != own[0]), (*formula.effects, (column,))
    text = unparse(replace(formula, terms=terms, intercept=True, effects=effects))
    return (
        text
        if len(text) <= 200
        else f"... - {quote(column)} | {' + '.join(':'.join(map(quote, each)) for each in effects)}"
    )


def refuse_many_levels(formula: Formula, column: str, n_levels: int) -> None:
    if n_levels > _MOST_LEVELS and (instead := absorbing(formula, column)):
        raise SuoraError(
            f"Column {shown(column)} has {n_levels:,} levels, and the limit for a factor is {_MOST_LEVELS:,}. "
            f"Absorb it as a fixed effect, which gives the same slopes: {instead}"
        )
