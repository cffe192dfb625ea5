"""Workbooks, Parquet, globs and pipes."""

import datetime as dt
import io
import json
import os
import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

import suora
from suora import SuoraError, SuoraWarning
from suora.data.batch import Request
from suora.data.files.description import parts
from suora.data.opening import describe, input_paths, open_table
from suora.data.source import progress_listener

ROWS = [(1, 2.5), (2, 3.0), (4, 7.0), (8, 11.5)]
TABLE = [("x", "y"), *ROWS]
TEXT = "".join(f"{x},{y}\n" for x, y in TABLE)


def line_through(rows):
    return pytest.approx(np.polyfit(*np.array(rows, float).T, 1)[::-1], rel=1e-9, abs=0)


@pytest.fixture
def workbook(tmp_path):
    def save(top=0, **sheets):
        with xlsxwriter.Workbook(tmp_path / "book.xlsx", {"default_date_format": "yyyy-mm-dd"}) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for at, row in enumerate(rows):
                    sheet.write_row(top + at, top, row)
        return tmp_path / "book.xlsx"

    return save


def test_the_sheet_is_the_one_with_the_names(workbook):
    path = workbook(3, Empty=[], Notes=[["About y"], ["x", "the dose"]], Data=[["Trial"], [], *TABLE, ["Total", 24]])
    assert suora.fit("y ~ .", path).coef == line_through(ROWS)


def test_two_sheets_with_the_names_warn_until_one_is_chosen(workbook):
    path = workbook(First=TABLE, Second=TABLE[:-1])
    with pytest.warns(SuoraWarning, match="also on 'Second'"):
        assert suora.fit("y ~ x", path).n == 4
    assert [suora.fit("y ~ x", suora.read(path, sheet=sheet)).n for sheet in ("second", 1)] == [3, 3]
    with pytest.raises(SuoraError, match="no sheet 'Third'"):
        suora.fit("y ~ x", suora.read(path, sheet="Third"))


def test_a_sheets_numbers_keep_every_digit(workbook):
    rows = [(x * 1.234567890123e-12, y) for x, y in ROWS]
    assert suora.fit("y ~ x", workbook(Data=[TABLE[0], *rows])).coef == line_through(rows)


def test_stored_numbers_beside_typed_decimal_commas(workbook):
    path = workbook(Data=[TABLE[0], (1.234, 1), ("2,5", 2), ("1.000,5", 4)])
    assert suora.fit("y ~ x", path).coef == line_through([(1.234, 1), (2.5, 2), (1000.5, 4)])


def test_a_sheets_dates_and_times(workbook):
    path = workbook(Data=[TABLE[0], (dt.date(1970, 1, 2), 1), (dt.datetime(1970, 1, 3, 12), 2), ("1970-01-09", 4)])
    assert suora.fit("y ~ x", path).coef == line_through([(1, 1), (2.5, 2), (8, 4)])


def test_an_error_names_the_sheets_row(workbook):
    with pytest.raises(SuoraError, match=r"'1O' on line 8 of .*sheet 'Data'"):
        suora.fit("y ~ x", workbook(2, Data=[*TABLE, ("1O", 3)]))


def test_a_vast_sheet_is_refused_unloaded(workbook):
    with pytest.raises(SuoraError, match="limit"):
        suora.fit("y ~ x", workbook(Data=[*TABLE, *[()] * 100_000, [None] * 5000 + [1]]))


def test_parquet_without_its_saved_index(tmp_path):
    pd.DataFrame(ROWS, columns=["x", "y"], index=[7, 3, 5, 1]).to_parquet(tmp_path / "a[1].parquet")
    assert suora.fit("y ~ .", tmp_path / "a[1].parquet").coef == line_through(ROWS)


def test_truncated_binary_formats(tmp_path, workbook):
    pl.DataFrame(ROWS, ["x", "y"], orient="row").write_parquet(tmp_path / "a.parquet")
    for path in (tmp_path / "a.parquet", workbook(Data=TABLE)):
        path.write_bytes(path.read_bytes()[:-40])
        with pytest.raises(SuoraError, match=f"{path.name}.*truncated"):
            suora.fit("y ~ x", path)


