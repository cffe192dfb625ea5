"""However a table is saved, it gives the fit of the clean table; what is ambiguous or broken says where."""

import bz2
import csv
import datetime as dt
import gzip
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import suora
from suora import SuoraError, SuoraWarning
from suora.data.files import decoding

X = [0.5, 1.25, -2.0, 3504.0, 4.75, 1234.5]
Y = [2.0, 3.5, -1.0, 7000.25, 12.0, 2500.0]
CLEAN = "x,y\n" + "".join(f"{x},{y}\n" for x, y in zip(X, Y, strict=True))
BODY = CLEAN.removeprefix("x,y\n")
LABELLED = "g,x,y\n" + "".join(f"{g},{line}\n" for g, line in zip("abcabc", BODY.split(), strict=True))


def peer(y, *columns):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), *columns]), np.array(y, float))[0]


def each_row(template):
    return "".join(template.format(x=x, y=y, i=i) + "\n" for i, (x, y) in enumerate(zip(X, Y, strict=True), 1))


def swapped(text):
    return text.translate(str.maketrans(",.", ".,"))


@pytest.fixture
def saved(tmp_path):
    def save(content, encoding="utf-8"):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 2048)


SAME = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "runs of spaces": "  x    y\n" + each_row(" {x} \t {y}  "),
    "aligning tabs": "x\t\ty\n" + BODY.replace(",", "\t", 2).replace(",", "\t\t"),
    "numpy header": "# x y\n" + each_row("{x} {y}"),
    "R row names": '"x" "y"\n' + each_row('"{i}" {x} {y}'),
    "R row names among commas": '"x","y"\n' + each_row('"{i}",{x},{y}'),
    "underlined header": "x y\n---------\n" + each_row("{x} {y}"),
    "psql": " x | y\n---+---\n" + each_row(" {x} | {y}") + "(6 rows)\n",
    "mysql": "+---+---+\n| x | y |\n+---+---+\n" + each_row("| {x} | {y} |") + "+---+---+\n",
    "one unit": "x,y\n,kg\n" + BODY,
    "a mean below the totals": CLEAN + f"Total,{sum(Y)}\nMean,{np.mean(Y)}\n",
    "markdown": "```\n| x | y |\n|---|--:|\n" + each_row("| {x} | {y} |") + "```\n",
    "title with the names": "y against x\n\n" + CLEAN,
    "metadata with a name": "Response,y\nAuthor,the lab\n" + CLEAN,
    "long preamble": "# setting: 1\n" * 200 + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "units": "x,y\n(1000 t),m/s\n" + BODY,
    "dashes for units": "x,y\n-,-\n" + BODY,
    "footnotes": CLEAN + '\nSource: survey, 2024\n1) provisional\n5" rain gauge\n',
    "padded footnote": CLEAN + "Collected by hand,\n",
    "comment": CLEAN.replace("-2.0,", "# second run\n-2.0,"),
    "empty rows": CLEAN.replace("\n", '\n\n,\n \n"",""\n'),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators below the header": "x,y\n" + BODY.replace("\n", ",\n"),
    "saved index": ",x,y\n" + each_row("{i},{x},{y}"),
    "index saved twice": "Unnamed: 0,x,y\n" + each_row("{i},{x},{y}"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "case and spaces": " X , Y \n" + each_row(" {x} , {y} "),
    "totals": CLEAN + f"Total,{sum(Y)}\n",
    "totals without a word": CLEAN + f"{sum(X)},{sum(Y)}\n",
    "quoted": '"x", "y"\n' + each_row('"{x}", "{y}"'),
    "bare points": CLEAN.replace("0.5,", ".5,").replace(".0", "."),
    "decimal commas": swapped("x;y\n" + each_row("{x};{y}")),
    "quoted decimal commas": "x,y\n" + each_row('"{x}";"{y}"').replace(".", ",").replace(";", ","),
    "thousands commas": "x,y\n" + each_row('"{x:,}","{y:,}"'),
    "thousands points": swapped("x;y\n" + each_row("{x:,};{y:,}")),
    "thousands spaces": swapped("x;y\n" + each_row("{x:,};{y:,}")).replace(".", "\u202f"),
    "Unicode minus": CLEAN.replace("-", "−"),
    "currency": "x,y\n" + each_row("{x} €,${y}"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "bzip2, fastest": bz2.compress(CLEAN.encode(), compresslevel=1),
}


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ ."])
@pytest.mark.parametrize("form", SAME)
def test_each_form_gives_the_fit_of_the_clean_table(form, formula, saved):
    fit = suora.fit(formula, saved(SAME[form]))
    assert (fit.n, fit.n_dropped) == (6, 0)
    assert fit.coef == pytest.approx(peer(Y, X))


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ("totals", "line 8"),
        ("units", "units"),
        ("footnotes", "line 9"),
        ("currency", "€"),
        ("R row names", "row names"),
    ],
)
def test_what_is_left_out_is_noted(form, words, saved):
    assert words in " ".join(suora.fit("y ~ x", saved(SAME[form])).notes)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_encodings(encoding, saved):
    fit = suora.fit("y ~ x + größe", saved(LABELLED.replace("g", "größe").replace("b", "é€"), encoding))
    assert fit.names[2:] == ("größe[c]", "größe[é€]")


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("padding", range(3))
def test_the_only_accent_may_lie_across_two_chunks(encoding, padding, saved):
    text = "g,y\n" + "a,1\n" * 510 + " " * (padding + 1) + "€,3\n"
    assert suora.fit("y ~ g", saved(text, encoding)).names == ("Intercept", "g[€]")


