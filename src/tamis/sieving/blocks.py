"""A stretch of steps, held densely, that answers its query under any sieve."""

from typing import Protocol

import numpy as np
import pyarrow as pa

from tamis.columns.buffers import frozen
from tamis.sieving import aggregates
from tamis.sieving.aggregates import (
    Floats,
    Ints,
    add_cells,
    add_rows,
    add_runs,
    lanes_for,
    sum_counted_rows,
)
from tamis.sieving.query import Query
from tamis.sieving.runs import Runs
from tamis.sieving.window_kernels import answer_sieves, hide_absent, work_for


class Block(Protocol):
    """What the error curve needs of a stretch of steps."""

    @property
    def groups(self) -> int:
        """The number of answers in a window."""

    @property
    def is_empty(self) -> bool:
        """Whether no step holds a value."""

    def answers(self, sieves: Ints, windows: int, scaled_to: int) -> Floats:
        """Return [sieve, group, window] for sieves given as rows of (k, holes, first hole).

        Counts and sums are scaled to `scaled_to` steps, unless that is 0.
        """

    def each_step(self) -> Floats:
        """Return the answer on each step alone."""


class Cells:
    """The planes of each of a query's aggregates, for a number of cells."""

    def __init__(self, query: Query, count: int) -> None:
        self.query = query
        self.planes = np.empty((width_of(query), count))
        self._parts: list[tuple[int, slice]] = []
        start = 0
        for aggregate in query.aggregates:
            empty = aggregates.EMPTY_PLANES[aggregate.kind]
            self._parts.append((aggregate.kind, slice(start, start + len(empty))))
            for plane, value in enumerate(empty, start):
                self.planes[plane] = value
            start += len(empty)

    def add_rows(self, values: list[Floats], cells: Ints) -> None:
        """Add each row to its cell, given each aggregate's values."""
        for (kind, span), column in zip(self._parts, values, strict=True):
            add_rows(kind, frozen(column), cells, self.planes[span])

    def add_runs(self, values: list[Floats], runs: Runs) -> None:
        """Add rows to a cell for each of their steps."""
        for (kind, span), column in zip(self._parts, values, strict=True):
            if not len(column):
                self.planes[span] += runs.counts
            elif runs.bounds is None and kind in (aggregates.SUM, aggregates.AVG):
                counts, sums = self.planes[span]
                counts += runs.counts
                partial = np.zeros((len(sums), lanes_for(len(sums), len(column))))
                sum_counted_rows(frozen(column), runs.places, counts, partial)
                sums += partial.sum(axis=1)
            elif runs.bounds is None:
                add_rows(kind, frozen(column), runs.places, self.planes[span])
            else:
                add_runs(kind, frozen(column), runs.bounds, runs.places, self.planes[span])

    def add_cells(self, planes: Floats, first: int, cells: Ints) -> None:
        """Add the cells of other planes, from `first` on."""
        for kind, span in self._parts:
            add_cells(kind, frozen(planes[span]), first, cells, self.planes[span])


def width_of(query: Query) -> int:
    """Return how many numbers a cell holds."""
    return sum(len(aggregates.EMPTY_PLANES[aggregate.kind]) for aggregate in query.aggregates)


class StepBlock(Cells):
    """A block of aggregates: one group's steps after another's."""

    def __init__(self, query: Query, groups: int, length: int) -> None:
        super().__init__(query, groups * length)
        self.groups, self.length = groups, length
        parts = [(kind, self.planes[span]) for kind, span in self._parts]
        if query.groups:
            # Only a count or a formula would otherwise answer for a group that has no rows.
            needed = query.formula or parts[0][0] == aggregates.COUNT
            parts = [*parts[:-1], (aggregates.PRESENT, parts[-1][1])] if needed else parts[:1]
        self._answered = parts

    @property
    def is_empty(self) -> bool:
        """Whether no step holds a value."""
        return not any(self.planes[span.start].any() for _, span in self._parts)

    def answers(self, sieves: Ints, windows: int, scaled_to: int) -> Floats:
        """Return [sieve, group, window]; see `Block`."""
        return self._finish(self._aggregates(sieves, windows, scaled_to))

    def each_step(self) -> Floats:
        """Return the answer on each step alone, where a sum of no rows is 0."""
        each = self._aggregates(ONE_STEP, self.length, 0)
        for (kind, span), out in zip(self._parts, each, strict=False):
            if kind == aggregates.SUM:
                out[np.isnan(out)] = 0
            elif kind == aggregates.AVG:  # the kernel rounds by what else the block holds
                counts, sums = self.planes[span]
                np.divide(sums, counts, out=out.reshape(-1), where=counts > 0)
        answers: Floats = self._finish(each)[0, 0]
        return answers

    def _aggregates(self, sieves: Ints, windows: int, scaled_to: int) -> list[Floats]:
        work, each = work_for(self.length, windows), []
        for kind, planes in self._answered:
            each.append(np.empty((len(sieves), self.groups, windows)))
            answer_sieves(kind, planes, sieves, scaled_to, work, each[-1])
        return each

    def _finish(self, each: list[Floats]) -> Floats:
        answers = each[0]
        if formula := self.query.formula:
            columns = pa.record_batch({name: each[int(name)].ravel() for name in formula.columns})
            answers = formula.numbers(columns).reshape(answers.shape).copy()
        if self.query.groups and answers is not each[-1]:
            hide_absent(each[-1].ravel(), answers.ravel())
        return answers


ONE_STEP = np.array([[1, 1, 0]])
"""The sieve of a window one step long."""
