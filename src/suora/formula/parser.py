"""From formula text to its tree, with errors that point at the place.

Operators combine terms, except inside a function, where they are arithmetic.
"""

import math
import re
import unicodedata
from functools import cache
from typing import TYPE_CHECKING, TypeAlias

from suora.errors import SuoraError
from suora.formula.tree import (
    MAX_DEGREE,
    MAX_LENGTH,
    MAX_NESTING,
    MAX_OPERATORS,
    Arithmetic,
    Call,
    Chain,
    Constant,
    Crossing,
    Dot,
    Expression,
    Factor,
    Intercept,
    Model,
    Name,
    Poly,
    Variable,
    columns_of,
)

if TYPE_CHECKING:
    from lark import Lark, Token, Tree

Node: TypeAlias = "Tree[Token]"

# Beyond ASCII everything counts as a letter (accents and vowel signs too), except spaces, punctuation and
# mathematical signs: a pasted minus sign or curly quote should be pointed at, not taken for part of a name.
_LETTER = r"(?:[A-Za-z_]|[^\x00-\xa0\s´×÷\u2010-\u206f\u2200-\u22ff])"
BARE_NAME = rf"\.*{_LETTER}(?:{_LETTER}|[0-9.])*"

# One grammar, with R's precedence, serves both terms and arithmetic. Repetition keeps long sums flat.
_GRAMMAR = r"""
    formula: sum "~" sum
    ?sum: product (("+" | "-") product)*
    ?product: within (("*" | "/") within)*
    ?within: interaction ("%in%" interaction)*
    ?interaction: signed (":" signed)*
    ?signed: ("+" | "-") signed | power
    ?power: atom (("^" | "**") signed)?
    ?atom: NAME -> name
         | QUOTED_NAME -> name
         | NUMBER -> number
         | STRING -> string
         | "." -> dot
         | "(" sum ")" -> group
         | NAME "(" argument ("," argument)* ")" -> call
    ?argument: sum | NAME "=" sum -> keyword

    QUOTED_NAME: /`(?:[^`\\]|\\.)*`/s
    STRING: /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'/s
    NUMBER: /(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?/
    %ignore /\s+/
"""

BACKTICKS = "Put a column name that holds spaces, hyphens or other signs, or starts with a digit, in backticks: `a b`."
_SHAPE = 'Write the response, then ~, then the terms, as in "y ~ a + b".'
_CONTEXT = 40  # characters shown on either side of a mistake

FUNCTIONS = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "center", "scale")
_FACTORS = ("C", "factor")
_SYNONYMS = {"ln": "log", "standardize": "scale", "standardise": "scale", "centre": "center", "absolute": "abs"}
_KNOWN = ("I", *_FACTORS, "poly", *FUNCTIONS)


class _Mistake(Exception):
    """A fault at one place in a formula, raised where the whole text is not at hand."""

    def __init__(self, node: Node, problem: str, advice: str) -> None:
        while not isinstance(node.children[0], str):
            node = _operands(node)[0]
        self.position, self.problem, self.advice = _signs(node)[0].start_pos or 0, problem, advice


def _operands(node: Node) -> list[Node]:
    return [child for child in node.children if not isinstance(child, str)]


def _signs(node: Node) -> "list[Token]":
    """The tokens of a node: its operators and brackets, or the name or number that it is."""
    return [child for child in node.children if isinstance(child, str)]


def _leaf_text(node: Node) -> str:
    """The text of a name, number or string, less its quotes and their escapes."""
    text = str(node.children[0])
    if text[0] not in "`'\"":
        return text
    return re.sub(rf"\\([\\{text[0]}])", r"\1", text[1:-1])


def _error_at(text: str, position: int, problem: str, advice: str) -> SuoraError:
    start, end = max(0, position - _CONTEXT), position + _CONTEXT
    before = ("..." if start else "") + _printable(text[start:position])
    after = _printable(text[position:end]) + ("..." if end < len(text) else "")
    indent = sum(1 + (unicodedata.east_asian_width(c) in "WF") - bool(unicodedata.combining(c)) for c in before)
    return SuoraError(f"{problem}\n    {before}{after}\n    {' ' * indent}^\n{advice}")


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


