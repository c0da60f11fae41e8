"""When to write a checkpoint: soon enough to be of use, and seldom enough to spare the flash."""

import time

_UPTIME_PER_CHECKPOINT = 20
_USUAL_SECONDS = (60.0, 6 * 3600.0)
_BYTES_A_SECOND, _URGENT_BYTES_A_SECOND = 20e6 / 86_400, 10e6 / 86_400
_URGENT_BURST = 16
_OVERHEAD_BYTES = 16 << 10  # whole pages, the folder's entry and the file system's journal


class SaveSchedule:
    """A young agent saves often, for whoever is watching. An old one writes about 20 MB a day.

    Waiting loses nothing where the source can be read again. Where it cannot, or the job names a
    time, the size of the checkpoint does not count.
    """

    def __init__(self, seconds: float | None, can_replay: bool) -> None:
        self._seconds = _USUAL_SECONDS[0] if seconds is None and not can_replay else seconds
        self._can_replay, self._began = can_replay, time.monotonic()
        self.saved_at = self._urgent_until = -float("inf")
        self._size = 0

    def saved(self, size: int) -> None:
        """Note a checkpoint of so many bytes."""
        self._size = size + _OVERHEAD_BYTES

    def is_due(self) -> bool:
        """Tell whether a change should be saved now."""
        now, (least, most) = time.monotonic(), _USUAL_SECONDS
        usual = self._seconds or min(max(self._size / _BYTES_A_SECOND, least), most)
        return now - self.saved_at >= min((now - self._began) / _UPTIME_PER_CHECKPOINT, usual)

    def may_hurry(self) -> bool:
        """Tell whether to save at once for an alert. Alerts may add 10 MB a day."""
        now, cost = time.monotonic(), self._size / _URGENT_BYTES_A_SECOND
        if self._can_replay and self._urgent_until > now + _URGENT_BURST * cost:
            return False
        self._urgent_until = max(self._urgent_until, now) + cost
        return True
