"""The codes of an Arrow dictionary array, for kernels that trust them."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.buffers import present, values_of
from tamis.core.errors import InputError


def codes_of(column: pa.DictionaryArray, missing: int = 0) -> NDArray[np.uint32]:
    """Return each row's place in the dictionary, or `missing`. It may be a view.

    >>> codes_of(pa.array(["a", "b", None, "a"]).dictionary_encode(), missing=2).tolist()
    [0, 1, 2, 0]
    """
    indices, size = column.indices, len(column.dictionary)
    codes = values_of(indices, f"u{indices.type.byte_width}", 0)  # a negative one is too large
    if indices.null_count < len(indices) and codes.max() >= size:
        raise InputError("a column has a code that is not in its dictionary")
    codes = codes.astype(np.uint32, copy=False)
    return np.where(present(indices), codes, missing) if missing and indices.null_count else codes
