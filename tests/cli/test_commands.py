"""The commands, run in this process. What needs a process of its own is in test_process.py."""

import csv
import datetime
import io
import json
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.optimize
import statsmodels.formula.api as smf

from suora.cli import run

LINE = "backspaces ~ coffee"


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def column(self, name):
        return [term[name] for term in json.loads(self.out)["terms"]]

    def rows(self):
        return list(csv.reader(io.StringIO(self.out, newline="")))


@pytest.fixture
def suora(capsys, tmp_path, monkeypatch, coffee):
    """Runs a command line in a folder that holds coffee.csv."""
    shutil.copy(coffee, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SUORA_DEBUG", "1")

    def command(line):
        return Result(run(shlex.split(line)), *capsys.readouterr())

    return command


@pytest.fixture
def firms(suora):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=200), "b": rng.normal(size=200), "w": rng.integers(1, 5, 200)})
    table = table.assign(firm=rng.integers(0, 12, 200), y=1 + table.a - table.b + rng.normal(size=200))
    table.to_csv("firms.csv", index=False)
    return table


@pytest.fixture
def model(suora):
    """model.json, which holds y = 1 + 2x."""
    Path("train.csv").write_text("x,y\n0,0\n0,2\n1,2\n1,4\n")
    assert suora("fit train.csv y~x --save model.json").status == 0


def refused(result, status, words):
    return (result.status, result.out) == (status, "") and words in result.err


@pytest.mark.parametrize("command", ["", "fit", "predict", "check", "explore"])
def test_help_shows_examples(suora, command):
    result = suora(f"{command} --help")
    assert result.status == 0
    assert f"suora {command}" in result.out.partition("Examples:")[2]


def test_fit_prints_the_summary_and_nothing_else(suora, coffee):
    intercept, slope = smf.ols(LINE, pd.read_csv(coffee)).fit().params
    result = suora(f"fit coffee.csv '{LINE}'")
    assert (result.status, result.err) == (0, "")
    assert f"backspaces = {intercept:.6g} + {slope:.6g} * coffee" in result.out


@pytest.mark.parametrize(
    ("flags", "peer"),
    [
        ("", lambda t: smf.ols("y ~ a + b", t).fit()),
        ("--method qr", lambda t: smf.ols("y ~ a + b", t).fit()),
        ("--weights w", lambda t: smf.wls("y ~ a + b", t, weights=t.w).fit()),
        ("--counts w", lambda t: smf.ols("y ~ a + b", t.loc[t.index.repeat(t.w)]).fit()),
        ("--vcov hc3", lambda t: smf.ols("y ~ a + b", t).fit(cov_type="HC3")),
        ("--vcov HAC --lags 3", lambda t: smf.ols("y ~ a + b", t).fit(cov_type="HAC", cov_kwds={"maxlags": 3})),
        ("--cluster firm", lambda t: smf.ols("y ~ a + b", t).fit(cov_type="cluster", cov_kwds={"groups": t.firm})),
    ],
)
def test_json_agrees_with_statsmodels(suora, firms, flags, peer):
    result, expected = suora(f"fit firms.csv 'y ~ a + b' --json {flags}"), peer(firms)
    assert list(json.loads(result.out)) == ["terms", "overview", "notes"]
    assert result.column("term") == ["Intercept", "a", "b"]
    assert result.column("estimate") == pytest.approx(list(expected.params), rel=1e-9)
    assert result.column("std_error") == pytest.approx(list(expected.bse), rel=1e-7)
    assert json.loads(result.out)["overview"]["r2"] == pytest.approx(expected.rsquared)


def test_ridge_has_null_for_its_standard_errors(suora, firms):
    x = firms[["a", "b"]].to_numpy()
    result = suora("fit firms.csv 'y ~ 0 + a + b' --json --ridge 50")
    assert result.column("estimate") == pytest.approx(np.linalg.solve(x.T @ x + 50 * np.eye(2), x.T @ firms.y))
    assert result.column("std_error") == [None, None]


def test_positive(suora, firms):
    expected = scipy.optimize.nnls(firms[["a", "b"]], firms.y)[0]
    assert suora("fit firms.csv 'y ~ 0 + a + b' --json --positive").column("estimate") == pytest.approx(expected)


def test_holdout_is_seeded_and_shows_both_scores(suora, firms):
    command = "fit firms.csv 'y ~ a + b' --holdout 0.25"
    first, again, other = (json.loads(suora(f"{command} --json --seed {seed}").out) for seed in (1, 1, 2))
    assert first == again != other
    residuals = firms.y - np.c_[np.ones(200), firms.a, firms.b] @ [term["estimate"] for term in first["terms"]]
    assert first["holdout"]["train"]["sse"] + first["holdout"]["validation"]["sse"] == pytest.approx(sum(residuals**2))
    assert 125 < first["overview"]["n"] < 175
    assert ["Score", "Train", "Validation"] in [line.split() for line in suora(command).out.splitlines()]


