"""The sieve: its speed beside NumPy, Polars and DuckDB, and its error on data it has not seen."""

import time
from functools import partial
from itertools import product

import duckdb
import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet
from sklearn.ensemble import HistGradientBoostingRegressor

import tamis
from benchmarks.harness import aimed, race, ratio, table
from benchmarks.sieve_peers import PEERS, STEP_MICROS
from tamis.generators.telescopes import ARRIVALS, telescopes
from tamis.pipeline.account import Account
from tamis.pipeline.sieve_stage import SieveStage
from tamis.sieving.plan import Plan

SERIES = [
    ("ETTh1.csv", "date", "1h", "avg(OT)"),
    ("machine_temperature_system_failure.csv", "timestamp", "5m", "avg(value)"),
    ("nyc_taxi.csv", "timestamp", "30m", "avg(value)"),
    ("flights.parquet", "time", "1h", "count(*)"),
]
BOUNDS = (0.02, 0.05, 0.1)
SECONDS = {"time": "time", "step": "1s", "window": 60}


def _stream(rows_a_step, rows=10_000_000, disorder=0):
    random = np.random.default_rng(0)
    gaps = random.exponential(1, rows) if rows_a_step > 1 else np.ones(rows)
    steps = np.cumsum(gaps) / rows_a_step + disorder * random.random(rows)
    micros = (steps * STEP_MICROS).astype(np.int64) + 1_704_067_200 * 10**6
    values = random.lognormal(0, 0.5, rows)
    return pa.table({"time": pa.array(micros, pa.timestamp("us")), "value": values})


def _sky(rows, arrivals="uniform", per_second=100, seed=0):
    return pa.Table.from_batches(
        list(telescopes(rows, arrivals, per_second, seed))
    ).combine_chunks()


def _curve(rows, window, query, **options):
    return tamis.sieve(rows, "time", "1s", window, query, **options).curve["error"].to_numpy()


def _raced(label, rows, window, query, repeats=3):
    contenders = {"tamis": partial(_curve, rows, window, query)}
    contenders |= {n: partial(p, rows, window, query != "count(*)") for n, p in PEERS.items()}
    curves = {}
    keeping = {n: lambda n=n, c=c: curves.update({n: c()}) for n, c in contenders.items()}
    seconds = race(keeping, repeats)
    assert all(np.allclose(curve, curves["tamis"], atol=1e-6) for curve in curves.values())
    ahead = ratio(min(seconds[name] for name in PEERS) / seconds["tamis"])
    return [label, window, f"`{query}`", *(each * 1e3 for each in seconds.values()), ahead]


def _races():
    streams = {"1,000": (1000, 0), "100": (100, 0), "1,000, unsorted": (1000, 2)}
    for label, (rows_a_step, disorder) in streams.items():
        rows = _stream(rows_a_step, disorder=disorder)
        for window, query in product((60, 600), ("count(*)", "avg(value)")):
            yield _raced(label, rows, window, query)
    yield _raced("1", _stream(1), 60, "avg(value)", repeats=0)
    yield _raced("1 (a million rows)", _stream(1, 10**6), 600, "avg(value)", repeats=0)


def speed(data):
    header = ["rows a step", "σ", "query", "tamis", *PEERS, "to the fastest"]
    table("The whole curve of 10 million rows", header, _races())


