"""The shifted basis that moments are taken in, and the change from it to the terms that the user wrote.

A term such as `year^3` is a combination of the shifted basis with huge, cancelling weights. Taking out of each
term what the earlier ones already hold, in exact arithmetic, leaves a well-conditioned working column: in a model
that has all its lower terms, one column of the basis. The solver sees only working columns.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from fractions import Fraction
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from suora.numerics.double_double import Double, Floats, Real, Scalar, rounded, two_product
from suora.numerics.linalg import Batched, Problems, dot, for_each_problem, row_squares, take, transposed
from suora.numerics.sparse import Combination, ExactLU, SparseMatrix

TYPED_ROUNDING = 5e-15  # R and spreadsheets save 15 digits
LEAST_ROUNDING = 1e-15  # of a shifted column, integers included: less could not be told from the arithmetic's own
_SAMPLE_ROWS = 31
_FLOAT64 = np.dtype(np.float64)
_MINOR_SHARE = 1 / 3
_SAFE_EXPONENT = 120  # the fourth power of 2^120 is far from overflow, so weights and squares have room


@cache
def input_rounding(dtype: np.dtype[Any]) -> float:
    """The relative error that a value of this type may carry from being typed, computed or stored."""
    if dtype.kind != "f":
        return 0.0
    return TYPED_ROUNDING if dtype.itemsize >= 8 else float(np.finfo(dtype).eps) / 2


def is_whole(values: Real, rounding: float, xp: Any = np) -> Scalar:
    """Whether all values along the last axis are whole numbers that a type of this rounding holds exactly."""
    largest = 1 / float(rounding) if rounding > TYPED_ROUNDING else 2.0**53
    return xp.all((values == xp.floor(values)) & (xp.abs(values) <= largest), axis=-1)


@lru_cache(maxsize=64)
def filled(size: int, value: float) -> Floats:
    """A read-only vector of one value. Small fits would otherwise spend much of their time on making these."""
    vector = np.full(size, value)
    vector.setflags(write=False)
    return vector


@lru_cache(maxsize=64)
def sample_span(n_rows: int, size: int = _SAMPLE_ROWS) -> slice:
    """Evenly spaced rows. The step has no small factor, so that it does not keep time with a cycle of the rows."""
    step = n_rows // size
    while step > 2 and math.gcd(step, 2 * 3 * 5 * 7) > 1:
        step += 1
    return slice(0, n_rows, step if step > 2 else 1)


def shift_into(target: Real, values: NDArray[Any], centre: Any, divisor: int = 1) -> None:
    """Write `values / divisor - centre` into an array or a `Double`. Integers are shifted before they are rounded.

    `centre` is a number, or a column with one for each row of `values`.
    """
    exact = isinstance(target, Double)
    is_long = values.dtype.kind in "iu" and values.dtype.itemsize == 8
    if divisor != 1:
        shifted = Double.of_integers(values) - two_product(centre, float(divisor))
        target[...] = shifted / float(divisor) if exact else shifted.hi / divisor
    elif is_long and (exact or np.max(np.abs(centre), initial=0) > 2**52):
        shifted = Double.of_integers(values) - centre
        target[...] = shifted if exact else shifted.hi
    elif exact:
        # Knuth's two-sum, written in place.
        hi, lo = target.hi, target.lo
        lo[...] = values
        np.subtract(lo, centre, out=hi)
        from_centre = hi - lo
        lo -= hi - from_centre
        from_centre += centre
        lo -= from_centre
    elif values.dtype is _FLOAT64:
        np.subtract(values, centre, target)
    else:
        np.subtract(values, centre, target, dtype=np.float64)


class Shifts(NamedTuple):
    """An input x enters the basis as (x - centre) / unit, so that neither offset nor scale costs digits."""

    centres: Floats
    units: Floats  # powers of two
    rounding: Floats  # see `input_rounding`
    spreads: Floats | None = None  # between the quartiles; needed only while fitting
    is_scaled: bool = True  # false if every unit is known to be one

    @classmethod
    def of_sample(cls, sample: Floats, rounding: Floats, degree: int = 1) -> "Shifts":
        """From a few values of each input, which are sorted in place. `degree` is that of their highest product."""
        size, count = sample.shape
        if not count:
            return cls(np.zeros(size), np.ones(size), rounding)
        centres, spreads = median_and_spread(sample)
        limit, ranges = _SAFE_EXPONENT // degree, spreads.tolist()
        if 2.0**-limit < min(ranges) and max(ranges) < 2.0 ** (limit - 1):
            return cls(centres, filled(size, 1.0), rounding, spreads, False)
        exponents = np.frexp(np.where(sample[:, -1] > sample[:, 0], sample[:, -1] - sample[:, 0], centres))[1]
        exponents *= np.abs(exponents) > limit
        return cls(centres, np.ldexp(1.0, exponents), rounding, spreads, bool(exponents.any()))

    @property
    def offsets(self) -> Floats:
        """The centres in units."""
        return self.centres / self.units if self.is_scaled else self.centres

    @property
    def coarseness(self) -> float:
        """How many times coarser than typed decimals the coarsest input is."""
        return max(float(self.rounding.max()) / TYPED_ROUNDING, 1.0)

    def merged(self, other: "Shifts", share: float) -> "Shifts":
        """Shifts for the rows of both, when `other` has that share of the weight."""
        if share > 0.5:
            return other.merged(self, 1 - share)
        moves, spreads = share * (other.centres - self.centres), None
        if self.spreads is not None and other.spreads is not None:
            if share < _MINOR_SHARE:
                # The median of a few rows may be an outlier, which must not carry off the centre of all the others.
                moves = np.where(self.spreads > 0, np.clip(moves, -self.spreads, self.spreads), moves)
            spreads = np.maximum(self.spreads, other.spreads * (share >= _MINOR_SHARE)) + np.abs(moves)
        units, rounding = np.maximum(self.units, other.units), np.maximum(self.rounding, other.rounding)
        return Shifts(self.centres + moves, units, rounding, spreads, self.is_scaled or other.is_scaled)

    def in_terms_of(self, old: "Shifts") -> list[tuple[Fraction, Fraction]]:
        """For each input, the exact slope and offset that turn its `old` basis column into this one."""
        pairs = zip(old.units.tolist(), old.centres.tolist(), self.units.tolist(), self.centres.tolist(), strict=True)
        return [
            (Fraction(old_unit) / Fraction(unit), (Fraction(old_centre) - Fraction(centre)) / Fraction(unit))
            for old_unit, old_centre, unit, centre in pairs
        ]


NO_SHIFTS = Shifts(*np.empty((3, 0)))  # of a design that has learned nothing yet


def median_and_spread(sample: Floats) -> tuple[Floats, Floats]:
    """Along the last axis, which is sorted in place. The spread is the distance between the quartiles.

    A median is within a standard deviation of the mean, ignores outliers, and keeps integers exact.
    """
    sample.sort()
    count = sample.shape[-1]
    return sample[..., count // 2].copy(), sample[..., -1 - count // 4] - sample[..., count // 4]


class ChangeOfBasis(Batched):
    """The working columns in order: the terms, the responses and, in a model with no intercept, the constant.

    With B the basis, Z the working columns and X the written ones, each divided by its unit:
    Z = B `from_basis`', Z = X `from_written` and X = Z `to_written`. The last two are unit upper triangular.
    """

    n_terms: int
    responses: Sequence[int]  # each response's own column of the basis
    units: Floats  # powers of two that keep the moments of extreme values in range
    is_scaled = True  # false if every unit is known to be one
    from_basis: SparseMatrix | None = None  # None stands for the identity
    from_written: SparseMatrix
    to_written: SparseMatrix

    def __init__(
        self,
        n_terms: int,
        responses: Sequence[int],
        units: Floats,
        from_basis: SparseMatrix | None,
        from_written: SparseMatrix,
        to_written: SparseMatrix,
    ) -> None:
        self.n_terms, self.responses, self.units = n_terms, responses, units
        self.from_basis, self.from_written, self.to_written = from_basis, from_written, to_written

    @classmethod
    def of_columns(
        cls,
        terms: Sequence[Combination],
        responses: Sequence[Combination],
        units: Floats,
        norms: Floats,
        unused: Collection[int],
    ) -> "ChangeOfBasis":
        """From the written columns as combinations of the basis, whose columns have these `norms`.

        No working column is built from a term in `unused`, so those terms can be dropped afterwards.
        """
        written, batch = [*terms, *responses], norms.shape[1:]
        if not terms or terms[0] != {0: 1}:
            written.append({0: 1})
            units = np.append(units, 1.0)
        lu, size = ExactLU(typical_norms(norms).tolist()), len(written)
        for index, column in enumerate(written):
            lu.add(column, with_pivot=index < len(terms) and index not in unused)
        is_identity = size == len(norms) and all(column == {index: 1} for index, column in enumerate(lu.reduced))
        return cls(
            len(terms),
            [max(response) for response in responses],
            for_each_problem(units, norms),
            None if is_identity else SparseMatrix.of_rows(lu.reduced, len(norms), batch),
            SparseMatrix.of_rows(lu.from_original, size, batch).T,
            SparseMatrix.of_rows(lu.to_original, size, batch).T,
        )

    def take(self, problems: Problems) -> Any:
        parts = take((self.units, self.from_basis, self.from_written, self.to_written), problems)
        return ChangeOfBasis(self.n_terms, self.responses, *parts)

    @property
    def has_intercept(self) -> bool:
        return len(self.units) == self.n_terms + len(self.responses)

    @property
    def term_units(self) -> Floats:
        return self.units[: self.n_terms]

    def as_written(self, combinations: Real) -> Floats:
        """Combinations of the working columns as combinations of the written ones."""
        written: Floats = rounded(self.from_written @ combinations)
        return written

    def unit_variances(self, r_inverse: Real) -> Floats:
        """The squared length of each term's row of some combinations of the working columns, as they are written."""
        return row_squares(self.as_written(r_inverse)[: self.n_terms])

    def coefficients(self, column: int, direction: Real) -> Floats:
        """The coefficients of a response, from the combination of the working columns that is its residual."""
        scaled = 0.0 - self.as_written(direction[:, None])[: self.n_terms, 0]
        return cast(Floats, scaled * (self.units[column] / self.term_units))

    def in_basis(self, combinations: Real) -> Real:
        """Combinations of the working columns as combinations of the basis."""
        return combinations if self.from_basis is None else self.from_basis.T @ combinations

    def from_products(self, products: Real) -> Real:
        """Products with the basis, one row for each of its columns, as products with the working columns."""
        return products if self.from_basis is None else self.from_basis @ products

    def magnitudes(self, of_basis: Floats) -> Floats:
        """Bounds for the working columns, from bounds for the basis columns."""
        return of_basis if self.from_basis is None else abs(self.from_basis) @ of_basis

    def offset(self, column: int) -> Floats:
        """How much of each term's working column was taken out of a written column."""
        chosen = np.zeros((len(self.units), *self.to_written.values.shape[1:]))
        chosen[column] = 1.0
        return (self.to_written @ chosen)[: self.n_terms]

    def effects(self, r: Floats, column: int) -> Floats:
        """Q' times a written column, from R, which is Q' times the working ones."""
        p = self.n_terms
        effects: Floats = r[:p, column] + dot(self.offset(column), transposed(r[:p, :p]))
        return effects

    def of_terms(self, change: SparseMatrix, matrix: Floats) -> Floats:
        """The terms' corner of `change` times a matrix with one row for each term."""
        padded = np.zeros((len(self.units), *matrix.shape[1:]))
        padded[: self.n_terms] = matrix
        return (change @ padded)[: self.n_terms]


