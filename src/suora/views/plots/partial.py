"""Added-variable plots: what each term explains once the others have had their turn."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from suora.errors import SuoraError
from suora.inference.results import Results
from suora.numerics.double_double import Floats
from suora.numerics.linalg import row_lengths
from suora.views.plots import style
from suora.views.plots.coefficients import chosen_columns, slopes
from suora.views.plots.points import MOST_POINTS, lines, sampling_note, scatter, weights_at
from suora.views.plots.style import VERMILION, name
from suora.views.plots.ticks import figure_text
from suora.views.scene import Cloud, Scene, gather, sample_rows
from suora.views.sentences import strongest
from suora.views.text import count, p_phrase

_USUAL_PANELS, _MOST_PANELS = 12, 36


def estimated(fit: Results) -> list[int]:
    return [column for column in slopes(fit) if np.isfinite(fit.solution.unit_errors[column])]


def draw(scene: Scene, ax: Any = None, terms: Any = None) -> Figure:
    fit = scene.fit
    columns = strongest(fit, estimated(fit), _USUAL_PANELS) if terms is None else _checked(fit, terms)
    scene.observations  # noqa: B018  (the slopes are those of the fitted rows alone, so others are refused)
    cloud = gather(fit, scene.source, unexplained_maps(fit, columns))
    across = len(columns) if len(columns) <= 3 else 2 if len(columns) == 4 else 3
    axes = style.panels(ax, len(columns), across, {1: style.SIZE, 2: (4.3, 3.5), 3: (3.2, 2.8)}[across])
    response = name(fit.response, 24 if across < 3 else 16)
    for panel, column, (x, y) in zip(axes, columns, added_variables(fit, cloud, columns), strict=True):
        shown = sample_rows(len(x), MOST_POINTS if across < 3 else 2000, [x, y])
        scatter(panel, x[shown], y[shown], weights_at(cloud, shown), 1 / across**0.5)
        ends = np.array([x.min(), x.max()])
        panel.plot(ends, fit.coef[column] * ends, color=VERMILION, linewidth=1.8, zorder=4)
        term = fit.names[column]
        style.label(panel, f"{name(term, 24)} | others", f"{response} | others", name(term, 28), _slope(fit, column))
    total = len(estimated(fit))
    is_cut = terms is None and total > len(columns)
    cut = f"The {len(columns)} of {count(total)} terms with the largest |t|; terms= chooses others." if is_cut else ""
    meaning = "“| others” is what is left after the other terms." if ax is None else ""
    if note := lines(meaning, cut, sampling_note(len(shown), len(cloud))):
        style.footnote(axes[-1], note, is_own=ax is None)
    return style.figure_of(axes[0])


def _checked(fit: Results, terms: Any) -> list[int]:
    columns = [column for column in chosen_columns(fit, terms) if column in estimated(fit)]
    if not 0 < len(columns) <= _MOST_PANELS:
        raise SuoraError(
            f"terms= names {len(columns):,} slopes that have standard errors. Name from 1 to {_MOST_PANELS} of them."
        )
    return columns


def _slope(fit: Results, column: int) -> str:
    slope, p = f"slope {figure_text(fit.coef[column], fit.digits)}", fit.p_value[column]
    return slope if np.isnan(p) else f"{slope},  {p_phrase(p, fit.digits)}"


def unexplained_maps(fit: Results, columns: Sequence[int]) -> Floats:
    """Weights on the basis that give what the other terms leave of each of these columns.

    That is X (X'X)^-1 e / (e' (X'X)^-1 e), with e the column's own axis, and so needs no further fit.
    """
    solution = fit.solution
    assert solution.r_inverse is not None
    root = solution.coefficient_root()[list(columns)]
    lengths = row_lengths(root)[:, None]
    return solution.in_basis(solution.r_inverse @ (root / lengths).T) / lengths


def added_variables(fit: Results, cloud: Cloud, columns: Sequence[int]) -> list[tuple[Floats, Floats]]:
    """For a cloud gathered with `unexplained_maps`: what the other terms leave of each column, and of the response."""
    return [(x, cloud.residuals + fit.coef[column] * x) for column, x in zip(columns, cloud.combined, strict=True)]
