"""A packet: its unpacked size, then a Zstandard frame of a snapshot with a header and parts."""

import struct
from collections.abc import Sequence
from typing import TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from tamis.core import snapshot
from tamis.core.errors import SnapshotError
from tamis.core.units import format_size
from tamis.wire.messages import Refusal

T = TypeVar("T")
MOST_UNPACKED = 1 << 30

_KIND = "packet"
_SIZE = struct.Struct("<Q")
_MOST_HEADER = 1 << 20


def pack(
    header: object, parts: Sequence[bytes | pa.Buffer] = (), *, quickly: bool = False
) -> bytes:
    """Return a packet. One made `quickly` is hardly compressed, for a link faster than zstd.

    >>> unpack(pack({"rows": 3}, [b"abc"]), dict)
    ({'rows': 3}, [b'abc'])
    """
    arrays = {str(place): np.frombuffer(part, np.uint8) for place, part in enumerate(parts)}
    data = snapshot.encode(snapshot.Snapshot(_KIND, header, arrays))
    return b"".join(
        [_SIZE.pack(len(data)), pa.Codec("zstd", -1000 if quickly else 1).compress(data)]
    )


def unpack(packet: bytes, kind: type[T], most: int = MOST_UNPACKED) -> tuple[T, list[bytes]]:
    """Return a packet's header and parts. No more than `most` bytes are ever unpacked."""
    if packet[_SIZE.size : _SIZE.size + 4] != b"\x28\xb5\x2f\xfd":
        raise Refusal(400, "the body is not a tamis packet")
    if (size := _SIZE.unpack_from(packet)[0]) > most:
        raise Refusal(413, f"the body unpacks to more than the limit of {format_size(most)}")
    try:
        data = pa.Codec("zstd").decompress(memoryview(packet)[_SIZE.size :], size, asbytes=True)
        _, meta, arrays = snapshot.decode(data, _MOST_HEADER)
        return msgspec.convert(meta, kind), [part.tobytes() for part in arrays.values()]
    except (OSError, pa.ArrowException, SnapshotError, msgspec.ValidationError) as error:
        raise Refusal(400, f"the packet cannot be read: {error}") from error
