"""Which files hold the data, and how the user says that they are written."""

import glob
import io
import os
import re
import sys
import tempfile
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import IO, Any

from suora.data.batch import RowName, row_names
from suora.errors import SuoraError
from suora.wording import either, keyword, shown

SPACES = " "  # the separator that stands for any run of spaces and tabs
_SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": SPACES, "whitespace": SPACES, "\\s+": SPACES}
_FLAGS = ("day_first", "year_first", "header", "keep_totals")


@dataclass(frozen=True)
class ReadOptions:
    """The reading options of `read`. None leaves the matter to the file."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    missing: tuple[str, ...] | None = None
    day_first: bool | None = None
    year_first: bool | None = None
    years_from: int | None = None
    header: bool | None = None
    keep_totals: bool | None = None


class _Copy:
    """A temporary file, which goes when nothing refers to it."""

    def __init__(self, path: str) -> None:
        weakref.finalize(self, Path(path).unlink, missing_ok=True)


@dataclass(frozen=True)
class File:
    """Where a file is, and what messages call it."""

    path: str
    name: str
    partition: tuple[tuple[str, str], ...] = ()  # the columns and values that its folders are named for
    excluded: tuple[int, ...] = ()  # lines in rising order, or the rows of a typed file
    is_part: bool = False  # whether the table has other files too
    stamp: tuple[int, int] | None = None  # its size and time of change, once a call has begun to read it
    copy: _Copy | None = field(default=None, compare=False)

    def line(self, number: int) -> str:
        return f"line {number} of {self.name}"

    def stamped(self) -> "File":
        """As it is now. It is an error if that differs from an earlier stamp."""
        try:
            status = os.stat(self.path)
        except OSError as error:
            raise unreadable(self.name, error) from None
        if self.stamp not in (None, stamp := (status.st_size, status.st_mtime_ns)):
            raise SuoraError(f"{self.name} changed while it was being read. Wait until it is written, or use a copy.")
        return replace(self, stamp=stamp)


@dataclass(frozen=True)
class Files:
    """Data that stays on disk until a fit asks for its columns. `read` makes one."""

    files: tuple[File, ...]
    options: ReadOptions
    whole: tuple[File, ...] = ()  # all the parts of the table, if `files` are only some

    def excluding(self, rows: Iterable[RowName]) -> "Files":
        """Without some lines, each a number or, among several files, "name:number"."""
        lines: dict[File, set[int]] = {}
        for row in rows:
            name, _, number = str(row).rpartition(":")
            found = [file for file in self.whole or self.files if name in ("", file.name, os.path.basename(file.name))]
            if len(found) != 1 or not number.isdecimal():
                example = f"{self.files[0].name}:5" if self.files[0].is_part else 5
                raise SuoraError(f"exclude has {row!r:.80}, which is no line of one file. Write it as {example!r}.")
            lines.setdefault(found[0], set(found[0].excluded)).add(int(number))

        def without(files: tuple[File, ...]) -> tuple[File, ...]:
            return tuple(
                replace(file, excluded=tuple(sorted(lines[file]))) if file in lines else file for file in files
            )

        return Files(without(self.files), self.options, without(self.whole)) if lines else self


def option(name: str, value: object) -> str:
    """One reading option, as the user would type it."""
    return either(f"suora.read(path, {name}={value!r})", keyword(name, value))


def read(
    path: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | IO[Any],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    missing: str | float | Iterable[str | float] | None = None,
    day_first: bool | None = None,
    year_first: bool | None = None,
    years_from: int | None = None,
    header: bool | None = None,
    keep_totals: bool | None = None,
    exclude: int | str | Iterable[int | str] | None = None,
) -> Files:
    """Name the files to fit, with a reading spelt out for the rare file that is ambiguous.

    Args:
        path: A path, a glob, a list of them, a folder of Parquet files, an open file, or "-" for standard input.
        sep: The character between fields. A space stands for any run of spaces and tabs.
        decimal: "." or ",". The other is then a thousands mark.
        encoding: Needed for anything but UTF-8, UTF-16 and Windows-1252.
        sheet: A workbook's sheet, by name or by position from 0.
        missing: Further marks of a missing value, such as -999. In text columns, the only such marks.
        day_first: Whether 01/02/2024 is in February.
        year_first: Whether 24-01-15 is in 2024.
        years_from: The first of the hundred years that two-digit years stand for, such as 1930.
        header: Whether the table has names. Without them, its columns are c1, c2 and so on.
        keep_totals: Take every record as data, even one that totals or averages others.
        exclude: Lines to leave out unread.
    """
    sep = _SEPARATOR_NAMES.get(sep, sep) if isinstance(sep, str) else sep
    if sep is not None and not (isinstance(sep, str) and re.fullmatch(r"[\x01-\x09\x1c-\x21\x23-\x2f:-@\[-`{-~]", sep)):
        raise SuoraError(f"The separator {shown(sep)} cannot be used. Give one punctuation mark, a tab or a space.")
    if decimal not in (None, ".", ","):
        raise SuoraError(f"The decimal mark {shown(decimal)} cannot be used. Give '.' or ','.")
    if not isinstance(sheet, str | int | None):
        raise SuoraError("Give sheet as a name or a position.")
    answers = dict(zip(_FLAGS, (day_first, year_first, header, keep_totals), strict=True))
    for name, answer in answers.items():
        # To pandas, header=0 means the first line, so it must not pass for False.
        if answer not in (None, True, False) or (name == "header" and type(answer) is int):
            raise SuoraError(f"Give {name} as True or False, not {answer!r:.80}.")
    if years_from is not None and years_from not in range(1000, 9900):
        raise SuoraError(
            f"years_from is a year of four digits, not {years_from!r:.80}. Try {keyword('years_from', 1930)}."
        )
    if encoding is not None:
        _require_encoding(encoding)
    if missing is not None:
        missing = [missing] if isinstance(missing, str) or not isinstance(missing, Iterable) else missing
    marks = None if missing is None else tuple(str(mark).strip() for mark in missing)
    given: dict[str, Any] = {name: bool(answer) for name, answer in answers.items() if answer is not None}
    options = ReadOptions(sep, decimal, encoding, sheet, marks, years_from=years_from and int(years_from), **given)
    files = _files(path)
    files = tuple(replace(file, is_part=True) for file in files) if len(files) > 1 else files
    return Files(files, options).excluding(row_names(exclude))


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
    """One picklable `data` for each file, as the files are now."""
    given = as_files(data)
    whole = tuple(file.stamped() for file in given.files)
    return [Files((file,), given.options, whole) for file in whole]


def _files(path: Any) -> tuple[File, ...]:
    if isinstance(path, io.IOBase):
        return (_of_stream(path, "the open file"),)
    if isinstance(path, list | tuple) and path:
        return tuple(file for item in path for file in _files(item))
    if not isinstance(path, str | os.PathLike):
        raise SuoraError(f"A path is needed, not this {type(path).__name__}. Pass a table straight to suora.fit.")
    text = os.fsdecode(path)
    if text in ("-", "/dev/stdin"):
        if sys.stdin is None or sys.stdin.isatty():
            raise SuoraError("Standard input is a terminal, not a table. Pipe one in, or name a file.")
        return (_kept(_of_stream(getattr(sys.stdin, "buffer", sys.stdin), "standard input")),)
    root, found = _matches(text)
    return tuple(_file(each, root) for each in found)


def _matches(pattern: str) -> tuple[str, list[str]]:
    """The part of a pattern that all its files share, and those files."""
    pattern = pattern if "\0" in pattern or os.path.exists(pattern) else os.path.expanduser(pattern)
    if os.path.isdir(pattern):
        found = glob.glob(os.path.join(glob.escape(pattern), "**", "[!_]*.parquet"), recursive=True)
        if not (found := [path for path in found if os.path.isfile(path) and f"{os.sep}_" not in path[len(pattern) :]]):
            raise SuoraError(
                f"{pattern} is a folder. Name a file, or a glob such as '{os.path.join(pattern, '*.csv')}'."
            )
        return pattern, sorted(found, key=_natural)
    if os.path.exists(pattern):
        return pattern, [pattern]
    if "://" in pattern:
        raise SuoraError(f"{shown(pattern)} is an address, and suora reads local files only. Download it first.")
    folder, name = os.path.split(pattern)
    escaped = os.path.join(glob.escape(folder), name) if os.path.isdir(folder) else pattern
    found = [] if "\0" in pattern else list(filter(os.path.isfile, glob.glob(escaped, recursive=True)))
    if not found:
        problem = "No file matches" if re.search(r"[*?]", pattern) else "There is no file"
        raise SuoraError(f"{problem} {pattern!r:.300}. Check the path; the current folder is {os.getcwd()}.")
    return os.path.dirname(re.split(r"[*?\[]", pattern)[0]), sorted(found, key=_natural)


def _natural(path: str) -> list[tuple[int, str]]:
    """Puts part-2 before part-10."""
    return [(int(run) if run.isdecimal() else -1, run) for run in re.split(r"(\d+)", path)]


def _file(path: str, root: str) -> File:
    if os.path.isfile(path):
        folders = (folder.partition("=") for folder in Path(path[len(root) :]).parent.parts)
        return File(os.path.abspath(path), path, tuple((key, value) for key, equals, value in folders if equals))
    try:
        with open(path, "rb") as pipe:
            return _kept(_copied(pipe, path))
    except OSError as error:
        raise unreadable(path, error) from None


@cache
def _kept(file: File) -> File:
    """The copy of a pipe stays until the program ends, so that its path can be handed to another process."""
    return file


_drained: "weakref.WeakKeyDictionary[Any, File]" = weakref.WeakKeyDictionary()  # the streams that cannot be rewound


def _of_stream(stream: Any, name: str) -> File:
    """What a stream now holds from its position on, or all of it if that is its end. The position does not move."""
    try:
        if not stream.seekable():
            return _drained.get(stream) or _drained.setdefault(stream, _copied(stream, name))
        position = stream.tell()
        stream.seek(position if stream.read(1) else 0)
        file = _copied(stream, name)
        stream.seek(position)
        return file
    except OSError:  # a text file that is being iterated over cannot tell its position
        return _copied(stream, name)
    except ValueError as error:
        raise unreadable(name, error) from None


def _copied(stream: Any, name: str) -> File:
    with tempfile.NamedTemporaryFile(prefix="suora-", delete=False) as copy:
        file = File(copy.name, name, copy=_Copy(copy.name))
        try:
            while block := stream.read(1 << 20):
                copy.write(block.encode() if isinstance(block, str) else block)
        except (OSError, ValueError) as error:
            raise unreadable(name, error) from None
    return file


def unreadable(name: str, error: Exception) -> SuoraError:
    """The error for a file that the system or a library gave up on."""
    if isinstance(error, OSError) and error.strerror:
        return SuoraError(f"Cannot read {name}: {error.strerror}. Check the path and its permissions.")
    reason = str(error).strip().split("\n")[0].rstrip(".")
    return SuoraError(f"Cannot read {name}, which may be truncated or damaged: {reason:.200}. Save or fetch it again.")
