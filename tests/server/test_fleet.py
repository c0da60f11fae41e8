"""Uploads and merging, with agents played by hand."""

import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from msgspec.structs import replace

import tamis
from tamis.pipeline.recipe import Recipe
from tamis.wire.client import Unreachable
from tamis.wire.packets import unpack
from tests.agent.rig import files_limited
from tests.server.rig import Puppet


def doors(*names):
    return pa.record_batch({"door": list(names)})


def counts(miner):
    return {row["item"]: row["count"] for row in miner["items"]}


def others(puppet, size=65536):
    packet = puppet.client.send("GET", f"/api/lineages/{puppet.lineage}/others?size={size}")
    return [tamis.from_bytes(part) if part else None for part in unpack(packet, dict)[1]]


def test_a_fleet_is_the_merge_of_each_lineages_newest_snapshot(server, job):
    north, south = Puppet(server, job), Puppet(server, job)
    north.mine(doors("A", "B")).upload()
    south.mine(doors("A")).upload()
    north.mine(doors("A")).upload()
    (miner,) = server.job(job)["miners"]
    assert (counts(miner), miner["rows"], miner["account"]["mined"]) == ({"A": 3, "B": 1}, 4, 4)
    saved = tamis.from_bytes(server.admin.get(f"/api/models/{job}").content)
    assert saved.top(1)["count"].to_pylist() == [3]


def test_repeated_late_and_reordered_uploads_change_nothing(server, job):
    rng, mine = np.random.default_rng(0), {"task": "cluster", "memory": "8KiB", "k": 3}
    puppets, packets = [Puppet(server, job, mine) for _ in range(7)], []
    for place, puppet in enumerate(puppets):
        for _ in range(3):
            rows = pa.record_batch({name: rng.normal(place, 1, 400) for name in "xy"})
            packets.append((puppet, puppet.mine(rows).packet()))
    for puppet, packet in packets:
        puppet.upload(packet)
    in_order = server.admin.get(f"/api/models/{job}").content
    assert tamis.from_bytes(in_order).rows == 7 * 1200

    server.admin.delete(f"/api/jobs/{job}")
    with ThreadPoolExecutor(4) as pool:
        shuffled = random.Random(0).sample(2 * packets, 2 * len(packets))
        list(pool.map(lambda pair: pair[0].upload(pair[1]), shuffled))
    assert server.admin.get(f"/api/models/{job}").content == in_order


def test_a_later_epoch_wins_over_any_sequence(server, job):
    puppet = Puppet(server, job).mine(doors("A"))
    old = puppet.packet(stamp=(0, 900, 9))
    puppet.mine(doors("B")).upload(puppet.packet(stamp=(1, 1, 0)))
    assert puppet.upload(old).stamp == (1, 1, 0)
    assert server.rows(job) == 2


def test_an_agent_never_gets_its_own_rows_back(server, job):
    puppets = [Puppet(server, job, lineage=f"{job[-8:]}{number:024x}") for number in range(32)]
    for _ in range(2):
        for number, puppet in enumerate(puppets):
            puppet.mine(doors(f"door {number}")).upload()
        for number, puppet in list(enumerate(puppets))[::5]:
            (fleet,) = others(puppet)
            assert set(fleet.top(99)["item"].to_pylist()) == {
                f"door {other}" for other in range(32) if other != number
            }
    assert server.rows(job) == 64


def test_the_fleets_version_ignores_an_agents_own_uploads(server, job):
    north, south = Puppet(server, job), Puppet(server, job)
    assert (north.mine(doors("A")).upload().fleet, others(north)) == (0, [])
    south.mine(doors("B")).upload()
    assert north.report().fleet == north.mine(doors("A")).upload().fleet != 0
    assert others(north, size=10) == [None]


def test_bounds_stay_true_across_unlike_budgets(server, job):
    rng, truth = np.random.default_rng(1), Counter()
    for place, memory in enumerate(["4KiB", "8KiB", "16KiB"]):
        names = [f"d{n + place}" for n in rng.zipf(1.2, 20_000)]
        truth.update(names)
        mine = {"task": "frequent", "item": "door", "memory": memory, "top": 50}
        Puppet(server, job, mine).mine(doors(*names)).upload()
    (miner,) = server.job(job)["miners"]
    assert miner["memory"] == 16384 and len(miner["items"]) == 50
    assert all(row["lower"] <= truth[row["item"]] <= row["upper"] for row in miner["items"])