def test_another_encoding_is_named(saved):
    path = saved(LABELLED.replace("c", "東京"), "shift_jis")
    assert suora.fit("y ~ g", suora.read(path, encoding="shift_jis")).names[-1] == "g[東京]"


def test_names_that_are_years(saved):
    fit = suora.fit("`2020` ~ `2019`", saved("Yields\n2019,2020\n" + BODY))
    assert fit.coef == pytest.approx(peer(Y, X))


@pytest.mark.parametrize(
    ("text", "n"),
    [
        (LABELLED + "Copyright,1,2\n", 7),
        (LABELLED.replace("c", "Source: web"), 6),
        (LABELLED + "* provisional\n", 6),
        (LABELLED + "Preliminary data\n", 6),
        (LABELLED + '"two\nlines, of text",1,2\n', 7),
        ("g,x,y\na,0,5\nb,1,3\nc,2,4\n,3,9\n", 4),
    ],
)
def test_last_rows_are_told_from_footnotes_and_totals(text, n, saved):
    assert suora.fit("y ~ x", saved(text)).n == n


@pytest.mark.parametrize(("label", "levels"), [("{}0 mg", 4), ("plot {}", 12)])
def test_labels_with_numbers_in_them_stay_labels(label, levels, saved):
    text = "g,y\n" + "".join(f"{label.format(row % levels)},{row}\n" for row in range(48))
    assert len(suora.fit("y ~ g", saved(text)).names) == levels


@pytest.mark.parametrize("text", ["x,y\n0,0\n1,2\n2,4\n3,6\n", "g,x,y\na,2,0\nb,5,1\nc,3,0\nd,4,0\n,7,1\n"])
def test_a_last_row_that_totals_by_chance_is_kept(text, saved):
    assert suora.fit("y ~ x", saved(text)).n == text.count("\n") - 1


@pytest.mark.parametrize(
    "mark", ["", "NA", "NaN", "n/a", "null", "?", "-", "..", "***", "#DIV/0!", "#N/A", "#Н/Д", " NA "]
)
def test_missing_marks(mark, saved):
    fit = suora.fit("y ~ x", saved(CLEAN.replace("-2.0,", f"{mark},5\n-2.0,")))
    assert (fit.n, fit.n_dropped) == (6, 1)
    assert fit.coef == pytest.approx(peer(Y, X))


def test_marks_of_the_users_own(saved):
    data = suora.read(saved(CLEAN + "-999.0,1\nlost,2\n"), missing=[-999, "lost"])
    assert suora.fit("y ~ x", data).coef == pytest.approx(peer(Y, X))


