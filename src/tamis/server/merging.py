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
from typing import Any, NamedTuple

from tamis.core.errors import BudgetError, InputError, TamisError
from tamis.pipeline.recipe import Recipe
from tamis.pipeline.step import Pipeline
from tamis.server.database import open_for_reading, read_packet
from tamis.server.limits import Limits
from tamis.server.models import merged, open_upload

Leaves = list[tuple[int, int]]
"""Lineages' ids and versions."""

_LEAST_KEPT = 6
_MOST_KEPT_BYTES = 64 << 20
_LEAST_STALE = 24
_STALE_SECONDS_A_LEAF = 0.5


class _Node(NamedTuple):
    pipelines: list[Pipeline]
    left_out: dict[str, str]

    @property
    def nbytes(self) -> int:
        return sum(pipeline.miner.nbytes for pipeline in self.pipelines)


class _Kept(NamedTuple):
    node: _Node
    version: int | None
    at: float


class Merger:
    """Reads the store, and keeps the upper nodes of the tries."""

    def __init__(self, database: Path, limits: Limits) -> None:
        self._database, self._limits = open_for_reading(database), limits
        self._kept, self._kept_bytes = OrderedDict[tuple[int, ...], _Kept](), 0

    def results(self, leaves: Leaves, recipe: Recipe, exact: bool = True) -> dict[str, Any]:
        """Return the fleet's `miners`, and why any lineage is `left_out`.

        Unless `exact`, the parts of a large fleet may be a few minutes old.
        """
        node = self._node(leaves, exact)
        miners = [
            {"name": name} | Pipeline(task, each.miner, account=each.account).result_or_fault()
            for name, task, each in zip(recipe.names, recipe.tasks, node.pipelines, strict=False)
        ]
        return {"miners": miners, "left_out": node.left_out}

    def model(self, leaves: Leaves, place: int) -> bytes:
        """Return one of the fleet's miners as a snapshot."""
        pipelines = self._node(leaves, exact=True).pipelines
        if place >= len(pipelines):
            raise InputError(f"the fleet has {len(pipelines)} miners")
        return pipelines[place].miner.to_bytes()

    def others(self, leaves: Leaves, without: int, sizes: list[int]) -> list[bytes]:
        """Return the fleet's miners `without` one lineage, each within its size.

        One that cannot be made so small is empty.
        """
        node, snapshots = self._node(leaves, False, without), []
        for pipeline, size in zip(node.pipelines, sizes, strict=False):
            snapshots.append(b"")
            with suppress(BudgetError):
                (miner := pipeline.miner.copy()).resize(size)
                snapshots[-1] = miner.to_bytes()
        return snapshots

    def _node(self, leaves: Leaves, exact: bool, without: int | None = None) -> _Node:
        ids, versions = zip(*sorted(leaves), strict=True)
        if len(ids) == 1:
            return _Node([], {}) if without in ids else self._leaf(ids[0])
        version, is_whole = reduce(xor, versions), without not in ids
        if is_whole and (kept := self._kept.get(ids)):
            lasts = len(ids) * _STALE_SECONDS_A_LEAF * (len(ids) >= _LEAST_STALE)
            if kept.version == version or (not exact and time.monotonic() < kept.at + lasts):
                self._kept.move_to_end(ids)
                return kept.node
        bit = (ids[0] ^ ids[-1]).bit_length() - 1
        low, high = ([leaf for leaf in leaves if leaf[0] >> bit & 1 == side] for side in (0, 1))
        node = self._node(low, exact, without)
        try:
            node = self._joined(node, self._node(high, exact, without))
        except TamisError:
            node = reduce(self._with_leaf, sorted(id for id, _ in high if id != without), node)
        if is_whole and len(ids) >= _LEAST_KEPT:
            # Made from parts that may be old, it must not pass for the newest later.
            is_fresh = exact or len(ids) <= _LEAST_STALE
            self._keep(ids, _Kept(node, version if is_fresh else None, time.monotonic()))
        return node

    def _leaf(self, id: int) -> _Node:
        lineage = f"{id:032x}"
        try:
            if (packet := read_packet(self._database, "snapshots", lineage)) is None:
                return _Node([], {})
            return _Node(open_upload(packet, self._limits)[1], {})
        except TamisError as error:
            return _Node([], {lineage: str(error)})

    def _with_leaf(self, node: _Node, id: int) -> _Node:
        try:
            return self._joined(node, self._leaf(id))
        except TamisError as error:
            return node._replace(left_out=node.left_out | {f"{id:032x}": str(error)})

    def _joined(self, first: _Node, second: _Node) -> _Node:
        pipelines = first.pipelines or second.pipelines
        if first.pipelines and second.pipelines:
            if len(first.pipelines) != len(second.pipelines):
                raise InputError("it has another number of miners")
            pipelines = [
                Pipeline(
                    one.task,
                    merged(one.task, one.miner, other.miner, self._limits.memory),
                    account=one.account + other.account,
                )
                for one, other in zip(first.pipelines, second.pipelines, strict=True)
            ]
        return _Node(pipelines, first.left_out | second.left_out)

    def _keep(self, key: tuple[int, ...], kept: _Kept) -> None:
        old = self._kept.pop(key, None)
        self._kept[key] = kept
        self._kept_bytes += kept.node.nbytes - (old.node.nbytes if old else 0)
        while self._kept_bytes > _MOST_KEPT_BYTES:
            self._kept_bytes -= self._kept.popitem(last=False)[1].node.nbytes
