"""Loading a miner's kernels before its first row, and letting go of what loaded them."""

import ctypes
import mmap
import sys
from contextlib import suppress
from dataclasses import replace

import numpy as np
import psutil
import pyarrow as pa

from tamis.columns.buffers import array_of, text_array
from tamis.core.errors import TamisError
from tamis.core.task import DEFAULT_MEMORY, Task

_ROWS = 600


def warm(task: Task, predictions: bool) -> None:
    """Mine made-up rows in a model that is then thrown away."""
    random = np.random.default_rng(0)
    with suppress(TamisError):  # such rows do not suit every task; its kernels then load later
        task = replace(task, memory=DEFAULT_MEMORY)
        needs = task.needs(miner := task.start())
        names = ["a", "b"] if needs.columns is None else []
        columns = {name: array_of(random.normal(9, 1, _ROWS)) for name in (*names, *needs.named)}
        for name in needs.verbatim:
            columns[name] = text_array(["yes", "no"]).take(array_of(random.integers(2, size=_ROWS)))
        for name in needs.times:
            columns[name] = array_of(np.arange(_ROWS) * 10**9, kind=pa.timestamp("ns", "UTC"))
        batch = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
        mined = task.mine(miner, batch)
        miner.compact()
        task.result(miner)
        if predictions and mined.predictions is None:
            task.predictor(miner)[1](batch)
        miner.resize(miner.memory // 2)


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
