"""The miners and the sieve as scikit-learn estimators."""

from tamis.core.extras import need

need("sklearn", "sklearn")

from tamis.sklearn.classifier import Classifier  # noqa: E402
from tamis.sklearn.clusterer import Clusterer  # noqa: E402
from tamis.sklearn.detector import Detector  # noqa: E402
from tamis.sklearn.regressor import Regressor  # noqa: E402
from tamis.sklearn.sieve import Sieve  # noqa: E402

__all__ = ["Classifier", "Clusterer", "Detector", "Regressor", "Sieve"]
