"""A job that changes, and one that is rolled back."""

import time

import numpy as np
import pytest

from tamis.agent.state import history_of, read_checkpoint
from tests.agent.rig import inspect, json_lines, models, write_job

FILE = {"file": "r.jsonl"}
CLUSTER, DOORS = {"task": "cluster", "columns": ["x", "y"]}, {"task": "frequent", "item": "door"}
MEANS = {"aggregate": {"x": "avg(x)", "y": "avg(y)"}, "every": 7}


def rows(count, seed=0, shift=0):
    cells = np.random.default_rng(seed).normal(shift, 1, (count, 3)).round(3).tolist()
    return [{"x": x, "y": y, "z": z, "door": "AB"[x > y]} for x, y, z in cells]


@pytest.fixture
def append(tmp_path):
    def append(some):
        with (tmp_path / "r.jsonl").open("a") as file:
            file.write(json_lines(some))

    append(rows(300))
    return append


def learnt(state):
    return {miner["name"]: miner["rows"] for miner in state["miners"]}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([CLUSTER], [DOORS, CLUSTER], {"frequent": 100, "cluster": 400}),
        ([CLUSTER, DOORS], [DOORS], {"frequent": 400}),
        ([DOORS], [DOORS | {"name": "doors"}], {"doors": 400}),
        ([DOORS], [DOORS | {"item": "x"}], {"frequent": 100}),
        ([DOORS | {"item": "x"}, DOORS], [DOORS], {"frequent": 400}),
        ([CLUSTER], [CLUSTER | {"by": "door"}], {"cluster": 100}),
        ([CLUSTER], [CLUSTER | {"half_life": 500}], {"cluster": 400}),
        ([CLUSTER], [CLUSTER | {"columns": ["x", "y", "z"]}], {"cluster": 400}),
        ([CLUSTER], [CLUSTER | {"columns": ["x"]}], {"cluster": 400}),
        ([DOORS | {"half_life": 90}], [DOORS | {"half_life": 500}], {"frequent": 400}),
        ([CLUSTER | {"by": "door"}], [CLUSTER | {"by": "door", "half_life": 50}], {"cluster": 400}),
    ],
)
def test_the_models_that_still_apply_go_on(finish, append, tmp_path, before, after, expected):
    lineage = finish(source=FILE, mine=before)["lineage"]
    append(rows(100, seed=1))
    state = finish(source=FILE, mine=after)
    assert (learnt(state), state["lineage"]) == (expected, lineage)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([], [{"compute": {"w": "x + y"}}, {"filter": "w < 99"}], 400),
        ([], [{"compute": {"x": "x * 1000"}}], 100),
        ([], [{"select": ["x", "z"]}], 400),
        ([], [MEANS], 15),
        ([MEANS], [MEANS | {"aggregate": MEANS["aggregate"] | {"z": "max(z)"}}], 43 + 15),
        ([MEANS], [MEANS | {"every": 10}], 10),
    ],
)
def test_a_model_goes_on_while_its_columns_mean_the_same(finish, append, before, after, expected):
    mine = {"task": "cluster"}
    finish(source=FILE, preprocess=before, mine=mine)
    append(rows(100, seed=1))
    assert learnt(finish(source=FILE, preprocess=after, mine=mine)) == {"cluster": expected}


def test_a_stage_that_goes_passes_on_what_it_holds(running, append, tmp_path):
    source, wider = FILE | {"follow": True}, MEANS["aggregate"] | {"z": "max(z)"}
    with running(source=source, preprocess=MEANS, mine=CLUSTER) as agent:
        agent.counts(mined=42, queued=6)
    with running(source=source, preprocess=MEANS | {"aggregate": wider}, mine=CLUSTER) as agent:
        agent.counts(received=300, mined=43, queued=0)


