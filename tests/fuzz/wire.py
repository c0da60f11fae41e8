"""What comes over a network: packets for the server's workers, and Arrow rows."""

import msgspec

from tamis.server.limits import Limits
from tamis.server.mining import Mine
from tamis.server.models import open_upload
from tamis.wire.messages import Report, Status, Upload
from tamis.wire.packets import pack
from tamis.wire.rows import decode_rows, encode_rows
from tamis.wire.work import Call, Terms, Work
from tests.conformance.subjects import visits
from tests.fuzz.jobs import ERROR, RECIPES, readings, started
from tests.fuzz.mutate import some_bytes, some_snapshot, some_value

ID = "0" * 32


def _some_packet(random, header, parts):
    way, parts = random.random(), list(map(bytes, parts))
    if way < 0.2:
        return some_bytes(random, pack(header, parts))
    if way < 0.7:
        return pack(some_value(random, msgspec.json.decode(msgspec.json.encode(header))), parts)
    change = some_bytes if isinstance(header, Work) else some_snapshot
    return pack(header, [change(random, parts[0]), *parts[1:]])


def _packets():
    seeds = [(recipe, [started(recipe).to_bytes()]) for recipe in RECIPES]
    calls = [Call(0, "step"), Call(0, "unseen", 5), Call(0, "idle", 9), Call(0, "release", 9, 400)]
    work = Work(calls, settle=True), [encode_rows(readings(301, 20))]

    def case(random):
        recipe, parts = random.choice(seeds)
        mine, way = Mine(Limits()), random.random()
        if way < 0.25:
            about = {"name": "a", "job": "b", "source": "c", "run": ID, "lineage": ID}
            upload = Upload(Report(recipe=recipe, status=Status(), **about), (0, 1, 0))
            open_upload(_some_packet(random, upload, parts), Limits())
            return
        about = {"job": "b", "lineage": ID, "epoch": 0, "predictions": True, "forgiving": True}
        terms = Terms(recipe=recipe, error=ERROR, **about), parts
        mine.open(0, _some_packet(random, *terms) if way < 0.6 else pack(*terms))
        mine.work(0, 1, pack(*work) if way < 0.6 else _some_packet(random, *work))

    return case


def _rows():
    seeds = [bytes(encode_rows(rows)) for rows in (readings(0, 3), *visits(3, 0).to_batches())]

    def case(random):
        batch = decode_rows(some_bytes(random, random.choice(seeds)))
        assert len(decode_rows(encode_rows(batch))) == len(batch)

    return case


TARGETS = {"packet": _packets, "rows": _rows}
