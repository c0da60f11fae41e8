"""Event time that only goes forward, and that a wild timestamp does not move."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.jit import lean
from tamis.miners.cluster.state import RECENT_TIMES


@lean
def advance(state: NDArray[Any], times: NDArray[np.float64], reset: float) -> None:
    """Replace each time, in seconds or NaN, with the time gone by since the stream began.

    The clock follows the median of the last five times. If that falls back by more than `reset`,
    the source's clock was set anew, and it follows from there.
    """
    own = state[0]
    recent = own["recent"]
    for row in range(len(times)):
        if times[row] == times[row]:
            for place in range(RECENT_TIMES - 1):
                recent[place] = recent[place + 1]
            recent[RECENT_TIMES - 1] = times[row]
            median = np.inf
            for candidate in recent:
                not_later = 0
                for other in recent:
                    not_later += other <= candidate
                if not_later > RECENT_TIMES // 2:
                    median = min(median, candidate)
            if median > own["latest"] > -np.inf:
                own["now"] += median - own["latest"]
            if median > own["latest"] or median < own["latest"] - reset:
                own["latest"] = median
        times[row] = own["now"]
