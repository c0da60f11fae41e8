"""The classifier once its columns have roles: encoded rows and coded labels in, guesses out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from tamis.columns.encoding import Encoding, Features
from tamis.columns.scaler import seed
from tamis.core import budget, snapshot
from tamis.core.buffer import allocate, buffer_bytes
from tamis.core.errors import BudgetError, InputError
from tamis.core.miner import Undo
from tamis.core.snapshot import Arrays, Shapes
from tamis.core.units import format_size
from tamis.jit.lanes import LANES
from tamis.miners.classify import merging, resizing, state, upgrade
from tamis.miners.classify.ballots import NO_BALLOTS, blank_ballots, from_extras
from tamis.miners.classify.concepts import check_shelves
from tamis.miners.classify.labels import Label, Labels, too_many
from tamis.miners.classify.prequential import GUESS, SHARES, SURENESS, run_rows
from tamis.miners.classify.settings import Settings
from tamis.miners.classify.state import (
    NO_CLASS,
    STORED,
    UNCAST,
    Codes,
    Floats,
    Records,
    Sizes,
    State,
)
from tamis.miners.features.held import Extra
from tamis.miners.features.model import EncodingFor, Meta, Model

NO_WEIGHTS, NO_ANSWERS = np.empty(0, np.float32), np.empty((0, SHARES), np.float32)
_CLASSES_AN_ENTRY = 3
_LONG_LABEL = 200
_FREE_SCRATCH = 1024  # bytes of scratch space that lie beside the budget, as a call's stack does


class Lessons(NamedTuple):
    """What goes with a batch's rows, as `run_rows` takes it. All but `codes` may be empty."""

    codes: Codes
    weights: Floats = NO_WEIGHTS
    ballots: Records = NO_BALLOTS
    answers: Floats = NO_ANSWERS

    def part(self, start: int, stop: int, lag: int = 0) -> "Lessons":
        """Return those of some rows. Ballots and answers reach `lag` rows further."""
        codes, weights, ballots, answers = self
        end = stop + lag
        return Lessons(
            codes[start:stop], weights[start:stop], ballots[start:end], answers[start:end]
        )


def blank_answers(count: int, classes: int) -> Floats:
    """Return the answers for rows that nothing has predicted, with room for probabilities."""
    answers = np.zeros((count, SHARES + classes), np.float32)
    answers[:, GUESS], answers[:, SURENESS] = NO_CLASS, np.nan
    return answers


