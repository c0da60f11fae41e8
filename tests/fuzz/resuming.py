"""Checkpoints whose place in the source, first lines or held lines do not agree with the rest."""

import gzip
import json
import zlib
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from msgspec.structs import replace

from tamis.agent.feeds.spool import Spool
from tamis.agent.ingest import Ingest
from tamis.agent.job import job_of
from tamis.agent.state import Checkpoint, Header
from tests.fuzz.mutate import some_bytes, some_value

LINEAGE = "0" * 32
JSON = b'{"door": "A", "kg": 1.5, "at": {"floor": 2}}\n{"door": "B", "kg": 2, "on": true}\n'
CSV = b'A;1,5;31/01/2024\n"B\nC";2;01/02/2024\n'
FILES = {
    "long.jsonl": JSON * 150,
    "short.jsonl": JSON,
    "long.csv": b"door;kg;day\n" + CSV * 100 + b'"open\n',
    "short.csv": b"door;kg;day\n",
    "whole.csv.gz": gzip.compress(b"door;kg;day\n" + CSV * 100 + b"cut\n", mtime=0),
}
# The brokers' feeds are never opened, so their addresses are only names.
SOURCES = [
    *(({"file": name, "follow": not name.endswith("gz")}, None) for name in FILES),
    ({"generate": "labelled", "rows": 300}, None),
    ({"generate": "telescopes", "rows": 300}, None),
    ({"mqtt": "mqtt://127.0.0.1:1", "topic": "a"}, {"rows": 2, "topics": {"a": 7}}),
    ({"kafka": "127.0.0.1:1", "topic": "a"}, [["a", 0, 5, 7, 9, True], ["a", 1, 0]]),
]
BOMB = zlib.compress(bytes(100 << 20), 1)


def _go_on(ingest, folder):
    if not ingest.feed.of_messages:
        ingest.open(LINEAGE, b"")
        with closing(ingest.feed):
            for _ in range(3):
                ingest.step(0, 1, 1)
        return
    for _ in range(2):
        block = ingest.decoder.admit(JSON)
        ingest.branches[0].take(block, ingest.decoder)
        ingest.mine_gathered()
    if ingest.feed.name.startswith("kafka"):
        for topic, number, *_ in ingest.feed.position():
            ingest.feed._start_of((topic, number))
        return
    with closing(Spool(folder / "spool", ingest.feed._saving)) as spool:
        spool.append([b"{}"])
        spool.commit()
        spool.read(100)
        spool.forget(spool.position)
    (folder / "spool").unlink()


def _some_decoder(random, data):
    state, way = msgspec.msgpack.decode(data), random.random()
    if way < 0.1:
        return some_bytes(random, data)
    if way < 0.55 and state["head"]:
        head = zlib.decompress(state["head"])
        others = [head * 3, head[:-1], b"\n", *FILES.values()]
        head = random.choice(others) if way < 0.2 else some_bytes(random, head)
        state["head"] = BOMB if way < 0.11 else zlib.compress(head)
    elif way < 0.7:
        state["held"] = some_bytes(random, random.choice([JSON, CSV])) + b"\n"
    else:
        state = some_value(random, state)
    return msgspec.msgpack.encode(state)


def _resuming():
    keeper, seeds = TemporaryDirectory(), []
    for name, data in FILES.items():
        Path(keeper.name, name).write_bytes(data)
    for source, position in SOURCES:
        item = {"labelled": "label", "telescopes": "telescope"}.get(source.get("generate"), "door")
        tables = {"source": source, "mine": [{"task": "frequent", "item": item, "memory": "8KiB"}]}
        ingest = Ingest(job := job_of(tables, Path(keeper.name, "job.toml")))
        _go_on(ingest, Path(keeper.name))
        header = Header(job="job", lineage=LINEAGE, recipe=job.recipe, source=ingest.feed.name)
        header.position = position or ingest.feed.position()
        pipelines = [ingest.branches[0].pipeline.to_bytes()]
        seeds.append((job, Checkpoint(header, pipelines, ingest.decoder.to_bytes())))
    for name, data in FILES.items():
        if not name.endswith("gz"):
            Path(keeper.name, name).write_bytes(data + b'";3;02/02/2024\n' + JSON + CSV)

    def case(random):
        job, saved = random.choice(seeds)
        if random.random() < 0.4:
            position = some_value(random, json.loads(json.dumps(saved.header.position)))
            saved = replace(saved, header=replace(saved.header, position=position))
        else:
            saved = replace(saved, decoder=_some_decoder(random, saved.decoder))
        (ingest := Ingest(job)).restore(Checkpoint.from_bytes(saved.to_bytes()))
        _go_on(ingest, Path(keeper.name))
        assert ingest.branches[0].pipeline.account.balanced
        ingest.decoder.to_bytes()

    return case


TARGETS = {"resuming": _resuming}
