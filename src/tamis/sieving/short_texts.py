"""Short texts as machine words, which compare and hash without a branch on their length."""

import numpy as np
import pyarrow as pa

from tamis.columns.buffers import frozen, present
from tamis.jit import lean
from tamis.jit.bytewise import Bytes, get_byte, get_half, get_word, times
from tamis.sieving.tally_kernels import Ints

_LONGEST = 7
NULL_WORD = -1


def as_words(column: pa.Array) -> Ints | None:
    """Return a number for each text, its bytes and their count; None unless all are short text.

    >>> as_words(pa.array(["a", None, "", "a"])).tolist()
    [777, -1, 0, 777]
    """
    if column.type not in (pa.string(), pa.large_string()) or not len(column):
        return None
    step, (_, offsets, data) = 4 if column.type == pa.string() else 8, column.buffers()
    ends = frozen(np.frombuffer(offsets, np.uint8)[step * column.offset :])
    words = np.empty(len(column), np.int64)
    if not _pack(frozen(np.frombuffer(data or b"", np.uint8)), ends, step, words):
        return None
    return np.where(present(column), words, NULL_WORD) if column.null_count else words


@lean
def _pack(data: Bytes, offsets: Bytes, step: int, words: Ints) -> bool:
    end = get_word(offsets, 0) if step == 8 else get_half(offsets, 0)
    for row in range(len(words)):
        at, place = end, step * (row + 1)
        end = get_word(offsets, place) if step == 8 else get_half(offsets, place)
        if end - at > _LONGEST:
            return False
        if at + 8 <= len(data):
            word = get_word(data, at) & (1 << 8 * (end - at)) - 1
        else:
            word = 0
            for index in range(end - at):
                word |= get_byte(data, at + index) << 8 * index
        words[row] = times(word, 8) | end - at
    return True
