"""The training set: sieved windows as predictors, or as their raw rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.tables import unique_name
from tamis.core.errors import InputError, unknown_name
from tamis.core.files import StrPath, replacing
from tamis.sieving.aggregates import Floats
from tamis.sieving.plan import Plan
from tamis.sieving.records import Records
from tamis.sieving.search import Search
from tamis.sql.expressions import Rows, rows_at

_RAW_ROWS_AT_ONCE = 2**19


class TrainingSet:
    """One record a window: each predictor at each hole, and the target `horizon` steps later.

    >>> import tamis
    >>> found = tamis.sieve({"x": np.arange(100.0, 110.0)}, window=4, query="avg(x)", k=2)
    >>> found.training(target="x", k=2).table().slice(0, 1).to_pylist()
    [{'window': 0, 'row': 3, 'avg(x)[-2]': 101.0, 'avg(x)[0]': 103.0, 'target': 104.0}]
    """

    def __init__(self, search: Search, *, keep_gaps: bool = False) -> None:
        plan, self._search = search.plan, search
        assert plan.goal is not None
        self._series, self._keep_gaps = search.series(plan.goal), keep_gaps
        self.k = search.choose()
        """The sieve, which meets δ for every predictor too."""
        self.names = names_of(plan, self.k)
        """The columns of X. In brackets is the step, where a window's newest is 0."""
        self._start, self._stop = (
            search.extent.first,
            int(search.extent.edges[-1]) - plan.steps_ahead,
        )
        if self._stop <= self._start:
            raise InputError(
                f"{search.extent.steps:,} steps are too few for a window of {plan.mesh.window:,} "
                f"and a target {plan.steps_ahead:,} later"
            )

    @property
    def windows(self) -> int:
        """How many records there would be, were there no gaps."""
        mesh = self._search.plan.mesh
        if mesh.anchor != "clock":
            return self._stop - self._start
        first = self._start + -(self._start + mesh.window - 1) % self.k
        return len(range(first, self._stop, self.k))

    def arrays(self) -> tuple[Floats, NDArray[Any]]:
        """Return X and y. With one predictor and no gaps, X is a read-only view of the steps."""
        records = self._series.records(self.k, self._start, self._stop, keep_gaps=self._keep_gaps)
        if not len(records.starts):
            raise self._all_gaps()
        return records.predictors, _targets(self._search.plan, records)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the window's id, its newest step, the columns of X and `target`, in flat memory."""
        empty = True
        stream = self._series.stream(self.k, self._start, self._stop, keep_gaps=self._keep_gaps)
        for records in stream:
            empty = False
            yield batch_of(self._search.plan, self.k, records, self._start)
        if empty:
            raise self._all_gaps()

    def newest(self) -> Floats:
        """Return the newest window as one row of X, to predict its target from. Gaps are NaN.

        Its last step is the stream's last, which holds only the rows that have come so far.
        """
        mesh, last = self._search.plan.mesh, self._search.extent.last
        last -= last % self.k if mesh.anchor == "clock" else 0
        return self._series.windows(self.k, last - mesh.window + 1, 1)

    def table(self) -> pa.Table:
        """Return all of `batches` at once."""
        return pa.Table.from_batches(list(self.batches()))

    def write(self, path: StrPath) -> None:
        """Stream `batches` to a Parquet file, or to an Arrow file if its name ends in .arrow."""
        from pyarrow import parquet

        batches = self.batches()
        first = next(batches)
        is_arrow = Path(path).suffix in (".arrow", ".feather")
        open_writer = pa.ipc.new_file if is_arrow else parquet.ParquetWriter
        with replacing(path) as stream, open_writer(stream, first.schema) as writer:
            writer.write_batch(first)
            for batch in batches:
                writer.write_batch(batch)

    def _all_gaps(self) -> InputError:
        return InputError(
            "every window has a step with no value for a predictor or the target; "
            "use a longer step, a count or a sum, or keep_gaps"
        )


def names_of(plan: Plan, k: int) -> list[str]:
    """Name each predictor at each hole."""
    lags = range(plan.mesh.first_hole(k) + 1 - plan.mesh.window, 1, k)
    return [f"{query.text}[{lag}]" for query in plan.inputs for lag in lags]


def batch_of(plan: Plan, k: int, records: Records, first: int) -> pa.RecordBatch:
    """Return records as a table. The window that starts at step `first` has the id 0."""
    columns = [
        pa.array(records.starts - first),
        plan.clock.starts(records.starts + plan.mesh.window - 1),
        *(pa.array(hole, from_pandas=True) for hole in records.predictors.T),
        pa.array(_targets(plan, records)),
    ]
    names = ["window", "time" if plan.time else "row", *names_of(plan, k), "target"]
    return pa.RecordBatch.from_arrays(columns, names)


def _targets(plan: Plan, records: Records) -> NDArray[Any]:
    is_label = plan.goal is not None and plan.goal.is_condition
    return records.targets.astype(np.int64) if is_label else records.targets


def sieved_rows(search: Search, k: int, stream: str) -> Iterator[Rows]:
    """Yield each row once for every window whose sieve it passes, with that window's id first."""
    if stream not in search.plan.streams:
        raise unknown_name("stream", stream, search.plan.streams)
    if search.replay is None:
        raise InputError("the rows could be read only once; pass a table, a dataset or a function")
    mesh, first = search.plan.mesh, search.extent.first
    windows, position = int(search.extent.edges[-1]) - first, 0
    fixed = mesh.anchor == "clock"
    places = np.arange(mesh.window) if fixed else np.arange(mesh.first_hole(k), mesh.window, k)
    size = max(_RAW_ROWS_AT_ONCE // len(places), 1)
    for batch in search.replay(stream):
        for start in range(0, batch.num_rows, size):
            runs = search.plan.clock.runs(batch.slice(start, size), position + start)
            steps = runs.by_row()[:, None]
            ids = steps - first - places
            rows, holes = np.nonzero(
                (ids >= 0) & (ids < windows) & (steps % k == 0 if fixed else True)
            )
            if len(rows):
                order = np.argsort(ids := ids[rows, holes], kind="stable")
                name = unique_name("window", batch.schema.names)
                yield rows_at(runs.rows, rows[order]).add_column(0, name, pa.array(ids[order]))
        position += batch.num_rows
