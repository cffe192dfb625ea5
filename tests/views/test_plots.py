"""What the plots draw, read back from their artists and set against statsmodels, SciPy and NumPy."""

import io
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import sparse, stats

import suora
from suora.views.plots.style import tick_texts

KINDS = ("fit", "squares", "surface", "diagnostics", "correlation", "coefficients", "partial")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.uniform(1, 9, 40), "g": rng.choice(list("pqr"), 40), "w": rng.uniform(1, 3, 40)})
    frame["b"] = frame.a + rng.normal(size=40)
    return frame.assign(y=frame.a - 0.5 * frame.b + (frame.g == "q") + rng.normal(size=40))


def drawn(ax, kind):
    return [each for each in ax.collections if isinstance(each, kind)]


def points(ax, index=0):
    return np.asarray(drawn(ax, PathCollection)[index].get_offsets()).T


def words(figure):
    figure.canvas.draw()
    return " | ".join(text.get_text() for text in figure.findobj(Text))


def pixels(figure):
    figure.savefig(image := io.BytesIO(), format="rgba", dpi=40)
    return image.getvalue()


@pytest.mark.parametrize("formula", ["y ~ a", "y ~ a + I(a**2)", "y ~ log(a)"])
def test_fit_shows_rows_curve_band_and_residuals(formula, data):
    peer = smf.wls(formula.replace("log", "np.log"), data, weights=data.w).fit()
    (ax,) = suora.fit(formula, data, weights="w").plot(data, level=0.9).axes
    x, fitted = ax.lines[0].get_data()
    expected = peer.get_prediction(pd.DataFrame({"a": x}), weights=1).summary_frame(alpha=0.1)
    assert points(ax) == pytest.approx(data[["a", "y"]].to_numpy().T)
    assert fitted == pytest.approx(expected["mean"].to_numpy())
    band = drawn(ax, PolyCollection)[0].get_paths()[0].vertices
    assert np.unique(band[:, 1]) == pytest.approx(np.unique(expected[["mean_ci_lower", "mean_ci_upper"]]))
    ends = np.array(drawn(ax, LineCollection)[0].get_segments())[:, :, 1]
    assert ends[:, 1] - ends[:, 0] == pytest.approx(peer.resid.to_numpy())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "y")


def test_a_factor_gets_a_line_for_each_level(data):
    peer = smf.ols("y ~ a * g", data).fit()
    (ax,) = suora.fit("y ~ a * g", data).plot(data).axes
    for line, level in zip(ax.lines, "pqr", strict=True):
        x, fitted = line.get_data()
        assert x[[0, -1]] == pytest.approx(data.a[data.g == level].agg(["min", "max"]).to_numpy())
        assert fitted == pytest.approx(peer.predict(pd.DataFrame({"a": x, "g": level})).to_numpy())
    assert [text.get_text() for text in ax.get_legend().get_texts()][:3] == ["g = p", "g = q", "g = r"]


def test_a_factor_alone_shows_its_means(data):
    (ax,) = suora.fit("y ~ g", data).plot(data).axes
    assert points(ax, 1)[1] == pytest.approx(data.groupby("g").y.mean().to_numpy())


def test_several_predictors_show_observed_against_fitted(data):
    (ax,) = suora.fit("y ~ a + b + w", data).plot(data).axes
    assert points(ax) == pytest.approx(np.array([smf.ols("y ~ a + b + w", data).fit().fittedvalues, data.y]))


@pytest.mark.parametrize("unit", [1, 1000])
def test_squares_are_square_on_the_page(unit, data):
    data = data.assign(a=data.a * unit)
    figure, peer = suora.fit("y ~ a", data).plot(data, "squares"), smf.ols("y ~ a", data).fit()
    figure.canvas.draw()
    (ax,) = figure.axes
    assert [square.get_height() for square in ax.patches] == pytest.approx(abs(peer.resid.to_numpy()))
    for square in ax.patches:
        assert square.get_window_extent().width == pytest.approx(square.get_window_extent().height, rel=0.01)
    assert (ax.get_aspect() == 1) == (unit == 1) == ("axes are equal" in words(figure))
    assert f"{peer.ssr:.2f}" in ax.get_title()


def test_diagnostics_agree_with_statsmodels_and_name_the_outlier(data):
    data = data.assign(y=data.y.mask(data.index == 17, 25).mask(data.index == 3))
    peer = smf.ols("y ~ a + b", data).fit()
    influence = peer.get_influence()
    standardised = influence.resid_studentized_internal
    expected = [
        (peer.fittedvalues, peer.resid),
        (stats.norm.ppf((stats.rankdata(standardised) - 0.5) / 39), standardised),
        (peer.fittedvalues, abs(standardised) ** 0.5),
        (influence.hat_matrix_diag, standardised),
    ]
    for ax, pair in zip(suora.fit("y ~ a + b", data).plot(data, "diagnostics").axes, expected, strict=True):
        assert points(ax) == pytest.approx(np.array(pair))
        assert "row 17" in [text.get_text() for text in ax.texts]


