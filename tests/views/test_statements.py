"""Each sentence is tested as a number is: what it claims is held against the model's own predictions."""

import re
import warnings
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager

import suora
from conftest import lacking
from suora import SuoraError
from suora.cli import run
from suora.views.sentences import how_to_read, in_short

RNG = np.random.default_rng(3)
N = 90
DATA = pd.DataFrame(
    {"x": RNG.uniform(170, 230, N), "z": RNG.normal(size=N), "g": list("abc") * 30, "h": list("pq") * 45}
)
DATA["y"] = 0.5 * DATA.x + (DATA.g == "c") * (DATA.x - 150) + 2 * DATA.z + 3 * (DATA.h == "q") + RNG.normal(size=N)
DATA["w"], DATA["k"] = RNG.uniform(1, 9, N), np.arange(N) % 3 + 1


def reading(formula, **keywords):
    return " ".join(how_to_read(suora.fit(formula, DATA, **keywords)))


def change(fit, at, **moved):
    return (fit.predict({**at, **moved}) - fit.predict(at))[0]


def test_an_interacting_term_is_explained_where_it_holds():
    fit, said = suora.fit("y ~ x * g + h", DATA), reading("y ~ x * g + h")
    assert "The estimates for g are differences from a only where x is 0." in said
    assert change(fit, {"x": 0, "g": "a", "h": "p"}, g="c") == pytest.approx(fit["g[c]"])
    assert "The slope of x holds only where g is a." in said
    assert change(fit, {"x": 200, "g": "a", "h": "q"}, x=201) == pytest.approx(fit["x"])
    assert "An estimate for h is its difference from the reference: h[p]." in said
    assert change(fit, {"x": 200, "g": "c", "h": "p"}, h="q") == pytest.approx(fit["h[q]"])
    assert "held fixed" not in said


@pytest.mark.parametrize(
    ("formula", "wanted", "unwanted"),
    [
        ("y ~ x", "one more unit of its term.", "held fixed"),
        ("y ~ x + z", "with the other terms held fixed", "reference"),
        ("y ~ poly(x, 3)", "one curve together", "held fixed"),
        ("y ~ x + log(x)", "one curve together", "held fixed"),
        ("y ~ poly(x, 2) + z", "The slope of z is", "slope of poly"),
        ("y ~ 0 + g", "an intercept of its own", "difference"),
        ("y ~ C(g, ref='b') * h", "differences from p only where g is b", "its difference"),
        ("y ~ center(x) * g", "only where center(x) is 0", "its difference"),
        ("y ~ g + g:h:z", "cannot be read one at a time", "differences"),
        ("y ~ x + x:log(x)", "cannot be read one at a time", "holds only"),
    ],
)
def test_each_model_has_its_own_words(formula, wanted, unwanted):
    assert wanted in reading(formula)
    assert unwanted not in reading(formula)


def test_weights_and_counts_are_stated():
    fit = suora.fit("y ~ x", DATA, weights="w", counts="k")
    for said in (str(fit), " ".join(in_short(fit))):
        assert "90 rows, counted 180 times by k, weighted by w" in said
    assert "90 rows, weighted" in str(suora.fit(DATA[["x"]], DATA.y, weights=np.resize([2, 0.5], N)))


def test_an_uncentred_r2_is_called_so():
    fit = suora.fit("y ~ 0 + x", DATA)
    assert "uncentred" in str(fit)
    assert "explains" not in " ".join(in_short(fit))
    assert "uncentred" in str(suora.compare(fit, suora.fit("y ~ x", DATA)))
    assert "uncentred" not in str(suora.fit("y ~ 0 + g", DATA))


def test_nearly_collinear_slopes_are_no_findings():
    data = DATA.assign(twin=DATA.z + 0.1 * RNG.normal(size=N))
    data["y"] = 40 * data.z - 30 * data.twin + data.x + RNG.normal(size=N)
    said = " ".join(in_short(suora.fit("y ~ z + twin + x", data)))
    assert re.findall(r"unit of (\w+)", said) == ["x"]
    assert "nearly determine z and twin" in said