BROKEN = [
    *((CLEAN.replace("-2.0", stray), f"'x'.*{stray}.*line 4") for stray in ("12..5", "1O", "5 kg", "None", "<0.5")),
    (CLEAN.replace("0.5,", "5 kg,"), "5 kg.*line 2"),
    (CLEAN + "seven,3\n", "seven.*line 8"),
    ("x,y\n" + each_row("{x} kg,{y}") + each_row("1{i}.5 kg,{y}"), "0.5 kg.*line 2"),
    *(("x,y\n" + each_row(unit + ",{y}"), "line 2.*number is needed") for unit in ("{i}0 years", "EUR {i}.50")),
    (LABELLED.replace("a,0.5,2.0", "a,lost,lost"), "lost.*line 2"),
    (LABELLED.replace("b", '"'), "quote.*line 3"),
    (LABELLED.replace("a", "a long name") + "a long na", "line 8.*truncated"),
    (CLEAN.replace("-2.0", "inf"), "line 4"),
    (CLEAN.replace("4.75", "4,75"), "3 fields on line 6"),
    ("x,y,z\n1,2,\n3,4,5\n6,5,7,\n", "4 fields on line 4"),
    ("x,y\n1,2,\n3,4,\n5,6,7\n8,9,\n", "3 fields on line 4"),
    (CLEAN.replace("1.25,", ""), "1 field on line 3"),
    (CLEAN + "17", "line 8.*truncated"),
    (gzip.compress(CLEAN.encode())[:-12], "truncated"),
    ('g,x,y\n"a\n\nb",1,2\n\nc,z,3\nd,2,4\n', "'z' on line 6"),
    (LABELLED.replace("b", '"b', 1), "quote.*line 3"),
    (LABELLED.replace("b", '"b', 1).replace("c", '"c"'), "quote.*line 3"),
    ("x,y,x\n1,2,3\n", "'x' fits 2 columns.*line 1"),
    ("Title\nxx,y\n" + BODY, "no column 'x'.*line 2.*'xx'"),
    ("", "empty.*line 1"),
    ("\u2028", "empty.*line 1"),
    ("x,y\n", "no rows"),
    (bytes(range(256)) * 4, "binary.*line 1"),
    ("x;y\n1.234;2\n3;4\n", "1.234.*line 2.*decimal="),
    ('x,y\n"1,234",2\n3,4\n', "1,234.*line 2.*decimal="),
    ("x;y\n1,5;2\n3.5;4\n2,5;1\n", "3.5.*line 3.*decimal mark"),
    ("x,y\n01/02/2024,1\n03/04/2024,2\n", "line 2.*day_first="),
    ("x,y\n13/02/2024,1\n02/14/2024,2\n", "02/14/2024.*line 3"),
    ("x,y\n2024-01-02,1\n2024-02-30,2\n", "2024-02-30.*line 3"),
    ("x,y\n1,2\n" + "9" * 9_000_000, "limit.*line 3"),
    ("x,y" + "," * 100_000 + "\n1,2\n", "limit.*line 1"),
]


@pytest.mark.parametrize(("content", "message"), BROKEN, ids=[message for _, message in BROKEN])
def test_bad_files_say_what_and_where(content, message, saved):
    with pytest.raises(SuoraError, match=message):
        suora.fit("y ~ x", saved(content))


@pytest.mark.parametrize(("decimal", "x"), [(",", 1234), (".", 1.234)])
def test_the_decimal_option_settles_an_ambiguous_number(decimal, x, saved):
    fit = suora.fit("y ~ x", suora.read(saved("x;y\n1.234;2\n3;4\n7;5\n"), decimal=decimal))
    assert fit.coef == pytest.approx(peer([2, 4, 5], [x, 3, 7]))


def test_a_neighbour_settles_an_ambiguous_number(saved):
    fit = suora.fit("y ~ x", saved("x;y\n1.234;2,5\n3;4\n7;5\n"))
    assert fit.coef == pytest.approx(peer([2.5, 4, 5], [1234, 3, 7]))


def test_an_unused_column_cannot_fail_a_fit(saved):
    text = "x,y,z,z\n" + each_row('{x},{y},1..{i},5" pipe')
    assert suora.fit("y ~ x", saved(text)).coef == pytest.approx(peer(Y, X))


def test_integers_too_long_for_a_float_keep_their_digits(saved):
    text = "t,y\n" + "".join(f"{1790000000000000000 + t},{3 * t}\n" for t in (1, 2, 4, 9)) + "NA,1\n"
    assert suora.fit("y ~ t", saved(text))["t"] == pytest.approx(3)


