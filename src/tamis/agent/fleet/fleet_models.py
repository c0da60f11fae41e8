"""What the rest of the fleet has learnt. It is held beside the device's models, not in them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tamis.columns.buffers import truths, whole
from tamis.columns.tables import find_column
from tamis.core.errors import TamisError
from tamis.core.files import replacing
from tamis.core.miner import Miner
from tamis.core.registry import from_bytes
from tamis.core.task import Mined
from tamis.pipeline.step import Pipeline
from tamis.wire.packets import pack, unpack

_FILE = "fleet"
_TESTED_ROWS = 64
_MEMORY_ROWS = 500


class FleetModels:
    """One miner or None for each of a job's. Each download replaces the last, so none adds up."""

    def __init__(self, folder: Path, lineage: str, count: int) -> None:
        self._path, self._lineage = folder / _FILE, lineage
        self.miners: list[Miner | None] = [None] * count
        self._leads = [0.0] * count
        with suppress(OSError, TamisError):  # the server has it still
            header, parts = unpack(self._path.read_bytes(), dict)
            # Made for another lineage, it may hold this one's rows.
            self.take(parts if header.get("without") == lineage else [])
        self._is_saved = True

    def take(self, snapshots: Sequence[bytes]) -> None:
        """Replace the miners."""
        miners = [from_bytes(data) if data else None for data in snapshots[: len(self.miners)]]
        miners += [None] * (len(self.miners) - len(miners))
        self._is_saved = not any([*miners, *self.miners])
        self.miners = [miner if miner and miner.rows else None for miner in miners]

    def fit(self, place: int, room: int) -> None:
        """Shrink a miner into so many bytes, or else drop it."""
        if (miner := self.miners[place]) and miner.memory > room:
            self._is_saved = False
            try:
                miner.resize(max(room, 0))
            except TamisError:
                self.miners[place] = None

    def save(self) -> None:
        """Write the miners to the state folder, if they have changed."""
        if not self._is_saved:
            parts = [miner.to_bytes() if miner else b"" for miner in self.miners]
            with replacing(self._path) as file:
                file.write(pack({"without": self._lineage}, parts))
            self._is_saved = True

    def result(self, place: int, pipeline: Pipeline) -> dict[str, Any]:
        """Return, under `fleet`, the result of a pipeline's miner and the others' together."""
        if (others := self.miners[place]) is None:
            return {}
        try:
            together = pipeline.miner.copy()
            together.resize(together.memory + others.memory)
            together.merge(others)
            found = pipeline.task.result(together)
        except TamisError as error:
            found = {"task": others.kind, "fault": str(error)}
        return {"fleet": found | {"others_rows": others.rows, "others_nbytes": others.nbytes}}

    def add_results(self, summary: dict[str, Any], pipelines: Sequence[Pipeline]) -> None:
        """Add each `result` to its miner in an agent's summary."""
        for place, pipeline in enumerate(pipelines):
            summary["miners"][place] |= self.result(place, pipeline)

    def advise(self, place: int, pipeline: Pipeline, mined: Mined) -> Mined:
        """Give the fleet's predictions, unless the device's own have lately been as good."""
        others: Any = self.miners[place]
        if others is None or mined.predictions is None or mined.rows is None:
            return mined
        rows, own = mined.rows, mined.predictions["prediction"]
        with suppress(TamisError, pa.ArrowException):
            predict = pipeline.task.predictor(others)[1]
            # The choice is made before these rows' labels are looked at.
            leads = self._leads[place] > 0 or own.null_count == len(own)
            target = getattr(others.settings, "each", others.settings).target
            labels = whole(rows[find_column(rows.schema.names, target)])
            tested = np.flatnonzero(truths(labels.is_valid()))[-_TESTED_ROWS:].tolist()
            if tested:
                truth, mine = (_texts(column, tested) for column in (labels, own))
                theirs = _texts(predict(rows.take(tested))["prediction"], range(len(tested)))
                lead = int((theirs == truth).sum()) - int((mine == truth).sum())
                self._leads[place] += lead - self._leads[place] * len(tested) / _MEMORY_ROWS
            if leads:
                return mined._replace(predictions=predict(rows).select(["prediction"]))
        return mined


def _texts(column: pa.Array, places: Sequence[int]) -> Any:
    return np.array([str(column[place].as_py()).strip() for place in places])
