"""Models to draw, ordinary and awkward."""

from functools import cache

import numpy as np
import pyarrow as pa

import tamis

HOSTILE = [
    "<script>document.title='run'</script>",
    '"><img src=x onerror=alert(1)>',
    "</style></svg>&amp;",
    r"$a_b$ and $\frac{",
    "{{ 7 * 7 }} %s",
    "東京都",
    "red\x1b[31m\x00\uffff",
    "W" * 400,
]


def clustered(rows, **options):
    clusterer = tamis.Clusterer(**options)
    clusterer.update(rows)
    return clusterer


def classified(rows, labels, memory="64KiB"):
    classifier = tamis.Classifier(memory)
    classifier.update(rows, labels)
    return classifier


def counted(values, time=None, **options):
    items = tamis.FrequentItems(**options)
    items.update(values, time=time)
    return items


def by_key(miner, rows, *labels):
    keyed = tamis.PerKey(miner, "site", max_keys=20)
    keyed.update(rows, *labels)
    return keyed


def fed(miner, *rows):
    miner.update(*rows)
    return miner


def watched(rows):
    detector = tamis.Detector()
    detector.watch(rows)
    return detector


def odd_key(miner, values, shift):
    """Of 60 sites, the one with fewest rows has its values shifted."""
    sites = np.where(np.arange(len(values)) < 40, 59, np.arange(len(values)) % 59)
    return fed(tamis.PerKey(miner, "site"), {"site": sites, "x": values + shift * (sites == 59)})


def sieved(window=24, **options):
    values = 10 + np.sin(np.arange(4000) / 5) + np.random.default_rng(0).normal(0, 0.3, 4000)
    return tamis.sieve(pa.table({"x": values}), window=window, query="avg(x)", **options)


