import os
import sys
from types import SimpleNamespace

import pyarrow as pa
import pytest

from tamis.sources import Needs, ReadOptions, read


def gather(paths, needs=None, **options):
    """Read it all: `.columns` as lists, `.rejects`, their `.lines`, and `.notes` as one text."""
    rejects = []
    with read(paths, needs or Needs(), ReadOptions(**options)) as reader:
        reader.on_rejects = rejects.extend
        batches = list(reader)
    assert all(len(batch) for batch in batches)
    table = pa.concat_tables(map(pa.table, batches), promote_options="default")
    assert (reader.rows, reader.rejected) == (len(table), len(rejects))
    return SimpleNamespace(
        table=table,
        columns=table.to_pydict(),
        rejects=rejects,
        lines=[reject.line for reject in rejects],
        notes="\n".join(reader.notes),
    )


@pytest.fixture
def saved(tmp_path):
    """Write text or bytes to a file, and return its path."""

    def saved(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return saved


@pytest.fixture
def load(saved):
    """Write a file and read it."""
    return lambda content, needs=None, name="data.csv", **options: gather(
        saved(content, name), needs, **options
    )


@pytest.fixture
def pipe(monkeypatch):
    """Make standard input a pipe, and return its writing end."""
    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "wb", buffering=0) as feed:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield feed
