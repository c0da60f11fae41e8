"""Weighted centres, taken out of the model's arrays to be worked on."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tamis.columns.neighbours import Blocks, from_blocks, to_blocks
from tamis.jit import lean
from tamis.miners.cluster.state import BORN, NO_OWNER

Labels = NDArray[np.int64]


class Centres(NamedTuple):
    """Points, one a row, with the weight, spread and owner of each.

    On a stream with gaps, `present` is the share of each one's rows that had each cell. A point is
    then the mean of the cells that were there, and where none was it holds a guess (gaps.py).
    """

    points: NDArray[np.float32]
    weights: NDArray[np.float64]
    spreads: NDArray[np.float64]
    owners: Labels
    present: NDArray[np.float32] | None = None

    @classmethod
    def read(cls, blocks: Blocks, tallies: NDArray[Any], count: int) -> Self:
        """Copy the first `count` centres of a model."""
        held = tallies[:count]
        weights, spreads = held["weight"].copy(), held["spread"].astype(np.float64)
        return cls(from_blocks(blocks, count), weights, spreads, held["owner"].astype(np.int64))

    def write(self, blocks: Blocks, tallies: NDArray[Any]) -> None:
        """Make these the only centres of a model."""
        to_blocks(self.points, out=blocks)
        tallies.view(np.uint8)[:] = 0
        held = tallies[: self.size]
        held["weight"], held["owner"] = self.weights, self.owners
        held["spread"] = np.minimum(self.spreads, 1e35)

    @property
    def size(self) -> int:
        """How many there are."""
        return len(self.weights)

    def take(self, which: NDArray[Any]) -> Self:
        """Return those picked by a mask or by positions. A mask of all gives no copy."""
        places = which.nonzero()[0] if which.dtype == np.bool_ else which
        if which is not places and len(places) == self.size:
            return self
        points, weights, spreads, owners, present = self
        present = None if present is None else present.take(places, 0)
        fields = points.take(places, 0), weights[places], spreads[places], owners[places]
        return type(self)(*fields, present)

    def joined(self, other: "Centres") -> Self:
        """Return these followed by `other`."""
        if not other.size:
            return self
        fields: Any = zip(self[:4], other[:4], strict=True)
        gappy = self.present is not None or other.present is not None
        present = np.concatenate([self.presence(), other.presence()]) if gappy else None
        return type(self)(*map(np.concatenate, fields))._replace(present=present)

    def presence(self) -> NDArray[np.float32]:
        """Return `present`, which without gaps is all ones."""
        return np.ones_like(self.points) if self.present is None else self.present

    def without_gaps(self) -> Self:
        """Return them with each guess taken for a value, which is quicker to work on."""
        return self if self.present is None else self._replace(present=None)

    def variances(self) -> NDArray[np.float64]:
        """Return each feature's variance over their rows. Spreads are shared out evenly."""
        shares = self.weights / self.weights.sum()
        gaps = self.points - shares @ self.points
        variances: NDArray[np.float64] = shares @ gaps**2 + shares @ self.spreads / gaps.shape[1]
        return variances

    def pooled(self, labels: Labels) -> Self:
        """Merge those with the same label, from 0 up.

        Each takes its heaviest member's owner or, if that only gives an age, the eldest's.
        """
        pooled = self._pooled(self.points, labels)
        if self.present is None:
            return pooled
        present = self._pooled(self.present, labels).points
        sums = self._pooled(self.points * self.present, labels).points
        np.divide(sums, present, out=pooled.points, where=present > 1e-30)
        return pooled._replace(present=present)

    def _pooled(self, points: NDArray[np.float32], labels: Labels) -> Self:
        count = int(labels.max(initial=-1)) + 1
        means, owners = np.zeros((count, points.shape[1])), np.empty(count, np.int64)
        weights, spreads = np.zeros(count), np.zeros(count)
        _pool((points, *self[1:4]), labels, (means, weights, spreads, owners))
        return type(self)(means.astype(np.float32), weights, spreads, owners)


@lean
def _pool(members: tuple[Any, ...], labels: Labels, pooled: tuple[Any, ...]) -> None:
    """Fill the zeroed `pooled`. Its owners first hold each label's heaviest member."""
    points, weights, spreads, owners = members
    means, totals, errors, heaviest = pooled
    width = np.uint64(points.shape[1])
    for label in range(len(heaviest)):
        heaviest[label] = -1
    for member in range(np.uint64(len(labels))):
        if labels[member] >= 0 and weights[member] > 0:
            own, weight = np.uint64(labels[member]), weights[member]
            if heaviest[own] < 0 or weight > weights[np.uint64(heaviest[own])]:
                heaviest[own] = member
            totals[own] += weight
            for feature in range(width):
                means[own, feature] += weight * points[member, feature]
    for label in range(len(heaviest)):
        heaviest[label] = owners[heaviest[label]] if heaviest[label] >= 0 else NO_OWNER
        for feature in range(width):
            means[label, feature] /= max(totals[label], 1e-300)
    for member in range(np.uint64(len(labels))):
        if labels[member] >= 0 and weights[member] > 0:
            own, squared = np.uint64(labels[member]), spreads[member]
            for feature in range(width):
                gap = points[member, feature] - means[own, feature]
                squared += gap * gap
            if heaviest[own] < owners[member] <= BORN:
                heaviest[own] = owners[member]
            errors[own] += squared * weights[member] / totals[own]
