"""Kernels that answer an aggregate on every sieved window of a block of steps.

A running sum would subtract what leaves the window, and keep the rounding of a spike long after
it. Doubling only ever adds: two sets of h holes make one of 2h, in a loop that vectorises.
"""

import math

import numpy as np

from tamis._jit import inline, lean
from tamis.sieving.kinds import AVG, COUNT, MAX, MIN, STDDEV, SUM
from tamis.sieving.tally_kernels import Floats, Ints, pool

BY_K = -1
"""In place of the steps to scale counts and sums to: multiply them by k."""


@lean
def answer_sieves(
    kind: int, planes: Floats, sieves: Ints, scaled_to: int, work: Floats, out: Floats
) -> None:
    """Fill out[sieve, group, window], for sieves given as rows of (k, holes, first hole).

    `planes` holds one group's steps after another's. `work` is [4, 3, a group's steps].
    """
    length, windows = work.shape[2], out.shape[2]
    for group in range(out.shape[1]):
        start = group * length
        steady = _steady_count(planes[0, start : start + length])
        for index in range(len(sieves)):
            k, holes, first = sieves[index, 0], sieves[index, 1], start + sieves[index, 2]
            answers = out[index, group]
            scale = float(k) if scaled_to == BY_K else scaled_to / holes if scaled_to else 1.0
            if kind == STDDEV:
                moments, at = _fold(kind, planes, first, k, holes, windows, work[0], work[1])
                _deviations(moments[0, at:], moments[2, at:], answers)
                continue
            source = planes[:1] if kind == COUNT else planes[1:]
            folded, at = _fold(kind, source, first, k, holes, windows, work[0], work[1])
            if kind in (SUM, AVG) and steady == 0:
                counts, since = _fold(COUNT, planes, first, k, holes, windows, work[2], work[3])
                _by_counts(kind, folded[0, at:], counts[0, since:], scale, answers)
            else:
                scale = scale if kind <= SUM else 1 / (steady * holes) if kind == AVG else 1.0
                _scaled(folded[0, at:], scale, answers)


@inline
def _steady_count(counts: Floats) -> float:
    """Return the count that every step has, or 0. It spares regular series half the work."""
    unequal = 0
    for index in range(len(counts)):
        unequal += counts[index] != counts[0]
    return 0.0 if unequal else float(counts[0])


@lean
def _fold(
    kind: int, steps: Floats, first: int, k: int, holes: int, windows: int, a: Floats, b: Floats
) -> tuple[Floats, int]:
    """Combine steps first + w, first + w + k, … for each window w; return where the results are."""
    bit = 1
    while bit * 2 <= holes:
        bit *= 2
    held, at, done = steps, first, 1
    while done < holes:
        if done == holes // bit:
            other, other_at, more = held, at, done
            bit //= 2
        else:
            other, other_at, more = steps, first, 1
        length = windows + (holes - done - more) * k
        _combine(kind, held, at, other, other_at + done * k, a, length)
        held, at, done = a, 0, done + more
        a, b = b, a
    return held, at


@inline
def _combine(
    kind: int, left: Floats, at: int, right: Floats, right_at: int, out: Floats, length: int
) -> None:
    x, y, z = left[0, at:], right[0, right_at:], out[0]
    if kind == MIN:
        for index in range(length):
            z[index] = x[index] if x[index] < y[index] else y[index]
    elif kind == MAX:
        for index in range(length):
            z[index] = x[index] if x[index] > y[index] else y[index]
    else:
        for index in range(length):
            z[index] = x[index] + y[index]
    if kind == STDDEV:
        x_mean, y_mean, z_mean, z_squares = left[1, at:], right[1, right_at:], out[1], out[2]
        for index in range(length):
            z_mean[index], z_squares[index] = pool(x[index], x_mean[index], y[index], y_mean[index])
        x_squares, y_squares = left[2, at:], right[2, right_at:]
        for index in range(length):
            z_squares[index] += x_squares[index] + y_squares[index]


@inline
def _scaled(values: Floats, scale: float, out: Floats) -> None:
    for index in range(len(out)):
        out[index] = values[index] * scale


@inline
def _by_counts(kind: int, sums: Floats, counts: Floats, scale: float, out: Floats) -> None:
    if kind == AVG:
        for index in range(len(out)):
            out[index] = sums[index] / counts[index]
    else:
        for index in range(len(out)):
            out[index] = sums[index] * scale if counts[index] > 0 else math.nan


@inline
def _deviations(counts: Floats, squares: Floats, out: Floats) -> None:
    for index in range(len(out)):
        variance = squares[index] / (counts[index] - 1)
        out[index] = np.sqrt(variance) if counts[index] > 1 else math.nan


@lean
def hide_absent(counts: Floats, answers: Floats) -> None:
    """Take away the answer of each group that has no row."""
    for index in range(len(answers)):
        answers[index] = answers[index] if counts[index] > 0 else math.nan


@lean
def follow_clock(pairs: Floats, ks: Ints, first_step: int, window: int, out: Floats) -> None:
    """Pick each window's answer under a sieve that keeps the steps divisible by k.

    `pairs` holds two moving sieves for each k, with window // k holes and with one more.
    """
    for index in range(len(ks)):
        k = ks[index]
        for group in range(out.shape[1]):
            answers, start = out[index, group], 0
            for hole in range(-first_step % k, len(answers) + k - 1, k):
                # A window whose first hole is early enough in it has room for the extra one.
                for extra in range(2):
                    stop = min(hole + 1 - (0 if extra else window % k), len(answers))
                    stretch = answers[start : max(start, stop)]
                    answer = pairs[2 * index + extra, group, hole]
                    for place in range(len(stretch)):
                        stretch[place] = answer
                    start += len(stretch)
