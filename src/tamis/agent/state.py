"""The state folder: its lock, the agent's identity, and the checkpoint."""

import uuid
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from tamis.core import snapshot
from tamis.core.errors import InputError, SnapshotError
from tamis.core.files import lock_folder, replacing
from tamis.pipeline.recipe import Recipe
from tamis.pipeline.step import Pipeline
from tamis.wire.messages import Count, Id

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
    queued: Count = 0
    """The rows that the source had taken, and not yet handed over."""
    status: dict[str, Any] = {}
    given_to: list[Id] | None = None
    """Set once the job is given up: the agents that may take it, or none once it has been sent."""


class Checkpoint(msgspec.Struct):
    """The models, stages and accounts, and the place in the source that they have reached."""

    header: Header
    pipelines: list[bytes]
    decoder: bytes = b""
    unmined: bytes = b""
    """The queued rows themselves, for a checkpoint that leaves the folder of its spool."""

    def to_bytes(self) -> bytes:
        """Return one snapshot."""
        parts = {"decoder": self.decoder, "unmined": self.unmined}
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
            return cls(header, pipelines, arrays["decoder"].tobytes(), arrays["unmined"].tobytes())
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


def read_checkpoint(folder: Path) -> Checkpoint | None:
    """Return a folder's last checkpoint. An agent may be running in it."""
    path = folder / _FILE
    try:
        return Checkpoint.from_bytes(path.read_bytes())
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except SnapshotError as error:
        raise SnapshotError(f"{path}: {error}") from error


class StateFolder:
    """A folder that one agent holds until it closes it or dies."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, lock_folder(path, "agent")
        for draft in path.glob(f".{_FILE}.*.tmp"):
            draft.unlink()
        if not (identity := path / "identity").exists():
            with replacing(identity) as file:
                file.write(uuid.uuid4().hex.encode() + b"\n")
        self.identity = identity.read_text().strip()
        """Names this agent. Unlike a lineage, it stays on the device."""

    def write(self, checkpoint: Checkpoint) -> None:
        """Replace the checkpoint durably. A failure leaves the last one whole."""
        with replacing(self.path / _FILE) as file:
            file.write(checkpoint.to_bytes())

    def close(self) -> None:
        """Let another agent have the folder."""
        self._lock.close()
