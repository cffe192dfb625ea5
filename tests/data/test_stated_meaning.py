"""What a format states is taken as stated: a cell's format, Parquet's metadata, and Stata's and SPSS's labels."""

import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import xlsxwriter

import suora
from exact import assert_line
from suora import SuoraError, SuoraWarning
from suora.data.opening import describe

X = np.arange(1, 31)
Y = np.round(2 * X + np.sin(X), 2)
GRADES = np.tile(["mid", "low", "high"], 10)
FRAME = pd.DataFrame({"x": X, "y": Y})

pytestmark = pytest.mark.usefixtures("write")


def add_sheet(book, x=X, y=Y, x_format=None, left=0):
    sheet = book.add_worksheet()
    sheet.write_row(0, left, ["x", "y", "z"])
    sheet.write_column(1, left, list(x), x_format and book.add_format({"num_format": x_format}))
    sheet.write_column(1, left + 1, list(y))
    return sheet


def assert_same_fit(fit, expected):
    assert (fit.names, fit.n) == (expected.names, expected.n)
    assert fit.coef == pytest.approx(expected.coef, rel=1e-9)


@pytest.mark.parametrize("options", [{}, {"date_1904": True}])
@pytest.mark.parametrize(
    ("code", "days"), [("[h]:mm:ss", X * 31.3), ("hh:mm", X / 48), (45, X / 1e5), ('[mm]" min"', X / 7)]
)
def test_times_and_durations_are_days(options, code, days):
    with xlsxwriter.Workbook("a.xlsx", options) as book:
        add_sheet(book, days, x_format=code)
    assert_line(suora.fit("y ~ x", "a.xlsx"), days, Y)


def test_a_date_with_its_time_stays_a_date():
    with xlsxwriter.Workbook("a.xlsx") as book:
        add_sheet(book, 25569 + X / 4, x_format="dd/mm/yyyy hh:mm")
    assert_line(suora.fit("y ~ x", "a.xlsx"), X / 4, Y)


@pytest.mark.parametrize("left", [0, 2])
def test_a_merged_cell_holds_for_its_rows(left):
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = add_sheet(book, [], left=left)
        for top in 0, 10, 20:
            sheet.merge_range(top + 1, left, top + 10, left, top)
    assert_line(suora.fit("y ~ x", "a.xlsx"), np.repeat([0, 10, 20], 10), Y)


def test_a_hidden_sheet_comes_last():
    with xlsxwriter.Workbook("a.xlsx") as book:
        hidden, shown = add_sheet(book, y=-Y), add_sheet(book)
        shown.activate(), hidden.hide(), hidden.write(0, 2, "w"), hidden.write_column(1, 2, X.tolist())
    assert_line(suora.fit("y ~ x", "a.xlsx"), X, Y)
    with pytest.warns(SuoraWarning, match="hidden"):
        assert_line(suora.fit("y ~ w", "a.xlsx"), X, -Y)


@pytest.mark.parametrize("error", ["#SPILL!", "#CALC!", "#GETTING_DATA"])
def test_newer_error_values_are_missing(error):
    book = openpyxl.Workbook()
    for row in [("x", "y"), *zip(X.tolist(), Y.tolist(), strict=True), (error, 1)]:
        book.active.append(row)
    book.active["A32"].data_type = "e"
    book.save("a.xlsx")
    assert_line(suora.fit("y ~ x", "a.xlsx"), X, Y)


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_a_formula_that_was_never_calculated_is_an_error_where_it_is_used(engine):
    FRAME.assign(z=[f"=A{row + 1}*2" for row in X]).to_excel("a.xlsx", index=False, engine=engine)
    assert_line(suora.fit("y ~ x", "a.xlsx"), X, Y)
    for formula in "y ~ z", "y ~ C(z)":
        with pytest.raises(SuoraError, match=r"line 2 .*never calculated"):
            suora.fit(formula, "a.xlsx")


def test_a_calculated_formula_has_its_value():
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = add_sheet(book)
        for row in X.tolist():
            sheet.write_formula(row, 2, f"=A{row + 1}-1", None, row - 1)
    assert_line(suora.fit("y ~ z", "a.xlsx"), X - 1, Y)