def _split(data, name):
    path = data / "series" / name
    rows = parquet.read_table(path) if path.suffix == ".parquet" else csv.read_csv(path)
    return rows[: len(rows) * 7 // 10], rows[len(rows) * 7 // 10 :]


def _forecast(seen, unseen, k):
    """Return the mean absolute error of a forecast of the next step, and its training time."""
    learner, (X, y) = HistGradientBoostingRegressor(random_state=0), seen.training_set(k=k)
    start = time.process_time()
    learner.set_params(early_stopping=False).fit(X, y)
    seconds, (X, y) = time.process_time() - start, unseen.training_set(k=k)
    return np.abs(learner.predict(X) - y).mean(), seconds


def unseen(data):
    lines = []
    for name, column, step, query in SERIES:
        early, late = _split(data, name)
        for bound in BOUNDS:
            chosen, later = (
                tamis.sieve(rows, column, step, 60, query, bound) for rows in (early, late)
            )
            errors = later.curve["error"].to_numpy()
            best = int(np.flatnonzero(errors <= bound)[-1]) + 1
            saved, most = (
                tamis.sieve(late, column, step, 60, query, k=k).saved for k in (chosen.k, best)
            )
            full, sieved = (_forecast(chosen, later, k) for k in (1, chosen.k))
            error = errors[chosen.k - 1] / bound
            lines.append(
                [name.split(".")[0][:19], bound, chosen.k, aimed(f"{error:.2f}δ", error <= 1.25),
                 f"{saved:.0%}", best,
                 aimed(f"{saved / most:.0%}", saved >= 0.8 * most) if most else "-",
                 f"{full[0]:.3g} → {sieved[0]:.3g}", f"{full[1]:.2f} → {sieved[1]:.2f}"]
            )  # fmt: skip
    header = ["series", "δ", "k", "unseen error", "rows saved", "best k", "of its saving"]
    table("The error on unseen data", [*header, "forecast error", "training s"], lines)


def other_windows(data):
    lines = []
    for name, column, step, query in SERIES:
        early, late = _split(data, name)
        steps = ("1m", "5m", "10m", "15m", "30m", step) if "count" in query else (step,)
        shares, stingy = [], 0
        for each_step, window, bound in product(steps, (24, 48, 60, 96, 168), BOUNDS):
            chosen, later = (
                tamis.sieve(rows, column, each_step, window, query, bound) for rows in (early, late)
            )
            errors, holes = (later.curve[name].to_numpy() for name in ("error", "holes"))
            shares.append(errors[chosen.k - 1] / bound)
            stingy += int(window - chosen.holes < 0.8 * (window - holes[errors <= bound].min()))
        model = _by_model((early, late), column, step, query)
        misses = [aimed(n, not n) for n in (sum(int(share > 1.25) for share in shares), stingy)]
        lines.append([name.split(".")[0][:19], len(shares), f"{max(shares):.2f}δ", *misses, *model])
    header = ["series", "cases", "worst error", "miss the error", "miss the saving"]
    header += ["model distance: k", "rows saved", "forecast error"]
    table("Other windows, and the model distance", header, lines)


def _by_model(parts, column, step, query):
    seen, later = (
        tamis.sieve(rows, column, step, 60, query, 0.1, distance="model") for rows in parts
    )
    full, sieved = (_forecast(seen, later, k)[0] for k in (1, seen.k))
    return [seen.k, f"{seen.saved:.0%}", f"{full:.3g} → {sieved:.3g}"]


def published(data):
    found = [tamis.sieve(_sky(200_000, seed=seed), **SECONDS, published=True) for seed in range(20)]
    at_two = [each.curve["error"][1].as_py() for each in found]
    line = [sum(each.k == 2 for each in found), f"{min(at_two):.5f} to {max(at_two):.5f}"]
    table("The paper's experiment, δ=0.5", ["seeds of 20 with k=2", "error at k=2"], [line])


def join(data):
    streams = {name: _sky(300_000, per_second=1000, seed=seed) for seed, name in enumerate("abc")}
    keys = "sector, telescope, direction"
    query = f"SELECT count(*) FROM a JOIN b USING ({keys}) JOIN c USING ({keys})"
    connection = duckdb.connect(config={"threads": 1})
    for name, rows in streams.items():
        connection.register("source", rows).execute(
            f"CREATE TABLE {name}_steps AS SELECT floor(epoch(time))::INT % 3600 AS step, {keys}, "
            "count(*) AS n FROM source GROUP BY ALL"
        )
    sieved = (
        "SELECT {0}, sum(n) AS n FROM {1}_steps WHERE step < 60 AND step % {2} = 0 GROUP BY ALL"
    )

    def one_window():
        for k in range(1, 61):
            sides = ", ".join(f"{name} AS ({sieved.format(keys, name, k)})" for name in streams)
            connection.sql(
                f"WITH {sides} {query.replace('count(*)', 'sum(a.n * b.n * c.n)')}"
            ).fetchall()

    found = tamis.sieve(streams, **SECONDS, query=query)
    seconds = race({"tamis": partial(_curve, streams, 60, query), "DuckDB": one_window}, 2)
    windows, errors = found.result()["steps"] - 59, found.curve["error"].to_numpy()
    header = [
        "k at δ=0.05",
        "rows saved",
        "error at k=2",
        "at k=10",
        f"tamis, all {windows} windows",
    ]
    line = [found.k, f"{found.saved:.0%}", f"{errors[1]:.1%}", f"{errors[9]:.1%}"]
    line += [f"{each:.2f} s" for each in seconds.values()]
    table("A join of three streams of 1,000 rows a second", [*header, "DuckDB, one window"], [line])


def online(data):
    lines = []
    for arrivals in ARRIVALS:
        rows = _sky(3_000_000, arrivals)
        stage, account = SieveStage(Plan(**SECONDS, error=0.05)), Account()
        SieveStage(Plan(**SECONDS)).apply(
            rows.to_batches(65_536)[0], Account()
        )  # loads the kernels
        start = time.process_time()
        kept = [(stage.apply(batch, account), stage.weights) for batch in rows.to_batches(65_536)]
        speed = len(rows) / (time.process_time() - start)
        every, passed = (
            np.concatenate([each["time"].cast("int64") for each in part]) // 10**6 % 86_400
            for part in (rows.to_batches(), [batch for batch, _ in kept])
        )
        counts = np.bincount(every)
        estimates = np.bincount(
            passed, np.concatenate([weights for _, weights in kept]), len(counts)
        )
        full, sieved = (np.convolve(each, np.ones(60), "valid") for each in (counts, estimates))
        offline = tamis.sieve(rows, **SECONDS, anchor="clock")
        lines.append(
            [arrivals, f"{np.mean(np.minimum(abs(sieved - full) / full, 1)):.1%}",
             f"{account.sieved / len(rows):.0%}", f"{offline.saved:.0%}", f"{speed / 1e6:.0f}"]
        )  # fmt: skip
    header = ["arrivals", "error", "rows dropped", "by one k, offline", "million rows/s"]
    table("The online sieve", header, lines)


PARTS = [speed, unseen, other_windows, published, join, online]
