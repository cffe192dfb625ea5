"""Inverse prediction: the value of the one predictor that gave a reading, with Fieller's limits.

The limits are where the prediction band meets the reading (Draper and Smith 1998, section 3.2). The curve and its band
are first taken on a grid that reaches far past the data, and each crossing is then narrowed down by bisection.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from numbers import Integral
from typing import Any, cast

import numpy as np

from suora.data.arrays import as_matrix, as_vector
from suora.data.batch import Batch, Given, Numbers, Request, Roles, loose
from suora.data.columns import to_host
from suora.data.opening import open_table
from suora.design.computed import ComputedColumn, with_computed
from suora.design.design import check_weights
from suora.design.formula import FormulaDesign
from suora.design.transforms import Evaluator
from suora.errors import Caution, SuoraError, announce
from suora.formula.tree import Expression, Name, columns_of
from suora.formula.unparse import quote
from suora.inference.prediction import Interval, Predictor
from suora.inference.results import Results
from suora.inference.statistics import t_quantile
from suora.numerics.double_double import Floats, Indices, Mask
from suora.wording import counted, keyword, listed

_INSIDE, _OUTSIDE = 257, 300  # points of the grid, in the data and on either side
_FARTHEST = 1e15  # spans of the data
_HALVINGS = 60
_READINGS = 1000  # at a time


class Calibration:
    """`weights` are those of the readings, unless they follow from the fit's expression of x and y."""

    def __init__(self, fit: Results, level: float, replicates: Any, original_scale: bool) -> None:
        fit.design.require_no_bar("Inverse prediction")
        design = self._design = fit.design
        if len(design.numeric_columns) != 1 or design.factors:
            raise SuoraError(
                "Inverse prediction needs a model of one numeric predictor and no factor, but this one has "
                f"{listed([*design.numeric_columns, *design.factor_levels]) or 'none'}. Fit each group on its own."
            )
        if not (isinstance(replicates, Integral) and int(replicates) >= 1):
            raise SuoraError(
                f"replicates is how many readings each y is the mean of, not {replicates!r}. Give 1 or more."
            )
        self._fit, self._column, self._replicates = fit, design.numeric_columns[0], int(replicates)
        self._is_original = original_scale and design.formula is not None
        self._predictor = Predictor(design, fit.solution, Interval("confidence", level))
        self._margin = t_quantile(level, fit.df_test) * fit.sigma
        self._known_range = design.ranges.get(Name(self._column)) if isinstance(design, FormulaDesign) else None
        self._grid, self._inside = self._searched()
        self._fitted, self._margins = self._band(self._grid)
        if not np.ptp(self._fitted[self._inside]) > 0:
            raise SuoraError("The fitted curve is flat, so a reading says nothing of the predictor. Check the model.")
        self._n_outside = self._n_unmet = self._n_unbounded = 0

    def _band(self, x: Floats) -> tuple[Floats, Floats]:
        """The curve, and the half-width of its confidence band."""
        figures = self._predictor(self._design.batch_of({self._column: x}, {}))
        return figures["fitted"], figures["upper"] - figures["fitted"]

    def _defined(self, x: Floats) -> Mask:
        if not isinstance(design := self._design, FormulaDesign):
            return np.isfinite(x)
        evaluator = Evaluator(design.batch_of({self._column: x}, {}), None, design.learned, is_strict=False)
        largest = 1e140 ** (1 / design.spec.degree)
        expressions = (*design.spec.inputs[:-1], *design.formula.offsets)
        return cast(
            Mask, np.logical_and.reduce([np.abs(evaluator.values(each, slice(None))) < largest for each in expressions])
        )

    def _searched(self) -> tuple[Floats, slice]:
        """The grid, as far as the model is defined around the data, and the part of it that is among the data."""
        low, high = self._known_range or self._range_by_leverage()
        steps = (high - low) * np.geomspace(1 / _INSIDE, _FARTHEST, _OUTSIDE)
        parts = [low - steps, np.linspace(low, high, _INSIDE), high + steps]
        if low > 0:  # logarithms bend most near zero
            parts += [np.geomspace(low, high, _INSIDE), low / np.geomspace(1, _FARTHEST**2, _OUTSIDE)]
        grid = np.unique(np.concatenate(parts))
        is_defined = self._defined(grid)
        gaps = grid[~is_defined]
        is_near = (grid > gaps[gaps < low].max(initial=-np.inf)) & (grid < gaps[gaps > high].min(initial=np.inf))
        grid = grid[is_defined & is_near]
        return grid, slice(int(grid.searchsorted(low)), int(grid.searchsorted(high, "right")))

    def _range_by_leverage(self) -> tuple[float, float]:
        """Where the leverage is near its least, for a fit that has not kept the range of its rows."""
        reach = np.geomspace(1e-30, 1e30, 2400)
        grid = np.unique(
            [centre + sign * reach for centre in (0.0, self._design.shifts.centres[0]) for sign in (-1, 1)]
        )
        grid = grid[self._defined(grid)]
        margins = self._band(grid)[1] if self._margin > 0 else np.abs(grid - self._design.shifts.centres[0]) + 1
        if not np.isfinite(margins).any():
            raise SuoraError("Inverse prediction needs standard errors, and this fit has none. Its notes say why.")
        # At the ends of evenly spread rows, the band is about as many times as wide as there are coefficients.
        near = grid[margins <= max(self._fit.rank, 2) * np.nanmin(margins)]
        return float(near[0]), float(near[-1])

    def _weights(self, weights: Any, y: Floats) -> Callable[[Floats, Any], Any]:
        """The weight of the chosen readings, were they at x."""
        fit, design = self._fit, self._design
        if weights is not None:
            values = np.full(len(y), float(weights)) if np.ndim(weights) == 0 else as_vector("weights", weights, len(y))
            check_weights("weights", np.nan_to_num(values, nan=1.0, posinf=np.inf), "reading {}".format, False)
            return lambda x, chosen: values[chosen]
        if not fit.is_weighted:
            return lambda x, chosen: 1.0
        if isinstance(design, FormulaDesign) and (expression := weights_expression(fit)) is not None:
            own = y if self._is_original or isinstance(design.formula.response, Name) else design.original_scale()(y)

            def of_rows(x: Floats, chosen: Any) -> Floats:
                at, read = np.broadcast_arrays(x, own[chosen])
                columns = {
                    name: Numbers((at if loose(name) == loose(self._column) else read).ravel())
                    for name in columns_of(expression)
                }
                return (
                    Evaluator(Batch(at.size, columns, {}, str), None, {}, False)
                    .values(expression, slice(None))
                    .reshape(at.shape)
                )

            return of_rows
        raise SuoraError(
            f"The fit is weighted, so the limits depend on the weight of a reading. Give {keyword('weights')}, or fit "
            "with weights that are an expression of the predictor, such as "
            f"{keyword('weights', f'1 / {quote(self._column)}^2')}."
        )

    def __call__(self, y: Floats, weights: Any = None) -> dict[str, Floats]:
        """`estimate`, `lower` and `upper` for each reading."""
        weigh = self._weights(weights, y)
        if self._is_original:
            design = cast(FormulaDesign, self._design)
            design.original_scale()  # which refuses a response of several columns
            batch = Batch(len(y), dict.fromkeys(columns_of(design.formula.response), Numbers(y)), {}, str)
            y = Evaluator(batch, None, design.learned, is_strict=False).values(design.formula.response, slice(None))
            self._n_unmet += int(np.count_nonzero(~np.isfinite(y) & ~np.isnan(batch.numbers(min(batch.values)).values)))
        found, known = np.full((3, len(y)), np.nan), np.flatnonzero(np.isfinite(y))
        for start in range(0, len(known), _READINGS):
            chosen = known[start : start + _READINGS]
            found[:, chosen] = self._solved(y, chosen, weigh)
        return dict(zip(("estimate", "lower", "upper"), found, strict=True))

    def _solved(self, readings: Floats, chosen: Indices, weigh: Callable[[Floats, Any], Any]) -> Floats:
        grid, inside, y, places = self._grid, self._inside, readings[chosen], np.arange(len(self._grid))
        is_above = self._fitted > y[:, None]
        crosses = is_above[:, 1:] != is_above[:, :-1]
        if (is_twice := crosses[:, inside.start : inside.stop - 1].sum(axis=1) > 1).any():
            first, second = grid[inside][np.flatnonzero(crosses[is_twice.argmax(), inside.start : inside.stop - 1])[:2]]
            raise SuoraError(
                f"The curve meets the reading {y[is_twice.argmax()]:.6g} twice within the data, near {self._column} = "
                f"{first:.3g} and {second:.3g}. Fit only a range in which it rises or falls, with {keyword('where')}."
            )
        # Past the data, a crossing counts only if the curve has not turned on the way to it.
        rises = np.diff(self._fitted) > 0
        turns = np.append(0, np.cumsum(rises[1:] != rises[:-1]))
        crosses &= (turns >= turns[inside.start]) & (turns <= turns[inside.stop - 2])
        distances = np.maximum(np.maximum(grid[inside.start] - grid[:-1], grid[1:] - grid[inside.stop - 1]), 0)
        is_met, left = crosses.any(axis=1), np.where(crosses, distances, np.inf).argmin(axis=1)
        estimate = _bisected(
            lambda x: (self._band(x)[0] > y) == is_above[np.arange(len(y)), left], grid[left], grid[left + 1]
        )

        def is_in_band(x: Floats, band: tuple[Floats, Floats], rows: Any) -> Mask:
            own = self._margin**2 / self._replicates / np.asarray(weigh(x, rows))
            return cast(Mask, (band[0] - readings[rows]) ** 2 <= band[1] ** 2 + own)

        is_held = is_in_band(grid, (self._fitted, self._margins), chosen[:, None])
        limits: list[Floats] = []
        for ahead in (places <= left[:, None], places > left[:, None]):
            order = slice(None, None, -1 if not limits else 1)
            # The limit lies past the estimate, and past any other value among the data that the band holds.
            held_later = (
                np.cumsum((is_held & (places >= inside.start) & (places < inside.stop))[:, order][:, ::-1], axis=1)[
                    :, ::-1
                ]
                > 0
            )
            is_past = (ahead & ~is_held)[:, order] & ~held_later
            stop = is_past.argmax(axis=1)
            near = np.where(
                ahead[:, order][np.arange(len(y)), np.maximum(stop - 1, 0)],
                grid[order][np.maximum(stop - 1, 0)],
                estimate,
            )
            limit = _bisected(lambda x: is_in_band(x, self._band(x), chosen), near, grid[order][stop])
            limits.append(np.where(is_past.any(axis=1), limit, np.inf if limits else -np.inf))
        # Where the slope is in doubt, the band that holds the reading at one far end holds it at the other too.
        is_unbounded = np.isinf(limits).any(axis=0) & is_held[:, 0] & is_held[:, -1]
        found = np.array(
            [estimate, np.where(is_unbounded, -np.inf, limits[0]), np.where(is_unbounded, np.inf, limits[1])]
        )
        found[1:] = found[1:] if self._margin > 0 else estimate if self._margin == 0 else np.nan
        self._n_unmet += int(np.count_nonzero(~is_met))
        self._n_unbounded += int(np.count_nonzero(is_met & np.isinf(found).any(axis=0)))
        slack = (grid[inside.stop - 1] - grid[inside.start]) * (1e-9 if self._known_range else 0.5)
        self._n_outside += int(
            np.count_nonzero(
                is_met & ((estimate < grid[inside.start] - slack) | (estimate > grid[inside.stop - 1] + slack))
            )
        )
        return np.where(is_met, found, np.nan)

    def notes(self) -> Iterator[str]:
        """On all the readings so far."""
        if self._n_outside:
            yield Caution(
                f"The estimate of {counted(self._n_outside, 'reading')} lies outside the fitted values of "
                f"{self._column}, where the curve is untested."
            )
        if self._n_unmet:
            yield Caution(f"The curve never reaches {counted(self._n_unmet, 'reading')}, whose estimate is NaN.")
        if self._n_unbounded:
            yield Caution(
                f"For {counted(self._n_unbounded, 'reading')} the band never meets the reading on some side, so that "
                "limit is infinite."
            )


