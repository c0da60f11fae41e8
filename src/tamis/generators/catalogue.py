"""The generators, by name. Each gives batches without end."""

from collections.abc import Callable, Iterable

import pyarrow as pa

from tamis.core.errors import unknown_name
from tamis.generators.device import device
from tamis.generators.drifting import clusters, labelled
from tamis.generators.pump import pump
from tamis.generators.telescopes import telescopes
from tamis.generators.zipf import zipf

Generator = Callable[..., Iterable[pa.RecordBatch]]


def _telescopes(
    arrivals: str = "uniform", per_second: float = 100, seed: int = 0
) -> Iterable[pa.RecordBatch]:
    return telescopes(2**62, arrivals, per_second, seed)


_GENERATORS: dict[str, Generator] = {
    "clusters": clusters,
    "labelled": labelled,
    "zipf": zipf,
    "pump": pump,
    "device": device,
    "telescopes": _telescopes,
}


def generator_named(name: str) -> Generator:
    """Return a generator."""
    if name not in _GENERATORS:
        raise unknown_name("generator", name, _GENERATORS)
    return _GENERATORS[name]
