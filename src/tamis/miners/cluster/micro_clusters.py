"""The many small centres that sum up a stream, and what happens to them between frames."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.columns import scaler as scaling
from tamis.columns.encoding import Features
from tamis.columns.neighbours import EMPTY
from tamis.columns.scaler import COUNT, FACTOR, FARTHEST, OFFSET, Scaler
from tamis.core import granularity
from tamis.jit import lean
from tamis.miners.cluster.anchors import follow_centres, place_anchors, with_pools
from tamis.miners.cluster.assign import nearest_to
from tamis.miners.cluster.centres import Centres
from tamis.miners.cluster.hints import write_hints
from tamis.miners.cluster.lwc import absorb, scratch_for
from tamis.miners.cluster.macro_clusters import MacroClusters, macro_clusters
from tamis.miners.cluster.partition import radii
from tamis.miners.cluster.state import NO_OWNER, RECENT_TIMES, UNKNOWN, Settings, limits
from tamis.miners.cluster.tracking import log_events
from tamis.miners.cluster.ward import reduced
from tamis.miners.features.first_rows import FIRST_ROWS

_LEAST_THRESHOLD = 1e-5
_LEAST_INTERVAL = 256
_LONGEST_INTERVAL = 2**20
_STRANGE = 1 / 16  # the share of all weight in strangers at which hints are renewed
_CHANGING = 0.3  # the share of an interval's rows in newborn centres, on a changing stream
_SCALE_SLACK = 0.15


class MicroClusters:
    """The arrays of `state.shapes` at work. It keeps nothing else."""

    __slots__ = ("arrays", "kernel_arrays", "owners", "settings")

    def __init__(self, arrays: dict[str, NDArray[Any]], settings: Settings) -> None:
        self.arrays, self.settings = arrays, settings
        names = ("control", "state", "scaler", "centres", "tallies", "anchors", "pools")
        self.kernel_arrays = tuple(arrays[name] for name in names)
        self.owners = arrays["tallies"]["owner"]

    @property
    def state(self) -> Any:
        return self.arrays["state"][0]

    @property
    def control(self) -> Any:
        return self.arrays["control"][0]

    @property
    def scaler(self) -> Scaler:
        return self.arrays["scaler"]

    @property
    def next_id(self) -> int:
        return int(self.state["next_id"])

    def centres(self) -> Centres:
        """Return a copy of the centres."""
        held = Centres.read(self.arrays["centres"], self.arrays["tallies"], self.state["count"])
        return with_pools(held, self.arrays["anchors"], self.arrays["pools"])

    def nearest(self, row: Features) -> int:
        """Return the slot of the centre that is nearest to one row, or -1 if there is none."""
        count = self.arrays["state"][0]["count"]
        return nearest_to(row, self.scaler, self.arrays["centres"], count)[0] if count else -1

    def hold(self, centres: Centres) -> None:
        """Replace the centres, which ends the use of the anchors."""
        self._move(centres)
        self.arrays["anchors"][:] = 0
        self.state["count"], self.state["stride"] = centres.size, 0

    def begin(self, first: Features) -> None:
        """Take the first scale and threshold from the first rows."""
        self.set_limits()
        self.arrays["centres"][:] = EMPTY
        self.state["latest"] = self.state["recent"] = -np.inf
        scaling.seed(self.scaler, first, self.settings.scale)
        interval, longest = self._intervals()
        threshold = max(0.9 * _small_gap(self.scaler, first), _LEAST_THRESHOLD)
        granularity.start(self.arrays["control"], threshold, _LEAST_THRESHOLD, interval, longest)
        self._await_frame()

    def set_limits(self) -> None:
        """Fit the limits to the arrays."""
        self.state["limit"], self.state["vector"] = limits(
            len(self.arrays["tallies"]), self.settings
        )

    def learn(self, rows: Features, times: NDArray[np.float64] | None = None) -> None:
        """Mine rows, with their times in seconds if frames count event time."""
        at, arrays = 0, scratch_for(rows) + self.kernel_arrays
        if times is None:
            while at < len(rows) and (taken := absorb(rows[at:], *arrays)) >= 0:
                at += taken
                self.end_frame()
            return
        control = self.control
        _advance_clock(self.arrays["state"], times, 8 * float(control["longest_interval"]))
        while at < len(rows):
            if times[at] >= control["frame_end"]:
                self.end_frame(times[at])
            stop = at + 1
            if stop < len(rows):
                stop = max(int(times.searchsorted(control["frame_end"])), stop)
            taken = absorb(rows[at:stop], *arrays)
            at = stop if taken < 0 else at + taken
            if taken >= 0:
                self.end_frame(times[max(at - 1, 0)])

    def end_frame(self, now: float | None = None, integrate: bool = False) -> None:
        """Fade, follow the scale, refit the threshold, and integrate if it is time to."""
        state, control = self.state, self.control
        now = self._now() if now is None else float(now)
        if half_life := self.settings.half_life:
            kept = 0.5 ** min(max(now - control["frame_start"], 0) / half_life.length, 100)
            self.arrays["tallies"]["weight"] *= kept
            self.arrays["pools"] *= kept
            scaling.fade(self.scaler, kept)
        arrays = self.arrays["control"], self.arrays["trace"]
        rows_before = int(control["rows_before_frame"])
        if (
            granularity.end_frame(*arrays, int(state["count"]), int(state["limit"]), now)
            or integrate
        ):
            steady = self._is_steady()
            self.integrate(self.scaled_afresh(self.scaler), steady)
            # A changing stream keeps its interval, until it has under a quarter of the rows for
            # the quarter of the memory that an integration frees.
            overdue = control["interval"] < control["rows"] / 4
            granularity.next_interval(arrays[0], now, 4.0 if steady else 1.0 + overdue)
        else:
            if self._scale_has_moved():
                self._move(centres := self.scaled_afresh(self.scaler))
                if state["stride"]:
                    follow_centres(self.arrays["anchors"], centres)
            if self._hints_are_stale(rows_before):
                self.renew_hints()
        self._await_frame()

    def scaled_afresh(self, scaler: Scaler) -> Centres:
        """Give `scaler` its running scale, and return the centres in that scale."""
        centres, before = self.centres(), self.scaler.copy()
        scaler[OFFSET], scaler[FACTOR] = scaling.running_scale(scaler, self.settings.scale)
        points = scaling.rescale(scaler, scaling.unscale(before, centres.points)) + np.float32(0)
        points[(centres.points == 0) & np.signbit(centres.points)] = UNKNOWN
        return centres._replace(points=points, spreads=centres.spreads * stretch(before, scaler))

    def macro_clusters(self, k: int | None, thorough: bool) -> tuple[MacroClusters, Scaler]:
        """Return the clusters as they are now, and the scale that they are in."""
        scaler = self.scaler.copy()
        centres = self.scaled_afresh(scaler)
        return macro_clusters(centres, scaler, k, self.next_id, thorough), scaler

    def renew_hints(self) -> None:
        """Work out the clusters for the hints alone. Tracking and the centres are as before."""
        self._hint(self.macro_clusters(self.settings.k, False)[0])

    def integrate(self, centres: Centres, steady: bool = False) -> None:
        """Track the clusters of these centres, merge them to make room, and hold the result."""
        state = self.state
        macro = macro_clusters(centres, self.scaler, self.settings.k, self.next_id, False)
        _, bulk, tree, found, tracked, spikes = macro
        events = [(self.control["rows"], *event) for event in tracked.events]
        state["events"] = log_events(self.arrays["events"], int(state["events"]), events)
        state["next_id"] = tracked.next_id
        bulk = bulk._replace(owners=np.append(tracked.ids, NO_OWNER)[found.labels])
        room = min(3 * int(state["limit"]) // 4, int(state["vector"]))
        # Spikes are too far apart for Ward's cost to merge, so they get a share of their own.
        spikes = reduced(spikes._replace(owners=np.full(spikes.size, NO_OWNER)), room // 8 + 1)
        cuts = tree.cuts(max(room - spikes.size, 1))
        bulk = bulk.pooled(tree.labels(cuts))
        self.hold(kept := reduced(bulk.joined(spikes), room))
        self._hint(macro._replace(centres=kept))
        state["kept"] = state["count"]
        state["rows_before_interval"] = self.control["rows"]
        anchors = self.arrays["anchors"]
        if len(anchors) and bulk.size:
            k = found.clusters.size if steady else 0
            widest_first = (cuts.cumsum() - 1)[tree.widest_first[: bulk.size - 1]]
            state["stride"] = place_anchors(anchors, bulk, widest_first, k)

    def count_merged(self, rows: int) -> None:
        """Count another model's rows, which take none of this one's time."""
        granularity.count_merged(self.arrays["control"], rows, not self.settings.timed)
        self._await_frame()

    def _hint(self, macro: MacroClusters) -> None:
        write_hints(self.arrays["tallies"], macro)
        least_radius = min(radii(macro.found.clusters), default=0)
        self.state["near"] = max(2 * self.control["threshold"], least_radius) ** 2

    def _hints_are_stale(self, rows_before: int) -> bool:
        """Tell whether strangers are many, or a first interval's rows passed a power of four."""
        state, rows = self.state, int(self.control["rows"])
        if rows <= FIRST_ROWS:
            return False
        if not state["kept"] and (rows.bit_length() + 1) // 2 > (rows_before.bit_length() + 1) // 2:
            return rows >= 4 * FIRST_ROWS
        held = self.arrays["tallies"][: state["count"]]
        strange = held["owner"] == NO_OWNER
        return bool(strange.any() and held["weight"] @ strange > _STRANGE * held["weight"].sum())

    def _move(self, centres: Centres) -> None:
        centres.points[:, np.flatnonzero(self.scaler[COUNT] == 0)] = UNKNOWN
        centres.write(self.arrays["centres"], self.arrays["tallies"])
        self.arrays["pools"][:] = 0

    def _intervals(self) -> tuple[float, float]:
        """Return the first interval and the longest."""
        half_life = self.settings.half_life
        if self.settings.interval:
            return self.settings.interval.length, self.settings.interval.length
        if half_life and half_life.timed:
            return half_life.length / 2, half_life.length / 2
        longest = min(half_life.length / 2 if half_life else np.inf, _LONGEST_INTERVAL)
        longest = max(longest, _LEAST_INTERVAL)
        return min(max(2.0 * self.state["limit"], _LEAST_INTERVAL), longest), longest

    def _now(self) -> float:
        return float(self.state["now"] if self.settings.timed else self.control["rows"])

    def _await_frame(self) -> None:
        frame_end = np.inf if self.settings.timed else np.ceil(self.control["frame_end"])
        self.state["due"] = min(max(frame_end, 0), 2**62)

    def _is_steady(self) -> bool:
        state = self.state
        newborn = self.arrays["tallies"]["weight"][state["kept"] : state["count"]].sum()
        return bool(newborn < _CHANGING * (self.control["rows"] - state["rows_before_interval"]))

    def _scale_has_moved(self) -> bool:
        offset, factor = scaling.running_scale(self.scaler, self.settings.scale)
        stretched = np.abs(factor - self.scaler[FACTOR]) > _SCALE_SLACK * factor
        return bool((stretched | (np.abs(offset - self.scaler[OFFSET]) * factor > 1)).any())


