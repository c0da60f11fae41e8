"""ARFF, the format of Weka and MOA: declared columns above rows much like CSV."""

import re

from tamis.columns.tables import fold_name, unique_name
from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.sources.blocks import Block, check_width
from tamis.sources.delimited import DelimitedSplitter
from tamis.sources.dialect import Dialect

DATA_LINE = re.compile(rb"(?im)^[ \t]*@data\b.*\n")
_QUOTED = rb"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(
    rb"""(?im)^[ \t]*@attribute\s+(%s|[^\s{]+)\s*(\{(?:%s|[^}])*+\}|[^\s@].*)?"""
    % (_QUOTED, _QUOTED)
)
_TYPES = (b"numeric", b"real", b"integer", b"string", b"date", b"{")
_CELL = re.compile(rb"""[ \t]*+(%s|(?!['"])[^,%%\t]*+)(?:\s*+(?:%%.*)?$|(\s*+,| *+\t))""" % _QUOTED)
_WORD = re.compile(rb"%s|[^\s%%]+|%%.*" % _QUOTED)
_WEIGHT = re.compile(rb"(?<=[^\s,])[\s,]++\{\s*+([-+\d.eE]++)\s*+\}\s*+(?:%.*)?$")
_JAVA_DATE = re.compile(r"'([^']*)'|([a-zA-Z])\2*|%")
_DIRECTIVES = {
    "yy": "%y", "y": "%Y", "MMM": "%b", "MMMM": "%B", "M": "%m", "d": "%d", "H": "%H", "h": "%I",
    "m": "%M", "s": "%S", "S": "%f", "a": "%p", "E": "%a", "Z": "%z", "X": "%z", "%": "%%",
}  # fmt: skip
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
        attributes = list(_ATTRIBUTE.finditer(head.data, 0, data.start()))
        check_width(len(attributes))
        kinds: dict[str, str] = {}
        self._zeros, self._formats = [], {}
        for attribute in attributes:
            name, kind = attribute[1], (attribute[2] or b"").strip()
            name = unique_name(_unquoted(name).decode(errors="replace"), kinds)
            if kind.lower().startswith(b"relational"):
                raise InputError(f"attribute {name!r} is relational, which a table cannot hold")
            if not kind.lower().startswith(_TYPES):
                line = head.first_line + head.data.count(b"\n", 0, attribute.start())
                raise InputError(f"attribute {name!r} on line {line} has no type that ARFF knows")
            numeric = kind.lower().startswith(_TYPES[:3])
            if kind.lower().startswith(b"date") and (form := _WORD.search(kind, 4)):
                self._formats[len(kinds)] = _time_format(_unquoted(form[0]))
            kinds[name] = "numbers" if numeric else "texts"
            first_value = _cells(b" ".join(kind[1:-1].splitlines())) if kind[:1] == b"{" else None
            self._zeros.append(b"0" if numeric else first_value[0] if first_value else b"")
        if not kinds:
            raise InputError("its ARFF header has no @attribute line")
        rows = head.data[data.end() :].splitlines()
        self._weighted = any(b"}" in row and _WEIGHT.search(row) for row in rows)
        weights = [unique_name("weight", kinds)] * self._weighted
        super().__init__(Dialect(), [*kinds, *weights])
        self._kinds = [*kinds.values(), "numbers"]
        self._weights = set(map(fold_name, weights))
        self.lines_above = head.data.count(b"\n", 0, data.end())

    def select(self, needs: Needs) -> None:
        """Choose the columns to give, which keep their declared types."""
        super().select(needs)
        self.notes = []
        if self._weighted and self._weights.isdisjoint(map(fold_name, needs.named)):
            self._chosen = {name: at for name, at in self._chosen.items() if at < self.width - 1}
            self.notes = [f"its rows' weights are not used; they are column {self._names[-1]!r}"]
        self.declared = {name: self._kinds[place] for name, place in self._chosen.items()}
        self.time_formats = {
            name: form for name, place in self._chosen.items() if (form := self._formats.get(place))
        }

    def cut(self, data: bytes) -> int:
        """A row never spans lines."""
        return len(data)

    def tidy(self, block: Block) -> Block:
        """Rewrite lines, one for one, as plain CSV."""
        # MOA ends each row with a comma.
        data = block.data.replace(b"\r", b"").replace(b",\n", b"\n")
        if self._weighted or any(mark in data for mark in _MARKS):
            data = b"\n".join(map(self._row, data.split(b"\n")))
        elif b"?" in data:
            data = _UNKNOWN.sub(b"", data)
        return Block(data, block.first_line)

    def _row(self, line: bytes) -> bytes:
        if not self._weighted and not _UNUSUAL.search(line):
            return _UNKNOWN.sub(b"", line)
        if not (line := line.strip()) or line.startswith(b"%"):
            return b""
        weight = _WEIGHT.search(line) if b"}" in line else None
        line = line[: weight.start()] if weight else line
        cells = self._sparse(line) if line.startswith(b"{") else _cells(line)
        if len(cells or ()) < len(self._zeros) and not line.startswith(b"{"):
            # Weka also takes spaces between cells.
            words = [word for word in _WORD.findall(line) if not word.startswith(b"%")]
            is_spaced = len(words) == len(self._zeros) and len(cells or ()) <= 1
            cells = list(map(_as_csv, words)) if is_spaced else cells
        if cells and self._weighted:
            cells.append(weight[1] if weight else b"1")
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


def _time_format(java: bytes) -> str:
    """Rewrite a pattern of Java's SimpleDateFormat for strptime.

    >>> _time_format(b"dd/MM/yy'T'HH:mm")
    '%d/%m/%yT%H:%M'
    """

    def directive(hit: re.Match[str]) -> str:
        if hit[1] is not None:
            return hit[1].replace("%", "%%")
        return _DIRECTIVES.get(hit[0]) or _DIRECTIVES.get(hit[0][0], hit[0])

    return "" if java.startswith(b"%") else _JAVA_DATE.sub(directive, java.decode(errors="replace"))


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
