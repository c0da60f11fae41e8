"""Joining a label to the earlier row or rows that it is for."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.buffers import present
from tamis.columns.tables import SPARSE, fold_name
from tamis.columns.times import NO_TIME, to_nanos
from tamis.core.budget import require
from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.core.task import Mined, Task, split_names
from tamis.core.units import parse_duration, parse_size
from tamis.pipeline.account import Account
from tamis.pipeline.stages.base import RECEIVED_AT, TOPIC, also_needing

PREDICTED = "\0predicted"
"""The column in which joined rows carry the answer that they were given."""
_OBJECT_BYTES = 400  # what Python holds for a waiting row, beside its cells
_MOST_SPANS = 1024
_WITNESSES = 3


@dataclass(frozen=True, kw_only=True)
class Joining:
    """The keys of a `[[mine]]` table that say how labels find their rows."""

    id: list[str] | None = None
    span: list[str] | None = None
    time: str | None = None
    wait: str | None = None
    wait_memory: str | None = None
    otherwise: str | bool | int | float | None = None

    @property
    def terms(self) -> object:
        """Equal for two if rows that wait under one can be found under the other."""
        return self.id, (self.span or self.wait) and (self.time or RECEIVED_AT), bool(self.span)


class _Row(msgspec.Struct, array_like=True, gc=False):
    id: str
    time: int
    cells: bytes


class _Span(msgspec.Struct, array_like=True):
    id: str
    start: int
    end: int
    label: Any


class _State(msgspec.Struct):
    rows: list[_Row]
    spans: list[_Span]
    newest: list[int]
    features: list[str]


class LateLabels:
    """Holds the rows that came without a label, within a budget; the oldest go first.

    A row with a label and no feature labels every waiting row that has its id. With a span, it
    labels those of them whose time is in the span, and any that are still to come in it. Rows are
    held as they were read, so they outlast a change of the model. With no id, nothing is held.
    """

    def __init__(self, task: Task, joining: Joining) -> None:
        if (label := task.label_column) is None:
            raise InputError(f"a task of {task.kind} has no labels to join")
        self._label, self._span, self._by = label, joining.span or [], split_names(task.by)
        self._id = joining.id or self._by * bool(self._span)
        self.joins = bool(self._id or self._span)
        """Whether labels can find earlier rows."""
        if len(self._span) not in (0, 2):
            raise InputError('span names the two columns of its ends, as ["from", "to"]')
        if not self.joins and replace(joining, time=None) != Joining():
            raise InputError("wait, wait_memory and otherwise go with id or span")
        self.terms = joining.terms
        self._wait = round(parse_duration(joining.wait) * 1e9) if joining.wait else None
        self._time = [joining.time or RECEIVED_AT] * bool(self._span or self._wait)
        self._memory = parse_size(joining.wait_memory or "4MiB")
        self._otherwise: Any = joining.otherwise
        self.reads = (*self._id, *self._time, label, *self._span) * self.joins
        self._never = set(map(fold_name, (*self.reads, *self._by, label, TOPIC, RECEIVED_AT)))
        self._rows, self._places = OrderedDict[int, _Row](), dict[str, dict[int, None]]()
        self._spans, self._newest = deque[_Span](maxlen=_MOST_SPANS), deque[int](maxlen=_WITNESSES)
        self._features: set[str] = set()
        """The columns that rows without a label have had."""
        self.on_stray: Callable[[int], None] = lambda rows: None
        """Hears of labels that are rejected, since no id says which rows they are for."""
        self._count = self.nbytes = 0
        self._own: list[str] = []
        self._named: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self._rows)

    def needs(self, miner: Needs) -> Needs:
        """Return what the stages must let through. They need not make a label."""
        self._never |= {fold_name(name) for name in (*miner.verbatim, *miner.times)}
        self._own = [name for name in self.reads if name not in miner.named]
        self._named = miner.named
        if self._label in miner.verbatim and not isinstance(self._otherwise, str | None):
            self._otherwise = msgspec.json.encode(self._otherwise).decode()  # as a row would say it
        if not self.joins:
            return miner
        needs = also_needing(miner, verbatim=[*self._id, *self._time])
        return replace(needs, optional=[*needs.optional, self._label])

    def raw_needs(self, stages: Needs) -> Needs:
        """Return what to read, since labels go round the stages."""
        needs = also_needing(stages, verbatim=self.reads)
        lacked = [name for name in self.reads if name not in stages.named or name in self._span]
        return replace(needs, optional=[*needs.optional, *lacked]) if self.joins else stages

    def runs(
        self, batch: pa.RecordBatch, learnt: Callable[[], list[str]]
    ) -> Iterator[tuple[pa.RecordBatch, bool]]:
        """Cut a batch into runs of rows, and say of each whether it is of labels alone.

        `learnt` gives the features that the miner has settled on.
        """
        bare = self._bare(batch, learnt)
        edges = [0, *(np.flatnonzero(np.diff(bare)) + 1).tolist(), len(batch)]
        for start, end in pairwise(edges):
            yield batch[start:end], bool(bare[start])

    def for_miner(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Return rows without the columns that only serve the join, and with one for the label."""
        if not self.joins:
            return batch
        if self._label not in batch.schema.names:
            batch = batch.append_column(self._label, pa.nulls(len(batch), pa.string()))
        return batch.drop_columns([name for name in self._own if name in batch.schema.names])

    def hold(self, mined: Mined, account: Account) -> pa.RecordBatch | None:
        """Keep those of the rows just answered that lack a label. Return any now to be learnt."""
        if not self.joins or (batch := mined.rows) is None:
            return None
        answers = mined.predictions[0].to_pylist() if mined.predictions else [None] * len(batch)
        lacking = np.flatnonzero(~_filled(batch, self._label)).tolist()
        ids, times, joined = self._ids(batch), _times(batch, self._time), []
        cells = _plain(self.for_miner(batch))
        for at in lacking:
            if (key := ids[at]) is None or (time := times[at]) == NO_TIME:
                continue
            account.filtered -= 1
            account.hold(1)
            row = _Row(key, time, msgspec.msgpack.encode(cells[at] | {PREDICTED: answers[at]}))
            spans = (s for s in reversed(self._spans) if s.id == key and s.start <= time <= s.end)
            if span := next(spans, None):
                joined.append((row, span.label))
            else:
                self._add(row)
            self._newest.append(time)
            joined += self._expired(account)
        return self._batch(joined, account)

    def join(self, labels: pa.RecordBatch, account: Account) -> pa.RecordBatch | None:
        """Return the waiting rows that these labels are for. A label that finds none is late."""
        joined, ends = [], [_times(labels, self._span[at : at + 1]) for at in (0, 1)]
        given = zip(self._ids(labels), *ends, labels[self._label].to_pylist(), strict=True)
        for key, start, end, label in given:
            if key is None or not NO_TIME < start <= end:
                account.rejected += 1
                continue
            places = list(self._places.get(key, ()))
            if self._span:
                places = [place for place in places if start <= self._rows[place].time <= end]
            if is_open := bool(self._span) and end >= min(self._newest, default=end):
                self._spans.append(_Span(key, start, end, label))
            joined += [(self._remove(place), label) for place in places]
            account.aggregated += bool(places or is_open)
            account.late += not (places or is_open)
        return self._batch(joined, account)

    def give_up(self, account: Account) -> None:
        """Stop waiting for any label."""
        account.release(len(self), len(self))
        account.filtered += len(self)
        self._rows, self._places, self.nbytes = OrderedDict(), {}, 0

    def to_bytes(self) -> bytes:
        """Return the waiting rows."""
        rows, features = list(self._rows.values()), sorted(self._features)
        return msgspec.msgpack.encode(_State(rows, list(self._spans), list(self._newest), features))

    def restore(self, data: bytes) -> None:
        """Go on from `to_bytes`."""
        state = msgspec.msgpack.decode(data, type=_State)
        self._rows, self._places, self.nbytes = OrderedDict(), {}, 0
        for row in state.rows:
            require(PREDICTED in _CELLS.decode(row.cells), "a waiting row has no answer")
            self._add(row)
        self._spans = deque(state.spans, _MOST_SPANS)
        self._newest, self._features = deque(state.newest, _WITNESSES), set(state.features)

    def _bare(self, batch: pa.RecordBatch, learnt: Callable[[], list[str]]) -> NDArray[np.bool_]:
        """Return where a row is only a label."""
        labelled = _filled(batch, self._label)
        columns = {
            field.name: column
            for field, column in zip(batch.schema, batch.columns, strict=True)
            if fold_name(field.name) not in self._never and not pa.types.is_temporal(field.type)
        }
        if not labelled.all():
            new = columns.keys() - self._features
            self._features |= {name for name in new if present(columns[name])[~labelled].any()}
        if not labelled.any():
            return labelled
        used = (self._features if self.joins else None) or columns.keys()
        filled = {name: present(columns[name]) for name in columns.keys() & used}
        cells = sum(filled.values(), np.zeros(len(batch), np.int32))
        if not self.joins and len(self._features) > 1:  # then a lone cell may be the id
            for name in filled.keys() & self._features - {*learnt()} if 1 in cells else ():
                cells[filled[name] & (cells == 1)] = 0
        if self._span:
            cells[_filled(batch, self._span[0])] = 0
        bare: NDArray[np.bool_] = labelled & (cells == 0)
        return bare

    def _ids(self, batch: pa.RecordBatch) -> list[str | None]:
        if not set(self._id) <= set(batch.schema.names):
            return [None] * len(batch)
        parts = [batch[name].cast(pa.string()).to_pylist() for name in self._id]
        keys = zip(*parts, strict=True) if parts else [()] * len(batch)
        return [None if None in key else "\0".join(map(str.strip, key)) for key in keys]

    def _add(self, row: _Row) -> None:
        self._count += 1
        self._rows[self._count] = row
        self._places.setdefault(row.id, {})[self._count] = None
        self.nbytes += _size(row)

    def _remove(self, place: int) -> _Row:
        row = self._rows.pop(place)
        del (places := self._places[row.id])[place]
        if not places:
            del self._places[row.id]
        self.nbytes -= _size(row)
        return row

    def _expired(self, account: Account) -> list[tuple[_Row, Any]]:
        """Let the oldest rows go. One wild time ends no row's wait."""
        expired, now = [], min(self._newest)
        while self._rows:
            place, row = next(iter(self._rows.items()))
            is_due = self._wait is not None and abs(now - row.time) > self._wait
            if not is_due and self.nbytes <= self._memory:
                break
            self._remove(place)
            if self._otherwise is None:
                account.release(1, 1)
                account.filtered += 1
            else:
                expired.append((row, self._otherwise))
        return expired

    def _batch(self, joined: list[tuple[_Row, Any]], account: Account) -> pa.RecordBatch | None:
        if not joined:
            return None
        account.release(len(joined), len(joined))
        rows = [_CELLS.decode(row.cells) | {self._label: label} for row, label in joined]
        names = dict.fromkeys([*(name for row in rows for name in row), *self._named])
        columns = [_column([row.get(name) for row in rows]) for name in names]
        return pa.RecordBatch.from_arrays(columns, list(names), metadata=SPARSE)


