"""Exact polynomials in a design's inputs, so that powers and products can be formed from shifted columns."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

from suora.numerics.sparse import Exact

Monomial = tuple[int, ...]  # the inputs that it multiplies, in order and with repeats: x0² x2 is (0, 0, 2)
Polynomial = dict[Monomial, Exact]

ONE: Polynomial = {(): 1}


def add(left: Polynomial, right: Polynomial) -> Polynomial:
    total = dict(left)
    for monomial, weight in right.items():
        total[monomial] = total[monomial] + weight if monomial in total else weight
    return total


def multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    if left is ONE:
        return right
    result: Polynomial = {}
    for first, first_weight in left.items():
        for second, second_weight in right.items():
            monomial, weight = tuple(sorted(first + second)), first_weight * second_weight
            result[monomial] = result[monomial] + weight if monomial in result else weight
    return result


def product(factors: Iterable[Polynomial]) -> Polynomial:
    return reduce(multiply, factors, ONE)


def scaled(polynomial: Polynomial, factor: Exact) -> Polynomial:
    return polynomial if factor == 1 else {monomial: weight * factor for monomial, weight in polynomial.items()}


def substitute(polynomial: Polynomial, inputs: Sequence[Polynomial]) -> Polynomial:
    """Put a polynomial in place of each input."""
    parts = (scaled(product(inputs[index] for index in monomial), weight) for monomial, weight in polynomial.items())
    return reduce(add, parts)


def top(polynomial: Polynomial) -> Monomial:
    """The monomial that all the others divide."""
    return max(polynomial, key=len)


def one_lower(monomial: Monomial) -> Iterator[tuple[int, Monomial]]:
    """Each input of a monomial, repeats included, with what is left without it."""
    for position, index in enumerate(monomial):
        yield index, monomial[:position] + monomial[position + 1 :]
