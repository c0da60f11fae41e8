"""Distances between full[group, window] and sieved[sieve, group, window].

An answer that is not finite is no answer. A window with no full answer has no error.
"""

import math

import numpy as np

from tamis._jit import inline, kernel, lean
from tamis.sieving.tally_kernels import Floats, Ints, add_in_any_order


@inline
def _or_zero(answer: float) -> float:
    return answer if abs(answer) < math.inf else 0.0


@lean
def relative_errors(full: Floats, inverse: Floats, sieved: Floats, errors: Floats) -> None:
    """|full − sieved| / |full|, capped at 1. `inverse` is 1 / |full|, and 0 for no answer."""
    truth = full[0]
    for sieve in range(len(errors)):
        answers, out = sieved[sieve, 0], errors[sieve]
        for window in range(len(out)):
            gap = abs(truth[window] - answers[window])
            error = gap * inverse[window]
            error = error if error < 1.0 else 1.0
            out[window] = 0.0 if (gap == 0) | (inverse[window] == 0) else error


@lean
def summed_gaps(full: Floats, sieved: Floats, errors: Floats) -> None:
    """The sum over groups of |full − sieved|, where a missing answer counts as 0."""
    for sieve in range(len(errors)):
        out = errors[sieve]
        for window in range(len(out)):
            out[window] = 0.0
        for group in range(len(full)):
            truth, answers = full[group], sieved[sieve, group]
            for window in range(len(out)):
                out[window] += abs(_or_zero(truth[window]) - _or_zero(answers[window]))


@kernel
def missed_shares(full: Floats, sieved: Floats, length: int, errors: Floats) -> None:
    """The share of the full top list that the sieved one misses.

    A group that ties with the last of the full list is as good as it.
    """
    best, scores = np.empty(length, np.int64), np.empty(length)
    for window in range(errors.shape[1]):
        wanted = _top(full, window, best, scores)
        least = scores[max(wanted - 1, 0)]
        for sieve in range(len(errors)):
            hits = 0
            for place in range(_top(sieved[sieve], window, best, scores)):
                hits += least <= full[best[place], window] < math.inf
            errors[sieve, window] = 1 - min(hits, wanted) / wanted if wanted else 0.0


@inline
def _top(answers: Floats, window: int, best: Ints, scores: Floats) -> int:
    """Fill the top list, with the earlier group first in a tie; return its length."""
    held, bar = 0, -math.inf
    for group in range(len(answers)):
        score = answers[group, window]
        if bar < score < math.inf:
            held = min(held + 1, len(best))
            place = held - 1
            while place > 0 and scores[place - 1] < score:
                best[place], scores[place] = best[place - 1], scores[place - 1]
                place -= 1
            best[place], scores[place] = group, score
            bar = scores[held - 1] if held == len(best) else bar
    return held


@lean
def add_by_part(errors: Floats, edges: Ints, sums: Floats) -> None:
    """Add errors[sieve, window] to sums[sieve, part], for parts that start at `edges`."""
    for part in range(len(edges) - 1):
        for sieve in range(len(errors) if edges[part] < edges[part + 1] else 0):
            stretch = errors[sieve, edges[part] : edges[part + 1]]
            total = 0.0
            for window in range(len(stretch)):
                total = add_in_any_order(total, stretch[window])
            sums[sieve, part] += total
