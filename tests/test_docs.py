"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil

import pytest

from conftest import ROOT
from suora.cli import run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND = re.compile(r"^suora ((?!explore).* examples/.*)$", re.MULTILINE)
EXAMPLE = re.compile(
    r"(?<!<!-- not run -->\n)^```python\n(.*?)^```\n(?:\n```output\n(.*?)^```)?", re.DOTALL | re.MULTILINE
)


def name_of(page):
    return page.name


@pytest.mark.filterwarnings("ignore::suora.SuoraWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))], ids=name_of)
def test_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for code, shown in EXAMPLE.findall(page.read_text("utf-8")):
        exec(compile(code, page.name, "exec"), namespace)
        printed = capsys.readouterr().out
        assert not shown or printed.split() == shown.split()


@pytest.mark.parametrize("page", [page for page in PAGES if COMMAND.search(page.read_text("utf-8"))], ids=name_of)
def test_commands_on_the_examples_succeed(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    for command in COMMAND.findall(page.read_text("utf-8")):
        assert run(shlex.split(command)) == 0, command + capsys.readouterr().err


def test_the_readme_shows_what_its_command_prints(coffee, capsys):
    assert run(["fit", coffee, "backspaces ~ coffee"]) == 0
    shown = re.search(r"```text\n(.*?)\n\.\.\.\n```", PAGES[0].read_text("utf-8"), re.DOTALL)[1]
    assert capsys.readouterr().out.startswith(shown)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
