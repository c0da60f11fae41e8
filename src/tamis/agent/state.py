"""The state folder: its lock, the agent's identity, and the checkpoint."""

import re
import uuid
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from tamis.agent.history import History
from tamis.core import snapshot
from tamis.core.errors import InputError, SnapshotError
from tamis.core.files import lock_folder, replacing
from tamis.pipeline.recipe import Recipe
from tamis.pipeline.step import Pipeline
from tamis.wire.messages import ID_PATTERN, Count, Id

_KIND = "checkpoint"
_FILE = "checkpoint"


class Header(msgspec.Struct, kw_only=True):
    """All of a checkpoint that is not a model or rows."""

    job: str
    lineage: Id
    """Names this running job, wherever it moves."""
    epoch: Count = 0
    """How often the job has changed its owner."""
    sequence: Count = 0
    recipe: Recipe
    source: str
    position: Any = None
    taken: Count = 0
    """The rows that the source has handed over."""
    queued: Count = 0
    """The rows that the source had taken, and not yet handed over."""
    status: dict[str, Any] = {}
    records: dict[str, tuple[Count, Count]] = {}
    """How far each miner's journal of records is written."""
    given_to: list[Id] | None = None
    """Set once the job is given up: the agents that may take it, or none once it has been sent."""
    device: str = ""
    arrived: tuple[Count, Count] = (0, 0)
    """The epoch and sequence at which the state came to that device."""

    def arrival_at(self, device: str) -> tuple[int, int]:
        """Return `arrived` for a device, which if it is another one is now."""
        return self.arrived if device == self.device else (self.epoch, self.sequence)


class Checkpoint(msgspec.Struct):
    """The models, stages and accounts, and the place in the source that they have reached."""

    header: Header
    pipelines: list[bytes]
    decoder: bytes = b""
    unmined: bytes = b""
    """The queued rows themselves, for a checkpoint that leaves the folder of its spool."""
    alerts: bytes = b""

    def to_bytes(self) -> bytes:
        """Return one snapshot."""
        parts = {"decoder": self.decoder, "unmined": self.unmined, "alerts": self.alerts}
        parts |= {str(place): data for place, data in enumerate(self.pipelines)}
        arrays = {name: np.frombuffer(data, np.uint8) for name, data in parts.items()}
        return snapshot.encode(snapshot.Snapshot(_KIND, self.header, arrays))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Open what `to_bytes` returned."""
        kind, meta, arrays = snapshot.decode(data)
        try:
            if kind != _KIND:
                raise ValueError(f"it holds a {kind!r}")
            header = msgspec.convert(meta, Header)
            pipelines = [arrays[str(place)].tobytes() for place in range(len(header.recipe.mine))]
            alerts = arrays["alerts"].tobytes() if "alerts" in arrays else b""  # not in 0.1.0
            decoder, unmined = arrays["decoder"].tobytes(), arrays["unmined"].tobytes()
            return cls(header, pipelines, decoder, unmined, alerts)
        except (ValueError, KeyError, msgspec.ValidationError) as error:
            raise SnapshotError(f"this is not an agent's checkpoint: {error}") from error

    def open_pipelines(self) -> list[Pipeline]:
        """Return the pipelines as they were, for reading."""
        pairs = zip(self.header.recipe.tasks, self.pipelines, strict=True)
        return [Pipeline.opened(task, data) for task, data in pairs]


def summary(header: Header, pipelines: list[Pipeline]) -> dict[str, Any]:
    """Return what `tamis inspect STATE --json` prints. `account` is the first miner's."""
    miners = [
        {"name": name} | pipeline.result_or_fault(header.queued)
        for name, pipeline in zip(header.recipe.names, pipelines, strict=True)
    ]
    about: dict[str, Any] = {"job": header.job, "lineage": header.lineage, "source": header.source}
    about |= {} if header.given_to is None else {"moved": True}
    return about | header.status | {"account": miners[0]["account"], "miners": miners}


def read_checkpoint(folder: Path, name: str = _FILE) -> Checkpoint | None:
    """Return a folder's last checkpoint. An agent may be running in it."""
    path = folder / name
    try:
        return Checkpoint.from_bytes(path.read_bytes())
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except SnapshotError as error:
        raise SnapshotError(f"{path}: {error}") from error


def require_checkpoint(folder: Path, name: str = _FILE) -> Checkpoint:
    """Like `read_checkpoint`, for a folder that must have one."""
    if (checkpoint := read_checkpoint(folder, name)) is None:
        raise InputError(f"{folder} holds no checkpoint of an agent")
    return checkpoint


def history_of(folder: Path) -> History:
    """Return a folder's earlier checkpoints."""
    return History(folder / _FILE)


class StateFolder:
    """A folder that one agent holds until it closes it or dies."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, lock_folder(path, "agent")
        self.history = history_of(path)
        try:
            for draft in (*path.glob(f".{_FILE}.*.tmp"), *path.glob("history/.*.tmp")):
                draft.unlink()
            self.identity = _identity(path / "identity")
            """Names this agent. Unlike a lineage, it stays on the device."""
        except BaseException:
            self.close()
            raise

    def write(self, checkpoint: Checkpoint) -> int:
        """Replace the checkpoint durably, and return its size. A failure leaves the last whole."""
        with replacing(self.path / _FILE) as file:
            return file.write(checkpoint.to_bytes())

    def close(self) -> None:
        """Let another agent have the folder."""
        self._lock.close()


def _identity(path: Path) -> str:
    if not path.exists():
        with replacing(path) as file:
            file.write(uuid.uuid4().hex.encode() + b"\n")
    try:
        identity = path.read_text(errors="replace").strip()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if not re.fullmatch(ID_PATTERN, identity):
        raise InputError(
            f"{path} is damaged; delete it and any token beside it, and the agent makes new ones "
            "and keeps its models"
        )
    return identity
