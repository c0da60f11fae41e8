"""Short texts as machine words, which hash without a branch on their length."""

import numpy as np
import pyarrow as pa

from tamis.columns.buffers import frozen, present
from tamis.jit import lean
from tamis.jit.bytewise import Bytes, get_byte, get_half, get_word, times
from tamis.sieving.tally_kernels import Ints

_LONGEST = 7


def encode_texts(column: pa.Array) -> tuple[pa.Array, pa.Array] | None:
    """Return what `dictionary_encode` does, as indices and bytes; None unless all is short text.

    Arrow hashes numbers four times as fast as text of mixed lengths.

    >>> [part.to_pylist() for part in encode_texts(pa.array(["a", None, "", "a"]))]
    [[0, 1, 2, 0], [b'a', None, b'']]
    """
    if column.type not in (pa.string(), pa.large_string()) or not len(column):
        return None
    step, (_, offsets, data) = 4 if column.type == pa.string() else 8, column.buffers()
    ends = frozen(np.frombuffer(offsets, np.uint8)[step * column.offset :])
    words = np.empty(len(column), np.int64)
    if not _pack(frozen(np.frombuffer(data or b"", np.uint8)), ends, step, words):
        return None
    nulls = ~present(column) if column.null_count else None
    coded = pa.array(words, mask=nulls).dictionary_encode("encode")
    texts = [
        None if word is None else (word >> 3).to_bytes(_LONGEST, "little")[: word & 7]
        for word in coded.dictionary.to_pylist()
    ]
    return coded.indices, pa.array(texts, pa.binary())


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
