"""Single rows keep the GIL: a busy thread would take 5 ms to give it back, for each row."""

import sys
import threading
import time

import numpy as np
import pytest

import tamis

X = np.random.default_rng(0).normal(size=(3000, 3))
JOBS = {
    "classify": (tamis.Classifier, (X, X[:, 0] > 0), "update_one", "predict_one"),
    "regress": (tamis.Regressor, (X, X[:, 0]), "update_one", "predict_one"),
    "detect": (tamis.Detector, (X,), "watch_one", "score_one"),
    "cluster": (tamis.Clusterer, (X,), None, "predict_one"),
    "forecast": (tamis.Forecaster, (X[:, 0],), "update_one", None),
}


def turns_given_away(work):
    """Count the turns of a thread that can run only when `work` lets go of the GIL."""
    turns, done, interval = [], threading.Event(), sys.getswitchinterval()

    def take_turns():
        while not done.is_set():
            turns.append(None)
            time.sleep(0)

    sys.setswitchinterval(1000)
    thread = threading.Thread(target=take_turns)
    thread.start()
    try:
        before = len(turns)
        work()
        return len(turns) - before
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("job", JOBS)
def test_single_rows_give_no_turn_to_another_thread(job):
    make, columns, learn, ask = JOBS[job]
    miner = make()
    miner.update(*columns)
    first, *rows = zip(*(column[:300].tolist() for column in columns), strict=True)

    def work(rows):
        for row in rows:
            if ask:
                getattr(miner, ask)(row[0])
            if learn:
                getattr(miner, learn)(*row)

    work([first])  # compiles
    assert turns_given_away(lambda: work(rows)) == 0
