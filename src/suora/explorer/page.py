"""The pieces of a page. All text is escaped here, and none of it passes through Markdown."""

from base64 import b64encode
from collections.abc import Iterable, Mapping
from io import BytesIO
from pathlib import Path

from marimo import Html
from PIL import Image

from suora.views.text import Grid, html_text


def stylesheet() -> Html:
    return Html(f"<style>{Path(__file__).with_name('explorer.css').read_text(encoding='utf-8')}</style>")


def part(name: str, *pieces: str) -> Html:
    """Pieces as one output, whose id is `name`."""
    return Html(f'<div class="suora" id="{name}">{"".join(pieces)}</div>')


def sentence(text: str) -> str:
    return f"<p>{html_text(text)}</p>"


def notices(texts: Iterable[str]) -> str:
    """Sentences that should not be missed."""
    return "".join(f'<p class="notice" role="status">{html_text(text)}</p>' for text in texts)


def figures(values: Mapping[str, str]) -> str:
    """A row of headline values, each under its name."""
    cards = (f"<div><dt>{html_text(name)}</dt><dd>{html_text(value)}</dd></div>" for name, value in values.items())
    return f"<dl>{''.join(cards)}</dl>"


def picture(pngs: tuple[bytes, bytes], description: str) -> str:
    """From the picture for a wide screen, and that for a narrow one."""

    def described(attribute: str, png: bytes) -> str:
        # A stated size holds the page still while a new frame is decoded.
        width, height = Image.open(BytesIO(png)).size
        return f'width="{width}" height="{height}" {attribute}="data:image/png;base64,{b64encode(png).decode()}"'

    narrow = f'<source media="(max-width: 640px)" {described("srcset", pngs[1])}>'
    return f'<picture>{narrow}<img alt="{html_text(description)}" {described("src", pngs[0])}></picture>'


def table(grid: Grid, marked: int | None = None) -> str:
    """A table that scrolls sideways if it must, with the row at index `marked` picked out."""
    head, tbody, body = grid.html().partition("<tbody>")
    rows = body.split("<tr>")[1:]
    body = "".join(('<tr class="marked">' if index == marked else "<tr>") + row for index, row in enumerate(rows))
    return f'<div class="sideways">{head}{tbody}{body}</div>'
