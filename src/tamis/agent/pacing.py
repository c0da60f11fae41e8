"""Where the agent's time goes, and holding it to its share of the CPU."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_SAVED_SECONDS = 0.15
_LONGEST_SLEEP = 0.25
_SIDE_SHARE = 0.03


class Throttle:
    """Sleeps off what the whole process, with all its threads, used beyond its share."""

    def __init__(self) -> None:
        self.forgive()

    def forgive(self) -> None:
        """Forget what is owed."""
        self._owed, self._wall, self._cpu = 0.0, time.monotonic(), time.process_time()

    def rest(self, share: float) -> bool:
        """Sleep for a short while if anything is owed. Return whether it did."""
        wall, cpu = time.monotonic(), time.process_time()
        owed = self._owed + cpu - self._cpu - share * (wall - self._wall)
        self._owed, self._wall, self._cpu = max(owed, -share * _SAVED_SECONDS), wall, cpu
        if share >= 1 or self._owed <= 0:
            self._owed = min(self._owed, 0)
            return False
        time.sleep(min(self._owed / share + 0.001, _LONGEST_SLEEP))
        return True


class Periodic:
    """Work on the side, spaced out so that it takes a small part of the CPU allowed."""

    def __init__(self, seconds: float = 0.0) -> None:
        self._seconds, self._next = seconds, 0.0

    @property
    def due(self) -> bool:
        """Whether to do it now."""
        return time.monotonic() >= self._next

    @contextmanager
    def doing(self, cpu_share: float) -> Iterator[None]:
        """Time the work, and set when it is next due."""
        start, before = time.monotonic(), time.thread_time()
        yield
        pause = (time.thread_time() - before) / (_SIDE_SHARE * cpu_share)
        # The first time may include compiling, which says nothing of the next.
        self._next = start + max(self._seconds, pause if self._next else 0)