@cache
def _parser() -> "Lark":
    from lark import Lark

    grammar = f"{_GRAMMAR}\nNAME: /{BARE_NAME}/\n"
    return Lark(grammar, start="formula", parser="lalr", lexer="basic", keep_all_tokens=True, maybe_placeholders=False)


def _syntax_tree(text: str) -> Node:
    from lark import UnexpectedCharacters, UnexpectedToken

    if len(text) > MAX_LENGTH or sum(map(text.count, "+-*/:^(,%")) > MAX_OPERATORS:
        raise SuoraError(
            f"The formula is too long: the limit is {MAX_LENGTH:,} characters and {MAX_OPERATORS:,} operators. "
            'Write "y ~ ." for every column, or fit arrays.'
        )
    if "~" not in text:
        raise _error_at(text, len(text.partition("=")[0]), "The formula has no ~.", _SHAPE)
    try:
        return _parser().parse(text)
    except UnexpectedCharacters as error:
        position = error.pos_in_stream or 0
        raise _error_at(text, position, *_stray_character(text[position])) from None
    except UnexpectedToken as error:
        position = len(text.rstrip()) if error.token.type == "$END" else error.token.start_pos or 0
        raise _error_at(text, position, *_stray_token(error.token, text[:position].strip())) from None


def _stray_character(character: str) -> tuple[str, str]:
    if character in "`'\"":
        return f"This {character} in the formula is never closed.", f"Add the closing {character}. {BACKTICKS}"
    if character == "|":
        return "A formula cannot hold '|'.", "For a separate intercept in each group, add the term C(group)."
    return f"A formula cannot hold {character!r}.", f"Its operators are + - * / : ^ and %in%. {BACKTICKS}"


def _stray_token(token: "Token", before: str) -> tuple[str, str]:
    dangling = before.endswith(tuple("~+-*/:^%(,="))
    if token.type == "$END" and dangling:
        return "The formula ends too soon.", 'Add a term at the end ("y ~ 1" fits the mean alone).'
    if token == "~" and not before:
        return "The formula has no response.", _SHAPE
    if token == "~" and "~" in before:
        return "The formula has a second ~.", _SHAPE
    if dangling:
        return f"The formula lacks a name or number before {str(token)[:_CONTEXT]!r}.", "Add one, or remove a sign."
    if token.type == "$END" or token == "~":
        return "A bracket in the formula is never closed.", "Add the closing )."
    if token == ")":
        return "This ) in the formula closes no bracket.", f"Remove it. {BACKTICKS}"
    return f"The formula did not expect {str(token)[:_CONTEXT]!r} here.", f"Join terms with +. {BACKTICKS}"


def parse_sides(text: str) -> tuple[Expression, Model]:
    """The response, and the right side as it is written."""
    left, right = _operands(_syntax_tree(text))
    try:
        return _with_column(left, _expression(left, 0)), _read_terms(right)
    except _Mistake as mistake:
        raise _error_at(text, mistake.position, mistake.problem, mistake.advice) from None


def _read_terms(node: Node, depth: int = 0, *, in_sum: bool = True) -> Model:
    """The right side of a formula. `in_sum` says that only +, - and brackets lie above `node`."""
    _check_nesting(node, depth)
    parts, operators = _operands(node), [str(sign) for sign in _signs(node)]
    match node.data:
        case "dot":
            return Dot()
        case "number":
            return _intercept(node, in_sum)
        case "group":
            return _read_terms(parts[0], depth + 1, in_sum=in_sum)
        case "signed":
            return Chain(None, ((operators[0], _read_terms(parts[0], depth + 1, in_sum=in_sum)),))
        case "sum" | "product" | "within" | "interaction":
            first, *rest = (_read_terms(part, depth + 1, in_sum=in_sum and node.data == "sum") for part in parts)
            return Chain(first, tuple(zip(operators, rest, strict=True)))
        case "power" if _is_combination(parts[0]):
            return Crossing(
                _read_terms(parts[0], depth + 1, in_sum=False), _whole(parts[1], "The order of interactions")
            )
    return _variable(node, depth)