@dataclass(eq=False, repr=False)
class Learner(Model[Settings]):
    """Classes take room from the prototypes, so the arrays move when new ones outgrow their slots.

    A snapshot that other rules sized opens as it is, and moves to today's sizes when it next
    learns. `idle` is always how many rows of the stream have come after the newest labelled one.
    """

    kind = "classify"
    settings_type = Settings
    header_bytes = 128  # beside labels and waiting rows
    answers_first_rows = True

    labels: Labels = field(default_factory=Labels)
    stored_shapes: Shapes | None = field(init=False, default=None)

    @property
    def named(self) -> State:
        """The arrays by name."""
        return state.named(self.buffer)

    # Learning and predicting

    def other_columns(self) -> list[str]:
        return [] if self.settings.target is None else [self.settings.target]

    def begin(self, first: Features) -> None:
        named = self.named
        resizing.begin(named, self.settings.published)
        seed(named.scaler, first, each_column=True)
        named.state[0]["next_scaling"] = 4 * len(first)
        self.set_decision()

    def set_decision(self) -> None:
        """Write the settings' threshold and class weights where the kernels read them."""
        weights, own = self.settings.class_weights, state.state_of(self.buffer)
        own["threshold"], own["balanced"] = self.settings.threshold or 0, weights == "balanced"
        costs = self.arrays["classes"]["cost"]
        costs[:] = 1
        if isinstance(weights, dict):
            costs[: len(self.labels)] = [weights.get(str(label), 1) for label in self.labels.values]

    def learn(self, features: Features, extras: Any) -> Floats:
        values, ballots = from_extras(extras)
        codes, new = self.labels.code(values)
        answers = blank_answers(len(codes), len(self.labels) + len(new))
        self.run(features, Lessons(codes, NO_WEIGHTS, ballots, answers), new, 0, 0)
        return answers

    def run(
        self, features: Features, lessons: Lessons, new: list[Label], idle: int, delay: int
    ) -> int:
        """Call `run_rows`, and return `idle`. Classes that the rows bring are taken off `new`."""
        if self.stored_shapes is not None and lessons.codes.max(initial=NO_CLASS) != NO_CLASS:
            self.fit_sizes()
        at, count = 0, len(lessons.codes)
        lag = len(features) - count
        while new and (stop := self._admit(lessons.codes, at, new)) < count:
            part = lessons.part(at, stop, lag)
            idle, at = run_rows(self.buffer, features[at : stop + lag], *part, idle, delay), stop
            if lag or not self.rows or (lessons.ballots[at : at + 1]["rows"] != UNCAST).any():
                self._move(self.labels.plus(new.pop(0)), self)
            else:
                self._meet_class(features[at : at + 1], lessons.part(at, at + 1), new.pop(0), idle)
                idle, at = idle if len(lessons.ballots) else 0, at + 1
        rest = lessons.part(at, count, lag) if at else lessons
        return run_rows(self.buffer, features[at:], *rest, idle, delay)

    def fit_sizes(self) -> None:
        """Move to today's sizes, if other rules gave it those that it has."""
        if self.stored_shapes is not None:
            self._move(self.labels, self)

    def _meet_class(self, row: Features, lesson: Lessons, label: Label, idle: int) -> None:
        """Predict a row as the model is, and only then move the arrays to learn its class."""
        ballot, no_label = blank_ballots(1), np.full(1, NO_CLASS, np.int16)
        if len(lesson.ballots):
            idle, ballot["weight"] = int(lesson.ballots[0]["idle"]), lesson.ballots["weight"]
        run_rows(self.buffer, row, no_label, NO_WEIGHTS, ballot, lesson.answers, idle, 0)
        self._move(self.labels.plus(label), self)
        ballot["rows"] = 0
        run_rows(self.buffer, row, lesson.codes, lesson.weights, ballot, NO_ANSWERS, idle, 0)

    def last_shares(self) -> list[float]:
        """Return the probabilities of the row that has just been asked about."""
        shares: list[float] = state.shares_of(self.buffer)[state.FINAL, : len(self.labels)].tolist()
        return shares

    def check_room(self, new: list[Label]) -> None:
        """Refuse new classes before any of their rows is learnt."""
        if new and not (wider := replace(self, labels=Labels([*self.labels.values, *new]))).fits():
            raise wider.too_small()

    def _admit(self, codes: Codes, at: int, new: list[Label]) -> int:
        """Take in the classes of rows from `at`, up to the row whose class needs other arrays."""
        highest = np.maximum.accumulate(codes[at:])
        while new and len(highest) and highest[-1] >= len(self.labels):
            first = int(np.searchsorted(highest, len(self.labels)))
            longer = self.labels.plus(new[0])
            if (longer.slots, longer.nbytes) != (self.labels.slots, self.labels.nbytes):
                return at + first
            self.labels = longer
            del new[0]
            if self.settings.class_weights:
                self.set_decision()
        return len(codes)

    def _move(self, labels: Labels, source: Self) -> None:
        """Go on in arrays that are sized for these labels, and filled from `source`."""
        twin = replace(self, labels=labels).allocated()
        twin.refill(source)
        self.labels, self.stored_shapes = labels, None
        self.take(twin.capacity, twin.buffer, twin.arrays)

    # The first rows

    @classmethod
    def for_first_rows(
        cls, settings: Settings, memory: int, encoding: Encoding, extras: Sequence[Extra]
    ) -> Self:
        return cls(settings, memory, encoding, Labels(Labels().code(from_extras(extras)[0])[1]))

    @classmethod
    def no_answers(cls, count: int) -> Floats:
        return blank_answers(count, 0)

    @classmethod
    def joined_answers(cls, first: Floats, second: Floats) -> Floats:
        if first.shape[1] == second.shape[1]:
            return np.concatenate([first, second])
        joined = blank_answers(
            len(first) + len(second), max(first.shape[1], second.shape[1]) - SHARES
        )
        joined[: len(first), : first.shape[1]], joined[len(first) :, : second.shape[1]] = (
            first,
            second,
        )
        return joined

    def inherit(self, stand_in: Self) -> None:
        resizing.copy_scores(self.named, stand_in.named)

    # Sizes

    def shapes(self, capacity: int) -> Shapes:
        spare = self.memory - self.labels.nbytes - self.encoding.nbytes
        sizes = state.planned(self.encoding.width, self.labels.slots, self.memory, spare)
        return self._shapes(sizes, capacity)

    def sized_by(self) -> tuple[int, int]:
        return self.labels.slots, self.labels.nbytes

    def _shapes(self, sizes: Sizes, capacity: int) -> Shapes:
        return {**self.usual_shapes(), **state.shapes(self.encoding.width, sizes, capacity)}

    @property
    def nbytes(self) -> int:
        return self._bytes(self.stored_shapes or self.shapes(self.capacity), self.capacity)

    def size(self, capacity: int) -> int:
        return self._bytes(self.shapes(capacity), capacity)

    def _bytes(self, shapes: Shapes, capacity: int) -> int:
        """Return the larger of a snapshot, with its header, and the buffer, with its scratch."""
        kept, stored = _kept(shapes), self.encoding.stored(with_names=False)
        meta = Meta(self.memory, self.settings, encoding=stored, capacity=capacity)
        saved = snapshot.overhead(self.kind, meta, kept) + self.header_bytes
        saved += sum(dtype.itemsize * math.prod(shape) for dtype, shape in kept.values())
        held = buffer_bytes(shapes) - _FREE_SCRATCH
        return max(saved, held) + self.encoding.nbytes + self.labels.nbytes

    def most_entries(self) -> int:
        return state.MOST_ENTRIES

    def least_entries(self) -> int:
        return LANES * -(-self.labels.slots // (LANES * _CLASSES_AN_ENTRY))

    def fitting_entries(self) -> int:
        # No search is needed, since every entry costs the same, and new classes come often.
        most = self.most_entries()
        excess = max(self.size(most) - self.memory, 0)
        entries = most + -excess // (LANES * state.entry_bytes(self.encoding.width)) * LANES
        # Smaller numbers are shorter in the header, which may just leave room for more.
        more = excess and entries >= 0 and self.size(entries + LANES) <= self.memory
        return entries + LANES * bool(more)

    def too_small(self, encoding_for: EncodingFor | None = None) -> BudgetError:
        if not replace(self, labels=Labels()).fits():
            return super().too_small(encoding_for)
        least = f"the least that would do is {format_size(self.least_memory(encoding_for))}"
        longest = max(len(str(label)) for label in self.labels.values)
        if longest > _LONG_LABEL and replace(self, labels=Labels(range(len(self.labels)))).fits():
            column = f" in column {self.settings.target!r}" if self.settings.target else ""
            return BudgetError(
                f"a label{column} has {longest:,} characters, too many for "
                f"{format_size(self.memory)} ({least})"
            )
        return too_many(len(self.labels), f"{format_size(self.memory)} can hold ({least})")

    # Arrays

    def bind(self) -> None:
        self.arrays = state.Views(self.buffer)  # type: ignore[assignment]

    def checkpoint(self) -> Undo:
        own, undo_arrays = (self.settings, self.labels, self.stored_shapes), super().checkpoint()

        def undo() -> None:
            self.settings, self.labels, self.stored_shapes = own
            undo_arrays()

        return undo

    def refill(self, old: Self) -> None:
        resizing.refill(self.named, old.named)
        self.set_decision()

    def absorb(self, other: Self) -> None:
        if self.settings.published != other.settings.published:
            raise InputError("one model follows the published rule and the other does not")
        if not self.rows and self.encoding.features == other.encoding.features:
            self._move(other.labels, other)
            return
        codes, new = self.labels.code(other.labels.values)
        if new or self.stored_shapes is not None:
            self._move(Labels([*self.labels.values, *new]), self)
        merging.merge(self.named, self.encoding, other.named, other.encoding, codes)

    def check(self) -> None:
        super().check()
        state.check(named := self.named, len(self.labels))
        check_shelves(named)

    def stored(self) -> tuple[Meta, Arrays]:
        meta, arrays = super().stored()
        return meta, {
            name: array for name, array in arrays.items() if array.size and name in STORED
        }

    def holding(self, capacity: int, stored: Arrays) -> Self:
        budget.require(capacity > 0 and capacity % LANES == 0, "its capacity is out of range")
        stored = upgrade.upgraded(stored) if "network" in stored else stored
        shapes = budget.as_stored(
            self._shapes(state.as_stored(stored), capacity), stored, ["trace"]
        )
        budget.check_shapes(_kept(shapes), {k: array for k, array in stored.items() if array.size})
        self.take(capacity, *allocate(shapes))
        for name in _kept(shapes):
            budget.copy_into(self.arrays[name], stored[name])
        self.check()
        self.set_decision()
        if (
            shapes == self.shapes(capacity)
            and capacity >= self.least_entries()
            and self.nbytes <= self.memory
        ):
            return self
        # A model that only just fitted under other rules gets what it needs under these.
        self.memory, self.stored_shapes = self.least_memory(), shapes
        return self if self._shed(self.nbytes - self.memory) else self.resized(self.memory)

    def _shed(self, excess: int) -> bool:
        """Give up this many bytes of the ring and of free slots, if the prototypes can all stay."""
        old, own = self.named, self.named.state[0]
        blocks = -(-max(excess, 0) // (LANES * state.entry_bytes(self.encoding.width)))
        capacity = self.capacity - LANES * blocks
        if not blocks or capacity <= own["prototypes"]:
            return not blocks
        ring = min(int(own["recent_slots"]), int(capacity - own["prototypes"] - 1) // LANES * LANES)
        self.stored_shapes = self._shapes(state.as_stored(self.stored()[1]), capacity)
        self.take(capacity, *allocate(self.stored_shapes))
        resizing.refill(self.named, old, ring)
        self.set_decision()
        return self.nbytes <= self.memory


def _kept(shapes: Shapes) -> Shapes:
    """Return the arrays that a snapshot holds."""
    return {
        name: each for name, each in shapes.items() if name not in state.SCRATCH and all(each[1])
    }
