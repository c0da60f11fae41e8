"""Arrays kept in memory up to a limit, and in a temporary file past it."""

import tempfile
import weakref
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tamis.core.errors import InputError

IN_MEMORY = 4 << 20
"""The bytes that a streamed summary keeps in memory."""


@dataclass(frozen=True)
class Spilled:
    """An array in the temporary file. It is mapped only while in use, so memory stays flat."""

    spill: "Spill"
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


Kept = NDArray[Any] | Spilled


def fetch(kept: Kept) -> NDArray[Any]:
    """Return a kept array, for reading."""
    if not isinstance(kept, Spilled):
        return kept
    return np.asarray(np.memmap(kept.spill.file, kept.dtype, "r", kept.offset, kept.shape))


class Spill:
    """Keeps arrays. With no `room` given, all stay in memory."""

    file: IO[bytes]

    def __init__(self, room: int | None) -> None:
        self._room, self._held, self._written = room, 0, 0

    def keep(self, array: NDArray[Any]) -> Kept:
        """Take an array that will not change."""
        self._held += array.nbytes
        if self._room is None or self._held <= self._room:
            return array
        try:
            if not hasattr(self, "file"):
                self.file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self.file.close)
            self.file.seek(self._written)
            self.file.write(np.ascontiguousarray(array).data)
            self.file.flush()
        except OSError as error:
            raise InputError(
                f"cannot keep the steps in {tempfile.gettempdir()}: {error}"
            ) from error
        self._written += array.nbytes
        return Spilled(self, self._written - array.nbytes, array.shape, array.dtype)
