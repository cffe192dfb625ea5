"""The explorer's lessons and files, without a browser."""

import io
import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.image import imread

from exact import correct_digits, least_squares
from explorer_server import headline, numbers, rows
from suora.explorer import collinearity, controls
from suora.explorer.degrees import DegreeLesson
from suora.explorer.line import LineLesson
from suora.explorer.notebook import app
from suora.explorer.points import MOST_POINTS, Points, coffee, drawn, quiet_fit, shape
from suora.explorer.stage import Stage, panels
from suora.explorer.tables import NumericColumns, environment_for, given_table, uploaded
from suora.explorer.widgets import Dial

STEPS = np.arange(8.0)
NOISE = np.array([0.3, -0.2, 0.5, -0.7, 0.1, 0.4, -0.6, 0.2])
AWKWARD = {
    "two points": ([1, 2], [5, 3]),
    "level": (STEPS, np.full(8, 4.0)),
    "zeros": (STEPS, np.zeros(8)),
    "exact line": (STEPS, 0.1 * STEPS + 0.7),
    "repeated x": ([0, 0, 1, 1, 1], [1, 2, 3, 5, 4]),
    "epoch seconds": (1.7e9 + STEPS, 1e12 + STEPS + NOISE),
    "tiny and huge": (1e-90 * STEPS, 1e90 * (STEPS + NOISE)),
    "huge and tiny": (1e90 * STEPS, 1e-90 * (STEPS + NOISE)),
    "one far point": ([*STEPS, 1e12], [*NOISE, 1]),
}


def points_of(x, y):
    return Points(np.array(x, float), np.array(y, float))


def test_notebook_runs_as_a_script():
    _, names = app.run()
    assert (names["m"].number, names["b"].number) == (0.9, 1)


@pytest.mark.parametrize(
    ("x", "y", "sentence"),
    [
        ([], [], "no points"),
        ([1], [2], "One point"),
        ([3, 3, 3], [1, 2, 4], "same x"),
        ([1, 2], [1e200, 0], "too large"),
        ([0, 1e-200], [1, 2], "too small"),
    ],
)
def test_points_without_a_line_get_a_sentence(x, y, sentence):
    assert sentence in points_of(x, y).obstacle


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_points_are_shown_rightly(name):
    points = points_of(*AWKWARD[name])
    lesson = LineLesson(points)
    m, b = (slider.number for slider in controls.line_sliders(lesson, "U", controls.Memory(NumericColumns())))
    residuals = points.y - b - m * (points.x - lesson.origin)
    shown = headline(lesson.by_hand(m, b, show_best=True).text)
    assert numbers([shown["SSE"]]) == pytest.approx([residuals @ residuals], rel=1e-2, abs=0)
    best = least_squares([np.ones(len(points)), points.x], points.y)
    assert numbers(rows(lesson.routes(m, b).text)["suora's default"][1:2]) == pytest.approx(best.coef[1:], rel=1e-5)
    assert lesson.slopes.limits[0] < best.coef[1] < lesson.slopes.limits[1]
    curves = DegreeLesson(points)
    assert "<img" in curves.at(min(4, len(points) - 1)).text
    assert "Degree 12 needs 13 points" in curves.at(12).text


@pytest.mark.parametrize(("name", "degree", "verdict"), [("Line", 1, "No degree"), ("Wave", 2, "Underfitting")])
def test_shapes_teach_what_they_should(name, degree, verdict):
    lesson = DegreeLesson(shape(name))
    assert verdict in lesson.at(degree).text
    assert "Overfitting" in lesson.at(12).text
    assert "calms the curve" in lesson.at(12, 4 + 4 * (name == "Line")).text


def test_the_penalised_curve_is_scored_by_leaving_each_point_out():
    from sklearn.linear_model import RidgeCV

    points = shape("Wave")
    powers = np.vander(np.interp(points.x, (points.x.min(), points.x.max()), (-1, 1)), 13)[:, :-1]
    peer = RidgeCV([len(points) * 1e-5]).fit(powers / powers.std(axis=0), points.y)
    lesson = DegreeLesson(points)
    assert f"to {(-peer.best_score_) ** 0.5:.3g}," in lesson.at(12, 4).text
    assert "too flat" in lesson.at(5, 10).text


def test_curve_through_every_point_is_not_praised():
    assert "proves nothing" in DegreeLesson(coffee()).at(9).text


@settings(max_examples=40)
@given(st.floats(-1e9, 1e9), st.floats(1e-9, 1e9))
def test_dial_covers_its_reach_in_few_round_steps(centre, reach):
    dial = Dial.around(centre, reach)
    assert dial.limits[0] - dial.step / 100 <= centre - reach <= centre + reach <= dial.limits[1] + dial.step / 100
    assert dial.last - dial.first <= 420
    assert dial.at(dial.last) - dial.at(dial.last - 1) == pytest.approx(dial.step, rel=1e-2)
    assert f"{dial.step:e}"[:3] in ("1.0", "2.0", "5.0")


