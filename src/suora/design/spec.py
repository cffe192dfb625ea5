"""The model spec: what a formula needs of the rows before any is seen. That is its inputs, their products, and the
contrasts of its factors. Powers and products are exact polynomials in the inputs, so they can be formed after shifting.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache, partial, reduce
from itertools import chain, combinations
from itertools import product as cartesian
from typing import Any

import numpy as np

from suora.design.polynomials import Monomial, Polynomial, add, multiply, one_lower, product, scaled, top
from suora.design.transforms import Learned
from suora.errors import SuoraError
from suora.formula.tree import (
    MAX_COLUMNS,
    MAX_DEGREE,
    Arithmetic,
    Call,
    Constant,
    Expression,
    Factor,
    Formula,
    Name,
    Poly,
    Spline,
    SplineColumn,
    Term,
    Variable,
    columns_of,
)
from suora.formula.unparse import label_of
from suora.numerics.sparse import exact_number


@dataclass(frozen=True)
class Contrast:
    """A factor in a term. With `all_levels` its reference level gets a column too."""

    factor: int
    all_levels: bool


# A number in a term: a name and a polynomial in the inputs for each of its columns.
Powers = tuple[tuple[str, Polynomial], ...]


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """An input is a column, or an expression that is rounded to float64; everything else is exact algebra."""

    inputs: tuple[Expression, ...]  # the response is last, and in no product
    factors: tuple[Factor, ...]
    terms: tuple[tuple[Contrast | Powers, ...], ...]
    monomials: tuple[Monomial, ...]  # the dense basis: the constant, the products with all their divisors, the response
    cells: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...]  # crossed factors, and the dense columns they multiply
    offset: Expression | None  # the sum of the offsets, which the last input has taken from the response
    numeric_columns: tuple[str, ...]  # those of the predictors and the offsets
    effects: tuple[tuple[str, ...], ...]  # as in `Formula`

    @cached_property
    def places(self) -> dict[Monomial, int]:
        return {monomial: place for place, monomial in enumerate(self.monomials)}

    @cached_property
    def is_linear(self) -> bool:
        """Whether each term is an input as it stands, in order, as the columns of arrays are."""
        polynomials = [
            [each for part in term if not isinstance(part, Contrast) for _, each in part] for term in self.terms
        ]
        return not self.factors and polynomials == [[{(index,): 1}] for index in range(len(self.inputs) - 1)]

    @cached_property
    def inputs_by_level(self) -> set[int]:
        """The inputs that interact with a factor."""
        return {index for _, multiplies in self.cells for dense in multiplies for index in self.monomials[dense]}

    @cached_property
    def degree(self) -> int:
        return max(map(len, self.monomials))


def model_spec(formula: Formula, text_columns: frozenset[str], learned: Learned) -> ModelSpec:
    """`text_columns` are the columns that are factors without `C()`."""
    is_batch = any(isinstance(figures[0], np.ndarray) for figures in learned.values())
    return (_model_spec.__wrapped__ if is_batch else _model_spec)(formula, text_columns, tuple(learned.items()))


@lru_cache(maxsize=128)
def _model_spec(
    formula: Formula, text_columns: frozenset[str], learned: tuple[tuple[Any, tuple[float, ...]], ...]
) -> ModelSpec:
    algebra = _Algebra(dict(learned))
    factors: dict[Factor, int] = {}

    def as_factor(variable: Variable) -> Factor | None:
        if isinstance(variable, Name) and variable.name in text_columns:
            return Factor(variable.name)
        return variable if isinstance(variable, Factor) else None

    terms = []
    needs_constant = not formula.intercept
    for position, term in enumerate(formula.terms):
        parts: list[Contrast | Powers] = []
        for variable in term:
            if factor := as_factor(variable):
                all_levels = not _has_margin(term, variable, formula.terms[:position])
                # Without an intercept R gives every level to the first factor that would have lacked one.
                if needs_constant and not all_levels:
                    all_levels, needs_constant = True, False
                parts.append(Contrast(factors.setdefault(factor, len(factors)), all_levels))
            elif not isinstance(variable, Factor):
                parts.append(algebra.powers(variable))
        terms.append(tuple(parts))
    offset = reduce(partial(Arithmetic, "+"), formula.offsets) if formula.offsets else None
    inputs = (*algebra.inputs, formula.response if offset is None else Arithmetic("-", formula.response, offset))
    read = dict.fromkeys(name for expression in (*inputs[:-1], *formula.offsets) for name in columns_of(expression))
    # A column that is only compared with text is a factor without a term, so that its levels are known.
    for name in (*read, *columns_of(formula.response)) if text_columns else ():
        if name in text_columns and all(factor.column != name for factor in factors):
            factors[Factor(name)] = len(factors)
    numeric_columns = tuple(name for name in read if name not in text_columns)
    return ModelSpec(
        inputs, tuple(factors), tuple(terms), *_basis(terms, len(inputs) - 1), offset, numeric_columns, formula.effects
    )


def _has_margin(term: Term, factor: Variable, earlier: Iterable[Term]) -> bool:
    """R's rule: a factor is contrasts by contrasts if the rest of its term is empty or part of an earlier term."""
    rest = set(term) - {factor}
    return not rest or any(rest.issubset(other) for other in earlier)


