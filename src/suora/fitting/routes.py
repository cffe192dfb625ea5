"""The choice of solver: by the shape of the data and the constraints, or a textbook route by its name."""

import numpy as np

from suora.errors import SuoraError
from suora.fitting.options import Options
from suora.fitting.passes import Passes, verdicts_of_batches
from suora.numerics.design_matrix import AnotherPass
from suora.numerics.moments import Moments
from suora.numerics.normal_equations import NO_VERDICTS
from suora.numerics.precision import solve
from suora.numerics.solution import Solution
from suora.numerics.solvers.rows import WholeMatrix

_MOST_DENSIFIED = 4_000_000  # values of a wide sparse matrix
_MOST_CONSTRAINED = 200_000_000  # values that the non-negative solver may hold


def solutions_of(passes: Passes, options: Options) -> list[Solution]:
    """One for each response."""
    moments = passes.moments
    if moments is None or (passes.source.repeatable and passes.design.n_columns > moments.counts.n):
        return _solutions_of_rows(passes.whole_matrix(), options)
    return solutions_of_moments(moments, passes if passes.source.repeatable else None, options)


def solutions_of_moments(moments: Moments, another_pass: AnotherPass | None, options: Options) -> list[Solution]:
    equations = solve(moments, another_pass, NO_VERDICTS if another_pass else verdicts_of_batches(moments))
    responses = range(len(equations.errors))
    if options.ridge or options.positive:
        from suora.numerics.solvers.constrained import constrained_solution

        return [
            constrained_solution(equations, each, another_pass, options.ridge, options.positive) for each in responses
        ]
    solutions = list(map(equations.solution, responses))
    if equations.change.n_terms <= moments.counts.n:
        return solutions
    from suora.numerics.solvers.minimum_norm import minimum_norm_solution

    return [minimum_norm_solution(equations, solution) for solution in solutions]


def _solutions_of_rows(matrix: WholeMatrix, options: Options) -> list[Solution]:
    """For more terms than rows, or so many that their moments would not fit in memory."""
    (n, p), is_wide = matrix.predictors.shape, matrix.change.n_terms > matrix.counts.n
    if options.positive and not (is_wide and (n + p * bool(options.ridge)) * p <= _MOST_CONSTRAINED):
        raise SuoraError(f"positive=True cannot hold {n:,} rows of {p:,} terms in memory. Drop it, or use fewer terms.")
    if is_wide and (options.positive or isinstance(matrix.predictors, np.ndarray) or n * p <= _MOST_DENSIFIED):
        from suora.numerics.solvers.minimum_norm import minimum_norm_solutions

        return minimum_norm_solutions(matrix, options.ridge, options.positive)
    from suora.numerics.solvers.iterative import iterated_solution

    return [iterated_solution(matrix, response, options.ridge) for response in range(matrix.responses.shape[1])]


def only_solution(solutions: list[Solution]) -> Solution:
    if len(solutions) != 1:
        raise SuoraError(f"y has {len(solutions)} columns. Give one, or use suora.LinearRegression for several.")
    return solutions[0]