@pytest.mark.parametrize("task", ["cluster", "classify", "frequent"])
def test_miners_with_no_rows_and_with_few_merge(server, job, task):
    mine = {"task": task} | {"classify": {"label": "door"}, "frequent": {"item": "door"}}.get(
        task, {}
    )
    rows = pa.record_batch({"x": np.arange(600.0) % 7, "door": ["A", "B", "C"] * 200})
    for count in (0, 3, 600, 0):
        Puppet(server, job, mine).mine(rows[:count]).upload()
    assert (server.rows(job), server.job(job)["left_out"]) == (603, {})


def test_a_bad_snapshot_never_touches_the_fleet(server, job, refused):
    puppet = Puppet(server, job).mine(doors("A"))
    puppet.upload()
    before, good = server.job(job)["miners"], puppet.mine(doors("B")).pipelines[0].to_bytes()
    other = Puppet(server, job, {"task": "cluster"}).pipelines[0].to_bytes()
    for part in (good[:-9], good[:99] + b"?" + good[100:], b"text", other):
        with refused(422, "snapshot|pipeline|one of 'cluster'"):
            puppet.upload(puppet.packet([part]))
    with refused(422, "has 1 miners, and 2"):
        puppet.upload(puppet.packet([good, good]))
    with refused(400, "cannot be read"):
        puppet.upload(puppet.packet()[:-5])
    assert server.job(job)["miners"] == before


def test_a_model_that_cannot_merge_is_refused_with_the_cause(server, job, refused):
    rows = {"x": np.arange(300.0) % 7, "y": np.arange(300.0) % 5}
    Puppet(server, job, {"task": "cluster"}).mine(pa.record_batch(rows)).upload()
    texts = pa.record_batch(rows | {"y": ["on", "off"] * 150})
    with refused(409, "'y' is .* in one model"):
        Puppet(server, job, {"task": "cluster"}).mine(texts).upload()
    with refused(409, "their tasks are cluster"):
        Puppet(server, job).mine(doors("A")).upload()
    assert server.rows(job) == 300


DOOR, LOCK = ({"task": "frequent", "item": item} for item in ("door", "lock"))


def test_a_fleet_in_mid_change_merges_the_miners_that_its_members_share(server, job):
    rows = pa.record_batch({"door": ["A"], "lock": ["open"]})
    old, added = Puppet(server, job, DOOR).mine(rows), Puppet(server, job, LOCK, DOOR).mine(rows)
    for puppet in (old, added, Puppet(server, job, DOOR | {"top": 3}).mine(rows)):
        puppet.upload()
    found = [(counts(miner), miner["lineages"]) for miner in server.job(job)["miners"]]
    assert found == [({"A": 3}, 3), ({"open": 1}, 1)]
    path = f"/api/lineages/{added.lineage}/others?size=65536&size=65536"
    lock, door = unpack(added.client.send("GET", path), dict)[1]
    assert (lock, tamis.from_bytes(door).rows) == (b"", 2)


def test_a_change_that_cannot_merge_can_go_through_a_whole_fleet(server, job):
    members = [Puppet(server, job, DOOR).mine(doors("A")) for _ in range(2)]
    for puppet in members:
        puppet.upload()
    for puppet, expected in zip(members, ([1, 1], [2]), strict=True):
        recipe = Recipe([DOOR | {"window": 100}])
        puppet.pipelines = [recipe.pipeline(0)]
        puppet.mine(doors("B")).upload(puppet.packet(recipe=recipe))
        assert [miner["rows"] for miner in server.job(job)["miners"]] == expected


