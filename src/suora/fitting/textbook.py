"""The textbook routes as fits: their own coefficients, measured against the engine's, with the engine's inference."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from suora.errors import Caution, SuoraError
from suora.fitting.notes import solution_notes
from suora.fitting.options import DEFAULTS
from suora.fitting.passes import Passes
from suora.numerics.double_double import Floats
from suora.numerics.normal_equations import WANTED_DIGITS
from suora.numerics.precision import extended, solve
from suora.numerics.solution import Method, Solution
from suora.numerics.solvers import textbook
from suora.numerics.solvers.iterative import equal_scales, iterate, unit_scales
from suora.numerics.solvers.rows import WholeMatrix
from suora.numerics.solvers.textbook import with_coefficients
from suora.wording import keyword, listed, relation_text

_MOST_VALUES = 500_000_000  # of X: 4 GB
_MOST_SHARPENED = 200  # terms; past this a reference in extended precision costs more than the route
_SHARP_DIGITS = 14
_MOST_RELATIONS = 3


class TextbookRoutes:
    """The rows of a fit in memory, with the engine's answer to measure each route against."""

    def __init__(self, passes: Passes, auto: Solution) -> None:
        self._passes, self._design, self._auto = passes, passes.design, auto
        self._is_wide = self._design.n_columns > auto.counts.n
        self.reference = _sharpened(passes, auto)

    def applies(self, method: str) -> bool:
        n_slopes = len(self._design.names) - self._design.has_intercept
        return method != "closed-form" or n_slopes == 1

    def solve(self, method: str) -> tuple[Solution, dict[str, float], float]:
        """A route's solution, the steps of its working, and the seconds that its own arithmetic took."""
        self._require_suited(method)
        if self._auto.method == method:
            return self._auto, {}, math.nan
        steps: dict[str, float] = {}
        arithmetic, start = self._arithmetic(method, steps), time.perf_counter()
        try:
            found = arithmetic()
        except np.linalg.LinAlgError:
            found = np.array([math.nan])
        seconds = time.perf_counter() - start
        solution = self._solution(Method(method), found) if np.isfinite(found).all() else None
        if solution is None or not math.isfinite(solution.residual_length):
            raise SuoraError(
                f"{keyword('method', method)} breaks down on these columns: in float64 their matrix is singular or "
                f"overflows. Use {keyword('method', 'auto')}, which shifts and scales them first."
            )
        return solution, {label: float(value) for label, value in steps.items()}, seconds

    @cached_property
    def _matrix(self) -> WholeMatrix:
        return self._passes.whole_matrix()

    @cached_property
    def _columns(self) -> tuple[Floats, Floats]:
        """X and y as written, less aliased terms; or centred, where only the slopes are to be the shortest."""
        matrix, kept = self._matrix, self.reference.kept
        if self._is_wide:
            return matrix.reflected(matrix.dense()), matrix.reflected(matrix.responses)[:, 0]
        x, y = matrix.written()
        return x if kept.all() else x[:, kept], y

    def _arithmetic(self, method: str, steps: dict[str, float]) -> Callable[[], Floats]:
        matrix = self._matrix
        if method == "iterative":
            scales = equal_scales(matrix) if self._is_wide else unit_scales(matrix, self.reference.kept[matrix.slopes])
            return partial(iterate, matrix, 0, scales)
        x, y = self._columns
        return {
            "closed-form": partial(textbook.closed_form, x, y, steps),
            "normal": partial(textbook.normal, x, y),
            "qr": partial(textbook.qr, x, y),
            "svd": partial(textbook.svd, x, y, self.reference.rank - (self._is_wide and self._design.has_intercept)),
        }[method]

    def _solution(self, method: Method, found: Floats) -> Solution:
        matrix, reference = self._matrix, self.reference
        if self._is_wide:
            slopes = reference.coef[matrix.slopes] * (matrix.unit / matrix.change.units[reference.response])
            solution = matrix.solution(method, 0, [found * (matrix.norms > 0), slopes], reference.rank)
            return replace(solution, digits=min(solution.digits, reference.digits))
        coef = np.full(len(reference.kept), np.nan)
        coef[reference.kept] = matrix.coef(0, found)[reference.kept] if method == "iterative" else found
        return replace(with_coefficients(reference, coef), method=method)

    def notes(self, solution: Solution) -> tuple[str, ...]:
        method, route, described = solution.method, keyword("method", str(solution.method)), self.reference
        if described.r is not None:
            described = replace(described, residual_length=solution.residual_length)
        notes = tuple(solution_notes(self._design, described, DEFAULTS))
        if solution.residual_length and not self.reference.residual_length:
            notes += (f"The data can be fitted exactly, so this SSE is all rounding error of {route}.",)
        if solution.digits >= WANTED_DIGITS or self.reference.digits < WANTED_DIGITS:
            return notes
        cause = ", as X'X squares the condition number" if method == "normal" else ""
        return *notes, Caution(
            f"{route} gives only {int(solution.digits)} correct digits of the coefficients here{cause}. "
            f"Use {keyword('method', 'auto')}, which gives at least {int(self._auto.digits)}."
        )

    def _require_suited(self, method: str) -> None:
        names, n_rows, reference = self._design.names, self._auto.counts.n_rows, self.reference
        route, auto = keyword("method", method), keyword("method", "auto")
        if not self.applies(method):
            slopes = names[self._design.has_intercept :]
            raise SuoraError(
                f"{route} is for one predictor, and this model has {len(slopes):,}"
                f"{f' ({listed(slopes)})' if slopes else ''}. Use {auto} or {keyword('method', 'qr')}."
            )
        if method != "iterative" and (self._auto.method == "iterative" or n_rows * len(names) > _MOST_VALUES):
            raise SuoraError(
                f"{route} needs all of X, {n_rows:,} rows by {len(names):,} terms, and its factors in memory "
                f"at once, which is too much. Use {auto}."
            )
        if self._is_wide and method in ("closed-form", "normal"):
            raise SuoraError(
                f"X'X is singular, as there are more terms ({len(names):,}) than rows ({self._auto.counts.n:,}), so "
                f"{route} cannot invert it. Use {auto} or {keyword('method', 'svd')}, for the minimum-norm solution."
            )
        if self._is_wide and method == "qr" and reference.rank < n_rows:
            raise SuoraError(
                f"With more terms than rows, {route} needs rows that are independent, and some of these repeat "
                f"others. Use {auto} or {keyword('method', 'svd')}."
            )
        if reference.relations and method in ("closed-form", "normal"):
            relations, rest = reference.relations[:_MOST_RELATIONS], reference.relations[_MOST_RELATIONS:]
            how = "; ".join(f"{names[each.term]} = {relation_text(each.weights, names)}" for each in relations)
            more = f"; and so are {listed([names[each.term] for each in rest])}" if rest else ""
            raise SuoraError(
                f"X'X is singular, so {route} cannot invert it. These terms are collinear: {how}{more}. "
                f"Leave one of each relation out, or use {auto} or {keyword('method', 'qr')}, which do that for you."
            )


def _sharpened(passes: Passes, auto: Solution) -> Solution:
    """The engine stops at ten digits, which would hide the difference between a route with more and one without."""
    if passes.moments is None or auto.r is None or auto.digits >= _SHARP_DIGITS or len(auto.coef) > _MOST_SHARPENED:
        return auto
    sharper = solve(extended(passes.moments, passes, 2), passes).solution()
    return sharper if sharper.digits > auto.digits and (sharper.kept == auto.kept).all() else auto
