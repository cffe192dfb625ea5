"""A parsed formula as plain data, and the limits past which one is refused before it costs time or memory."""

from collections.abc import Iterator
from dataclasses import dataclass, field

# Roomy enough for a saved model, which spells out every column that its `.` stood for.
MAX_LENGTH = 1_000_000  # characters
MAX_OPERATORS = 100_000

MAX_NESTING = 100  # brackets, functions and arithmetic operations, one inside another
MAX_DEGREE = 50  # of a polynomial, a power or an interaction
MAX_SPLINE_COLUMNS = 500
MAX_TERMS = 20_000
MAX_COLUMNS = 12_000  # of the design, once factors and polynomials are spread out; a solve then takes 9 GB

# Terms formed on the way, repeats included: `(a + b + ...)^50` forms far more than it keeps.
MAX_EXPANSION = 50 * MAX_TERMS


@dataclass(frozen=True)
class Name:
    """A column."""

    name: str


@dataclass(frozen=True)
class Constant:
    value: float
    text: str = field(default="", compare=False, repr=False)  # as typed, so that `I(x/1e6)` keeps its name


@dataclass(frozen=True)
class Text:
    """Quoted text, which a column of text or dates is compared with."""

    value: str


@dataclass(frozen=True)
class Call:
    """A function, a minus sign or a negation (!). For "in", the `others` are the values that are looked for."""

    function: str
    argument: "Expression"
    others: tuple["Expression", ...] = ()


@dataclass(frozen=True)
class Arithmetic:
    """An operator between two operands: + - * / ^ %% %/%, a comparison, & or |. True is 1, and false 0."""

    operator: str
    left: "Expression"
    right: "Expression"


@dataclass(frozen=True)
class Spline:
    """`bs` or `ns`. Either `df` or the interior `knots` give its size; knots that are not given are learned."""

    function: str
    argument: "Expression"
    df: int | None = None
    knots: tuple[float, ...] | None = None
    degree: int = 3
    boundary: tuple[float, ...] | None = None

    @property
    def n_fixed(self) -> int:
        """The columns that it has without any interior knot."""
        return self.degree if self.function == "bs" else 1

    @property
    def n_columns(self) -> int:
        return self.df or self.n_fixed + len(self.knots or ())


@dataclass(frozen=True)
class SplineColumn:
    """One function of a spline's basis, or its derivative."""

    spline: Spline
    index: int
    is_derivative: bool = False


Expression = Name | Constant | Text | Call | Arithmetic | SplineColumn
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


@dataclass(frozen=True)
class Factor:
    """`C(column)` or `factor(column)`, with the text of its `ref=` level."""

    column: str
    reference: str | None = None


@dataclass(frozen=True)
class Poly:
    """`poly(argument, degree)`: the powers from 1 to `degree`."""

    argument: Expression
    degree: int


# A bare `Name` is a number or a factor, whichever its column turns out to hold.
Variable = Expression | Factor | Poly | Spline

# The variables that a term multiplies, in the order of their first mention in the formula.
Term = tuple[Variable, ...]


@dataclass(frozen=True)
class Formula:
    """A response and its terms, in R's order, with `.` expanded and columns under their source's names."""

    response: Expression
    terms: tuple[Term, ...]
    intercept: bool  # true beside fixed effects, which hold it
    offsets: tuple[Expression, ...] = ()  # terms whose coefficient is one
    effects: tuple[tuple[str, ...], ...] = ()  # each absorbed effect, as the columns that it crosses
    n_instrumented: int = 0  # the last terms
    instruments: tuple[Term, ...] = ()  # beside the other terms, which are their own
    structural: "Formula | None" = None  # the formula whose `joint` this is

    @property
    def variables(self) -> list[Variable]:
        return [self.response, *(variable for term in self.terms for variable in term), *self.offsets]

    @property
    def exogenous(self) -> tuple[Term, ...]:
        return self.terms[: len(self.terms) - self.n_instrumented]

    @property
    def joint(self) -> "Formula":
        """With the instruments among the terms, so that one pass gives the moments of both stages."""
        if not self.instruments:
            return self
        terms = (*self.exogenous, *self.instruments, *self.terms[-self.n_instrumented :])
        return Formula(self.response, terms, self.intercept, self.offsets, self.effects, structural=self)


