import gzip
import os
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from tamis.agent.saving import SaveSchedule
from tamis.core.files import replacing
from tests.agent.rig import (
    AgentProcess,
    account,
    inspect,
    json_lines,
    models,
    read_lines,
    until,
    write_job,
)

DOORS = [{"task": "frequent", "item": "door"}]
FOLLOW = {"file": "doors.jsonl", "follow": True}
TASKS = [
    {"task": "cluster", "ignore": ["kind"], "memory": "16KiB"},
    {"task": "classify", "label": "kind", "memory": "16KiB"},
    {"task": "frequent", "item": "kind", "memory": "8KiB"},
]


def readings(count):
    random = np.random.default_rng(0)
    kinds = random.integers(3, size=count)
    points = (random.normal(size=(count, 2)) + 6 * kinds[:, None]).round(3).tolist()
    return [{"a": a, "b": b, "kind": f"k{k}"} for (a, b), k in zip(points, kinds, strict=True)]


def append(path, names):
    with path.open("a") as file:
        file.write(json_lines({"door": name} for name in names))


def counts(folder):
    return {row["item"]: row["count"] for row in inspect(folder)["miners"][0]["items"]}


def as_csv(rows, mark=","):
    return "".join(mark.join(map(str, row)) + "\n" for row in [rows[0], *map(dict.values, rows)])


@pytest.mark.parametrize("name", ["r.jsonl", "r.csv", "r.csv.gz", "r.parquet", "utf16.csv"])
def test_the_models_are_those_of_the_commands(finish, run, tmp_path, name):
    rows, path = readings(3000), tmp_path / name
    if name == "r.parquet":
        parquet.write_table(pa.Table.from_pylist(rows), path)
    else:
        text = json_lines(rows) if name == "r.jsonl" else as_csv(rows)
        data = text.encode("utf-16" if name == "utf16.csv" else "utf-8")
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    for _ in range(2):  # the second run finds nothing new
        assert finish(source={"file": name}, mine=TASKS)["account"]["mined"] == 3000
    options = [["--ignore", "kind"], ["--label", "kind"], ["--item", "kind"]]
    for task, own, model in zip(TASKS, options, models(tmp_path), strict=True):
        run(task["task"], path, *own, "--memory", task["memory"], "--save", tmp_path / "model")
        assert model == (tmp_path / "model").read_bytes()


def test_inspect_prints_the_account_and_the_commands_objects(finish, run, tmp_path):
    (tmp_path / "doors.csv").write_text("door,n\nA,1\nB\nA,2\n")
    finish(source={"file": "doors.csv"}, mine=DOORS)
    state = run("inspect", tmp_path / "state", "--json").json()
    command = run("frequent", tmp_path / "doors.csv", "--item", "door", "--json").json()
    assert state["miners"] == [command | {"name": "frequent"}]
    assert state["account"] == command["account"]
    assert "rejected" in run("inspect", tmp_path / "state").out
    assert "no checkpoint" in run("inspect", tmp_path).err


def test_kills_leave_the_model_of_an_unbroken_run(finish, tmp_path):
    rows = json_lines(readings(40_000)).encode()
    (tmp_path / "whole.jsonl").write_bytes(rows)
    finish(source={"file": "whole.jsonl"}, mine=TASKS)
    folder, quick = tmp_path / "killed", {"frame": "50ms"}
    job = write_job(folder, source={"file": "r.jsonl", "follow": True}, mine=TASKS, budget=quick)
    for end in (700_001, 1_200_002):
        (folder / "r.jsonl").write_bytes(rows[:end])
        with AgentProcess(job):
            until(lambda: (a := account(folder)) and a.mined > end / 80)  # noqa: B023
    (folder / "r.jsonl").write_bytes(rows)
    with AgentProcess(write_job(folder, source={"file": "r.jsonl"}, mine=TASKS)) as agent:
        assert agent.process.wait() == 0, agent.log
    assert models(folder) == models(tmp_path)


def rename(path):
    for number in (2, 1):
        if (old := path.with_name(f"{path.name}.{number}")).exists():
            old.rename(path.with_name(f"{path.name}.{number + 1}"))
    path.rename(path.with_name(path.name + ".1"))


def copy_and_truncate(path):
    shutil.copy(path, path.with_name(path.name + ".1"))
    os.truncate(path, 0)


