"""The clusterer on a device, where it labels rows by the clusters as they were exported.

It does not learn there. An integration needs a second copy of the centres for Ward's tree, and the
search for k, for spikes and for each cluster's id is NumPy code that allocates as it goes.
"""

import math

import numpy as np

from tamis.columns.encoding import Features
from tamis.core.buffer import Buffer, view
from tamis.jit import helper
from tamis.miners.cluster.assign import nearest_slot
from tamis.miners.cluster.model import Clusterer
from tamis.miners.features.device import Function, Numbers, Out, Program

_SCALER, _MEANS, _IDS, _RADII, _POINT = range(5)
_SCORE = "Return a row's distance from its cluster, in radii. Above 3 it is an outlier."


def program(miner: Clusterer) -> Program:
    """Return its C functions."""
    clustering = miner.clustering()
    clustering.require_clusters()
    functions = [
        Function("predict", "Return the id of a row's nearest cluster.", predict, "int"),
        Function("outlier_score", _SCORE, outlier_score, "float"),
    ]
    point = np.zeros(clustering.encoding.width, np.float32)
    return Program(functions, arrays=clustering.arrays() | {"point": point})


@helper
def predict(buffer: Buffer, features: Features, numbers: Numbers, out: Out) -> float:
    """Return the id."""
    return float(view(buffer, _IDS, np.int64, 1)[_nearest(buffer, features)[0]])


@helper
def outlier_score(buffer: Buffer, features: Features, numbers: Numbers, out: Out) -> float:
    """Return the score."""
    slot, squared = _nearest(buffer, features)
    return float(math.sqrt(squared) / view(buffer, _RADII, np.float64, 1)[slot])


@helper
def _nearest(buffer: Buffer, features: Features) -> tuple[int, float]:
    scaler, means = view(buffer, _SCALER, np.float64, 2), view(buffer, _MEANS, np.float32, 3)
    count, point = len(view(buffer, _IDS, np.int64, 1)), view(buffer, _POINT, np.float32, 1)
    return nearest_slot(features, scaler, means, count, point)
