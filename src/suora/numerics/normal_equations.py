"""The normal equations of the working columns, factored: their rank, whether the fit is exact, and error bounds.

Each of these is decided here and nowhere else, for one problem or for a batch.

A column is *determined* if the earlier terms leave no more of it than the rounding of the inputs explains: a term is
then aliased, and a response is fitted exactly. The norm of the remainder is the first test. It can only raise a
suspicion, as one large row would excuse all the others and many quiet rows would drown one that differs, so the
verdict is left to the rows. Only where they cannot be read again does the norm decide.
"""

import math
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from suora.errors import SuoraError
from suora.numerics.basis import LEAST_ROUNDING, ChangeOfBasis
from suora.numerics.cholesky import cholesky
from suora.numerics.double_double import (
    DOUBLE_ROUNDOFF,
    ROUNDOFF,
    TINY,
    Floats,
    Indices,
    Mask,
    Real,
    Scalar,
    each,
    rounded,
)
from suora.numerics.linalg import (
    Batched,
    Problems,
    dot,
    for_each_problem,
    holds_anywhere,
    hypotenuse,
    in_any_problem,
    larger,
    least,
    matmul,
    spectral_norm,
    take,
    total,
    transposed,
)
from suora.numerics.moments import Moments
from suora.numerics.solution import Method, Relation, Solution, significant_weights, unit_errors_before
from suora.numerics.threads import serial_blas

WANTED_DIGITS = 10
_LEAST_ERROR = 1e-15  # results are float64, and a few operations follow the solve
_BINARY_ROUNDING, _SHORT_SUM = 4 * ROUNDOFF, 16  # what computing a response in float64, from this many terms, leaves
_MOST_FLOOR = 1e-12  # of a response's spread: the arithmetic's own limits never excuse more than this
_FAINT_NOISE = 1e-7  # of the response's spread
_FAINT_TERM = 1e-4  # a term's share of the response, below which it may be an artefact of rounding
_UNNOTICED = 8.0  # tolerances of an exact fit: a term that adds less to the response can be dropped from it
_USUAL_DOMINANCE = 8.0
_GAIN_OF_EXACT = 2.0**-12  # one split gains 2^-20 on typical rows; the margin is for cells of small values
_FROBENIUS_UP_TO = 8  # terms; below this the Frobenius norm is as good a bound as any
_SLOPPIEST_ROW = 1e-9  # of a new row's values: by this much it may break the relation of an aliased term
_POWER_STEPS, _POWER_MARGIN = 3, 1.3


class Target(NamedTuple):
    """The relative errors to accept."""

    coefficients: float  # of each one's own size or its standard error, whichever is larger
    of_own_size: float  # of each one's own size, however far below its standard error
    inverse: float  # of the inverse of the moments, which the standard errors rest on
    sse: float


STANDARD = Target(10.0**-WANTED_DIGITS, 1.0, 1e-7, 1e-7)


class ErrorBounds(NamedTuple):
    """For one response. The first three are relative, as in `Target`."""

    coefficients: Scalar
    of_own_size: Scalar
    sse: Scalar
    fitted: Scalar  # the length of the error of the fitted values
    zeros: Mask | None  # in an exact fit, the coefficients that are rounding alone


class Verdicts(NamedTuple):
    """What is settled about the working columns before they are factored."""

    held: Mask | None = None  # terms that are left out of the model
    independent: Mask | None = None  # columns that are known not to be determined
    determined: Mask | None = None
    input_rounding: Floats | None = None  # where it is less than that of the inputs' types


NO_VERDICTS = Verdicts()


def digits_of(error: Scalar) -> Scalar:
    """A relative error as correct digits, rounded down to a tenth."""
    if isinstance(error, np.ndarray):
        return np.floor(-10 * np.log10(np.clip(np.nan_to_num(error, nan=1.0), _LEAST_ERROR, 1.0))) / 10 + 0.0
    return math.floor(-10 * math.log10(max(error, _LEAST_ERROR))) / 10 if error < 1 else 0.0


