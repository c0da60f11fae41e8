"""Offload and comparison: the protocol by hand, then whole agents with failures."""

import uuid
from contextlib import suppress

import pyarrow as pa
import pytest

from tamis.agent.fleet.link import Link
from tamis.agent.fleet.offload import Offload
from tamis.agent.fleet.relay import Relay
from tamis.errors import TamisError
from tamis.pipeline.step import Pipeline
from tamis.wire.messages import Enrolment
from tamis.wire.packets import pack, unpack
from tamis.wire.rows import encode_rows
from tamis.wire.work import Call, Done, Terms, Work
from tests.agent.rig import AgentProcess, account, models, read_lines, until, write_job
from tests.server.rig import Puppet, Wire

ZIPF = {"generate": "zipf", "rows": 60_000, "rate": 20_000}
ITEMS = [{"task": "frequent", "item": "item", "memory": "8KiB"}]
LABELLED = {"generate": "labelled", "rows": 6000, "rate": 3000}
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
    """Run a job with no server and no pace, and return its folder.

    Call it first: an agent that is still compiling does not offload.
    """

    def unbroken(source, **tables):
        source = {key: value for key, value in source.items() if key != "rate"}
        assert run("agent", write_job(tmp_path / "unbroken", source=source, **tables)).status == 0
        return tmp_path / "unbroken"

    return unbroken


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
    here = unbroken(LABELLED, **tables)
    north = device("north", source=LABELLED, server=ALWAYS, **tables)
    north.ends()
    rows = account(north.folder)
    assert models(north.folder) == models(here)
    assert rows.offloaded and rows.balanced and not rows.queued
    assert (rows.mined + rows.offloaded, rows.filtered) == (
        account(here).mined,
        account(here).filtered,
    )
    assert server.job(job)["miners"][0]["account"]["offloaded"] == rows.offloaded


def test_each_prediction_comes_out_once_through_a_failure(device, wire, unbroken):
    tables = {"mine": [{"task": "classify", "label": "label"}], "output": {"predictions": "out"}}
    here = unbroken(LABELLED, **tables)
    sprung = wire.trap("/work/9 ", delivered=True, then_cut=True)
    north = device("north", source=LABELLED, server=ALWAYS | {"url": wire.url}, **tables)
    north.ends()
    assert sprung.is_set()
    assert read_lines(north.folder / "out") == read_lines(here / "out")


@pytest.mark.parametrize("delivered", [False, True])
@pytest.mark.parametrize("then_cut", [False, True])
def test_a_lost_packet_or_answer_loses_no_row(device, wire, unbroken, delivered, then_cut, caplog):
    source = ZIPF | {"rate": 40_000}
    here = unbroken(source, mine=ITEMS)
    sprung = wire.trap("/work/4 ", delivered=delivered, then_cut=then_cut)
    north = device("north", source=source, mine=ITEMS, server=ALWAYS | {"url": wire.url})
    north.ends()
    rows = account(north.folder)
    assert sprung.is_set() and rows.mined + rows.offloaded == rows.received == 60_000
    assert then_cut or "has failed" not in caplog.text
    assert models(north.folder) == models(here)


def test_rows_that_neither_side_can_mine_are_never_passed_over(server, job):
    puppet = Puppet(server, job)
    link = Link(puppet.client, Enrolment(puppet.id, "puppet", ""), None, 0)
    terms = Terms(job=job, lineage=puppet.lineage, epoch=1, recipe=puppet.about.recipe)
    offload = Offload(link, terms, [relay := Relay(puppet.pipelines[0], 0)], print)
    with suppress(TamisError):
        relay.step(pa.record_batch({"door": [{"a": 1}]}))
    for _ in range(2):
        with pytest.raises(TamisError):
            offload.settle()


def test_sigkill_on_either_side_loses_no_row(start_server, tmp_path, job, unbroken):
    server, source = start_server(), ZIPF | {"rows": 160_000}
    table, here = ALWAYS | {"url": server.url}, unbroken(source, mine=ITEMS)
    path = write_job(
        tmp_path / "north",
        name=job,
        source=source,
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
        assert agent.process.wait(120) == 0
    assert models(path.parent) == models(here)
    with AgentProcess(path) as agent:  # in case it ended before the server was back
        assert agent.process.wait(120) == 0
    assert server.rows(job) == 160_000


def test_an_overloaded_device_offloads_and_takes_the_job_back(server, job, tmp_path):
    tables = {
        "name": job,
        "source": {"generate": "labelled", "rate": 60_000, "options": {"features": 30}},
        "mine": [{"task": "classify", "label": "label", "memory": "256KiB"}],
        "server": {"url": server.url},
    }
    with AgentProcess(
        write_job(tmp_path, budget={"cpu": 0.05, "frame": "500ms"}, **tables)
    ) as agent:
        agent.logs("offloading rows: the device cannot keep up")
        until(lambda: account(tmp_path).offloaded)
        write_job(tmp_path, budget={"frame": "500ms"}, **tables)
        agent.logs("mining here again")
        agent.stop()
    rows = account(tmp_path)
    assert rows.mined + rows.offloaded == rows.received == server.rows(job)
    assert server.lineages(job)[0]["stamp"][0] >= 2


def test_a_thin_link_gets_preprocessed_rows(device, unbroken, caplog):
    source = {"generate": "labelled", "rows": 12_000, "rate": 3000}
    tables = {
        "preprocess": [{"filter": "x0 < 0.03"}],
        "mine": [{"task": "cluster", "memory": "8KiB"}],
    }
    here = unbroken(source, **tables)
    north = device("north", source=source, server=ALWAYS | {"bandwidth": "60KB"}, **tables)
    north.ends()
    assert "offloading preprocessed rows" in caplog.text and account(north.folder).offloaded
    assert models(north.folder) == models(here)


def test_a_thin_link_gets_sieved_rows_and_bounds_stay_true(server, job, device, unbroken, run):
    source, table = ZIPF | {"rows": 200_000, "rate": 50_000}, ALWAYS | {"bandwidth": "30KB"}
    exact = unbroken(source, mine=[ITEMS[0] | {"memory": "4MiB", "top": 9999}]) / "state"
    north = device("north", {"error": 0.2}, source=source, mine=ITEMS, server=table)
    north.logs("offloading sieved rows")
    north.ends()
    rows = account(north.folder)
    assert rows.sieved and rows.offloaded and rows.received == 200_000 and not rows.queued
    truth = {
        row["item"]: row["count"]
        for row in run("inspect", exact, "--json").json()["miners"][0]["items"]
    }
    (miner,) = server.job(job)["miners"]
    assert miner["total"] == 200_000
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
