"""All that the sieve keeps of a stream: its queries' aggregates, step by step."""

from collections.abc import Iterable
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.tables import find_column
from tamis.core import snapshot
from tamis.core.budget import require
from tamis.core.errors import InputError, SnapshotError
from tamis.sieving.clock import Clock
from tamis.sieving.groups import Key
from tamis.sieving.joins import JoinTally, side_queries
from tamis.sieving.query import Query, parse_query
from tamis.sieving.spill import IN_MEMORY, Spill
from tamis.sieving.tally import Chunk, Tally
from tamis.sql.expressions import Rows

SLICE_ROWS = 2**17
"""The rows summed up at once, which bounds the scratch space."""

COUNT_ROWS = parse_query("count(*)")
_SAMPLE_ROWS = 2**15
_LIGHT_SLICES = 16
_KIND = "sieve summary"


class _Saved(msgspec.Struct):
    clock: Clock
    queries: list[tuple[str, bool]]
    received: dict[str, int]
    totals: tuple[int, int, int]
    keys: list[list[Key]]
    samples: list[str]


class Summary:
    """Takes rows in one pass and in any order. It can be saved, and merged with another.

    Summaries of consecutive files, merged in order, give exactly the curve of one that read them
    all. With no time column, each must start on a whole step.

    >>> first, second = (Summary(Clock.of("t", 1), [parse_query("sum(x)")]) for _ in range(2))
    >>> first.update(pa.table({"t": [0, 1], "x": [5, 6]}))
    >>> second.update(pa.table({"t": [1, 2], "x": [1, 9]}))
    >>> first.merge(second).tally(parse_query("sum(x)")).block(0, 3).each_step()
    array([5., 7., 9.])
    """

    def __init__(
        self, clock: Clock, queries: Iterable[Query], *, spill: bool | Spill = True
    ) -> None:
        self.clock, self.queries = clock, tuple(dict.fromkeys(queries))
        self.streams = streams_of(self.queries)
        store = spill if isinstance(spill, Spill) else Spill(IN_MEMORY if spill else None)
        self.counts = Tally(COUNT_ROWS, store)
        """The rows of each step, of all streams."""
        self._tallies: dict[Query, list[tuple[str, Tally]]] = {}
        for query in self.queries:
            if query.join:
                sides = [Tally(side, store) for side in side_queries(query.join)]
                self._tallies[query] = list(zip(query.join.streams, sides, strict=True))
            elif not is_row_count(query):
                self._tallies[query] = [("", Tally(query, store))]
        self._reads_in_place = all(query.is_plain for query in self.queries)
        self.received = dict.fromkeys(self.streams, 0)
        self.rows = self.timeless = self.nbytes_read = 0
        self.samples: dict[str, pa.Table] = {}
        """Each stream's first rows, to suggest a column and to time the queries on."""

    def update(self, rows: Rows, stream: str = "") -> None:
        """Take rows; for a join, those of one stream. Rows with no time are only counted."""
        tallies = self._tallies_of(stream)
        for name in (name for tally in tallies for name in tally.query.columns):
            find_column(rows.schema.names, name)
        start, size = 0, SLICE_ROWS
        while start < rows.num_rows:
            part = rows.slice(start, size)
            runs = self.clock.runs(part, self.received[stream])
            if runs.rows.num_rows:
                for tally, chunk in [(tally, tally.read(runs)) for tally in tallies]:
                    tally.add(chunk)
            self.received[stream] += part.num_rows
            self.rows += runs.rows.num_rows
            self.timeless += part.num_rows - runs.rows.num_rows
            # Long runs of plain columns need next to no scratch space, and fewer calls are faster.
            light = self._reads_in_place and runs.bounds is not None
            start, size = start + size, SLICE_ROWS * (_LIGHT_SLICES if light else 1)
        self.nbytes_read += rows.nbytes
        if stream not in self.samples and rows.num_rows:
            self.samples[stream] = rows.slice(0, _SAMPLE_ROWS)

    def add(self, query: Query, chunk: Chunk) -> None:
        """Take steps of a query with no join that are already summed up."""
        (self._tallies[query][0][1] if query in self._tallies else self.counts).add(chunk)

    def to_bytes(self) -> bytes:
        """Return a snapshot."""
        tallies = self._all_tallies()
        saved = _Saved(
            self.clock,
            [(query.text, query.is_condition) for query in self.queries],
            self.received,
            (self.rows, self.timeless, self.nbytes_read),
            [list(tally.keys.known) for tally in tallies],
            list(self.samples),
        )
        arrays = {
            f"{name} {place}": array
            for place, tally in enumerate(tallies)
            for name, array in tally.arrays().items()
        }
        arrays |= {f"sample {name}": _written(rows) for name, rows in self.samples.items()}
        return snapshot.encode(snapshot.Snapshot(_KIND, saved, arrays))

    @classmethod
    def from_bytes(cls, data: bytes, *, spill: bool | Spill = True) -> Self:
        """Return the summary that `to_bytes` stored."""
        kind, meta, arrays = snapshot.decode(data)
        try:
            require(kind == _KIND, f"it holds a {kind!r}")
            saved = msgspec.convert(meta, _Saved)
            queries = [parse_query(text, per_step=condition) for text, condition in saved.queries]
            summary = cls(saved.clock, queries, spill=spill)
            summary.received = {name: saved.received[name] for name in summary.streams}
            summary.rows, summary.timeless, summary.nbytes_read = saved.totals
            tallies = zip(summary._all_tallies(), saved.keys, strict=True)
            for place, (tally, keys) in enumerate(tallies):
                tally.restore(keys, {name: arrays[f"{name} {place}"] for name in tally.arrays()})
            for name in saved.samples:
                summary.samples[name] = pa.ipc.open_stream(arrays[f"sample {name}"]).read_all()
                summary.samples[name].validate(full=True)
        except SnapshotError:
            raise
        except (ValueError, LookupError, TypeError, OSError, msgspec.ValidationError) as error:
            raise SnapshotError(f"the saved summary cannot be used: {error}") from error
        return summary

    def merge(self, other: "Summary") -> Self:
        """Take in the summary of the rows that follow these."""
        if (other.clock, other.queries) != (self.clock, self.queries):
            raise InputError("only summaries of the same queries, time and step can be merged")
        shift = 0
        if self.clock.time is None:
            shift, rest = divmod(max(self.received.values()), int(self.clock.width))
            if rest or len(set(self.received.values())) > 1:
                raise InputError("with no time column, each part must hold whole steps of rows")
        self.counts.merge(other.counts, shift)
        for query, sides in self._tallies.items():
            for (_, mine), (_, theirs) in zip(sides, other._tallies[query], strict=True):
                mine.merge(theirs, shift)
        self.received = {name: rows + other.received[name] for name, rows in self.received.items()}
        self.rows += other.rows
        self.timeless += other.timeless
        self.nbytes_read += other.nbytes_read
        self.samples = other.samples | self.samples
        return self

    def tally(self, query: Query) -> Tally | JoinTally:
        """Return the steps of one of the queries."""
        if query not in self._tallies:
            return self.counts
        sides = [tally for _, tally in self._tallies[query]]
        return JoinTally(query, query.join, sides) if query.join else sides[0]

    def _all_tallies(self) -> list[Tally]:
        return [self.counts, *(tally for sides in self._tallies.values() for _, tally in sides)]

    def _tallies_of(self, stream: str) -> list[Tally]:
        sides = [side for sides in self._tallies.values() for side in sides]
        return [self.counts, *(tally for name, tally in sides if name == stream)]


def is_row_count(query: Query) -> bool:
    """Tell whether a query is count(*), however it is written."""
    same = query.aggregates == COUNT_ROWS.aggregates
    return same and not (query.formula or query.groups or query.join)


def streams_of(queries: Iterable[Query]) -> tuple[str, ...]:
    """Name the streams that queries read; the one stream of a plain query has no name."""
    names = [name for query in queries for name in (query.join.streams if query.join else [""])]
    if "" in names and any(names):
        raise InputError("a join cannot be mixed with queries over one stream")
    return tuple(dict.fromkeys(names))


def _written(rows: Rows) -> NDArray[np.uint8]:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write(rows)
    return np.frombuffer(sink.getvalue(), np.uint8)
