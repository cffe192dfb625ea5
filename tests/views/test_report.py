"""The report, as Chromium shows and prints it."""

import re
import shutil
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import suora
from suora.views.sentences import in_short


@pytest.fixture
def opened(browser):
    """Opens a report offline, and makes sure that it asked for nothing and had no error."""

    @contextmanager
    def open_page(path, width=700):
        page = browser.new_page(offline=True, viewport={"width": width, "height": 900})
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(path.as_uri())
        yield page
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.alt)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert ([url for url in requests if not url.startswith("data:")], errors) == ([path.as_uri()], [])
        page.close()

    return open_page


def test_the_coffee_report(coffee, tmp_path, opened):
    peer = smf.ols("backspaces ~ coffee", pd.read_csv(coffee)).fit()
    suora.fit("backspaces ~ coffee", coffee).report(coffee, path := tmp_path / "report.html")
    with opened(path) as page:
        intercept, slope = peer.params
        assert page.inner_text(".equation") == f"backspaces = {intercept:.6g} + {slope:.6g} * coffee"
        cells = page.locator(".terms tbody tr").last.locator("td").all_inner_texts()
        expected = [slope, peer.bse.coffee, peer.tvalues.coffee, peer.pvalues.coffee, *peer.conf_int().loc["coffee"]]
        assert list(map(float, cells[1:])) == pytest.approx(expected, rel=3e-3)
        assert f"explains {peer.rsquared:.1%}" in page.inner_text("main")
        assert (page.locator(".finding").count(), page.locator("img").count()) == (6, 2)
        assert 1 <= len(re.findall(rb"/Type\s*/Page\b", page.pdf(format="A4"))) <= 3


def test_markup_in_names_and_levels_stays_text(tmp_path, opened):
    rng = np.random.default_rng(0)
    name, response, level = "<script>x=1</script>$a$", '"><i>{{ 7*7 }}', "</td><u>&amp;"
    data = {name: rng.normal(size=30), "g": ["!", level, None] * 10}
    data[response] = data[name] ** 3 + rng.normal(size=30)
    fit = suora.fit(f"`{response}` ~ `{name}` + g", data)
    fit.report(data, path=(path := tmp_path / "report.html"), title="</title><i>Mine")
    with opened(path, width=380) as page:
        assert page.locator("script, i, u").count() == 0
        assert page.title() == "</title><i>Mine"
        assert page.locator(".terms td:first-child").all_inner_texts() == ["Intercept", name, f"g[{level}]"]
        assert page.inner_text(".equation").startswith(response)


def test_many_noisy_rows_and_terms_stay_under_two_megabytes(tmp_path, opened):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.uniform(size=(6000, 120)), columns=[f"{index}{'<' * 5000}" for index in range(120)])
    y, weights = rng.uniform(size=6000), rng.uniform(size=6000)
    suora.fit(x, y, weights=weights).report(x, y, path := tmp_path / "report.html", weights=weights)
    assert path.stat().st_size < 2_000_000
    with opened(path) as page:
        assert page.locator("img").count() == 5


@pytest.mark.filterwarnings("ignore::suora.SuoraWarning")
@pytest.mark.parametrize(
    ("formula", "options", "sentence"),
    [
        ("y ~ x", {"ridge": 1}, "ridge"),
        ("twice ~ x", {}, "exact"),
        ("y ~ 1", {}, "fitted to 6 rows"),
        ("y ~ 0 + x + twice", {}, "aliased"),
        ("y ~ poly(x, 2)", {"counts": "x"}, "Terms as a whole"),
    ],
)
def test_unusual_fits(formula, options, sentence, tmp_path):
    data = {"x": [1, 2, 3, 4, 5, 6], "twice": [2, 4, 6, 8, 10, 12], "y": [1, 3, 2, 5, 4, 9]}
    suora.fit(formula, data, **options).report(data, path := tmp_path / "report.html")
    assert sentence in path.read_text(encoding="utf-8")


def test_only_terms_that_stand_alone_are_put_into_words():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 3)), columns=list("abc")).assign(g=["p", "q"] * 100)
    data["y"] = data.a * (1 + data.b) - 2 * data.c + 3 * (data.g == "q") + rng.normal(size=200)
    peer = smf.ols("y ~ a * b + c + g", data).fit().params
    slope, level = list(in_short(suora.fit("y ~ a * b + c + g", data)))[2:]
    assert slope.startswith(f"For each further unit of c, y averages {-peer.c:.3g} lower")
    assert level.startswith(f"For g[q], y averages {peer['g[T.q]']:.3g} higher than at the reference")


def test_a_refusal_writes_nothing(coffee, tmp_path):
    data, path = shutil.copy(coffee, tmp_path), tmp_path / "report.html"
    fit, before = suora.fit("backspaces ~ coffee", data), pd.read_csv(data)
    for arguments, message in (
        ((path,), "needs the rows"),
        ((before[1:], path), "not the rows"),
        ((data, data), "it is the data"),
        ((data, tmp_path / "absent" / "report.html"), "Cannot write"),
    ):
        with pytest.raises(suora.SuoraError, match=message):
            fit.report(*arguments)
    assert [file.name for file in tmp_path.iterdir()] == ["coffee.csv"]
    assert pd.read_csv(data).equals(before)
