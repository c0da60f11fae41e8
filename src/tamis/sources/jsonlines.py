"""JSON Lines. Nested keys become columns such as `sensor.temperature`.

Arrow reads the blocks in which every line is like the first ones. Python reads the rest line by
line, with each value as text.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from tamis.columns.buffers import text_array, whole, without_empty
from tamis.columns.tables import fold_name, unique_name
from tamis.core.errors import InputError, unknown_name
from tamis.core.needs import Needs
from tamis.sources.blocks import (
    MAX_COLUMNS,
    MAX_LATE_COLUMNS,
    MAX_NESTING,
    Block,
    Cells,
    PlainForm,
    Reject,
    Splitter,
    check_width,
    listed,
)
from tamis.sources.naming import KeyPath, choose, nested_column

_TOO_DEEP = f"it is nested more than {MAX_NESTING} deep, which is the limit"
_NOT_FINITE = re.compile(r"""("(?:[^"\\]++|\\.)*+"?)|[-+]?\b(?i:nan|inf)\b""")
_TYPED = json.JSONDecoder(parse_int=len, strict=False)  # for the types alone
_AS_TEXT = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)


class JsonSplitter(Splitter):
    """Splits lines that each hold one object. A key that comes late adds a column."""

    open_ended = True
    few_lines = 256

    def __init__(self, head: Block, needs: Needs, patient: bool = False) -> None:
        rows, rejects = _decoded(head, _TYPED)
        if not rows:
            cause = f"; line {rejects[0].line}: {rejects[0].reason}" if rejects else ""
            raise InputError(f"it has no usable row{cause}")
        self._named = set(map(fold_name, needs.named))
        self._complete, self._patient = head.last, patient
        self._types: dict[KeyPath, set[type]] = {}
        self._known: dict[str, KeyPath] = {}
        self._met: set[KeyPath] = set()
        """The paths so far, with those of the objects and lists that hold them."""
        self._has_blank_keys = False
        self._add(_leaf_types(list(rows.values()), self._named))
        super().__init__(len(self._known))

    def select(self, needs: Needs) -> None:
        """Choose the columns to give. A key that is asked for may yet come."""
        self._needs = needs
        self._unseen, doubts = self._awaited(needs, self._complete)
        if doubts and not self._patient:
            raise doubts[0]
        self.doubts = list(map(str, doubts))
        self.notes = self._arrange()
        if not self._paths:
            raise InputError("its objects have no keys that hold single values")
        self.evident = not self._unseen and (not needs.reads_all or needs.others_verbatim)

    def _add(self, types: dict[KeyPath, set[type]]) -> None:
        self._types |= types
        for path in types:
            self._known[unique_name(_name_of(path), self._known)] = path
            self._met.update(path[:depth] for depth in range(1, len(path) + 1))

    def _arrange(self) -> list[str]:
        """Work out the columns, and how Arrow reads them, from the keys so far. Return notes."""
        needs, types, known = self._needs, self._types, set(map(fold_name, self._known))
        absent = [name for name in needs.named if fold_name(name) not in known]
        awaited = [name for name in absent if name not in needs.optional]
        paths = self._known | {name: tuple(name.split(".")) for name in awaited}
        self.width = check_width(len(paths))
        lists = [
            name
            for name, path in paths.items()
            if list in types.get(path, ()) and fold_name(name) not in self._named
        ]
        places = list(paths.values())
        chosen = choose([None if name in lists else name for name in paths], needs)
        self._paths = {name: places[place] for name, place in chosen.items()}
        found = {name: types.get(path, set()) for name, path in self._paths.items()}
        numeric = [name for name, kinds in found.items() if kinds and kinds <= {int, float}]
        self.declared = dict.fromkeys(numeric, "numbers")
        as_written = {*needs.verbatim, *needs.texts}
        if needs.others_verbatim:
            as_written |= found.keys() - {*needs.numbers, *needs.times}
        self._schema = _arrow_schema(
            {self._paths[name]: _arrow_type(found[name], name in as_written) for name in found}
        )
        self._lists = {name for name, kinds in found.items() if list in kinds}
        self._numbers = set(numeric) - as_written
        self._grows = (needs.reads_all or bool(absent)) and len(types) < MAX_LATE_COLUMNS
        if lists and needs.reads_all:
            return [f"lists of varying length are left out: {listed(lists)}"]
        return []

    def _grow(self, block: Block, rows: dict[int, Any]) -> list[str]:
        """Add the keys that are new, each with the type of its first value. Return notes."""
        count = len(self._types)
        for index, row in rows.items():
            late = [value is not None for path, value in _leaves(row) if path not in self._met]
            self._has_blank_keys |= not all(late)
            if len(self._types) < MAX_LATE_COLUMNS and any(late):
                typed = _decoded(block.part(index, index + 1), _TYPED)[0][0]
                found = _leaf_types([typed], self._named, limited=False).items()
                new = [(path, kinds) for path, kinds in found if kinds and self._is_new(path)]
                self._add(dict(new[: MAX_LATE_COLUMNS - len(self._types)]))
        if len(self._types) == count:
            return []
        notes = self._arrange()
        if not self._grows and self._needs.reads_all:
            notes.append(
                f"it has {MAX_LATE_COLUMNS:,} keys by now; further ones are read only by name"
            )
        return notes

    def _is_new(self, path: KeyPath) -> bool:
        return (path[:-1] if isinstance(path[-1], int) else path) not in self._met

    def _awaited(self, needs: Needs, complete: bool) -> tuple[set[str], list[InputError]]:
        """Return the names asked for that the first lines lack, and why some may never come."""
        known = set(map(fold_name, self._known))
        absent = [name for name in needs.named if fold_name(name) not in known]
        required = [name for name in absent if name not in needs.optional]
        return set(required), [
            unknown_name("column", name, self._known)
            for name in required
            if complete or get_close_matches(fold_name(name), known, n=1, cutoff=0.75)
        ]

    def finish(self) -> None:
        """Refuse a name that no line had."""
        for name in sorted(self._unseen):
            raise unknown_name("column", name, self._known)

    def split(self, block: Block) -> Cells:
        """Split line by line, leaving out blank lines and rejecting malformed ones."""
        rows, rejects = _decoded(block, _AS_TEXT)
        objects, lines = list(rows.values()), list(rows)
        notes = self._grow(block, rows) if self._grows else []
        columns = {
            name: _written_cells(objects, path, name in self._lists)
            for name, path in self._paths.items()
        }
        return self._seen(
            Cells(columns, lambda row, reason: block.reject(lines[row], reason), rejects, notes)
        )

    def split_regular(self, block: Block, forms: Mapping[str, PlainForm]) -> Cells | None:
        """Split by Arrow, unless some line is blank, malformed or unlike the first ones."""
        if self._schema is None or not block.data or not block.is_sound:
            return None
        starts = block.codes[block.edges[:-1]]
        filled = np.flatnonzero((starts != ord("\n")) & (starts != ord("\r")))
        if len(filled) == 0 or (starts[filled] != ord("{")).any():
            return None
        unexpected = "error" if self._grows else "ignore"
        if self._grows and (self._has_blank_keys or len(self._paths) < len(self._types)):
            brackets = np.add.reduceat(block.codes | 32 == ord("{"), block.edges[:-1], dtype=int)
            if brackets.max() > 10 * MAX_NESTING:
                return None  # Arrow would recurse as deep as a line is nested
            unexpected = "infer"
        try:
            table = arrow_json.read_json(
                pa.BufferReader(block.data),
                arrow_json.ReadOptions(**block.arrow_options(self.width)),
                arrow_json.ParseOptions(self._schema, unexpected_field_behavior=unexpected),
            )
            columns = {name: _column(table, path) for name, path in self._paths.items()}
        except pa.ArrowException:
            return None
        inferred = _paths_in(table.schema) if unexpected == "infer" else ()
        if len(table) != len(filled) or not self._met.issuperset(inferred):
            return None
        for name in columns.keys() - self._numbers - self._lists:
            columns[name] = without_empty(columns[name].cast(pa.string()))
        return self._seen(Cells(columns, lambda row, why: block.reject(int(filled[row]), why)))

    def _seen(self, cells: Cells) -> Cells:
        filled = (name for name, each in cells.columns.items() if each.null_count < len(each))
        if self._unseen:
            self._unseen = self._unseen.difference(filled)
        return cells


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
            if not isinstance(row := _value(line, decoder), dict):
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


