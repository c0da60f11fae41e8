import pytest

from tamis.agent.optimizer import Resources
from tamis.agent.probes import Cgroups, Device, Trace
from tamis.errors import InputError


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