def test_rows_of_a_file_are_named_by_line(coffee):
    assert "line 8" in words(suora.fit("backspaces ~ coffee", coffee).plot(coffee, "diagnostics"))


def test_partial_plots_are_those_of_two_regressions(data):
    figure = suora.fit("y ~ a + b + g", data, weights="w").plot(data, "partial", terms=["b", "g"])
    assert [ax.get_title() for ax in figure.axes] == ["b", "g[q]", "g[r]"]
    expected = [smf.wls(f"{name} ~ a + g", data, weights=data.w).fit().resid for name in "by"]
    assert points(figure.axes[0]) == pytest.approx(np.array(expected))


def test_coefficients_need_no_rows(data):
    fit, intervals = suora.fit("y ~ a + b", data), smf.ols("y ~ a + b", data).fit().conf_int(0.2).to_numpy()[1:]
    for standardised, scale in ((False, 1), (True, data[["a", "b"]].std().to_numpy()[:, None])):
        (ax,) = fit.plot(level=0.8, standardised=standardised).axes
        assert np.array(drawn(ax, LineCollection)[0].get_segments())[:, :, 0] == pytest.approx(intervals * scale)


def test_correlation_shows_the_matrix_and_the_vifs(data):
    figure, matrix = suora.fit("y ~ a + b + w", data).plot("correlation"), data[["a", "b", "w"]].corr().to_numpy()
    assert np.asarray(figure.axes[0].images[0].get_array()) == pytest.approx(matrix)
    assert f"VIF {np.linalg.inv(matrix)[0, 0]:.3g}" in words(figure)


def test_two_predictors_get_a_surface_unless_one_repeats_the_other(data):
    assert suora.fit("y ~ a * b", data).plot(data).axes[0].name == "3d"
    with pytest.warns(suora.SuoraWarning):
        fit = suora.fit("y ~ a + b", twins := data.assign(b=2 * data.a))
    assert fit.plot(twins).axes[0].get_xlabel() == "Fitted y"
    with pytest.raises(suora.SuoraError, match="aliased"):
        fit.plot(twins, "surface")


def test_many_rows_become_a_stated_sample_with_the_extremes():
    rng = np.random.default_rng(1)
    x = rng.normal(size=60_000)
    y = 10 * x + rng.normal(size=len(x))
    y[777] += 9
    figure = suora.fit(x, y).plot(x, y)
    shown = points(figure.axes[0])
    assert shown.shape == (2, 5000)
    for row in (777, x.argmin(), x.argmax()):
        assert np.isclose(shown.T, (x[row], y[row]), rtol=0, atol=1e-12).all(axis=1).any()
    assert "5,000 of 60,000 rows" in words(figure)
    assert "row 777" in words(suora.fit(x, y).plot(x, y, "diagnostics"))


def test_dates_are_dates_and_durations_are_days():
    spans = [timedelta(days=200 * index) for index in range(12)]
    data = {"day": [date(2019, 1, 1) + span for span in spans], "span": spans, "y": np.arange(12) % 5}
    assert "2021" in words(suora.fit("y ~ day", data).plot(data)).split(" | ")
    assert suora.fit("y ~ span", data).plot(data).axes[0].get_xlabel() == "span (days)"


def test_the_degree_curve(coffee):
    table = suora.degree_curve("backspaces ~ coffee", coffee, 6)
    (ax,) = suora.plot_degree_curve(table, score="mae").axes
    assert [list(line.get_ydata()) for line in ax.lines[:2]] == [
        list(table[f"{part}_mae"]) for part in ("train", "validation")
    ]
    assert "Degree 1" in ax.get_title()
    assert "Too few" in words(suora.plot_degree_curve(suora.degree_curve("y ~ x", {"x": [1], "y": [1]})))
    with pytest.raises(suora.SuoraError, match="not a degree curve"):
        suora.plot_degree_curve({"degree": [1]})


AWKWARD = "$a_$ \\frac{ <b> and a name that goes on and on and on, far past the edge of any plot"


@pytest.mark.parametrize("kind", KINDS)
def test_awkward_names_stay_text_and_on_the_page(kind, data):
    data = data.assign(**{AWKWARD: data.a * 1e6, f"_{AWKWARD}": data.y * 1e6, "g": "_$\\" + data.g + "{$"})
    others = {"fit": " * g", "squares": "", "surface": " + b"}.get(kind, " + b + g")
    quoted = AWKWARD.replace("\\", "\\\\")
    figure = suora.fit(f"`_{quoted}` ~ `{quoted}`{others}", data).plot(data, kind)
    assert "$a_$" in words(figure)
    texts = [*figure.texts]
    for ax in figure.axes:
        texts += [ax.title, *ax.texts, *(ax.get_legend().get_texts() if ax.get_legend() else [])]
        texts += [ax.xaxis.label, ax.yaxis.label] * (kind != "surface")
    boxes = [(Text.get_window_extent(text), text.get_text()) for text in texts if text.get_text()]
    assert [text for box, text in boxes if not all(figure.bbox.contains(*corner) for corner in box.corners())] == []
    assert [(a[1], b[1]) for a, b in combinations(boxes, 2) if a[0].padded(-1).overlaps(b[0].padded(-1))] == []


