"""Offload and comparison: the protocol by hand, then whole agents with failures."""

import tomllib
import uuid
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from tamis.agent.fleet.link import Link
from tamis.agent.fleet.offload import Offload
from tamis.agent.fleet.remote_pipeline import RemotePipeline
from tamis.agent.fleet.session import Session
from tamis.core.errors import TamisError
from tamis.pipeline.step import Pipeline
from tamis.wire.messages import Enrolment
from tamis.wire.packets import pack, unpack
from tamis.wire.rows import encode_rows
from tamis.wire.work import Call, Done, Terms, Work
from tests.agent.rig import AgentProcess, account, models, read_lines, until, write_job
from tests.server.rig import Puppet, Wire

ZIPF = {"generate": "zipf", "rate": 20_000}
ITEMS = [{"task": "frequent", "item": "item", "memory": "8KiB"}]
LABELLED = {"generate": "labelled", "rate": 3000}
ALWAYS = {"offload": "always", "fold": 0}


def open_session(puppet, epoch=1):
    terms = Terms(job="job", lineage=puppet.lineage, epoch=epoch, recipe=puppet.about.recipe)
    path = f"/api/sessions/{uuid.uuid4().hex}"
    puppet.client.send("PUT", path, pack(terms, [puppet.pipelines[0].to_bytes()]), timeout=120)

    def work(number, doors):
        rows = encode_rows(
            doors if isinstance(doors, pa.RecordBatch) else pa.record_batch({"door": doors})
        )
        packet = pack(Work([Call(0, "step")], settle=True), [rows])
        answer = puppet.client.send("POST", f"{path}/work/{number}", packet, timeout=120)
        return Pipeline.opened(puppet.pipelines[0].task, unpack(answer, Done)[1][0]).miner.rows

    return work


@pytest.fixture
def unbroken(tmp_path, run):
    """Run a job with no server and no pace, on as many rows as a folder has had. Return its own."""

    def unbroken(folder, source, **tables):
        source = {"generate": source["generate"], "rows": account(folder).received}
        assert run("agent", write_job(tmp_path / "unbroken", source=source, **tables)).status == 0
        return tmp_path / "unbroken"

    return unbroken


def offloads(device, rows=1000):
    """Stop a device once a server has mined so many more of its rows."""
    before = device.account.get("offloaded", 0)
    device.wait(lambda: device.account.get("offloaded", 0) > before + rows)
    device.stop()


def test_a_repeated_packet_counts_once_and_one_out_of_turn_not_at_all(server, job, refused):
    work = open_session(Puppet(server, job).mine(pa.record_batch({"door": ["A"]})))
    assert [work(1, ["A", "B"]), work(1, ["A", "B"]), work(2, ["C"])] == [3, 3, 4]
    for number in (1, 4):
        with refused(409, "out of turn"):
            work(number, ["D"])
    assert work(3, ["D"]) == 5


def test_a_new_epoch_fences_the_old_session(server, job, refused):
    puppet = Puppet(server, job)
    old, new = open_session(puppet, epoch=1), open_session(puppet, epoch=3)
    with refused(404, "no such session"):
        old(1, ["A"])
    with refused(409, "has gone on"):
        open_session(puppet, epoch=2)
    assert new(1, ["A"]) == 1


def test_rows_that_cannot_be_mined_end_the_session(server, job, refused):
    work = open_session(Puppet(server, job))
    with refused(422, "of type"):
        work(1, pa.record_batch({"door": [{"a": 1}]}))
    with refused(404, "no such session"):
        work(1, ["A"])


def test_the_server_preprocesses_and_mines_as_the_device_would(server, job, device, unbroken):
    tables = {
        "preprocess": [{"filter": "x0 > 0.2"}],
        "mine": [{"task": "classify", "label": "label"}, {"task": "cluster", "ignore": "label"}],
    }
    offloads(north := device("north", source=LABELLED, server=ALWAYS, **tables))
    here, rows = unbroken(north.folder, LABELLED, **tables), account(north.folder)
    assert models(north.folder) == models(here)
    assert rows.offloaded and rows.balanced and not rows.queued
    assert (rows.mined + rows.offloaded, rows.filtered) == (
        account(here).mined,
        account(here).filtered,
    )
    assert server.job(job)["miners"][0]["account"]["offloaded"] == rows.offloaded


