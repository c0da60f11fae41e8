"""What the miners of raw columns share: first rows, and then a model of the roles they give."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from tamis.columns.buffers import frozen
from tamis.columns.encoding import Encoding
from tamis.columns.rows import Rows
from tamis.core.budget import parse_budget
from tamis.core.errors import BudgetError
from tamis.core.miner import Miner, Undo, atomic, locked
from tamis.core.snapshot import Arrays
from tamis.core.trace import TRACE
from tamis.core.units import format_size
from tamis.miners.features.columns import Columns
from tamis.miners.features.first_rows import FirstRows, M
from tamis.miners.features.model import Meta, Model
from tamis.miners.features.widening import widened

_ROOMY = 96  # entries that new columns must leave


class FeatureMiner(Miner, Generic[M]):
    """A miner that holds its first rows until its columns have roles, and then replays them.

    Until then `_model` is None, and reads work on a model made of `_first`.
    """

    infers_roles = True
    _model_type: ClassVar[type[Model[Any]]]
    _first: FirstRows[M]
    _model: M | None

    def __init__(
        self,
        memory: int | str,
        settings: msgspec.Struct,
        columns: Sequence[str] | None,
        roles: Mapping[str, str] | None,
    ) -> None:
        first = self._no_rows(settings, parse_budget(memory), Columns.wished(columns, roles))
        first.check_room_when_empty()
        self._start(first, None)

    @property
    def memory(self) -> int:
        return (self._model or self._first).memory

    @property
    def settings(self) -> Any:
        return self._first.settings

    @property
    @locked
    def rows(self) -> int:
        return self._first.count if self._model is None else self._settled().rows

    @property
    @locked
    def nbytes(self) -> int:
        return (self._model or self._first).nbytes

    @property
    @locked
    def roles(self) -> dict[str, str]:
        """Each column's role: number, category, time, counter, id or ignore."""
        if (encoding := self._encoding()) is None:
            return {}
        return dict(zip(encoding.names, map(str, encoding.roles), strict=True))

    @locked
    def blank(self) -> Self:
        columns = self._first.columns
        if encoding := self._encoding():
            names = tuple(encoding.names)
            roles = dict(zip(names, encoding.roles, strict=True))
            columns = Columns(names if encoding.chosen else None, roles, names)
        return self._of(self._first.emptied(self.memory, columns), None)

    @atomic
    def add_columns(self, examples: Any) -> None:
        """Take on the new columns of these rows, which give their roles and are not learnt.

        Earlier rows count as average in them. Clusters get new ids.
        """
        old, rows = self.copy()._settled(), Rows(examples)
        wide, old.encoding = widened(old.encoding, rows, old.memory)
        model = replace(old, encoding=wide).allocated()
        if model.capacity < min(old.capacity, _ROOMY):
            raise BudgetError(f"more columns would crowd a model of {format_size(old.memory)}")
        model.begin(frozen(np.concatenate(list(wide.chunks(rows, learn=True)))))
        model.absorb(old)
        self._go_on(model)

    # For each miner to use

    def _start(self, first: FirstRows[M], model: M | None) -> None:
        """Set up an instance, whether new, blank or loaded. Extend it to add members."""
        self._first, self._model = first, model

    def _go_on(self, model: M) -> None:
        """Take a new model in place of the old one, or of the first rows."""
        self._model = model
        self._first = self._first.emptied(model.memory)

    def _feed(self, rows: Rows, extras: Any = None, answer: bool = False) -> Any:
        """Learn a batch. `extras` is None, or a sliceable value for each row.

        With `answer`, return what `Model.learn` says of the rows, and else None.
        """
        start, answers = 0, list[Any]()
        if self._model is None and rows.count:
            start, first_answers = self._hold(rows, extras, answer)
            answers.append(first_answers)
        if self._model is not None:
            model = self._settled()
            for features in model.encoding.chunks(rows, learn=True, start=start):
                stop = start + len(features)
                answers.append(
                    model.learn(features, None if extras is None else extras[start:stop])
                )
                start = stop
        if not answer:
            return None
        if not answers:
            return self._model_type.no_answers(0)
        return answers[0] if len(answers) == 1 else np.concatenate(answers)

    def _hold(self, rows: Rows, extras: Any, answer: bool) -> tuple[int, Any]:
        """Keep first rows, and settle once there are enough. Return how many, and any answers."""
        before = self._first.count
        self._first, model = first, _ = self._first.plus(rows, extras)
        if model is not None:
            self._go_on(model)
        return first.count - before, first.answers()[before:].copy() if answer else None

    def _settled(self) -> M:
        """Return the model, or one made of the first rows. It fails if there are none."""
        if (model := self._model) is None:
            return self._first.settled()
        model.flush()
        return model

    def _reader(self) -> M:
        """Like `_settled`, but during the first rows it is the stand-in, which is kept."""
        first = self._first
        return (self._model is None and first.stand_in.catch_up(first).model) or self._settled()

    # The contract

    def _checkpoint(self) -> Undo:
        first, model = self._first, self._model
        undo_model = first.stand_in.forget if model is None else model.checkpoint()

        def undo() -> None:
            self._first, self._model = first, model
            undo_model()

        return undo

    def _frames(self) -> NDArray[Any]:
        return self._settled().frames() if self._begun else np.empty(0, TRACE)

    def _resize(self, memory: int) -> None:
        if memory == self.memory:
            return
        if self._model is not None:
            self._go_on(self._settled().resized(memory))
            return
        first = self._first.emptied(memory, self._first.columns)
        first.data, first.count = self._first.data, self._first.count
        if not first.count:
            first.check_room_when_empty()
        elif (model := first.settled()) and first.nbytes > memory:
            self._go_on(model)
            return
        first.stand_in.forget()
        self._first = first

    def _merge(self, other: Self) -> None:
        if not other._begun:
            return
        theirs = other._settled()
        if self._begun:
            model = self._settled()
        else:
            encoding = Encoding.restore(theirs.encoding.stored())
            model = self._first.model_type.for_first_rows(self.settings, self.memory, encoding, [])
            model.allocated().begin(encoding.of_held([]))
        model.absorb(theirs)
        self._go_on(model)

    def _state(self) -> tuple[Any, Arrays]:
        return self._first.stored() if self._model is None else self._settled().stored()

    @classmethod
    def _restore(cls, meta: Any, arrays: Arrays) -> Self:
        return cls._opened(meta, arrays, cls._model_type)

    @classmethod
    def _opened(cls, meta: Any, arrays: Arrays, make: Callable[[Any, int, Encoding], Any]) -> Self:
        """Like `_restore`. `make` gives a model for settings, a budget and an encoding."""
        stored = msgspec.convert(meta, Meta)
        settings = msgspec.convert(stored.settings, cls._model_type.settings_type)
        first = cls._no_rows(settings, parse_budget(stored.memory), Columns())
        if stored.encoding is None:
            return cls._of(first.holding(stored, arrays), None)
        model = make(settings, first.memory, Encoding.restore(stored.encoding))
        return cls._of(first, model.holding(stored.capacity, arrays))

    @property
    def _reserved(self) -> int:
        has_stand_in = self._model_type.answers_first_rows and self._first.count
        return self.memory if has_stand_in else self.nbytes

    @property
    def _begun(self) -> bool:
        return self._model is not None or self._first.count > 0

    def _encoding(self) -> Encoding | None:
        if self._model is not None:
            return self._model.encoding
        return self._first.encoding() if self._first.count else None

    @classmethod
    def _no_rows(cls, settings: Any, memory: int, columns: Columns) -> FirstRows[Any]:
        return FirstRows(cls._model_type, settings, memory, columns)

    @classmethod
    def _of(cls, first: FirstRows[M], model: M | None) -> Self:
        miner = cls.__new__(cls)
        miner._start(first, model)
        return miner
