"""R's algebra of terms (Wilkinson and Rogers 1973; Chambers and Hastie 1992), and the columns that they need."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from suora.data.batch import Request
from suora.errors import SuoraError
from suora.formula.parser import Sides, parse_sides
from suora.formula.tree import (
    MAX_DEGREE,
    MAX_EXPANSION,
    MAX_TERMS,
    Arithmetic,
    Call,
    Chain,
    Crossing,
    Dot,
    Expression,
    Factor,
    Formula,
    Intercept,
    Model,
    Name,
    Poly,
    Spline,
    Term,
    Variable,
    columns_of,
    compared_texts,
    has_intercept,
    leaves,
    term_columns,
)
from suora.formula.unparse import label_of

# An ordered set of terms, each a set of variables numbered by first mention.
_Terms = dict[frozenset[int], None]


def expand_terms(model: Model, others: Sequence[str], resolve: Callable[[Variable], Variable]) -> tuple[Term, ...]:
    """The terms in R's order. `.` stands for the columns `others`, and `resolve` renames each written variable."""
    expansion = _Expansion(_dot_variables(model, others, resolve), resolve)
    terms = sorted(expansion.terms(model), key=len)
    variables = list(expansion.numbers)
    return tuple(tuple(variables[number] for number in sorted(term)) for term in terms)


def _dot_variables(model: Model, others: Sequence[str], resolve: Callable[[Variable], Variable]) -> list[Variable]:
    """A column written as C(x) is that factor under `.` too, unless the formula takes `x` itself away."""
    if not others:
        return []
    written = [(resolve(leaf), removed) for leaf, removed in leaves(model) if isinstance(leaf, Name | Factor)]
    eligible = set(others) - {leaf.name for leaf, removed in written if removed and isinstance(leaf, Name)}
    factors = {leaf.column: leaf for leaf, _ in written if isinstance(leaf, Factor) and leaf.column in eligible}
    return [*(Name(column) for column in others if column not in factors), *factors.values()]


class _Expansion:
    def __init__(self, dot: Sequence[Variable], resolve: Callable[[Variable], Variable]) -> None:
        self.numbers: dict[Variable, int] = {}
        self._dot, self._resolve, self._formed = dot, resolve, 0

    def terms(self, model: Model | None) -> _Terms:
        match model:
            case None | Intercept():
                return {}
            case Dot():
                return self._main_effects(self._dot)
            case Crossing(inner, order):
                return self._crossed(self.terms(inner), order)
            case Chain(first, steps):
                terms = self.terms(first)
                for operator, operand in steps:
                    terms = self._combined(terms, operator, self.terms(operand))
                    _check_count(terms)
                return terms
        return self._main_effects([self._resolve(model)])

    def _main_effects(self, variables: Sequence[Variable]) -> _Terms:
        _check_count(variables)
        self._spend(len(variables))
        return {frozenset([self.numbers.setdefault(variable, len(self.numbers))]): None for variable in variables}

    def _combined(self, left: _Terms, operator: str, right: _Terms) -> _Terms:
        """The result may be `left`, changed in place, which keeps a long sum linear in time."""
        match operator:
            case "+":
                left |= right
            case "-":
                for term in right:
                    left.pop(term, None)
            case "*":
                left |= right | self._products(left, right)
            case "/":
                left |= self._products([self._union(left)], right)
            case "%in%":
                return self._products(left, [self._union(right)])
            case _:
                return self._products(left, right)
        return left

    def _crossed(self, base: _Terms, order: int) -> _Terms:
        terms = base
        for _ in range(min(order, len(base)) - 1):
            terms = self._products(base, terms)
        return terms

    def _products(self, left: Collection[frozenset[int]], right: Collection[frozenset[int]]) -> _Terms:
        self._spend(len(left) * max(len(right), 1))
        products: _Terms = {}
        for term in left:
            for other in right:
                products[_checked_order(term | other)] = None
            _check_count(products)
        return products

    def _union(self, terms: _Terms) -> frozenset[int]:
        self._spend(len(terms))
        return frozenset().union(*terms)

    def _spend(self, count: int) -> None:
        self._formed += count
        if self._formed > MAX_EXPANSION:
            raise _too_many_terms()


