"""Agents that upload, fold the fleet in, and outlive their link."""

import shutil

import numpy as np
import pytest

from tests.agent.rig import json_lines, read_lines, write_job

DOORS = [{"task": "frequent", "item": "door"}]


def counts(miner):
    return {row["item"]: row["count"] for row in miner["items"]}


def append(path, rows):
    with path.open("a") as file:
        file.write(json_lines(rows))


def following(path, rows=()):
    append(path, rows)
    return {"file": str(path), "follow": True}


@pytest.fixture
def finish(tmp_path, run, server, job):
    def finish(name, doors, url=server.url):
        path = write_job(
            tmp_path / name, name=job, source={"file": "in.jsonl"}, mine=DOORS, server={"url": url}
        )
        append(path.with_name("in.jsonl"), ({"door": door} for door in doors))
        done = run("agent", path, "--json")
        assert done.status == 0, done.err
        return done

    return finish


def test_no_row_counts_twice_however_many_rounds_run(server, job, finish, run, tmp_path):
    finish("north", "AAB"), finish("south", "AC")
    for _ in range(2):
        north, south = (finish(name, "").json()["miners"][0] for name in ("north", "south"))
    whole = {"A": 3, "B": 1, "C": 1}
    assert counts(server.job(job)["miners"][0]) == whole
    assert (counts(north), counts(south)) == ({"A": 2, "B": 1}, {"A": 1, "C": 1})
    assert counts(north["fleet"]) == counts(south["fleet"]) == whole
    assert north["nbytes"] + north["fleet"]["others_nbytes"] <= 65536
    assert run("inspect", tmp_path / "north/state", "--json").json()["miners"][0] == north
    assert "with the fleet's 2 rows" in run("inspect", tmp_path / "north/state").out


def test_an_agent_mines_offline_and_catches_up(server, job, finish, wire, monkeypatch):
    wire.cut()
    assert "saved, but not uploaded" in finish("north", "AB", wire.url).err
    wire.mend()
    finish("north", "A", wire.url)
    monkeypatch.delenv("TAMIS_TOKEN")  # it has its own now, whatever the server's address
    finish("north", "A")
    assert counts(server.job(job)["miners"][0]) == {"A": 3, "B": 1}
    assert [lineage["state"] for lineage in server.lineages(job)] == ["stopped"]


def test_running_agents_upload_and_fold_through_a_dropped_link(server, job, device, wire, tmp_path):
    source = following(tmp_path / "n.jsonl", [{"door": "A"}])
    output = {"results": "out.jsonl", "every": "50ms"}
    north = device("north", source=source, mine=DOORS, output=output, server={"url": wire.url})
    device("south", source=following(tmp_path / "s.jsonl", [{"door": "B"}]), mine=DOORS)
    north.wait(lambda: server.rows(job) == 2)
    north.wait(lambda: any("fleet" in line for line in read_lines(north.folder / "out.jsonl")))
    wire.cut()
    append(tmp_path / "n.jsonl", [{"door": "A"}])
    north.counts(mined=2)
    north.wait(lambda: not north.agent.status["servers"][0]["answers"])
    assert server.rows(job) == 2
    wire.mend()
    north.wait(lambda: server.rows(job) == 3)
    north.stop()
    assert counts(read_lines(north.folder / "out.jsonl")[-1]["fleet"]) == {"A": 2, "B": 1}


def test_an_integration_brings_an_upload_forward(server, job, device, tmp_path, monkeypatch):
    monkeypatch.setattr("tamis.agent.fleet.member._UPLOADS_A_PERIOD", 36_000)
    rng = np.random.default_rng(0)
    rows = [{"x": x, "y": y} for x, y in rng.normal(size=(20_000, 2)).tolist()]
    mine, every = [{"task": "cluster", "memory": "8KiB", "interval": 2000}], {"every": "1h"}
    north = device("north", source=following(tmp_path / "in.jsonl", rows), mine=mine, server=every)
    north.wait(lambda: server.rows(job))
    append(tmp_path / "in.jsonl", rows)
    assert north.wait(lambda: server.rows(job) > 20_000)


