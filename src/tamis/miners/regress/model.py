"""The public face of the regressor."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.buffers import frozen
from tamis.columns.encoding import NewColumns
from tamis.columns.rows import Rows
from tamis.columns.tables import in_parts
from tamis.core.budget import fields_of, parse_budget, require
from tamis.core.dealt import Arguments, Dealt, Places
from tamis.core.errors import InputError
from tamis.core.miner import atomic, locked
from tamis.core.snapshot import Arrays
from tamis.jit import pinned
from tamis.miners import pending_labels
from tamis.miners.features.first_rows import FIRST_ROWS
from tamis.miners.features.many_keys import groups_of
from tamis.miners.features.supervised import Supervised
from tamis.miners.pending_labels import Records
from tamis.miners.regress import intervals, scores
from tamis.miners.regress.by_key import run_keys
from tamis.miners.regress.learner import DEFAULT_WAITING, NO_TARGETS, Learner, Settings
from tamis.miners.regress.one_row import run_few
from tamis.miners.regress.prequential import (
    ANSWER_SIZE,
    ANY_ORDER,
    LEARN,
    NEXT,
    PREDICTION,
    WIDTH,
    Numbers,
)
from tamis.miners.regress.targets import LARGEST_TARGET, is_plain, to_targets

_run_one = pinned(run_few)


class _Meta(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    model: Any
    late: pending_labels.Stored = msgspec.field(default_factory=pending_labels.Stored)


class Regressor(Supervised[Learner]):
    """Predicts a number from raw columns, inside a memory budget and with nothing to tune.

    It mixes a small network, a linear model and the nearest of the latest rows, and aims at the
    least absolute error, so wild targets barely move it. When errors stay far above the usual,
    it takes the stream to have drifted, and drops the rows from before.

    `columns` and `roles` override which columns are features. `target` names the target's column
    for tables that carry it. Rows that wait for a target have the separate budget `waiting`.

    >>> regressor = Regressor(memory="16KiB")
    >>> rooms = [[rooms % 7, rooms % 3] for rooms in range(300)]
    >>> regressor.update(rooms, [100 + 20 * large + 5 * small for large, small in rooms])
    >>> regressor.predict([[2, 1], [5, 0]]).round().tolist()
    [145.0, 200.0]
    >>> regressor.observe([[1, 2]], ids=["a17"]).round().tolist()
    [130.0]
    >>> regressor.label(["a17"], [131]), regressor.rows
    (1, 301)
    """

    kind = "regress"
    _model_type = Learner
    _record = np.dtype([("answer", "<f8", (ANSWER_SIZE,))])

    def __init__(
        self,
        memory: int | str = "64KiB",
        *,
        waiting: int | str = DEFAULT_WAITING,
        target: str | None = None,
        columns: Sequence[str] | None = None,
        roles: Mapping[str, str] | None = None,
    ) -> None:
        settings = Settings(parse_budget(waiting), None if target is None else str(target))
        super().__init__(memory, settings, columns, roles)

    @property
    def settings(self) -> Settings:
        """What it was made with."""
        settings: Settings = self._first.settings
        return settings

    def update(self, X: Any, y: Any = None) -> None:
        """Learn the stream's next rows. A row whose target is None or NaN is not learnt."""
        with self._lock:
            model, plain = self._model, type(y) is np.ndarray and y.dtype.kind in "fiu"
            few = model.encoding.few_features(X) if plain and model is not None else None
            if model is None or few is None or y.shape != (len(few),):
                self._take_batch(X, y)
                return
            if len(few) == 1:
                model.one_target[0] = y.item()
                targets, answers = model.one_target_frozen, model.one_answer
            else:
                targets, answers = frozen(y.astype(np.float64)), np.empty((len(few), 1))
            _run_one(model.buffer, few, targets, answers, LEARN)
            self._pending.clock += len(few)

    def update_one(self, row: Any, target: Any) -> None:
        """Learn one row: a dict, or a flat sequence."""
        with self._lock:
            if (model := self._model) is None or not is_plain(target):
                self._take_one(row, target)
                return
            try:
                model.one_target[0], features = target, model.encoding.one(row, True)
            except NewColumns:
                self._take_one(row, target)
                return
            _run_one(model.buffer, features, model.one_target_frozen, model.one_answer, LEARN)
            self._pending.clock += 1

    @atomic
    def test_then_train(self, X: Any, y: Any = None) -> Numbers:
        """Like `update`, and return each row's prediction, made before its target was learnt.

        It is NaN until a row has been learnt. The latest targets count as far as they have paid.
        """
        return self._take(*self._with_targets(X, y), answer=True)

    @locked
    def predict(self, X: Any) -> Numbers:
        """Return a number for each row. Rows may be in any order: no use is made of recency."""
        self._check_learnt()
        return self._predict(self._unlabelled(X), ANY_ORDER)[:, PREDICTION]

    @locked
    def predict_interval(self, X: Any, level: float = intervals.LEVEL) -> tuple[Numbers, Numbers]:
        """Return the lower and the upper ends between which this share of targets will fall."""
        return self._predict_with_interval(X, level)[1:]

    @locked
    def predict_table(self, X: Any, level: float = intervals.LEVEL) -> pa.RecordBatch:
        """Like `predict` and `predict_interval`, as the columns `prediction`, `lower`, `upper`."""
        columns = self._predict_with_interval(X, level)
        return pa.record_batch(list(columns), ["prediction", "lower", "upper"])

    def predict_one(self, row: Any, *, next_in_stream: bool = False) -> float | None:
        """Predict one row as `predict` does, or None before any learning.

        With `next_in_stream`, predict it as `observe` would; the model still does not change.
        """
        with self._lock:
            if self._model is None and not self._first.count:
                return None
            model, mode = self._model or self._reader(), NEXT if next_in_stream else ANY_ORDER
            features = model.encoding.one(row, False)
            _run_one(model.buffer, features, NO_TARGETS, model.one_answer, mode)
            prediction: float = model.one_answer.item()
            return None if math.isnan(prediction) else prediction

    @atomic
    def observe(self, X: Any, ids: Any = None) -> Numbers:
        """Predict the stream's next rows. With `ids`, they wait for `label` to learn them."""
        return self._observe(X, ids)

    @atomic
    def label(self, ids: Any, y: Any) -> int:
        """Learn the waiting rows with these ids. Return how many were found.

        A target whose row has expired, or is unknown, is counted. A missing one changes nothing.
        """
        pending, given = self._pending, to_targets(y).tolist()
        rows, targets = pending.claim(
            ids, [None if math.isnan(value) else value for value in given]
        )
        answers, at = pending.records_of(rows)["answer"], 0
        for raw, group in groupby(rows, lambda row: row.raw):
            run = list(group)
            part = slice(at, at := at + len(run))
            late = frozen(np.array(targets[part])), answers[part]
            if raw:
                self._learn_late(pending.rows_of(run), *late)
            else:
                self._settled().learn_late(pending.features_of(run), *late)
        if rows and self._model is not None:
            idle = self._model.arrays["state"]["idle"]
            idle[0] = min(idle[0], pending.clock - 1 - max(row.position for row in rows))
        return len(rows)

    @atomic
    def learn_late(self, X: Any, y: Any, predicted: Any) -> None:
        """Learn earlier rows that the caller kept, and score them by what was `predicted` then."""
        rows, targets = self._with_targets(X, y)
        if len(earlier := to_targets(predicted)) != rows.count:
            raise InputError(f"there are {rows.count:,} rows but {len(earlier):,} predictions")
        self._learn_late(rows, targets, earlier[:, None])

    @locked
    def result(self) -> dict[str, Any]:
        """Return its errors beside the baselines', their history, drifts and what matters."""
        reader = self._reader() if self.rows else None
        now = fields_of(reader.arrays["state"]) if reader else {}
        return self._summary() | {
            "target": self.settings.target,
            **scores.describe(reader.arrays["scores"] if reader else None, ("mean", "last_value")),
            "drifts": now.get("drifts", 0),
            "drifted_at": now["drifted_at"] if now.get("drifts") else None,
            "parts": now.get("parts", 1),
            "roles": self.roles,
            "relevance": reader.relevance() if reader else {},
            **self._waiting_summary(),
        }

    # Predicting

    def _predict(self, rows: Rows, mode: int, size: int = 1) -> Numbers:
        if not self.rows or not rows.count:
            return np.full((rows.count, size), np.nan)
        model = self._reader()
        chunks = model.encoding.chunks(rows, learn=False)
        return np.concatenate([model.run(features, NO_TARGETS, mode, size) for features in chunks])

    def _predict_with_interval(self, X: Any, level: float) -> tuple[Numbers, Numbers, Numbers]:
        self._check_learnt()
        low, high = intervals.ends(
            self._reader().arrays["misses"][None], intervals.parse_level(level)
        )
        middles, widths = self._predict(self._unlabelled(X), ANY_ORDER, WIDTH + 1).T.copy()
        return middles, middles + low * widths, middles + high * widths

    def _answer_next(self, rows: Rows, keep: bool) -> tuple[Numbers, Records]:
        size = ANSWER_SIZE if keep else 1
        if (model := self._model) is None or not rows.count:
            answers = self._predict(rows, ANY_ORDER, size)
        else:
            chunks = model.encoding.chunks(rows, learn=False)
            answers = np.concatenate([model.run(c, _missing(len(c)), LEARN, size) for c in chunks])
        return answers[:, PREDICTION], answers.view(self._record)[:, 0] if keep else answers

    # Learning

    def _with_targets(self, X: Any, y: Any) -> tuple[Rows, Numbers]:
        rows, values = self._with_labels(X, y)
        targets = to_targets(values, y if isinstance(y, str) else self.settings.target)
        if len(targets) != rows.count:
            raise InputError(f"there are {rows.count:,} rows but {len(targets):,} targets")
        return rows, targets

    @atomic
    def _take_batch(self, X: Any, y: Any) -> None:
        for part in in_parts(X, y):
            self._take(*self._with_targets(part, y), answer=False)

    @atomic
    def _take_one(self, row: Any, target: Any) -> None:
        plain = is_plain(target) and abs(target) < LARGEST_TARGET
        targets = frozen(np.array([float(target)])) if plain else to_targets([target])
        self._take(self._unlabelled(row, Rows.of_one), targets, answer=False)

    def _take(self, rows: Rows, targets: Numbers, answer: bool) -> Numbers:
        """Predict and learn the stream's next rows. Only those with targets are first rows."""
        answers, at = [NO_TARGETS], 0
        while self._model is None and at < rows.count:
            missing = np.isnan(targets[at:][: FIRST_ROWS if targets[at] == targets[at] else None])
            stop = at + (int(np.argmax(missing != missing[0])) or len(missing))
            if not missing[0]:
                taken, found = self._hold(rows.part(at, stop), targets[at:stop], answer)
                stop = at + taken
            elif answer:
                found = self._predict(rows.part(at, stop), ANY_ORDER)[:, PREDICTION]
            answers += [found] if answer else []
            at = stop
        if at < rows.count:
            found = self._feed(rows.part(at, rows.count) if at else rows, targets[at:], answer)
            answers += [found] if answer else []
        self._pending.clock += rows.count
        return np.concatenate(answers)

    def _learn_late(self, rows: Rows, targets: Numbers, answers: Numbers) -> None:
        at = 0
        while self._model is None and at < rows.count:
            if not math.isnan(target := float(targets[at])):
                self._hold(rows.part(at, at + 1), [[target, float(answers[at, PREDICTION])]], False)
            at += 1
        for model, features, part in self._encoded(rows, at):
            model.learn_late(features, targets[part], answers[part])

    # The contract

    def _state(self) -> tuple[Any, Arrays]:
        meta, arrays = super()._state()
        late, data = self._pending.stored()
        return _Meta(meta, late), {**arrays, "waiting": data}

    @classmethod
    def _restore(cls, meta: Any, arrays: Arrays) -> Self:
        stored = msgspec.convert(meta, _Meta)
        own = {name: array for name, array in arrays.items() if name != "waiting"}
        miner = super()._restore(stored.model, own)
        for _, extra in miner._first.rows():
            numbers = msgspec.convert(extra, float | tuple[float, float])
            require(abs(np.ravel(numbers)[0]) < LARGEST_TARGET, "a first row has no target")
        width = miner._model.encoding.width if miner._model else 0
        miner._pending.restore(stored.late, arrays["waiting"].tobytes(), width)
        return miner

    @classmethod
    def _update_keys(cls, dealt: Dealt[Self], given: Arguments) -> None:
        if len(labels := [*given.values, *given.named.values()]) > 1 or given.named.keys() - {"y"}:
            super()._update_keys(dealt, given)
        else:
            cls._take_keys(dealt, labels[0] if labels else None, answer=False)

    @classmethod
    def _take_keys(cls, dealt: Dealt[Self], y: Any, answer: bool) -> tuple[Numbers, Numbers]:
        """Like `_take`, for many keys. Return the predictions, and the targets."""
        rows, targets = dealt.miners[0]._with_targets(dealt.batch, y)
        answers = np.empty(rows.count)

        def alone(place: int, own: Rows, numbers: Places) -> None:
            if len(found := dealt.miners[place]._take(own, frozen(targets[numbers]), answer)):
                answers[numbers] = found

        for group in groups_of(dealt, rows, alone, kernel_ends=True):
            given, found = frozen(targets[group.numbers]), np.empty((len(group.numbers), 1))
            run_keys(group.turns, group.features, given, found, group.served)
            answers[group.numbers] = found[:, 0]
        return answers if answer else NO_TARGETS, targets

    def _answers(self, rows: pa.RecordBatch, /, level: float = intervals.LEVEL) -> pa.RecordBatch:
        return self.predict_table(rows, level)

    @classmethod
    def _across_keys(cls, results: Sequence[dict[str, Any]]) -> dict[str, Any]:
        return scores.pooled_error(results)


def _missing(count: int) -> NDArray[np.float64]:
    return frozen(np.full(count, np.nan))