def _checked_order(term: frozenset[int]) -> frozenset[int]:
    if len(term) > MAX_DEGREE:
        raise SuoraError(f"The formula has an interaction past the limit of {MAX_DEGREE} variables. Use fewer.")
    return term


def _check_count(terms: Collection[object]) -> None:
    if len(terms) > MAX_TERMS:
        raise _too_many_terms()


def _too_many_terms() -> SuoraError:
    return SuoraError(
        f"The formula expands to too many terms: the limit is {MAX_TERMS:,}. "
        "Name fewer columns or ask for fewer interactions; for more columns than that, fit arrays."
    )


@dataclass(frozen=True, eq=False)
class Parsed:
    """A formula as written: `.` is still a dot, and columns are spelt the user's way."""

    text: str
    sides: Sides
    request: Request


def parse(text: str) -> Parsed:
    if not isinstance(text, str):
        raise SuoraError(f'A formula is text, such as "y ~ a + b", but this is of type {type(text).__name__}.')
    return _parse(text)


@lru_cache(maxsize=128)
def _parse(text: str) -> Parsed:
    sides = parse_sides(text)
    request = _request(sides.response, sides.model)
    for stage in filter(None, (sides.instrumented, sides.instruments)):
        request |= _request(sides.response, stage)
    return Parsed(text, sides, request | Request(labels=tuple(name for effect in sides.effects for name in effect)))


def _request(response: Expression, model: Model) -> Request:
    """Expand the formula over the columns that it names, to see which survive its minus signs, and as what.

    `. - id` never reads `id`, whereas `.^2 - a:b` still needs `a` and `b`.
    """
    mentioned = [leaf for leaf, _ in leaves(model) if not isinstance(leaf, Intercept)]
    named = dict.fromkeys(name for leaf in mentioned if not isinstance(leaf, Dot) for name in columns_of(leaf))
    in_response, rest = dict.fromkeys(columns_of(response)), Dot() in mentioned
    unnamed = max([*named, *in_response], key=len) + "'"  # stands for the columns that only the data knows
    others = [*(name for name in named if name not in in_response), unnamed] if rest else []
    used = {variable for term in expand_terms(model, others, lambda written: written) for variable in term}

    labels = {variable.column for variable in used if isinstance(variable, Factor)}
    bare = {variable.name for variable in used if isinstance(variable, Name)}
    numbers = {name for variable in used if not isinstance(variable, Name | Factor) for name in columns_of(variable)}
    numbers.update(in_response)
    values, names = numbers | bare, in_response | named
    numbers -= {name for variable in (response, *used) for name, _ in compared_texts(variable)}
    return Request(
        values=tuple(name for name in names if name in values),
        labels=tuple(name for name in names if name in labels),
        numbers=frozenset(numbers),
        rest=rest,
        unread=tuple(name for name in names if name not in values and name not in labels),
    )


def expand(parsed: Parsed, names: Mapping[str, str], order: Sequence[str] = ()) -> Formula:
    """The model, with columns under the source's own names.

    `names` maps written names to the source's; one that it lacks stays as written. `order` lists the
    columns that `.` may stand for, in the source's order; those of the response are left out here.
    """
    renamed = tuple((written, actual) for written, actual in names.items() if written != actual)
    return _expand(parsed, renamed, tuple(order) if parsed.request.rest else ())