def test_reading_options_reach_the_reader(suora):
    Path("odd.txt").write_bytes("日|y\n01/02/2024|1,5\n02/02/2024|2\n03/02/2024|-999\n05/02/2024|3,5\n".encode("sjis"))
    flags = "--sep '|' --decimal , --encoding shift_jis --missing -999 --day-first"
    assert suora(f"fit odd.txt 'y ~ 日' --json {flags}").column("estimate")[1] == pytest.approx(0.5)


@pytest.mark.parametrize("extra_columns", [0, 12])
def test_without_a_formula_lists_the_columns_and_suggests_a_command_that_works(suora, firms, extra_columns):
    noise = {f"z{n}": np.random.default_rng(n + 1).normal(size=200) for n in range(extra_columns)}
    labels = {"id": range(200), "name": [f"firm {n}" for n in range(200)], "it's big": ["yes", "no"] * 100}
    pd.DataFrame(labels | noise | {"a": firms.a, "net sales": firms.y}).to_csv("my data.csv", index=False)
    listing = suora("fit 'my data.csv' --decimal .")
    assert listing.status == 0
    assert ["name", "identifier"] in [line.split() for line in listing.out.splitlines()]
    suggested = listing.out.splitlines()[-1].strip().removeprefix("suora ")
    assert suora(f"{suggested} --json").column("term") == ["Intercept", "it's big[yes]", *noise, "a"]


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("fit coffee.csv 'backspaces ~ cofee'", 1, "'coffee'"),
        ("fit coffee.csv 'backspaces ~'", 1, "^"),
        (f"fit tea.csv '{LINE}'", 1, "tea.csv"),
        (f"fit '{LINE}' coffee.csv", 1, "comes first"),
        (f"fit coffee.csv '{LINE}' --ridge -1", 1, "ridge"),
        (f"fit coffee.csv '{LINE}' --holdout 1.5", 1, "1.5"),
        (f"fit coffee.csv '{LINE}' --save nowhere/model.json", 1, "folder"),
        (f"fit coffee.csv '{LINE}' --save out --report out", 1, "two outputs"),
        ("predict coffee.csv coffee.csv", 1, "coffee.csv"),
        ("fit", 2, "DATA"),
        ("fit coffee.csv --json", 2, "FORMULA"),
        ("fit coffee.csv backspaces '~' coffee", 1, "quotes"),
        (f"fit coffee.csv '{LINE}' --method magic", 2, "closed-form"),
        (f"fit coffee.csv '{LINE}' --plot fit.doc", 2, ".png"),
        ("frobnicate", 2, "frobnicate"),
    ],
)
def test_bad_input_and_bad_usage(suora, line, status, words):
    assert refused(suora(line), status, words)


def test_warning_goes_to_standard_error_with_names_as_text(suora):
    Path("loud.csv").write_text("y,a,[red]b\x1b[2J\n1,1,2\n3,2,4\n2,3,6\n5,4,8\n")
    result = suora("fit loud.csv 'y ~ .'")
    assert result.err.startswith("Warning: ")
    assert "[red]b" in result.out
    assert "[red]b" in result.err
    assert "\x1b" not in result.out + result.err


@pytest.mark.parametrize(
    "line",
    [
        "fit train.csv y~x --save train.csv",
        "fit 'tr*.csv' y~x --report ./train.csv",
        "fit train.csv y~x --plot link.png",
        "predict model.json train.csv -o hard-link.csv",
        "predict model.json train.csv -o model.json",
    ],
)
def test_output_never_overwrites_an_input(suora, model, line):
    Path("link.png").symlink_to("train.csv")
    Path("hard-link.csv").hardlink_to("train.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert refused(suora(line), 1, "overwrite")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_predict_keeps_the_input_as_typed_and_adds_fitted(suora, model):
    Path("new.csv").write_text('code,x,note\n007,1.50,"a, b"\n008,,c\n009,-3,\n')
    header, *rows = suora("predict model.json new.csv").rows()
    assert header == ["code", "x", "note", "fitted"]
    assert [row[:3] for row in rows] == [["007", "1.50", "a, b"], ["008", "", "c"], ["009", "-3", ""]]
    assert [float(row[3]) if row[3] else None for row in rows] == pytest.approx([4, None, -5])


@pytest.mark.parametrize(("kind", "prefix"), [("prediction", "obs"), ("confidence", "mean")])
def test_predict_intervals_agree_with_statsmodels(suora, model, kind, prefix):
    assert suora(f"predict model.json train.csv --interval {kind} --level 0.9 -o out.csv") == (0, "", "")
    peer = smf.ols("y ~ x", pd.read_csv("train.csv")).fit().get_prediction().summary_frame(alpha=0.1)
    written = pd.read_csv("out.csv")
    assert list(written) == ["x", "y", "fitted", "lower", "upper"]
    assert written.to_numpy()[:, 2:] == pytest.approx(peer[["mean", f"{prefix}_ci_lower", f"{prefix}_ci_upper"]].values)


def test_predict_writes_no_spreadsheet_formula(suora, model):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "-1\n=2", "-1e5+A1"]
    harmless = ["-1.5", "-1,5", "+3", "-.5", "-2E-3", "a=b"]
    pd.DataFrame({"x": 1, "=title": formulas + harmless}).to_csv("new.csv", index=False)
    cells = [row[1] for row in suora("predict model.json new.csv").rows()]
    assert cells == [f"'{cell}" for cell in ["=title", *formulas]] + harmless


