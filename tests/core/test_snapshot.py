import os
import zlib

import numpy as np
import pytest

import tamis
from tamis.core import snapshot
from tests.cluster.streams import CORNERS, around, mined


@pytest.fixture(scope="module")
def data():
    return mined(around(CORNERS, 500)[0], "4KiB").to_bytes()


def resealed(data, old, new):
    body = data[:-4].replace(old, new, 1)
    assert len(body) == len(data) - 4
    assert body != data[:-4]
    return body + zlib.crc32(body).to_bytes(4, "little")


def test_any_flipped_bit_is_refused(data):
    for at in range(len(data)):
        with pytest.raises(tamis.SnapshotError):
            tamis.from_bytes(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])


def test_the_cause_is_named(data):
    causes = {
        b"": "empty",
        b"a,b\n1,2\n": "not a tamis snapshot",
        data[:9]: "cut short",
        data[:-1]: "cut short",
        data + b"\0": "damaged",
        data[:-1] + bytes([data[-1] ^ 1]): "checksum",
        resealed(data, b"TAMIS\x01", b"TAMIS\x09"): "newer",
        resealed(data, b'"cluster"', b'"blaster"'): "no miner of this release",
        resealed(data, b'"f4"', b'"O8"'): "not an element type",
        resealed(data, b'"memory":4096', b'"memory":1024'): "inconsistent: 1KiB is too small",
        resealed(data, b'"roles":"nn"', b'"roles":"nq"'): "inconsistent",
    }
    for damaged, cause in causes.items():
        with pytest.raises(tamis.SnapshotError, match=cause):
            tamis.from_bytes(damaged)


def test_a_huge_claim_allocates_nothing(data):
    kind, meta, arrays = snapshot.decode(data)
    meta |= {"memory": 2**32, "capacity": 2**40}
    with pytest.raises(tamis.SnapshotError, match="do not fit"):
        tamis.from_bytes(snapshot.encode(snapshot.Snapshot(kind, meta, arrays)))


def test_arrays_are_stored_little_endian():
    stored = snapshot.encode(snapshot.Snapshot("test", {}, {"a": np.array([1], ">u2")}))
    assert stored[-6:-4] == b"\x01\x00"
    assert snapshot.decode(stored).arrays["a"].tolist() == [1]


def test_a_failed_save_leaves_the_old_file_whole(data, tmp_path, monkeypatch):
    path = tmp_path / "model"
    path.write_bytes(b"old")

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(tamis.TamisError, match="No space left"):
        tamis.from_bytes(data).save(path)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("model", b"old")]


def test_saving_keeps_the_old_files_permissions(data, tmp_path):
    path = tmp_path / "model"
    path.touch(0o600)
    tamis.from_bytes(data).save(path)
    assert (path.stat().st_mode & 0o777, path.read_bytes()) == (0o600, data)
