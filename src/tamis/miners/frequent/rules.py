"""Frequent pairs and association rules, from the counters of baskets."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.buffers import text_array
from tamis.core.errors import InputError
from tamis.miners.frequent.baskets import alone, in_groups
from tamis.miners.frequent.counters import Counted
from tamis.miners.frequent.encoding import Indices, keys_of, split
from tamis.miners.frequent.estimates import FIGURES, Estimates, best_first
from tamis.miners.frequent.items import write_items
from tamis.miners.frequent.table import Reals

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_WIDEST_CONFIDENCE = 0.3


class Rules(NamedTuple):
    """The rules that their bounds support."""

    table: pa.Table
    unsure: int
    """How many more may meet what was asked, but have bounds too wide to tell."""


class Pairs:
    """The pairs that have counters, commonest first."""

    def __init__(self, estimates: Estimates) -> None:
        self._estimates, self._settings = estimates, estimates.sketch.settings
        if not self._settings.baskets:
            raise InputError("pairs and rules need a model that counts baskets")
        held = estimates.held()
        held = Counted(held.keys, estimates.finished(held.figures))
        held = best_first(held)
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
        self._baskets = estimates.of_groups()[:, self._groups]
        self._baskets[:2] = np.maximum(self._baskets[:2], self._figures[:2])

    def table(self, count: int | None) -> pa.Table:
        chosen = _best_of_each_group(self._groups, np.arange(len(self._groups)), count)
        support = _ratio(self._figures[0], self._baskets[0])[chosen]
        items = {"first": self._firsts, "second": self._seconds}
        return self._table(chosen, chosen, items, {"support": support})

    def rules(self, count: int | None, min_support: float, min_confidence: float) -> Rules:
        """Return each pair read both ways, as "who has the antecedent has the consequent"."""
        pairs = np.tile(np.arange(len(self._groups)), 2)
        together, baskets = self._figures[:, pairs], self._baskets[:, pairs]
        firsts, seconds = self._alone(self._firsts), self._alone(self._seconds)
        antecedents, consequents = np.hstack([firsts, seconds]), np.hstack([seconds, firsts])
        support, confidence = _share(together, baskets), _share(together, antecedents)
        lift = _ratio(confidence * baskets, consequents[[0, 2, 1]])
        # The pair is no commoner than the consequent, which bounds the lift a second way.
        lift[2] = np.minimum(lift[2], _ratio(baskets[2], antecedents[1]))
        lift[2] = np.maximum(lift[2], lift[1])  # where they meet, rounding could cross them
        lift[0] = np.minimum(np.maximum(lift[0], lift[1]), lift[2])
        _, sure, possible = (support >= min_support) & (confidence >= min_confidence)
        sure &= together[1] > 0
        sure &= (min_confidence > 0) | (confidence[2] - confidence[1] <= _WIDEST_CONFIDENCE)
        ranked = np.lexsort((pairs, -confidence[0], -support[0]))
        chosen = _best_of_each_group(self._groups[pairs], ranked[sure[ranked]], count)
        items = {
            "antecedent": self._firsts + self._seconds,
            "consequent": self._seconds + self._firsts,
        }
        measures = {"support": support[0], "confidence": confidence[0], "lift": lift[0]}
        for name, figures in (("confidence", confidence), ("lift", lift)):
            measures |= {f"{name}_lower": figures[1], f"{name}_upper": figures[2]}
        listed = {name: values[chosen] for name, values in measures.items()}
        contenders = _best_of_each_group(self._groups[pairs], ranked[possible[ranked]], count)
        unsure = int(np.count_nonzero(~sure[contenders]))
        return Rules(self._table(pairs[chosen], chosen, items, listed), unsure)

    def _alone(self, items: list[bytes]) -> Reals:
        """Return how many baskets hold each item, with bounds: no fewer than hold its pair."""
        estimates, keys = self._estimates, alone(keys_of(items))
        keys = in_groups(keys, self._groups) if self._settings.per else keys
        figures = estimates.finished(estimates.sketch.counters.measure(keys, estimates.shares))
        figures[:2] = np.maximum(figures[:2], self._figures[:2])
        figures[2] = np.minimum(figures[2], self._baskets[2])
        figures[0] = np.minimum(figures[0], np.minimum(figures[2], self._baskets[0]))
        return figures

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
    ratios: Reals = np.divide(parts, wholes, out=np.zeros(parts.shape), where=wholes > 0)
    return ratios


def _share(parts: Reals, wholes: Reals) -> Reals:
    """Return a share and its bounds, from those of a part and of the whole that holds it."""
    shares = np.minimum(_ratio(parts, wholes[[0, 2, 1]]), 1)
    shares[2, wholes[1] == 0] = 1
    shares[0] = np.minimum(np.maximum(shares[0], shares[1]), shares[2])
    return shares


def _best_of_each_group(groups: NDArray[Any], ranked: Indices, count: int | None) -> Indices:
    best = [ranked[groups[ranked] == group][:count] for group in range(groups.max(initial=0) + 1)]
    return np.concatenate(best)
