"""Mine data streams inside a budget of memory, CPU or error."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tamis.core.errors import BudgetError, InputError, SnapshotError, TamisError

if TYPE_CHECKING:
    from tamis.core.registry import from_bytes, load
    from tamis.miners.classify.model import Classifier
    from tamis.miners.cluster.model import Clusterer
    from tamis.miners.frequent.model import FrequentItems
    from tamis.miners.per_key.model import PerKey
    from tamis.sieving.api import sieve
    from tamis.sieving.windows import sieve_windows

__all__ = [
    "BudgetError",
    "Classifier",
    "Clusterer",
    "FrequentItems",
    "InputError",
    "PerKey",
    "SnapshotError",
    "TamisError",
    "from_bytes",
    "load",
    "sieve",
    "sieve_windows",
]

# Imported on first use, so that `tamis --help` does not wait for Numba.
_HOMES = {
    "Classifier": "tamis.miners.classify.model",
    "Clusterer": "tamis.miners.cluster.model",
    "FrequentItems": "tamis.miners.frequent.model",
    "PerKey": "tamis.miners.per_key.model",
    "from_bytes": "tamis.core.registry",
    "load": "tamis.core.registry",
    "sieve": "tamis.sieving.api",
    "sieve_windows": "tamis.sieving.windows",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("tamis")
    if name not in _HOMES:
        raise AttributeError(f"module 'tamis' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
