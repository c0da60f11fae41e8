"""The regressor beside River and MOA.

`peers` runs their forests in full and takes many minutes, so it runs only when named.
"""

import time
from functools import partial
from statistics import mean

import numpy as np
import pyarrow.parquet as pq
from river.datasets import synth

import tamis
from benchmarks.classify_peers import as_dicts
from benchmarks.harness import aimed, race, ratio, table
from benchmarks.regress_peers import MOA, RIVER, predictions, river_predictions

UNJUDGED = 256
# The least relative error of the learners in `RIVER` and `MOA`, as `peers` prints it.
BEST_PEER = {
    "airfoil": 0.450,
    "kin40k": 0.662,
    "protein": 0.683,
    "elevators": 0.484,
    "pol": 0.202,
    "sml": 0.172,
}
HELD_OUT = ("elevators", "sml")
# Mean absolute errors of River's tree and forest, and of MOA's forest and SOKNL, likewise.
FRIEDMAN = {
    "lea": ("local, abrupt", (5000, 10_000, 15_000), (1.91, 2.27, 2.52, 2.29)),
    "gra": ("global, abrupt", (7000, 14_000), (1.86, 2.48, 2.54, 2.34)),
    "gsg": ("global, gradual", (7000, 14_000), (1.94, 2.54, 2.59, 2.37)),
}
BUDGETS = ("16KiB", "1MiB")
TIMED_PEER_ROWS = 3000


def shared_table(data, name):
    rows = pq.read_table(data / "regress" / f"{name}.parquet")
    X = np.column_stack([column.to_numpy() for column in rows.drop_columns("target").columns])
    return X, rows["target"].to_numpy()


def friedman(kind):
    rows = list(synth.FriedmanDrift(kind, FRIEDMAN[kind][1], 2000, seed=1).take(20_000))
    return np.array([list(x.values()) for x, _ in rows]), np.array([y for _, y in rows])


def error(found, y):
    return float(np.abs(found - y)[UNJUDGED:].mean())


def relative_error(found, y):
    return error(found, y) / error(y.mean(), y)


def coverage(X, y, step=50):
    """Each 50 rows get their intervals before they are learnt."""
    model, held = tamis.Regressor(), []
    model.update(X[:UNJUDGED], y[:UNJUDGED])
    for at in range(UNJUDGED, len(y), step):
        rows, targets = X[at : at + step], y[at : at + step]
        lower, upper = model.predict_interval(rows)
        held.append((lower <= targets) & (targets <= upper))
        model.update(rows, targets)
    share = np.concatenate(held).mean()
    return aimed(f"{share:.1%}", 0.87 <= share <= 0.93)


def errors(data):
    rows, figures = [], []
    for name, best in BEST_PEER.items():
        X, y = shared_table(data, name)
        models = (tamis.Regressor(memory) for memory in ("64KiB", *BUDGETS))
        ours, *others = (relative_error(model.test_then_train(X, y), y) for model in models)
        figures.append([best, ours, *others])
        cells = [f"{best:.3f}", aimed(f"{ours:.3f}", ours <= best), *(f"{e:.3f}" for e in others)]
        rows.append([name + " (held out)" * (name in HELD_OUT), *cells, coverage(X, y)])
    rows.append(["mean", *(f"{mean(column):.3f}" for column in zip(*figures, strict=True)), ""])
    header = ["table", "best peer there", "tamis", *BUDGETS, "90% intervals cover"]
    table("Mean absolute error, over that of predicting the mean", header, rows)


def drift(data):
    rows = []
    for kind, (name, _, theirs) in FRIEDMAN.items():
        X, y = friedman(kind)
        ours = error(tamis.Regressor().test_then_train(X, y), y)
        rows.append([name, aimed(f"{ours:.2f}", ours < min(theirs)), *theirs, coverage(X, y)])
    names = ["River tree", "River forest", "MOA forest", "MOA SOKNL"]
    header = ["drift", "tamis", *names, "90% intervals cover"]
    table("Mean absolute error on River's drifting Friedman streams", header, rows)


def by_row(rows, targets):
    model = tamis.Regressor()
    for row, target in zip(rows, targets, strict=True):
        model.predict_one(row, next_in_stream=True)
        model.update_one(row, target)


def speed(data):
    rows = []
    for name in BEST_PEER:
        X, y = shared_table(data, name)
        dicts, targets = as_dicts((X - X.mean(0)) / (X.std(0) + 1e-12)), y.tolist()
        few = dicts[:TIMED_PEER_ROWS], targets[:TIMED_PEER_ROWS]
        contenders = {
            "batch": lambda X=X, y=y: tamis.Regressor().test_then_train(X, y),
            "by row": partial(by_row, dicts, targets),
            **{
                peer: lambda peer=peer, few=few: river_predictions(RIVER[peer](), *few)
                for peer in ("River Bayesian linear", "River tree")
            },
        }
        seconds = race(contenders, repeats=2, clock=time.process_time).values()
        counts = len(y), len(y), len(few[1]), len(few[1])
        rates = [count / taken / 1000 for count, taken in zip(counts, seconds, strict=True)]
        rows.append([name, *rates, ratio(rates[0] / max(rates[2:]), aim=3)])
    header = [
        "table",
        "tamis",
        "row by row",
        "River Bayesian linear",
        "River tree",
        "batch, to best",
    ]
    table("Thousand rows a second, predicted and learnt by a new regressor", header, rows)


def peers(data):
    streams = {name: (shared_table(data, name), relative_error) for name in BEST_PEER}
    streams |= {kind: (friedman(kind), error) for kind in FRIEDMAN}
    rows = (
        [name, *(measure(predictions(peer, X, y), y) for peer in (*RIVER, *MOA))]
        for name, ((X, y), measure) in streams.items()
    )
    table("The errors of other regressors", ["stream", *RIVER, *MOA], rows)


PARTS = [errors, drift, speed]
