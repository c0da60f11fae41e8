"""Measuring the device, or replaying a record of one."""

import math
import os
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Protocol

import psutil
from msgspec.structs import replace

from tamis.agent.optimizer import Resources
from tamis.core.errors import InputError, unknown_name
from tamis.core.needs import Needs
from tamis.core.units import parse_size
from tamis.generators.device import Battery, read_battery
from tamis.sources.options import ReadOptions

_MODELS_SHARE = 0.75
_SOFT_SPARE = 0.01
_BATTERY_SECONDS = 10
_TRACED = ("seconds", "memory", "cpu", "battery", "plugged")
_MEMORY_FILES = {
    "v2": ("memory.max", "memory.high", "memory.current"),
    "v1": ("memory.limit_in_bytes", "memory.high", "memory.usage_in_bytes"),
}
_CACHE_COUNTS = {
    "v2": ("inactive_file", "active_file", "file_mapped"),
    "v1": ("total_inactive_file", "total_active_file", "total_mapped_file"),
}
_NO_LIMIT = 2**60  # v1 writes the largest whole number of pages


class Probe(Protocol):
    """Whatever tells the device's resources."""

    def measure(self, seconds: float, held: int) -> Resources:
        """Return the resources `seconds` after the start, while the models hold `held` bytes."""


class Cgroups:
    """The limits of this process's control groups, v1 or v2, and of those above them."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._memory = list(_folders(root, "memory"))
        self._cpu = list(_folders(root, "cpu"))

    def free_memory(self) -> float:
        """Return the bytes left under the tightest limit. Cache that can be dropped is free."""
        free = math.inf
        for version, folder in self._memory:
            hard, soft, usage = (_words(folder / name) for name in _MEMORY_FILES[version])
            limit, high = _number(hard, 0), _number(soft, 0)
            if min(limit, high) < _NO_LIMIT:
                stat = _words(folder / "memory.stat")
                idle, active, mapped = (
                    _number(stat, stat.index(name) + 1, 0) if name in stat else 0
                    for name in _CACHE_COUNTS[version]
                )
                # A file that was read twice is "active", and is dropped as readily unless mapped.
                used = _number(usage, 0, 0) - idle - max(active - mapped, 0)
                # Past the soft limit a process is only slowed, which is worth no model.
                free = min(free, limit - used, max(high - used, _SOFT_SPARE * high))
        return free

    def cores(self) -> float:
        """Return the tightest CPU quota, which may be part of a core."""
        cores = math.inf
        for version, folder in self._cpu:
            names = ["cpu.max"] if version == "v2" else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            words = [word for name in names for word in _words(folder / name)]
            cores = min(cores, _number(words, 0) / _number(words, 1, 100_000))
        return cores


class Device:
    """The machine itself, through psutil and within its container's limits."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._cgroups, self._battery_due = Cgroups(root), -math.inf
        self._battery: Battery | None = None

    def measure(self, seconds: float, held: int) -> Resources:
        """Return the resources now. The models may take three quarters of what they could."""
        if seconds >= self._battery_due:  # on some boards this is a slow bus transfer
            self._battery, self._battery_due = read_battery(), seconds + _BATTERY_SECONDS
        free = min(psutil.virtual_memory().available, self._cgroups.free_memory())
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
        return Resources(
            memory=max(_MODELS_SHARE * (held + free), 0),
            cpu=min(cores, self._cgroups.cores()),
            battery=self._battery.charge if self._battery else None,
            plugged=self._battery is None or self._battery.plugged,
        )


class Trace:
    """A table of resources over time. Each cell holds until a later one in its column."""

    def __init__(self, path: Path) -> None:
        from tamis.sources.reader import read

        self._seconds: list[float] = [-math.inf]
        self._resources = [Resources(plugged=False)]
        needs = Needs(verbatim=_TRACED, optional=_TRACED[1:])
        with read(path, needs, ReadOptions(strict=True)) as reader:
            for batch in reader:
                for name in set(batch.schema.names) - set(_TRACED):
                    raise unknown_name(f"column of a trace, as in {path.name},", name, _TRACED)
                for row in batch.to_pylist():
                    self._add({name: str(cell) for name, cell in row.items() if cell is not None})

    def measure(self, seconds: float, held: int) -> Resources:
        """Return what was recorded last before `seconds`."""
        return self._resources[bisect_right(self._seconds, seconds) - 1]

    def _add(self, cells: dict[str, str]) -> None:
        try:
            seconds = float(cells.pop("seconds", "nan"))
            values = {name: _traced_value(name, cell) for name, cell in cells.items()}
            if not seconds >= self._seconds[-1]:
                raise ValueError("its seconds must be given, and never fall")
        except ValueError as error:
            raise InputError(f"row {len(self._seconds)} of the trace: {error}") from error
        self._seconds.append(seconds)
        self._resources.append(replace(self._resources[-1], **values))


def _traced_value(name: str, cell: str) -> float | bool:
    if name == "plugged":
        return cell.strip().lower() in ("true", "1", "yes")
    value = parse_size(cell) if name == "memory" else float(cell)
    if not 0 <= value <= (1 if name == "battery" else math.inf):
        raise ValueError(f"{name} cannot be {cell}" + "; it is from 0 to 1" * (name == "battery"))
    return value


def _folders(root: Path, controller: str) -> Iterator[tuple[str, Path]]:
    """Yield this process's group and its ancestors, wherever they are mounted."""
    mounts = root / "sys/fs/cgroup"
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        # Inside a container the path may be the host's, and then only the mount itself is there.
        group = PurePosixPath(path.lstrip("/"))
        for mount in dict.fromkeys([controllers, controller] if controllers else [""]):
            for ancestor in (group, *group.parents):
                if (folder := mounts / mount / ancestor).is_dir():
                    yield "v1" if controllers else "v2", folder


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _number(words: list[str], place: int, missing: float = math.inf) -> float:
    """Read a count, where "max", -1 and an absent file all mean that there is none."""
    return int(words[place]) if place < len(words) and words[place].isdecimal() else missing