@pytest.mark.parametrize(
    ("ticks", "texts"),
    [
        ([-0.5, 0, 0.5], ["−0.5", "0", "0.5"]),
        ([2007, 2008], ["2007", "2008"]),
        ([1e12, 1e12 + 0.5], ["1,000,000,000,000.0", "1,000,000,000,000.5"]),
        ([1e-7, 1.2e-7], ["1.0e-07", "1.2e-07"]),
    ],
)
def test_ticks_are_written_in_full(ticks, texts):
    assert tick_texts(ticks) == texts


def test_arrays_however_stored_and_batches_read_once(data):
    x, y = data[["a"]].to_numpy(), data.y.to_numpy()
    expected = pytest.approx(data[["a", "y"]].to_numpy().T)
    for stored in (x, x[:, 0], sparse.csr_array(x), data[["a"]]):
        assert points(suora.fit(stored, y, weights=data.w).plot(stored, y).axes[0]) == expected
    assert points(suora.fit("y ~ a", data).plot(iter([data[:9], data[9:]])).axes[0]) == expected


def test_other_rows_are_drawn_and_said_to_be_so(data):
    figure = suora.fit("y ~ a", data[:30], weights="w").plot(data[30:][["a", "y"]])
    assert points(figure.axes[0]) == pytest.approx(data[30:][["a", "y"]].to_numpy().T)
    assert "not of the 10 given here" in words(figure)


def test_given_axes_are_drawn_on(data):
    figure, fit = Figure(), suora.fit("y ~ a + b", data)
    axes = figure.subplots(2, 4)
    assert fit.plot(data, "diagnostics", ax=axes[0]) is figure
    for ax, kind in zip(axes[1], (None, "coefficients", "correlation"), strict=False):
        assert fit.plot(data, kind, ax=ax) is figure
    assert fit.plot(data, "partial", terms="a", ax=axes[1, 3]) is figure
    assert all(ax.has_data() for ax in axes.flat)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit, data: fit.plot(data, "squares"), "one numeric predictor.*'fit', 'surface', 'diagnostics'"),
        (lambda fit, data: fit.plot(data, "pie"), "no plot of kind 'pie'"),
        (lambda fit, data: fit.plot(kind="fit"), "holds no rows"),
        (lambda fit, data: fit.plot(data, "fit", colour="red"), "takes no colour="),
        (lambda fit, data: fit.plot(data, "fit", level=95), "between 0 and 1"),
        (lambda fit, data: fit.plot(data[:0]), "no rows"),
        (lambda fit, data: fit.plot(data[1:], "diagnostics"), "not the rows"),
        (lambda fit, data: fit.plot(data[1:], "partial"), "not the rows"),
        (lambda fit, data: fit.plot(data, "partial", terms="c"), "no term 'c'"),
        (lambda fit, data: fit.plot(data, "diagnostics", ax=Figure().subplots()), "4 panels"),
        (lambda fit, data: fit.plot(data, "surface", ax=Figure().subplots()), "three dimensions"),
        (lambda fit, data: suora.fit("y ~ a", data, ridge=1).plot(data, "partial"), "standard errors"),
    ],
)
def test_refusals(call, message, data):
    with pytest.raises(suora.SuoraError, match=message):
        call(suora.fit("y ~ a + b", data), data)


def test_threads_draw_the_same(data):
    fit = suora.fit("y ~ a", data)
    alone = pixels(fit.plot(data))
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(lambda _: pixels(fit.plot(data)), range(3))) == {alone}
    assert pixels(pickle.loads(pickle.dumps(fit.plot(data)))) == alone


def test_a_notebook_gets_an_image_without_pyplot_or_a_changed_setting(coffee):
    script = f"""
import sys, matplotlib, suora
settings = dict(dict.items(matplotlib.rcParams))
figure = suora.fit("backspaces ~ coffee", {coffee!r}).plot({coffee!r})
print(figure._repr_png_()[0][1:4], "matplotlib.pyplot" in sys.modules)
print(settings == dict(dict.items(matplotlib.rcParams)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["b'PNG'", "False", "True"]


@pytest.mark.parametrize("offset", [0, 1e7])
def test_the_squares_of_an_exact_fit_add_up_to_zero_on_its_own_rows_alone(offset):
    x = np.random.default_rng(0).uniform(1, 5, 60)
    fit = suora.fit(x + offset, 2 * x)
    assert fit.sse == 0
    for miss in (0, 1):
        figure = fit.plot(x + offset, kind="squares", y=2 * x + miss)
        (heading,) = {text.get_text() for text in figure.findobj(Text) if text.get_text().startswith("SSE = ")}
        assert float(heading.removeprefix("SSE = ")) == 60 * miss
