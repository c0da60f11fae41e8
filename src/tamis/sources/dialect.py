"""How a delimited file separates and quotes its cells."""

import re
from dataclasses import dataclass
from itertools import dropwhile

from tamis.sources.blocks import Block

_ABSENT = "\x1f"  # the delimiter of a table with one column, whatever that holds
_SNIFFED_LINES = 30
_SNIFFED_BYTES = 8000
_FIELDS = re.compile(rb"^#fields:?([ \t])[^,;\n]*$", re.IGNORECASE | re.MULTILINE)
_FIGURES = re.compile(r"[-+]?\.?\d[-+\d.:/eETZ]*")
_NUMBER_ROW = re.compile(r"\s*(?:[-+]?[\d.]++(?:[eE][-+]?\d++)?(?:\s++|$)){2,}+\w*\s*")


@dataclass(frozen=True)
class Dialect:
    """A delimiter and a way of quoting.

    >>> Dialect(" ").tidy(b' 1   "a  b" \\n')
    b'1 "a  b"\\n'
    """

    delimiter: str = ","
    quote: str = '"'
    """Empty if quotes are ordinary characters."""
    escaped: bool = False
    """Whether a quote within a cell follows a backslash."""
    padded: bool = False
    """Whether spaces follow each delimiter."""

    @property
    def plain(self) -> bool:
        """Whether Arrow reads it as it is."""
        return not (self.escaped or self.padded or self.delimiter == " ")

    def tidy(self, data: bytes) -> bytes:
        """Rewrite lines, one for one, in the plain dialect that Arrow reads."""
        quote, delimiter = self.quote.encode(), self.delimiter.encode()
        if self.escaped:
            data = re.sub(
                rb"\\([\\%s])" % quote, lambda hit: hit[1].replace(quote, quote * 2), data
            )
        if not self.padded and delimiter != b" ":
            return data
        if not quote or quote not in data:
            return self._squeezed(data)
        parts = re.split(rb"(%s[^%s\n]*%s)" % (quote, quote, quote), data)
        # Letters stand in for the quoted cells, so that spaces beside those are no line's ends.
        last = len(parts) - 1
        parts[::2] = [
            self._squeezed(b"q" * (place > 0) + part + b"q")[place > 0 : -1]
            for place, part in zip(range(0, last + 1, 2), parts[::2], strict=True)
        ]
        return b"".join(parts)

    def _squeezed(self, data: bytes) -> bytes:
        delimiter = self.delimiter.encode()
        if delimiter == b" ":
            data = data.replace(b"\t", b" ").replace(b"\r", b"")
        for run in (4096, 64, 8, 1):
            while (padded := delimiter + b" " * run) in data:
                data = data.replace(padded, delimiter)
        if delimiter == b" ":
            return data.replace(b" \n", b"\n").replace(b"\n ", b"\n").removeprefix(b" ")
        return data


def find_dialect(head: Block, delimiter: str | None, but: str = "") -> Dialect:
    """Ask CleverCSV for the dialect of a file's first lines, with any delimiter `but` one."""
    lines = _sniffed_lines(head)
    if delimiter is None and lines and (said := re.fullmatch(r'"?sep=([ -~\t])"?', lines[0])):
        delimiter = said[1]
    if delimiter is None and (hint := _FIELDS.search(head.data)):
        delimiter = hint[1].decode()
    text = "\n".join(lines) + "\n"
    offered = delimiter or "".join(mark for mark in ",;\t|" if mark in text and mark != but)
    found = None
    # Importing CleverCSV takes a fifth of a command's start, so it is asked only given a choice.
    if len(offered) > 1 or _is_quoting_open(text) or any(offered not in line for line in lines):
        from clevercsv import Sniffer

        found = Sniffer().sniff(text, delimiters=offered or _ABSENT)
        offered = found.delimiter if found else ""
    delimiter = delimiter or offered
    if not delimiter:
        numeric = sum(map(_is_aligned, lines))
        delimiter = _ABSENT if but else " " if 2 * numeric > len(lines) else ","
    quote = '"'
    if found and found.quotechar == "'" and '"' not in text:
        quote = "'"
    elif found and not found.quotechar and delimiter == "\t" and '"' in text:
        quote = ""
    escaped = bool(found and quote and found.escapechar == "\\" and "\\" + quote in text)
    # A space follows each delimiter, bar those within quotes or before a quoted or empty cell.
    body = re.sub(r'"[^"\n]*"', '"', "\n".join(lines[len(lines) // 2 :]))
    mark = re.escape(delimiter)
    padded = delimiter + " " in body and not re.search(rf'{mark}[^\s"{mark}]', body)
    return Dialect(delimiter, quote, escaped, padded)


def _is_quoting_open(text: str) -> bool:
    """Tell whether text could be quoted in another way than the usual one."""
    return "'" in text or "\\" in text or ("\t" in text and '"' in text)


def _is_aligned(line: str) -> bool:
    """Tell whether a line is mostly numbers and times, with spaces between them."""
    cells = line.split()
    figures = sum(_FIGURES.fullmatch(cell) is not None for cell in cells)
    return bool(_NUMBER_ROW.fullmatch(line)) or (3 <= figures > len(cells) / 2 and "." in line)


def _sniffed_lines(head: Block) -> list[str]:
    """Return the first two lines, and then the last ones, which are past any long title."""
    lines = [line for line in head.data.split(b"\n") if line.strip()]
    lines = list(dropwhile(lambda line: line.startswith(b"#"), lines)) or lines
    width = min(max(map(len, lines), default=1), _SNIFFED_BYTES // 4)
    lines = lines[:2] + lines[2:][2 - min(_SNIFFED_LINES, _SNIFFED_BYTES // width) :]
    return [line[:width].translate(None, b"\0\r").decode(errors="replace") for line in lines]
