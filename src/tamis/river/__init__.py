"""The classifier and the clusterer as River estimators."""

from tamis.core.extras import need

need("river", "river")

from tamis.river.estimators import Classifier, Clusterer  # noqa: E402

__all__ = ["Classifier", "Clusterer"]
