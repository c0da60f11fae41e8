import shutil
import subprocess
from pathlib import Path

import pytest

from tamis.agent.job import load_job
from tests.agent.rig import json_lines, write_job

STDIN, CLUSTER = {"stdin": True}, {"task": "cluster"}
MQTT = {"mqtt": "mqtt://127.0.0.1:1", "topic": "a/#"}  # --check connects to nothing
ROOT = Path(__file__).parents[2]


@pytest.fixture
def check(run, tmp_path):
    def check(**tables):
        return run(
            "agent", write_job(tmp_path, **{"source": STDIN, "mine": CLUSTER} | tables), "--check"
        )

    return check


def test_a_check_touches_nothing(check, tmp_path):
    done = check(
        source=MQTT,
        output={"results": "r.jsonl", "metrics": 0},
        server={"url": "http://127.0.0.1:1"},
    )
    assert (done.status, "is valid" in done.out) == (0, True), done.err
    assert [path.name for path in tmp_path.iterdir()] == ["job.toml"]


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"budgett": {}}, "did you mean 'budget'"),
        ({"budget": {"memroy": 1}}, "[budget]: there is no key 'memroy'; did you mean 'memory'"),
        ({"mine": {"task": "clusters"}}, "did you mean 'cluster'"),
        ({"mine": CLUSTER | {"halflife": 5}}, "did you mean 'half_life'"),
        ({"mine": CLUSTER | {"k": "many"}}, "k: Expected int"),
        ({"mine": {"task": "classify"}}, "label"),
        ({"mine": []}, "1 to 64"),
        ({"mine": {"task": "frequent", "item": "a", "window": "1h"}}, "time column"),
        ({"source": {}}, "exactly one of"),
        ({"source": STDIN | {"topic": "a"}}, "topic does not apply"),
        ({"source": {"file": "gone.csv"}}, "No such file"),
        ({"source": {"mqtt": MQTT["mqtt"]}}, "'topic' is missing"),
        ({"source": MQTT | {"topic": "a/#/b"}}, "no topic filter"),
        ({"source": MQTT | {"mqtt": "127.0.0.1"}}, "mqtt://HOST"),
        ({"source": MQTT | {"ca": "ca.pem"}}, "mqtts://"),
        ({"source": {"generate": "zipff"}}, "did you mean 'zipf'"),
        ({"source": {"generate": "zipf", "options": {"item": 5}}}, "did you mean 'items'"),
        ({"source": {"generate": "zipf", "rate": 0}}, "above 0"),
        ({"source": {"kafka": "127.0.0.1:1", "topic": "a", "options": {"no.such": 1}}}, "no.such"),
        ({"budget": {"cpu": 25}}, "such as 0.25"),
        ({"budget": {"memory": "100B"}}, "too small"),
        ({"budget": {"memory": "8KiB"}, "mine": CLUSTER | {"memory": "1MB"}}, "more than"),
        ({"preprocess": {"filter": "x >"}}, "[[preprocess]] 1"),
        ({"preprocess": {"aggregate": ["avg(x)"]}}, "needs `every`"),
        ({"preprocess": {"filter": "x > 1", "stale": "1s"}}, "stale goes with pivot"),
        ({"preprocess": {"select": "a"}, "mine": CLUSTER | {"columns": "b"}}, "no column 'b'"),
        ({"sieve": {"query": "avg(x)"}}, "needs an error bound"),
        ({"output": {"results": "job.toml"}}, "also an input"),
        ({"output": {"results": "state/checkpoint"}}, "state folder"),
        ({"output": {"metrics": "here"}}, "HOST:PORT"),
    ],
)
def test_a_fault_is_named(check, tables, cause):
    done = check(**tables)
    assert (done.status, cause in done.err) == (2, True), done.err


@pytest.mark.parametrize(
    "source",
    [
        MQTT | {"username": "edge", "password": "hunter2"},
        MQTT | {"username": "edge", "password_env": "hunter2"},
        MQTT | {"username": "edge", "password_file": "hunter2"},
        MQTT | {"mqtt": "mqtt://edge:hunter2@127.0.0.1:1"},
        {"kafka": "127.0.0.1:1", "topic": "a", "options": {"sasl": {"password": "hunter2"}}},
    ],
)
def test_a_secret_in_the_file_is_refused_and_not_repeated(check, source):
    done = check(source=source)
    assert (done.status, "password" in done.err, "hunter2" in done.err) == (2, True, False)


def test_miners_share_the_memory_and_take_natural_forms(tmp_path):
    mine = [
        CLUSTER | {"half-life": 500, "columns": ["a", "b"]},
        CLUSTER,
        CLUSTER | {"memory": 10_000},
    ]
    job = load_job(
        write_job(tmp_path, source=STDIN, mine=mine, budget={"memory": 50_000, "cpu": "25%"})
    )
    assert [task.memory for task in job.tasks] == ["20000", "20000", "10000"]
    assert job.recipe.names == ["cluster", "cluster_1", "cluster_2"]
    assert (job.limits.cpu, job.state) == (0.25, tmp_path / "state")


def test_stages_run_in_order_before_the_miner(finish, tmp_path):
    rows = [{"at": f"2024-01-01T00:{n:02}:00Z", "room": "AB"[n % 2], "kw": n} for n in range(60)]
    (tmp_path / "r.jsonl").write_text(json_lines(rows))
    preprocess = [
        {"filter": "kw >= 10"},
        {"aggregate": {"total": "sum(kw)"}, "every": "10m", "time": "at", "by": "room"},
        {"filter": "room = 'A'", "select": ["room", "total"]},
    ]
    mine = {"task": "frequent", "item": "Room", "weight": "total"}
    state = finish(source={"file": "r.jsonl"}, preprocess=preprocess, mine=mine)
    assert state["miners"][0]["items"][0]["count"] == sum(range(10, 60, 2))
    counts = {fate: count for fate, count in state["account"].items() if count}
    assert counts == {"received": 60, "mined": 5, "filtered": 15, "aggregated": 40}


def test_the_jobs_in_the_manual_are_valid(run, tmp_path, monkeypatch):
    monkeypatch.setenv("MQTT_PASSWORD", "x")
    pages = [page.read_text() for page in ROOT.glob("docs/agent*.md")]
    blocks = [part.partition("```")[0] for page in pages for part in page.split("```toml")[1:]]
    jobs = [block for block in blocks if "[source]" in block and "[[mine]]" in block]
    assert jobs
    for job in jobs:
        (tmp_path / "job.toml").write_text(job)
        assert (done := run("agent", tmp_path / "job.toml", "--check")).status == 0, done.err


def test_the_systemd_unit_is_valid(tmp_path, absent):
    if not shutil.which("systemd-analyze"):
        absent("systemd-analyze")
    unit = (ROOT / "deploy/tamis-agent@.service").read_text()
    (path := tmp_path / "tamis-agent@doors.service").write_text(
        unit.replace("/opt/tamis/bin/tamis", shutil.which("true"))
    )
    done = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
