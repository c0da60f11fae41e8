"""Replaying a labelled stream as if each label came a fixed number of rows late."""

from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Any

import numpy as np

from tamis.columns.buffers import frozen
from tamis.columns.encoding import Features
from tamis.columns.rows import Rows
from tamis.jit import lean
from tamis.miners.classify import tickets
from tamis.miners.classify.first_rows import blank_ballots
from tamis.miners.classify.labels import Label
from tamis.miners.classify.prequential import learn_rows, predict_rows
from tamis.miners.classify.resizing import follow_scale
from tamis.miners.classify.scratch import Scratch, scratch_for
from tamis.miners.classify.state import NO_CLASS, NO_SHARES, Codes, Floats, Records
from tamis.miners.classify.streaming import Streamer
from tamis.miners.classify.waiting import Ticket

MOST_DELAY = 1_000_000
STEP = 16_384  # rows at a time, which bounds the ballots in hand


class Delayer(Streamer):
    """Holds each row and its label back in a queue, which is part of the snapshot."""

    def flush(self) -> None:
        """Learn the rows whose labels `delay` still holds back."""
        self._release(len(self._waiting.delayed))

    def _take_delayed(self, rows: Rows, codes: Codes, new: list[Label], delay: int) -> Codes:
        queue = self._waiting.delayed
        values = [*self._labels.values, *new, None]
        if new:
            coming = dict.fromkeys([*(label for _, label in queue), *new])
            self._check_room(self._labels.code(coming)[1])
        guesses, at = np.empty(rows.count, np.int16), 0
        with self._undone_on_error():
            self._release(len(queue) - delay)
            while at < rows.count:
                if self._capacity and len(queue) == delay:
                    stop = min(at + STEP, rows.count)
                    part = rows.part(at, stop)
                    guesses[at:stop] = self._alternate(part, codes[at:stop], values, delay)
                else:
                    # As many rows as come before the next label is due.
                    first = islice(queue, min(STEP, rows.count - at))
                    unlabelled = len(list(takewhile(lambda pair: pair[1] is None, first)))
                    count = delay - len(queue) or max(unlabelled, 1)
                    stop = min(at + count, at + STEP, rows.count)
                    guesses[at:stop], issued = self._issue(rows.part(at, stop), keep=True)
                    queue.extend(_paired(issued, codes[at:stop], values))
                    self._release(len(queue) - delay)
                at = stop
        return guesses

    def _release(self, count: int) -> None:
        queue = self._waiting.delayed
        due = [pair for pair in islice(queue, max(count, 0)) if pair[1] is not None]
        self._redeem([ticket for ticket, _ in due], [label for _, label in due])
        for _ in range(count):
            queue.popleft()
        if self._capacity and queue and queue[0][0].raw:
            raw = [queue.popleft() for _ in range(sum(ticket.raw for ticket, _ in queue))]
            issued = [ticket for ticket, _ in raw]
            parts = self._encoding.chunks(tickets.rows_of(issued), learn=True)
            features = np.concatenate(list(parts))
            issued = tickets.of_features(issued[0].position, tickets.ballots_of(issued), features)
            queue.extendleft(zip(issued[::-1], [label for _, label in raw[::-1]], strict=True))

    def _alternate(self, rows: Rows, given: Codes, values: list[Any], delay: int) -> Codes:
        """Predict each row, labelled `values[given]`, then learn the one that leaves the queue."""
        queue, count = self._waiting.delayed, rows.count
        arriving = list(self._encoding.chunks(rows, learn=True))
        leaving, labels_first = zip(
            *(queue.popleft() for _ in range(min(delay, count))), strict=True
        )
        lag, at = len(leaving), 0
        features = frozen(np.concatenate([tickets.features_of(leaving), *arriving]))
        ballots = np.concatenate([tickets.ballots_of(leaving), blank_ballots(count)])
        coded, new = self._labels.code([*labels_first, *values])
        codes = np.concatenate([coded[:lag], coded[lag:][given[: count - lag]]])
        while at < count:
            stop = self._admit(codes, at, new) if new else count
            done, self._idle, due = _alternate(
                self._bound,
                scratch_for(self._bound),
                features[at:],
                codes[at:stop],
                ballots[at:],
                (lag, delay, self._idle),
                (np.empty(1, np.int16), NO_SHARES),
            )
            at += done
            if due:
                follow_scale(self._model)
        self._waiting.clock += count
        issued = tickets.of_features(self._waiting.clock - lag, ballots[count:], features[count:])
        queue.extend(_paired(issued, given[count - lag :], values))
        guesses: Codes = ballots["guess"][lag:]
        return guesses


def _paired(issued: list[Ticket], codes: Codes, values: list[Any]) -> Iterator[tuple[Ticket, Any]]:
    return zip(issued, map(values.__getitem__, codes.tolist()), strict=True)


@lean
def _alternate(
    arrays: tuple[Any, ...],
    scratch: Scratch,
    rows: Features,
    labels: Codes,
    ballots: Records,
    timing: tuple[int, int, int],
    unused: tuple[Codes, Floats],
) -> tuple[int, int, bool]:
    """For each label, predict the row `lag` further on, and then learn the label's own."""
    (lag, delay, idle), (guess, no_shares) = timing, unused
    for row in range(len(labels)):
        new, end = row + lag, row + 1
        predict_rows(arrays, scratch, rows[new : new + 1], idle, guess, no_shares, ballots[new:])
        idle += 1
        if labels[row] != NO_CLASS:
            idle = min(idle, delay)
            late = rows[row:end]
            if learn_rows(arrays, scratch, late, labels[row:], ballots[row:], guess, idle)[2]:
                return row + 1, idle, True
    return len(labels), idle, False
