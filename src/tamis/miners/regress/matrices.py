"""The two products of vectors and matrices in which all learning spends its time."""

import numpy as np
from numpy.typing import NDArray

from tamis.jit import ON_DEVICE, helper, inline
from tamis.jit.lanes import LANES, Lanes, load, multiply_add, splat, store, total

Floats = NDArray[np.float32]
Float = np.float32
ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)


@helper
def multiply(values: Floats, matrix: Floats, out: Floats) -> None:
    """Write `values @ matrix` to the start of `out`. Values past the last row are not read."""
    height, width = matrix.shape
    whole = width & -LANES
    for at in range(0, whole, LANES):
        # Two sums, so that neither waits long for its own last addition.
        sums = _every_other(values, matrix, 0, at)
        store(out, at, sums + _every_other(values, matrix, 1, at) if height > 1 else sums)
    for column in range(whole, width):
        found = ZERO
        for row in range(height):
            found += values[row] * matrix[row, column]
        out[column] = found


@inline
def _every_other(values: Floats, matrix: Floats, first: int, at: int) -> Lanes:
    sums = splat(values[first]) * load(matrix, first * matrix.shape[1] + at)
    for row in range(first + 2, len(matrix), 2):
        value = values[np.uintp(row)]
        if not _is_skipped(value):
            sums = multiply_add(splat(value), load(matrix, row * matrix.shape[1] + at), sums)
    return sums


@inline
def _is_skipped(value: Float) -> bool:
    """Most features of a category are 0. A device gains by a branch where this machine loses."""
    return ON_DEVICE and bool(value == ZERO)


@helper
def add_outer(matrix: Floats, keep: Float, left: Floats, right: Floats, factor: Float) -> None:
    """Set `matrix` to `keep * matrix + factor * outer(left, right)`."""
    height, width = matrix.shape
    whole, fades = width & -LANES, keep != ONE
    for at in range(0, whole, LANES):
        added = load(right, at) * splat(factor)
        for row in range(height):
            place, value = row * width + at, left[np.uintp(row)]
            if fades:
                kept = load(matrix, place) * splat(keep)
                store(matrix, place, multiply_add(splat(value), added, kept))
            elif not _is_skipped(value):
                store(matrix, place, multiply_add(splat(value), added, load(matrix, place)))
    for column in range(whole, width):
        for row in range(height):
            matrix[row, column] = matrix[row, column] * keep + left[row] * right[column] * factor


@inline
def dot(left: Floats, right: Floats) -> Float:
    """Return the inner product, over the length of `left`."""
    whole, found = len(left) & -LANES, ZERO
    if whole:
        sums = load(left, 0) * load(right, 0)
        for at in range(LANES, whole, LANES):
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
