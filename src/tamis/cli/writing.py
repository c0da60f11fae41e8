"""The table behind `--out`, written batch by batch."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import PurePath
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tamis.cli.output import note
from tamis.columns.buffers import is_text, text_array, truths, whole
from tamis.columns.numbers import parse_plain
from tamis.columns.text_forms import json_lines, simple
from tamis.core.errors import InputError
from tamis.core.files import StrPath, replacing
from tamis.core.wording import plain

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_JSON_SUFFIXES = (".jsonl", ".ndjson")
_ARROW_SUFFIXES = (".arrow", ".feather", ".ipc")
_UNWRITTEN = {".xlsx", ".xls", ".ods", ".npy", ".npz", ".pkl", ".h5", ".html", ".arff", ".zip"}
_UNWRITTEN |= {".bz2", ".xz", ".zst", ".lz4"}


@contextmanager
def writing(
    path: StrPath, suffix: str | None = None
) -> Iterator[Callable[[pa.RecordBatch | pa.Table], None]]:
    """Give a function that appends rows to `path`, which changes only if the block succeeds.

    `suffix` or the name's ending chooses the format, by default CSV. "-" is standard output.
    """
    name = PurePath(path).name.lower()
    suffix = suffix or PurePath(name.removesuffix(".gz")).suffix
    if suffix in _UNWRITTEN:
        raise InputError(f"cannot write {path}; end it in .csv, .tsv, .jsonl, .parquet or .arrow")
    with ExitStack() as stack:
        stream: Any = (
            _standard_output() if str(path) == "-" else stack.enter_context(replacing(path))
        )
        if name.endswith(".gz"):
            import gzip

            stream = stack.enter_context(gzip.GzipFile("", "wb", 6, stream, mtime=0))
        writer = _writer(suffix, stream)
        stack.callback(writer.close)

        fit = _FixedColumns(path).fit if not isinstance(writer, _Json) else lambda table: table

        def write(rows: pa.RecordBatch | pa.Table) -> None:
            try:
                writer.write(fit(pa.table(rows.columns, rows.schema.names)))
            except pa.ArrowException as error:
                raise InputError(f"cannot write {path}: {error}") from error

        yield write


def _standard_output() -> BinaryIO:
    sys.stdout.flush()
    return sys.stdout.buffer


def _writer(suffix: str, stream: BinaryIO) -> _Writer:
    if suffix in (".json", *_JSON_SUFFIXES):
        return _Json(stream, as_array=suffix == ".json")
    if suffix in (".parquet", *_ARROW_SUFFIXES):
        return _Columnar(stream, as_parquet=suffix == ".parquet")
    return _Delimited(stream, "\t" if suffix in (".tsv", ".tab") else ",")


class _FixedColumns:
    """Gives later rows the columns of the first, for a format that names them once."""

    def __init__(self, path: StrPath) -> None:
        self._name = "standard output" if str(path) == "-" else path
        self._schema: pa.Schema | None = None
        self._told = False

    def fit(self, table: pa.Table) -> pa.Table:
        schema = self._schema = table.schema if self._schema is None else self._schema
        if table.column_names == schema.names:
            return table
        given = set(table.column_names)
        if (late := sorted(given - set(schema.names))) and not self._told:
            self._told = True
            note(
                f"tamis: {self._name} leaves out the columns that first came after its first rows, "
                f"such as {late[0]!r}; a .jsonl file keeps them"
            )
        columns = [
            table[f.name] if f.name in given else pa.nulls(len(table), f.type) for f in schema
        ]
        return pa.table(columns, schema.names)


class _Delimited:
    """CSV in which no text is a formula to a spreadsheet, or an order to a terminal."""

    def __init__(self, stream: BinaryIO, delimiter: str) -> None:
        self._stream, self._delimiter, self._first = stream, delimiter, True

    def write(self, table: pa.Table) -> None:
        names = _as_text(text_array(table.column_names)).to_pylist()
        table = pa.table([_as_text(simple(column)) for column in table.columns], names)
        sink = pa.BufferOutputStream()
        options = csv.WriteOptions(include_header=self._first, delimiter=self._delimiter)
        csv.write_csv(table, sink, options)
        data, self._first = sink.getvalue(), False
        if self._stream.isatty():
            lines = data.to_pybytes().decode(errors="replace").split("\n")
            # Through the text stream, which a progress display keeps clear of.
            print("\n".join(map(plain, lines)), end="", flush=True)
        else:
            self._stream.write(data)
            self._stream.flush()

    def close(self) -> None:
        self._stream.flush()


class _Json:
    """One object a line, within an array if asked."""

    def __init__(self, stream: BinaryIO, as_array: bool) -> None:
        self._stream, self._as_array, self._first = stream, as_array, True

    def write(self, table: pa.Table) -> None:
        for batch in table.to_batches(8192):
            data = json_lines(batch)
            if self._as_array and data:
                data = (b"[\n" if self._first else b",\n") + data[:-1].replace(b"\n", b",\n")
                self._first = False
            self._stream.write(data)
        self._stream.flush()

    def close(self) -> None:
        if self._as_array:
            self._stream.write(b"[]\n" if self._first else b"\n]\n")


class _Columnar:
    """Parquet or Arrow, with the types of the first rows."""

    def __init__(self, stream: BinaryIO, as_parquet: bool) -> None:
        self._stream, self._as_parquet = stream, as_parquet
        self._file: Any = None
        self._emptied = set[str]()

    def write(self, table: pa.Table) -> None:
        from pyarrow import parquet

        # An Arrow file cannot change a dictionary from batch to batch.
        table = pa.table(list(map(whole, table.columns)), table.column_names)
        if self._file is None:
            self._schema = table.schema
            checked = partial(parquet.ParquetWriter, write_page_checksum=True)
            opener = checked if self._as_parquet else pa.ipc.new_file
            self._file = opener(self._stream, self._schema)
        for place, field in enumerate(self._schema):
            if pa.types.is_floating(field.type) and is_text(table[place].type):
                if field.name not in self._emptied:
                    note(
                        f"tamis: column {field.name!r} is written as numbers, so its words are "
                        "left out; a .csv or .jsonl file keeps them"
                    )
                self._emptied.add(field.name)
                table = table.set_column(place, field, parse_plain(whole(table[place])))
        self._file.write_table(table.cast(self._schema))

    def close(self) -> None:
        if self._file is None:
            self.write(pa.table([], []))
        self._file.close()


_Writer = _Delimited | _Json | _Columnar


def _as_text(array: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run, which a number never is."""
    if not is_text(array.type):
        return array
    formulas = truths(pc.match_substring_regex(array, _FORMULA))
    if formulas.any():
        formulas &= ~truths(pc.match_substring_regex(array, r"^[-+]?[\d.,]*(\d[eE][-+]?\d+)?$"))
        return pc.if_else(formulas, pc.utf8_replace_slice(array, 0, 0, "'"), array)
    return array
