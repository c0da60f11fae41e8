"""The detector that users call."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.encoding import FEW_ROWS, NewColumns
from tamis.columns.roles import Role
from tamis.columns.rows import Rows
from tamis.columns.tables import find_column, in_parts
from tamis.columns.times import NO_TIME, nanos_of, to_nanos
from tamis.core.budget import require
from tamis.core.dealt import Arguments, Dealt, Places, plain_key
from tamis.core.errors import InputError
from tamis.core.miner import atomic, locked
from tamis.core.snapshot import Arrays
from tamis.core.task import Event
from tamis.core.units import Span, parse_count, parse_span
from tamis.miners.detect.accepting import accept
from tamis.miners.detect.by_key import watch_keys
from tamis.miners.detect.describing import alerts_table, describe, with_closes
from tamis.miners.detect.learner import Asked, Learner
from tamis.miners.detect.state import (
    ALERT,
    DEFAULT_SENSITIVITY,
    DEFAULT_SETTLE,
    LEARN,
    LEAST_SENSITIVITY,
    MOST_SENSITIVITY,
    SCORE,
    WATCH,
    Records,
    Settings,
    Status,
)
from tamis.miners.detect.timeline import timeline
from tamis.miners.detect.watching import ANSWER, LEAST_TAUGHT
from tamis.miners.features.first_rows import FirstRows
from tamis.miners.features.many_keys import groups_of
from tamis.miners.features.miner import FeatureMiner

_ANSWERS = pa.schema({"score": pa.float64(), "alarm": pa.bool_()})
_TAUGHT = Asked.of(FEW_ROWS, None, LEARN)


class Verdict(NamedTuple):
    """What `watch_one` says of a row."""

    score: float
    alarm: bool


class Detector(FeatureMiner[Learner]):
    """Finds what is unusual in a table or a series, and raises one alert for each incident.

    A score of s means that about one normal row in 10 ** s is as unusual. An alert opens when a
    score reaches -log10(`sensitivity`), and while it is open the columns to blame learn nothing.
    The first 256 rows are only learnt, unless `update` has taught it at least 32.

    >>> import numpy as np
    >>> flow = np.random.default_rng(0).normal(32, 0.5, 1000)
    >>> flow[700:800] -= 4
    >>> detector = Detector(memory="16KiB")
    >>> alarm = detector.watch({"flow": flow})["alarm"].to_numpy()
    >>> alert = detector.alerts().to_pylist()[0]
    >>> alert["start"], alert["columns"][0]["column"], bool(alarm[700:800].all())
    (700, 'flow', True)

    Args:
        memory: The budget, in bytes or as text.
        sensitivity: The false alerts to put up with, for each row of normal data.
        settle: After this many rows, or this much event time, a state that has raised an alert
            is the new normal. With "never", `watch` also stops learning once it has a baseline.
        columns: The columns to watch. By default, all but times, counters and ids.
        roles: "number", "category" or "ignore" for some columns.
    """

    kind = "detect"
    object_bytes = 5120
    _model_type = Learner
    _replaced = (*FeatureMiner._replaced, "_maybe_taught")
    _maybe_taught: bool
    """False once it is known that the first rows hold too few taught ones to judge by."""

    def __init__(
        self,
        memory: int | str = "64KiB",
        *,
        sensitivity: float = DEFAULT_SENSITIVITY,
        settle: float | str | None = int(DEFAULT_SETTLE.length),
        columns: Sequence[str] | None = None,
        roles: Mapping[str, str] | None = None,
    ) -> None:
        settings = Settings(parse_sensitivity(sensitivity), parse_settle(settle))
        super().__init__(memory, settings, columns, roles)

    @property
    def settings(self) -> Settings:
        """The options that it runs under."""
        settings: Settings = self._first.settings
        return settings

    def update(self, X: Any, *, time: Any = None) -> None:
        """Learn rows as normal. `time` is a column's name, or a time for each row."""
        with self._lock:
            model = self._model if time is None else None
            if model is not None and (few := model.encoding.few_features(X)) is not None:
                model.learn(few, _TAUGHT[: len(few)], True)
            else:
                self._teach(X, time)

    def update_one(self, row: Any, *, time: Any = None) -> None:
        """Learn one row as normal: a dict, or a flat sequence."""
        self._run_one(row, time, LEARN)

    @atomic
    def watch(self, X: Any, time: Any = None, *, events: list[Event] | None = None) -> pa.Table:
        """Judge the stream's next rows, each before it is learnt. Return `score` and `alarm`.

        `alarm` is true while an alert is open. `time` is a column's name, or a time for each row;
        with it, a row is also judged by its hour. A list given as `events` gains a dict whenever
        an alert opens, settles or closes.
        """
        found: list[Event] | None = None if events is None else []
        answers = answer_columns(self._run(Rows(X), time, WATCH, found))
        if events is not None and found:
            events.extend(with_closes(found))
        return pa.Table.from_batches([answers])

    def watch_one(self, row: Any, time: Any = None) -> Verdict:
        """Judge one row, and then learn it unless it is part of a fault."""
        return Verdict(*self._run_one(row, time, WATCH).item(0))

    @locked
    def score(self, X: Any) -> NDArray[np.float64]:
        """Return each row's score by itself. Rows may be in any order, and nothing is learnt."""
        model = self._settled()
        chunks = model.encoding.chunks(Rows(X), learn=False)
        return np.concatenate([np.empty(0), *map(model.scores, chunks)])

    def score_table(self, X: Any) -> pa.RecordBatch:
        """Return `score`, and as `alarm` whether that alone would open an alert."""
        scores = self.score(X)
        unusual = scores >= -math.log10(self.settings.sensitivity)
        return pa.record_batch([scores, unusual], schema=_ANSWERS)

    @locked
    def score_one(self, row: Any, *, next_in_stream: bool = False) -> float:
        """Return one row's score by itself, or with `next_in_stream` what `watch` would give.

        That is 0 before any row, and the row's own score while `watch` is still learning.
        """
        if next_in_stream and not self.rows:
            return 0.0
        model = self._settled()
        mode = WATCH if next_in_stream and model.judging else SCORE
        return float(model.scores(model.encoding.one(row, False), mode, True)[0])

    @locked
    def alerts(self) -> pa.Table:
        """Return the latest alerts, oldest first. An open one has no `end`.

        `start` and `end` are times if the rows had them, and else the numbers of rows, from 0.
        """
        return alerts_table(self._alerts())

    @atomic
    def accept(self, alert: int | None = None) -> list[Event]:
        """Take what an alert saw as normal from now on; by default the latest one.

        Return the event that closes it, if it was open.
        """
        model = self._model
        records = [] if model is None else _log(model)
        if model is None or not records:
            raise InputError("there is no alert to accept")
        serial = records[-1]["serial"] if alert is None else parse_count(alert, "alert")
        record = next((record for record in records if record["serial"] == serial), None)
        if record is None:
            first, last = records[0]["serial"], records[-1]["serial"]
            raise InputError(f"there is no alert {serial}; it remembers {first} to {last}")
        was_open = record["status"] == Status.OPEN
        if record["status"] in (Status.OPEN, Status.CLOSED):
            accept(model, record)
        return [describe(record, model.encoding)] * bool(was_open)

    @atomic
    def adjust(
        self, *, sensitivity: float | None = None, settle: float | str | None = None
    ) -> None:
        """Change options, and keep all that was learnt."""
        settings = Settings(
            self.settings.sensitivity if sensitivity is None else parse_sensitivity(sensitivity),
            self.settings.settle if settle is None else parse_settle(settle),
        )
        self._first = replace(self._first, settings=settings)
        if self._model is not None:
            twin = replace(self._model, settings=settings)
            self._model = twin.holding(self._model.capacity, self._model.arrays)

    @locked
    def open_alerts(self) -> list[Event]:
        """Return the alert that is open, if one is, as `result` gives it."""
        if (model := self._model) is None or not model.state["open"]:
            return []
        alerts = model.arrays["alerts"]
        return [describe(alerts[(model.state["raised"] - 1) % len(alerts)], model.encoding)]

    @locked
    def result(self) -> dict[str, Any]:
        """Return the latest alerts, their count, the roles and the timeline as plain values."""
        model, settings = self._settled() if self.rows else None, self.settings
        return self._summary() | {
            "alerts": self._alerts(),
            "open": self.open_alerts(),
            "alerts_raised": int(model.state["raised"]) if model else 0,
            "alarm_rows": int(model.state["alarm_rows"]) if model else 0,
            "judging": model is not None and model.judging,
            "sensitivity": settings.sensitivity,
            "settle": settings.settle and settings.settle._asdict(),
            "roles": self.roles,
            "history": model and timeline(model.arrays, model.encoding),
        }

    @atomic
    def compact(self) -> None:
        if self._model is not None:
            self._model.compact()

    def _run(self, rows: Rows, time: Any, mode: int, events: list[Event] | None = None) -> Records:
        asked = Asked.of(rows.count, self._seconds(rows, time, mode), mode, events)
        if self._model is None and rows.count:
            self._before_first_rows(rows, time, mode)
        return self._feed(rows, asked, answer=True)  # type: ignore[no-any-return]

    def _run_one(self, row: Any, time: Any, mode: int) -> Records:
        with self._lock:
            model, settle = self._model, self._first.settings.settle
            needs_time = time is None and settle is not None and settle.timed
            if model is None or needs_time or isinstance(time, str):
                return self._run_slowly(row, time, mode)
            asked = Asked(np.array([[np.nan if time is None else _seconds_of(time), mode]]))
            try:
                return model.learn(model.encoding.one(row, True), asked, True)
            except NewColumns:
                return self._run_slowly(row, time, mode)

    @atomic
    def _teach(self, X: Any, time: Any) -> None:
        for part in in_parts(X, time):
            self._run(Rows(part), time, LEARN)

    @atomic
    def _run_slowly(self, row: Any, time: Any, mode: int) -> Records:
        rows = Rows.of_one(row)
        named = time is None or (isinstance(time, str) and time in rows.names)
        return self._run(rows, time if named else np.array([nanos_of(time)], "M8[ns]"), mode)

    def _before_first_rows(self, rows: Rows, time: Any, mode: int) -> None:
        """Keep a column of times from being watched, and judge at once after enough teaching."""
        first = self._first
        if isinstance(time, str) and not first.count and first.columns.chosen is None:
            name = find_column(rows.names, time)
            if isinstance(rows.cells([rows.names.index(name)], 0, 1)[0][0], float):
                roles = {name: Role.IGNORE} | first.columns.roles
                columns = msgspec.structs.replace(first.columns, roles=roles)
                self._first = first.emptied(first.memory, columns)
        if mode == WATCH and self._maybe_taught and first.count >= LEAST_TAUGHT:
            asked = np.array([asked for _, asked in first.rows()[LEAST_TAUGHT - 1 :]], float)
            if LEARN in asked[:, 1]:
                self._go_on(first.settled())
        self._maybe_taught = mode == LEARN

    def _start(self, first: FirstRows[Learner], model: Learner | None) -> None:
        super()._start(first, model)
        self._maybe_taught = True

    def _hold(self, rows: Rows, extras: Any, answer: bool) -> tuple[int, Any]:
        count, _ = super()._hold(rows, extras, False)
        return count, np.zeros(count, ANSWER)

    def _seconds(self, rows: Rows, time: Any, mode: int) -> NDArray[np.float64] | None:
        if not rows.count:
            return None
        if time is None:
            if mode == WATCH and (settle := self.settings.settle) and settle.timed:
                raise InputError("a settle in time needs each row's time (--time)")
            return None
        if isinstance(time, str):
            time = rows.column(rows.names.index(find_column(rows.names, time)))
        nanos = to_nanos(time)
        if len(nanos) != rows.count:
            raise InputError(f"there are {rows.count} rows and {len(nanos)} times")
        return np.where(nanos == NO_TIME, np.nan, nanos / 1e9)

    def _alerts(self) -> list[Event]:
        model = self._model
        return [] if model is None else [describe(one, model.encoding) for one in _log(model)]

    @classmethod
    def _restore(cls, meta: Any, arrays: Arrays) -> Self:
        miner = super()._restore(meta, arrays)
        for _, extra in miner._first.rows():
            _, mode = msgspec.convert(extra, tuple[float | None, int])
            require(mode in (LEARN, WATCH), "a first row was neither taught nor watched")
        return miner

    @classmethod
    def _update_keys(cls, dealt: Dealt[Self], given: Arguments) -> None:
        if given.values or given.named.keys() - {"time"}:
            super()._update_keys(dealt, given)
        else:
            cls._run_keys(dealt, given.named.get("time"), LEARN, None)

    @classmethod
    def _run_keys(
        cls, dealt: Dealt[Self], time: Any, mode: int, events: list[Event] | None
    ) -> Records:
        """Like `_run`, for many keys. Each event gets its `key`."""
        rows, answers = Rows(dealt.batch), np.empty(len(dealt.seats), ANSWER)
        seconds = dealt.miners[0]._seconds(rows, time, mode)
        cells, raised = (
            Asked.of(rows.count, seconds, mode).cells,
            defaultdict[int, list[Event]](list),
        )

        def alone(place: int, own: Rows, numbers: Places) -> None:
            if (miner := dealt.miners[place])._model is None:
                miner._before_first_rows(own, time, mode)
            asked = Asked(cells[numbers], None if events is None else raised[place])
            answers[numbers] = miner._feed(own, asked, answer=True)

        # Events must not be lost to an interrupt once the models have moved on.
        for group in groups_of(dealt, rows, alone, kernel_ends=events is None):
            count, raw = len(group.numbers), group.models[0].raw(group.features)
            found, room = np.empty(count, ANSWER), 0 if events is None else 2 * count
            alerts, owners = np.empty(room, ALERT), np.empty(room, np.int64)
            asked = cells.take(group.numbers, axis=0)
            written = watch_keys(group.turns, raw, asked, found, alerts, owners, group.served)
            answers[group.numbers] = found
            for alert, key in zip(alerts[:written], owners[:written].tolist(), strict=True):
                raised[group.places[key]].append(describe(alert, group.models[key].encoding))
        if events is not None:
            for place, own in sorted(raised.items()):
                events += [
                    each | {"key": plain_key(dealt.keys[place])} for each in with_closes(own)
                ]
        return answers

    def _answers(self, rows: pa.RecordBatch, /) -> pa.RecordBatch:
        return self.score_table(rows)

    @classmethod
    def _across_keys(cls, results: Sequence[dict[str, Any]]) -> dict[str, Any]:
        lists = {
            name: [one | {"key": found["key"]} for found in results for one in found[name]]
            for name in ("alerts", "open")
        }
        counts = ("alerts_raised", "alarm_rows")
        return lists | {name: sum(found[name] for found in results) for name in counts}


