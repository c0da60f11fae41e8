"""Each test runs on this machine's cores and on a Dask cluster of two processes."""

import os
import signal
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from distributed import Client
from pyarrow import parquet

import tamis
from tamis import scale
from tamis.scale.spread import Spread
from tests.agent.rig import until
from tests.scale.rig import local_cluster

SIEVE = {"time": "time", "step": "1m", "window": 30, "query": "avg(page)", "error": 0.2}


@pytest.fixture(scope="module")
def client():
    with local_cluster() as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(params=["cores", "dask"])
def where(request):
    if request.param == "cores":
        return {"jobs": 3}
    return {"scheduler": request.getfixturevalue("client")}


@pytest.fixture
def spread(run, where):
    """Run a command in parts, and return its JSON."""
    flag = (
        ["--jobs", 3] if "jobs" in where else ["--scheduler", where["scheduler"].scheduler.address]
    )

    def spread(*arguments, status=0):
        done = run(*arguments, *flag, "--json")
        assert done.status == status, done.err
        return done.err if status else done.json() | {"err": done.err}

    return spread


def squared_error(model, table):
    points = np.column_stack([table[name] for name in "abc"])
    centres = np.column_stack([model.clusters(k=6)[name] for name in "abc"])
    return ((points[:, None] - centres) ** 2).sum(axis=2).min(axis=1).mean()


def assert_true_bounds(items, table):
    truth = Counter(table["page"].to_pylist())
    assert all(row["lower"] <= truth[row["item"]] <= row["upper"] for row in items)
    assert [row["item"] for row in items[:3]] == [page for page, _ in truth.most_common(3)]


def test_clusters_are_as_good_as_one_miners(files, table, where):
    alone = tamis.Clusterer(columns=list("abc"))
    alone.update(table)
    merged = scale.cluster(files, columns=list("abc"), **where)
    assert merged.rows == len(table)
    assert squared_error(merged, table) < 1.05 * squared_error(alone, table)


def test_the_classifier_is_as_good_as_one_miner(files, table, where):
    alone = tamis.Classifier(columns=list("abc"))
    alone.update(table, "group")
    merged = scale.classify(files, label="group", columns="a,b,c", **where)
    scores = [(m.predict(table[::7]) == table["group"][::7]).mean() for m in (merged, alone)]
    assert merged.rows == len(table)
    assert scores[0] > scores[1] - 0.01