def test_frame_leaves_no_trace_on_the_next():
    (ax,) = axes = panels(1)
    stage = Stage(axes)
    empty, marked = stage.frame([]), stage.frame(ax.plot([0, 5], [0, 5], color="red"))
    assert (imread(io.BytesIO(marked[0]))[..., :3] == (1, 0, 0)).all(axis=-1).any()
    assert stage.frame([]) == empty
    assert (ax.get_xlim(), len(ax.lines)) == ((0, 1), 0)


@pytest.mark.parametrize("nines", [0, 4.5, 9, collinearity.MOST_NINES])
def test_collinear_data_has_the_stated_correlation_and_digits(nines):
    data = collinearity.collinear(nines)
    ones = np.ones(len(data["y"]))
    unexplained = least_squares([ones, data["x1"]], data["x2"]).sse / least_squares([ones], data["x2"]).sse
    assert unexplained == pytest.approx(10.0**-nines * (2 - 10.0**-nines), rel=1e-6)
    truth = least_squares([ones, data["x1"], data["x2"]], data["y"])
    normal = quiet_fit(collinearity.FORMULA, data, "normal")
    assert math.floor(normal.digits) <= max(correct_digits(normal.coef, truth), 0)


def test_drawing_is_in_grid_squares_and_bounded():
    points = drawn([{"x": 50 * index, "y": 250} for index in range(MOST_POINTS + 2)])
    assert (len(points), points.x[0], points.y[0]) == (MOST_POINTS, 1, 2.5)
    assert "last 2,000" in points.notes[0]


def test_big_file_becomes_a_fair_stated_sample():
    x = np.arange(300_000)
    content = pl.DataFrame({"x": x, "y": 3 * x + 1}).write_csv().encode()
    points = uploaded("big.csv", content).points("x", "y")
    assert len(np.unique(points.x)) == MOST_POINTS
    assert np.array_equal(points.y, 3 * points.x + 1)
    assert np.histogram(points.x, 4, (0, len(x)))[0] == pytest.approx([500] * 4, abs=80)
    assert "sample of 2,000 of the 300,000 rows" in points.notes[-1]


def test_reading_stops_at_the_stated_limit(tmp_path, monkeypatch):
    for part in range(3):
        (tmp_path / f"{part}.csv").write_text(f"x,y\n{part},1\n{part},2\n")
    for name, value in environment_for(tmp_path / "*.csv").items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("suora.explorer.points.MOST_ROWS", 4)
    points = given_table().points("x", "y")
    assert points.x.tolist() == [0, 0, 1, 1]
    assert "Only the first 4 rows" in points.notes[0]


def test_dates_are_dates_and_text_is_not_offered():
    table = uploaded("a.csv", b"when,who,kg\n1970-01-03,Aino,5\n1970-01-11,Eino,6\n")
    assert table.columns == ("when", "kg")
    points = table.points("when", "kg")
    assert points.x.tolist() == [2, 10]
    assert rows(LineLesson(points).by_hand(0, 0).text)["x"] == ["1970-01-03", "1970-01-11"]
    assert table.points("kg", "kg").y.tolist() == [5, 6]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "mine.csv"),
        (b"PK\x03\x04 not a workbook", "mine.csv"),
        (b"PAR1\x15 not Parquet", "mine.csv"),
        (b"\x1f\x8b not gzip", "mine.csv"),
        (b"x,y\nred,blue\ngreen,grey\n", "two columns of numbers"),
        (b"x,y\n1,2\n2,inf\n3,4\n", "line 3"),
        (b"x,y\n" + b"1,2\n" * 5000 + b"3,many\n", "line 5002"),
    ],
    ids=["empty", "workbook", "Parquet", "gzip", "text", "infinite", "late text"],
)
def test_bad_upload_gets_a_sentence(content, words):
    points = uploaded("mine.csv", content).points("x", "y")
    assert len(points) == 0
    assert words in points.notes[0]


def test_names_stay_text_in_pictures_and_menus():
    names = (r"$\undefined{$", "a" * 50 + "1" + "z" * 50, "a" * 50 + "2" + "z" * 50)
    x, y = controls.column_pickers(NumericColumns(columns=names), {})
    assert (x.value, y.value, len(x.options)) == (names[0], names[2], 3)
    points = Points(STEPS, NOISE, names[0], "<script>")
    assert "&lt;script&gt;" in controls.account(points).text
    assert "<img" in LineLesson(points).by_hand(0, 0).text
