"""Arrays that are reduced where they are: CuPy's, PyTorch's, and any others that follow the array API standard."""

import sys
from dataclasses import dataclass, field
from functools import cache
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from suora.data.arrays import wrong_dimensions
from suora.data.columns import is_a, is_on_device, to_host
from suora.errors import SuoraError
from suora.numerics.blocks import RUN, Device
from suora.numerics.double_double import Floats, Real


class _Namespace:
    """A library under the standard's names. Only the calls that suora makes and that differ are adapted."""

    def __init__(self, library: Any) -> None:
        self._library = library

    def __getattr__(self, name: str) -> Any:
        return getattr(self._library, name)

    def matrix_transpose(self, values: Any) -> Any:
        return values.swapaxes(-1, -2)


class _Torch(_Namespace):
    def astype(self, values: Any, dtype: Any, copy: bool = True) -> Any:
        return values.to(dtype, copy=copy)

    def nonzero(self, values: Any) -> Any:
        return values.nonzero(as_tuple=True)

    def take(self, values: Any, indices: Any, axis: int = 0) -> Any:
        return values[(slice(None),) * axis + (indices,)]

    def subtract(self, values: Any, centres: Any, out: Any) -> None:
        # PyTorch subtracts no booleans, and promotes no unsigned integers but bytes.
        is_promoted = values.dtype.is_floating_point or values.dtype.is_signed
        self._library.sub(values if is_promoted else values.to(centres.dtype), centres, out=out)

    def isdtype(self, dtype: Any, kind: str) -> bool:
        return bool(dtype.is_floating_point if kind == "real floating" else dtype.is_complex)


class _CuPy(_Namespace):
    """CuPy makes every array on the current device, and so takes no `device`."""

    def asarray(self, values: Any, device: Any = None) -> Any:
        return self._library.asarray(values)

    def empty(self, shape: Any, dtype: Any, device: Any = None) -> Any:
        return self._library.empty(shape, dtype)

    def astype(self, values: Any, dtype: Any, copy: bool = True) -> Any:
        return values.astype(dtype, copy=copy)

    def concat(self, arrays: Any, axis: int = 0) -> Any:
        return self._library.concatenate(arrays, axis)

    isdtype = staticmethod(np.isdtype)


def _run(width: int) -> int:
    """The rows in one short product: so many that its result is small beside them."""
    return RUN * (1 + width // 16)


@cache
def _namespace(library: str) -> _Namespace:
    return (_Torch if library == "torch" else _CuPy)(sys.modules[library])


@dataclass(frozen=True)
class ArrayDevice(Device):
    """An array namespace, and one of its devices."""

    xp: Any = field()
    place: Any

    @classmethod
    def of(cls, values: Any) -> "ArrayDevice":
        if is_a(values, "torch", "Tensor"):
            return cls(_namespace("torch"), values.device)
        if is_a(values, "cupy", "ndarray"):
            return cls(_namespace("cupy"), values.device)
        return cls(values.__array_namespace__(), values.device)

    def put(self, values: NDArray[Any]) -> Any:
        """A copy of a NumPy array here. PyTorch would share the memory, and refuses some of NumPy's layouts."""
        return self.xp.asarray(np.array(values, values.dtype.newbyteorder("="), order="C"), device=self.place)

    @property
    def is_cpu(self) -> bool:
        return isinstance(self.xp, _Torch) and self.place.type == "cpu"

    def get(self, values: Real) -> Real:
        return to_host(values)

    def products(self, left: Real, right: Real | None = None, has_ones: bool = False) -> Floats:
        """Blocks here lie row by row, so their short products need no copy either."""
        xp, (width, n_rows) = self.xp, left.shape
        first, second = left.T, (left if right is None else right).T
        run = _run(max(width, second.shape[1]))
        whole = n_rows - n_rows % run
        total = first[whole:, :].T @ second[whole:, :] if whole < n_rows else 0.0
        if whole:
            first, second = (xp.reshape(rows[:whole, :], (-1, run, rows.shape[1])) for rows in (first, second))
            total = total + xp.sum(xp.matrix_transpose(first) @ second, axis=0)
        return cast(Floats, to_host(total))

    def longest_run(self, width: int, n_rows: int) -> int:
        return min(n_rows, _run(width) + n_rows // _run(width))

    def subtract(self, values: Any, centres: Any, block: Any, columns: slice) -> None:
        """Write `values - centres` into some columns, without an array between them where the library allows."""
        if isinstance(self.xp, _Namespace):
            self.xp.subtract(values, centres, out=block[:, columns])
        else:
            block[:, columns] = self.floats(values) - centres

    def holds(self, values: Any) -> bool:
        return is_on_device(values) and ArrayDevice.of(values) == self

    def empty(self, *shape: int) -> Any:
        return self.xp.empty(shape, dtype=self.xp.float64, device=self.place)

    def floats(self, values: Any) -> Any:
        return self.xp.astype(values, self.xp.float64, copy=False)

    def require_usable(self) -> None:
        if isinstance(self.xp, _CuPy) and self.place != self.xp.cuda.Device():
            raise SuoraError(f"X is on GPU {self.place.id}, not the current one. Call suora inside `with X.device:`.")
        try:
            self.empty(0)
        except (TypeError, ValueError):
            raise SuoraError(f"X is on {self.place}, which has no float64. Move the arrays to the CPU.") from None


def device_matrix(label: str, values: Any) -> Any:
    """A device's array as real numbers in two dimensions, without a copy and apart from any gradient."""
    xp = ArrayDevice.of(values).xp
    if is_a(values, "torch", "Tensor"):
        if values.layout != xp.strided:
            raise SuoraError(f"{label} is a sparse tensor. Give a dense one, or a SciPy sparse matrix.")
        values = values.detach()
    if xp.isdtype(values.dtype, "complex floating"):
        raise SuoraError(f"{label} holds {values.dtype} values, not real numbers. Give real numbers.")
    if values.ndim not in (1, 2):
        raise wrong_dimensions(label, values.ndim)
    return values[:, None] if values.ndim == 1 else values
