"""Groups of rows that move: unlabelled for clustering, and labelled for classification."""

import math

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.buffers import text_array
from tamis.columns.tables import position_names
from tamis.core.errors import InputError, unknown_name
from tamis.generators.numbered import Dice, Numbered, Numbers, bounded

DRIFTS = ("sudden", "gradual", "returning", "none")
_MOST = 1000
_ORBIT = 10.0
_GROUPS_A_CLASS = 4


def clusters(clusters: int = 5, features: int = 2, drift: float = 1.0, seed: int = 0) -> Numbered:
    """Return rows around centres that circle their homes, by `drift` radii in 100,000 rows.

    >>> clusters(features=3).at(np.arange(5)).schema.names
    ['x0', 'x1', 'x2']
    """
    dice, shape = Dice(seed), (bounded(clusters, "clusters", _MOST), _width(features))
    if not 0 <= drift <= 1e6:
        raise InputError(f"drift is from 0 to 1,000,000, not {drift}")
    homes, across, along = dice.random.normal(size=(3, *shape))
    homes *= 10 * clusters ** (1 / features)
    across, along = (_ORBIT * way / np.linalg.norm(way, axis=1)[:, None] for way in (across, along))

    def make(numbers: Numbers) -> dict[str, pa.Array]:
        group, angle = dice.below(clusters, numbers, 0), numbers[:, None] * drift / (_ORBIT * 1e5)
        centres = homes[group] + across[group] * np.cos(angle) + along[group] * np.sin(angle)
        return _columns(centres + dice.normal(numbers, features))

    return Numbered(make)


def labelled(
    classes: int = 3, features: int = 4, drift: str = "sudden", every: int = 50_000, seed: int = 0
) -> Numbered:
    """Return rows in groups whose `label` changes after `every` rows.

    The change is at once (sudden), spread over the whole period (gradual), or back and forth
    between two labellings (returning).

    >>> labelled(features=2).at(np.arange(5)).schema.names
    ['x0', 'x1', 'label']
    """
    if drift not in DRIFTS:
        raise unknown_name("kind of drift", str(drift), DRIFTS)
    dice, groups = Dice(seed), bounded(classes, "classes", _MOST, least=2) * _GROUPS_A_CLASS
    bounded(every, "every", 2**50, least=100)
    centres = dice.random.normal(size=(groups, _width(features)))
    centres *= 2 * groups ** (1 / features) / math.sqrt(math.sqrt(features))
    names = text_array(f"c{number}" for number in range(classes))

    def make(numbers: Numbers) -> dict[str, pa.Array]:
        group, rules = dice.below(groups, numbers, 0), numbers // every * (drift != "none")
        if drift == "gradual":
            rules += dice.below(every, numbers, 1) < numbers % every
        rules, places = np.unique(rules % 2 if drift == "returning" else rules, return_inverse=True)
        orders = [
            np.random.default_rng([seed, rule]).permutation(groups) for rule in rules.tolist()
        ]
        labels = np.array(orders, np.int64).reshape(-1, groups)[places, group] % classes
        columns = _columns(centres[group] + dice.normal(numbers, features))
        return columns | {"label": names.take(labels)}

    return Numbered(make)


def _width(features: int) -> int:
    return bounded(features, "features", _MOST)


def _columns(points: NDArray[np.float64]) -> dict[str, pa.Array]:
    columns = np.ascontiguousarray(points.round(3).T)
    return dict(zip(position_names(len(columns)), map(pa.array, columns), strict=True))
