"""The detector: ranking in tables, alerts in series, false alerts on noise, and speed.

The method and its constants were chosen on the tables in `TUNED_TABLES`, on others like them, on
NAB and SKAB, and on noise of these laws with other seeds. The tables of `held_out` had no say.
"""

import time

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

import tamis
from benchmarks.harness import aimed, race, ratio, table

TUNED_TABLES = (
    "annthyroid", "mammography", "pendigits", "cardio", "satimage2", "pageblocks", "vowels",
    "shuttle",
)  # fmt: skip
HELD_OUT_TABLES = (
    "classify/outdoor", "classify/weather", "classify/electricity", "regress/elevators",
    "regress/protein", "regress/sml",
)  # fmt: skip
UNJUDGED, TAUGHT = 256, 400


def read_table(data, name):
    found = pq.read_table(data / "detect" / f"{name}.parquet")
    rows = np.column_stack(found.drop_columns("anomaly").columns).astype(float)
    return rows, found["anomaly"].to_numpy() > 0


def made_table(data, name):
    """Return up to 6,000 rows and 4% of outliers: the rarer classes, or the highest targets."""
    found, random = pq.read_table(data / f"{name}.parquet"), np.random.default_rng(0)
    *columns, target = (column.to_numpy() for column in found.columns)
    if name.startswith("regress"):
        normal, odd = target <= np.quantile(target, 0.7), target >= np.quantile(target, 0.97)
    else:
        classes, counts = np.unique(target, return_counts=True)
        odd = np.isin(target, classes[np.argsort(counts, kind="stable")[: len(classes) // 2]])
        normal = ~odd
    kept = random.permutation(np.flatnonzero(normal))[:6000]
    outliers = random.permutation(np.flatnonzero(odd))[: len(kept) // 25]
    order = random.permutation(np.concatenate([kept, outliers]))
    return np.column_stack(columns).astype(float)[order], odd[order]


def ranking(scores, anomalous):
    """Return ROC AUC and average precision."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    metrics = roc_auc_score, average_precision_score
    return [metric(anomalous[UNJUDGED:], scores[UNJUDGED:]) for metric in metrics]


def _rankings(title, found):
    from sklearn.ensemble import IsolationForest

    def figures(rows, anomalous):
        own = tamis.Detector().watch(rows)["score"].to_numpy()
        forest = -IsolationForest(random_state=0).fit(rows).score_samples(rows)
        return [*ranking(own, anomalous), *ranking(forest, anomalous)]

    lines = {name: figures(*each) for name, each in found.items()}
    lines["mean"] = np.mean(list(lines.values()), axis=0)
    header = ["table", "ROC AUC", "average precision", "batch isolation forest", "its precision"]
    table(title, header, ([name, *(f"{one:.3f}" for one in each)] for name, each in lines.items()))


def tables(data):
    _rankings("Detecting in tables", {name: read_table(data, name) for name in TUNED_TABLES})


def held_out(data):
    found = {name.split("/")[1]: made_table(data, name) for name in HELD_OUT_TABLES}
    _rankings("Detecting in held-out tables", found)


def parts_of(data, name, key):
    found = pq.read_table(data / "detect" / "series" / f"{name}.parquet")
    return [found.filter(pc.field(key) == one) for one in found[key].unique()]


def openings(alarm):
    return np.flatnonzero(np.diff(np.asarray(alarm, int), prepend=0) > 0)


def nab_earnings(series, timed=True, **options):
    """Return the sum under NAB's standard profile, the windows, those found, and false alerts."""

    def sigmoid(place):
        return 2 / (1 + np.exp(min(5 * place, 50))) - 1

    labels, detector = series["window"].to_numpy(), tamis.Detector(**options)
    alerts = openings(
        detector.watch(series.select(["value"]), series["time"] if timed else None)[1]
    )
    alerts = alerts[alerts >= min(750, int(0.15 * len(labels)))]
    windows = [np.flatnonzero(labels == one)[[0, -1]] for one in np.unique(labels[labels > 0])]
    earned = found = 0
    for first, last in windows:
        inside = alerts[(alerts >= first) & (alerts <= last)]
        found += len(inside) > 0
        share = (last - inside[0] + 1) / (last - first + 1) if len(inside) else None
        earned += -1 if share is None else sigmoid(-share) / sigmoid(-1)
    for row in (false := alerts[labels[alerts] == 0]):
        before = [(first, last) for first, last in windows if last < row]
        earned += 0.11 * (sigmoid((row - before[-1][1]) / np.ptp(before[-1])) if before else -1)
    return earned, len(windows), found, len(false)


def nab(data):
    earnings = [nab_earnings(series) for series in parts_of(data, "nab", "series")]
    earned, windows, found, false = np.sum(earnings, axis=0)
    score = 50 * (earned + windows) / windows
    line = [aimed(f"{score:.1f}", score >= 70), f"{found:.0f} of {windows:.0f}", int(false)]
    table("Detecting in series: NAB", ["score", "windows found", "false alerts"], [line])


def skab_counts(run, **options):
    """Return the rows in alarm that are faulty and normal, and all faulty and normal rows."""
    rows, faulty = run.drop_columns(["anomaly", "run"]), run["anomaly"].to_numpy()[TAUGHT:] > 0
    detector = tamis.Detector(**options)
    detector.update(rows[:TAUGHT], time="time")
    alarm = detector.watch(rows[TAUGHT:], "time")["alarm"].to_numpy()
    flow = any("Flow" in one["columns"][0]["column"] for one in detector.result()["alerts"])
    return (alarm & faulty).sum(), (alarm & ~faulty).sum(), faulty.sum(), (~faulty).sum(), flow, 1


def skab(data):
    counts = [skab_counts(run) for run in parts_of(data, "skab", "run")]
    right, wrong, faulty, normal, named, runs = np.sum(counts, axis=0)
    f1, share = 2 * right / (right + wrong + faulty), wrong / normal
    cells = aimed(f"{f1:.3f}", f1 >= 0.8), aimed(f"{share:.1%}", share <= 0.05)
    header = ["F1", "normal rows in alarm", "runs that name the flow"]
    table("Detecting in series: SKAB", header, [[*cells, f"{named} of {runs}"]])


def _gappy(random, rows):
    noise = np.column_stack(
        [
            random.normal(230, 1, rows).round(),
            random.normal(20, 0.03, rows).round(1),
            random.random(rows) < 0.5,
            random.random(rows) < 0.01,
            random.normal(size=rows),
        ]
    )
    return np.where(random.random(noise.shape) < 0.05, np.nan, noise)


def _cycle(random, rows):
    days = np.arange(rows)[:, np.newaxis] / 1440 + random.random(3)
    return 10 * np.sin(2 * np.pi * days) + random.normal(0, [0.1, 1, 3], (rows, 3))


NOISES = {
    "normal, 1 column": (lambda r, n: r.normal(size=(n, 1)), 50_000),
    "normal, 8 columns": (lambda r, n: r.normal(size=(n, 8)), 50_000),
    "correlated, 6 columns": (lambda r, n: r.normal(size=(n, 6)) @ r.normal(size=(6, 6)), 50_000),
    "stepped, with flags and gaps": (_gappy, 50_000),
    "counts": (lambda r, n: r.poisson([0.2, 3, 40], (n, 3)), 50_000),
    "daily cycles": (_cycle, 50_000),
    "random walks": (lambda r, n: r.normal(size=(n, 3)).cumsum(axis=0), 50_000),
    "log-normal": (lambda r, n: r.lognormal(size=(n, 1)), 10_000),
    "log-normal, sigma 0.5": (lambda r, n: r.lognormal(0, 0.5, (n, 1)), 10_000),
    "log-normal, sigma 1.5": (lambda r, n: r.lognormal(0, 1.5, (n, 1)), 10_000),
}


def noise(_data, rows=50_000, seeds=range(200, 206)):
    def line(name, make, aim):
        alerts = 0
        for seed in seeds:
            detector = tamis.Detector()
            detector.watch(make(np.random.default_rng(seed), rows), np.arange(rows) * 60)
            alerts += detector.result()["alerts_raised"]
        allowed = rows * len(seeds) // aim
        return [name, aimed(str(alerts), alerts <= allowed), allowed]

    header = ["stream", f"alerts in {len(seeds)} runs of {rows:,} rows", "aim, at most"]
    table("False alerts", header, (line(name, *each) for name, each in NOISES.items()))


def _speeds(data, name):
    from river import anomaly, preprocessing

    rows = read_table(data, name)[0]
    dicts = [dict(enumerate(row)) for row in rows[:2000].tolist()]
    named = [{f"x{at}": value for at, value in row.items()} for row in dicts]
    scaler, trees = preprocessing.MinMaxScaler(), anomaly.HalfSpaceTrees(seed=0)
    for row in dicts:
        scaler.learn_one(row)
    scaled, batched, single = (
        list(map(scaler.transform_one, dicts)),
        tamis.Detector(),
        tamis.Detector(),
    )

    def river():
        for row in scaled:
            trees.score_one(row)
            trees.learn_one(row)

    contenders = {
        "river": river,
        "batch": lambda: batched.watch(rows),
        "single": lambda: [single.watch_one(row) for row in named],
    }
    seconds = race(contenders, 3, time.process_time)
    peer, batch = len(dicts) / seconds["river"], len(rows) / seconds["batch"]
    one = len(dicts) / seconds["single"]
    return [name, rows.shape[1], peer, batch, ratio(batch / peer, 20), one, ratio(one / peer)]


def speed(data):
    header = ["table", "columns", "HalfSpaceTrees, rows/s", "watch", "ratio", "watch_one", "ratio"]
    names = ("mammography", "shuttle", "pendigits", "satimage2")
    table("Detecting: speed", header, (_speeds(data, name) for name in names))


PARTS = [tables, held_out, nab, skab, noise, speed]
