"""Rows as an Arrow stream of one batch, in types whose size in memory is their size as sent."""

import struct

import pyarrow as pa

from tamis.columns.buffers import whole
from tamis.core.errors import InputError

_PLAIN = (
    pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal,
    pa.types.is_temporal, pa.types.is_string, pa.types.is_large_string, pa.types.is_binary,
    pa.types.is_large_binary,
)  # fmt: skip
_MOST_COLUMNS = 20_000
_HEADER_FIELD, _COMPRESSION_FIELD = 2, 3  # in Arrow's Message.fbs


def encode_rows(batch: pa.RecordBatch) -> pa.Buffer:
    """Return the stream of a batch.

    >>> decode_rows(encode_rows(pa.record_batch({"door": ["A", None]}))).to_pydict()
    {'door': ['A', None]}
    """
    if not all(map(_is_plain, batch.schema.types)):
        columns = [whole(column) for column in batch.columns]
        columns = [c.cast(pa.string()) if pa.types.is_null(c.type) else c for c in columns]
        batch = pa.RecordBatch.from_arrays(columns, batch.schema.names)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def decode_rows(data: bytes | pa.Buffer, trusted: bool = False) -> pa.RecordBatch:
    """Return the batch of a stream, with every offset in it checked unless it is `trusted`."""
    if trusted:
        return pa.ipc.open_stream(data).read_next_batch()
    try:
        reader = pa.ipc.MessageReader.open_stream(data)
        schema = pa.ipc.read_schema(reader.read_next_message())
        if not 0 < len(schema.names) <= _MOST_COLUMNS:
            raise ValueError(f"a batch has 1 to {_MOST_COLUMNS:,} columns")
        for field in schema:
            if not _is_plain(field.type):
                raise ValueError(f"column {field.name!r} is of type {field.type}")
        message = reader.read_next_message()
        if message.type != "record batch" or _is_compressed(message.metadata.to_pybytes()):
            raise ValueError("they are not one plain batch")
        batch = pa.ipc.read_record_batch(message, schema)
        batch.validate(full=True)
        if batch.nbytes > len(data):
            raise ValueError("its columns overlap")
    except (OSError, ValueError, StopIteration, pa.ArrowException, struct.error) as error:
        raise InputError(f"the rows cannot be used: {error}") from error
    return batch


def _is_plain(kind: pa.DataType) -> bool:
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return _is_plain(kind.value_type)
    if pa.types.is_fixed_size_list(kind):
        return bool(kind.list_size) and _is_plain(kind.value_type)
    return any(check(kind) for check in _PLAIN)


def _is_compressed(metadata: bytes) -> bool:
    """Tell whether Arrow would unpack the batch's buffers, which it does without any limit."""

    def number(form: str, at: int) -> int:
        return int(struct.unpack_from(form, metadata, at)[0])

    def offset(table: int, field: int) -> int:
        fields, slot = table - number("<i", table), 4 + 2 * field
        return number("<H", fields + slot) if slot < number("<H", fields) else 0

    message = number("<I", 0)
    header = message + offset(message, _HEADER_FIELD)
    # Before Arrow 1.0, a key of the message's own metadata named the codec.
    return bool(offset(header + number("<I", header), _COMPRESSION_FIELD)) or b"ARROW:" in metadata
