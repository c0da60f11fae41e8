"""Serving many keys in one kernel call."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.columns.encoding import Features
from tamis.jit import lean
from tamis.jit.pointers import array_at
from tamis.miners.regress.prequential import LEARN, run_rows


@lean
def run_keys(
    turns: NDArray[Any],
    rows: Features,
    targets: NDArray[np.float64],
    answers: NDArray[np.float64],
    served: NDArray[np.bool_],
) -> None:
    """Predict and learn the rows of each key."""
    for turn in turns:
        buffer = array_at(turn["address"], (turn["size"],), np.uint8)
        own = slice(turn["start"], turn["stop"])
        run_rows(buffer, rows[own], targets[own], answers[own], LEARN)
    served[0] = True
