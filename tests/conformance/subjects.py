"""The miners under test. A new miner, or a new mode of one, adds a subject here."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

import tamis


@dataclass(frozen=True)
class Subject:
    make: Callable  # (memory) -> miner
    stream: Callable  # (rows, seed) -> table
    update: Callable  # (miner, table)
    update_one: Callable  # (miner, dict)
    read: Callable  # (miner, table): calls every method that only reads
    bad_update: Callable  # (miner): raises TamisError


def mixed_rows(count, seed):
    """Three groups, with an id, a time, a constant, a category, missing cells and spikes."""
    random = np.random.default_rng(seed)
    group = random.integers(3, size=count)
    size = group * 500.0 + random.normal(0, 30, count)
    size[random.random(count) < 0.002] = 1e9
    return pa.table(
        {
            "id": [f"r{seed}-{row}" for row in range(count)],
            "time": pa.array(np.arange(count).astype("datetime64[s]")),
            "size": pa.array(size, mask=random.random(count) < 0.05),
            "heat": (group == 1) * 0.01 + random.normal(0, 0.001, count),
            "site": np.full(count, 7),
            "kind": np.array(["ant", "bee", "cat"])[group],
        }
    )


def _clusterer(timed=False, **options):
    def read(miner, table):
        miner.clusters(), miner.clusters(k=2), miner.events()
        miner.predict(table), miner.outlier_score(table), miner.predict_one(table.to_pylist()[0])

    return Subject(
        make=lambda memory: tamis.Clusterer(memory, **options),
        stream=mixed_rows,
        update=lambda miner, table: miner.update(table, time="time" if timed else None),
        update_one=lambda miner, row: miner.update_one(row, time=row["time"] if timed else None),
        read=read,
        bad_update=lambda miner: miner.update([[1.0], [2.0]]),
    )


def labelled_rows(count, seed):
    """Two features and a category, with some wrong labels and a class that comes late."""
    table = mixed_rows(count, seed).drop_columns("site")
    random = np.random.default_rng(seed)
    kinds = np.where(random.random(count) < 0.05, "ant", table["kind"].to_numpy())
    kinds[1200::9] = "dog"
    side = np.where(random.random(count) < 0.5, "left", "right")
    return table.drop_columns("kind").append_column("side", [side]).append_column("y", [kinds])


def _classifier(**options):
    def read(miner, table):
        row = table.to_pylist()[0]
        miner.predict(table), miner.predict_proba(table), miner.explain(row)
        miner.predict_one(row), miner.predict_proba_one(row, next_in_stream=True)

    return Subject(
        make=lambda memory: tamis.Classifier(memory, target="y", **options),
        stream=labelled_rows,
        update=lambda miner, table: miner.update(table),
        update_one=lambda miner, row: miner.update_one(row, row["y"]),
        read=read,
        bad_update=lambda miner: miner.update([[1.0], [2.0]], ["ant", "eel"]),
    )


def measured_rows(count, seed):
    """The classifier's features, and a target with noise and some wild values."""
    table = labelled_rows(count, seed)
    random = np.random.default_rng(seed)
    target = 1e6 + 900 * table["heat"].to_numpy() + (table["side"].to_numpy() == "left")
    target += random.normal(0, 0.1, count) + 1e9 * (random.random(count) < 0.002)
    return table.drop_columns("y").append_column("y", [target])


def _regressor():
    def read(miner, table):
        row = table.to_pylist()[0]
        miner.predict(table), miner.predict_interval(table, 0.5), miner.predict_table(table)
        miner.predict_one(row), miner.predict_one(row, next_in_stream=True)

    return Subject(
        make=lambda memory: tamis.Regressor(memory, target="y"),
        stream=measured_rows,
        update=lambda miner, table: miner.update(table),
        update_one=lambda miner, row: miner.update_one(row, row["y"]),
        read=read,
        bad_update=lambda miner: miner.update(measured_rows(2, 0), ["1.5", "many"]),
    )


def load_rows(count, seed):
    """A season that follows the heat, with spikes. Rows come in a burst, and then with outages."""
    random, rows = np.random.default_rng(seed), np.arange(count)
    heat = random.normal(size=count)
    load = 1e6 + 5 * np.sin(rows * np.pi / 12) + np.append([0, 0, 0], heat)[:count]
    load += random.normal(0, 0.1, count) + 1e9 * (random.random(count) < 0.002)
    seconds = np.maximum(rows - 100, 0) * 40 + rows // 700 * 5000
    heat = pa.array(heat, mask=random.random(count) < 0.05)
    return pa.table({"time": seconds.astype("datetime64[s]"), "load": load, "heat": heat})


def _forecaster(timed=False, **options):
    def update_one(miner, row):
        plain = timed and not miner.by
        miner.update_one(row["load"] if plain else row, time=row["time"] if timed else None)

    return Subject(
        make=lambda memory: tamis.Forecaster(memory, horizon=2, target="load", **options),
        stream=load_rows,
        update=lambda miner, table: miner.update(table, time="time" if timed else None),
        update_one=update_one,
        read=lambda miner, table: (miner.forecast(0.5), miner.forecast_values(), miner.seasons),
        bad_update=lambda miner: miner.update(["1.5", "many"]),
    )


