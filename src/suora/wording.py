"""Users' names, counts and long lists of notes, as messages give them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from suora.errors import Caution

INTERCEPT = "Intercept"
_LISTED = 12
_MOST_IN_RELATION = 10


def shown(value: object) -> str:
    """A user's name or value, quoted and cut to a length that suits a message."""
    text = str(value)
    return repr(text if len(text) <= 80 else text[:77] + "...")


def listed(names: Sequence[Any], show: Callable[[Any], str] = shown) -> str:
    """The first few names, quoted."""
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(map(show, names[:_LISTED])) + more


def counted(count: int, noun: str) -> str:
    """Such as `1 row` or `2,000 rows`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def brief_notes(notes: list[str]) -> tuple[str, ...]:
    """Many files or batches may have the same thing said of each."""
    plain = [note for note in notes if not isinstance(note, Caution)]
    if len(plain) <= 8:
        return tuple(notes)
    cautions = [note for note in notes if isinstance(note, Caution)]
    return (*plain[:6], f"There are {len(plain) - 6} more such notes on the reading.", *cautions)


def relation_text(weights: Mapping[int, float], names: Sequence[str]) -> str:
    """Such as `1.5 * x1 + 0.02`."""
    parts = sorted(((names[term], weight) for term, weight in weights.items()), key=lambda part: part[0] == INTERCEPT)
    text = ""
    for name, weight in parts[:_MOST_IN_RELATION]:
        size = f"{abs(weight):.12g}"
        product = name if size == "1" else f"{size} * {name}"
        text += (" - " if weight < 0 else " + ") + (size if name == INTERCEPT else product)
    text = ("-" if text.startswith(" -") else "") + text[3:]
    return (text or "0") + (" + ..." if len(parts) > _MOST_IN_RELATION else "")
