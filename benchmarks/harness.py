"""Races: suora and its peers on the same input, timed in turn in one run."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

_SECONDS_EACH = 0.4
_SETTLE = 0.15  # BLAS threads spin for a while after a product, and would slow whoever runs next


@dataclass
class Race:
    """`target` is how many times faster than the fastest peer suora should be; `beside` is shown but not raced."""

    work: str
    ours: Callable[[], object]
    peers: dict[str, Callable[[], object]]
    target: float = 2
    beside: dict[str, Callable[[], object]] = field(default_factory=dict)


def best_time(call):
    """The best of the runs that fit in a short while: at least five, unless one takes seconds."""
    time.sleep(_SETTLE)
    times = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        while sum(times) < _SECONDS_EACH or (len(times) < 5 and sum(times) < 6):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
    return min(times)


def duration(seconds):
    for unit, scale in (("s", 1), ("ms", 1e3), ("µs", 1e6)):
        if seconds * scale >= 1 or unit == "µs":
            return f"{float(f'{seconds * scale:.3g}'):g} {unit}"
    raise AssertionError


HEADER = "| work | suora | peers | faster by | target |\n| --- | --- | --- | --- | --- |"


def run(race):
    """One row of a Markdown table."""
    ours = best_time(race.ours)
    peers = {name: best_time(call) for name, call in race.peers.items()}
    shown = peers | {f"({name})": best_time(call) for name, call in race.beside.items()}
    ratio = min(peers.values()) / ours
    others = ", ".join(f"{name} {duration(seconds)}" for name, seconds in shown.items())
    verdict = "" if ratio >= race.target else ", missed"
    return f"| {race.work} | {duration(ours)} | {others} | {float(f'{ratio:.3g}'):g} | {race.target:g}{verdict} |"