def test_a_device_with_no_labels_predicts_by_the_fleets(server, job, device, tmp_path):
    mine, heats = [{"task": "classify", "label": "state"}], np.random.default_rng(0).random(900)
    taught = [{"heat": heat, "state": "hot" if heat > 0.5 else "cold"} for heat in heats.tolist()]
    device("north", source=following(tmp_path / "n.jsonl", taught), mine=mine)
    source, output = following(tmp_path / "s.jsonl"), {"predictions": "out.jsonl"}
    south = device("south", source=source, mine=mine, output=output)
    south.logs("the fleet's model has 25%")
    append(tmp_path / "s.jsonl", [{"heat": heat, "state": None} for heat in (0.1, 0.9)])
    south.counts(filtered=2)
    south.stop()
    assert [row["prediction"] for row in read_lines(south.folder / "out.jsonl")] == ["cold", "hot"]


def test_a_cloned_state_folder_takes_its_own_lineage_and_each_row_counts_once(
    server, job, finish, tmp_path
):
    finish("north", "A")
    shutil.copytree(tmp_path / "north", tmp_path / "clone")
    finish("north", "BB")
    assert "cloned" in finish("clone", "C").err
    (tmp_path / "north").rename(tmp_path / "moved")
    assert "cloned" not in finish("moved", "D").err + finish("clone", "C").err
    assert counts(server.job(job)["miners"][0]) == {"A": 1, "B": 2, "C": 2, "D": 1}
    assert len({lineage["agent"] for lineage in server.lineages(job)}) == 2


def test_copies_that_start_together_count_each_row_once(server, job, finish, device, tmp_path):
    finish("north", "A")
    shutil.copytree(tmp_path / "north", tmp_path / "clone")
    for name, door in (("north", "B"), ("clone", "C")):
        append(tmp_path / name / "in.jsonl", [{"door": door}])
        last = device(name, source={"file": "in.jsonl", "follow": True}, mine=DOORS)
    last.wait(lambda: server.rows(job) == 3)
    assert counts(server.job(job)["miners"][0]) == {"A": 1, "B": 1, "C": 1}


def test_a_wrong_or_revoked_token_stops_uploads_and_not_mining(server, job, finish, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TAMIS_TOKEN", "guess")
        done = finish("north", "A")
    assert "does not let this agent enrol" in done.err and "guess" not in done.err
    assert server.lineages(job) == []
    finish("north", "A")
    server.admin.delete(f"/api/agents/{server.lineages(job)[0]['agent']}")
    done = finish("north", "A")
    assert "revoked" in done.err
    assert (done.json()["account"]["mined"], server.rows(job)) == (3, 2)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"url": "http://192.0.2.1:8750"}, "in the clear"),
        ({"url": "http://me:secret@127.0.0.1"}, "holds no login"),
        ({"url": "127.0.0.1:8750"}, "https://HOST:PORT"),
        ({"url": []}, "one address"),
        ({"token": "secret"}, "does not belong"),
        ({"url": "https://127.0.0.1", "ca": "absent"}, "cannot load"),
        ({"standbye": True}, "did you mean 'standby'"),
        ({"standby": True}, "only one device can read"),
        ({"fold": 0.9}, "0 to 0.5"),
        ({"offload": "yes"}, "offload"),
    ],
)
def test_check_refuses_a_bad_server_table(run, tmp_path, table, cause):
    table = {"url": "http://127.0.0.1:8750"} | table
    path = write_job(tmp_path, source={"file": "in", "follow": True}, mine=DOORS, server=table)
    done = run("agent", path, "--check")
    assert (done.status, cause in done.err, "secret" in done.err) == (2, True, False), done.err
    assert not (tmp_path / "state").exists()


def test_a_new_agent_needs_the_token_that_enrols(server, run, tmp_path, monkeypatch):
    monkeypatch.delenv("TAMIS_TOKEN")
    table = {"url": server.url}
    done = run("agent", write_job(tmp_path, source={"generate": "zipf"}, mine=DOORS, server=table))
    assert done.status == 2 and "needs TAMIS_TOKEN" in done.err
