"""The device's own readings."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa

_SHORTEST_SECONDS = 0.1  # over less, the kernel's counters have not moved


class Battery(NamedTuple):
    """A battery's state."""

    charge: float
    plugged: bool


def device() -> Iterator[pa.RecordBatch]:
    """Return a row for each moment at which one is asked for. Rates cover the time since the last.

    `cpu`, `memory` and `battery` are shares; the battery is missing where there is none. A row
    that comes within a tenth of a second of the last readings repeats them.

    >>> next(device()).schema.names[:4]
    ['time', 'cpu', 'memory', 'battery']
    """
    psutil.cpu_percent()
    then, before = time.monotonic(), _counters()
    readings = dict[str, float]()
    time.sleep(_SHORTEST_SECONDS)
    while True:
        if (now := time.monotonic()) - then >= _SHORTEST_SECONDS or not readings:
            totals, battery = _counters(), read_battery()
            readings = {
                "cpu": psutil.cpu_percent() / 100,
                "memory": psutil.virtual_memory().percent / 100,
                "battery": battery.charge if battery else np.nan,
                "load": psutil.getloadavg()[0],
            } | {name: max(totals[name] - before[name], 0) / (now - then) for name in totals}
            then, before = now, totals
        values = np.array(list(readings.values())).round(4)[:, None]
        stamp = pa.array(np.array([time.time_ns() // 1000]), pa.timestamp("us", "UTC"))
        columns = [stamp, *(pa.array(value, from_pandas=True) for value in values)]
        yield pa.RecordBatch.from_arrays(columns, ["time", *readings])


def read_battery() -> Battery | None:
    """Return the battery's state, or None where there is none to read."""
    # A container may have no power_supply folder, and psutil trips over a driver's blank file.
    with suppress(OSError, TypeError, ValueError):
        if (found := psutil.sensors_battery()) and not _is_a_peripherals():
            # A worn battery can hold more than its "full". None is "not charging" or "unknown".
            return Battery(min(max(found.percent / 100, 0), 1), found.power_plugged is not False)
    return None


def _is_a_peripherals() -> bool:
    """Tell whether psutil's battery, the first by name, is that of a mouse or the like."""
    supplies = getattr(sys.modules.get("psutil._pslinux"), "POWER_SUPPLY_PATH", None)
    with suppress(OSError, TypeError, ValueError):
        folders = Path(supplies).iterdir()  # type: ignore[arg-type]
        first = min(f for f in folders if f.name.startswith("BAT") or "battery" in f.name.lower())
        return (first / "scope").read_text().strip() == "Device"
    return False


def _counters() -> dict[str, int]:
    network, disk = psutil.net_io_counters(), None
    with suppress(NotImplementedError):  # psutil's word for a kernel that shows no disks
        disk = psutil.disk_io_counters()
    return {
        "network_in": network.bytes_recv if network else 0,
        "network_out": network.bytes_sent if network else 0,
        "disk_read": disk.read_bytes if disk else 0,
        "disk_written": disk.write_bytes if disk else 0,
    }
