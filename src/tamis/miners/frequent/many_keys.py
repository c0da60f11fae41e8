"""Counting a batch for the models of many keys in one kernel call.

It serves models with no window, fading, tolerance or baskets, whose rows need no planning.
"""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.core.granularity import CONTROL
from tamis.core.trace import TRACE
from tamis.jit import inline, lean
from tamis.jit.bytewise import LINE, Bytes, prefetch
from tamis.jit.pointers import array_at
from tamis.miners.frequent.batches import NO_WEIGHTS, SCRATCH, Batch, code_of, key_span
from tamis.miners.frequent.encoding import Coded, Indices, Keys, Mask
from tamis.miners.frequent.lwf import count, one_run
from tamis.miners.frequent.state import Sketch
from tamis.miners.frequent.table import HEAD, Reals
from tamis.miners.frequent.timeline import CLOCK

_PARTS = ("tables", "heads", "control", "trace", "clock", "totals")
_ADDRESSES = np.dtype([(name, "i8") for name in (*_PARTS, "table_bytes", "frames")])
_ROWS_AT_ONCE = 2**17  # few enough that their items stay in the cache while keys take turns
_NO_MASK = np.empty(0, np.bool_)


def addresses_of(sketch: Sketch) -> bytes:
    """Return where a model's arrays are, which holds for as long as the model does."""
    counters, line = sketch.counters, sketch.timeline
    arrays = *counters.arrays, line.arrays["clock"], line.totals
    return struct.pack("8q", *_addresses(*arrays), counters.tables.size, len(counters.trace))


@lean
def _addresses(
    tables: Any, heads: Any, control: Any, trace: Any, clock: Any, totals: Any
) -> tuple[int, ...]:
    """NumPy takes 20 µs to give the address of an array of records."""
    first = tables.ctypes.data, heads.ctypes.data, control.ctypes.data
    return first + (trace.ctypes.data, clock.ctypes.data, totals.ctypes.data)  # noqa: RUF005


def count_keys(
    models: Sequence[bytes],
    seats: Indices,
    keys: Keys | Coded,
    present: Mask | None,
    weights: Reals | None,
    served: NDArray[np.bool_],
) -> None:
    """Count each row in the model at its seat. The kernel sets `served`, and is never cut short."""
    size = min(len(seats), _ROWS_AT_ONCE)
    rows = (
        seats,
        _NO_MASK if present is None else present.copy(),
        np.array(NO_WEIGHTS if weights is None else weights),
    )
    codes = np.empty(size, np.uint32)
    work = codes, np.empty(size * (weights is not None)), np.empty(len(models) + 1, np.int64)
    given = keys.batch(NO_WEIGHTS)
    # The same types as any other batch has, so that `count` is compiled only once.
    picked = codes.view()
    picked.flags.writeable = False
    ordered = *given[:3], work[1], given[4], picked, given[6][:0]
    addresses = np.frombuffer(b"".join(models), _ADDRESSES)
    _count_keys(
        addresses, rows, given, ordered, work, one_run(0), np.empty(SCRATCH, np.uint8), served
    )


@lean
def _count_keys(
    models: NDArray[Any],
    rows: tuple[Indices, Mask, Reals],
    given: Batch,
    ordered: Batch,
    work: tuple[NDArray[np.uint32], Reals, Indices],
    runs: NDArray[Any],
    scratch: Bytes,
    served: NDArray[np.bool_],
) -> None:
    seats, (_, weights, ends) = rows[0], work
    for first in range(0, len(seats), _ROWS_AT_ONCE):
        _sort(models, rows, given, work, first, min(first + _ROWS_AT_ONCE, len(seats)))
        start = 0
        for seat in range(len(models)):
            model, stop = models[seat], ends[seat]
            if stop == start:
                continue
            clock, totals = _clock(model), array_at(model["totals"], (1,), np.float64)
            clock["rows"] += stop - start
            totals[0] += 0 if len(weights) else stop - start
            for row in range(start, stop if len(weights) else start):
                totals[0] += weights[row]
                clock["fractional"] |= weights[row] != np.floor(weights[row])
            tables = array_at(model["tables"], (1, model["table_bytes"]), np.uint8)
            heads = array_at(model["heads"], (1,), HEAD)
            control = array_at(model["control"], (1,), CONTROL)
            trace = array_at(model["trace"], (model["frames"],), TRACE)
            for line in range(0, min(tables.size, 3 * LINE * (stop - start)), LINE):
                prefetch(tables[0], line)
            runs[0]["start"], runs[0]["stop"] = start, stop
            count(tables, heads, (control, trace, scratch), ordered, runs)
            start = stop
    served[0] = True


@inline
def _clock(model: Any) -> Any:
    return array_at(model["clock"], (1,), CLOCK)[0]


@inline
def _sort(
    models: NDArray[Any],
    rows: tuple[Indices, Mask, Reals],
    given: Batch,
    work: tuple[NDArray[np.uint32], Reals, Indices],
    first: int,
    last: int,
) -> None:
    """Put the codes and weights of some rows in order of seat, and fill where each seat's end."""
    (seats, present, weights), (codes, ordered, ends) = rows, work
    for seat in range(len(ends)):
        ends[seat] = 0
    for row in range(first, last):
        if len(present) and not present[row]:
            _clock(models[seats[row]])["missing"] += 1
        else:
            ends[seats[row] + 1] += 1
    for seat in range(1, len(ends)):
        ends[seat] += ends[seat - 1]
    for row in range(first, last):
        if not len(present) or present[row]:
            place = ends[seats[row]]
            ends[seats[row]], codes[place] = place + 1, code_of(given, row)
            prefetch(given[0], key_span(given, row)[0])
            if len(weights):
                ordered[place] = weights[row]
