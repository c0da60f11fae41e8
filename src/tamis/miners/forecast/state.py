"""The forecaster's arrays, and their places in its buffer."""

import math
from typing import Any, NamedTuple

import numpy as np

from tamis.core.snapshot import Shapes
from tamis.jit.lanes import LANES
from tamis.miners.regress.scores import scores_shape

(
    STATE_AT, COLUMNS, SCORES, ISSUED, WINDOW, ORIGINS, OUTLOOKS, FITS, INVERSES, MISSES,
) = range(10)  # fmt: skip

STATE = np.dtype(
    [
        ("rows", "<i8"),
        ("late", "<i8"),
        ("clock", "<i8"),  # rows so far, with a value or not
        ("parts", "<i8"),  # how many models were merged into it
        ("now", "<i8"),  # the newest step that has ended
        ("open", "<i8"),  # the step under way, if it has `open_rows`
        ("open_rows", "<i8"),
        ("observed", "<i8"),  # the steps that had a value, and those that had none
        ("gaps", "<i8"),
        ("due", "<i8"),  # `observed` at the next review of the sieves
        ("zeros", "<i8"),  # steps of value 0, or -1 once a value has been below 0
        ("last", "<f8"),  # the newest value
        ("newest", "<i8"),  # its place in the window, and how many steps that holds
        ("kept", "<i8"),
        ("issued_at", "<i8"),  # the newest places in the other rings
        ("origin_at", "<i8"),
        ("outlook_at", "<i8"),
        ("turn", "<i8"),
        ("late_run", "<i8"),
        ("learnt", "<i8"),  # steps since the fits were started, up to a limit
        ("aggregate", "<i8"),
        ("recent_holes", "<i8"),
        ("sieve", "<i8"),  # the k of the recent steps
        ("seasons", "<i8", (2,)),  # the k of the seasons, shorter first; 0 for none
        ("lowest", "<f4"),  # scaled values beyond these are wild
        ("highest", "<f4"),
        ("low", "<f4"),  # the misses at the ends of the usual interval
        ("high", "<f4"),
    ]
)
AGGREGATES = ("mean", "sum", "count")
MEAN = 0

CENTRE, SPREAD, SUM, COUNT, LEAD = range(5)
"""The rows of `columns`, for the target and then each predictor. The window holds
(value - CENTRE) / SPREAD. SUM and COUNT are of the open step. A predictor leads by LEAD steps."""
VALUE, WIDTH, LAST = range(3)
"""What `issued` keeps of each forecast until its step comes, in the target's units."""
WEIGHTS, INPUTS, GAIN = range(3)
"""The rows of each fit. Two are scratch. Its last two columns are its horizon and usual error."""
AHEAD, USUAL = -2, -1

RECENT_HOLES, MOST_SIEVE = 6, 12
NEAREST_HOLES = 2
"""Of the recent holes, so many are the steps next to the newest. The others are k apart."""
SEASON_HOLES = 12
FADING = 0.85
"""The weight of a season's hole, beside the next newer."""
LEVEL_INPUTS, SEASON_INPUTS, CROSS_INPUTS, PREDICTOR_INPUTS = 2, 8, 2, 4
SEASON_OUTLOOKS = 3
LEAST_WINDOW, MOST_WINDOW = 64, 8192
_HORIZON_RATIO, _MOST_FITS = 2.4, 7
_ROOMY = 6000  # bytes


class Plan(NamedTuple):
    """The sizes that a budget gives all but the window."""

    horizon: int
    columns: int
    recent_holes: int
    seasons: int
    fits: int
    block: int

    @classmethod
    def of(cls, memory: int, horizon: int, columns: int, full_window: int | None) -> "Plan":
        """Give the fits up to half of what the horizon leaves.

        Inputs are so alike that an inverse in blocks learns them poorly. So a small budget first
        gives up fits between the first and the last, and then the second season.
        """
        holes, room = (
            full_window - 1 if full_window else RECENT_HOLES,
            (memory - 180 * horizon) // 2,
        )
        wanted = min(1 + math.ceil(math.log(horizon, _HORIZON_RATIO)), _MOST_FITS)
        for seasons in (0,) if full_window else (2, 1):
            plan = cls(horizon, columns, holes, seasons, wanted, 0)
            block = plan.inputs + -plan.inputs % LANES
            fits = min(room // (4 * block * (plan.inputs + GAIN + 1)), wanted)
            if fits >= min(wanted, 2) and memory >= _ROOMY:
                return plan._replace(fits=fits, block=block)
        fits = min(wanted, 2 if memory >= _ROOMY else 1)
        sizes = (size for size in (64, 32, 16) if 4 * fits * size * plan.inputs <= room)
        return plan._replace(fits=fits, block=next(sizes, 4) if memory >= _ROOMY else 4)

    @property
    def inputs(self) -> int:
        """How many inputs each fit has."""
        seasonal = self.seasons * SEASON_INPUTS + (self.seasons == 2) * CROSS_INPUTS
        return self.recent_holes + LEVEL_INPUTS + seasonal + (self.columns - 1) * PREDICTOR_INPUTS

    @property
    def aheads(self) -> list[int]:
        """The horizons that have a fit of their own. Those between take from both sides."""
        powers = [fit / (self.fits - 1) for fit in range(self.fits - 1)]
        return [round(self.horizon**power) for power in (*powers, 1)]

    def shapes(self, memory: int, window: int) -> Shapes:
        """Return the arrays, in the order of their places."""
        floats: np.dtype[Any] = np.dtype("<f4")
        return {
            "state": (STATE, (1,)),
            "columns": (np.dtype("<f8"), (LEAD + 1, self.columns)),
            "scores": scores_shape(memory),
            "issued": (np.dtype("<f8"), (self.horizon, LAST + 1)),
            "window": (floats, (self.columns, window)),
            "origins": (floats, (self.horizon + 1, self.inputs + 2)),
            "outlooks": (floats, (2 * self.horizon + 8, self.seasons * SEASON_OUTLOOKS + 1)),
            "fits": (floats, (self.fits, GAIN + 1, self.inputs + -self.inputs % self.block + 2)),
            "inverses": (floats, (self.fits, self.inputs, self.block)),
            "misses": (floats, (self.fits, 64 if memory >= 16384 else 24)),
            "sieve_errors": (floats, (MOST_SIEVE,)),
        }
