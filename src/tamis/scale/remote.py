"""Running parts on a Dask cluster."""

import time
from collections.abc import Sequence
from concurrent.futures import CancelledError
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import tamis
from tamis.core.errors import InputError, TamisError
from tamis.scale.parts import Join, Outcome, Part, in_a_tree, joined

T = TypeVar("T")
_PARTS_A_THREAD, _PARTS_UNSTAFFED = 2, 64
_POLL_SECONDS, _LOOK_SECONDS = 0.005, 1.0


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
