"""Opening a snapshot as the miner that wrote it."""

from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import msgspec

from tamis.core import snapshot
from tamis.core.errors import BudgetError, InputError, SnapshotError
from tamis.core.files import StrPath

# Named, not imported, so that opening one miner does not load the others.
_MINERS = {
    "classify": "tamis.miners.classify.model:Classifier",
    "cluster": "tamis.miners.cluster.model:Clusterer",
    "frequent": "tamis.miners.frequent.model:FrequentItems",
    "keyed": "tamis.miners.per_key.model:PerKey",
}
_resolve = cache(resolve_name)


def from_bytes(data: bytes) -> Any:
    """Return the miner that `to_bytes` stored."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InputError(f"a snapshot is bytes, not {type(data).__name__}")
    kind, meta, arrays = snapshot.decode(bytes(data))
    if kind not in _MINERS:
        raise SnapshotError(f"the snapshot holds a {kind!r}, which is no miner of this release")
    miner = _resolve(_MINERS[kind])
    try:
        return miner._restore(meta, arrays)
    except SnapshotError:
        raise
    except MemoryError:
        raise BudgetError("the snapshot's budget is more than this process can have") from None
    except (ValueError, LookupError, TypeError, ArithmeticError, msgspec.DecodeError) as error:
        raise SnapshotError(f"the snapshot is inconsistent: {error}") from error


def load(path: StrPath) -> Any:
    """Return the miner that `save` wrote."""
    try:
        with Path(path).open("rb") as file:
            head = file.read(len(snapshot.MAGIC))
            # A large data file given by mistake is refused without being read.
            return from_bytes(head + file.read() if head == snapshot.MAGIC else head)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except SnapshotError as error:
        raise SnapshotError(f"{path}: {error}") from error
