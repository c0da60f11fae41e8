"""Groups of rows that move: unlabelled for clustering, and labelled for classification."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.batch.buffers import array_of, text_array
from tamis.batch.tables import position_names
from tamis.errors import InputError, unknown_name
from tamis.generators.blocks import bounded, endless, shape_random

DRIFTS = ("sudden", "gradual", "returning", "none")
_MOST = 1000
_SPREAD, _ORBIT = 10.0, 10.0
_GROUPS_A_CLASS = 4


def clusters(
    clusters: int = 5, features: int = 2, drift: float = 1.0, seed: int = 0, start: int = 0
) -> Iterator[pa.RecordBatch]:
    """Return rows around centres that circle their homes, by `drift` radii in 100,000 rows.

    >>> next(clusters(features=3)).schema.names
    ['x0', 'x1', 'x2']
    """
    shape = bounded(features, "features", _MOST), bounded(clusters, "clusters", _MOST)
    if not 0 <= drift < math.inf:
        raise InputError(f"drift is 0 or more, not {drift}")
    homes, across, along = shape_random(seed).normal(size=(3, *shape))
    homes *= _SPREAD * clusters ** (1 / features) / 2
    across, along = (_ORBIT * axis / np.linalg.norm(axis, axis=0) for axis in (across, along))

    def make(rows: NDArray[np.int64], random: np.random.Generator) -> dict[str, Any]:
        angle = rows[0] * drift / (_ORBIT * 100_000)
        centres = homes + across * math.cos(angle) + along * math.sin(angle)
        return _around(centres[:, random.integers(clusters, size=len(rows))], random)

    return endless(make, max(features, 64), seed, start)


def labelled(
    classes: int = 3,
    features: int = 4,
    drift: str = "sudden",
    every: int = 50_000,
    seed: int = 0,
    start: int = 0,
) -> Iterator[pa.RecordBatch]:
    """Return rows in groups whose `label` changes after `every` rows.

    The change is at once (sudden), spread over the whole period (gradual), or back and forth
    between two labellings (returning).

    >>> next(labelled(features=2)).schema.names
    ['x0', 'x1', 'label']
    """
    if drift not in DRIFTS:
        raise unknown_name("kind of drift", str(drift), DRIFTS)
    groups = bounded(classes, "classes", _MOST, least=2) * _GROUPS_A_CLASS
    bounded(every, "every", 2**62, least=100)
    centres = shape_random(seed).normal(size=(bounded(features, "features", _MOST), groups))
    centres *= 3 * groups ** (1 / features) / math.sqrt(features)
    names = text_array(f"c{number}" for number in range(classes))

    def make(rows: NDArray[np.int64], random: np.random.Generator) -> dict[str, Any]:
        group = random.integers(groups, size=len(rows))
        columns = _around(centres[:, group], random)
        concepts = rows // every * (drift != "none")
        if drift == "gradual":
            concepts += random.integers(every, size=len(rows)) < rows % every
        concepts, places = np.unique(
            concepts % 2 if drift == "returning" else concepts, return_inverse=True
        )
        labels = np.array(
            [shape_random(seed, 1 + c).permutation(groups) for c in concepts.tolist()]
        )
        return columns | {"label": names.take(array_of(labels[places, group] % classes))}

    return endless(make, features, seed, start)


def _around(centres: NDArray[np.float64], random: np.random.Generator) -> dict[str, Any]:
    points = random.standard_normal(centres.shape)
    points += centres
    return dict(zip(position_names(len(points)), map(array_of, points.round(3)), strict=True))