def test_a_lineage_that_is_kept_out_stays_out_whatever_it_uploads(start_server, job):
    server = start_server()
    sound, broken = (Puppet(server, job).mine(doors(door)) for door in "AX")
    sound.upload(), broken.upload()
    before, path = sound.report().fleet, f"/api/lineages/{broken.lineage}/exclusion"
    assert server.admin.put(path).status_code == 204
    broken.mine(doors("X")).upload()
    server.kill(), server.start()
    assert counts(server.job(job)["miners"][0]) == {"A": 1}
    assert (others(sound), others(broken)[0].rows) == ([], 1)
    assert sound.report().fleet == 0 != before
    assert server.admin.delete(path).status_code == 204
    assert counts(server.job(job)["miners"][0]) == {"A": 1, "X": 2}


def test_a_copy_of_a_state_folder_is_told_so_and_never_overwrites_the_original(server, job):
    original = Puppet(server, job, device="one").mine(doors("A"))
    original.upload(original.packet(stamp=(0, 5, 1)))
    copy = {"run": "2" * 32, "device": "two", "arrived": (0, 5)}
    assert original.report(**copy, starting=True).rival
    assert not original.report(run="3" * 32, starting=True).rival
    original.mine(doors("B")).upload(original.packet(stamp=(0, 6, 1), stopped=True))
    assert original.mine(doors("C")).upload(original.packet(stamp=(0, 9, 1), **copy)).is_copy
    assert counts(server.job(job)["miners"][0]) == {"A": 1, "B": 1}


def test_two_live_writers_are_reported_and_a_restart_is_not(server, job):
    first = Puppet(server, job).mine(doors("A"))
    heard = first.upload(first.packet(stamp=(0, 5, 1))).now
    restarted = {"run": "1" * 32, "began": (0, 5)}
    now = first.report(**restarted).now
    first.upload(first.packet(stamp=(0, 6, 1), heard=now, **restarted))
    first.upload(first.packet(stamp=(0, 5, 2), heard=heard))  # late, from before the restart
    assert server.job(job)["conflicts"] == []

    clone = {"run": "2" * 32, "began": (0, 5)}
    assert first.report(heard=first.report(**clone).now, **clone).conflict
    assert server.job(job)["conflicts"] == [first.lineage]
    assert f'tamis_fleet_conflicts{{job_name="{job}"}} 1' in server.admin.get("/metrics").text


@pytest.mark.parametrize("name", ["a/b c", "x'; DROP TABLE lineages; --", "<i>é%2F?#"])
def test_any_text_is_a_job_name(server, job, name):
    Puppet(server, job + name).mine(doors("A")).upload()
    assert server.job(job + name)["name"] == job + name


def test_deleting_a_lineage_takes_its_rows_out(server, job, refused):
    north, south = (Puppet(server, job).mine(doors(name)) for name in "AB")
    north.upload(), south.upload()
    with refused(409, "belongs to job"):
        north.client.send("POST", "/api/reports", replace(north.about, job="another"))
    assert server.admin.delete(f"/api/lineages/{north.lineage}").status_code == 204
    assert counts(server.job(job)["miners"][0]) == {"B": 1}


def test_sigkill_loses_no_acknowledged_upload_and_leaves_no_worker(start_server, job):
    import psutil

    server = start_server()
    puppets = [Puppet(server, job) for _ in range(3)]
    for puppet in 5 * puppets:
        puppet.mine(doors("A")).upload()
    workers = psutil.Process(server.process.pid).children()
    server.kill()
    assert counts(server.start().job(job)["miners"][0]) == {"A": 15}
    assert puppets[0].report().stamp == (0, 5, 0)
    assert workers and not any(w.is_running() and w.status() != "zombie" for w in workers)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs prlimit")
def test_a_full_disk_refuses_uploads_and_loses_none_that_it_took(start_server, job):
    server = start_server()
    puppet, row = Puppet(server, job), pa.record_batch({"door": ["A"]})
    puppet.mine(row).upload()
    server.rows(job)  # a worker that started under the limit would keep it
    for rows in (1, 3):
        with files_limited(server.process, 10_000):
            answer = server.client(puppet.token).post(
                "/api/uploads", content=puppet.mine(row).packet()
            )
            assert (answer.status_code, server.rows(job)) == (507, rows)
        puppet.mine(row).upload()
    with files_limited(server.process, 10_000), pytest.raises(Unreachable, match="its store"):
        puppet.mine(row).upload()
    server.kill()
    assert server.start().rows(job) == 5
