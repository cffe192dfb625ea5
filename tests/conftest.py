import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


def lacking(reason):
    """Skip for want of something outside the clone, unless everything is required."""
    (pytest.fail if os.environ.get("SUORA_REQUIRE_ALL") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def browser():
    """The system's Chromium, headless, under Playwright."""
    chromium = shutil.which("chromium")
    if chromium is None:
        lacking("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        running = playwright.chromium.launch(executable_path=chromium)
        yield running
        running.close()


@pytest.fixture(scope="session")
def shared():
    """The folder of reference cases and outside data, beside the clone."""
    folder = ROOT.parent / "shared"
    if not (folder / "cases").is_dir():
        lacking("the reference data folder ../shared is absent")
    return folder


@pytest.fixture(scope="session")
def coffee():
    return str(ROOT / "examples" / "coffee.csv")


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes rows to a file in the current folder, which is a new one, and returns its name."""
    monkeypatch.chdir(tmp_path)

    def write_rows(header, rows, sep=",", name="a.csv"):
        Path(name).write_text("".join(sep.join(map(str, row)) + "\n" for row in [header, *rows]), "utf-8")
        return name

    return write_rows


@pytest.fixture(params=["one block", "many blocks"])
def any_blocks(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr("suora.data.files.decoding.CHUNK_BYTES", 2048)
    return request.param
