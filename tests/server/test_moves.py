"""Moving a job: at most one miner, and nothing lost, wherever the move is interrupted."""

import shutil

import pytest
from msgspec.structs import replace

from tamis.agent.state import Checkpoint, Header, read_checkpoint
from tamis.wire.messages import Claim, Parcel
from tamis.wire.packets import pack
from tests.agent.rig import AgentProcess, account, models, until, write_job
from tests.server.rig import Puppet, Wire

ITEMS = [{"task": "frequent", "item": "item", "memory": "8KiB"}]
STREAM = {"source": {"generate": "zipf", "rate": 2000}, "mine": ITEMS}
STANDBY = {"standby": True}


def parcel(sender, *receivers, epoch=1, job=None):
    about = sender.about
    header = Header(
        job=job or about.job, lineage=sender.lineage, recipe=about.recipe, source=about.source
    )
    checkpoint = Checkpoint(header, [pipeline.to_bytes() for pipeline in sender.pipelines])
    return pack(Parcel(about, epoch, list(receivers)), [checkpoint.to_bytes()])


def order(server, job, to=None):
    def accepted():
        lineages = server.lineages(job)
        path = lineages and f"/api/lineages/{lineages[0]['id']}/move"
        return path and server.admin.post(path, json={"to": to}).is_success

    until(accepted)


@pytest.fixture
def is_unbroken(tmp_path, run):
    """Tell whether a folder holds the model of one run over as many rows."""

    def is_unbroken(folder):
        source = {"generate": "zipf", "rows": account(folder).received}
        assert run("agent", write_job(tmp_path / "one", source=source, mine=ITEMS)).status == 0
        return models(folder) == models(tmp_path / "one")

    return is_unbroken


def test_only_one_invited_agent_can_claim_a_parcel(server, job, refused):
    sender = Puppet(server, job, portable=True)
    first, second, stranger = (Puppet(server, job, lineage=None, portable=True) for _ in range(3))
    path, packet = f"/api/lineages/{sender.lineage}", parcel(sender, first.id, second.id)
    sender.client.send("POST", "/api/parcels", packet)
    assert [each.report().parcel for each in (first, second, stranger)] == [
        *2 * [sender.lineage],
        None,
    ]
    assert server.admin.delete(path).status_code == 409
    with refused(403, "another agent"):
        stranger.client.send("GET", f"{path}/parcel")
    for _ in range(2):
        first.client.send("POST", f"{path}/claim", Claim(1))
    with refused(403, "another agent"):
        second.client.send("POST", f"{path}/claim", Claim(1))
    for late in (lambda: sender.client.send("POST", "/api/parcels", packet), sender.upload):
        with refused(410, "has moved"):
            late()
    assert first.client.send("GET", f"{path}/parcel") == packet

    first.upload(first.packet(stamp=(1, 1, 1), lineage=sender.lineage))
    with refused(409, "not on its way"):
        first.client.send("GET", f"{path}/parcel")


def test_a_parcel_is_readdressed_once_its_claimant_is_revoked(server, job):
    sender = Puppet(server, job, portable=True)
    lost, spare = (Puppet(server, job, lineage=None, portable=True) for _ in range(2))
    sender.client.send("POST", "/api/parcels", parcel(sender, lost.id))
    lost.client.send("POST", f"/api/lineages/{sender.lineage}/claim", Claim(1))
    spare.report()
    order(server, job, spare.id)
    assert spare.report().parcel is None
    server.admin.delete(f"/api/agents/{lost.id}")
    order(server, job, spare.id)
    assert spare.report().parcel == sender.lineage


def test_the_command_moves_a_job_there_and_back(server, job, device, run, is_unbroken):
    north, south = device("north", **STREAM), device("south", server=STANDBY, **STREAM)
    for mover, name, turns in ((south, "south", 1), (north, "north", 2)):
        mover.wait(lambda n=name: server.agent(f"{job}-{n}").get("state") == "standing by")
        mover.wait(lambda: server.rows(job))
        done = run("migrate", job, "--to", f"{job}-{name}", "--server", server.url)
        assert done.out == f"{job} now runs on {job}-{name}\n", done.err
        assert mover.turns == turns
    north.stop()
    assert is_unbroken(north.folder) and server.rows(job) == account(north.folder).mined
    assert len(server.lineages(job)) == 1
    assert run("inspect", south.folder / "state", "--json").json()["moved"]


@pytest.mark.parametrize(
    ("side", "request_text", "delivered"),
    [
        ("sender", "POST /api/parcels", False),
        ("sender", "POST /api/parcels", True),
        ("receiver", "/claim ", False),
        ("receiver", "/claim ", True),
        ("receiver", "POST /api/uploads", False),
    ],
)
def test_an_interrupted_move_finishes_after_a_restart(
    server, job, device, wire, is_unbroken, side, request_text, delivered
):
    def start(name):
        table = {"standby": name == "receiver"} | ({"url": wire.url} if name == side else {})
        return device(name, server=table, **STREAM)

    devices = {name: start(name) for name in ("sender", "receiver")}
    devices["sender"].wait(lambda: server.rows(job))
    sprung = wire.trap(request_text, delivered=delivered, then_cut=True)
    order(server, job)
    assert sprung.wait(60)
    devices[side].stop()
    given_up = account(devices["sender"].folder)
    wire.mend()
    devices[side] = start(side)
    sender, receiver = devices.values()
    receiver.wait(lambda: receiver.agent and server.rows(job) > given_up.mined)
    sender.wait(lambda: read_checkpoint(sender.folder / "state").header.given_to == [])
    receiver.stop()
    assert sender.turns == (side != "sender") and account(sender.folder) == given_up
    assert is_unbroken(receiver.folder) and server.rows(job) == account(receiver.folder).mined


