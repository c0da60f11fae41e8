"""Small runs that between them call every kernel, in each form that it is compiled for."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from tamis.columns.separated import filled_lines
from tamis.core.needs import Needs
from tamis.miners.classify.model import Classifier
from tamis.miners.cluster.model import Clusterer
from tamis.miners.frequent.model import FrequentItems
from tamis.pipeline.stages.sieves import AuditedSieve
from tamis.sieving.api import sieve
from tamis.sources.blocks import Block
from tamis.sources.options import ReadOptions
from tamis.sources.text import TextParser

_ROWS = 30_000
_QUERIES = [
    "avg(a)",
    "max(a) - min(b) + stddev(a)",
    "count(*) filter (where a > 9)",
    "sum(a) / count(b) group by word",
    "count(*) group by word order by count(*) desc limit 3",
]
_SIEVE_OPTIONS: list[dict[str, Any]] = [
    {"distance": "absolute"},
    {"distance": "model"},
    {"anchor": "clock"},
    {"step": "1m"},
    {"time": None, "step": None},
    {"time": "b", "step": 0.01},
    {"time": "group", "step": 2},
]


def _table() -> pa.Table:
    random = np.random.default_rng(0)
    group = random.zipf(1.2, _ROWS) % 5000
    return pa.table(
        {
            "time": np.sort(random.integers(2000, size=_ROWS)).astype("datetime64[s]"),
            "a": random.normal(9, 1, _ROWS) + group % 3 * 9,
            "b": random.normal(9, 1, _ROWS),
            "group": group,
            "word": [f"word {number % 7}" for number in group.tolist()],
        }
    )


def _cycle(miner: Any) -> None:
    miner.result()
    miner.compact()
    miner.merge(miner.copy())
    miner.resize(miner.memory // 2)


def _cluster() -> None:
    """the clusterer"""
    table = _table()
    for options in list[dict[str, Any]]([{}, {"half_life": "10m", "k": 3}, {"published": True}]):
        miner = Clusterer(columns=["a", "b"], **options)
        miner.update(table, time="time")
        miner.update_one({"a": 1.0, "b": 2.0}, time=0 if "half_life" in options else None)
        miner.predict(table[:9]), miner.predict_one([1.0, 2.0])
        _cycle(miner)


def _classify() -> None:
    """the classifier"""
    table, miner = _table(), Classifier(columns=["a", "b"], target="word")
    miner.update(table)
    miner.test_then_train(table[:600], delay=5)
    miner.flush()
    miner.observe(table[:2], ids=[1, 2])
    miner.label([1, 2], ["word 1", "word 2"])
    miner.update_one([1.0, 2.0], "word 1")
    miner.predict_proba(table[:9]), miner.predict_one([1.0, 2.0]), miner.explain([1.0, 2.0])
    _cycle(miner)


def _frequent() -> None:
    """the counters"""
    table = _table()
    modes: list[dict[str, Any]] = [{}, {"published": True}, {"window": "5m"}, {"window": 500}]
    modes += [{"half_life": "1s"}, {"half_life": 50}]
    for options in modes:
        for item in ("group", "word", ["group", "word"]):
            miner = FrequentItems("16KiB", item=item, **options)
            miner.update(table, time="time")
            miner.update(table[-9:], time="time", weights="b")
            miner.estimate(table[:1].to_pylist()[0])
            _cycle(miner)
    for value in ("word", 7):
        miner = FrequentItems()
        for _ in range(3):
            miner.update_one(value)
        miner.result()
    near, baskets = FrequentItems("16KiB", tolerance=0.01), FrequentItems("16KiB", baskets=True)
    near.update(table["a"])
    near.estimate(9.0)
    baskets.update([[row % 50, row % 7, row] for row in range(3000)])
    _cycle(near)
    _cycle(baskets)


def _sieve() -> None:
    """the sieve"""
    table = _table()
    clock: dict[str, Any] = {"time": "time", "step": "1s", "window": 12}
    shuffled = table.take(np.random.default_rng(0).permutation(_ROWS))
    for rows in (table, shuffled):
        for query in _QUERIES:
            sieve(rows, query=query, **clock).result()
    for options in _SIEVE_OPTIONS:
        sieve(table, query="avg(a)", **clock | options).training_set()
    for key in ("word", '"group"'):
        join = f"select count(*) from x join y using ({key})"
        sieve({"x": table, "y": table}, query=join, **clock).result()
    AuditedSieve("avg(a)", 0.1, "time", "1s", 12).keeps(table.to_batches()[0])


def _read() -> None:
    """the readers"""
    filled_lines(lines := b"word\n" * 500_000, len(Block(lines)))
    for header, line in ((b"a,word\n", b'1.5,"word"\n'), (b"", b'{"a": 1.5, "b": "word"}\n')):
        parser = TextParser(Block(header + line * 300), Needs(), ReadOptions())
        parser.hasten()
        parser.parse(Block(line * 300, 302))


REHEARSALS: list[Callable[[], None]] = [_cluster, _classify, _frequent, _sieve, _read]
