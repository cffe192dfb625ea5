"""What a solve leaves behind: small, frozen, and enough for every statistic."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from suora.numerics.basis import Basis, ChangeOfBasis
from suora.numerics.double_double import ROUNDOFF, Floats, Mask, Scalar
from suora.numerics.linalg import Batched, Problems, largest_singular_value, remaining_length, row_squares, take
from suora.numerics.moments import RowCounts

_NEARLY = 3e-3  # of a term's own spread: about what typing two or three digits leaves
_MOST_NEAR_RELATIONS = 3
_SIGNIFICANT = 4.0  # standard errors


class Method(StrEnum):
    """How the coefficients were found."""

    CHOLESKY = "cholesky"
    EXTENDED_CHOLESKY = "extended-cholesky"
    RIDGE = "ridge"
    POSITIVE = "positive"
    POSITIVE_RIDGE = "positive-ridge"
    LASSO = "lasso"
    ELASTIC_NET = "elastic-net"
    CONSTRAINED = "constrained"  # by equations, which R and `effects` then describe in place of the terms
    MINIMUM_NORM = "minimum-norm"
    ITERATIVE = "iterative"
    CLOSED_FORM = "closed-form"
    NORMAL = "normal"
    QR = "qr"
    SVD = "svd"
    TWO_STAGE = "two-stage"
    NONE = "none"  # the rows determine nothing


class Relation(NamedTuple):
    """Term `term` is the sum of `weights` times earlier terms.

    A row obeys it if `in_basis` times the row is within `absolute` plus `relative` of the sizes added.
    """

    term: int
    weights: Mapping[int, float]
    in_basis: Mapping[int, float]
    absolute: float
    relative: float
    is_exact: bool = True  # false if the rows depart from it, but by too little for any precision to estimate the term


class Covariance(NamedTuple):
    """The covariance of a solution's `effects` is `root @ root.T`, or sigma² times the identity if `root` is None."""

    label: str = "classical"
    root: Floats | None = None
    df_test: Scalar | None = None  # of t and F, where it is not the residual degrees of freedom
    std_error: Floats | None = None  # beside a root, which may have lost their digits; NaN where it cannot estimate one
    allows_correlation: bool = False  # between rows
    is_doubtful: Scalar = False  # whether it leaves a standard error undefined, or short of its digits
    unseen: Floats | None = None  # the projection on the directions of `effects` that single clusters determine


CLASSICAL = Covariance()
CHOSEN = Covariance("none, as the terms were chosen from the data")


