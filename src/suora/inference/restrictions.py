"""Reading linear hypotheses such as `2 * a - b = 1, c = 0`. The text is data: nothing in it is run.

A term's name may hold any character, operators too, so names are looked up among the fit's own rather than cut out
by a grammar.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import pairwise

from suora.errors import SuoraError
from suora.formula.unparse import loose_label
from suora.wording import listed, near_miss, shown

CONSTANT = -1
Linear = dict[int, Fraction]  # the weight of each coefficient, by its place, and under `CONSTANT` a number

_NUMBER = re.compile(r"(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})(?:[eE][+-]?[0-9]{1,3})?")
_END_OF_OPERAND = re.compile(r"[-+/=,;)\n]|(?<!\*)\*(?!\*)|\Z")
_DEEPEST = 50
_EXAMPLE = 'Write equations such as "a = b, 2 * c - d = 1".'


def read_restrictions(text: str, names: Sequence[str], terms: Mapping[str, Sequence[int]]) -> list[Linear]:
    """Each restriction as a sum that should be zero. `terms` gives the columns of each term, for a hint."""
    return _Parser(text, names, terms).restrictions()


def _scaled(linear: Linear, factor: Fraction) -> Linear:
    return {place: weight * factor for place, weight in linear.items()}


def _added(first: Linear, second: Linear, sign: int) -> Linear:
    return {**first, **{place: first.get(place, 0) + sign * weight for place, weight in second.items()}}


class _Parser:
    def __init__(self, text: str, names: Sequence[str], terms: Mapping[str, Sequence[int]]) -> None:
        self.text, self.at, self.names, self.terms = text.strip(), 0, names, terms
        self.longest = 3 * max(map(len, names)) + 20
        self.exact: dict[str, list[int]] = defaultdict(list)
        self.loose: dict[str, list[int]] = defaultdict(list)
        for place, name in enumerate(names):
            self.exact[name].append(place)
            self.exact[f"`{name}`"].append(place)
            self.loose[loose_label(name)].append(place)

    def take(self, *marks: str) -> str:
        """The next mark if it is one of these, else nothing."""
        while self.text[self.at : self.at + 1].isspace() and self.text[self.at] != "\n":
            self.at += 1
        found = next((mark for mark in marks if self.text.startswith(mark, self.at)), "")
        self.at += len(found)
        return found

    def restrictions(self) -> list[Linear]:
        restrictions = self.equation()
        while self.take(",", ";", "\n"):
            restrictions += self.equation()
        if self.at < len(self.text):
            raise self.unreadable()
        return restrictions

    def equation(self) -> list[Linear]:
        sides = [self.sum(0)]
        while self.take("==", "="):
            sides.append(self.sum(0))
        return [_added(left, right, -1) for left, right in pairwise(sides)] or sides

    def sum(self, depth: int) -> Linear:
        total = self.product(depth)
        while sign := self.take("+", "-"):
            total = _added(total, self.product(depth), 1 if sign == "+" else -1)
        return total

    def product(self, depth: int) -> Linear:
        product = self.operand(depth)
        while operator := self.take("*", "/"):
            other = self.operand(depth)
            if operator == "*" and product.keys() == {CONSTANT}:
                product, other = other, product
            if other.keys() != {CONSTANT} or (operator == "/" and not other[CONSTANT]):
                raise SuoraError(
                    f"The hypothesis {shown(self.text)} is not linear: a term can only be multiplied or divided by "
                    "a number other than 0. For an interaction, write its name, as in a:b."
                )
            product = _scaled(product, other[CONSTANT] if operator == "*" else 1 / other[CONSTANT])
        return product

    def operand(self, depth: int) -> Linear:
        while self.take("\n"):
            pass
        if (place := self.name()) is not None:
            return {place: Fraction(1)}
        if number := _NUMBER.match(self.text, self.at):
            self.at = number.end()
            if self.text[self.at : self.at + 1].isalpha() or self.text.startswith("`", self.at):
                self.at = number.start()
                raise self.unknown()
            return {CONSTANT: Fraction(number[0])}
        if not (mark := self.take("-", "+", "(")):
            raise self.unknown()
        if depth >= _DEEPEST:
            raise SuoraError(f"The hypothesis is nested more than {_DEEPEST} deep. {_EXAMPLE}")
        if mark != "(":
            return _scaled(self.operand(depth + 1), Fraction(-1 if mark == "-" else 1))
        inner = self.sum(depth + 1)
        if not self.take(")"):
            raise self.unreadable()
        return inner

    def pieces(self) -> list[tuple[str, int]]:
        """Each text from here that could be one operand, with its end, shortest first."""
        pieces = []
        for mark in _END_OF_OPERAND.finditer(self.text, self.at):
            if mark.start() > self.at + self.longest:
                break
            pieces.append((self.text[self.at : mark.start()].rstrip(), mark.start()))
        return pieces

    def name(self) -> int | None:
        """The longest name spelt exactly, else loosely. A bare number is never a name."""
        pieces = [(piece, end) for piece, end in self.pieces()[::-1] if piece and not _NUMBER.fullmatch(piece)]
        for known, key in ((self.exact, str), (self.loose, loose_label)):
            for piece, end in pieces:
                if len(places := known.get(key(piece), [])) > 1:
                    matches = listed([self.names[place] for place in places])
                    raise SuoraError(f"{shown(piece)} fits several terms ({matches}). Spell one as the fit prints it.")
                if places:
                    self.at = end
                    return places[0]
        return None

    def unknown(self) -> SuoraError:
        pieces = [piece for piece, _ in self.pieces()] or [self.text[self.at : self.at + self.longest]]
        piece = next((piece for piece in pieces if piece.count("(") <= piece.count(")")), pieces[0])
        if not piece:
            return self.unreadable()
        if piece in self.terms:
            hint = f"Its coefficients are {listed([self.names[at] for at in self.terms[piece]])}; anova() tests all."
        elif near := near_miss(piece, self.names):
            hint = f"Did you mean {shown(near)}?"
        else:
            hint = f"Its terms are {listed(self.names)}."
        return SuoraError(f"The fit has no term {shown(piece)}, which the hypothesis names. {hint}")

    def unreadable(self) -> SuoraError:
        where = f"at {shown(self.text[self.at :])}" if self.at < len(self.text) else "at its end"
        return SuoraError(f"The hypothesis {shown(self.text)} cannot be read {where}. {_EXAMPLE}")
