"""Functions of columns as float64, and the means and standard deviations that `center` and `scale` learn."""

import datetime as dt
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial, reduce
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from suora.data.batch import Batch, Labels, Numbers, label_text
from suora.data.columns import missing_rows, ticks_of
from suora.design.contrasts import Levels
from suora.design.splines import spline_columns
from suora.errors import SuoraError
from suora.formula.tree import (
    COMPARISONS,
    Arithmetic,
    Call,
    Constant,
    Expression,
    Name,
    SplineColumn,
    Text,
    columns_of,
    is_condition,
    operands_of,
)
from suora.formula.unparse import label_of, quote, source_text
from suora.numerics.basis import TYPED_ROUNDING, input_rounding, is_whole, sample_span, shift_into
from suora.numerics.double_double import TINY, Double, Floats, Indices, Real, Scalar
from suora.wording import shown

# The mean and the divisor that each `center` and `scale` learned from the rows of the fit.
# In a batch each is an array, with a value for each problem or for each row.
# A spline has its knots.
Learned = Mapping[Any, tuple[Scalar, ...]]

FUNCTIONS: dict[str, Callable[..., Floats]] = {
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
    "expm1": np.expm1,
    "floor": np.floor,
    "ceiling": np.ceil,
    "sign": np.sign,
    "max": lambda *values: reduce(np.maximum, values),
    "min": lambda *values: reduce(np.minimum, values),
    "-": np.negative,
}
_COMPARISONS: dict[str, Callable[..., Any]] = dict(
    zip(COMPARISONS, (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal), strict=True)
)
OPERATORS: dict[str, Callable[..., Floats]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
}


