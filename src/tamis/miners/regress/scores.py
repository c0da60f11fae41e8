"""Absolute errors beside those of two baselines, in stretches that together cover the stream.

The scores are one array. Its first row holds the totals named below, and each other row is a
stretch: how many values it has, and the sums of the three errors. When all stretches are full,
neighbours are joined.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.core.budget import require, within
from tamis.core.trace import TRACE
from tamis.jit import helper

Scores = NDArray[np.float64]
_SPAN, _CURRENT, _SQUARES, _COVERED = range(4)
_FIRST_SPAN = 8


def scores_shape(memory: int) -> tuple[np.dtype[Any], tuple[int, int]]:
    """Return the array for a budget: up to 32 stretches."""
    return np.dtype("<f8"), (1 + 2 * min(max(memory // 2048, 2), 16), 4)


def start(scores: Scores) -> None:
    """Have no score."""
    scores[:] = 0
    scores[0, _SPAN], scores[0, _CURRENT] = _FIRST_SPAN, 1


@helper
def add(scores: Scores, error: float, first: float, second: float, covered: bool) -> None:
    """Score one value: its error, the baselines' errors, and whether its interval held it."""
    at = int(scores[0, _CURRENT])
    if scores[at, 0] >= scores[0, _SPAN]:
        at += 1
        if at == len(scores):
            at = len(scores) // 2 + 1
            for row in range(1, len(scores)):
                for part in range(4):
                    joined = row < at
                    scores[row, part] = (
                        scores[2 * row - 1, part] + scores[2 * row, part] if joined else 0.0
                    )
            scores[0, _SPAN] *= 2
        scores[0, _CURRENT] = at
    scores[at, 0] += 1
    scores[at, 1] += abs(error)
    scores[at, 2] += abs(first)
    scores[at, 3] += abs(second)
    scores[0, _SQUARES] += error * error
    scores[0, _COVERED] += covered


def pool(scores: Scores, parts: Sequence[Scores]) -> None:
    """Set the scores to those of streams that ran side by side, each stretched to the longest."""
    stretches = [part[1 : int(part[0, _CURRENT]) + 1].copy() for part in parts]
    totals = np.sum([part[0] for part in parts], axis=0)
    used = min(max(map(len, stretches)), len(scores) - 1)
    start(scores)
    for part in stretches:
        np.add.at(scores, 1 + np.arange(len(part)) * used // len(part), part)
    scores[0, [_SQUARES, _COVERED]] = totals[[_SQUARES, _COVERED]]
    scores[0, _SPAN], scores[0, _CURRENT] = max(scores[1:, 0].max(), _FIRST_SPAN), used


def check(scores: Scores) -> None:
    """Refuse loaded scores that no stream could have left."""
    require(len(scores) >= 3 and len(scores) % 2 and within(scores, 0, 1e305), "a score is wrong")
    counts = scores[1:, 0]
    require(1 <= scores[0, _CURRENT] < len(scores), "a score is out of place")
    require(within(counts, 0, 2**62) and not (counts % 1).any(), "a count is out of range")


def describe(scores: Scores | None, baselines: tuple[str, str]) -> dict[str, Any]:
    """Return the scores for a result. They are None until a value has been scored."""
    count, error, *others = [0] * 4 if scores is None else scores[1:].sum(axis=0).tolist()
    if scores is None or not count:
        empty = dict.fromkeys(("mae", "rmse", "coverage"))
        return {"scored": 0, **empty, "baselines": dict.fromkeys(baselines), "history": []}
    stretches = scores[1:][scores[1:, 0] > 0]
    ends, means = stretches[:, 0].cumsum().tolist(), (stretches[:, 1:] / stretches[:, :1]).tolist()
    return {
        "scored": int(count),
        "mae": error / count,
        "rmse": float(np.sqrt(scores[0, _SQUARES] / count)),
        "coverage": float(scores[0, _COVERED] / count),
        "baselines": {name: sum_ / count for name, sum_ in zip(baselines, others, strict=True)},
        "history": [
            {"scored": int(end), **dict(zip(("mae", *baselines), errors, strict=True))}
            for end, errors in zip(ends, means, strict=True)
        ],
    }


def pooled_error(results: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return the mean absolute error over several results."""
    count = sum(found["scored"] for found in results)
    error = sum(found["mae"] * found["scored"] for found in results if found["scored"])
    return {"mae": error / count if count else None}


def frames(scores: Scores, capacity: int) -> NDArray[Any]:
    """Return a trace with a frame for each stretch. Every value is kept until it is the oldest."""
    ends = scores[1:, 0][scores[1:, 0] > 0].cumsum()
    trace = np.zeros(len(ends), TRACE)
    trace["rows"], trace["entries"], trace["rate"] = ends, np.minimum(ends, capacity), 1
    return trace
