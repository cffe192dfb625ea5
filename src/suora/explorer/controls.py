"""The widgets, and the points that they choose."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import marimo as mo
from drawdata import ScatterWidget

from suora.explorer import collinearity, page
from suora.explorer.degrees import MOST_DEGREES
from suora.explorer.line import Dial, LineLesson
from suora.explorer.points import SHAPES, NumericColumns, Points, coffee, drawn, shape, uploaded
from suora.views.text import plain
from suora.wording import counted, shorten

COFFEE, DRAW, FILE = "Coffee", "Draw your own", "From a file"

_MOST_UPLOADED_MB = 25  # a browser stalls while it encodes more
_PLAIN_STEPS = (1e-6, 1e4)  # the browser's slider rounds finer steps away, and its field has no room for coarser ones


def source_picker(given: NumericColumns | None) -> mo.ui.radio:
    return mo.ui.radio([COFFEE, *SHAPES, DRAW, FILE], value=FILE if given else COFFEE, inline=True)


def canvas() -> mo.ui.anywidget:
    return mo.ui.anywidget(ScatterWidget(n_classes=1, brushsize=20, width=1000, height=400))


def file_button() -> mo.ui.file:
    return mo.ui.file(label="Choose a file", max_size=_MOST_UPLOADED_MB * 10**6)


def table_of(button: mo.ui.file, given: NumericColumns | None) -> NumericColumns:
    """The file last uploaded, else the one that the explorer was started on."""
    if button.value:
        return uploaded(button.value[0].name, button.value[0].contents)
    return given or NumericColumns()


def column_pickers(table: NumericColumns) -> tuple[mo.ui.dropdown, mo.ui.dropdown]:
    """Menus for x and y, which start on the first column and the last."""
    labels = [shorten(plain(name), 60) for name in table.columns]
    if len(set(labels)) < len(labels):
        labels = [f"{place}. {label}" for place, label in enumerate(labels, 1)]
    options = dict(zip(labels, table.columns, strict=True))
    x, y = (labels[0], labels[-1]) if labels else (None, None)
    return mo.ui.dropdown(options, x, label="x"), mo.ui.dropdown(options, y, label="y")


def source_tools(source: str, drawing: mo.Html, button: mo.Html, table: NumericColumns, *pickers: mo.Html) -> mo.Html:
    """The widgets that the chosen source needs."""
    if source == DRAW:
        hint = "Click for one point, or drag for many. The small slider scatters them, and a grid square is one unit."
        return _hinted(hint, drawing)
    if source == FILE:
        hint = f"CSV, text, Excel or Parquet, up to {_MOST_UPLOADED_MB} MB. For more, start with: suora explore FILE"
        return _hinted(
            hint, mo.hstack([button, *(pickers if table.columns else ())], justify="start", gap=2, wrap=True)
        )
    return mo.Html("")


def _hinted(hint: str, widgets: mo.Html) -> mo.Html:
    return mo.vstack([page.part("hint", page.sentence(hint)), widgets])


def chosen_points(source: str, drawing: Mapping[str, Any], table: NumericColumns, x_name: str, y_name: str) -> Points:
    if source == DRAW:
        return drawn(drawing["data"])
    if source == FILE:
        return table.points(x_name, y_name)
    return coffee() if source == COFFEE else shape(source)


def account(points: Points) -> mo.Html:
    """What the points are, and anything that the user should know of them."""
    names = f": x is {points.x_name}, and y is {points.y_name}" if (points.x_name, points.y_name) != ("x", "y") else ""
    size = f"{counted(len(points), 'point')}{names}."
    return page.part("points", page.sentence(size) if len(points) else "", page.notices(points.notes))


def obstacle(name: str, points: Points) -> mo.Html:
    """Why the part `name` has nothing to show."""
    return page.part(f"no-{name}", page.notices([points.obstacle or ""]))


def line_sliders(lesson: LineLesson) -> Sequence[mo.ui.slider]:
    m, b = lesson.start
    return _slider(lesson.slopes, m, "Slope m"), _slider(lesson.intercepts, b, "Intercept b")


def _slider(dial: Dial, value: float, label: str) -> mo.ui.slider:
    if _PLAIN_STEPS[0] <= dial.step <= _PLAIN_STEPS[1]:
        return mo.ui.slider(*dial.limits, dial.step, value, label=label, include_input=True, full_width=True)
    # The browser sends back only a position, so marimo's warning of numbers too long for JavaScript does not apply.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return mo.ui.slider(steps=list(dial.values), value=value, label=label, full_width=True)


def degree_slider() -> mo.ui.slider:
    return mo.ui.slider(1, MOST_DEGREES, 1, 1, label="Degree", include_input=True, full_width=True)


def collinearity_slider() -> mo.ui.slider:
    label = "Collinearity (nines in the correlation)"
    return mo.ui.slider(
        0, collinearity.MOST_NINES, collinearity.STEP, 0, label=label, include_input=True, full_width=True
    )
