"""`suora.fit_rolling`."""

import datetime as dt
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from suora.data.batch import Batch, Request, concatenated, rows_of
from suora.data.frames import make_table
from suora.data.grouping import by_columns
from suora.data.source import NO_ROWS
from suora.design.formula import FormulaDesign, open_formula
from suora.design.polynomials import top
from suora.design.subsets import SubsetRows, Subsets, batched_design
from suora.errors import Caution, SuoraError, announce
from suora.fitting.options import Options, passed_options
from suora.fitting.subsets import (
    DOUBTFUL_ERRORS,
    TEN_DIGITS,
    SubsetFitter,
    batch_fits,
    can_batch,
    has_doubtful_errors,
    in_chunks,
    is_in_range,
    subset_moments,
)
from suora.fitting.windows import Extent, Windows, find_windows
from suora.inference import statistics
from suora.inference.statistics import residual_std_error, std_error
from suora.numerics.basis import LEAST_ROUNDING, Basis, ChangeOfBasis
from suora.numerics.blocks import Block
from suora.numerics.double_double import MOST_SPLITS, Double, Floats, Indices, Mask, Real, allocated, rounded
from suora.numerics.moments import Moments, RowCounts
from suora.numerics.normal_equations import STANDARD, WANTED_DIGITS, NormalEquations, Verdicts
from suora.numerics.precision import solve_batch
from suora.numerics.sliding import WindowMoments
from suora.numerics.solution import Solution
from suora.numerics.sparse import SparseMatrix
from suora.numerics.threads import parallel_map
from suora.wording import shown

_WIDEST_SLIDING = 66  # columns of the basis; running sums hold all their products for each row
_FEWEST_PRECONDITIONED = 10_000  # windows; fewer are quick enough in extended precision
_MIXED_ROWS = 32_768


def fit_rolling(
    formula: str,
    data: Any,
    window: float | str | dt.timedelta | np.timedelta64 | None,
    *,
    on: str | None = None,
    by: str | Sequence[str] | None = None,
    min_rows: int | None = None,
    std_errors: bool = False,
    residuals: bool = False,
    r2: bool = False,
    sigma: bool = False,
    weights: Any = None,
    counts: Any = None,
    **keywords: Any,
) -> Any:
    """A table with the coefficients of the window that ends at each row: one row an input row, one column a term.

    `window` is a count of rows; a duration such as "30d", or a number, along the sorted column `on`; or None for
    all rows so far. With `by`, each group has its own windows. A window gives NaN until it has `min_rows` usable
    rows; by default, until a count of rows is reached, or else until there is a row for each coefficient.
    `std_errors` adds a column `<term>_std_error` for each term, and `residuals` the column `residual`: that of
    each row in its own window. `r2` and `sigma` add those columns.
    `data` and the other keywords, such as `weights` and `counts`, are those of `fit`.
    """
    options = passed_options("fit_rolling", weights=weights, counts=counts, **keywords)
    extent = Extent.checked(window, on)
    if min_rows is not None and not (isinstance(min_rows, Integral) and min_rows >= 1):
        raise SuoraError(f"min_rows must be a whole number from 1 up, not {min_rows!r}. Try min_rows=30.")
    along, labels = () if on is None else (on,), () if by is None else by_columns(by)
    source, model = open_formula(formula, data, options.roles, also=Request(along, labels, frozenset(along)))
    model.require_no_bar("fit_rolling")
    if not (batches := [batch for batch in source.batches() if batch.n_rows]):
        raise SuoraError(NO_ROWS)
    batch = concatenated(batches)
    del batches
    n_input, selected = batch.n_rows, None
    if options.roles.where is not None and batch.excluded is not None:
        batch = rows_of(batch, selected := np.flatnonzero(~batch.excluded))
    fitter = SubsetFitter(source, batch, model, options)
    design, matrix = fitter.design, fitter.matrix
    order, windows = find_windows(batch, matrix, extent, labels, min_rows, design.n_columns)
    table, rows = (
        _Table(
            design.names, batch.n_rows, windows.places, std_errors, {"residual": residuals, "r2": r2, "sigma": sigma}
        ),
        SubsetRows.of(matrix, order),
    )
    unsolved = windows
    with np.errstate(all="ignore"):
        if can_batch(design, options) and not design.learned:
            if not (options.is_robust or options.ridge) and design.n_basis <= _WIDEST_SLIDING:
                unsolved = _slide(design, rows, unsolved, table)
            unsolved = _gather(design, rows, unsolved, options, table)
        fitter.has_fitted = len(unsolved.n) < len(windows.n)
        _fit_apart(fitter, rows, unsolved, table)
    fitter.require_any_fit()
    _blank_without_reference(design, rows, windows, table)
    if table.residual is not None and matrix.kept is not None:
        table.residual[np.setdiff1d(np.arange(batch.n_rows), matrix.kept, assume_unique=True)] = np.nan
    announce((*source.notes, *table.cautions(windows.places, batch)))
    columns = table.columns
    if selected is not None:
        columns = {name: np.full(n_input, np.nan) for name in columns}
        for name, values in table.columns.items():
            columns[name][selected] = values
    return make_table(columns, source.kind, index_of=data)


