"""Noticing that a device has been silent for much longer than its habit."""

from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec

from tamis.core.task import Event
from tamis.wire.messages import Amount, Count

_HABITS = 5  # how many of its longest usual gaps make a silence
_LEAST_SECONDS = 5.0
_LEAST_GAPS = 8
_HALF_LIFE_HABITS = 50
_MOST_DEVICES = 10_000
_Moment = Annotated[float, msgspec.Meta(ge=-1e10, le=1e10)]


class _Device(msgspec.Struct, array_like=True):
    heard: _Moment
    """By the watcher's clock."""
    heard_at: _Moment
    """In seconds since 1970."""
    habit: Amount = 0
    gaps: Count = 0
    alert: Count = 0

    @property
    def limit(self) -> float:
        is_known = self.gaps >= _LEAST_GAPS
        return max(_HABITS * self.habit, _LEAST_SECONDS) if is_known else float("inf")


class Watched(msgspec.Struct):
    """The devices, the one that has been silent longest first."""

    devices: dict[str, _Device] = {}
    clock: _Moment = 0
    raised: Count = 0


class Silences:
    """A device's habit is its longest gap of late, so one that sends in bursts is no alarm.

    The caller moves the clock, and stops it while no device could have been heard.

    >>> silences = Silences(Watched())
    >>> for minute in range(10):
    ...     silences.state.clock += 60
    ...     _ = silences.hear("pump-7", silences.state.clock)
    >>> silences.state.clock += 360
    >>> silences.overdue()[0]["message"]
    'pump-7 has been silent for 6 minutes, and is usually heard within 60 seconds'
    """

    def __init__(self, state: Watched) -> None:
        self.state = state

    def hear(self, key: Any, at: float) -> list[Event]:
        """Note a sign of life, at so many seconds since 1970."""
        devices, clock, events = self.state.devices, self.state.clock, []
        device = devices.pop(name := _name(key), None) or _Device(clock, at)
        devices[name] = device
        if len(devices) > _MOST_DEVICES:
            del devices[next(iter(devices))]
        if (gap := clock - device.heard) > device.limit and not device.alert:
            events.append(self._open(key, device))
        if device.alert:
            message = f"{name.replace(chr(0), ',')} is heard again, after {_span(gap)}"
            closing = {"event": "close", "end": _moment(at), "message": message}
            events.append(_event(key, device, gap) | closing)
        if gap > 0:
            faded = device.habit * 0.5 ** (gap / (_HALF_LIFE_HABITS * device.habit or gap))
            # One outage teaches little, while a slower rhythm is learnt after a few.
            device.habit = max(faded, min(gap, device.limit / 2))
            device.gaps += 1
        device.heard, device.heard_at, device.alert = clock, at, 0
        return events

    def overdue(self) -> list[Event]:
        """Open an alert for each device that has now been silent too long."""
        clock = self.state.clock
        return [
            self._open(name.split("\0") if "\0" in name else name, device)
            for name, device in self.state.devices.items()
            if not device.alert and clock - device.heard > device.limit
        ]

    def knows(self, key: Any) -> bool:
        """Tell whether a device is watched."""
        return _name(key) in self.state.devices

    def forget(self, key: Any) -> None:
        """Stop watching a device, until it is heard again."""
        self.state.devices.pop(_name(key), None)

    def _open(self, key: Any, device: _Device) -> Event:
        self.state.raised += 1
        device.alert = self.state.raised
        return _event(key, device, self.state.clock - device.heard)


def _event(key: Any, device: _Device, gap: float) -> Event:
    who = _name(key).replace("\0", ",")
    usual = f"is usually heard within {_span(device.habit)}"
    return {
        "event": "open",
        "alert": device.alert,
        "key": key,
        "reason": "silent",
        "start": _moment(device.heard_at),
        "end": None,
        "columns": [],
        "message": f"{who} has been silent for {_span(gap)}, and {usual}",
    }


def _name(key: Any) -> str:
    return "\0".join(map(str, key)) if isinstance(key, list | tuple) else str(key)


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def _span(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} seconds" if seconds >= 10 else f"{seconds:.2g} seconds"
