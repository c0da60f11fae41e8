import sys
import time
from itertools import islice

import pytest

from tamis.agent.optimizer import Resources
from tamis.agent.probes import Cgroups, Device, Trace
from tamis.core.errors import InputError
from tamis.generators.device import device


def lay_out(root, membership, files):
    for name, text in {"/proc/self/cgroup": membership, **files}.items():
        path = root / name[1:] if name[0] == "/" else root / "sys/fs/cgroup" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    return root


def test_v2_takes_the_tightest_limit_among_the_ancestors(tmp_path):
    files = {
        "a/memory.max": 9000, "a/memory.high": 5000, "a/memory.current": 4000,
        "a/memory.stat": "anon 3000\ninactive_file 500", "a/cpu.max": "25000 100000",
        "a/b/memory.max": 3000, "a/b/memory.high": "max", "a/b/memory.current": 1000,
        "a/b/cpu.max": "max 100000",
    }  # fmt: skip
    groups = Cgroups(lay_out(tmp_path, "0::/a/b", files))
    assert (groups.free_memory(), groups.cores()) == (1500, 0.25)
    assert Device(tmp_path).measure(0, held=500).memory == 1500


def test_v1_in_a_container_that_is_told_the_hosts_path(tmp_path):
    files = {
        "memory/memory.limit_in_bytes": 8000, "memory/memory.usage_in_bytes": 7000,
        "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 2000",
        "cpu,cpuacct/cpu.cfs_quota_us": 5000, "cpu,cpuacct/cpu.cfs_period_us": 10000,
    }  # fmt: skip
    membership = "4:memory:/docker/f00\n3:cpu,cpuacct:/docker/f00\n1:name=systemd:/x"
    groups = Cgroups(lay_out(tmp_path, membership, files))
    assert (groups.free_memory(), groups.cores()) == (3000, 0.5)


def test_no_limit_leaves_the_machines_own_figures(tmp_path):
    files = {"memory/memory.limit_in_bytes": 9223372036854771712, "cpu/cpu.cfs_quota_us": -1}
    for root in (tmp_path / "none", lay_out(tmp_path, "4:memory:/\n3:cpu:/", files)):
        resources = Device(root).measure(0, 0)
        assert 2**20 < resources.memory < 2**50
        assert resources.cpu >= 1


def test_a_trace_holds_each_cell_until_the_next(tmp_path):
    (path := tmp_path / "day.csv").write_text(
        "seconds,memory,cpu,battery,plugged\n0,1MiB,1,0.9,false\n60,,0.25,0.5,\n120,4096,,,true\n"
    )
    trace = Trace(path)
    assert trace.measure(59, 0) == Resources(2**20, 1, 0.9, False)
    assert trace.measure(60, 0) == Resources(2**20, 0.25, 0.5, False)
    assert trace.measure(1e9, 0) == Resources(4096, 0.25, 0.5, True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seconds,batery\n0,1\n", "did you mean 'battery'"),
        ("seconds,battery\n0,80\n", "from 0 to 1"),
        ("seconds,cpu\n5,1\n4,1\n", "never fall"),
    ],
)
def test_a_bad_trace_is_refused(tmp_path, text, cause):
    (tmp_path / "day.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        Trace(tmp_path / "day.csv")


def test_a_little_over_the_soft_limit_leaves_the_models_room(tmp_path):
    files = {"memory.max": "max", "memory.high": 200 << 20, "memory.current": 201 << 20}
    assert Cgroups(lay_out(tmp_path, "0::/", files)).free_memory() == 2 << 20


def test_cache_that_is_active_and_not_mapped_is_free(tmp_path):
    files = {
        "memory.max": 9000, "memory.current": 9000,
        "memory.stat": "file_mapped 2000\ninactive_file 100\nactive_file 5000",
    }  # fmt: skip
    assert Cgroups(lay_out(tmp_path, "0::/", files)).free_memory() == 3100


@pytest.mark.skipif(sys.platform != "linux", reason="the files are Linux's")
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"capacity": 40, "status": "Discharging"}, (0.4, False)),
        ({"capacity": 80, "status": "Not charging"}, (0.8, True)),
        ({"charge_now": 5200, "charge_full": 5000, "status": "Full"}, (1, True)),
        ({"charge_now": "", "charge_full": 5000}, (None, True)),
        ({"capacity": ""}, (None, True)),
        ({"capacity": 5, "status": "Discharging", "scope": "Device"}, (None, True)),
        ({}, (None, True)),
    ],
)
def test_what_psutil_makes_of_a_batterys_files(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr("psutil._pslinux.POWER_SUPPLY_PATH", str(tmp_path / "supplies"))
    for name, text in files.items():
        (tmp_path / "supplies/BAT0").mkdir(parents=True, exist_ok=True)
        (tmp_path / "supplies/BAT0" / name).write_text(f"{text}\n")
    resources = Device().measure(0, 0)
    assert (resources.battery, resources.plugged) == expected


def test_a_floor_with_no_battery_to_read_is_warned_of(finish, caplog, monkeypatch):
    monkeypatch.setattr("psutil.sensors_battery", lambda: None)
    mine = {"task": "frequent", "item": "item"}
    finish(source={"generate": "zipf", "rows": 5}, mine=mine, budget={"battery": 0.2})
    assert "battery floor has no effect" in caplog.text


def test_a_kernel_without_smaps(finish, monkeypatch):
    monkeypatch.delattr("psutil.Process.memory_maps", raising=False)
    found = finish(
        source={"generate": "zipf", "rows": 5}, mine={"task": "frequent", "item": "item"}
    )
    assert found["account"]["mined"] == 5


def test_the_devices_cpu_is_measured_over_a_tenth_of_a_second_or_more(monkeypatch):
    times = []
    monkeypatch.setattr("psutil.cpu_percent", lambda: times.append(time.monotonic()) or 50.0)
    assert [batch["cpu"][0].as_py() for batch in islice(device(), 20)] == [0.5] * 20
    assert times[1] - times[0] >= 0.1
    assert len(times) <= 2 + (times[-1] - times[0]) / 0.1