class _Table:
    """The result, filled in as windows are solved."""

    def __init__(
        self, names: Sequence[str], n_rows: int, places: Indices, std_errors: bool, others: Mapping[str, bool]
    ) -> None:
        """`places` are the rows at which a window ends, each of which is yet to be filled."""
        headings = [
            *names,
            *(f"{name}_std_error" for name in names if std_errors),
            *(name for name, is_wanted in others.items() if is_wanted),
        ]
        if len(set(headings)) < len(headings):
            twice = next(heading for heading in headings if headings.count(heading) > 1)
            raise SuoraError(f"The result would have two columns named {shown(twice)}. Rename that column of the data.")
        values, has_no_window = np.empty((len(headings), n_rows)), np.ones(n_rows, dtype=bool)
        has_no_window[places] = False
        values[:, np.flatnonzero(has_no_window)] = np.nan
        self.names, self.columns = names, dict(zip(headings, values, strict=True))
        self.coef = values[: len(names)]
        self.std_error = values[len(names) : 2 * len(names)] if std_errors else None
        self.residual, self.r2, self.sigma = (
            self.columns[name] if is_wanted else None for name, is_wanted in others.items()
        )
        self.target = TEN_DIGITS if std_errors or any(others.values()) else STANDARD._replace(sse=math.inf)
        self.may_have_gaps = False
        self.short_of_digits: list[int] = []
        self.doubtful: list[int] = []

    def fill(
        self,
        places: Any,
        coef: Floats,
        std_error: Callable[[], Floats],
        residual: Callable[[], Floats],
        solution: Callable[[], Solution],
    ) -> None:
        if places[-1] - places[0] == len(places) - 1 and (places[1:] > places[:-1]).all():
            places = slice(places[0], places[-1] + 1)
        self.coef[:, places] = coef
        if self.std_error is not None:
            self.std_error[:, places] = std_error()
        if self.residual is not None:
            self.residual[places] = residual()
        if self.r2 is not None or self.sigma is not None:
            self.fill_quality(places, solution())

    def fill_quality(self, places: Any, solution: Solution) -> None:
        for column, figure in (self.r2, statistics.r_squared), (self.sigma, statistics.sigma):
            if column is not None:
                column[places] = figure(solution)

    def cautions(self, places: Indices, batch: Batch) -> Iterator[str]:
        gaps = places[np.isnan(self.coef[:, places]).any(axis=0)] if self.may_have_gaps else ()
        faults = (
            "some terms are aliased or have no rows, and their coefficients are NaN",
            f"fewer than {WANTED_DIGITS} digits are sure",
            DOUBTFUL_ERRORS,
        )
        doubtful = [] if self.std_error is None else self.doubtful
        for rows, fault in zip((gaps, self.short_of_digits, doubtful), faults, strict=True):
            if len(rows):
                yield Caution(
                    f"In {len(rows):,} of {len(places):,} windows {fault}. The first of them ends at "
                    f"{batch.locate(int(np.min(rows)))}; suora.fit on its rows says why."
                )


