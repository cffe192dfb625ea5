"""The command as a real process: pipes, signals, terminals and what it imports."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import suora

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and terminals")

COMMAND = [sys.executable, "-m", "suora"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
LINE = "x,y\n0,0\n0,2\n1,2\n1,4\n"  # y = 1 + 2x


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("line.csv").write_text(LINE)
    suora.fit("y ~ x", "line.csv").save("model.json")


def finished(*arguments, **keywords):
    return subprocess.run([*COMMAND, *arguments], **PIPES | keywords, timeout=120, check=False)


def test_standard_input_can_be_read_twice():
    result = finished("fit", "-", "y ~ center(x)", "--json", input=LINE.encode())
    assert [term["estimate"] for term in json.loads(result.stdout)["terms"]] == pytest.approx([2, 2])


def test_file_behind_standard_input_is_not_overwritten():
    with Path("line.csv").open() as redirected:
        result = finished("predict", "model.json", "-", "-o", "line.csv", stdin=redirected)
    assert (result.returncode, Path("line.csv").read_text()) == (1, LINE)


@pytest.mark.parametrize("arguments", [("fit", "line.csv", "y ~ x"), ("predict", "model.json", "line.csv")])
def test_closed_pipe_is_silent(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    result = finished(*arguments, stdout=writing)
    os.close(writing)
    assert (result.returncode, result.stderr) == (1, b"")


def test_predictions_are_not_appended_to_their_own_input():
    with Path("line.csv").open("a") as redirected:
        result = finished("predict", "model.json", "line.csv", stdout=redirected)
    assert (result.returncode, Path("line.csv").read_text()) == (1, LINE)


@pytest.mark.parametrize("closing", [">&-", "2>&-"])
def test_a_stream_that_the_shell_closed_is_no_failure(closing):
    command = ["sh", "-c", f'"$@" {closing}', "sh", *COMMAND, "fit", "line.csv", "y ~ x"]
    result = subprocess.run(command, **PIPES, timeout=120, check=False)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_interruption_leaves_no_traceback_and_no_file(stop):
    Path("long.csv").write_text("x\n" + "1\n" * 5_000_000)
    before = set(Path().iterdir())
    with subprocess.Popen([*COMMAND, "predict", "model.json", "long.csv", "-o", "out.csv"], **PIPES) as process:
        while process.poll() is None and not any(path.stat().st_size for path in set(Path().iterdir()) - before):
            time.sleep(0.002)
        process.send_signal(stop)
        assert process.communicate(timeout=120) == (b"", b"")
    assert (process.returncode, set(Path().iterdir())) == (128 + stop, before)


def test_name_that_the_output_encoding_lacks_is_escaped():
    Path("line.csv").write_text(LINE.replace("x", "価"), encoding="utf-8")
    result = finished("fit", "line.csv", "y ~ .", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"y = 1 + 2 * \u4fa1" in result.stdout


def test_progress_bar_shows_on_a_terminal_only():
    impatient = "import suora.cli, suora.cli.terminal as terminal; terminal._PATIENCE = 0; suora.cli.main()"
    command, environment = [sys.executable, "-c", impatient, "fit", "line.csv", "y ~ x"], os.environ | {"TERM": "xterm"}
    screen, terminal = os.openpty()
    on_terminal = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=environment, check=True)
    os.write(terminal, b"\n")
    shown = os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
    piped = subprocess.run(command, **PIPES, env=environment, check=True)
    assert b"Reading" in shown
    assert (piped.stdout, piped.stderr) == (on_terminal.stdout, b"")


def test_plain_fit_loads_no_slow_package_that_it_does_not_need():
    result = finished("fit", "line.csv", "y ~ x", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.decode().splitlines()}
    assert "typer" in loaded
    assert not loaded & {"matplotlib", "pandas", "pyarrow", "rich", "jinja2", "sklearn", "dask", "scipy.stats"}