def stretch(before: Scaler, after: Scaler) -> float:
    """Return the mean change of squared distances from one scale to another."""
    varying = before[FACTOR] > 0
    ratios = np.minimum(after[FACTOR, varying] / before[FACTOR, varying], FARTHEST)
    return float(np.mean(ratios**2)) if varying.any() else 1.0


def _small_gap(scaler: Scaler, first: Features) -> float:
    """Return the lower quartile of the distances from first rows to their nearest unlike row."""
    rows = first[:96]
    points = scaling.rescale(scaler, np.where(np.abs(rows) < 1e100, rows, np.nan)).astype(
        np.float64
    )
    lengths = np.square(points).sum(axis=1)
    squared = lengths + lengths[:, np.newaxis] - 2 * points @ points.T
    gaps = np.where(squared > 1e-10, squared, np.inf).min(axis=1, initial=np.inf)
    gaps = np.sort(gaps[np.isfinite(gaps)])
    return float(np.sqrt(gaps[len(gaps) // 4])) if len(gaps) else 0.1


@lean
def _advance_clock(state: NDArray[Any], times: NDArray[np.float64], reset: float) -> None:
    """Replace each time, in seconds or NaN, with the time gone by since the stream began.

    The clock follows the median of the last five times. If that falls back by more than `reset`,
    the source's clock was set anew, and it follows from there.
    """
    own = state[0]
    recent = own["recent"]
    for row in range(len(times)):
        if times[row] == times[row]:
            for place in range(RECENT_TIMES - 1):
                recent[place] = recent[place + 1]
            recent[RECENT_TIMES - 1] = times[row]
            median = np.inf
            for candidate in recent:
                not_later = 0
                for other in recent:
                    not_later += other <= candidate
                if not_later > RECENT_TIMES // 2:
                    median = min(median, candidate)
            if median > own["latest"] > -np.inf:
                own["now"] += median - own["latest"]
            if median > own["latest"] or median < own["latest"] - reset:
                own["latest"] = median
        times[row] = own["now"]
