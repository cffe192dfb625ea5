"""Functions of columns as float64, and the means and standard deviations that `center` and `scale` learn."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from suora.data.batch import Batch
from suora.design.contrasts import Levels
from suora.errors import SuoraError
from suora.formula.tree import Arithmetic, Call, Constant, Expression, Name, columns_of
from suora.formula.unparse import label_of
from suora.numerics.basis import TYPED_ROUNDING, input_rounding, is_whole, sample_span, shift_into
from suora.numerics.double_double import TINY, Double, Floats, Indices, Real, Scalar
from suora.wording import shown

# The mean and the divisor that each `center` and `scale` learned from the rows of the fit.
# In a batch each is an array, with a value for each problem or for each row.
Learned = Mapping[Call, tuple[Scalar, Scalar]]

_FUNCTIONS: dict[str, Callable[..., Floats]] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "-": np.negative,
}
_OPERATORS: dict[str, Callable[..., Floats]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
}


@dataclass(frozen=True)
class Evaluator:
    """Evaluates expressions on the rows of a batch that are in use: those of `kept`, or else all."""

    batch: Batch
    kept: Indices | None
    learned: Learned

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
        of_columns = [input_rounding(self.batch.numbers(name).values.dtype) for name in columns_of(expression)]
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
                return floats / column.ticks_per_day if column.ticks_per_day else floats
            case Constant(value):
                return np.broadcast_to(value, len(range(self.n_rows)[span]))
            case Call("center" | "scale", argument):
                mean, divisor = self.learned[expression]
                result = (self.values(argument, span) - mean) / divisor
            case Call(function, argument):
                result = _FUNCTIONS[function](self.values(argument, span))
            case Arithmetic("+" | "-") if self._would_round(expression, span):
                result = self._sum(expression, span).hi
            case Arithmetic(operator, left, right):
                result = _OPERATORS[operator](self.values(left, span), self.values(right, span))
        if not np.isfinite(result).all():
            raise self._outside_domain(expression, range(self.n_rows)[span][int(np.isfinite(result).argmin())])
        return cast(Floats, result)

    def _would_round(self, expression: Expression, span: slice) -> bool:
        """Whether float64 would round a term of a sum: a time of day, or a long integer."""
        match expression:
            case Arithmetic("+" | "-", left, right):
                return self._would_round(left, span) or self._would_round(right, span)
            case Call("-", argument):
                return self._would_round(argument, span)
            case Name(name) if (column := self.batch.numbers(name)).values.dtype.kind in "iu":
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
        names = dict.fromkeys(columns_of(expression))
        where = " and ".join(f"{shown(name)} is {float(self.batch.numbers(name).values[row]):.15g}" for name in names)
        return SuoraError(
            f"{label_of(expression)} is undefined or infinite at {self.batch.locate(row)}"
            f"{where and ', where '}{where}. "
            "Correct the value, mark it as missing to leave the row out, or change the term."
        )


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
