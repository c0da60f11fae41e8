"""The public face of the classifier."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import count, groupby, islice, pairwise, takewhile
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.buffers import array_of, frozen
from tamis.columns.encoding import NewColumns
from tamis.columns.rows import Rows
from tamis.core.budget import parse_budget, require
from tamis.core.errors import InputError
from tamis.core.miner import Undo, atomic, locked
from tamis.core.snapshot import Arrays
from tamis.core.units import parse_count
from tamis.jit import pinned
from tamis.miners import pending_labels
from tamis.miners.classify import prototypes, results
from tamis.miners.classify.ballots import blank_ballots, check_ballots, from_extras, to_extra
from tamis.miners.classify.labels import MOST_CLASSES, Label, Labels, to_label
from tamis.miners.classify.learner import DEFAULT_WAITING, Forecast, Learner, Settings
from tamis.miners.classify.mixing import ANY_ORDER
from tamis.miners.classify.prequential import learn_rows, predict_rows
from tamis.miners.classify.resizing import follow_scale
from tamis.miners.classify.scratch import scratch_for
from tamis.miners.classify.state import (
    BALLOT,
    NO_BALLOTS,
    NO_CLASS,
    NO_SHARES,
    Codes,
    Floats,
    Records,
)
from tamis.miners.features.columns import Extra
from tamis.miners.features.first_rows import FIRST_ROWS, FirstRows
from tamis.miners.features.miner import FeatureMiner
from tamis.miners.pending_labels import Delayed, Pending, PendingLabels, id_texts, plain_values

MOST_DELAY = 1_000_000
_STEP = 16_384  # rows at a time, which bounds the ballots in hand
_SCRATCH_SHARES = 2**18
_predict_one, _learn_one = pinned(predict_rows), pinned(learn_rows)
_CODES = np.arange(MOST_CLASSES, dtype=np.int16)
_UNREAD = np.empty(1, np.int16)


class _Meta(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    model: Any
    labels: list[Label] = []
    idle: int = 0
    late: pending_labels.Stored = msgspec.field(default_factory=pending_labels.Stored)


class Classifier(FeatureMiner[Learner]):
    """Classifies a drifting stream inside a memory budget, with nothing to tune.

    It is LWClass (Gaber, Krishnaswamy and Zaslavsky): weighted prototypes under a threshold that
    follows the free memory. When they fill it, the eighth that has mattered least goes. By
    default their vote is mixed with those of the latest rows and labels and of two small
    networks; `published=True` is the paper's rule alone.

    `columns` and `roles` override which columns are features. `target` names the label's column
    for tables that carry it. Rows that wait for a label have the separate budget `waiting`.

    >>> classifier = Classifier(memory="16KiB")
    >>> classifier.update([[1, 20], [2, 25], [8, 70], [9, 75]], ["cold", "cold", "hot", "hot"])
    >>> classifier.predict([[1, 22], [7, 80]]).tolist()
    ['cold', 'hot']
    >>> classifier.observe([[9, 71]], ids=["a17"]).tolist()
    ['hot']
    >>> classifier.label(["a17"], ["hot"]), classifier.rows
    (1, 5)
    """

    kind = "classify"
    _model_type = Learner
    _pending: PendingLabels
    _first_labels: Labels

    def __init__(
        self,
        memory: int | str = "64KiB",
        *,
        published: bool = False,
        waiting: int | str = DEFAULT_WAITING,
        target: str | None = None,
        columns: Sequence[str] | None = None,
        roles: Mapping[str, str] | None = None,
    ) -> None:
        name = None if target is None else str(target)
        settings = Settings(bool(published), parse_budget(waiting), name)
        super().__init__(memory, settings, columns, roles)

    @property
    def settings(self) -> Settings:
        """What it was made with."""
        settings: Settings = self._first.settings
        return settings

    @property
    def classes(self) -> list[Label]:
        """The labels in order of first appearance, which is that of `predict_proba`'s columns."""
        return list(self._labels.values)

    @property
    def waiting(self) -> int:
        """How many rows wait for their labels."""
        return len(self._pending.rows)

    @property
    def waiting_nbytes(self) -> int:
        """The bytes that waiting rows hold. They add at most this to a snapshot."""
        return self._pending.nbytes

    @property
    def expired(self) -> int:
        """How many waiting rows were dropped for lack of room, or for a row with their id."""
        return self._pending.expired

    @atomic
    def update(self, X: Any, y: Any = None) -> None:
        """Learn the stream's next rows. A row whose label is None or NaN is not learnt."""
        self._take(*self._labelled(X, y), answer=False)

    def update_one(self, row: Any, label: Any) -> None:
        """Learn one row: a dict, or a flat sequence."""
        with self._lock:
            model, pending = self._model, self._pending
            if model is None or (code := model.labels.known_code(label)) == NO_CLASS:
                self._take_one(row, label)
                return
            try:
                arrays, features = model.bound, model.encoding.one(row, True)
            except NewColumns:
                self._take_one(row, label)
                return
            codes, scratch = _CODES[code : code + 1], scratch_for(arrays)
            due = _learn_one(arrays, scratch, features, codes, NO_BALLOTS, _UNREAD, pending.idle)[2]
            pending.idle = 0
            pending.clock += 1
            if due:
                self._follow_scale()

    @atomic
    def test_then_train(self, X: Any, y: Any = None, *, delay: int = 0) -> NDArray[Any]:
        """Like `update`, and return each row's prediction, made before its label was learnt.

        Rows before the first label get None, or -1 where labels are integers. With `delay`, each
        label is held back until that many more rows are predicted; `flush` learns the last ones.
        """
        guesses, _ = self._test_then_train(X, y, delay)
        return self._labels.to_numpy(guesses)

    @atomic
    def test_then_train_table(self, X: Any, y: Any = None, *, delay: int = 0) -> pa.RecordBatch:
        """Like `test_then_train`, as the columns `prediction` and `labelled`."""
        guesses, codes = self._test_then_train(X, y, delay)
        columns = [self._labels.to_arrow(guesses), array_of(codes != NO_CLASS)]
        return pa.RecordBatch.from_arrays(columns, ["prediction", "labelled"])

    @locked
    def predict(self, X: Any) -> NDArray[Any]:
        """Return a label for each row. Rows may be in any order: no use is made of recency."""
        self._check_learnt()
        return self._labels.to_numpy(self._forecast(self._unlabelled(X), ANY_ORDER).guesses)

    @locked
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return each row's probabilities, with a column for each of `classes`."""
        self._check_learnt()
        shares = self._forecast(self._unlabelled(X), ANY_ORDER, shares=True).shares
        probabilities: NDArray[np.float64] = shares / shares.sum(1, np.float64, keepdims=True)
        return probabilities

    @locked
    def predict_table(self, X: Any) -> pa.RecordBatch:
        """Like `predict`, as the columns `prediction` and `probability`."""
        self._check_learnt()
        rows, step = self._unlabelled(X), _SCRATCH_SHARES // len(self._labels)
        guesses, sureness = np.empty(rows.count, np.int16), np.empty(rows.count)
        for at in range(0, rows.count, step):
            part = rows.part(at, min(at + step, rows.count))
            guesses[at : at + step], shares, _ = self._forecast(part, ANY_ORDER, shares=True)
            sureness[at : at + step] = shares.max(axis=1)
        columns = [self._labels.to_arrow(guesses), array_of(sureness.round(4))]
        return pa.RecordBatch.from_arrays(columns, ["prediction", "probability"])

    def predict_one(self, row: Any, *, next_in_stream: bool = False) -> Label | None:
        """Predict one row as `predict` does, or None before any learning.

        With `next_in_stream`, predict it as `observe` would; the model still does not change.
        """
        with self._lock:
            guess = self._forecast_one(row, self._pending.idle if next_in_stream else ANY_ORDER)[0]
            return None if guess == NO_CLASS else self._labels.values[guess]

    @locked
    def predict_proba_one(self, row: Any, *, next_in_stream: bool = False) -> dict[Label, float]:
        """Like `predict_one`, with the probability of each class."""
        idle = self._pending.idle if next_in_stream else ANY_ORDER
        shares = self._forecast_one(row, idle, shares=True)[1].ravel().tolist()
        total = sum(shares)
        return {label: s / total for label, s in zip(self._labels.values, shares, strict=True)}

    @atomic
    def observe(self, X: Any, ids: Any = None) -> NDArray[Any]:
        """Predict the stream's next rows. With `ids`, they wait for `label` to learn them.

        The latest rows and labels count as far as they have paid at the present label delay.
        """
        rows = self._unlabelled(X)
        keys = None if ids is None else id_texts(ids)
        if keys is not None and len(keys) != rows.count:
            raise InputError(f"there are {rows.count:,} rows but {len(keys):,} ids")
        guesses = np.empty(rows.count, np.int16)
        for at in range(0, rows.count, _STEP):
            stop = min(at + _STEP, rows.count)
            guesses[at:stop], kept = self._predict_next(rows.part(at, stop), keep=keys is not None)
            for key, row in zip((keys or [])[at:stop], kept, strict=True):
                self._pending.add(key, row)
        return self._labels.to_numpy(guesses)

    @atomic
    def label(self, ids: Any, y: Any) -> int:
        """Learn the waiting rows with these ids. Return how many were found.

        A label whose row has expired, or is unknown, is counted. A missing label changes nothing.
        """
        rows, labels = self._pending.claim(ids, list(map(to_label, plain_values(y))))
        self._learn_late(rows, labels)
        return len(rows)

    @locked
    def explain(self, row: Any) -> pa.Table:
        """Return the prototypes that vote on a row, strongest first, in the input's units.

        The columns are `label`, `vote` (a share of 1), `distance` and `weight`, then the features.
        """
        self._check_learnt()
        reader = self._reader()
        features = reader.encoding.one(row, learn=False)
        return results.voters(reader.named, reader.encoding, self._labels, features)

    @locked
    def result(self) -> dict[str, Any]:
        """Return its scores beside the baselines, their history, drift events and confusion."""
        reader = self._reader() if self.rows else None
        return self._summary() | {
            **results.scores(reader.named if reader else None, self._labels),
            "roles": self.roles,
            "relevance": results.relevance(reader.named, reader.encoding) if reader else {},
            "waiting": self.waiting,
            "expired": self.expired,
            "unmatched": self._pending.unmatched,
        }

    @atomic
    def compact(self) -> None:
        if self._model is not None:
            model = self._model.named
            prototypes.integrate(model.state, model.points, model.entries, model.classes)

    @atomic
    def flush(self) -> None:
        """Learn the rows whose labels `delay` still holds back."""
        self._release(len(self._pending.delayed))

    # Reading rows and labels

    @property
    def _labels(self) -> Labels:
        return self._first_labels if self._model is None else self._model.labels

    def _test_then_train(self, X: Any, y: Any, delay: int) -> tuple[Codes, Codes]:
        if parse_count(delay, "the label delay", least=0) > MOST_DELAY:
            raise InputError(f"the longest label delay is {MOST_DELAY:,} rows")
        rows, codes, new = self._labelled(X, y)
        if delay:
            return self._take_delayed(rows, codes, new, int(delay)), codes
        return self._take(rows, codes, new, answer=True), codes

    def _check_learnt(self) -> None:
        if not self.rows:
            raise InputError("the model has not learnt from any labelled row yet")

    def _unlabelled(self, X: Any) -> Rows:
        rows, target = Rows(X), self.settings.target
        return rows.without(target) if target in rows.names else rows

    def _labelled(self, X: Any, y: Any) -> tuple[Rows, Any, list[Label]]:
        column = y if isinstance(y, str) else self.settings.target
        if y is None and column is None:
            raise InputError("give the labels as y, or the name of their column")
        if y is None or isinstance(y, str):
            rows = Rows(X)
            (place,) = rows.find([str(column)])
            y = [None] * rows.count if place is None else rows.column(place)
            rows = rows if place is None else rows.without(rows.names[place])
        else:
            rows = self._unlabelled(X)
        return rows, *self._labels.code_column(y, rows.count)

    # Predicting

    def _forecast(
        self, rows: Rows, idle: int, shares: bool = False, ballots: bool = False
    ) -> Forecast:
        """Predict rows that follow `idle` unlabelled ones, changing nothing."""
        forecast = Forecast(
            np.full(rows.count, NO_CLASS, np.int16),
            np.empty((rows.count, len(self._labels)), np.float32) if shares else NO_SHARES,
            blank_ballots(rows.count) if ballots else NO_BALLOTS,
        )
        if self.rows:
            self._reader().predict(rows, idle, forecast)
        else:
            forecast.ballots["rows"] = 0
            forecast.ballots["idle"] = idle + np.arange(len(forecast.ballots))
        return forecast

    def _forecast_one(self, row: Any, idle: int, shares: bool = False) -> tuple[int, Floats]:
        if self._model is None and not self._first.count:
            return NO_CLASS, NO_SHARES
        reader, guess = self._model or self._reader(), np.empty(1, np.int16)
        out = np.empty((1, len(self._labels)), np.float32) if shares else NO_SHARES
        arrays, features = reader.bound, reader.encoding.one(row, False)
        _predict_one(arrays, scratch_for(arrays), features, idle, guess, out, NO_BALLOTS)
        return guess.item(), out

    # Rows that come with their labels

    def _take(self, rows: Rows, codes: Codes, new: list[Label], answer: bool) -> Codes:
        """Predict and learn the stream's next rows."""
        guesses = self._mine(rows, codes, new, NO_BALLOTS, answer)
        self._pending.clock += rows.count
        return guesses

    @atomic
    def _take_one(self, row: Any, label: Any) -> None:
        rows, target = Rows.of_one(row), self.settings.target
        rows = rows.without(target) if target in rows.names else rows
        self._take(rows, *self._labels.code([label]), answer=False)

    @atomic
    def _follow_scale(self) -> None:
        follow_scale(self._settled().named)

    def _mine(
        self, rows: Rows, codes: Codes, new: list[Label], ballots: Records, answer: bool
    ) -> Codes:
        guesses, at, pending = np.empty(rows.count, np.int16), 0, self._pending
        if self._model is None:
            labels = [*self._labels.values, *new]
            at = self._hold_labelled(rows, codes, labels, ballots, guesses if answer else None)
            new = labels[len(self._labels) :]
        if self._model is not None:
            self._model.check_room(new)
            for model, features, part in self._encoded(rows, at):
                guesses[part], pending.idle = model.teach(
                    features, codes[part], new, ballots[part], pending.idle
                )
        return guesses

    def _hold_labelled(
        self, rows: Rows, codes: Codes, labels: list[Label], ballots: Records, guesses: Codes | None
    ) -> int:
        """Hold labelled rows until the columns have roles. Return how many rows that took."""
        missing = codes == NO_CLASS
        ends = (missing[1:] != missing[:-1]).nonzero()[0][: 2 * FIRST_ROWS + 1].tolist()
        for start, stop in pairwise([0, *(end + 1 for end in ends), rows.count][: rows.count + 1]):
            if missing[start]:
                if guesses is not None:
                    guesses[start:stop] = self._forecast(
                        rows.part(start, stop), self._pending.idle
                    ).guesses
                self._pending.idle += stop - start
                continue
            stop = min(stop, start + FIRST_ROWS)
            given = codes[start:stop].tolist()
            extras: list[Extra] = [labels[code] for code in given]
            if len(ballots):
                extras = list(map(to_extra, extras, ballots[start:stop], count(self._first.count)))
            elif self._pending.idle:
                extras[0], self._pending.idle = [labels[given[0]], self._pending.idle], 0
            taken, answers = self._hold(rows.part(start, stop), extras, guesses is not None)
            if guesses is not None:
                guesses[start : start + taken] = answers
            if self._model is not None:
                self._first_labels = Labels()
                return start + taken
            if (known := max(given) + 1) > len(self._labels):
                self._first_labels = Labels(labels[:known])
        return rows.count

    # Rows whose labels come later

    def _predict_next(self, rows: Rows, keep: bool) -> tuple[Codes, list[Pending]]:
        """Predict the stream's next rows. With `keep`, pack them to be learnt later."""
        pending, kept, model = self._pending, list[Pending](), self._model
        # Encoded first, so that new categories have their slots when the rows are predicted.
        encoded = list(model.encoding.chunks(rows, learn=True)) if keep and model else []
        guesses, _, ballots = self._forecast(rows, pending.idle, ballots=keep)
        for features in encoded:
            at = len(kept)
            kept += pending.of_features(pending.clock + at, ballots[at:][: len(features)], features)
        if keep and rows.count and model is None:
            columns, cells = self._first.columns.read(rows, 0, rows.count)
            kept = pending.of_cells(pending.clock, ballots, columns.names, cells)
        pending.idle += rows.count
        pending.clock += rows.count
        return guesses, kept

    def _learn_late(self, rows: Sequence[Pending], labels: Sequence[Label | None]) -> None:
        """Learn rows whose labels have come, scoring each by what was predicted at the time."""
        pending, (codes, new) = self._pending, self._labels.code(labels)
        if self._model is not None:
            self._model.check_room(new)
        ballots, values, at = pending.records_of(rows), [*self._labels.values, *new], 0
        for raw, group in groupby(rows, lambda row: row.raw):
            run = list(group)
            part, new = slice(at, at := at + len(run)), values[len(self._labels) :]
            if raw:
                self._mine(pending.rows_of(run), codes[part], new, ballots[part], answer=False)
            else:
                features = pending.features_of(run)
                self._settled().teach(features, codes[part], new, ballots[part], pending.idle)
        if rows:
            pending.idle = min(pending.idle, pending.clock - 1 - max(row.position for row in rows))

    def _take_delayed(self, rows: Rows, codes: Codes, new: list[Label], delay: int) -> Codes:
        """Replay labelled rows as if each label came `delay` rows late."""
        queue = self._pending.delayed
        values = [*self._labels.values, *new, None]
        if new and self._model is not None:
            coming = dict.fromkeys([*(label for _, label in queue), *new])
            self._model.check_room(self._labels.code(coming)[1])
        guesses, at = np.empty(rows.count, np.int16), 0
        self._release(len(queue) - delay)
        while at < rows.count:
            if self._model is not None and len(queue) == delay:
                stop = min(at + _STEP, rows.count)
                part = rows.part(at, stop)
                guesses[at:stop] = self._alternate(part, codes[at:stop], values, delay)
            else:
                # As many rows as come before the next label is due.
                first = islice(queue, min(_STEP, rows.count - at))
                unlabelled = len(list(takewhile(lambda pair: pair[1] is None, first)))
                stop = min(at + (delay - len(queue) or max(unlabelled, 1)), at + _STEP, rows.count)
                guesses[at:stop], kept = self._predict_next(rows.part(at, stop), keep=True)
                queue.extend(_paired(kept, codes[at:stop], values))
                self._release(len(queue) - delay)
            at = stop
        return guesses

    def _release(self, count: int) -> None:
        pending, queue = self._pending, self._pending.delayed
        due = [pair for pair in pending.release(count) if pair[1] is not None]
        self._learn_late([row for row, _ in due], [label for _, label in due])
        if self._model is not None and queue and queue[0][0].raw:
            raw = pending.release(sum(row.raw for row, _ in queue))
            rows = [row for row, _ in raw]
            parts = self._model.encoding.chunks(pending.rows_of(rows), learn=True)
            features = np.concatenate(list(parts))
            rows = pending.of_features(rows[0].position, pending.records_of(rows), features)
            queue.extendleft(zip(rows[::-1], [label for _, label in raw[::-1]], strict=True))

    def _alternate(self, rows: Rows, given: Codes, values: list[Any], delay: int) -> Codes:
        """Predict each row, labelled `values[given]`, then learn the one that leaves the queue."""
        model, pending, count = self._settled(), self._pending, rows.count
        arriving = list(model.encoding.chunks(rows, learn=True))
        leaving, labels_first = zip(*pending.release(min(delay, count)), strict=True)
        lag = len(leaving)
        features = frozen(np.concatenate([pending.features_of(leaving), *arriving]))
        ballots = np.concatenate([pending.records_of(leaving), blank_ballots(count)])
        coded, new = model.labels.code([*labels_first, *values])
        codes = np.concatenate([coded[:lag], coded[lag:][given[: count - lag]]])
        pending.idle = model.teach_late(features, codes, new, ballots, (lag, delay, pending.idle))
        pending.clock += count
        kept = pending.of_features(pending.clock - lag, ballots[count:], features[count:])
        pending.delayed.extend(_paired(kept, given[count - lag :], values))
        guesses: Codes = ballots["guess"][lag:]
        return guesses

    # The contract

    def _start(self, first: FirstRows[Learner], model: Learner | None) -> None:
        super()._start(first, model)
        self._first_labels = Labels()
        self._pending = PendingLabels(first.settings.waiting, BALLOT)

    def _checkpoint(self) -> Undo:
        labels, undos = self._first_labels, (super()._checkpoint(), self._pending.checkpoint())

        def undo() -> None:
            self._first_labels = labels
            for each in undos:
                each()

        return undo

    def _state(self) -> tuple[Any, Arrays]:
        meta, arrays = super()._state()
        late, data = self._pending.stored()
        labels = [] if self._model is None else list(self._labels.values)
        return _Meta(meta, labels, self._pending.idle, late), {**arrays, "waiting": data}

    @classmethod
    def _restore(cls, meta: Any, arrays: Arrays) -> Self:
        stored = msgspec.convert(meta, _Meta)
        own = {name: array for name, array in arrays.items() if name != "waiting"}
        miner = cls._opened(stored.model, own, partial(Learner, labels=Labels(stored.labels)))
        require(0 <= stored.idle < 2**61, "a count is out of range")
        require(Labels().code(stored.labels)[1] == stored.labels, "labels repeat")
        if miner._model is None:
            values, ballots = from_extras([extra for _, extra in miner._first.rows()])
            codes, new = Labels().code(values)
            require((codes >= 0).all(), "a first row has no label")
            check_ballots(ballots, np.maximum.accumulate(codes) + 1)
            miner._first_labels = Labels(new)
        pending, width = miner._pending, miner._model.encoding.width if miner._model else 0
        pending.restore(stored.late, arrays["waiting"].tobytes(), width)
        pending.idle = stored.idle
        check_ballots(pending.records_of(pending.all_rows()), len(miner._labels))
        return miner

    def _answers(self, rows: pa.RecordBatch, /) -> pa.RecordBatch:
        return self.predict_table(rows)

    @classmethod
    def _across_keys(cls, results: Sequence[dict[str, Any]]) -> dict[str, Any]:
        right = sum(row["right"] for found in results for row in found["classes"])
        return {"accuracy": right / sum(found["rows"] for found in results) if results else None}


def _paired(rows: list[Pending], codes: Codes, values: list[Any]) -> Iterator[Delayed]:
    return zip(rows, map(values.__getitem__, codes.tolist()), strict=True)
