"""The cache, and the kernels with the JIT off."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tamis.jit import kernel, lanes, lean, pinned


def python(code, cwd=None, **environment):
    line = [sys.executable, "-c", code]
    done = subprocess.run(
        line, env=os.environ | environment, cwd=cwd, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def every_operation(values, records, shorts, out):
    a, b = lanes.load(values, 0), lanes.load(values, 17)
    mixed = lanes.where_less(a, b, a * b - a, lanes.divide(a, b * b + lanes.splat(1)))
    lanes.store(out, 0, lanes.minimum(lanes.multiply_add(a, b, mixed), b))
    least = lanes.lowest(a)
    out[16], out[17], out[18] = least, lanes.total(a), lanes.lane(b, 3)
    out[19] = lanes.first_bit(lanes.at_most(a, least))
    out[20] = lanes.tag_of(lanes.lowest(lanes.tagged(a, 32, 63)), 63)
    blocks = lanes.where_less(a, b, lanes.splat(1), lanes.splat(0))
    both = lanes.picked(records["small"], blocks) + lanes.picked(records["real"], blocks)
    lanes.store(out, 21, lanes.with_lane(both, int(out[19]), 7.0))
    sums = lanes.add_square(lanes.splat(0), shorts, 3, np.int16(32_767), np.int16(-16_000))
    sums = lanes.add_square(sums, shorts, 17, np.int16(900), np.int16(5))
    lanes.store(out, 37, lanes.as_floats(sums))


@pytest.fixture(scope="module")
def compiled():
    return kernel(every_operation)


@given(st.integers(0, 2**16))
def test_compiled_lanes_equal_their_numpy_form(compiled, seed):
    values = np.random.default_rng(seed).normal(size=33).astype(np.float32)
    records = np.rec.fromarrays([(values * 99).astype("i2"), values], names="small,real")
    fast, slow = np.zeros((2, 53), np.float32)
    shorts = (np.tanh(values) * 32_400).astype(np.int16)
    compiled(values, np.asarray(records), shorts, fast)
    every_operation(values, records, shorts, slow)
    np.testing.assert_allclose(fast, slow, atol=1e-5)


PROBE = """
import tamis
tamis.__path__.append(".")
from tamis.cli.output import explain_compiling
from tamis.outer import outer
explain_compiling()
print(outer())
"""


SEVEN = "from tamis.jit import kernel\n@kernel\ndef outer(): return 7"
READ_ONLY = """
import tempfile
def refuse(*_, **__): raise PermissionError
tempfile.TemporaryFile = refuse  # how a folder is tried
"""
FULL_DISK = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
"""


def probe(folder, before="", **environment):
    """Return what `outer.py` in the folder answers, and what was said about compiling."""
    environment |= {"NUMBA_CACHE_DIR": str(folder / "cache"), "NUMBA_DISABLE_JIT": "0"}
    done = python(before + PROBE, folder, **environment)
    return done.stdout.strip(), done.stderr


def test_the_cache_follows_an_edit_to_a_called_kernel(tmp_path):
    inner = "from tamis.jit import inline\n@inline\ndef inner(): return {}\n"
    (tmp_path / "outer.py").write_text(
        "from tamis.jit import kernel\nfrom tamis.inner import inner\n"
        "@kernel\ndef outer(): return inner()\n"
    )
    runs = []
    for value in (1, 1, 22):
        (tmp_path / "inner.py").write_text(inner.format(value))
        answer, said = probe(tmp_path)
        runs.append((answer, "compiling" in said))
    assert runs == [("1", True), ("1", False), ("22", True)]


@pytest.mark.parametrize("ending, share", [("nbi", 0), ("nbi", 0.5), ("nbc", 0), ("nbc", 0.5)])
def test_a_cache_file_that_was_cut_short_is_compiled_again(tmp_path, ending, share):
    (tmp_path / "outer.py").write_text(SEVEN)
    probe(tmp_path)
    [file] = tmp_path.rglob(f"*.{ending}")
    os.truncate(file, int(file.stat().st_size * share))
    assert probe(tmp_path)[0] == "7"
    assert probe(tmp_path) == ("7", "")


def test_a_kernel_runs_though_the_disk_is_full(tmp_path):
    (tmp_path / "outer.py").write_text(SEVEN)
    assert probe(tmp_path, FULL_DISK)[0] == "7"


def test_code_compiled_earlier_is_used_where_nothing_can_be_written(tmp_path):
    (tmp_path / "outer.py").write_text(SEVEN)
    nowhere = {"XDG_CACHE_HOME": str(tmp_path)}
    blocked = "import pathlib\npathlib.Path.mkdir = refuse\n"
    assert "set NUMBA_CACHE_DIR" in probe(tmp_path, READ_ONLY + blocked, **nowhere)[1]
    assert "later runs start at once" in probe(tmp_path, **nowhere)[1]
    assert probe(tmp_path, READ_ONLY + blocked, **nowhere) == ("7", "")


def test_the_clusterer_runs_with_the_jit_off():
    code = """
import numpy as np, tamis
random = np.random.default_rng(0)
X = random.normal(size=(6000, 2)) + random.integers(3, size=(6000, 1)) * 15
X[::50, 0], X[5, 1] = np.nan, 1e12
clusterer = tamis.Clusterer("24KiB", max_centers=320)
clusterer.update(X)
print(len(set(clusterer.predict(X[:50]))), len(clusterer.clusters(5)))
print(clusterer._model.own["stride"] > 0)
"""
    assert python(code, NUMBA_DISABLE_JIT="1").stdout.split() == ["3", "5", "True"]


def extremes(a, b, out):
    out[0], out[1] = min(a, b), max(a, b)


def test_a_pinned_kernel_answers_like_the_plain_one():
    call, out = pinned(lean(extremes)), np.zeros(2)
    for a, b in ((1, 3), (7, 4)):
        call(a, b, out)
        assert out.tolist() == [min(a, b), max(a, b)]


def test_bounds_are_checked_where_that_is_asked_for(tmp_path):
    (tmp_path / "outer.py").write_text(
        "import numpy as np\nfrom tamis.jit import inline, lean\n"
        "@inline\ndef at(values, place): return values[place]\n"
        "@lean\ndef past(values): return at(values, 2)\n"
        "def outer():\n try: return past(np.zeros(9)[:2])\n except IndexError: return 'refused'"
    )
    assert [probe(tmp_path, NUMBA_BOUNDSCHECK=on)[0] for on in "01"] == ["0.0", "refused"]
