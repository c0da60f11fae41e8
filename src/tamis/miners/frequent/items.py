"""Users' values as keys of one form, and keys as an Arrow column again."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Self, get_args

import msgspec
import numpy as np
import pyarrow as pa

from tamis.columns.buffers import is_text, whole
from tamis.columns.numbers import to_numbers
from tamis.columns.tables import find_column, is_missing, position_names, to_column, to_table
from tamis.core.errors import InputError
from tamis.miners.frequent.encoding import (
    Coded,
    Keys,
    Kind,
    decode,
    encode_numbers,
    encode_rows,
    join,
    keys_of,
    split,
)

Columns = dict[str, Any]
LIST_PART = 2**14
"""The items of a Python list that are encoded at a time."""
_LARGE_CHUNK = 8192
_ARROW = pa.Array, pa.ChunkedArray
_PLURAL = {"text": "text", "bytes": "bytes", "number": "numbers"}


class Form(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a model's items are made of. The first rows settle it."""

    kinds: Annotated[tuple[Kind, ...], msgspec.Meta(min_length=1)]
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len(self.names) not in (0, len(self.kinds)):
            raise InputError("an item's columns and their names differ in number")
        if len(set(self.names)) < len(self.names):
            raise InputError("an item names the same column twice")

    def __str__(self) -> str:
        kinds = [_PLURAL[kind] for kind in self.kinds]
        named = [f"{name} ({kind})" for name, kind in zip(self.names, kinds, strict=False)]
        return ", ".join(named or kinds)

    def check(self, other: Self) -> None:
        """Refuse items that cannot be counted beside these."""
        if self.kinds != other.kinds or (self.names and other.names and self.names != other.names):
            raise InputError(f"this model's items are {self}, but these are {other}")


_FLAT: dict[Kind | None, Form] = {kind: Form((kind,)) for kind in get_args(Kind)}


def is_table(values: Any) -> bool:
    """Tell rows of several columns from a flat sequence."""
    if isinstance(values, list | tuple):
        first = next((value for value in values if value is not None), None)
        return isinstance(first, list | tuple | Mapping | np.ndarray)
    if isinstance(values, np.ndarray):
        return values.ndim > 1 or values.dtype.names is not None
    return isinstance(values, Mapping) or (
        hasattr(values, "columns") and type(values).__name__ != "Series"
    )


def columns_of(values: Any, wanted: Sequence[str], others: Sequence[str] = ()) -> Columns:
    """Return the item's columns: the `wanted` ones, or all but `others`."""
    if isinstance(values, _ARROW):
        if not isinstance(values.type, pa.StructType):
            return {"x0": values}
        values = pa.Table.from_arrays(values.flatten(), [field.name for field in values.type])
    if not is_table(values):
        return {"x0": values}
    table = to_table(values)
    names = table.column_names
    if isinstance(values, list | tuple) and isinstance(values[0], list | tuple):
        for cells, column in zip(zip(*values, strict=True), table.columns, strict=True):
            if is_text(column.type):
                _unmixed(cells, column)
    if wanted and names != position_names(len(wanted)):
        return {name: table[find_column(names, name)] for name in wanted}
    return {name: table[name] for name in names if name not in others}


def read_items(
    columns: Columns, form: Form | None, near: bool
) -> tuple[Form | None, Sequence[Keys | Coded]]:
    """Return the form of these items, None if all are missing, and their keys, in pieces."""
    if len(columns) == 1 and not near:
        kind, pieces = _read_flat(*columns.values())
        return _FLAT.get(kind), pieces
    if form and set(form.names) == set(columns):
        columns = {name: columns[name] for name in form.names}
    if not columns:
        return None, []
    names = tuple(columns) if len(columns) > 1 else ()
    names = () if names == tuple(position_names(len(names))) else names
    if near:
        return _read_vectors([column_of(values) for values in columns.values()], names)
    kinds, parts = zip(*map(encode_rows, map(_coded_column, columns.values())), strict=True)
    keys = parts[-1]
    for part in parts[-2::-1]:
        keys = join(part, keys)
    return None if None in kinds else Form(kinds, names), [keys]


