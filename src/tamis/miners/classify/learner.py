"""The classifier's side of the miner contract: its budget, its snapshot, resizing and merging."""

from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from tamis.columns.encoding import Encoding, Features
from tamis.columns.scaler import seed
from tamis.core import budget as layout
from tamis.core.errors import InputError
from tamis.core.snapshot import Arrays, Shapes
from tamis.core.units import format_size
from tamis.jit.lanes import LANES
from tamis.miners.classify import merging, resizing, state, tickets, waiting
from tamis.miners.classify.first_rows import StandIn, from_extras
from tamis.miners.classify.labels import Label, Labels, too_many
from tamis.miners.classify.prequential import learn_rows
from tamis.miners.classify.scratch import scratch_for
from tamis.miners.classify.state import NO_BALLOTS, Codes, Model, Records
from tamis.miners.features.first_rows import Columns, HeldRow, unpack
from tamis.miners.features.miner import FeatureMiner

DEFAULT_WAITING = 4 * 2**20
_META_BYTES = 128  # the most that `_Meta` adds to a snapshot, beside labels and waiting rows
_CLASSES_AN_ENTRY = 3


class Settings(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, frozen=True):
    """What a classifier was made with."""

    published: bool = False
    waiting: int = DEFAULT_WAITING
    target: str | None = None


