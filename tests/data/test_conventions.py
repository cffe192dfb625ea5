"""Each column has one convention, in every row and every part. Where two survive, the error names the option."""

import datetime as dt

import numpy as np
import pytest

import suora
from exact import assert_line
from suora import SuoraError, SuoraWarning

pytestmark = pytest.mark.usefixtures("any_blocks")


def in_thousands(numbers):
    return [(f"{number:,}".replace(",", "."), number % 7) for number in numbers]


def days_since_1970(dates):
    return [(date - dt.date(1970, 1, 1)).days for date in dates]


def dated(dates, spelling):
    return [(date.strftime(spelling), date.day % 7) for date in dates]


def saved_again(fit):
    fit.save("model.json")
    return suora.load("model.json")


def test_a_bare_integer_anywhere_speaks_against_a_decimal_point(write):
    people = np.arange(200_001, 500, -211)
    path = write("xy", in_thousands([*people, 950]), "\t")
    with pytest.raises(SuoraError, match=r"'200.001' on line 2.*decimal="):
        suora.fit("y ~ x", path)
    assert_line(suora.fit("y ~ x", suora.read(path, decimal=",")), [*people, 950], [*people % 7, 950 % 7])
    assert_line(
        suora.fit("y ~ x", write("xy", in_thousands(people[:900]), "\t")), people[:900] / 1000, people[:900] % 7
    )


@pytest.mark.parametrize("sep", ";\t")
def test_a_late_cell_proves_thousands(write, sep, any_blocks):
    people = np.append(np.arange(1001, 200_000, 211), 1_234_567)
    path = write("xy", in_thousands(people), sep)
    if sep == "\t" and any_blocks == "many blocks":  # the usual point was presumed for the earlier ones
        with pytest.raises(SuoraError, match=r"'1.234.567' on line 946.*decimal=','"):
            suora.fit("y ~ x", path)
    else:
        assert_line(suora.fit("y ~ x", path), people, people % 7)


def test_a_late_label_that_leaves_a_fixed_format_is_not_merged(write):
    path = write("vy", [("3.10", 1), ("3.11", 2)] * 400 + [("3.1", 5)])
    with pytest.raises((SuoraError, SuoraWarning), match=r"'3\.10'"):
        suora.fit("y ~ C(v)", path)


@pytest.mark.parametrize("sep", "\t,;")
@pytest.mark.parametrize("proving", "12")
def test_any_part_settles_the_others(write, sep, proving):
    parts = {"1": [45_001, 234_567, 345_678], "2": [45_003, 456_789, 1002]}
    parts[proving].append(1_234_567)
    for name, people in parts.items():
        write("xy", in_thousands(people), sep, f"part{name}.csv")
    people = np.array(parts["1"] + parts["2"])
    assert_line(suora.fit("y ~ x", "part?.csv"), people, people % 7)


def test_parts_that_disagree_settle_no_other(write):
    for name, cell in enumerate(["0.5", "0,5", "1.234"]):
        write("xy", [(cell, 1), (7, 2)], ";", f"part{name}.csv")
    with pytest.raises(SuoraError, match=r"part0.csv.*part1.csv.*part2.csv.*decimal="):
        suora.fit("y ~ x", "part?.csv")


def test_a_mark_that_changes_is_no_thousands_mark(write):
    cells = [f"{0.5 + step * 0.297:.3f}" for step in range(400)]
    path = write("xy", [(cell, 1) for cell in cells + [cell.replace(".", ",") for cell in cells[2:]]], ";")
    with pytest.raises(SuoraError, match=r"'1,094' on line 402.*decimal="):
        suora.fit("y ~ x", path)


@pytest.mark.parametrize(("early", "late"), [("{}%", "0.{}"), ("${}", "€{}"), ("{}", "{} €"), ("£{}", "{}")])
def test_a_column_has_one_sign(write, early, late):
    first, second = ([(spelling.format(row % 90 + 1), row) for row in range(400)] for spelling in (early, late))
    with pytest.raises(SuoraError, match=r"line 402.*one unit"):
        suora.fit("y ~ x", write("xy", first + second))
    parts = write("xy", first, name="a.csv"), write("xy", second, name="b.csv")
    with pytest.raises(SuoraError, match=r"b\.csv.*one unit"):
        suora.fit("y ~ x", parts)
    with pytest.raises(SuoraError, match="one unit"):
        suora.Accumulator("y ~ x").update(parts[0]).update(parts[1])


def test_zero_and_missing_values_need_no_sign(write):
    path = write("xy", [("5%", 1), (0, 2), ("NA", 3), ("7.5 %", 5), (-999, 1), ("12%", 4)])
    assert_line(suora.fit("y ~ x", suora.read(path, missing=-999)), [5, 0, 7.5, 12], [1, 2, 5, 4])


def test_parts_may_each_prove_their_order_of_day_and_month_but_then_settle_no_other(write):
    days = [dt.date(2024, 1, 1) + dt.timedelta(step) for step in range(70)]
    (
        write("dy", dated(days[:31], "%d/%m/%Y"), name="part0.csv"),
        write("dy", dated(days[31:60], "%m/%d/%Y"), name="part1.csv"),
    )
    assert_line(suora.fit("y ~ d", "part?.csv"), days_since_1970(days[:60]), [day.day % 7 for day in days[:60]])
    write("dy", dated(days[60:], "%m/%d/%Y"), name="part2.csv")
    with pytest.raises(SuoraError, match=r"part2.csv could follow either.*day_first="):
        suora.fit("y ~ d", "part?.csv")


