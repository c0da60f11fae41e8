"""The clusterer that users call."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis._lanes import LANES
from tamis.batch.tables import find_column
from tamis.batch.times import NO_TIME, nanos_of, to_nanos
from tamis.budget.trace import copy_trace
from tamis.errors import BudgetError, InputError
from tamis.miners.cluster import state
from tamis.miners.cluster.centres import Labels
from tamis.miners.cluster.clustering import Clustering, assign
from tamis.miners.cluster.model import Model, Survey, stretch
from tamis.miners.cluster.plane import flatten
from tamis.miners.cluster.state import MOST_CENTRES, NO_OWNER, Settings
from tamis.miners.cluster.tracking import Kind, log_events, read_events
from tamis.miners.features import scaler as scaling
from tamis.miners.features.encoding import Encoding, Features
from tamis.miners.features.miner import FeatureMiner
from tamis.miners.features.rows import Rows
from tamis.snapshot import Shapes
from tamis.units import parse_count, parse_span

_EVENTS = pa.schema(
    {"rows": pa.int64(), "event": pa.string(), "cluster": pa.int64(), "other": pa.int64()}
)


class Clusterer(FeatureMiner[Settings]):
    """Light-weight clustering (LWC) of raw columns, inside a memory budget.

    A row joins the nearest centre within a threshold, or starts a new one. When the memory is
    full or the interval is over, a quarter of the centres are merged by Ward's cost. The method
    is from Gaber, Krishnaswamy and Zaslavsky, "A Wireless Data Stream Mining Model".

    >>> clusterer = Clusterer(memory="8KiB")
    >>> clusterer.update([[20, "idle"], [22, "idle"], [80, "busy"], [82, "busy"]])
    >>> clusterer.clusters(k=2).to_pylist()[0]["x1"], clusterer.predict([[79, "busy"]], k=2)
    ('idle', array([1]))

    Args:
        memory: The budget, in bytes or as text.
        k: How many clusters to track. By default the number is found.
        scale: Standardise each column. Without it, columns keep the weight of their units.
        half_life: A row's weight halves after this many rows, or this much event time.
        interval: Rows or event time between integrations. By default it adapts.
        max_centers: Hold at most this many centres. By default, as many as fit and help.
        published: Follow the paper's eight steps.
        columns: The features. By default, all columns but times, counters and ids.
        roles: "number", "category" or "ignore" for some columns.
    """

    kind = "cluster"
    _settings_type = Settings
    _budgeted = ("anchors", "pools", "events")
    _by_rows = False  # whether it has its roles, and frames count rows
    _waiting: bytearray | bytes = b""  # single rows, since a kernel call costs more than a row

    def __init__(
        self,
        memory: int | str = "64KiB",
        *,
        k: int | None = None,
        scale: bool = True,
        half_life: float | str | None = None,
        interval: float | str | None = None,
        max_centers: int | None = None,
        published: bool = False,
        columns: Sequence[str] | None = None,
        roles: Mapping[str, str] | None = None,
    ) -> None:
        settings = Settings(
            None if k is None else parse_count(k, "k"),
            bool(scale),
            None if half_life is None else parse_span(half_life, "half_life"),
            None if interval is None else parse_span(interval, "interval"),
            None if max_centers is None else parse_count(max_centers, "max_centers", least=2),
            bool(published),
        )
        if len({span.timed for span in (settings.half_life, settings.interval) if span}) > 1:
            raise InputError("half_life and interval must both count rows, or both be durations")
        if settings.k and settings.k > (most := min(max_centers or np.inf, MOST_CENTRES) * 3 // 4):
            raise InputError(f"k can be at most {most:.0f}, three quarters of the centres allowed")
        super().__init__(memory, settings, columns, roles)

    @property
    def settings(self) -> Settings:
        """The options that it was made with."""
        return self._settings

    def update(self, X: Any, *, time: Any = None) -> None:
        """Learn from rows. `time` is a column's name or a time for each row, for timed options."""
        rows = Rows(X)
        self._feed(rows, self._seconds(rows, time))

    def update_one(self, row: Any, *, time: Any = None) -> None:
        """Learn from one row: a dict, or a flat sequence."""
        if time is None and self._by_rows:
            waiting = self._waiting
            waiting += self._encoding.packed(row, True)
            if len(waiting) >= self._most_waiting:
                self._mine_waiting()
        elif (
            time is not None and self._capacity and not self._by_rows and not isinstance(time, str)
        ):
            nanos = nanos_of(time)
            seconds = np.array([np.nan if nanos == NO_TIME else nanos / 1e9])
            self._model.learn(self._encoding.one(row, True), seconds)
        else:
            rows = Rows.of_one(row)
            named = time is None or (isinstance(time, str) and time in rows.names)
            self._feed(rows, self._seconds(rows, time if named else [time]))

    def clustering(self, k: int | None = None) -> Clustering:
        """Return the tracked clusters; or, for another k, a one-off answer numbered from 0."""
        settled = self._settled()
        return settled._clustering(k, *settled._survey(k))

    def clusters(self, k: int | None = None) -> pa.Table:
        """Return `cluster`, `weight`, and each feature's mean in the input's units."""
        return pa.table(self.clustering(k).columns())

    def predict(self, X: Any, k: int | None = None) -> Labels:
        """Return the id of each row's nearest cluster."""
        return self.clustering(k).predict(X)

    def predict_one(self, row: Any) -> int:
        """Return a row's tracked cluster, quickly enough to call between single updates.

        It is the cluster of the nearest centre at the last integration, so near a border it can
        differ from `predict`. A row that may be in a cluster born since gets `predict`'s answer.
        """
        if self._capacity and (kept := int(self._model.state["kept"])):
            features, own = self._encoding.one(row, False), self._model.state
            slot, squared = self._nearest(features, kept)
            owner = int(self._arrays["tallies"]["owner"][slot])
            if owner != NO_OWNER and (
                squared <= own["near"]
                or squared <= 4 * self._nearest(features, int(own["count"]))[1]
            ):
                return owner
        return int(self.predict([row])[0])

    def outlier_score(self, X: Any, k: int | None = None) -> NDArray[np.float64]:
        """Return each row's distance from its cluster, in radii. Above 3 it is an outlier."""
        return self.clustering(k).outlier_score(X)

    def events(self) -> pa.Table:
        """Return the latest births, splits (from `other`), merges (into `other`) and deaths."""
        return pa.Table.from_pylist(self.result()["events"], _EVENTS)

    def result(self, k: int | None = None) -> dict[str, Any]:
        """Return the clusters, events, roles, map and trace as plain values."""
        if not self.rows:
            empty = {"clusters": [], "outliers": 0, "missing": 0, "centres": 0, "events": []}
            return self._summary() | empty | {"roles": {}, "scales": {}, "map": None}
        settled = self._settled()
        survey, scaler = settled._survey(k)
        clustering, own = settled._clustering(k, survey, scaler), settled._model.state
        events = read_events(settled._arrays["events"], int(own["events"]))
        if self._is_tracked(k):
            events += [(self.rows, *event) for event in survey.tracked.events]
        columns = clustering.columns()
        return self._summary() | {
            "clusters": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values())],  # noqa: B905
            "outliers": clustering.outliers,
            "missing": int(own["missing"]),
            "centres": int(own["count"]),
            "events": [_event(*event) for event in events],
            "roles": settled.roles,
            "scales": scaling.describe(scaler, settled._encoding.features),
            "map": flatten(survey, self._ids(k, survey), scaler, settled._encoding),
        }

    def compact(self) -> None:
        if self._capacity:
            self._model.end_frame(integrate=True)

    def _nearest(self, features: Features, count: int) -> tuple[int, float]:
        slot, squared = np.empty(1, np.int64), np.empty(1)
        assign(features, self._arrays["scaler"], self._arrays["centres"], count, slot, squared)
        return slot.item(), squared.item()

    def _is_tracked(self, k: int | None) -> bool:
        return k is None or k == self._settings.k

    def _survey(self, k: int | None) -> tuple[Survey, scaling.Scaler]:
        k = self._settings.k if k is None else parse_count(k, "k")
        if k and k > (limit := self._model.state["limit"]):
            raise BudgetError(
                f"k={k} is more than the {limit} centres that this model holds; "
                "make one with that k, or with more memory"
            )
        scaler = self._model.scaler.copy()
        return self._model.survey(self._model.scaled_afresh(scaler), scaler, k, True), scaler

    def _ids(self, k: int | None, survey: Survey) -> Labels:
        if self._is_tracked(k):
            return survey.tracked.ids
        return np.argsort(np.argsort(-survey.found.clusters.weights, kind="stable"))

    def _clustering(self, k: int | None, survey: Survey, scaler: scaling.Scaler) -> Clustering:
        encoding = Encoding.restore(self._encoding.stored())
        return Clustering(survey, self._ids(k, survey), scaler, encoding)

    def _seconds(self, rows: Rows, time: Any) -> NDArray[np.float64] | None:
        if not self._settings.timed or not rows.count:
            return None
        if time is None:
            raise InputError("a half-life or interval in time needs each row's time (--time)")
        if isinstance(time, str):
            place = rows.names.index(find_column(rows.names, time))
            time = rows.matrix[:, place] if rows.table is None else rows.table.column(place)
        nanos = to_nanos(time)
        if len(nanos) != rows.count:
            raise InputError(f"there are {rows.count} rows and {len(nanos)} times")
        return np.where(nanos == NO_TIME, np.nan, nanos / 1e9)

    @property
    def _model(self) -> Model:
        """The model, with no row waiting. Every use of the arrays goes through here."""
        if self._waiting:
            self._mine_waiting()
        return self._bound

    @property
    def _arrays(self) -> dict[str, NDArray[Any]]:
        return self._model.arrays

    @_arrays.setter
    def _arrays(self, arrays: dict[str, NDArray[Any]]) -> None:
        self._bound, self._waiting = Model(arrays, self._settings), bytearray()
        self._most_waiting = _waiting_bytes(self._encoding, self._memory)
        self._by_rows = not self._settings.timed

    def _mine_waiting(self) -> None:
        features = np.frombuffer(bytes(self._waiting)).reshape(-1, self._encoding.width)
        self._waiting = bytearray()
        self._bound.learn(features)

    def _size(self, encoding: Encoding, memory: int, capacity: int) -> int:
        return super()._size(encoding, memory, capacity) + _waiting_bytes(encoding, memory)

    def _own_shapes(self, encoding: Encoding, memory: int, capacity: int) -> Shapes:
        return state.shapes(encoding.width, memory, capacity, self._settings.published)

    def _most_entries(self, memory: int) -> int:
        # Integration takes time in the square of the centres, and more than these add little.
        most: float = min(max(memory // 256, 1024), 4096)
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
        self._model.learn(features, np.array(extras, np.float64) if self._settings.timed else None)

    def _check(self) -> None:
        self._model.check()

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


def _waiting_bytes(encoding: Encoding, memory: int) -> int:
    """Return the room for single rows: 64 of them, within a sixteenth of the budget."""
    row = 8 * encoding.width
    return row * min(memory // (16 * row), 64)


def _event(rows: int, kind: int, cluster: int, other: int) -> dict[str, Any]:
    values = rows, Kind(kind).name.lower(), cluster, None if other == NO_OWNER else other
    return dict(zip(_EVENTS.names, values, strict=True))
