"""Single rows, packed as bytes until there are enough to be worth a kernel call.

Only rows that cannot be refused may wait: text or whole numbers, with a plain time and weight,
and baskets of them. They are packed as MessagePack, since that takes Python a single call.
"""

from array import array
from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tamis.jit import lean
from tamis.jit.bytewise import Bytes, get_byte, get_word, plus, set_byte, set_word, times
from tamis.miners.frequent.baskets import LARGEST_BASKET
from tamis.miners.frequent.encoding import UNSIGNED, Indices, Keys
from tamis.miners.frequent.state import Sketch
from tamis.miners.frequent.updating import HEAVIEST_ROW, count_batch, count_pieces, read_extras

pack_into = msgspec.msgpack.Encoder().encode_into
UNPACKABLE = (UnicodeEncodeError, OverflowError)

_EXACT = 2**53
_REALS = (int, float, np.float64, np.int64)
_EXTRAS = 16
_FEW = {list: 256, pa.StringArray: 64, pa.Int64Array: 64}
"""The longest batches that are faster packed than counted at once."""
_PADDING = bytes(16)
_PAIR_BYTES = 32
_LONG_LIST = b"\xdd"


class RowBuffer:
    """`update_one` adds to `packed` itself, while an item's type is `open`."""

    __slots__ = (
        "_baskets",
        "_kind",
        "_of_baskets",
        "_sketch",
        "_times",
        "_weights",
        "bare",
        "open",
        "packed",
        "room",
    )

    def __init__(self, sketch: Sketch) -> None:
        settings, self._sketch = sketch.settings, sketch
        kinds = sketch.form.kinds if sketch.form and not settings.tolerance else ()
        kind = str if kinds == ("text",) else int if kinds == ("number",) else None
        self._kind = None if settings.baskets else kind
        self._of_baskets = kind if settings.baskets and not settings.time_need else None
        # msgspec grows its buffer by half.
        self.room = min(sketch.sizes.buffer * 2 // 3, sketch.sizes.geometry.longest)
        self.packed, self.bare = bytearray(), None if settings.timed else self._kind
        self.open: type | None = None
        self._baskets, self._times, self._weights = 0, array("d"), array("d")

    def add(self, item: Any, time: Any, weight: Any) -> bool:
        """Let a row wait, with its time and weight, if it can."""
        self.open = None
        if self._of_baskets:
            return time is None and weight is None and self._add_basket(item)
        if isinstance(item, np.integer | np.str_):
            item = item.item()
        if type(time) is datetime and 1700 < time.year < 2200:
            if time.tzinfo is None and self._sketch.settings.timezone != "UTC":
                return False
            time = (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
        timed, bare = self._sketch.settings.timed, weight is None
        weight = 1.0 if bare else weight
        if not (
            type(item) is self._kind
            and (not timed or (type(time) in _REALS and abs(time) < _EXACT))
            and type(weight) in _REALS
            and 0 <= weight <= HEAVIEST_ROW
        ):
            return False
        try:
            key = msgspec.msgpack.encode(item)
        except UNPACKABLE:
            return False
        spare = self.room - len(key) - _EXTRAS
        if spare < 0:
            return False
        if len(self.packed) + _EXTRAS * len(self._weights) > spare or (self.bare and not bare):
            self.flush()
        if self.bare and bare:
            self.packed += key
            return True
        size, rows = len(self.packed), len(self._weights)
        try:
            self._times.append(time if timed else 0)
            self._weights.append(weight)
            self.packed += key
            self.bare = None
        except BaseException:
            del self.packed[size:], self._times[rows:], self._weights[rows:]
            raise
        return True

    def _add_basket(self, items: Any) -> bool:
        if type(items) not in (list, tuple, set) or set(map(type, items)) != {self._of_baskets}:
            return False
        try:
            basket = msgspec.msgpack.encode(items)
        except UNPACKABLE:
            return False
        # Then no pair of its items is too long.
        if len(items) > LARGEST_BASKET or 2 * len(basket) + _PAIR_BYTES > self.room:
            return False
        if self._of_baskets is int and max(items) >= 2**63:  # it may not share a column with others
            return False
        if len(self.packed) + len(basket) > self.room:
            self.flush()
        size, baskets = len(self.packed), self._baskets
        try:
            self.packed += basket
            self._baskets += 1
        except BaseException:
            del self.packed[size:]
            self._baskets = baskets
            raise
        return True

    def add_few(self, values: Any) -> bool:
        """Let a short batch of bare items wait, if all of them can."""
        kind = type(values)
        if kind not in _FEW or not 0 < len(values) <= _FEW[kind]:
            return False
        bare, packed, self.open = self.bare, self.packed, None
        size = len(packed)
        try:
            items = values if kind is list else values.to_pylist()
            for item in items:
                if type(item) is not bare:
                    return False
            pack_into(items, packed, size)
        except (UnicodeError, OverflowError):
            del packed[size:]
            return False
        if len(packed) - size > self.room:  # one of them may be too long
            del packed[size:]
            return False
        if len(packed) > self.room:
            self.flush()
        return True

    def flush(self) -> None:
        """Count the rows that wait."""
        self.open = None
        if not self.packed:
            return
        mend = self._sketch.before_counting()
        try:
            self._count()
            self._clear()
        except BaseException:
            if mend():
                self._clear()
            raise

    def _clear(self) -> None:
        self.bare = None if self._sketch.settings.timed else self._kind
        self.packed, self._baskets = bytearray(), 0
        self._times, self._weights = array("d"), array("d")

    def _count(self) -> None:
        sketch, size = self._sketch, len(self.packed)
        if self._baskets:
            listed = _LONG_LIST + self._baskets.to_bytes(4) + self.packed
            count_batch(sketch, msgspec.msgpack.decode(listed), None, None, skip_long=False)
            return
        data, offsets = np.empty(9 * size + 16, np.uint8), np.empty(size + 1, np.int64)
        rows = _unpack(np.frombuffer(self.packed + _PADDING, np.uint8), size, data, offsets)
        keys = Keys(data, offsets[: rows + 1])
        if self._weights:
            stamps, weights = np.frombuffer(self._times), np.frombuffer(self._weights)
            count_pieces(sketch, [keys], read_extras(sketch.settings, rows, stamps, weights))
        else:
            runs, weights = sketch.timeline.plan(rows)
            sketch.counters.count(keys.batch(weights), runs)


@lean
def _unpack(packed: Bytes, size: int, data: Bytes, offsets: Indices) -> int:
    """Write MessagePack's text or integers, alone or in lists, as keys. Return how many."""
    at = end = rows = offsets[0] = 0
    while at < size:
        tag, width, value = get_byte(packed, at), 0, 0
        if 0x90 <= tag <= 0x9F or tag == 0xDC:  # the length of a short batch
            at += 3 if tag == 0xDC else 1
            continue
        if 0xCC <= tag <= 0xD3:  # unsigned, then signed: 1, 2, 4 or 8 bytes
            width = 1 << (tag & 3)
        elif 0xD9 <= tag <= 0xDB:  # text, after a length of 1, 2 or 4 bytes
            width = 1 << tag - 0xD9
        if 0xD0 <= tag <= 0xD3 and get_byte(packed, at + 1) > 127:
            value = -1
        for index in range(width):
            value = plus(times(value, 256), get_byte(packed, at + 1 + index))
        at += 1 + width
        if 0xA0 <= tag <= 0xBF or 0xD9 <= tag <= 0xDB:
            length = value if width else tag & 31
            set_word(data, end, get_word(packed, at))
            set_word(data, end + 8, get_word(packed, at + 8))
            for index in range(16, length):
                set_byte(data, end + index, get_byte(packed, at + index))
            at += length
        else:
            set_word(data, end, value if width else tag - 256 * (tag > 127))
            set_byte(data, end + 8, UNSIGNED)
            length = 8 + (tag == 0xCF and value < 0)
        end += length
        rows += 1
        offsets[rows] = end
    return rows
