"""The miners as River estimators."""

from tamis.core.extras import need

need("river", "river")

from tamis.river.detector import Detector  # noqa: E402
from tamis.river.estimators import Classifier, Clusterer, Regressor  # noqa: E402

__all__ = ["Classifier", "Clusterer", "Detector", "Regressor"]