def test_a_check_says_what_is_kept_and_a_copy_has_the_rest(finish, append, run, tmp_path):
    finish(source=FILE, mine=[CLUSTER, DOORS | {"name": "top"}, DOORS | {"name": "old"}])
    before, saved = models(tmp_path), (tmp_path / "state/checkpoint").read_bytes()
    mine = [CLUSTER, DOORS | {"name": "top", "item": "x"}]
    out = run("agent", write_job(tmp_path, source=FILE, mine=mine), "--check").out
    for line in (
        "cluster: keeps its model of 300",
        "top: starts afresh, as its option item",
        "old: is rem",
    ):
        assert line in out
    assert (tmp_path / "state/checkpoint").read_bytes() == saved
    finish(source=FILE, mine=mine)
    copy = history_of(tmp_path / "state").copies()[-1]
    assert (copy.reason, copy.path.read_bytes()) == ("replaced", saved)

    finish(source=FILE, mine=[CLUSTER, DOORS | {"name": "top"}])
    assert run("rollback", tmp_path / "state", "--to", copy.number).status == 0
    assert models(tmp_path) == before[:2]


def test_a_file_is_known_by_its_contents(finish, append, tmp_path):
    finish(source=FILE, mine=DOORS)
    assert learnt(finish(source={"file": str(tmp_path / "r.jsonl")}, mine=DOORS))["frequent"] == 300
    (tmp_path / "other.csv").write_text("door\nA\nB\n")
    assert learnt(finish(source={"file": "other.csv"}, mine=DOORS))["frequent"] == 302


def test_a_session_outlasts_other_topics_and_another_spelling(broker, running, tmp_path):
    with running(source={"mqtt": broker.url, "topic": ["a", "b"]}, mine=DOORS) as agent:
        broker.publish([("a", {"door": "A"}), ("b", {"door": "B"})])
        agent.counts(mined=2)
    broker.publish([("a", {"door": "meanwhile"})])
    source = {"mqtt": broker.url.replace("127.0.0.1", "localhost"), "topic": ["a", "c"]}
    with running(source=source, mine=[DOORS, DOORS | {"item": "topic"}]) as agent:
        agent.wait(lambda: agent.ingest.feed._subscriber.held == ["a", "c"])
        broker.publish([("b", {"door": "dropped"}), ("c", {"door": "C"})])
        agent.counts(mined=4)
    doors, topics = ({row["item"] for row in each["items"]} for each in inspect(tmp_path)["miners"])
    assert (doors, topics) == ({"A", "B", "meanwhile", "C"}, {"a", "c"})


@pytest.mark.parametrize("is_running", [False, True])
def test_a_miner_is_rolled_back_and_the_source_is_not(running, append, run, tmp_path, is_running):
    job, state = {"source": FILE | {"follow": True}, "mine": [CLUSTER, DOORS]}, tmp_path / "state"

    def roll_back():
        done = run("rollback", state, "--to", good.number, "--miner", "cluster")
        assert "with 300 rows" in done.out, done.err
        assert models(tmp_path)[0] == model

    with running(**job) as agent:
        agent.counts(mined=300)
    good, model = history_of(state).keep("hourly"), models(tmp_path)[0]
    with running(**job) as agent:
        append(rows(200, shift=-127))
        agent.counts(mined=500)
        if is_running:
            assert "did you mean" in run("rollback", state, "--to", 1, "--miner", "clusters").err
            roll_back()
    if not is_running:
        roll_back()
    append(rows(10, seed=2))
    with running(**job) as agent:
        agent.counts(received=510)
    assert learnt(inspect(tmp_path)) == {"cluster": 310, "frequent": 510}
    assert "cluster 500" in run("rollback", state).out
    assert "no copy is that old" in run("rollback", state, "--to", "3d").err


@pytest.mark.parametrize(("room", "expected"), [(100, 20), (6, 6), (0, 1)])
def test_copies_are_thinned_to_their_number_and_size(
    finish, append, tmp_path, monkeypatch, room, expected
):
    finish(source=FILE, mine=DOORS, history="0")
    history, size = history_of(tmp_path / "state"), (tmp_path / "state/checkpoint").stat().st_size
    replaced, start = history.keep(), time.time()
    for half_hours in [*range(500), *range(400, 450)]:  # the clock steps back
        monkeypatch.setattr(time, "time", lambda: start + 1800 * half_hours)  # noqa: B023
        history.keep_if_due(room * size)
    copies = history.copies()
    assert (len(copies), copies[0]) == (expected, replaced)
    assert room == 0 or abs(copies[-1].time - time.time()) <= 3600
    assert read_checkpoint(copies[-1].path.parent, copies[-1].path.name)
