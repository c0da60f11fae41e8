"""`LiveSieve`: a training set from a stream that does not end."""

from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from functools import partial
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.tables import to_table
from tamis.core import budget
from tamis.core.errors import InputError
from tamis.core.miner import Miner, Undo, atomic, locked
from tamis.core.snapshot import Arrays
from tamis.core.trace import TRACE
from tamis.core.units import format_size
from tamis.sieving import choice, state
from tamis.sieving.aggregates import Ints
from tamis.sieving.curves import Distances, walk
from tamis.sieving.hypotheses import Hypothesis
from tamis.sieving.records import Records, Series
from tamis.sieving.search import Search
from tamis.sieving.state import Progress, Saved, Settings, Spent
from tamis.sieving.summary import Summary
from tamis.sieving.training import batch_of
from tamis.sql.expressions import Rows

_PARTS_OF_BOUND = 2**16
_FIRST_REVIEW_WINDOWS, _FIRST_REVIEW_STEPS = 4, 64
_STEPS_AN_INPUT = 8  # with fewer, a forecast from every step overfits, and any sieve looks good
_WORTH_RAISING = 1.5


class LiveSieve(Miner):
    """Makes the records of `tamis.sieve`'s training set as each one's target step closes.

    It holds as many of the newest steps as its budget allows, and now and then runs the search of
    `tamis.sieve` on them. k is 1 until two such reviews agree. Each record's own error is known
    before it is written, so the mean error of each query over the records never passes δ: a record
    that would take it past is written whole, and k is reviewed soon after. A forecast's loss has
    no such promise, since it is measured only in reviews.

    >>> live = LiveSieve(window=10, query="avg(x)", error=0.01)
    >>> batches = live.records({"x": 100 + np.sin(np.arange(1000))})
    >>> live.k, batches[-1].schema.names
    (10, ['window', 'row', 'avg(x)[0]', 'target'])
    >>> sum(map(len, batches))
    990

    Args:
        memory: The budget. A mean takes 24 bytes a step.
        grace: How many steps a row may lag behind the newest, or a duration.

    The other options are those of `tamis.sieve`.
    """

    kind: ClassVar[str] = "sieve"

    def __init__(
        self,
        memory: int | str = "64KiB",
        *,
        time: str | None = None,
        step: str | float | None = None,
        window: int | str = 60,
        query: str | None = None,
        error: float | None = None,
        distance: str | None = None,
        k: int | None = None,
        target: str | None = None,
        predictors: Sequence[str] | str | None = None,
        horizon: int | str = 1,
        grace: int | str = 1,
        timezone: str | None = None,
    ) -> None:
        listed = [predictors] if isinstance(predictors, str) else predictors
        settings = Settings(
            time, step, window, query, error, distance, k, target,
            None if listed is None else tuple(listed), horizon, grace, timezone,
        )  # fmt: skip
        self._start(settings, budget.parse_budget(memory))

    @property
    def settings(self) -> Settings:
        return self._settings

    @property
    def nbytes(self) -> int:
        return state.bytes_for(self._settings, self._steps.capacity)

    @property
    def rows(self) -> int:
        return self._progress.rows

    @property
    def late(self) -> int:
        """How many rows came after their step had closed, or had a wild time."""
        return self._progress.late

    @property
    def k(self) -> int:
        """The sieve in force."""
        return self._progress.k

    @atomic
    def records(self, rows: Any) -> list[pa.RecordBatch]:
        """Take the stream's next rows, and return the records that they complete.

        A batch has one k, which its schema's metadata names. A row with no time is skipped.
        """
        table: Rows = rows if isinstance(rows, Rows) else to_table(rows)
        if not table.num_rows:
            return []
        plan, progress, made = self._plan, self._progress, list[pa.RecordBatch]()
        runs = plan.clock.runs(table, progress.received)
        queries = self._steps.queries
        values = [part.values(runs.rows) for query in queries for part in query.aggregates]
        progress.received += table.num_rows
        if runs.rows.num_rows:
            late = self._steps.add(runs.by_row(), values, partial(self._close, made))
            progress.rows += runs.rows.num_rows - late
            progress.late += late
        if plan.time is None:
            self._close(made, progress.received // int(plan.clock.width))
        return made

    @atomic
    def last_records(self) -> list[pa.RecordBatch]:
        """Close the steps that are open, since the stream has ended, and return their records."""
        made: list[pa.RecordBatch] = []
        if self._plan.time is not None:
            self._steps.finish(partial(self._close, made))
        return made

    def update(self, rows: Any) -> None:
        """Take rows as `records` does, for the sake of the result alone."""
        self.records(rows)

    def update_one(self, row: Mapping[str, Any]) -> None:
        """Take one row, as a dict."""
        self.records([row])

    @locked
    def result(self) -> dict[str, Any]:
        plan, progress, at = self._plan, self._progress, self._steps.at
        counts = "k", "records", "left_out", "late", "reviews", "changes"
        return self._summary() | {
            **{name: getattr(progress, name) for name in counts},
            "holes": plan.mesh.holes(progress.k),
            "window": plan.mesh.window,
            "step": str(plan.step or 1),
            "target": plan.goal and plan.goal.text,
            "horizon": plan.steps_ahead,
            "predictors": [query.text for query in plan.inputs],
            "given_k": plan.k is not None,
            "unjudged": progress.reason or None,
            "last": plan.clock.describe(at.newest) if at.begun else None,
            "hypotheses": list(map(self._describe, plan.bounds, progress.spent)),
        }

    def blank(self) -> Self:
        twin = type(self).__new__(type(self))
        twin._start(self._settings, self._memory)
        return twin

    def _start(self, settings: Settings, memory: int) -> None:
        self._settings, self._memory, self._plan = settings, memory, state.plan_of(settings)
        self._steps = state.steps_within(settings, memory)
        self._progress = Progress([Spent() for _ in self._plan.bounds], self._plan.k or 1)

    def _close(self, made: list[pa.RecordBatch], stop: int) -> None:
        """Make the records whose targets lie before step `stop`, and the reviews that fall due."""
        progress, at = self._progress, self._steps.at
        if at.closed == at.first and stop > at.closed:  # the stream's start, or a long gap's end
            progress.origin = progress.origin if progress.records else at.first
            progress.review_at = None if self._plan.k else at.first + self._steps_to_judge
        while at.closed < stop:
            due = stop if progress.review_at is None else min(stop, progress.review_at)
            at.closed = self._write(made, due) if due > at.closed else at.closed
            if progress.review_at is not None and at.closed >= progress.review_at:
                self._review()

    def _write(self, made: list[pa.RecordBatch], stop: int) -> int:
        """Make records up to step `stop`, or until k would break a bound. Return how far it got."""
        plan, progress, at = self._plan, self._progress, self._steps.at
        reach = plan.mesh.window + plan.steps_ahead - 1
        start, end = max(at.closed - reach, at.first), stop - reach
        if end <= start:
            return stop
        summary = self._steps.summary(plan.clock, start, stop)
        assert plan.goal is not None
        predictors = list(map(summary.tally, plan.inputs))
        series = Series(predictors, summary.tally(plan.goal), plan.mesh, plan.steps_ahead)
        records = series.records(k := progress.k, start, end)
        if (count := self._spend(summary, records, start, end)) < len(records.starts):
            records, end = records.where(slice(count)), int(records.starts[count])
            self._choose(1)
            progress.review_at = end + reach + max(plan.mesh.window, _FIRST_REVIEW_STEPS)
        if count:
            batch = batch_of(plan, k, records, progress.origin)
            made.append(batch.replace_schema_metadata({"part": f"k{k}"}))
        progress.records += count
        progress.left_out += end - start - count
        return end + reach

    def _spend(self, summary: Summary, records: Records, start: int, end: int) -> int:
        """Enter the errors of as many records as keep every query within δ. Return how many."""
        count, measured = len(records.starts), []
        for bound, spent in zip(self._plan.bounds, self._progress.spent, strict=True):
            if bound.distance != "model":
                answered, parts = self._errors(summary, bound, start, end)[
                    :, records.starts - start
                ]
                spare = spent.spare + np.cumsum(answered * _PARTS_OF_BOUND - parts)
                if self._plan.k is None and spare.min(initial=0) < 0:
                    count = min(count, int(np.argmax(spare < 0)))
                measured.append((spent, answered, parts))
        for spent, answered, parts in measured:
            windows, total = int(answered[:count].sum()), int(parts[:count].sum())
            spent.windows, spent.parts = spent.windows + windows, spent.parts + total
            spent.spare += windows * _PARTS_OF_BOUND - total if self._plan.k is None else 0
        return count

    def _errors(self, summary: Summary, bound: Hypothesis, start: int, end: int) -> Ints:
        """Return whether each window has an answer, and its error under k in parts of δ."""
        found = []
        for windows in walk(summary.tally(bound.query), self._plan.mesh, start, end):
            distances = Distances(windows, bound.query, bound.distance)
            errors = distances.errors(np.array([self.k]))[0] / bound.error * _PARTS_OF_BOUND
            answered = distances.weights > 0
            found.append([answered, np.rint(np.where(answered, np.fmin(errors, 2.0**40), 0))])
        return np.hstack(found).astype(np.int64)

    @property
    def _steps_to_judge(self) -> int:
        """How many steps the first review waits for."""
        plan = self._plan
        steps = max(_FIRST_REVIEW_WINDOWS * plan.mesh.window, _FIRST_REVIEW_STEPS)
        return max(steps, self._steps_to_forecast)

    @property
    def _steps_to_forecast(self) -> int:
        plan = self._plan
        by_model = any(bound.distance == "model" for bound in plan.bounds)
        return by_model * (_STEPS_AN_INPUT * plan.mesh.window * len(plan.inputs) + plan.steps_ahead)

    def _review(self) -> None:
        """Choose k on the steps held. It rises only for a large gain, to keep records alike."""
        plan, progress, steps = self._plan, self._progress, self._steps
        held, most_spare = steps.at.closed - steps.at.first, steps.capacity * _PARTS_OF_BOUND
        progress.review_at = steps.at.closed + min(held, steps.capacity // 2)
        progress.reviews += 1
        for spent in progress.spent:  # a long calm must not pay for a long stretch of poor records
            spent.spare = min(spent.spare, most_spare)
        try:
            search = self._search()
            allowed = search.allowed()
            if fault := next(filter(None, map(search.unjudged, plan.bounds)), None):
                raise InputError(fault)
        except InputError as error:
            self._choose(1)
            progress.loss, progress.reason = None, ascii(str(error))[1:-1][: state.LONGEST_REASON]
            return
        progress.allowed.append(np.packbits(allowed).tobytes())
        del progress.allowed[: -state.REMEMBERED_REVIEWS]
        # Among many sieves some pass one review by luck, so a new k must have passed several.
        bits = (np.unpackbits(np.frombuffer(each, np.uint8)) for each in progress.allowed)
        k = choice.largest(np.all(list(bits), axis=0)) if len(progress.allowed) > 1 else 1
        holes = plan.mesh.holes
        if not allowed[progress.k - 1] or holes(progress.k) >= _WORTH_RAISING * holes(k):
            self._choose(k)
        losses = [search.curve(bound).mean() for bound in plan.bounds if bound.distance == "model"]
        progress.loss = round(float(losses[0][progress.k - 1]), 6) if losses else None
        progress.reason = ""

    def _search(self) -> Search:
        steps, needed = self._steps, self._steps_to_forecast
        if steps.capacity * 2 // 3 < needed:
            least = format_size(state.bytes_for(self._settings, needed * 3 // 2 + 2))
            raise InputError(f"measuring the loss of a forecast needs a budget of {least}")
        summary = steps.summary(self._plan.clock, steps.at.first, steps.at.closed)
        return Search(self._plan, summary, None)

    def _choose(self, k: int) -> None:
        self._progress.changes += k != self._progress.k
        self._progress.k = k

    def _describe(self, bound: Hypothesis, spent: Spent) -> dict[str, Any]:
        mean = (
            spent.parts / spent.windows / _PARTS_OF_BOUND * bound.error if spent.windows else None
        )
        return {
            "name": bound.name,
            "query": bound.query.text,
            "distance": bound.distance,
            "bound": bound.error,
            "error": self._progress.loss if bound.distance == "model" else mean,
        }

    def _checkpoint(self) -> Undo:
        progress, at = deepcopy(self._progress), copy(self._steps.at)
        arrays = {name: array.copy() for name, array in self._steps.arrays().items()}

        def undo() -> None:
            steps = state.steps_within(self._settings, self._memory)
            steps.take(at, arrays)
            self._steps, self._progress = steps, progress

        return undo

    def _frames(self) -> NDArray[Any]:
        return np.zeros(0, TRACE)

    def _resize(self, memory: int) -> None:
        steps = state.steps_within(self._settings, memory)
        steps.take(self._steps.at, self._steps.arrays())
        self._steps, self._memory = steps, memory

    def _merge(self, other: Self) -> None:
        """Add up the counts. Two streams' steps are not one series, so it keeps its own."""
        if other._settings != self._settings:
            raise InputError("training sets with different options cannot merge")
        mine, theirs = self._progress, other._progress
        if not self._steps.at.begun:
            self._steps.take(other._steps.at, other._steps.arrays())
            self._progress = deepcopy(theirs)
            return
        for name in ("rows", "late", "records", "left_out", "reviews", "changes"):
            setattr(mine, name, getattr(mine, name) + getattr(theirs, name))
        for spent, more in zip(mine.spent, theirs.spent, strict=True):
            spent.windows, spent.parts = spent.windows + more.windows, spent.parts + more.parts

    def _state(self) -> tuple[Any, Arrays]:
        saved = Saved(self._memory, self._settings, self._progress, self._steps.at)
        return saved, self._steps.arrays()

    @classmethod
    def _restore(cls, meta: Any, arrays: Arrays) -> Self:
        saved, miner = msgspec.convert(meta, Saved), cls.__new__(cls)
        miner._start(saved.settings, budget.parse_budget(saved.memory))
        budget.require(saved.progress.k <= miner._plan.mesh.window, "its k is out of range")
        budget.require(len(saved.progress.spent) == len(miner._plan.bounds), "its bounds differ")
        size, reviews = -(-miner._plan.mesh.window // 8), saved.progress.allowed
        whole = all(len(bits) == size and bits[0] >> 7 for bits in reviews)
        budget.require(whole and len(reviews) <= state.REMEMBERED_REVIEWS, "a review is damaged")
        clock, at = miner._plan.clock, saved.position
        if clock.time is None:  # its steps then follow from its rows
            newest = at.newest if at.begun else -1
            budget.require(
                (saved.progress.received - 1) // clock.width == newest, "it lost its place"
            )
        miner._steps.take(at, arrays)
        miner._progress = saved.progress
        return miner
