"""Frequent items beside DuckDB, Arrow, DataSketches and River."""

from collections import Counter
from functools import partial
from itertools import combinations

import numpy as np
import pyarrow as pa
from datasketches import frequent_items_error_type, frequent_strings_sketch
from river import sketch

import tamis
from benchmarks.cases.inputs import RANDOM, as_table, fed, sql, words
from benchmarks.frequent import EPOCH, duck, labelled, one_by_one, sketched, zipf


def _sketched_batches(batches):
    """DataSketches takes one Python string a call, so its user takes each batch apart."""
    update = frequent_strings_sketch(12).update
    for batch in batches if isinstance(batches[0], list) else map(pa.Array.to_pylist, batches):
        for item in batch:
            update(item)


def counting(count=1_000_000):
    numbers = zipf(1.1, count)
    text = labelled(numbers)
    streams = {
        "1,000,000 integers": ("64KiB", pa.array(numbers)),
        "1,000,000 strings": ("64KiB", text),
        "a dictionary of 500 strings": (
            "64KiB",
            labelled(zipf(1.1, count, distinct=500)).dictionary_encode(),
        ),
        "1,000 strings": ("64KiB", text[:1000]),
        "all distinct": ("64KiB", labelled(np.arange(count))),
        "all equal": ("64KiB", labelled(np.zeros(count, int))),
        "70% missing": (
            "64KiB",
            text.take(pa.array(range(count), mask=RANDOM.random(count) < 0.7)),
        ),
        "4 KiB": ("4KiB", text),
        "16 MiB": ("16MiB", text),
    }
    for name, (memory, values) in streams.items():
        peers = {"DuckDB": duck(values), "Arrow, exact": values.value_counts}
        yield "update", name, partial(fed, partial(tamis.FrequentItems, memory), values), peers
    items = text[:200_000].to_pylist()
    for size, part in ((1, 5000), (10, 50_000), (1000, 200_000)):
        for form, values in (("lists", items), ("arrays", text)):
            batches = [values[start : start + size] for start in range(0, part, size)]
            ours = partial(one_by_one, tamis.FrequentItems, "update", batches)
            peers = {"DataSketches": partial(_sketched_batches, batches)}
            yield "update", f"{part:,} strings in {form} of {size:,}", ours, peers
    peers = {"River": partial(one_by_one, sketch.HeavyHitters, "update", items)}
    ours = partial(one_by_one, tamis.FrequentItems, "update_one", items)
    yield "update_one", "200,000 strings", ours, peers
    times = pa.array((EPOCH * 10**6 + np.arange(count) * 20_000).astype("M8[us]"))
    query = "SELECT approx_top_k(item, 10) FROM t GROUP BY epoch_us(time) // 300000000"
    peers = {"DuckDB, by five minutes": sql(query, item=text, time=times)}
    for option in ("window", "half_life"):
        ours = partial(fed, partial(tamis.FrequentItems, **{option: "1h"}), text, times)
        yield option, "1,000,000 strings", ours, peers
    yield from _options(text)
    baskets = pa.FixedSizeListArray.from_arrays(labelled(zipf(1.1, 500_000, distinct=1000)), 5)
    lists = baskets.to_pylist()

    def pairs():
        return Counter(pair for one in lists for pair in combinations(sorted(set(one)), 2))

    def rules():
        return fed(partial(tamis.FrequentItems, baskets=True), baskets).rules(10)

    yield "rules", "100,000 baskets of 5", rules, {"Counter of pairs": pairs}


def _options(text):
    def ours(*columns, **options):
        return partial(fed, partial(tamis.FrequentItems, **options), *columns)

    def exact(query, **columns):
        return {"DuckDB, exact": sql(f"SELECT {query} FROM t GROUP BY ALL", **columns)}

    count, given = len(text), f"{len(text):,} strings"
    weights = RANDOM.integers(40, 1500, count)
    peers = exact("item, sum(weight)", item=text, weight=weights)
    yield "weights", given, lambda: tamis.FrequentItems().update(text, weights=weights), peers
    peers = exact("item, place // 10000, count(*)", item=text, place=np.arange(count))
    yield "window of 100,000 rows", given, ours(text, window=100_000), peers
    yield "published", given, ours(text, published=True), {"DuckDB": duck(text)}
    pairs = words(count, 2)
    peers = exact("w0, w1, count(*)", rows=pairs)
    yield "two columns", f"{count:,} pairs of words", ours(pairs), peers
    for rows, width, tolerance in ((count // 2, 1, 0.01), (count // 10, 3, 0.3)):
        X = RANDOM.normal(size=(rows, width))
        cells = ", ".join(f"floor(v{place} / {2 * tolerance})" for place in range(width))
        peers = {
            "DuckDB, on a grid": sql(f"SELECT {cells}, count(*) FROM t GROUP BY ALL", as_table(X))
        }
        yield "tolerance", f"{rows:,} × {width}", ours(X, tolerance=tolerance), peers
    miner, peer = fed(tamis.FrequentItems, text), sketched(text[:200_000].to_pylist())
    rule = frequent_items_error_type.NO_FALSE_NEGATIVES
    peers = {"DataSketches": lambda: peer.get_frequent_items(rule)[:100]}
    yield "top", "100 items", partial(miner.top, 100), peers
