"""All that the sieve keeps of a stream: its queries' aggregates, step by step."""

from collections.abc import Iterable
from typing import Self

import pyarrow as pa

from tamis.columns.tables import find_column
from tamis.core.errors import InputError
from tamis.sieving.clock import Clock
from tamis.sieving.joins import JoinTally, side_queries
from tamis.sieving.query import Query, parse_query
from tamis.sieving.spill import IN_MEMORY, Spill
from tamis.sieving.tally import Tally
from tamis.sql.expressions import Rows

SLICE_ROWS = 2**17
"""The rows summed up at once, which bounds the scratch space."""

_ROWS = parse_query("count(*)")
_SAMPLE_ROWS = 2**15
_LIGHT_SLICES = 16


class Summary:
    """Takes rows in one pass and in any order. It can be pickled, and merged with another.

    Summaries of consecutive files, merged in order, give exactly the curve of one that read them
    all. With no time column, each must start on a whole step.

    >>> first, second = (Summary(Clock.of("t", 1), [parse_query("sum(x)")]) for _ in range(2))
    >>> first.update(pa.table({"t": [0, 1], "x": [5, 6]}))
    >>> second.update(pa.table({"t": [1, 2], "x": [1, 9]}))
    >>> first.merge(second).tally(parse_query("sum(x)")).block(0, 3).each_step()
    array([5., 7., 9.])
    """

    def __init__(self, clock: Clock, queries: Iterable[Query], *, spill: bool = True) -> None:
        self.clock, self.queries = clock, tuple(dict.fromkeys(queries))
        self.streams = streams_of(self.queries)
        store = Spill(IN_MEMORY if spill else None)
        self.counts = Tally(_ROWS, store)
        """The rows of each step, of all streams."""
        self._tallies: dict[Query, list[tuple[str, Tally]]] = {}
        for query in self.queries:
            if query.join:
                sides = [Tally(side, store) for side in side_queries(query.join)]
                self._tallies[query] = list(zip(query.join.streams, sides, strict=True))
            elif query.aggregates != _ROWS.aggregates or query.formula or query.groups:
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

    def __getstate__(self) -> dict[str, object]:
        # A pickled slice would carry the whole of the buffers behind it.
        copies = {name: _copy(sample) for name, sample in self.samples.items()}
        return self.__dict__ | {"samples": copies}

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

    def _tallies_of(self, stream: str) -> list[Tally]:
        sides = [side for sides in self._tallies.values() for side in sides]
        return [self.counts, *(tally for name, tally in sides if name == stream)]


def streams_of(queries: Iterable[Query]) -> tuple[str, ...]:
    """Name the streams that queries read; the one stream of a plain query has no name."""
    names = [name for query in queries for name in (query.join.streams if query.join else [""])]
    if "" in names and any(names):
        raise InputError("a join cannot be mixed with queries over one stream")
    return tuple(dict.fromkeys(names))


def _copy(rows: Rows) -> pa.Table:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write(rows)
    return pa.ipc.open_stream(sink.getvalue()).read_all()
