"""Kernels that answer an aggregate on every sieved window of a block of steps.

A running sum would subtract what leaves the window, and keep the rounding of a spike long after
it. Doubling only ever adds: two sets of h holes make one of 2h, in a loop that vectorises.
"""

import math

import numpy as np

from tamis.jit import inline, lean
from tamis.sieving.aggregates import AVG, COUNT, MAX, MIN, PRESENT, STDDEV, SUM, Floats, Ints, pool

BY_K = -1
"""In place of the steps to scale counts and sums to: multiply them by k."""
_TILE = 1024

Halves = tuple[Floats, int, Floats, int]
"""Two sets of planes, each with the place at which its windows start."""


def work_for(length: int, windows: int) -> Floats:
    """Return scratch space for folding a stretch of steps, as much at a time as stays in cache."""
    reach = length - windows
    return np.empty((4, 3, min(max(_TILE, 8 * reach), windows) + reach))


@inline
def tile_of(work: Floats, length: int, windows: int) -> int:
    """Return how many windows that space takes at a time."""
    return int(work.shape[2]) - length + windows


@lean
def answer_sieves(
    kind: int, planes: Floats, sieves: Ints, scaled_to: int, work: Floats, out: Floats
) -> None:
    """Fill out[sieve, group, window], for sieves given as rows of (k, holes, first hole).

    `planes` holds one group's steps after another's.
    """
    length, none = planes.shape[1] // out.shape[1], math.nan if kind == PRESENT else 0.0
    tile, kind = tile_of(work, length, out.shape[2]), COUNT if kind == PRESENT else kind
    for group in range(out.shape[1]):
        counts = planes[0, group * length : (group + 1) * length]
        steady = _steady_count(counts) if kind in (SUM, AVG) else 1.0
        for done in range(0, out.shape[2], tile):
            start, windows = group * length + done, min(tile, out.shape[2] - done)
            for index in range(len(sieves)):
                k, holes, first = sieves[index, 0], sieves[index, 1], start + sieves[index, 2]
                answers = out[index, group, done : done + windows]
                scale = float(k) if scaled_to == BY_K else scaled_to / holes if scaled_to else 1.0
                source = planes if kind in (COUNT, STDDEV) else planes[1:]
                halves = fold(kind, source, first, k, holes, windows, work[0], work[1])
                if kind >= MIN:
                    _combine(kind, halves, work[2], windows)
                    _finish(kind, work[2], answers)
                elif steady == 0:
                    rows = fold(COUNT, planes, first, k, holes, windows, work[2], work[3])
                    _by_counts(kind, halves, rows, scale, answers)
                else:
                    _scaled(halves, 1 / (steady * holes) if kind == AVG else scale, none, answers)


@inline
def _steady_count(counts: Floats) -> float:
    """Return the count that every step has, or 0. It spares regular series half the work."""
    unequal = 0
    for index in range(len(counts)):
        unequal += counts[index] != counts[0]
    return 0.0 if unequal else float(counts[0])


@lean
def fold(
    kind: int, steps: Floats, first: int, k: int, holes: int, windows: int, a: Floats, b: Floats
) -> Halves:
    """Combine steps first + w, first + w + k, … for each window w, until two halves are left.

    The caller combines those in the pass that uses them.
    """
    if holes == 1:
        if kind in (MIN, MAX):
            return steps, first, steps, first
        for plane in range(len(a)):
            for window in range(windows):
                a[plane, window] = 0.0
        return steps, first, a, 0
    bit = 1
    while bit * 2 <= holes:
        bit *= 2
    held, at, done = steps, first, 1
    while True:
        if done == holes // bit:
            halves, done, bit = (held, at, held, at + done * k), 2 * done, bit // 2
        else:
            halves, done = (held, at, steps, first + done * k), done + 1
        if done == holes:
            return halves
        _combine(kind, halves, a, windows + (holes - done) * k)
        held, at, a, b = a, 0, b, a


@inline
def plane_of(halves: Halves, plane: int) -> tuple[Floats, Floats]:
    """Return one plane of each half."""
    return halves[0][plane, halves[1] :], halves[2][plane, halves[3] :]


@inline
def _combine(kind: int, halves: Halves, out: Floats, length: int) -> None:
    (x, y), z = plane_of(halves, 0), out[0]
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
        (x_mean, y_mean), z_mean, z_squares = plane_of(halves, 1), out[1], out[2]
        for index in range(length):
            z_mean[index], z_squares[index] = pool(x[index], x_mean[index], y[index], y_mean[index])
        x_squares, y_squares = plane_of(halves, 2)
        for index in range(length):
            z_squares[index] += x_squares[index] + y_squares[index]


@inline
def _scaled(sums: Halves, scale: float, none: float, out: Floats) -> None:
    x, y = plane_of(sums, 0)
    for index in range(len(out)):
        total = x[index] + y[index]
        out[index] = total * scale if total != 0 else none


@inline
def _by_counts(kind: int, sums: Halves, counts: Halves, scale: float, out: Floats) -> None:
    (x, y), (some, more) = plane_of(sums, 0), plane_of(counts, 0)
    if kind == AVG:
        for index in range(len(out)):
            out[index] = (x[index] + y[index]) / (some[index] + more[index])
    else:
        for index in range(len(out)):
            total = (x[index] + y[index]) * scale
            out[index] = total if some[index] + more[index] > 0 else math.nan


@inline
def _finish(kind: int, planes: Floats, out: Floats) -> None:
    first, squares = planes[0], planes[2]
    if kind == STDDEV:
        for index in range(len(out)):
            variance = squares[index] / (first[index] - 1)
            out[index] = np.sqrt(variance) if first[index] > 1 else math.nan
    else:
        for index in range(len(out)):
            out[index] = first[index] if abs(first[index]) < math.inf else math.nan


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
