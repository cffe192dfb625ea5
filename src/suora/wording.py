"""Users' names, counts, keywords and long lists of notes, as messages give them."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from typing import Any

from suora.errors import Caution

INTERCEPT = "Intercept"
ELLIPSIS = "..."
_LONGEST, _LONGEST_COMPARED = 80, 200
_SHORT_WORD = 3
_OPPOSITES = {"day_first": "month-first", "year_first": "year-last", "header": "no-header"}
Spelling = Callable[[str, object], str]  # of a keyword and its value
_spelling: ContextVar[Spelling | None] = ContextVar("spelling", default=None)
_LISTED = 12
_MOST_IN_RELATION = 10


def shown(value: object) -> str:
    """A user's name or value, quoted and cut to a length that suits a message."""
    return repr(shorten(str(value), _LONGEST))


def listed(names: Sequence[Any], show: Callable[[Any], str] | None = None) -> str:
    """The first few names, quoted."""
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    first = names[:_LISTED]
    return ", ".join(map(show, first) if show else map(repr, shorten_all(list(map(str, first)), _LONGEST))) + more


def shorten(text: str, limit: int) -> str:
    """At most `limit` characters. The middle goes, since names of terms tend to differ at their ends."""
    if len(text) <= limit:
        return text
    head = (limit - len(ELLIPSIS)) // 2
    return text[:head] + ELLIPSIS + text[head + len(ELLIPSIS) - limit :]


def shorten_all(names: Sequence[str], limit: int) -> list[str]:
    """Names that stay distinct. Those that would become alike keep the words in which they differ."""
    short = {name: shorten(name, limit) for name in names}
    alike = defaultdict(list)
    for name, text in short.items():
        alike[text].append(name)
    for group in alike.values():
        if len(group) > 1:
            short |= {name: _around_difference(name, group, limit) for name in group}
    uses = Counter(short.values())
    numbers = {name: number for number, name in enumerate(short, 1)}
    return [short[name] if uses[short[name]] == 1 else f"{short[name]} ({numbers[name]})" for name in names]


def _around_difference(name: str, group: Sequence[str], limit: int) -> str:
    edge = limit // 6
    shared = next((at for at, each in enumerate(zip(*group, strict=False)) if len(set(each)) > 1), min(map(len, group)))
    start = max(name.rfind(" ", max(shared - edge, 0), shared) + 1, shared - edge, edge)
    middle = name[start : start + limit - 2 * (edge + len(ELLIPSIS))]
    rest = name[start + len(middle) :]
    return name[:edge] + ELLIPSIS + middle + (rest if len(rest) <= edge + len(ELLIPSIS) else ELLIPSIS + rest[-edge:])


def near_miss(name: str, choices: Iterable[str]) -> str | None:
    """The choice that a name may be a slip for. One other letter makes another word of a short name."""
    by_start = {choice[:_LONGEST_COMPARED]: choice for choice in choices}
    for close in get_close_matches(name[:_LONGEST_COMPARED], by_start):
        differences = sum(mine != theirs for mine, theirs in zip(name, close, strict=False))
        is_short = len(re.split(r"\W", name)[0]) <= _SHORT_WORD
        if not (is_short and len(close) == len(name) and differences == 1):
            return by_start[close]
    return None


def keyword(name: str, value: object = None) -> str:
    """A keyword, with any value, as the user of this front end would type it."""
    if spell := _spelling.get():
        return spell(name, value)
    return f"{name}=" + ("" if value is None else f'"{value}"' if isinstance(value, str) else repr(value))


def either(in_python: str, elsewhere: str) -> str:
    """Advice that differs between Python and the command line by more than the spelling of a keyword."""
    return elsewhere if _spelling.get() else in_python


def as_option(name: str, value: object = None) -> str:
    """A keyword on the command line."""
    option = "--" + (_OPPOSITES[name] if value is False else name.replace("_", "-"))
    if value is None or isinstance(value, bool):
        return option
    return f"{option} {shlex.quote(','.join(map(str, value)) if isinstance(value, list) else str(value))}"


def current_spelling() -> Spelling | None:
    return _spelling.get()


@contextmanager
def spelt(spelling: Spelling | None) -> Iterator[None]:
    """Within this block, messages spell keywords in a front end's own way."""
    token = _spelling.set(spelling)
    try:
        yield
    finally:
        _spelling.reset(token)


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
