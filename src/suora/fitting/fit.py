"""`suora.fit`, and the `Fit` that it returns."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Never, cast

import numpy as np

from suora.data.batch import Roles, exclusion_notes, roles_of
from suora.data.frames import make_table, table_kind
from suora.data.opening import open_arrays
from suora.data.source import Source
from suora.design.arrays import ArrayDesign
from suora.design.design import Design
from suora.errors import SuoraError, UnknownAttribute, UnknownKeyword, announce
from suora.fitting.notes import data_notes, solution_notes
from suora.fitting.options import DEFAULTS, METHODS, Options, checked_options, require_suited
from suora.fitting.passes import Passes, only_solution, require_fittable, solutions_of, solutions_of_moments
from suora.inference.prediction import Scores, interval_of, predict, predict_interval, residuals_of, score_source
from suora.inference.results import Results
from suora.numerics.basis import Submodel
from suora.numerics.design_matrix import AnotherPass
from suora.numerics.double_double import Floats
from suora.numerics.moments import Moments
from suora.numerics.solution import CHOSEN, Method, Solution
from suora.wording import keyword

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from suora.design.effects import AbsorbedDesign
    from suora.inference.hypotheses import FTest
    from suora.views.findings import Findings


# What statsmodels and scikit-learn call things, and the way to each here.
_NAMES_ELSEWHERE = {
    "summary": "print(fit), or the tables fit.terms() and fit.overview()",
    "params": 'fit.coef, in the order of fit.names; fit["x"] is one coefficient',
    "coef_": "fit.coef, which starts with the intercept",
    "intercept_": 'fit["Intercept"]',
    "bse": "fit.std_error",
    "tvalues": "fit.t_value",
    "pvalues": "fit.p_value",
    "resid": "fit.residuals(data) or fit.observations(data), as a fit holds no rows",
    "fittedvalues": "fit.predict(data), as a fit holds no rows",
    "rsquared": "fit.r2",
    "rsquared_adj": "fit.adj_r2",
    "nobs": "fit.n",
    "ssr": "fit.sse",
    "df_resid": "fit.df_residual",
    "fvalue": "fit.f_value",
    "f_pvalue": "fit.f_p_value",
    "llf": "fit.log_likelihood",
    "cov_params": "fit.cov",
    "f_test": 'fit.test("a = b")',
    "get_prediction": "fit.predict_interval(data)",
    "get_influence": "fit.observations(data)",
    "fit": "the result of suora.fit as it is: it is already fitted",
}


class Fit(Results):
    """A fitted model. It holds no rows, so whatever needs rows takes them: `data`, or `X, y`.

    Most of what it can do is loaded when it is first used, so that a program pays only for what it calls.
    """

    def predict(self, data: Any, *, original_scale: bool = False, **unknown: Never) -> Any:
        """One fitted value for each row; NaN where an input is missing or the row breaks an aliased relation.

        `original_scale` undoes a transformation of the response, such as its logarithm. The result is then a median.
        """
        if unknown:
            raise UnknownKeyword(
                f"predict takes no {next(iter(unknown))}=. For intervals, call "
                'fit.predict_interval(data, kind="prediction", level=0.95), or kind="confidence" for the mean.'
            )
        return predict(self, data, original_scale)

    def predict_interval(
        self,
        data: Any,
        kind: Literal["prediction", "confidence"] = "prediction",
        level: float = 0.95,
        *,
        weights: Any = None,
        original_scale: bool = False,
    ) -> Any:
        """A table of `fitted`, `lower` and `upper`: for a new observation, or for the mean.

        `weights` are those of the new rows. By default a weighted fit finds them in `data` as it found its own.
        """
        return predict_interval(self, data, interval_of(self, kind, level, weights), original_scale)

    def score(self, data: Any, y: Any = None) -> Scores:
        """How well the model predicts these rows, each counted once."""
        return score_source(self.design, self.solution, self.design.open(data, y))

    def residuals(self, data: Any, y: Any = None) -> Floats:
        """Observed less fitted, for each row; NaN where a value is missing, or `where` or `exclude` leaves it out."""
        source = self.design.open(data, y, Roles(excluded=self.roles.excluded, where=self.roles.where))
        return np.concatenate(
            [np.empty(0), *(residuals_of(self.design, self.solution, each) for each in source.batches())]
        )

    def observations(
        self,
        data: Any,
        y: Any = None,
        *,
        weights: Any = None,
        counts: Any = None,
        cluster: Any = None,
        dfbetas: bool = False,
    ) -> Any:
        """A table of each fitted row's residual and influence. Keywords that `fit` took as values are given again."""
        from suora.inference.influence import observation_columns

        source = self.fitted_rows(data, y, roles_of(weights, counts, cluster))
        return make_table(
            observation_columns(self.design, self.solution, source, dfbetas), table_kind(data), index_of=data
        )

    def check(
        self, data: Any, y: Any = None, *, weights: Any = None, counts: Any = None, cluster: Any = None
    ) -> "Findings":
        """What is wrong with the fit, if anything, and what to try next. It takes the rows as `observations` does."""
        from suora.inference.checks import check
        from suora.views.findings import Findings

        return Findings(
            check(self.design, self.solution, self.fitted_rows(data, y, roles_of(weights, counts, cluster)))
        )

    def correlation(self) -> Any:
        """A table of the predictors' correlations, under the fit's weights."""
        from suora.inference.collinearity import correlation_columns

        return make_table(correlation_columns(self.design, self.solution), self.table_kind)

    def vif(self, explain: bool = False) -> Any:
        """A table of variance inflation factors; `explain` adds the approximate relation behind each high one."""
        from suora.inference.collinearity import vif_columns

        return make_table(vif_columns(self.design, self.solution, explain), self.table_kind)

    def anova(self, type: int = 2) -> Any:
        """A table of each term's sum of squares and F: in order (type 1, classical), or after the others (2 and 3)."""
        from suora.inference.hypotheses import anova_columns, anova_notes

        columns = anova_columns(self.design, self.solution, type)
        announce(anova_notes(self.solution, columns))
        return make_table(columns, self.table_kind)

    def estimate(self, expressions: str | Sequence[str], level: float = 0.95) -> Any:
        """A table with a row for each expression of the coefficients, such as "a - b, -x / (2 * `x^2`)"."""
        from suora.inference.estimates import estimate_columns

        return make_table(estimate_columns(self.design, self.solution, expressions, level), self.table_kind)

    def means(
        self,
        data: Any,
        column: str,
        by: Any = None,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        *,
        original_scale: bool = False,
        weights: Any = None,
        counts: Any = None,
        cluster: Any = None,
    ) -> Any:
        """A table of estimated marginal means. Other factors count equally, and numbers stand at their mean or `at`."""
        from suora.inference.margins import mean_columns

        given = roles_of(weights, counts, cluster)
        return make_table(mean_columns(self, data, given, column, by, at, level, original_scale), table_kind(data))

    def pairwise(
        self,
        data: Any,
        column: str,
        by: Any = None,
        at: Mapping[str, Any] | None = None,
        adjust: str = "tukey",
        level: float = 0.95,
        *,
        weights: Any = None,
        counts: Any = None,
        cluster: Any = None,
    ) -> Any:
        """Each later mean less each earlier one. `adjust` is "tukey", "holm", "bonferroni" or "none"."""
        from suora.inference.margins import pairwise_columns

        given = roles_of(weights, counts, cluster)
        return make_table(pairwise_columns(self, data, given, column, by, at, level, adjust), table_kind(data))

    def slopes(
        self,
        data: Any,
        column: str,
        by: Any = None,
        level: float = 0.95,
        *,
        weights: Any = None,
        counts: Any = None,
        cluster: Any = None,
    ) -> Any:
        """A table of the derivative of the prediction by a column, averaged over the rows of each `by`, or all."""
        from suora.inference.margins import slope_columns

        return make_table(
            slope_columns(self, data, roles_of(weights, counts, cluster), column, by, level), table_kind(data)
        )

    def inverse_predict(
        self, y: Any, level: float = 0.95, replicates: int = 1, *, weights: Any = None, original_scale: bool = False
    ) -> Any:
        """A table of the `estimate` of the one predictor that gave each `y`, with its `lower` and `upper` limits.

        Each `y` is the mean of `replicates` readings, on the model's own scale unless `original_scale`.
        """
        from suora.inference.calibration import inverse_columns

        return make_table(
            inverse_columns(self, y, level, replicates, weights, original_scale), self.table_kind, index_of=y
        )

    def with_vcov(
        self,
        data: Any,
        y: Any = None,
        *,
        vcov: str = "classical",
        cluster: Any = None,
        lags: int | None = None,
        weights: Any = None,
        counts: Any = None,
    ) -> "Fit":
        """The same fit with other standard errors. It takes the rows as `observations` does."""
        from suora.inference.influence import require_same_rows

        if self.names and not self.solution.is_projection:
            raise SuoraError("This fit has no standard errors to replace. Its notes say why.")
        method = self.method if self.method in METHODS else "auto"
        if self.vcov == CHOSEN.label:
            raise SuoraError(
                "These terms were chosen from the same rows, so no standard errors hold. Fit them to new rows."
            )
        options = checked_options(None, None, vcov, lags, cluster, method, **self.penalty)
        given = roles_of(weights, counts, cluster)
        if self.first_stage and self.formula:  # the design lacks the instruments
            data = list(data) if isinstance(data, Iterator) else data
            source, design = open_model(self.formula, data, True, self.fitted_roles(given))
        else:
            source, design = self.fitted_rows(data, y, given), self.design.unlearned()
        source = source if source.repeatable else source.holding()
        require_same_rows(self.design, self.solution, self.fitted_rows(data, y, given) if self.first_stage else source)
        refitted = fit_source(source, design, options)
        announce(note for note in refitted.notes if note not in self.notes)
        return refitted

    def fixed_effects(self) -> Any:
        """A table of each absorbed level's `estimate` and `n`. The first effect holds the intercept."""
        return make_table(self.effect_columns(), self.table_kind)

    def iv_tests(self) -> Any:
        """A table of the tests of weak instruments, of endogeneity, and of overidentifying restrictions."""
        if not self.instrument_tests:
            raise SuoraError('This fit has no instruments. Write them after a |, as in "y ~ x | price ~ tax".')
        return make_table(self.instrument_columns(), self.table_kind)

    def test(self, hypothesis: str | Sequence[str]) -> "FTest":
        """The Wald test, under the fit's `vcov`, of linear equations such as "a = b, 2 * c = 1"."""
        from suora.inference.hypotheses import wald_test

        return wald_test(self.design, self.solution, hypothesis)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, which `suora.load` reads."""
        from suora.fitting.saving import save

        save(self, path)

    def plot(self, data: Any = None, y: Any = None, kind: str | None = None, **keywords: Any) -> "Figure":
        """A Matplotlib figure; without `kind`, the one that suits the model."""
        from suora.views.plots.kinds import plot_fit

        return plot_fit(self, data, y, kind, **keywords)

    def report(self, *data_and_path: Any, **keywords: Any) -> None:
        """Write one self-contained HTML file: `report(data, path)`, or `report(X, y, path)`."""
        from suora.views.report import write_report

        write_report(self, *data_and_path, **keywords)

    if not TYPE_CHECKING:  # a type checker would take any name for an attribute

        def __getattr__(self, name):
            if name in _NAMES_ELSEWHERE:
                raise UnknownAttribute(f"A suora fit has no {name}. Use {_NAMES_ELSEWHERE[name]}.")
            return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        from suora.views.summary import as_text

        return as_text(self)

    def _repr_html_(self) -> str | None:
        from suora.views.summary import as_html

        return None if self.solution.method is Method.NONE else as_html(self)


def build_fit(
    design: Design,
    solution: Solution,
    source: Source,
    notes: Iterable[str],
    working: Mapping[str, float] | None = None,
    options: Options = DEFAULTS,
) -> Fit:
    """`notes` are on the solution, and follow those on the reading and on the rows. None of them has warned yet."""
    notes = (*source.notes, *data_notes(design, solution.counts), *notes)
    if source.roles.where is not None:
        notes = (*source.matches.notes(source.roles.where), *notes)
    if source.roles.excluded:
        notes = dict.fromkeys((*notes, *exclusion_notes(source.roles.excluded)))
    if source.conventions:
        design.conventions = source.conventions
    if solution.counts.absorbed.rank:
        solution = replace(solution, absorbed_length=cast("AbsorbedDesign", design).absorbed_length)
    return Fit(
        design, solution, tuple(notes), source.roles, source.kind, working or {}, penalty=options.penalty_keywords
    )


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a model that `Fit.save` wrote."""
    from suora.fitting.saving import read_model

    return read_model(path, Fit)


