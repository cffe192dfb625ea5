"""The groups that `by=` makes of the rows."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from numbers import Number
from typing import Any

import numpy as np

from suora.data.batch import Batch, Labels, Numbers, find, label_text
from suora.data.columns import to_labels
from suora.errors import SuoraError
from suora.numerics.double_double import Indices


def by_columns(by: Any) -> tuple[str, ...]:
    columns = (by,) if isinstance(by, str) else by
    if not (isinstance(columns, list | tuple) and columns and all(isinstance(name, str) for name in columns)):
        given = f"a {type(by).__name__}" if hasattr(by, "shape") else repr(by)
        raise SuoraError(f'by= takes the name of a column or a list of names, not {given:.80}. Try by="country".')
    return tuple(dict.fromkeys(columns))


class Grouping:
    """Numbers the groups as batches bring them. A key is a value, or a tuple of values for several columns."""

    def __init__(self, columns: tuple[str, ...]) -> None:
        self.columns = columns  # as the source spells them, once a batch has been seen
        self._numbers: dict[Any, int] = {}
        self._declared: list[Sequence[Hashable]] = [() for _ in columns]
        self._numeric = [True for _ in columns]

    def __len__(self) -> int:
        return len(self._numbers)

    def codes(self, batch: Batch) -> Indices:
        """The number of each row's group, or -1 where a part of its key is missing."""
        names = list(batch.labels)
        self.columns = tuple(names[find(name, names)] for name in self.columns)
        parts = [batch.labels[name] for name in self.columns]
        for place, part in enumerate(parts):
            self._numeric[place] &= part.numeric or not part.levels
            if part.declared and len(part.levels) > len(self._declared[place]):
                self._declared[place] = part.levels
        joint = parts[0] if len(parts) == 1 else _crossed(parts)
        is_present = np.zeros(len(joint.levels) + 1, dtype=bool)
        is_present[joint.codes] = True
        present, known, levels = np.flatnonzero(is_present[:-1]), self._numbers, joint.levels
        numbers = np.full(len(is_present), -1)
        numbers[present] = [known.setdefault(levels[code], len(known)) for code in present.tolist()]
        return numbers.take(joint.codes)

    def in_order(self) -> tuple[Indices, list[list[Any]]]:
        """The groups' numbers in the order of their keys, and each column of the keys in that order."""
        parts = [list(self._numbers)] if len(self.columns) == 1 else list(map(list, zip(*self._numbers, strict=True)))
        parts = [_as_numbers(part) if numeric else part for part, numeric in zip(parts, self._numeric, strict=True)]
        order = list(range(len(self)))
        for values, declared in reversed(list(zip(parts, self._declared, strict=True))):
            places = {level: place for place, level in enumerate(declared)}
            ranks = [places[value] for value in values] if places and places.keys() >= set(values) else values
            try:
                order = sorted(order, key=ranks.__getitem__)
            except TypeError:
                order = sorted(order, key=list(map(str, values)).__getitem__)
        return np.array(order, dtype=np.intp), [list(map(values.__getitem__, order)) for values in parts]


def _crossed(parts: Sequence[Labels]) -> Labels:
    """The combinations that occur, as tuples."""
    codes, keys = parts[0].codes, list(zip(parts[0].levels))
    for part in parts[1:]:
        size = len(part.levels)
        pairs = to_labels(Numbers(codes.astype(np.int64) * size + part.codes, (codes < 0) | (part.codes < 0)))
        numbers: Any = pairs.levels
        codes, keys = pairs.codes, [(*keys[number // size], part.levels[number % size]) for number in numbers]
    return Labels(codes, keys)


def _as_numbers(texts: list[Any]) -> list[Any]:
    """A file's numbers, unless that would merge two of them, such as 7 and 007."""
    for kind in (int, float):
        with suppress(ValueError):
            numbers = list(map(kind, texts))
            return numbers if len(set(numbers)) == len(set(texts)) else texts
    return texts


def as_read(key: Any) -> Any:
    """A key as the sources deliver it: times in UTC without their zone, and what has no type of theirs as text."""
    if isinstance(key, tuple):
        return tuple(map(as_read, key))
    if isinstance(key, datetime) and key.tzinfo:
        return key.astimezone(UTC).replace(tzinfo=None)
    return key if isinstance(key, Number) and not isinstance(key, bool) else label_text(key)


def sorted_by_group(codes: Indices, n_groups: int) -> tuple[Indices, Indices]:
    """The rows that have a group, by group and then in their own order; and where each group starts, then the end."""
    bits = len(codes).bit_length()
    # NumPy's plain sort is several times faster than its stable argsort.
    kind: Any = np.int32 if n_groups << bits < 2**31 else np.int64
    tagged: Any = codes.astype(kind)
    tagged <<= bits
    tagged |= np.arange(len(codes), dtype=kind)
    if (codes[1:] < codes[:-1]).any():
        tagged.sort()
    edges = tagged.searchsorted(np.arange(n_groups + 1, dtype=kind) << bits)
    tagged &= (1 << bits) - 1
    return tagged[edges[0] :].astype(np.intp, copy=False), edges - edges[0]
