"""The explorer as a visitor meets it, in Chromium."""

import io
import re
from fractions import Fraction
from urllib.parse import urlsplit

import numpy as np
import polars as pl
import psutil
import pytest
from playwright.sync_api import expect
from xlsxwriter import Workbook

from exact import least_squares
from explorer_server import exploring, headline, numbers, rows

PATIENCE = 90_000  # milliseconds, for a loaded machine
MARKUP = "<img src=x onerror=alert(1)> **$x$**"


@pytest.fixture(scope="module")
def visit(browser):
    """One page for all tests, since loading it is slow. Each test chooses its own points."""
    with exploring() as (process, address):
        page = browser.new_page(viewport={"width": 1200, "height": 900})
        page.set_default_timeout(PATIENCE)
        expect.set_options(timeout=PATIENCE)
        urls = []
        page.on("request", lambda request: urls.append(request.url))
        page.on("websocket", lambda socket: urls.append(socket.url))
        page.goto(address)
        page.locator("#collinearity img").wait_for()
        yield page, urls, page.locator("#line").inner_html()
        page.close()
        process.terminate()
        assert process.stderr.read() == ""


@pytest.fixture
def page(visit):
    page, urls, _ = visit
    yield page
    assert {urlsplit(url).hostname for url in urls if not url.startswith(("data:", "blob:"))} == {"127.0.0.1"}
    assert not re.search("Traceback|internal error|exception", page.locator("body").inner_text(), re.IGNORECASE)


@pytest.fixture(scope="module")
def cups(coffee):
    return np.loadtxt(coffee, delimiter=",", skiprows=1).T


def choose(page, source):
    page.get_by_role("radio", name=source, exact=True).click()


def choose_coffee(page):
    """By way of other points, which puts m and b back at their start."""
    choose(page, "Line")
    expect(page.locator("#line")).to_contain_text("of 20 points")
    choose(page, "Coffee")
    expect(page.locator("#line")).to_contain_text("14.97")


def slider(page, name):
    return page.get_by_role("slider", name=re.compile(f"^{name}"))


def card(page, part, name):
    return page.locator(f"#{part} dt:text-is('{name}') + dd")


def table(page, part):
    return rows(page.locator(f"#{part}").inner_html())


def upload(page, name, content):
    choose(page, "From a file")
    page.locator("input[type=file]").set_input_files({"name": name, "mimeType": "text/csv", "buffer": content})


def test_starts_on_the_coffee_data(visit):
    first = visit[2]
    assert headline(first) == {"Your line": "y = 0.9x + 1", "SSE": "20.70", "Least possible SSE": "14.97"}
    assert numbers(rows(first)["Residual"][:3]) == [-0.95, -1.65, 1.475]


def test_m_and_b_move_the_line_and_the_routes_find_the_best(page, cups):
    x, y = cups
    choose_coffee(page)
    before = page.locator("#line img").get_attribute("src")
    slider(page, "Slope").press("PageDown")
    expect(card(page, "line", "Your line")).to_have_text("y = 0.8x + 1")
    slider(page, "Intercept").press("ArrowLeft")
    expect(card(page, "line", "Your line")).to_have_text("y = 0.8x + 0.95")
    residuals = y - 0.8 * x - 0.95
    expect(card(page, "line", "SSE")).to_have_text(f"{residuals @ residuals:.2f}")
    assert numbers(table(page, "line")["Square"]) == pytest.approx(residuals**2, rel=1e-3)
    assert page.locator("#line img").get_attribute("src") != before

    expect(page.locator("#routes .marked")).to_contain_text(f"0.80.95{residuals @ residuals:.2f}")
    best, routes = least_squares([np.ones(10), x], y), table(page, "routes")
    for route in ("Closed form", "Normal equation", "QR", "SVD", "Iterative", "suora's default"):
        assert numbers(routes[route][1:4]) == pytest.approx([*best.coef[::-1], round(best.sse, 2)], rel=1e-5)


def test_dragging_a_slider_with_the_mouse(page, cups):
    x, y = cups
    choose_coffee(page)
    thumb = slider(page, "Slope")
    thumb.hover()
    box = thumb.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2 + 60, box["y"] + box["height"] / 2, steps=8)
    page.mouse.up()
    m, b = (float(slider(page, name).get_attribute("aria-valuenow")) for name in ("Slope", "Intercept"))
    assert m > 1
    expect(card(page, "line", "SSE")).to_have_text(f"{((y - m * x - b) ** 2).sum():.2f}")


def test_degree_slider(page, cups):
    x, y = cups
    choose_coffee(page)
    slider(page, "Degree").press("End")
    expect(page.locator("#degrees")).to_contain_text("Degree 12 needs 13 points with different x, and there are 10")
    for key in ("Home", "ArrowRight", "ArrowRight"):
        slider(page, "Degree").press(key)
    expect(card(page, "degrees", "Degree")).to_have_text("3")
    trained = y - np.polyval(np.polyfit(x, y, 3), x)
    left_out = np.array([y[i] - np.polyval(np.polyfit(np.delete(x, i), np.delete(y, i), 3), x[i]) for i in range(10)])
    expected = []
    for errors in (trained, left_out):
        mse = np.mean(errors**2)
        expected += [mse, mse**0.5, np.abs(errors).mean(), 1 - mse / y.var()]
    assert numbers(page.locator("#degrees .marked td").all_inner_texts()) == pytest.approx([3, *expected], rel=1e-3)
    expect(page.locator("#degrees")).to_contain_text("Overfitting")


