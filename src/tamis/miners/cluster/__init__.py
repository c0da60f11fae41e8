"""Light-weight clustering (LWC)."""

from tamis.miners.cluster.clusterer import Clusterer
from tamis.miners.cluster.clustering import Clustering

__all__ = ["Clusterer", "Clustering"]
