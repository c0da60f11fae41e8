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
from tamis.core.dealt import Arguments, Dealt, Places
from tamis.core.errors import BudgetError, InputError
from tamis.core.miner import atomic, locked
from tamis.core.snapshot import Arrays
from tamis.core.units import parse_count
from tamis.jit import pinned
from tamis.miners import pending_labels
from tamis.miners.classify import rehearsal, results, upgrade
from tamis.miners.classify.ballots import (
    NO_BALLOTS,
    blank_ballots,
    check_ballots,
    from_extras,
    to_extra,
)
from tamis.miners.classify.by_key import SharedLabels, run_keys
from tamis.miners.classify.labels import Label, Labels, to_label
from tamis.miners.classify.learner import NO_ANSWERS, NO_WEIGHTS, Learner, Lessons, blank_answers
from tamis.miners.classify.mixing import ANY_ORDER, LONG_DELAY
from tamis.miners.classify.one_row import run_one
from tamis.miners.classify.prequential import ASKING, GUESS, SHARES, run_rows
from tamis.miners.classify.settings import (
    DEFAULT_WAITING,
    LIGHTEST,
    ClassWeights,
    Settings,
    row_weights,
)
from tamis.miners.classify.state import BALLOT, NO_CLASS, Codes, Floats, Records
from tamis.miners.features.first_rows import FIRST_ROWS, FirstRows
from tamis.miners.features.held import Extra
from tamis.miners.features.many_keys import groups_of
from tamis.miners.features.supervised import Supervised
from tamis.miners.pending_labels import Delayed, Pending, plain_values

MOST_DELAY = 1_000_000
_STEP = 16_384  # rows at a time, which bounds the ballots in hand
_run_one, _run_few = pinned(run_one), pinned(run_rows)
_NO_EXTRAS = NO_WEIGHTS, NO_BALLOTS, NO_ANSWERS


