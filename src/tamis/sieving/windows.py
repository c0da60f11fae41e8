"""Sieves over windows: where their holes are, and sieved windows as views."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tamis.core.errors import InputError, unknown_name
from tamis.core.units import parse_count

ANCHORS = ("end", "start", "clock")


@dataclass(frozen=True)
class Mesh:
    """The sieves of one window size.

    Holes count back from the newest step ("end"), on from the oldest ("start"), or are the steps
    that k divides ("clock"). With `scaled`, counts and sums stand for the whole window.

    >>> Mesh(60).holes(7), Mesh(60).first_hole(7)
    (9, 3)
    """

    window: int
    anchor: str = "end"
    scaled: bool = True
    weighted: bool = False
    """Scale by k instead, as a row must be that is kept before its windows are known."""

    def __post_init__(self) -> None:
        if self.anchor not in ANCHORS:
            raise unknown_name("anchor", str(self.anchor), ANCHORS)

    @cached_property
    def sieves(self) -> NDArray[np.int64]:
        """A row of (k, holes, first hole) for each k, as the kernels take them."""
        return np.array([self.ks, self.holes(self.ks), self.first_hole(self.ks)]).T.copy()

    @cached_property
    def ks(self) -> NDArray[np.int64]:
        """Every sieve, from 1 to the window."""
        return np.arange(1, self.window + 1)

    def holes(self, k: Any) -> Any:
        """Return the number of steps that k keeps; fixed to the clock, the most it keeps."""
        return -(-self.window // k)

    def first_hole(self, k: Any) -> Any:
        """Return the place of the oldest step that k keeps."""
        return k * 0 if self.anchor == "start" else (self.window - 1) % k

    def checked(self, k: object) -> int:
        """Return a k that a user gave."""
        if (whole := parse_count(k, "k")) > self.window:
            raise InputError(f"k is at most the window, {self.window}, not {whole}")
        return whole


def sieve_windows(values: Any, window: int, k: int = 1, anchor: str = "start") -> NDArray[Any]:
    """Return steps 1, 1 + k, … of each sliding window, as a read-only view of `values`.

    The shape is (windows, holes), or (windows, holes, columns). With `anchor="end"` the holes
    count back from the newest step.

    >>> sieve_windows(np.arange(6), window=4, k=2)
    array([[0, 2],
           [1, 3],
           [2, 4]])
    >>> sieve_windows(np.arange(6), window=4, k=2, anchor="end")[0]
    array([1, 3])
    """
    if anchor not in ("start", "end"):
        raise unknown_name("anchor", str(anchor), ["start", "end"])
    mesh = Mesh(parse_count(window, "window"), anchor)
    k = mesh.checked(k)
    try:
        steps = np.asarray(values)
    except ValueError as error:
        raise InputError(f"these values are not an array: {error}") from error
    if steps.ndim == 0:
        raise InputError(f"values come as an array or a column, not as {type(values).__name__}")
    if len(steps) < window:
        raise InputError(f"there are {len(steps):,} steps, fewer than one window of {window:,}")
    windows = np.moveaxis(sliding_window_view(steps, mesh.window, axis=0), -1, 1)
    return windows[:, mesh.first_hole(k) :: k]
