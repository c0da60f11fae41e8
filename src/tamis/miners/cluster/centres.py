"""Weighted centres, taken out of the model's arrays to be worked on."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tamis.columns.neighbours import Blocks, from_blocks, to_blocks
from tamis.jit import lean
from tamis.miners.cluster.state import NO_OWNER

Labels = NDArray[np.int64]


class Centres(NamedTuple):
    """Points, one a row, with the weight, spread and owner of each."""

    points: NDArray[np.float32]
    weights: NDArray[np.float64]
    spreads: NDArray[np.float64]
    owners: Labels

    @classmethod
    def read(cls, blocks: Blocks, tallies: NDArray[Any], count: int) -> Self:
        """Copy the first `count` centres of a model."""
        held = tallies[:count]
        weights, spreads = held["weight"].copy(), held["spread"].astype(np.float64)
        return cls(from_blocks(blocks, count), weights, spreads, held["owner"].astype(np.int64))

    def write(self, blocks: Blocks, tallies: NDArray[Any]) -> None:
        """Make these the only centres of a model."""
        to_blocks(self.points, out=blocks)
        tallies[self.size :] = 0
        held = tallies[: self.size]
        held["weight"], held["owner"] = self.weights, self.owners
        held["spread"] = np.minimum(self.spreads, 1e35)

    @property
    def size(self) -> int:
        """How many there are."""
        return len(self.weights)

    def take(self, which: NDArray[Any]) -> Self:
        """Return those picked by a mask or by positions."""
        places = which.nonzero()[0] if which.dtype == np.bool_ else which
        points, weights, spreads, owners = self
        return type(self)(points.take(places, 0), weights[places], spreads[places], owners[places])

    def joined(self, other: "Centres") -> Self:
        """Return these followed by `other`."""
        fields: Any = zip(self, other, strict=True)
        return type(self)(*(np.concatenate(pair) for pair in fields)) if other.size else self

    def variances(self) -> NDArray[np.float64]:
        """Return each feature's variance over their rows. Spreads are shared out evenly."""
        shares = self.weights / self.weights.sum()
        gaps = self.points - shares @ self.points
        variances: NDArray[np.float64] = shares @ gaps**2 + shares @ self.spreads / gaps.shape[1]
        return variances

    def pooled(self, labels: Labels) -> Self:
        """Merge those with the same label, from 0 up. Each takes its heaviest member's owner."""
        count = int(labels.max(initial=-1)) + 1
        means = np.zeros((count, self.points.shape[1]))
        weights, spreads, owners = np.zeros(count), np.zeros(count), np.empty(count, np.int64)
        _pool(
            self.points,
            self.weights,
            self.spreads,
            self.owners,
            labels,
            means,
            weights,
            spreads,
            owners,
        )
        return type(self)(means.astype(np.float32), weights, spreads, owners)


@lean
def _pool(
    points: NDArray[np.float32],
    weights: NDArray[np.float64],
    spreads: NDArray[np.float64],
    owners: Labels,
    labels: Labels,
    means: NDArray[np.float64],
    pooled_weights: NDArray[np.float64],
    pooled_spreads: NDArray[np.float64],
    heaviest: Labels,
) -> None:
    """Fill the pooled arrays. `heaviest` holds each label's heaviest member, then its owner."""
    for label in range(len(heaviest)):
        heaviest[label] = -1
    for member in range(len(labels)):
        label, weight = labels[member], weights[member]
        if label < 0 or weight <= 0:
            continue
        if heaviest[label] < 0 or weight > weights[heaviest[label]]:
            heaviest[label] = member
        pooled_weights[label] += weight
        share = weight / pooled_weights[label]
        squared = 0.0
        for feature in range(points.shape[1]):
            gap = points[member, feature] - means[label, feature]
            means[label, feature] += gap * share
            squared += gap * gap
        pooled_spreads[label] += share * (
            spreads[member] + squared * (1 - share) - pooled_spreads[label]
        )
    for label in range(len(heaviest)):
        heaviest[label] = owners[heaviest[label]] if heaviest[label] >= 0 else NO_OWNER