def fit(
    formula: Any = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    intercept: bool = True,
    weights: Any = None,
    counts: Any = None,
    vcov: str = "classical",
    lags: int | None = None,
    cluster: Any = None,
    where: str | None = None,
    exclude: Any = None,
    method: str = "auto",
    ridge: float = 0.0,
    lasso: float = 0.0,
    standardize: bool = False,
    positive: bool = False,
    constraints: str | Sequence[str] | None = None,
) -> Fit:
    """Fit by least squares: `fit("y ~ a + b", data)` or `fit(X, y)`.

    `data` is a path or glob, a data frame, a dict of columns or an iterable of those. `weights` are precision
    weights and `counts` frequencies, each a column's name or one value a row; weights may be an
    expression, such as "1 / x^2". `where` fits only the rows that meet a condition. `vcov` is "classical", "HC0" to
    "HC3", or "HAC" with `lags`; `cluster` gives one or two groupings instead. `method` names a textbook route.
    `ridge` penalises the squared slopes and `lasso` their sizes, per standard deviation of each term if `standardize`.
    `positive` holds them non-negative, and `constraints` are such as "a + b = 1, a >= 0". `exclude` leaves out rows,
    named as `check` names them: a file's lines, pandas labels, or else positions.
    """
    options = checked_options(
        weights, counts, vcov, lags, cluster, method, ridge, positive, exclude, where, lasso, standardize, constraints
    )
    source, design = open_model(formula if X is None else X, data if y is None else y, intercept, options.roles)
    fitted = fit_source(source, design, options)
    announce(fitted.notes)
    return fitted


