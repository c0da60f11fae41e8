"""The regressor's arrays, and their places in its buffer."""

from typing import Any, NamedTuple

import numpy as np

from tamis.columns.scaler import SCALER_ROWS
from tamis.core.snapshot import Shapes
from tamis.jit.lanes import LANES
from tamis.miners.regress.network import UNIT_ROWS, rows_for
from tamis.miners.regress.scores import scores_shape

(
    STATE_AT, SCALER, SCORES, POINTS, TARGETS, RESIDUALS, WEIGHTS, AVERAGE,
    UNITS, INVERSE, COLUMNS, MIXES, MISSES,
) = range(13)  # fmt: skip

STATE = np.dtype(
    [
        ("rows", "<i8"),
        ("idle", "<i8"),  # rows of the stream since the latest one with a target
        ("age", "<i8"),  # rows since the start, or since the latest drift
        ("drifts", "<i8"),
        ("drifted_at", "<i8"),
        ("parts", "<i8"),  # how many models were merged into it
        ("centre", "<f8"),  # kernels work on (target - centre) / spread
        ("spread", "<f8"),
        ("mean", "<f8"),  # the two baselines
        ("last", "<f8"),
        ("newest", "<i4"),  # the place of the newest kept row
        ("kept", "<i4"),
        ("run", "<i4"),  # rows since errors were last as usual
        ("draw", "<u4"),  # picks the rows to rehearse
        ("excess", "<f4"),  # by how much the errors of the run have passed the usual
        ("evidence", "<f4"),  # the rows in the inverse, as they have faded
        ("reach", "<f4"),
        ("network_error", "<f4"),
        ("linear_error", "<f4"),
        ("error", "<f4"),
        ("low", "<f4"),  # the misses at the ends of the usual interval
        ("high", "<f4"),
        ("last_target", "<f4"),  # these three are scaled, and not wild
        ("last_error", "<f4"),
        ("recent_error", "<f4"),
        ("unused", "<f4"),
    ]
)

LINEAR, RELEVANCE, WIDE, POINT, GAIN, SPARE = range(6)
"""The rows of `columns`, which have a value for each input. From `WIDE` on they are scratch."""
USUAL_UNITS = UNIT_ROWS
"""The row of `units` that follows the network's scratch space."""
MIX_WEIGHTS, MIX_TALLY, MIX_INPUTS, MIX_GAIN = range(3, 7)
"""The rows of a mix below its inverse. Its tally is its usual error and its turn."""
IDLE_BANDS = (1, 16, 256)
"""A row after fewer unlabelled ones than each of these has a mix of its own, after the first."""


class Plan(NamedTuple):
    """The sizes that a budget gives all but the kept rows."""

    units: int
    block: int

    @classmethod
    def of(cls, memory: int, features: int) -> "Plan":
        """Give the network up to half of the budget, and the inverse up to a sixth."""
        inputs = features + 1
        units = next(
            units
            for units, share in ((64, 0.15), (32, 0.5), (16, 0.42), (0, 0))
            if 8 * units * rows_for(inputs, units) <= share * memory
        )
        sizes = (min(size, inputs + -inputs % LANES) for size in (64, 32, 16))
        block = next((size for size in sizes if 24 * inputs * size <= memory), 4)
        return cls(units, min(block, inputs) if memory < 8192 else block)


def shapes(memory: int, numbers: int, features: int, capacity: int) -> Shapes:
    """Return the arrays, in the order of their places."""
    plan, inputs = Plan.of(memory, features), features + 1
    floats: np.dtype[Any] = np.dtype("<f4")
    weights = (floats, (rows_for(inputs, plan.units), plan.units))
    return {
        "state": (STATE, (1,)),
        "scaler": (np.dtype("<f8"), (SCALER_ROWS, numbers)),
        "scores": scores_shape(memory),
        "points": (np.dtype("<i2"), (capacity // LANES, features, LANES)),
        "targets": (floats, (capacity,)),
        "residuals": (floats, (capacity,)),
        "weights": weights,
        "average": weights,
        "units": (floats, (UNIT_ROWS + 1, plan.units)),
        "inverse": (floats, (inputs, plan.block)),
        "columns": (floats, (SPARE + 1, inputs + -inputs % plan.block)),
        "mixes": (floats, (1 + (len(IDLE_BANDS) if memory >= 8192 else 1), MIX_GAIN + 1, 3)),
        "misses": (floats, (64 if memory >= 8192 else 32,)),
    }
