"""ARFF, the format of Weka and MOA: declared columns above rows much like CSV."""

import re

from tamis.columns.tables import unique_name
from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.sources.blocks import Block, check_width
from tamis.sources.delimited import DelimitedSplitter
from tamis.sources.dialect import Dialect

DATA_LINE = re.compile(rb"(?im)^[ \t]*@data\b.*\n")
_QUOTED = rb"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rb"(?im)^[ \t]*@attribute[ \t]+(%s|[^\s{]+)[ \t]*(\S.*)" % _QUOTED)
_CELL = re.compile(rb"""[ \t]*+(%s|(?!['"])[^,%%]*+)[ \t]*+(?:(,)|(?:%%.*)?$)""" % _QUOTED)
_SPARSE_CELL = re.compile(rb"\s*+(\d{1,9})\s++(%s|[^,]++)\s*+(?:,|$)" % _QUOTED)
_MARKS = b"'\"{% \t"
_UNUSUAL = re.compile(b"[%s]" % _MARKS)
_UNKNOWN = re.compile(rb"\?(?<![^,\n]\?)(?![^,\n])")
_ESCAPES = {b"n": b"\\n", b"r": b"\\r", b"t": b"\t"}


class ArffSplitter(DelimitedSplitter):
    """Rewrites each row as CSV. `?` is missing, and a sparse row is filled in."""

    def __init__(self, head: Block) -> None:
        if not (data := DATA_LINE.search(head.data)):
            raise InputError("its ARFF header has no @data line")
        attributes = _ATTRIBUTE.findall(head.data, 0, data.start())
        check_width(len(attributes))
        kinds: dict[str, str] = {}
        self._zeros = []
        for written, kind in attributes:
            name = unique_name(_unquoted(written).decode(errors="replace"), kinds)
            if kind.lower().startswith(b"relational"):
                raise InputError(f"attribute {name!r} is relational, which a table cannot hold")
            numeric = kind.lower().startswith((b"numeric", b"real", b"integer"))
            kinds[name] = "numbers" if numeric else "texts"
            first_value = _cells(kind[1:].strip().removesuffix(b"}")) if kind[:1] == b"{" else None
            self._zeros.append(b"0" if numeric else first_value[0] if first_value else b"")
        if not kinds:
            raise InputError("its ARFF header has no @attribute line")
        super().__init__(Dialect(), list(kinds))
        self._kinds = list(kinds.values())
        self.lines_above = head.data.count(b"\n", 0, data.end())

    def select(self, needs: Needs) -> None:
        """Choose the columns to give, which keep their declared types."""
        super().select(needs)
        self.declared = {name: self._kinds[place] for name, place in self._chosen.items()}

    def cut(self, data: bytes) -> int:
        """A row never spans lines."""
        return len(data)

    def tidy(self, block: Block) -> Block:
        """Rewrite lines, one for one, as plain CSV."""
        # MOA ends each row with a comma.
        data = block.data.replace(b"\r", b"").replace(b",\n", b"\n")
        if any(mark in data for mark in _MARKS):
            data = b"\n".join(map(self._row, data.split(b"\n")))
        elif b"?" in data:
            data = _UNKNOWN.sub(b"", data)
        return Block(data, block.first_line)

    def _row(self, line: bytes) -> bytes:
        if not _UNUSUAL.search(line):
            return _UNKNOWN.sub(b"", line)
        line = line.strip()
        cells = self._sparse(line) if line.startswith(b"{") else _cells(line)
        return b'"' + line.replace(b'"', b"") if cells is None else b",".join(cells)

    def _sparse(self, line: bytes) -> list[bytes] | None:
        cells, end, body = list(self._zeros), 0, line[1 : line.rfind(b"}")].strip()
        while end < len(body):
            if not (hit := _SPARSE_CELL.match(body, end)) or int(hit[1]) >= len(cells):
                return None
            cells[int(hit[1])], end = _as_csv(hit[2].strip()), hit.end()
        return cells if b"}" in line else None


def _cells(line: bytes) -> list[bytes] | None:
    """Return a dense row's cells as CSV writes them, or None if it is malformed."""
    cells, end = [], 0
    while hit := _CELL.match(line, end):
        cells.append(_as_csv(hit[1].strip()))
        if not hit[2]:
            return cells
        end = hit.end()
    return None


def _as_csv(cell: bytes) -> bytes:
    if cell == b"?":
        return b""
    if not cell.startswith((b"'", b'"')) and b'"' not in cell:
        return cell
    return b'"%s"' % _unquoted(cell).replace(b'"', b'""')


def _unquoted(cell: bytes) -> bytes:
    if not cell.startswith((b"'", b'"')):
        return cell
    return re.sub(rb"\\(.)", lambda hit: _ESCAPES.get(hit[1], hit[1]), cell[1:-1])