def test_predict_writes_every_type_of_parquet_column(suora, model):
    columns = {"x": [-1], "kind": pl.Series(["=A1"], dtype=pl.Categorical), "tags": [[1, 2]], "raw": [b"a"]}
    dates = {"day": [datetime.date(2024, 2, 1)], "span": [datetime.timedelta(hours=1)]}
    pl.DataFrame(columns | dates).write_parquet("new.parquet")
    row = suora("predict model.json new.parquet").rows()[1]
    assert row[:-1] == ["-1", "'=A1", "[1, 2]", "b'a'", "2024-02-01", "1:00:00"]


def test_predict_renames_an_input_column_called_fitted(suora, model):
    Path("new.csv").write_text("x,fitted\n1,9\n")
    result = suora("predict model.json new.csv")
    assert result.rows()[0] == ["x", "input_fitted", "fitted"]
    assert "input_fitted" in result.err


def test_predict_refuses_a_header_without_rows(suora, model):
    Path("new.csv").write_text("x,note\n")
    assert refused(suora("predict model.json new.csv"), 1, "no rows")


def test_failed_predict_leaves_the_old_output(suora, model):
    Path("new.csv").write_text("x,pad\n" + f"1,{'z' * 100}\n" * 200_000 + "5 kg,z\n")
    Path("out.csv").write_text("old")
    before = set(Path().iterdir())
    assert refused(suora("predict model.json new.csv -o out.csv"), 1, "line 200002")
    assert (Path("out.csv").read_text(), set(Path().iterdir())) == ("old", before)


def test_check_names_a_curve_that_the_line_misses(suora):
    x = np.linspace(-3, 3, 80)
    pd.DataFrame({"x": x, "y": x**2 + np.random.default_rng(0).normal(0, 0.3, 80)}).to_csv("u.csv", index=False)
    result = suora("check u.csv y~x")
    assert result.status == 0
    assert "non-linearity" in result.out.lower()


def test_plot_and_report(suora):
    assert suora(f"fit coffee.csv '{LINE}' --plot fit.PNG --report fit.html").status == 0
    assert suora(f"fit coffee.csv '{LINE}' --plot squares.svg --plot-kind squares").status == 0
    assert Path("fit.PNG").read_bytes().startswith(b"\x89PNG")
    assert "SSE" in Path("squares.svg").read_text(encoding="utf-8")
    assert "backspaces" in Path("fit.html").read_text(encoding="utf-8")


def test_report_beside_a_holdout_says_that_it_shows_all_rows(suora, firms):
    result = suora("fit firms.csv 'y ~ a' --holdout 0.2 --report fit.html")
    assert (result.status, Path("fit.html").exists()) == (0, True)
    assert "all the rows" in result.err


@pytest.mark.usefixtures("model")
@pytest.mark.parametrize(("flags", "words"), [("--level 0.9", "--interval"), ("-o out.xlsx", "plain CSV")])
def test_predict_refuses_what_it_would_not_honour(suora, flags, words):
    assert refused(suora(f"predict model.json train.csv {flags}"), 2, words)


def test_check_says_which_rows_were_left_out(suora):
    Path("gaps.csv").write_text("x,y\n1,2\n2,NA\n3,5\n4,9\n6,10\n")
    assert "1 row with missing values left out" in suora("check gaps.csv y~x").out


def test_a_refused_plot_leaves_no_other_output(suora):
    result = suora(f"fit coffee.csv '{LINE}' --save m.json --report r.html --plot p.png --plot-kind surface")
    assert (result.status, [path.name for path in Path().iterdir()]) == (1, ["coffee.csv"])
