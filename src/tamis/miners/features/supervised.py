"""What the miners that learn one column from the others share: that column, and late labels."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tamis.columns.rows import Rows
from tamis.core.errors import InputError
from tamis.core.miner import Undo
from tamis.miners.features.first_rows import FirstRows, M
from tamis.miners.features.miner import FeatureMiner
from tamis.miners.pending_labels import Pending, PendingLabels, Records, id_texts

_STEP = 16_384  # rows at a time, which bounds the records in hand
Answer = Callable[[Rows, bool], tuple[NDArray[Any], Records]]
"""Stands in for `_answer_next`, to give it options."""


class Supervised(FeatureMiner[M]):
    """A miner whose settings name a `target` column, and give `waiting` rows a budget."""

    _record: ClassVar[np.dtype[Any]]
    """How a waiting row was predicted."""
    _pending: PendingLabels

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

    @abstractmethod
    def _answer_next(self, rows: Rows, keep: bool) -> tuple[NDArray[Any], Records]:
        """Predict the stream's next rows, which have no labels. With `keep`, also say how."""

    def _check_learnt(self) -> None:
        if not self.rows:
            raise InputError("the model has not learnt from any labelled row yet")

    def _unlabelled(self, X: Any, read: Callable[[Any], Rows] = Rows) -> Rows:
        rows, target = read(X), self.settings.target
        return rows.without(target) if target in rows.names else rows

    def _with_labels(self, X: Any, y: Any) -> tuple[Rows, Any]:
        """Return the features and the labels, where `y` may name a column, or be left out."""
        if not (y is None or isinstance(y, str)):
            return self._unlabelled(X), y
        if (column := y or self.settings.target) is None:
            raise InputError("give the labels as y, or the name of their column")
        rows = Rows(X)
        (place,) = rows.find([column])
        if place is None:
            return rows, [None] * rows.count
        return rows.without(rows.names[place]), rows.column(place)

    def _observe(self, X: Any, ids: Any, answer: Answer | None = None) -> NDArray[Any]:
        """Predict the stream's next rows. With `ids`, keep them for their labels."""
        rows, answers = self._unlabelled(X), []
        keys = None if ids is None else id_texts(ids)
        if keys is not None and len(keys) != rows.count:
            raise InputError(f"there are {rows.count:,} rows but {len(keys):,} ids")
        learning = keys and self._model is not None
        for start, end in self._stretches(rows) if learning else [(0, rows.count)]:
            for at in range(start, max(end, 1), _STEP):
                stop = min(at + _STEP, end)
                found, kept = self._predict_next(rows.part(at, stop), keys is not None, answer)
                answers.append(found)
                for key, row in zip((keys or [])[at:stop], kept, strict=True):
                    self._pending.add(key, row)
        return np.concatenate(answers)

    def _predict_next(
        self, rows: Rows, keep: bool, answer: Answer | None = None
    ) -> tuple[NDArray[Any], list[Pending]]:
        """Predict the stream's next rows. With `keep`, pack them to be learnt later."""
        pending, kept, model = self._pending, list[Pending](), self._model
        # Encoded first, so that new categories have their slots when the rows are predicted.
        encoded = list(model.encoding.chunks(rows, learn=True)) if keep and model else []
        answers, records = (answer or self._answer_next)(rows, keep)
        for features in encoded:
            at = len(kept)
            kept += pending.of_features(pending.clock + at, records[at:][: len(features)], features)
        if keep and rows.count and model is None:
            columns, cells = self._first.columns.read(rows, 0, rows.count)
            kept = pending.of_cells(pending.clock, records, columns.names, cells)
        pending.clock += rows.count
        return answers, kept

    def _waiting_summary(self) -> dict[str, int]:
        unmatched = self._pending.unmatched
        return {"waiting": self.waiting, "expired": self.expired, "unmatched": unmatched}

    def _start(self, first: FirstRows[M], model: M | None) -> None:
        super()._start(first, model)
        self._pending = PendingLabels(first.settings.waiting, self._record)

    def _checkpoint(self) -> Undo:
        undo_model, undo_pending = super()._checkpoint(), self._pending.checkpoint()

        def undo() -> None:
            undo_model()
            undo_pending()

        return undo
