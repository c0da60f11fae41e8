"""Mining many files on several cores, or on a Dask cluster. Each miner's command is a function."""

from collections.abc import Callable
from typing import Any

from tamis.core.registry import KINDS
from tamis.scale.api import cluster, job, sieve

__all__ = ["cluster", "sieve"]
__all__ += [kind for kind in KINDS if kind not in __all__]


def __getattr__(kind: str) -> Callable[..., Any]:
    if kind not in KINDS:
        raise AttributeError(f"module {__name__!r} has no attribute {kind!r}")
    return job(kind)
