"""The pieces that need no server: packets, rows, the schema's steps, workers and routes."""

import asyncio
import sqlite3
from contextlib import closing, suppress
from itertools import groupby

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tamis.agent.fleet.routing import Context, Route, next_route
from tamis.agent.optimizer import Load, Plan
from tamis.core.errors import InputError, TamisError
from tamis.server.database import STEPS, open_database
from tamis.server.workers import Worker
from tamis.wire.packets import pack, unpack
from tamis.wire.rows import decode_rows, encode_rows

ROWS = pa.record_batch(
    {"x": [1.5, None], "at": pa.array([1, 2], pa.timestamp("ns", "UTC")), "basket": [["a"], []]}
)
STRAINED = Plan(memory=65536, cpu=0.25, wants_server=True, capacity=1000)
WIDE = Context(bandwidth=1e7, row_bytes=40)


def stream(batch, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def test_rows_keep_their_types_and_codes_become_values():
    assert decode_rows(encode_rows(ROWS)).equals(ROWS)
    coded = pa.record_batch(
        {"door": pa.array(["A", "A"]).dictionary_encode(), "none": [None, None]}
    )
    assert decode_rows(encode_rows(coded)).to_pydict() == coded.to_pydict()


@pytest.mark.parametrize(
    "data",
    [
        stream(ROWS, compression="zstd"),
        stream(pa.record_batch({"many": pa.nulls(10**6)})),
        stream(pa.record_batch({"door": pa.array(["A"]).dictionary_encode()})),
        b"",
    ],
    ids=["compressed", "nulls", "dictionary", "empty"],
)
def test_rows_that_could_outgrow_their_packet_are_refused(data):
    with pytest.raises(InputError, match="cannot be used"):
        decode_rows(data)


@given(st.integers(0, 10**6), st.integers(1, 255))
def test_a_damaged_packet_is_refused_or_unchanged(place, flip):
    packet = bytearray(pack({"a": 1}, [b"part" * 50]))
    packet[place % len(packet)] ^= flip
    with suppress(TamisError):
        assert unpack(bytes(packet), dict, 1 << 20) == ({"a": 1}, [b"part" * 50])


def test_a_step_of_the_schema_is_taken_whole_or_not_at_all(tmp_path):
    path, step = tmp_path / "server.db", "ALTER TABLE agents ADD COLUMN note TEXT DEFAULT 'new'"
    with closing(open_database(path)) as database, database:
        database.execute("INSERT INTO agents VALUES ('a', '{}')")
    with pytest.raises(InputError, match="no such table"):
        open_database(path, [*STEPS, f"{step}; DROP TABLE absent"])
    with closing(open_database(path, [*STEPS, step])) as database:
        assert database.execute("SELECT id, note FROM agents").fetchall() == [("a", "new")]
    with pytest.raises(InputError, match=f"schema {len(STEPS) + 1}, newer"):
        open_database(path)


def test_another_programs_file_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other")) as database:
        database.execute("CREATE TABLE mine (x)")
    (tmp_path / "text").write_text("not a database" * 99)
    for name in ("other", "text"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(InputError, match="cannot use"):
            open_database(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before


def test_a_worker_that_dies_costs_one_request(refused):
    async def calls():
        with closing(Worker("importlib:import_module", "os")) as worker:
            first = await worker.call("getpid")
            with refused(422, "ended its process"):
                await worker.call("_exit", 1)
            assert await worker.call("getpid") != first

    asyncio.run(calls())


def replay(frames):
    """Play (rows offered, context) frames for a device that mines 1,000 rows in one."""
    route, routes = Route(), []
    for offered, context in frames:
        plan = replace(STRAINED, wants_server=offered > 1000 or route.way != "model")
        handled = min(offered, 1000) if route.way == "model" else offered
        load = Load(
            offered, handled, busy=handled / 1000 if route.way == "model" else 0.1, mining=0.9
        )
        routes.append(route := next_route(route, plan, load, context))
    return routes


def test_a_day_of_load_and_bandwidth():
    thin = Context(bandwidth=50_000, row_bytes=40, kept=0.5, most_k=10)
    day = [(500, WIDE), (9000, WIDE), (9000, replace(thin, bandwidth=3e5)), (9000, thin)]
    day += [(9000, None), (9000, replace(thin, bandwidth=100)), (9000, WIDE), (100, WIDE)]
    routes = replay(frame for frame in day for _ in range(600))
    ways = [way for way, _ in groupby(route.way for route in routes)]
    assert ways == ["model", "rows", "aggregated", "sieved", "model", "rows", "model"]
    assert max(route.k for route in routes) == 4.5
    assert sum(bool(route.reason) for route in routes) == 7


def test_a_wavering_load_does_not_flap():
    routes = replay((3000 if frame % 16 < 4 else 300, WIDE) for frame in range(1000))
    assert sum(bool(route.reason) for route in routes) <= 8


@given(st.lists(st.tuples(st.floats(0, 1e7), st.floats(1, 1e9), st.floats(1, 100)), max_size=30))
def test_the_sieve_never_passes_the_error_bound(frames):
    routes = replay((rate, Context(link, 40, most_k=most)) for rate, link, most in frames)
    assert all(1 <= route.k <= frame[2] for route, frame in zip(routes, frames, strict=True))
