"""`tamis frequent`, and its models in the other commands."""

import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

TRIPS = """time,origin,dest,seats,delay
2024-01-01 08:00,JFK,LAX,100,1.0
2024-01-01 08:10,JFK,007,50,1.2
2024-01-01 09:05,JFK,LAX,10,30
2024-01-01 07:00,EWR,LAX,1,30.4
2024-01-01 09:06,EWR,,5,0.8
"""


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def trips(write):
    return write("trips.csv", TRIPS)


def counts(result):
    return [(row["item"], row["count"]) for row in result["items"]]


def test_counts_a_column_as_it_is_written(run, trips):
    result = run("frequent", trips, "--item", "dest", "--json").json()
    assert counts(result) == [("LAX", 3), ("007", 1)]
    assert (result["rows"], result["rejected"]) == (4, 1)
    assert result["nbytes"] <= 64 * 1024


def test_counts_several_columns_by_weight(run, trips):
    options = "--item", "origin,dest", "--weight", "seats", "--top", 1
    assert counts(run("frequent", trips, *options, "--json").json()) == [
        ({"origin": "JFK", "dest": "LAX"}, 110)
    ]
    assert run("frequent", trips, *options).out.split()[-6:-3] == ["JFK", "LAX", "110"]


def test_a_window_shows_its_late_rows(run, trips):
    options = "--item", "origin", "--time", "time", "--window", "1h"
    result = run("frequent", trips, *options, "--json").json()
    assert counts(result) == [("JFK", 2), ("EWR", 1)]
    assert (result["late"], result["account"]["late"], result["account"]["mined"]) == (1, 1, 4)
    assert "Too late for the window: 1 row" in run("frequent", trips, *options).out


def test_tolerance_share_and_fading(run, trips):
    near = run("frequent", trips, "--item", "delay", "--tolerance", 1, "--share", 0.5, "--json")
    assert counts(near.json()) == [(pytest.approx(1.0), 3)]
    fading = run("frequent", trips, "--item", "origin", "--half-life", 1, "--json")
    assert counts(fading.json())[0] == ("EWR", pytest.approx(1.5))


def test_plain_lines_stay_text_and_a_long_one_is_reported(run, write):
    lines = write("log", 'a,"b\n\x1b[31m[red]\na,"b\n' + "x" * 40_000 + "\n")
    assert counts(run("frequent", lines, "--json").json()) == [('a,"b', 2), ("\x1b[31m[red]", 1)]
    printed = run("frequent", lines).out
    assert "\\x1b[31m[red]" in printed
    assert "too long for this --memory" in printed


def test_every_so_many_rows(run, write):
    lines = write("log", "a\n" * 25)
    printed = run("frequent", lines, "--every", 10, "--json")
    assert [json.loads(line)["rows"] for line in printed.err.splitlines()] == [10, 20]
    assert printed.json()["rows"] == 25
    assert run("frequent", lines, "--every", 10).out.count("1 item from") == 3


def test_every_so_much_event_time(run, trips):
    options = "--item", "origin", "--time", "time", "--every", "1h", "--json"
    printed = run("frequent", trips, *options)
    assert [json.loads(line)["rows"] for line in printed.err.splitlines()] == [2]


def test_every_prints_while_a_pipe_is_idle():
    line = [sys.executable, "-m", "tamis", "frequent", "-", "--every", "50ms"]
    with subprocess.Popen(
        line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        process.stdin.write("a\nb\na\n")
        process.stdin.flush()
        assert process.stdout.readline().startswith("2 items from 3 rows")
        assert "from 4 rows" in process.communicate("c\n")[0]


def test_baskets_in_every_way_that_files_write_them(run, write, tmp_path):
    baskets = [["tea", "milk"], ["milk", "tea", "jam"], ["tea"]]
    pq.write_table(pa.table({"goods": baskets}), tmp_path / "lists.parquet")
    long = "".join(f"{order},{item}\n" for order, items in enumerate(baskets) for item in items)
    sources = [
        [tmp_path / "lists.parquet", "--baskets"],
        [write("a.jsonl", "".join(json.dumps({"goods": b}) + "\n" for b in baskets)), "--baskets"],
        [write("b.csv", 'n,goods\n1,"tea, milk"\n2,"milk,tea,jam"\n3,tea\n'), "--baskets"],
        [write("c.csv", "order,goods\n" + long), "--basket-id", "order"],
    ]
    results = [run("frequent", *source, "--item", "goods", "--json").json() for source in sources]
    lines = write("d.txt", "tea milk\nmilk tea jam\ntea\n")
    results.append(run("frequent", lines, "--baskets", "--separator", " ", "--json").json())
    for result in results:
        assert result["rows"] == 3
        assert result["rules"] == results[0]["rules"]
        assert (result["rules"][0]["antecedent"], result["rules"][0]["confidence"]) == ("milk", 1)


def test_an_order_is_not_cut_where_a_batch_ends(run, write):
    first, second = write("a.csv", "id,x\n1,a\n2,a\n"), write("b.csv", "id,x\n2,b\n3,b\n")
    result = run("frequent", first, second, "--item", "x", "--basket-id", "id", "--json").json()
    assert (result["rows"], result["pairs"][0]["count"]) == (3, 1)


def test_columns_as_a_basket_by_hour(run, trips):
    printed = run("frequent", trips, "--item", "origin,dest", "--per", "hour", "--time", "time").out
    assert ["9", "dest=LAX", "origin=JFK"] in [line.split()[:3] for line in printed.splitlines()]


def test_save_resume_inspect_and_merge(run, trips, tmp_path):
    one, two, three = (tmp_path / name for name in "123")
    run("frequent", trips, "--item", "origin", "--save", one)
    run("frequent", trips, "--resume", one, "--save", two, "--memory", "8KiB")
    run("merge", one, two, "--out", three)
    assert counts(run("inspect", three, "--top", 1, "--json").json()) == [("JFK", 9)]
    refused = run("frequent", trips, "--resume", one, "--item", "dest", "--window", 5)
    assert (refused.status, "another item and window" in refused.err) == (2, True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--item origin --window 1h", "needs a time column"),
        ("--item orgin", "did you mean 'origin'"),
        ("--item origin --weight loss", "is below 0"),
        ("--item origin --share 5", "between 0 and 1"),
        ("--item origin --top 0", "1 or more"),
        ("--item origin --every soon", "not a duration"),
        ("--item origin --basket-id origin", "one other column"),
        ("--top 3", "--item"),
    ],
)
def test_bad_usage_gets_one_message(run, write, options, cause):
    source = write("rows.csv", "time,origin,loss\n2024-01-01,JFK,-1\n")
    refused = run("frequent", source, *options.split())
    assert (refused.status, refused.out) == (2, "")
    assert cause in refused.err