def test_bounds_are_true(files, table, where, spread):
    merged = scale.frequent(files, item="page", memory="8KiB", **where)
    assert_true_bounds(merged.top(200).to_pylist(), table)
    found = spread("frequent", *files, "--item", "page", "--time", "time", "--window", "20h")
    assert found["parts"] > 1
    assert_true_bounds(found["items"], table[-(20 * 3600 // 7 + 1) :])


@pytest.mark.parametrize(
    "options",
    [SIEVE, SIEVE | {"query": "sum(page) filter (where a > 0)"}, {"query": "avg(page)"}],
)
def test_the_sieve_has_the_curve_of_one_process(files, table, where, options):
    alone, merged = tamis.sieve(table, **options), scale.sieve(files, **options, **where)
    assert (merged.k, merged.rows, merged.curve) == (alone.k, alone.rows, alone.curve)
    ours, theirs = (found.training_set(target="max(page)") for found in (merged, alone))
    assert all(map(np.array_equal, ours, theirs))


def test_the_sieve_command_writes_the_same_set(files, run, spread, tmp_path):
    options = [part for name, value in SIEVE.items() for part in (f"--{name}", value)]
    found = spread("sieve", *files, *options, "--out", tmp_path / "parts.csv")
    alone = run("sieve", *files, *options, "--out", tmp_path / "one.csv", "--json").json()
    assert found["curve"] == alone["curve"]
    assert (tmp_path / "parts.csv").read_bytes() == (tmp_path / "one.csv").read_bytes()


def test_a_join_is_sieved_stream_by_stream(files, table, where):
    options = SIEVE | {"query": "count(*) from x join y on x.page = y.page", "window": 5}
    merged = scale.sieve({"x": files, "y": files[1:]}, **options, **where)
    assert merged.curve == tamis.sieve({"x": table, "y": table[5000:]}, **options).curve


def test_keys_and_a_saved_model_go_on(files, table, spread, tmp_path):
    options = "--item", "page", "--save", tmp_path / "model"
    spread("frequent", *files[:3], *options, "--by", "group")
    found = spread("frequent", *files[3:], *options, "--resume", tmp_path / "model")
    truth = Counter(map(str, table["group"].to_pylist()))
    assert {part["key"]: part["rows"] for part in found["keys"]} == truth


def test_every_part_takes_the_first_files_roles_and_types(run, spread, tmp_path):
    """Alone, the later files would make `code` numbers, `level` a counter and labels integers."""
    random = np.random.default_rng(0)
    first = {"code": random.choice(["A1", "B2", "7"], 300), "level": random.random(300)}
    first["label"] = random.choice(["x", "1"], 300)
    later = {"level": np.arange(300.0), "code": [7, 8] * 150, "label": [1, 2] * 150}
    paths = [tmp_path / name for name in ("0.csv", "1.csv", "2.parquet", "3.csv")]
    pyarrow.csv.write_csv(pa.table(first), paths[0])
    pyarrow.csv.write_csv(pa.table(later), paths[1])
    parquet.write_table(pa.table(later), paths[2])
    paths[3].write_text("code,level,label\n")
    found = spread("classify", *paths, "--label", "label")
    alone = run("classify", *paths, "--label", "label", "--json").json()
    assert found["roles"] == alone["roles"] == {"code": "category", "level": "number"}
    classes = [[(row["label"], row["rows"]) for row in each["classes"]] for each in (found, alone)]
    assert classes[0] == classes[1]


def test_every_part_takes_the_first_files_order_of_dates(spread, tmp_path):
    for name, day in {"0": "31/01", "1": "01/02", "2": "02/02"}.items():
        (tmp_path / f"{name}.csv").write_text("day,door\n" + f"{day}/2024,A\n" * 3)
    options = "--item", "door", "--time", "day", "--window", "7d"
    found = spread("frequent", *sorted(tmp_path.iterdir()), *options)
    assert (found["now"][:10], found["total"]) == ("2024-02-02", 9)


def test_bad_rows_are_accounted_for_with_their_lines(spread, where, tmp_path):
    paths = [tmp_path / f"{part}.csv" for part in range(3)]
    for path, bad in zip(paths, (1, 0, 9), strict=True):
        path.write_text("a,b\n" + "1.5,2\n2.5,7\n" * 150 + "oops,1\n" * bad)
    found = spread("cluster", *paths, "--rejects", tmp_path / "bad.jsonl")
    assert (found["rows"], found["rejected"], found["account"]["received"]) == (900, 10, 910)
    assert "302 rejected" in found["err"]
    assert len((tmp_path / "bad.jsonl").read_text().splitlines()) == 10
    assert "oops" in spread("cluster", *paths, "--strict", status=2)
    with pytest.warns(UserWarning, match="10 rows rejected"):
        scale.cluster(paths, **where)
    paths[2].write_text("a,z\n1,2\n")
    assert "2.csv" in spread("cluster", *paths, status=2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["cluster", "--half-life", "100"], "--half-life follows the order"),
        (["frequent", "--item", "page", "--window", "100"], "--window follows the order"),
        (["frequent", "--item", "page", "--every", "100"], "--every needs the rows in order"),
        (["classify", "--label", "group", "--out", "unwritten.csv"], "--out needs the rows"),
        (["sieve", "--step", "7", "--query", "avg(a)"], "give --time"),
    ],
)
def test_what_needs_the_whole_order_is_refused(files, spread, arguments, cause):
    assert cause in spread(*arguments, *files, status=2)


def test_pooled_accuracy_says_so(files, run):
    assert "Scores pool 2 parts" in run("classify", *files, "--label", "group", "--jobs", 2).out


def test_one_file_is_dealt_to_the_cores(table, run, tmp_path):
    rows = pa.concat_tables([table] * 7)
    parquet.write_table(rows, path := tmp_path / "one.parquet")
    found = run("frequent", path, "--item", "page", "--jobs", 3, "--json").json()
    assert (found["parts"], found["rows"], found["account"]["mined"]) == (3, len(rows), len(rows))
    assert_true_bounds(found["items"], rows)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--jobs", "0"], "1 or more"),
        (["--jobs", "5000"], "at most 1,024"),
        (["--scheduler", ""], "address is empty"),
        (["--jobs", "2", "--scheduler", ""], "not both"),
    ],
)
def test_bad_usage(files, run, options, cause):
    done = run("cluster", *files, *options)
    assert (done.status, cause in done.err) == (2, True)