@dataclass(frozen=True)
class Evaluator:
    """Evaluates expressions on the rows of a batch that are in use: those of `kept`, or else all."""

    batch: Batch
    kept: Indices | None
    learned: Learned
    is_strict: bool = True  # if not, a value that is missing or undefined is NaN, and no error
    _splines: dict[Any, tuple[slice, Floats]] = field(default_factory=dict, init=False)  # the last columns of each

    @property
    def n_rows(self) -> int:
        return self.batch.n_rows if self.kept is None else len(self.kept)

    def take(self, values: NDArray[Any], span: slice = slice(None)) -> NDArray[Any]:
        return values[span] if self.kept is None else values[self.kept[span]]

    def codes(self, name: str, levels: Levels) -> Indices:
        """The place of each row's category among a factor's levels."""
        column = self.batch.categories(name)
        return levels.recode(name, column, self.take(column.codes), self._locate)

    def _input_row(self, position: int) -> int:
        return position if self.kept is None else int(self.kept[position])

    def _locate(self, position: int) -> str:
        return self.batch.locate(self._input_row(position))

    def shift_into(self, target: Real, expression: Expression, span: slice, centre: float) -> None:
        """Write an expression's values minus `centre` into an array or a `Double`."""
        if isinstance(expression, Name):
            column = self.batch.numbers(expression.name)
            shift_into(target, self.take(column.values, span), centre, column.ticks_per_day or 1)
        else:
            shift_into(target, self.values(expression, span), centre)

    def rounding(self, expression: Expression) -> float:
        """The relative error that an input may carry from the types of its columns."""
        of_columns = [
            input_rounding(each.values.dtype)
            for each in map(self.batch.values.get, columns_of(expression))
            if isinstance(each, Numbers)
        ]
        return of_columns[0] if isinstance(expression, Name) else max([TYPED_ROUNDING, *of_columns])

    def is_inexact(self, expression: Expression) -> bool:
        """Whether an input may carry any rounding. A column of whole numbers carries none."""
        if not (rounding := self.rounding(expression)) or not isinstance(expression, Name):
            return bool(rounding)
        values = self.batch.numbers(expression.name).values
        return not all(is_whole(self.take(values, span), rounding) for span in (sample_span(self.n_rows), slice(None)))

    def unrounded(self, expression: Expression) -> Real:
        """An input in every row; a `Double` if float64 would round it."""
        if isinstance(expression, Name) and self._would_round(expression, slice(None)):
            return self._sum(expression, slice(None))
        return np.ascontiguousarray(self.values(expression, slice(None)))

    def values(self, expression: Expression, span: slice) -> Floats:
        """Call this with NumPy's floating-point warnings off: a value that is not finite is an error here."""
        match expression:
            case Name(name):
                column = self.batch.numbers(name)
                floats = self.take(column.values, span).astype(np.float64, copy=False)
                if not self.is_strict and column.missing is not None:
                    floats = np.where(self.take(column.missing, span), np.nan, floats)
                return floats / column.ticks_per_day if column.ticks_per_day else floats
            case Constant(value):
                return np.broadcast_to(value, len(range(self.n_rows)[span]))
            case Call("center" | "scale", argument):
                mean, divisor = self.learned[expression]
                result = (self.values(argument, span) - mean) / divisor
            case SplineColumn(spline, index, is_derivative):
                known, columns = self._splines.get((spline, is_derivative), (None, None))
                if columns is None or known != span:
                    columns = spline_columns(
                        spline, self.learned[spline], self.values(spline.argument, span), is_derivative
                    )
                    self._splines[spline, is_derivative] = span, columns
                result = columns[index]
            case Call("ifelse", condition, branches):
                lenient, truth = replace(self, is_strict=False), self.truth(condition, span)
                result = np.where(truth == 1, *(lenient.values(each, span) for each in branches)) + 0 * truth
            case _ if is_condition(expression):
                result = 1.0 * self.truth(expression, span)
            case Call(function):
                result = FUNCTIONS[function](*(self.values(each, span) for each in operands_of(expression)))
            case Arithmetic("+" | "-") if self._would_round(expression, span):
                result = self._sum(expression, span).hi
            case Arithmetic(operator, left, right):
                result = OPERATORS[operator](self.values(left, span), self.values(right, span))
        if self.is_strict and not np.isfinite(result).all():
            raise self._outside_domain(expression, range(self.n_rows)[span][int(np.isfinite(result).argmin())])
        return cast(Floats, result)

    def truth(self, condition: Expression, span: slice) -> Floats:
        """1 or 0, or NaN where that is unknown; they may be booleans if none is.

        As in R, false & unknown is false, and true | unknown is true.
        """
        match condition:
            case Arithmetic("&" | "|" as sign, left, right):
                first, second, decisive = self.truth(left, span), self.truth(right, span), float(sign == "|")
                if first.dtype == second.dtype == bool:
                    return cast(Floats, (np.logical_or if decisive else np.logical_and)(first, second))
                return np.where((first == decisive) | (second == decisive), decisive, np.maximum(first, second))
            case Call("!", argument):
                inner = self.truth(argument, span)
                return cast(Floats, np.logical_not(inner) if inner.dtype == bool else 1 - inner)
            case Call("in", argument, sought):
                return self._compared("in", argument, sought, span)
            case Arithmetic(sign, left, right) if sign in COMPARISONS:
                if not any(columns_of(left)):
                    sign, left, right = sign.translate(str.maketrans("<>", "><")), right, left
                return self._compared(sign, left, (right,), span)
        values = self.values(condition, span)
        if (is_other := (values != 0) & (values != 1) & ~np.isnan(values)).any():
            at = int(is_other.argmax())
            raise SuoraError(
                f"{source_text(condition)} is {values[at]:.15g} at {self._locate(range(self.n_rows)[span][at])}, which "
                f"is neither true nor false. Compare it with something, as in {source_text(condition)} > 0."
            )
        return values

    def _compared(self, sign: str, left: Expression, others: tuple[Expression, ...], span: slice) -> Floats:
        """A column is compared with a value in its own type, so that neither is rounded."""
        column = self.batch.values.get(left.name) or self.batch.labels[left.name] if isinstance(left, Name) else None
        is_plain = all(isinstance(each, Constant | Text) for each in others)
        # A date without its quotes reads as a subtraction, which must not pass for a number of days.
        if isinstance(left, Name) and column and (is_plain or (ticks_of(column) and not any(columns_of(others[0])))):
            if isinstance(column, Labels):
                table = _among_levels(left.name, column, sign, cast(Any, others))
                return table.take(self.take(column.codes, span))
            own, is_unknown = (
                self.take(column.values, span),
                self.take(missing_rows(column), span) if not self.is_strict else None,
            )
            if is_unknown is not None and is_unknown.all():
                return np.full(len(own), np.nan)
            sought = [_in_type_of(left.name, column, cast(Any, each)) for each in others]
        else:
            own, *sought = (self.values(each, span) for each in (left, *others))
            is_unknown = None if self.is_strict else np.isnan(own) | np.isnan(sought[0])
        found = reduce(np.logical_or, (_COMPARISONS.get(sign, np.equal)(own, each) for each in sought))
        return cast(
            Floats, found if is_unknown is None or not is_unknown.any() else np.where(is_unknown, np.nan, found)
        )

    def _would_round(self, expression: Expression, span: slice) -> bool:
        """Whether float64 would round a term of a sum: a time of day, or a long integer."""
        match expression:
            case Arithmetic("+" | "-", left, right):
                return self._would_round(left, span) or self._would_round(right, span)
            case Call("-", argument):
                return self._would_round(argument, span)
            case Name(name) if (column := self.batch.numbers(name)).values.dtype.kind in "iu" and (
                self.is_strict or column.missing is None
            ):
                values = self.take(column.values, span)
                return (column.ticks_per_day or 1) > 1 or max(
                    int(values.max(initial=0)), -int(values.min(initial=0))
                ) > 2**53
        return False

    def _sum(self, expression: Expression, span: slice) -> Double:
        """In double-double, so that what cancels costs no digits."""
        match expression:
            case Arithmetic("+" | "-" as operator, left, right):
                first, second = self._sum(left, span), self._sum(right, span)
                return first + second if operator == "+" else first - second
            case Call("-", argument):
                return self._sum(argument, span) * -1.0
            case Name(name) if self._would_round(expression, span):
                column = self.batch.numbers(name)
                return Double.of_integers(self.take(column.values, span)) / float(column.ticks_per_day or 1)
        return Double.of(self.values(expression, span))

    def _outside_domain(self, expression: Expression, position: int) -> SuoraError:
        row = self._input_row(position)
        names = dict.fromkeys(
            name for name in columns_of(expression) if isinstance(self.batch.values.get(name), Numbers)
        )
        where = " and ".join(f"{shown(name)} is {float(self.batch.numbers(name).values[row]):.15g}" for name in names)
        return SuoraError(
            f"{label_of(expression)} is undefined or infinite at {self.batch.locate(row)}"
            f"{where and ', where '}{where}. "
            "Correct the value, mark it as missing to leave the row out, or change the term."
        )


