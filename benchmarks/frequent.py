"""Frequent items beside DataSketches, DuckDB, Arrow, River, `Counter` and the shell."""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import cache, partial
from pathlib import Path

import datasketches
import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from river.sketch import HeavyHitters

import tamis
from benchmarks.harness import aimed, race, ratio, table

ROWS = 2_000_000
EXPONENTS = 0.8, 1.1, 1.3, 1.5
EPOCH = 1_700_000_000
ADDRESS = "https://example.org/catalogue/item?reference="
pa.set_cpu_count(1)


def zipf(exponent, count=ROWS, seed=0, distinct=1_000_000):
    random = np.random.default_rng(seed)
    shares = np.cumsum(np.arange(1, distinct + 1) ** -exponent)
    return random.permutation(distinct)[np.searchsorted(shares, random.random(count) * shares[-1])]


def labelled(numbers, prefix="user-"):
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


@cache
def flights(data):
    return pq.read_table(data / "series" / "flights.parquet").combine_chunks()


def text_streams(data):
    for exponent in EXPONENTS:
        yield f"Zipf {exponent}", labelled(zipf(exponent))
    for column in ("carrier", "dest", "tailnum"):
        yield f"flights {column}", flights(data)[column].chunk(0).drop_null()


def ours(values, *extras, memory="64KiB", **options):
    miner = tamis.FrequentItems(memory, **options)
    miner.update(values, *extras)
    return miner


def one_by_one(make, method, items):
    sketch = make()
    update = getattr(sketch, method)
    for item in items:
        update(item)
    return sketch


def sketched(items, size=12):
    """DataSketches' faster class for these items; it has no batch call."""
    text = isinstance(items[0], str)
    make = datasketches.frequent_strings_sketch if text else datasketches.frequent_items_sketch
    return one_by_one(partial(make, size), "update", items)


def duck(values):
    connection = duckdb.connect(config={"threads": 1})
    connection.register("rows", pa.table({"item": values}))
    return lambda: connection.execute("select approx_top_k(item, 10) from rows").fetchall()


def raced(values, tamis_at_work, peers, aim=2, repeats=3):
    """Return tamis's million rows a second, and its ratio to the fastest peer, which is named."""
    seconds = race({"tamis": tamis_at_work} | peers, repeats)
    fastest = min(peers, key=seconds.get)
    ahead = ratio(seconds[fastest] / seconds["tamis"], aim)
    return [len(values) / 1e6 / seconds["tamis"], ahead + f" {fastest}" * (len(peers) > 1)]


def singly(items):
    peers = {"River": partial(one_by_one, HeavyHitters, "update", items)}
    return raced(items, lambda: one_by_one(tamis.FrequentItems, "update_one", items).rows, peers)


def _integer_speeds(name, values):
    contenders = {
        "tamis": partial(ours, values),
        "DataSketches": partial(sketched, values.tolist()),
        "DuckDB": duck(values),
    }
    taken, sketch, database = race(contenders, repeats=3).values()
    ahead = ratio(sketch / taken, 5), ratio(database / taken)
    return [name, len(values) / 1e6 / taken, *ahead, *singly(values[:300_000].tolist())]


def integers(data):
    streams = {f"Zipf {exponent}": zipf(exponent) for exponent in EXPONENTS}
    streams["flights distance"] = flights(data)["distance"].to_numpy()
    header = ["stream", "NumPy", "to DataSketches (5×)", "to DuckDB", "`update_one`", "to River"]
    table("Integers", header, map(_integer_speeds, streams, streams.values()))


def _string_speeds(name, values):
    peers = {"DuckDB": duck(values), "Arrow": values.value_counts}
    row = [name, *raced(values, partial(ours, values), peers, repeats=6)]
    items = values[:1_000_000].to_pylist()
    peers = {"DataSketches": partial(sketched, items), "Counter": partial(Counter, items)}
    return [*row, *raced(items, partial(ours, items), peers, aim=1), *singly(items[:300_000])]


def strings(data):
    streams = dict(text_streams(data))
    streams |= {f"Zipf {e}, 50 bytes": labelled(zipf(e), ADDRESS) for e in (1.1, 1.5)}
    header = ["stream", "Arrow", "to the faster", "a list", "to the faster (1×)", "`update_one`"]
    table("Strings", [*header, "to River"], map(_string_speeds, streams, streams.values()))


def quality(data):
    """tamis gets a snapshot no larger than DataSketches', then only that as its whole budget."""
    rows = []
    for name, values in text_streams(data):
        items = values.to_pylist()
        truth = Counter(items)
        for size in (10, 12) if len(truth) > 1000 else ():
            sketch = sketched(items, size)
            theirs = sketch.get_frequent_items(
                datasketches.frequent_items_error_type.NO_FALSE_NEGATIVES, 1
            )
            serialised = len(sketch.serialize())
            budgets = (int(serialised * factor) for factor in np.arange(3, 0.9, -0.1))
            miners = (ours(values, memory=memory) for memory in budgets)
            same_size = next(miner for miner in miners if len(miner.to_bytes()) <= serialised)
            tops = [
                list(zip(*miner.top(100).to_pydict().values(), strict=True))
                for miner in (same_size, ours(values, memory=serialised))
            ]
            rows.append([name, serialised, *(_judged(top, truth) for top in (theirs[:100], *tops))])
    header = [
        "stream",
        "bytes",
        "DataSketches",
        "tamis, snapshot of that size",
        "budget of that size",
    ]
    table("The top 100: how many are right / the widest bounds", header, rows)