def weights_expression(fit: Results) -> Expression | None:
    """The fit's weights, if they follow from its one predictor and its response."""
    if fit.design.formula is None or fit.roles.weights is None or isinstance(fit.roles.weights, Given):
        return None
    known = {loose(name) for name in (*fit.design.numeric_columns, *columns_of(fit.design.formula.response))}
    with suppress(SuoraError):
        expression = ComputedColumn(fit.roles.weights).expression
        return expression if known.issuperset(map(loose, columns_of(expression))) else None
    return None


def _bisected(holds: Callable[[Floats], Mask], inner: Floats, outer: Floats) -> Floats:
    """The point at which a condition that holds at `inner` gives way, towards `outer`."""
    for _ in range(_HALVINGS):
        is_held = holds(middle := inner + (outer - inner) / 2)
        inner, outer = np.where(is_held, middle, inner), np.where(is_held, outer, middle)
    return inner


@np.errstate(all="ignore")
def inverse_columns(
    fit: Results, y: Any, level: float, replicates: Any, weights: Any, original_scale: bool
) -> dict[str, Floats]:
    readings = as_matrix("y", [y] if np.ndim(y) == 0 else to_host(y))
    calibration = Calibration(fit, level, replicates, original_scale)
    columns = calibration(as_vector("y", readings, len(readings)), weights)
    announce(calibration.notes())
    return columns


def inverse_batches(
    fit: Results, data: Any, level: float, replicates: int, weights: Any
) -> Iterator[tuple[Batch, dict[str, Floats]]]:
    """Each batch of a file of readings as it was written, with the estimates. It holds the response untransformed."""
    column = "y" if fit.design.formula is None else next(columns_of(fit.design.formula.response))
    if weights is None and weights_expression(fit) is None and not isinstance(fit.roles.weights, Given):
        weights = fit.roles.weights
    data, roles = with_computed(data, Roles(weights if isinstance(weights, str) else None))
    request = Request(
        (column,), numbers=frozenset({column}), verbatim=True, every_record=True, conventions=fit.design.conventions
    )
    source = open_table(data, request, roles, {})
    with np.errstate(all="ignore"):
        calibration = Calibration(fit, level, replicates, original_scale=True)
    for batch in source.batches():
        with np.errstate(all="ignore"):
            values = partial(Evaluator(batch, None, {}, is_strict=False).values, span=slice(None))
            found = calibration(values(Name(column)), weights if roles.weights is None else values(Name(roles.weights)))
        yield batch, found
    announce((*map(Caution, source.notes), *calibration.notes()))
