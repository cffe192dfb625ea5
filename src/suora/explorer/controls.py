"""The widgets, and the points that they choose."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import marimo as mo

from suora.data.files.reader import sheet_names
from suora.explorer import collinearity, page
from suora.explorer.degrees import MOST_DEGREES, MOST_PENALTY
from suora.explorer.line import LineLesson
from suora.explorer.points import SHAPES, Points, coffee, drawn, shape
from suora.explorer.tables import AUTOMATIC, READING, NumericColumns, uploaded
from suora.explorer.widgets import Canvas, Dial, Radios, Slider
from suora.views.text import plain
from suora.wording import counted, shorten_all

COFFEE, DRAW, FILE = "Coffee", "Draw your own", "From a file"

_MOST_UPLOADED_MB = 25  # a browser stalls while it encodes more
_ALWAYS_OFFERED = ("sheet", "day_first", "decimal")


@dataclass
class Memory:
    """What a visitor has chosen, for the widgets that are made anew when something else changes."""

    table: NumericColumns
    reading: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    rejection: str = ""  # of the last upload
    line: tuple[object, float, Slider, Slider] | None = None  # a choice of points, their origin, and the sliders

    def take(self, button: mo.ui.file) -> NumericColumns:
        """The file last uploaded, unless it is no table: then the one before it stays."""
        self.rejection = ""
        if button.value:
            new = uploaded(button.value[0].name, button.value[0].contents)
            if new.problem and not new.can_be_settled:
                stays = f" {self.table.files.files[0].name} stays loaded." if self.table.files else ""
                self.rejection = new.problem + stays
            else:
                self.table, self.reading, self.columns = new, {}, {}
        return self.table


def source_picker(given: NumericColumns | None) -> mo.ui.anywidget:
    options = [COFFEE, *SHAPES, DRAW, FILE]
    return mo.ui.anywidget(Radios(label="The points", options=options, choice=FILE if given else COFFEE))


def canvas() -> mo.ui.anywidget:
    return mo.ui.anywidget(Canvas())


def file_button() -> mo.ui.file:
    return mo.ui.file(label="Choose a file", max_size=_MOST_UPLOADED_MB * 10**6)


def reading_pickers(loaded: NumericColumns, memory: Memory) -> mo.ui.dictionary:
    """A menu or a field for each reading option."""
    offered = dict(READING) if loaded.files else {}
    if loaded.files and len(sheets := sheet_names(loaded.files.files[0])) > 1:
        offered["sheet"] = "Sheet", dict(zip(shorten_all(list(map(plain, sheets)), 60), sheets, strict=True))

    def picker(name: str, label: str, choices: dict[str, object]) -> Any:
        chosen = memory.reading.get(name)
        if not choices:
            return mo.ui.text(chosen or "", label=label)
        return mo.ui.dropdown(
            {AUTOMATIC: None, **choices},
            next((key for key, own in choices.items() if own == chosen), AUTOMATIC),
            label=label,
            allow_select_none=False,
        )

    return mo.ui.dictionary({name: picker(name, *each) for name, each in offered.items()})


def table_of(loaded: NumericColumns, choices: Mapping[str, Any], memory: Memory) -> NumericColumns:
    memory.reading = dict(choices)
    return NumericColumns.of(loaded.files, choices) if loaded.files else loaded


def column_pickers(table: NumericColumns, chosen: Mapping[str, str]) -> tuple[mo.ui.dropdown, mo.ui.dropdown]:
    """Menus for x and y, which start on the columns `chosen` before, or else on the first and the last."""
    labels = dict(zip(table.columns, shorten_all(list(map(plain, table.columns)), 60), strict=True))
    options, usual = {label: name for name, label in labels.items()}, list(labels.values()) or [""]
    x, y = (
        mo.ui.dropdown(options, labels.get(chosen.get(axis, ""), usual[place]) or None, label=axis)
        for axis, place in (("x", 0), ("y", -1))
    )
    return x, y


def source_tools(
    source: str, drawing: mo.Html, button: mo.Html, memory: Memory, reading: mo.ui.dictionary, *pickers: mo.ui.dropdown
) -> mo.Html:
    """The widgets that the chosen source needs."""
    if source == DRAW:
        hint = "Click or tap for one point, or drag for many; or use the arrow keys and Enter. A square is one unit."
        return _hinted(hint, drawing)
    if source != FILE:
        return mo.Html("")
    hint = f"CSV, text, Excel or Parquet, up to {_MOST_UPLOADED_MB} MB. For more, start with: suora explore FILE"
    rows = [_row(button, *(each for each in pickers if each.options))]
    if len(reading):
        rows.append(_row(*(reading[name] for name in _ALWAYS_OFFERED if name in reading)))
        others = _row(*(each for name, each in reading.items() if name not in _ALWAYS_OFFERED))
        rows.append(mo.accordion({"More on how the file is written": others}))
    return _hinted(hint, mo.vstack(rows))


def _row(*widgets: mo.Html) -> mo.Html:
    return mo.hstack(widgets, justify="start", gap=1, wrap=True)


def side_by_side(*widgets: mo.Html) -> mo.Html:
    """On a narrow screen, one under the other. The last takes little room."""
    return mo.Html(f'<div class="suora-row">{"".join(f"<div>{each.text}</div>" for each in widgets)}</div>')


def _hinted(hint: str, widgets: mo.Html) -> mo.Html:
    return mo.vstack([page.part("hint", page.sentence(hint)), widgets])


def chosen_points(source: str, marks: Any, table: NumericColumns, x_name: str, y_name: str, memory: Memory) -> Points:
    if source == DRAW:
        return drawn(marks)
    if source == FILE:
        memory.columns = {"x": x_name, "y": y_name} if table.columns else memory.columns
        points = table.points(x_name, y_name)
        return replace(points, notes=(memory.rejection, *points.notes)) if memory.rejection else points
    return coffee() if source == COFFEE else shape(source)


def account(points: Points) -> mo.Html:
    """What the points are, and anything that the user should know of them."""
    names = f": x is {points.x_name}, and y is {points.y_name}" if (points.x_name, points.y_name) != ("x", "y") else ""
    size = f"{counted(len(points), 'point')}{names}."
    return page.part("points", page.sentence(size) if len(points) else "", page.notices(points.notes))


def obstacle(name: str, points: Points) -> mo.Html:
    """Why the part `name` has nothing to show."""
    return page.part(f"no-{name}", page.notices([points.obstacle or ""]))


def line_sliders(lesson: LineLesson, source: str, memory: Memory) -> tuple[mo.ui.anywidget, mo.ui.anywidget]:
    """They stay where they were while the points come from the same place, as when one more is drawn."""
    points, (m, b) = lesson.points, lesson.start
    choice = source, points.x_name, points.y_name, source == FILE and (memory.table.files, memory.reading)
    if memory.line and memory.line[0] == choice:
        _, origin, slope, height = memory.line
        m, b = slope.number, float(f"{height.number + slope.number * (lesson.origin - origin):.15g}")
    slope, height = _slider("Slope m", lesson.slopes, m, True), _slider("Intercept b", lesson.intercepts, b, True)
    memory.line = choice, lesson.origin, slope, height
    return mo.ui.anywidget(slope), mo.ui.anywidget(height)


def _slider(label: str, dial: Dial, value: float, is_free: bool = False) -> Slider:
    return Slider(label=label, dial=list(astuple(dial)), number=value, is_free=is_free)


def degree_slider() -> mo.ui.anywidget:
    return mo.ui.anywidget(_slider("Degree", Dial(1, MOST_DEGREES), 1))


def penalty_slider() -> mo.ui.anywidget:
    return mo.ui.anywidget(_slider("Penalty", Dial(0, MOST_PENALTY), 0))


def collinearity_slider() -> mo.ui.anywidget:
    halves = Dial(0, 2 * collinearity.MOST_NINES, 5, -1)
    return mo.ui.anywidget(_slider("Collinearity (nines in the correlation)", halves, 0))
