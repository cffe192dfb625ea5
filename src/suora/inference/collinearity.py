"""Correlations and variance inflation factors, from the factor of the moments alone."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from suora.design.design import Design
from suora.errors import SuoraError
from suora.formula.tree import term_columns
from suora.inference.statistics import ratio
from suora.inference.subspaces import Subspaces, log_volume, orthonormal
from suora.numerics.double_double import Floats, Mask
from suora.numerics.linalg import length, row_lengths
from suora.numerics.solution import Solution
from suora.wording import INTERCEPT, relation_text

HIGH_VIF = 10  # for each column of a term
_NEGLIGIBLE = 1e-7  # the cosine or sine of an angle
_MINOR_CAUSE = 0.1  # of the largest standardised weight in a relation
_MOST_CAUSES = 6


class Predictors:
    """A fit's columns about their weighted means, as vectors whose products are their centred moments."""

    def __init__(self, design: Design, solution: Solution, purpose: str) -> None:
        self.design, self.solution, self.spaces = design, solution, Subspaces(solution, purpose)
        if not solution.is_ordinary:
            raise SuoraError(
                f"{purpose} is for ordinary least squares. Fit the terms without instruments or constraints for it."
            )
        if (constant := solution.constant) is None:
            raise SuoraError(f"{purpose} needs the predictors' means, which this fit lacks. Fit with an intercept.")
        self.constant = constant if solution.spans_constant else np.append(constant, solution.outside_constant)
        self.axis = self.constant / length(self.constant)

    def centred(self, vectors: Floats) -> Floats:
        centred: Floats = vectors - np.outer(vectors @ self.axis, self.axis)
        return centred

    def _lifted(self, vectors: Floats, are_duals: bool = False) -> Floats:
        """Vectors get one more axis for a constant that the terms do not span. Duals are kept orthogonal to it."""
        if self.solution.spans_constant:
            return vectors
        beyond = vectors @ self.constant[:-1] / -self.constant[-1] if are_duals else np.zeros(len(vectors))
        return np.column_stack((vectors, beyond))

    @cached_property
    def written(self) -> Floats:
        return self._lifted(self.solution.written_factor().T)

    @cached_property
    def columns(self) -> Floats:
        """One row for each written column: zero if it is constant, NaN if the factor does not describe it."""
        columns, is_known = self.centred(self.written), self.solution.kept.copy()
        for relation in self.solution.relations:
            is_known[relation.term] = True
            if all(self.design.names[term] == INTERCEPT for term in relation.weights):
                columns[relation.term] = 0.0
        if not self.solution.change.has_intercept:
            columns[row_lengths(columns) < _NEGLIGIBLE**2 * row_lengths(self.written)] = 0.0
        columns[~is_known] = np.nan
        return columns

    @cached_property
    def is_indicator(self) -> Mask:
        """The columns that are 0 or 1, and not constant: their squares add up to their sum."""
        with np.errstate(all="ignore"):
            sums = self.written @ self.constant
            is_own_square = np.abs(row_lengths(self.written) ** 2 - sums) < _NEGLIGIBLE**1.5 * sums
        return cast(Mask, is_own_square & (row_lengths(self.columns) > 0))

    @cached_property
    def duals(self) -> Floats:
        """The rows that turn `effects` into the coefficients."""
        return self._lifted(self.solution.coefficient_root(), are_duals=True)

    def vifs(self) -> dict[str, tuple[float, int]]:
        """The generalised VIF of each term (Fox and Monette 1992), with its degrees of freedom."""
        aliased = {relation.term for relation in self.solution.relations}
        with np.errstate(over="ignore"):
            singles = np.maximum((row_lengths(self.columns) * row_lengths(self.duals)) ** 2, 1.0).tolist()
        vifs = {}
        for label, places in self.design.terms.items():
            kept = self.spaces.kept(places)
            if not kept:
                vifs[label] = math.inf if aliased.intersection(places) else math.nan, 0
            elif len(kept) == 1 and (self.solution.change.has_intercept or not self.solution.spans_constant):
                vifs[label] = singles[kept[0]], 1
            else:
                vifs[label] = self.generalised(self.spaces.columns_span(kept), self.spaces.coefficients_span(kept))
        return vifs

    def generalised(self, columns: Floats, duals: Floats) -> tuple[float, int]:
        """The determinant of some columns' centred moments times that of their block of the inverse."""
        columns, duals = self._lifted(columns), self._lifted(duals, are_duals=True)
        if self.solution.spans_constant and not self.solution.change.has_intercept:
            axes, share = orthonormal(columns), float(np.linalg.norm(orthonormal(duals) @ self.axis))
            if np.linalg.norm(self.axis - (axes @ self.axis) @ axes) < _NEGLIGIBLE and share:
                # The columns hold the constant themselves, and centring takes that one direction away.
                return _squared_exp(log_volume(columns) + log_volume(duals) + math.log(share)), len(duals) - 1
            if share > _NEGLIGIBLE:
                return math.inf, len(duals)  # with other terms these add up to a constant
        return _squared_exp(log_volume(self.centred(columns)) + log_volume(duals)), len(duals)

    def is_structural(self, label: str) -> bool:
        """Whether a term's high VIF is due to terms that share a variable with it, the others adding little.

        Indicators that are never 1 together share one: they are the levels of a factor, coded by hand.
        """
        design, spaces = self.design, self.spaces
        sources = {name: term_columns(term) for name, term in design.variables.items()}
        related = [other for other in design.terms if other != label and sources[other] & sources[label]]
        own, places = spaces.kept(design.terms[label]), {at for name in related for at in design.terms[name]}
        if len(own) == 1 and self.is_indicator[own[0]]:
            overlaps = self.written @ self.written[own[0]] / length(self.written[own[0]]) ** 2
            places.update(np.flatnonzero(self.is_indicator & (np.abs(overlaps) < _NEGLIGIBLE**1.5)).tolist())
        given = spaces.kept(sorted(places))
        if not given:
            return False
        left = log_volume(spaces.columns_span(sorted(own + given))) - log_volume(spaces.columns_span(given))
        return _squared_exp((left + log_volume(spaces.coefficients_span(own))) / len(own)) < HIGH_VIF

    def involves_levels(self, places: Sequence[int]) -> bool:
        """Whether a term, or the one that does most to determine it, stands for levels."""
        column, _, shares = self._best_predicted(places)
        return any(self.is_indicator[at] or self.design.columns[at].levels for at in (column, int(shares.argmax())))

    def _best_predicted(self, places: Sequence[int]) -> tuple[int, Floats, Floats]:
        """The column of a term that the others predict best, with their weights, plain and standardised."""
        own = self.spaces.kept(places)
        lengths, sizes = row_lengths(self.columns), row_lengths(self.duals[own])
        # The pseudoinverse of a term's dual rows holds what the other terms leave of its columns.
        left = np.linalg.pinv(self.duals[own] / sizes[:, None]).T / sizes[:, None]
        best = int(np.argmin(np.nan_to_num(ratio(row_lengths(left), lengths[own]), nan=np.inf)))
        weights = -self.duals @ left[best]
        shares = np.nan_to_num(np.abs(weights) * lengths) * self.solution.kept
        shares[own] = 0.0
        return own[best], weights, shares

    def relation(self, places: Sequence[int]) -> str:
        """The column of a term that the other terms predict best, as an approximate equation."""
        (column, weights, shares), lengths = self._best_predicted(places), row_lengths(self.columns)
        causes = np.flatnonzero(shares > _MINOR_CAUSE * shares.max())
        shown = np.sort(causes[np.argsort(-shares[causes], kind="stable")][:_MOST_CAUSES])
        if len(shown) < len(causes):
            text = relation_text(_rounded(shown, weights[shown]), self.design.names) + " + ..."
        else:
            text = self._refitted(column, shown, lengths[shown])
        return f"{self.design.names[column]} is about {text}"

    def _refitted(self, column: int, causes: Any, lengths: Floats) -> str:
        """The regression of a column on a few others, with a constant that suits the rounded weights."""
        fitted = np.linalg.lstsq(self.columns[causes].T / lengths, self.columns[column])[0] / lengths
        weights = _rounded(causes, fitted)
        left = self.written[column] - np.array(list(weights.values())) @ self.written[causes]
        root_weight = float(self.constant @ self.axis)
        mean, spread = left @ self.axis / root_weight, length(self.centred(left[None, :])[0]) / root_weight
        if 0 < spread < 10 * abs(mean):
            weights[-1] = round(float(mean), 1 - math.floor(math.log10(spread)))
        return relation_text(weights, (*self.design.names, INTERCEPT))


