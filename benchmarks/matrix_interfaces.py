"""The same job and the same rows through each interface. The batch call is the baseline."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

import tamis
from benchmarks.agent_rig import scratch
from benchmarks.frequent import labelled, one_by_one, zipf
from benchmarks.harness import command, flags, python, race, table
from benchmarks.scale import NAMES, rows_of
from benchmarks.server_offload import agent_rates
from tamis import river, sklearn
from tamis.agent.job import load_job
from tamis.agent.runner import Agent
from tamis.pipeline.recipe import Recipe
from tests.agent.rig import write_job
from tests.server.rig import Puppet, ServerProcess

ROWS, SINGLE_ROWS, BATCH = 500_000, 10_000, 65_536
CLUSTER, CLASSIFY = {"task": "cluster"}, {"task": "classify", "label": "label"}
FREQUENT, LABELLED = {"task": "frequent", "item": "item"}, [*NAMES, "label"]
BY_KEY = {"by": "device", "memory": "1MiB"}
JOBS = {
    "cluster": (CLUSTER, NAMES),
    "… with a half-life": (CLUSTER | {"half_life": "100000"}, NAMES),
    "… by 10 keys": (CLUSTER | BY_KEY, ["device", *NAMES]),
    "classify": (CLASSIFY, LABELLED),
    "… with labels 100 rows late": (CLASSIFY | {"label_delay": 100}, LABELLED),
    "frequent": (FREQUENT, ["item"]),
    "… in a window": (FREQUENT | {"window": "100000"}, ["item"]),
    "… in baskets of 3": (FREQUENT | {"item": "goods", "baskets": True}, ["goods"]),
}
ADAPTERS = {
    "cluster": (sklearn.Clusterer, river.Clusterer),
    "… with a half-life": [
        partial(adapter.Clusterer, half_life=100_000) for adapter in (sklearn, river)
    ],
    "classify": (sklearn.Classifier, river.Classifier),
}


def _stream(count):
    X, labels = rows_of(count, 1)
    goods = [labelled(zipf(1.1, count, seed, 1000)) for seed in range(3)]
    columns = dict(zip(NAMES, X.T.round(3), strict=True)) | {
        "label": labelled(labels, "class-"),
        "device": labelled(np.random.default_rng(0).integers(10, size=count), "device-"),
        "item": labelled(zipf(1.1, count)),
        "goods": pc.binary_join_element_wise(*goods, ","),
    }
    return pa.record_batch(columns)


def _rate(rows, contender):
    return len(rows) / race({0: contender}, repeats=1)[0] / 1000


def _batches(mine, rows):
    pipeline = Recipe([mine]).pipeline(0)
    for start in range(0, len(rows), BATCH):
        pipeline.step(rows[start : start + BATCH])
    return pipeline.miner


def _row_by_row(make, method, rows):
    """Return the rate at which a new model learns dicts, or items, one a call."""
    if "label" in rows.column_names:
        pairs = list(zip(rows.select(NAMES).to_pylist(), rows["label"].to_pylist(), strict=True))

        def learn_all():
            learn = getattr(make(), method)
            for row, label in pairs:
                learn(row, label)

        return _rate(rows, learn_all)
    values = rows if rows.num_columns > 1 else rows.column(0)
    values = pc.split_pattern(values, ",") if "goods" in rows.column_names else values
    return _rate(rows, partial(one_by_one, make, method, values.to_pylist()))


def _adapted(name, rows):
    if name not in ADAPTERS:
        return "-", "-"
    in_sklearn, in_river = ADAPTERS[name]
    frame = rows.to_pandas()
    fit = partial(in_sklearn().fit, frame[NAMES], frame.get("label"))
    return _rate(rows, fit), _row_by_row(in_river, "learn_one", rows[:SINGLE_ROWS])


def _command_rate(folder, rows, task, **options):
    csv.write_csv(rows, path := folder / "rows.csv")
    return _rate(rows, command(task, path, *flags(options)))


def _mined(server, folder, stream):
    for number, (name, (mine, columns)) in enumerate(JOBS.items()):
        rows = stream.select(columns)
        make, few = Recipe([mine]).pipeline(0).miner.copy, rows[:SINGLE_ROWS]
        agents = agent_rates(server, folder / str(number), mine, few, seconds=0.7)
        yield [
            name,
            _rate(rows, partial(_batches, mine, rows)),
            "-" if "label_delay" in mine else _row_by_row(make, "update_one", few),
            _command_rate(folder, rows, **mine),
            *_adapted(name, rows),
            *(rate / 1000 for rate in agents),
        ]
    series, plan = stream.select(["x0"]), {"window": 60, "query": "avg(abs(x0))"}
    fit = partial(sklearn.Sieve(**plan).fit, series.to_pandas())
    call, whole = partial(tamis.sieve, series, **plan), partial(_command_rate, folder, series)
    yield ["sieve", _rate(series, call), "-", whole("sieve", **plan), _rate(series, fit), *"---"]


def mining(_):
    header = ["job", "batch", "single rows", "command", "scikit-learn", "River", "agent", "server"]
    with scratch() as folder, ServerProcess(folder) as server:
        table("Each job through each interface", header, _mined(server, folder, _stream(ROWS)))


def _uses(server, folder, mine, rows):
    """Return the seconds of each way to use a model that has learnt these rows."""
    folder.mkdir()
    _batches(mine, rows).save(model := folder / "model.tamis")
    _batches(mine, rows[::-1]).save(other := folder / "other.tamis")
    csv.write_csv(rows, source := folder / "rows.csv")
    first, second = (Puppet(server, folder.name, mine).mine(rows) for _ in range(2))
    first.upload()
    merging = "merge", model, other, "--memory", "32KiB", "--out", folder / "merged.tamis"
    job = write_job(folder, source={"file": "rows.csv"}, mine=[mine])
    with Agent(load_job(job)) as agent:
        while agent.ingest.step(0.1, 1, 1):
            pass
        uses = {
            "call: load, and give the result": lambda: tamis.load(model).result(),
            "command: the same, by `inspect`": command("inspect", model),
            "… with `--report`": command("inspect", model, "--report", folder / "report.html"),
            "command: `merge` two, resize and save": command(*merging),
            f"command: `predict` {len(rows):,} rows": command("predict", model, source),
            "baseline: import Numba and PyArrow": python("-c", "import numba, pyarrow"),
            "agent: save a checkpoint": agent.save,
            "server: upload": second.upload,
            "server: merge two, and give the result": partial(server.job, folder.name),
        }
        if mine is FREQUENT:
            uses = {name: use for name, use in uses.items() if "predict" not in name}
        return race(uses, repeats=1)


def saved_models(_):
    stream, found = _stream(ROWS // 5), {}
    with scratch() as folder, ServerProcess(folder) as server:
        for name in ("cluster", "classify", "frequent"):
            mine, columns = JOBS[name]
            found[name] = _uses(server, folder / name, mine, stream.select(columns))
    rows = [
        [use, *(each[use] * 1e3 if use in each else "-" for each in found.values())]
        for use in found["cluster"]
    ]
    table("A model through each interface", ["milliseconds", *found], rows)
