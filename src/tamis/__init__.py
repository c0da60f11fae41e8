"""Mine data streams inside a budget of memory, CPU or error."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tamis.core.errors import BudgetError as BudgetError
from tamis.core.errors import InputError as InputError
from tamis.core.errors import SnapshotError as SnapshotError
from tamis.core.errors import TamisError as TamisError
from tamis.core.registry import KINDS
from tamis.core.registry import from_bytes as from_bytes
from tamis.core.registry import load as load

if TYPE_CHECKING:  # for users' type checkers and editors
    from tamis.miners.classify.model import Classifier as Classifier
    from tamis.miners.cluster.model import Clusterer as Clusterer
    from tamis.miners.detect.model import Detector as Detector
    from tamis.miners.forecast.model import Forecaster as Forecaster
    from tamis.miners.frequent.model import FrequentItems as FrequentItems
    from tamis.miners.per_key.model import PerKey as PerKey
    from tamis.miners.regress.model import Regressor as Regressor
    from tamis.sieving.api import sieve as sieve
    from tamis.sieving.model import LiveSieve as LiveSieve
    from tamis.sieving.windows import sieve_windows as sieve_windows

# Imported on first use, so that `tamis --help` does not wait for Numba.
_HOMES = {kind.model: f"{kind.folder}.model" for kind in KINDS.values()} | {
    "PerKey": "tamis.miners.per_key.model",
    "sieve": "tamis.sieving.api",
    "sieve_windows": "tamis.sieving.windows",
}

if not TYPE_CHECKING:
    __all__ = ["BudgetError", "InputError", "SnapshotError", "TamisError", "from_bytes", "load"]
    __all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("tamis")
    if name not in _HOMES:
        raise AttributeError(f"module 'tamis' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(globals()["__all__"])
