"""Where parts are run: on this machine's cores, or on a Dask cluster."""

import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from pathlib import Path
from threading import Event
from typing import Any, TypeVar

import tamis
from tamis.errors import InputError, TamisError
from tamis.extras import need
from tamis.scale.parts import Join, Outcome, Part, in_a_tree, joined
from tamis.sources.reader import Reader
from tamis.units import parse_count

T = TypeVar("T")
MOST_JOBS = 1024
_PARTS_A_THREAD, _PARTS_UNSTAFFED = 2, 64
_POLL_SECONDS, _LOOK_SECONDS = 0.005, 1.0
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


class Cluster:
    """The workers of a Dask client. Dask runs again what a lost worker held.

    It gives up once there has been no worker for `patience` seconds.
    """

    def __init__(self, client: Any, patience: float) -> None:
        if client.asynchronous or client.status != "running":
            raise InputError("the Dask client must be running, and not asynchronous")
        self._client, self._patience = client, patience
        threads = sum(client.nthreads().values())
        # An adaptive cluster starts no worker until it has tasks.
        self.parts = _PARTS_A_THREAD * max(threads, 2) if threads else _PARTS_UNSTAFFED
        self.rows, self.progress = 0, 0.0

    def locate(self, path: str) -> str:
        return str(Path(path).absolute())

    def run(self, parts: Sequence[Part[T]], join: Join[T]) -> Outcome[T]:
        from distributed.scheduler import KilledWorker, NoWorkerError

        # Not `pure`: Dask would give an earlier answer for files that have changed since.
        submit = partial(self._client.submit, pure=False)
        self.rows, self.progress, release = 0, 0.0, tamis.__version__
        leaves = [submit(partial(_run_part, release, part)) for part in parts]
        root = in_a_tree(partial(submit, partial(joined, join)), leaves)
        counts = [submit(attrgetter("rows"), leaf) for leaf in leaves]
        try:
            self._follow(root, counts)
            # If the scheduler refuses a part, all that the tasks above it say is "cancelled".
            for leaf in (leaf for leaf in leaves if leaf.status == "error"):
                leaf.result()
            outcome: Outcome[T] = root.result()
        except KilledWorker as error:
            raise TamisError(
                "a part has killed every worker that took it; see their logs"
            ) from error
        except (CancelledError, OSError, NoWorkerError) as error:
            raise TamisError(f"the Dask cluster was lost: {error}") from error
        except RuntimeError as error:  # the scheduler, too, unpickles each task
            raise TamisError(
                f"Dask's scheduler and workers need tamis {release}; they failed with: {error}"
            ) from error
        finally:
            for future in (root, *counts, *leaves):
                future.release()
        self.rows, self.progress = outcome.rows, 1.0
        return outcome

    def _follow(self, root: Any, counts: list[Any]) -> None:
        """Wait for the outcome or the first failure. Dask alone would wait for workers for ever."""
        waiting, staffed_at, look_at = set(counts), time.monotonic(), 0.0
        while not root.done():
            time.sleep(_POLL_SECONDS)
            for count in [each for each in waiting if each.status == "finished"]:
                waiting.remove(count)
                self.rows += count.result()
            self.progress = 1 - len(waiting) / len(counts)
            if (now := time.monotonic()) > look_at and not root.done():
                look_at = now + _LOOK_SECONDS
                if self._client.nthreads():
                    staffed_at = now
                elif now > staffed_at + self._patience:
                    raise InputError(f"the Dask cluster has had no worker for {self._patience:g} s")


def _run_part(release: str, part: Part[T]) -> Outcome[T]:
    if tamis.__version__ != release:
        raise InputError(f"a Dask worker has tamis {tamis.__version__}, and this is {release}")
    return part.run()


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
