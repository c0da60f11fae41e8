"""Frequent pairs and association rules, from the counters of baskets."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.buffers import text_array
from tamis.core.errors import InputError
from tamis.miners.frequent.baskets import alone, in_groups
from tamis.miners.frequent.counters import Counted
from tamis.miners.frequent.encoding import Indices, keys_of, split
from tamis.miners.frequent.estimates import FIGURES, Estimates, ranking
from tamis.miners.frequent.items import write_items
from tamis.miners.frequent.table import Reals

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


class Pairs:
    """The pairs that have counters, commonest first."""

    def __init__(self, estimates: Estimates) -> None:
        self._estimates, self._settings = estimates, estimates.sketch.settings
        if not self._settings.baskets:
            raise InputError("pairs and rules need a model that counts baskets")
        held = estimates.held()
        held = Counted(held.keys, estimates.finished(held.figures))
        held = held.take(ranking(held))
        keys, groups = held.keys.to_pylist(), np.zeros(len(held.keys), np.int64)
        if self._settings.per:
            grouped = [split(key) for key in keys]
            keys = [key for _, key in grouped]
            groups[:] = [int.from_bytes(group[:1]) % self._settings.groups for group, _ in grouped]
        halves = [split(key) for key in keys]
        kept = [index for index, (_, right) in enumerate(halves) if right]
        self._firsts = [halves[index][0] for index in kept]
        self._seconds = [halves[index][1] for index in kept]
        self._groups, self._figures = groups[kept], held.figures[:, kept]
        baskets = estimates.shares[0] @ estimates.sketch.timeline.totals * estimates.scale
        self._baskets = np.maximum(baskets[self._groups], self._figures[0])

    def table(self, count: int | None) -> pa.Table:
        chosen = _best_of_each_group(self._groups, np.arange(len(self._groups)), count)
        support = _ratio(self._figures[0], self._baskets)[chosen]
        items = {"first": self._firsts, "second": self._seconds}
        return self._table(chosen, chosen, items, {"support": support})

    def rules(self, count: int | None, min_support: float, min_confidence: float) -> pa.Table:
        """Return each pair read both ways, as "who has the antecedent has the consequent"."""
        pairs = np.tile(np.arange(len(self._groups)), 2)
        together, baskets = self._figures[0, pairs], self._baskets[pairs]
        firsts, seconds = self._alone(self._firsts), self._alone(self._seconds)
        support, confidence = _ratio(together, baskets), _ratio(together, np.r_[firsts, seconds])
        lift = _ratio(confidence * baskets, np.r_[seconds, firsts])
        ranked = np.lexsort((pairs, -confidence, -support))
        ranked = ranked[((support >= min_support) & (confidence >= min_confidence))[ranked]]
        chosen = _best_of_each_group(self._groups[pairs], ranked, count)
        items = {
            "antecedent": self._firsts + self._seconds,
            "consequent": self._seconds + self._firsts,
        }
        measures = {"support": support, "confidence": confidence, "lift": lift}
        return self._table(
            pairs[chosen], chosen, items, {k: v[chosen] for k, v in measures.items()}
        )

    def _alone(self, items: list[bytes]) -> Reals:
        """Return how many baskets hold each item: no fewer than hold its pair."""
        estimates, keys = self._estimates, alone(keys_of(items))
        keys = in_groups(keys, self._groups) if self._settings.per else keys
        counts = estimates.finished(estimates.sketch.counters.measure(keys, estimates.shares))[0]
        bounded: Reals = np.clip(counts, self._figures[0], self._baskets)
        return bounded

    def _table(
        self,
        pairs: Indices,
        chosen: Indices,
        items: dict[str, list[bytes]],
        measures: dict[str, Reals],
    ) -> pa.Table:
        columns, groups, form = {}, self._groups[pairs], self._estimates.sketch.form
        if self._settings.per == "hour":
            columns["hour"] = pa.array(groups)
        elif self._settings.per:
            columns["weekday"] = text_array(WEEKDAYS[group] for group in groups)
        for name, keys in items.items():
            picked = keys_of([keys[index] for index in chosen])
            columns[name] = write_items(form, picked.binary(), near=False)
        columns |= zip(FIGURES, self._estimates.columns(self._figures[:, pairs]), strict=True)
        columns |= {name: pa.array(values) for name, values in measures.items()}
        return pa.Table.from_arrays(list(columns.values()), list(columns))


def _ratio(parts: Reals, wholes: Reals) -> Reals:
    ratios: Reals = np.divide(parts, wholes, out=np.zeros(len(parts)), where=wholes > 0)
    return ratios


def _best_of_each_group(groups: NDArray[Any], ranked: Indices, count: int | None) -> Indices:
    best = [ranked[groups[ranked] == group][:count] for group in range(groups.max(initial=0) + 1)]
    return np.concatenate(best)
