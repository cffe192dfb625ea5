"""Variables and formulas as text: term names for people, and formula text that parses back."""

import re
from collections.abc import Callable, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise

from suora.data.batch import loose
from suora.formula.parser import BARE_NAME
from suora.formula.tree import (
    COMPARISONS,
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
    Text,
    Variable,
    operands_of,
)

_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(9)
_BINDING = {
    **{"|": _OR, "&": _AND, "+": _SUM, "-": _SUM, "^": _POWER},
    **dict.fromkeys(COMPARISONS, _COMPARISON),
    **dict.fromkeys(("*", "/", "%%", "%/%"), _PRODUCT),
}
_RESERVED = ("TRUE", "True", "FALSE", "False")


def label_of(variable: Variable) -> str:
    """A variable's name in tables: `fixed acidity`, `x^2`, `log(x)`, `I(a/b)`, `C(year)`, `poly(x,3)`."""
    return _variable(variable, str)


def quote(name: str) -> str:
    """A column's name as a formula needs it."""
    return name if re.fullmatch(BARE_NAME, name) and name not in _RESERVED else _enclosed(name, "`")


def unparse(formula: Formula) -> str:
    """Text that parses and expands to an equal formula."""
    formula = formula.structural or formula
    offsets = "".join(f" + offset({source_text(offset)})" for offset in formula.offsets)
    text = f"{_expression(formula.response, quote, _SUM)} ~ {_sum(formula.exogenous, formula.intercept)}{offsets}"
    if formula.effects:
        text += f" | {' + '.join(':'.join(map(quote, effect)) for effect in formula.effects)}"
    if formula.instruments:
        text += f" | {_sum(formula.terms[-formula.n_instrumented :])} ~ {_sum(formula.instruments)}"
    return text


def _sum(terms: Sequence[Term], intercept: bool = True) -> str:
    text, start = " + ".join(":".join(map(_exact, term)) for term in terms), "1" if intercept else "0"
    if order := _order_to_declare(terms):
        return f"{start} - ({' + '.join(map(_exact, order))}) + {text}"
    return (text if intercept else f"0 + {text}") if text else start


def joined_terms(first: tuple[Term, ...], later: tuple[Term, ...]) -> tuple[Term, ...]:
    """The terms of two sums, with one order of the variables in all their interactions, as one sum must have."""
    order = dict.fromkeys([*_order_to_declare(first), *(variable for term in first + later for variable in term)])
    places = {variable: place for place, variable in enumerate(order)}
    return first + tuple(tuple(sorted(term, key=places.__getitem__)) for term in later)


def _order_to_declare(terms: Sequence[Term]) -> list[Variable]:
    """The variables of the interactions, where listing the terms would mention them in another order.

    `b:a + a` has the terms `a` and `b:a`, but `a + b:a` reads back as `a` and `a:b`. Subtracting variables
    before any is added mentions them, and changes nothing else.
    """
    mention = {variable: index for index, variable in enumerate(dict.fromkeys(v for term in terms for v in term))}
    pairs = [pair for term in terms for pair in pairwise(term)]
    if all(mention[earlier] < mention[later] for earlier, later in pairs):
        return []
    sorter: TopologicalSorter[Variable] = TopologicalSorter()
    for earlier, later in pairs:
        sorter.add(later, earlier)
    return list(sorter.static_order())


def _enclosed(text: str, mark: str) -> str:
    return mark + text.replace("\\", "\\\\").replace(mark, "\\" + mark) + mark


def _exact(variable: Variable) -> str:
    if isinstance(variable, Factor) and variable.reference is not None:
        reference = _enclosed(variable.reference, '"')
        return f"C({quote(variable.column)}, ref={reference})"
    return _variable(variable, quote)


def _variable(variable: Variable, column: Callable[[str], str]) -> str:
    match variable:
        case Factor(name):
            return f"C({column(name)})"
        case Poly(argument, degree):
            return f"poly({_expression(argument, column)},{degree})"
        case Spline(function, argument, df, knots, degree, boundary):
            given = {"df": df, "knots": knots, "degree": degree if degree != 3 else None, "boundary": boundary}
            options = "".join(f",{name}={_numbers(value)}" for name, value in given.items() if value is not None)
            return f"{function}({_expression(argument, column)}{options})"
        case Arithmetic("^", base, Constant()) if _binding(base) == _ATOM:
            return _expression(variable, column)
    text = _expression(variable, column)
    return text if _binding(variable) == _ATOM else f"I({text})"


def _numbers(value: float | tuple[float, ...]) -> str:
    return f"[{','.join(map(_numbers, value))}]" if isinstance(value, tuple) else repr(value).removesuffix(".0")


def _expression(expression: Expression, column: Callable[[str], str], at_least: int = _OR) -> str:
    """The text, in brackets if it binds less tightly than `at_least`."""
    match expression:
        case Name(name):
            text = column(name)
        case Constant(value, typed):
            text = typed or repr(float(value)).removesuffix(".0")
        case Call("-", argument):
            text = "-" + _expression(argument, column, _SIGN)
        case Text(value):
            text = _enclosed(value, '"')
        case SplineColumn(spline, index):
            text = f"{_variable(spline, column)}[{index + 1}]"
        case Call("!", argument):
            text = "!" + _expression(argument, column, _SUM)
        case Call("in", argument, values):
            text = (
                f"{_expression(argument, column, _SUM)} in [{','.join(_expression(each, column) for each in values)}]"
            )
        case Call(function):
            text = f"{function}({','.join(_expression(each, column) for each in operands_of(expression))})"
        case Arithmetic("^", left, right):
            text = f"{_expression(left, column, _ATOM)}^{_expression(right, column, _SIGN)}"
        case Arithmetic(operator, left, right):
            binding = _BINDING[operator]
            text = (
                _expression(left, column, binding + (binding == _COMPARISON))
                + operator
                + _expression(right, column, binding + 1)
            )
    return text if _binding(expression) >= at_least else f"({text})"


def _binding(expression: Expression) -> int:
    match expression:
        case Arithmetic(operator):
            return _BINDING[operator]
        case Call("-" | "!" | "in" as sign):
            return {"-": _SIGN, "!": _NOT, "in": _COMPARISON}[sign]
        case Constant(value, typed) if value < 0 or typed.startswith("-"):
            return _SIGN
    return _ATOM


def loose_label(label: str) -> str:
    """A term's name without what a formula could spell differently: case, spaces, backticks and a needless I()."""
    tight = re.sub(r" ?([^\w ]) ?", r"\1", " ".join(loose(label).replace("`", "").split())).replace("**", "^")
    return re.sub(r"(?<!\w)i\(((?:[^()]|\([^()]*\))+\^\d+)\)", r"\1", tight)


def source_text(expression: Expression) -> str:
    """An expression as it would be typed inside a function."""
    return _expression(expression, quote)