def _among_levels(name: str, column: Labels, sign: str, values: Sequence[Constant | Text]) -> Floats:
    """The result of a comparison for each level, and then for a missing one."""
    holds_numbers = all(isinstance(level, int | float) for level in column.levels)
    if holds_numbers and all(isinstance(value, Constant) for value in values):
        found = [
            any(_COMPARISONS.get(sign, np.equal)(level, value.value) for value in values) for level in column.levels
        ]
    elif number := next((value for value in values if isinstance(value, Constant)), None):
        raise SuoraError(
            f"Column {shown(name)} holds text, such as {shown(column.levels[0])}, so it cannot be compared with the "
            f"number {source_text(number)}. Put a level in quotes."
        )
    elif sign not in ("==", "!=", "in"):
        raise SuoraError(f"Column {shown(name)} holds text, which has no size. Compare it by ==, != or in [...].")
    else:
        texts = {value.value for value in values}
        found = [(label_text(level) in texts) != (sign == "!=") for level in column.levels]
    return np.array([*found, np.nan])


def _in_type_of(name: str, column: Numbers, value: Constant | Text) -> Any:
    """A number as Python's own, which NumPy compares in the column's type; ISO text as the ticks of a date."""
    if not column.ticks_per_day:
        if isinstance(value, Text):
            raise SuoraError(
                f"Column {shown(name)} holds numbers, so it cannot be compared with the text {shown(value.value)}. "
                "Write a number, without quotes."
            )
        return (
            int(value.text)
            if re.fullmatch(r"-?[0-9]{1,20}", value.text) and column.values.dtype.kind in "iu"
            else value.value
        )
    if isinstance(value, Text) and (days := days_of(value.value)) is not None:
        ticks = days * column.ticks_per_day
        return int(ticks) if ticks.denominator == 1 else float(ticks)
    raise SuoraError(
        f"Column {shown(name)} holds dates or times, and {source_text(value)} is none. Compare it with ISO text in "
        f"quotes, such as '2024-03-01' or '2024-03-01 14:30'; for a duration in days, write 1 * {quote(name)}."
    )


