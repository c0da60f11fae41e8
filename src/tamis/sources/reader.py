"""Several sources, read one after another as one stream of typed batches."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import pyarrow as pa

from tamis.batch.needs import LINE, Needs
from tamis.errors import InputError, unknown_name
from tamis.files import StrPath
from tamis.sources.options import ReadOptions


class Reader:
    """Iterates typed batches."""

    def __init__(self, paths: Sequence[StrPath], needs: Needs, options: ReadOptions) -> None:
        self.paths, self.needs, self.options = [str(path) for path in paths], needs, options
        self.rows = self.rejected = 0
        self.interrupted = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for path in self.paths:
            try:
                for batch in self._batches(path):
                    for name in self.needs.named:
                        if name not in batch.schema.names and name not in self.needs.optional:
                            raise unknown_name("column", name, batch.schema.names)
                    self.rows += len(batch)
                    kept = [name for name in self.needs.named if name in batch.schema.names]
                    yield batch if self.needs.columns is None else batch.select(kept)
            except (OSError, pa.ArrowException) as error:
                raise InputError(f"cannot read {path}: {error}") from error

    def _batches(self, path: str) -> Iterator[pa.RecordBatch]:
        from pyarrow import csv, json, parquet

        source = sys.stdin.buffer if path == "-" else path
        if Path(path).suffix == ".parquet":
            yield from parquet.ParquetFile(path).iter_batches()
        elif Path(path).suffix == ".jsonl":
            yield from json.open_json(path)
        else:
            names = [LINE] if self.needs.lines else None
            types = dict.fromkeys([*self.needs.verbatim, *(names or ())], pa.string())
            yield from csv.open_csv(
                source,
                csv.ReadOptions(column_names=names),
                csv.ParseOptions(delimiter="\x1f" if names else ","),
                csv.ConvertOptions(column_types=types),
            )


def read(
    paths: StrPath | Sequence[StrPath],
    needs: Needs | None = None,
    options: ReadOptions | None = None,
) -> Reader:
    """Open files, or "-" for standard input, as one stream."""
    sources = paths if isinstance(paths, Sequence) and not isinstance(paths, str) else [paths]
    return Reader(sources, needs or Needs(), options or ReadOptions())
