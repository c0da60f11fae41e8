"""JSON Lines. Nested keys become columns such as `sensor.temperature`.

Arrow reads the blocks in which every line is like the first ones. Python reads the rest line by
line, with each value as text.
"""

import json
import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from tamis.columns.buffers import only, values_of, whole
from tamis.columns.tables import fold_name, unique_name
from tamis.core.errors import InputError, unknown_name
from tamis.core.needs import Needs
from tamis.sources.blocks import (
    MAX_NESTING,
    SAMPLE_LINES,
    Block,
    Cells,
    Reject,
    Splitter,
    listed,
)
from tamis.sources.jsonkeys import (
    arrow_schema,
    arrow_type,
    leaf_types,
    leaves,
    name_of,
    written_cells,
)
from tamis.sources.naming import KeyPath, choose, nested_column
from tamis.sources.numerals import Numerals

_PIECES = 16
_FEW_LINES = 256
_TOO_DEEP = f"it is nested more than {MAX_NESTING} deep, which is the limit"


_TYPED = json.JSONDecoder(parse_int=len, strict=False)  # for the types alone
_AS_TEXT = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)


class JsonSplitter(Splitter):
    """Splits lines that each hold one object, by the keys of the first lines."""

    open_ended = True
    _hastened = False

    def __init__(self, head: Block, needs: Needs) -> None:
        rows, rejects = _decoded(head, _TYPED)
        if not rows:
            cause = f"; line {rejects[0].line}: {rejects[0].reason}" if rejects else ""
            raise InputError(f"it has no usable row{cause}")
        named = set(map(fold_name, needs.named))
        types = leaf_types(list(rows.values()), named)
        paths: dict[str, KeyPath] = {}
        for path in types:
            paths[unique_name(name_of(path), paths)] = path
        self._known = list(paths)
        self._unseen = self._awaited(needs, complete=head.last)
        paths |= {name: tuple(name.split(".")) for name in self._unseen}
        super().__init__(len(paths))
        lists = [
            name
            for name, path in paths.items()
            if list in types.get(path, ()) and fold_name(name) not in named
        ]
        places = list(paths.values())
        chosen = choose([None if name in lists else name for name in paths], needs)
        self._paths = {name: places[place] for name, place in chosen.items()}
        if not self._paths:
            raise InputError("its objects have no keys that hold single values")
        self.evident = not self._unseen
        found = {name: types.get(path, set()) for name, path in self._paths.items()}
        numeric = [name for name, kinds in found.items() if kinds and kinds <= {int, float}]
        self.declared = dict.fromkeys(numeric, "numbers")
        as_written = {*needs.verbatim, *needs.texts}
        if needs.others_verbatim:
            as_written |= found.keys() - {*needs.numbers, *needs.times}
        self._schema = arrow_schema(
            {self._paths[name]: arrow_type(found[name], name in as_written) for name in found}
        )
        self._lists = {name for name, kinds in found.items() if list in kinds}
        self._numbers = set(numeric) - as_written
        self._expected = set(types) if needs.columns is None else None
        if lists and needs.columns is None:
            self.notes.append(f"lists of varying length are left out: {listed(lists)}")
            self._expected = None

    def _awaited(self, needs: Needs, complete: bool) -> set[str]:
        """Return the names asked for that the first lines lack, but later ones may have."""
        known = set(map(fold_name, self._known))
        absent = [name for name in needs.named if fold_name(name) not in known]
        required = [name for name in absent if name not in needs.optional]
        for name in required:
            if complete or get_close_matches(fold_name(name), known, n=1, cutoff=0.75):
                raise unknown_name("column", name, self._known)
        return set(required)

    def hasten(self, numbers: Mapping[str, Numerals]) -> None:
        """Try the compiled short cut first."""
        self._hastened = not self._lists

    def finish(self) -> None:
        """Refuse a name that no line had."""
        for name in sorted(self._unseen):
            raise unknown_name("column", name, self._known)

    def split(self, block: Block) -> Cells:
        """Split a block, leaving out blank lines and rejecting malformed ones."""
        cells = self._split_alike(block)
        if cells is None and len(block) > _FEW_LINES:
            step = -(-len(block) // _PIECES)
            pieces = [block.part(start, start + step) for start in range(0, len(block), step)]
            cells = _joined([self._split_alike(piece) or self.sample(piece) for piece in pieces])
        cells = cells or self.sample(block)
        for name in self._unseen.intersection(cells.columns):
            if cells.columns[name].null_count < len(cells.columns[name]):
                self._unseen = self._unseen - {name}
        return cells

    def sample(self, block: Block) -> Cells:
        """Split line by line, with every cell as text."""
        rows, rejects = _decoded(block, _AS_TEXT)
        objects, lines = list(rows.values()), list(rows)
        columns = {
            name: written_cells(objects, path, name in self._lists)
            for name, path in self._paths.items()
        }
        cells = Cells(columns, lambda row, reason: block.reject(lines[row], reason), rejects)
        if (expected := self._expected) is not None and block.first_line > 1:
            paths = (path for row in objects for path, _ in leaves(row))
            known = {path[:depth] for path in expected for depth in range(1, len(path) + 1)}
            if late := next((path for path in paths if path not in known), None):
                self._expected = None
                cells.notes.append(
                    f"keys that the first {SAMPLE_LINES:,} lines lack, such as "
                    f"{listed([name_of(late)])}, are read only when asked for by name"
                )
        return cells

    def _split_alike(self, block: Block) -> Cells | None:
        """Split by Arrow, unless some line is blank, malformed or unlike the first ones."""
        if self._schema is None or not block.data or block.decodable()[1]:
            return None
        if self._hastened:
            from tamis.sources.jsongrid import read_alike

            if found := read_alike(block, self._paths, self._numbers, self._expected):
                return Cells(found, block.reject)
        starts = block.codes[block.edges[:-1]]
        filled = np.flatnonzero((starts != ord("\n")) & (starts != ord("\r")))
        if len(filled) == 0 or (starts[filled] != ord("{")).any():
            return None
        unexpected = "ignore" if self._expected is None else "error"
        try:
            table = arrow_json.read_json(
                pa.BufferReader(block.data),
                arrow_json.ReadOptions(use_threads=False, block_size=len(block.data) + 1),
                arrow_json.ParseOptions(self._schema, unexpected_field_behavior=unexpected),
            )
            columns = {name: _column(table, path) for name, path in self._paths.items()}
        except pa.ArrowException:
            return None
        if len(table) != len(filled):
            return None
        for name in columns.keys() - self._numbers - self._lists:
            columns[name] = _without_empty(columns[name].cast(pa.string()))
        return Cells(columns, lambda row, reason: block.reject(int(filled[row]), reason))


def _decoded(block: Block, decoder: json.JSONDecoder) -> tuple[dict[int, Any], list[Reject]]:
    """Return the objects by their line's index, and the lines that hold none."""
    valid, rejects = block.decodable()
    rows = {}
    for index, line in enumerate(valid.data.decode().split("\n")):
        try:
            if not line.strip():
                continue
            if line.count("{") + line.count("[") > MAX_NESTING and _depth(line) > MAX_NESTING:
                raise InputError(_TOO_DEEP)
            if not isinstance(row := decoder.decode(line), dict):
                raise InputError("it is not a JSON object")
            rows[index] = row
        except json.JSONDecodeError as error:
            rejects.append(
                block.reject(
                    index, f"it is not JSON: {error.msg.lower()} at character {error.colno}"
                )
            )
        except InputError as error:
            rejects.append(block.reject(index, str(error)))
    return rows, rejects


def _depth(line: str) -> int:
    codes = np.frombuffer(re.sub(r'"(?:[^"\\]++|\\.)*+"?', "", line).encode(), np.uint8) | 32
    steps = (codes == ord("{")).view(np.int8) - (codes == ord("}")).view(np.int8)
    return int(np.cumsum(steps, dtype=np.int32).max(initial=0))


def _column(table: pa.Table, path: KeyPath) -> pa.Array:
    return nested_column(whole(table[path[0]]), path[1:])


def _without_empty(texts: pa.Array) -> pa.Array:
    lengths = pc.binary_length(texts)
    return only(texts, values_of(lengths, np.int32, 1) > 0)


def _joined(pieces: Sequence[Cells]) -> Cells:
    columns = {}
    for name in pieces[0].columns:
        parts = [piece.columns[name] for piece in pieces]
        if len({part.type for part in parts}) > 1:
            parts = [part.cast(pa.string()) for part in parts]
        columns[name] = pa.concat_arrays(parts)
    ends = np.cumsum([len(next(iter(piece.columns.values()))) for piece in pieces])

    def reject(row: int, reason: str) -> Reject:
        index = int(np.searchsorted(ends, row, side="right"))
        return pieces[index].reject(row - (int(ends[index - 1]) if index else 0), reason)

    rejects = [reject for piece in pieces for reject in piece.rejects]
    return Cells(columns, reject, rejects, [note for piece in pieces for note in piece.notes])