class ShiftedColumns(ChangeOfBasis):
    """The usual case: an intercept, then columns that are each `unit * (basis column + offset)`.

    The working columns are the basis itself, and the matrices are built only if they are asked for.
    """

    def __init__(self, shifts: Shifts, n_responses: int = 1) -> None:
        self._shifts, self._offsets, self.is_scaled = shifts, shifts.offsets, shifts.is_scaled
        size = len(shifts.centres) + 1
        self.n_terms, self.responses = size - n_responses, range(size - n_responses, size)
        is_plain = not shifts.is_scaled and shifts.units.ndim == 1
        self.units = filled(size, 1.0) if is_plain else np.concatenate((np.ones_like(shifts.units[:1]), shifts.units))

    def take(self, problems: Problems) -> Any:
        return ShiftedColumns(take(self._shifts, problems), len(self.responses))

    @cached_property
    def from_written(self) -> SparseMatrix:  # type: ignore[override]
        return _with_first_row(-self._offsets)

    @cached_property
    def to_written(self) -> SparseMatrix:  # type: ignore[override]
        return _with_first_row(self._offsets)

    def as_written(self, combinations: Real) -> Floats:
        if isinstance(combinations, Double):
            return super().as_written(combinations)
        written: Floats = combinations.copy()
        written[0] -= dot(self._offsets, combinations[1:])
        return written

    def unit_variances(self, r_inverse: Real) -> Floats:
        if isinstance(r_inverse, Double):
            return super().unit_variances(r_inverse)
        squares, first = row_squares(r_inverse[: self.n_terms]), r_inverse[0] - dot(self._offsets, r_inverse[1:])
        squares[0] = dot(first, first)
        return squares

    def effects(self, r: Floats, column: int) -> Floats:
        effects = r[: self.n_terms, column].copy()
        effects[0] += r[0, 0] * self._offsets[column - 1]
        return effects


