"""Installed fonts for the characters of users' names that Matplotlib's own font lacks."""

import os
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text


def with_fonts(figure: Figure) -> Figure:
    """Give each text of a figure the further fonts that it needs. Matplotlib's settings stay as they are."""
    for text in figure.findobj(Text):
        if not (content := text.get_text()).isascii():
            first = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
            if lacking := frozenset(
                each for each in content if each.isprintable() and not first.get_char_index(ord(each))
            ):
                text.set_fontfamily([*text.get_fontfamily(), *_families(lacking)])
    return figure


def _families(characters: frozenset[str]) -> list[str]:
    families = []
    for path in _installed():
        if covered := {each for each in characters if ord(each) in _characters(path)}:
            families.append(_registered(path))
            if not (characters := characters - covered):
                break
    return families


@cache
def _installed() -> list[str]:
    """Upright sans-serif fonts first. The system is asked, as Matplotlib's own list may predate a font."""

    def rank(path: str) -> tuple[bool, bool, str]:
        name = os.path.basename(path).lower()
        return (
            any(word in name for word in ("bold", "italic", "oblique", "light", "thin", "black")),
            "sans" not in name,
            name,
        )

    return sorted(font_manager.findSystemFonts(), key=rank)


@cache
def _characters(path: str) -> frozenset[int]:
    with suppress(OSError, RuntimeError):
        font = FT2Font(path)
        # Fonts of bitmaps cannot be scaled, and a font of last resort has a box for every character.
        if font.scalable and "resort" not in font.family_name.lower():
            return frozenset(font.get_charmap())
    return frozenset()


@cache
def _registered(path: str) -> str:
    if not any(entry.fname == path for entry in font_manager.fontManager.ttflist):
        font_manager.fontManager.addfont(path)
    return FT2Font(path).family_name