def _is_combination(node: Node) -> bool:
    """Whether `node^2` asks for interactions, as `(a + b)^2` does, or for a power, as `log(x)^2` does."""
    while node.data == "group":
        node = _operands(node)[0]
    return node.data in ("sum", "product", "within", "interaction", "dot")


def _intercept(node: Node, in_sum: bool) -> Intercept:
    value = float(_leaf_text(node))
    if not in_sum or value not in (0, 1):
        raise _Mistake(
            node,
            "A number cannot be a term of the formula, except for an added or subtracted 0 or 1 (the intercept).",
            f"Put arithmetic inside I(), as in I(2 * x) or I((x - 1)^2). {BACKTICKS}",
        )
    return Intercept(present=value == 1)


def _variable(node: Node, depth: int) -> Variable:
    if node.data == "call" and _function(node) in _FACTORS:
        return _factor(node)
    if node.data == "call" and _function(node) == "poly":
        return _poly(node, depth)
    return _with_column(node, _expression(node, depth))


def _factor(node: Node) -> Factor:
    usage = 'C(year) or C(species, ref="Gentoo")'
    column, *options = _operands(node)
    if column.data != "name":
        raise _Mistake(column, f"{_function(node)}() takes a column's name.", f"Write it as {usage}. {BACKTICKS}")
    reference = _keywords(options, ("ref",), usage).get("ref")
    return Factor(_leaf_text(column), None if reference is None else _level(reference))


def _level(node: Node) -> str:
    sign, leaf = (str(node.children[0]), _operands(node)[0]) if node.data == "signed" else ("", node)
    if leaf.data not in ("string", "name", "number"):
        raise _Mistake(node, "The reference is not a single level.", 'Put it in quotes, as in ref="Gentoo".')
    return sign + _leaf_text(leaf)


def _poly(node: Node, depth: int) -> Poly:
    argument, *options = _operands(node)
    degree = options.pop(0) if options and options[0].data != "keyword" else None
    keywords = _keywords(options, ("raw",) if degree else ("degree", "raw"), "poly(x, 3)")
    raw, degree = keywords.get("raw"), keywords.get("degree", degree)
    if raw and not (raw.data == "name" and _leaf_text(raw) in ("TRUE", "True", "T")):
        raise _Mistake(raw, "poly() always gives plain powers.", "Leave out raw=: the fitted curve is the same.")
    if degree is None:
        raise _Mistake(node, "poly() needs a degree.", "Write it as poly(x, 3).")
    poly = Poly(_with_column(argument, _expression(argument, depth + 1)), _whole(degree, "The degree of a polynomial"))
    _check_degree(node, _degree(poly.argument) * poly.degree)
    return poly


def _keywords(options: list[Node], allowed: tuple[str, ...], usage: str) -> dict[str, Node]:
    found: dict[str, Node] = {}
    for option in options:
        if option.data != "keyword" or option.children[0] not in allowed or option.children[0] in found:
            raise _Mistake(option, "The function does not take this argument.", f"Write it as {usage}.")
        found[str(option.children[0])] = _operands(option)[0]
    return found


def _whole(node: Node, what: str) -> int:
    value = float(_leaf_text(node)) if node.data == "number" else math.nan
    if not (1 <= value <= MAX_DEGREE and value.is_integer()):
        problem = f"{what} must be a whole number from 1 to the limit of {MAX_DEGREE}."
        raise _Mistake(
            node, problem, "Choose one in that range. Other arithmetic goes inside I(), as in I((a + b)^0.5)."
        )
    return int(value)


