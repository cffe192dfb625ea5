"""Reading expressions of a fit's coefficients, such as `2 * a - b = 1, c = 0`. Nothing in them is run.

They are in the language of formulas. But a term's name may hold any character, operators too, so names are first
looked up among the fit's own and put between backticks.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import pairwise
from itertools import product as cartesian
from typing import cast

import numpy as np

from suora.design.design import Design
from suora.design.transforms import FUNCTIONS, OPERATORS
from suora.errors import SuoraError
from suora.formula.derivatives import is_step, partial_derivatives
from suora.formula.parser import parse_expressions
from suora.formula.tree import (
    MAX_DEGREE,
    MAX_NESTING,
    Arithmetic,
    Call,
    Constant,
    Expression,
    Name,
    columns_of,
    operands_of,
)
from suora.formula.unparse import loose_label, quote
from suora.numerics.solvers.penalties import LinearConstraint
from suora.wording import listed, near_miss, shown

CONSTANT = -1
Linear = dict[int, Fraction]  # the weight of each coefficient, by its place, and under `CONSTANT` a number

_NUMBER = re.compile(r"(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})(?:[eE][+-]?[0-9]{1,3})?")
_END_OF_OPERAND = re.compile(r"[-+/=<>,;)\n^]|(?<!\*)\*|\Z")
_CALL = re.compile(rf"(?:{'|'.join(name for name in FUNCTIONS if name != '-')})\(")
_SMALLEST = 1e-100
_MOST_BITS = 5000  # of an exact number; a longer one is rounded
_EXAMPLE = 'Write equations such as "a = b, 2 * c - d = 1".'


def read_equations(given: str | Sequence[str], design: Design) -> list[tuple[str, tuple[Expression, ...]]]:
    """Each equation or lone expression as it was typed, with its sides. A `Name` in them is a coefficient's."""
    equations = _read(given, design)
    if unequal := next((typed for typed, _, signs in equations if set(signs) - {"="}), None):
        raise SuoraError(f"{shown(unequal)} is an inequality, which can only be a constraint of a fit. {_EXAMPLE}")
    return [(typed, sides) for typed, sides, _ in equations]


def _read(given: str | Sequence[str], design: Design) -> list[tuple[str, tuple[Expression, ...], list[str]]]:
    """With the signs between the sides."""
    texts = given if isinstance(given, list | tuple) else [given]
    if not (texts and all(isinstance(text, str) for text in texts)):
        raise SuoraError(f'A hypothesis or an estimate is text such as "a = b, c = 0" or "a - b", not {shown(given)}.')
    found = (pair for text in texts for pair in _Scanner(str(text), design.names, design.terms).equations())
    return [(typed, parse_expressions(quoted, "equation"), signs) for typed, quoted, signs in found]


class Linearisation:
    """Expressions and their gradients at some coefficients. Sums, products and quotients are exact."""

    def __init__(self, names: Sequence[str], coefficient: Callable[[int], Fraction]) -> None:
        self._places, self._coefficient = {name: place for place, name in enumerate(names)}, coefficient
        self._values: dict[Expression, Fraction] = {}

    def value(self, node: Expression) -> Fraction:
        """An `ArithmeticError` or a `ValueError` if it is undefined."""
        if node not in self._values:
            value = self._value(node)
            is_long = value.numerator.bit_length() + value.denominator.bit_length() > _MOST_BITS
            self._values[node] = Fraction(float(value)) if is_long else value
        return self._values[node]

    @np.errstate(all="ignore")
    def _value(self, node: Expression) -> Fraction:
        operands = list(map(self.value, operands_of(node)))
        match node:
            case Name(name):
                return self._coefficient(self._places[name])
            case Constant(value, text):
                return Fraction(text or value)
            case Arithmetic("^", _, Constant(power)) if power.is_integer() and abs(power) <= MAX_DEGREE:
                return operands[0] ** int(power)
            case Arithmetic("^"):
                return Fraction(float(np.power(float(operands[0]), float(operands[1]))))
            case Arithmetic(sign):
                return cast(Fraction, OPERATORS[sign](*operands))
            case Call("-"):
                return -operands[0]
        return Fraction(float(FUNCTIONS[cast(Call, node).function](*map(float, operands))))

    def gradient(self, node: Expression) -> Linear:
        if isinstance(node, Name):
            return {self._places[node.name]: Fraction(1)}
        gradient: Linear = {}
        for operand, outer in _varying(node):
            for place, inner in self.gradient(operand).items():
                gradient[place] = gradient.get(place, 0) + self.value(outer) * inner
        return gradient


def _varying(node: Expression) -> Iterator[tuple[Expression, Expression]]:
    """The operands that hold a coefficient, each with the derivative by it."""
    pairs = zip(operands_of(node), partial_derivatives(node, lambda call: 1.0), strict=True)
    return (pair for pair in pairs if any(columns_of(pair[0])))


def is_linear(node: Expression) -> bool:
    return not (is_step(node) and any(columns_of(node))) and all(
        is_linear(operand) and not any(columns_of(outer)) for operand, outer in _varying(node)
    )


def read_restrictions(given: str | Sequence[str], design: Design) -> list[Linear]:
    """Each restriction as a sum that should be zero."""
    at_zero = Linearisation(design.names, lambda place: Fraction(0))
    return [
        each
        for typed, sides in read_equations(given, design)
        for each in _differences("hypothesis", typed, sides, at_zero)
    ]