class _Meta(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    model: Any
    labels: list[Label] = []
    idle: int = 0
    late: waiting.Stored = msgspec.field(default_factory=waiting.Stored)


class Learner(FeatureMiner[Settings]):
    """Encoded rows and coded labels in, a model inside the budget out.

    Classes take room from the prototypes, so the arrays move when new ones outgrow their slots.
    """

    kind: ClassVar[str] = "classify"
    _settings_type = Settings
    _budgeted = ("classes", "linear", "network", "mistakes", "marks", "drifts")

    _labels = Labels()
    _idle = 0  # rows of the stream that have come after the newest labelled one
    _stand_in: StandIn | None = None
    _waiting: waiting.Waiting
    _bound: tuple[Any, ...]

    @property
    def _model(self) -> Model:
        return Model(*self._bound)

    def blank(self) -> Self:
        twin = super().blank()
        twin._waiting = waiting.Waiting(self._settings.waiting)
        return twin

    def replay(self, held: list[HeldRow]) -> Codes:
        """Learn held rows. Return what was predicted for each."""
        features = self._encoding.of_held([cells for cells, _ in held])
        return self._learn(features, [extra for _, extra in held])

    def settled_on(
        self, columns: Columns, held: list[HeldRow], scored_by: "Learner | None"
    ) -> Self:
        """Return a model of these rows, with the scores of the stand-in that predicted them."""
        maker = self._blank(self._memory, self._settings)
        maker._labels = Labels(Labels().code(from_extras([extra for _, extra in held])[0])[1])
        maker._waiting = self._waiting
        twin = FeatureMiner._replayed(maker, columns, held, len(held))
        if scored_by is not None:
            resizing.copy_scores(twin._model, scored_by._model)
        return twin

    def _replayed(self, columns: Columns, held: list[HeldRow], evidence: int) -> Self:
        stand_in = self._stand_in = self._stand_in or StandIn()
        stand_in.catch_up(self, columns, held)
        stand_in.held_bytes = len(self._held)
        twin = self.settled_on(columns, held, scored_by=stand_in.model)
        twin._idle = self._idle
        return twin

    def _caught_up(self) -> StandIn:
        """Return the stand-in, once it has learnt every held row."""
        stand_in = self._stand_in = self._stand_in or StandIn()
        if stand_in.rebuilds_by(self._held_rows):
            stand_in.catch_up(self, self._columns, unpack(self._held, self._held_rows))
        elif new := self._held_rows - len(stand_in.guesses):
            stand_in.learn(unpack(self._held[stand_in.held_bytes :], new))
        stand_in.held_bytes = len(self._held)
        return stand_in

    def _learn(self, features: Features, extras: Any) -> Codes:  # type: ignore[override]
        values, ballots = from_extras(extras)
        return self._teach(features, *self._labels.code(values), ballots)

    def _teach(
        self, features: Features, codes: Codes, new: list[Label], ballots: Records = NO_BALLOTS
    ) -> Codes:
        """Learn rows, and return their predictions. Classes that they bring are taken off `new`."""
        guesses, at = np.empty(len(codes), np.int16), 0
        while at < len(codes):
            stop = self._admit(codes, at, new) if new else len(codes)
            while at < stop:
                rows = slice(at, stop)
                done, idle, due = learn_rows(
                    self._bound,
                    scratch_for(self._bound),
                    features[rows],
                    codes[rows],
                    ballots[rows],
                    guesses[rows],
                    self._idle,
                )
                at += done
                self._idle = self._idle if len(ballots) else idle
                if due:
                    resizing.follow_scale(self._model)
        return guesses

    def _admit(self, codes: Codes, at: int, new: list[Label]) -> int:
        """Take in the classes of rows from `at`, up to the row whose class needs other arrays."""
        highest = np.maximum.accumulate(codes[at:])
        while new and highest[-1] >= len(self._labels):
            first = int(np.searchsorted(highest, len(self._labels)))
            longer = self._labels.plus(new[0])
            if (longer.slots, longer.nbytes) != (self._labels.slots, self._labels.nbytes):
                if first:
                    return at + first
                self._move_to(longer)
            self._labels = longer
            del new[0]
        return len(codes)

    def _move_to(self, labels: Labels) -> None:
        twin = self._with(labels)._allocated(self._encoding, self._memory)
        twin._refill(self)
        self._become(twin)

    def _with(self, labels: Labels) -> Self:
        """Return a shallow twin that sizes arrays for other labels."""
        twin = type(self).__new__(type(self))
        twin.__dict__ = self.__dict__ | {"_labels": labels}
        return twin

    def _check_room(self, new: list[Label]) -> None:
        """Refuse new classes before any of their rows is learnt."""
        if new and self._capacity:
            sizer = self._with(Labels([*self._labels.values, *new]))
            if sizer._size(self._encoding, self._memory, sizer._least_entries()) > self._memory:
                raise sizer._too_small(self._memory, lambda _: self._encoding)

    def _too_small(self, memory: int, encoding_for: Any) -> Exception:
        error = super()._too_small(memory, encoding_for)
        bare = self._with(Labels())
        if bare._size(encoding_for(memory), memory, bare._least_entries()) > memory:
            return error
        least = str(error).rpartition("; ")[2]
        return too_many(len(self._labels), f"{format_size(memory)} can hold ({least})")

    def _own_shapes(self, encoding: Encoding, memory: int, capacity: int) -> Shapes:
        spare = memory - self._labels.nbytes - encoding.nbytes
        return state.shapes(encoding.width, self._labels.slots, memory, spare, capacity)

    def _most_entries(self, memory: int) -> int:
        return state.MOST_ENTRIES

    def _least_entries(self) -> int:
        return LANES * -(-self._labels.slots // (LANES * _CLASSES_AN_ENTRY))

    def _fitting_entries(self, encoding: Encoding, memory: int) -> int:
        # No search is needed, since every entry costs the same, and new classes come often.
        most = self._most_entries(memory)
        excess = max(self._size(encoding, memory, most) - memory, 0)
        entries = most + -excess // (LANES * state.entry_bytes(encoding.width)) * LANES
        # Smaller numbers are shorter in the header, which may just leave room for more.
        more = excess and entries >= 0 and self._size(encoding, memory, entries + LANES) <= memory
        return entries + LANES * bool(more)

    def _size(self, encoding: Encoding, memory: int, capacity: int) -> int:
        return super()._size(encoding, memory, capacity) + self._labels.nbytes + _META_BYTES

    def _held_size(self, columns: Columns) -> int:
        return super()._held_size(columns) + _META_BYTES

    def _allocated(self, encoding: Encoding, memory: int, encoding_for: Any = None) -> Self:
        twin = super()._allocated(encoding, memory, encoding_for)
        twin._labels, twin._idle, twin._waiting = self._labels, self._idle, self._waiting
        twin._bind()
        return twin

    def _bind(self) -> None:
        self._bound = tuple(self._arrays[name] for name in Model._fields)

    def _begin(self, first: Features) -> None:
        resizing.begin(self._model, self._settings.published)
        seed(self._model.scaler, first, each_column=True)
        self._model.state[0]["next_scaling"] = 4 * len(first)

    def _refill(self, old: Self) -> None:
        resizing.refill(self._model, old._model)

    def _absorb(self, other: Self) -> None:
        if self._settings.published != other._settings.published:
            raise InputError("one model follows the published rule and the other does not")
        if not self.rows and self._encoding.features == other._encoding.features:
            self._become(self._with(other._labels)._allocated(self._encoding, self._memory))
            self._refill(other)
            return
        codes, new = self._labels.code(other._labels.values)
        if new:
            self._move_to(Labels([*self._labels.values, *new]))
        merging.merge(self._model, self._encoding, other._model, other._encoding, codes)

    def _check(self) -> None:
        self._bind()
        state.check(self._model, len(self._labels))

    def _state(self) -> tuple[Any, Arrays]:
        meta, arrays = super()._state()
        late, data = self._waiting.stored()
        labels = list(self._labels.values) if self._capacity else []
        return _Meta(meta, labels, self._idle, late), {**arrays, "waiting": data}

    @classmethod
    def _restore(cls, meta: Any, arrays: Arrays, **known: Any) -> Self:
        stored = msgspec.convert(meta, _Meta)
        own = {name: array for name, array in arrays.items() if name != "waiting"}
        labels = Labels(stored.labels)
        known = {"_labels": labels, "_idle": stored.idle, "_waiting": waiting.Waiting(0)}
        miner = super()._restore(stored.model, own, **known)
        layout.require(0 <= stored.idle < 2**61, "a count is out of range")
        layout.require(Labels().code(stored.labels)[1] == stored.labels, "labels repeat")
        if not miner._capacity:
            held = unpack(miner._held, miner._held_rows)
            values, ballots = from_extras([extra for _, extra in held])
            codes, new = Labels().code(values)
            layout.require((codes >= 0).all(), "a first row has no label")
            tickets.check_ballots(ballots, np.maximum.accumulate(codes) + 1)
            miner._labels = Labels(new)
        data = arrays["waiting"].tobytes()
        miner._waiting = waiting.Waiting.restore(miner._settings.waiting, stored.late, data)
        width = miner._encoding.width if miner._capacity else 0
        tickets.check(miner._waiting.all_tickets(), width, len(miner._labels))
        return miner
