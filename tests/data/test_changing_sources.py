"""Open files, files that change during a fit, and forked processes."""

import io
import os
import subprocess
import sys
import tempfile

import pytest

import suora
from exact import assert_line
from suora import SuoraError
from suora.data.source import progress_listener

X, Y = [1, 2, 3], [2, 3, 7]
TEXT = "x,y\n1,2\n2,3\n3,7\n"


def test_an_open_file_is_read_as_it_stands_and_leaves_no_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    handle = io.StringIO(TEXT)
    fit = suora.fit("y ~ x", handle)
    assert (len(fit.predict(handle)), list(tmp_path.iterdir())) == (3, [])
    handle.seek(0, io.SEEK_END)
    handle.write("4,1\n")
    assert_line(suora.fit("y ~ x", handle, vcov="HC1"), [*X, 4], [*Y, 1])
    assert list(tmp_path.iterdir()) == []


def test_a_stream_that_cannot_be_rewound_can_be_used_again():
    outlet, inlet = os.pipe()
    os.write(inlet, TEXT.encode())
    os.close(inlet)
    with open(outlet, "rb") as pipe:
        assert suora.fit("y ~ x", pipe).score(pipe).n == 3


@pytest.mark.parametrize("after", [1, 200])
@pytest.mark.parametrize("change", ["replaced", "cut short", "removed"])
def test_a_file_that_changes_during_a_fit_is_an_error(write, monkeypatch, change, after):
    monkeypatch.setattr("suora.data.files.reader._CACHED_VALUES", 0)
    monkeypatch.setattr("suora.data.files.decoding.CHUNK_BYTES", 2048)
    path, calls = write("xy", [(row, row % 7) for row in range(5000)]), []

    def changing(done, total):
        calls.append(done)
        if len(calls) == after or (after > 1 and done == total and calls.count(total) == 2):
            if change == "replaced":
                os.replace(write("xy", [(row, row % 5) for row in range(5001)], name="new.csv"), path)
            else:
                os.truncate(path, 20_001) if change == "cut short" else os.remove(path)

    token = progress_listener.set(changing)
    with pytest.raises(SuoraError, match=r"a\.csv changed while|Cannot read a\.csv"):
        suora.fit("y ~ x", path, vcov="HC1")
    progress_listener.reset(token)


FORKING = """
import multiprocessing, polars, suora, sys
def fit():
    try:
        return suora.fit("y ~ x", "a.csv").n
    except suora.SuoraError as error:
        return str(error)
for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply(fit), fit())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_a_forked_child_reads_files_unless_polars_would_hang(write):
    write("xy", zip(X, Y, strict=True))
    result = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True, timeout=60, check=True)
    before, after = result.stdout.splitlines()
    assert before == "3 3"
    assert "spawn" in after