def _with_first_row(entries: Floats) -> SparseMatrix:
    """The identity, with these entries to the right of its first one."""
    places = np.arange(size := len(entries) + 1)
    values = np.concatenate((np.ones((size, *entries.shape[1:])), entries))
    return SparseMatrix(
        (size, size), np.append(places, 0 * places[1:]), np.append(places, places[1:]), Double.of(values)
    )


def typical_norms(norms: Floats) -> Floats:
    """One norm for each column, by which a whole batch chooses its pivots."""
    return norms if norms.ndim == 1 else np.nan_to_num(norms, posinf=0.0).mean(axis=1)


class Basis(Batched):
    """What the solver knows of a design. By default, the basis is the constant and then each shifted input."""

    shifts: Shifts

    @abstractmethod
    def change_of_basis(self, norms: Floats, unused: Collection[int] = ()) -> ChangeOfBasis:
        """The working columns, given the norms of the basis columns; none is built from an `unused` term."""

    def take(self, problems: Problems) -> Self:
        raise NotImplementedError("This basis describes one problem.")

    def merged(
        self, other: Self, share: float, grams: tuple[Floats, Floats]
    ) -> tuple[Self, SparseMatrix, SparseMatrix]:
        """A basis for the rows of both, when `other` has that share of the weight, and it in terms of each."""
        raise NotImplementedError("This basis describes all the rows.")

    def rounding(self, sizes: Floats, relative: Floats) -> Floats:
        """How far `relative` errors of the inputs can move each column, given the columns' norms."""
        moved = np.zeros(sizes.shape)
        moved[1:] = (abs(self.shifts.offsets) * sizes[0] + sizes[1:]) * relative
        return moved

    def row_rounding(self, weights: Floats, relative: Floats) -> Floats:
        """The transpose of `rounding`: for the sizes of a combination's weights, weights on the sizes of a row."""
        carried = weights[1:] * relative
        return np.concatenate((dot(carried, np.abs(self.shifts.offsets))[None], carried))

    def sensitivity(self, combination: Floats, gram: Floats, norms: Floats, relative: Floats) -> Scalar:
        """How far `relative` errors of the inputs can move a combination of the columns, as a length."""
        return dot(np.abs(combination), self.rounding(norms, relative))


