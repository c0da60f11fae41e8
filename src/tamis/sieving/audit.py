"""A look at every row of two windows, which measures each sieve on a live stream."""

from typing import Any

import numpy as np
import pyarrow as pa

from tamis.sieving import curves
from tamis.sieving.aggregates import Floats, Ints
from tamis.sieving.blocks import StepBlock
from tamis.sieving.groups import Key, Keys
from tamis.sieving.hypotheses import Hypothesis
from tamis.sieving.windows import Mesh
from tamis.sql.expressions import Rows, rows_at

MOST_GROUPS = 256
"""An audit follows the first groups that it meets, so that its memory is fixed."""

HISTORY = 6


class Audit:
    """One hypothesis's audit in progress, and the errors that the last few found."""

    def __init__(self, bound: Hypothesis, window: int) -> None:
        self.bound, self._window = bound, window
        self._length = curves.steps_needed(Mesh(window, "clock"), window + 1)
        self.history = np.empty((window, 0))
        """[k, audit], oldest first."""
        self._checked = pa.schema([])
        self.restart()

    def restart(self, *, forget: bool = False) -> None:
        """Drop the rows of the audit in progress; with `forget`, the history too."""
        self.history = self.history[:, :0] if forget else self.history
        self._keys = Keys(self.bound.query.groups, MOST_GROUPS)
        self._block = StepBlock(self.bound.query, 1, self._length)

    def check(self, rows: Rows) -> None:
        """Refuse rows that the query cannot read, before anything has changed."""
        if not rows.schema.equals(self._checked):
            self._values(first := rows.slice(0, 1))
            if self._keys.columns:
                Keys(self._keys.columns, 1).of_rows(first)
            self._checked = rows.schema

    def add(self, rows: Rows, places: Ints) -> None:
        """Take rows, given each one's step in the audit. Those before its start are too late."""
        if places.min() < 0:
            rows, places = rows_at(rows, np.flatnonzero(places >= 0)), places[places >= 0]
        cells, values = places, self._values(rows)
        if self._keys.columns:
            groups = self._keys.of_rows(rows)
            self._make_room()
            followed = np.flatnonzero(groups >= 0)
            cells = (groups * self._length + places)[followed]
            values = [column[followed] if len(column) else column for column in values]
        # Row by row, so that the sums do not depend on where batches end.
        self._block.add_rows(values, cells)

    def finish(self, start: int) -> Floats | None:
        """Close the audit that began at step `start`; return each k's error, if any was found."""
        edges, errors = np.array([start, start + self._window + 1]), []
        # The clock sieve shows one phase of a cycle, and the moving sieve all that it may come to.
        for anchor in ("clock", "end"):
            mesh = Mesh(self._window, anchor, weighted=anchor == "clock")
            windows = curves.Windows(self._block, mesh, start, self._window + 1)
            curve = curves.measure(iter([windows]), self.bound.query, edges, self.bound.distance)
            errors.append(curve.mean())
        found: Floats | None = None if self._block.is_empty else np.max(errors, axis=0)
        self.restart()
        if found is None or np.isnan(found).any():
            return None
        self.history = np.column_stack([self.history, found])[:, -HISTORY:]
        return found

    def expected_errors(self) -> Floats:
        """Return each k's mean over the audits, or over the last two where that is worse."""
        if not (count := self.history.shape[1]):
            return np.full(self._window, np.inf)
        errors: Floats = np.maximum(self.history.mean(axis=1), self.history[:, -2:].mean(axis=1))
        # Among many sieves, some pass a few audits by luck.
        return errors * (1 + 1 / count)

    def state(self) -> tuple[list[Key], dict[str, Floats]]:
        """Return the keys and arrays that `restore` takes."""
        return list(self._keys.known), {"history": self.history, "steps": self._block.planes}

    def restore(self, keys: list[Key], history: Any, steps: Any) -> None:
        """Go on from a saved state; raise ValueError if its parts do not fit."""
        self._keys.of_keys(keys)
        self._make_room()
        if steps.shape != self._block.planes.shape or history.shape[:-1] != (self._window,):
            raise ValueError("an audit has the wrong shape")
        self.history, self._block.planes[:] = history.astype(np.float64), steps

    def _values(self, rows: Rows) -> list[Floats]:
        return [aggregate.values(rows) for aggregate in self.bound.query.aggregates]

    def _make_room(self) -> None:
        if len(self._keys.known) > self._block.groups:
            held = self._block.planes
            self._block = StepBlock(self.bound.query, len(self._keys.known), self._length)
            self._block.planes[:, : held.shape[1]] = held