def write_items(form: Form | None, keys: pa.Array, near: bool) -> pa.Array:
    """Return keys as values. Several columns make a struct, and an unnamed vector a list."""
    if form is None:
        return pa.nulls(0, pa.string())
    if near:
        means = np.frombuffer(b"".join(keys.to_pylist())).reshape(-1, len(form.kinds))
        if len(form.kinds) > 1 and not form.names:
            return pa.FixedSizeListArray.from_arrays(pa.array(means.ravel()), len(form.kinds))
        columns = [pa.array(column) for column in means.T]
    else:
        columns = []
        for kind in form.kinds[:-1]:
            halves = [split(key) for key in keys.to_pylist()]
            columns.append(decode(kind, keys_of([left for left, _ in halves]).binary()))
            keys = keys_of([right for _, right in halves]).binary()
        columns.append(decode(form.kinds[-1], keys))
    if len(columns) == 1:
        return columns[0]
    return pa.StructArray.from_arrays(columns, form.names or position_names(len(columns)))


def is_list(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


def _read_flat(values: Any) -> tuple[Kind | None, Sequence[Keys | Coded]]:
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "iu":
        wide = values.astype("u8" if values.dtype.str[1:] == "u8" else "i8", copy=False)
        return "number" if len(wide) else None, [encode_numbers(wide)]
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "OU":
        values = values.tolist()
    if isinstance(values, list) and (texts := _joined_text(values)):
        return "text", texts
    if isinstance(values, pa.ChunkedArray) and 0 < values.num_chunks <= len(values) / _LARGE_CHUNK:
        kinds, pieces = zip(*map(encode_rows, values.chunks), strict=True)
        return next(filter(None, kinds), None), pieces
    kind, keys = encode_rows(_coded_column(values))
    return kind, [keys]


def _joined_text(values: list[Any]) -> list[Keys]:
    """Encode a list that is all text, faster than Arrow does. Any other list gives nothing."""
    starts = range(0, len(values), LIST_PART)
    parts = (values[start : start + LIST_PART] for start in starts) if starts[1:] else [values]
    try:
        chunks = ["\0".join(part).encode() for part in parts]
    except (TypeError, UnicodeEncodeError):
        return []
    keys = Keys.of_separated(b"\0".join([b"", *chunks, b""]), 0, len(values))
    return [keys] if len(keys) == len(values) > 0 else []


def column_of(values: Any) -> pa.Array:
    return whole(_coded_column(values))


def _coded_column(values: Any) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    if isinstance(values, pa.ChunkedArray):
        return values.chunk(0) if values.num_chunks == 1 else whole(values)
    try:
        column = to_column(values)
    except UnicodeEncodeError as error:
        raise InputError(f"an item is not valid text: {error}") from error
    of_objects = isinstance(values, list | tuple) or str(getattr(values, "dtype", "")) == "object"
    if of_objects and (is_text(column.type) or column.type == pa.binary()):
        return _unmixed(values, column)
    return column


def _unmixed(values: Iterable[Any], column: pa.Array) -> pa.Array:
    """Refuse a list that became text or bytes only because Arrow had no type for it."""
    usual: Any = str if is_text(column.type) else (bytes, bytearray, memoryview)
    if all(issubclass(kind, usual) for kind in set(map(type, values)) - {type(None)}):
        return column
    known = [value for value in values if not is_missing(value)]
    odd = next((value for value in known if not isinstance(value, usual)), None)
    if odd is None:
        return column
    if not all(isinstance(value, int | np.integer) for value in known):
        raise InputError(f"items must be all text, all bytes or all numbers; one is {odd!r:.60}")
    if min(known) < 0 or max(known) >= 2**64:
        raise InputError("whole numbers as items must fit 64 bits; count larger ones as text")
    return column.cast(pa.uint64())


def _read_vectors(
    columns: list[pa.Array], names: tuple[str, ...]
) -> tuple[Form | None, list[Keys]]:
    if len(columns) == 1 and is_list(columns[0].type):
        columns = to_table(columns[0].to_pylist()).columns
    for kind in (column.type for column in columns):
        checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null
        if not any(check(kind) for check in checks):
            raise InputError(f"a tolerance needs numbers, but these items are {kind}")
    if not columns:
        return None, []
    vectors = np.column_stack([to_numbers(column) for column in columns])
    kinds: Any = ("number",) * len(columns)
    usable: Any = (np.abs(vectors) < 1e300).all(axis=1)
    keys = Keys(vectors.ravel().view(np.uint8), None, usable, width=8 * len(columns))
    return Form(kinds, names) if usable.any() else None, [keys]
