"""Taking rows in: with their labels, without them, or with their labels late."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from tamis.columns.rows import Rows
from tamis.jit import pinned
from tamis.miners.classify import tickets
from tamis.miners.classify.first_rows import blank_ballots, to_extra
from tamis.miners.classify.labels import MOST_CLASSES, Label, Labels
from tamis.miners.classify.learner import Learner
from tamis.miners.classify.prequential import learn_rows, predict_rows
from tamis.miners.classify.resizing import follow_scale
from tamis.miners.classify.scratch import scratch_for
from tamis.miners.classify.state import NO_BALLOTS, NO_CLASS, NO_SHARES, Codes, Floats, Records
from tamis.miners.classify.waiting import Ticket
from tamis.miners.features.first_rows import FIRST_ROWS, Extra

_predict_one, _learn_one = pinned(predict_rows), pinned(learn_rows)
_CODES = np.arange(MOST_CLASSES, dtype=np.int16)
_UNREAD = np.empty(1, np.int16)


class Forecast(NamedTuple):
    """Predictions for rows. `shares` and `ballots` are empty unless they were asked for."""

    guesses: Codes
    shares: Floats
    ballots: Records


class Streamer(Learner):
    """Gives each row the same treatment, before and after the columns have their roles."""

    def _reader(self) -> Learner:
        """Return the model that answers. At least one row has been learnt."""
        return self if self._capacity else self._caught_up().model or self._settled()

    def _forecast(
        self, rows: Rows, idle: int, shares: bool = False, ballots: bool = False
    ) -> Forecast:
        """Predict rows that follow `idle` unlabelled ones, changing nothing."""
        forecast = Forecast(
            np.full(rows.count, NO_CLASS, np.int16),
            np.empty((rows.count, len(self._labels)), np.float32) if shares else NO_SHARES,
            blank_ballots(rows.count) if ballots else NO_BALLOTS,
        )
        if not self.rows:
            forecast.ballots["rows"] = 0
            forecast.ballots["idle"] = idle + np.arange(len(forecast.ballots))
            return forecast
        reader, at = self._reader(), 0
        for features in reader._encoding.chunks(rows, learn=False):
            part = Forecast._make(array[at:] for array in forecast)
            predict_rows(reader._bound, scratch_for(reader._bound), features, idle + at, *part)
            at += len(features)
        return forecast

    def _forecast_one(self, row: Any, idle: int, shares: bool = False) -> tuple[int, Floats]:
        if not self._capacity and not self._held_rows:
            return NO_CLASS, NO_SHARES
        reader, guess = self if self._capacity else self._reader(), np.empty(1, np.int16)
        out = np.empty((1, len(self._labels)), np.float32) if shares else NO_SHARES
        arrays, features = reader._bound, reader._encoding.one(row, False)
        _predict_one(arrays, scratch_for(arrays), features, idle, guess, out, NO_BALLOTS)
        return guess.item(), out

    def _take(self, rows: Rows, codes: Codes, new: list[Label], answer: bool) -> Codes:
        """Predict and learn the stream's next rows."""
        guesses = self._mine(rows, codes, new, NO_BALLOTS, answer)
        self._waiting.clock += rows.count
        return guesses

    def _take_one(self, row: Any, label: Any) -> None:
        code = self._labels.known_code(label)
        if self._capacity and code != NO_CLASS:
            arrays, features = self._bound, self._encoding.one(row, True)
            codes, scratch = _CODES[code : code + 1], scratch_for(arrays)
            due = _learn_one(arrays, scratch, features, codes, NO_BALLOTS, _UNREAD, self._idle)[2]
            self._idle = 0
            self._waiting.clock += 1
            if due:
                follow_scale(self._model)
        else:
            rows = Rows.of_one(row)
            if self._settings.target in rows.names:
                rows = rows.without(self._settings.target)
            self._take(rows, *self._labels.code([label]), answer=False)

    def _mine(
        self, rows: Rows, codes: Codes, new: list[Label], ballots: Records, answer: bool
    ) -> Codes:
        if self._capacity:
            return self._mine_settled(rows, codes, new, ballots)
        guesses, labels = np.empty(rows.count, np.int16), [*self._labels.values, *new]
        with self._undone_on_error():
            at = self._hold_first(rows, codes, labels, ballots, guesses if answer else None)
            if at < rows.count:
                new = labels[len(self._labels) :]
                rest = rows.part(at, rows.count)
                guesses[at:] = self._mine_settled(rest, codes[at:], new, ballots[at:])
        return guesses

    def _mine_settled(self, rows: Rows, codes: Codes, new: list[Label], ballots: Records) -> Codes:
        self._check_room(new)
        guesses, at = np.empty(rows.count, np.int16), 0
        for features in self._encoding.chunks(rows, learn=True):
            part = slice(at, at + len(features))
            guesses[part] = self._teach(features, codes[part], new, ballots[part])
            at += len(features)
        return guesses

    def _hold_first(
        self, rows: Rows, codes: Codes, labels: list[Label], ballots: Records, guesses: Codes | None
    ) -> int:
        """Hold labelled rows until the columns have roles. Return how many rows that took."""
        missing = codes == NO_CLASS
        ends = (missing[1:] != missing[:-1]).nonzero()[0][: 2 * FIRST_ROWS + 1].tolist()
        for start, stop in pairwise([0, *(end + 1 for end in ends), rows.count][: rows.count + 1]):
            if missing[start]:
                if guesses is not None:
                    guesses[start:stop] = self._forecast(rows.part(start, stop), self._idle).guesses
                self._idle += stop - start
                continue
            stop, learnt = min(stop, start + FIRST_ROWS), self._held_rows
            given = codes[start:stop].tolist()
            extras: list[Extra] = [labels[code] for code in given]
            if len(ballots):
                extras = list(map(to_extra, extras, ballots[start:stop], count(learnt)))
            elif self._idle:
                extras[0], self._idle = [labels[given[0]], self._idle], 0
            stand_in = self._caught_up() if guesses is not None else None
            stop = start + self._hold(rows.part(start, stop), extras)
            if not self._capacity and (known := max(given) + 1) > len(self._labels):
                self._labels = Labels(labels[:known])
            if guesses is not None and stand_in is not None:
                guesses[start:stop] = (stand_in if self._capacity else self._caught_up()).guesses[
                    learnt:
                ]
            if self._capacity:
                return stop
        return rows.count

    @contextmanager
    def _undone_on_error(self) -> Iterator[None]:
        """Guard a model with no roles yet, which may find at any row that it has no room."""
        if self._capacity:
            yield
            return
        before = self.__dict__ | {"_stand_in": None, "_waiting": self._waiting.fork()}
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _issue(self, rows: Rows, keep: bool) -> tuple[Codes, list[Ticket]]:
        """Predict the stream's next rows. With `keep`, return the tickets that can learn them."""
        clock, issued = self._waiting.clock, list[Ticket]()
        # Encoded first, so that new categories have their slots when the rows are predicted.
        encoded = list(self._encoding.chunks(rows, learn=True)) if keep and self._capacity else []
        guesses, _, ballots = self._forecast(rows, self._idle, ballots=keep)
        for features in encoded:
            at = len(issued)
            issued += tickets.of_features(clock + at, ballots[at:][: len(features)], features)
        if keep and rows.count and not self._capacity:
            columns, cells = self._columns.read(rows, 0, rows.count)
            issued = tickets.of_cells(clock, ballots, columns.names, cells)
        self._idle += rows.count
        self._waiting.clock += rows.count
        return guesses, issued

    def _redeem(self, issued: Sequence[Ticket], labels: Sequence[Label | None]) -> None:
        """Learn rows whose labels have come, scoring each by what was predicted at the time."""
        codes, new = self._labels.code(labels)
        self._check_room(new)
        ballots, values, at = tickets.ballots_of(issued), [*self._labels.values, *new], 0
        for raw, group in groupby(issued, lambda ticket: ticket.raw):
            run = list(group)
            part, new = slice(at, at + len(run)), values[len(self._labels) :]
            if raw:
                self._mine(tickets.rows_of(run), codes[part], new, ballots[part], answer=False)
            else:
                self._teach(tickets.features_of(run), codes[part], new, ballots[part])
            at += len(run)
        if issued:
            newest = max(ticket.position for ticket in issued)
            self._idle = min(self._idle, self._waiting.clock - 1 - newest)
