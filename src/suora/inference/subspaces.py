"""Sets of written terms and of their coefficients, as well-conditioned vectors in the coordinates of `effects`.

Written columns such as the powers of a year are nearly parallel, and so are their coefficients. What one has in
common with the others is taken out in exact arithmetic, before any vector is formed.
"""

from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import cast

import numpy as np

from suora.errors import SuoraError
from suora.numerics.double_double import Floats
from suora.numerics.linalg import row_lengths, triangular_factor
from suora.numerics.solution import Solution
from suora.numerics.sparse import Combination, ExactLU, SparseMatrix

_DEPENDENT = 1e-7  # the sine of an angle


class Subspaces:
    """`purpose` names what is wanted of a solution, for the error if it has no factor."""

    def __init__(self, solution: Solution, purpose: str) -> None:
        if not solution.is_projection:
            raise SuoraError(
                f"{purpose} needs an ordinary least-squares fit with standard errors, and this fit has none: "
                "its notes say why. Fit again without a penalty, with fewer terms than rows, or on dense data."
            )
        assert solution.r is not None
        assert solution.r_inverse is not None
        self.solution, self.r, self.r_inverse = solution, solution.r, solution.r_inverse

    def kept(self, places: Collection[int]) -> list[int]:
        return [place for place in places if self.solution.kept[place]]

    @cached_property
    def coefficients(self) -> list[Combination]:
        """Each written coefficient, times its unit, as a combination of the working ones."""
        return self.solution.change.from_written.exact_rows(len(self.r))

    @cached_property
    def _columns(self) -> list[Combination]:
        return self.solution.change.to_written.T.exact_rows(len(self.r))

    def on_working(self, weights: Mapping[int, Fraction]) -> dict[int, Fraction]:
        """Weights on the written coefficients as exact weights on the working ones."""
        working: dict[int, Fraction] = {}
        for place, weight in weights.items():
            for at, part in self.coefficients[place].items() if weight else ():
                working[at] = working.get(at, 0) + weight * cast(Fraction, part) / Fraction(
                    float(self.solution.change.units[place])
                )
        return working

    def combined(self, weights: Floats) -> tuple[Floats, Floats]:
        """Combinations of the working coefficients, one a row: their values, and their weights on `effects`."""
        solution = self.solution
        # The response's working column is the written one less an offset.
        values = weights @ solution.working_coef + weights @ solution.change.offset(solution.response)
        return values * solution.change.units[solution.response], weights @ self.r_inverse

    def columns_span(self, places: Sequence[int]) -> Floats:
        """Rows with the span and volume of some written columns over their units, centred if there is an intercept."""
        first = int(self.solution.change.has_intercept)
        columns = [{at: weight for at, weight in self._columns[place].items() if at >= first} for place in places]
        vectors = self.r.T.copy()
        vectors[:, :first] = 0.0
        return _combined(columns, places, vectors)

    def coefficients_span(self, places: Sequence[int]) -> Floats:
        """Rows with the span and volume of those that turn `effects` into some coefficients, times their units."""
        return _combined([self.coefficients[place] for place in places], places, self.r_inverse)

    def added_by(self, places: Collection[int]) -> Floats:
        """Orthonormal rows that span what some columns add to all the others, aliased ones included."""
        own, all_kept = sorted(self.kept(places)), np.flatnonzero(self.solution.kept).tolist()
        if own == all_kept[len(all_kept) - len(own) :]:
            axes = np.eye(len(self.r))[own]
        else:
            axes = orthonormal(self.coefficients_span(own))
        chosen = set(own)
        stand_ins = [
            relation.term
            for relation in self.solution.relations
            if relation.term not in places and not chosen.isdisjoint(relation.weights)
        ]
        if not stand_ins:
            return axes
        overlaps = axes @ self.solution.written_factor()[:, stand_ins]
        rotation, sines, _ = np.linalg.svd(overlaps / row_lengths(overlaps.T))
        return rotation[:, np.count_nonzero(sines > _DEPENDENT) :].T @ axes  # type: ignore[no-any-return]


def orthonormal(vectors: Floats) -> Floats:
    """Orthonormal rows with the span of independent ones."""
    return np.linalg.qr(vectors.T)[0].T


def log_volume(vectors: Floats) -> float:
    return float(np.log(np.abs(triangular_factor(vectors).diagonal())).sum())


def reduced(combinations: Sequence[Combination], sizes: Floats) -> Floats:
    """Each combination less what it shares with earlier ones, exactly; zero if they determine it."""
    lu = ExactLU(sizes.tolist())
    for combination in combinations:
        lu.add(combination)
    return SparseMatrix.of_rows(lu.reduced, len(sizes)).dense()


def _combined(combinations: Sequence[Combination], places: Sequence[int], vectors: Floats) -> Floats:
    # The combinations are unit triangular, so if they reach no further than their own places they change nothing.
    if set(places).issuperset(at for combination in combinations for at in combination):
        return vectors[list(places)]
    return reduced(combinations, row_lengths(vectors)) @ vectors
