"""Ward's tree of weighted centres: merge first the pair that adds the least squared error."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tamis.columns.neighbours import Blocks, Point, better, distances, to_blocks, winner
from tamis.jit import inline, lean
from tamis.jit.lanes import LANES, divide, load, splat
from tamis.miners.cluster.centres import Centres, Labels

_SHARP = 12.0
_HEAD, _TAIL, _NEXT, _CHAIN = range(4)
_SEAM, _CHAIN_COST = range(2)


class Tree(NamedTuple):
    """The leaves from left to right, and the cost of the merge that joined each to the next.

    Cutting the k - 1 costliest seams leaves k clusters.
    """

    order: Labels
    seams: NDArray[np.float64]
    widest_first: Labels

    @classmethod
    def of(cls, centres: Centres) -> Self:
        """Build the tree, in time that grows with the square of the number of centres."""
        count, total = centres.size, centres.weights.sum()
        if count == 0:
            return cls(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))
        blocks = to_blocks(centres.points)
        lightness = np.full(len(blocks) * LANES, np.nan, np.float32)
        lightness[:count] = total / np.maximum(centres.weights, total * 1e-18)
        links, costs = np.empty((4, count), np.int64), np.zeros((2, count))
        links[:] = np.arange(count)
        _grow(blocks, lightness, links, costs, np.empty(blocks.shape[1], np.float32))
        order = links[_CHAIN]
        seams = costs[_SEAM][order[:-1]] * total
        return cls(order, seams, (-seams).argsort(kind="stable"))

    def steps(self) -> NDArray[np.float64]:
        """Return the squared error that a second cluster saves, and a third, …, down to 0."""
        return np.concatenate([self.seams[self.widest_first], [0.0]])

    def cuts(self, k: int) -> NDArray[np.bool_]:
        """Return which seams to cut for at most k clusters."""
        cut = np.zeros(len(self.seams), np.bool_)
        cut[self.widest_first[: k - 1]] = True
        return cut

    def step_at(self, k: int) -> float:
        """Return how many times costlier it is to go below k clusters than to come down to k."""
        costs = self.steps()
        return float(costs[k - 2] / (costs[k - 1] + 1e-30)) if k > 1 else 0.0

    def is_sharp(self, k: int, step: float = _SHARP) -> bool:
        """Tell whether k clusters are so much better than fewer or more that they are certain."""
        return 1 < k <= len(self.order) and self.step_at(k) > step

    def labels(self, cuts: NDArray[np.bool_]) -> Labels:
        """Return each centre's cluster, numbered from left to right."""
        labels = np.zeros(len(self.order), np.int64)
        labels[self.order[1:]] = cuts.cumsum()
        return labels


def reduced(centres: Centres, count: int) -> Centres:
    """Merge centres until there are at most `count`."""
    if centres.size <= count:
        return centres
    tree = Tree.of(centres)
    return centres.pooled(tree.labels(tree.cuts(count)))


@lean
def _grow(
    blocks: Blocks,
    lightness: NDArray[np.float32],
    links: NDArray[np.int64],
    costs: NDArray[np.float64],
    point: Point,
) -> None:
    """Follow a chain of nearest neighbours until two are each other's, and merge those.

    `lightness` is 1 / weight. Each live slot keeps its leaves as a linked list. At the end the
    chain's row of `links` holds the order of the leaves.
    """
    count, depth = links.shape[1], 0
    chain, chain_costs = links[_CHAIN], costs[_CHAIN_COST]
    while count > 1:
        if depth == 0:
            chain[0], chain_costs[0], depth = 0, np.inf, 1
        tip = chain[depth - 1]
        cheapest, cost = _cheapest(blocks, lightness, count, tip, point)
        if depth == 1 or (cost < chain_costs[depth - 1] and not _holds(chain, depth, cheapest)):
            chain[depth], chain_costs[depth] = cheapest, cost
            depth += 1
            continue
        depth -= 2
        kept, freed = min(tip, chain[depth]), max(tip, chain[depth])
        _merge(blocks, lightness, kept, freed)
        end = links[_TAIL, kept]
        links[_NEXT, end], links[_TAIL, kept] = links[_HEAD, freed], links[_TAIL, freed]
        costs[_SEAM, end] = chain_costs[depth + 1]
        # The last slot fills the gap, so searches shorten as the tree grows.
        count -= 1
        for feature in range(blocks.shape[1]):
            blocks[freed >> 4, feature, freed & 15] = blocks[count >> 4, feature, count & 15]
        links[_HEAD, freed], links[_TAIL, freed] = links[_HEAD, count], links[_TAIL, count]
        lightness[freed] = lightness[count]
        lightness[count] = np.nan
        for link in range(depth):
            if chain[link] == count:
                chain[link] = freed
    leaf = links[_HEAD, 0]
    for place in range(links.shape[1]):
        chain[place] = leaf
        leaf = links[_NEXT, leaf]


@inline
def _holds(chain: NDArray[np.int64], depth: int, slot: int) -> bool:
    """Rounding can make an earlier link look nearest, which would close the chain into a loop."""
    found = False
    for link in range(depth):
        found |= chain[link] == slot
    return found


@inline
def _cheapest(
    blocks: Blocks, lightness: NDArray[np.float32], count: int, slot: int, point: Point
) -> tuple[int, np.float32]:
    for feature in range(len(point)):
        point[feature] = blocks[slot >> 4, feature, slot & 15]
    own = lightness[slot]
    lightness[slot] = np.nan  # a NaN cost never wins
    last = (count - 1) // LANES
    best, best_block = splat(np.inf), splat(0.0)
    for block in range(0, last + 1, 2):
        following = min(block + 1, last)
        one, two = distances(blocks, block, following, point)
        one = divide(one, load(lightness, block * LANES) + splat(own))
        two = divide(two, load(lightness, following * LANES) + splat(own))
        best, best_block = better(best, best_block, one, block)
        best, best_block = better(best, best_block, two, following)
    lightness[slot] = own
    return winner(best, best_block)


@inline
def _merge(blocks: Blocks, lightness: NDArray[np.float32], kept: int, freed: int) -> None:
    share = lightness[kept] / (lightness[kept] + lightness[freed])
    for feature in range(blocks.shape[1]):
        gap = blocks[freed >> 4, feature, freed & 15] - blocks[kept >> 4, feature, kept & 15]
        blocks[kept >> 4, feature, kept & 15] += gap * share
    lightness[kept] = lightness[freed] * share