@pytest.mark.parametrize("spelling", ["%d/%m/%y", "%d-%b-%y", "%m/%d/%y"])
def test_years_from_40_to_69_need_a_century(write, spelling):
    born = [dt.date(year, month, 15) for year in range(2004, 1944, -1) for month in range(1, 13)]
    path = write("dy", dated(born, spelling))
    with pytest.raises(SuoraError, match=r"line 422.*1969 or 2069.*years_from="):
        suora.fit("y ~ d", path)
    path = write("dy", [(cell, row) for row, (cell, _) in enumerate(dated(born, spelling))])
    assert_line(suora.fit("y ~ d", suora.read(path, years_from=1930)), days_since_1970(born), range(len(born)))


@pytest.mark.parametrize("spelling", ["%y-%m-%d", "%y/%m/%d", "%y-%b-%d"])
@pytest.mark.parametrize(("start", "n_days", "n_firms"), [(2024, 400, 1), (2024, 60, 8), (1998, 20, 1)])
def test_dates_that_speak_for_the_year_first(write, spelling, start, n_days, n_firms):
    days = [dt.date(start, 1, 1) + dt.timedelta(step) for step in range(n_days)] * n_firms
    path = write("dy", dated(days, spelling))
    with pytest.raises(SuoraError, match="year_first=True"):
        suora.fit("y ~ d", path)
    assert_line(
        suora.fit("y ~ d", suora.read(path, year_first=True)), days_since_1970(days), [day.day % 7 for day in days]
    )


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_the_year_comes_last_unless_the_dates_speak_against_it(write, is_shuffled):
    days = [dt.date(2023, 1, 1) + dt.timedelta(step) for step in range(700)]
    days = np.random.default_rng(0).permutation(days).tolist() if is_shuffled else days
    assert_line(
        suora.fit("y ~ d", write("dy", dated(days, "%d-%m-%y"))), days_since_1970(days), [day.day % 7 for day in days]
    )


@pytest.mark.parametrize(
    ("cells", "options", "new", "meant"),
    [
        (["1.234,5", "950", "7,25"], {}, "1.500", 1500),
        (["1.234", "950", "7"], {"decimal": ","}, "1.500", 1500),
        (["0.5", "950", "7"], {}, "1.500", 1.5),
        (["1", "950", "7"], {"missing": -999}, "-999", np.nan),
        (["13/01/1970", "02/01/1970", "05/01/1970"], {}, "01/02/1970", 31),
        (["01/13/1970", "01/02/1970", "01/05/1970"], {}, "01/02/1970", 1),
        (["69-01-13", "69-01-02", "69-01-05"], {"year_first": True, "years_from": 1900}, "69-12-01", -31),
    ],
)
def test_a_model_remembers_its_readings(write, cells, options, new, meant):
    fit = suora.fit("y ~ x", suora.read(write("xy", zip(cells, [1, 2, 4], strict=True), ";"), **options))
    for model in fit, saved_again(fit):
        predicted = model.predict(write("gx", [("a", new)], ";", "new.csv"))
        np.testing.assert_allclose(predicted, fit.coef @ [1, meant], rtol=1e-9)


def test_new_data_speaks_for_itself_first(write):
    fit = suora.fit("y ~ x", write("xy", [("€1,5", 1), ("€2,5", 2), ("€4", 4)], ";"))
    assert fit.predict(write("gx", [("a", "0.5"), ("b", "1.500")])) == pytest.approx(
        fit.coef[0] + fit["x"] * np.array([0.5, 1.5])
    )
    with pytest.raises(SuoraError, match="decimal="):
        fit.predict(write("gx", [("b", "1.500")]))
    with pytest.raises(SuoraError, match="had € signs in the fit"):
        fit.predict(write("gx", [("b", "$15")]))


def test_versions_stay_apart_in_new_data_too(write):
    rows = [("3.10", 1), ("3.9", 2)] * 400 + [("3.1", 5), ("3.1", 7)]
    with pytest.warns(SuoraWarning, match="'3.1', '3.10' are kept apart"):
        fit = suora.fit("y ~ C(v)", write("vy", rows))
    assert saved_again(fit).predict(write("v", [["3.10"]])) == pytest.approx([1])
    assert fit.predict({"v": [3.1]}) == pytest.approx([6])


def test_spellings_are_never_merged_without_a_word(write):
    fit = suora.fit("y ~ C(v)", write("vy", [("3.1", 1), ("4.0", 2), ("4", 4), ("3.1", 3)]))
    assert "'4.0', '4' are one level" in " ".join(fit.notes)
    with pytest.warns(SuoraWarning, match="matched to the fit's"):
        assert fit.predict(write("v", [["3.10"]])) == pytest.approx([2])
    assert suora.fit("y ~ C(v)", write("vy", [("0.25", 1), ("0.50", 2), ("0.50", 4)])).names[1] == "v[0.5]"


def test_marks_of_missing_values(write):
    path = write("vy", [("1.0", 1), ("2.0", 2), ("-999.0", 3), (":", 3), ("2.0", 4)])
    assert [suora.fit(formula, suora.read(path, missing=-999)).n for formula in ("y ~ v", "y ~ C(v)")] == [3, 3]
