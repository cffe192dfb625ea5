"""The design matrix of dense arrays, in memory or on a device. Blocks are float64, whatever the arrays' own types."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from suora.data.arrays import Arrays, FrameColumns, require_finite
from suora.data.devices import ArrayDevice
from suora.design.design import check_weights
from suora.numerics.basis import (
    TYPED_ROUNDING,
    Basis,
    Shifts,
    filled,
    input_rounding,
    is_whole,
    sample_span,
    shift_into,
)
from suora.numerics.blocks import Block
from suora.numerics.design_matrix import BLOCK_ELEMENTS, DesignMatrix
from suora.numerics.double_double import Double, Floats, Mask, Real, allocated, each, two_sum

_NARROWEST_BY_ROWS = 11  # NumPy's loops are slow over fewer numbers than this, so short rows are transposed
_TRANSPOSED_ELEMENTS = 80_000  # of X at a time, so that its rows stay in cache while one column after another is taken
_TILED_ROWS = 256
_DEVICE_BLOCK_ELEMENTS = 1 << 26
_CPU_BLOCK_ELEMENTS = 400_000  # on a device that is the CPU, whose library shares each block among its own threads
_LONGEST_DEVICE_SPLIT_BLOCK = 1 << 18


class ArrayMatrix(DesignMatrix):
    """X is a NumPy array or the columns of a frame. Without y, its columns of the basis are zero."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays, self.n_rows = arrays, arrays.x.shape[0]
        self.n_input, self.clusters = self.n_rows, arrays.clusters
        if arrays.weights is not None or arrays.counts is not None or arrays.excluded is not None:
            self._leave_out()

    def _leave_out(self) -> None:
        """The rows that are excluded or have no weight."""
        arrays, xp, has_weight = self.arrays, self.device.xp, None
        self.weights, self.counts = arrays.weights, arrays.counts
        if arrays.excluded is not None:
            has_weight, self.n_excluded = self.device.put(1.0 * ~arrays.excluded) > 0, int(arrays.excluded.sum())
        is_used = has_weight
        for label, values, whole in ("weights", arrays.weights, False), ("counts", arrays.counts, True):
            if values is not None:
                values = values if is_used is None else xp.where(is_used, values, xp.ones_like(values))
                check_weights(label, values, arrays.locate, whole, xp)
                if not xp.all(values > 0):
                    has_weight = values > 0 if has_weight is None else has_weight & (values > 0)
        if has_weight is not None:
            self.kept = kept = xp.nonzero(has_weight)[0]
            self.n_rows = kept.shape[0]
            given = arrays.weights, arrays.counts
            self.weights, self.counts = (None if values is None else xp.take(values, kept, axis=0) for values in given)
            self.clusters = tuple(
                replace(labels, codes=labels.codes[self.device.get(kept)]) for labels in self.clusters
            )

    def use(self, basis: Basis) -> Self:
        self.basis, self.n_dense = basis, len(basis.shifts.centres) + 1
        return self

    def _rows(self, span: slice) -> Any:
        return span if self.kept is None else self.kept[span]

    def _input_rounding(self) -> Floats:
        x, y = self.arrays.x, self.arrays.y
        assert y is not None
        if isinstance(x, FrameColumns):
            of_x = [input_rounding(column.values.dtype) for column in x.columns]
        elif x.dtype == y.dtype:
            return filled(x.shape[1] + y.shape[1], input_rounding(y.dtype))
        else:
            of_x = [input_rounding(x.dtype)] * x.shape[1]
        return np.array(of_x + [input_rounding(y.dtype)] * y.shape[1])

    def sampled_shifts(self) -> Shifts:
        rows, x, y = self._rows(sample_span(self.n_rows)), self.arrays.x, self.arrays.y
        assert y is not None
        of_x = x[rows].T
        sample = np.empty((len(of_x) + y.shape[1], of_x.shape[1]))
        sample[: len(of_x)], sample[len(of_x) :] = of_x, y[rows].T
        return Shifts.of_sample(sample, self._input_rounding())

    def block(self, span: slice, exact: bool = False) -> Block:
        rows, x, y = self._rows(span), self.arrays.x, self.arrays.y
        x, y = x if isinstance(x, FrameColumns) else x[rows], y if y is None else y[rows]
        return Block(shifted_block(x, y, rows, self.basis.shifts, exact))

    def inexact_inputs(self) -> Mask:
        x, y, rounding = self.arrays.x, self.arrays.y, self._input_rounding()
        columns = [column.values[:, None] for column in x.columns] if isinstance(x, FrameColumns) else [x]
        places = np.cumsum([0, *(values.shape[1] for values in columns)]).tolist()
        found = [
            self._inexact_columns(each, rounding[min(at, len(rounding) - 1)])
            for each, at in zip((*columns, y), places, strict=True)
        ]
        return np.concatenate(found)

    def _inexact_columns(self, values: Any, rounding: float) -> Mask:
        is_inexact = np.zeros(values.shape[1], dtype=bool)
        length = max(BLOCK_ELEMENTS // max(values.shape[1], 1), 1)
        # A sample settles most columns, and only the others need a look at every row.
        for span in (
            sample_span(self.n_rows),
            *(slice(at, min(at + length, self.n_rows)) for at in range(0, self.n_rows, length)),
        ):
            if not rounding or is_inexact.all():
                break
            is_inexact |= ~self.device.get(is_whole(self._taken(values, span).T, rounding, self.device.xp))
        return is_inexact

    def _taken(self, values: Any, span: slice) -> Any:
        return values[span, :] if self.kept is None else self.device.xp.take(values, self.kept[span], axis=0)

    def require_finite(self, allow_nan: bool = False) -> None:
        require_finite(self.arrays, allow_nan, self.device.xp)


def shifted_block(x: Any, y: Any, rows: Any, shifts: Shifts, exact: bool) -> Real:
    """The constant, X and y, less their centres and over their units. Of the columns of a frame, `rows` are taken."""
    centres, p = shifts.centres, x.shape[1]
    if isinstance(x, FrameColumns):
        block = allocated(
            (len(centres) + 1, len(range(x.n_rows)[rows]) if isinstance(rows, slice) else len(rows)), exact
        )
        for place, column in enumerate(x.columns):
            shift_into(block[place + 1], column.values[rows], centres[place], column.ticks_per_day or 1)
    elif p >= _NARROWEST_BY_ROWS and abs(x.strides[1]) < abs(x.strides[0]):
        if not exact and x.dtype.kind == "f" and y is not None and y.dtype.kind == "f" and not shifts.is_scaled:
            return _shifted_by_rows(x, y, centres).T
        block = allocated((len(x), len(centres) + 1), exact).T
        shift_into(block[1 : p + 1], x.T, centres[:p, None])
    else:
        block = allocated((len(centres) + 1, len(x)), exact)
        if x.size <= _TRANSPOSED_ELEMENTS or x.strides[0] == x.itemsize:
            shift_into(block[1 : p + 1], x.T, centres[:p, None])
        else:
            step = _TRANSPOSED_ELEMENTS // p
            for start in range(0, len(x), step):
                shift_into(block[1 : p + 1, start : start + step], x[start : start + step].T, centres[:p, None])
    block[0] = 1.0
    if y is None:
        block[p + 1 :] = 0.0
    elif len(centres) == p + 1:
        shift_into(block[p + 1], y[:, 0], centres[p])
    else:  # a single y stands for each of the responses
        shift_into(block[p + 1 :], y.T, centres[p:, None])
    if shifts.is_scaled:
        block[1:] = each(lambda part: part / shifts.units[:, None], block[1:])
    return block


def _shifted_by_rows(x: NDArray[Any], y: NDArray[Any], centres: Floats) -> Floats:
    """The same in X's own layout. Only long loops are quick, so rows are copied whole and shifted in tiles."""
    (n_rows, p), width = x.shape, len(centres) + 1
    block = np.empty((n_rows, width))
    if x.dtype == np.float64 and x.strides[1] == x.itemsize:
        whole_row = np.dtype((np.void, x.itemsize * p))
        block[:, 1 : p + 1].view(whole_row)[...] = x.view(whole_row)
    else:
        block[:, 1 : p + 1] = x
    block[:, 0], block[:, p + 1 :] = 1.0, y
    tile, whole = np.empty((min(_TILED_ROWS, n_rows), width)), n_rows - n_rows % _TILED_ROWS
    tile[:, 0], tile[:, 1:] = 0.0, centres
    if whole:
        tiled = block[:whole].reshape(-1, tile.size)
        tiled -= tile.ravel()
    if whole < n_rows:
        block[whole:] -= tile[: n_rows - whole]
    return block


class DeviceMatrix(ArrayMatrix):
    """A block lies row by row, as X usually does. X is read once and the block written once, and read once more."""

    device: ArrayDevice

    def __init__(self, arrays: Arrays) -> None:
        self.device = ArrayDevice.of(arrays.x)
        super().__init__(arrays)

    def block_rows(self, width: int = 0) -> int:
        return max(
            (_CPU_BLOCK_ELEMENTS if self.device.is_cpu else _DEVICE_BLOCK_ELEMENTS) // (width or self.n_dense), 1024
        )

    def gram_rows(self, splits: int = 0) -> int:
        return min(self.block_rows() // 4, _LONGEST_DEVICE_SPLIT_BLOCK) if splits else self.block_rows()

    def _input_rounding(self) -> Floats:
        xp, given = self.device.xp, cast(tuple[Any, Any], self.arrays[:2])
        rounding = [
            max(TYPED_ROUNDING, float(xp.finfo(values.dtype).eps) / 2)
            if xp.isdtype(values.dtype, "real floating")
            else 0.0
            for values in given
        ]
        return np.repeat(rounding, [values.shape[1] for values in given])

    def sampled_shifts(self) -> Shifts:
        samples = (self.device.floats(self._taken(values, sample_span(self.n_rows))) for values in self.arrays[:2])
        return Shifts.of_sample(np.concatenate([self.device.get(each).T for each in samples]), self._input_rounding())

    @cached_property
    def _centres(self) -> Any:
        return self.device.put(self.basis.shifts.centres)

    def block(self, span: slice, exact: bool = False) -> Block:
        device, shifts = self.device, self.basis.shifts
        taken = [self._taken(values, span) for values in self.arrays[:2] if values is not None]
        shape, start = (taken[0].shape[0], self.n_dense), 0
        block = Double(device.empty(*shape), device.empty(*shape)) if exact else device.empty(*shape)
        block[:, 0] = 1.0
        for values in taken:
            stop = start + values.shape[1]
            centres, columns = self._centres[start:stop], slice(1 + start, 1 + stop)
            is_far = exact or np.abs(shifts.centres[start:stop]).max(initial=0) > 2**52
            if is_far and values.dtype in (device.xp.int64, device.xp.uint64):
                # Integers that float64 would round are shifted first.
                low = values & 0xFFFFFFFF
                shifted = two_sum(device.floats(values ^ low), device.floats(low)) - centres
                block[:, columns] = shifted if exact else shifted.hi
            elif exact:
                block[:, columns] = two_sum(device.floats(values), -centres)
            else:
                device.subtract(values, centres, block, columns)
            start = stop
        if start < len(shifts.centres):
            block[:, 1 + start :] = 0.0
        if shifts.is_scaled:
            units = device.put(shifts.units)
            block[:, 1:] = each(lambda part: part / units, block[:, 1:])
        return Block(block.T, (), device)
