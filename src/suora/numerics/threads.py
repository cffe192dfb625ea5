"""Share work among Python threads, with BLAS held to one thread: it threads a tall, thin product badly.

Where the limit on BLAS threads lives depends on the library. OpenBLAS on pthreads has one for the whole process.
MKL, and OpenBLAS on OpenMP, have one for each thread. Accelerate has none, and any other library is left alone.
"""

import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  (its own BLAS must be loaded before threadpoolctl looks for libraries)

from suora.numerics.double_double import Real

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 16  # past this the GIL and the memory bus are the limit


@cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _is_per_thread(library: Any) -> bool:
    is_openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
    # Microsoft's OpenMP has one limit for the whole process.
    return library.internal_api == "mkl" or (is_openmp and sys.platform != "win32")


@cache
def _process_setters() -> list[tuple[Any, Callable[[int], None]]]:
    """The libraries that have one limit for the process, each with its own function that sets it.

    threadpoolctl obeys only the first thread that sets such a limit, and ignores all others while that one lives.
    Going through it would lose the last of several concurrent fits its restore, and lock the user's threads out.
    """
    return [
        (library, library.dynlib[symbol.replace("_get_", "_set_")])
        for library in _libraries()
        if library.internal_api == "openblas" and library.threading_layer == "pthreads"
        for symbol in library.check_symbols
        if hasattr(library.dynlib, symbol)
    ]


class _Process:
    """The pool of threads, and a count of the callers that are holding the process's BLAS to one thread."""

    def __init__(self) -> None:
        self.found: dict[Any, int] = {}
        self.reset()

    def reset(self) -> None:
        """A forked child has none of its parent's threads, and must not inherit their holds."""
        self._restore()
        self.lock, self.holders, self.local = threading.Lock(), 0, threading.local()
        self.pool = ThreadPoolExecutor(_MOST_THREADS - 1, "suora")

    def hold(self) -> int:
        """Returns the user's limit on BLAS threads, which is the limit on ours too."""
        with self.lock:
            if not self.holders:
                for library, set_threads in _process_setters():
                    self.found[library] = library.get_num_threads()
                    set_threads(1)
            self.holders += 1
            limits = [self.found.get(library) or library.get_num_threads() or 1 for library in _libraries()]
        return min(limits, default=os.cpu_count() or 1)

    def release(self) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders:
                self._restore()

    def _restore(self) -> None:
        for library, set_threads in _process_setters() if self.found else ():
            # Any other value was set by the user in the meantime, and stands.
            if library in self.found and library.get_num_threads() == 1:
                set_threads(self.found[library])
        self.found = {}


_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process.reset)


@contextmanager
def serial_blas(is_wanted: bool = True) -> Iterator[int]:
    """Hold BLAS to one thread in this thread, and yield the number of threads that it was allowed before."""
    if not is_wanted:
        yield 1
        return
    threads, own = _process.hold(), []
    try:
        for library in filter(_is_per_thread, _libraries()):
            before = library.get_num_threads()
            # MKL returns the thread's earlier setting, which is 0 if the thread followed that of the process.
            earlier = library.set_num_threads(1)
            own.append((library, earlier if library.internal_api == "mkl" else before))
        yield min(threads, _MOST_THREADS)
    finally:
        for library, earlier in reversed(own):
            library.set_num_threads(earlier)
        _process.release()


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map` on threads, this one among them. Of several errors, that of the earliest item is raised.

    NumPy's floating-point warnings are off in `function`: callers find NaN and infinity in the results.
    """
    if len(items) < 2 or vars(_process.local).get("is_working"):
        with np.errstate(all="ignore"):
            return list(map(function, items))
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}
    places = itertools.count()

    def work() -> None:
        _process.local.is_working, place = True, 0
        try:
            with np.errstate(all="ignore"):
                while not errors and (place := next(places)) < len(items):
                    results[place] = function(items[place])
        except BaseException as error:
            errors[place] = error
        finally:
            _process.local.is_working = False

    with serial_blas() as threads:
        helpers = [_process.pool.submit(serial_blas()(work)) for _ in range(min(threads, len(items)) - 1)]
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    if errors:
        raise errors[min(errors)]
    return [results.pop(place) for place in range(len(items))]


def pairwise_sum(addends: Iterable[Item]) -> Item:
    """Add at least one item in a fixed binary tree, so that rounding grows with the logarithm of their number."""
    stack: list[Any] = []
    for count, addend in enumerate(addends, 1):
        stack.append(addend)
        for _ in range((count & -count).bit_length() - 1):
            stack[-2:] = [stack[-2] + stack[-1]]
    while len(stack) > 1:
        stack[-2:] = [stack[-2] + stack[-1]]
    total: Item = stack[0]
    return total


@dataclass(frozen=True)
class Sums:
    """Several things that add up, side by side."""

    parts: tuple[Real, ...]

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(tuple(mine + theirs for mine, theirs in zip(self.parts, other.parts, strict=True)))
