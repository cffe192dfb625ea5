"""Regressions on the dummies of fixed effects, from the sums by level and the weights of the cells.

The effect with the most levels is eliminated exactly, as its block of the normal equations is diagonal. What is left
is a graph Laplacian, solved by conjugate gradients on all columns at once. It is formed only if that keeps it sparse,
and factored only where that costs less than iterating.
"""

import math
from collections.abc import Callable, Sequence
from itertools import combinations, combinations_with_replacement
from operator import matmul
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.linalg import lapack

from suora.errors import SuoraError
from suora.numerics.double_double import Floats, Indices
from suora.numerics.linalg import dot
from suora.numerics.threads import Sums, pairwise_sum, parallel_map

_LARGEST_DENSE = 300  # levels left; so few are always factored
_DAMPING = 1e-8  # of the diagonal, which makes a factor of the singular Laplacian possible
_PROBE_ERROR = 1e-9
_ISOLATED = 1e-13  # a level whose diagonal cancels to this share meets no other
_LEAST_RESIDUAL = 1e-33  # of a column's squares; less is the rounding of its sums
_IMPLICIT_STEPS, _MOST_STEPS = 30, 20_000
_CHEAP_PRODUCT, _MOST_PRODUCT = 30, 300_000_000  # multiplications in forming the Laplacian: for each cell, and in all
_MOST_FILL = 50_000_000
_FACTOR_IN_STEPS = 0.1  # the cost of a multiplication in factoring, over that of an entry in a step
_LEAST_THREADED = 200_000  # cells
_PARTS = 4  # of the first effect's levels, for the threads