@pytest.mark.parametrize("rotate", [rename, copy_and_truncate])
def test_it_follows_a_file_through_rotation(running, tmp_path, rotate):
    path = tmp_path / "doors.jsonl"
    with running(source=FOLLOW, mine=DOORS) as agent:
        append(path, "AA")
        agent.counts(mined=2)
        append(path, "B")
        rotate(path)
        append(path, "CCCCC")
        agent.counts(mined=8)
    append(path, "D")
    rotate(path)
    append(path, "EEEEEEEE")
    with running(source=FOLLOW, mine=DOORS) as agent:
        agent.counts(mined=17)
    assert counts(tmp_path) == {"A": 2, "B": 1, "C": 5, "D": 1, "E": 8}


def test_several_rotations_while_it_is_down_lose_nothing(finish, tmp_path):
    append(path := tmp_path / "doors.jsonl", "A")
    finish(source={"file": path.name}, mine=DOORS)
    for name in "BCD":
        append(path, name)
        rename(path)
    append(path, "E")
    finish(source={"file": path.name}, mine=DOORS)
    assert counts(tmp_path) == dict.fromkeys("ABCDE", 1)


def test_a_growing_table_is_read_in_whole_rows(running, tmp_path):
    path = tmp_path / "doors.csv"
    with running(source={"file": path.name, "follow": True}, mine=DOORS) as agent:
        path.write_text("n;door\n")
        agent.counts(queued=1)
        with path.open("a", buffering=1) as file:
            file.write('1;A\n2;"B\n')
            agent.counts(mined=1)
            file.write('C"\n3;A')
            agent.counts(mined=2)
        rename(path)
        path.write_text("door;n\nD;4\n")
        agent.counts(mined=4, received=4)
    assert counts(tmp_path) == {"A": 2, "B\nC": 1, "D": 1}


def test_json_lines_joined_midway_lose_only_the_cut_line(finish, tmp_path):
    (tmp_path / "doors.log").write_text('or": "A"}\n' + json_lines([{"door": "B"}] * 2))
    found = finish(source={"file": "doors.log"}, mine=DOORS)["account"]
    assert (found["mined"], found["rejected"]) == (2, 1)


def test_an_oversized_line_is_rejected_alone(finish, tmp_path):
    append(tmp_path / "doors.jsonl", ["A", "x" * 3_000_000, "A", "y" * 2000, "A"])
    found = finish(source={"file": "doors.jsonl", "max_message": 1000}, mine=DOORS)["account"]
    assert (found["mined"], found["rejected"]) == (3, 2)


def test_sigterm_drains_standard_input_and_saves(tmp_path):
    output = {"predictions": "out.jsonl"}
    job = write_job(tmp_path, source={"stdin": True}, mine=TASKS[:2], output=output)
    with AgentProcess(job, stdin=subprocess.PIPE, bufsize=0) as agent:
        agent.process.stdin.write(json_lines(readings(1)).encode())
        until(lambda: len(read_lines(tmp_path / "out.jsonl")) == 2, 120)
        agent.process.stdin.write(json_lines(readings(5000)).encode())
        agent.stop()
    assert account(tmp_path).mined == 5001
    last = {row["miner"]: row for row in read_lines(tmp_path / "out.jsonl")}
    assert last["classify"]["prediction"] == last["classify"]["kind"]
    assert last["cluster"]["cluster"] >= 0


def test_two_agents_cannot_share_a_state_folder(running, run, tmp_path):
    with running(source=FOLLOW, mine=DOORS):
        done = run("agent", tmp_path / "job.toml")
    assert (done.status, "another agent is using" in done.err) == (2, True)


def test_a_changed_budget_resizes_the_model(finish, tmp_path):
    append(tmp_path / "doors.jsonl", "AAB")
    identities = set()
    for memory in (65536, 8192, 100_000):
        state = finish(source={"file": "doors.jsonl"}, mine=DOORS, budget={"memory": memory})
        assert (state["miners"][0]["memory"], state["miners"][0]["rows"]) == (memory, 3)
        identities.add(((tmp_path / "state/identity").read_text(), state["lineage"]))
    assert len(identities) == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"budget": {"memory": 200}}, "too small"),
        ({}, "not the file that the saved model has read"),
    ],
)
def test_a_job_that_cannot_go_on_is_refused_and_the_state_kept(
    finish, run, tmp_path, change, cause
):
    job = {"source": {"file": "r.jsonl"}, "mine": [{"task": "cluster"}]}
    (tmp_path / "r.jsonl").write_text(json_lines(readings(300)))
    finish(**job)
    (tmp_path / "r.jsonl").write_text(json_lines(readings(400)[50:]))
    before = (tmp_path / "state/checkpoint").read_bytes()
    done = run("agent", write_job(tmp_path, **job | change))
    assert (done.status, cause in done.err) == (2, True), done.err
    assert (tmp_path / "state/checkpoint").read_bytes() == before


