"""Snapshots of every miner and mode, changed and then put to every use."""

import json
from contextlib import suppress
from functools import partial

import tamis
from tests.conformance.subjects import SUBJECTS
from tests.fuzz.mutate import some_bytes, some_snapshot


def _target(name):
    subject, by_key = SUBJECTS[name], name.endswith("by-key")
    rows = subject.stream(2400, 0)
    more, row = subject.stream(600, 1), rows[:1].to_pylist()[0]
    small, large = (65_536, 131_072) if by_key else (8192, 32_768)
    seeds = []
    for memory, count in ((small, 2400), (large, 2400), (large, 2400), (large, 40), (small, 0)):
        miner = subject.make(memory)
        subject.update(miner, rows[:count])
        if isinstance(miner, tamis.Classifier) and count:
            miner.test_then_train(more[:9], delay=5)
        if isinstance(miner, tamis.Classifier | tamis.Regressor) and count:
            miner.observe(more[:3], ids=["a", "b", "c"])
        seeds.append(miner.to_bytes())
    if name == "forecaster-timed":  # one that still waits to learn its step
        subject.update(miner := tamis.Forecaster(small, horizon=2, target="load"), rows[200:205])
        seeds.append(miner.to_bytes())

    def case(random):
        data = random.choice(seeds)
        for _ in range(random.choice([1, 1, 1, 2])):
            with suppress(tamis.SnapshotError):
                data = some_snapshot(random, data)
        miner = tamis.from_bytes(some_bytes(random, data) if random.random() < 0.02 else data)
        sound = tamis.from_bytes(random.choice(seeds))
        uses = [
            lambda: subject.update(miner, more),
            lambda: subject.update_one(miner, row),
            lambda: subject.read(miner, more[:20]),
            lambda: json.dumps(miner.result()),
            lambda: miner.resize(random.choice([small * 3 // 4, large * 2])),
            lambda: miner.merge(sound),
            lambda: (sound.merge(miner), subject.update(sound, more)),
            lambda: tamis.from_bytes(miner.to_bytes()),
            lambda: miner.compact(),
        ]
        if isinstance(miner, tamis.Classifier):
            uses += [lambda: miner.label(["a", "c"], ["ant", "eel"]), lambda: miner.flush()]
        if isinstance(miner, tamis.Regressor):
            uses += [lambda: miner.label(["a", "c"], [1.0, 2.0])]
        for use in random.sample(uses, 4):
            with suppress(tamis.TamisError):
                use()

    return case


TARGETS = {name: partial(_target, name) for name in SUBJECTS}