def _expression(node: Node, depth: int) -> Expression:
    _check_nesting(node, depth)
    match node.data:
        case "name":
            return Name(_leaf_text(node))
        case "number":
            return _constant(node)
        case "group":
            return _expression(_operands(node)[0], depth + 1)
        case "signed":
            operand = _expression(_operands(node)[0], depth + 1)
            return _negated(operand) if node.children[0] == "-" else operand
        case "sum" | "product" | "power":
            return _arithmetic(node, depth)
        case "call":
            return _call(node, depth)
        case "string":
            raise _Mistake(node, "Quotes do not name a column in a formula.", BACKTICKS)
        case "dot":
            raise _Mistake(node, "The dot (every other column) can only stand among the terms.", "Name a column here.")
        case "keyword":
            raise _Mistake(node, "The function does not take this argument.", "Give the column first, without a name=.")
    raise _Mistake(node, "An interaction cannot be used in arithmetic or as the response.", "Multiply numbers with *.")


def _constant(node: Node) -> Constant:
    text = _leaf_text(node)
    if math.isinf(float(text)):
        raise _Mistake(node, "This number in the formula is too large.", "Keep it below 1e308.")
    return Constant(float(text), text)


def _negated(operand: Expression) -> Expression:
    if not isinstance(operand, Constant):
        return Call("-", operand)
    return Constant(-operand.value, operand.text[1:] if operand.text.startswith("-") else f"-{operand.text}")


def _arithmetic(node: Node, depth: int) -> Expression:
    first, *rest = _operands(node)
    # A chain groups from the left, so each further operation buries the earlier operands one level deeper.
    result = _expression(first, depth + len(rest))
    for index, (sign, part) in enumerate(zip(_signs(node), rest, strict=True)):
        result = Arithmetic("^" if sign == "**" else str(sign), result, _expression(part, depth + len(rest) - index))
    _check_degree(node, _degree(result))
    return result


def _call(node: Node, depth: int) -> Expression:
    function, (argument, *surplus) = _function(node), _operands(node)
    if function in (*_FACTORS, "poly"):
        raise _Mistake(
            node,
            f"{function}() makes several columns, so it cannot be used in arithmetic or as the response.",
            "Let it stand as a term on the right of ~, alone or in an interaction.",
        )
    if surplus:
        raise _Mistake(surplus[0], f"{function}() takes one argument.", f"Write it as {function}(x).")
    inner = _expression(argument, depth + 1)
    return inner if function == "I" else Call(function, inner)


def _function(node: Node) -> str:
    name = str(node.children[0])
    if name not in _KNOWN:
        advice = f"{_hint(name)} The functions are {', '.join(_KNOWN)}. {BACKTICKS}"
        raise _Mistake(node, f"The formula has an unknown function, {name[:40]!r}.", advice)
    return name


def _hint(unknown: str) -> str:
    """Only another spelling of a function is pointed to: lag and logit are no slips for log."""
    stem = unknown.rpartition(".")[2].lower()
    stem = _SYNONYMS.get(stem, stem)
    if same := [name for name in _KNOWN if sorted(name.lower()) == sorted(stem)]:
        return f"Did you mean {same[0]}()?"
    return "Compute such a column beforehand."


def _with_column(node: Node, expression: Expression) -> Expression:
    if next(columns_of(expression), None) is None:
        raise _Mistake(node, "This part of the formula uses no column.", BACKTICKS)
    return expression


def _degree(expression: Expression) -> float:
    """The degree as a polynomial, in which a function's value counts as a column."""
    match expression:
        case Constant():
            return 0
        case Call("-", argument):
            return _degree(argument)
        case Arithmetic("^", base, Constant(exponent)):
            return _degree(base) * abs(exponent)
        case Arithmetic("*", left, right):
            return _degree(left) + _degree(right)
        case Arithmetic("+" | "-" | "/", left, right):
            return max(_degree(left), _degree(right))
    return 1


def _check_degree(node: Node, degree: float) -> None:
    if degree > MAX_DEGREE:
        raise _Mistake(node, f"This term has degree {degree:g}, past the limit of {MAX_DEGREE}.", "Use a lower power.")


def _check_nesting(node: Node, depth: int) -> None:
    if depth > MAX_NESTING:
        raise _Mistake(
            node,
            f"The formula is nested too deeply: the limit is {MAX_NESTING} brackets and operations within each other.",
            "Remove needless brackets, or compute the column beforehand.",
        )
