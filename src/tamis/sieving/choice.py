"""Which sieves an error curve allows."""

import numpy as np
from numpy.typing import NDArray

from tamis.sieving.aggregates import Floats
from tamis.sieving.curves import Curve

_QUARTERS = 4
_MARGIN = 0.5
_ROUNDING = 1 + 1e-9


def expected_errors(curve: Curve, parts: int) -> Floats:
    """Return the error to expect of each k on later data, judging by the first `parts` parts.

    That is its error on the worst quarter of them, plus half the range between quarters: a stream
    that has varied will go on varying.
    """
    starts = [quarter * parts // _QUARTERS for quarter in range(_QUARTERS)]
    weights = np.add.reduceat(curve.weights[:parts], starts)
    if not (held := weights.nonzero()[0]).size:
        return np.full(len(curve.sums), np.inf)
    sums = np.add.reduceat(curve.sums[:, :parts].T, starts)
    quarters = curve.capped(sums[held] / weights[held, None])
    worst = quarters.max(axis=0)
    return curve.capped(worst + _MARGIN * (worst - quarters.min(axis=0)))


def within(errors: Floats, bound: float) -> NDArray[np.bool_]:
    """Return which sieves meet a bound. The first keeps everything, so it always does."""
    allowed = errors <= bound * _ROUNDING
    allowed[0] = True
    return allowed


def before_first_crossing(allowed: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The published rule: no k past the first that fails."""
    return np.logical_and.accumulate(allowed)


def largest(allowed: NDArray[np.bool_]) -> int:
    """Return the largest k allowed."""
    return int(np.flatnonzero(allowed)[-1]) + 1