PERIODS = ["M", "Q", "Q-MAR", "Y", "Y-JUN", "W", "W-WED", "D", "h", "min"]
FRAMES = {
    "index": FRAME.set_index(pd.Index(X * 7 % 31, name="id")),
    "range index": FRAME.set_index(pd.RangeIndex(1990, 2050, 2, name="id")),
    "two levels": FRAME.set_index([pd.Index(X * 7 % 31, name="id"), GRADES]),
    "ordered": FRAME.assign(g=pd.Categorical(GRADES, ["low", "mid", "high", "top"], ordered=True)),
    "numbered levels": FRAME.assign(g=pd.Categorical(X % 3)),
    **{unit: pd.DataFrame({"t": pd.period_range("1969-11-05", periods=30, freq=unit), "y": Y}) for unit in PERIODS},
}


@pytest.mark.parametrize("name", FRAMES)
def test_parquet_fits_as_the_frame_that_wrote_it(name):
    frame = FRAMES[name]
    frame.to_parquet("a.parquet")
    for formula in ["y ~ .", *["y ~ id"] * ("id" in frame.index.names)]:
        assert_same_fit(suora.fit(formula, "a.parquet"), suora.fit(formula, frame))
    assert describe("a.parquet") == describe(frame)


@pytest.mark.parametrize(
    "path", ["run=1/parts", "run=1/parts/", "run=1/parts/*/*/*.parquet", "run=1/parts/**/*.parquet"]
)
def test_a_partitioned_folder_keeps_its_columns(path):
    frame = FRAME.assign(g=np.tile(["a b", "c/d", "7"], 10), year=2020 + X % 4)
    frame.to_parquet("run=1/parts", partition_cols=["g", "year"])
    assert_same_fit(suora.fit("y ~ .", path), suora.fit("y ~ .", frame))


def test_a_zipped_table():
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in "data/a.csv", "README.txt", "__MACOSX/data/._a.csv":
            archive.writestr(name, FRAME.to_csv(index=False))
    assert_line(suora.fit("y ~ x", "a.zip"), X, Y)
    with zipfile.ZipFile("a.zip", "a") as archive:
        archive.writestr("b.csv", "x,y\n")
    with pytest.raises(SuoraError, match=r"a\.csv.*b\.csv.*Unpack"):
        suora.fit("y ~ x", "a.zip")


@pytest.mark.parametrize("writer", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_value_labels_make_a_factor_of_a_column_that_has_one_for_each_value(writer, monkeypatch):
    monkeypatch.setattr("suora.data.files.typed._BATCH_VALUES", 1000)
    frame = pd.concat([FRAME.assign(g=X % 3 + 1)] * 50, ignore_index=True)
    labels = {"g": {1: "low", 2: "mid", 3: "high"}, "x": {1: "least", 30: "most"}}
    writer(frame, "data", variable_value_labels=labels)
    fit = suora.fit("y ~ .", "data")
    assert_same_fit(
        fit, suora.fit("y ~ .", frame.assign(g=pd.Categorical.from_codes(frame["g"] - 1, ["low", "mid", "high"])))
    )
    assert fit.predict("data") == pytest.approx(suora.fit("y ~ x + C(g)", frame).predict(frame))
    assert_line(suora.fit("g ~ x", "data"), frame["x"], frame["g"])


def test_missing_codes_are_missing():
    pyreadstat.write_sav(pd.DataFrame({"x": [*X, 99], "y": [*Y, 1]}), "a.sav", missing_ranges={"x": [99]})
    pyreadstat.write_dta(
        pd.DataFrame({"x": [*X.tolist(), "a"], "y": [*Y, 1]}), "a.dta", missing_user_values={"x": ["a"]}
    )
    pyreadstat.write_xport(pd.DataFrame({"x": [*X, np.nan], "y": [*Y, 1]}), "a.xpt")
    for path in "a.sav", "a.dta", "a.xpt":
        assert_line(suora.fit("y ~ x", path), X, Y)


@pytest.mark.parametrize("name", ["a.dta", "a.csv.zip"])
def test_a_truncated_file_says_so(name, tmp_path):
    FRAME.to_stata(name, version=118) if name == "a.dta" else FRAME.to_csv(name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-100])
    with pytest.raises(SuoraError, match="truncated"):
        suora.fit("y ~ x", name)
