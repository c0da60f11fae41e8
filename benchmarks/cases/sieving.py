"""Each kind of query, beside NumPy, Polars and DuckDB."""

from functools import partial

from benchmarks.cases.inputs import sql
from benchmarks.sieve import _curve, _sky, _stream
from benchmarks.sieve_peers import PEERS


def sieving():
    for count, a_step in ((10_000, 10), (2_000_000, 100), (200_000, 1)):
        rows = _stream(a_step, count)
        peers = {name: partial(peer, rows, 60, True) for name, peer in PEERS.items()}
        given = f"{count:,} rows, {a_step} a step"
        yield "`avg`", given, partial(_curve, rows, 60, "avg(value)"), peers
    sky, binning = _sky(1_000_000), "DuckDB, binning alone"
    queries = {
        "`FILTER`": ("sum(flux) FILTER (WHERE direction = 'IN') / count(*)", ""),
        "`max`, `min`": ("max(flux) - min(flux)", ""),
        "`stddev`": ("stddev(flux)", ""),
        "`GROUP BY`": ("count(*)", "sector, direction"),
        "`ORDER BY`, `LIMIT`": ("count(*)", "sector"),
    }
    ranking = " ORDER BY count(*) DESC LIMIT 5"
    for name, (select, keys) in queries.items():
        query = select + f" GROUP BY {keys}" * bool(keys) + ranking * ("LIMIT" in name)
        binned = sql(
            f"SELECT epoch_us(time) // 1000000, {select}, {keys or 0} FROM t GROUP BY ALL", sky
        )
        yield name, "1,000,000 rows", partial(_curve, sky, 60, query), {binning: binned}
    binned = sql("SELECT epoch_us(time) // 1000000, avg(flux) FROM t GROUP BY ALL", sky)
    for option, value in (("anchor", "clock"), ("distance", "model")):
        ours = partial(_curve, sky, 60, "avg(flux)", **{option: value})
        yield f"`{option}={value}`", "1,000,000 rows", ours, {binning: binned}
    sides = {"a": sky[:200_000], "b": _sky(200_000, seed=1)}
    ours = partial(_curve, sides, 60, "SELECT count(*) FROM a JOIN b USING (sector)")
    binned = sql(
        "SELECT epoch_us(time) // 1000000, sector, count(*) FROM t GROUP BY ALL", sky[:400_000]
    )
    yield "`JOIN`", "2 × 200,000 rows", ours, {binning: binned}