def open_model(first: Any, second: Any, intercept: bool, roles: Roles) -> tuple[Source, Design]:
    """A formula and its data, or X and y, with any means and knots learned."""
    source, design = open_rows(first, second, intercept, roles)
    return source, design.standardised(source)


def open_rows(first: Any, second: Any, intercept: bool, roles: Roles) -> tuple[Source, Design]:
    if first is None or second is None:
        raise SuoraError('Give a formula and data, as in fit("y ~ x", "data.csv"), or two arrays, as in fit(X, y).')
    if not isinstance(first, str):
        return open_arrays(first, second, roles), ArrayDesign(bool(intercept))
    if not intercept:
        raise SuoraError('intercept=False is for arrays. In a formula, write "y ~ 0 + x" instead.')
    from suora.design.formula import open_formula

    return open_formula(first, second, roles)


@np.errstate(all="ignore")
def fit_source(source: Source, design: Design, options: Options) -> Fit:
    """The fit of a source that has one response."""
    require_suited(design, options)
    if options.method != "auto" and not source.repeatable:
        source = source.holding()
    if is_robust := options.is_robust:
        source.require_repeatable("A robust or clustered standard error")
    passes = Passes(source, design, tries_rows=bool(options.lasso))
    design, working = passes.design, None
    if options.vcov in ("HC2", "HC3") and not design.has_leverages:
        raise SuoraError(
            f"{keyword('vcov', options.vcov)} needs each row's leverage, which is not known under several fixed "
            f"effects that cross. Use {keyword('vcov', 'HC1')} or {keyword('cluster')}, or write all effects but "
            "one as factors."
        )
    if design.formula and design.formula.structural:
        return _instrumented_fit(cast(Moments, passes.moments), passes if source.repeatable else None, source, options)
    solution = reference = only_solution(solutions_of(passes, options))
    notes: Iterable[str] = solution_notes(design, solution, options)
    if options.method != "auto":
        from suora.fitting.textbook import TextbookRoutes

        routes = TextbookRoutes(passes, solution)
        (solution, working, _), reference = routes.solve(options.method), routes.reference
        notes = routes.notes(solution)
    if is_robust and passes.moments is not None and reference.r is not None and design.n_columns:
        from suora.fitting.robust import robust_covariance

        moments = passes.moments
        if reference.method is Method.CONSTRAINED:
            moments = replace(moments, basis=Submodel(design, lambda norms, unused: reference.change))
        covariance, more = robust_covariance(
            moments, passes, reference, design.n_dense, design.names, options, source.roles.clusters
        )
        solution, notes = replace(solution, covariance=covariance), (*notes, *more)
    return build_fit(design, solution, source, notes, working, options)


@np.errstate(all="ignore")
def fit_moments(moments: Moments, source: Source, options: Options = DEFAULTS) -> Fit:
    """The fit of rows that cannot be read again. `source` gives the notes on the reading, the roles and the kind."""
    if options.method != "auto":
        raise SuoraError(f'method="{options.method}" needs the rows, which are not kept here. Use method="auto".')
    require_fittable(moments)
    require_suited(design := cast(Design, moments.basis), options)
    if moments.levels is not None:
        from suora.fitting.effects import absorbed

        moments = absorbed(moments, None)
    if design.formula and design.formula.structural:
        return _instrumented_fit(moments, None, source, options)
    design, solution = cast(Design, moments.basis), only_solution(solutions_of_moments(moments, None, options))
    return build_fit(design, solution, source, solution_notes(design, solution, options), options=options)


def _instrumented_fit(moments: Moments, another_pass: AnotherPass | None, source: Source, options: Options) -> Fit:
    from suora.fitting.instruments import two_stages

    second, first, tests = two_stages(moments, another_pass, options, source.roles.clusters)
    stages = {name: build_fit(*stage[:2], source, stage.notes) for name, stage in first.items()}
    return replace(build_fit(*second[:2], source, second.notes), first_stage=stages, instrument_tests=tests)
