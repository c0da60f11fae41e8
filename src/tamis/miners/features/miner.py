"""What the miners of raw columns share: first rows, and then a model of the roles they give."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, ClassVar, Generic, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from tamis.columns.encoding import Encoding, Features
from tamis.columns.roles import Role
from tamis.columns.rows import Rows
from tamis.core.budget import parse_budget
from tamis.core.errors import BudgetError
from tamis.core.miner import Miner, Undo, atomic, locked
from tamis.core.snapshot import Arrays
from tamis.core.trace import TRACE
from tamis.miners.features import late_columns, widening
from tamis.miners.features.columns import Columns
from tamis.miners.features.first_rows import FirstRows, M, StandIn
from tamis.miners.features.model import Meta, Model
from tamis.miners.pending_labels import PendingLabels

_ADVICE = {
    Role.LOG: "spans orders of magnitude. If its ratios matter more than its differences, give "
    "it the role log (--logs)",
    Role.ANGLE: "looks like an angle in degrees. If it is one, give it the role angle (--angles), "
    "so that 359 lies next to 1",
}


class FeatureMiner(Miner, Generic[M]):
    """A miner that holds its first rows until its columns have roles, and then replays them.

    Until then `_model` is None, and reads work on a model made of `_first`.
    """

    infers_roles = serves_keys_in_one_step = True
    _model_type: ClassVar[type[Model[Any]]]
    _replaced: ClassVar[tuple[str, ...]] = ("_first", "_model")
    """The members that rows may replace, and that a checkpoint therefore keeps."""
    _first: FirstRows[M]
    _model: M | None
    _pending: PendingLabels | None = None

    def __init__(
        self,
        memory: int | str,
        settings: msgspec.Struct,
        columns: Sequence[str] | None,
        roles: Mapping[str, str] | None,
    ) -> None:
        first = self._no_rows(settings, parse_budget(memory), Columns.wished(columns, roles))
        first.check_room()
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
        """Each column's role, such as number, category, time or id."""
        if (encoding := self._encoding()) is None:
            return {}
        roles = zip(encoding.names, encoding.roles, strict=True)
        return {name: "unused" if widening.is_unused(name) else str(role) for name, role in roles}

    @property
    @locked
    def optional_columns(self) -> list[str]:
        """The columns that came after the first rows, and that a table may therefore lack."""
        return encoding.optional if (encoding := self._encoding()) else []

    @property
    def has_roles(self) -> bool:
        """Whether its first rows are over, so that its columns keep the roles that they have."""
        return self._model is not None

    @property
    def wished(self) -> Columns:
        """The columns and roles that it was given, until its first rows end."""
        return self._first.columns

    @locked
    def blank(self) -> Self:
        encoding = self._encoding()
        columns = self._first.columns if encoding is None else Columns.like(encoding)
        return self._of(self._first.emptied(self.memory, columns), None)

    @locked
    def copy(self) -> Self:
        if self._model is None and (self._pending is None or self._pending.is_unused):
            return self._of(replace(self._first, stand_in=StandIn()), None)
        twin = super().copy()
        if self._first.columns.keyed:
            twin._take_one_key()
        return twin

    def _settled_copy(self) -> Self:
        """Return a twin whose columns have their roles, and in which no row waits for a label."""
        twin = self.copy()
        return self._of(twin._first.emptied(twin.memory), twin._settled())

    @atomic
    def choose_columns(self, columns: Sequence[str] | None, ignore: Sequence[str] = ()) -> None:
        """Go on with another choice of columns, and keep what was learnt of those that stay.

        One that is added comes as a late column does. One that is dropped is missing from now on.
        """
        if not self._begun:
            old = self._first.columns
            roles = {name: role for name, role in old.roles.items() if role is not Role.IGNORE}
            new = Columns.wished(columns, roles | dict.fromkeys(ignore, Role.IGNORE))
            self._first = self._first.emptied(self.memory, new)
            return
        model = self._settled()
        encoding = widening.rechosen(model.encoding, columns, ignore)
        self._go_on(model.with_encoding(encoding, np.arange(encoding.width)))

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
        for model, features, part in self._encoded(rows, start):
            answers.append(model.learn(features, None if extras is None else extras[part]))
        if not answer:
            return None
        if not answers:
            return self._model_type.no_answers(0)
        return answers[0] if len(answers) == 1 else np.concatenate(answers)

    def _encoded(self, rows: Rows, start: int = 0) -> Iterator[tuple[M, Features, slice]]:
        """Yield chunks of rows to learn: the model by then, their features and their places."""
        for at, stop in self._stretches(rows, start):
            model, done = self._settled(), at
            for features in model.encoding.chunks(rows.part(0, stop), learn=True, start=at):
                yield model, features, slice(done, done := done + len(features))

    def _stretches(self, rows: Rows, start: int = 0) -> Iterator[tuple[int, int]]:
        """Yield the bounds of rows to learn, and take in late columns between them.

        The model may be a new one for each stretch. While there is none, it yields nothing.
        """
        if self._model is None or start >= rows.count:
            return
        if self._model.encoding.unknown(rows):
            search, at = late_columns.Search(rows, self._first.columns.keyed), start
            while places := (found := search.next(self._model.encoding, at))[1]:
                if (row := found[0]) > start:
                    yield start, row
                old = self._model.encoding
                self._take_wider(old, late_columns.having_seen(self._settled(), rows, row, places))
                start, at = row, row + 1
        yield start, rows.count

    def _take_wider(self, old: Encoding, model: M) -> None:
        """Go on in a model that may have more features than `old`."""
        if self._pending is not None and model.encoding.width != old.width:
            self._pending.widen(late_columns.places_of(old, model.encoding), model.encoding.width)
        if model.encoding is not old or model is not self._model:
            self._go_on(model)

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
        members = attrgetter(*self._replaced)(self)
        undo_model = self._model and self._model.checkpoint()

        def undo() -> None:
            self._put_back(members)
            if undo_model:
                undo_model()

        return undo

    def _summary(self) -> dict[str, Any]:
        notes = []
        if encoding := self._encoding():
            notes = [f"Column {n!r} {_ADVICE[role]}." for n, role in [*encoding.hints.items()][:3]]
            if (refused := encoding.stored().refused) is not None:
                notes.insert(0, late_columns.refusal(refused, self.memory))
        return super()._summary() | ({"notes": notes} if notes else {})

    def _frames(self) -> NDArray[Any]:
        return self._settled().frames() if self._begun else np.empty(0, TRACE)

    def _resize(self, memory: int) -> None:
        if memory == self.memory:
            return
        if self._model is not None:
            model = self._settled().resized(memory)
            if memory > self.memory and model.encoding.stored().refused is not None:
                encoding = late_columns.reopened(model.encoding)
                model = model.with_encoding(encoding, np.arange(encoding.width))
            self._go_on(model)
            return
        first = self._first.emptied(memory, self._first.columns)
        first.data, first.count = self._first.data, self._first.count
        if first.count and first.nbytes > memory:
            self._go_on(first.settled())
        else:
            first.check_room()
            self._first = first

    def _merge(self, other: Self) -> None:
        if not other._begun:
            return
        theirs = other._settled()
        if self._begun:
            model = self._settled()
        else:
            encoding = Encoding(theirs.encoding.stored())
            model = self._first.model_type.for_first_rows(self.settings, self.memory, encoding, [])
            model.allocated().begin(encoding.of_held({}, 0))
        old, keyed = model.encoding, self._first.columns.keyed
        theirs.encoding, mine_lacks, theirs_lack = widening.united(old, theirs.encoding, keyed)
        model = late_columns.widened(model, mine_lacks) if mine_lacks else model
        if theirs_lack:
            try:
                theirs = late_columns.widened(theirs, theirs_lack)
            except BudgetError:  # it is only a copy, and may have more room
                roomy = theirs.resized(theirs.memory + model.memory)
                theirs = late_columns.widened(roomy, theirs_lack)
        model.absorb(theirs)
        self._take_wider(old, model)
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

    @classmethod
    def _checkpoint_keys(cls, miners: Sequence[Self]) -> Undo:
        """Keep a few lists, since a closure for each key would keep the garbage collector busy."""
        plain, rest = list[Self](), list[Self]()
        for miner in miners:
            (rest if miner._is_waiting else plain).append(miner)
        undo_rest, members = (
            super()._checkpoint_keys(rest),
            list(map(attrgetter(*cls._replaced), plain)),
        )
        marks = [miner._settled().mark() if miner._model else () for miner in plain]
        idles = [miner._pending.idle if miner._pending else 0 for miner in plain]

        def undo() -> None:
            undo_rest()
            for miner, values, mark, idle in zip(plain, members, marks, idles, strict=True):
                miner._put_back(values)
                if miner._model is not None:
                    miner._model.go_back(mark)
                if miner._pending is not None:
                    miner._pending.idle = idle

        return undo

    def _put_back(self, members: Sequence[Any]) -> None:
        for name, value in zip(self._replaced, members, strict=True):
            setattr(self, name, value)
        self._first.stand_in.forget()

    @property
    def _is_waiting(self) -> bool:
        """Whether any row waits for a label."""
        return (pending := self._pending) is not None and bool(pending.rows or pending.delayed)

    def _take_one_key(self) -> None:
        self._first.columns = self._first.columns.with_keyed(True)

    @property
    def _can_answer(self) -> bool:
        encoding = self._encoding()
        return encoding is not None and encoding.features != [widening.NO_COLUMN] and self.rows > 0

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
