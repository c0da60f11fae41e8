"""The bytes that a saved model, a checkpoint and an upload share.

Magic, version, the two lengths, a JSON header, little-endian arrays, and a CRC-32 of all that.
"""

import math
import re
import struct
import zlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tamis.core.errors import BudgetError, SnapshotError

MAGIC = b"\x89TAMIS"
VERSION = 1

_PREFIX = struct.Struct("<6sHIQ")  # magic, version, header bytes, all bytes
_CHECKSUM = struct.Struct("<I")
_ELEMENT = re.compile(r"[iu][1248]|f[248]|b1|V[1-9]\d{0,5}")

Arrays = Mapping[str, NDArray[Any]]
Shapes = Mapping[str, tuple[np.dtype[Any], tuple[int, ...]]]
_Shape = Annotated[tuple[Annotated[int, msgspec.Meta(ge=0)], ...], msgspec.Meta(max_length=8)]


class Snapshot(NamedTuple):
    """What is stored. Records come back as opaque `V` elements: their owner knows the fields."""

    kind: str
    meta: Any
    arrays: Arrays


class _Header(msgspec.Struct, forbid_unknown_fields=True):
    kind: str
    meta: Any
    arrays: dict[str, tuple[str, _Shape]]


_decode_header = msgspec.json.Decoder(_Header).decode


def encode(snapshot: Snapshot) -> bytes:
    """Return the bytes of a snapshot. `meta` is anything that msgspec writes as JSON."""
    shapes = {name: (array.dtype, array.shape) for name, array in snapshot.arrays.items()}
    header = _header(snapshot.kind, snapshot.meta, shapes)
    payload = [
        np.asarray(array, _stored_form(array.dtype)[0]).tobytes()
        for array in snapshot.arrays.values()
    ]
    size = _PREFIX.size + len(header) + sum(map(len, payload)) + _CHECKSUM.size
    body = b"".join([_PREFIX.pack(MAGIC, VERSION, len(header), size), header, *payload])
    return body + _CHECKSUM.pack(zlib.crc32(body))


def overhead(kind: str, meta: Any, shapes: Shapes) -> int:
    """Return the bytes that a snapshot takes beyond its arrays."""
    return _PREFIX.size + len(_header(kind, meta, shapes)) + _CHECKSUM.size


def decode(data: bytes, most_header: int = 1 << 32) -> Snapshot:
    """Check and open a snapshot. The arrays are read-only views of `data`."""
    header_size = _check_envelope(data)
    if header_size > most_header:
        raise SnapshotError(f"the snapshot's header is over the limit of {most_header:,} bytes")
    at = _PREFIX.size + header_size
    end = len(data) - _CHECKSUM.size
    try:
        header = _decode_header(data[_PREFIX.size : at])
        arrays = {}
        for name, (element, shape) in header.arrays.items():
            dtype = _element_type(element)
            start, at = at, at + math.prod(shape) * dtype.itemsize
            if at > end:
                raise ValueError(f"array {name!r} passes the end")
            arrays[name] = np.ndarray(shape, dtype, data, start)
        if at != end:
            raise ValueError("its arrays do not fill it")
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise SnapshotError(f"the snapshot is damaged: {error}") from error
    return Snapshot(header.kind, header.meta, arrays)


def _header(kind: str, meta: Any, shapes: Shapes) -> bytes:
    arrays = {name: (_stored_form(dtype)[1], shape) for name, (dtype, shape) in shapes.items()}
    return msgspec.json.encode(_Header(kind, meta, arrays))


@lru_cache(maxsize=256)
def _stored_form(dtype: np.dtype[Any]) -> tuple[np.dtype[Any], str]:
    """Return the little-endian form of a type, and its name in a header."""
    little = dtype.newbyteorder("<")
    return dtype if little == dtype else little, dtype.str[1:]


@lru_cache(maxsize=256)
def _element_type(element: str) -> np.dtype[Any]:
    if not _ELEMENT.fullmatch(element):
        raise ValueError(f"{element!r} is not an element type")
    return np.dtype("<" + element)


def _check_envelope(data: bytes) -> int:
    if not data:
        raise SnapshotError("this is not a tamis snapshot: it is empty")
    if not MAGIC.startswith(data[: len(MAGIC)]):
        raise SnapshotError("this is not a tamis snapshot")
    if len(data) < _PREFIX.size + _CHECKSUM.size:
        raise SnapshotError(f"the snapshot is cut short: it has only {len(data)} bytes")
    _, version, header_size, size = _PREFIX.unpack_from(data)
    if version > VERSION:
        raise SnapshotError(
            f"the snapshot has format {version}, newer than this release's {VERSION}; upgrade tamis"
        )
    if len(data) < size:
        raise SnapshotError(f"the snapshot is cut short: it has {len(data)} of {size} bytes")
    body = memoryview(data)[: -_CHECKSUM.size]
    if len(data) > size or _CHECKSUM.unpack_from(data, len(body)) != (zlib.crc32(body),):
        raise SnapshotError("the snapshot is damaged: its checksum does not match")
    return int(header_size)


def restored(miner: type[Any], meta: Any, arrays: Arrays) -> Any:
    """Return a miner of this class from a decoded snapshot, or say what is wrong with that."""
    try:
        return miner._restore(meta, arrays)
    except SnapshotError:
        raise
    except MemoryError:
        raise BudgetError("the snapshot's budget is more than this process can have") from None
    except (ValueError, LookupError, TypeError, ArithmeticError, msgspec.DecodeError) as error:
        raise SnapshotError(f"the snapshot is inconsistent: {error}") from error