def operands_of(variable: Variable) -> tuple[Expression, ...]:
    match variable:
        case Call(_, argument, others):
            return argument, *others
        case Arithmetic(_, left, right):
            return left, right
        case Poly(argument) | Spline(_, argument) | SplineColumn(Spline(_, argument)):
            return (argument,)
    return ()


def nodes_of(variable: Variable) -> Iterator[Variable]:
    """Every part of a variable, from left to right, and each after those within it."""
    for operand in operands_of(variable):
        yield from nodes_of(operand)
    yield variable


def columns_of(variable: Variable) -> Iterator[str]:
    """The columns that a variable reads, from left to right, repeats included."""
    if isinstance(variable, Name | Factor):
        yield variable.name if isinstance(variable, Name) else variable.column
    for operand in operands_of(variable):
        yield from columns_of(operand)


def is_condition(variable: Variable) -> bool:
    if isinstance(variable, Arithmetic):
        return variable.operator in (*COMPARISONS, "&", "|")
    return isinstance(variable, Call) and variable.function in ("!", "in")


def compared_texts(variable: Variable) -> Iterator[tuple[str, str]]:
    """Each column that is compared with text, with that text."""
    for node in () if isinstance(variable, Name) else nodes_of(variable):
        operands = operands_of(node)
        for name in (each.name for each in operands if isinstance(each, Name)):
            yield from ((name, each.value) for each in operands if isinstance(each, Text))


def splines_of(formula: Formula) -> list[Spline]:
    return list(dict.fromkeys(variable for term in formula.terms for variable in term if isinstance(variable, Spline)))


def term_columns(term: Term) -> set[str]:
    """The columns that any variable of a term reads."""
    return {column for variable in term for column in columns_of(variable)}


def bare_names(formula: Formula) -> set[str]:
    """The columns that stand in a term by name alone, and so are factors if they hold text."""
    return {variable.name for term in formula.terms for variable in term if isinstance(variable, Name)}


@dataclass(frozen=True)
class Dot:
    """Every other column."""


@dataclass(frozen=True)
class Intercept:
    """A written 1 or 0."""

    present: bool


@dataclass(frozen=True)
class Chain:
    """A chain of + - * / : or %in%, taken from the left. A leading sign has nothing for `first`."""

    first: "Model | None"
    steps: tuple[tuple[str, "Model"], ...]


@dataclass(frozen=True)
class Crossing:
    """`(terms)^order`: the terms and their interactions up to that order."""

    terms: "Model"
    order: int


Model = Variable | Dot | Intercept | Chain | Crossing


def leaves(model: Model | None, *, removed: bool = False) -> Iterator[tuple[Variable | Dot | Intercept, bool]]:
    """Everything that a model mentions, in order, and whether it stands after a minus."""
    if isinstance(model, Chain):
        yield from leaves(model.first, removed=removed)
        for operator, operand in model.steps:
            yield from leaves(operand, removed=removed != (operator == "-"))
    elif isinstance(model, Crossing):
        yield from leaves(model.terms, removed=removed)
    elif model is not None:
        yield model, removed


def has_intercept(model: Model) -> bool:
    """The last word wins: `+ 1` and `- 0` keep the intercept, and `- 1` and `+ 0` drop it."""
    words = [leaf.present != removed for leaf, removed in leaves(model) if isinstance(leaf, Intercept)]
    return words[-1] if words else True


def standardised_calls(formula: Formula) -> list[Call]:
    """Every `center` and `scale` of a formula, inner ones first."""
    return list(dict.fromkeys(call for variable in formula.variables for call in standardised_within(variable)))


def standardised_within(variable: Variable) -> Iterator[Call]:
    """Every `center` and `scale` in a variable, inner ones first."""
    for operand in operands_of(variable):
        yield from standardised_within(operand)
    if isinstance(variable, Call) and variable.function in ("center", "scale"):
        yield variable
