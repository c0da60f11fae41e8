"""Where parts are run: on this machine's cores, or on a Dask cluster."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial
from threading import Event
from typing import Any, TypeVar

from tamis.core.errors import InputError
from tamis.core.extras import need
from tamis.core.units import parse_count
from tamis.scale.parts import Join, Outcome, Part, in_a_tree, joined
from tamis.scale.remote import Cluster
from tamis.sources.reader import Reader

T = TypeVar("T")
MOST_JOBS = 1024
_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60


class Cores:
    """Threads of this process. Kernels and readers run without the GIL."""

    def __init__(self, jobs: int) -> None:
        self.parts = parse_count(jobs, "jobs")
        if self.parts > MOST_JOBS:
            raise InputError(f"jobs is at most {MOST_JOBS:,}, not {jobs:,}")
        self._readers: list[Reader] = []

    @property
    def rows(self) -> int:
        """The rows read so far."""
        return sum(reader.rows for reader in self._readers)

    @property
    def progress(self) -> float:
        """The share of the work that is done."""
        return sum(reader.progress or 0 for reader in self._readers) / max(len(self._readers), 1)

    def locate(self, path: str) -> str:
        """Return the name by which workers find a file."""
        return path

    def run(self, parts: Sequence[Part[T]], join: Join[T]) -> Outcome[T]:
        """Run the parts and join their outcomes. The first failure stops them all."""
        self._readers, over = [], Event()

        def watch(reader: Reader) -> None:
            self._readers.append(reader)
            if over.is_set():
                reader.interrupt()

        with ThreadPoolExecutor(self.parts, "tamis-mine") as pool:
            try:
                futures = [pool.submit(part.run, watch) for part in parts]
                for future in as_completed(futures):
                    future.result()
            finally:
                over.set()
                for reader in self._readers:
                    reader.interrupt()
        return in_a_tree(partial(joined, join), [future.result() for future in futures])


Workers = Cores | Cluster


@contextmanager
def workers_for(jobs: int | None, scheduler: Any) -> Iterator[Workers]:
    """Give `jobs` cores, or the cluster of a scheduler's address, a Dask client or a cluster."""
    if scheduler is None:
        yield Cores(1 if jobs is None else jobs)
        return
    if jobs is not None:
        raise InputError("give --jobs for this machine's cores or --scheduler for Dask, not both")
    distributed = need("distributed", "dask")
    if isinstance(scheduler, distributed.Client):
        yield Cluster(scheduler, math.inf)  # its owner may be waiting in a batch queue
        return
    # Given no address, Dask would start a cluster of its own.
    if not scheduler:
        raise InputError("the scheduler's address is empty; write one such as tcp://host:8786")
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from error
    with client:
        yield Cluster(client, _WORKER_SECONDS)