def _basis(
    terms: Iterable[tuple[Contrast | Powers, ...]], response: int
) -> tuple[tuple[Monomial, ...], tuple[tuple[tuple[int, ...], tuple[int, ...]], ...]]:
    crossings: dict[tuple[int, ...], set[Monomial]] = {(): {()}}
    for term in terms:
        highest = [_highest(part) for part in term if not isinstance(part, Contrast)]
        require_within_limit(math.prod(map(len, highest)))
        for crossing in _crossings([part for part in term if isinstance(part, Contrast)]):
            for monomials in cartesian(*highest):
                _add_divisors(tuple(sorted(chain(*monomials))), crossings.setdefault(crossing, set()))
    dense = sorted(set().union(*crossings.values()), key=lambda monomial: (len(monomial), monomial))
    places = {monomial: place for place, monomial in enumerate(dense)}
    cells = tuple((crossing, tuple(sorted(map(places.__getitem__, used)))) for crossing, used in crossings.items())
    return (*dense, (response,)), cells[1:]


def _highest(powers: Powers) -> list[Monomial]:
    """The monomials that all others divide: the last power of a polynomial, or each column of a spline."""
    *others, last = (top(polynomial) for _, polynomial in powers)
    return [*(monomial for monomial in others if not set(monomial) <= set(last)), last]


def _crossings(contrasts: list[Contrast]) -> Iterator[tuple[int, ...]]:
    """One level's indicator is written as one minus the others', which brings in the crossing without its factor."""
    optional = [part.factor for part in contrasts]
    require_within_limit(2 ** len(optional))
    for size in range(len(optional) + 1):
        for dropped in combinations(optional, size):
            yield tuple(sorted({part.factor for part in contrasts}.difference(dropped)))


def _add_divisors(monomial: Monomial, divisors: set[Monomial]) -> None:
    _require_expandable(monomial)
    pending = [monomial]
    while pending:
        if (divisor := pending.pop()) not in divisors:
            divisors.add(divisor)
            pending.extend(lower for _, lower in one_lower(divisor))
    require_within_limit(len(divisors) - 1)


def _require_expandable(monomial: Monomial) -> None:
    if len(monomial) > MAX_DEGREE:
        raise SuoraError(f"A term has degree {len(monomial)}, and the limit is {MAX_DEGREE}. Use lower powers.")
    require_within_limit(math.prod(power + 1 for power in Counter(monomial).values()))


def require_within_limit(n_columns: int, cause: str = "its terms and their lower powers") -> None:
    if n_columns > MAX_COLUMNS:
        raise SuoraError(
            f"The model needs {n_columns:,} columns for {cause}, and the limit is {MAX_COLUMNS:,}. "
            "Use fewer terms or interactions, or merge levels."
        )


class _Algebra:
    """Rewrites expressions as polynomials, and collects the inputs that they are in."""

    def __init__(self, learned: Learned) -> None:
        self.learned = learned
        self.inputs: dict[Expression, int] = {}

    def powers(self, variable: Expression | Poly | Spline) -> Powers:
        if isinstance(variable, Spline):
            columns = (SplineColumn(variable, index) for index in range(variable.n_columns))
            return tuple((label_of(column), self._polynomial(column)) for column in columns)
        if not isinstance(variable, Poly):
            return ((label_of(variable), self._polynomial(variable)),)
        degrees = range(2, variable.degree + 1)
        powers = [variable.argument, *(Arithmetic("^", variable.argument, Constant(power)) for power in degrees)]
        return tuple((label_of(power), self._polynomial(power)) for power in powers)

    def _polynomial(self, expression: Expression) -> Polynomial:
        known = len(self.inputs)
        polynomial = self._expanded(expression)
        if polynomial is not None:
            return polynomial
        while len(self.inputs) > known:
            self.inputs.popitem()
        return {(self.inputs.setdefault(expression, len(self.inputs)),): 1}

    def _expanded(self, expression: Expression) -> Polynomial | None:
        match expression:
            case Constant(value):
                return {(): Fraction(value)}
            case Call("-", argument):
                return scaled(self._polynomial(argument), -1)
            case Call("center" | "scale", argument) if expression in self.learned:
                # Labels below zero keep these apart from the centres, which are labelled by their inputs.
                label = -2 * list(self.learned).index(expression) - 2
                mean, divisor = (exact_number(each, label - at) for at, each in enumerate(self.learned[expression]))
                return scaled(
                    add(self._polynomial(argument), {(): -mean}), 1 if expression.function == "center" else 1 / divisor
                )
            case Arithmetic("/", left, Constant(value)) if value:
                return scaled(self._polynomial(left), 1 / Fraction(value))
            case Arithmetic("^", left, Constant(value)) if value in range(1, MAX_DEGREE + 1):
                base = self._polynomial(left)
                if not top(base):
                    return None
                _require_expandable(top(base) * int(value))
                return product([base] * int(value))
            case Arithmetic("*", left, right):
                first, second = self._polynomial(left), self._polynomial(right)
                _require_expandable(top(first) + top(second))
                return multiply(first, second)
            case Arithmetic("+" | "-" as sign, left, right):
                total = add(self._polynomial(left), scaled(self._polynomial(right), 1 if sign == "+" else -1))
                # Powers of a - b, multiplied out, would cancel where a is near b: such a sum is an input.
                return total if len({index for monomial in total for index in monomial}) <= 1 else None
        return None
