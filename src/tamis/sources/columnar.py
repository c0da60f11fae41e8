"""Parquet and Arrow files, whose columns have types already."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tamis.columns.buffers import is_text, whole
from tamis.columns.tables import fold_name, unique_name
from tamis.core.needs import Needs
from tamis.sources.blocks import Cells, Reject, check_width, listed
from tamis.sources.joined_times import JoinedTimes
from tamis.sources.naming import KeyPath, choose, nested_column
from tamis.sources.streams import Chunks, Source, as_file, seekable

_BATCH_ROWS = 1 << 16
_BATCH_CELLS = 1 << 21
_BATCH_BYTES = 16 << 20
_SHORT_CHUNK_BYTES = 1 << 10
_DICTIONARY_BYTES = 1 << 18
_CODES = {"PLAIN", "PLAIN_DICTIONARY", "RLE", "RLE_DICTIONARY", "BIT_PACKED"}


def columnar_cells(
    source: Source, start: bytes, chunks: Chunks, needs: Needs, time_format: str | None
) -> Iterator[Cells]:
    """Read the columns that the job needs, in batches of a bounded size."""
    yield from _cells(_checked(_batches(source, start, chunks, needs), source), needs, time_format)


def _batches(
    source: Source, start: bytes, chunks: Chunks, needs: Needs
) -> Iterator[pa.RecordBatch]:
    if not start.startswith((b"PAR1", b"ARROW1")):
        yield from pa.ipc.open_stream(as_file(chunks))
        return
    with seekable(source, chunks) as path, pa.OSFile(path) as file:
        if start.startswith(b"PAR1"):
            yield from _parquet_batches(file, source, needs)
        else:
            yield from _arrow_batches(file, source)


def _parquet_batches(file: pa.NativeFile, source: Source, needs: Needs) -> Iterator[pa.RecordBatch]:
    from pyarrow import parquet

    opened = partial(
        parquet.ParquetFile,
        file,
        pre_buffer=False,
        buffer_size=1 << 16,
        page_checksum_verification=True,
        # In nanoseconds, a year such as 9999 would wrap around to one that looks right.
        coerce_int96_timestamp_unit="us",
    )
    reader = opened()
    names = reader.schema_arrow.names
    check_width(len(names))
    wanted = set(map(fold_name, [*needs.named, *_beside_dates(reader.schema_arrow, needs)]))
    columns = [name for name in names if fold_name(name) in wanted]
    # A name that is not at the top may be nested or misspelt, which takes every column to tell.
    if needs.reads_all or not wanted or wanted - set(map(fold_name, columns)):
        columns = names
    rows, done = _batch_rows(len(columns), _row_bytes(opened, reader, columns)), 0
    if coded := _coded_items(reader, needs):
        reader = opened(metadata=reader.metadata, read_dictionary=coded)
    for batch in reader.iter_batches(rows, columns=None if columns is names else columns):
        done += len(batch)
        source.position = (source.size or 0) * done // max(reader.metadata.num_rows, 1)
        yield batch


def _row_bytes(opened: Callable[..., Any], reader: Any, columns: list[str]) -> float:
    """Return about the most that a row takes once decoded, where a long text may stand in many."""
    metadata, tops, most = reader.metadata, set(columns), 0.0
    leaves = [metadata.schema.column(place) for place in range(metadata.num_columns)]
    read = [at for at, leaf in enumerate(leaves) if tops & {leaf.path, leaf.path.split(".")[0]}]
    for index in range(metadata.num_row_groups):
        group, size = metadata.row_group(index), 0.0
        for chunk in map(group.column, read if group.num_rows else ()):
            cell = chunk.total_uncompressed_size if chunk.physical_type == "BYTE_ARRAY" else 8
            if cell > _SHORT_CHUNK_BYTES:
                path = chunk.path_in_schema
                coded = [path] if chunk.has_dictionary_page else None
                probe = opened(metadata=metadata, read_dictionary=coded)
                first = next(probe.iter_batches(8, [index], [path], use_threads=False), None)
                longest = max(map(_longest, first.columns if first else ()), default=0)
                cell = max(longest, cell / max(chunk.num_values, 1))
            size += cell * chunk.num_values / group.num_rows
        most = max(most, size)
    return most


def _longest(column: pa.Array) -> int:
    """Return the bytes of the longest text in a column or its dictionary."""
    if pa.types.is_dictionary(column.type):
        return _longest(column.dictionary)
    if pa.types.is_struct(column.type):
        return max(map(_longest, column.flatten()), default=0)
    if hasattr(column, "values"):
        return _longest(column.values)
    with suppress(pa.ArrowNotImplementedError):
        return int(pc.max(pc.binary_length(column)).as_py() or 0)
    return 0


def _beside_dates(schema: pa.Schema, needs: Needs) -> Iterator[str]:
    """Name the columns that may hold the other half of a date and time."""
    times = set(map(fold_name, needs.times))
    for place, field in enumerate(schema):
        if fold_name(field.name) in times and not pa.types.is_timestamp(field.type):
            yield from schema.names[max(place - 1, 0) : place + 2]


def _coded_items(reader: Any, needs: Needs) -> list[str]:
    """Name the items and keys stored as short codes, which are ten times as fast left undecoded."""
    wanted, metadata = set(map(fold_name, needs.verbatim)), reader.metadata
    texts = {field.name for field in reader.schema_arrow if is_text(field.type)}

    def is_coded(chunk: Any) -> bool:
        small = (
            chunk.total_uncompressed_size <= 2 * min(chunk.num_values, 1 << 22) + _DICTIONARY_BYTES
        )
        return bool(small and chunk.has_dictionary_page and _CODES.issuperset(chunk.encodings))

    return [
        path
        for place in range(metadata.num_columns if wanted else 0)
        if (path := metadata.schema.column(place).path) in texts
        and fold_name(path) in wanted
        and all(
            is_coded(metadata.row_group(at).column(place)) for at in range(metadata.num_row_groups)
        )
    ]


def _arrow_batches(file: pa.NativeFile, source: Source) -> Iterator[pa.RecordBatch]:
    reader = pa.ipc.open_file(file)
    for index in range(reader.num_record_batches):
        source.position = (source.size or 0) * (index + 1) // reader.num_record_batches
        yield reader.get_batch(index)


def _checked(batches: Iterator[pa.RecordBatch], source: Source) -> Iterator[pa.RecordBatch]:
    """Arrow trusts the offsets in its own format, and that text in either is UTF-8."""
    for batch in batches:
        check_width(batch.num_columns)
        batch.validate(full=True)
        coded = (column for column in batch.columns if pa.types.is_dictionary(column.type))
        rows = _batch_rows(
            batch.num_columns, sum(map(_longest, coded)) + batch.nbytes / max(len(batch), 1)
        )
        yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))
        if source.stop.is_set():
            return


def _batch_rows(width: int, row_bytes: float) -> int:
    rows = max(1024, min(_BATCH_ROWS, _BATCH_CELLS // max(width, 1)))
    return max(1, min(rows, int(_BATCH_BYTES / max(row_bytes, 1))))


def _cells(
    batches: Iterator[pa.RecordBatch], needs: Needs, time_format: str | None
) -> Iterator[Cells]:
    if (first := next(batches, None)) is None:
        return
    named = set(map(fold_name, needs.named))
    paths: dict[str, KeyPath] = {}
    unused, notes = [], []
    for name, path, kind in _leaves(first, named):
        paths[name := unique_name(name, paths)] = path
        row_names = name.startswith("__index_level_") and not pa.types.is_temporal(kind)
        if fold_name(name) not in named and (row_names or pa.types.is_nested(kind)):
            unused.append(name)
    check_width(len(paths))
    lists = [name for name in unused if not name.startswith("__index_level_")]
    if lists and needs.reads_all:
        notes.append(f"lists of varying length are left out: {listed(lists)}")
    places = list(paths.values())
    sample = {name: _column(first, path) for name, path in paths.items()} if needs.times else {}
    times = JoinedTimes(sample, needs, time_format)
    notes += times.notes
    chosen = choose([None if name in unused else name for name in paths], times.needs)
    converted = {*needs.times, *needs.numbers}
    row = 1
    for batch in chain([first], batches):
        columns = {name: _column(batch, places[place]) for name, place in chosen.items()}
        for name, column in columns.items():
            if name in converted or pa.types.is_string_view(column.type):
                columns[name] = whole(column)
        yield times.join(_with_rejects(columns, row, notes))
        row, notes = row + len(batch), []


def _with_rejects(columns: dict[str, pa.Array], first_row: int, notes: list[str]) -> Cells:
    def reject(row: int, reason: str) -> Reject:
        text = ",".join(_shown(column, row) for column in columns.values())
        return Reject(first_row + row, reason, text, unit="row")

    return Cells(columns, reject, notes=notes)


def _shown(column: pa.Array, row: int) -> str:
    cell = column[row]
    if not cell.is_valid:
        return ""
    return str(cell.cast(pa.string()) if pa.types.is_temporal(column.type) else cell)


def _leaves(batch: pa.RecordBatch, named: set[str]) -> Iterator[tuple[str, KeyPath, pa.DataType]]:
    """Open structs, and lists of numbers that have one length."""

    def walk(name: str, path: KeyPath) -> Iterator[tuple[str, KeyPath, pa.DataType]]:
        column = _column(batch, path)
        if pa.types.is_struct(column.type):
            for member in column.type:
                yield from walk(f"{name}.{member.name}", (*path, member.name))
        elif fold_name(name) not in named and (length := _vector_length(column)):
            kind = column.type.value_type
            yield from ((f"{name}.{at}", (*path, at), kind) for at in range(check_width(length)))
        else:
            yield name, path, column.type

    for place, name in enumerate(batch.schema.names):
        yield from walk(name.strip(), (place,))


def _vector_length(column: pa.Array) -> int:
    kind = column.type
    if not (
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    ):
        return 0
    lengths = pc.list_value_length(column).drop_null().unique()
    is_vector = pa.types.is_floating(kind.value_type) or pa.types.is_fixed_size_list(kind)
    return int(lengths[0].as_py()) if is_vector and len(lengths) == 1 else 0


def _column(batch: pa.RecordBatch, path: KeyPath) -> pa.Array:
    return nested_column(batch.column(path[0]), path[1:])
