"""What a sieved window costs, and bounds on that cost."""

import time
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tamis.core.errors import InputError
from tamis.core.units import parse_count, parse_duration, parse_size
from tamis.core.wording import format_cost
from tamis.sieving.aggregates import Floats, Ints
from tamis.sieving.curves import walk
from tamis.sieving.extent import Extent
from tamis.sieving.summary import Summary
from tamis.sieving.windows import Mesh


class Load(NamedTuple):
    """The rows in a sieved window, for each of some sieves."""

    mean: Floats
    peak: Floats


def load(summary: Summary, extent: Extent, mesh: Mesh, ks: Ints) -> Load:
    """Count the rows that each sieve lets through."""
    total, peak = np.zeros(len(ks)), np.zeros(len(ks))
    start, stop = int(extent.edges[0]), int(extent.edges[-1])
    for windows in walk(summary.counts, Mesh(mesh.window, mesh.anchor, False), start, stop):
        for batch in () if windows.block.is_empty else windows.batches(ks):
            rows = windows.answers(ks[batch])[:, 0]
            total[batch] += rows.sum(axis=1)
            peak[batch] = np.maximum(peak[batch], rows.max(axis=1))
    return Load(total / (stop - start), peak)


@dataclass(frozen=True)
class Limits:
    """The most that any one sieved window may cost."""

    rows: int | None
    nbytes: int | None
    seconds: float | None

    @classmethod
    def of(cls, rows: int | None, size: int | str | None, cpu: float | str | None) -> "Limits":
        """Read the options `max_rows`, `max_bytes` and `max_cpu`."""
        seconds = parse_duration(cpu) if isinstance(cpu, str) else cpu
        if seconds is not None and not (isinstance(seconds, Real) and seconds > 0):
            raise InputError(f"max_cpu is seconds or a duration such as '2ms', not {cpu!r}")
        return cls(
            None if rows is None else parse_count(rows, "max_rows"),
            None if size is None else parse_size(size),
            seconds,
        )

    def __bool__(self) -> bool:
        return (self.rows, self.nbytes, self.seconds) != (None, None, None)


class Costs:
    """The cost of each sieve's fullest window, in the units that are limited."""

    def __init__(self, limits: Limits, summary: Summary, peak_rows: Floats) -> None:
        self._each: dict[str, tuple[float, Floats]] = {}
        if limits.rows is not None:
            self._each["rows"] = limits.rows, peak_rows
        if limits.nbytes is not None:
            row_bytes = summary.nbytes_read / sum(summary.received.values())
            self._each["bytes"] = limits.nbytes, np.ceil(peak_rows * row_bytes)
        if limits.seconds is not None:
            self._each["cpu"] = limits.seconds, peak_rows * _seconds_a_row(summary)

    @property
    def affordable(self) -> NDArray[np.bool_]:
        """Which sieves are within every limit."""
        fits: NDArray[np.bool_] = np.all([cost <= most for most, cost in self._each.values()], 0)
        return fits

    def of(self, k: int) -> dict[str, dict[str, float]]:
        """Return each limit beside what k needs."""
        return {
            unit: {"limit": most, "needed": float(cost[k - 1])}
            for unit, (most, cost) in self._each.items()
        }

    def describe(self, k: int, which: str) -> str:
        """Write the "limit", or what is "needed", for people."""
        return " and ".join(format_cost(unit, each[which]) for unit, each in self.of(k).items())


def _seconds_a_row(summary: Summary) -> float:
    """Time the queries on the stream's first rows, on this machine."""
    least = np.inf
    for _ in range(5):
        trial = Summary(summary.clock, summary.queries, spill=False)
        # thread_time ticks too coarsely on Windows, and the best of five is as good.
        start = time.perf_counter()
        for stream, rows in summary.samples.items():
            trial.update(rows, stream)
        least = min(least, time.perf_counter() - start)
    return least / sum(trial.received.values())
