"""Running parts on a Dask cluster."""

import time
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import tamis
from tamis.core.errors import InputError, TamisError
from tamis.scale.parts import Join, Outcome, Part, in_a_tree, joined

T = TypeVar("T")
_PARTS_A_THREAD, _PARTS_UNSTAFFED = 2, 64
_POLL_SECONDS, _LOOK_SECONDS = 0.1, 1.0
_JOINED_HERE = 8


class _Branch(NamedTuple):
    """Some parts' outcome: a future, or two branches to join in this process.

    The last few joins are made here while other parts still run, since each would otherwise add a
    trip through the scheduler after all the work is done.
    """

    source: Any
    parts: int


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
        branches = [_Branch(leaf, 1) for leaf in leaves]
        submitted = list(leaves)

        def on_cluster(first: _Branch, second: _Branch) -> _Branch:
            count = first.parts + second.parts
            if count > len(parts) / _JOINED_HERE:
                return _Branch((first, second), count)
            submitted.append(submit(partial(joined, join), first.source, second.source))
            return _Branch(submitted[-1], count)

        def here(branch: _Branch) -> Outcome[T]:
            if isinstance(branch.source, tuple):
                return joined(join, *map(here, branch.source))
            found: Outcome[T] = self._wait(branch.source, leaves)
            self.rows += found.rows
            return found

        try:
            outcome = here(in_a_tree(on_cluster, branches))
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
            for future in submitted:
                future.release()
        self.rows, self.progress = outcome.rows, 1.0
        return outcome

    def _wait(self, future: Any, leaves: list[Any]) -> Any:
        """Return an outcome, or raise any part's failure. Dask would wait for workers for ever."""
        staffed_at = time.monotonic()
        look_at = staffed_at + min(_LOOK_SECONDS, self._patience)
        while True:
            with suppress(TimeoutError, CancelledError):
                future.exception(_POLL_SECONDS)
            # If the scheduler refuses a part, all that the tasks above it say is "cancelled".
            for leaf in (leaf for leaf in leaves if leaf.status == "error"):
                leaf.result()
            self.progress = sum(leaf.done() for leaf in leaves) / len(leaves)
            if future.done():
                return future.result()
            if (now := time.monotonic()) > look_at:
                look_at = now + _LOOK_SECONDS
                if self._client.nthreads():
                    staffed_at = now
                elif now > staffed_at + self._patience:
                    raise InputError(f"the Dask cluster has had no worker for {self._patience:g} s")


def _run_part(release: str, part: Part[T]) -> Outcome[T]:
    if tamis.__version__ != release:
        raise InputError(f"a Dask worker has tamis {tamis.__version__}, and this is {release}")
    return part.run()
