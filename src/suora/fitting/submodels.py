"""Fits of some of a model's terms, or of one term on others, from the moments and the rows of the whole model."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple, cast

from suora.design.formula import FormulaDesign
from suora.formula.tree import Formula
from suora.numerics.basis import ChangeOfBasis, Submodel
from suora.numerics.design_matrix import AnotherPass
from suora.numerics.double_double import Floats
from suora.numerics.moments import Moments
from suora.numerics.normal_equations import NormalEquations
from suora.numerics.precision import solve
from suora.numerics.solution import Solution
from suora.numerics.sparse import Combination, SparseMatrix, composed


class Subfit(NamedTuple):
    """`equations` and `solution` are in the basis of the whole, where passes over the rows are made."""

    design: FormulaDesign
    columns: list[Combination]  # its basis, in terms of that of the whole
    equations: NormalEquations
    solution: Solution
    change: ChangeOfBasis  # from its own basis

    @classmethod
    def of(
        cls,
        moments: Moments,
        another_pass: AnotherPass | None,
        formula: Formula,
        response: tuple[Combination, float] | None = None,
    ) -> "Subfit":
        design, columns = cast(FormulaDesign, moments.basis).submodel(formula, response)
        matrix, own_changes = SparseMatrix.of_rows(columns, len(moments.noise)), {}

        def change_of_basis(norms: Floats, unused: Collection[int]) -> ChangeOfBasis:
            own = design.change_of_basis(abs(matrix) @ norms, unused)
            from_basis = matrix
            if own.from_basis is not None:
                from_basis = SparseMatrix.of_rows(
                    [composed(row, columns) for row in own.from_basis.exact_rows()], len(norms)
                )
            change = ChangeOfBasis(
                own.n_terms, [max(columns[own.responses[0]])], own.units, from_basis, own.from_written, own.to_written
            )
            own_changes[change] = own
            return change

        equations = solve(replace(moments, basis=Submodel(moments.basis, change_of_basis)), another_pass)
        return cls(design, columns, equations, equations.solution(), own_changes[equations.change])

    def in_own_basis(self, solution: Solution) -> Solution:
        """A solution for these terms, as one of `design`."""
        places = {max(column): place for place, column in enumerate(self.columns) if place != self.change.responses[0]}
        relations = tuple(
            each._replace(in_basis={places[place]: weight for place, weight in each.in_basis.items()})
            for each in solution.relations
        )
        return replace(solution, change=self.change, relations=relations)