def test_no_advice_drops_the_dummies_of_a_factor():
    level = np.repeat([0, 1, 2], [2, 200, 200])
    data = pd.DataFrame({"b": level == 1, "c": level == 2, "y": RNG.normal(size=402), "g": level.astype(str)})
    data["x"] = 9 * (level == 2) + RNG.normal(size=402) / 10
    assert suora.fit("y ~ b + c", data).vif()["vif"].min() > 10
    assert suora.fit("y ~ b + c", data).check(data)["collinearity"].verdict == "ok"
    advice = suora.fit("y ~ C(g) + x", data).check(data)["collinearity"].advice
    assert "Keep every level" in advice
    assert "drop" not in advice


def test_the_plot_and_the_check_give_one_vif():
    fit = suora.fit("y ~ x * g", DATA)
    shown = [
        float(text.get_text()[4:]) for text in fit.plot("correlation").axes[0].texts if "VIF " in text.get_text()[:4]
    ]
    assert max(shown) == pytest.approx(fit.check(DATA)["collinearity"].statistic, rel=5e-3)


def test_advice_is_spelt_for_its_front_end(write, capsys):
    x = np.arange(1, 201)
    path = write(["x", "Peak area"], zip(x, np.exp(x / 50 + RNG.normal(size=200) / 3), strict=True))
    in_python = " ".join(str(suora.fit("`Peak area` ~ x", path).check(path)).split())
    assert run(["check", path, "`Peak area` ~ x"]) == 0
    in_shell = " ".join(capsys.readouterr().out.split())
    assert ('vcov="HC3"' in in_python, "--" in in_python.replace("---", "").replace("-- ", "")) == (True, False)
    assert ("--vcov HC3" in in_shell, "=" in in_shell) == (True, False)
    assert "log(`Peak area`)" in in_python
    assert run(["fit", path, "`Peak area` ~ x", "--vcov", "HAC"]) == 1
    assert "Try --lags 4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "hint"), [("lag", None), ("logit", None), ("np.log", "log"), ("ln", "log"), ("sqtr", "sqrt")]
)
def test_hints_name_only_what_was_meant(name, hint):
    with pytest.raises(SuoraError) as raised:
        suora.fit(f"y ~ {name}(x)", DATA)
    assert re.findall(r"Did you mean (\w+)", str(raised.value)) == [hint] * bool(hint)


def test_a_short_column_is_no_slip_for_another():
    with pytest.raises(SuoraError, match="Its columns are"):
        suora.fit("y ~ lag", DATA.rename(columns={"x": "log"}))


def test_long_names_stay_distinct_in_pictures_and_errors():
    words = ("speed", "price", "quality")
    names = [
        (
            f"How satisfied are you, all in all and over the past year, with the {word} of our service, in the "
            "shop and "
            "outside it"
        )
        for word in words
    ]
    fit = suora.fit("y ~ .", {"y": DATA.y, **dict(zip(names, (DATA.x, DATA.z, DATA.w), strict=True))})
    ticks = " ".join(tick.get_text() for tick in fit.plot().axes[0].get_yticklabels())
    with pytest.raises(SuoraError) as raised:
        fit["size"]
    assert all(word in said for word in words for said in (ticks, str(raised.value), str(fit)))


@pytest.mark.parametrize(
    "keywords", [{"method": "closed-form"}, {"method": "normal"}, {"ridge": 1.0}, {"cluster": "g"}]
)
def test_text_prints_under_cp1252(keywords):
    data = DATA.assign(x=DATA.x + 1e9)
    with warnings.catch_warnings(action="ignore"):
        try:
            fit = suora.fit("y ~ x", data, **keywords)
            said = f"{fit}{fit.check(data)}{suora.compare(fit)}"
        except SuoraError as error:
            said = str(error)
    assert said.encode("cp1252").decode("cp1252") == said


@pytest.mark.parametrize(
    ("name", "ours"), [("summary", "print"), ("params", "coef"), ("resid", "residuals"), ("rsquared", "r2")]
)
def test_other_libraries_names_point_to_ours(name, ours):
    fit = suora.fit("y ~ x^2", DATA)
    with pytest.raises(AttributeError, match=ours):
        getattr(fit, name)
    with pytest.raises(SuoraError, match="predict_interval"):
        fit.predict(DATA, interval="prediction")
    assert fit["I(x^2)"] == fit["x ** 2"] == fit.coef[1]


def report(fit, data, tmp_path):
    fit.report(data, tmp_path / "report.html")
    return (tmp_path / "report.html").read_text("utf-8")


