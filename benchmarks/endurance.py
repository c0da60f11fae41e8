"""A billion rows through each miner, and counts past 2^32. It needs no data folder.

Speed is by the CPU time spent inside the miner, so the machine need not be quiet.
`billion` and `large_counts` run only when named, since they take an hour.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import psutil

import tamis
from benchmarks.harness import table

STAGES = 10
BATCH = 100_000
POOL = 40  # batches of noise, which are drawn once since that takes longer than mining them
HOMES = np.array([[0, 0], [20, 0], [0, 20], [20, 20], [40, 10]], np.float64)


class Points:
    """Five groups that together move by a tenth of their width in each batch, round a circle."""

    def __init__(self):
        random = np.random.default_rng(0)
        self.groups = random.integers(len(HOMES), size=(POOL, BATCH))
        self.pool = HOMES[self.groups] + random.normal(size=(POOL, BATCH, 2))

    def shift(self, number):
        return 2 * np.array([np.cos(number / 20), np.sin(number / 20)])

    def at(self, number):
        return self.pool[number % POOL] + self.shift(number)


class Clustering(Points):
    def __init__(self):
        super().__init__()
        self.miner = tamis.Clusterer("64KiB")

    def batch(self, number):
        return (self.at(number),)

    def verdict(self, rows):
        found = self.miner.clusters(k=len(HOMES))
        weights = found["weight"].to_numpy()
        assert abs(weights.sum() / rows - 1) < 1e-6
        means = np.column_stack([found["x0"], found["x1"]])
        error = np.linalg.norm(HOMES[:, None] - means, axis=2).min(axis=1).max()
        return f"worst centre {error:.3f} σ off"


class Classifying(Points):
    """The groups trade labels after every million rows."""

    def __init__(self):
        super().__init__()
        self.miner, self.before = tamis.Classifier("8KiB"), (0, 0)

    def batch(self, number):
        return self.at(number), (self.groups[number % POOL] + number // 10) % 3

    def verdict(self, rows):
        classes = self.miner.result()["classes"]
        assert sum(each["rows"] for each in classes) == rows
        right, before = sum(each["right"] for each in classes), self.before
        self.before = right, rows
        return f"{(right - before[0]) / (rows - before[1]):.3%} right"


class Counting:
    """Zipf's law over a thousand lasting items; all rarer ones are new in each batch."""

    def __init__(self):
        self.pool = np.random.default_rng(0).zipf(1.2, (POOL, BATCH)).clip(max=2**31)
        self.rare = self.pool > 1000
        self.counts = np.array([np.bincount(b[b <= 1000], minlength=1001) for b in self.pool])
        self.miner, self.exact = tamis.FrequentItems("64KiB"), np.zeros(1001, np.int64)

    def batch(self, number):
        self.exact += self.counts[number % POOL]
        return (self.pool[number % POOL] + self.rare[number % POOL] * (number << 32),)

    def verdict(self, rows):
        top = self.miner.top(100).to_pylist()
        assert all(each["lower"] <= self.exact[each["item"]] <= each["upper"] for each in top)
        error = max(abs(each["count"] / self.exact[each["item"]] - 1) for each in top)
        return f"top 100 within {error:.2%}"


class Detecting(Points):
    """Healthy rows, which wander slowly."""

    def __init__(self):
        super().__init__()
        self.miner = tamis.Detector("8KiB")
        self.learn = self.miner.watch

    def batch(self, number):
        return (self.pool[number % POOL] + self.shift(number / 1000),)

    def verdict(self, rows):
        return f"{self.miner.result()['alerts_raised']:,} false alerts"


class Regressing(Points):
    """The target is the sum of the two columns, with noise whose mean size is 0.8."""

    def __init__(self):
        super().__init__()
        self.miner, self.noise = (
            tamis.Regressor("8KiB"),
            np.random.default_rng(1).normal(size=BATCH),
        )

    def batch(self, number):
        return (points := self.at(number)), points.sum(axis=1) + self.noise

    def verdict(self, rows):
        return f"error {self.miner.result()['mae'] / abs(self.noise).mean():.2f} of the noise"


