"""Estimates of linear combinations of the coefficients, with their errors under the fit's covariance.

`estimate`, `means`, `pairwise` and `slopes` differ only in the combinations that they ask for. Those are applied to
the working coefficients, so that they keep their digits whatever the offsets of the columns.
"""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, cast

import numpy as np

from suora.design.design import Design
from suora.errors import Caution, SuoraError, announce
from suora.formula.tree import columns_of
from suora.inference.prediction import relation_maps
from suora.inference.restrictions import Linearisation, read_equations
from suora.inference.statistics import df_test, estimate_figures, is_unseen, sigma
from suora.inference.subspaces import Subspaces
from suora.numerics.double_double import Floats, Mask
from suora.numerics.linalg import row_lengths
from suora.numerics.solution import Solution
from suora.wording import listed, shown

Columns = dict[str, Any]


class Estimates(NamedTuple):
    """NaN where the data cannot estimate a value or its error."""

    values: Floats
    std_errors: Floats

    @classmethod
    def of_working(cls, spaces: Subspaces, weights: Floats) -> "Estimates":
        """From weights on the working coefficients, a row for each."""
        (values, root), covariance = spaces.combined(weights), spaces.solution.covariance
        errors = (
            row_lengths(root) * sigma(spaces.solution)
            if covariance.root is None
            else row_lengths(root @ covariance.root)
        )
        return cls(values, np.where(is_unseen(covariance.unseen, root), np.nan, errors))

    @classmethod
    def of_basis(cls, spaces: Subspaces, rows: Floats, sizes: Floats) -> "Estimates":
        """Fitted values at rows of the basis, or combinations of such. `sizes` bound the parts of those."""
        solution = spaces.solution
        values, errors = cls.of_working(spaces, solution.change.from_products(rows.T)[: solution.change.n_terms].T)
        if solution.relations:
            relations, tolerances = relation_maps(solution)
            is_broken = (np.abs(rows @ relations.T) > sizes @ tolerances.T).any(axis=1)
            values[is_broken] = errors[is_broken] = np.nan
        return cls(values, errors)

    def columns(self, solution: Solution, level: float) -> Columns:
        return estimate_figures(self.values, self.std_errors, df_test(solution), level)

    def notes(self, solution: Solution, name: Callable[[int], str]) -> Iterator[str]:
        """`name` gives that of a row."""

        def some(is_chosen: Mask) -> str:
            return listed(cast(Any, np.flatnonzero(is_chosen)), lambda row: shown(name(int(row))))

        if (is_unknown := np.isnan(self.values)).any():
            yield Caution(
                f"The data cannot estimate {some(is_unknown)}, as that needs an empty cell or an aliased term."
            )
        if (lacks_error := np.isnan(self.std_errors) & ~is_unknown).any():
            reason = "rests on what a single cluster determines" if sigma(solution) > 0 else "has no residuals to go by"
            yield Caution(f"There is no standard error of {some(lacks_error)}, as each {reason}.")


def estimate_columns(design: Design, solution: Solution, given: str | Sequence[str], level: float) -> Columns:
    """By the delta method: an expression that is not linear gets the error of its tangent."""
    spaces, equations = Subspaces(solution, "estimate"), read_equations(given, design)
    offsets, unit = solution.change.offset(solution.response), Fraction(float(solution.change.units[solution.response]))

    def coefficient(place: int) -> Fraction:
        weights = spaces.on_working({place: unit}).items()
        return sum(
            (weight * (Fraction(solution.working_coef[at]) + Fraction(offsets[at])) for at, weight in weights),
            Fraction(0),
        )

    tangents, aliased = (
        Linearisation(design.names, coefficient),
        {design.names[each.term] for each in solution.relations},
    )
    values, weights = np.full(len(equations), np.nan), np.zeros((len(equations), len(design.names)))
    for row, (typed, (expression, *others)) in enumerate(equations):
        if others or not any(columns_of(expression)):
            raise SuoraError(
                f'{shown(typed)} is no expression of the coefficients, such as "a - b". For equations, use test.'
            )
        try:
            if aliased.isdisjoint(columns_of(expression)):
                values[row] = tangents.value(expression)
                for at, weight in spaces.on_working(tangents.gradient(expression)).items():
                    weights[row, at] = weight
        except (ArithmeticError, ValueError):
            raise SuoraError(
                f"{shown(typed)} or its derivative is undefined at the fitted coefficients. Correct it."
            ) from None
    estimates = Estimates(values, Estimates.of_working(spaces, weights).std_errors + 0 * values)
    announce(estimates.notes(solution, lambda row: equations[row][0]))
    return {"expression": [typed for typed, _ in equations], **estimates.columns(solution, level)}
