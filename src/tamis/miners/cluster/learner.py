"""The many small centres that sum up a stream: their budget, their frames and their integration."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tamis.columns import scaler as scaling
from tamis.columns.buffers import frozen
from tamis.columns.encoding import Features
from tamis.columns.neighbours import EMPTY, Blocks
from tamis.columns.scaler import FACTOR, FARTHEST, LARGEST, Scaler
from tamis.core import granularity
from tamis.core.buffer import view
from tamis.core.errors import InputError
from tamis.core.miner import Undo
from tamis.core.snapshot import Arrays, Shapes
from tamis.core.trace import copy_trace
from tamis.jit import pinned
from tamis.jit.lanes import LANES
from tamis.miners.cluster import state
from tamis.miners.cluster.anchors import place_anchors
from tamis.miners.cluster.assign import nearest_to
from tamis.miners.cluster.centres import Centres, Labels
from tamis.miners.cluster.following import follow, note_search, rows_to_trust
from tamis.miners.cluster.frames import advance_clock, await_frame, close_frame, settle
from tamis.miners.cluster.gaps import (
    first_features,
    presence_in,
    widths_of,
    with_gaps_marked,
    with_guesses,
)
from tamis.miners.cluster.hints import Hints
from tamis.miners.cluster.lwc import (
    FIRST_GAP,
    FRAME_OVER,
    LEAST_THRESHOLD,
    absorb,
    first_threshold,
    scratch_for,
)
from tamis.miners.cluster.macro_clusters import MacroClusters, Sorted, search, sort_out
from tamis.miners.cluster.state import BORN, ID_LIMIT, MOST_CENTRES, NO_OWNER, Settings
from tamis.miners.cluster.tracking import log_events, read_events
from tamis.miners.cluster.ward import Tree, reduced
from tamis.miners.features.model import EncodingFor, Model

FEW_COLUMNS = 8
_EXACT_ROWS = 64  # so that a small table can be cut into any number of clusters
_FEW_CENTRES = 256
_LEAST_INTERVAL = 256
_LONGEST_INTERVAL = 2**20
_CHANGING = 0.3  # the share of an interval's rows in newborn centres, on a changing stream
_YOUNG = 2**19  # rows times centres; until then, finding clusters costs more than all the mining
_absorb = pinned(absorb)


@dataclass(eq=False, repr=False)
class Learner(Model[Settings]):
    """Encoded rows in, centres inside the budget out.

    Single rows wait in a spare part of the budget, since a kernel call costs more than a row. Any
    read mines them first, and the latest answer may then use that room until the next row comes.
    """

    kind = "cluster"
    settings_type = Settings
    budgeted = ("trace", "anchors", "pools", "events")

    gappy: bool = False
    """Whether it keeps the share of each cell that was present, as it does from the first gap."""
    own: Any = field(init=False)  # the one record of `state`
    control: Any = field(init=False)
    timed: bool = field(init=False)
    waiting: bytearray = field(init=False)  # each row's features, then its time if `timed`
    most_waiting: int = field(init=False)
    open: bool = field(init=False, default=False)  # to rows that join `waiting` without the lock
    hints: Hints | None = field(init=False)
    columns: Labels = field(init=False)  # the place of each column's first feature
    fewest: int = field(init=False)  # centres before a row joins one that it does not equal

    # Sizes

    @property
    def spare_bytes(self) -> int:
        """The room for about 64 single rows or more, within a sixteenth of the budget."""
        room = min(self.memory // 16, 64 * 8 * max(self.encoding.width, FEW_COLUMNS))
        return max(room - state.FOLLOWING_BYTES, 0)  # so that a full model of 0.1.0 still fits

    def size(self, capacity: int) -> int:
        return super().size(capacity) + self.spare_bytes

    def shapes(self, capacity: int) -> Shapes:
        width, published = self.encoding.width, self.settings.published
        gappy = len(self.encoding.features) * self.gappy
        return {
            **self.usual_shapes(),
            **state.shapes(width, self.memory, capacity, published, gappy),
        }

    def sized_by(self) -> bool:
        return self.gappy

    def most_entries(self) -> int:
        # Integration takes time in the square of the centres, and more than these add little.
        most: float = min(max(self.memory // 256, 1024), 2048)
        half_life = self.settings.half_life
        if half_life and not half_life.timed:
            most = min(most, max(half_life.length / 4, 128))
        most = self.settings.max_centers or max(most, 10 * (self.settings.k or 0))
        return -(-int(min(most, MOST_CENTRES)) // LANES) * LANES

    def least_entries(self) -> int:
        return -(-(4 * (self.settings.k or 1)) // (3 * LANES)) * LANES

    def bind(self) -> None:
        self.own, self.control = self.arrays["state"][0], self.arrays["control"][0]
        self.gappy, self.timed, self.hints = "present" in self.arrays, self.settings.timed, None
        self.waiting, row_bytes = bytearray(), 8 * (self.encoding.width + self.timed)
        self.most_waiting = self.spare_bytes - self.spare_bytes % row_bytes
        self.columns, k = first_features(self.encoding), self.settings.k or 0
        most = 3 * state.limits(self.capacity, self.settings)[0] // 4
        self.fewest = k if self.settings.published else min(max(2 * k, _EXACT_ROWS), most)

    @property
    def scaler(self) -> Scaler:
        return self.arrays["scaler"]

    # Learning

    def begin(self, first: Features) -> None:
        scaling.seed(self.scaler, first, self.settings.scale)
        if not (np.abs(first) < LARGEST).any() and np.isfinite(first).any():
            raise InputError(
                f"the values of {self.encoding.features[0]!r} are too large to cluster: the limit "
                f"is {LARGEST:.0e}; give them in another unit"
            )
        self._set_limits()
        self.arrays["centres"][:] = EMPTY
        self.own["latest"] = self.own["recent"] = -np.inf
        self._start_interval(first_threshold(self.scaler, first))

    def learn(self, features: Features, extras: Any) -> None:
        """Mine rows, with their times in seconds if frames count event time."""
        scratch = scratch_for(features)
        times = np.array(extras, np.float64) if self.timed else None
        if times is not None:
            advance_clock(self.arrays["state"], times, 8 * float(self.control["longest_interval"]))
        at, stop, skip_gaps = 0, len(features), False
        while at < len(features):
            if times is not None:
                if times[at] >= self.control["frame_end"]:
                    self.end_frame(times[at])
                stop = max(int(times.searchsorted(self.control["frame_end"])), at + 1)
            taken, why = _absorb(
                self.buffer,
                features[at:stop],
                scratch,
                self.columns,
                self.fewest,
                self.gappy,
                skip_gaps,
            )
            at += taken
            if why == FRAME_OVER:
                self.end_frame(None if times is None else times[max(at - 1, 0)])
            elif why == FIRST_GAP:
                skip_gaps = not self._keep_presence()

    def flush(self) -> None:
        self.open = False
        if not self.waiting:
            return
        data, row_cells = bytes(self.waiting), self.encoding.width + self.timed
        cells = np.ndarray((len(data) // (8 * row_cells), row_cells), np.float64, data)
        if not self.timed and self._mined_in_one_call(cells):
            return
        undo = self.checkpoint()
        try:
            cells, self.waiting = (
                cells[len(cells) - len(self.waiting) // (8 * row_cells) :],
                bytearray(),
            )
            self.learn(frozen(cells[:, :-1].copy()) if self.timed else cells, cells[:, -1])
        except BaseException:
            undo()
            raise

    def _mined_in_one_call(self, cells: Features) -> bool:
        """Mine the waiting rows if no frame can end among them, which needs no checkpoint."""
        own, before = self.own, self.control["rows"]
        if len(cells) >= min(own["due"] - before, own["limit"] - own["count"]):
            return False
        try:
            _absorb(
                self.buffer, cells, scratch_for(cells), self.columns, self.fewest, self.gappy, False
            )
        finally:
            del self.waiting[: (self.control["rows"] - before) * cells.strides[0]]
        return not self.waiting

    def checkpoint(self) -> Undo:
        self.open = False
        waiting, undo_arrays = bytes(self.waiting), super().checkpoint()

        def undo() -> None:
            undo_arrays()
            self.waiting = bytearray(waiting)

        return undo

    def end_frame(self, now: float | None = None, integrate: bool = False) -> None:
        """Fade, refit the threshold, follow the scale, and integrate if it is time to."""
        control, arrays = self.control, self.arrays
        now = self._now() if now is None else float(now)
        if half_life := self.settings.half_life:
            kept = 0.5 ** min(max(now - control["frame_start"], 0) / half_life.length, 100)
            arrays["tallies"]["weight"] *= kept
            arrays["pools"] *= kept
            scaling.fade(self.scaler, kept)
        if close_frame(self.buffer, now, self.settings.scale, self.timed, integrate):
            self.end_interval(now)

    def end_interval(self, now: float) -> None:
        """Integrate, once `close_frame` has said to, and begin the next interval."""
        own, control, arrays = self.own, self.control, self.arrays
        newborn = arrays["tallies"]["weight"][own["kept"] : own["count"]].sum()
        steady = bool(newborn < _CHANGING * (control["rows"] - own["rows_before_interval"]))
        # In the first interval all centres are newborn, so it only has to nearly last.
        lasted = not own["kept"] and now >= control["interval_end"] - control["interval"] / 4
        settle(self.buffer, self.settings.scale, False)
        self._integrate(self.centres(), steady)
        # A changing stream keeps its interval, until it has under a quarter of the rows for the
        # quarter of the memory that an integration frees.
        overdue = control["interval"] < control["rows"] / 4
        growth = 4.0 if steady or lasted else 1.0 + overdue
        granularity.next_interval(arrays["control"], now, growth)
        self._await_frame()

    def _integrate(self, centres: Centres, steady: bool = False) -> None:
        """Track the clusters of these centres, merge them to make room, and hold the result.

        While a stream is young, tracking waits, and merged centres keep their age.
        """
        own, rows, settings = self.own, int(self.control["rows"]), self.settings
        parts, k = sort_out(with_guesses(centres), self.scaler), 1
        young = not own["next_id"] and rows * self.capacity < _YOUNG
        if young and not (settings.half_life or settings.interval):
            bulk, spikes, tree = parts.bulk, parts.far, None
        else:
            macro = self._track(parts, steady)
            owners = np.append(macro.tracked.ids, NO_OWNER)[macro.found.labels]
            bulk, tree = macro.bulk._replace(owners=owners), macro.tree
            spikes = macro.spikes._replace(owners=np.full(macro.spikes.size, NO_OWNER))
            k = len(macro.tracked.ids)
        if (marked := with_gaps_marked(bulk, self.columns)) is not bulk or tree is None:
            tree = Tree.of(marked)
        room = min(3 * int(own["limit"]) // 4, int(own["vector"]))
        # Spikes are too far apart for Ward's cost to merge, so they get a share of their own.
        spikes = reduced(spikes, room // 8 + 1)
        cuts = tree.cuts(max(room - spikes.size, 1))
        bulk = bulk.pooled(tree.labels(cuts))
        self.hold(reduced(bulk.joined(spikes), room))
        own["kept"], own["rows_before_interval"] = own["count"], rows
        # Anchors for a few centres pay only once rows can be sampled.
        is_worth = self.capacity > _FEW_CENTRES or rows > _FEW_CENTRES * LANES
        if len(anchors := self.arrays["anchors"]) and bulk.size and is_worth:
            widest_first = (cuts.cumsum() - 1)[tree.widest_first[: bulk.size - 1]]
            own["stride"] = place_anchors(anchors, bulk, widest_first, k * steady)

    def _track(self, parts: Sorted, steady: bool) -> MacroClusters:
        """Follow the clusters, or search for them if that is due, and log what has changed."""
        own, rows, k = self.own, int(self.control["rows"]), self.settings.k
        followed = steady and rows < own["next_search"] and not self.settings.half_life
        if followed and (macro := follow(parts, self.scaler, k, own)):
            return macro
        thorough = k is not None and parts.bulk.weights.sum() >= rows_to_trust(k)
        macro = search(parts, self.scaler, k, int(own["next_id"]), thorough)
        note_search(own, macro, self.scaler, rows, thorough)
        events = [(rows, *event) for event in macro.tracked.events]
        own["events"] = log_events(self.arrays["events"], int(own["events"]), events)
        own["next_id"] = macro.tracked.next_id
        return macro

    def hold(self, centres: Centres) -> None:
        """Replace the centres, which ends the use of the anchors."""
        centres.write(self.arrays["centres"], self.arrays["tallies"])
        if self.gappy:
            self.arrays["present"][: centres.size] = centres.presence()[:, self.columns]
            self.arrays["present"][centres.size :] = 0
        self.arrays["anchors"][:] = self.arrays["pools"][:] = 0
        self.own["count"], self.own["stride"], self.hints = centres.size, 0, None

    # Reading

    def centres(self) -> Centres:
        """Return a copy of the centres as they are stored."""
        return self._read(self.arrays["centres"], self.arrays["tallies"])

    def up_to_date(self) -> tuple[Centres, Scaler]:
        """Return the centres with their pools and in the running scale, and that scale."""
        settle(buffer := self.buffer.copy(), self.settings.scale, False)
        blocks = view(buffer, state.CENTRES_AT, np.float32, 3)
        centres = self._read(blocks, view(buffer, state.TALLIES_AT, state.TALLY, 1))
        return centres, view(buffer, state.SCALER_AT, np.float64, 2).copy()

    def _read(self, blocks: Blocks, tallies: NDArray[Any]) -> Centres:
        centres = Centres.read(blocks, tallies, int(self.own["count"]))
        if not self.gappy:
            return centres
        present = self.arrays["present"][: centres.size]
        return centres._replace(present=present.repeat(widths_of(self.encoding), axis=1))

    def macro_clusters(self, k: int | None, thorough: bool = True) -> tuple[MacroClusters, Scaler]:
        """Return the clusters as they are now, and the scale that they are in."""
        centres, scaler = self.up_to_date()
        parts = sort_out(with_guesses(centres), scaler)
        followed = follow(parts, scaler, k, self.own) if k == self.settings.k else None
        return followed or search(parts, scaler, k, int(self.own["next_id"]), thorough), scaler

    def likely_cluster(self, row: Features) -> int:
        """Return the hint of the centre nearest to one row, or `NO_OWNER` with no cluster."""
        count, hints, tallies = self.own["count"], self.hints, self.arrays["tallies"]
        if not count:
            return NO_OWNER
        slot = nearest_to(row, self.scaler, self.arrays["centres"], count)[0]
        if hints and slot >= len(hints.marks):
            hints.add_newborn(self.centres())
        if (
            not hints
            or self.control["rows"] >= 2 * hints.rows
            or (hints.marks.item(slot) < 0 and hints.has_crowd(tallies["weight"]))
        ):
            macro, _ = self.macro_clusters(self.settings.k, thorough=False)
            if not macro.bulk.size:
                return NO_OWNER
            threshold = self.control["threshold"]
            self.hints = hints = Hints(self.up_to_date()[0], macro, threshold, self.rows)
        return int(hints.ids.item(abs(hints.marks.item(slot)) - 1))

    # Loading, resizing and merging

    def holding(self, capacity: int, stored: Arrays) -> Self:
        stored = state.upgraded(stored, first_features(self.encoding))
        self.gappy = "present" in stored
        return super().holding(capacity, stored)

    def check(self) -> None:
        super().check()
        state.check(self.arrays, self.settings)

    def allocated(self, encoding_for: EncodingFor | None = None) -> Self:
        self.gappy = self.gappy and self.fits()  # the least budgets have no room for it
        return super().allocated(encoding_for)

    def refill(self, old: Self) -> None:
        self._go_on_from(old, *old.up_to_date())

    def widen(self, old: Self, places: Labels) -> None:
        """Go on from `old`, whose features are now at `places`. Its rows had none of the others."""
        centres, old_scaler = old.up_to_date()
        points, present = np.zeros((2, centres.size, self.encoding.width), np.float32)
        points[:, places], present[:, places] = centres.points, centres.presence()
        scaler = np.zeros_like(self.scaler)
        scaler[:, places[: old.encoding.numbers]] = old_scaler
        if not self.gappy and (twin := replace(self, gappy=True)).fits():
            self.take(twin.allocated().capacity, twin.buffer, twin.arrays)
        self._go_on_from(old, centres._replace(points=points, present=present), scaler)

    def absorb(self, other: Self) -> None:
        if self.settings.scale != other.settings.scale:
            raise InputError("one model standardises its columns and the other does not")
        theirs, their_scaler = other.up_to_date()
        values = self.encoding.translate(
            other.encoding, scaling.unscale(their_scaler, theirs.points)
        )
        present = presence_in(self.encoding, other.encoding, theirs)
        if (present < 1).any() and not self.gappy:
            self._keep_presence()
        names, other_names = self.encoding.features, other.encoding.features
        scaling.combine(self.scaler, names, their_scaler, other_names)
        settle(self.buffer, self.settings.scale, False)
        shared = [name for name in names[: self.encoding.numbers] if name in other_names]
        before = their_scaler[FACTOR, [other_names.index(name) for name in shared]]
        after = self.scaler[FACTOR, [names.index(name) for name in shared]]
        ratios = np.minimum(after[before > 0] / before[before > 0], FARTHEST)
        theirs = Centres(
            scaling.rescale(self.scaler, values),
            theirs.weights,
            theirs.spreads * (np.mean(ratios**2) if len(ratios) else 1),
            np.full(theirs.size, max(BORN - self.rows, -ID_LIMIT)),
            present if self.gappy else None,
        )
        self.own["missing"] += other.own["missing"]
        # The other's rows take none of this one's time.
        granularity.count_merged(self.arrays["control"], other.rows, not self.timed)
        self._await_frame()
        self._integrate(self.centres().joined(theirs))

    def _keep_presence(self) -> bool:
        """Give up some centres for the share of each cell that is present, if there is room."""
        if fits := (twin := replace(self, gappy=True)).fits():
            twin.allocated().refill(self)
            self.take(twin.capacity, twin.buffer, twin.arrays)
        return fits

    def _go_on_from(self, old: Self, centres: Centres, scaler: Scaler) -> None:
        arrays, own = self.arrays, self.own
        arrays["control"][:], arrays["state"][:] = old.arrays["control"], old.arrays["state"]
        arrays["scaler"][:] = scaler
        copy_trace(arrays["control"], old.arrays["trace"], arrays["trace"])
        events = read_events(old.arrays["events"], int(own["events"]))
        own["events"] = log_events(arrays["events"], 0, events)
        self._set_limits()
        if self.settings.half_life != old.settings.half_life:
            self._start_interval(self.control["threshold"])
        if centres.size < own["limit"]:
            self.hold(centres)
        else:
            self._integrate(centres)

    def _set_limits(self) -> None:
        self.own["limit"], self.own["vector"] = state.limits(self.capacity, self.settings)

    def _start_interval(self, threshold: float) -> None:
        half_life, interval = self.settings.half_life, self.settings.interval
        if interval:
            first = longest = interval.length
        elif half_life and half_life.timed:
            first = longest = half_life.length / 2
        else:
            longest = min(half_life.length / 2 if half_life else np.inf, _LONGEST_INTERVAL)
            longest = max(longest, _LEAST_INTERVAL)
            first = min(max(2.0 * self.own["limit"], _LEAST_INTERVAL), longest)
        granularity.start(
            self.arrays["control"], threshold, LEAST_THRESHOLD, first, longest, self._now()
        )
        self._await_frame()

    def _now(self) -> float:
        return float(self.own["now"] if self.timed else self.control["rows"])

    def _await_frame(self) -> None:
        await_frame(self.arrays["control"], self.arrays["state"], self.timed)
