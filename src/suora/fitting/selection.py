"""`suora.select`: a penalty or a subset of the terms, chosen from the moments of folds."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from numbers import Real
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from suora.data.frames import make_table
from suora.data.source import Source
from suora.design.design import Design
from suora.design.effects import AbsorbedDesign
from suora.design.table_matrix import FormulaMatrix
from suora.errors import SuoraError, announce
from suora.fitting.effects import absorbed
from suora.fitting.fit import Fit, build_fit, open_model
from suora.fitting.folds import Folds, training_moments
from suora.fitting.notes import solution_notes
from suora.fitting.options import DEFAULTS, Options, one_of, passed_options
from suora.fitting.passes import Passes, only_solution, solutions_of
from suora.fitting.submodels import Subfit
from suora.inference.statistics import information_criteria, normal_log_likelihood
from suora.numerics.centred import CentredProducts, MomentProducts, RowProducts
from suora.numerics.design_matrix import DesignMatrix
from suora.numerics.double_double import ONE_PASS_SPLITS, TINY, Floats, Indices, Mask
from suora.numerics.moments import Moments, RowCounts
from suora.numerics.normal_equations import NormalEquations
from suora.numerics.precision import solve
from suora.numerics.solution import CHOSEN, Solution
from suora.numerics.solvers.constrained import constrained_solution
from suora.numerics.solvers.penalties import Penalty, lasso_path, ridge_path
from suora.numerics.solvers.rows import WholeMatrix
from suora.numerics.solvers.subsets import MOST_WORK, Search, exhaustive_work
from suora.numerics.threads import pairwise_sum, serial_blas
from suora.views.choice import Choice, choice_text
from suora.wording import keyword, shown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PENALTIES, SEARCHES = ("lasso", "ridge", "elastic-net"), ("subsets", "forward", "backward")
_N_PENALTIES, _MOST_PENALTIES = 100, 10_000
_LEAST_SHARE, _LEAST_SHARE_IF_WIDE = 1e-3, 1e-2  # of the largest lasso
_RIDGES = 1e3, 1e-5  # the ends of their range, over a column's typical sum of squares
_ALIASED, _LOST = 1e-9, 1e-14  # of a column's length, in a model with aliased terms and in one without
_RULES = {"min": "", "1se": ", as the simplest within a standard error of the best"}
_MOST_STEPPED = 2000  # columns


@dataclass(frozen=True, eq=False, repr=False)
class Selected(Choice):
    """`table` has a row for each candidate, and `best` is the fit of the chosen one to all the rows."""

    best: Fit

    @property
    def table(self) -> Any:
        return make_table(self.columns, self.best.table_kind)

    def plot(self, ax: Any = None) -> "Figure":
        """The error of each candidate, with its band, beside the paths of the coefficients. `ax` is two axes."""
        from suora.views.plots.choice import draw_choice

        return draw_choice(self, ax)

    def __repr__(self) -> str:
        return f"{choice_text(self)}\n\n{self.best!r}"


def select(
    formula: Any = None,
    data: Any = None,
    method: str = "lasso",
    *,
    folds: Any = 10,
    seed: int = 0,
    penalties: Any = None,
    l1_ratio: float | None = None,
    criterion: str = "cv",
    rule: str = "min",
    standardize: bool | None = None,
    X: Any = None,
    y: Any = None,
    intercept: bool = True,
    **keywords: Any,
) -> Selected:
    """Choose a penalty ("lasso", "ridge", "elastic-net") or the terms ("subsets", "forward", "backward").

    Each fold repeats the whole choice on its own training rows. `rule` takes the least error ("min"), or the simplest
    model within a standard error of it ("1se"). Terms may be chosen by the `criterion` "aic" or "bic" instead.
    `folds` is as in `cross_validate`, and the other keywords are those of `fit`.
    """
    method, criterion = (
        one_of("method", method, PENALTIES + SEARCHES),
        one_of("criterion", criterion, ("cv", "aic", "bic")),
    )
    rule, options, is_search = (
        one_of("rule", rule, ("min", "1se")),
        passed_options("select", **keywords),
        method in SEARCHES,
    )
    unsuited = {
        **dict.fromkeys(options.penalty_keywords.keys() - (() if is_search else {"positive"}), True),
        "vcov": options.vcov != "classical",
        "cluster": bool(options.roles.clusters),
        "penalties": is_search and penalties is not None,
        "standardize": is_search and standardize is not None,
        "l1_ratio": method != "elastic-net" and l1_ratio is not None,
        "criterion": not is_search and criterion != "cv",
        "rule": criterion != "cv" and rule != "min",
    }
    if name := next(filter(unsuited.__getitem__, unsuited), None):
        raise SuoraError(
            f"A choice by {method}{f' and {criterion}' * (name == 'rule')} takes no {keyword(name)}. Drop it."
        )
    ratio = 0.5 if l1_ratio is None else l1_ratio
    if not (isinstance(ratio, Real) and 0 < ratio <= 1):
        raise SuoraError(
            f"l1_ratio is the lasso's share of the penalty, above 0 and at most 1, not {ratio!r}. Try 0.5."
        )
    levels = None if penalties is None else _checked_penalties(penalties)
    splitter, roles = Folds.checked(folds, seed, options.roles) if criterion == "cv" else (None, options.roles)
    source, design = open_model(formula if X is None else X, data if y is None else y, intercept, roles)
    if design.formula and design.formula.structural:
        raise SuoraError(
            "select takes no instruments, as two-stage least squares does not seek the least error. Leave them out."
        )
    with np.errstate(all="ignore"):
        problem = FoldProducts(source, design, splitter)
        if is_search:
            chosen = _search(problem, method, criterion, rule)
        else:
            options = options._replace(standardize=standardize is None or bool(standardize))
            chosen = _penalise(problem, method, levels, float(ratio) if method == "elastic-net" else 1.0, rule, options)
    announce(chosen.best.notes)
    return chosen


def _checked_penalties(penalties: Any) -> Floats:
    with suppress(TypeError, ValueError):
        levels = np.unique(np.asarray(penalties, dtype=np.float64))[::-1]
        if (
            np.ndim(penalties) == 1
            and 0 < len(levels) <= _MOST_PENALTIES
            and (levels >= 0).all()
            and levels[0] < math.inf
        ):
            return levels
    raise SuoraError(
        f"penalties is a list of up to {_MOST_PENALTIES:,} finite numbers, none negative, not {shown(penalties)}. "
        "Try [1, 0.1, 0.01]."
    )


class FoldProducts:
    """The centred products of all the rows, and of the training and the held-out rows of each fold."""

    def __init__(self, source: Source, design: Design, folds: Folds | None) -> None:
        self._has_effects = bool(design.formula and design.formula.effects)
        source = source.holding() if self._has_effects and folds is not None and not source.repeatable else source
        self.passes = passes = Passes(source, design, None if self._has_effects else folds)
        self._folds = folds
        if passes.design.n_columns == passes.design.has_intercept:
            raise SuoraError("The model has no slopes to choose among. Add some terms.")
        if passes.is_by_rows:
            self.matrix: WholeMatrix | None = passes.whole_matrix()
        else:
            self.matrix, self._change = None, MomentProducts.unmixed(cast(Moments, passes.moments))
        self.counts = self.matrix.counts if self.matrix else cast(Moments, passes.moments).counts

    def whole(self, response: int = 0) -> CentredProducts:
        return (
            RowProducts(self.matrix, response)
            if self.matrix
            else MomentProducts(cast(Moments, self.passes.moments), self._change, response)
        )

    def of_rows(self, rows: Indices, response: int = 0) -> CentredProducts:
        """Of some of the rows in use, where all are in memory."""
        if self.matrix:
            return RowProducts(self.matrix.at(rows), response)
        return MomentProducts(cast(DesignMatrix, self.passes.matrix).subset(rows).moments(), self._change, response)

    def each(self, response: int = 0) -> Iterator[tuple[CentredProducts, CentredProducts]]:
        """The training rows and the held-out ones."""
        assert self._folds is not None
        passes, folds = self.passes, self._folds
        if self._has_effects:
            yield from self._within()
        elif self.matrix:
            numbers = np.concatenate([own for _, own in folds.each(passes.matrices())])
            for number in folds.in_order(len(numbers)):
                yield (
                    self.of_rows(np.flatnonzero(numbers != number), response),
                    self.of_rows(np.flatnonzero(numbers == number), response),
                )
        else:
            found = cast(Mapping[Hashable, Moments], cast(Moments, passes.moments).folds)
            parts = [found[number] for number in folds.in_order(self.counts.n_rows) if number in found]
            for moments in zip(training_moments(parts), parts, strict=True):
                yield (
                    MomentProducts(moments[0], self._change, response),
                    MomentProducts(moments[1], self._change, response),
                )

    def _within(self) -> Iterator[tuple[CentredProducts, CentredProducts]]:
        """Each training set absorbs its own effects, in the basis of the whole, which its held-out rows lose too."""
        folds, source, design = cast(Folds, self._folds), self.passes.source, cast(AbsorbedDesign, self.passes.design)
        plain = replace(design.plain, formula=design.formula)

        def rows(number: int, test: Callable[[Any, int], Mask]) -> Iterator[FormulaMatrix]:
            for matrix, numbers in folds.each(map(plain.matrix, source.batches())):
                yield cast(FormulaMatrix, matrix).subset(np.flatnonzero(test(numbers, number)))

        for number in folds.in_order(sum(len(own) for _, own in folds.each(map(plain.matrix, source.batches())))):
            training = absorbed(
                pairwise_sum(matrix.moments(ONE_PASS_SPLITS) for matrix in rows(number, np.not_equal)), None
            )
            own = cast(AbsorbedDesign, training.basis)
            held_out = reduce(Moments.plus, (own.demeaned(matrix).moments() for matrix in rows(number, np.equal)))
            if not held_out.counts.n:
                raise SuoraError(
                    "A fold has no row whose fixed effects the other folds know. Choose folds that cut across "
                    "the levels."
                )
            yield MomentProducts(training, self._change), MomentProducts(held_out, self._change)

    def errors(self, fit: Callable[[CentredProducts], Floats]) -> dict[str, Floats]:
        """`fit` gives a column of slopes for each candidate. The mean pools all held-out rows."""
        found = [
            (held_out.squared_errors(training, fit(training)), held_out.weight) for training, held_out in self.each()
        ]
        sse, weights = map(np.array, zip(*found, strict=True))
        spread = np.std(sse / weights[:, None], axis=0, ddof=1)
        return {"cv_mse": sse.sum(axis=0) / weights.sum(), "cv_std_error": spread / math.sqrt(len(weights))}

    def best(self, design: Design, solution: Solution, notes: Iterable[str], options: Options = DEFAULTS) -> Fit:
        fit = build_fit(design, solution, self.passes.source, notes, options=options)
        return replace(fit, roles=fit.roles._replace(clusters=()))


def _chosen(columns: Mapping[str, Any], criterion: str, rule: str) -> int:
    """The candidates come with the simplest first."""
    errors = np.nan_to_num(
        columns["cv_mse" if criterion == "cv" else criterion], nan=np.inf, neginf=-np.inf, posinf=np.inf
    )
    least = int(errors.argmin())
    return least if rule == "min" else int(np.argmax(errors <= errors[least] + columns["cv_std_error"][least]))


def _penalise(
    problem: FoldProducts, method: str, levels: Floats | None, l1_ratio: float, rule: str, options: Options
) -> Selected:
    whole, design = problem.whole(), problem.passes.design
    penalty = options.penalty(design)
    if levels is None and method == "ridge":
        levels = float(np.mean(whole.squares / whole.penalty_scales(penalty.standardize) ** 2) or 1.0) * np.geomspace(
            *_RIDGES, _N_PENALTIES
        )
    elif levels is None:
        share = _LEAST_SHARE if whole.n_rows > len(whole.squares) else _LEAST_SHARE_IF_WIDE
        # A little above the least penalty that leaves no slope, which its own rounding could undercut.
        levels = (penalty.largest_lasso(whole) * (1 + 1e-10) / l1_ratio or 1.0) * np.geomspace(1, share, _N_PENALTIES)
    path = partial(
        ridge_path if method == "ridge" else partial(lasso_path, l1_ratio=l1_ratio), penalty=penalty, levels=levels
    )
    with serial_blas():
        slopes, errors = path(whole), problem.errors(path)
    columns = {"penalty": levels, "n_terms": np.count_nonzero(slopes, axis=0), **errors}
    level = float(levels[place := _chosen(columns, "cv", rule)])
    ridge, lasso = (level, 0.0) if method == "ridge" else (whole.weight * level * (1 - l1_ratio), level * l1_ratio)
    options = options._replace(ridge=ridge, lasso=lasso, standardize=options.standardize and level > 0)
    solution = _without_errors(only_solution(solutions_of(problem.passes, options)))
    notes = [
        *solution_notes(design, solution, options),
        f"The penalty, and so the terms, were chosen from the data by cross-validation{_RULES[rule]}.",
    ]
    if 1 < len(levels) == place + 1 and level > 0 and method != "ridge" and columns["n_terms"][place] < len(slopes):
        notes.append(f"That is the least penalty tried. To try less, give {keyword('penalties')}.")
    best = problem.best(design, solution, notes, options)
    return Selected(
        method, "cv", columns, place, _slope_names(design), whole.written(slopes), whole.spreads * whole.units, best
    )


def _slope_names(design: Design) -> tuple[str, ...]:
    return design.names[design.has_intercept :]


def _without_errors(solution: Solution) -> Solution:
    """A fit that was chosen for how well it fits has smaller errors and p-values than it deserves."""
    if solution.r is None:
        return solution
    blank = np.full(len(solution.coef), np.nan)
    return replace(solution, covariance=CHOSEN._replace(root=blank[:, None], std_error=blank))


def _search(problem: FoldProducts, method: str, criterion: str, rule: str) -> Selected:
    passes, whole, counts = problem.passes, problem.whole(), problem.counts
    design, first = passes.design, int(passes.design.has_intercept)
    labels, terms = list(design.terms), [[place - first for place in places] for places in design.terms.values()]
    variables = [set(design.variables[label]) for label in labels]
    parts = [
        {other for other, theirs in enumerate(variables) if theirs < own} if len(own) > 1 else set()
        for own in variables
    ]
    _require_searchable(method, terms, counts)
    equations = (
        None if problem.matrix else solve(cast(Moments, passes.moments), passes if passes.source.repeatable else None)
    )

    def searched(
        products: CentredProducts, equations: NormalEquations | None = None
    ) -> tuple[list[list[int]], tuple[Floats, Floats, Indices]]:
        factor, has_aliases = _factor_of(products, equations)
        search = Search(factor, terms, parts, _ALIASED if has_aliases else _LOST)
        subsets = {"subsets": search.best_subsets, "forward": search.forward, "backward": search.backward}[method]()
        return subsets[:most], search.fits(subsets[:most])

    # More terms than this would leave no residuals.
    most = max(min(len(terms), counts.n_free - first - 1), 0) + 1
    subsets, (slopes, lengths, ranks) = searched(whole, equations)
    lengths = lengths * whole.response_unit
    aic, bic = information_criteria(
        normal_log_likelihood(counts, np.maximum(lengths, TINY)), ranks + first + counts.absorbed.rank, counts.n
    )
    texts = [" + ".join(labels[term] for term in sorted(subset)) for subset in subsets]
    columns = {"n_terms": np.arange(len(subsets)), "terms": texts, "sse": lengths**2, "aic": aic, "bic": bic}
    if criterion == "cv":
        columns |= problem.errors(lambda training: searched(training)[1][0])
    subset = sorted(subsets[place := _chosen(columns, criterion, rule)])
    own, solution = _fit_of_subset(problem, equations, [labels[term] for term in subset])
    solution = _without_errors(solution)
    how = {"cv": "cross-validation", "aic": "AIC", "bic": "BIC"}[criterion] + _RULES[rule]
    note = (
        f"The terms were chosen from the data, by {how}. Standard errors and p-values would flatter them, so there "
        "are none; for those, fit the terms to new rows."
    )
    best = problem.best(own, solution, (*solution_notes(own, solution, DEFAULTS), note))
    return Selected(
        method,
        criterion,
        columns,
        place,
        _slope_names(design),
        whole.written(slopes),
        whole.spreads * whole.units,
        best,
    )


def _require_searchable(method: str, terms: Sequence[Sequence[int]], counts: RowCounts) -> None:
    sizes, instead = list(map(len, terms)), f"Use {keyword('method', 'lasso')}"
    if method == "subsets" and (len(sizes) > 30 or exhaustive_work(sizes) > MOST_WORK):
        raise SuoraError(
            f"Trying every subset of {len(sizes):,} terms with {sum(sizes):,} columns would take too long: the "
            f"limit is about 22 terms of one column. {instead} or {keyword('method', 'forward')}."
        )
    if sum(sizes) > _MOST_STEPPED:
        raise SuoraError(f"Steps take at most {_MOST_STEPPED:,} columns, and this model has {sum(sizes):,}. {instead}.")
    if method == "backward" and sum(sizes) + 1 >= counts.n_free:
        raise SuoraError(
            f"Backward steps start from all {sum(sizes):,} columns, which {counts.n:,} rows cannot fit. {instead} "
            f"or {keyword('method', 'forward')}."
        )


def _factor_of(products: CentredProducts, equations: NormalEquations | None) -> tuple[Floats, bool]:
    """A matrix with the products of the centred slopes' columns and the response, and whether some may be aliased."""
    if isinstance(products, RowProducts):
        matrix = products.matrix
        return matrix.reflected(np.column_stack((matrix.dense() * (products.squares > 0), products.target))), True
    solution = (equations or solve(cast(MomentProducts, products).moments, None)).solution()
    first, unit = int(solution.change.has_intercept), products.response_unit
    columns = (solution.written_factor() / solution.change.term_units)[first:, first:] * (products.squares > 0)
    factor = np.column_stack(
        (np.pad(columns, ((0, 1), (0, 0))), np.append(solution.effects[first:], solution.residual_length) / unit)
    )
    return factor, not solution.kept.all()


def _fit_of_subset(
    problem: FoldProducts, equations: NormalEquations | None, labels: list[str]
) -> tuple[Design, Solution]:
    """A formula loses the other terms. Arrays keep their columns, with slopes of zero, so that X can be given whole."""
    passes, design = problem.passes, problem.passes.design
    rows = passes if passes.source.repeatable else None
    if design.formula is not None:
        if not (labels or design.formula.intercept):
            raise SuoraError(
                "No term does better than predicting zero, and there is no intercept. Add one to the formula."
            )
        formula = replace(design.formula, terms=tuple(design.variables[label] for label in labels))
        found = Subfit.of(cast(Moments, passes.moments), rows, formula)
        return found.design, found.in_own_basis(found.solution)
    if equations is None:
        equations = solve(cast(DesignMatrix, passes.matrix).moments(), rows)
    held = frozenset(place for place, label in enumerate(design.terms) if label not in labels)
    return design, constrained_solution(equations, 0, rows, Penalty(held=held))