class DummyEquations:
    """D'D for the dummies D. `level_weights` is its diagonal, and `weights` are the cells', or None for ones."""

    def __init__(self, cells: Sequence[Indices], weights: Floats | None, level_weights: Sequence[Floats]) -> None:
        sizes = list(map(len, level_weights))
        self.first = int(np.argmax(sizes))
        self._inverse = _reciprocals(level_weights[self.first])[:, None]
        self._others = others = [effect for effect in range(len(sizes)) if effect != self.first]
        edges = np.cumsum([0, *(sizes[effect] for effect in others)]).tolist()
        self._spans, self._size = list(map(slice, edges, edges[1:])), edges[-1]
        if not others:
            return
        pairs = [*((self.first, effect) for effect in others), *combinations(others, 2)]
        self._is_threaded = len(cells[0]) >= _LEAST_THREADED
        tables = self._map(lambda pair: _table([(cells[each], sizes[each]) for each in pair], weights), pairs)
        self._tables = tables[: len(others)]
        self._between = dict(zip(combinations(range(len(others)), 2), tables[len(others) :], strict=True))
        n_parts = _PARTS if self._is_threaded else 1
        bounds = [sizes[self.first] * part // n_parts for part in range(n_parts + 1)]
        self._parts = [
            (rows, [_rows(table, rows) for table in self._tables]) for rows in map(slice, bounds, bounds[1:])
        ]
        self._weights = np.concatenate([level_weights[effect] for effect in others])
        self._laplacian: Any = None
        self._order: Indices
        self._factor: Callable[[Floats], Floats] | None = None
        self._work = sum(_entries_by_row(table) for table in self._tables)
        if self._stays_sparse():
            self._form()
        else:
            self._set_diagonal(
                self._weights - np.concatenate([(each * each).T @ self._inverse[:, 0] for each in self._tables])
            )

    def _map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return parallel_map(function, items) if self._is_threaded else list(map(function, items))

    def _total(self, function: Callable[[slice, list[Any]], Any]) -> Any:
        """The sum of a function of some levels of the first effect, and of their rows of the tables."""
        return pairwise_sum(self._map(lambda part: function(*part), self._parts))

    def _set_diagonal(self, diagonal: Floats) -> None:
        self._scales = _reciprocals(diagonal * (diagonal > _ISOLATED * self._weights))[:, None]

    def _stays_sparse(self) -> bool:
        """Whether the Laplacian is quick to form, and has no more entries than the tables. A few of its rows tell."""
        tables = [table for table in self._tables if not isinstance(table, np.ndarray)]
        entries = sum(table.nnz for table in tables)
        if not tables or (work := np.square(self._work).sum()) <= 4 * entries + _LARGEST_DENSE**2:
            return bool(tables) or self._size <= 4 * _LARGEST_DENSE
        if work > _CHEAP_PRODUCT * entries:
            return False
        table, chosen = max(tables, key=lambda each: each.nnz), np.zeros(max(each.shape[1] for each in tables))
        chosen[table.indices[table.nnz // 6 :: table.nnz // 3 + 1]] = 1.0
        return bool(np.count_nonzero(table.T @ (table @ chosen[: table.shape[1]])) / 3 * table.shape[1] <= entries)

    def _form(self) -> None:
        from scipy import sparse

        pairs = list(combinations_with_replacement(range(len(self._tables)), 2))

        def of_part(rows: slice, tables: list[Any]) -> Sums:
            scaled = [_scaled_rows(table, self._inverse[rows, 0]) for table in tables]
            return Sums(tuple(scaled[row].T @ tables[column] for row, column in pairs))

        products = self._total(of_part).parts
        blocks: Any = np.empty((len(self._tables),) * 2, dtype=object)
        for (row, column), product in zip(pairs, products, strict=True):
            own = sparse.diags_array(self._weights[self._spans[row]]) if row == column else self._between[row, column]
            is_dense = self._size <= _LARGEST_DENSE or isinstance(product, np.ndarray)
            convert: Any = _dense if is_dense else sparse.csr_array
            blocks[row, column] = convert(own) - convert(product)
            blocks[column, row] = blocks[row, column] if row == column else blocks[row, column].T
        self._blocks = blocks.tolist()
        if self._size <= _LARGEST_DENSE:
            self._laplacian, self._order, self._steps_for_factor = np.block(self._blocks), np.arange(self._size), 0.0
        else:
            self._laplacian = sparse.block_array(
                [list(map(sparse.csr_array, row)) for row in self._blocks], format="csr"
            )
            self._order, self._steps_for_factor = _ordering(self._laplacian)
        self._set_diagonal(self._laplacian.diagonal())

    def _factorise(self) -> None:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        order, shifts = self._order, np.where(self._scales[:, 0] > 0, _DAMPING * self._weights, self._weights + 1.0)
        if isinstance(self._laplacian, np.ndarray):
            lower = lapack.dpotrf(self._laplacian + np.diag(shifts), lower=True)[0]
            self._factor = lambda right: lapack.dpotrs(lower, right, lower=True)[0]
            return
        damped = (self._laplacian + sparse.diags_array(shifts))[order].tocsc()[:, order]
        factor, back = splu(damped, "NATURAL", 0.0, options={"SymmetricMode": True}), np.argsort(order)
        self._factor = lambda right: factor.solve(right[order])[back]

    def _times(self, vectors: Floats) -> Floats:
        """The Laplacian times some columns."""
        if self._laplacian is not None:
            parts = [vectors[span] for span in self._spans]
            return np.concatenate([pairwise_sum(map(matmul, row, parts)) for row in self._blocks])
        product = self._weights[:, None] * vectors - self._total(
            lambda rows, tables: _gathered(tables, self._means(rows, tables, vectors))
        )
        for (row, column), table in self._between.items():
            product[self._spans[row]] += table @ vectors[self._spans[column]]
            product[self._spans[column]] += table.T @ vectors[self._spans[row]]
        return cast(Floats, product)

    def _means(self, rows: slice, tables: list[Any], vectors: Floats) -> Floats:
        """For some levels of the first effect, the weighted mean of the others' values over its cells."""
        means, *others = (table @ vectors[span] for table, span in zip(tables, self._spans, strict=True))
        for other in others:
            means += other
        means *= self._inverse[rows]
        return cast(Floats, means)

    def _preconditioned(self, residuals: Floats) -> Floats:
        if self._factor is None:
            return self._scales * residuals
        # Solving twice, around the Laplacian, takes out the null space, in which rounding would otherwise grow.
        return self._factor(self._times(self._factor(residuals * (self._scales > 0)))) * (self._scales > 0)

    def solve(
        self, sums: Sequence[Floats], squares: Floats, relative: float, floors: Floats, with_probe: bool = False
    ) -> "DummySolution":
        """Regress some columns, given their sums by level and of squares. The first, the constant, gets none.

        The error of the fitted values is within `relative` of the length of the residuals, or else within `floors`.
        """
        first, width = np.ascontiguousarray(sums[self.first]), len(squares)
        means = first * self._inverse
        means[:, 0] = 0.0
        explained = first.T @ means
        explained[0] = 0.0
        if not self._others:
            return DummySolution([means], explained, np.zeros(width), None)
        right = np.concatenate([sums[effect] for effect in self._others])
        right -= self._total(lambda rows, tables: _gathered(tables, means[rows]))
        right[:, 0], left, floors, least = (
            0.0,
            np.abs(squares - explained.diagonal()),
            floors**2,
            _LEAST_RESIDUAL * squares,
        )
        # The constant's column is free for the probe: values whose regression leaves just their part in the null space.
        probe = np.random.default_rng(0).random((self._size, 1)) * with_probe
        if with_probe:
            right[:, :1], left[0], floors[0] = self._times(probe), 0.0, _PROBE_ERROR**2 * squares[0]
        values, residuals, errors = self._iterate(right, relative, left, floors, least)
        # The products of the fitted values are taken in the form whose error is of second order in that of the solve.
        explained[1:, 1:] += (values.T @ (right + residuals))[1:, 1:]
        values[:, :1] -= probe

        def subtract(rows: slice, tables: list[Any]) -> int:
            means[rows] -= self._means(rows, tables, values)
            return 0

        self._total(subtract)
        effects = [values[span] for span in self._spans]
        effects.insert(self.first, means)
        null = [each[:, 0].copy() for each in effects] if with_probe else None
        for each in effects:
            each[:, 0] = errors[0] = 0.0
        return DummySolution(effects, (explained + explained.T) / 2, errors, null)

    def _iterate(
        self, right: Floats, relative: float, squares: Floats, floors: Floats, least: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Conjugate gradients by ever stronger means: the solutions, their residuals and their errors."""
        residuals = right.copy()
        values, may_form = (
            np.zeros(right.shape),
            self._laplacian is None and np.square(self._work).sum() <= _MOST_PRODUCT,
        )

        def goals() -> Floats:
            return cast(Floats, np.maximum(relative**2 * (squares - dot(values, right)), floors))

        while True:
            if self._laplacian is not None and self._factor is None and self._steps_for_factor < _IMPLICIT_STEPS:
                self._factorise()
            may_factor = self._laplacian is not None and self._factor is None and self._steps_for_factor < _MOST_STEPS
            steps = _IMPLICIT_STEPS if may_form else int(self._steps_for_factor) if may_factor else _MOST_STEPS
            if (errors := self._descend(values, residuals, steps, goals, least)) is not None:
                return values, residuals, errors
            if may_form:
                self._form()
            elif may_factor:
                self._factorise()
            else:
                raise SuoraError(
                    f"The fixed effects did not converge in {_MOST_STEPS:,} steps, as their levels are very "
                    "weakly connected. Look for extreme weights, drop an effect, or fit the largest connected "
                    "group alone."
                )
            may_form = False

    def _descend(
        self, values: Floats, residuals: Floats, steps: int, goals: Callable[[], Floats], least: Floats
    ) -> Floats | None:
        """Improve `values` and `residuals` in place, and return their errors if those meet the `goals`."""
        directions = self._preconditioned(residuals)
        energies, longest = dot(residuals, directions), np.ones(len(least))
        errors, is_open, wanted = np.abs(energies), energies > 0, goals()
        for step in range(1, steps + 1):
            if not is_open.any():
                break
            images = self._times(directions)
            curvatures = dot(directions, images)
            is_open &= (curvatures > _ISOLATED * energies) & ((step == 1) | (energies > least))
            lengths = np.where(is_open, energies / curvatures, 0.0)
            values += lengths * directions
            residuals -= lengths * images
            descents = self._preconditioned(residuals)
            later, longest = dot(residuals, descents), np.maximum(longest, lengths)
            # The squared error is at most the energy over the least eigenvalue, which these two together outdo.
            errors = np.where(is_open, np.abs(later) * longest * step**2, errors)
            if (is_open & (errors <= wanted)).any():
                wanted = goals()
            is_open &= (errors > wanted) & (later > 0)
            directions *= np.where(is_open, later / energies, 0.0)
            directions += descents
            energies = later
        return None if is_open.any() else np.sqrt(errors)


class DummySolution(NamedTuple):
    values: list[Floats]  # for each effect, a row of coefficients for each level
    explained: Floats  # the products of the fitted values
    errors: Floats  # the length of the error of each column's fitted values
    null: list[Floats] | None  # values that add up to zero in just those combinations of levels that can be estimated


def _reciprocals(values: Floats) -> Floats:
    return cast(Floats, np.divide(1.0, values, out=np.zeros(len(values)), where=values > 0))


def _table(pair: Sequence[tuple[Indices, int]], weights: Floats | None) -> Any:
    """The weight of each pair of levels of two effects, in a dense matrix if that is about as small."""
    from scipy.sparse import coo_array

    (first, height), (second, width) = pair
    if height * width <= 2 * len(first) + _LARGEST_DENSE**2:
        joint = first * np.intp(width)
        joint += second
        return np.bincount(joint, weights, height * width).astype(np.float64, copy=False).reshape(height, width)
    places = first.astype(np.int32, copy=False), second.astype(np.int32, copy=False)
    return coo_array((np.ones(len(first)) if weights is None else weights, places), shape=(height, width)).tocsr()


def _rows(table: Any, rows: slice) -> Any:
    """A view."""
    if isinstance(table, np.ndarray):
        return table[rows]
    starts = table.indptr[rows.start : rows.stop + 1]
    span = slice(starts[0], starts[-1])
    return type(table)((table.data[span], table.indices[span], starts - starts[0]), (len(starts) - 1, table.shape[1]))


def _gathered(tables: list[Any], values: Floats) -> Floats:
    """For each level of the other effects, the weighted sum of the first one's values over its cells."""
    return np.concatenate([table.T @ values for table in tables])


def _entries_by_row(table: Any) -> Any:
    """BLAS is so much quicker that a dense table counts for nothing."""
    return 0.0 if isinstance(table, np.ndarray) else np.diff(table.indptr).astype(np.float64)


def _scaled_rows(table: Any, factors: Floats) -> Any:
    if isinstance(table, np.ndarray):
        return table * factors[:, None]
    return type(table)(
        (table.data * np.repeat(factors, np.diff(table.indptr)), table.indices, table.indptr), table.shape
    )


def _dense(table: Any) -> Any:
    return table if isinstance(table, np.ndarray) else table.toarray()


def _ordering(laplacian: Any) -> tuple[Indices, float]:
    """An order that keeps a factor within a narrow envelope (Cuthill and McKee 1969), and that factor's cost in steps.

    Levels that meet very many others, such as years, come last.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    size = laplacian.shape[0]
    is_hub = np.diff(laplacian.indptr) > 10 * math.sqrt(size)
    rest = np.flatnonzero(~is_hub)
    graph = laplacian[rest][:, rest]
    widths = np.zeros(0)
    if graph.nnz:
        order = reverse_cuthill_mckee(graph, symmetric_mode=True).astype(np.intp)
        places, has_entries = np.argsort(order), np.diff(graph.indptr) > 0
        widths = np.maximum(
            places[has_entries] - np.minimum.reduceat(places[graph.indices], graph.indptr[:-1][has_entries]), 0.0
        )
        rest = rest[order]
    widths = np.append(widths + is_hub.sum(), np.arange(is_hub.sum()))
    cost = _FACTOR_IN_STEPS * float(widths @ widths) / max(laplacian.nnz, 1) if widths.sum() <= _MOST_FILL else math.inf
    return np.append(rest, np.flatnonzero(is_hub)), cost
