"""Serving many keys in one kernel call."""

import numpy as np
from numpy.typing import NDArray

from tamis.columns.encoding import Features
from tamis.core.dealt import Places
from tamis.jit import lean
from tamis.jit.pointers import array_at
from tamis.miners.detect.state import Records
from tamis.miners.detect.watching import watch_rows


@lean
def watch_keys(
    turns: Records,
    rows: Features,
    asked: NDArray[np.float64],
    answers: Records,
    events: Records,
    owners: Places,
    served: NDArray[np.bool_],
) -> int:
    """Like `watch_rows`, for the rows of many keys. `owners` gets the key of each event."""
    written = 0
    for key in range(len(turns)):
        turn = turns[key]
        buffer = array_at(turn["address"], (turn["size"],), np.uint8)
        own = slice(turn["start"], turn["stop"])
        for _ in range(watch_rows(buffer, rows[own], asked[own], answers[own], events[written:])):
            owners[written] = key
            written += 1
    served[0] = True
    return written