def days_of(text: str) -> Fraction | None:
    """Since 1970, from ISO text. A time without a zone is in UTC."""
    try:
        moment = dt.datetime.fromisoformat(text)
    except ValueError:
        return None
    since = moment.replace(tzinfo=moment.tzinfo or dt.UTC) - dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
    return Fraction(since // dt.timedelta(microseconds=1), 86_400 * 10**6)


def inverse_of(response: Expression, learned: Learned) -> Callable[[Floats], Floats]:
    """The function that undoes a response's transformation. A value below a root's or power's range is taken as 0."""
    steps: list[Callable[[Floats], Floats]] = []
    inner = response
    while not isinstance(inner, Name):
        if (step := _undoing(inner, learned)) is None:
            raise SuoraError(
                f"The response {source_text(response)} cannot be undone: that needs one column, inside logarithms, "
                "roots, powers or arithmetic with numbers. Transform the results yourself."
            )
        steps.append(step)
        inner = next(each for each in operands_of(inner) if not isinstance(each, Constant))

    def undo(values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return reduce(lambda result, step: step(result), steps, values)

    return undo


def _undoing(node: Expression, learned: Learned) -> Callable[[Floats], Floats] | None:
    match node:
        case Call("log" | "log2" | "log10" as function, _, () | (Constant(),) as others):
            base = cast(Constant, others[0]).value if others else {"log2": 2.0, "log10": 10.0}.get(function)
            return np.exp if base is None else partial(np.power, base)
        case Call("log1p" | "exp" | "expm1" | "-" as function):
            return FUNCTIONS[{"log1p": "expm1", "exp": "log", "expm1": "log1p", "-": "-"}[function]]
        case Call("center" | "scale"):
            return lambda y: learned[node][0] + learned[node][1] * y
        case Call("sqrt"):
            return lambda y: np.maximum(y, 0) ** 2
        case Arithmetic("^", _, Constant(power)) if power:
            return lambda y: np.maximum(y, 0) ** (1 / power)
        case Arithmetic("+" | "-" | "*" | "/" as sign, _, Constant(value)) if value or sign in "+-":
            return lambda y: OPERATORS[{"+": "-", "-": "+", "*": "/", "/": "*"}[sign]](y, value)
        case Arithmetic("+" | "-" | "*" | "/" as sign, Constant(value)) if value or sign in "+-":
            # A reciprocal is taken to be of positive values, so an interval that reaches 0 has no upper end.
            return {
                "+": lambda y: y - value,
                "-": lambda y: value - y,
                "*": lambda y: y / value,
                "/": lambda y: 1 / np.maximum(y / value, 0),
            }[sign]
    return None


class Spread(NamedTuple):
    """A count, a mean and the root sum of squares about it, merged as by Chan, Golub and LeVeque (1983)."""

    n: Scalar = 0.0
    mean: Scalar = 0.0
    length: Scalar = 0.0

    @classmethod
    def of_runs(cls, values: Floats, counts: Floats | None, starts: Indices) -> "Spread":
        """One for each run of values, none of which is empty."""
        sizes = np.diff(starts, append=len(values))

        def totals(terms: Floats) -> Floats:
            return np.add.reduceat(terms if counts is None else terms * counts, starts)

        n = sizes if counts is None else np.add.reduceat(counts, starts)
        # Going by way of the first value leaves a constant column exactly zero.
        deviations = values - np.repeat(values[starts], sizes)
        offsets = totals(deviations) / n
        deviations -= np.repeat(offsets, sizes)
        largest = np.maximum(np.maximum.reduceat(np.abs(deviations), starts), TINY)
        deviations /= np.repeat(largest, sizes)
        return cls(n, values[starts] + offsets, largest * np.sqrt(totals(deviations * deviations)))

    def __add__(self, other: Any) -> "Spread":
        if not other.n:
            return self
        share, gap = other.n / (self.n + other.n), other.mean - self.mean
        length = math.hypot(self.length, other.length, gap * math.sqrt(self.n * share))
        return Spread(self.n + other.n, self.mean + share * gap, length)

    def divisor(self, call: Call) -> Scalar:
        """Zero if the values do not vary."""
        return (
            np.ones_like(self.length) if call.function == "center" else self.length / np.maximum(self.n - 1, 1) ** 0.5
        )
