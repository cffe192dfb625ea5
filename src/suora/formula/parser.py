"""From formula text to its tree, with errors that point at the place.

Operators combine terms, except inside a function, where they are arithmetic.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial, reduce
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from suora.data.batch import tidy
from suora.errors import SuoraError
from suora.formula.tree import (
    COMPARISONS,
    MAX_DEGREE,
    MAX_LENGTH,
    MAX_NESTING,
    MAX_OPERATORS,
    MAX_SPLINE_COLUMNS,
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
    Spline,
    Text,
    Variable,
    columns_of,
    is_condition,
    leaves,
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
    formula: sum "~" sum ("|" sum)* ("~" sum)?
    expression: disjunction
    equation: sum (("=" | "==") sum)*
    ?disjunction: conjunction (("|" | "||") conjunction)*
    ?conjunction: negation (("&" | "&&") negation)*
    ?negation: "!" negation | comparison
    ?comparison: sum (("==" | "!=" | "<" | "<=" | ">" | ">=") sum)*
               | sum IN sum -> membership
    ?sum: product (("+" | "-") product)*
    ?product: within (("*" | "/" | "%%" | "%/%") within)*
    ?within: interaction ("%in%" interaction)*
    ?interaction: signed (":" signed)*
    ?signed: ("+" | "-") signed | power
    ?power: atom (("^" | "**") signed)?
    ?atom: NAME -> name
         | QUOTED_NAME -> name
         | NUMBER -> number
         | STRING -> string
         | "." -> dot
         | "(" disjunction ")" -> group
         | "[" (sum ("," sum)*)? "]" -> list
         | NAME "(" argument ("," argument)* ")" -> call
    ?argument: disjunction | NAME "=" disjunction -> keyword
    IN.2: /(?:not\s+)?in(?=\s*(?:\[|c\())/

    QUOTED_NAME: /`(?:[^`\\]|\\.)*`/s
    STRING: /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'/s
    NUMBER: /(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?/
    %ignore /\s+/
"""

BACKTICKS = "Put a column name that holds spaces, hyphens or other signs, or starts with a digit, in backticks: `a b`."
_SHAPE = 'Write the response, then ~, then the terms, as in "y ~ a + b".'
_PARTS = 'Write fixed effects as "y ~ x | firm + year", instruments as "y ~ x | price ~ tax", or both in that order.'
_MOST_EFFECTS = 20
_CONDITION = "Write conditions with == != < <= > >= & | ! and in [...], as in: year >= 2000 & kind != 'pilot'"
_CONTEXT = 40  # characters shown on either side of a mistake