def test_collinearity_slider(page):
    widths, digits = [], []
    for key, nines in (("Home", 0), ("PageUp", 5), ("PageUp", 10)):
        r = 1 - Fraction(1, 10**nines)
        slider(page, "Collinearity").press(key)
        expect(card(page, "collinearity", "Correlation of x1 and x2")).to_have_text(f"{float(r):.10g}")
        _, _, low, high, vif = numbers(table(page, "collinearity")["x1"])
        assert vif == pytest.approx(float(1 / (1 - r * r)), rel=1e-3)
        widths.append((high - low) / vif**0.5)
        shown = headline(page.locator("#collinearity").inner_html())
        digits.append(numbers(shown[f"Digits: {route}"] for route in ("Normal equation", "QR", "suora's default")))
    assert widths == pytest.approx([widths[0]] * 3, rel=1e-2)
    normal, qr, default = digits[-1]
    assert digits[0][0] >= 12
    assert normal <= 7 < qr <= default


def test_drawing_with_the_mouse(page):
    choose(page, "Draw your own")
    expect(page.locator("#no-line")).to_contain_text("There are no points yet")
    canvas = page.get_by_role("img", name="Scatter plot drawing area")
    canvas.click(position={"x": 100, "y": 300})
    for part in ("line", "routes", "degrees"):
        expect(page.locator(f"#no-{part}")).to_contain_text("One point is not enough")
    box = canvas.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + 800, box["y"] + 80, steps=14)
    page.mouse.up()
    marks = canvas.locator("circle.drawn").evaluate_all("all => all.map(c => [c.cx.baseVal.value, c.cy.baseVal.value])")
    expect(page.locator("#points")).to_have_text(f"{len(marks)} points.")
    x, y = np.transpose(marks).round()
    m, b = np.polyfit(x / 100, 4 - y / 100, 1)
    page.locator("#routes table").wait_for()
    assert numbers(table(page, "routes")["QR"][1:3]) == pytest.approx([m, b], abs=2e-3)
    page.get_by_role("button", name="Reset").click()
    expect(page.locator("#no-degrees")).to_contain_text("There are no points yet")
    expect(page.locator("#line img, #routes table, #degrees img")).to_have_count(0)


def test_a_shape(page):
    choose(page, "U")
    slider(page, "Degree").press("Home")
    expect(page.locator("#degrees")).to_contain_text("Underfitting: degree 2 bends more")


def test_loading_a_file_and_picking_columns(page):
    upload(page, "<b>rain.csv", f"day,same,{MARKUP}\n1,7,3\n2,7,5\n3,7,\n4,7,10\n".encode())
    expect(page.locator("#points")).to_contain_text(f"3 points: x is day, and y is {MARKUP}.")
    expect(page.locator("#points")).to_contain_text("left out: 1 of 4")
    sse = least_squares([[1, 1, 1], [1, 2, 4]], [3, 5, 10]).sse
    expect(card(page, "line", "Least possible SSE")).to_have_text(f"{sse:.4g}")
    expect(page.locator("img[src=x]")).to_have_count(0)
    page.get_by_role("combobox").first.select_option("same")
    expect(page.locator("#no-line")).to_contain_text("All the points have the same x")


def test_a_file_that_is_no_table_leaves_the_loaded_one(page):
    upload(page, "good.csv", b"a,b\n1,2\n2,3\n3,5\n")
    expect(page.locator("#points")).to_contain_text("x is a")
    upload(page, "<i>photo.csv", bytes(range(256)) * 4)
    expect(page.locator("#points")).to_contain_text(re.compile("<i>photo.csv.* good.csv stays loaded"))
    expect(page.locator("#points")).to_contain_text("3 points: x is a, and y is b")


def test_arrow_keys_reach_every_source(page):
    choose(page, "Coffee")
    for name in ("Line", "U", "Wave", "Draw your own"):
        page.keyboard.press("ArrowRight")
        expect(page.get_by_role("radio", name=name, exact=True)).to_be_checked()
    page.get_by_role("button", name="Reset").click()
    canvas = page.get_by_role("img", name="Scatter plot drawing area")
    for key in ("Enter", *["ArrowRight"] * 5, "ArrowUp", "Enter"):
        canvas.press(key)
    page.locator("#routes table").wait_for()
    assert numbers(table(page, "routes")["QR"][1:3]) == pytest.approx([0.2, 2.2])  # b is the height at x = 6
    page.get_by_role("button", name="Reset").click()


def type_into(page, name, text):
    page.get_by_role("textbox", name=f"Value of {name}").fill(text)
    page.keyboard.press("Enter")