@cache
def model(name):
    """Return a model that tests share, and so must not change."""
    random = np.random.default_rng(0)
    group, noise = random.integers(0, 3, 6000), random.normal(size=(6000, 8))
    many, zipf = random.integers(0, 100, 6000), random.zipf(1.2, 30_000) % 5000
    pumps = {"heat": 20 * group + noise[:, 0], "rpm": 900 * (group == 1) + 30 * noise[:, 1]}
    drifting = np.where((noise[:, 0] > 0) ^ (np.arange(6000) > 3000), "up", "down")
    hostile = np.array(HOSTILE, object)[many % len(HOSTILE)].tolist()
    baskets = [["tea", "milk"] if each else ["tea", "jam"] for each in group]
    daily = np.where(many < 3, np.nan, 5 * np.sin(np.arange(6000) * np.pi / 12) + noise[:, 0])
    fault = 30.0 * (np.arange(6000) // 50 == 80)
    sites = {"site": [f"site-{each % 30}" for each in many]}
    return {
        "cluster": lambda: clustered(pumps | {"flow": noise[:, 2] + 9 * (group == 0)}),
        "two columns": lambda: clustered(pumps),
        "one column": lambda: clustered({"heat": pumps["heat"]}),
        "one cluster": lambda: clustered(noise + 1e9, k=1),
        "one row": lambda: clustered([[1.0, 2.0, 3.0]]),
        "no usable cell": lambda: clustered(np.full((3, 2), np.nan)),
        "256 clusters": lambda: clustered(noise[:, :2], k=256),
        "many columns": lambda: clustered(random.normal(size=(300, 120)), memory="256KiB", k=3),
        "categories": lambda: clustered({"door": np.array(["a", "b", "c"])[group], "y": drifting}),
        "taken names": lambda: clustered({"weight": pumps["heat"], "cluster": drifting}),
        "hostile columns": lambda: clustered(dict(zip(HOSTILE, noise.T, strict=True)), k=2),
        "hostile categories": lambda: clustered({HOSTILE[3]: hostile}, k=8),
        "classify": lambda: classified(noise[:, :2], drifting),
        "one label": lambda: classified([[1.0]], [True]),
        "100 classes": lambda: classified(noise + many[:, None], many, "256KiB"),
        "hostile labels": lambda: classified(dict(zip(HOSTILE, noise.T, strict=True)), hostile),
        "frequent": lambda: counted(zipf, memory="8KiB"),
        "few items": lambda: counted(["a", "b", "a"]),
        "window": lambda: counted(zipf, 1.7e9 + np.arange(len(zipf)), window="1h"),
        "rules": lambda: counted(baskets, 1.7e9 + 60 * np.arange(6000), baskets=True, per="hour"),
        "hostile items": lambda: counted(hostile),
        "sieve": lambda: sieved(error=0.01),
        "long window": lambda: sieved(1000, error=1e-3, distance="absolute"),
        "one step": lambda: sieved(1),
        "cluster by key": lambda: by_key(tamis.Clusterer(), sites | pumps),
        "classify by key": lambda: by_key(tamis.Classifier(), sites | pumps, drifting),
        "frequent by key": lambda: by_key(tamis.FrequentItems(), sites | {"way": drifting}),
        "hostile keys": lambda: by_key(
            tamis.FrequentItems(), {"site": [each[:200] for each in hostile], "item": hostile[::-1]}
        ),
        "odd mean": lambda: odd_key(tamis.Clusterer(), pumps["heat"], 600),
        "odd items": lambda: odd_key(tamis.FrequentItems(), zipf[:6000] % 30, 100),
        "rules by key": lambda: by_key(
            tamis.FrequentItems(baskets=True, window=500), {"site": group, "goods": baskets}
        ),
        "close means": lambda: clustered(
            {
                f"the level of tank {n} in the hall": 51.5 + group * 1e-5 + noise[:, n] * 1e-7
                for n in range(6)
            }
        ),
        "hypotheses": lambda: sieved(error=0.2, hypotheses=[{"query": "max(x)", "error": 0.02}]),
        "sieve by key": lambda: tamis.sieve(sites | pumps, window=8, query="avg(rpm)", by="site"),
        "regress": lambda: fed(tamis.Regressor(), noise, noise[:, 0] + group),
        "no targets": tamis.Regressor,
        "forecast": lambda: fed(tamis.Forecaster(), daily, 1.7e9 + 3600 * np.arange(6000)),
        "one value": lambda: fed(tamis.Forecaster(horizon=1), [1.0]),
        "no values": tamis.Forecaster,
        "hostile predictors": lambda: fed(
            tamis.Forecaster(horizon=2, target="$a_b$ <b>", predictors=HOSTILE),
            dict(zip(HOSTILE, noise[:300].T, strict=True)) | {"$a_b$ <b>": noise[:300].sum(axis=1)},
        ),
        "detect": lambda: watched(dict(zip("ab", (noise[:, :2] + fault[:, None]).T, strict=True))),
        "hostile alerts": lambda: watched(
            dict(zip(HOSTILE, (noise + fault[:, None]).T, strict=True))
        ),
        "nothing watched": tamis.Detector,
        "no keys": lambda: tamis.PerKey(tamis.Clusterer(), "site"),
        "no clusters": tamis.Clusterer,
        "no classes": tamis.Classifier,
        "no items": tamis.FrequentItems,
    }[name]()


JOBS = ["cluster", "classify", "regress", "forecast", "detect", "frequent", "sieve"]
EMPTY = [
    "no clusters",
    "no classes",
    "no targets",
    "no values",
    "nothing watched",
    "no items",
    "no keys",
]
BY_KEY = ["cluster by key", "classify by key", "frequent by key"]
UNTRUSTED = [
    "hostile columns",
    "hostile categories",
    "hostile labels",
    "hostile predictors",
    "hostile items",
    "hostile keys",
]
AWKWARD = [
    "two columns", "one column", "one cluster", "one row", "256 clusters", "many columns",
    "categories", "taken names", "one label", "one value", "100 classes", "few items",
    "window", "rules",
    "long window", "one step", "close means", "hypotheses", "sieve by key", "odd mean",
    "hostile alerts",
]  # fmt: skip