DAYS = [dt.date(2023, 12, 30) + dt.timedelta(days) for days in (0, 3, 5, 40, 45, 250)]
DATES = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%y", "%m/%d/%Y", "%d %b %Y", "%d-%b-%y", '"%B %d, %Y"']
DATES += ['"%A, %B %d, %Y"', "%a %d/%m/%Y", "%dth %B %Y", "%d.%m.%Y 0.00", "%d.%m.%Y 00.00.00"]
MIDNIGHTS = ["%Y-%m-%dT00:00:00.000Z", "%Y-%m-%d 02:00+02:00", "%m/%d/%Y 12:00 AM"]


@pytest.mark.parametrize("spelling", DATES + MIDNIGHTS)
def test_dates_are_days_since_1970(spelling, saved):
    text = "d,y\n" + "".join(f"{day.strftime(spelling)},{y}\n" for day, y in zip(DAYS, Y, strict=True)) + "NA,3\n"
    days = [(day - dt.date(1970, 1, 1)).days for day in DAYS]
    assert suora.fit("y ~ d", saved(text)).coef == pytest.approx(peer(Y, days))


@pytest.mark.parametrize(("day_first", "gap"), [(True, 31), (False, 1)])
def test_the_day_first_option(day_first, gap, saved):
    data = suora.read(saved("d,y\n02/01/2024,0\n02/02/2024,1\n"), day_first=day_first)
    assert suora.fit("y ~ d", data)["d"] == pytest.approx(1 / gap)


def test_na_is_a_label_with_a_warning_and_none_is_one_without(saved):
    with pytest.warns(SuoraWarning, match="'NA' was taken as a label"):
        fit = suora.fit("y ~ g", saved(LABELLED.replace("a", "NA").replace("b", "None")))
    assert (fit.n, fit.names) == (6, ("Intercept", "g[None]", "g[c]"))
    assert suora.fit("y ~ g", suora.read(saved(LABELLED.replace("a", "NA")), missing=[])).n == 6


@pytest.mark.parametrize(
    "text", [LABELLED + "NA,NA,3\n", LABELLED.replace("a", '"a"').replace("b", '"b"').replace("c", '"c"') + "NA,1,3\n"]
)
def test_na_is_missing_where_the_file_uses_it_so(text, saved):
    fit = suora.fit("y ~ g", saved(text))
    assert (fit.n, fit.n_dropped) == (6, 1)


def test_spaces_and_composition_make_no_level(saved):
    text = LABELLED.replace("b", " é", 1).replace("b", "e\u0301 ").replace("c", '"5"" pipe"', 1).replace("c", '5" pipe')
    assert suora.fit("y ~ g", saved(text)).names == ("Intercept", "g[a]", "g[é]")


def test_numbers_as_categories_keep_leading_zeros_and_match_a_frame(saved):
    fit = suora.fit("y ~ C(g)", saved("g,y\n07,1\n7,2\n10,3\n4.0,4\n4,6\nNA,7\n"))
    assert fit.names == ("Intercept", "g[07]", "g[7]", "g[10]")
    assert fit.predict({"g": [4, 10]}) == pytest.approx([5, 3])


def test_true_and_false_are_one_and_zero(saved):
    assert suora.fit("y ~ b", saved("b,y\nTRUE,3\nfalse,1\nTrue,5\n,9\n")).coef == pytest.approx([1, 3])


@pytest.mark.usefixtures("small_chunks")
class TestLongFiles:
    rows = tuple((i % 17, i % 5 + i % 17) for i in range(3000))

    def text(self, last, template="{},{}\n"):
        return template.format("x", "y") + "".join(template.format(*row) for row in self.rows) + last

    @pytest.mark.parametrize(("last", "template"), [("2.5,3.25\n", "{},{}\n"), ("2,5;3,25\r\n", "{};{}\r\n")])
    def test_decimals_that_come_late(self, last, template, saved):
        x, y = zip(*self.rows, (2.5, 3.25), strict=True)
        assert suora.fit("y ~ x", saved(self.text(last, template))).coef == pytest.approx(peer(y, x), rel=1e-9)

    def test_thousands_that_come_late(self, saved):
        x, y = zip(*((x + 0.5, y) for x, y in self.rows), (1234, 3), strict=True)
        fit = suora.fit("y ~ x", saved(self.text("1.234;3\n", "{},5;{}\n").replace("x,5", "x")))
        assert fit.coef == pytest.approx(peer(y, x))

    def test_a_late_error_has_its_line(self, saved):
        with pytest.raises(SuoraError, match="'1O' on line 6003"):
            suora.fit("y ~ x", saved(self.text("1O,3\n", "{},{}\r\n\r\n")))

    def test_totals(self, saved):
        last = "{},{}\n\nSource: a count\n".format(*np.sum(self.rows, axis=0))
        assert suora.fit("y ~ x", saved(self.text(last))).n == 3000

    def test_the_order_of_day_and_month_shows_late(self, saved):
        assert suora.fit("y ~ d", saved("d,y\n" + "1/2/2024,0\n" * 900 + "1/13/2024,11\n"))["d"] == pytest.approx(1)

    def test_an_accent_that_comes_late_in_a_column_that_starts_empty(self, saved):
        fit = suora.fit("y ~ g", saved("g,y\n" + ",1\n" * 2000 + "a,1\n" * 900 + "é,3\n", "cp1252"))
        assert (fit.names, fit.n_dropped) == (("Intercept", "g[é]"), 2000)


