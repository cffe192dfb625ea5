"""The design matrix of a batch of named columns: the rows that have no missing value and some weight."""

import math
from array import array
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from suora.data.batch import Batch, Column, Labels, label_text
from suora.design.design import check_weights
from suora.design.spec import ModelSpec
from suora.design.transforms import Evaluator
from suora.errors import SuoraError
from suora.numerics.basis import Basis, Shifts, sample_span
from suora.numerics.blocks import Block, Cells
from suora.numerics.design_matrix import BLOCK_ELEMENTS, DesignMatrix
from suora.numerics.double_double import Floats, Indices, Mask, Real, allocated, each
from suora.numerics.levels import Keys, LevelSums, crossed
from suora.numerics.moments import Moments
from suora.numerics.threads import parallel_map
from suora.wording import shown

_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class RowsInUse:
    kept: Indices | None  # None if every row is
    n_dropped: int
    missing: dict[str, int]
    weights: Floats | None  # of the kept rows, like `counts`
    counts: Floats | None


ALL_ROWS = RowsInUse(None, 0, {}, None, None)


def seems_complete(column: Column) -> bool:
    """Whether a column has no marked gap, and no NaN or infinity in a sample."""
    if isinstance(column, Labels):
        return bool(column.codes.min() >= 0)
    return column.missing is None and bool(
        np.isfinite(column.values[sample_span(len(column.values), _SAMPLE_ROWS)]).all()
    )


def rows_in_use(batch: Batch, columns: Iterable[tuple[str, Column]]) -> RowsInUse:
    """Screen the rows by the model's `columns` and by those that have roles."""
    roles = batch.roles
    named = [
        *columns,
        *((name, batch.values[name]) for name in roles.weighting),
        *((name, batch.labels[name]) for name in roles.clusters),
        *((name, batch.values[name]) for name in roles.present),
    ]

    if batch.n_rows > BLOCK_ELEMENTS:
        found = parallel_map(lambda pair: _missing(batch, *pair), named)
    else:
        with np.errstate(all="ignore"):
            found = [_missing(batch, *pair) for pair in named]
    masks = {name: mask for (name, _), mask in zip(named, found, strict=True) if mask is not None}
    left_out: Mask | None = None
    for mask in masks.values():
        left_out = mask if left_out is None else left_out | mask
    n_dropped = 0 if left_out is None else int(np.count_nonzero(left_out))
    if batch.excluded is not None:
        left_out = batch.excluded if left_out is None else left_out | batch.excluded

    weights, counts = _weights(batch, roles.weights, masks, False), _weights(batch, roles.counts, masks, True)
    for values in (weights, counts):
        if values is not None and not values.all():
            left_out = values == 0 if left_out is None else left_out | (values == 0)
    kept = None if left_out is None else np.flatnonzero(~left_out)
    if kept is not None:
        weights, counts = (None if values is None else values[kept] for values in (weights, counts))
    missing = {name: int(np.count_nonzero(mask)) for name, mask in masks.items()}
    return RowsInUse(kept, n_dropped, missing, weights, counts)


def _missing(batch: Batch, name: str, column: Column) -> Mask | None:
    if isinstance(column, Labels):
        has_gaps = batch.n_rows and column.codes.min() < 0
        return _unless_excluded(batch, column.codes < 0) if has_gaps else None
    mask = column.missing
    # A sum is the cheapest pass that shows both NaN and infinity.
    if column.values.dtype.kind == "f" and not math.isfinite(np.add.reduce(column.values)):
        suspects = np.flatnonzero(~np.isfinite(column.values) if mask is None else ~(np.isfinite(column.values) | mask))
        suspects = suspects if batch.excluded is None else suspects[~batch.excluded[suspects]]
        if (infinite := suspects[np.isinf(column.values[suspects])]).size:
            raise SuoraError(
                f"Column {shown(name)} is infinite at {batch.locate(int(infinite[0]))}. "
                "Correct the value, or mark it as missing to leave the row out."
            )
        mask = np.zeros(batch.n_rows, dtype=bool) if mask is None else mask.copy()
        mask[suspects] = True
    return None if mask is None else _unless_excluded(batch, mask)


def _unless_excluded(batch: Batch, mask: Mask) -> Mask | None:
    mask = mask if batch.excluded is None else mask & ~batch.excluded
    return mask if mask.any() else None


def _weights(batch: Batch, name: str | None, masks: dict[str, Mask], whole: bool) -> Floats | None:
    if name is None:
        return None
    values = batch.numbers(name).values.astype(np.float64, copy=False)
    if name in masks:
        values = np.where(masks[name], 0.0, values)
    if batch.excluded is not None:
        values = np.where(batch.excluded, 0.0, values)
    check_weights(f"Column {shown(name)}", values, batch.locate, whole)
    return values


