"""How far a device's clusters are from those that the server found with a large budget."""

from typing import Any

import numpy as np
import pyarrow as pa

from tamis.columns.numbers import to_numbers
from tamis.core.errors import InputError
from tamis.core.needs import FEATURE_ROLES, NUMBER_ROLES
from tamis.core.task import Comparison, Distance
from tamis.core.view import Result
from tamis.miners.cluster.model import Clusterer


def distance(comparison: Comparison[Clusterer], k: int | None) -> Distance:
    """Both give as many clusters, and are scored on the sample in the server's scale."""
    device, miner, _, batches = comparison
    theirs = device.clustering(k)
    ours = miner.clustering(len(theirs) or None)
    if not batches:
        raise InputError("no row came")
    scales = miner.result(k)["scales"]
    spreads = {
        name: scale["std"] or 1 if miner.settings.scale else 1 for name, scale in scales.items()
    }
    device_error, server_error = (
        sum(_squared_error(clustering, batch, miner.roles, spreads) for batch in batches)
        / sum(map(len, batches))
        for clustering in (theirs, ours)
    )
    excess = device_error / server_error - 1 if server_error else float(device_error > 0)
    return Distance("mean squared error", device_error, server_error, excess)


def _squared_error(clustering: Any, rows: pa.RecordBatch, roles: Result, spreads: Result) -> float:
    """Sum the rows' squared distances from their clusters. Another category is 1 away."""
    ids, _, *means = clustering.columns().values()
    features = [name for name, role in roles.items() if role in FEATURE_ROLES]
    places, total = np.searchsorted(ids, clustering.predict(rows)), 0.0
    for name, centres in zip(features, means, strict=True):
        if name not in rows.schema.names:
            continue
        if roles[name] in NUMBER_ROLES:
            cells = np.array([to_numbers(rows[name]), np.array(centres, np.float64)[places]])
            for feature, (own, centre) in _as_features(name, roles[name], cells).items():
                gaps = (own - centre) / spreads[feature]
                total += float(np.square(gaps[np.isfinite(gaps)]).sum())
        else:
            pairs = zip(rows[name].to_pylist(), places.tolist(), strict=True)
            total += sum(cell is not None and str(cell) != str(centres[at]) for cell, at in pairs)
    return total


def _as_features(name: str, role: str, cells: Any) -> dict[str, Any]:
    if role == "angle":
        radians = np.radians(cells)
        return {f"{name} (cos)": np.cos(radians), f"{name} (sin)": np.sin(radians)}
    if role == "log":
        return {f"{name} (log)": np.log(np.where(cells > 0, cells, np.nan))}
    return {name: cells}
