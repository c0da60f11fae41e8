"""Objects that enter and leave the view of radio telescopes, as in the kSiEved Window paper."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.buffers import text_array
from tamis.core.errors import InputError, unknown_name
from tamis.core.units import parse_count

ARRIVALS = ("uniform", "bursty", "periodic", "drifting")
MOST_PER_SECOND = 100_000

_START = 1_704_067_200  # 2024-01-01, UTC
_BATCH_ROWS = 2**16
_TELESCOPES, _SECTORS = 8, 24
_PERIOD, _DRIFT_PERIOD = 6, 7200
_BURST_CHANCE, _BURST_SECONDS, _BURST_FACTOR = 0.02, 3, 12


def telescopes(
    rows: int = 200_000, arrivals: str = "uniform", per_second: float = 100, seed: int = 0
) -> Iterator[pa.RecordBatch]:
    """Return batches of time, telescope, direction (IN or OUT), sector and flux, in order of time.

    Arrivals are a Poisson process with a mean of `per_second`. Its rate is steady (uniform), jumps
    twelvefold for a few seconds (bursty), cycles every 6 seconds (periodic), or swings between
    twice the mean and a twentieth of it over two hours (drifting).

    >>> next(telescopes(rows=5)).schema.names
    ['time', 'telescope', 'direction', 'sector', 'flux']
    """
    if arrivals not in ARRIVALS:
        raise unknown_name("kind of arrivals", arrivals, ARRIVALS)
    if not 0.01 <= per_second <= MOST_PER_SECOND:
        raise InputError(f"rows a second are from 0.01 to {MOST_PER_SECOND:,}, not {per_second}")
    random = np.random.default_rng(parse_count(seed, "seed", least=0))
    return _batches(parse_count(rows, "rows"), arrivals, per_second, random)


def _batches(
    rows: int, arrivals: str, per_second: float, random: np.random.Generator
) -> Iterator[pa.RecordBatch]:
    span, first = max(int(_BATCH_ROWS / max(per_second, 1)), _BURST_SECONDS), 0
    while rows:
        seconds = np.arange(first, first + span)
        counts = random.poisson(per_second * _relative_rate(arrivals, seconds, random))
        micros = np.repeat((_START + seconds) * 10**6, counts)
        micros = np.sort(micros + random.integers(10**6, size=len(micros)))
        batch = _sightings(micros, random).slice(0, min(rows, len(micros)))
        rows, first = rows - batch.num_rows, first + span
        if batch.num_rows:
            yield batch


def _relative_rate(
    arrivals: str, seconds: NDArray[np.int64], random: np.random.Generator
) -> NDArray[np.float64]:
    if arrivals == "periodic":
        return 1 + 0.7 * np.sin(2 * np.pi * seconds / _PERIOD)
    if arrivals == "drifting":
        return 1 + 0.95 * np.cos(2 * np.pi * seconds / _DRIFT_PERIOD)
    rate = np.ones(len(seconds))
    if arrivals == "bursty":
        bursts = random.random(len(seconds) // _BURST_SECONDS + 1) < _BURST_CHANCE
        rate[np.repeat(bursts, _BURST_SECONDS)[: len(seconds)]] = _BURST_FACTOR
        rate /= 1 + _BURST_CHANCE * (_BURST_FACTOR - 1)
    return rate


def _sightings(micros: NDArray[np.int64], random: np.random.Generator) -> pa.RecordBatch:
    count = len(micros)
    columns = {
        "time": pa.array(micros, pa.timestamp("us", "UTC")),
        "telescope": pa.array(random.integers(1, _TELESCOPES + 1, count)),
        "direction": text_array(["IN", "OUT"]).take(random.integers(2, size=count)),
        "sector": pa.array(random.integers(1, _SECTORS + 1, count)),
        "flux": pa.array(random.lognormal(0, 0.5, count).round(3)),
    }
    return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
