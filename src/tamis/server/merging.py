"""Merging a fleet afresh from its newest snapshots. It runs in a worker.

Lineages are the leaves of a binary trie of their ids, and each node is the merge of its two
halves. So the fleet's model depends on the snapshots alone, never on the order in which they came;
an upload costs the nodes above it; and the fleet without one lineage is the merge of the nodes
beside that lineage's path, none of which can hold a row of it however old they are.
"""

import time
from collections import OrderedDict
from contextlib import suppress
from functools import reduce
from operator import xor
from pathlib import Path
from typing import NamedTuple

from tamis.columns.tables import unique_name
from tamis.core.errors import BudgetError, InputError, TamisError
from tamis.pipeline.recipe import Recipe
from tamis.pipeline.step import Pipeline
from tamis.server.database import open_for_reading, read_packet
from tamis.server.fleets import Leaves, Results
from tamis.server.limits import Limits
from tamis.server.models import Shared, blank_miners, joined, open_miners

_LEAST_KEPT = 6
_MOST_KEPT_BYTES = 64 << 20
_LEAST_STALE = 24
_STALE_SECONDS_A_LEAF = 0.5


class _Node(NamedTuple):
    miners: list[Shared]
    left_out: dict[str, str]
    version: int = 0
    """The XOR of the versions of the snapshots that it was made from."""

    @property
    def nbytes(self) -> int:
        return sum(one.miner.nbytes for one in self.miners)


class _Kept(NamedTuple):
    node: _Node
    at: float


class Merger:
    """Reads the store, and keeps the upper nodes of the tries."""

    def __init__(self, database: Path, limits: Limits) -> None:
        self._database, self._limits = open_for_reading(database), limits
        self._kept, self._kept_bytes = OrderedDict[tuple[int, ...], _Kept](), 0

    def results(self, leaves: Leaves, recipe: Recipe, exact: bool = True) -> Results:
        """Return the results of a recipe's miners, and then of those that only other members have.

        Unless `exact`, the parts of a large fleet may be a few minutes old.
        """
        node = self._node(leaves, exact)
        found = Results([], {}, node.left_out, node.version)
        for one in self._in_order(recipe, node):
            pipeline = Pipeline(one.task, one.miner, account=one.account)
            name, result = unique_name(one.name, list(found.measures)), pipeline.result_or_fault()
            found.miners.append({"name": name, "lineages": one.lineages} | result)
            is_usable = result["rows"] and "fault" not in result
            found.measures[name] = pipeline.task.measures(result) if is_usable else []
        return found

    def model(self, leaves: Leaves, recipe: Recipe, place: int) -> bytes:
        """Return one of the miners of `results` as a snapshot."""
        miners = self._in_order(recipe, self._node(leaves, exact=True))
        if place >= len(miners):
            raise InputError(f"the fleet has {len(miners)} miners")
        return miners[place].miner.to_bytes()

    def others(self, leaves: Leaves, recipe: Recipe, without: int, sizes: list[int]) -> list[bytes]:
        """Return the fleet's model of each miner of a recipe, `without` one lineage.

        It is empty where no other lineage has the miner, or it cannot be made as small as its size.
        """
        snapshots = []
        for one, size in zip(
            self._for(recipe, self._node(leaves, False, without)), sizes, strict=False
        ):
            snapshots.append(b"")
            if one.lineages:
                with suppress(BudgetError):
                    (miner := one.miner.copy()).resize(size)
                    snapshots[-1] = miner.to_bytes()
        return snapshots

    def _in_order(self, recipe: Recipe, node: _Node) -> list[Shared]:
        return [one for one in self._for(recipe, node) if one.lineages]

    def _for(self, recipe: Recipe, node: _Node) -> list[Shared]:
        """Return a miner for each of a recipe's, with its name and options, and then the rest."""
        return joined(blank_miners(recipe), node.miners, self._limits.memory)[0]

    def _node(self, leaves: Leaves, exact: bool, without: int | None = None) -> _Node:
        ids, version = tuple(sorted(id for id, _ in leaves)), _version(leaves)
        if len(ids) == 1:
            return _Node([], {}) if without in ids else self._leaf(ids[0])._replace(version=version)
        is_whole = without not in ids
        if is_whole and (kept := self._kept.get(ids)):
            lasts = len(ids) * _STALE_SECONDS_A_LEAF * (len(ids) >= _LEAST_STALE)
            if kept.node.version == version or (not exact and time.monotonic() < kept.at + lasts):
                self._kept.move_to_end(ids)
                return kept.node
        bit = (ids[0] ^ ids[-1]).bit_length() - 1
        low, high = ([leaf for leaf in leaves if leaf[0] >> bit & 1 == side] for side in (0, 1))
        first, second = (self._node(half, exact, without) for half in (low, high))
        miners = joined(first.miners, second.miners, self._limits.memory)[0]
        node = _Node(miners, first.left_out | second.left_out, first.version ^ second.version)
        if is_whole and len(ids) >= _LEAST_KEPT:
            self._keep(ids, _Kept(node, time.monotonic()))
        return node

    def _leaf(self, id: int) -> _Node:
        lineage = f"{id:032x}"
        try:
            if (packet := read_packet(self._database, "snapshots", lineage)) is None:
                return _Node([], {})
            return _Node(open_miners(packet, self._limits), {})
        except TamisError as error:
            return _Node([], {lineage: str(error)})

    def _keep(self, key: tuple[int, ...], kept: _Kept) -> None:
        old = self._kept.pop(key, None)
        self._kept[key] = kept
        self._kept_bytes += kept.node.nbytes - (old.node.nbytes if old else 0)
        while self._kept_bytes > _MOST_KEPT_BYTES:
            self._kept_bytes -= self._kept.popitem(last=False)[1].node.nbytes


def _version(leaves: Leaves) -> int:
    return reduce(xor, (version for _, version in leaves))
