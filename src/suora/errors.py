"""The error and the warning that suora raises."""

import os
import sys
import warnings
from collections.abc import Iterable
from types import FrameType

_PACKAGE = os.path.dirname(__file__) + os.sep


class SuoraError(ValueError):
    """Bad input. The message says what is wrong, where, and what to do next."""


class UnknownName(SuoraError, KeyError):
    """A `KeyError` too, as `fit[name]` and any other look-up should raise."""

    __str__ = SuoraError.__str__


class UnknownColumn(SuoraError):
    """The data lacks a column that was asked for."""


class UnknownAttribute(SuoraError, AttributeError):
    """An `AttributeError` too, so that `hasattr` works."""


class UnknownKeyword(SuoraError, TypeError):
    """A `TypeError` too, as Python's own would be."""


class SuoraWarning(UserWarning):
    """A fit succeeded, but something in its notes should not be missed."""


class Caution(str):
    """A note that is also raised as a `SuoraWarning`."""

    __slots__ = ()


def warn(message: str) -> None:
    """Raise a `SuoraWarning` that points at the caller's own line."""
    level, frame = 1, sys._getframe()
    while frame.f_back and (frame.f_code.co_filename.startswith(_PACKAGE) or _is_errstate(frame)):
        level, frame = level + 1, frame.f_back
    warnings.warn(str(message), SuoraWarning, stacklevel=level)


def _is_errstate(frame: FrameType) -> bool:
    """NumPy's decorator stands between some of suora's functions."""
    return frame.f_code.co_qualname.startswith("errstate.")


def announce(notes: Iterable[str]) -> None:
    """Warn of each note that is a caution."""
    for note in notes:
        if isinstance(note, Caution):
            warn(note)


def missing_extra(feature: str, extra: str) -> str:
    """The message for a feature whose optional packages are not installed."""
    return f"{feature} needs the {extra} extra. In your clone of suora, run: pip install '.[{extra}]'"