LABELS = ["plain", "two words", 'say "hi"', "a,b;c|d", "two\nlines", "x^", "é", "1.234 b"]


@settings(max_examples=40)
@given(st.randoms(use_true_random=True), st.sampled_from(",;\t| "), st.sampled_from(["\n", "\r\n", "\r"]))
def test_any_dialect_in_any_chunks_reads_as_written(tmp_path_factory, random, sep, line_end):
    comma, n = random.random() < 0.5, random.choice([24, 300])
    x, y = np.round([[random.gauss(0, 900) for _ in range(n)] for _ in "xy"], 2)
    labels = [LABELS[row % len(LABELS)] for row in range(n)]
    out = io.StringIO()
    quoting = random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(out, delimiter=sep, quoting=quoting, lineterminator="\n")
    writer.writerow("gxy")
    for row in range(n):
        cells = [format(value, random.choice([",", ""])) for value in (x[row], y[row])]
        writer.writerow([labels[row], *(map(swapped, cells) if comma else cells)])
        writer.writerows([["plain", random.choice(["NA", "..", "?"]), "1"], []] if random.random() < 0.1 else [])
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    path.write_bytes(out.getvalue().replace("\n", line_end).encode(random.choice(["utf-8", "utf-16", "cp1252"])))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "CHUNK_BYTES", random.randrange(1000, 3000, 2))
        fit = suora.fit("y ~ x + g", path)
    dummies = [[label == level for label in labels] for level in sorted(LABELS)[1:]]
    assert fit.names[2:] == tuple(f"g[{level}]" for level in sorted(LABELS)[1:])
    assert fit.coef == pytest.approx(peer(y, x, *dummies))


@pytest.mark.filterwarnings("ignore::suora.SuoraWarning")
@given(st.lists(st.tuples(st.integers(0, 70), st.sampled_from([*',;\t "\n\r\0#.-é', "NA", "Total", "1/2/24"]))))
def test_a_damaged_file_gives_a_fit_or_a_clear_error(tmp_path_factory, edits):
    text = LABELLED
    for at, piece in edits:
        text = text[:at] + piece + text[at + 1 :]
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes(text.encode())
    try:
        outcome = suora.fit("y ~ .", path).n
    except SuoraError as error:
        outcome = str(error)
    assert outcome


def test_a_lone_columns_quoted_blank_keeps_its_row(saved):
    fit = suora.fit("y ~ x", saved(CLEAN))
    assert np.isnan(fit.predict(saved('x\n1\n""\n\n2\n'))).tolist() == [False, True, False]


def test_two_digit_years_run_from_1970(saved):
    fit = suora.fit("y ~ d", saved("d,y\n13/1/70,0\n13/1/39,1\n"))
    assert 1 / fit["d"] == pytest.approx((dt.date(2039, 1, 13) - dt.date(1970, 1, 13)).days)
    assert "two-digit years" in " ".join(fit.notes)


def test_serial_dates_stay_numbers_with_a_warning(saved):
    with pytest.warns(SuoraWarning, match="serial dates"):
        fit = suora.fit("y ~ date", saved("date,y\n45294,1\n45296,2\n45301,6\n"))
    assert fit.coef == pytest.approx(peer([1, 2, 6], [45294, 45296, 45301]))
