"""The kernels that a device's C functions call: reading a raw row, saving and restoring."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tamis.columns.raw import Plan, encode_row
from tamis.core.buffer import Buffer, view
from tamis.jit import helper

Entry = Callable[[Any, float, Any], float]
"""Takes the address of what is read, a number, and the address of what is written."""

_BUFFER = np.zeros(0, np.uint8)  # on a device, `view` knows where the arrays are
_CRC_OF_WHOLE = 0x2144DF1C  # of any bytes that end in their own CRC-32


def calling(kernel: Any, plan: Plan, place: int, limits: tuple[float, float]) -> Entry:
    """Return the entry of a miner's function. `place` is that of the row's features."""
    (least, most), takes_row = limits, len(plan) > 0
    is_limited = limits != (-np.inf, np.inf)

    def entry(read: Any, given: float, written: Any) -> float:
        if is_limited and not least <= given <= most:
            view(_BUFFER, place + 2, np.uint32, 1)[0] += 1
            return 0.0
        features, numbers = (
            view(_BUFFER, place, np.float64, 2),
            view(_BUFFER, place + 1, np.float64, 2),
        )
        if takes_row:
            encode_row(plan, read, features[0])
        numbers[0, 0] = given
        return float(kernel(_BUFFER, features, numbers, written))

    return entry


def refusals(place: int) -> Entry:
    """Return the entry that counts the calls that were refused."""

    def entry(read: Any, given: float, written: Any) -> float:
        return float(view(_BUFFER, place + 2, np.uint32, 1)[0] & 0x7FFFFFFF)

    return entry


def saving(size: int) -> Entry:
    """Return the entry that renews the checksum of the snapshot that is written."""

    def entry(read: Any, given: float, state: Any) -> float:
        checksum = crc32(state, size - 4)
        for at in range(4):
            state[size - 4 + at] = checksum >> 8 * at & 0xFF
        return 0.0

    return entry


def restoring(size: int, head: int, scratch: int) -> Entry:
    """Return the entry that takes a snapshot, if it is whole and has this model's header.

    It clears the `scratch` bytes after it, which may hold what the old model said of a row.
    """

    def entry(saved: Any, given: float, state: Any) -> float:
        if given != size or crc32(saved, size) != _CRC_OF_WHOLE:
            return 0.0
        for at in range(head):
            if saved[at] != state[at]:
                return 0.0
        for at in range(head, size + scratch):
            state[at] = saved[at] if at < size else 0
        return 1.0

    return entry


@helper
def crc32(data: Buffer, size: int) -> int:
    """Return what `zlib.crc32` gives for the first bytes, with no table."""
    crc = np.uint32(0xFFFFFFFF)
    for at in range(size):
        crc = np.uint32(crc ^ data[at])
        for _ in range(8):
            crc = np.uint32(crc >> 1 ^ (0xEDB88320 if crc & 1 else 0))
    return int(crc) ^ 0xFFFFFFFF
