"""The whole error curve, as a careful user of NumPy, Polars or DuckDB would write it.

Each bins the rows by step once. A sieve's sums then come from a running sum with stride k, or from
shifted columns where the holes are few, so no window is ever gathered.
"""

import numpy as np

STEP_MICROS = 1_000_000


def _strided_sums(values, window, k):
    holes = -(-window // k)
    first, count = (window - 1) % k, len(values) - window + 1
    if holes <= 6:
        sums = values[first : first + count].copy()
        for hole in range(1, holes):
            sums += values[first + hole * k : first + hole * k + count]
        return sums
    running = np.zeros((len(values) // k + 2) * k)
    running[k : k + len(values)] = values
    running = running.reshape(-1, k).cumsum(axis=0).ravel() if k > 1 else running.cumsum()
    return running[first + holes * k :][:count] - running[first:][:count]


def _curve_of_steps(counts, sums, window):
    def answers(k):
        rows = _strided_sums(counts, window, k)
        if sums is None:
            return np.multiply(rows, window / -(-window // k), out=rows)
        return np.divide(_strided_sums(sums, window, k), rows, out=rows)

    with np.errstate(all="ignore"):
        full, curve = answers(1), [0.0]
        inverse = 1 / np.abs(full)
        for k in range(2, window + 1):
            gaps = answers(k)
            gaps -= full
            np.abs(gaps, out=gaps)
            gaps *= inverse
            curve.append(np.fmin(gaps, 1, out=gaps).mean())
    return np.array(curve)


def with_numpy(table, window, mean):
    """Bins by binary search where a check finds the times sorted, and by bincount elsewhere."""
    micros, values = table["time"].to_numpy().view(np.int64), table["value"].to_numpy()
    if (micros[1:] >= micros[:-1]).all() and (micros[-1] - micros[0]) // STEP_MICROS < len(
        micros
    ) / 20:
        first, last = micros[0] // STEP_MICROS, micros[-1] // STEP_MICROS
        bounds = micros.searchsorted(np.arange(first, last + 2) * STEP_MICROS)
        counts = np.diff(bounds).astype(float)
        sums = np.add.reduceat(values, bounds[:-1]) * (counts > 0) if mean else None
    else:
        steps = micros // STEP_MICROS
        steps -= steps.min()
        counts, sums = (
            np.bincount(steps).astype(float),
            np.bincount(steps, values) if mean else None,
        )
    return _curve_of_steps(counts, sums, window)


def with_polars(table, window, mean):
    """Polars bins the rows; NumPy's strided sums are faster than its own shifts."""
    import polars as pl  # here, so that each script pays only for its own library

    step = (pl.col("time").to_physical() // STEP_MICROS).alias("step")
    totals = [pl.len().alias("rows"), *([pl.col("value").sum()] if mean else [])]
    binned = pl.DataFrame(table).lazy().group_by(step).agg(totals).collect()
    return _finish({name: binned[name].to_numpy() for name in binned.columns}, window)


def with_duckdb(table, window, mean):
    """DuckDB bins the rows; NumPy's strided sums are faster than its window functions."""
    import duckdb

    total = ", sum(value) AS value" if mean else ""
    sql = (
        f"SELECT epoch_us(time) // {STEP_MICROS} AS step, count(*) AS rows{total} FROM t GROUP BY 1"
    )
    with duckdb.connect(config={"threads": 1}) as connection:
        return _finish(connection.register("t", table).sql(sql).fetchnumpy(), window)


def _finish(binned, window):
    steps = binned["step"] - binned["step"].min()
    sums = np.bincount(steps, binned["value"]) if "value" in binned else None
    return _curve_of_steps(np.bincount(steps, binned["rows"]), sums, window)


PEERS = {"NumPy": with_numpy, "Polars": with_polars, "DuckDB": with_duckdb}
