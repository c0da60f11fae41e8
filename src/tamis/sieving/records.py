"""Windows of per-step predictors, each with a later step's target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tamis.sieving.aggregates import Floats, Ints
from tamis.sieving.curves import Steps
from tamis.sieving.windows import Mesh, sieve_windows

_NUMBERS_AT_ONCE = 2**21


class Records(NamedTuple):
    """Training records, and the step at which each one's window starts."""

    starts: Ints
    predictors: Floats
    targets: Floats

    def where(self, keep: np.ndarray | slice) -> "Records":
        """Return some of them."""
        return Records(self.starts[keep], self.predictors[keep], self.targets[keep])


@dataclass(frozen=True)
class Series:
    """The steps that records are cut from. The target lies `horizon` steps past a window's end."""

    predictors: Sequence[Steps]
    target: Steps
    mesh: Mesh
    horizon: int

    def records(self, k: int, start: int, stop: int, *, keep_gaps: bool = False) -> Records:
        """Return the windows that start at steps `start` to `stop`; views, where they can be.

        A record has each predictor's holes in turn, oldest first. One with no target is left out,
        and so is one with a missing predictor unless `keep_gaps`.
        """
        window, count = self.mesh.window, stop - start
        columns, views = self._holes(k, start, count)
        targets = _values(self.target, start + window - 1 + self.horizon, count)
        usable = ~np.isnan(targets)
        for values, view in zip(columns, views, strict=True):
            if not keep_gaps and np.isnan(values).any():
                for hole in view.T:
                    usable &= ~np.isnan(hole)
        records = Records(
            np.arange(start, stop), views[0] if len(views) == 1 else np.hstack(views), targets
        )
        if self.mesh.anchor == "clock":
            on_the_clock = slice(-(start + window - 1) % k, None, k)
            records, usable = records.where(on_the_clock), usable[on_the_clock]
        return records if usable.all() else records.where(usable)

    def windows(self, k: int, start: int, count: int) -> Floats:
        """Return only the predictors of some windows, whose targets may be yet to come."""
        return np.hstack(self._holes(k, start, count)[1])

    def mostly_has_gaps(self, start: int, stop: int) -> bool:
        """Tell whether most of the windows that have a target lack a predictor at some step."""
        window, whole, targets = self.mesh.window, 0, 0
        for first in range(start, stop, _NUMBERS_AT_ONCE):
            count = min(_NUMBERS_AT_ONCE, stop - first)
            usable = ~np.isnan(_values(self.target, first + window - 1 + self.horizon, count))
            targets += int(usable.sum())
            for steps in self.predictors:
                gaps = np.append(0, np.isnan(_values(steps, first, count + window - 1)).cumsum())
                usable &= gaps[window:] == gaps[:-window]
            whole += int(usable.sum())
        return 2 * whole < targets

    def stream(
        self, k: int, start: int, stop: int, *, keep_gaps: bool = False
    ) -> Iterator[Records]:
        """Yield the same records a few megabytes at a time."""
        size = max(_NUMBERS_AT_ONCE // (len(self.predictors) * self.mesh.holes(k)), 64)
        size = min(size, 2**16)
        for first in range(start, stop, size):
            records = self.records(k, first, min(first + size, stop), keep_gaps=keep_gaps)
            if len(records.starts):
                yield records

    def _holes(self, k: int, start: int, count: int) -> tuple[list[Floats], list[Floats]]:
        """Return each predictor's steps, and its sieved windows as a view of those."""
        window, anchor = self.mesh.window, "start" if self.mesh.anchor == "start" else "end"
        columns = [_values(steps, start, count + window - 1) for steps in self.predictors]
        return columns, [sieve_windows(values, window, k, anchor) for values in columns]


def _values(steps: Steps, start: int, count: int) -> Floats:
    values, size = np.empty(count), steps.block_windows(1)
    for first in range(0, count, size):
        values[first : first + size] = steps.block(
            start + first, min(size, count - first)
        ).each_step()
    values[np.isinf(values)] = np.nan
    return values
