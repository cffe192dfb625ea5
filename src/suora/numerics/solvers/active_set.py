"""One active-set method for the lasso, non-negative slopes and linear constraints.

It minimises half the SSE, plus a ridge, plus a penalty on each slope's size, within any constraints. Slopes enter where
their gradient passes their penalty, and leave where a step would change their sign (Lawson and Hanson 1974; Osborne,
Presnell and Turlach 2000). Each step solves on the active slopes, so the end is an optimum and not a tolerance.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np
from scipy.linalg import lapack, null_space

from suora.errors import SuoraError
from suora.numerics.centred import CentredProducts
from suora.numerics.double_double import Floats, Indices, Mask

_SLACK = 1e-12  # of the response's length: a gradient that passes its penalty by less does not count
_TIED = 1e3  # times the slack: gradients that differ by less are equal
_SINGULAR = 1e-11  # added to a pivot below it. The step along a dependent column is then long, and a zero stops it
_MOST_PRODUCTS = 300_000_000  # of the active columns with all columns
_FEW = 8  # slopes that leave together; for more, it is quicker to factor anew
_MOST_ENTERING = 10  # at a time, where there are more terms than rows


class Constraints(NamedTuple):
    """`matrix @ values` is at least `bounds`, and equal to them where `is_equation`. `start` meets them all."""

    matrix: Floats
    bounds: Floats
    is_equation: Mask
    start: Floats


class ActiveSet:
    """It works on columns of length one, and keeps W, such that W'W is the inverse of the active columns' products."""

    def __init__(
        self,
        rows: Callable[[Indices], Floats],
        squares: Floats,
        targets: Floats,
        length: float,
        rank: int,
        is_positive: Mask | bool,
        constraints: Constraints | None = None,
    ) -> None:
        """`rows` gives products of columns, and `targets` those with the response, which has this `length`."""
        self._rows, self._rank, self._is_positive, self._slack = rows, rank, is_positive, _SLACK * length
        self._lengths = np.sqrt(squares)
        if constraints is not None:  # a constraint may move the slope of a constant
            self._lengths[(squares == 0) & constraints.matrix.any(axis=0)] = 1.0
        self._scales = np.divide(1.0, self._lengths, out=np.zeros(len(squares)), where=self._lengths > 0)
        self._targets, self._ridges = targets * self._scales, np.zeros(len(squares))
        self.size, self._inverse, self._products = 0, np.zeros((0, 0)), np.zeros((0, len(squares)))
        self._places, self._values, self._signs = np.zeros(0, np.intp), np.zeros(0), np.zeros(0)
        self._constraints, self.binding = constraints, list[int]()
        if constraints is not None:
            matrix = constraints.matrix * self._scales
            norms = np.linalg.norm(matrix, axis=1)
            self._constraints = constraints._replace(matrix=matrix / norms[:, None], bounds=constraints.bounds / norms)
            self.binding = np.flatnonzero(constraints.is_equation).tolist()
            if len(started := np.flatnonzero(constraints.start)):
                self._enter(started, np.sign(constraints.start[started]))
                self._values[: self.size] = (constraints.start * self._lengths)[started]

    @property
    def active(self) -> Indices:
        return self._places[: self.size]

    @property
    def slopes(self) -> Floats:
        return self._spread(self._values[: self.size])

    @property
    def signs(self) -> Floats:
        """Zero for a slope that is not active."""
        return np.sign(self._spread(self._signs[: self.size]))

    def _spread(self, values: Floats) -> Floats:
        spread = np.zeros(len(self._scales))
        spread[self.active] = values * self._scales[self.active]
        return spread

    def solved(self, gradient: Floats) -> Floats:
        """The step of the slopes that would remove a gradient from the active ones."""
        inverse = self._inverse[: self.size, : self.size]
        return self._spread(inverse @ (gradient * self._scales)[self.active] @ inverse)

    @property
    def shrinkage(self) -> float:
        """By how much the ridges lower the trace of the hat matrix."""
        return float(np.square(self._inverse[: self.size, : self.size]).sum(axis=0) @ self._ridges[self.active])

    def set_ridges(self, ridges: Floats) -> None:
        self._ridges, self._rank = ridges * self._scales**2, len(ridges) if ridges.any() else self._rank
        self._factor_from(0)

    def minimise(self, penalties: Floats) -> bool:
        """From the slopes as they stand. Returns whether the optimum was reached."""
        return self._minimise(penalties * self._scales, self._gradient()) is not None

    def path(self, weights: Floats, levels: Floats) -> Floats:
        """A column of slopes for each of some falling `levels` of the penalties `weights`.

        Between two changes of the active set the slopes are linear in the level (Efron and others 2004).
        """
        weights, found, done = weights * self._scales, np.zeros((len(levels), len(weights))), 0
        gradient = guess = self._gradient()
        while done < len(levels):
            level = levels[done]
            optimum = self._minimise(level * weights, gradient, guess)
            gradient, size, active = self._gradient() if optimum is None else optimum, self.size, self.active
            inverse, signs, values = self._inverse[:size, :size], self._signs[:size], self._values[:size]
            rates = inverse @ (weights[active] * signs) @ inverse
            drifts, reach = rates @ self._products[:size], 0.0
            guess = gradient - (level - levels[min(done + 1, len(levels) - 1)]) * drifts
            if (
                optimum is not None
                and not self._excess(guess, levels[min(done + 1, len(levels) - 1)] * weights).max() > 0
            ):
                room, closing = (
                    level * weights + self._slack - np.array([gradient, -gradient]),
                    weights - np.array([drifts, -drifts]),
                )
                closing[:, active] = 0.0
                closing[1] *= np.logical_not(self._is_positive)
                reach = min(
                    np.min(room / closing, where=closing > 0, initial=np.inf),
                    np.min(-values / rates, where=rates * signs < 0, initial=np.inf),
                )
            stop = max(int(np.count_nonzero(levels >= level - reach)), done + 1)
            found[done:stop, active] = values + np.multiply.outer(level - levels[done:stop], rates)
            if (done := stop) < len(levels):
                guess = gradient - (level - levels[done]) * drifts
        return (found * self._scales).T

    def _gradient(self) -> Floats:
        values = self._values[: self.size]
        gradient: Floats = self._targets - values @ self._products[: self.size]
        gradient[self.active] -= self._ridges[self.active] * values
        return gradient

    def _excess(self, gradient: Floats, penalties: Floats) -> Floats:
        """By how much each slope that is not active breaks its condition of optimality."""
        excess: Floats = (
            np.abs(gradient) if self._is_positive is False else np.where(self._is_positive, gradient, np.abs(gradient))
        ) - penalties
        excess[self.active] = 0.0
        return excess - self._slack

    def _minimise(self, penalties: Floats, gradient: Floats, guess: Floats | None = None) -> Floats | None:
        """Returns the gradient at the optimum. `guess` is what that is likely to be without new slopes."""
        is_signed = None if penalties.all() else (penalties > 0) | self._is_positive
        for step in range(100 + 20 * min(len(penalties), self._rank + 10)):
            reduced, leaving = gradient if step or guess is None else guess, None
            if self.binding and step:
                reduced, leaving = self._reduced(gradient, penalties)
            excess = self._excess(reduced, penalties)
            entering = (excess > 0).nonzero()[0]
            if step and leaving is None and not len(entering):
                return gradient
            most = (
                len(entering) if len(penalties) <= self._rank else min(max(self._rank - self.size, 1), _MOST_ENTERING)
            )
            if self._constraints is not None:  # one change at a time, or degenerate constraints could cycle
                entering, most = entering[: 0 if not step or leaving is not None else None], 1
                self.binding = [row for row in self.binding if row != leaving]
            if len(entering) > 1:
                # Of columns that repeat each other the earliest enters, whichever the rounding favours.
                steps = np.round(excess[entering] / (_TIED * self._slack or 1.0))
                entering = entering[np.argsort(-steps, kind="stable")[:most]]
            if len(entering):
                self._enter(entering, np.sign(reduced[entering]), are_optional=True)
            if self.size:
                self._descend(gradient[self.active] - penalties[self.active] * self._signs[: self.size], is_signed)
            gradient = self._gradient()
        return None

    def _reduced(self, gradient: Floats, penalties: Floats) -> tuple[Floats, int | None]:
        """The gradient less what the binding constraints bear, and an inequality that holds nothing back, if any."""
        assert self._constraints is not None
        matrix, active = self._constraints.matrix[self.binding], self.active
        multipliers = np.linalg.lstsq(
            matrix[:, active].T, gradient[active] - penalties[active] * self._signs[: self.size]
        )[0]
        pulls = np.where(self._constraints.is_equation[self.binding], 0.0, multipliers)
        return gradient - multipliers @ matrix, self.binding[int(pulls.argmax())] if pulls.max() > self._slack else None

    def _descend(self, residual: Floats, is_signed: Mask | None) -> None:
        """To the least point of the active slopes, dropping those that reach zero and binding the constraints met."""
        while size := self.size:
            inverse, values, signs = self._inverse[:size, :size], self._values[:size], self._signs[:size]
            step = self._feasible_step(residual) if self.binding else inverse @ residual @ inverse
            is_crossing = signs * (values + step) < 0
            if is_signed is not None:
                is_crossing &= is_signed[self.active]
            length, blocking = (1.0, None) if self._constraints is None else self._room(step)
            if blocking is None and not is_crossing.any():
                values += step
                return
            crossing = is_crossing.nonzero()[0]
            shares = np.maximum(-values[crossing] / step[crossing], 0.0)
            share = min(length, shares.min(initial=1.0))
            values += share * step
            residual = residual * (1 - share)
            if blocking is not None and share == length:
                self.binding.append(blocking)
            else:
                residual = self._leave(crossing[shares <= share], residual)

    def _feasible_step(self, residual: Floats) -> Floats:
        """Newton's step within the null space of the binding constraints."""
        assert self._constraints is not None
        axes = null_space(self._constraints.matrix[self.binding][:, self.active], 1e-12)
        products = self._products[: self.size, self.active] + np.diag(self._ridges[self.active])
        return cast(
            Floats,
            axes @ np.linalg.solve(axes.T @ products @ axes + _SINGULAR * np.eye(axes.shape[1]), residual @ axes),
        )

    def _room(self, step: Floats) -> tuple[float, int | None]:
        """The share of a step that the constraints allow, and the one that stops it."""
        assert self._constraints is not None
        matrix = self._constraints.matrix[:, self.active]
        rates, slacks = matrix @ step, np.maximum(matrix @ self._values[: self.size] - self._constraints.bounds, 0.0)
        rates[self.binding] = 0.0
        shares = np.where(rates < -_SLACK * (np.abs(matrix) @ np.abs(step)), slacks / -rates, np.inf)
        return (float(shares.min()), int(shares.argmin())) if shares.min() < 1 else (1.0, None)

    def _enter(self, places: Indices, signs: Floats, are_optional: bool = False) -> None:
        start, stop = self.size, self.size + len(places)
        if stop > len(self._places):
            self._make_room(stop)
        self._products[start:stop] = self._rows(places) * np.multiply.outer(self._scales[places], self._scales)
        self._places[start:stop], self._values[start:stop], self._signs[start:stop], self.size = (
            places,
            0.0,
            signs,
            stop,
        )
        self._factor_from(start, are_optional)

    def _make_room(self, size: int) -> None:
        if size * (width := len(self._scales)) > _MOST_PRODUCTS:
            raise SuoraError(
                f"Over {size - 1:,} of the {width:,} slopes are not zero, which is too many to hold. Raise the penalty."
            )
        room, used = min(max(2 * size, 64), width), self.size
        inverse, products = np.zeros((room, room)), np.empty((room, width))
        inverse[:used, :used], products[:used] = self._inverse[:used, :used], self._products[:used]
        self._inverse, self._products = inverse, products
        self._places = np.resize(self._places, room)
        self._values, self._signs = np.resize(self._values, room), np.resize(self._signs, room)

    def _factor_from(self, start: int, are_optional: bool = False) -> None:
        """Border W with the active columns from this place on. Optional ones end before one that is dependent."""
        if (stop := self.size) == start:
            return
        earlier, new = self._inverse[:start, :start], self._products[start:stop].take(self.active, axis=1)
        effects = new[:, :start] @ earlier.T
        left = new[:, start:] - effects @ effects.T
        left.flat[:: stop - start + 1] += self._ridges[self._places[start:stop]]
        lower, failed = lapack.dpotrf(left, True)
        if are_optional and stop > start + 1 and (failed or lower.diagonal().min() ** 2 < _SINGULAR):
            is_clear = lower.diagonal()[: failed - 1 if failed else None] ** 2 >= _SINGULAR
            self.size = start + max(int(np.append(is_clear, False).argmin()), 1)
            self._factor_from(start)
            return
        shift = _SINGULAR
        while failed or lower.diagonal().min() ** 2 < _SINGULAR / 2:
            lower, failed = lapack.dpotrf(left + shift * np.eye(stop - start), True)
            shift *= 10
        self._inverse[start:stop, start:stop] = own = lapack.dtrtri(lower, True)[0]
        self._inverse[start:stop, :start], self._inverse[:start, start:stop] = -own @ effects @ earlier, 0.0

    def _leave(self, positions: Indices, residual: Floats) -> Floats:
        """Drop some of the active slopes, and their entries of a vector."""
        for position in positions[::-1].tolist():
            self.size = last = self.size - 1
            if len(positions) <= _FEW:
                # A reflection leaves the column in the last row alone, which then goes with it.
                inverse = self._inverse[: last + 1, : last + 1]
                axis = inverse[:, position].copy()
                axis[last] += math.copysign(math.sqrt(axis @ axis), axis[last])
                inverse -= np.multiply.outer(axis * (2 / (axis @ axis)), axis @ inverse)
                inverse[:, position] = inverse[:, last]
            for values in self._places, self._values, self._signs, self._products, residual:
                values[position] = values[last]
        if len(positions) > _FEW:
            self._factor_from(0)
        return residual[: self.size]


def active_set(products: CentredProducts, is_positive: bool = False) -> ActiveSet:
    """For the slopes alone."""
    return ActiveSet(
        products.rows,
        products.squares,
        products.with_response,
        products.response_squares**0.5,
        products.n_rows - 1,
        is_positive,
    )
