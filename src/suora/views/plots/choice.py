"""The error of each candidate model beside the paths of the coefficients."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from suora.views.choice import Choice
from suora.views.plots import style
from suora.views.plots.fonts import with_fonts
from suora.views.plots.points import DASHES
from suora.views.plots.style import BLUE, INK, MUTED, PALETTE, write_out
from suora.views.text import count

_MOST_PATHS = 200


def draw_choice(choice: Choice, ax: Any = None) -> Figure:
    errors, paths = style.panels(ax, 2, 2, (4.8, 4.2))
    columns, is_penalty = choice.columns, "penalty" in choice.columns
    x = np.asarray(columns["penalty" if is_penalty else "n_terms"], dtype=np.float64)
    y, entries = columns["cv_mse" if choice.criterion == "cv" else choice.criterion], []
    name = "Cross-validated MSE" if choice.criterion == "cv" else choice.criterion.upper()
    marker = "o" if len(x) <= 30 else ""
    errors.plot(x, y, color=BLUE, linewidth=1.8, marker=marker, markersize=4)
    if choice.criterion == "cv":
        margin = columns["cv_std_error"]
        entries.append(
            (errors.fill_between(x, y - margin, y + margin, color=BLUE, alpha=0.16, linewidth=0), "One standard error")
        )
    slopes = choice.path * choice.spreads[:, None]
    order = np.lexsort((-np.abs(slopes).max(axis=1), -np.abs(slopes[:, choice.chosen])))[:_MOST_PATHS]
    named, others = order[: len(PALETTE)], order[len(PALETTE) :]
    if len(others):
        paths.plot(x, slopes[others].T, color=MUTED, linewidth=0.6, alpha=0.5)
    keys = [
        paths.plot(x, slopes[row], color=colour, linewidth=1.6, marker=marker, markersize=3)[0]
        for row, colour in zip(named, PALETTE, strict=False)
    ]
    for panel in errors, paths:
        line = panel.axvline(x[choice.chosen], color=INK, linestyle=DASHES, linewidth=0.9)
        if not is_penalty:
            write_out(panel.xaxis, whole=True)
            continue
        if x.min() > 0:
            panel.set_xscale("log")
        panel.invert_xaxis()
    axis = "Penalty, falling" if is_penalty else "Number of terms"
    cut = f"The {_MOST_PATHS} largest of {count(len(slopes))}." * (len(slopes) > _MOST_PATHS)
    style.label(errors, axis, name, choice.title, "Lower is better.")
    style.label(paths, axis, "Slope per standard deviation", "Coefficients", cut or "The largest are named.")
    style.legend(errors, [*entries, (line, "Chosen")])
    style.legend(paths, list(zip(keys, style.names((choice.names[row] for row in named), 18), strict=True)))
    return with_fonts(style.figure_of(errors))
