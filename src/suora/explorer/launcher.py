"""Serve the notebook with marimo, on loopback, for as long as this process runs."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from suora.errors import SuoraError, missing_extra
from suora.views.text import plain

HOST = "127.0.0.1"
NOTEBOOK = Path(__file__).with_name("notebook.py")

_STOPPING_SECONDS = 10
# Given on the command line, so that no marimo.toml or pyproject.toml nearby can change them.
_SETTINGS = (
    "server.skip_update_check=true",
    "server.allow_origins=[]",
    "server.base_url=",
    "runtime.auto_instantiate=true",
    "display.theme=light",
)


def launch(data: Any = None, *, port: int | None = None, browser: bool = True, edit: bool = False) -> None:
    """Run the explorer until interrupted, starting on `data`, a path or the result of `suora.read`, or on coffee.

    Without `port`, any free one is taken. With `edit`, marimo's editor opens a new copy in the current folder.
    """
    if not (find_spec("marimo") and find_spec("anywidget")):
        raise SuoraError(missing_extra("The explorer", "explore"))
    from suora.explorer.tables import environment_for

    environment = environment_for(data)
    port = _free_port(port)
    notebook = _new_copy() if edit else NOTEBOOK
    # The editor runs any code that it is sent, so it answers only to the holder of a token.
    token = secrets.token_urlsafe() if edit else None
    # Uploads are spooled to temporary files, which must not outlive the server.
    with (
        TemporaryDirectory(prefix="suora-") as spool,
        _serving(notebook, port, token, environment | {"TMPDIR": spool}) as server,
    ):
        address = f"http://{HOST}:{port}/" + (f"?access_token={token}" if token else "")
        what = f"Your copy, {plain(notebook)}," if edit else "The explorer"
        print(f"{what} is at {address}\nPress Ctrl-C to stop.", flush=True)
        if browser:
            webbrowser.open(address)
        # Once Polars is loaded, Ctrl-C does not interrupt a wait for a process, but it does interrupt a sleep.
        while server.poll() is None:
            time.sleep(0.2)
        if server.returncode:
            raise _stopped(server)


def _free_port(wanted: int | None) -> int:
    try:
        with socket.create_server((HOST, wanted or 0)) as trial:
            return int(trial.getsockname()[1])
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "Ports end at 65535"
        raise SuoraError(f"Port {wanted} cannot be used: {reason}. Choose another --port, or leave it out.") from None


def _new_copy() -> Path:
    """The notebook under the first name that is free in the current folder."""
    for attempt in count(1):
        copy = Path("suora_explorer.py" if attempt == 1 else f"suora_explorer_{attempt}.py").absolute()
        try:
            with suppress(FileExistsError):
                with copy.open("xb") as handle:
                    handle.write(NOTEBOOK.read_bytes())
                break
        except OSError as error:
            raise SuoraError(f"Cannot write {copy}: {error.strerror}. Run this in a folder of your own.") from None
    return copy


@contextmanager
def _serving(
    notebook: Path, port: int, token: str | None, environment: dict[str, str]
) -> Iterator[subprocess.Popen[str]]:
    # The token goes by standard input, since other users of a machine can read a command line.
    mode = ("edit", "--token", "--token-password-file=-") if token else ("run", "--no-token", "--no-check")
    options = (f"--host={HOST}", f"--port={port}", "--headless", "--no-sandbox", *(f"--config={s}" for s in _SETTINGS))
    server = subprocess.Popen(
        [sys.executable, "-P", "-m", "marimo", "--quiet", "--log-level=error", *mode, *options, notebook],
        stdin=subprocess.PIPE,
        text=True,
        # marimo watches this process, and ends its own process group should this one be killed outright.
        env={**os.environ, **environment, "MARIMO_ANCESTOR_PID": str(os.getpid())},
        start_new_session=True,
    )
    ending = signal.SIGTERM
    try:
        assert server.stdin
        with server.stdin:
            server.stdin.write(token or "")
        _wait_until_listening(server, port)
        if os.name == "posix":
            ending = signal.SIGINT  # which marimo, once started, takes as a request to tidy up and go
        yield server
    finally:
        server.send_signal(ending)
        try:
            server.wait(_STOPPING_SECONDS)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            server.kill()
            server.wait()


def _wait_until_listening(server: subprocess.Popen[str], port: int) -> None:
    while server.poll() is None:
        with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
            return
        time.sleep(0.05)
    raise _stopped(server)


def _stopped(server: subprocess.Popen[str]) -> SuoraError:
    return SuoraError(f"marimo stopped with status {server.returncode}. Read any message above, and start it again.")
