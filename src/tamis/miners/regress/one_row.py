"""A few rows at a time, as live streams bring them."""

import numpy as np
from numpy.typing import NDArray

from tamis.columns.encoding import Features
from tamis.core.buffer import Buffer
from tamis.jit import brief
from tamis.miners.regress.prequential import run_rows

_Numbers = NDArray[np.float64]


@brief
def run_few(
    buffer: Buffer, rows: Features, targets: _Numbers, answers: _Numbers, mode: int
) -> None:
    """Like `run_rows`."""
    run_rows(buffer, rows, targets, answers, mode)
