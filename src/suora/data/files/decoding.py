"""A text file as chunks of UTF-8 that end at line ends, each line ending in a bare line feed."""

import bz2
import codecs
import lzma
import re
import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from isal import igzip, isal_zlib

from suora.data.files.description import File, option, unreadable
from suora.errors import SuoraError
from suora.wording import either, listed

CHUNK_BYTES = 1 << 22
LINE_LIMIT = 1 << 23
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": igzip.open,
    b"\xfd7zXZ": lzma.open,
    b"PK\x03\x04": lambda raw: _only_member(zipfile.ZipFile(raw)),
    **{b"BZh%d1" % level: bz2.open for level in range(1, 10)},
}
# zipfile raises a RuntimeError for a password or an unknown compression.
_DAMAGE: Any = (OSError, EOFError, RuntimeError, isal_zlib.error, lzma.LZMAError, zlib.error, zipfile.BadZipFile)
_RECORD = re.compile(rb'(?:[^"\n]++|"(?:[^"]++|"")*+"(?=[,;|\s])|")*+')
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x19]")
_ENCODINGS = ("utf_8", "utf_8_sig", "utf_16", "utf_16_le", "utf_16_be", "cp1252")


class Chunk(NamedTuple):
    """Whole lines. The last chunk is long enough to hold a table's footnotes and the row before them."""

    data: bytes
    line: int  # the number of the first
    done: int  # bytes of the file on disk, this chunk included
    last: bool = False


def text_chunks(file: File, encoding: str | None) -> Iterator[Chunk]:
    """The chunks of a text file, compressed or not."""
    return chunks_of(_blocks(file), file, encoding)


def _blocks(file: File) -> Iterator[tuple[bytes, int]]:
    try:
        with open(file.path, "rb") as raw:
            start = raw.peek(8)
            stream = next((unpack(raw) for magic, unpack in _UNPACKERS.items() if start.startswith(magic)), raw)
            while block := stream.read(CHUNK_BYTES):
                # A character cut in two would rule out its own encoding.
                yield block + stream.read(4 if block[-1] > 127 else 0), raw.tell()
    except _DAMAGE as error:
        raise unreadable(file.name, error) from None


def _only_member(archive: zipfile.ZipFile) -> Any:
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
    tables = [name for name in names if not re.search(r"(?i)(^|/)(readme|licen[cs]e)[^/]*$|\.(pdf|md|html?)$", name)]
    if len(tables) != 1:
        raise SuoraError(
            f"The archive {archive.filename} holds {listed(names) or 'nothing'}. Unpack it and name a table."
        )
    return archive.open(tables[0])


def chunks_of(blocks: Iterable[tuple[bytes, int]], file: File, encoding: str | None) -> Iterator[Chunk]:
    """Blocks of bytes, each with its end's place in the file, cut again at line ends."""
    held = None
    for chunk in _whole_lines(blocks, file, encoding):
        chunk = _without_excluded(chunk, file.excluded)
        if held and len(chunk.data) < CHUNK_BYTES // 4:
            chunk = Chunk(held.data + chunk.data, held.line, chunk.done)
        elif held:
            yield held
        held = chunk
    if held:
        end = held.line + held.data.count(b"\n") if file.excluded else 0
        if file.excluded and not 0 < file.excluded[0] <= file.excluded[-1] < end:
            raise SuoraError(f"exclude names a line that {file.name} lacks. Its lines are 1 to {end - 1:,}.")
        yield held._replace(last=True)


def _without_excluded(chunk: Chunk, lines: tuple[int, ...]) -> Chunk:
    """The records that start on some lines become empty lines, before anything has looked at them."""
    if not lines:
        return chunk
    starts = np.flatnonzero(np.frombuffer(b"\n" + chunk.data, np.uint8) == 10)[:-1]
    pieces, end = [], 0
    for line in lines[bisect_left(lines, chunk.line) : bisect_left(lines, chunk.line + len(starts))]:
        if (start := int(starts[line - chunk.line])) >= end and (record := _RECORD.match(chunk.data, start)):
            pieces += [chunk.data[end:start], b"\n" * record[0].count(b"\n")]
            end = record.end()
    return chunk._replace(data=b"".join([*pieces, chunk.data[end:]]))