def test_a_rescaled_picture_says_so_and_leaves_indicators():
    fit = suora.fit("y ~ x + g + flag", DATA.assign(flag=DATA.z > 0))
    ax = fit.plot(standardised=True).axes[0]
    assert ax.get_title().startswith("Rescaled")
    drawn = ax.collections[-1].get_offsets()[:, 0]
    assert list(drawn) == pytest.approx(fit.coef[1:] * [DATA.x.std(), 1, 1, 1])


def test_a_row_of_leverage_one_is_in_the_leverage_plot():
    data = {"x": [8] * 10 + [19], "y": [6.58, 5.76, 7.71, 8.84, 8.47, 7.04, 5.25, 5.56, 7.91, 6.89, 12.5]}
    ax = suora.fit("y ~ x", data).plot(data, "diagnostics").axes[3]
    assert [1, 0] in ax.collections[0].get_offsets().tolist()
    assert "row 10" in [text.get_text() for text in ax.texts]


@pytest.mark.parametrize("offset", [0, 3e15])
def test_ticks_in_the_trillions_stay_apart(offset):
    data = DATA.assign(y=DATA.y * 1e11 + offset, x=DATA.x * 1e11)
    fit = suora.fit("y ~ x + z + w", data)
    for figure in (fit.plot(data, "diagnostics"), fit.plot(data, "partial"), fit.plot()):
        figure.canvas.draw()
        for ax in figure.axes:
            low, high = ax.get_xlim()
            boxes = [tick.get_window_extent() for tick in ax.get_xticklabels() if low <= tick.get_position()[0] <= high]
            assert all(left.x1 < right.x0 for left, right in pairwise(boxes))


def test_japanese_names_use_an_installed_font(tmp_path):
    if not any("CJK" in path for path in font_manager.findSystemFonts()):
        lacking("no Japanese font is installed")
    data = {"身長": DATA.x, "体重": DATA.y, "性別": DATA.h.map({"p": "男", "q": "女"})}
    with warnings.catch_warnings(action="error"):  # Matplotlib warns of each glyph that it lacks
        assert "身長" in report(suora.fit("体重 ~ 身長 + 性別", data), data, tmp_path)


def test_the_report_names_the_file_and_no_folder(tmp_path):
    DATA.assign(y=DATA.y + 900 * (DATA.index == 5)).to_csv(path := tmp_path / "rows.csv", index=False)
    page = report(suora.fit("y ~ x", path), path, tmp_path)
    assert "Data: rows.csv" in page
    assert "line 7 of rows.csv" in page
    assert tmp_path.name not in page


def test_a_ridge_report_mentions_no_interval(tmp_path):
    page = report(suora.fit("y ~ x + z", DATA, ridge=1.0), DATA, tmp_path)
    assert "interval" not in re.sub('base64,[^"]*', "", page)


def test_the_report_says_why_a_term_has_no_f(tmp_path):
    with pytest.warns(suora.SuoraWarning):
        fit = suora.fit("y ~ x + g", DATA, cluster="g")
    assert "There is no F for &#39;g&#39;: clustered errors cannot" in report(fit, DATA, tmp_path)


def test_terms_stay_in_view_on_a_phone(browser, tmp_path):
    with browser.new_page(viewport={"width": 390, "height": 800}) as page:
        page.set_content(report(suora.fit("y ~ x * g", DATA), DATA, tmp_path))
        first = page.locator(".terms td").first
        before = first.bounding_box()["x"]
        assert page.locator(".terms").evaluate("table => { table.scrollLeft = 999; return table.scrollLeft }") > 50
        assert first.bounding_box()["x"] == pytest.approx(before, abs=1)


def test_decimal_points_line_up_on_a_bare_page(browser):
    places = """cells => cells.map(cell => {
        const range = document.createRange(), at = cell.textContent.indexOf(".");
        range.setStart(cell.firstChild, at);
        range.setEnd(cell.firstChild, at + 1);
        return range.getBoundingClientRect().x;
    })"""
    with browser.new_page() as page:
        page.set_content(suora.fit("y ~ x * g", DATA)._repr_html_())
        points = page.locator("table").first.locator("td:nth-child(2)").evaluate_all(places)
    assert np.ptp(points) < 1
