"""A device's memory. It holds an ordinary snapshot, in which the kernels work in place.

So saving on the device only renews the checksum, and `tamis.load` opens what was saved.
"""

import math
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tamis.core import snapshot
from tamis.core.buffer import directory_entry
from tamis.miners.features.device import Program
from tamis.miners.features.miner import FeatureMiner

ALIGNMENT = 8
_CHECKSUM_BYTES = 4


class Image(NamedTuple):
    """The first bytes of the state, and where everything lies in them."""

    data: bytes
    directory: list[int]
    """The model's arrays, then one row's features, the spare numbers and a count of refusals."""
    start: int
    arrays_start: int
    end: int
    """The snapshot lies from `start` to here. A model that does not learn there has none."""


def image_of(miner: FeatureMiner[Any], program: Program) -> Image:
    """Lay out a miner's snapshot with each array aligned, and after it the scratch space."""
    model, data, stored = miner._settled(), b"", dict[str, NDArray[Any]]()
    if program.arrays is None:
        meta, arrays = miner._state()
        order = sorted(arrays, key=lambda name: -math.gcd(arrays[name].itemsize, ALIGNMENT))
        stored = {name: arrays[name] for name in order}
        data = snapshot.encode(snapshot.Snapshot(miner.kind, meta, stored))
    sizes = [array.nbytes for array in stored.values()]
    head = max(len(data) - _CHECKSUM_BYTES - sum(sizes), 0)
    start = -head % ALIGNMENT
    offsets = dict(zip(stored, accumulate(sizes, initial=start + head), strict=False))
    width = model.encoding.width if program.plan is None else len(model.encoding.features)
    extras = np.zeros((1, width)), np.zeros((1, program.numbers)), np.zeros(1, np.uint32)
    image, directory = bytearray(start) + data, []
    for name, array in [*(program.arrays or model.arrays).items(), *(("", one) for one in extras)]:
        if name in offsets:
            directory += directory_entry(offsets[name], array.shape)
        else:
            image += bytes(-len(image) % ALIGNMENT)
            directory += directory_entry(len(image), array.shape)
            image += array.tobytes()
    return Image(bytes(image), directory, start, start + head, start + len(data))
