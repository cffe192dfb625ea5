"""Which files hold the data, and how the user says that they are written."""

import atexit
import glob
import io
import os
import re
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from suora.errors import SuoraError
from suora.wording import shown

SPACES = " "  # the separator that stands for any run of spaces and tabs
_SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": SPACES, "whitespace": SPACES, "\\s+": SPACES}


@dataclass(frozen=True)
class ReadOptions:
    """The reading options of `read`. None leaves the matter to the file."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    missing: tuple[str, ...] | None = None
    day_first: bool | None = None


@dataclass(frozen=True)
class File:
    """Where a file is, and what messages call it."""

    path: str
    name: str

    def line(self, number: int) -> str:
        return f"line {number} of {self.name}"


@dataclass(frozen=True)
class Files:
    """Data that stays on disk until a fit asks for its columns. `read` makes one."""

    files: tuple[File, ...]
    options: ReadOptions


def option(name: str, value: object) -> str:
    """One reading option, as Python and the command line spell it."""
    flag = {"day_first": "--day-first" if value else "--month-first"}.get(name, f"--{name} {value!r}")
    return f"suora.read(path, {name}={value!r}) or {flag}"


def read(
    path: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | IO[Any],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    missing: str | float | Iterable[str | float] | None = None,
    day_first: bool | None = None,
) -> Files:
    """Name the files to fit, with a reading spelt out for the rare file that is ambiguous.

    Args:
        path: A path, a glob, a list of them, an open file, or "-" for standard input.
        sep: The character between fields. A space stands for any run of spaces and tabs.
        decimal: "." or ",". The other is then a thousands mark.
        encoding: Needed for anything but UTF-8, UTF-16 and Windows-1252.
        sheet: A workbook's sheet, by name or by position from 0.
        missing: Further marks of a missing value, such as -999. In text columns, the only such marks.
        day_first: Whether 01/02/2024 is in February.
    """
    sep = _SEPARATOR_NAMES.get(sep, sep) if isinstance(sep, str) else sep
    if sep is not None and not (isinstance(sep, str) and re.fullmatch(r"[\x01-\x09\x1c-\x21\x23-\x2f:-@\[-`{-~]", sep)):
        raise SuoraError(f"The separator {shown(sep)} cannot be used. Give one punctuation mark, a tab or a space.")
    if decimal not in (None, ".", ","):
        raise SuoraError(f"The decimal mark {shown(decimal)} cannot be used. Give '.' or ','.")
    if not isinstance(sheet, str | int | None) or day_first not in (None, True, False):
        raise SuoraError("Give sheet as a name or a position, and day_first as True or False.")
    if encoding is not None:
        _require_encoding(encoding)
    if missing is not None:
        missing = [missing] if isinstance(missing, str) or not isinstance(missing, Iterable) else missing
    marks = None if missing is None else tuple(str(mark).strip() for mark in missing)
    return Files(_files(path), ReadOptions(sep, decimal, encoding, sheet, marks, day_first))


def _require_encoding(encoding: str) -> None:
    try:
        "x".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise SuoraError(f"The encoding {shown(encoding)} is unknown. Give a name such as 'cp1251'.") from None


def names_files(data: object) -> bool:
    """Whether `data` stands for files."""
    if isinstance(data, list | tuple):
        return bool(data) and all(isinstance(item, str | os.PathLike) for item in data)
    return isinstance(data, Files | str | os.PathLike | io.IOBase)


def as_files(data: Any) -> Files:
    """Anything for which `names_files` holds, as a description."""
    return data if isinstance(data, Files) else read(data)


def parts(data: Any) -> list[Files]:
    """One picklable `data` for each file."""
    whole = as_files(data)
    return [replace(whole, files=(file,)) for file in whole.files]


def _files(path: Any) -> tuple[File, ...]:
    if isinstance(path, io.IOBase):
        return (_spooled_once(path, "the open file"),)
    if isinstance(path, list | tuple) and path:
        return tuple(file for item in path for file in _files(item))
    if not isinstance(path, str | os.PathLike):
        raise SuoraError(f"A path is needed, not this {type(path).__name__}. Pass a table straight to suora.fit.")
    text = os.fsdecode(path)
    if text in ("-", "/dev/stdin"):
        if sys.stdin is None or sys.stdin.isatty():
            raise SuoraError("Standard input is a terminal, not a table. Pipe one in, or name a file.")
        return (_spooled_once(getattr(sys.stdin, "buffer", sys.stdin), "standard input"),)
    return tuple(map(_file, _matches(text)))


def _matches(pattern: str) -> list[str]:
    pattern = pattern if "\0" in pattern or os.path.exists(pattern) else os.path.expanduser(pattern)
    if os.path.isdir(pattern):
        raise SuoraError(f"{pattern} is a folder. Name a file, or a glob such as '{os.path.join(pattern, '*.csv')}'.")
    if os.path.exists(pattern):
        return [pattern]
    if "://" in pattern:
        raise SuoraError(f"{shown(pattern)} is an address, and suora reads local files only. Download it first.")
    folder, name = os.path.split(pattern)
    escaped = os.path.join(glob.escape(folder), name) if os.path.isdir(folder) else pattern
    found = [] if "\0" in pattern else list(filter(os.path.isfile, glob.glob(escaped, recursive=True)))
    if not found:
        problem = "No file matches" if re.search(r"[*?]", pattern) else "There is no file"
        raise SuoraError(f"{problem} {pattern!r:.300}. Check the path; the current folder is {os.getcwd()}.")
    return sorted(found, key=_natural)


def _natural(path: str) -> list[tuple[int, str]]:
    """Puts part-2 before part-10."""
    return [(int(run) if run.isdecimal() else -1, run) for run in re.split(r"(\d+)", path)]


def _file(path: str) -> File:
    if os.path.isfile(path):
        return File(os.path.abspath(path), path)
    try:
        with open(path, "rb") as pipe:
            return _spooled(pipe, path)
    except OSError as error:
        raise unreadable(path, error) from None


def _spooled(stream: Any, name: str) -> File:
    """A copy, kept until the program ends, of what can be read only once."""
    with tempfile.NamedTemporaryFile(prefix="suora-", delete=False) as copy:
        atexit.register(Path(copy.name).unlink, missing_ok=True)
        try:
            while block := stream.read(1 << 20):
                copy.write(block.encode() if isinstance(block, str) else block)
        except (OSError, ValueError) as error:
            raise unreadable(name, error) from None
    return File(copy.name, name)


_spooled_once = lru_cache(maxsize=8)(_spooled)


def unreadable(name: str, error: Exception) -> SuoraError:
    """The error for a file that the system or a library gave up on."""
    if isinstance(error, OSError) and error.strerror:
        return SuoraError(f"Cannot read {name}: {error.strerror}. Check the path and its permissions.")
    reason = str(error).strip().split("\n")[0].rstrip(".")
    return SuoraError(f"Cannot read {name}, which may be truncated or damaged: {reason:.200}. Save or fetch it again.")
