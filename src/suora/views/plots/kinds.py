"""The kinds of plot: which suit a model, and what each takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from suora.errors import SuoraError
from suora.inference.results import Results
from suora.views.plots.diagnostics import draw_diagnostics
from suora.views.plots.effects import draw_effects, draw_means, drawable
from suora.views.plots.fonts import with_fonts
from suora.views.plots.lines import draw_fit, draw_squares
from suora.views.plots.points import Subject
from suora.views.plots.surface import draw_surface
from suora.views.plots.terms import draw_added_variables, draw_coefficients, draw_correlation, estimated, slopes
from suora.views.scene import ROLES, Scene, surface_grid
from suora.wording import either, listed

KINDS_OF_ROWS = ("fit", "squares", "surface")


@dataclass(frozen=True)
class Kind:
    draw: Callable[..., Figure]
    suits: Callable[[Scene], bool] = lambda scene: True
    needs: str = ""
    keywords: tuple[str, ...] = ()  # besides `ax`
    needs_rows: bool = True
    lacks: str = ", and no fixed effects"


def _has_numbers(scene: Scene, count: int) -> bool:
    return len(scene.numbers) == count and not scene.factors and not scene.fit.design.effect_sizes


def _has_residuals(scene: Scene) -> bool:
    return scene.fit.solution.has_hat_matrix and scene.fit.design.has_leverages and scene.fit.sigma > 0


def _has_correlations(scene: Scene) -> bool:
    fit = scene.fit
    return fit.solution.is_ordinary and len(slopes(fit)) > 1


KINDS = {
    "fit": Kind(draw_fit, keywords=("level", "interval")),
    "squares": Kind(
        draw_squares,
        lambda scene: _has_numbers(scene, 1),
        "one numeric predictor and no factor",
    ),
    "surface": Kind(draw_surface, lambda scene: _has_numbers(scene, 2), "two numeric predictors and no factor"),
    "diagnostics": Kind(
        draw_diagnostics,
        _has_residuals,
        "standard errors and residuals that are not all zero",
        lacks=", without instruments or fixed effects that cross",
    ),
    "correlation": Kind(
        draw_correlation,
        _has_correlations,
        "two or more terms and standard errors",
        needs_rows=False,
        lacks=", and no instruments or constraints",
    ),
    "coefficients": Kind(draw_coefficients, keywords=("level", "terms", "standardised"), needs_rows=False),
    "partial": Kind(
        draw_added_variables,
        lambda scene: scene.fit.solution.is_ordinary and bool(estimated(scene.fit)),
        "a predictor and standard errors",
        ("terms",),
        lacks=", and no instruments or constraints",
    ),
    "means": Kind(
        draw_means,
        lambda scene: any(name in scene.factors for name in drawable(scene.fit)),
        "a factor of up to 40 levels, and standard errors",
        ("column", "by", "at", "level", "original_scale"),
    ),
    "effects": Kind(
        draw_effects,
        lambda scene: bool(drawable(scene.fit)),
        "a formula, a predictor and standard errors",
        ("terms", "level", "original_scale"),
    ),
}


def suitable(scene: Scene) -> list[str]:
    return [name for name, kind in KINDS.items() if kind.suits(scene)]


def plot_fit(fit: Results, data: Any = None, y: Any = None, kind: str | None = None, **keywords: Any) -> Figure:
    """`Fit.plot`. The kind may stand in place of `y`, or of `data` if it needs no rows."""
    if kind is None and isinstance(y, str):
        y, kind = None, y
    elif kind is None and isinstance(data, str) and data in KINDS:
        data, kind = None, data
    scene = Scene(fit, data, y, **{role: keywords.pop(role, None) for role in ROLES})
    name = usual_kind(scene, keywords) if kind is None else checked_kind(kind, suitable(scene))
    chosen = KINDS[name]
    if unknown := sorted(set(keywords) - {"ax", *chosen.keywords}):
        raise SuoraError(f"The {name} plot takes no {unknown[0]}=. It takes {listed(('ax', *chosen.keywords))}.")
    if chosen.needs_rows and data is None:
        rows = "data" if fit.formula else "X, y"
        raise SuoraError(f'A fit holds no rows, and this plot shows them. Call plot({rows}, kind="{name}").')
    return draw(scene, name, **keywords)


def draw(scene: Scene, kind: str, **keywords: Any) -> Figure:
    with np.errstate(all="ignore"):
        subject = (
            Subject.of_fit(scene, kind == "squares" or keywords.get("interval") == "prediction")
            if kind in KINDS_OF_ROWS
            else scene
        )
        return with_fonts(KINDS[kind].draw(subject, **keywords))


def usual_kind(scene: Scene, keywords: Mapping[str, Any]) -> str:
    if scene.data is None:
        return "coefficients"
    has_depth = (not isinstance(ax := keywords.get("ax"), Axes) or ax.name == "3d") and keywords.keys().isdisjoint(
        ("level", "interval")
    )
    is_surface = (
        has_depth and KINDS["surface"].suits(scene) and np.isfinite(surface_grid(scene.fit, scene.cloud)[-1]).all()
    )
    return "surface" if is_surface else "fit"


def checked_kind(kind: object, choices: list[str]) -> str:
    if isinstance(kind, str) and kind in choices:
        return kind
    problem = f"There is no plot of kind {kind!r}"
    if isinstance(kind, str) and kind in KINDS:
        problem = f"The {kind} plot needs a fit with {KINDS[kind].needs}{KINDS[kind].lacks}"
    raise SuoraError(f"{problem}. For this model, use {either('kind=', '--plot-kind with')} one of {listed(choices)}.")
