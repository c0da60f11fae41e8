"""Chunks of text in any encoding, as whole lines of UTF-8."""

import codecs
import re
from collections.abc import Callable
from itertools import chain
from threading import Event

import numpy as np

from tamis.core.errors import InputError
from tamis.sources.blocks import MAX_LINE_BYTES, NEWLINE, is_ascii
from tamis.sources.streams import Chunks

_CELL_BYTES = 1 << 16
_NUL_RUNS = re.compile(rb"\0(?:(?<![^\n]\0)\0*+|(?<=\0\0)\0{2,}+)")
_QUOTED_CELL = re.compile(rb""""(?<![^,;\t|\n]")(?:[^"]++|"")*+"(?=[,;\t|\r\n])""")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# A lone surrogate stands for what cannot be decoded. It is not UTF-8, so its row is rejected.
codecs.register_error("tamis.mark", lambda error: ("\udcff", getattr(error, "end", 0)))


def to_utf8(chunks: Chunks, encoding: str | None, note: Callable[[str], None]) -> Chunks:
    """Decode by `encoding`, or else by what the first line that is not ASCII shows."""
    held = b""
    for chunk in () if encoding else chunks:
        if is_ascii(held := held + chunk):
            yield held
            held = b""
        elif _evidence(held).endswith(b"\n") or len(held) > MAX_LINE_BYTES:
            break
    if encoding or held:
        yield from _transcoded(chain([held], chunks), encoding or encoding_of(held, note))


def encoding_of(data: bytes, note: Callable[[str], None]) -> str:
    """Ask charset-normalizer for the encoding of text that is not ASCII."""
    from charset_normalizer import from_bytes

    # A line is too short to judge by its language, so the strictest encoding that fits is taken.
    line = _evidence(data)
    matches = from_bytes(
        line.ljust(len(line) + len(line) % 2), cp_isolation=_ENCODINGS, threshold=100
    )
    fitting = {name for match in matches for name in match.could_be_from_charset}
    if (encoding := min(fitting or _ENCODINGS, key=_ENCODINGS.index)) == "cp1252":
        note("it is not UTF-8, so it is read as Windows-1252; --encoding names another")
    return encoding


def _evidence(data: bytes) -> bytes:
    """Return from the first byte that is not ASCII to the end of its line."""
    start = int((np.frombuffer(data, np.uint8) > 127).argmax())
    return data[start : data.find(b"\n", start) + 1 or None]


def _transcoded(chunks: Chunks, encoding: str) -> Chunks:
    if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
        yield from chunks
        return
    decoder = codecs.getincrementaldecoder(encoding)("tamis.mark")
    try:
        for chunk in chunks:
            yield decoder.decode(chunk).encode(errors="surrogatepass")
        yield decoder.decode(b"", final=True).encode(errors="surrogatepass")
    except UnicodeError as error:
        raise InputError(f"it is not {encoding} text: {error}") from error


def whole_lines(chunks: Chunks, stop: Event) -> Chunks:
    """Cut chunks at line ends, all of which become LF or CRLF, and drop byte-order marks."""
    held, has_feeds = b"", False
    for chunk in chunks:
        if not chunk:
            yield b""
            continue
        chunk = chunk if held else chunk.lstrip(b"\0")
        if held.endswith(b"\r"):
            held, chunk = b"", held + chunk
        # A carriage return at the very end may be the first half of CRLF.
        end = chunk.rfind(b"\n") + 1
        has_feeds |= bool(end)
        if not has_feeds or len(held) > _CELL_BYTES:  # else it may lie within a quoted cell
            end = max(end, chunk.rfind(b"\r", end, -1) + 1)
        room = max(MAX_LINE_BYTES + 1 - len(held), 0)
        if len(chunk) >= room and not re.search(rb"[\r\n]", chunk[:room]):
            raise InputError(
                f"a line is longer than {MAX_LINE_BYTES >> 20} MiB, which is the limit"
            )
        if end:
            yield _unmarked(plain_lines(held + memoryview(chunk)[:end]))
        held = chunk[end:].lstrip(b"\0") if end else held + chunk
    if held and not stop.is_set():
        yield _unmarked(plain_lines(held + b"\n"))


def _unmarked(lines: bytes) -> bytes:
    """Files that were joined end to end have a mark at the start of each."""
    mark = codecs.BOM_UTF8
    return lines.removeprefix(mark).replace(b"\n" + mark, b"\n") if mark[0] in lines else lines


def plain_lines(data: bytes) -> bytes:
    r"""End lines in line feeds, and drop the NUL bytes that a power failure left between them.

    >>> plain_lines(b'a\r\0\0b,"c\rd"\n')
    b'a\nb,"c\rd"\n'
    """
    data = _with_line_feeds(data) if b"\r" in data else data
    return _NUL_RUNS.sub(b"", data) if b"\0" in data else data


def _with_line_feeds(data: bytes) -> bytes:
    codes = np.frombuffer(data, np.uint8)
    lone = codes == ord("\r")
    lone[:-1] &= codes[1:] != NEWLINE
    if not lone.any():
        return data
    for cell in _QUOTED_CELL.finditer(data) if b"\n" in data else ():
        lone[cell.start() : cell.end()] = False
    return np.where(lone, np.uint8(NEWLINE), codes).tobytes()
