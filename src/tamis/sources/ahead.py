"""Reads and parses in other threads while the caller mines."""

import os
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, Queue
from threading import Event, Thread
from typing import TypeVar

_MOST_WORKERS = 4
_POLL_SECONDS = 0.1
_PARTING_POLLS = 10
T = TypeVar("T")


def ahead(jobs: Iterator[Callable[[], T]], stop: Event) -> Generator[T, None, None]:
    """Yield each job's result in order, with a few more under way.

    `jobs` is iterated in a thread of its own, and should end soon after `stop` is set.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = min(cores or 1, _MOST_WORKERS)
    queue: Queue[Future[T] | BaseException | None] = Queue(workers + 1)
    pool = ThreadPoolExecutor(workers, "tamis-parse")

    def feed() -> None:
        try:
            for job in jobs:
                queue.put(pool.submit(job))
            queue.put(None)
        except BaseException as error:
            queue.put(error)

    def arrivals() -> Iterator[Future[T] | BaseException]:
        polls = 0
        # The thread may be stuck in opening a named pipe, so after a stop it gets only so long.
        while polls < _PARTING_POLLS and (feeder.is_alive() or not queue.empty()):
            with suppress(Empty):
                polls += stop.is_set()
                if (item := queue.get(timeout=_POLL_SECONDS)) is None:
                    feeder.join()
                    return
                polls = 0
                yield item

    feeder = Thread(target=feed, name="tamis-read", daemon=True)
    feeder.start()
    try:
        for item in arrivals():
            if isinstance(item, BaseException):
                feeder.join()
                raise item
            yield item.result()
    finally:
        stop.set()
        for item in arrivals():
            if isinstance(item, Future):
                item.cancel()
        pool.shutdown()