class Submodel(Basis):
    """Another model of the same moments and rows. `change` gives its working columns, as `change_of_basis` does."""

    def __init__(self, basis: Basis, change: Callable[[Floats, Collection[int]], ChangeOfBasis]) -> None:
        self._basis, self._change, self.shifts = basis, change, basis.shifts

    @classmethod
    def of_columns(cls, basis: Basis, columns: Real, response: int, like: ChangeOfBasis | None = None) -> "Submodel":
        """The working columns are the rows of `columns`. They stand for those of `like`, or else for themselves.

        `response` is the response's own column of the basis.
        """
        size = columns.shape[0]
        if like is None:
            identity = SparseMatrix.of_dense(np.eye(size))
            like = ChangeOfBasis(size - 1, (), np.ones(size), None, identity, identity)
        from_basis = SparseMatrix.of_dense(columns)
        change = ChangeOfBasis(like.n_terms, [response], like.units, from_basis, like.from_written, like.to_written)
        return cls(basis, lambda norms, unused: change)

    def change_of_basis(self, norms: Floats, unused: Collection[int] = ()) -> ChangeOfBasis:
        return self._change(norms, unused)

    def rounding(self, sizes: Floats, relative: Floats) -> Floats:
        return self._basis.rounding(sizes, relative)

    def row_rounding(self, weights: Floats, relative: Floats) -> Floats:
        return self._basis.row_rounding(weights, relative)

    def sensitivity(self, combination: Floats, gram: Floats, norms: Floats, relative: Floats) -> Scalar:
        return self._basis.sensitivity(combination, gram, norms, relative)
