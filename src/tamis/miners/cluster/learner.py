"""The clusterer once its columns have roles: its budget, resizing and merging."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from tamis.columns import scaler as scaling
from tamis.columns.buffers import frozen
from tamis.columns.encoding import Features
from tamis.core.errors import InputError
from tamis.core.miner import Undo
from tamis.core.snapshot import Shapes
from tamis.core.trace import copy_trace
from tamis.jit.lanes import LANES
from tamis.miners.cluster import state
from tamis.miners.cluster.micro_clusters import MicroClusters, stretch
from tamis.miners.cluster.state import MOST_CENTRES, NO_OWNER, Settings
from tamis.miners.cluster.tracking import log_events, read_events
from tamis.miners.features.model import Model

FEW_COLUMNS = 8


@dataclass(eq=False, repr=False)
class Learner(Model[Settings]):
    """Encoded rows in, centres inside the budget out.

    Single rows wait in a spare part of the budget, since a kernel call costs more than a row. Any
    read mines them first, and the latest answer may then use that room until the next row comes.
    """

    kind = "cluster"
    settings_type = Settings
    budgeted = ("trace", "anchors", "pools", "events")

    micro: MicroClusters = field(init=False)
    timed: bool = field(init=False)
    waiting: bytearray = field(init=False)  # each row's features, then its time if `timed`
    most_waiting: int = field(init=False)

    @property
    def spare_bytes(self) -> int:
        """The room for 64 single rows or more, within a sixteenth of the budget."""
        return min(self.memory // 16, 64 * 8 * max(self.encoding.width, FEW_COLUMNS))

    def bind(self) -> None:
        self.micro, self.timed = MicroClusters(self.arrays, self.settings), self.settings.timed
        self.waiting, row_bytes = bytearray(), 8 * (self.encoding.width + self.timed)
        self.most_waiting = self.spare_bytes - self.spare_bytes % row_bytes

    def checkpoint(self) -> Undo:
        waiting, undo_arrays = bytes(self.waiting), super().checkpoint()

        def undo() -> None:
            undo_arrays()
            self.waiting = bytearray(waiting)

        return undo

    def flush(self) -> None:
        if not self.waiting:
            return
        undo, data = self.checkpoint(), bytes(self.waiting)
        row_cells = self.encoding.width + self.timed
        cells = np.ndarray((len(data) // (8 * row_cells), row_cells), np.float64, data)
        try:
            self.waiting = bytearray()
            if self.timed:
                self.micro.learn(frozen(cells[:, :-1].copy()), cells[:, -1].copy())
            else:
                self.micro.learn(cells)
        except BaseException:
            undo()
            raise

    def size(self, capacity: int) -> int:
        return super().size(capacity) + self.spare_bytes

    def shapes(self, capacity: int) -> Shapes:
        own = state.shapes(self.encoding.width, self.memory, capacity, self.settings.published)
        return {**self.usual_shapes(), **own}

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

    def begin(self, first: Features) -> None:
        self.micro.begin(first)

    def learn(self, features: Features, extras: Any) -> None:
        self.micro.learn(features, np.array(extras, np.float64) if self.timed else None)

    def check(self) -> None:
        super().check()
        state.check(self.arrays, self.settings)

    def refill(self, old: Self) -> None:
        arrays, old_arrays = self.arrays, old.arrays
        for name in ("control", "state", "scaler"):
            arrays[name][...] = old_arrays[name]
        copy_trace(arrays["control"], old_arrays["trace"], arrays["trace"])
        own, centres = self.micro.state, old.micro.centres()
        events = read_events(old_arrays["events"], int(own["events"]))
        own["events"] = log_events(arrays["events"], 0, events)
        self.micro.set_limits()
        if centres.size < own["limit"]:
            self.micro.hold(centres)
        else:
            self.micro.integrate(centres)

    def absorb(self, other: Self) -> None:
        if self.settings.scale != other.settings.scale:
            raise InputError("one model standardises its columns and the other does not")
        model, theirs = self.micro, other.micro.centres()
        values = self.encoding.translate(
            other.encoding, scaling.unscale(other.micro.scaler, theirs.points)
        )
        names, other_names = self.encoding.features, other.encoding.features
        scaling.combine(model.scaler, names, other.micro.scaler, other_names)
        mine = model.scaled_afresh(model.scaler)
        shared = [name for name in names[: self.encoding.numbers] if name in other_names]
        before = other.micro.scaler[:, [other_names.index(name) for name in shared]]
        after = model.scaler[:, [names.index(name) for name in shared]]
        theirs = theirs._replace(
            points=scaling.rescale(model.scaler, values),
            spreads=theirs.spreads * stretch(before, after),
            owners=np.full(theirs.size, NO_OWNER),
        )
        model.state["missing"] += other.micro.state["missing"]
        model.count_merged(other.rows)
        model.integrate(mine.joined(theirs))
