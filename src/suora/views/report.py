"""The report: one HTML file that needs nothing else."""

import os
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.resources import files
from io import BytesIO
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from suora.data.files.description import as_files, names_files
from suora.data.opening import input_paths
from suora.errors import SuoraError
from suora.formula.tree import Name, splines_of
from suora.inference.checks import check
from suora.inference.hypotheses import anova_columns, anova_notes
from suora.inference.results import Results
from suora.numerics.solution import Method
from suora.output import whole_file
from suora.views import findings, summary
from suora.views.plots import kinds
from suora.views.plots.terms import is_lopsided
from suora.views.scene import ROLES, Scene
from suora.views.sentences import in_short
from suora.views.text import plain
from suora.wording import counted, either, shorten

# Together these hold the file under 2 MB: six pictures, a third larger as text, and bounded words.
_PICTURE_BYTES = 200_000
_SENTENCE, _MOST_NOTES = 800, 20
_MOST_ANOVA_TERMS = 40
_DPI = 170
_CSS_DPI = 90


@dataclass(frozen=True)
class Picture:
    png: str  # in base 64
    width: int
    height: int


def write_report(fit: Results, *data_and_path: Any, title: str | None = None, **keywords: Any) -> None:
    """`Fit.report`."""
    data, y, path = _arguments(fit, data_and_path, keywords)
    scene = Scene(fit, data, y, **keywords)
    if os.path.exists(path) and any(
        os.path.exists(each) and os.path.samefile(each, path) for each in input_paths(data)
    ):
        raise SuoraError(f"Will not overwrite {path!r}: it is the data. Choose another name for the report.")
    page = _page(scene, title)
    with whole_file(path) as handle:
        handle.write(page.encode())


def _arguments(fit: Results, given: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Any, str]:
    """The data, y and the path, which are taken out of `keywords`."""
    call = 'report(data, "report.html")' if fit.formula else 'report(X, y, "report.html")'
    if "X" in keywords and "data" not in keywords:
        keywords["data"] = keywords.pop("X")
    names = ("data", "path") if fit.formula else ("data", "y", "path")
    found = dict(zip(names, given, strict=False))
    found |= {name: keywords.pop(name) for name in names[len(given) :] if name in keywords}
    if unknown := sorted(set(keywords) - set(ROLES)):
        raise SuoraError(f"report takes no {unknown[0]}= here. Call {call}.")
    if len(found) < len(names) or len(given) > len(names) or not isinstance(found["path"], str | os.PathLike):
        raise SuoraError(f"A report needs the rows that were fitted, and a file to write. Call {call}.")
    return found["data"], found.get("y"), os.path.expanduser(found["path"])


def _page(scene: Scene, title: str | None) -> str:
    fit = scene.fit
    tidy = partial(_without_folders, scene.data)
    checks = [
        replace(finding, message=shorten(tidy(finding.message), _SENTENCE))
        for finding in check(fit.design, fit.solution, scene.source)
    ]
    anova = _anova(fit)
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["plain"] = plain
    template = environment.from_string(files("suora.views").joinpath("report.html").read_text(encoding="utf-8"))
    return template.render(
        data_name=_data_name(scene.data),
        title=shorten(f"Regression of {fit.response}" if title is None else str(title), 120),
        formula=shorten(fit.formula or "", 400),
        equation=summary.equation(fit),
        in_short=[*in_short(fit), findings.headline(checks)],
        notes=[shorten(tidy(note), _SENTENCE) for note in fit.notes[:_MOST_NOTES]],
        more_notes=max(len(fit.notes) - _MOST_NOTES, 0),
        working=summary.working_grid(fit) if fit.working else None,
        terms=summary.terms_grid(fit),
        legend=list(summary.legend(fit)),
        quality=summary.quality_grid(fit),
        further=list(summary.further_grids(fit)),
        anova=anova and summary.anova_grid(fit, anova),
        anova_notes=list(anova_notes(fit.solution, anova)) if anova else [],
        has_intervals=fit.has_std_errors,
        is_rescaled=is_lopsided(fit),
        all_notes=either("fit.notes", "--json"),
        checks=findings.warnings_first(checks),
        checks_table=findings.findings_grid(checks),
        pictures={kind: _picture(figure) for kind, figure in _figures(scene)},
    )


def _data_name(data: Any) -> str:
    names = [os.path.basename(file.name) for file in as_files(data).files] if names_files(data) else []
    return (
        shorten(names[0], 120) + (f" and {counted(len(names) - 1, 'more file')}" if names[1:] else "") if names else ""
    )


def _without_folders(data: Any, text: str) -> str:
    """A report is passed on, and where its files lie is no business of the reader's."""
    names = [file.name for file in as_files(data).files] if names_files(data) else []
    for name in names:
        text = text.replace(name, os.path.basename(name))
    return text


def _anova(fit: Results) -> dict[str, Any] | None:
    """Only where a term has several columns: otherwise its tests are those of the coefficients."""
    sizes = [len(places) for places in fit.design.terms.values()]
    if not (
        fit.solution.method is not Method.CONSTRAINED
        and fit.has_std_errors
        and max(sizes, default=0) > 1
        and len(sizes) <= _MOST_ANOVA_TERMS
    ):
        return None
    return anova_columns(fit.design, fit.solution)


def _figures(scene: Scene) -> Iterator[tuple[str, Figure]]:
    suitable = kinds.suitable(scene)
    with suppress(SuoraError):  # the grid is too large, or a term is undefined at the others' means
        yield from _leading_figure(scene, suitable)
    yield "fit", kinds.draw(scene, kinds.usual_kind(scene, {}))
    if "diagnostics" in suitable:
        yield "diagnostics", kinds.draw(scene, "diagnostics")
    if len(scene.fit.names) - scene.fit.design.has_intercept < 2:
        return
    yield "coefficients", kinds.draw(scene, "coefficients", standardised=is_lopsided(scene.fit))
    if len(scene.fit.design.terms) > 1:
        yield from ((kind, kinds.draw(scene, kind)) for kind in ("correlation", "partial") if kind in suitable)


def _leading_figure(scene: Scene, suitable: list[str]) -> Iterator[tuple[str, Figure]]:
    """Where the coefficients cannot be read one at a time, or not in the response's units."""
    if (formula := scene.fit.design.formula) is None or "effects" not in suitable:
        return
    is_transformed = False
    with suppress(SuoraError):
        is_transformed = not isinstance(formula.response, Name) and bool(scene.fit.design.original_scale())
    if is_transformed or splines_of(formula) or any(len(term) > 1 for term in formula.terms):
        kind = "means" if not scene.numbers and len(scene.factors) <= 2 and "means" in suitable else "effects"
        yield "effects", kinds.draw(scene, kind, original_scale=is_transformed)


def _picture(figure: Figure) -> Picture:
    """A PNG, with fewer colours and then fewer pixels if it would take more than its share of the file."""
    figure.set_dpi(_DPI)
    canvas: Any = figure.canvas
    canvas.draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    png, coarse = _png(image), image
    while len(png) > _PICTURE_BYTES:
        png = _png(coarse.quantize(256, Image.Quantize.MEDIANCUT))
        coarse = image.resize((coarse.width * 4 // 5, coarse.height * 4 // 5), Image.Resampling.BOX)
    return Picture(b64encode(png).decode(), *(round(_CSS_DPI * side) for side in figure.get_size_inches()))


def _png(image: Image.Image) -> bytes:
    png = BytesIO()
    image.save(png, "png")
    return png.getvalue()
