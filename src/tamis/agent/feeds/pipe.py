"""Standard input."""

import os
import select
import stat
import sys
import time

from tamis.agent.feeds.base import Chunk, Feed
from tamis.agent.feeds.lines import LineCutter, size_limit
from tamis.agent.job import Source
from tamis.core.errors import InputError
from tamis.sources.streams import CHUNK_BYTES, widen_pipe


class PipeFeed(Feed):
    """Lines from a pipe. They cannot be read again, so it has no position."""

    name, can_replay = "standard input", False

    def __init__(self, source: Source) -> None:
        self._cutter, self._first = LineCutter(size_limit(source)), True
        self._left_to_drain = 2 * CHUNK_BYTES

    def open(self, lineage: str) -> None:
        if sys.stdin is None:
            raise InputError("standard input is closed")
        self._descriptor = sys.stdin.fileno()
        self.waits = stat.S_ISREG(os.fstat(self._descriptor).st_mode)
        self.live = not self.waits
        widen_pipe(self._descriptor)

    def read(self, size: int, wait: float) -> Chunk | None:
        start = time.monotonic()
        if self.stopped and (self.waits or self._left_to_drain <= 0):
            return None
        if not select.select([self._descriptor], [], [], 0)[0]:
            ready = select.select([self._descriptor], [], [], wait)[0]
            self.waited += time.monotonic() - start
            if not ready:
                return None
        data = os.read(self._descriptor, size)
        self._left_to_drain -= len(data) * self.stopped
        self.ended = not data
        chunk = self._cutter.cut(data) if data else self._cutter.finish()
        first, self._first = self._first, False
        return chunk and chunk._replace(starts_file=first)