@lru_cache(maxsize=128)
def _expand(parsed: Parsed, renamed: tuple[tuple[str, str], ...], order: tuple[str, ...]) -> Formula:
    names = dict(renamed)
    sides, rename = parsed.sides, partial(_rename, names)
    response, intercept = _rename_expression(names, sides.response), has_intercept(sides.model)
    crossings = (tuple(names.get(name, name) for name in effect) for effect in sides.effects)
    effects = tuple({frozenset(effect): effect for effect in crossings}.values())
    instrumented, instruments = (
        () if stage is None else expand_terms(stage, (), rename) for stage in (sides.instrumented, sides.instruments)
    )
    taken = set(columns_of(response)).union(*effects, *map(term_columns, (*instrumented, *instruments)))
    others = [column for column in order if column not in taken]
    terms = expand_terms(sides.model, others, rename)
    offsets = tuple(
        variable.argument for term in terms for variable in term if isinstance(variable, Call) and _is_offset(variable)
    )
    if any(len(term) > 1 and any(map(_is_offset, term)) for term in terms):
        raise SuoraError("An offset cannot be part of an interaction. Add it as a term of its own.")
    terms = tuple(term for term in terms if not _is_offset(term[0]))
    if sides.instrumented is not None:
        instruments = _excluded_instruments(terms, instrumented, instruments)
        terms += instrumented
    if (response,) in terms + instruments:
        raise SuoraError(
            f"{label_of(response)!r} is the response, so it cannot also be a term. Remove it from the right of ~."
        )
    if not terms and parsed.request.rest and not others and not parsed.request.unread:
        raise SuoraError(
            "The dot in the formula stands for every other column, but the data has no other. "
            'Check that it was read as you meant, or write "~ 1" to fit the mean alone.'
        )
    if not terms and not (intercept or effects):
        raise SuoraError("The formula has no terms and no intercept, so there is nothing to fit. Add a term.")
    return Formula(response, terms, intercept or bool(effects), offsets, effects, len(instrumented), instruments)


def _excluded_instruments(
    exogenous: tuple[Term, ...], instrumented: tuple[Term, ...], instruments: tuple[Term, ...]
) -> tuple[Term, ...]:
    """The instruments that are not terms of the model already."""
    given, exogenous_sets = set(map(frozenset, exogenous + instruments)), set(map(frozenset, exogenous))
    for term in instrumented:
        label = ":".join(map(label_of, term))
        if frozenset(term) in given:
            raise SuoraError(
                f"{label} is instrumented, so it cannot also be an instrument or stand before the |. Remove it there."
            )
        if within := next((other for other in exogenous + instruments if set(term) < set(other)), None):
            raise SuoraError(
                f"{label} is instrumented, so {':'.join(map(label_of, within))} cannot count as exogenous. "
                'Instrument both, as in "y ~ x | price + price:x ~ tax + tax:x".'
            )
        if any(isinstance(variable, Spline) for variable in term):
            raise SuoraError(
                f"{label} is a spline, which cannot be instrumented. Use poly(), or make its columns beforehand."
            )
    excluded = tuple(term for term in instruments if frozenset(term) not in exogenous_sets)
    if not (instrumented and excluded):
        raise SuoraError(
            "Two-stage least squares needs a term to instrument, and an instrument that is not a term of the model. "
            'Write them as in "y ~ x | price ~ tax".'
        )
    return excluded


def _is_offset(variable: Variable) -> bool:
    return isinstance(variable, Call) and variable.function == "offset"


def _rename(names: Mapping[str, str], variable: Variable) -> Variable:
    match variable:
        case Factor(column, reference):
            return Factor(names.get(column, column), reference)
        case Poly(argument) | Spline(_, argument):
            return replace(variable, argument=_rename_expression(names, argument))
    return _rename_expression(names, variable)


def _rename_expression(names: Mapping[str, str], expression: Expression) -> Expression:
    match expression:
        case Name(name):
            return Name(names.get(name, name))
        case Call(function, argument, others):
            return Call(
                function, _rename_expression(names, argument), tuple(_rename_expression(names, each) for each in others)
            )
        case Arithmetic(operator, left, right):
            return Arithmetic(operator, _rename_expression(names, left), _rename_expression(names, right))
    return expression
