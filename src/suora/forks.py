"""Polars hangs in a process that was forked after it had started its threads. This turns that into an error."""

import os
import sys
from contextlib import suppress

from suora.errors import SuoraError

_has_threads = _has_lost_threads = False


def _before_fork() -> None:
    """Only Linux forks by default, and it lists a process's threads by name."""
    global _has_threads
    for task in os.listdir("/proc/self/task") if "polars" in sys.modules and not _has_threads else ():
        with suppress(OSError), open(f"/proc/self/task/{task}/comm", "rb") as name:
            _has_threads |= name.read() == b"polars-0\n"


def _after_fork() -> None:
    global _has_lost_threads
    _has_lost_threads = _has_threads


if os.path.isdir("/proc/self/task"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)


def require_unforked() -> None:
    """Call this before work that Polars shares among its threads."""
    if _has_lost_threads:
        raise SuoraError(
            "This process was forked after Polars had started, so reading with it would hang. "
            'Start worker processes with spawn, as in multiprocessing.get_context("spawn").Pool().'
        )