class NormalEquations(Batched):
    """Vectors have one entry for each working column. Work on them with NumPy's floating-point warnings off."""

    # These three are None while every column passes the rank test by a wide margin.
    is_determined: Mask | None = None
    is_suspect: Mask | None = None  # the norm says that it may be determined, and the rows have not been asked
    tolerances: Floats | None = None

    is_misbuilt: Scalar = False  # whether a working column in use is built from an aliased term
    roundoff: Floats | None = None  # once remainders have been recomputed from the rows, that arithmetic's own error

    def __init__(self, moments: Moments, verdicts: Verdicts = NO_VERDICTS, is_final: bool = False) -> None:
        """If `is_final`, neither the rows nor more precision can be had."""
        self.moments, self.verdicts, self.is_final = moments, verdicts, is_final
        basis, held = moments.basis, verdicts.held
        self.input_rounding = basis.shifts.rounding if verdicts.input_rounding is None else verdicts.input_rounding
        self.basis_norms = moments.norms
        rounding = basis.rounding(self.basis_norms, self.input_rounding)
        rounding += LEAST_ROUNDING * self.basis_norms
        unused = set() if held is None else _in_every_problem(held)
        while True:
            self._factor(basis.change_of_basis(self.basis_norms, unused), rounding)
            if self.cholesky.is_clear or not self._revise(unused):
                break
        p, factor = self.change.n_terms, self.cholesky
        self.written_residuals = self.change.as_written(factor.directions[:, p:])
        # The standard error of each written term, were the residual variance one; and the error of the inverse.
        if factor.is_clear:
            self.rank: Scalar = p
            self.unit_errors = np.sqrt(self.change.unit_variances(factor.directions[:, :p]))
            self.inverse_error: Scalar = total(factor.noise_squares[:p])
        else:
            kept = factor.kept[:p]
            self.rank = kept.sum(axis=0) if kept.ndim > 1 else int(kept.sum())
            r_inverse = each(lambda part: part[:, :p] * kept, factor.directions)
            # A held term has an error only if a constraint makes it follow from kept ones.
            variances = self.change.unit_variances(r_inverse)
            self.unit_errors = np.where(
                kept if held is None else kept | (held[:p] & (variances > 0)), np.sqrt(variances), np.nan
            )
            self.inverse_error = np.add.reduce(factor.noise_squares[:p], where=kept)
        self._can_sharpen = p > _FROBENIUS_UP_TO and self.unit_errors.ndim == 1
        self._bound_errors()

    def take(self, problems: Problems) -> Self:
        taken = copy(self)
        vars(taken).update(take(vars(self), problems))
        return taken

    def _factor(self, change: ChangeOfBasis, rounding: Floats) -> None:
        self.change, moments = change, self.moments
        self.response_columns = range(change.n_terms, change.n_terms + len(change.responses))
        self.gram, self.noise, self.norms, self.rounding = moments.gram, moments.noise, self.basis_norms, rounding
        if change.from_basis is not None:
            self.gram, self.noise = moments.transformed(change.from_basis)
            self.norms, self.rounding = change.magnitudes(self.basis_norms), change.magnitudes(rounding)
        held, independent = self.verdicts.held, self.verdicts.independent
        self.cholesky = cholesky(self.gram, change.n_terms, self.noise, self.rounding, held, independent)
        self.is_determined = self.is_suspect = self.tolerances = None

    def _revise(self, unused: set[int]) -> bool:
        """Judge the columns that were passed over, and say whether that calls for another factorisation."""
        factor, p = self.cholesky, self.change.n_terms
        self.is_pivotable = self._is_open() & (factor.squares > 4 * factor.noise_squares)
        self.is_pivotable[p:] = False
        self.judge()
        if self.spare(self.is_pivotable):
            return True
        if factor.kept[:p].all():
            return False
        mixing = self.change.from_written
        is_mixed = mixing.rows != mixing.columns
        ancestors, descendants = mixing.rows[is_mixed], mixing.columns[is_mixed]
        is_used = factor.kept[descendants] | for_each_problem(descendants >= p, factor.kept)
        self.is_misbuilt = (~factor.kept[ancestors] & is_used).any(axis=0)
        aliased = _in_every_problem(~factor.kept[:p]) - unused
        unused |= aliased
        return not aliased.isdisjoint(ancestors.tolist())

    def _is_open(self) -> Mask:
        """The columns that were passed over for what is left of them."""
        held = self.verdicts.held
        return ~self.cholesky.kept if held is None else ~(self.cholesky.kept | held)

    def judge(self) -> None:
        """The test of the norms. It is cheap for columns that stand out from a quick, generous tolerance."""
        factor, verdicts, is_open = self.cholesky, self.verdicts, self._is_open()
        shortest = np.sqrt(np.maximum(factor.squares - factor.noise_squares, 0.0))
        if self.roundoff is not None:
            shortest -= self.roundoff
        self.tolerances = tolerances = dot(self.rounding, abs(rounded(factor.directions)))
        for column in np.flatnonzero(in_any_problem(is_open & (shortest <= tolerances))).tolist():
            tolerances[column] = self._tolerance(column)
        is_within = is_open & (shortest <= tolerances)
        if verdicts.independent is not None:
            is_within &= ~verdicts.independent
        # Nothing at all is left of a column of zeros.
        self.is_determined = is_determined = is_within & (factor.noise_squares == 0) & (factor.squares == 0)
        if verdicts.determined is not None:
            is_determined |= is_within & verdicts.determined
        if self.is_final:
            is_determined |= is_within
            for column in self.response_columns:
                # A remainder that is lost in the noise is none only if that noise is faint in every row.
                noise = factor.noise_squares[column] ** 0.5
                is_faint = (noise <= _FAINT_NOISE * self.norms[column]) & (self._dominance(column) == 1)
                is_determined[column] &= is_faint | (self.remainder(column) + noise <= tolerances[column])
        self.is_suspect = is_within & ~is_determined & (not self.is_final)

    def spare(self, terms: Mask) -> bool:
        """Mark as independent the first of some terms that nothing shows to be determined, if there is one.

        Only the first is sure, as the later ones were judged without it.
        """
        assert self.is_determined is not None
        assert self.is_suspect is not None
        known, terms = self.verdicts.independent, terms & ~(self.is_determined | self.is_suspect)
        terms = terms if known is None else terms & ~known
        if not terms.any():
            return False
        first = terms & (np.cumsum(terms, axis=0) == 1)
        self.verdicts = self.verdicts._replace(independent=first if known is None else first | known)
        return True

    def written(self) -> Floats:
        """The directions as combinations of the written columns. `written_residuals` has those past the terms."""
        return self.change.as_written(self.cholesky.directions)

    def remainder(self, column: int) -> Scalar:
        """The length of what is left of a column that was passed over."""
        return larger(self.cholesky.squares[column], 0.0) ** 0.5

    def _relative_rounding(self, column: int) -> Floats:
        """An exact fit takes the standard errors away, so it is claimed only within float64's own rounding."""
        if column not in self.response_columns:
            return self.input_rounding
        return np.minimum(self.input_rounding, _BINARY_ROUNDING * math.sqrt(max(self.change.n_terms / _SHORT_SUM, 1)))

    def _tolerance(self, column: int) -> Scalar:
        """The length of what rounding could leave of a column."""
        moments, direction = self.moments, rounded(self.cholesky.directions)[:, column]
        floor = LEAST_ROUNDING * dot(np.abs(direction), self.norms)
        if column in self.response_columns:
            floor = np.minimum(floor, _MOST_FLOOR * self.norms[column])
        combination, relative = self.change.in_basis(direction), self._relative_rounding(column)
        tolerance = floor + moments.basis.sensitivity(combination, rounded(moments.gram), self.basis_norms, relative)
        return tolerance / self._dominance(column) if self.is_final else tolerance

    def _dominance(self, column: int) -> Scalar:
        """By what factor a few heavy rows inflate the norms, or a few large ones a response's; usually one."""
        shifts, norms, typical_weight = self.moments.basis.shifts, self.basis_norms, self.moments.typical_weight
        actual, typical = norms[0], np.where(typical_weight, typical_weight**0.5, norms[0])
        if column in self.response_columns and shifts.spreads is not None:
            response = column - self.change.n_terms
            index = response - len(self.change.responses)
            centre, spread = abs(shifts.offsets[index]), shifts.spreads[index] / shifts.units[index]
            actual, typical = centre * actual + norms[self.change.responses[response]], (centre + spread) * typical
        return np.maximum(actual / np.where(typical > 0, typical, np.inf) / _USUAL_DOMINANCE, 1.0)

    def open_columns(self) -> Indices:
        """The columns whose remainders the rows can tell more of."""
        return np.flatnonzero(in_any_problem(self._is_open()))

    def remainder_maps(self, columns: Indices) -> Real:
        """For each of some columns, the weights on the basis that give what is left of it in a row."""
        return transposed(self.change.in_basis(self.cholesky.directions[:, columns]))

    def row_tolerances(self, columns: Indices) -> Floats:
        """For each of some columns, the weights on the sizes of a row's values that give the row's own tolerance."""
        change, basis, directions = self.change, self.moments.basis, rounded(self.cholesky.directions)[:, columns]
        sizes, floors = np.abs(change.in_basis(directions)), LEAST_ROUNDING * np.abs(directions)
        floors = floors if change.from_basis is None else abs(change.from_basis).T @ floors
        inputs = [
            basis.row_rounding(sizes[:, place], self._relative_rounding(column))
            for place, column in enumerate(columns.tolist())
        ]
        maps: Floats = np.array(inputs) + transposed(floors)
        return maps

    def regress(self, with_basis: Real, columns: Indices) -> tuple[Floats, Floats]:
        """From their products with the basis, the effects and coefficients of vectors on the terms before `columns`."""
        kept, directions = self.cholesky.kept, rounded(self.cholesky.directions)
        is_earlier = for_each_problem(np.arange(len(kept))[:, None] < columns, kept) & kept[:, None] & ~kept[columns]
        effects = matmul(transposed(directions), rounded(self.change.from_products(transposed(with_basis))))
        effects = np.where(is_earlier, effects, 0.0)
        return effects, matmul(directions, effects)

    def refine(self, columns: Indices, with_basis: Real, squares: Floats, splits: int) -> None:
        """A step of iterative refinement, from the `residual_sums` of the `remainder_maps` of some columns.

        It sharpens the coefficients and finds a tiny remainder, but does nothing for the standard errors.
        """
        factor, (effects, corrections) = self.cholesky, self.regress(with_basis, columns)
        is_open, explained = ~factor.kept[columns], np.sum(effects * effects, axis=0)
        parts = np.abs(rounded(factor.directions)[:, columns]) * self.norms[:, None]
        roundoff = 2 * ROUNDOFF * dot(self.norms, np.abs(corrections))
        if self.moments.splits:
            roundoff += 4 * DOUBLE_ROUNDOFF * parts.sum(axis=0) + ROUNDOFF * np.sqrt(squares)
        else:
            # The roundings of a row's products and partial sums are independent, so in a long row they mostly cancel.
            added = total(parts)
            roundoff += ROUNDOFF * np.minimum(2 * added, 4 * np.linalg.norm(parts, axis=0) + added / 4)
        gain = _GAIN_OF_EXACT if splits > self.moments.splits and not self.moments.splits else 1.0
        noise_squares = (gain * self.relative_noise()) ** 2 * squares + LEAST_ROUNDING * explained
        noise_squares += dot(self.noise**2, corrections**2)
        if self.moments.bias is not None:
            noise_squares += dot(
                self.change.magnitudes(self.moments.bias) ** 2, rounded(factor.directions)[:, columns] ** 2
            )

        factor.directions[:, columns] = factor.directions[:, columns] - corrections
        factor.r[:, columns] = factor.r[:, columns] + effects
        factor.squares[columns] = np.where(is_open, squares - explained, factor.squares[columns])
        factor.noise_squares[columns] = np.where(is_open, noise_squares, factor.noise_squares[columns])
        self.roundoff = np.zeros(self.norms.shape)
        self.roundoff[columns] = roundoff
        self.written_residuals = self.change.as_written(factor.directions[:, self.change.n_terms :])
        self.judge()
        self._bound_errors()

    def relative_noise(self) -> Scalar:
        return np.max(self.noise / np.where(self.norms > 0, self.norms, np.inf), axis=0)

    def lower_rounding(self, is_inexact: Mask) -> bool:
        """Take the rounding from the inputs that are whole numbers, and say whether there were any."""
        if is_lower := bool((self.input_rounding * ~is_inexact).any()):
            self.input_rounding = self.input_rounding * is_inexact
            self.verdicts = self.verdicts._replace(input_rounding=self.input_rounding)
        return is_lower

    def accept(self, columns: Indices, is_within: Mask, is_trusted: Scalar) -> None:
        """The rows' verdict on the suspects among some columns, in the problems whose factor can be trusted."""
        assert self.is_determined is not None
        assert self.is_suspect is not None
        self.is_determined[columns] |= self.is_suspect[columns] & is_within & is_trusted
        self.is_suspect[columns] &= np.logical_not(is_trusted)
        self.verdicts = self.verdicts._replace(determined=self.is_determined.copy())
        self._bound_errors()

    def is_exact_fit(self, column: int) -> Scalar:
        is_saturated = self.moments.counts.n_free <= self.rank
        return is_saturated if self.is_determined is None else is_saturated | self.is_determined[column]

    def _bound_errors(self) -> None:
        self.errors = tuple([self._errors_of(column) for column in self.response_columns])

    def _errors_of(self, column: int) -> ErrorBounds:
        """First-order bounds for the regression of one response.

        A change E in the moments moves the coefficients by G^-1 E c, with c the response's direction. That is at most
        a coefficient's unit error times |R^-1 noise| times |c noise|.
        """
        p, factor, unit_errors = self.change.n_terms, self.cholesky, self.unit_errors
        noise, residual, roundoff = factor.noise_squares[column] ** 0.5, self.remainder(column), 0.0
        fitted = self.inverse_error**0.5 * noise
        if self.roundoff is not None:
            roundoff = self.roundoff[column]
            fitted = fitted + roundoff
        bound = fitted  # on each coefficient's error, over its unit error
        if self.roundoff is not None and not self.moments.splits:
            # The first term has room for what cancels on the way to the written terms, but not once it is refined.
            cancelled = (abs(self.change.from_written) @ np.abs(factor.directions[:, column]))[:p]
            bound = bound + 4 * ROUNDOFF * np.fmax.reduce(cancelled / unit_errors, initial=0.0)
        sizes, zeros = abs(self.written_residuals[:p, column - p]), None
        ratios = sizes / unit_errors
        sse = (noise / (residual + TINY)) ** 2
        if self.roundoff is not None:
            sse = sse + 2 * roundoff / (residual + TINY)
        if holds_anywhere(is_exact_fit := self.is_exact_fit(column)):
            zeros = is_exact_fit & self._is_rounding_alone(column, sizes, bound)
            ratios[zeros] = np.inf
            sse = np.where(is_exact_fit, 0.0, sse)[()]
        # An error as large as the value leaves no digit, and a larger one is no worse.
        size = larger(least(ratios), bound + TINY)
        sigma = (residual - noise - roundoff) / larger(self.moments.counts.n_free - self.rank, 1) ** 0.5
        return ErrorBounds(bound / larger(size, sigma), bound / size, sse, fitted, zeros)

    def _is_rounding_alone(self, column: int, sizes: Floats, bound: Scalar) -> Mask:
        """The coefficients that are zero within the rounding of the data, and can be set to zero unnoticed."""
        tolerance, norms = self._tolerance(column), abs(self.change.to_written).T @ self.norms
        is_unnoticed = sizes * norms[: len(sizes)] <= np.minimum(_UNNOTICED * tolerance, _FAINT_TERM * norms[column])
        is_zero: Mask = is_unnoticed & (sizes <= (tolerance - bound) * self.unit_errors)
        return is_zero

    def shortfall(self, target: Target) -> Scalar:
        """By what factor the errors exceed the target; infinite while a verdict that matters is open."""
        worst = self.inverse_error / target.inverse
        for errors in self.errors:
            worst = larger(
                worst, larger(errors.coefficients / target.coefficients, errors.of_own_size / target.of_own_size)
            )
            if target.sse < math.inf:
                worst = larger(worst, (errors.sse + self.inverse_error) / target.sse)
        if self._can_sharpen and worst > 1:
            self.sharpen()
            return self.shortfall(target)
        if self.is_suspect is None:
            return worst
        is_open = self.is_suspect.copy()
        is_open[self.response_columns] &= target.sse < math.inf
        is_open = is_open.any(axis=0) | self.is_unresolved().any(axis=0) | self.is_misbuilt
        return np.where(is_open | np.isnan(worst), np.inf, worst)[()]

    def is_unresolved(self) -> Mask:
        """The terms that are lost in the noise, although nothing shows that they are aliased."""
        assert self.is_determined is not None
        return (self._is_open() & ~self.is_determined)[: self.change.n_terms]

    def sharpen(self) -> None:
        """Bound the error of the inverse by the 2-norm, which takes longer than the Frobenius norm."""
        if self._can_sharpen:
            p, factor, self._can_sharpen = self.change.n_terms, self.cholesky, False
            scaled = rounded(factor.directions)[:p, :p] * self.noise[:p, None]
            with serial_blas():
                norm = spectral_norm(scaled if factor.is_clear else scaled * factor.kept[:p], _POWER_STEPS)
            self.inverse_error = min(self.inverse_error, (_POWER_MARGIN * norm) ** 2)
            self._bound_errors()

    def estimates(self, response: int = 0) -> tuple[Floats, Floats, Scalar]:
        """The coefficients of the written terms, their unit errors, and the length of the residuals."""
        change, p = self.change, self.change.n_terms
        coef, unit_errors = 0.0 - self.written_residuals[:p, response], self.unit_errors
        residual = self.remainder(p + response)
        if (zeros := self.errors[response].zeros) is not None:
            coef[zeros] = 0.0
        if zeros is not None or not self.cholesky.is_clear:
            # A remainder that is lost in the noise is given its size, so that it does not pass for an exact fit.
            lost = self.cholesky.noise_squares[p + response] ** 0.5 / 4
            residual = np.where(self.is_exact_fit(p + response), 0.0, np.where(residual > 0, residual, lost))[()]
            coef[self._is_open()[:p]] = np.nan
        if change.is_scaled:
            unit = change.units[p + response]
            return coef * unit / change.term_units, unit_errors / change.term_units, residual * unit
        return coef, unit_errors, residual

    def solution(self, response: int = 0) -> Solution:
        change, p, factor, errors = self.change, self.change.n_terms, self.cholesky, self.errors[response]
        column, kept, unit = p + response, factor.kept[:p], change.units[p + response]
        r, directions = rounded(factor.r), rounded(factor.directions)
        coef, unit_errors, residual = self.estimates(response)
        if change.is_scaled and coef.ndim == 1 and np.isinf(coef).any():
            raise SuoraError("A coefficient is past the range of float64. Give the columns less extreme units.")
        effects, last = change.effects(r, column), len(r) - 1
        spans_constant: Scalar = True
        if change.has_intercept:
            constant, outside, model = r[:p, 0], 0.0, dot(effects[1:], effects[1:]) ** 0.5
        else:
            spans_constant = self.is_determined is not None and self.is_determined[last]
            constant, outside = change.effects(r, last), self.remainder(last)
            model = np.where(spans_constant, self._centred_length(response), dot(effects, effects) ** 0.5)[()]
        relations: tuple[Relation, ...] = ()
        if errors.zeros is not None:
            # What the terms explain of a response that varies by rounding alone is no figure.
            own = self.moments.basis.rounding(self.basis_norms, self._relative_rounding(column))
            is_constant = (residual == 0) & (model * self._dominance(column) <= own[change.responses[response]])
            model = np.where(is_constant, 0.0, model)[()]
        if not factor.is_clear and coef.ndim == 1:
            relations = self.relations()
        model = model * unit
        return Solution(
            change=change,
            response=column,
            counts=self.moments.counts,
            method=Method.EXTENDED_CHOLESKY if self.moments.splits else Method.CHOLESKY,
            coef=coef,
            working_coef=-directions[:p, column],
            digits=digits_of(errors.coefficients),
            rank=self.rank,
            kept=kept,
            residual_length=residual,
            model_length=model,
            total_length=hypotenuse(residual, model),
            spans_constant=spans_constant,
            unit_errors=unit_errors,
            r=r[:p, :p],
            r_inverse=directions[:p, :p] if factor.is_clear else directions[:p, :p] * kept,
            effects=effects * unit if change.is_scaled else effects,
            constant=constant,
            outside_constant=outside,
            relations=relations,
            inverse_error=self.inverse_error,
            fitted_error=errors.fitted * unit,
            sse_error=errors.sse + self.inverse_error,
        )

    def _centred_length(self, response: int) -> Scalar:
        """Of the fitted values about the mean of the response."""
        gram, own = self.moments.gram, self.change.responses[response]
        squares = rounded(gram[own, own] - gram[0, own] * gram[0, own] / gram[0, 0])
        return larger(squares - self.remainder(self.change.n_terms + response) ** 2, 0.0) ** 0.5

    def relations(self) -> tuple[Relation, ...]:
        """How each aliased term of a single problem follows from the terms before it."""
        p, factor = self.change.n_terms, self.cholesky
        if self.tolerances is None or not (terms := np.flatnonzero(self._is_open()[:p]).tolist()):
            return ()
        directions, is_unresolved = rounded(factor.directions)[:, terms], self.is_unresolved()
        written = self.written()
        unit_errors = unit_errors_before(written[:p, :p] * factor.kept[:p], terms)
        relations = []
        for place, (term, in_basis) in enumerate(zip(terms, self.change.in_basis(directions).T, strict=True)):
            tolerance, size = float(self.tolerances[term]), float(np.abs(directions[:, place]) @ self.norms)
            doubt = tolerance + math.sqrt(self.inverse_error * factor.noise_squares[term])
            doubt += 0.0 if self.roundoff is None else self.roundoff[term]
            used = np.flatnonzero(in_basis)
            relations.append(
                Relation(
                    term,
                    significant_weights(written[:, term], term, unit_errors[:, place] * doubt, self.change.units),
                    dict(zip(used.tolist(), in_basis[used].tolist(), strict=True)),
                    float(2 * self.remainder(term) + 4 * tolerance / self.basis_norms[0]),
                    _SLOPPIEST_ROW + (min(4 * tolerance / size, 1e-3) if size else 0.0),
                    not is_unresolved[term],
                )
            )
        return tuple(relations)


def _in_every_problem(mask: Mask) -> set[int]:
    return set(np.flatnonzero(~in_any_problem(~mask)).tolist())
