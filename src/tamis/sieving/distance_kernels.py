"""Distances between full[group, window] and sieved[sieve, group, window].

An answer that is not finite is no answer. A window with no full answer has no error.
"""

import math

from tamis._jit import inline, lean
from tamis.sieving.tally_kernels import Floats, Ints, add_in_any_order


@inline
def _or_zero(answer: float) -> float:
    return answer if abs(answer) < math.inf else 0.0


@lean
def inverse_sizes(full: Floats, inverse: Floats, answered: Floats) -> None:
    """Fill 1 / the sum over groups of |full|, and whether any has an answer; else both are 0."""
    for window in range(len(inverse)):
        inverse[window], answered[window] = 5e-324, 0.0
    for group in range(len(full)):
        answers = full[group]
        for window in range(len(inverse)):
            inverse[window] += abs(_or_zero(answers[window]))
            answered[window] = 1.0 if abs(answers[window]) < math.inf else answered[window]
    for window in range(len(inverse)):
        inverse[window] = answered[window] / inverse[window]


@lean
def relative_errors(full: Floats, inverse: Floats, sieved: Floats) -> None:
    """Replace the answers of one group by |full − sieved| / |full|, capped at 1."""
    truth = full[0]
    for sieve in range(len(sieved)):
        answers = sieved[sieve, 0]
        for window in range(len(answers)):
            gap = abs(truth[window] - answers[window])
            error = gap * inverse[window]
            error = error if error < 1.0 else 1.0
            answers[window] = 0.0 if (gap == 0) | (inverse[window] == 0) else error


@lean
def summed_gaps(full: Floats, sieved: Floats, scales: Floats, most: float, errors: Floats) -> None:
    """The sum over groups of |full − sieved|, scaled and capped. A missing answer counts as 0."""
    for sieve in range(len(errors)):
        out = errors[sieve]
        for window in range(len(out)):
            out[window] = 0.0
        for group in range(len(full)):
            truth, answers = full[group], sieved[sieve, group]
            for window in range(len(out)):
                out[window] += abs(_or_zero(truth[window]) - _or_zero(answers[window]))
        for window in range(len(out)):
            scaled = min(out[window] * scales[window], most)
            out[window] = 0.0 if (out[window] == 0) | (scales[window] == 0) else scaled


@lean
def missed_shares(full: Floats, sieved: Floats, work: Floats, errors: Floats) -> None:
    """The share of the full top list that the sieved one misses.

    A group that ties with the last of the full list is as good as it. `work` is [3, the list's
    length + 1, any number of windows]: the lists of that many windows are made side by side.
    """
    best, scores, truths = work[0], work[1], work[2]
    for start in range(0, errors.shape[1], work.shape[2]):
        count = min(work.shape[2], errors.shape[1] - start)
        _top(full, full, start, count, best, truths)
        wanted, least = best[0], truths[0]
        for window in range(count):
            wanted[window], least[window] = 0.0, math.inf
            for place in range(1, len(best)):
                if best[place, window] > -math.inf:
                    wanted[window], least[window] = place, best[place, window]
        for sieve in range(len(errors)):
            _top(sieved[sieve], full, start, count, scores, truths)
            out = errors[sieve, start:]
            for window in range(count):
                hits = 0.0
                for place in range(1, len(best)):
                    hits += least[window] <= truths[place, window] < math.inf
                out[window] = max(wanted[window] - hits, 0.0) / max(wanted[window], 1.0)


@lean
def _top(
    answers: Floats, full: Floats, start: int, count: int, scores: Floats, truths: Floats
) -> None:
    """Fill places 1 on with the top answers and their groups' full ones; in a tie, the earlier."""
    for place in range(len(scores)):
        for window in range(count):
            scores[place, window] = -math.inf if place else math.inf
    for place in range(1, len(scores)):
        for window in range(count):
            truths[place, window] = math.nan
    for group in range(len(answers)):
        new, truth = answers[group, start:], full[group, start:]
        for place in range(len(scores) - 1, 0, -1):
            if not _insert(new, truth, count, scores, truths, place):
                break


@inline
def _insert(
    new: Floats, truth: Floats, count: int, scores: Floats, truths: Floats, place: int
) -> int:
    """One step of an insertion sort, in all windows at once; count those that must go on."""
    here, above, truth_here, truth_above = (
        scores[place],
        scores[place - 1],
        truths[place],
        truths[place - 1],
    )
    rising = 0
    for window in range(count):
        score = new[window] if new[window] < math.inf else -math.inf
        mine, upper, held, moved = (
            truth[window],
            above[window],
            truth_here[window],
            truth_above[window],
        )
        enters, rises = score > here[window], score > upper
        truth_here[window] = moved if rises else mine if enters else held
        here[window] = min(max(score, here[window]), upper)
        rising += rises
    return rising


@lean
def add_by_part(errors: Floats, edges: Ints, sums: Floats) -> None:
    """Add errors[sieve, window] to sums[sieve, part], for parts that start at `edges`."""
    for part in range(len(edges) - 1):
        start, stop = max(edges[part], 0), min(edges[part + 1], errors.shape[1])
        for sieve in range(len(errors) if start < stop else 0):
            stretch = errors[sieve, start:stop]
            total = 0.0
            for window in range(len(stretch)):
                total = add_in_any_order(total, stretch[window])
            sums[sieve, part] += total
