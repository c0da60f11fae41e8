"""JSON that is not one object a line: an array of objects, or indented objects in a row."""

import codecs
import json
import re
from itertools import chain

from tamis.core.errors import InputError
from tamis.sources.blocks import MAX_LINE_BYTES, MAX_NESTING
from tamis.sources.streams import Chunks, Source

NOT_BY_LINE = re.compile(rb'\s*(?:\[\s*\{|\{[ \r]*\n\s*")')
_BETWEEN = re.compile(r"[\s,\[\]\ufeff]*")
_SKIMMER = json.JSONDecoder(parse_int=len, parse_float=len, strict=False)


def one_object_a_line(chunks: Chunks, source: Source) -> Chunks:
    """Pass text on as it is, unless it begins as such JSON."""
    start = b""
    for chunk in chunks:
        start += chunk
        if start.strip(b" \t\r\n[{\xef\xbb\xbf") or len(start) > 1000:
            break
    if NOT_BY_LINE.match(start.removeprefix(codecs.BOM_UTF8)):
        source.unit = "record"
        return _unfolded(chain([start], chunks))
    return chain([start], chunks)


def _unfolded(chunks: Chunks) -> Chunks:
    r"""Put each object on a line of its own.

    >>> b"".join(_unfolded(iter([b'[{"a":\n1}, {"a"', b": 2}]"])))
    b'{"a": 1}\n{"a": 2}\n'
    """
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    held, fault, count = "", "", 0
    for chunk in chunks:
        text, end, lines = held + decoder.decode(chunk), 0, []
        while (between := _BETWEEN.match(text, end)) and (end := between.end()) < len(text):
            try:
                start, end = end, _SKIMMER.raw_decode(text, end)[1]
            except json.JSONDecodeError as error:
                fault = error.msg.lower()
                break
            except RecursionError:
                raise InputError(f"it is nested more than {MAX_NESTING} deep, the limit") from None
            lines.append(text[start:end].replace("\r", "").replace("\n", " ") + "\n")
        held, count = text[end:], count + len(lines)
        if lines or not chunk:
            yield "".join(lines).encode(errors="surrogateescape")
        if len(held) > MAX_LINE_BYTES:
            fault += f", or it is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
            break
    if held:
        raise InputError(f"record {count + 1} is not JSON: {fault}")