def _whole_lines(blocks: Iterable[tuple[bytes, int]], file: File, encoding: str | None) -> Iterator[Chunk]:
    decoder, line, done, rest = _Decoder(file, encoding), 1, 0, b""
    for block, done in blocks:
        text = decoder.utf8(block, line)
        if line == 1 and not rest:
            text = text.removeprefix(codecs.BOM_UTF8)
            _require_text(text, file)
        if b"\r" in text or rest.endswith(b"\r"):
            text, rest = _line_feeds(rest + text), b""
        if len(rest) + (text.find(b"\n") + 1 or len(text)) > LINE_LIMIT:
            raise SuoraError(
                f"The limit of {LINE_LIMIT >> 20} MB to a line is passed at {file.line(line)}. "
                "Check that the file is a table with one row to a line."
            )
        cut = text.rfind(b"\n") + 1
        if cut:
            yield Chunk(b"".join((rest, memoryview(text)[:cut])), line, done)
            line, rest = line + int(np.count_nonzero(np.frombuffer(text, np.uint8) == 10)), b""
        rest += text[cut:]
    # Ctrl-Z once marked the end of a text file.
    if rest := (rest + decoder.utf8(b"", line)).rstrip(b"\r\x1a"):
        yield Chunk(rest + b"\n", line, done)


def _line_feeds(text: bytes) -> bytes:
    """Every line end as a line feed, but for a final carriage return, whose line feed may be yet to come."""
    if text.endswith(b"\r"):
        return _line_feeds(text[:-1] + b"\r\n")[:-1] + b"\r"
    array = np.frombuffer(text, np.uint8)
    if ((array[:-1] == 13) & (array[1:] != 10)).any():
        return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return text.replace(b"\r", b"")


def _require_text(start: bytes, file: File) -> None:
    start = start[:4096]
    if re.match(rb'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', start):
        what = "a saved model" if b'"suora-model"' in start else "JSON"
        use = either("call suora.load", "run suora predict MODEL DATA")
        advice = "Save it as CSV" if what == "JSON" else f"To use it, {use}"
        raise SuoraError(f"{file.name} is {what}, not a table. {advice}.")
    if len(_CONTROLS.findall(start)) > len(start) / 20 or start.startswith(b"%PDF"):
        raise SuoraError(
            f"There is binary data, not text, from {file.line(1)}. Save the table as CSV, Parquet or xlsx."
        )


class _Decoder:
    """Turns blocks into UTF-8. The encoding stays open for as long as they are plain ASCII."""

    def __init__(self, file: File, encoding: str | None) -> None:
        self._file, self._encoding = file, encoding
        self._decoder: codecs.IncrementalDecoder | None = None

    def utf8(self, block: bytes, line: int) -> bytes:
        """The next block, or what is left if it is empty."""
        if self._encoding is None and block.isascii() and b"\0" not in block:
            return block
        self._encoding = self._encoding or _encoding_of(block)
        self._decoder = self._decoder or codecs.getincrementaldecoder(self._encoding)()
        try:
            return self._decoder.decode(block, final=not block).encode()
        except UnicodeError as error:
            if line == 1:
                _require_text(block, self._file)
            line += block.count(b"\n", 0, getattr(error, "start", 0))
            raise SuoraError(
                f"The text at {self._file.line(line)} is not valid {self._encoding}. If the file is not truncated, "
                f"name its encoding, as in {option('encoding', 'cp1250')}."
            ) from None


def _encoding_of(block: bytes) -> str:
    from chardet import detect

    return detect(block, include_encodings=_ENCODINGS, max_bytes=len(block))["encoding"] or "utf-8"
