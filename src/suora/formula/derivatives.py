"""The derivatives of expressions, as expressions."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

from suora.formula.tree import (
    COMPARISONS,
    Arithmetic,
    Call,
    Constant,
    Expression,
    Name,
    SplineColumn,
    Variable,
    columns_of,
    operands_of,
)

ZERO, UNIT = Constant(0.0), Constant(1.0)
_STEPS = ("floor", "ceiling", "sign", "%/%", "!", "in", "&", "|", *COMPARISONS)


def is_step(variable: Variable) -> bool:
    """Whether a node is constant but for jumps."""
    return (
        variable.operator if isinstance(variable, Arithmetic) else isinstance(variable, Call) and variable.function
    ) in _STEPS


def partial_derivatives(node: Expression, divisor: Callable[[Call], float]) -> tuple[Expression, ...]:
    """By each of its operands. `divisor` gives that of a `center` or `scale`."""
    if is_step(node):
        return (ZERO,) * len(operands_of(node))
    match node:
        case SplineColumn():
            return (replace(node, is_derivative=True),)
        case Arithmetic("+" | "-" as sign):
            return UNIT, UNIT if sign == "+" else Constant(-1.0)
        case Arithmetic("*", left, right):
            return right, left
        case Arithmetic("/", _, right):
            return _over(UNIT, right), Call("-", _over(node, right))
        case Arithmetic("%%", left, right):
            return UNIT, Call("-", Arithmetic("%/%", left, right))
        case Arithmetic("^", base, power):
            lower = Constant(power.value - 1) if isinstance(power, Constant) else Arithmetic("-", power, UNIT)
            return _times(power, Arithmetic("^", base, lower)), _times(node, Call("log", base))
        case Call("ifelse", condition):
            return ZERO, condition, Call("!", condition)
        case Call("max" | "min"):
            chosen = [Arithmetic("==", operand, node) for operand in operands_of(node)]
            # At a tie each side counts equally.
            return tuple(_over(each, reduce(partial(Arithmetic, "+"), chosen)) for each in chosen)
        case Call("log", x, (base,)):
            return _over(UNIT, _times(x, Call("log", base))), Call("-", _over(node, _times(base, Call("log", base))))
        case Call("center" | "scale"):
            return (Constant(1 / divisor(node)),)
        case Call(function, x):
            return (_of_function(function, x, node),)
    return ()


def _of_function(function: str, x: Expression, value: Expression) -> Expression:
    derivatives: dict[str, Expression] = {
        "-": Constant(-1.0),
        "log": _over(UNIT, x),
        "log2": _over(Constant(1 / math.log(2)), x),
        "log10": _over(Constant(1 / math.log(10)), x),
        "log1p": _over(UNIT, Arithmetic("+", UNIT, x)),
        "exp": value,
        "expm1": Call("exp", x),
        "sqrt": _over(Constant(0.5), value),
        "abs": Call("sign", x),
        "sin": Call("cos", x),
        "cos": Call("-", Call("sin", x)),
        "tan": Arithmetic("+", UNIT, _times(value, value)),
        "tanh": Arithmetic("-", UNIT, _times(value, value)),
    }
    return derivatives[function]


def derivative(expression: Expression, column: str, divisor: Callable[[Call], float]) -> Expression:
    """By the chain rule. Jumps count for nothing."""
    if isinstance(expression, Name) or column not in columns_of(expression):
        return UNIT if expression == Name(column) else ZERO
    inner = [derivative(operand, column, divisor) for operand in operands_of(expression)]
    if isinstance(expression, Call) and expression.function == "ifelse":  # a branch may be undefined where it is unused
        return Call("ifelse", expression.argument, tuple(inner[1:]))
    pairs = zip(partial_derivatives(expression, divisor), inner, strict=True)
    addends = [_times(outer, own) for outer, own in pairs if ZERO not in (outer, own)]
    return reduce(partial(Arithmetic, "+"), addends) if addends else ZERO


def _times(left: Expression, right: Expression) -> Expression:
    return left if right == UNIT else right if left == UNIT else Arithmetic("*", left, right)


def _over(left: Expression, right: Expression) -> Expression:
    return Arithmetic("/", left, right)
