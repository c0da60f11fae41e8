"""When to commit the spool, and so acknowledge: seldom for the flash, yet never stall a broker."""

import math

_SLOWEST_SECONDS = 20.0
_MANY = 20  # the smallest in-flight window that a common broker has by default
_BUSY_SECONDS, _STALLED_SECONDS = 0.05, 0.005
_PROMPT_SECONDS, _PROBE_EVERY_SECONDS = 0.1, 2.0


class CommitSchedule:
    """A broker sends only so many messages unacknowledged, and never says how many.

    The most that have ever waited is a lower bound on that window, and below it a commit can wait.
    At the bound the broker may be stalled. If a message comes promptly after the acknowledgement,
    it was, and the next commit is at once; otherwise the pause between commits doubles. A fast
    stream would pass for a stalled broker, so now and then a commit waits to see if more comes.
    """

    def __init__(self) -> None:
        self.due = math.inf
        """When to commit, unless another message comes first."""
        self._window, self._pause, self._oldest = 0, _PROMPT_SECONDS, math.inf
        self._committed_at = self._probe_at = -math.inf
        self._is_probing = False

    @property
    def expects_more(self) -> bool:
        """Whether the broker is about to send what it held back for the last commit."""
        return self.due == math.inf and not self._pause

    def received(self, now: float, waiting: int) -> None:
        """Note messages, with which `waiting` are unacknowledged."""
        if self.due == math.inf:
            self._oldest, was_prompt = now, now - self._committed_at < _PROMPT_SECONDS
            longer = min(max(2 * self._pause, _PROMPT_SECONDS), _SLOWEST_SECONDS)
            self._pause = 0.0 if was_prompt else longer
        self._is_probing = now >= self._probe_at
        if waiting >= _MANY:
            self.due = min(self._oldest + _BUSY_SECONDS, now + _STALLED_SECONDS)
        elif waiting < max(self._window, 1):
            self.due = self._oldest + _SLOWEST_SECONDS
        else:
            self.due = max(
                self._committed_at + self._pause, now + _PROMPT_SECONDS * self._is_probing
            )
        self._window = max(self._window, waiting)

    def committed(self, now: float) -> None:
        """Note that all that was received is on disk and acknowledged."""
        if self.due < math.inf:
            self._probe_at = now + _PROBE_EVERY_SECONDS if self._is_probing else self._probe_at
            self.due, self._committed_at = math.inf, now
