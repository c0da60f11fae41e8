"""The public face of the classifier."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.buffers import array_of
from tamis.columns.rows import Rows
from tamis.columns.tables import to_column
from tamis.core.budget import parse_budget
from tamis.core.errors import InputError
from tamis.core.units import parse_count
from tamis.miners.classify import prototypes, results
from tamis.miners.classify.delay import MOST_DELAY, STEP, Delayer
from tamis.miners.classify.labels import Label, to_label
from tamis.miners.classify.learner import DEFAULT_WAITING, Settings
from tamis.miners.classify.mixing import ANY_ORDER
from tamis.miners.classify.state import NO_CLASS, Codes
from tamis.miners.classify.waiting import Waiting

_SCRATCH_SHARES = 2**18


class Classifier(Delayer):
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
        self._waiting = Waiting(settings.waiting)
        super().__init__(memory, settings, columns, roles)

    @property
    def settings(self) -> Settings:
        """What it was made with."""
        return self._settings

    @property
    def classes(self) -> list[Label]:
        """The labels in order of first appearance, which is that of `predict_proba`'s columns."""
        return list(self._labels.values)

    @property
    def waiting(self) -> int:
        """How many rows wait for their labels."""
        return len(self._waiting.tickets)

    @property
    def waiting_nbytes(self) -> int:
        """The bytes that waiting rows hold. They add at most this to a snapshot."""
        return self._waiting.nbytes

    @property
    def expired(self) -> int:
        """How many waiting rows were dropped for lack of room, or for a row with their id."""
        return self._waiting.expired

    def update(self, X: Any, y: Any = None) -> None:
        """Learn the stream's next rows. A row whose label is None or NaN is not learnt."""
        self._take(*self._labelled(X, y), answer=False)

    def update_one(self, row: Any, label: Any) -> None:
        """Learn one row: a dict, or a flat sequence."""
        self._take_one(row, label)

    def test_then_train(self, X: Any, y: Any = None, *, delay: int = 0) -> NDArray[Any]:
        """Like `update`, and return each row's prediction, made before its label was learnt.

        Rows before the first label get None, or -1 where labels are integers. With `delay`, each
        label is held back until that many more rows are predicted; `flush` learns the last ones.
        """
        guesses, _ = self._test_then_train(X, y, delay)
        return self._labels.to_numpy(guesses)

    def test_then_train_table(self, X: Any, y: Any = None, *, delay: int = 0) -> pa.RecordBatch:
        """Like `test_then_train`, as the columns `prediction` and `labelled`."""
        guesses, codes = self._test_then_train(X, y, delay)
        columns = [self._labels.to_arrow(guesses), array_of(codes != NO_CLASS)]
        return pa.RecordBatch.from_arrays(columns, ["prediction", "labelled"])

    def predict(self, X: Any) -> NDArray[Any]:
        """Return a label for each row. Rows may be in any order: no use is made of recency."""
        self._check_learnt()
        return self._labels.to_numpy(self._forecast(self._unlabelled(X), ANY_ORDER).guesses)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return each row's probabilities, with a column for each of `classes`."""
        self._check_learnt()
        shares = self._forecast(self._unlabelled(X), ANY_ORDER, shares=True).shares
        probabilities: NDArray[np.float64] = shares / shares.sum(1, np.float64, keepdims=True)
        return probabilities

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
        guess = self._forecast_one(row, self._idle if next_in_stream else ANY_ORDER)[0]
        return None if guess == NO_CLASS else self._labels.values[guess]

    def predict_proba_one(self, row: Any, *, next_in_stream: bool = False) -> dict[Label, float]:
        """Like `predict_one`, with the probability of each class."""
        idle = self._idle if next_in_stream else ANY_ORDER
        shares = self._forecast_one(row, idle, shares=True)[1].ravel().tolist()
        total = sum(shares)
        return {label: s / total for label, s in zip(self._labels.values, shares, strict=True)}

    def observe(self, X: Any, ids: Any = None) -> NDArray[Any]:
        """Predict the stream's next rows. With `ids`, they wait for `label` to learn them.

        The latest rows and labels count as far as they have paid at the present label delay.
        """
        rows = self._unlabelled(X)
        keys = None if ids is None else _keys(ids)
        if keys is not None and len(keys) != rows.count:
            raise InputError(f"there are {rows.count:,} rows but {len(keys):,} ids")
        guesses = np.empty(rows.count, np.int16)
        for at in range(0, rows.count, STEP):
            stop = min(at + STEP, rows.count)
            guesses[at:stop], issued = self._issue(rows.part(at, stop), keep=keys is not None)
            for key, ticket in zip((keys or [])[at:stop], issued, strict=True):
                self._waiting.add(key, ticket)
        return self._labels.to_numpy(guesses)

    def label(self, ids: Any, y: Any) -> int:
        """Learn the waiting rows with these ids. Return how many were found.

        A label whose row has expired, or is unknown, is counted. A missing label changes nothing.
        """
        keys, waiting = _keys(ids), self._waiting
        labels = _plain(y)
        if len(labels) != len(keys):
            raise InputError(f"there are {len(keys):,} ids but {len(labels):,} labels")
        given = [
            (key, label)
            for key, label in zip(keys, map(to_label, labels), strict=True)
            if label is not None
        ]
        found: dict[str, Label] = {}
        for key, label in given:
            if key in waiting.tickets:
                found.setdefault(key, label)
        self._redeem([waiting.tickets[key] for key in found], list(found.values()))
        for key in found:
            waiting.remove(key)
        waiting.unmatched += len(given) - len(found)
        return len(found)

    def explain(self, row: Any) -> pa.Table:
        """Return the prototypes that vote on a row, strongest first, in the input's units.

        The columns are `label`, `vote` (a share of 1), `distance` and `weight`, then the features.
        """
        self._check_learnt()
        reader = self._reader()
        features = reader._encoding.one(row, learn=False)
        return results.voters(reader._model, reader._encoding, self._labels, features)

    def result(self) -> dict[str, Any]:
        """Return its scores beside the baselines, their history, drift events and confusion."""
        reader = self._reader() if self.rows else None
        return self._summary() | {
            **results.scores(reader._model if reader else None, self._labels),
            "roles": self.roles,
            "relevance": results.relevance(reader._model, reader._encoding) if reader else {},
            "waiting": self.waiting,
            "expired": self.expired,
            "unmatched": self._waiting.unmatched,
        }

    def compact(self) -> None:
        if self._capacity:
            model = self._model
            prototypes.integrate(model.state, model.points, model.entries, model.classes)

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
        rows, target = Rows(X), self._settings.target
        return rows.without(target) if target in rows.names else rows

    def _labelled(self, X: Any, y: Any) -> tuple[Rows, Any, list[Label]]:
        column = y if isinstance(y, str) else self._settings.target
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


def _plain(values: Any) -> list[Any]:
    return values if type(values) is list else list(to_column(values).to_pylist())


def _keys(ids: Any) -> list[str]:
    """Return ids as text, so that 7 and "7" are one."""
    try:
        keys = [to_label(value) for value in _plain(ids)]
    except InputError:  # times, UUIDs and the like
        keys = [None if value is None else str(value) for value in _plain(ids)]
    if None in keys:
        raise InputError(f"the id of row {keys.index(None)} is missing")
    return list(map(str, keys))
