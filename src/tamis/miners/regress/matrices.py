"""The two products of vectors and matrices in which all learning spends its time."""

import numpy as np
from numpy.typing import NDArray

from tamis.jit import helper, inline
from tamis.jit.lanes import LANES, load, multiply_add, splat, store, total

Floats = NDArray[np.float32]
Float = np.float32
ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)


@helper
def multiply(values: Floats, matrix: Floats, out: Floats) -> None:
    """Write `values @ matrix` to the start of `out`. Values past the last row are not read."""
    height, width = matrix.shape
    fours, whole = height & -4, width & -LANES
    for at in range(0, whole, LANES):
        a = b = c = d = splat(0)  # four sums, so that none waits for the one before
        for row in range(0, fours, 4):
            place, here = row * width + at, np.uintp(row)
            a = multiply_add(splat(values[here]), load(matrix, place), a)
            b = multiply_add(splat(values[here + _1]), load(matrix, place + width), b)
            c = multiply_add(splat(values[here + _2]), load(matrix, place + 2 * width), c)
            d = multiply_add(splat(values[here + _3]), load(matrix, place + 3 * width), d)
        for row in range(fours, height):
            a = multiply_add(splat(values[row]), load(matrix, row * width + at), a)
        store(out, at, (a + b) + (c + d))
    for column in range(whole, width):
        found = ZERO
        for row in range(height):
            found += values[row] * matrix[row, column]
        out[column] = found


@helper
def add_outer(matrix: Floats, keep: Float, left: Floats, right: Floats, factor: Float) -> None:
    """Set `matrix` to `keep * matrix + factor * outer(left, right)`."""
    height, width = matrix.shape
    whole, kept = width & -LANES, splat(keep)
    for at in range(0, whole, LANES):
        added = load(right, at) * splat(factor)
        for row in range(height):
            place = row * width + at
            store(matrix, place, multiply_add(splat(left[row]), added, load(matrix, place) * kept))
    for column in range(whole, width):
        for row in range(height):
            matrix[row, column] = matrix[row, column] * keep + left[row] * right[column] * factor


@inline
def dot(left: Floats, right: Floats) -> Float:
    """Return the inner product, over the length of `left`."""
    whole, sums = len(left) & -LANES, splat(0)
    for at in range(0, whole, LANES):
        sums = multiply_add(load(left, at), load(right, at), sums)
    found = total(sums)
    for at in range(whole, len(left)):
        found += left[at] * right[at]
    return found


@helper
def clear(rows: Floats) -> None:
    """Zero a matrix of scratch space, so that equal models have equal bytes."""
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            rows[row, column] = ZERO


@helper
def clipped(value: Float, limit: Float) -> Float:
    """Return the nearest value to this one from `-limit` to `limit`."""
    return max(min(value, limit), -limit)


_1, _2, _3 = np.uintp(1), np.uintp(2), np.uintp(3)  # unsigned indices need no test for wrapping
