"""Runs an iterator in a thread of its own, a step ahead of its consumer."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from queue import Empty, Queue
from threading import Event, Thread
from typing import TypeVar

_POLL_SECONDS = 0.1
_PARTING_POLLS = 30
T = TypeVar("T")


def prefetched(items: Iterator[T], stop: Event) -> Generator[T, None, None]:
    """Yield what `items` does, or raise what it raises.

    `items` should end soon after `stop` is set. Leaving early sets it.
    """
    queue: Queue[tuple[T] | BaseException | None] = Queue(1)

    def produce() -> None:
        try:
            for item in items:
                queue.put((item,))
            queue.put(None)
        except BaseException as error:
            queue.put(error)

    def arrivals() -> Iterator[tuple[T] | BaseException]:
        polls = 0
        # The thread may be stuck in opening a named pipe, so after a stop it gets only so long.
        while polls < _PARTING_POLLS and (thread.is_alive() or not queue.empty()):
            with suppress(Empty):
                polls += stop.is_set()
                if not isinstance(entry := queue.get(timeout=_POLL_SECONDS), tuple):
                    thread.join()
                if entry is not None:
                    polls = 0
                    yield entry

    thread = Thread(target=produce, name="tamis-read", daemon=True)
    thread.start()
    try:
        for entry in arrivals():
            if isinstance(entry, BaseException):
                raise entry
            yield entry[0]
    except BaseException:
        stop.set()
        for _ in arrivals():
            pass
        raise
