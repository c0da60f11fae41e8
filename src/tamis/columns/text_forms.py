"""Rows in the forms that text formats can hold."""

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from tamis.columns.buffers import whole


def simple(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a column with times and bytes as text."""
    array = whole(column)
    if pa.types.is_timestamp(array.type):
        return _moments_as_text(array)
    is_bytes = pa.types.is_binary(array.type) or pa.types.is_large_binary(array.type)
    return array.cast(pa.string()) if is_bytes or pa.types.is_temporal(array.type) else array


def _moments_as_text(moments: pa.Array) -> pa.Array:
    """Write no fraction for a whole second."""
    if moments.type.tz == "UTC":  # Arrow takes twenty times as long to write a time with a zone
        texts = _moments_as_text(moments.view(pa.timestamp(moments.type.unit)))
        return pc.binary_join_element_wise(texts, "Z", "")
    seconds = moments.cast(pa.timestamp("s", moments.type.tz), safe=False)
    if seconds.cast(moments.type).equals(moments):
        return seconds.cast(pa.string())
    return pc.replace_substring_regex(moments.cast(pa.string()), r"\.0+($|[Z+-])", r"\1")


def json_lines(batch: pa.RecordBatch) -> bytes:
    """Return a JSON object for each row, each on its line."""
    names, columns = batch.schema.names, [simple(column).to_pylist() for column in batch.columns]
    rows = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    return msgspec.json.Encoder().encode_lines(rows)