@pytest.mark.parametrize("form", [json_lines, as_csv])
def test_a_stream_with_other_columns_is_refused(run, tmp_path, monkeypatch, form):
    job = write_job(tmp_path, source={"stdin": True}, mine=[{"task": "cluster"}])
    renamed = [{"a": row["a"], "c": row["b"], "kind": row["kind"]} for row in readings(300)]
    for rows, status in ((readings(300), 0), (readings(300), 0), (renamed, 2)):
        (tmp_path / "rows").write_text(form(rows))
        with (tmp_path / "rows").open() as stream:
            monkeypatch.setattr("sys.stdin", stream)
            assert (done := run("agent", job)).status == status, done.err
    assert "'b'" in done.err
    assert account(tmp_path).received == 600


def test_a_full_disk_keeps_the_last_checkpoint(running, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    with running(source=FOLLOW, mine=DOORS) as agent:
        append(tmp_path / "doors.jsonl", "A")
        until(lambda: (saved := account(tmp_path)) and saved.mined == 1)
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", full)
            append(tmp_path / "doors.jsonl", "B")
            agent.logs("No space left on device; the last checkpoint is kept")
            assert counts(tmp_path) == {"A": 1}
        until(lambda: account(tmp_path).mined == 2)
    assert {file.name for file in (tmp_path / "state").iterdir()} == {
        "checkpoint",
        "history",
        "identity",
        "lock",
    }


def test_a_start_on_a_full_disk_waits(running, tmp_path, monkeypatch, caplog):
    def full_until_it_waits(descriptor):
        if "waiting for room" not in caplog.text:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_until_it_waits)
    append(tmp_path / "doors.jsonl", "A")
    with running(source=FOLLOW, mine=DOORS) as agent:
        agent.counts(mined=1)


def test_macos_is_asked_to_reach_the_disk_itself(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr("fcntl.fcntl", lambda descriptor, command: asked.append(command))
    with replacing(tmp_path / "checkpoint"):
        pass
    assert asked == [51, 51]


def test_a_damaged_identity_and_windows_get_a_message(finish, run, tmp_path, monkeypatch):
    append(tmp_path / "doors.jsonl", "A")
    finish(source={"file": "doors.jsonl"}, mine=DOORS)
    (tmp_path / "state/identity").write_bytes(b"\xff\0")
    assert "identity is damaged" in run("agent", tmp_path / "job.toml").err
    monkeypatch.setattr("tamis.cli.agent.sys", SimpleNamespace(platform="win32"))
    assert "WSL" in run("agent", tmp_path / "job.toml").err


@pytest.mark.parametrize("size", [4 << 10, 64 << 10, 4 << 20])
def test_checkpoints_take_about_20_mb_a_day_whatever_their_size(monkeypatch, size):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr("tamis.agent.saving.time", clock)
    now = written = 0
    schedule = SaveSchedule(None, can_replay=True)
    for now in range(0, 8 * 86_400, 10):
        if schedule.is_due():
            schedule.saved_at, written = now, written + size * (now >= 7 * 86_400)
            schedule.saved(size)
    assert 3e6 < written < 22e6


def test_a_damaged_checkpoint_is_refused_and_kept(finish, run, tmp_path):
    append(tmp_path / "doors.jsonl", "A")
    finish(source={"file": "doors.jsonl"}, mine=DOORS)
    os.truncate(path := tmp_path / "state/checkpoint", 500)
    assert "cut short" in run("agent", tmp_path / "job.toml").err
    assert path.stat().st_size == 500


@pytest.mark.parametrize("name", ["doors.jsonl", "doors.csv"])
def test_a_misspelt_column_is_an_error(run, tmp_path, name):
    (tmp_path / name).write_text('{"doors": "A"}\n' if "json" in name else "doors,n\nA,1\nB,2\n")
    done = run("agent", write_job(tmp_path, source={"file": name}, mine=DOORS))
    assert (done.status, "did you mean 'doors'" in done.err) == (2, True), done.err
    assert inspect(tmp_path) is None


def test_a_row_that_the_miner_refuses_does_not_stop_a_followed_file(running, tmp_path):
    (tmp_path / "doors.jsonl").write_text(json_lines({"door": "A", "kg": kg} for kg in (1, -1, 2)))
    with running(source=FOLLOW, mine=DOORS[0] | {"weight": "kg"}) as agent:
        agent.counts(mined=2, rejected=1)
