"""Text of any format, from whole lines to typed batches. It opens no file."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.sources.blocks import MAX_LINE_BYTES, SAMPLE_LINES, Block, Parsed, Splitter
from tamis.sources.kinds import Numbers
from tamis.sources.options import Format, ReadOptions
from tamis.sources.schema import Schema
from tamis.sources.streams import CHUNK_BYTES, Chunks

_HEAD_BYTES = 2 * MAX_LINE_BYTES
_BYTES_PER_COLUMN = 8 << 10
_BLOCK_CELLS = 1 << 21
_CONTROLS = bytes([*range(9), *range(14, 27), *range(28, 31)])
_PREAMBLE = re.compile(rb"(?:\s++|[#%](?:[ #%].*+)?\r?\n)*+")
_JSON = re.compile(rb'(?:\s*+(?://|#|```).*+\n)*+\s*+\{\s*+["}]')
_ARFF = re.compile(rb"(?:\s*+%.*+\n)*+\s*+@(?i:relation|attribute)\b")
_ARFF_DATA = re.compile(rb"(?im)^[ \t]*@data\b")


class TextParser:
    r"""Reads blocks of lines in the format, and with the types, that the first lines show.

    `head` is those lines. Pass to `parse` the lines from `splitter.lines_above` on, in blocks that
    `splitter.cut` allows. Lines keep their length, so a block's size is its size in a UTF-8 file.

    >>> parser = TextParser(Block(b'{"t": {"c": 20.5}}\n'), Needs(), ReadOptions())
    >>> batch, rejects, _ = parser.parse(Block(b'{"t": {"c": 21}}\n{"t": \n', first_line=2))
    >>> batch.to_pydict(), rejects[0].line
    ({'t.c': [21.0]}, 3)
    """

    def __init__(self, head: Block, needs: Needs, options: ReadOptions) -> None:
        skipped = options.skip_lines or 0
        table = head.part(skipped)
        table.last = head.last
        form = "lines" if needs.lines else options.format or _format_of(table.data)
        if form == "lines":
            needs = replace(needs, others_verbatim=True)
        self.splitter = _splitter(form, table, needs, options)
        self.splitter.lines_above += skipped
        sample = self.splitter.sample(head.part(self.splitter.lines_above))
        self.schema = Schema(sample, needs, options, self.splitter)

    def hasten(self) -> None:
        """Prepare for many megabytes, at the cost of loading compiled code."""
        kinds = self.schema.kinds.items()
        self.splitter.hasten({name: k.numerals for name, k in kinds if isinstance(k, Numbers)})

    def parse(self, block: Block) -> Parsed:
        """Return a block's typed rows and its rejects. Several threads may call this at once."""
        return self.schema.convert(self.splitter.split(block))


def _format_of(head: bytes) -> Format:
    start = head[:2000]
    if len(start) - len(start.translate(None, _CONTROLS)) > 2 + 0.05 * len(start):
        raise InputError(
            "it is not text, Parquet or Arrow; "
            "if it is UTF-16 without a byte-order mark, give --encoding utf-16-le"
        )
    # A stream that is joined midway, or has a banner, begins with a line that is not JSON.
    mostly_json = 2 * head.count(b'\n{"') >= head.count(b"\n") > 0
    return "jsonl" if _JSON.match(head) or mostly_json else "arff" if _ARFF.match(head) else "csv"


def _splitter(form: Format, head: Block, needs: Needs, options: ReadOptions) -> Splitter:
    if form == "lines":
        from tamis.sources.lines import LineSplitter

        return LineSplitter(needs)
    if form == "jsonl":
        from tamis.sources.jsonlines import JsonSplitter

        return JsonSplitter(head, needs)
    if form == "arff":
        from tamis.sources.arff import ArffSplitter

        return ArffSplitter(head, needs)
    from tamis.sources.delimited import open_delimited

    return open_delimited(head, needs, options)


def open_text(
    lines: Chunks, needs: Needs, options: ReadOptions
) -> tuple[TextParser, Iterator[Block | None]] | None:
    """Read the first lines. Return a parser and every block, None while idle; None if empty.

    An idle pipe is not waited for when the lines so far settle all that the job needs.
    """
    data, tried, parser, ended = bytearray(), 0, None, False
    least, count = SAMPLE_LINES + (options.skip_lines or 0), 0
    for chunk in lines:
        data += chunk
        count += chunk.count(b"\n")
        if len(data) > _HEAD_BYTES or (count > least and count > least + _lines_before_rows(data)):
            break
        if not chunk and len(data) > tried:
            tried = len(data)
            if parser := _early_parser(Block(bytes(data)), needs, options):
                break
    else:
        ended = True
    if ended and not data.strip():
        return None
    start = Block(bytes(data))
    wanted = least + _lines_before_rows(data)
    head = start.part(0, min(wanted, max(1, int((start.edges <= _HEAD_BYTES).sum()) - 1)))
    head.last = ended and len(head) == count
    parser = parser or TextParser(head, needs, options)
    body = start.part(parser.splitter.lines_above)
    return parser, _blocks(chain([body.data], lines), parser.splitter, body.first_line)


def _lines_before_rows(data: bytearray) -> int:
    """Count the comments or ARFF declarations at the top, which are no part of the sample."""
    found = _ARFF_DATA.search(data) if _ARFF.match(data) else _PREAMBLE.match(data)
    return data.count(b"\n", 0, found.end() if found else len(data))


def _early_parser(head: Block, needs: Needs, options: ReadOptions) -> TextParser | None:
    try:
        parser = TextParser(head, needs, options)
    except InputError:
        return None
    schema = parser.schema
    every_key_known = needs.columns is not None or needs.others_verbatim
    every_key_known |= not parser.splitter.open_ended
    return parser if schema.evident and every_key_known and not schema.undecided else None


def _blocks(lines: Chunks, splitter: Splitter, line: int) -> Iterator[Block | None]:
    # Each column costs a few calls a block, so a wide table is read in larger blocks.
    size = min(splitter.width * _BYTES_PER_COLUMN, 8 * CHUNK_BYTES) - CHUNK_BYTES
    most_lines = _BLOCK_CELLS // splitter.width
    parts: list[Block] = []
    held = b""
    for part in chain(_sliced(lines, most_lines), [Block(b"")]):
        if part.data:
            parts.append(part)
            if sum(len(one.data) for one in parts) <= size and sum(map(len, parts)) < most_lines:
                continue
        if not parts:
            yield None
            continue
        data = b"".join([held] * bool(held) + [one.data for one in parts])
        end = splitter.cut(data)
        block = parts[0] if data[:end] is parts[0].data else Block(data[:end])
        block.first_line, parts, held = line, [], data[end:]
        line += len(block)
        if end:
            yield block
    if held:
        yield Block(held, line, last=True)


def _sliced(lines: Chunks, most: int) -> Iterator[Block]:
    """Bound the cells of a block, which sparse rows of a wide table would multiply."""
    for block in map(Block, lines):
        if len(block) <= most:
            yield block
        else:
            yield from (block.part(start, start + most) for start in range(0, len(block), most))
