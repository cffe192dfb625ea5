"""Arrays of about 32 significant digits, each number the unevaluated sum of two floats (Dekker 1971).

Only operators are used, so the same code runs on NumPy and on device arrays.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
# A float64 array of any array library, or a `Double` of them: code that takes one works in either precision.
Real: TypeAlias = Any
# A number or a truth value for one problem, or an array of them for a batch of problems.
Scalar: TypeAlias = Any

ROUNDOFF = 2.0**-53
DOUBLE_ROUNDOFF = 2.0**-104
MOST_SPLITS = 3  # each split gains about six digits, and three exhaust double-double
ONE_PASS_SPLITS = 2  # for rows that cannot be read again
TINY = 1e-300  # stands in for a size of zero that would be divided by


class Double:
    """`hi + lo`, where `hi` is the value rounded to float64. Errors are relative to the operands' sizes."""

    __slots__ = ("hi", "lo")
    __array_ufunc__ = None  # NumPy then leaves `array + double` to `__radd__`

    def __init__(self, hi: Real, lo: Real) -> None:
        self.hi, self.lo = hi, lo

    @classmethod
    def of(cls, values: Real) -> "Double":
        return values if isinstance(values, Double) else cls(values, values * 0.0)

    @classmethod
    def of_fractions(cls, values: Sequence[Fraction | int]) -> "Double":
        hi = [float(value) for value in values]
        lo = [0.0 if value == near else float(value - Fraction(near)) for value, near in zip(values, hi, strict=True)]
        return cls(np.array(hi), np.array(lo))

    @classmethod
    def of_integers(cls, values: NDArray[np.integer[Any]]) -> "Double":
        """64-bit integers without rounding."""
        low = values & 0xFFFFFFFF
        return two_sum((values - low).astype(np.float64), low.astype(np.float64))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.hi.shape)

    @property
    def ndim(self) -> int:
        return int(self.hi.ndim)

    @property
    def T(self) -> "Double":
        return Double(self.hi.T, self.lo.T)

    def __getitem__(self, index: Any) -> "Double":
        return Double(self.hi[index], self.lo[index])

    def __setitem__(self, index: Any, values: Real) -> None:
        self.hi[index], self.lo[index] = (values.hi, values.lo) if isinstance(values, Double) else (values, 0.0)

    def __neg__(self) -> "Double":
        return Double(-self.hi, -self.lo)

    def __add__(self, other: Real) -> "Double":
        total = two_sum(self.hi, rounded(other))
        total.lo += self.lo + other.lo if isinstance(other, Double) else self.lo
        return _normalised(total.hi, total.lo)

    __radd__ = __add__

    def __sub__(self, other: Real) -> "Double":
        return self.__add__(-other)

    def __rsub__(self, other: Real) -> "Double":
        return (-self).__add__(other)

    def __mul__(self, other: Real) -> "Double":
        product = two_product(self.hi, rounded(other))
        product.lo += self.lo * other.hi + self.hi * other.lo if isinstance(other, Double) else self.lo * other
        return _normalised(product.hi, product.lo)

    __rmul__ = __mul__

    def __truediv__(self, other: Real) -> "Double":
        quotient = self.hi / rounded(other)
        return _normalised(quotient, (self - Double.of(other) * quotient).hi / rounded(other))

    def __rtruediv__(self, other: Real) -> "Double":
        return Double.of(other) / self

    def __matmul__(self, other: "Double") -> "Double":
        """Accurate relative to the norms of the left rows and right columns, so balance the inner axis first."""
        left, left_rest = split(self, 3)
        right, right_rest = split(other.T, 3)
        # Pairs of fine slices are so small that float64 adds them well enough.
        fine = left_rest @ other.hi + (self.hi - left_rest) @ right_rest.T
        fine += left[2] @ (right[1] + right[2]).T + left[1] @ right[2].T
        total = Double.of(fine)
        for i, j in (2, 0), (1, 1), (0, 2), (1, 0), (0, 1), (0, 0):
            total = total + left[i] @ right[j].T
        return total


