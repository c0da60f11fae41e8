"""The kinds of miner. Adding one takes its folder and a line here."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from tamis.core.errors import InputError, SnapshotError, unknown_name

if TYPE_CHECKING:
    from tamis.core.files import StrPath
    from tamis.core.task import Task


class Kind(NamedTuple):
    """Where a miner's parts are. They are named, not imported, so that a run loads only its own."""

    folder: str
    """The package that holds `model.py`, `task.py` and `view.py`."""
    model: str
    task: str
    summary: str
    """What `tamis --help` says of its command."""


KINDS = {
    "cluster": Kind(
        "tamis.miners.cluster", "Clusterer", "ClusterTask", "Find the groups in a stream of rows."
    ),
    "classify": Kind(
        "tamis.miners.classify",
        "Classifier",
        "ClassifyTask",
        "Predict a column of a drifting stream.",
    ),
    "regress": Kind(
        "tamis.miners.regress", "Regressor", "RegressTask", "Predict a number from other columns."
    ),
    "detect": Kind(
        "tamis.miners.detect", "Detector", "DetectTask", "Raise alerts when something is wrong."
    ),
    "forecast": Kind(
        "tamis.miners.forecast",
        "Forecaster",
        "ForecastTask",
        "Forecast the next steps of a series.",
    ),
    "frequent": Kind(
        "tamis.miners.frequent",
        "FrequentItems",
        "FrequentTask",
        "Count the commonest items, with true bounds.",
    ),
    "sieve": Kind(
        "tamis.sieving",
        "LiveSieve",
        "SieveTask",
        "Build a training set from fewer steps, within an error bound.",
    ),
}
"""Each kind by the name of its command, which job files, snapshots and results also use."""

_PER_KEY = {"keyed": "tamis.miners.per_key.model:PerKey"}
_resolve = cache(resolve_name)


def task_type(kind: str) -> type[Task]:
    """Return the class of a kind's options."""
    if kind not in KINDS:
        raise unknown_name("task", kind, KINDS)
    found: type[Task] = _resolve(f"{KINDS[kind].folder}.task:{KINDS[kind].task}")
    return found


def from_bytes(data: bytes) -> Any:
    """Return the miner that `to_bytes` stored."""

    from tamis.core import snapshot

    if not isinstance(data, bytes | bytearray | memoryview):
        raise InputError(f"a snapshot is bytes, not {type(data).__name__}")
    kind, meta, arrays = snapshot.decode(bytes(data))
    if kind not in KINDS and kind not in _PER_KEY:
        raise SnapshotError(f"the snapshot holds a {kind!r}, which is no miner of this release")
    miner = _resolve(_PER_KEY.get(kind) or f"{KINDS[kind].folder}.model:{KINDS[kind].model}")
    return snapshot.restored(miner, meta, arrays)


def load(path: StrPath) -> Any:
    """Return the miner that `save` wrote."""
    from tamis.core.snapshot import MAGIC

    try:
        with Path(path).open("rb") as file:
            head = file.read(len(MAGIC))
            # A large data file given by mistake is refused without being read.
            return from_bytes(head + file.read() if head == MAGIC else head)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except SnapshotError as error:
        raise SnapshotError(f"{path}: {error}") from error
