"""A sieve for each key of a stream, such as each device."""

from collections.abc import Iterator
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa

from tamis.core import snapshot
from tamis.core.dealt import Key, plain_key
from tamis.core.display import Pictured
from tamis.core.errors import BudgetError, InputError, SnapshotError, TamisError, unknown_name
from tamis.miners.per_key.keys import key_of, parted, read_keys, with_key
from tamis.sieving import choice
from tamis.sieving.outcome import Sieve
from tamis.sieving.plan import Plan
from tamis.sieving.spill import IN_MEMORY, Spill
from tamis.sieving.summary import Summary
from tamis.sql.expressions import Rows, rows_at

MOST_KEYS = 100_000
_KIND = "sieve summaries"


class KeyedSummary:
    """A `Summary` of each key's rows. Rows with no key are only counted."""

    def __init__(self, blank: Summary, by: Key) -> None:
        self._blank, self.by, self.streams = blank, by, blank.streams
        self._spill = Spill(IN_MEMORY)
        self.summaries: dict[Key, Summary] = {}
        self.keyless = 0

    def update(self, rows: Rows, stream: str = "") -> None:
        """Take rows of any keys."""
        if not rows.num_rows:
            return
        keys, codes = read_keys(rows, self.by)
        for code, places in parted(codes):
            if (key := keys[code]) is None:
                self.keyless += len(places)
                continue
            summary = self._of(key)
            summary.update(rows_at(rows, places), stream)
            summary.samples[stream] = summary.samples[stream].slice(0, 1024)

    def merge(self, other: Self) -> Self:
        """Take in the summaries of the rows that follow these."""
        for key, summary in other.summaries.items():
            self._of(key).merge(summary)
        self.keyless += other.keyless
        return self

    def to_bytes(self) -> bytes:
        """Return a snapshot."""
        parts = [self._blank, *self.summaries.values()]
        arrays = {str(n): np.frombuffer(part.to_bytes(), np.uint8) for n, part in enumerate(parts)}
        meta = self.by, self.keyless, list(self.summaries)
        return snapshot.encode(snapshot.Snapshot(_KIND, meta, arrays))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Return the summaries that `to_bytes` stored."""
        _, meta, arrays = snapshot.decode(data)
        try:
            by, keyless, keys = msgspec.convert(meta, tuple[Key, int, list[Key]])
            blank, *parts = (arrays[str(n)].tobytes() for n in range(len(keys) + 1))
        except (KeyError, msgspec.ValidationError) as error:
            raise SnapshotError(f"the saved summaries cannot be used: {error}") from error
        whole = cls(Summary.from_bytes(blank), by)
        whole.keyless = keyless
        for key, part in zip(keys, parts, strict=True):
            whole.summaries[key] = Summary.from_bytes(part, spill=whole._spill)
        return whole

    def _of(self, key: Key) -> Summary:
        if key not in self.summaries:
            if len(self.summaries) == MOST_KEYS:
                raise InputError(f"{', '.join(self.by)} has more than {MOST_KEYS:,} keys")
            self.summaries[key] = Summary(self._blank.clock, self._blank.queries, spill=self._spill)
        return self.summaries[key]


class SieveByKey(Pictured):
    """Each key's own sieve, and the one `k` that suits them all, which their training set has.

    >>> import tamis
    >>> rows = {"pump": ["a", "b"] * 100, "x": [10, 10, 10, 20] * 50}
    >>> found = tamis.sieve(rows, by="pump", window=4, query="avg(x)", error=0.1)
    >>> found["a"].k, found["b"].k, found.k
    (4, 3, 3)
    """

    def __init__(self, plan: Plan, summary: KeyedSummary) -> None:
        self.plan, self._summary = plan, summary
        self._sieves: dict[Key, Sieve] = {}
        self._faults: dict[Key, TamisError] = {}
        for key, each in sorted(summary.summaries.items(), key=lambda pair: -pair[1].rows):
            try:
                self._sieves[key] = Sieve(plan, each)
            except (InputError, BudgetError) as error:
                self._faults[key] = error
        if not self._sieves:
            raise next(iter(self._faults.values()), InputError("there are no rows with a key"))
        # A key too short to judge must not make all the others keep every step.
        judged = [sieve for sieve in self._sieves.values() if sieve.judged] or self._sieves.values()
        allowed = np.all([sieve.allowed for sieve in judged], axis=0)
        if plan.k is None and not allowed.any():
            raise BudgetError("no one k meets the bounds on error and resources for every key")
        self.k = plan.k or choice.largest(allowed)
        self.holes: int = plan.mesh.holes(self.k)

    def __repr__(self) -> str:
        return f"<Sieve k={self.k} for {len(self._sieves):,} keys>"

    def keys(self) -> list[Any]:
        """Return the keys that could be sieved, the busiest first."""
        return list(map(plain_key, self._sieves))

    def __getitem__(self, key: Any) -> Sieve:
        wanted = key_of(key if isinstance(key, list | tuple) else [key]) or ()
        if wanted in self._faults:
            raise self._faults[wanted]
        if wanted not in self._sieves:
            raise unknown_name("key", ",".join(wanted), map(",".join, self._sieves))
        return self._sieves[wanted]

    def batches(self, *, keep_gaps: bool = False) -> Iterator[pa.RecordBatch]:
        """Yield each key's training records after its key. A key with too few steps has none."""
        faults = []
        for key, sieve in self._sieves.items():
            try:
                for batch in sieve.training(k=self.k, keep_gaps=keep_gaps).batches():
                    yield with_key(batch, self._summary.by, key)
            except InputError as error:
                faults.append(error)
        if len(faults) == len(self._sieves):
            raise faults[0]

    def result(self) -> dict[str, Any]:
        """Return everything as plain values, as `--json` prints it."""
        summaries = self._summary.summaries
        found = {key: sieve.result() for key, sieve in self._sieves.items()}
        for key, error in self._faults.items():
            found[key] = {"task": "sieve", "rows": summaries[key].rows, "fault": str(error)}
        return {
            "task": "sieve",
            "by": list(self._summary.by),
            "rows": sum(each["rows"] for each in found.values()),
            "rejected": self._summary.keyless + sum(s.timeless for s in summaries.values()),
            "k": self.k,
            "holes": self.holes,
            "window": self.plan.mesh.window,
            "keys": [{"key": plain_key(key)} | each for key, each in found.items()],
        }


def summary_for(plan: Plan, *, spill: bool = True) -> Summary | KeyedSummary:
    """Return an empty summary of all that a plan's search needs."""
    blank = plan.summary(spill=spill)
    return KeyedSummary(blank, plan.keys) if plan.keys else blank
