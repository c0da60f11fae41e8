"""The classifier once its columns have roles: encoded rows and coded labels in, guesses out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from tamis.columns.encoding import Encoding, Features
from tamis.columns.rows import Rows
from tamis.columns.scaler import seed
from tamis.core.errors import BudgetError, InputError
from tamis.core.miner import Undo
from tamis.core.snapshot import Shapes
from tamis.core.units import format_size
from tamis.jit.lanes import LANES
from tamis.miners.classify import merging, resizing, state
from tamis.miners.classify.ballots import from_extras
from tamis.miners.classify.delay import alternate
from tamis.miners.classify.labels import Label, Labels, too_many
from tamis.miners.classify.prequential import learn_rows, predict_rows
from tamis.miners.classify.scratch import scratch_for
from tamis.miners.classify.state import NO_CLASS, NO_SHARES, Codes, Floats, Records
from tamis.miners.features.columns import Extra
from tamis.miners.features.model import EncodingFor, Model

DEFAULT_WAITING = 4 * 2**20
_CLASSES_AN_ENTRY = 3


class Settings(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, frozen=True):
    """What a classifier was made with."""

    published: bool = False
    waiting: int = DEFAULT_WAITING
    target: str | None = None


class Forecast(NamedTuple):
    """Predictions for rows. `shares` and `ballots` are empty unless they were asked for."""

    guesses: Codes
    shares: Floats
    ballots: Records


@dataclass(eq=False, repr=False)
class Learner(Model[Settings]):
    """Classes take room from the prototypes, so the arrays move when new ones outgrow their slots.

    `idle` is always how many rows of the stream have come after the newest labelled one.
    """

    kind = "classify"
    settings_type = Settings
    budgeted = ("trace", "classes", "linear", "network", "mistakes", "marks", "drifts")
    header_bytes = 128  # beside labels and waiting rows
    answers_first_rows = True

    labels: Labels = field(default_factory=Labels)
    bound: tuple[Any, ...] = field(init=False)

    @property
    def named(self) -> state.Model:
        """The arrays by name."""
        return state.Model(*self.bound)

    # Learning and predicting

    def other_columns(self) -> list[str]:
        return [] if self.settings.target is None else [self.settings.target]

    def begin(self, first: Features) -> None:
        resizing.begin(self.named, self.settings.published)
        seed(self.named.scaler, first, each_column=True)
        self.named.state[0]["next_scaling"] = 4 * len(first)

    def learn(self, features: Features, extras: Any) -> Codes:
        values, ballots = from_extras(extras)
        return self.teach(features, *self.labels.code(values), ballots, 0)[0]

    def teach(
        self, features: Features, codes: Codes, new: list[Label], ballots: Records, idle: int
    ) -> tuple[Codes, int]:
        """Learn rows; return their guesses and `idle`. Classes that they bring leave `new`."""
        guesses, at = np.empty(len(codes), np.int16), 0
        while at < len(codes):
            stop = self._admit(codes, at, new) if new else len(codes)
            while at < stop:
                rows = slice(at, stop)
                done, idle_after, due = learn_rows(
                    self.bound,
                    scratch_for(self.bound),
                    features[rows],
                    codes[rows],
                    ballots[rows],
                    guesses[rows],
                    idle,
                )
                at += done
                idle = idle if len(ballots) else idle_after
                if due:
                    resizing.follow_scale(self.named)
        return guesses, idle

    def teach_late(
        self,
        features: Features,
        codes: Codes,
        new: list[Label],
        ballots: Records,
        timing: tuple[int, int, int],
    ) -> int:
        """Run `alternate`, whose `timing` is the lag, the delay and `idle`. Return `idle`."""
        (lag, delay, idle), at = timing, 0
        while at < len(codes):
            stop = self._admit(codes, at, new) if new else len(codes)
            done, idle, due = alternate(
                self.bound,
                scratch_for(self.bound),
                features[at:],
                codes[at:stop],
                ballots[at:],
                (lag, delay, idle),
                (np.empty(1, np.int16), NO_SHARES),
            )
            at += done
            if due:
                resizing.follow_scale(self.named)
        return idle

    def predict(self, rows: Rows, idle: int, forecast: Forecast) -> None:
        """Fill in a forecast, changing nothing."""
        at = 0
        for features in self.encoding.chunks(rows, learn=False):
            part = Forecast._make(array[at:] for array in forecast)
            predict_rows(self.bound, scratch_for(self.bound), features, idle + at, *part)
            at += len(features)

    def check_room(self, new: list[Label]) -> None:
        """Refuse new classes before any of their rows is learnt."""
        if new and not (wider := replace(self, labels=Labels([*self.labels.values, *new]))).fits():
            raise wider.too_small()

    def _admit(self, codes: Codes, at: int, new: list[Label]) -> int:
        """Take in the classes of rows from `at`, up to the row whose class needs other arrays."""
        highest = np.maximum.accumulate(codes[at:])
        while new and highest[-1] >= len(self.labels):
            first = int(np.searchsorted(highest, len(self.labels)))
            longer = self.labels.plus(new[0])
            if (longer.slots, longer.nbytes) != (self.labels.slots, self.labels.nbytes):
                if first:
                    return at + first
                self._move(longer, self)
            self.labels = longer
            del new[0]
        return len(codes)

    def _move(self, labels: Labels, source: Self) -> None:
        """Go on in arrays that are sized for these labels, and filled from `source`."""
        twin = replace(self, labels=labels).allocated()
        twin.refill(source)
        self.labels = labels
        self.take(twin.capacity, twin.buffer, twin.arrays)

    # The first rows

    @classmethod
    def for_first_rows(
        cls, settings: Settings, memory: int, encoding: Encoding, extras: Sequence[Extra]
    ) -> Self:
        return cls(settings, memory, encoding, Labels(Labels().code(from_extras(extras)[0])[1]))

    @classmethod
    def no_answers(cls, count: int) -> Codes:
        return np.full(count, NO_CLASS, np.int16)

    def inherit(self, stand_in: Self) -> None:
        resizing.copy_scores(self.named, stand_in.named)

    # Sizes

    def shapes(self, capacity: int) -> Shapes:
        spare = self.memory - self.labels.nbytes - self.encoding.nbytes
        own = state.shapes(self.encoding.width, self.labels.slots, self.memory, spare, capacity)
        return {**self.usual_shapes(), **own}

    def size(self, capacity: int) -> int:
        return super().size(capacity) + self.labels.nbytes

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
        return too_many(len(self.labels), f"{format_size(self.memory)} can hold ({least})")

    # Arrays

    def bind(self) -> None:
        self.bound = tuple(self.arrays[name] for name in state.Model._fields)

    def checkpoint(self) -> Undo:
        labels, undo_arrays = self.labels, super().checkpoint()

        def undo() -> None:
            self.labels = labels
            undo_arrays()

        return undo

    def refill(self, old: Self) -> None:
        resizing.refill(self.named, old.named)

    def absorb(self, other: Self) -> None:
        if self.settings.published != other.settings.published:
            raise InputError("one model follows the published rule and the other does not")
        if not self.rows and self.encoding.features == other.encoding.features:
            self._move(other.labels, other)
            return
        codes, new = self.labels.code(other.labels.values)
        if new:
            self._move(Labels([*self.labels.values, *new]), self)
        merging.merge(self.named, self.encoding, other.named, other.encoding, codes)

    def check(self) -> None:
        super().check()
        state.check(self.named, len(self.labels))