class FormulaMatrix(DesignMatrix):
    def __init__(
        self,
        basis: Basis,
        spec: ModelSpec,
        cells: tuple[Cells, ...],
        evaluator: Evaluator,
        rows: RowsInUse,
        with_response: bool,
    ) -> None:
        self.basis, self.spec, self.cells, self.evaluator, self.with_response = (
            basis,
            spec,
            cells,
            evaluator,
            with_response,
        )
        batch = evaluator.batch
        self.n_rows, self.n_dense, self.n_input = evaluator.n_rows, len(spec.monomials), batch.n_rows
        self.kept, self.n_dropped, self.missing = rows.kept, rows.n_dropped, rows.missing
        self.weights, self.counts = rows.weights, rows.counts
        self.n_excluded = 0 if batch.excluded is None else int(np.count_nonzero(batch.excluded))
        clusters = (batch.labels[name] for name in batch.roles.clusters)
        self.clusters = tuple(replace(column, codes=evaluator.take(column.codes)) for column in clusters)

    def block(self, span: slice, exact: bool = False) -> Block:
        inputs, centres = self.spec.inputs, self.basis.shifts.centres.tolist()

        evaluator = replace(self.evaluator) if self.evaluator.learned else self.evaluator  # threads share no columns

        def shift(target: Real, index: int) -> None:
            if self.with_response or index < len(inputs) - 1:
                evaluator.shift_into(target, inputs[index], span, centres[index])
            else:
                target[...] = 0.0

        values = allocated((self.n_dense, len(range(self.n_rows)[span])), exact)
        fill_products(values, self.spec, self.basis.shifts, shift)
        return Block(values, tuple(cells.at(span) for cells in self.cells))

    def offsets(self, span: slice) -> Floats | None:
        return None if self.spec.offset is None else self.evaluator.values(self.spec.offset, span)

    def inexact_inputs(self) -> Mask:
        return np.array(list(map(self.evaluator.is_inexact, self.spec.inputs)))

    def subset(self, rows: Indices) -> Self:
        part = super().subset(rows)
        part.evaluator = replace(self.evaluator, kept=part.kept)
        vars(part).pop("effect_levels", None)
        return part

    def levels_of(self, columns: tuple[str, ...]) -> tuple[Keys, Indices]:
        """The combinations of some columns' levels, and each row's place among them."""
        labels = [self.evaluator.batch.labels[name] for name in columns]
        keys, codes = [_keys_of(each.levels) for each in labels], [self.evaluator.take(each.codes) for each in labels]
        if len(columns) == 1:
            return tuple(keys), codes[0]
        parts, places = crossed(codes, list(map(len, keys)))
        return tuple(map(np.take, keys, parts)), places

    @cached_property
    def effect_levels(self) -> list[tuple[Keys, Indices]]:
        return list(map(self.levels_of, self.spec.effects))

    def moments(self, splits: int = 0) -> Moments:
        moments = super().moments(splits)
        if self.spec.effects and self.n_rows:
            clusters = (name for name in self.evaluator.batch.roles.clusters if (name,) not in self.spec.effects)
            keys, cells = zip(*self.effect_levels, *(self.levels_of((name,)) for name in clusters), strict=True)
            sizes = [len(each[0]) for each, _ in self.effect_levels]
            sums, error = self.sums_by_level(cells[: len(sizes)], sizes, bool(splits))
            weights = None if self.weights is None else self.total_weights(slice(None), bool(splits))
            moments.levels = LevelSums(keys, sums, cells, self.counts, weights, error)
        return moments


def _keys_of(levels: Sequence[Hashable]) -> NDArray[Any]:
    """Whole numbers stay so, as their texts would cost more than the fit."""
    if isinstance(levels, array):
        return np.frombuffer(levels, np.int64)
    if (types := set(map(type, levels))) == {int}:
        with suppress(OverflowError):
            return np.array(levels, dtype=np.int64)
    return np.array(levels if types == {str} else list(map(label_text, levels)), dtype=object)


def fill_products(values: Real, spec: ModelSpec, shifts: Shifts, shift: Callable[[Real, int], None]) -> None:
    """Write the dense columns of the basis. `shift(target, index)` writes an input less its centre."""
    values[0] = 1.0
    for place, monomial in enumerate(spec.monomials[1:], 1):
        index = monomial[-1]
        if len(monomial) > 1:
            values[place] = values[spec.places[monomial[:-1]]] * values[spec.places[index,]]
            continue
        shift(values[place], index)
        if shifts.is_scaled:
            values[place] = each(partial(np.multiply, 1 / shifts.units[index]), values[place])
