"""The paths of keys in decoded JSON objects, and the values and types found at them."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tamis.columns.buffers import array_of, text_array
from tamis.columns.tables import fold_name
from tamis.sources.blocks import check_width
from tamis.sources.naming import KeyPath


def name_of(path: KeyPath) -> str:
    """Return the name of a path's column."""
    return ".".join(map(str, path)).strip()


def leaves(value: dict[str, Any], path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Give each value that is no object, with its path."""
    for key, item in value.items():
        if isinstance(item, dict):
            yield from leaves(item, (*path, key))
        else:
            yield (*path, key), item


def leaf_types(rows: list[dict[str, Any]], named: set[str]) -> dict[KeyPath, set[type]]:
    """Return the types found at each path. A vector is several paths, unless it is `named`."""
    values: dict[KeyPath, list[Any]] = {}
    for row in rows:
        for path, value in leaves(row):
            values.setdefault(path, []).append(value)
        check_width(len(values))
    parents = {path[:depth] for path in values for depth in range(1, len(path))}
    types: dict[KeyPath, set[type]] = {}
    for path, found in values.items():
        found = [value for value in found if value is not None]
        lengths = {len(value) if isinstance(value, list) else 0 for value in found}
        if (
            len(lengths) == 1
            and fold_name(name_of(path)) not in named
            and (length := lengths.pop())
        ):
            check_width(len(types) + length)
            items = {type(item) for value in found for item in value} - {type(None)}
            if items <= {int, float}:
                types |= {(*path, index): items for index in range(length)}
                continue
        if found or path not in parents:
            types[path] = set(map(type, found))
    return types


def written_cells(rows: list[Any], path: KeyPath, as_lists: bool) -> pa.Array:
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
    return pa.ListArray.from_arrays(array_of(offsets), items, mask=array_of(missing))


def _text(value: Any) -> str | None:
    return value if value is None or type(value) is str else json.dumps(value, ensure_ascii=False)


def arrow_type(found: set[type], as_written: bool) -> pa.DataType | None:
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


def arrow_schema(types: dict[KeyPath, pa.DataType | None]) -> pa.Schema | None:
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