def test_a_new_point_leaves_the_line_and_none_lies_outside(page):
    choose(page, "Draw your own")
    canvas = page.get_by_role("img", name="Scatter plot drawing area")
    for x, y in (50, 300), (800, 100):
        canvas.click(position={"x": x, "y": y})
    expect(page.locator("#points")).to_have_text("2 points.")
    expect(page.locator("#line")).not_to_contain_text("first 12")
    type_into(page, "Slope m", "0.123456")
    expect(card(page, "line", "Your line")).to_contain_text("y = 0.123456x")
    line = card(page, "line", "Your line").inner_text()
    canvas.hover()
    page.mouse.down()
    page.mouse.move(1199, 1, steps=30)
    page.mouse.up()
    expect(page.locator("#points")).not_to_have_text("2 points.")
    marks = canvas.locator("circle.drawn").evaluate_all("all => all.map(c => [c.cx.baseVal.value, c.cy.baseVal.value])")
    expect(page.locator("#line")).to_contain_text(str(marks[2][0] / 100).removesuffix(".0"))
    assert (np.clip(marks, 0, (1000, 400)) == marks).all()
    assert card(page, "line", "Your line").inner_text() == line
    page.get_by_role("button", name="Reset").click()


def test_an_ambiguous_upload_is_settled_on_the_page(page):
    readings = 1000 + 310 * np.arange(12) + np.resize([2, -1, 0, 3], 12)
    upload(
        page,
        "meter.csv",
        "".join(["day,kWh\n", *(f"01/{k + 1:02}/2024,{v}\n" for k, v in enumerate(readings))]).encode(),
    )
    expect(page.locator("#points")).to_contain_text("“Dates: day first”")
    page.get_by_role("combobox", name="Dates").select_option("day first")
    expect(page.locator("#line")).to_contain_text("2024-02-01")
    m, b = table(page, "routes")["QR"][1:3]
    type_into(page, "Slope m", m)
    type_into(page, "Intercept b", b)
    expect(card(page, "line", "Your line")).to_have_text(f"y = {m}(days since 2024-06-16) + {b}")
    least = numbers([card(page, "line", "Least possible SSE").inner_text()])[0]
    for name in ("Slope", "Intercept"):
        before = card(page, "line", "Your line").inner_text()
        slider(page, name).press("ArrowRight")
        expect(card(page, "line", "Your line")).not_to_have_text(before)
    assert numbers([card(page, "line", "SSE").inner_text()])[0] < 1.1 * least


def test_the_sheets_of_a_workbook_are_offered(page):
    with Workbook(content := io.BytesIO()) as book:
        for count in (3, 5):
            pl.DataFrame({"p": range(count), "q": np.arange(count) ** 2}).write_excel(book, f"{count} rows")
    upload(page, "two.xlsx", content.getvalue())
    expect(page.locator("#points")).to_contain_text("3 points: x is p")
    page.get_by_role("combobox", name="Sheet").select_option("5 rows")
    expect(page.locator("#points")).to_contain_text("5 points: x is p")


def test_on_a_phone_with_a_reading_option(browser, tmp_path):
    (tmp_path / "a.csv").write_text("day,level\n01/02/2024,1\n01/03/2024,3\n01/04/2024,4\n")
    size = {"width": 390, "height": 800}
    with (
        exploring("a.csv", "--day-first", cwd=tmp_path) as (_, address),
        browser.new_page(viewport=size, has_touch=True, is_mobile=True) as page,
    ):
        page.goto(address, timeout=PATIENCE)
        page.locator("#collinearity img").wait_for(timeout=PATIENCE)
        expect(page.locator("#line")).to_contain_text("2024-03-01")
        for name in ("Slope", "Intercept", "Degree", "Collinearity"):
            assert slider(page, name).bounding_box()["width"] > 280
        for part in ("line", "degrees", "collinearity"):
            box = page.locator(f"#{part} img").bounding_box()
            assert box["height"] > 400
            assert box["x"] + box["width"] <= 390
        page.get_by_role("radio", name="Draw your own").tap()
        (canvas := page.get_by_role("img", name="Scatter plot drawing area")).scroll_into_view_if_needed()
        box, touch = canvas.bounding_box(), page.context.new_cdp_session(page)
        for step, kind in enumerate(["touchStart", *["touchMove"] * 9, "touchEnd"]):
            finger = {"x": box["x"] + 20 + 25 * step, "y": box["y"] + 200 - 15 * step}
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger] * (kind != "touchEnd")})
        expect(page.locator("#points")).to_have_text(re.compile(r"([5-9]|10) points"), timeout=PATIENCE)


def test_editor_starts_on_a_given_file_and_takes_its_kernel_with_it(browser, tmp_path):
    (tmp_path / "my data.csv").write_text("year;level\n2001;1,5\n2002;2,5\n2003;2,9\n")
    with exploring("my data.csv", "--edit", cwd=tmp_path) as (process, address), browser.new_page() as page:
        page.goto(address, timeout=PATIENCE)
        expect(page.locator("#line")).to_contain_text("the best line is y = 0.7x - 1399.1.", timeout=PATIENCE)
        children = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        # The pipe closes when the last process that holds it has ended.
        assert process.stderr.read() == ""
    assert len(children) > 1