# With the fewest and the most arguments of each.
FUNCTIONS = {
    "log": (1, 2),
    **dict.fromkeys(("log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "center", "scale"), (1, 1)),
    **dict.fromkeys(("tan", "tanh", "expm1", "floor", "ceiling", "sign"), (1, 1)),
    **dict.fromkeys(("max", "min"), (2, MAX_NESTING)),
    "ifelse": (3, 3),
}
_AS_IN_R = {"pmax": "max", "pmin": "min", "as.factor": "factor", "as.numeric": "I"}
_FACTORS, _SPLINES = ("C", "factor", "relevel"), ("bs", "ns")
_TRUTHS = {"TRUE": 1.0, "True": 1.0, "FALSE": 0.0, "False": 0.0}
_LONGEST_CHAIN = 25  # of a sum that is too long to nest
_SYNONYMS = {"ln": "log", "standardize": "scale", "standardise": "scale", "centre": "center", "absolute": "abs"}
_KNOWN = ("I", *_FACTORS, "poly", *_SPLINES, "offset", *FUNCTIONS)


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


def _error_at(text: str, position: int, problem: str, advice: str, what: str = "formula") -> SuoraError:
    problem = problem.replace("A formula", "The formula").replace("formula", what) if what != "formula" else problem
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
    starts = ["formula", "expression", "equation"]
    return Lark(grammar, start=starts, parser="lalr", lexer="basic", keep_all_tokens=True, maybe_placeholders=False)


def _syntax_tree(text: str, start: str) -> Node:
    from lark import UnexpectedCharacters, UnexpectedToken

    if len(text) > MAX_LENGTH or sum(map(text.count, "+-*/:^(,%!&|<>=")) > MAX_OPERATORS:
        raise SuoraError(
            f"The formula is too long: the limit is {MAX_LENGTH:,} characters and {MAX_OPERATORS:,} operators. "
            'Write "y ~ ." for every column, or fit arrays.'
        )
    if start == "formula" and "~" not in text:
        raise _error_at(text, len(text.partition("=")[0]), "The formula has no ~.", _SHAPE)
    try:
        return _parser().parse(text, start)
    except UnexpectedCharacters as error:
        position = error.pos_in_stream or 0
        raise _error_at(text, position, *_stray_character(text[position]), start) from None
    except UnexpectedToken as error:
        position = len(text.rstrip()) if error.token.type == "$END" else error.token.start_pos or 0
        raise _error_at(text, position, *_stray_token(error.token, text[:position].strip(), start), start) from None


def _stray_character(character: str) -> tuple[str, str]:
    if character in "`'\"":
        return f"This {character} in the formula is never closed.", f"Add the closing {character}. {BACKTICKS}"
    return (
        f"A formula cannot hold {character!r}.",
        f"Its operators are + - * / : ^ and %in%, and within I() comparisons too. {BACKTICKS}",
    )


def _stray_token(token: "Token", before: str, start: str) -> tuple[str, str]:
    dangling = before.endswith(tuple("~+-*/:^%(,=<>!&|["))
    if token == "|" and start == "formula" and not dangling:
        return "A formula cannot hold '|' here.", _PARTS
    if (token in ("=", "and", "or", "in") or before.endswith("not")) and not dangling:
        return f"The formula did not expect {str(token)[:_CONTEXT]!r} here.", _CONDITION
    if token in (*COMPARISONS, "&") and start == "formula" and not dangling:
        return "A comparison cannot stand bare among the terms of the formula.", "Put it inside I(), as in I(x > 30)."
    if token.type == "$END" and start != "formula" and (dangling or not before):
        return "The formula ends too soon.", "Add what is missing at its end."
    if token.type == "$END" and dangling:
        return "The formula ends too soon.", 'Add a term at the end ("y ~ 1" fits the mean alone).'
    if token == "~" and not before:
        return "The formula has no response.", _SHAPE
    if token == "~" and "~" in before:
        return "The formula has a ~ too many.", f"{_SHAPE} {_PARTS}"
    if dangling:
        return f"The formula lacks a name or number before {str(token)[:_CONTEXT]!r}.", "Add one, or remove a sign."
    if token.type == "$END" or token == "~":
        return "A bracket in the formula is never closed.", "Add the closing )."
    if token == ")":
        return "This ) in the formula closes no bracket.", f"Remove it. {BACKTICKS}"
    return f"The formula did not expect {str(token)[:_CONTEXT]!r} here.", f"Join terms with +. {BACKTICKS}"


class Sides(NamedTuple):
    """The parts of a formula as they are written."""

    response: Expression
    model: Model
    effects: tuple[tuple[str, ...], ...] = ()
    instrumented: Model | None = None
    instruments: Model | None = None


def parse_sides(text: str) -> Sides:
    tree = _syntax_tree(text, "formula")
    (left, right, *parts), signs = _operands(tree), _signs(tree)[1:]
    has_instruments = "~" in signs
    if has_instruments and len(signs) == 1:
        raise _error_at(text, signs[0].start_pos or 0, "The formula has a second ~.", f"{_SHAPE} {_PARTS}")
    if len(signs) > 1 + 2 * has_instruments:
        raise _error_at(text, signs[1 + has_instruments].start_pos or 0, "The formula has a | too many.", _PARTS)
    try:
        response, model = _with_column(left, _expression(left, 0)), _read_terms(right)
        effects = _effects(parts[0]) if len(parts) % 2 else ()
        return Sides(response, model, effects, *map(_stage_terms, parts[len(parts) % 2 :]))
    except _Mistake as mistake:
        raise _error_at(text, mistake.position, mistake.problem, mistake.advice) from None


def _effects(node: Node) -> tuple[tuple[str, ...], ...]:
    if node.data == "number" and _leaf_text(node) == "0":  # as other packages say that there are none
        return ()
    parts = _operands(node) if node.data == "sum" and "-" not in _signs(node) else [node]
    effects = [tuple(dict.fromkeys(_crossed_columns(part, 0))) for part in parts]
    if sum(map(len, effects)) > _MOST_EFFECTS * _MOST_EFFECTS or len(effects) > _MOST_EFFECTS:
        raise _Mistake(node, f"The formula is past the limit of {_MOST_EFFECTS} fixed effects.", "Use fewer.")
    return tuple(effects)


def _crossed_columns(node: Node, depth: int) -> list[str]:
    _check_nesting(node, depth)
    if node.data in ("interaction", "power", "group"):
        return [name for part in _operands(node) for name in _crossed_columns(part, depth + 1)]
    if node.data == "call" and node.children[0] in ("C", "factor"):
        return [_factor(node).column]
    if node.data != "name":
        advice = f"Join effects with +, and write firm:year for one of each combination. {BACKTICKS}"
        raise _Mistake(node, "A fixed effect is a column, or a crossing of columns.", advice)
    return [_leaf_text(node)]


def _stage_terms(node: Node) -> Model:
    """The instrumented terms, or the instruments."""
    model = _read_terms(node)
    for leaf, _ in leaves(model):
        if leaf in (Dot(), Intercept(False)) or (isinstance(leaf, Call) and leaf.function == "offset"):
            raise _Mistake(node, "A dot, a 0 or an offset can only stand before the first |.", _PARTS)
    return model


@lru_cache(maxsize=128)
def parse_expressions(text: str, start: str = "expression") -> tuple[Expression, ...]:
    """One expression, or the sides of an "equation"."""
    tree = _syntax_tree(text, start)
    for node in tree.find_data("sum") if start == "equation" else ():  # a hypothesis may add up every coefficient
        node.data = "long_sum" if len(_operands(node)) > _LONGEST_CHAIN else node.data
    try:
        return tuple(_expression(side, 0) for side in _operands(tree))
    except _Mistake as mistake:
        raise _error_at(text, mistake.position, mistake.problem, mistake.advice, start) from None


def _read_terms(node: Node, depth: int = 0, *, in_sum: bool = True, is_bracketed: bool | None = False) -> Model:
    """The right side of a formula. `in_sum` says that only +, - and brackets lie above `node`.

    `is_bracketed` is None under a power, where (x - 1)^2 may be meant as arithmetic.
    """
    _check_nesting(node, depth)
    parts, operators = _operands(node), [str(sign) for sign in _signs(node)]
    match node.data:
        case "dot":
            return Dot()
        case "number":
            return _intercept(node, in_sum)
        case "group":
            # As in R, the 1 of x * (z + 1) is the intercept.
            return _read_terms(parts[0], depth + 1, in_sum=in_sum, is_bracketed=is_bracketed is not None)
        case "signed":
            return Chain(None, ((operators[0], _read_terms(parts[0], depth + 1, in_sum=in_sum)),))
        case "sum" | "product" | "within" | "interaction" if not {"%%", "%/%"} & {*operators} and not _is_list(
            parts[-1]
        ):
            in_sum = (in_sum or bool(is_bracketed)) and node.data == "sum"
            first, *rest = (_read_terms(part, depth + 1, in_sum=in_sum) for part in parts)
            return Chain(first, tuple(zip(operators, rest, strict=True)))
        case "power" if _is_combination(parts[0]):
            return Crossing(
                _read_terms(parts[0], depth + 1, in_sum=False, is_bracketed=None),
                _whole(parts[1], "The order of interactions"),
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
    if node.data == "call" and _function(node) in _SPLINES:
        return _spline(node, depth)
    if node.data == "call" and _function(node) == "offset" and len(parts := _operands(node)) == 1:
        return Call("offset", _with_column(node, _expression(parts[0], depth + 1)))
    if node.data == "disjunction" and not any(is_condition(_expression(part, depth + 1)) for part in _operands(node)):
        raise _Mistake(
            node,
            "suora fits no random effects.",
            "For a separate intercept in each group, add C(group), or end the formula with | group.",
        )
    return _with_column(node, _expression(node, depth))


def _factor(node: Node) -> Factor:
    usage = 'C(year) or C(species, ref="Gentoo")'
    column, *options = _operands(node)
    if column.data == "call" and _function(column) in _FACTORS and len(_operands(column)) == 1:
        (column,) = _operands(column)
    if column.data != "name":
        raise _Mistake(column, f"{_function(node)}() takes a column's name.", f"Write it as {usage}. {BACKTICKS}")
    is_positional = _function(node) == "relevel" and len(options) == 1 and options[0].data != "keyword"
    reference = options[0] if is_positional else _keywords(options, ("ref",), usage).get("ref")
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


def _spline(node: Node, depth: int) -> Spline:
    function, (argument, *options) = _function(node), _operands(node)
    usage = f"{function}(x, df=5) or {function}(x, knots=[9, 12])"
    size = options.pop(0) if options and options[0].data != "keyword" else None
    allowed = (*["df"] * (size is None), "knots", "boundary", "Boundary.knots", *["degree"] * (function == "bs"))
    given = _keywords(options, allowed, usage)
    size, ends = given.get("df", size), given.get("boundary", given.get("Boundary.knots"))
    degree = _whole(given["degree"], "The degree of a spline") if "degree" in given else 3
    knots, boundary = (
        None if each is None else tuple(sorted(map(_number, _items(each)))) for each in (given.get("knots"), ends)
    )
    spline = Spline(function, _with_column(argument, _expression(argument, depth + 1)), None, knots, degree, boundary)
    if size is not None:
        df = _number(size)
        if knots is not None:
            raise _Mistake(size, "A spline takes df or knots, not both.", f"Write it as {usage}.")
        if not (df.is_integer() and spline.n_fixed <= df <= MAX_SPLINE_COLUMNS):
            problem = f"df must be a whole number from {spline.n_fixed} to the limit of {MAX_SPLINE_COLUMNS}."
            raise _Mistake(size, problem, "Choose one in that range.")
        spline = replace(spline, df=int(df))
    if spline.n_columns > MAX_SPLINE_COLUMNS:
        raise _Mistake(node, f"A spline is limited to {MAX_SPLINE_COLUMNS} columns.", "Give fewer knots.")
    if ends and boundary is not None and not (len(boundary) == 2 and boundary[0] < boundary[1]):
        raise _Mistake(ends, "The boundary is not two different numbers.", "Write it as boundary=[0, 24].")
    return spline


def _is_list(node: Node) -> bool:
    return node.data == "list" or (node.data == "call" and node.children[0] == "c")


def _items(node: Node) -> list[Node]:
    """Of [a, b], of R's c(a, b), or a lone value."""
    return _operands(node) if _is_list(node) else [node]


def _number(node: Node) -> float:
    if not isinstance(value := _expression(node, 0), Constant):
        raise _Mistake(node, "A number is needed here.", "Write it out.")
    return value.value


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
        case "long_sum":
            return _balanced_sum(list(zip(("+", *_signs(node)), _operands(node), strict=True)), depth)
        case "disjunction" | "conjunction":
            parts = [_truth(part, depth + len(_operands(node))) for part in _operands(node)]
            return reduce(partial(Arithmetic, str(node.children[1])[0]), parts)
        case "negation":
            return Call("!", _truth(_operands(node)[0], depth + 1))
        case "comparison":
            _check_nesting(node, depth + len(_signs(node)))
            pairs = zip(_signs(node), pairwise(_operands(node)), strict=True)
            return reduce(
                partial(Arithmetic, "&"), (Arithmetic(str(sign), *_compared(pair, depth)) for sign, pair in pairs)
            )
        case "membership" | "within" if len(_operands(node)) == 2 and _is_list(_operands(node)[1]):
            sought, *values = _compared([_operands(node)[0], *_items(_operands(node)[1])], depth)
            if not (values and all(isinstance(value, Constant | Text) for value in values)):
                raise _Mistake(_operands(node)[1], "A list holds numbers, or texts in quotes.", _CONDITION)
            membership = Call("in", sought, tuple(values))
            return Call("!", membership) if str(node.children[1]).startswith("not") else membership
        case "list":
            raise _Mistake(node, "A list can only follow in, knots= or boundary=.", _CONDITION)
        case "call":
            return _call(node, depth)
        case "string":
            raise _Mistake(node, "Quotes do not name a column in a formula.", BACKTICKS)
        case "dot":
            raise _Mistake(node, "The dot (every other column) can only stand among the terms.", "Name a column here.")
        case "keyword":
            raise _Mistake(node, "The function does not take this argument.", "Give the column first, without a name=.")
    raise _Mistake(node, "An interaction cannot be used in arithmetic or as the response.", "Multiply numbers with *.")


def _truth(node: Node, depth: int) -> Expression:
    if isinstance(operand := _expression(node, depth), Constant):
        raise _Mistake(node, "A number is neither true nor false.", "Compare on each side, as in x == 1 | x == 2.")
    return operand


def _compared(nodes: Sequence[Node], depth: int) -> list[Expression]:
    """The operands of a comparison, the only place for text, TRUE and FALSE."""

    def operand(node: Node) -> Expression:
        if node.data == "name" and node.children[0] in _TRUTHS:
            return Constant(_TRUTHS[str(node.children[0])])
        return Text(tidy(_leaf_text(node))) if node.data == "string" else _expression(node, depth + 1)

    operands = list(map(operand, nodes))
    others = [each for each in operands if not isinstance(each, Text)]
    if len(others) < len(operands) and not (len(others) == 1 and isinstance(others[0], Name)):
        raise _Mistake(nodes[0], "Text can only be compared with a column, not with a number.", BACKTICKS)
    return operands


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


def _balanced_sum(addends: list[tuple[str, Node]], depth: int) -> Expression:
    """A long sum by halves, so that it is not nested as deeply as it is long."""
    if len(addends) > _LONGEST_CHAIN:
        middle = len(addends) // 2
        return Arithmetic("+", *(_balanced_sum(half, depth + 1) for half in (addends[:middle], addends[middle:])))
    parts = [(sign, _expression(node, depth + len(addends))) for sign, node in addends]
    return reduce(partial(Arithmetic, "+"), (part if sign == "+" else _negated(part) for sign, part in parts))


def _call(node: Node, depth: int) -> Expression:
    function, (argument, *surplus) = _function(node), _operands(node)
    if function in (*_FACTORS, "poly", *_SPLINES):
        raise _Mistake(
            node,
            f"{function}() makes several columns, so it cannot be used in arithmetic or as the response.",
            "Let it stand as a term on the right of ~, alone or in an interaction.",
        )
    if function == "offset":
        raise _Mistake(node, "offset() takes one argument, and stands as a term.", "Write it as y ~ x + offset(z).")
    fewest, most = FUNCTIONS.get(function, (1, 1))
    if not fewest <= 1 + len(surplus) <= most:
        wanted = {1: "one argument", 2: "one argument and a base", 3: "three arguments"}.get(
            most, "two or more arguments"
        )
        usage = f"Write it as {function}({', '.join('xyz'[:fewest])}). It works row by row."
        raise _Mistake(surplus[most - 1] if len(surplus) >= most else node, f"{function}() takes {wanted}.", usage)
    if function == "log" and surplus and surplus[0].data == "keyword":
        surplus = list(_keywords(surplus, ("base",), "log(x, 2)").values())
    inner = _expression(argument, depth + 1)
    return inner if function == "I" else Call(function, inner, tuple(_expression(each, depth + 1) for each in surplus))


def _function(node: Node) -> str:
    name = _AS_IN_R.get(str(node.children[0]), str(node.children[0]))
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