def _rounded(places: Any, weights: Floats) -> dict[int, float]:
    return {int(place): float(f"{weight:.3g}") for place, weight in zip(places, weights, strict=True)}


def _squared_exp(logarithm: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.exp(2 * max(logarithm, 0.0)))


def per_column(vif: float, df: int) -> float:
    """A generalised VIF on the scale of one column's."""
    return float(vif ** (1 / max(df, 1)))


def vif_columns(design: Design, solution: Solution, explain: bool = False) -> dict[str, Any]:
    """The columns of `Fit.vif`."""
    predictors = Predictors(design, solution, "vif")
    vifs = predictors.vifs()
    columns: dict[str, Any] = {
        "term": list(vifs),
        "vif": np.array([vif for vif, _ in vifs.values()], dtype=np.float64),
        "df": np.array([df for _, df in vifs.values()], dtype=np.int64),
    }
    if explain:
        columns["relation"] = [
            cause(predictors, label) if per_column(*vif) >= HIGH_VIF else "" for label, vif in vifs.items()
        ]
    return columns


def cause(predictors: Predictors, label: str) -> str:
    """The relation behind a term's high VIF: exact if the term is aliased, else approximate."""
    design, solution, places = predictors.design, predictors.solution, predictors.design.terms[label]
    if predictors.spaces.kept(places):
        return predictors.relation(places)
    relation = next(relation for relation in solution.relations if relation.term in places)
    return f"{design.names[relation.term]} = {design.relation_text(relation.weights)}"


def correlation_columns(design: Design, solution: Solution) -> dict[str, Any]:
    """The columns of `Fit.correlation`. A predictor that is itself named `term` gets a trailing underscore."""
    first = int(design.has_intercept)
    columns, names = Predictors(design, solution, "correlation").columns[first:], design.names[first:]
    directions = ratio(columns, row_lengths(columns)[:, None])
    matrix = np.clip(directions @ directions.T, -1.0, 1.0)
    np.fill_diagonal(matrix, np.rint(matrix.diagonal()))
    table: dict[str, Any] = {"term": list(names)}
    for name, values in zip(names, matrix, strict=True):
        while name in table:
            name += "_"
        table[name] = values
    return table