def _judged(top, truth):
    least = truth.most_common(100)[-1][1]
    right = sum(truth[item] >= least for item, *_ in top)
    return f"{right} / {max(upper - lower for *_, lower, upper in top)}"


def window(_):
    """Favourites change every 20 minutes. The top 10 is read every 7 minutes for 6 hours."""
    rows = []
    for exponent in EXPONENTS:
        times = EPOCH + np.sort(np.random.default_rng(1).uniform(0, 6 * 3600, ROWS))
        items = zipf(exponent) + ((times - EPOCH) // 1200).astype(int) * 10**6
        miner, right, start = tamis.FrequentItems("64KiB", window="1h"), [], 0
        for stop in np.searchsorted(times, EPOCH + np.arange(3600, 6 * 3600, 420)):
            miner.update(items[start:stop], time=times[start:stop])
            truth = Counter(items[np.searchsorted(times, times[stop - 1] - 3600) : stop].tolist())
            least = truth.most_common(10)[-1][1]
            right.append(sum(truth[item] >= least for item in miner.top(10)["item"].to_pylist()))
            start = stop
        rows.append([f"Zipf {exponent}", np.mean(right), aimed(min(right), min(right) >= 9)])
    table("The top 10 of the last hour in 64 KiB", ["stream", "mean right", "least (9)"], rows)


def lines(_):
    """The command on standard input, each side held to one core."""
    ours = f"{sys.executable} -m tamis frequent -"
    theirs = "sort | uniq -c | sort -rn | head"
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "lines"
        for exponent in EXPONENTS[::3]:
            peaks = []
            with path.open("wb") as file:
                for seed in range(10):
                    numbers = zipf(exponent, seed=0)[np.random.default_rng(seed).permutation(ROWS)]
                    file.write("\n".join(_addresses(numbers).to_pylist()).encode() + b"\n")
                    if seed in (0, 9):
                        file.flush()
                        peaks.append(_shell(ours, path) >> 10)
            commands = {line: partial(_shell, line, path) for line in (ours, theirs)}
            seconds = race(commands, repeats=0)
            ahead = ratio(seconds[theirs] / seconds[ours], 5)
            rows.append([f"Zipf {exponent}", *seconds.values(), ahead, *peaks])
    header = ["stream", "tamis, s", "shell, s", "ratio (5×)", "MiB at 2M lines", "at 20M"]
    table("20 million addresses, one a line", header, rows)


def _addresses(numbers):
    mixed = numbers * 2654435761
    parts = [pa.array(mixed >> shift & 255).cast(pa.string()) for shift in (0, 8, 16, 24)]
    return pc.binary_join_element_wise(*parts, ".")


def _shell(line, path):
    """Run a pipeline that reads the file, and return its peak memory in KiB."""
    core = str(min(os.sched_getaffinity(0)))
    script = ["taskset", "-c", core, "bash", "-c", f"cat '{path}' | {line} >/dev/null"]
    probe = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
    probe += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    environment = os.environ | {"LC_ALL": "C"}
    return int(subprocess.check_output([sys.executable, "-c", probe, *script], env=environment))


def by_key(_):
    """DuckDB's query also lists each key's items, so the last column has tamis do that too."""
    rows, lines = 3_000_000, []
    items = labelled(zipf(1.3, rows, distinct=100_000))  # on flatter streams DuckDB is far slower
    for keys in (100, 1000):
        devices = labelled(np.random.default_rng(1).integers(keys, size=rows), "device-")
        given = pa.table({"device": devices, "item": items})
        connection = duckdb.connect(config={"threads": 1})
        connection.execute("set enable_progress_bar = false").register("rows", given)

        def counted(size, given=given):
            keyed = tamis.PerKey(tamis.FrequentItems(), "device")
            for batch in given.to_batches(size):
                keyed.update(batch)
            return keyed

        def listed():
            keyed = counted(rows)
            return [keyed[key].top(10) for key in keyed.keys()]  # noqa: SIM118

        query = "select device, approx_top_k(item, 10) from rows group by device"
        contenders = [partial(counted, rows), partial(counted, 2**16), listed]
        contenders += [
            lambda connection=connection, query=query: connection.execute(query).fetchall()
        ]
        *ours, theirs = race(dict(enumerate(contenders)), 1, time.process_time).values()
        lines.append([keys, rows / 1e6 / ours[0], *(ratio(theirs / each) for each in ours)])
    header = [
        "keys",
        "million rows a second",
        "× DuckDB",
        "in batches of 65,536",
        "with each top 10",
    ]
    table("Items by key", header, lines)


PARTS = [integers, strings, quality, window, lines, by_key]
