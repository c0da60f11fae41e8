"""The clusterer that users call."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from msgspec import structs
from numpy.typing import NDArray

from tamis.columns import scaler as scaling
from tamis.columns.encoding import Encoding, NewColumns
from tamis.columns.rows import Rows
from tamis.columns.tables import find_column, in_parts, unique_name
from tamis.columns.times import NO_TIME, nanos_of, to_nanos
from tamis.core.dealt import Arguments, Dealt, Places
from tamis.core.errors import BudgetError, InputError
from tamis.core.miner import HAS_GIL, Undo, atomic, locked
from tamis.core.units import parse_count, parse_span
from tamis.miners.cluster.by_key import learn_group
from tamis.miners.cluster.centres import Centres, Labels
from tamis.miners.cluster.clustering import Clustering
from tamis.miners.cluster.learner import FEW_COLUMNS, Learner
from tamis.miners.cluster.lwc import LEAST_THRESHOLD
from tamis.miners.cluster.macro_clusters import MacroClusters
from tamis.miners.cluster.partition import verdict
from tamis.miners.cluster.projection import flatten
from tamis.miners.cluster.spikes import describe_spikes
from tamis.miners.cluster.state import MOST_CENTRES, NO_OWNER, Kind, Settings
from tamis.miners.cluster.tracking import read_events
from tamis.miners.features.many_keys import groups_of
from tamis.miners.features.miner import FeatureMiner

_ANSWER_BYTES_A_COLUMN = 2048
_NO_VERDICT = {"weak": False, "other_k": []}
_SECONDS = struct.Struct("d")
_EVENTS = pa.schema(
    {"rows": pa.int64(), "event": pa.string(), "cluster": pa.int64(), "other": pa.int64()}
)


class Clusterer(FeatureMiner[Learner]):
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
        roles: "number", "category", "log", "angle" or "ignore" for some columns.
    """

    kind = "cluster"
    object_bytes = 4608
    _model_type = Learner
    _answer: tuple[Any, Clustering] | None = None  # what was asked, and the clusters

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
        if settings.k and settings.k > (most := min(max_centers or np.inf, MOST_CENTRES) * 3 // 4):
            raise InputError(f"k can be at most {most:.0f}, three quarters of the centres allowed")
        super().__init__(memory, settings, columns, roles)

    @property
    def settings(self) -> Settings:
        """The options that it was made with."""
        settings: Settings = self._first.settings
        return settings

    @property
    def nbytes(self) -> int:
        return super().nbytes + (0 if self._model else self._room_for_answer())

    def update(self, X: Any, *, time: Any = None) -> None:
        """Learn from rows. `time` is a column's name or a time for each row, for timed options."""
        if (model := self._model) is not None and model.open:
            cells = model.encoding.few(X)
            if cells and len(model.waiting) + len(cells) < model.most_waiting and model.open:
                model.waiting += cells
                return
        with self._lock:
            model = self._model
            if model is None or model.timed or not (cells := model.encoding.few(X)):
                self._feed_batch(X, time)
                return
            if len(model.waiting) + len(cells) > model.most_waiting:
                model.flush()
            self._answer = None
            model.waiting += cells
            if len(model.waiting) >= model.most_waiting:
                model.flush()
            model.open = HAS_GIL

    def update_one(self, row: Any, *, time: Any = None) -> None:
        """Learn from one row: a dict, or a flat sequence."""
        try:
            if (model := self._model) is not None and model.open and time is None:
                cells = model.encoding.packed(row, True)
                if len(model.waiting) + len(cells) < model.most_waiting and model.open:
                    model.waiting += cells
                    return
            self._queue_one(row, time)
        except NewColumns:
            self._feed_one(row, time)

    @locked
    def clustering(self, k: int | None = None) -> Clustering:
        """Return the tracked clusters; or, for another k, a one-off answer numbered from 0."""
        clustering = self._clustering(self._settled(), k)
        clustering.encoding = Encoding.restore(clustering.encoding.stored())  # to stay as it is
        return clustering

    @locked
    def clusters(self, k: int | None = None) -> pa.Table:
        """Return `cluster`, `weight`, and each feature's mean in the input's units."""
        return pa.table(self._clustering(self._settled(), k).columns())

    @locked
    def predict(self, X: Any, k: int | None = None) -> Labels:
        """Return the id of each row's nearest cluster."""
        return self._recalled(k).predict(X)

    def predict_one(self, row: Any) -> int:
        """Return a row's tracked cluster, quickly enough to call between single updates.

        It goes by the clusters as it last worked them out, so it can lag behind `predict`. It works
        them out again after an integration, when the rows have doubled, or when rows gather far
        from every cluster.
        """
        with self._lock:
            if self._model is not None:
                model = self._settled()
                likely = model.likely_cluster(model.encoding.one(row, False))
            else:
                likely = self._among_first_rows(row) if self._first.count else NO_OWNER
            if likely != NO_OWNER:
                return likely
            # While rows are held, the room for an answer is better spent on that of the first rows.
            return self._clustering(self._settled(), None).place(row)[0]

    @locked
    def outlier_score(self, X: Any, k: int | None = None) -> NDArray[np.float64]:
        """Return each row's distance from its cluster, in radii. Above 3 it is an outlier."""
        return self._recalled(k).outlier_score(X)

    def events(self) -> pa.Table:
        """Return the latest births, splits (from `other`), merges (into `other`) and deaths."""
        return pa.Table.from_pylist(self.result()["events"], _EVENTS)

    @locked
    def result(self, k: int | None = None) -> dict[str, Any]:
        """Return the clusters, events, roles, map and trace as plain values."""
        half_life = self.settings.half_life
        asked = {"k": k or self.settings.k, "half_life": half_life and half_life._asdict()}
        summary = self._summary() | asked
        if not self.rows:
            empty = {"clusters": [], "outliers": 0, "missing": 0, "centres": 0, "events": []}
            return (
                summary
                | empty
                | _NO_VERDICT
                | {"spikes": [], "roles": {}, "scales": {}, "map": None}
            )
        settled = self._settled()
        macro, scaler = self._macro_clusters(settled, k)
        ids, own = self._ids(k, macro), settled.own
        clustering = Clustering(macro, ids, scaler, settled.encoding)
        events = read_events(settled.arrays["events"], int(own["events"]))
        if self._is_tracked(k):
            events += [(self.rows, *event) for event in macro.tracked.events]
        columns = clustering.columns()
        return summary | {
            "clusters": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values())],  # noqa: B905
            "outliers": clustering.outliers,
            **(verdict(macro.bulk, macro.found, scaler) if len(ids) else _NO_VERDICT),
            "spikes": describe_spikes(macro.spikes, scaler, settled.encoding.features),
            "missing": int(own["missing"]),
            "centres": int(own["count"]),
            "events": [_event(*event) for event in events],
            "roles": self.roles,
            "scales": scaling.describe(scaler, settled.encoding.features),
            "map": flatten(macro, ids, scaler, settled.encoding),
        }

    @atomic
    def compact(self) -> None:
        if self._model is not None:
            self._settled().end_frame(integrate=True)

    @locked
    def with_half_life(self, half_life: float | str | None) -> Self:
        """Return a copy that forgets at this rate from now on, or no longer forgets."""
        span = None if half_life is None else parse_span(half_life, "half_life")
        settings, twin = structs.replace(self.settings, half_life=span), self.copy()
        twin._first = replace(twin._first, settings=settings)
        if (old := twin._model) is not None:
            twin._model = replace(old, settings=settings).allocated()
            twin._model.refill(old)
        return twin

    def _queue_one(self, row: Any, time: Any) -> None:
        with self._lock:
            model = self._model
            if model is None or (time is not None) != model.timed or isinstance(time, str):
                self._feed_one(row, time)
                return
            cells, self._answer = model.encoding.packed(row, True), None
            cells += b"" if time is None else _SECONDS.pack(_seconds_of(time))
            model.waiting += cells
            if len(model.waiting) >= model.most_waiting:
                model.flush()
            model.open = HAS_GIL and model.encoding.all_numbers and not model.timed

    @atomic
    def _feed_batch(self, X: Any, time: Any) -> None:
        for rows in map(Rows, in_parts(X, time)):
            self._feed(rows, self._seconds(rows, time))

    @atomic
    def _feed_one(self, row: Any, time: Any) -> None:
        rows = Rows.of_one(row)
        if time is None or (isinstance(time, str) and time in rows.names):
            self._feed(rows, self._seconds(rows, time))
        else:
            self._feed(rows, [_seconds_of(time)] if self.settings.timed else None)

    def _hold(self, rows: Rows, extras: Any, answer: bool) -> tuple[int, Any]:
        taken = super()._hold(rows, extras, answer)
        if self._model is None and self._answer:
            self._keep(*self._answer)  # the held rows may now need its room
        return taken

    def _put_back(self, members: Sequence[Any]) -> None:
        self._answer = None
        super()._put_back(members)

    def _go_on(self, model: Learner) -> None:
        self._answer = None
        super()._go_on(model)

    def _resize(self, memory: int) -> None:
        self._answer = None
        super()._resize(memory)

    def _checkpoint(self) -> Undo:
        if self._model is not None:
            self._answer = None
        return super()._checkpoint()

    @classmethod
    def _update_keys(cls, dealt: Dealt[Self], given: Arguments) -> None:
        if given.values or given.named.keys() - {"time"}:
            super()._update_keys(dealt, given)
            return
        rows = Rows(dealt.batch)
        seconds = dealt.miners[0]._seconds(rows, given.named.get("time"))
        dealt.protect()  # which also mines the single rows that wait
        for miner in dealt.miners:
            miner._answer = None

        def alone(place: int, own: Rows, numbers: Places) -> None:
            dealt.miners[place]._feed(own, None if seconds is None else seconds[numbers])

        for group in groups_of(dealt, rows, alone):
            learn_group(group, seconds)

    def _answers(self, rows: pa.RecordBatch, /, k: int | None = None) -> pa.RecordBatch:
        return self.clustering(k).label(rows)

    @classmethod
    def _across_keys(cls, results: Sequence[dict[str, Any]]) -> dict[str, Any]:
        rows = [(found["key"], row) for found in results for row in found["clusters"]]
        return {"clusters": [{unique_name("key", row): key} | row for key, row in rows]}

    def _room_for_answer(self) -> int:
        if self._model is not None:
            return self._model.spare_bytes
        first = self._first
        wanted = _ANSWER_BYTES_A_COLUMN * max(len(first.columns.names), FEW_COLUMNS)
        return max(min(wanted, first.memory - first.nbytes), 0) if first.count else 0

    def _keep(self, asked: Any, clustering: Clustering) -> None:
        """Keep an answer if it fits. One from held rows has an encoding of its own."""
        size = clustering.nbytes + (0 if self._model else clustering.encoding.nbytes)
        self._answer = (asked, clustering) if size <= self._room_for_answer() else None

    def _recalled(self, k: int | None) -> Clustering:
        """Return the present clusters, which are kept until a row comes if there is room."""
        asked = self.rows, None if k is None else parse_count(k, "k")
        if self._answer and self._answer[0] == asked:
            return self._answer[1]
        self._keep(asked, clustering := self._clustering(self._settled(), k, weighed=False))
        return clustering

    def _among_first_rows(self, row: Any) -> int:
        """Label a row by the first 1, 2, 4, … held rows, unless it is unlike them."""
        first = self._first
        count = 1 << first.count.bit_length() >> 1
        if self._answer and self._answer[0] == (count, first.columns):
            clustering = self._answer[1]
        else:
            try:
                clustering = self._clustering(first.model_of(first.held()[:count]), None, False)
            except InputError:  # the features may all have come later
                return NO_OWNER
            self._keep((count, first.columns), clustering)
        likely, unlike = clustering.place(row) if len(clustering) else (NO_OWNER, True)
        return NO_OWNER if unlike and count < first.count else likely

    def _is_tracked(self, k: int | None) -> bool:
        return k is None or k == self.settings.k

    def _macro_clusters(
        self, model: Learner, k: int | None, thorough: bool = True
    ) -> tuple[MacroClusters, scaling.Scaler]:
        k = self.settings.k if k is None else parse_count(k, "k")
        if k and k > (limit := model.own["limit"]):
            raise BudgetError(
                f"k={k} is more than the {limit} centres that this model holds; "
                "make one with that k, or with more memory"
            )
        macro, scaler = model.macro_clusters(k, thorough)
        if k and not self._is_tracked(k) and k > macro.bulk.size and _are_merged(macro.bulk):
            raise InputError(
                f"k={k} is more than the {macro.bulk.size} centres into which this model has "
                "merged its rows; make one with that k"
            )
        return macro, scaler

    def _ids(self, k: int | None, macro: MacroClusters) -> Labels:
        if self._is_tracked(k):
            return macro.tracked.ids
        return np.argsort(np.argsort(-macro.found.clusters.weights, kind="stable"))

    def _clustering(
        self, model: Learner, k: int | None, thorough: bool = True, weighed: bool = True
    ) -> Clustering:
        macro, scaler = self._macro_clusters(model, k, thorough)
        return Clustering(macro, self._ids(k, macro), scaler, model.encoding, weighed)

    def _seconds(self, rows: Rows, time: Any) -> NDArray[np.float64] | None:
        if not self.settings.timed or not rows.count:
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


def _are_merged(centres: Centres) -> bool:
    return bool(centres.spreads.max(initial=0) > LEAST_THRESHOLD**2)


def _seconds_of(time: Any) -> float:
    nanos = nanos_of(time)
    return np.nan if nanos == NO_TIME else nanos / 1e9


def _event(rows: int, kind: int, cluster: int, other: int) -> dict[str, Any]:
    values = rows, Kind(kind).name.lower(), cluster, None if other == NO_OWNER else other
    return dict(zip(_EVENTS.names, values, strict=True))
