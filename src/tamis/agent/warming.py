"""Loading a miner's kernels before its first row, and letting go of what loaded them."""

import ctypes
import mmap
import sys
from contextlib import suppress
from dataclasses import replace

import psutil

from tamis.core.errors import TamisError
from tamis.core.task import DEFAULT_MEMORY, Task
from tamis.pipeline.warmup import warm_up


def warm(task: Task) -> None:
    """Load a task's kernels."""
    with suppress(TamisError):  # made-up rows do not suit every task; its kernels then load later
        warm_up(replace(task, memory=DEFAULT_MEMORY))


def shed_compiler() -> None:
    """Give back the pages of LLVM's library, some 60 MiB that only loading a kernel touches.

    They are unchanged copies of the file, so Linux reads them again if they are wanted.
    """
    # psutil has no such method on a kernel that was built without smaps, as some boards' are.
    if sys.platform != "linux" or not hasattr(psutil.Process, "memory_maps"):
        return
    for part in psutil.Process().memory_maps(grouped=False):
        if "libllvmlite" in part.path and "w" not in part.perms and not part.anonymous + part.swap:
            start, end = (int(address, 16) for address in part.addr.split("-"))
            span = ctypes.c_void_p(start), ctypes.c_size_t(end - start)
            ctypes.CDLL(None).madvise(*span, mmap.MADV_DONTNEED)