def visits(count, seed):
    """Skewed pages, some of them long, with a little disorder in time."""
    random = np.random.default_rng(seed)
    pages = random.zipf(1.15, (count, 3)) % 5000
    return pa.table(
        {
            "time": np.arange(count) + random.integers(30, size=count),
            "page": [f"/p{page}" + ("" if page % 7 else "/more" * 4) for page in pages[:, 0]],
            "user": pages[:, 1],
            "size": random.lognormal(3, 2, count),
            "basket": pa.array(pages.tolist(), pa.list_(pa.int64())),
        }
    )


def _frequent(*item, time=None, weight=None, **options):
    def update_one(miner, row):
        value = row[item[0]] if len(item) == 1 else row
        miner.update_one(value, time=row.get(time), weight=row.get(weight))

    def read(miner, table):
        miner.top(5), miner.above(0.01, certain=True), miner.total
        if options.get("baskets"):
            miner.estimate(1), miner.pairs(), miner.rules()
        else:
            miner.estimate(table.to_pylist()[0])

    return Subject(
        make=lambda memory: tamis.FrequentItems(memory, item=item, **options),
        stream=visits,
        update=lambda miner, table: miner.update(table, time=time, weights=weight),
        update_one=update_one,
        read=read,
        bad_update=lambda miner: miner.update(visits(3, 0), time=time, weights=[1, -1, 1]),
    )


def faulty_rows(count, seed):
    """A shift that passes and one that settles, beside the spikes."""
    table = mixed_rows(count, seed).drop_columns("site")
    rows = np.arange(count)
    heat = table["heat"].to_numpy() + 0.1 * ((rows // 100 == 7) | (rows > 1700))
    return table.drop_columns("heat").append_column("heat", [heat]).rename_columns({"kind": "side"})


def _detector(watching=True, **options):
    def update(miner, table):
        miner.watch(table, "time") if watching else miner.update(table)

    def update_one(miner, row):
        miner.watch_one(row, row["time"]) if watching else miner.update_one(row)

    def read(miner, table):
        miner.score(table), miner.score_one(table.to_pylist()[0]), miner.alerts()

    return Subject(
        make=lambda memory: tamis.Detector(memory, **options),
        stream=faulty_rows,
        update=update,
        update_one=update_one,
        read=read,
        bad_update=lambda miner: miner.watch([[1.0], [2.0]]),
    )


_USELESS = {"frequent": "size", "forecast": "heat"}


def _by_key(each, keys):
    """Keys come all through the stream, so that shares are cut and then run out."""

    def stream(count, seed):
        random = np.random.default_rng(seed)
        devices = random.integers(1 + np.minimum(np.arange(count) // 40, keys))
        table = each.stream(count, seed)
        table = table.drop_columns({"side"} & set(table.column_names))
        return table.append_column("device", [pa.array(devices, mask=random.random(count) < 0.02)])

    def read(miner, table):
        miner.result(), miner.keys(), miner.roles
        if miner.kind not in ("frequent", "forecast"):
            miner.predict(table)

    return Subject(
        make=lambda memory: tamis.PerKey(each.make(memory), "device", memory),
        stream=stream,
        update=each.update,
        update_one=lambda miner, row: miner.update_one(row, *filter(None, [row.get("y")])),
        read=read,
        bad_update=lambda miner: miner.update(
            stream(500, 0).select(["device", _USELESS.get(miner.kind, "id")])
        ),
    )


SUBJECTS = {
    "classifier": _classifier(),
    "classifier-published": _classifier(published=True),
    "clusterer": _clusterer(),
    "clusterer-published": _clusterer(published=True),
    "clusterer-fading": _clusterer(half_life=700, k=3),
    "clusterer-timed": _clusterer(half_life="10m", timed=True),
    "frequent": _frequent("page"),
    "frequent-published": _frequent("user", published=True, interval=500),
    "frequent-row-window": _frequent("page", "user", window=700, weight="size"),
    "frequent-window": _frequent("page", window="2h", time="time"),
    "frequent-fading": _frequent("user", half_life="5s", time="time", interval=500),
    "frequent-near": _frequent("size", "user", tolerance=1.5, window=2000),
    "frequent-baskets": _frequent("basket", baskets=True, per="hour", time="time"),
    "detector": _detector(settle=400),
    "detector-by-key": _by_key(_detector(watching=False), keys=2),
    "forecaster": _forecaster(predictors=["heat"]),
    "forecaster-timed": _forecaster(timed=True, step="1m"),
    "forecaster-by-key": _by_key(_forecaster(), keys=2),
    "regressor": _regressor(),
    "regressor-by-key": _by_key(_regressor(), keys=2),
    "classifier-by-key": _by_key(_classifier(), keys=2),
    "clusterer-by-key": _by_key(_clusterer(), keys=5),
    "frequent-by-key": _by_key(_frequent("page", "user"), keys=30),
}
