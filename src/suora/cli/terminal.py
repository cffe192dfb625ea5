"""Standard output and standard error: results, messages, warnings and the progress bar."""

import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from suora.errors import SuoraWarning
from suora.views.text import plain

if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE = 0.4  # seconds of reading before a bar is worth its flicker


def tell(message: str) -> None:
    """Write to standard error."""
    print(_lines(message), file=sys.stderr)


def show(result: object) -> None:
    """Write to standard output. Flushing here finds a closed pipe or a full disk while it can still be handled."""
    print(_lines(str(result)), flush=True)


def _lines(text: str) -> str:
    return "\n".join(map(plain, text.split("\n")))


@contextmanager
def warnings_told() -> Iterator[None]:
    """Give each warning once, as a sentence without Python's file and line."""
    told: set[str] = set()

    def tell_once(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in told:
            told.add(str(message))
            tell(f"Warning: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", SuoraWarning)
        warnings.showwarning = tell_once
        yield


@contextmanager
def progress_bar(*, wanted: bool = True) -> Iterator[None]:
    """Show long reads on a terminal."""
    from suora.data.source import progress_listener

    bar = _Bar()
    token = progress_listener.set(bar.update) if wanted and sys.stderr.isatty() else None
    try:
        yield
    finally:
        bar.close()
        if token:
            progress_listener.reset(token)


class _Bar:
    def __init__(self) -> None:
        self._due = time.monotonic() + _PATIENCE
        self._progress: Progress | None = None

    def update(self, done: int, total: int | None) -> None:
        if time.monotonic() >= self._due:
            self._progress = self._progress or _new_progress()
            self._progress.update(self._progress.task_ids[0], completed=done, total=total or None)
            self._progress.start()

    def close(self) -> None:
        if self._progress is not None:
            self._progress.stop()


def _new_progress() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = ("Reading", BarColumn(), DownloadColumn(), TimeRemainingColumn())
    progress = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    progress.add_task("", total=None)
    return progress
