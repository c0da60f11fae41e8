"""How far a device's model is from one that mined the same rows with a large budget."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tamis.columns.buffers import array_of
from tamis.columns.numbers import to_numbers
from tamis.core.errors import TamisError
from tamis.pipeline.step import Pipeline

_SAMPLE_BYTES = 4 << 20
_MOST_BATCHES = 1024
_Found = dict[str, Any]


class Yardstick:
    """Watches the server's pipeline from the moment at which both were alike."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.sample = pipeline, list[pa.RecordBatch]()
        self.start = pipeline.result_or_fault()
        self._share, self._random = 1.0, np.random.default_rng(0)

    def see(self, rows: pa.RecordBatch) -> None:
        """Keep an even sample of the rows."""
        self.sample.append(self._thinned(rows, self._share))
        while (
            sum(batch.nbytes for batch in self.sample) > _SAMPLE_BYTES
            or len(self.sample) > _MOST_BATCHES
        ):
            self._share /= 2
            self.sample = [half for batch in self.sample if len(half := self._thinned(batch, 0.5))]

    def measure(self, device: Pipeline) -> _Found:
        """Return `measure`, its value for `device` and `server`, and their `distance`."""
        server = self.pipeline.miner
        about = {"task": server.kind, "device_memory": device.miner.memory}
        about["server_memory"] = server.memory
        try:
            if self.pipeline.task.by:
                raise TamisError("models by key are not compared")
            return about | _MEASURES[server.kind](self, device)
        except TamisError as error:
            return about | {"fault": str(error)}

    def _thinned(self, rows: pa.RecordBatch, share: float) -> pa.RecordBatch:
        return rows.take(array_of(np.flatnonzero(self._random.random(len(rows)) < share)))


def _clusters(yardstick: Yardstick, device: Pipeline) -> _Found:
    """Both give as many clusters, and are scored on the sample in the server's scale."""
    miner: Any = device.miner
    theirs = miner.clustering(getattr(device.task, "k", None))
    miner = yardstick.pipeline.miner
    ours = miner.clustering(len(theirs) or None)
    batches = [batch for batch in yardstick.sample if len(batch)]
    if not batches:
        raise TamisError("no row came")
    scales = yardstick.pipeline.result()["scales"]
    spreads = {
        name: scale["std"] or 1 if miner.settings.scale else 1 for name, scale in scales.items()
    }
    device_error, server_error = (
        sum(_squared_error(clustering, batch, miner.roles, spreads) for batch in batches)
        / sum(map(len, batches))
        for clustering in (theirs, ours)
    )
    distance = device_error / server_error - 1 if server_error else float(device_error > 0)
    return _verdict("mean squared error", device_error, server_error, distance)


def _squared_error(clustering: Any, rows: pa.RecordBatch, roles: _Found, spreads: _Found) -> float:
    """Sum the rows' squared distances from their clusters. Another category is 1 away."""
    ids, _, *means = clustering.columns().values()
    features = [name for name, role in roles.items() if role in ("number", "category")]
    places, total = np.searchsorted(ids, clustering.predict(rows)), 0.0
    for name, centres in zip(features, means, strict=True):
        if name not in rows.schema.names:
            continue
        if name in spreads:
            gaps = (to_numbers(rows[name]) - np.array(centres, np.float64)[places]) / spreads[name]
            total += float(np.square(gaps[np.isfinite(gaps)]).sum())
        else:
            pairs = zip(rows[name].to_pylist(), places.tolist(), strict=True)
            total += sum(cell is not None and str(cell) != str(centres[at]) for cell, at in pairs)
    return total


def _accuracy(yardstick: Yardstick, device: Pipeline) -> _Found:
    """Each row was predicted before it was learnt; the rows before the comparison do not count."""
    start, scores = yardstick.start, []
    for result in (device.result(), yardstick.pipeline.result()):
        if (rows := result["rows"] - start["rows"]) <= 0:
            raise TamisError("no labelled row came")
        right = result["accuracy"] * result["rows"] - (start.get("accuracy") or 0) * start["rows"]
        scores.append(round(right) / rows)
    return _verdict("accuracy", scores[0], scores[1], scores[1] - scores[0])


def _items(yardstick: Yardstick, device: Pipeline) -> _Found:
    """The distance is the worst error of a count that the device lists, as a share of the total."""
    theirs, ours = device.result(), yardstick.pipeline.result()
    if not ours["items"]:
        raise TamisError("no item came")
    listed = {_item(row): row["count"] for row in theirs["items"]}
    wider: Any = yardstick.pipeline.miner
    counts = {_item(row): row["count"] for row in wider.result(8 * len(ours["items"]))["items"]}
    found = sum(_item(row) in listed for row in ours["items"]) / len(ours["items"])
    errors = [abs(count - counts[item]) for item, count in listed.items() if item in counts]
    distance = max(errors, default=ours["items"][0]["count"]) / (ours["total"] or 1)
    return _verdict("share of the top items found", found, 1.0, distance)


def _item(row: _Found) -> bytes:
    return msgspec.json.encode(row["item"])


def _verdict(measure: str, device: float, server: float, distance: float) -> _Found:
    return {"measure": measure, "device": device, "server": server, "distance": distance}


_MEASURES: dict[str, Callable[[Yardstick, Pipeline], _Found]] = {
    "cluster": _clusters,
    "classify": _accuracy,
    "frequent": _items,
}