def two_sum(a: Real, b: Real) -> Double:
    """`a + b` without rounding (Knuth)."""
    total = a + b
    from_b = total - a
    error = a - (total - from_b)
    from_b -= b
    error -= from_b
    return Double(total, error)


def two_product(a: Real, b: Real) -> Double:
    """`a * b` without rounding (Dekker)."""
    (a_hi, a_lo), (b_hi, b_lo) = _halves(a), _halves(b)
    product = a * b
    error = a_hi * b_hi
    error -= product
    error += a_hi * b_lo
    error += a_lo * b_hi
    error += a_lo * b_lo
    return Double(product, error)


def _halves(values: Real) -> tuple[Real, Real]:
    hi = values * (2.0**27 + 1)
    hi -= hi - values
    return hi, values - hi


def _normalised(large: Real, small: Real) -> Double:
    hi = large + small
    return Double(hi, small - (hi - large))


def rounded(values: Real) -> Real:
    """Either precision as float64."""
    return values.hi if isinstance(values, Double) else values


def each(function: Callable[[Real], Real], values: Real) -> Real:
    """Apply a function that does not round, such as a reshape or a scaling by powers of two."""
    return Double(function(values.hi), function(values.lo)) if isinstance(values, Double) else function(values)


def allocated(shape: tuple[int, ...], exact: bool) -> Real:
    """An array in either precision, yet to be filled."""
    return Double(np.empty(shape), np.empty(shape)) if exact else np.empty(shape)


def concatenate(parts: Sequence[Real]) -> Real:
    """Along the first axis, in the precision of the first part."""
    if not isinstance(parts[0], Double):
        return np.concatenate(parts)
    return Double(np.concatenate([part.hi for part in parts]), np.concatenate([Double.of(part).lo for part in parts]))


def square_root(values: Real) -> Real:
    """Of positive numbers in either precision."""
    root = rounded(values) ** 0.5
    if not isinstance(values, Double):
        return root
    return _normalised(root, (values - two_product(root, root)).hi / (2.0 * root))


def split(rows: Real, count: int, xp: Any = np) -> tuple[list[Real], Real]:
    """Cut each row into `count` slices and a rest, such that dot products of slices have no rounding error."""
    values = rounded(rows)
    return split_by_norms(rows, xp.sqrt(sum_of_squares(values, xp))[..., None], values.shape[-1], count, xp)


def split_by_norms(values: Real, norms: Real, length: int, count: int, xp: Any = np) -> tuple[list[Real], Real]:
    """`split` for values that belong to vectors of the given norms, none of which is longer than `length`.

    After Ozaki, Ogita, Oishi and Rump (2012), with the grid set by a vector's norm rather than its largest
    entry: by Cauchy-Schwarz every partial sum of two 26-bit vectors fits in 52 bits, in any order of summation.
    """
    # Adding 1.5 * 2^(52 + e) and taking it away again rounds to a multiple of 2^e.
    anchor = 1.5 * 2.0 ** (xp.ceil(xp.log2(1.01 * norms + 1e-280)) + 26)
    step = 2.0 ** (((length - 1).bit_length() + 1) // 2 - 27)
    rest, slices = rounded(values), []
    for _ in range(count):
        piece = rest + anchor
        piece -= anchor
        slices.append(piece)
        rest = rest - piece
        anchor = anchor * step
    if isinstance(values, Double):
        rest += values.lo
    return slices, rest


def sum_of_squares(rows: Real, xp: Any = np) -> Real:
    """Along the last axis. Unlike `vecdot`, `einsum` lets other threads run however small its result is."""
    return np.einsum("...j,...j->...", rows, rows) if xp is np else xp.sum(rows * rows, axis=-1)


def segment_sums(values: Double, starts: Indices) -> Double:
    """`np.add.reduceat` along the first axis, in extended precision (Rump, Ogita and Oishi 2008)."""
    lengths = np.diff(starts, append=len(values.hi))
    anchor = np.repeat(4 * np.add.reduceat(np.abs(values.hi), starts), lengths, axis=0)
    leading = (values.hi + anchor) - anchor
    return two_sum(np.add.reduceat(leading, starts), np.add.reduceat((values.hi - leading) + values.lo, starts))
