import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

FILES, ROWS = 6, 5000


@pytest.fixture(scope="session")
def table():
    """Groups that come and go along the stream, so that no file shows them all."""
    random, count = np.random.default_rng(0), FILES * ROWS
    group = (np.arange(count) // ROWS + random.integers(3, size=count)) % 6
    centres = random.normal(0, 6, (6, 3))
    points = centres[group] + random.normal(size=(count, 3))
    return pa.table(
        {
            "time": pa.array((np.arange(count) * 7).astype("datetime64[s]")),
            **dict(zip("abc", points.T, strict=True)),
            "group": group,
            "page": random.zipf(1.2, count) % 20_000,
        }
    )


@pytest.fixture(scope="session")
def files(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    for part in range(FILES):
        parquet.write_table(table[part * ROWS :][:ROWS], folder / f"{part}.parquet")
    return sorted(folder.iterdir())
