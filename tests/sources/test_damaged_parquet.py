import pyarrow as pa
import pytest
from pyarrow import parquet

from tamis import TamisError
from tamis.cli.writing import writing
from tamis.sources import Needs, ReadOptions, read


def read_all(path):
    with read(path, Needs(), ReadOptions()) as reader:
        return list(reader)


def test_text_that_is_not_utf8_is_refused(tmp_path):
    doors = pa.array([b"north", b"\xff\xfe"]).view(pa.string())
    parquet.write_table(pa.table({"door": doors}), path := tmp_path / "doors.parquet")
    with pytest.raises(TamisError, match="UTF8"):
        read_all(path)


def test_a_changed_byte_in_a_written_file_is_found(tmp_path):
    with writing(path := tmp_path / "doors.parquet") as write:
        write(pa.table({"door": ["alpha", "quixotic", "zulu"]}))
    path.write_bytes(path.read_bytes().replace(b"quixotic", b"quixotiC"))
    with pytest.raises(TamisError, match="checksum"):
        read_all(path)