@dataclass(eq=False)
class Solution(Batched):
    """The regression of one response, in one problem or a batch.

    Sums of squares are kept as lengths, which do not overflow.
    Q, the weighted working columns times `r_inverse`, is orthonormal but for zero columns at aliased terms.
    `r` and `r_inverse` are None where a solver has no factor, and so no standard errors.
    """

    change: ChangeOfBasis
    response: int  # its place among the working columns
    counts: RowCounts
    method: Method
    coef: Floats  # of the written terms; NaN where aliased
    working_coef: Floats  # of the working response on the working columns
    digits: Scalar
    rank: Scalar
    kept: Mask
    residual_length: Scalar
    model_length: Scalar  # about the mean if the terms span the constant, else about zero
    total_length: Scalar
    spans_constant: Scalar
    unit_errors: Floats  # the classical standard errors over sigma; NaN where there is none
    r: Floats | None  # Q' times the working columns
    r_inverse: Floats | None
    effects: Floats  # Q' times the response
    constant: Floats | None  # Q' times the constant
    outside_constant: Scalar = 0.0  # the length that the terms leave of the constant
    relations: tuple[Relation, ...] = ()
    # Bounds on the relative errors of the inverse and of the SSE, and on the length of that of the fitted values.
    inverse_error: Scalar = 0.0
    sse_error: Scalar = 0.0
    fitted_error: Scalar = 0.0
    covariance: Covariance = CLASSICAL
    is_unique: bool = True  # false if an iteration found other slopes that fit as well
    spectrum: Floats | None = None  # in place of R, a small matrix with the singular values of the centred predictors
    effective_df: Scalar | None = None  # of the residuals under a ridge; NaN where it is not known
    absorbed_length: float = 0.0  # of what fixed effects alone explain, which the other lengths leave out
    binding: tuple[int, ...] = ()  # the places of the linear constraints that hold as equations

    def __reduce__(self) -> tuple[Any, ...]:
        return Solution, tuple(vars(self)[each.name] for each in fields(self))

    def take(self, problems: Problems) -> "Solution":
        return Solution(*take(self.__reduce__()[1], problems))

    @classmethod
    def without_factor(
        cls,
        change: ChangeOfBasis,
        column: int,
        counts: RowCounts,
        method: Method,
        direction: Floats,
        rank: Scalar,
        lengths: tuple[Scalar, Scalar],
        digits: Scalar,
    ) -> "Solution":
        """From the combination of the working columns that is the residual, and the residual and total `lengths`."""
        coef = change.coefficients(column, direction)
        return cls(
            change=change,
            response=column,
            counts=counts,
            method=method,
            coef=coef,
            working_coef=-direction[: len(coef)],
            digits=digits,
            rank=rank,
            kept=np.ones(coef.shape, dtype=bool),
            residual_length=lengths[0],
            model_length=remaining_length(lengths[1], lengths[0]),
            total_length=lengths[1],
            spans_constant=change.has_intercept,
            unit_errors=np.full(coef.shape, np.nan),
            r=None,
            r_inverse=None,
            effects=np.zeros(coef.shape),
            constant=None,
        )

    @classmethod
    def undetermined(cls, basis: Basis, size: int, counts: RowCounts) -> "Solution":
        """For rows that determine nothing, in a basis of `size` columns: every figure is NaN."""
        change = basis.change_of_basis(np.ones((size, *np.shape(counts.n))))
        p, blank = change.n_terms, np.nan * counts.n
        direction, rank = np.full((len(change.units), *np.shape(blank)), np.nan), np.minimum(counts.n, p)
        solution = cls.without_factor(change, p, counts, Method.NONE, direction, rank, (blank, blank), 0.0 * counts.n)
        return replace(solution, kept=~solution.kept)

    @property
    def is_projection(self) -> bool:
        """Whether this is a least-squares projection whose factor is at hand, as tests and diagnostics need."""
        return self.r is not None and bool(np.isfinite(self.unit_errors).any())

    @property
    def has_hat_matrix(self) -> bool:
        """Whether the fitted values are the projection on the terms themselves, as they are not under instruments."""
        return self.is_projection and self.method is not Method.TWO_STAGE

    @property
    def is_ordinary(self) -> bool:
        """Whether R is a factor of the terms' own moments."""
        return self.has_hat_matrix and self.method is not Method.CONSTRAINED

    @property
    def is_centred(self) -> bool:
        """Whether R² is measured about the mean."""
        return bool(self.spans_constant or self.counts.absorbed.rank)

    def in_basis(self, of_terms: Floats, of_response: float = 0.0) -> Floats:
        """Combinations of the terms' working columns, one a column, as rows of weights on the basis."""
        padded = np.zeros((len(self.change.units), *of_terms.shape[1:]))
        padded[: len(of_terms)], padded[self.response] = of_terms, of_response
        weights: Floats = self.change.in_basis(padded)
        return weights if of_terms.ndim == self.coef.ndim else weights.swapaxes(0, 1)

    @cached_property
    def fitted_map(self) -> Floats:
        """The weights on the basis that give a row's fitted value."""
        coef = self.working_coef + self.change.offset(self.response)
        return cast(Floats, self.in_basis(coef) * self.change.units[self.response])

    @cached_property
    def residual_map(self) -> Floats:
        """The weights on the basis that give a row's residual, free of the response's offset."""
        return cast(Floats, self.in_basis(-self.working_coef, 1.0) * self.change.units[self.response])

    def coefficient_root(self) -> Floats:
        """K, such that the coefficients are K times `effects`, and their covariance is K cov(effects) K'."""
        assert self.r_inverse is not None
        return self.change.of_terms(self.change.from_written, self.r_inverse) / self.change.term_units[:, None]

    def written_factor(self) -> Floats:
        """Q' times the written terms, aliased ones included: a triangular factor of their moments."""
        assert self.r is not None
        columns = self.change.of_terms(self.change.to_written.T, self.r.swapaxes(0, 1))
        return columns.swapaxes(0, 1) * self.change.term_units

    def condition_number(self) -> float:
        first = int(self.change.has_intercept)
        if self.r is None or self.method is Method.CONSTRAINED or not self.kept[first:].any():
            return math.nan
        kept = np.ix_(*[first + np.flatnonzero(self.kept[first:])] * 2)
        units = self.change.term_units
        factor, inverse = (self.written_factor() / units)[kept], (self.coefficient_root() * units[:, None])[kept]
        lengths = np.linalg.norm(factor, axis=0)
        # The least singular value, taken as one over the inverse's greatest, is right however small it is.
        return largest_singular_value(factor / lengths) * largest_singular_value(inverse * lengths[:, None])

    def near_relations(self) -> dict[int, Mapping[int, float]]:
        """The first kept terms that earlier ones determine to a few digits, each with its weights on them."""
        # Such a term magnifies the error of plain moments, which is several roundoffs, by one over _NEARLY squared.
        if self.r is None or (self.method is Method.CHOLESKY and self.inverse_error < ROUNDOFF / _NEARLY**2):
            return {}
        n, remainders, spreads = self.counts.n, self.r.diagonal(), row_squares(self.r[self.change.has_intercept :].T)
        is_near = self.kept & (remainders**2 < _NEARLY**2 * spreads)
        if not (terms := [term for term in np.flatnonzero(is_near).tolist() if n > term + 2][:_MOST_NEAR_RELATIONS]):
            return {}
        root = self.coefficient_root() * self.change.term_units[:, None]
        return {
            term: significant_weights(
                root[:, term], term, _SIGNIFICANT * errors * remainders[term] / math.sqrt(n - term), self.change.units
            )
            for term, errors in zip(terms, unit_errors_before(root, terms).T, strict=True)
        }


def unit_errors_before(root: Floats, terms: list[int]) -> Floats:
    """For each of some terms in rising order, a column of the unit errors in a regression on the terms before it."""
    squares = np.add.reduceat(root[:, : terms[-1] + 1] ** 2, [0, *terms], axis=1)[:, :-1]
    return cast(Floats, np.sqrt(squares.cumsum(axis=1)))


def significant_weights(direction: Floats, term: int, uncertainties: Floats, units: Floats) -> dict[int, float]:
    """A term's weights on earlier ones that stand out from their uncertainty, rounded to the place that it leaves."""
    weights = {}
    for index in np.flatnonzero(np.abs(direction[:term]) > uncertainties[:term] * abs(direction[term])).tolist():
        scale = float(units[term] / units[index])
        weight = -float(direction[index] / direction[term]) * scale
        uncertainty = max(float(uncertainties[index]) * scale, 1e-15 * abs(weight))
        weights[index] = round(weight, -math.ceil(math.log10(uncertainty))) or float(f"{weight:.1g}")
    return weights
