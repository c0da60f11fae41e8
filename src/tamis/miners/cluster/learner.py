"""The clusterer's side of the miner contract: its budget, resizing and merging."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tamis.columns import scaler as scaling
from tamis.columns.buffers import frozen
from tamis.columns.encoding import Encoding, Features
from tamis.columns.rows import Rows
from tamis.core.errors import InputError
from tamis.core.snapshot import Shapes
from tamis.core.trace import copy_trace
from tamis.jit.lanes import LANES
from tamis.miners.cluster import state
from tamis.miners.cluster.clustering import Clustering
from tamis.miners.cluster.micro_clusters import MicroClusters, stretch
from tamis.miners.cluster.state import MOST_CENTRES, NO_OWNER, Settings
from tamis.miners.cluster.tracking import log_events, read_events
from tamis.miners.features.miner import FeatureMiner

_FEW_COLUMNS = 8
_ANSWER_BYTES_A_COLUMN = 2048


class Learner(FeatureMiner[Settings]):
    """Encoded rows in, a model inside the budget out.

    Single rows wait in a spare part of the budget, since a kernel call costs more than a row. Any
    read mines them first, and the latest answer may then use that room until the next row comes.
    """

    kind = "cluster"
    _settings_type = Settings
    _budgeted = ("anchors", "pools", "events")
    _by_rows = _by_time = False  # what frames count, once the columns have roles
    _waiting: bytearray | bytes = b""  # each row's features, then its time if frames count time
    _answer: tuple[Any, Clustering] | None = None  # what was asked, and the clusters

    @property
    def nbytes(self) -> int:
        return super().nbytes + (0 if self._capacity else self._room_for_answer())

    def compact(self) -> None:
        if self._capacity:
            self._answer = None
            self._model.end_frame(integrate=True)

    @property
    def _model(self) -> MicroClusters:
        """The model, with no row waiting. Every use of the arrays goes through here."""
        if self._waiting:
            self._mine_waiting()
        return self._bound

    @property
    def _arrays(self) -> dict[str, NDArray[Any]]:
        return self._model.arrays

    @_arrays.setter
    def _arrays(self, arrays: dict[str, NDArray[Any]]) -> None:
        self._bound, self._waiting = MicroClusters(arrays, self._settings), bytearray()
        self._by_time, self._by_rows = self._settings.timed, not self._settings.timed
        self._row_cells = self._encoding.width + self._by_time
        spare = _spare_bytes(self._encoding.width, self._memory)
        self._most_waiting = spare - spare % (8 * self._row_cells)

    def _mine_waiting(self) -> None:
        data, self._waiting = bytes(self._waiting), bytearray()
        cells = np.ndarray((len(data) // (8 * self._row_cells), self._row_cells), np.float64, data)
        if self._by_time:
            self._bound.learn(frozen(cells[:, :-1].copy()), cells[:, -1].copy())
        else:
            self._bound.learn(cells)

    def _room_for_answer(self) -> int:
        if self._capacity:
            return _spare_bytes(self._encoding.width, self._memory)
        wanted = _ANSWER_BYTES_A_COLUMN * max(len(self._columns.names), _FEW_COLUMNS)
        return max(min(wanted, self._memory - super().nbytes), 0) if self._held_rows else 0

    def _keep(self, asked: Any, clustering: Clustering) -> None:
        """Keep an answer if it fits. One from held rows has an encoding of its own."""
        size = clustering.nbytes + (0 if self._capacity else clustering.encoding.nbytes)
        self._answer = (asked, clustering) if size <= self._room_for_answer() else None

    def _hold(self, rows: Rows, extras: Any) -> int:
        taken = super()._hold(rows, extras)
        if self._capacity:
            self._model.renew_hints()
        elif self._answer:
            self._keep(*self._answer)  # the held rows may now need its room
        return taken

    def _size(self, encoding: Encoding, memory: int, capacity: int) -> int:
        return super()._size(encoding, memory, capacity) + _spare_bytes(encoding.width, memory)

    def _own_shapes(self, encoding: Encoding, memory: int, capacity: int) -> Shapes:
        return state.shapes(encoding.width, memory, capacity, self._settings.published)

    def _most_entries(self, memory: int) -> int:
        # Integration takes time in the square of the centres, and more than these add little.
        most: float = min(max(memory // 256, 1024), 2048)
        half_life = self._settings.half_life
        if half_life and not half_life.timed:
            most = min(most, max(half_life.length / 4, 128))
        most = self._settings.max_centers or max(most, 10 * (self._settings.k or 0))
        return -(-int(min(most, MOST_CENTRES)) // LANES) * LANES

    def _least_entries(self) -> int:
        return -(-(4 * (self._settings.k or 1)) // (3 * LANES)) * LANES

    def _begin(self, first: Features) -> None:
        self._model.begin(first)

    def _learn(self, features: Features, extras: Any) -> None:
        self._answer = None
        self._model.learn(features, np.array(extras, np.float64) if self._by_time else None)

    def _check(self) -> None:
        state.check(self._arrays, self._settings)

    def _refill(self, old: Self) -> None:
        arrays, old_arrays = self._arrays, old._arrays
        for name in ("control", "state", "scaler"):
            arrays[name][...] = old_arrays[name]
        copy_trace(arrays["control"], old_arrays["trace"], arrays["trace"])
        own, centres = self._model.state, old._model.centres()
        events = read_events(old_arrays["events"], int(own["events"]))
        own["events"] = log_events(arrays["events"], 0, events)
        self._model.set_limits()
        if centres.size < own["limit"]:
            self._model.hold(centres)
        else:
            self._model.integrate(centres)

    def _absorb(self, other: Self) -> None:
        if self._settings.scale != other._settings.scale:
            raise InputError("one model standardises its columns and the other does not")
        model, theirs = self._model, other._model.centres()
        values = self._encoding.translate(
            other._encoding, scaling.unscale(other._model.scaler, theirs.points)
        )
        names, other_names = self._encoding.features, other._encoding.features
        scaling.combine(model.scaler, names, other._model.scaler, other_names)
        mine = model.scaled_afresh(model.scaler)
        shared = [name for name in names[: self._encoding.numbers] if name in other_names]
        before = other._model.scaler[:, [other_names.index(name) for name in shared]]
        after = model.scaler[:, [names.index(name) for name in shared]]
        theirs = theirs._replace(
            points=scaling.rescale(model.scaler, values),
            spreads=theirs.spreads * stretch(before, after),
            owners=np.full(theirs.size, NO_OWNER),
        )
        model.state["missing"] += other._model.state["missing"]
        model.count_merged(other.rows)
        model.integrate(mine.joined(theirs))


def _spare_bytes(width: int, memory: int) -> int:
    """Return the room for 64 single rows or more, within a sixteenth of the budget."""
    return min(memory // 16, 64 * 8 * max(width, _FEW_COLUMNS))