def read_constraints(given: Sequence[str], design: Design) -> tuple[LinearConstraint, ...]:
    at_zero, constraints = Linearisation(design.names, lambda place: Fraction(0)), []
    for typed, sides, signs in _read(given, design):
        if {"<", ">"} & set(signs):
            raise SuoraError(
                f"The constraint {shown(typed)} is strict, but a fit may end on its bound. Write <= or >=."
            )
        for difference, sign in zip(_differences("constraint", typed, sides, at_zero), signs or ["="], strict=True):
            weights = {place: -weight if sign == "<=" else weight for place, weight in difference.items() if weight}
            bound = -weights.pop(CONSTANT, Fraction(0))
            if not weights:
                raise SuoraError(
                    f'The constraint {shown(typed)} says nothing about the coefficients. Name a term, as in "x >= 0".'
                )
            if not all(each == 0 or _SMALLEST < abs(each) < 1 / _SMALLEST for each in (bound, *weights.values())):
                raise SuoraError(f"The numbers in the constraint {shown(typed)} are too extreme. Rescale its terms.")
            constraints.append(LinearConstraint(weights, bound, sign == "=", typed))
    return tuple(constraints)


def _differences(what: str, typed: str, sides: Sequence[Expression], at_zero: Linearisation) -> Iterator[Linear]:
    """Each side less the next, or the only side."""
    for difference in [Arithmetic("-", left, right) for left, right in pairwise(sides)] or sides:
        with suppress(ArithmeticError, ValueError):
            if is_linear(difference):
                yield {**at_zero.gradient(difference), CONSTANT: at_zero.value(difference)}
                continue
        raise SuoraError(
            f"The {what} {shown(typed)} is not linear: a term can only be multiplied or divided by a number "
            "other than 0. For an interaction, write its name, as in a:b; for a ratio, use estimate."
        )


class _Scanner:
    def __init__(self, text: str, names: Sequence[str], terms: Mapping[str, Sequence[int]]) -> None:
        self.text, self.at, self.names, self.terms = text.strip(), 0, names, terms
        self.longest = 3 * max(map(len, names), default=0) + 20
        self.exact: dict[str, list[int]] = defaultdict(list)
        self.loose: dict[str, list[int]] = defaultdict(list)
        for place, name in enumerate(names):
            self.exact[name].append(place)
            self.exact[f"`{name}`"].append(place)
            self.loose[loose_label(name)].append(place)

    def equations(self) -> Iterator[tuple[str, str, list[str]]]:
        """Each as it was typed; as an equation with its names between backticks; and its own signs of comparison."""
        start, depth, parts, signs = 0, 0, [], list[str]()
        while True:
            parts.append(operand := self.operand())
            if operand[-1] in "+-(":
                if (depth := depth + (operand[-1] == "(")) > MAX_NESTING:
                    raise SuoraError(f"The brackets are nested more than {MAX_NESTING} deep. {_EXAMPLE}")
                continue
            while depth and self.take(")"):
                depth, parts = depth - 1, [*parts, ")"]
            if sign := self.take("==", "<=", ">=", *"=<>"):
                parts, signs = [*parts, "="], [*signs, sign.replace("==", "=")]
                continue
            if operator := self.take("**", *"+-*/^", *"," * bool(depth)):
                parts.append(operator)
                continue
            end, is_last = self.at, self.at == len(self.text)
            if depth or not (is_last or self.take(",", ";", "\n")):
                raise self.unreadable()
            yield self.text[start:end].strip(), " ".join(parts), signs
            if is_last:
                return
            start, parts, signs = self.at, [], []

    def operand(self) -> str:
        """A name or a number, or else a sign or a bracket that comes before one."""
        while self.take("\n"):
            pass
        if (place := self.name()) is not None:
            return f"{quote(self.names[place])} "
        if number := _NUMBER.match(self.text, self.at):
            if self.text[number.end() : number.end() + 1].isalpha() or self.text.startswith("`", number.end()):
                raise self.unknown()
            if math.isinf(float(number[0])):
                raise SuoraError(f"The number {number[0]} is past the range of float64. Use a smaller one.")
            return self.take(number[0])
        if mark := self.take("-", "+", "(", *(call[0] for call in [_CALL.match(self.text, self.at)] if call)):
            return mark
        raise self.unknown()

    def take(self, *marks: str) -> str:
        """The next mark if it is one of these, else nothing."""
        while self.text[self.at : self.at + 1].isspace() and self.text[self.at] != "\n":
            self.at += 1
        found = next((mark for mark in marks if self.text.startswith(mark, self.at)), "")
        self.at += len(found)
        return found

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
        # A power is a term of the fit, however it is spelt, before it is the power of a coefficient.
        for is_base, is_exact in cartesian((False, True), (True, False)):
            for piece, end in (each for each in pieces if self.text.startswith(("^", "**"), each[1]) == is_base):
                if len(places := self.exact.get(piece, []) if is_exact else self.loose.get(loose_label(piece), [])) > 1:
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
        return SuoraError(f"The fit has no term {shown(piece)}. {hint}")

    def unreadable(self) -> SuoraError:
        where = f"at {shown(self.text[self.at :])}" if self.at < len(self.text) else "at its end"
        return SuoraError(f"{shown(self.text)} cannot be read {where}. {_EXAMPLE}")