class Forecasting:
    """A season of 20 steps, with noise whose mean size is 0.8."""

    def __init__(self):
        self.noise = np.random.default_rng(0).normal(size=(POOL, BATCH))
        self.least_error = abs(self.noise).mean()  # later, its copy would look like growth
        self.season = 10 * np.sin(np.arange(BATCH) * np.pi / 10)
        self.miner = tamis.Forecaster("16KiB", horizon=1)

    def batch(self, number):
        return (self.season + self.noise[number % POOL],)

    def verdict(self, rows):
        return f"error {self.miner.result()['mae'] / self.least_error:.2f} of the noise"


def endure(kind, rows):
    """Return each stage's speed, resident memory, bytes held and quality."""
    trial, stages, each = kind(), [], rows // BATCH // STAGES
    learn = getattr(trial, "learn", trial.miner.update)
    for stage in range(STAGES):
        spent = 0.0
        for number in range(stage * each, (stage + 1) * each):
            batch, start = trial.batch(number), time.thread_time()
            learn(*batch)
            spent += (time.thread_time() - start) * bool(number)  # the first may compile
        rows = (stage + 1) * each * BATCH
        assert trial.miner.rows == rows
        verdict, resident = trial.verdict(rows), psutil.Process().memory_info().rss / 2**20
        stages.append((each * BATCH / spent / 1e6, resident, trial.miner.nbytes, verdict))
    return stages


def _endured(name, kind, rows):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        speeds, memory, held, verdicts = zip(
            *process.submit(endure, kind, rows).result(), strict=True
        )
    ends = [f"{each[0]:.3g}, {each[-1]:.3g}" for each in (speeds, memory)]
    return [name, rows // 10**6, *ends, max(held), verdicts[-1]]


TRIALS = {  # with the rows of a short run
    "`Clusterer`, 64 KiB": (Clustering, 10**9),
    "`FrequentItems`, 64 KiB": (Counting, 10**9),
    "`Classifier`, 8 KiB": (Classifying, 2 * 10**7),
    "`Detector`, 8 KiB": (Detecting, 2 * 10**7),
    "`Regressor`, 8 KiB": (Regressing, 2 * 10**7),
    "`Forecaster`, 16 KiB": (Forecasting, 2 * 10**7),
}


def long_streams(_, rows=None):
    header = [
        "miner",
        "million rows",
        "million a second",
        "process MiB",
        "most `nbytes`",
        "at the end",
    ]
    lines = (_endured(name, kind, rows or short) for name, (kind, short) in TRIALS.items())
    table("Long streams", header, lines)


def billion(data):
    long_streams(data, 10**9)


def large_counts(_):
    """Feed more than 2^32 rows, nearly all of them one item, point or class."""
    batches, rows = 2**32 // 990_000 + 1, []
    values = (np.arange(10**6) % 100 == 0).astype(np.int64)
    items, clusterer, classifier = tamis.FrequentItems(), tamis.Clusterer(), tamis.Classifier()
    points = values[:, None] * 20.0 + np.random.default_rng(0).normal(size=(10**6, 1))
    for _ in range(batches):
        items.update(values)
        clusterer.update(points)
        classifier.update(points, values)
    for miner, count in (
        (items, items.top(1)["count"][0].as_py()),
        (clusterer, clusterer.clusters(k=2)["weight"][0].as_py()),
        (classifier, max(each["rows"] for each in classifier.result()["classes"])),
    ):
        counts = miner.rows, batches * 990_000, round(count)
        rows.append([type(miner).__name__, *(f"{count:,}" for count in counts)])
    table("Counts past 2³²", ["miner", "rows", "true count", "its count"], rows)


PARTS = [long_streams]
