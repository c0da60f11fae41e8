import numpy as np

import tamis

ROWS = 4000
STEPS = np.arange(ROWS)


def noise(columns=4, rows=ROWS, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, columns))


def watched(rows, time=None, **options):
    detector = tamis.Detector(**options)
    detector.watch(rows, time)
    return detector


def alerts_of(rows, time=None, **options):
    return watched(rows, time, **options).result()["alerts"]


def blamed(alert):
    return [(one["column"], one["kind"]) for one in alert["columns"]]
