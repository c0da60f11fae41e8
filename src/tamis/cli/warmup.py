"""`tamis warmup` and `tamis completion`: setting up an installation."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import Annotated, Literal

from cyclopts import Parameter

from tamis.cli.output import note, say
from tamis.core.errors import TamisError
from tamis.core.registry import KINDS, task_type

_ROWS = 30_000


def warmup() -> None:
    """Compile every kernel now, so that no later run waits. Run it when building an image."""
    from tamis.jit import cache

    if (folder := cache.folder()) is None:
        raise TamisError(
            "there is no folder to keep compiled code in; run this as the owner of the "
            "installation, or set NUMBA_CACHE_DIR to a folder that can be written"
        )
    names = list(KINDS)
    note(f"tamis: compiling {', '.join(names)}")
    on_all_cores(_compile, names)
    say(f"The compiled code is under {folder}")


def on_all_cores(work: Callable[[str], None], names: Sequence[str]) -> None:
    """Do the work for each name in processes, since one process compiles on one core."""
    workers = min(len(names), os.cpu_count() or 1)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        futures = {pool.submit(work, name): name for name in names}
        for done, future in enumerate(as_completed(futures), 1):
            future.result()
            note(f"tamis: {futures[future]} is ready ({done} of {len(names)})")


def _compile(name: str) -> None:
    from tamis.miners.per_key.task import per_key
    from tamis.pipeline.warmup import warm_up

    for task in task_type(name).examples():
        warm_up(per_key(task), _ROWS, library=True)


def completion(
    shell: Annotated[Literal["bash", "zsh", "fish", "powershell"], Parameter(help="Your shell.")], /
) -> None:
    """Print a shell's completion script."""
    from tamis.cli.app import app

    print(app.generate_completion(shell=shell))