_CELLS = msgspec.msgpack.Decoder(dict[str, Any])


def _size(row: _Row) -> int:
    return _OBJECT_BYTES + len(row.id) + len(row.cells)


def _filled(batch: pa.RecordBatch, name: str) -> NDArray[np.bool_]:
    return present(batch[name]) if name in batch.schema.names else np.zeros(len(batch), np.bool_)


def _times(batch: pa.RecordBatch, names: list[str]) -> list[int]:
    """Return the times in the column named, or zeros if none is."""
    with suppress(InputError, KeyError):
        times: list[int] = to_nanos(batch[names[0]]).tolist() if names else [0] * len(batch)
        return times
    return [NO_TIME] * len(batch)


def _plain(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    """Return the cells that rows have, as numbers, truths and text."""
    columns = {}
    for field, column in zip(batch.schema, batch.columns, strict=True):
        is_plain = pa.types.is_primitive(field.type) and not pa.types.is_temporal(field.type)
        if not pa.types.is_nested(field.type) and column.null_count < len(column):
            columns[field.name] = (column if is_plain else column.cast(pa.string())).to_pylist()
    return [
        {name: cells[at] for name, cells in columns.items() if cells[at] is not None}
        for at in range(len(batch))
    ]


def _column(cells: list[Any]) -> pa.Array:
    try:
        return pa.array(cells)
    except (pa.ArrowException, OverflowError):  # its type changed while the rows waited
        return pa.array([None if cell is None else str(cell) for cell in cells])
