"""The explorer as a visitor meets it, in Chromium."""

import re
from fractions import Fraction
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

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
    page.mouse.move(box["x"] + 60, box["y"], steps=8)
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


def test_a_bad_file_gets_a_sentence(page):
    upload(page, "<i>photo.csv", bytes(range(256)) * 4)
    expect(page.locator("#points .notice")).to_contain_text("<i>photo.csv")
    expect(page.locator("#no-line")).to_contain_text("There are no points yet")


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
