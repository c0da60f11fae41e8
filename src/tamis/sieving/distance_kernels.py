"""Distances between full[group, window] and sieved[sieve, group, window].

An answer that is not finite is no answer. A window with no full answer has no error.
"""

import math

from tamis.jit import inline, lean
from tamis.sieving.aggregates import Floats, Ints, add_in_any_order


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
def list_ends(answers: Floats, work: Floats, ends: Floats) -> None:
    """Describe each window's top list by ends[:, window]: its last answer, its ties, its length.

    `work` is [the list's length + 1, any number of windows], for that many lists side by side.
    """
    for start in range(0, ends.shape[1], work.shape[1]):
        count = min(work.shape[1], ends.shape[1] - start)
        for place in range(len(work)):
            for window in range(count):
                work[place, window] = -math.inf if place else math.inf
        for group in range(len(answers)):
            for place in range(min(group + 1, len(work) - 1), 0, -1):
                _insert(answers[group, start : start + count], work[place - 1], work[place])
        last, ties, length = ends[0, start : start + count], ends[1, start:], ends[2, start:]
        for window in range(count):
            last[window], ties[window], length[window] = math.inf, 0.0, 0.0
        for place in range(1, len(work)):
            _extend(work[place], last, ties, length)


@inline
def _insert(answers: Floats, above: Floats, here: Floats) -> None:
    """One step of an insertion sort, in all windows at once."""
    for window in range(len(answers)):
        answer, held, upper = answers[window], here[window], above[window]
        held = answer if (answer > held) & (answer < math.inf) else held
        here[window] = held if held < upper else upper


@inline
def _extend(answers: Floats, last: Floats, ties: Floats, length: Floats) -> None:
    for window in range(len(last)):
        answer, before, tied = answers[window], last[window], ties[window]
        listed = answer > -math.inf
        ties[window] = (tied if (answer == before) | (not listed) else 0.0) + listed
        last[window] = answer if listed else before
        length[window] += listed


@lean
def missed_shares(
    full: Floats, full_ends: Floats, sieved: Floats, ends: Floats, out: Floats
) -> None:
    """The share of the full top list that one sieve's misses, given the `list_ends` of both.

    A group that ties with the last of the full list is as good as it. Of groups that tie for
    the sieve's last places, the earlier are taken.
    """
    least, wanted, last, ties = full_ends[0], full_ends[2], ends[0], ends[1]
    for window in range(len(out)):
        out[window] = wanted[window]
    for group in range(len(full)):
        truths, answers = full[group], sieved[group]
        for window in range(len(out)):
            answer, truth = answers[window], truths[window]
            tied = (answer == last[window]) & (ties[window] > 0)
            listed = tied | (answer > last[window]) & (answer < math.inf)
            out[window] -= listed & (truth >= least[window]) & (truth < math.inf)
            ties[window] -= tied
    for window in range(len(out)):
        out[window] = max(out[window], 0.0) / max(wanted[window], 1.0)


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