def _value(line: str, decoder: json.JSONDecoder) -> Any:
    """Decode a line, which may spell what is no number as C's printf does."""
    try:
        return decoder.decode(line)
    except json.JSONDecodeError:
        if (mended := _NOT_FINITE.sub(lambda hit: hit[1] or "null", line)) == line:
            raise
        return decoder.decode(mended)


def _paths_in(fields: Iterable[pa.Field], above: KeyPath = ()) -> Iterator[KeyPath]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _paths_in(field.type, (*above, field.name))
        elif not pa.types.is_null(field.type):
            yield (*above, field.name)


def _depth(line: str) -> int:
    codes = np.frombuffer(re.sub(r'"(?:[^"\\]++|\\.)*+"?', "", line).encode(), np.uint8) | 32
    steps = (codes == ord("{")).view(np.int8) - (codes == ord("}")).view(np.int8)
    return int(np.cumsum(steps, dtype=np.int32).max(initial=0))


def _column(table: pa.Table, path: KeyPath) -> pa.Array:
    return nested_column(whole(table[path[0]]), path[1:])


def _name_of(path: KeyPath) -> str:
    """Return the name of a path's column."""
    return ".".join(map(str, path)).strip()


def _leaves(value: dict[str, Any], path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Give each value that is no object, with its path."""
    for key, item in value.items():
        if isinstance(item, dict):
            yield from _leaves(item, (*path, key))
        else:
            yield (*path, key), item


def _leaf_types(
    rows: list[dict[str, Any]], named: set[str], limited: bool = True
) -> dict[KeyPath, set[type]]:
    """Return the types found at each path. A vector is several paths, unless it is `named`."""
    values: dict[KeyPath, list[Any]] = {}
    for row in rows:
        for path, value in _leaves(row):
            values.setdefault(path, []).append(value)
        check_width(len(values) * limited)
    parents = {path[:depth] for path in values for depth in range(1, len(path))}
    types: dict[KeyPath, set[type]] = {}
    for path, found in values.items():
        found = [value for value in found if value is not None]
        lengths = {len(value) if isinstance(value, list) else 0 for value in found}
        if (
            len(lengths) == 1
            and fold_name(_name_of(path)) not in named
            and (length := lengths.pop())
        ):
            check_width((len(types) + length) * limited)
            items = {type(item) for value in found for item in value} - {type(None)}
            if items <= {int, float}:
                types |= {(*path, index): items for index in range(min(length, MAX_COLUMNS))}
                continue
        if found or path not in parents:
            types[path] = set(map(type, found))
    return types


def _written_cells(rows: list[Any], path: KeyPath, as_lists: bool) -> pa.Array:
    """Return the text at a path of each row, or lists of it. Numbers are text already."""
    values = rows
    for key in path:
        if isinstance(key, str):
            values = [value.get(key) if type(value) is dict else None for value in values]
        else:
            values = [
                value[key] if type(value) is list and key < len(value) else None for value in values
            ]
    if not as_lists:
        return text_array(
            (value if type(value) is str else _text(value)) or None for value in values
        )
    lists = [value if type(value) is list else [value] * (value is not None) for value in values]
    offsets = np.cumsum([0, *map(len, lists)], dtype=np.int32)
    items = text_array(_text(item) for items in lists for item in items)
    missing = np.array([value is None for value in values], np.bool_)
    return pa.ListArray.from_arrays(offsets, items, mask=pa.array(missing))


def _text(value: Any) -> str | None:
    return value if value is None or type(value) is str else json.dumps(value, ensure_ascii=False)


def _arrow_type(found: set[type], as_written: bool) -> pa.DataType | None:
    """Return the type in which Arrow reads such values unchanged, if there is one."""
    if found <= {str}:
        return pa.string()
    if list in found:
        return pa.list_(pa.string())
    if found == {bool}:
        return pa.bool_()
    if as_written:
        return pa.int64() if found == {int} else None
    return pa.float64() if found <= {int, float} else None


def _arrow_schema(types: dict[KeyPath, pa.DataType | None]) -> pa.Schema | None:
    """Nest the types of paths, unless Arrow cannot read one of them."""

    def nested(below: dict[KeyPath, pa.DataType]) -> pa.DataType:
        if () in below:
            return below[()]
        children: dict[str | int, dict[KeyPath, pa.DataType]] = {}
        for path, kind in below.items():
            children.setdefault(path[0], {})[path[1:]] = kind
        if any(isinstance(key, int) for key in children):
            return pa.list_(next(iter(below.values())))
        return pa.struct({key: nested(child) for key, child in children.items()})

    try:
        return None if any(kind is None for kind in types.values()) else pa.schema(nested(types))
    except (TypeError, UnicodeError):
        return None
