"""The `suora` command: results on standard output, messages on standard error, and never a traceback."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from suora.cli.terminal import tell, warnings_told
from suora.errors import SuoraError
from suora.wording import as_option, spelt

_signals: list[int] = []
_BAD_INPUT = 1
_INTERRUPTED = 128 + signal.SIGINT


def main() -> NoReturn:
    """Run the command as the whole process."""
    # A stream that the shell has closed is None.
    sys.stdout, sys.stderr = (stream or open(os.devnull, "w") for stream in (sys.stdout, sys.stderr))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Ending by an exception lets half-written outputs be removed.
    for ending in (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, _end)
    sys.unraisablehook = _unless_interrupted
    # Imports make many objects and no garbage, so collecting among them, or at exit, only costs time.
    gc.set_threshold(200_000)
    status = run(sys.argv[1:])
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.freeze()
    try:
        sys.stdout.flush()
    except OSError:
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)


def _end(number: int, _: object) -> NoReturn:
    """Polars may turn the exception into another, so the signal is remembered."""
    _signals.append(number)
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _unless_interrupted(event: "sys.UnraisableHookArgs") -> None:
    """One Ctrl-C can be raised twice, by Polars and by Python, and the second may land in a generator's clean-up."""
    if not issubclass(event.exc_type, KeyboardInterrupt | SystemExit):
        sys.__unraisablehook__(event)


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    try:
        from typer.main import get_command

        from suora.cli.commands import app

        with warnings_told(), spelt(as_option):
            get_command(app).main(list(arguments), prog_name="suora", windows_expand_args=False)
    except SystemExit as end:
        return int(end.code or 0)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except SuoraError as error:
        tell(f"Error: {error}")
    except OSError as error:
        tell(f"Error: {error.strerror or error}{f' ({error.filename})' if error.filename else ''}.")
    except MemoryError:
        tell("Error: There is not enough memory for this. Use fewer terms, or a machine with more.")
    except BaseException as error:  # a panic in Polars is not an Exception
        if _signals:
            return 128 + _signals[0]
        if os.environ.get("SUORA_DEBUG"):
            raise
        tell(f"Error: suora failed unexpectedly ({type(error).__name__}: {error}). Set SUORA_DEBUG=1 to see where.")
    return _BAD_INPUT
