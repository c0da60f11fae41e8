"""Sizing a miner's arrays from its budget, before any is allocated."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.core.errors import BudgetError, SnapshotError
from tamis.core.snapshot import Arrays, Shapes
from tamis.core.units import format_size, parse_size

MOST_MEMORY = 2**32
_CACHE_LINE = 64


def parse_budget(memory: int | str) -> int:
    """Return a memory budget in bytes."""
    size = parse_size(memory)
    if size > MOST_MEMORY:
        raise BudgetError(f"the most memory that a miner takes is {format_size(MOST_MEMORY)}")
    return size


def too_small(memory: int, what: str, least: int) -> BudgetError:
    """Build the error for a budget that cannot hold `what`."""
    return BudgetError(
        f"{format_size(memory)} is too small for {what}; the least that would do is "
        f"{format_size(least)}"
    )


def layout_bytes(shapes: Shapes) -> int:
    """Return the bytes that `allocate` takes."""
    return sum(
        dtype.itemsize * math.prod(shape) + _slack(dtype) for dtype, shape in shapes.values()
    )


def allocate(shapes: Shapes) -> dict[str, NDArray[Any]]:
    """Return zeroed arrays. Those of float32 start on a cache line, where lanes load fastest."""
    arrays = {}
    for name, (dtype, shape) in shapes.items():
        if slack := _slack(dtype):
            size = dtype.itemsize * math.prod(shape)
            block = np.zeros(size + slack, np.uint8)
            start = -block.__array_interface__["data"][0] % _CACHE_LINE
            arrays[name] = block[start : start + size].view(dtype).reshape(shape)
        else:
            arrays[name] = np.zeros(shape, dtype)
    return arrays


def check_shapes(shapes: Shapes, stored: Arrays) -> None:
    """Refuse a snapshot's arrays unless they are just these."""
    found = {name: (array.dtype.str, array.shape) for name, array in stored.items()}
    require(
        found == {name: (dtype.str, shape) for name, (dtype, shape) in shapes.items()},
        "its arrays do not fit its settings",
    )


def copy_into(target: NDArray[Any], source: NDArray[Any]) -> None:
    """Copy an array of the same shape. Records go whole, where NumPy would go field by field."""
    if target.dtype.names:
        opaque = np.dtype((np.void, target.itemsize))
        target, source = target.view(opaque), source.view(opaque)
    target[...] = source


def as_stored(shapes: Shapes, stored: Arrays, names: Iterable[str]) -> Shapes:
    """Return these shapes with the lengths that the named arrays have in a snapshot.

    The release that wrote it may have shared a budget out by other rules.
    """
    return {**shapes} | {
        name: (shapes[name][0], (len(stored[name]), *shapes[name][1][1:])) for name in names
    }


def fields_of(records: NDArray[Any]) -> dict[str, Any]:
    """Return the first record as Python values, which are checked ten times faster than NumPy's."""
    return dict(zip(records.dtype.names or (), records.item(0), strict=True))


def within(values: NDArray[Any], least: float, beyond: float) -> bool:
    """Tell whether all values are from `least` up to but not `beyond`. A NaN is within no range."""
    return bool(((values >= least) & (values < beyond)).all())


def require(holds: object, fault: str) -> None:
    """Refuse a snapshot that breaks something that kernels rely on."""
    if not holds:
        raise SnapshotError(f"the snapshot is inconsistent: {fault}")


def largest(fits: Callable[[int], bool], most: int, step: int = 1) -> int:
    """Return the largest multiple of `step` up to `most` that fits, or 0."""
    return step * bisect_left(range(step, most + 1, step), True, key=lambda size: not fits(size))


def least_budget(needed: Callable[[int], int], memory: int) -> int:
    """Return the first budget from `memory` up that is enough, when needs grow with the budget."""
    while (need := needed(memory)) > memory:
        memory = parse_size(format_size(need))  # as the user will type it
    return memory


def _slack(dtype: np.dtype[Any]) -> int:
    return _CACHE_LINE if dtype == np.float32 else 0
