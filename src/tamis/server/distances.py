"""How far a device's model is from one that mined the same rows with a large budget."""

from typing import Any

import numpy as np
import pyarrow as pa

from tamis.core.errors import TamisError
from tamis.core.task import Comparison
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
        sample = [batch for batch in self.sample if len(batch)]
        try:
            found = device.task.distance(Comparison(device.miner, server, self.start, sample))
            return about | found._asdict()
        except TamisError as error:
            return about | {"fault": str(error)}

    def _thinned(self, rows: pa.RecordBatch, share: float) -> pa.RecordBatch:
        return rows.take(np.flatnonzero(self._random.random(len(rows)) < share))
