"""Which lines of a file are rows: totals and other statistics, headers, short rows, and `exclude`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import suora
from exact import assert_line
from sources import ARRAYS, REPEATABLE, fit_table
from suora import SuoraError, SuoraWarning
from suora.cli import run
from suora.data.opening import describe

N = 400
_rng = np.random.default_rng(0)
X, Y = _rng.integers(1, 60, N).tolist(), _rng.normal(50, 9, N).round(2).tolist()
ROWS = [(f"shop {row}", x, y) for row, (x, y) in enumerate(zip(X, Y, strict=True))]

pytestmark = pytest.mark.usefixtures("any_blocks")


def statistic(label, function=np.sum, rows=ROWS):
    return label, *(round(float(function([row[at] for row in rows])), 2) for at in (1, 2))


def with_subtotals(label, size=25):
    groups = [ROWS[start : start + size] for start in range(0, N, size)]
    return [row for number, rows in enumerate(groups) for row in (*rows, statistic(label.format(number), rows=rows))]


LEFT_OUT = {
    "total": [*ROWS, statistic("Total")],
    "in another language": [*ROWS, statistic("YHTEENSÄ")],
    "total and mean": [*ROWS, statistic("Sum"), statistic("Average", np.mean)],
    "all": [*ROWS, statistic("All", np.mean)],
    "one column adds up": [*ROWS, ("Total", 31, statistic("")[2])],
    "in another format": [*ROWS, ("Total", f'"{sum(X):,}"', f"${statistic('')[2]}")],
    "no label": [*ROWS, statistic("")],
    "label among numbers": [*ROWS, ("", "Total", 5)],
    "subtotals": with_subtotals("Subtotal"),
    "named subtotals and a grand total": [*with_subtotals("Region {} Total"), statistic("Grand Total")],
    "subtotals of pairs": with_subtotals("Total", 2),
    "total and footnote": [*ROWS, statistic("Total"), [], ["Source: the tills"]],
}


@pytest.mark.parametrize("case", LEFT_OUT)
def test_a_row_that_is_called_a_statistic_and_is_one_is_left_out(write, case):
    fit = suora.fit("y ~ x", write("gxy", LEFT_OUT[case]))
    assert_line(fit, X, Y)
    assert "totals or other statistics" in " ".join(fit.notes)


KEPT = {
    "a firm called Total": [*ROWS[:2], ("Total", X[0] + X[1], 7.5), *ROWS[2:]],
    "that firm in every year, and last": [(("BP", "Shell", "Total")[row % 3], *ROWS[row][1:]) for row in range(399)],
    "a rating of Average": [(("Good", "Average")[row % 2], 3 + row % 5 // 4, 2 + row % 3) for row in range(N)],
    "a pupil called Max": [*ROWS, ("Max", 3, 4.5)],
    "near the sum": [*ROWS, ("", sum(X) + 1, statistic("")[2])],
    "one exact sum": [*ROWS, ("", sum(X), 5.5)],
    "labels like footnotes": [("Copyright" if row > 300 else "Source: web", *ROWS[row][1:]) for row in range(N)],
}


@pytest.mark.parametrize("case", KEPT)
def test_a_complete_record_is_data(write, case):
    _, x, y = zip(*KEPT[case], strict=True)
    assert_line(suora.fit("y ~ x", write("gxy", KEPT[case])), x, y)


@pytest.mark.parametrize("last", [statistic("World"), ("Total Recall", 3, 4), ("Source: web", 3, 4)])
def test_a_doubtful_last_record_is_kept_with_a_warning(write, last):
    with pytest.warns(SuoraWarning, match="line 402"):
        assert suora.fit("y ~ x", write("gxy", [*ROWS, last])).n == N + 1


ASKED = {
    "a total that is none": ([*ROWS, ("Total", 3, 4)], [402]),
    "spreads": ([*ROWS, statistic("Mean", np.mean), statistic("SD", np.std)], [403]),
    "median": ([*ROWS, statistic("Median", np.median)], [402]),
    "extremes": ([*ROWS, statistic("Min", np.min), statistic("Max", np.max)], [402, 403]),
    "a first row": ([statistic("Total"), *ROWS], [2]),
    "a row below the total": ([*ROWS, statistic("Total"), ("Target", 5000, 9000)], [403]),
    "one wrong subtotal": ([*with_subtotals("Total")[:-1], ("Total", 3, 4)], [417]),
}


@pytest.mark.parametrize("case", ASKED)
def test_other_rows_that_may_be_statistics_stop_the_fit(write, case):
    rows, lines = ASKED[case]
    path = write("gxy", rows)
    with pytest.raises(SuoraError, match=f"line {lines[0]} .*exclude.*keep_totals"):
        suora.fit("y ~ x", path)
    if case != "one wrong subtotal":
        assert_line(suora.fit("y ~ x", path, exclude=lines), X, Y)
    fit = suora.fit("y ~ x", suora.read(path, keep_totals=True))
    assert fit.n == fit.score(path).n == len(rows)


def test_totals_that_stand_above_their_rows_stop_the_fit(write):
    rows = [row for at in range(0, N, 2) for row in (statistic("Total", rows=ROWS[at : at + 2]), *ROWS[at : at + 2])]
    with pytest.raises(SuoraError, match=r"line 2 .*totals the rows below"):
        suora.fit("y ~ x", write("gxy", rows))


def test_predict_answers_every_record(write):
    fit = suora.fit("y ~ x", {"x": X, "y": Y})
    assert len(fit.predict(write("gxy", LEFT_OUT["subtotals"]))) == len(LEFT_OUT["subtotals"])


@pytest.mark.parametrize("sep", ",;\t ")
@pytest.mark.parametrize("title", [[], [["Readings"], []]])
def test_a_table_without_a_header(write, sep, title):
    first, *rows = [*title, *((x, y, "ab"[x % 2]) for _, x, y in ROWS)]
    path = write(first, rows, sep)
    for data in path, suora.read(path, header=False):
        assert_line(suora.fit("c2 ~ c1", data), X, Y)
        assert suora.fit("c2 ~ .", data).names == ("Intercept", "c1", "c3[b]")
        assert describe(data) == [("c1", "number"), ("c2", "number"), ("c3", "text")]
    with pytest.raises(SuoraError, match=r"has no header.*'c1'"):
        suora.fit("y ~ x", path)


@pytest.mark.parametrize(
    ("title", "header"),
    [([], ["shop", 2019, 2020]), ([["Exported", "12.3.2024", "admin"]], "gxy"), ([["Report", 2024, "final"]], "gxy")],
)
def test_the_listing_finds_the_header(write, title, header):
    first, *rows = [*title, header, *ROWS]
    assert [name for name, _ in describe(write(first, rows, ";"))] == list(map(str, header))


@pytest.mark.parametrize("last", ["remark", 7])
def test_fields_that_a_spreadsheet_left_off(write, last):
    rows = [(x, y, "" if row else last) if row % 160 < 15 else (x, y) for row, (_, x, y) in enumerate(ROWS)]
    assert_line(suora.fit("y ~ x", write("xyz", rows)), X, Y)


def test_a_row_that_lost_a_field_is_no_short_row(write):
    with pytest.raises(SuoraError, match="2 fields on line 302"):
        suora.fit("y ~ x", write("xyz", [(x, y, 1)[row == 300 :] for row, (_, x, y) in enumerate(ROWS)]))
    with pytest.raises(SuoraError, match="3 fields on line 2"):
        suora.fit("y ~ g", write(["g", "weight", " kg", "y"], ROWS))


def test_remarks_beside_an_aligned_table(write):
    rows = [
        (x, y, *["  first estimate, 2 days", "*"][row % 2 :] * (row % 30 > 27)) for row, (_, x, y) in enumerate(ROWS)
    ]
    assert_line(suora.fit("y ~ x", write("xy", rows, "   ")), X, Y)
    with pytest.raises(SuoraError, match="4 fields on line 3"):
        suora.fit("y ~ x", write("gxy", [("Oslo", 1, 2), ("New York", 2, 5), ("Rome", 3, 4)], " "))


@pytest.mark.parametrize("between", [["gxy"], [[], "gxy"], [[], ["Table 2"], "abcd"], [[], "ab"]])
def test_a_second_table_is_named(write, between):
    width = len(between[-1])
    with pytest.raises(SuoraError, match=f"second table.*line {402 + (not between[0])}"):
        suora.fit("y ~ x", write("gxy", [*ROWS, *between, *[("a", 1, 2, 3)[:width]] * 5]))


def test_another_separator_is_advised_only_where_it_would_help(write):
    with pytest.raises(SuoraError, match="4 fields") as raised:
        suora.fit("y ~ x", write("gxy", [*ROWS, ("a", "b", 1, 2), *ROWS], ";"))
    assert "--sep" not in str(raised.value)


def test_a_quoted_cell_may_be_longer_than_the_sample(write):
    rows = [('"' + "clean, quiet\n" * 140 + '"', *ROWS[0][1:]), *ROWS[1:]]
    assert_line(suora.fit("y ~ x", write("gxy", rows)), X, Y)


def test_a_saved_model_is_named_as_such(write):
    suora.fit("y ~ x", write("gxy", ROWS)).save("model.json")
    with pytest.raises(SuoraError, match="saved model"):
        describe("model.json")


def test_excluded_lines_are_never_parsed_and_are_remembered(write, capsys):
    path = write("gxy", [*ROWS[:3], ('"oops', "1O"), ('"two\nlines"', 1, 2), *ROWS[3:], ("z", "?!", 1, 1)])
    fit = suora.fit("y ~ x", path, exclude=[5, 6, 405])
    assert_line(fit, X, Y)
    fit.save("model.json")
    assert len(suora.load("model.json").observations(path)) == N
    assert [note for note in fit.notes if "exclude" in note] == ["Left out by exclude: 5, 6, 405."]
    assert run(["fit", path, "y ~ x", "--exclude", "5-6,405", "--json"]) == 0
    assert f'"n": {N},' in capsys.readouterr().out
    with pytest.raises(SuoraError, match="lines are 1 to 405"):
        suora.fit("y ~ x", path, exclude=[5, 6, 405, 406])


def test_a_line_of_a_glob_is_named_with_its_file(write):
    write("gxy", ROWS[:9], name="a.csv"), write("gxy", [("z", "?!", 1), *ROWS[9:]], name="b.csv")
    assert_line(suora.fit("y ~ x", "?.csv", exclude="b.csv:2"), X, Y)
    with pytest.raises(SuoraError, match=r"'a\.csv:5'"):
        suora.fit("y ~ x", "?.csv", exclude=2)


@pytest.mark.parametrize(
    "source", [*(each for each in REPEATABLE if each != "glob"), "generator", "group", "group of a list"]
)
def test_every_table_excludes_rows(source, tmp_path):
    columns = {"x": [*X[:7], 999, None, *X[7:]], "y": [*Y[:7], 0.5, 1.5, *Y[7:]]}
    first = 9 if source in ("csv", "gz", "xlsx") else 7
    fit = fit_table(source, "y ~ x", columns, tmp_path, exclude=[first, first + 1])
    assert_line(fit, X, Y)
    assert (fit.n_dropped, [note for note in fit.notes if "weight" in note]) == (0, [])


@pytest.mark.parametrize("kind", ARRAYS)
def test_arrays_exclude_positions(kind):
    x, y, weights = (ARRAYS[kind](np.insert(np.array(each, float), 300, np.nan)) for each in (X, Y, [1] * N))
    assert_line(suora.fit(x, y, weights=weights, exclude=300), X, Y)


@pytest.mark.parametrize(
    "labels", [range(1000, 1401), [f"id{row}" for row in range(401)], pd.date_range("2020", periods=401)]
)
def test_pandas_rows_go_by_their_labels(labels):
    frame = pd.DataFrame({"x": [200, *X], "y": [-900, *Y]}, index=labels)
    assert f"row {str(labels[0]).removesuffix(' 00:00:00')}" in str(suora.fit("y ~ x", frame).check(frame))
    assert_line(suora.fit(frame[["x"]], frame["y"], exclude=[labels[0]]), X, Y)
    fit = suora.fit("y ~ x", frame, exclude=labels[:1])
    assert_line(fit, X, Y)
    assert fit.observations(frame)["residual"].isna().to_dict() == {label: label == labels[0] for label in labels}
    assert suora.fit_rolling("y ~ x", frame, None, exclude=labels[:1]).iloc[-1].tolist() == pytest.approx(fit.coef)
    for data, exclude in (frame, 0), (pl.from_pandas(frame), 401), (frame, frame["x"] > 100):
        with pytest.raises(SuoraError, match="exclude"):
            suora.fit("y ~ x", data, exclude=exclude)


def test_a_label_of_two_levels_is_excluded_and_other_rows_can_still_be_drawn():
    frame = pd.DataFrame([*ROWS, ("odd", 7, -900)], columns=list("gxy")).set_index(["g", "x"])
    fit = suora.fit("y ~ x", frame, exclude=[("odd", 7)])
    assert_line(fit, X, Y)
    assert fit.plot(frame[:9]).axes