def test_a_parcel_outlives_sigkill_on_all_three(start_server, job, tmp_path, is_unbroken):
    server = start_server()
    with Wire(server) as wire:
        north, south = (
            write_job(tmp_path / name, name=job, server=table, budget={"frame": "100ms"}, **STREAM)
            for name, table in (
                ("north", {"url": server.url}),
                ("south", STANDBY | {"url": wire.url}),
            )
        )
        sprung = wire.trap("/claim ", delivered=True, then_cut=True)
        with AgentProcess(north), AgentProcess(south):
            order(server, job)
            assert sprung.wait(60)
        server.kill()
        server.start()
        wire.mend()
        with AgentProcess(north) as sender, AgentProcess(south) as receiver:
            until(lambda: server.lineages(job)[0]["state"] == "mining")
            sender.logs("standing by")
            receiver.stop()
    assert "going on with" not in sender.log and is_unbroken(south.parent)


def test_at_the_battery_floor_a_job_leaves_with_its_unmined_rows(
    server, job, device, broker, tmp_path
):
    tables = {"source": {"mqtt": broker.url, "topic": "doors"}, "mine": ITEMS}
    (tmp_path / "trace.csv").write_text("seconds,battery,plugged\n0,0.1,false\n")
    north = device("north", {"battery": 0.2, "trace": "../trace.csv"}, **tables)
    north.logs("subscribed")
    north.logs("no agent that may take it stands by")
    feed, calls = north.agent.ingest.feed, []

    def only_spool(size, wait):
        calls.append(size)
        return feed._receive(wait) or feed._count()

    feed.read = only_spool
    north.wait(lambda: calls)  # a read that began earlier would mine the rows
    broker.publish(("doors", {"item": f"d{n % 7}"}) for n in range(500))
    north.wait(lambda: north.account["queued"] > 400)
    south = device("south", server=STANDBY, **tables)
    north.logs("the battery is at its floor")
    broker.publish(("doors", {"item": "late"}) for _ in range(300))
    south.counts(mined=800)
    south.stop()
    assert read_checkpoint(north.folder / "state").unmined
    assert (account(south.folder).received, server.rows(job)) == (800, 800)


def test_a_restored_copy_of_a_job_that_left_stops(server, job, device, tmp_path):
    north, south = device("north", **STREAM), device("south", server=STANDBY, **STREAM)
    north.wait(lambda: server.rows(job))
    shutil.copytree(north.folder, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    order(server, job)
    south.wait(lambda: south.agent)
    copy = device("copy", **STREAM)
    copy.logs("this copy of it stops")
    copy.wait(lambda: read_checkpoint(copy.folder / "state").header.given_to == [])


def test_refusals_name_their_cause(server, job, device, run, tmp_path):
    def refusal(*arguments):
        done = run("migrate", *arguments, "--server", server.url, "--wait", "300ms")
        assert done.status == 2
        return done.err

    source = {"file": "in.jsonl", "follow": True}
    local = device("local", source=source, mine=ITEMS)
    local.wait(lambda: server.lineages(job))
    assert "only its device can read file in.jsonl" in refusal(job)
    assert f"did you mean {job!r}" in refusal(job + "s")
    north = device("north", server={"peers": ["nobody"]}, **STREAM)
    north.wait(lambda: len(server.lineages(job)) == 2)
    assert "several agents" in refusal(job)
    move = job, "--from", f"{job}-north"
    assert "no agent stands by" in refusal(*move)
    others = {
        "another source": {"source": {"generate": "zipf", "seed": 9}},
        "differs in item": {"mine": [ITEMS[0] | {"item": "other"}]},
        "the order stands": {},
    }
    for place, (cause, changes) in enumerate(others.items()):
        device(f"s{place}", server=STANDBY, **STREAM | changes)
        north.wait(lambda p=place: server.agent(f"{job}-s{p}").get("state") == "standing by")
        assert cause in refusal(*move, "--to", f"{job}-s{place}")
    north.logs("no agent that may take it")
    assert north.agent.given_to is None


def test_a_receiver_checks_a_parcel_itself(server, job, device):
    south = device("south", server=STANDBY, **STREAM)
    south.logs("standing by")
    sender = Puppet(server, job, *ITEMS, portable=True)
    sender.about = replace(sender.about, source="the generator zipf seed=0")
    packet = parcel(sender, server.agent(f"{job}-south")["id"], job="another")
    sender.client.send("POST", "/api/parcels", packet)
    south.logs("refusing job 'another'")
    assert south.agent is None and server.lineages(job)[0]["agent"] is None