class _Meta(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    model: Any
    labels: list[Label] = []
    idle: int = 0
    late: pending_labels.Stored = msgspec.field(default_factory=pending_labels.Stored)
    format: int = 1


class Classifier(Supervised[Learner]):
    """Classifies a drifting stream inside a memory budget, with nothing to tune.

    It is LWClass (Gaber, Krishnaswamy and Zaslavsky): weighted prototypes under a threshold that
    follows the free memory. When they fill it, the eighth that has mattered least goes. By
    default their vote is mixed with those of boosted rules and of the latest rows and labels,
    into calibrated probabilities; `published=True` is the paper's rule alone.

    `threshold` and `class_weights` are those of `decide_by`. `columns` and `roles` override which
    columns are features. `target` names the label's column for tables that carry it. Rows that
    wait for a label have the separate budget `waiting`.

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
    _record = BALLOT
    _replaced = (*Supervised._replaced, "_first_labels")
    _first_labels: Labels

    def __init__(
        self,
        memory: int | str = "64KiB",
        *,
        threshold: float | None = None,
        class_weights: ClassWeights = None,
        published: bool = False,
        waiting: int | str = DEFAULT_WAITING,
        target: str | None = None,
        columns: Sequence[str] | None = None,
        roles: Mapping[str, str] | None = None,
    ) -> None:
        name = None if target is None else str(target)
        settings = Settings(bool(published), parse_budget(waiting), name)
        super().__init__(memory, settings.deciding(threshold, class_weights), columns, roles)

    @property
    def settings(self) -> Settings:
        """What it was made with."""
        settings: Settings = self._first.settings
        return settings

    @property
    def classes(self) -> list[Label]:
        """The labels in order of first appearance, which is that of the probabilities' columns."""
        return list(self._labels.values)

    @atomic
    def decide_by(
        self, *, threshold: float | None = None, class_weights: ClassWeights = None
    ) -> None:
        """Say how probabilities become predictions from now on. With neither, the likeliest wins.

        With `threshold`, any class but the commonest is predicted once its probability reaches
        it. `class_weights` gives what it costs to miss a row of each class, such as
        `{"fault": 50}`; "balanced" makes all classes count alike. Probabilities do not change.
        """
        settings, model = self.settings.deciding(threshold, class_weights), self._model
        if model is None and self._first.count:
            model = self._settled()  # the first rows' scores are of the earlier decisions
        self._first = FirstRows(Learner, settings, self.memory, self._first.columns)
        if model is not None:
            model.settings = settings
            model.set_decision()
            self._go_on(model if model.nbytes <= model.memory else model.resized(model.memory))

    def update(self, X: Any, y: Any = None, *, weights: Any = None) -> None:
        """Learn the stream's next rows. A row whose label is None or NaN is not learnt.

        A row of weight 2 counts as two, in the probabilities too, and one of 0 is not learnt.
        """
        with self._lock:
            if weights is not None or not self._took_few(X, y):
                self._take_batch(X, y, weights)

    def update_one(self, row: Any, label: Any, weight: float | None = None) -> None:
        """Learn one row: a dict, or a flat sequence."""
        with self._lock:
            model, pending = self._model, self._pending
            if model is not None and weight is None and model.stored_shapes is None:
                try:
                    code, features = model.labels.code_of(label), model.encoding.one(row, True)
                except (KeyError, NewColumns):
                    pass
                else:
                    _run_one(model.buffer, features, code, pending.idle)
                    pending.idle = 0
                    pending.clock += 1
                    return
            elif model is None and weight is None and not pending.idle:
                place = self._first_labels.known_code(label)
                known = None if place == NO_CLASS else self._first_labels.values[place]
                if known is not None and (first := self._first.plus_plain(row, known)):
                    self._first = first
                    pending.clock += 1
                    return
            self._take_one(row, label, weight)

    @atomic
    def test_then_train(
        self, X: Any, y: Any = None, *, delay: int = 0, proba: bool = False, weights: Any = None
    ) -> NDArray[Any]:
        """Like `update`, and return each row's prediction, made before its label was learnt.

        Rows before the first label get None, or -1 where labels are integers. With `proba`, return
        probabilities, with a column for each of `classes`. With `delay`, each label is held back
        until that many more rows are predicted; `flush` learns the last ones.
        """
        answers, _ = self._test_then_train(X, y, weights, delay, proba)
        return answers[:, SHARES:].astype(np.float64) if proba else self._predictions(answers)

    @atomic
    def test_then_train_table(
        self,
        X: Any,
        y: Any = None,
        *,
        delay: int = 0,
        weights: Any = None,
        probability_of: Any = None,
    ) -> pa.RecordBatch:
        """Like `test_then_train`, as the columns of `predict_table` and `labelled`."""
        answers, codes = self._test_then_train(X, y, weights, delay, probability_of is not None)
        table = results.answers_table(answers, self._labels, probability_of)
        return table.append_column("labelled", array_of(codes != NO_CLASS))

    @locked
    def predict(self, X: Any) -> NDArray[Any]:
        """Return a label for each row. Rows may be in any order: no use is made of recency."""
        self._check_learnt()
        return self._predictions(self._forecast(self._unlabelled(X), ANY_ORDER, 0))

    @locked
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return each row's probabilities, with a column for each of `classes`."""
        self._check_learnt()
        answers = self._forecast(self._unlabelled(X), ANY_ORDER, len(self._labels))
        return results.normalised(answers[:, SHARES:])

    @locked
    def predict_table(self, X: Any, *, probability_of: Any = None) -> pa.RecordBatch:
        """Like `predict`, as the columns `prediction` and `probability`.

        The probability is that of the prediction, or of the class `probability_of`.
        """
        self._check_learnt()
        columns = 0 if probability_of is None else self._labels.known_code(probability_of) + 1
        answers = self._forecast(self._unlabelled(X), ANY_ORDER, columns)
        return results.answers_table(answers, self._labels, probability_of)

    def predict_one(self, row: Any, *, next_in_stream: bool = False) -> Label | None:
        """Predict one row as `predict` does, or None before any learning.

        With `next_in_stream`, predict it as `observe` would; the model still does not change.
        """
        with self._lock:
            if (model := self._model) is None:
                if not self._first.count:
                    return None
                model = self._reader()
            idle = self._pending.idle if next_in_stream else ANY_ORDER
            guess = _run_one(model.buffer, model.encoding.one(row, False), NO_CLASS, idle)
            return model.labels.values[guess]

    @locked
    def predict_proba_one(self, row: Any, *, next_in_stream: bool = False) -> dict[Label, float]:
        """Like `predict_one`, with the probability of each class."""
        if self.predict_one(row, next_in_stream=next_in_stream) is None:
            return {}
        shares = (self._model or self._reader()).last_shares()
        total = sum(shares) or 1.0
        return {label: s / total for label, s in zip(self._labels.values, shares, strict=True)}

    @atomic
    def observe(self, X: Any, ids: Any = None, *, proba: bool = False) -> NDArray[Any]:
        """Predict the stream's next rows. With `ids`, they wait for `label` to learn them.

        The latest rows and labels count as far as they have paid at the present label delay.
        With `proba`, return probabilities, with a column for each of `classes`.
        """
        answers = self._observe(
            X, ids, partial(self._answer_next, columns=proba * len(self._labels))
        )
        return results.normalised(answers[:, SHARES:]) if proba else self._predictions(answers)

    @atomic
    def label(self, ids: Any, y: Any) -> int:
        """Learn the waiting rows with these ids. Return how many were found.

        A label whose row has expired, or is unknown, is counted. A missing label changes nothing.
        """
        rows, labels = self._pending.claim(ids, list(map(to_label, plain_values(y))))
        self._learn_late(rows, labels)
        return len(rows)

    @atomic
    def learn_late(self, X: Any, y: Any, predicted: Any, *, weights: Any = None) -> None:
        """Learn earlier rows that the caller kept, and score them by what was `predicted` then.

        Their probabilities are scored, and calibrated, as the model gives them just before it
        learns each, so that batches do not change it.
        """
        rows, lessons, new = self._labelled(X, y, weights)
        if len(guesses := plain_values(predicted)) != rows.count:
            raise InputError(f"there are {rows.count:,} rows but {len(guesses):,} predictions")
        for at in np.flatnonzero(lessons.codes != NO_CLASS).tolist():
            row, ballot = rows.part(at, at + 1), blank_ballots(1)
            self._forecast(row, LONG_DELAY, 0, ballot)
            ballot["rows"], ballot["guess"] = 0, self._labels.known_code(guesses[at])
            new = self._mine(row, lessons.part(at, at + 1)._replace(ballots=ballot), new)
        self._pending.idle = 1  # how late the labels are is not known, only that they are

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
        summary, scores = (
            self._summary(),
            results.scores(reader.named if reader else None, self._labels),
        )
        return summary | {
            **scores,
            "notes": [*summary.get("notes", ()), *results.notes(scores, self.settings)],
            "label": self.settings.target,
            "threshold": self.settings.threshold,
            "class_weights": self.settings.class_weights,
            "roles": self.roles,
            "relevance": results.relevance(reader.named, reader.encoding) if reader else {},
            **self._waiting_summary(),
        }

    @locked
    def copy(self) -> Self:
        twin = super().copy()
        twin._first_labels = self._first_labels
        return twin

    @atomic
    def compact(self) -> None:
        if self._model is not None:
            rehearsal.compact(self._model.buffer)

    @atomic
    def flush(self) -> None:
        """Learn the rows whose labels `delay` still holds back."""
        self._release(len(self._pending.delayed))

    # Reading rows and labels

    @property
    def _labels(self) -> Labels:
        return self._first_labels if self._model is None else self._model.labels

    def _labelled(self, X: Any, y: Any, weights: Any) -> tuple[Rows, Lessons, list[Label]]:
        rows, labels = self._with_labels(X, y)
        codes, new = self._labels.code_column(labels, rows.count)
        if weights is None:
            return rows, Lessons(codes), new
        weights = row_weights(weights, rows.count)
        if not weights.all():  # a class comes with its first row that is learnt
            values = np.array([*self._labels.values, *new, None], object)
            codes, new = self._labels.code(values[np.where(weights, codes, NO_CLASS)].tolist())
        return rows, Lessons(codes, weights), new

    # Predicting

    def _predictions(self, answers: Floats) -> NDArray[Any]:
        return self._labels.to_numpy(answers[:, GUESS].astype(np.int16))

    def _forecast(
        self,
        rows: Rows,
        idle: int,
        columns: int,
        ballots: Records = NO_BALLOTS,
        passing: bool = False,
    ) -> Floats:
        """Answer rows that follow `idle` unlabelled ones, with this many probabilities each."""
        answers = blank_answers(rows.count, columns)
        if not self.rows:
            ballots["rows"], ballots["idle"] = (
                0,
                (idle + np.arange(len(ballots))).clip(0, LONG_DELAY),
            )
            return answers
        lessons = Lessons(np.full(rows.count, NO_CLASS, np.int16), NO_WEIGHTS, ballots, answers)
        # The stand-in is made of the held rows alone, so others must leave no trace on it.
        reader, at, delay = self._reader(), 0, 0 if passing and self._model else ASKING
        for features in reader.encoding.chunks(rows, learn=False):
            idle = reader.run(features, lessons.part(at, at := at + len(features)), [], idle, delay)
        return answers

    def _answer_next(
        self, rows: Rows, keep: bool, columns: int = 0, weights: Floats = NO_WEIGHTS
    ) -> tuple[Floats, Records]:
        ballots = blank_ballots(rows.count) if keep else NO_BALLOTS
        if len(weights):
            ballots["weight"] = weights.clip(LIGHTEST)
        answers = self._forecast(rows, self._pending.idle, columns, ballots, passing=True)
        self._pending.idle += rows.count
        return answers, ballots

    # Rows that come with their labels

    def _test_then_train(
        self, X: Any, y: Any, weights: Any, delay: int, proba: bool
    ) -> tuple[NDArray[Any], Codes]:
        """Return the answers, with all probabilities if `proba`, and the labels' codes."""
        if parse_count(delay, "the label delay", least=0) > MOST_DELAY:
            raise InputError(f"the longest label delay is {MOST_DELAY:,} rows")
        (rows, lessons, new), learnt = self._labelled(X, y, weights), self.rows if proba else 0
        held = {label for _, label in self._pending.delayed} if proba else ()
        answers = blank_answers(rows.count, proba * (len(self._labels) + len(new) + len(held)))
        if delay:
            self._take_delayed(rows, lessons._replace(answers=answers), new, int(delay))
        else:
            self._take(rows, lessons._replace(answers=answers), new)
        if not proba:
            return answers, lessons.codes
        # The rows that each prediction knew, more or less.
        known = learnt + (np.cumsum(lessons.codes != NO_CLASS) - 1 - delay).clip(0)
        shares = results.with_unseen(answers[:, SHARES : SHARES + len(self._labels)], known)
        return np.column_stack([answers[:, :SHARES], shares]), lessons.codes

    def _take(self, rows: Rows, lessons: Lessons, new: list[Label]) -> None:
        """Predict and learn the stream's next rows."""
        self._mine(rows, lessons, new)
        self._pending.clock += rows.count

    @atomic
    def _take_batch(self, X: Any, y: Any, weights: Any) -> None:
        self._take(*self._labelled(X, y, weights))

    def _took_few(self, X: Any, y: Any) -> bool:
        """Learn a short NumPy batch of known classes in one kernel call, if this is one."""
        model, pending = self._model, self._pending
        if model is None or model.stored_shapes is not None or type(y) is not np.ndarray:
            return False
        if (few := model.encoding.few_features(X)) is None or y.shape != (len(few),):
            return False
        try:
            if len(few) == 1:
                _run_one(model.buffer, few, model.labels.code_of(y.item()), pending.idle)
            else:
                codes = np.array(list(map(model.labels.code_of, y.tolist())), np.int16)
                _run_few(model.buffer, few, codes, *_NO_EXTRAS, pending.idle, 0)
        except KeyError:
            return False
        pending.idle = 0
        pending.clock += len(few)
        return True

    @atomic
    def _take_one(self, row: Any, label: Any, weight: float | None) -> None:
        weights = NO_WEIGHTS if weight is None else row_weights([weight], 1)
        codes, new = self._labels.code([label if weights.all() else None])
        self._take(self._unlabelled(row, Rows.of_one), Lessons(codes, weights), new)

    def _mine(self, rows: Rows, lessons: Lessons, new: list[Label]) -> list[Label]:
        """Return those of the `new` labels that no row has brought yet."""
        at, pending = 0, self._pending
        if self._model is None:
            labels = [*self._labels.values, *new]
            at = self._hold_labelled(rows, lessons, labels)
            new = labels[len(self._labels) :]
        if self._model is not None:
            self._model.check_room(new)
            for model, features, part in self._encoded(rows, at):
                some = lessons.part(part.start, part.stop)
                pending.idle = model.run(features, some, new, pending.idle, 0)
        return new

    def _hold_labelled(self, rows: Rows, lessons: Lessons, labels: list[Label]) -> int:
        """Hold labelled rows until the columns have roles. Return how many rows that took."""
        missing, pending = lessons.codes == NO_CLASS, self._pending
        ends = (missing[1:] != missing[:-1]).nonzero()[0][: 2 * FIRST_ROWS + 1].tolist()
        for start, stop in pairwise([0, *(end + 1 for end in ends), rows.count][: rows.count + 1]):
            stop = stop if missing[start] else min(stop, start + FIRST_ROWS)
            codes, weights, ballots, answers = lessons.part(start, stop)
            columns = answers.shape[1] - SHARES
            if missing[start]:
                if len(answers):
                    answers[:] = self._forecast(rows.part(start, stop), pending.idle, columns)
                pending.idle += stop - start
                continue
            if not len(ballots) and (len(weights) or pending.idle):
                ballots = blank_ballots(len(codes))
                ballots["idle"][0], pending.idle = min(pending.idle, LONG_DELAY), 0
            extras: list[Extra] = [labels[code] for code in codes.tolist()]
            if len(weights):
                ballots["weight"] = weights
            if len(ballots):
                extras = list(map(to_extra, extras, ballots, count(self._first.count)))
            taken, found = self._hold(rows.part(start, stop), extras, len(answers) > 0)
            if len(answers):
                answers[:taken, : found.shape[1]] = found[:, : SHARES + columns]
            if self._model is not None:
                self._first_labels = Labels()
                return start + taken
            if (known := int(codes.max()) + 1) > len(self._labels):
                self._first_labels = Labels(labels[:known])
        return rows.count

    # Rows whose labels come later

    def _learn_late(self, rows: Sequence[Pending], labels: Sequence[Label | None]) -> None:
        """Learn rows whose labels have come, scoring each by what was predicted at the time."""
        pending, (codes, new) = self._pending, self._labels.code(labels)
        if self._model is not None:
            self._model.check_room(new)
        ballots, values, at = pending.records_of(rows), [*self._labels.values, *new], 0
        for raw, group in groupby(rows, lambda row: row.raw):
            run = list(group)
            part, new = slice(at, at := at + len(run)), values[len(self._labels) :]
            lessons = Lessons(codes[part], NO_WEIGHTS, ballots[part])
            if raw:
                self._mine(pending.rows_of(run), lessons, new)
            else:
                self._settled().run(pending.features_of(run), lessons, new, pending.idle, 0)
        if rows:
            pending.idle = min(pending.idle, pending.clock - 1 - max(row.position for row in rows))

    def _take_delayed(self, rows: Rows, lessons: Lessons, new: list[Label], delay: int) -> None:
        """Replay labelled rows as if each label came `delay` rows late."""
        queue = self._pending.delayed
        values = [*self._labels.values, *new, None]
        if new and self._model is not None:
            coming = dict.fromkeys([*(label for _, label in queue), *new])
            self._model.check_room(self._labels.code(coming)[1])
        at, columns = 0, lessons.answers.shape[1] - SHARES
        self._release(len(queue) - delay)
        while at < rows.count:
            steady = self._model is not None and len(queue) == delay
            stop = min(at + _STEP, rows.count)
            if not steady:  # as many rows as come before the next label is due
                first = islice(queue, stop - at)
                unlabelled = len(list(takewhile(lambda pair: pair[1] is None, first)))
                stop = min(at + (delay - len(queue) or max(unlabelled, 1)), stop)
            stretches = self._stretches(rows.part(0, stop), at) if self._model else [(at, stop)]
            for start, end in stretches:
                part, some = rows.part(start, end), lessons.part(start, end)
                if steady:
                    self._alternate(part, some, values, delay)
                    continue
                answer = partial(self._answer_next, columns=columns, weights=some.weights)
                some.answers[:], kept = self._predict_next(part, True, answer)
                queue.extend(_paired(kept, some.codes, values))
            self._release(len(queue) - delay)
            at = stop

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

    def _alternate(self, rows: Rows, lessons: Lessons, values: list[Any], delay: int) -> None:
        """Predict each row, then learn the one that leaves the queue. Codes index `values`."""
        model, pending, count = self._settled(), self._pending, rows.count
        arriving = list(model.encoding.chunks(rows, learn=True))
        leaving, labels_first = zip(*pending.release(min(delay, count)), strict=True)
        lag, given = len(leaving), lessons.codes
        features = frozen(np.concatenate([pending.features_of(leaving), *arriving]))
        ballots = np.concatenate([pending.records_of(leaving), blank_ballots(count)])
        coded, new = model.labels.code([*labels_first, *values])
        codes = np.concatenate([coded[:lag], coded[lag:][given[: count - lag]]])
        answers = blank_answers(lag + count, lessons.answers.shape[1] - SHARES)
        if len(lessons.weights):
            ballots["weight"][lag:] = lessons.weights.clip(LIGHTEST)
        late = Lessons(codes, NO_WEIGHTS, ballots, answers)
        pending.idle = model.run(features, late, new, pending.idle, delay)
        pending.clock += count
        kept = pending.of_features(pending.clock - lag, ballots[count:], features[count:])
        pending.delayed.extend(_paired(kept, given[count - lag :], values))
        lessons.answers[:] = answers[lag:]

    # The contract

    def _start(self, first: FirstRows[Learner], model: Learner | None) -> None:
        super()._start(first, model)
        self._first_labels = Labels()

    def _state(self) -> tuple[Any, Arrays]:
        meta, arrays = super()._state()
        late, data = self._pending.stored()
        labels = [] if self._model is None else list(self._labels.values)
        return _Meta(meta, labels, self._pending.idle, late, 2), {**arrays, "waiting": data}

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
            check_ballots(ballots, np.maximum.accumulate(codes)[: len(ballots)] + 1)
            miner._first_labels = Labels(new)
        pending, width = miner._pending, miner._model.encoding.width if miner._model else 0
        data = arrays["waiting"].tobytes()
        data = upgrade.upgraded_waiting(stored.late, data) if stored.format == 1 else data
        pending.restore(stored.late, data, width)
        pending.idle = stored.idle
        check_ballots(pending.records_of(pending.all_rows()), len(miner._labels))
        return miner

    @classmethod
    def _update_keys(cls, dealt: Dealt[Self], given: Arguments) -> None:
        labels = [*given.values, *given.named.values(), None]
        usual = len(labels) <= 2 and given.named.keys() <= {"y"}
        if not usual or cls._take_keys(dealt, labels[0], answer=False) is None:
            super()._update_keys(dealt, given)

    @classmethod
    def _take_keys(
        cls, dealt: Dealt[Self], y: Any, answer: bool
    ) -> tuple[Floats, SharedLabels] | None:
        """Like `_take`, for many keys. Return None, with nothing learnt, to serve them in turn."""
        rows, column = dealt.miners[0]._with_labels(dealt.batch, y)
        miners = dealt.miners
        try:
            labels = SharedLabels(column, [miner._labels for miner in miners], dealt.seats)
        except BudgetError:  # all keys together may have more classes than one can
            return None
        answers = blank_answers(rows.count * answer, 0)

        def alone(place: int, own: Rows, numbers: Places) -> None:
            codes, new = labels.with_new(miners[place]._labels, numbers)
            found = answers[numbers] if answer else NO_ANSWERS
            miners[place]._take(own, Lessons(codes, NO_WEIGHTS, NO_BALLOTS, found), new)
            if answer:
                answers[numbers] = found

        idles = np.array([miner._pending.idle for miner in miners])
        stays_busy = not idles.any() and NO_CLASS not in labels.codes
        resizes = [
            each._model is not None and each._model.stored_shapes is not None for each in miners
        ]
        apart = labels.brings_class | resizes
        for group in groups_of(dealt, rows, alone, apart=apart, kernel_ends=stays_busy):
            found, after = blank_answers(len(group.numbers) * answer, 0), idles[group.places]
            codes = labels.own.take(group.numbers)
            run_keys(group.turns, group.features, codes, found, after, group.served)
            for place, idle in () if stays_busy else zip(group.places, after.tolist(), strict=True):
                miners[place]._pending.idle = idle
            if answer:
                answers[group.numbers] = found
        if answer:
            guesses = answers[:, GUESS].astype(np.int16)
            answers[:, GUESS] = labels.shared([miner._labels for miner in miners], guesses)
        return answers, labels

    def _answers(self, rows: pa.RecordBatch, /) -> pa.RecordBatch:
        return self.predict_table(rows)

    @classmethod
    def _across_keys(cls, results: Sequence[dict[str, Any]]) -> dict[str, Any]:
        right = sum(row["right"] for found in results for row in found["classes"])
        return {"accuracy": right / sum(found["rows"] for found in results) if results else None}


def _paired(rows: list[Pending], codes: Codes, values: list[Any]) -> Iterator[Delayed]:
    return zip(rows, map(values.__getitem__, codes.tolist()), strict=True)
