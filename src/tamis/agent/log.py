"""The agent's log."""

import logging
import time

log = logging.getLogger("tamis.agent")
_QUIET_SECONDS = 60
_BURST = 5


class Complaints:
    """Warns of a fault that may repeat for ever, at most a few times a minute."""

    def __init__(self) -> None:
        self._since, self._said, self._unsaid = -float("inf"), 0, 0

    def warn(self, message: str, times: int = 1) -> None:
        """Log a warning, or only count it."""
        if time.monotonic() - self._since > _QUIET_SECONDS:
            self._since, self._said = time.monotonic(), 0
        if self._said == _BURST:
            self._unsaid += times
            return
        others = self._unsaid + times - 1
        log.warning("%s%s", message, f" (and {others:,} more)" if others else "")
        self._said, self._unsaid = self._said + 1, 0