def test_each_prediction_comes_out_once_through_a_failure(device, wire, unbroken):
    tables = {"mine": [{"task": "classify", "label": "label"}], "output": {"predictions": "out"}}
    sprung = wire.trap("/work/9 ", delivered=True, then_cut=True)
    north = device("north", source=LABELLED, server=ALWAYS | {"url": wire.url}, **tables)
    north.logs("mining here again")
    north.stop()
    here = unbroken(north.folder, LABELLED, **tables)
    assert sprung.is_set()
    assert read_lines(north.folder / "out") == read_lines(here / "out")


@pytest.mark.parametrize("delivered", [False, True])
@pytest.mark.parametrize("then_cut", [False, True])
def test_a_lost_packet_or_answer_loses_no_row(device, wire, unbroken, delivered, then_cut, caplog):
    sprung = wire.trap("/work/4 ", delivered=delivered, then_cut=then_cut)
    north = device("north", source=ZIPF, mine=ITEMS, server=ALWAYS | {"url": wire.url})
    north.wait(sprung.is_set)
    if then_cut:
        north.logs("mining here again")
        north.stop()
    else:
        offloads(north)
    here, rows = unbroken(north.folder, ZIPF, mine=ITEMS), account(north.folder)
    assert rows.mined + rows.offloaded == rows.received
    assert then_cut or "has failed" not in caplog.text
    assert models(north.folder) == models(here)


def test_rows_that_neither_side_can_mine_are_never_passed_over(server, job):
    puppet = Puppet(server, job)
    link = Link(puppet.client, Enrolment(puppet.id, "puppet", ""), None, 0)
    terms = Terms(job=job, lineage=puppet.lineage, epoch=1, recipe=puppet.about.recipe)
    offload = Offload(link, terms, [pipeline := RemotePipeline(puppet.pipelines[0], 0)], print)
    with suppress(TamisError):
        pipeline.step(pa.record_batch({"door": [{"a": 1}]}))
    for _ in range(2):
        with pytest.raises(TamisError):
            offload.settle()


@pytest.mark.parametrize(("seconds", "least", "most"), [(0.01, 2 << 20, 6 << 20), (5, 0, 1 << 19)])
def test_packets_are_as_large_as_the_server_mines_in_good_time(seconds, least, most):
    def send(method, path, body=b"", timeout=0):
        sizes.append(int.from_bytes(body[:8], "little"))
        return pack(Done(seconds=seconds))

    sizes, rows = [], pa.record_batch({"x": np.arange(1 << 17)})
    link = SimpleNamespace(bandwidth=1e9, most_body=32 << 20, send=send, note_transfer=min)
    session = Session(link, {}, [], print)
    for _ in range(8):
        session.add(Call(0, "step"), pa.concat_batches([rows] * 4))
        session.collect(wait=True)
    assert least < max(sizes[-4:]) < most
    session.close()


def test_sigkill_on_either_side_loses_no_row(start_server, tmp_path, job, unbroken):
    table = ALWAYS | {"url": (server := start_server()).url}
    path = write_job(
        tmp_path / "north",
        name=job,
        source=ZIPF,
        mine=ITEMS,
        server=table,
        budget={"frame": "100ms"},
    )

    def offloaded():
        return getattr(account(path.parent), "offloaded", 0)

    with AgentProcess(path):
        until(offloaded)
    with AgentProcess(path) as agent:
        before = offloaded()
        until(lambda: offloaded() > before)
        server.kill()
        agent.logs("mining here again")
        server.start()
        agent.stop()
    assert models(path.parent) == models(unbroken(path.parent, ZIPF, mine=ITEMS))
    assert server.rows(job) == account(path.parent).received


def test_an_overloaded_device_offloads_and_takes_the_job_back(server, job, device, costly):
    costly.seconds = 1e-4
    north = device(
        "north", {"cpu": 0.2, "frame": "200ms"}, source=ZIPF | {"rate": 4000}, mine=ITEMS
    )
    north.logs("offloading rows: the device cannot keep up")
    north.wait(lambda: north.account["offloaded"])
    tables = tomllib.loads((north.folder / "job.toml").read_text())
    write_job(north.folder, **tables | {"budget": {"frame": "200ms"}})
    north.logs("mining here again")
    north.stop()
    rows = account(north.folder)
    assert rows.mined + rows.offloaded == rows.received == server.rows(job)
    assert server.lineages(job)[0]["stamp"][0] >= 2