def parse_sensitivity(sensitivity: object) -> float:
    """Return the false alerts that are allowed for each row."""
    if (
        isinstance(sensitivity, Real)
        and LEAST_SENSITIVITY <= float(sensitivity) <= MOST_SENSITIVITY
    ):
        return float(sensitivity)
    raise InputError(
        "sensitivity is the false alerts to put up with for each row, from "
        f"{LEAST_SENSITIVITY:g} to {MOST_SENSITIVITY:g}, such as 1e-4; not {sensitivity!r}"
    )


def parse_settle(settle: float | str | None) -> Span | None:
    """Return how long a state must last to be the new normal, or None for never."""
    never = settle is None or settle == math.inf or str(settle).strip().lower() == "never"
    return None if never or settle is None else parse_span(settle, "settle")


def answer_columns(answers: Records) -> pa.RecordBatch:
    """Return the kernel's answers as `score` and `alarm`."""
    return pa.record_batch([answers["score"].copy(), answers["alarm"].copy()], schema=_ANSWERS)


def _log(model: Learner) -> list[Any]:
    """Return the records of the alerts that are remembered, oldest first."""
    alerts, raised = model.arrays["alerts"], int(model.state["raised"])
    latest = (
        alerts[number % len(alerts)] for number in range(max(raised - len(alerts), 0), raised)
    )
    return [alert for alert in latest if alert["serial"]]


def _seconds_of(time: Any) -> float:
    nanos = nanos_of(time)
    return np.nan if nanos == NO_TIME else nanos / 1e9
