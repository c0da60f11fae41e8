"""A sieve fixed to the clock, which drops rows on arrival and follows the stream as it changes."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tamis.core import snapshot
from tamis.core.errors import InputError, SnapshotError
from tamis.core.units import parse_count
from tamis.sieving import choice
from tamis.sieving.aggregates import Floats, Ints
from tamis.sieving.audit import HISTORY, Audit
from tamis.sieving.clock import Clock
from tamis.sieving.groups import Key
from tamis.sieving.hypotheses import Hypothesis
from tamis.sql.expressions import Rows

MOST_WINDOW = 10_000

_KIND = "online sieve"
_SURPRISE = 2
_WORTH_RAISING = 1.25
_MOST_BROKEN_FRAMES = 8


class _State(msgspec.Struct):
    most: Annotated[int, msgspec.Meta(ge=1)]
    k: Annotated[int, msgspec.Meta(ge=1)] = 1
    frame: int | None = None
    auditing: bool = False
    frames_since_audit: int = 0
    broken_frames: int = 0
    frame_rows: int = 0
    audited_rows: int = 0
    rows: int = 0
    dropped: int = 0
    audits: int = 0
    changes: int = 0


class _Saved(msgspec.Struct):
    options: list[Any]
    state: _State
    keys: list[list[Key]]


class OnlineSieve:
    """Keeps the rows of the steps that k divides, each standing for k rows.

    Time is cut into frames of two windows. In one frame of every `audit_every`, all rows are summed
    up before any is dropped, which gives every k's error; k is then chosen on the last six
    audits. It starts at 1 and changes only between frames, so batching makes no difference.

    >>> import pyarrow as pa
    >>> online = OnlineSieve(Clock.of(None, 1), 10, [Hypothesis.of("avg(x)", 0.05)])
    >>> weights = online.weigh(pa.table({"x": 100 + np.sin(np.arange(1000))}))
    >>> online.k, online.dropped, weights[-11:]
    (10, 864, array([ 0, 10,  0,  0,  0,  0,  0,  0,  0,  0,  0]))
    """

    def __init__(
        self, clock: Clock, window: int, bounds: Sequence[Hypothesis], audit_every: int = 4
    ) -> None:
        if not bounds or window > MOST_WINDOW:
            raise InputError(f"an online sieve needs a query, and at most {MOST_WINDOW:,} steps")
        for bound in bounds:
            if bound.query.join or bound.distance == "model":
                raise InputError("an online sieve takes no join and no model distance")
            if clock.time is None and bound.query.only_counts_rows:
                raise InputError(
                    f"{bound.query.text} cannot tell the sieves apart when steps are counted in "
                    "rows; give `time`, or try a query such as avg(COLUMN)"
                )
        self.clock, self.window = clock, window
        self._audit_every = parse_count(audit_every, "audit_every")
        self._audits = [Audit(bound, window) for bound in bounds]
        self._state = _State(most=window)

    @property
    def k(self) -> int:
        """The sieve in force."""
        return self._state.k

    @property
    def dropped(self) -> int:
        """The rows dropped so far."""
        return self._state.dropped

    @property
    def possible_k(self) -> int:
        """The largest k that the error bounds allow now, whatever the limit."""
        return choice.largest(self._allowed())

    def limit(self, most: int | None) -> None:
        """Use no k above `most`, from now on. At 1 nothing is dropped, and audits go on."""
        most = self.window if most is None else min(parse_count(most, "the largest k"), self.window)
        if most != self._state.most:
            self._state.most = most
            self._choose(settled=False)

    def weigh(self, rows: Rows) -> Ints:
        """Return how many rows each stands for: 0 if it is dropped, 1 if it has no time."""
        runs = self.clock.runs(rows, self._state.rows)
        for audit in self._audits:
            audit.check(rows)
        steps = runs.by_row()
        frames, weights, done = steps // (2 * self.window), np.empty(len(steps), np.int64), 0
        for row in np.flatnonzero(np.diff(frames, prepend=frames[:1] - 1)).tolist():
            frame, current = int(frames[row]), self._state.frame
            # A row of the frame before is merely late. One from further back is a new clock.
            if current is None or frame not in (current, current - 1):
                weights[done:row] = self._pass(runs.rows.slice(done, row - done), steps[done:row])
                self._enter(frame)
                done = row
        weights[done:] = self._pass(runs.rows.slice(done), steps[done:])
        self._state.rows += rows.num_rows
        self._state.dropped += len(weights) - int(np.count_nonzero(weights))
        if runs.timed is None:
            return weights
        of_all = np.ones(rows.num_rows, np.int64)
        of_all[runs.timed] = weights
        return of_all

    def result(self) -> dict[str, Any]:
        """Return the sieve in force, its counts, and the error that audits expect of it."""
        state = self._state
        return {
            **{
                name: getattr(state, name) for name in ("k", "rows", "dropped", "audits", "changes")
            },
            "possible_k": self.possible_k,
            "errors": {
                audit.bound.name: float(audit.history[self.k - 1].mean())
                for audit in self._audits
                if audit.history.size
            },
        }

    def to_bytes(self) -> bytes:
        """Return the state, for a checkpoint."""
        keys, arrays = zip(*(audit.state() for audit in self._audits), strict=True)
        named = {f"{name} {n}": each[name] for n, each in enumerate(arrays) for name in each}
        saved = _Saved(self._options(), self._state, list(keys))
        return snapshot.encode(snapshot.Snapshot(_KIND, saved, named))

    def restore(self, data: bytes) -> None:
        """Go on exactly where a sieve of the same queries and steps stopped; δ may have changed."""
        kind, meta, arrays = snapshot.decode(data)
        audits = [Audit(audit.bound, self.window) for audit in self._audits]
        try:
            saved = msgspec.convert(meta, _Saved)
            if kind != _KIND or saved.options != self._options():
                raise ValueError("it was made with another query, time, step or window")
            if not saved.state.k <= saved.state.most <= self.window:
                raise ValueError("its k is out of range")
            for n, (audit, keys) in enumerate(zip(audits, saved.keys, strict=True)):
                audit.restore(keys, arrays[f"history {n}"], arrays[f"steps {n}"])
        except (ValueError, KeyError, TypeError) as error:
            raise SnapshotError(f"the saved sieve cannot be used: {error}") from error
        self._state, self._audits = saved.state, audits
        self._choose(settled=True)

    def _options(self) -> list[Any]:
        queries = [[audit.bound.query.text, audit.bound.distance] for audit in self._audits]
        return [self.clock.time, self.clock.width, self.clock.timed, self.window, queries]

    def _pass(self, rows: Rows, steps: Ints) -> Ints:
        """Weigh rows of the current frame, or late ones of the frame before."""
        state = self._state
        state.frame_rows += len(steps)
        if state.auditing and state.frame is not None and len(steps):
            places = steps - state.frame * 2 * self.window
            for audit in self._audits:
                audit.add(rows, places)
        weights: Ints = (steps % state.k == 0) * state.k
        return weights

    def _enter(self, frame: int) -> None:
        """Close the current frame and open another."""
        state = self._state
        follows = state.frame is not None and frame == state.frame + 1
        state.frames_since_audit += 1
        state.broken_frames = 0 if follows else state.broken_frames + 1
        if state.auditing and follows:
            self._learn([audit.finish((frame - 1) * 2 * self.window) for audit in self._audits])
        elif state.auditing or state.broken_frames == _MOST_BROKEN_FRAMES:
            # A clock that keeps jumping allows no audit, and without audits nothing is promised.
            for audit in self._audits:
                audit.restart(forget=state.broken_frames == _MOST_BROKEN_FRAMES)
            self._choose(settled=True)
        rows, audited = state.frame_rows, state.audited_rows
        state.auditing = follows and (
            state.frames_since_audit + 1 >= self._audit_every
            or max(rows, audited) > _SURPRISE * min(rows, audited)
            or any(0 < audit.history.shape[1] < HISTORY // 2 for audit in self._audits)
            or not state.audits
        )
        state.frame, state.frame_rows = frame, 0

    def _learn(self, found: list[Floats | None]) -> None:
        state = self._state
        state.audits += 1
        state.frames_since_audit, state.audited_rows = 0, state.frame_rows
        for audit, errors in zip(self._audits, found, strict=True):
            if errors is not None and errors[state.k - 1] > _SURPRISE * audit.bound.error:
                audit.history = errors[:, None]  # the older audits were of another stream
        self._choose(settled=True)

    def _allowed(self) -> NDArray[np.bool_]:
        each = [choice.within(audit.expected_errors(), audit.bound.error) for audit in self._audits]
        allowed: NDArray[np.bool_] = np.all(each, axis=0)
        return allowed

    def _choose(self, *, settled: bool) -> None:
        """Take the largest k allowed; once settled, only if it is well above the present one."""
        state, allowed = self._state, self._allowed()[: self._state.most]
        k = choice.largest(allowed)
        if not (settled and allowed[state.k - 1] and k < _WORTH_RAISING * state.k):
            state.changes += k != state.k
            state.k = k