@pytest.fixture
def pattern(tmp_path):
    (tmp_path / "part-10.csv").write_text("y;x\n7,0;4\n11,5;8\n")
    (tmp_path / "part-2.csv").write_text("x,y\n1,2.5\n2,3\n")
    (tmp_path / "part-3.csv").write_text("x,y\n")
    return str(tmp_path / "part-*.csv")


def test_a_glob_is_read_in_natural_order(pattern):
    fit = suora.fit("y ~ .", pickle.loads(pickle.dumps(suora.read(pattern))))
    assert fit.coef == line_through(ROWS)
    assert fit.predict(pattern) == pytest.approx(fit.coef[0] + fit.coef[1] * np.array([1, 2, 4, 8]))
    assert [input_paths(part) for part in parts(pattern)] == [[pattern.replace("*", n)] for n in ("2", "3", "10")]


@pytest.mark.parametrize("text", ["x,y\n1,2\n1O,3\n", "x,z\n1,2\n", "x,y\na,2\nb,3\n", "x,y,z\n1,2,3\n"])
def test_an_error_in_a_glob_names_the_file(text, pattern, tmp_path):
    (tmp_path / "part-5.csv").write_text(text)
    with pytest.raises(SuoraError, match=r"part-5\.csv"):
        suora.fit("y ~ .", pattern)


def test_another_file_of_a_glob_settles_day_and_month(tmp_path):
    (tmp_path / "1.csv").write_text("d,y\n01/02/2024,1\n")
    (tmp_path / "2.csv").write_text("d,y\n13/02/2024,13\n")
    assert suora.fit("y ~ d", tmp_path / "*.csv")["d"] == pytest.approx(1)


def test_progress_reaches_the_total(pattern):
    seen = []
    token = progress_listener.set(lambda done, total: seen.append((done, total)))
    suora.fit("y ~ x", pattern)
    progress_listener.reset(token)
    assert seen == sorted(seen)
    assert seen[-1] == (sum(map(os.path.getsize, input_paths(pattern))),) * 2


def test_standard_input_can_be_read_twice(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))
    fit = suora.fit("y ~ x", "-")
    assert fit.coef == line_through(ROWS)
    assert len(fit.predict("-")) == 4


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="pipes have no paths here")
def test_a_pipe():
    outlet, inlet = os.pipe()
    os.write(inlet, TEXT.encode())
    os.close(inlet)
    assert suora.fit("y ~ x", f"/dev/fd/{outlet}").coef == line_through(ROWS)
    os.close(outlet)


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("absent.csv", {}, "no file 'absent.csv'"),
        ("absent/*.csv", {}, "No file matches"),
        (".", {}, "is a folder"),
        ("a.csv", {"sep": "ab"}, "separator"),
        ("a.csv", {"decimal": ";"}, "decimal mark"),
        ("a.csv", {"encoding": "hex"}, "encoding"),
    ],
)
def test_bad_paths_and_options(path, options, message):
    with pytest.raises(SuoraError, match=message):
        suora.read(path, **options)


def test_columns_are_described_without_a_formula(tmp_path):
    rows = "".join(f"{day};2024-01-0{day};{'ab'[day % 2]};id{day};{day},5\n" for day in range(1, 9))
    (tmp_path / "a.csv").write_text("Export\n\n;when;shop;order;sales\n" + rows)
    expected = [("when", "date"), ("shop", "text"), ("order", "identifier"), ("sales", "number")]
    assert describe(tmp_path / "a.csv") == expected


def test_verbatim_columns_are_the_files_own_text(tmp_path):
    (tmp_path / "a.csv").write_text('id;x;note;\n007;1,50;"a;b";\n\n008;n/a;"NA";\n')
    [batch] = open_table(tmp_path / "a.csv", Request(values=("x",), verbatim=True)).batches()
    assert batch.verbatim.rows.to_dict(as_series=False) == {
        "id": ["007", "008"],
        "x": ["1,50", "n/a"],
        "note": ["a;b", "NA"],
    }


def test_published_files(shared):
    for case in json.loads((shared / "cases" / "files.json").read_text(encoding="utf-8")):
        fit = suora.fit(case["formula"], shared / "cases" / case["file"])
        assert dict(zip(fit.names, fit.coef, strict=True)) == pytest.approx(case["expect"]["coef"], rel=1e-8)