def test_a_scheduler_that_does_not_answer(files, run, monkeypatch):
    monkeypatch.setattr("tamis.scale.workers._CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        done = run("cluster", *files, "--scheduler", f"127.0.0.1:{deaf.getsockname()[1]}")
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert "cannot reach a Dask scheduler" in done.err


def test_a_worker_killed_midway_costs_no_row_and_counts_none_twice(files, client, tmp_path):
    """The kill comes while a worker holds a finished part and is inside another."""

    def pausing(self, first, later, join):
        def digest(batches):
            with (tmp_path / "started").open("a") as log:
                log.write(f"{os.getpid()}\n")
            started = (tmp_path / "started").read_text().split()
            while started.count(str(os.getpid())) > 1 and not (tmp_path / "killed").exists():
                time.sleep(0.02)
            return later(batches)

        return digest_of(self, first, digest, join)

    def held():
        log = tmp_path / "started"
        counts = Counter(log.read_text().split() if log.exists() else [])
        return [int(pid) for pid, parts in counts.items() if parts > 1]

    expected = scale.frequent(files, client, item="page").to_bytes()
    digest_of, workers = Spread.digest, client.run(os.getpid).values()
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setattr(Spread, "digest", pausing)
        running = pool.submit(scale.frequent, files, client, item="page")
        try:
            while not held() and not running.done():
                time.sleep(0.02)
            victim = held()[0]
            assert victim in workers
            os.kill(victim, signal.SIGKILL)
        finally:
            (tmp_path / "killed").touch()
        assert running.result().to_bytes() == expected
    assert len((tmp_path / "started").read_text().split()) > 3


def test_an_adaptive_cluster_is_given_tasks_before_it_has_workers(files, table, run, monkeypatch):
    with local_cluster(0) as cluster:
        with monkeypatch.context() as patch:
            patch.setattr("tamis.scale.workers._WORKER_SECONDS", 0.2)
            done = run("cluster", *files, "--scheduler", cluster.scheduler_address)
        assert (done.status, "has had no worker" in done.err) == (2, True)
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=1000)
        assert scale.frequent(files, cluster, item="page").rows == len(table)


def test_a_worker_with_another_release_is_refused(files, client, monkeypatch):
    monkeypatch.setitem(vars(tamis), "__version__", "0.0.1")
    with pytest.raises(tamis.InputError, match=r"a Dask worker has tamis .*, and this is 0\.0\.1"):
        scale.frequent(files, client, item="page")


def test_a_scheduler_that_cannot_unpickle_the_tasks(files, client, monkeypatch):
    class Foreign:
        def __reduce__(self):
            return __import__, ("a_module_that_the_scheduler_lacks",)

    monkeypatch.setitem(vars(tamis), "__version__", Foreign())
    with pytest.raises(tamis.TamisError, match="scheduler and workers need tamis"):
        scale.frequent(files, client, item="page")


def test_a_cluster_that_is_closed_during_the_run_or_before_it(files):
    with (
        local_cluster(0) as cluster,
        Client(cluster, set_as_default=False) as client,
        ThreadPoolExecutor() as pool,
    ):
        running = pool.submit(scale.frequent, files[:1], client, item="page")
        until(lambda: cluster.scheduler.tasks)
        cluster.close()
        with pytest.raises(tamis.TamisError, match="cluster was lost"):
            running.result(60)
    with pytest.raises(tamis.InputError, match="must be running"):
        scale.frequent(files, client, item="page")
