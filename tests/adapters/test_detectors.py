import random
from unittest import mock

import numpy as np
import pytest
from river import anomaly, checks, datasets
from sklearn.utils.estimator_checks import parametrize_with_checks

import tamis
import tamis.river
import tamis.sklearn


def labelled_rows(count=1000):
    rows = np.random.default_rng(0).normal(size=(count, 5))
    odd = np.arange(count) % 50 == 49
    rows[odd] += 4
    return rows, odd


class Payments(datasets.base.SyntheticDataset):
    """Stands in for the data set that River's checks would download."""

    def __init__(self):
        super().__init__(task=datasets.base.BINARY_CLF, n_features=5)

    def __iter__(self):
        rows, odd = labelled_rows(600)
        return (
            (dict(zip("abcde", row, strict=True)), y)
            for row, y in zip(rows.tolist(), odd, strict=True)
        )


with mock.patch.object(datasets, "CreditCard", Payments):
    RIVER_CHECKS = list(checks.yield_checks(tamis.river.Detector()))


@pytest.mark.parametrize("check", RIVER_CHECKS, ids=lambda check: check.__name__)
def test_passes_rivers_checks(check):
    random.seed(0)
    check(tamis.river.Detector())


def test_rivers_filter_gets_the_cores_scores():
    rows = [dict(enumerate(row)) for row in labelled_rows()[0].tolist()]
    model, scores = anomaly.ThresholdFilter(tamis.river.Detector(), 5, False), []
    for row in rows:
        scores.append(model.score_one(row))
        model.learn_one(row)
    assert scores[256:] == tamis.Detector().watch(rows)["score"].to_pylist()[256:]


@parametrize_with_checks([tamis.sklearn.Detector()])
def test_passes_the_estimator_checks(estimator, check):
    check(estimator)


def test_contamination_sets_the_share_of_outliers():
    rows, odd = labelled_rows()
    assert ((tamis.sklearn.Detector(contamination=0.02).fit_predict(rows) == -1) == odd).all()
    with pytest.raises(tamis.InputError, match="contamination"):
        tamis.sklearn.Detector(contamination=3).fit(rows)
