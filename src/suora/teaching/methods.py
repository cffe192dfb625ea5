"""`suora.compare_methods`."""

import math
import time
from typing import Any

import numpy as np

from suora.data.arrays import ArraySource
from suora.data.batch import Roles
from suora.data.frames import make_table
from suora.errors import SuoraError
from suora.fitting.fit import open_model
from suora.fitting.options import DEFAULTS, METHODS
from suora.fitting.passes import Passes, only_solution, solutions_of
from suora.fitting.textbook import TextbookRoutes
from suora.inference.statistics import sse
from suora.numerics.solution import Solution


@np.errstate(all="ignore")
def compare_methods(formula: Any, data: Any, *, intercept: bool = True, weights: Any = None, counts: Any = None) -> Any:
    """A table of `method`, `seconds`, `digits` and `sse` for each route, on a formula and data or on `X, y`.

    The data is read into memory once, and `seconds` is each route's own arithmetic. A route that breaks down on the
    data has NaN in its row; `fit` with that `method` says why.
    """
    source, design = open_model(formula, data, intercept, Roles(weights, counts))
    design.require_no_bar("compare_methods")
    source = source if isinstance(source, ArraySource) else source.holding()
    start = time.perf_counter()
    passes = Passes(source, design)
    auto = only_solution(solutions_of(passes, DEFAULTS))
    auto_seconds = time.perf_counter() - start
    rows, routes = [_row("auto", auto_seconds, auto)], TextbookRoutes(passes, auto)
    for method in filter(routes.applies, METHODS[1:]):
        try:
            solution, _, seconds = routes.solve(method)
        except SuoraError:
            rows.append((method, math.nan, math.nan, math.nan))
        else:
            rows.append(_row(method, auto_seconds if solution is auto else seconds, solution))
    return make_table(
        dict(zip(("method", "seconds", "digits", "sse"), zip(*rows, strict=True), strict=True)), source.kind
    )


def _row(method: str, seconds: float, solution: Solution) -> tuple[str, float, float, float]:
    return method, seconds, float(solution.digits), float(sse(solution))
