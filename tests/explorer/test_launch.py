"""Starting and stopping the explorer."""

import http.client
import os
import signal
import socket
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

import suora
from explorer_server import exploring
from suora.explorer import launch
from suora.explorer.launcher import NOTEBOOK


def response(address, path):
    connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=60)
    connection.request("GET", path)
    return connection.getresponse()


def listening(processes):
    connections = (connection for process in processes for connection in process.net_connections())
    return {tuple(each.laddr) for each in connections if each.status == psutil.CONN_LISTEN}


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_listens_on_loopback_and_stops_cleanly(ending, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.marimo.server]\nbase_url = "/elsewhere"\n')
    (spool := tmp_path / "spool").mkdir()
    with exploring(cwd=tmp_path, env={**os.environ, "TMPDIR": str(spool)}) as (process, address):
        page = response(address, "/").read().decode()
        assert '"mode": "read"' in page
        children = psutil.Process(process.pid).children(recursive=True)
        assert listening(children) == {("127.0.0.1", urlsplit(address).port)}
        process.send_signal(ending)
        assert process.wait(60) == 128 + ending
        assert not any(child.is_running() for child in children)
        assert process.stderr.read().strip() == ""
    assert list(spool.iterdir()) == []


def test_edit_opens_a_new_copy_behind_a_token(tmp_path):
    (mine := tmp_path / "suora_explorer.py").write_text("# my work")
    with exploring("--edit", cwd=tmp_path) as (process, address):
        token = urlsplit(address).query
        assert response(address, "/api/status").status in (303, 401)
        assert response(address, f"/api/status?{token}").status == 200
        (server,) = psutil.Process(process.pid).children()
        assert token.removeprefix("access_token=") not in " ".join(server.cmdline())
    assert mine.read_text() == "# my work"
    assert (tmp_path / "suora_explorer_2.py").read_bytes() == NOTEBOOK.read_bytes()


def test_busy_port_is_refused_before_a_copy_is_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(suora.SuoraError, match=f"Port {port} cannot be used: .*in use.*--port"):
            launch(port=port, browser=False, edit=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "There is no file"), (b"", "empty"), (b"name,age\nAino,3\nEino,4\n", "only one, 'age'")],
)
def test_unusable_data_is_refused(content, message, tmp_path):
    path = tmp_path / "data.csv"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(suora.SuoraError, match=message):
        launch(path, browser=False)


@pytest.mark.parametrize("package", ["marimo", "anywidget"])
def test_missing_extra_gives_the_install_command(package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(suora.SuoraError, match=r"pip install '\.\[explore\]'"):
        launch(browser=False)


def test_package_carries_the_coffee_data(coffee):
    assert NOTEBOOK.with_name("coffee.csv").read_bytes() == Path(coffee).read_bytes()