def test_a_thin_link_gets_preprocessed_rows(device, unbroken):
    tables = {
        "preprocess": [{"filter": "x0 < 0.03"}],
        "mine": [{"task": "cluster", "memory": "8KiB"}],
    }
    north = device("north", source=LABELLED, server=ALWAYS | {"bandwidth": "60KB"}, **tables)
    north.logs("offloading preprocessed rows")
    offloads(north, rows=300)
    assert models(north.folder) == models(unbroken(north.folder, LABELLED, **tables))


def test_a_thin_link_gets_sieved_rows_and_bounds_stay_true(server, job, device, unbroken, run):
    source, table = ZIPF | {"rate": 50_000}, ALWAYS | {"bandwidth": "30KB"}
    north = device("north", {"error": 0.2}, source=source, mine=ITEMS, server=table)
    north.logs("offloading sieved rows")
    north.wait(lambda: north.account["sieved"])
    offloads(north)
    exact = unbroken(north.folder, source, mine=[ITEMS[0] | {"memory": "4MiB", "top": 9999}])
    rows = account(north.folder)
    assert rows.sieved and rows.offloaded and not rows.queued
    truth = {
        row["item"]: row["count"]
        for row in run("inspect", exact / "state", "--json").json()["miners"][0]["items"]
    }
    (miner,) = server.job(job)["miners"]
    assert miner["total"] == rows.received
    assert all(row["lower"] <= truth[row["item"]] <= row["upper"] for row in miner["items"][:5])


def test_another_server_takes_the_offload_while_the_first_is_away(server, device):
    with Wire(server) as first:
        first.cut()
        north = device(
            "north",
            source={"generate": "zipf", "rate": 2000},
            mine=ITEMS,
            server=ALWAYS | {"url": [first.url, server.url]},
        )
        north.wait(lambda: north.account.get("offloaded"))
        away, helper = north.agent.status["servers"]
        assert not away["answers"] and helper["answers"] and helper["bandwidth"] > 0


def test_a_job_file_asks_for_a_comparison_from_the_first_row(server, job, device):
    mine = [
        {"task": "classify", "label": "label", "memory": "8KiB"},
        {"task": "cluster", "ignore": "label", "k": 4, "memory": "8KiB"},
        {"task": "frequent", "item": "label", "memory": "8KiB"},
    ]
    source, output = {"generate": "labelled", "rows": 5000}, {"events": "events"}
    north = device("north", source=source, mine=mine, output=output, server={"compare": 5000})
    north.ends()
    found = server.lineages(job)[0]["comparison"]
    classes, clusters, items = found["miners"]
    assert (found["rows"], classes["server_memory"]) == (5000, 16 * 8192)
    assert classes["device"] == pytest.approx(server.job(job)["miners"][0]["accuracy"])
    assert classes["distance"] == pytest.approx(classes["server"] - classes["device"])
    assert clusters["server"] > 0 and abs(clusters["distance"]) < 0.2
    assert (items["device"], items["distance"]) == (1, 0)
    assert any(line["event"] == "comparison" for line in read_lines(north.folder / "events"))
    assert account(north.folder).mined == 5000


def test_the_command_compares_a_running_job(server, job, device, run):
    mine = [{"task": "frequent", "item": "item", "memory": "4KiB", "top": 60}]
    north = device("north", source={"generate": "zipf", "rate": 20_000}, mine=mine)
    north.wait(lambda: server.lineages(job))
    done = run("compare", job, "--server", server.url, "--rows", 10_000, "--json")
    assert done.status == 0, done.err
    assert done.json()["rows"] >= 10_000 and 0 < done.json()["miners"][0]["distance"] < 0.05
    assert server.lineages(job)[0]["compare"] is None
    assert "top items" in run("compare", job, "--server", server.url, "--rows", 10).out
    assert "--max-memory" in run("compare", job, "--server", server.url, "--memory", "1GiB").err
