"""Two-stage least squares and its tests, from the moments of the instruments, the terms and the response.

Every regression here is a `Submodel` of those moments, so rank, error bounds and robust errors are the engine's.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial, reduce
from itertools import compress
from typing import NamedTuple, cast

import numpy as np

from suora.design.formula import FormulaDesign
from suora.design.spec import Contrast
from suora.errors import Caution, SuoraError
from suora.fitting.notes import solution_notes
from suora.fitting.options import Options
from suora.fitting.robust import robust_covariance
from suora.fitting.submodels import Subfit
from suora.formula.tree import Arithmetic, Constant, Expression, Formula, Name, Poly, Text
from suora.formula.unparse import joined_terms
from suora.inference.hat_matrix import HatMatrix
from suora.inference.hypotheses import f_test
from suora.inference.meat import ClusterSums, cluster_sums, plain_meat
from suora.inference.results import WEAK_F, InstrumentTest
from suora.numerics.basis import ChangeOfBasis, Submodel
from suora.numerics.cholesky import cholesky, semidefinite_root
from suora.numerics.design_matrix import AnotherPass
from suora.numerics.double_double import MOST_SPLITS, TINY, Double, Floats, concatenate, each, rounded
from suora.numerics.linalg import least, length, triangular_factor
from suora.numerics.moments import Moments
from suora.numerics.normal_equations import STANDARD, WANTED_DIGITS, NormalEquations, Verdicts, digits_of
from suora.numerics.precision import extended, factored, is_small_problem
from suora.numerics.solution import CLASSICAL, Covariance, Method, Solution
from suora.numerics.sparse import SparseMatrix, composed
from suora.wording import counted, listed

_SMALL_DIGITS = 12  # sought where more precision costs next to nothing


class Stage(NamedTuple):
    design: FormulaDesign
    solution: Solution
    notes: tuple[str, ...]


class TwoStages(NamedTuple):
    second: Stage
    first: dict[str, Stage]
    tests: tuple[InstrumentTest, ...]


@np.errstate(all="ignore")
def two_stages(
    moments: Moments, another_pass: AnotherPass | None, options: Options, clusters: tuple[str, ...]
) -> TwoStages:
    """The basis of the moments is the design of a joint formula. `clusters` are the columns of any groupings."""
    joint = cast(FormulaDesign, moments.basis)
    formula = cast(Formula, joint.formula.structural)
    ordinary = Subfit.of(moments, another_pass, formula)
    design, moments = ordinary.design, replace(ordinary.equations.moments, basis=joint)
    instrumented = [place for place, column in enumerate(design.columns) if column.term >= len(formula.exogenous)]
    written, units = design.written_columns(np.ones(design.n_basis))
    stages = {}
    for place in instrumented:
        first_formula = Formula(
            _as_expression(design, place),
            joined_terms(formula.exogenous, formula.instruments),
            formula.intercept,
            (),
            formula.effects,
        )
        stages[place] = Subfit.of(
            moments, another_pass, first_formula, (composed(written[place], ordinary.columns), float(units[place]))
        )
        moments = replace(stages[place].equations.moments, basis=joint)
    if not stages:
        raise SuoraError("The instrumented factor has one level in the rows used, so there is nothing to instrument.")
    some = next(iter(stages.values()))
    _require_enough(ordinary, some, instrumented)

    while not (second := _SecondStage(moments, ordinary, some, instrumented[0])).is_enough:
        if another_pass is None or moments.splits == MOST_SPLITS:
            break
        moments = extended(moments, another_pass, MOST_SPLITS if moments.splits else 1)
    if lost := list(
        compress(design.names, ordinary.solution.kept & ~second.equations.cholesky.kept[: len(design.names)])
    ):
        raise SuoraError(
            f"The instruments say nothing of {listed(lost)} beyond what the other terms do, so it has no "
            "estimate. Give each instrumented term an instrument of its own."
        )

    augmented, scoring = second.augmented(), second.for_sandwich()
    regressions = [*((stage.equations.moments, stage.solution) for stage in stages.values()), augmented, scoring]
    names = [*(stage.design.names for stage in stages.values()), (), design.names]
    covariances: list[tuple[Covariance, Iterable[str]]] = [(CLASSICAL, ())] * len(regressions)
    if another_pass is not None and options.is_robust:
        hats = [HatMatrix.of(solution, joint.n_dense, False) for _, solution in regressions]
        scores = another_pass.total(cluster_sums, *hats).parts if options.roles.clusters else [None] * len(hats)
        covariances = [
            robust_covariance(own, another_pass, solution, joint.n_dense, own_names, options, clusters, own_scores)
            for (own, solution), own_names, own_scores in zip(regressions, names, scores, strict=True)
        ]
        surplus = second.hansen(another_pass, hats[-1], options.lags, scores[-1])
    else:
        surplus = second.sargan()

    first, tests, weak = {}, [], []
    for (place, stage), (covariance, notes) in zip(stages.items(), covariances, strict=False):
        solution, name = stage.in_own_basis(replace(stage.solution, covariance=covariance)), design.names[place]
        first[name] = Stage(stage.design, solution, (*solution_notes(stage.design, solution, options), *notes))
        tests.append(_last_terms_test(f"Weak instruments ({name})", solution, instrumented[0]))
        if tests[-1].statistic < WEAK_F and ordinary.solution.kept[place]:
            weak.append(
                Caution(
                    f"The instruments are weak for {name}: their F in the first stage is "
                    f"{tests[-1].statistic:.3g}, below {WEAK_F}. Its estimate may be biased towards that of "
                    "ordinary least squares, and its interval too narrow."
                )
            )
    (of_augmented, _), (covariance, notes) = covariances[-2:]
    tests += _last_terms_test("Wu-Hausman", replace(augmented[1], covariance=of_augmented), len(design.names)), surplus
    solution = ordinary.in_own_basis(replace(second.solution, covariance=covariance))
    unused = [some.design.names[each.term] for each in some.solution.relations if each.term >= instrumented[0]]
    notes = (
        *solution_notes(design, solution, options),
        *notes,
        *[f"These instruments add nothing to the terms and instruments before them: {listed(unused)}."] * bool(unused),
        *weak,
    )
    return TwoStages(Stage(design, solution, notes), first, tuple(tests))


def _as_expression(design: FormulaDesign, place: int) -> Expression:
    """A column of the model as the response of a formula."""
    column, parts = design.columns[place], list[Expression]()
    numbers, levels = iter(column.numbers), iter(column.levels)
    for variable, part in zip(design.formula.terms[column.term], design.spec.terms[column.term], strict=True):
        if isinstance(part, Contrast):
            factor, level = next(levels)
            text, is_number = design.levels[factor].texts[level], design.levels[factor].numeric
            parts.append(
                Arithmetic(
                    "==", Name(design.factors[factor].column), Constant(float(text), text) if is_number else Text(text)
                )
            )
            continue
        power = [name for name, _ in part].index(next(numbers)[0]) + 1
        base = cast(Expression, variable.argument if isinstance(variable, Poly) else variable)
        parts.append(base if power == 1 else Arithmetic("^", base, Constant(power)))
    return reduce(partial(Arithmetic, "*"), parts)


def _require_enough(ordinary: Subfit, first: Subfit, instrumented: list[int]) -> None:
    start = instrumented[0]
    needed, given = (int(np.count_nonzero(each.solution.kept[start:])) for each in (ordinary, first))
    if given < needed:
        unused = [first.design.names[each.term] for each in first.solution.relations if each.term >= start]
        reason = f", as the others determine {listed(unused)}" if unused else ""
        raise SuoraError(
            f"There are too few instruments: {given:,} for {counted(needed, 'instrumented term')}{reason}. Give "
            "at least one for each."
        )


def _last_terms_test(name: str, solution: Solution, start: int) -> InstrumentTest:
    """That the coefficients from `start` on are zero."""
    if not len(axes := np.eye(len(solution.coef))[start:][solution.kept[start:]]):
        return InstrumentTest(name, math.nan, 0, math.nan)
    test = f_test(solution, axes @ solution.effects, axes)
    return InstrumentTest(name, test.f_value, test.df, test.p_value)


class _SecondStage:
    """The regression of the response on the terms' projections, in the precision of some moments."""

    def __init__(self, moments: Moments, ordinary: Subfit, first: Subfit, start: int) -> None:
        """The terms from `start` on are instrumented."""
        self._moments, self._ordinary, self._first, self._start = moments, ordinary.solution, first.solution, start
        self._columns = columns = cast(SparseMatrix, ordinary.equations.change.from_basis).extended()
        p, q = len(ordinary.solution.coef), len(first.solution.coef)
        instruments = cast(SparseMatrix, first.equations.change.from_basis).extended()[:q]
        gram, noise = moments.transformed(SparseMatrix.of_dense(concatenate((instruments, columns[: p + 1]))))
        factor = cholesky(gram, q, noise, 0 * noise, np.append(~first.solution.kept, np.zeros(p + 1, bool)))
        self._effects = rounded(factor.r)[:q, q:][first.solution.kept]  # of the terms and the response
        to_basis = SparseMatrix.of_dense(instruments).T
        projections = Double.of(to_basis @ Double.of(-factor.directions[:q, q + start :])).T
        self._projected = concatenate((columns[:start], projections[:-1], columns[p:]))
        self._response = ordinary.equations.change.responses[0]
        self.equations = self._factored(self._over(self._projected, ordinary.equations.change))
        self._noise, self._on_instruments = noise, -rounded(factor.directions)[:q, q:]
        self.solution = self._solution()

    def _over(self, columns: Double, like: ChangeOfBasis | None = None) -> Moments:
        return replace(self._moments, basis=Submodel.of_columns(self._moments.basis, columns, self._response, like))

    def _factored(self, moments: Moments) -> NormalEquations:
        held = np.zeros(self._columns.shape[0], dtype=bool)
        held[: len(self._ordinary.kept)] = ~self._ordinary.kept
        equations = factored(moments, Verdicts(held, np.ones_like(held)))
        equations.sharpen()
        return equations

    def _solution(self) -> Solution:
        """The residuals are those of the terms themselves: the ordinary ones, and a part within the terms' span."""
        ordinary, self._found = self._ordinary, self.equations.solution()
        found, unit = self._found, ordinary.change.units[ordinary.response]
        if not ordinary.residual_length:  # any estimator finds an exact fit
            found = replace(found, coef=ordinary.coef, working_coef=ordinary.working_coef)
        assert ordinary.r is not None
        excess = unit * length(ordinary.r @ (found.working_coef - ordinary.working_coef))
        residual = math.hypot(ordinary.residual_length, excess)
        bound, inverse_error = self._error_bounds(found)
        size = max(
            least(np.abs(found.coef / found.unit_errors)),
            residual / math.sqrt(max(found.counts.n_free - found.rank, 1)),
        )
        digits = digits_of(bound * unit / (size + TINY)) if ordinary.residual_length else ordinary.digits
        wanted = _SMALL_DIGITS if is_small_problem(self._moments) else WANTED_DIGITS
        self.is_enough = digits >= wanted and inverse_error <= STANDARD.inverse and found.rank == ordinary.rank
        model = length(found.effects[int(ordinary.change.has_intercept) :])
        if ordinary.spans_constant and not ordinary.change.has_intercept and found.constant is not None:
            axis = found.constant / length(found.constant)
            model = length(found.effects - axis * (axis @ found.effects))
        return replace(
            found,
            method=Method.TWO_STAGE,
            coef=np.where(ordinary.kept, found.coef, np.nan),
            digits=digits,
            residual_length=residual,
            model_length=model,
            total_length=ordinary.total_length,
            spans_constant=ordinary.spans_constant,
            relations=ordinary.relations,
            inverse_error=inverse_error,
            sse_error=ordinary.sse_error + inverse_error,
            fitted_error=bound * unit,
        )

    def _error_bounds(self, found: Solution) -> tuple[float, float]:
        """On each coefficient's error over its unit error, and on the relative error of the inverse.

        With Z the instruments, P their coefficients and e the residuals, a change in the moments moves the estimate
        by (P'Z'ZP)⁻¹ times the change in P'Z'e. That comes from Z'e, and from P in so far as Z'e is not zero.
        """
        assert found.r_inverse is not None
        q, direction = len(self._on_instruments), np.append(-found.working_coef, 1.0)
        of_instruments, of_terms = self._noise[:q], self._noise[q:]
        projected = self.equations.inverse_error**0.5
        real = projected + float(np.linalg.norm(of_terms[self._start : -1, None] * found.r_inverse[self._start :]))
        bound = projected * length(of_terms * direction) + real * length(
            of_instruments * (self._on_instruments @ direction)
        )
        return bound, projected * real

    @property
    def n_surplus(self) -> int:
        return int(self._first.rank - self._ordinary.rank)

    def for_sandwich(self) -> tuple[Moments, Solution]:
        """A regression on the projections with the real residuals: its response lacks what the projections miss."""
        p, columns = len(self.solution.coef), each(np.copy, self._projected)
        missed = SparseMatrix.of_dense((self._columns - self._projected)[:p]).T
        columns[p] = columns[p] - (missed @ Double.of(self.solution.working_coef[:, None]))[:, 0]
        moments = self._over(columns, self.equations.change)
        return moments, replace(
            self.solution, change=moments.basis.change_of_basis(moments.norms), method=self._found.method
        )

    def augmented(self) -> tuple[Moments, Solution]:
        """The ordinary regression and the projections, which matter only if the terms are endogenous (Wu 1973)."""
        p, kept = len(self.solution.coef), self._ordinary.kept
        moments = self._over(concatenate((self._columns[:p], self._projected[self._start : p + 1])))
        held = np.concatenate((~kept, ~kept[self._start :], [False]))
        independent = np.concatenate((kept, np.zeros(p - self._start, bool), [self._ordinary.residual_length > 0]))
        return moments, factored(moments, Verdicts(held, independent), is_final=True).solution()

    def _departures(self) -> Floats:
        """The residuals' effects on the instruments, over the residuals' length."""
        solution = self.solution
        effects = self._effects @ np.append(-solution.working_coef, 1.0) * solution.change.units[solution.response]
        return cast(Floats, effects / (solution.residual_length or math.nan))

    def _overidentification(self, name: str, statistic: float) -> InstrumentTest:
        from scipy.special import chdtrc

        statistic = statistic if self.n_surplus else math.nan
        return InstrumentTest(name, statistic, self.n_surplus, float(chdtrc(self.n_surplus, statistic)))

    def sargan(self) -> InstrumentTest:
        return self._overidentification("Sargan", float(self.solution.counts.n * np.sum(self._departures() ** 2)))

    def hansen(
        self, another_pass: AnotherPass, scoring: HatMatrix, lags: int | None, scores: ClusterSums | None
    ) -> InstrumentTest:
        """The least value of the two-step GMM criterion (Hansen 1982)."""
        statistic = math.nan
        if self.n_surplus and self.solution.residual_length:
            hat = HatMatrix.of(self._first, self._moments.basis.n_dense, False)  # type: ignore[attr-defined]
            hat = hat._replace(residual_map=scoring.residual_map, scale=scoring.scale)
            meat = plain_meat(another_pass, hat, lags, scores)
            root = semidefinite_root(meat[np.ix_(*[self._first.kept] * 2)])
            if root.shape[0] == root.shape[1]:
                whitened = np.linalg.solve(
                    root, np.column_stack((self._effects[:, :-1][:, self._ordinary.kept], self._departures()))
                )
                statistic = float(triangular_factor(whitened.T)[-1, -1] ** 2)
        return self._overidentification("Hansen's J", statistic)