def _slide(design: FormulaDesign, rows: SubsetRows, windows: Windows, table: _Table) -> Windows:
    """Solve from running sums, in which a window costs the same whatever its length. Returns those left in doubt."""
    if rows.order is not None:  # running sums read each row more than once, and neighbours together
        rows = rows.in_order()
    plain, exact = _Slider(design, rows, table, 0), _Slider(design, rows, table, MOST_SPLITS)
    # Mixed inputs give the coefficients and the residuals, but not the response's own variation.
    if len(windows.n) >= _FEWEST_PRECONDITIONED and table.r2 is None and table.sigma is None:
        typical = windows.at([len(windows.n) * 5 // 8])
        if not plain.solved(typical)[1][0] and (
            preconditioned := _preconditioned(design, rows, exact.solved(typical)[0])
        ):
            windows = _Slider(design, preconditioned[0], table, 0, preconditioned[1]).solve(windows)
    if len((windows := plain.solve(windows)).n):
        table.may_have_gaps = True
        windows = exact.solve(windows, _determined_in_covers(design, rows, windows))
    return windows


class _Slider:
    """Solves windows from their running sums in one precision. No row is asked, so an open verdict is not sure."""

    def __init__(
        self, design: FormulaDesign, rows: SubsetRows, table: _Table, splits: int, mixing: "_Mixing | None" = None
    ) -> None:
        self._design, self._rows, self._table, self._splits, self._mixing = design, rows, table, splits, mixing
        self._sums = WindowMoments(design.n_basis, rows.values, self._weighted, bool(splits))

    def _weighted(self, rows: Indices, centres: Floats, exact: bool) -> tuple[Real, Real]:
        columns = self._rows.columns(self._design, rows, centres, exact)
        weights = [Double.of(values) if exact else values for values in self._rows.weights(rows) if values is not None]
        return columns, columns * math.prod(weights[1:], start=weights[0]) if weights else columns

    def solved(self, chunk: Windows, determined: Mask | None = None) -> tuple[NormalEquations, Mask]:
        """The equations of some windows, and which of them are sure."""
        gram, noise, centres = self._sums.of(chunk.starts, chunk.stops)
        design = batched_design(self._design, centres)
        basis = design if self._mixing is None else _Preconditioned(design, self._mixing)
        moments = Moments(basis, gram, noise, RowCounts(chunk.n, chunk.n), self._splits)
        equations = NormalEquations(moments, Verdicts(determined=determined))
        is_sure = (equations.shortfall(self._table.target) <= 1) & is_in_range(moments)
        if self._mixing is not None:
            is_sure &= (equations.rank == design.n_columns) & ~equations.is_exact_fit(design.n_columns)
        return equations, is_sure

    def solve(self, windows: Windows, determined: Mask | None = None) -> Windows:
        """Fill in the table, and return the windows that need more than this."""

        def fill(span: slice) -> Mask:
            chunk = windows.at(span)
            equations, is_sure = self.solved(chunk, None if determined is None else determined[:, span])
            coef, unit_errors, length = equations.estimates()
            self._table.may_have_gaps |= not equations.cholesky.is_clear
            self._table.fill(
                chunk.places,
                coef,
                lambda: residual_std_error(length, chunk.n - equations.rank) * unit_errors,
                lambda: _last_residuals(
                    self._design, self._rows, chunk, _centres(equations), _residual_map(equations), length
                ),
                equations.solution,
            )
            return is_sure

        if not (spans := list(self._sums.chunks(windows.starts, windows.stops))):
            return windows
        return windows.at(np.flatnonzero(~np.concatenate(parallel_map(fill, spans))))


def _centres(equations: NormalEquations) -> Floats:
    basis = equations.moments.basis
    return (basis.design if isinstance(basis, _Preconditioned) else basis).shifts.centres


def _residual_map(equations: NormalEquations) -> Real:
    """In the precision of the equations."""
    p = equations.change.n_terms
    return equations.remainder_maps(np.array([p])) * equations.change.units[p]


def _last_residuals(
    design: FormulaDesign, rows: SubsetRows, windows: Windows, centres: Floats, maps: Real, length: Floats
) -> Floats:
    """That of each window's last row. `length` is that of all its residuals."""
    block = Block(
        rows.columns(design, rows.at(windows.stops[:, None] - 1), centres[..., None], isinstance(maps, Double))
    )
    return np.where(length > 0, rounded(block.combine(maps))[0, :, 0], length)


def _window_moments(
    design: FormulaDesign, rows: SubsetRows, windows: Windows, chunk: Indices
) -> tuple[Moments, Subsets]:
    counts = RowCounts(windows.n[chunk], (windows.stops[chunk] - windows.starts[chunk]))
    return subset_moments(design, (rows, windows.starts, windows.stops), chunk, counts)


def _determined_in_covers(design: FormulaDesign, rows: SubsetRows, windows: Windows) -> Mask | None:
    """For each window, the columns that the rows show to be determined in a longer range that holds it.

    A relation that holds in every row of the range holds in the window. Neighbouring windows share one range, about
    twice their length, so the rows are asked a few times in all and not once for each window.
    """
    scales = np.frexp(windows.stops - windows.starts)[1]
    is_first = np.append(True, (np.diff(scales) != 0) | (np.diff(windows.starts >> scales) != 0))
    firsts = np.flatnonzero(is_first)
    starts, stops = windows.starts[firsts], windows.stops[np.append(firsts[1:], len(is_first)) - 1]
    # A cover has at least the observations of any of its windows, which is all that a verdict needs of their number.
    covers = Windows(starts, stops, np.maximum(stops - starts, windows.n[firsts]), firsts)
    determined = None
    for chunk in in_chunks(np.arange(len(firsts)), design):
        for problems, equations, is_sure in solve_batch(*_window_moments(design, rows, covers, chunk), STANDARD):
            if equations.is_determined is not None:
                if determined is None:
                    determined = np.zeros((len(equations.noise), len(firsts)), dtype=bool)
                determined[:, chunk[problems]] = equations.is_determined & is_sure
    return None if determined is None else determined.take(np.cumsum(is_first) - 1, axis=1)


def _gather(design: FormulaDesign, rows: SubsetRows, windows: Windows, options: Options, table: _Table) -> Windows:
    """Solve windows as groups are solved, each from its own rows. Returns those left in doubt."""
    is_solved = np.zeros(len(windows.n), dtype=bool)
    for chunk in in_chunks(np.arange(len(windows.n)), design):
        moments, subsets = _window_moments(design, rows, windows, chunk)
        for problems, solution, equations, _ in batch_fits(moments, subsets, options):
            own, centres = windows.at(chunk[problems]), subsets.centres[:, problems]
            maps = solution.residual_map[None] if equations is None else _residual_map(equations)
            residuals = partial(_last_residuals, design, rows, own, centres, maps, solution.residual_length)
            table.fill(own.places, solution.coef, partial(std_error, solution), residuals, partial(copy, solution))
            table.doubtful += own.places[has_doubtful_errors(solution)].tolist()
            is_solved[chunk[problems]] = table.may_have_gaps = True
    return windows.at(np.flatnonzero(~is_solved))


def _fit_apart(fitter: SubsetFitter, rows: SubsetRows, windows: Windows, table: _Table) -> None:
    """Fit windows one by one. A term that a window's own fit lacks is NaN."""
    kept = fitter.matrix.kept
    for start, stop, _, place in zip(*(values.tolist() for values in windows), strict=True):
        own = rows.at(np.arange(start, stop))
        fit = fitter.fit(own := own if kept is None else kept[own])
        places = {name: term for term, name in enumerate(fit.names)}
        terms = [places.get(name, -1) for name in table.names]
        table.coef[:, place], table.may_have_gaps = np.append(fit.coef, np.nan)[terms], True
        if table.std_error is not None:
            table.std_error[:, place] = np.append(fit.std_error, np.nan)[terms]
        if table.residual is not None:
            table.residual[place] = fitter.residual(fit, own[-1])
        table.fill_quality(place, fit.solution)
        if fit.digits < WANTED_DIGITS and np.isfinite(fit.coef).any():
            table.short_of_digits.append(place)
        if has_doubtful_errors(fit.solution):
            table.doubtful.append(place)


class _Mixing(NamedTuple):
    """Inputs that are replaced by what earlier ones leave of them in a typical window."""

    matrix: Floats  # the written columns, as they then are, in terms of those of the model
    inputs: list[int]
    magnitudes: Floats  # of all that went into each of those inputs
    rounding: Floats  # of every input


def _preconditioned(
    design: FormulaDesign, rows: SubsetRows, typical: NormalEquations
) -> tuple[SubsetRows, _Mixing] | None:
    """Take out of each input, once and in extended precision, what the earlier ones explain of it.

    Inputs that are collinear in one window are usually so in all. Plain moments of what is left of them are then good
    enough, at a tenth of the cost of extended ones. Only inputs that are terms, and in no other, are mixed.
    """
    spec, p = design.spec, design.n_columns
    shared = spec.inputs_by_level.union(*(monomial for monomial in spec.monomials if len(monomial) > 1))
    lone = {p: len(spec.inputs) - 1}
    for place, column in enumerate(design.columns):
        if column.degree == 1 and len(polynomial := column.numbers[0][1]) == 1:
            ((monomial, weight),) = polynomial.items()
            if (
                weight == 1
                and monomial[0] not in shared
                and sum(top(each) == monomial for other in design.columns for _, each in other.numbers) == 1
            ):
                lone[place] = monomial[0]
    written, places = typical.written()[..., 0], sorted(lone)
    if len(lone) < 2 or design.shifts.is_scaled or not np.isfinite(written).all() or np.any(typical.rank < p):
        return None
    matrix = np.eye(len(written))
    matrix[np.ix_(places, places)] = (written / written.diagonal())[np.ix_(places, places)]
    inputs, mixed, n_rows = list(rows.inputs), [lone[place] for place in places[1:]], rows.inputs[0].shape[0]
    for index in mixed:
        inputs[index] = allocated((n_rows,), exact=True)

    def mix(start: int) -> None:
        span = slice(start, start + _MIXED_ROWS)
        own = {place: Double.of(rows.inputs[index][span]) for place, index in lone.items()}
        for count, place in enumerate(places[1:], 1):
            inputs[lone[place]][span] = sum((own[other] * matrix[other, place] for other in places[:count]), own[place])

    parallel_map(mix, range(0, n_rows, _MIXED_ROWS))
    largest = np.array([np.abs(rounded(rows.inputs[lone[place]])).max() for place in places])
    rounding = design.shifts.rounding.copy()
    rounding[mixed] = max(rounding[list(lone.values())].max(), LEAST_ROUNDING)
    magnitudes = (largest @ np.abs(matrix[np.ix_(places, places)]))[1:]
    return replace(rows, inputs=inputs), _Mixing(matrix, mixed, magnitudes, rounding)


class _MixedColumns(ChangeOfBasis):
    """A change to written columns that are mixed, and then from those to the model's own."""

    def __init__(self, mixed: ChangeOfBasis, matrix: Floats) -> None:
        self._mixed, self._matrix = mixed, matrix
        self.n_terms, self.responses, self.units = mixed.n_terms, mixed.responses, mixed.units
        self.is_scaled, self.from_basis = mixed.is_scaled, mixed.from_basis

    def as_written(self, combinations: Real) -> Floats:
        return np.tensordot(self._matrix, self._mixed.as_written(combinations), 1)

    # These two serve only windows that are aliased or exact, for which mixed inputs do not speak.
    @property
    def from_written(self) -> SparseMatrix:  # type: ignore[override]
        return self._mixed.from_written

    @property
    def to_written(self) -> SparseMatrix:  # type: ignore[override]
        return self._mixed.to_written


class _Preconditioned(Basis):
    """The basis of mixed inputs. They keep the rounding of all that went into them."""

    def __init__(self, design: FormulaDesign, mixing: _Mixing) -> None:
        self.design, self._matrix, sizes = design, mixing.matrix, design.shifts.centres.copy()
        sizes[mixing.inputs] = mixing.magnitudes[:, None]
        self.shifts = design.shifts._replace(centres=sizes, rounding=mixing.rounding[:, None])

    def change_of_basis(self, norms: Floats, unused: Collection[int] = ()) -> ChangeOfBasis:
        return _MixedColumns(self.design.change_of_basis(norms, unused), self._matrix)

    def rounding(self, sizes: Floats, relative: Floats) -> Floats:
        return self.design.with_shifts(self.shifts).rounding(sizes, relative)


def _blank_without_reference(design: FormulaDesign, rows: SubsetRows, windows: Windows, table: _Table) -> None:
    """A column means one thing in every row, so it is NaN where a window lacks the level that it is measured from."""
    for factor, codes in enumerate(rows.codes):
        reference = design.level_orders[factor][0]
        seen_before = np.append(0, np.cumsum((codes if rows.order is None else codes[rows.order]) == reference))
        lacking = windows.places[seen_before[windows.stops] == seen_before[windows.starts]]
        for values in (table.coef, table.std_error):
            if values is not None:
                values[np.ix_(_measured_from(design, factor, reference), lacking)] = np.nan


def _measured_from(design: FormulaDesign, factor: int, reference: int) -> list[int]:
    """The contrasts with a reference level, and the columns that stand for the level itself."""
    with_every_level = {column.term for column in design.columns if (factor, reference) in column.levels}
    affected: set[int] = set()
    for place, column in enumerate(design.columns):
        rest = {level for level in column.levels if level[0] != factor}
        if len(rest) < len(column.levels) and column.term not in with_every_level:
            alike = [at for at, other in enumerate(design.columns) if other.numbers == column.numbers]
            affected.update([place], [at for at in alike if set(design.columns[at].levels) == rest] or alike)
    return sorted(affected)
