"""The cache, and the kernels with the JIT off."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tamis.jit import kernel, lanes, pinned, rolled


def python(code, cwd=None, **environment):
    line = [sys.executable, "-c", code]
    done = subprocess.run(
        line, env=os.environ | environment, cwd=cwd, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def every_operation(values, records, out):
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


@pytest.fixture(scope="module")
def compiled():
    return kernel(every_operation)


@given(st.integers(0, 2**16))
def test_compiled_lanes_equal_their_numpy_form(compiled, seed):
    values = np.random.default_rng(seed).normal(size=33).astype(np.float32)
    records = np.rec.fromarrays([(values * 99).astype("i2"), values], names="small,real")
    fast, slow = np.zeros((2, 37), np.float32)
    compiled(values, np.asarray(records), fast)
    every_operation(values, records, slow)
    np.testing.assert_allclose(fast, slow, atol=1e-5)


PROBE = """
import tamis
tamis.__path__.append(".")
from tamis.cli.output import explain_compiling
from tamis.outer import outer
explain_compiling()
print(outer())
"""


@pytest.mark.skipif(bool(os.environ.get("NUMBA_DISABLE_JIT")), reason="needs the JIT")
def test_the_cache_follows_an_edit_to_a_called_kernel(tmp_path):
    inner = "from tamis.jit import inline\n@inline\ndef inner(): return {}\n"
    (tmp_path / "outer.py").write_text(
        "from tamis.jit import kernel\nfrom tamis.inner import inner\n"
        "@kernel\ndef outer(): return inner()\n"
    )
    runs = []
    for value in (1, 1, 22):
        (tmp_path / "inner.py").write_text(inner.format(value))
        done = python(PROBE, tmp_path)
        runs.append((int(done.stdout), "compiling" in done.stderr))
    assert runs == [(1, True), (1, False), (22, True)]


def test_the_clusterer_runs_with_the_jit_off():
    code = """
import numpy as np, tamis
random = np.random.default_rng(0)
X = random.normal(size=(4000, 2)) + random.integers(3, size=(4000, 1)) * 15
X[::50, 0], X[5, 1] = np.nan, 1e12
clusterer = tamis.Clusterer("12KiB", max_centers=128)
clusterer.update(X)
print(len(set(clusterer.predict(X[:50]))), len(clusterer.clusters(5)))
print(clusterer._model.state["stride"] > 0)
"""
    assert python(code, NUMBA_DISABLE_JIT="1").stdout.split() == ["3", "5", "True"]


def extremes(a, b, out):
    out[0], out[1], out[2], out[3] = min(a, b), max(a, b), min(a, 2, b), max((a, b))


@pytest.mark.parametrize("a, b", [(1, 3), (3, 2.5), (np.nan, 1.0), (1.0, np.nan), (True, False)])
def test_min_and_max_are_pythons(a, b):
    fast, slow = np.zeros((2, 4))
    kernel(extremes)(a, b, fast)
    extremes(a, b, slow)
    np.testing.assert_array_equal(fast, slow)


def elements(grid, records, row, column, out):
    grid[row, column] += 1
    grid[-1, 0] = int(out[0]) + grid.shape[1] ** 2
    records[row]["count"] += grid[np.uint32(1), column] // 2
    out[0], out[-1] = grid[row][column], grid.T[column, row]


@given(st.integers(-3, 2), st.integers(-4, 3), st.floats(-9, 9))
def test_elements_are_indexed_as_in_numpy(indexing, row, column, value):
    def after(function):
        grid, out = np.arange(12, dtype=np.int16).reshape(3, 4), np.full(3, value)
        records = np.zeros(3, [("flag", "u1"), ("count", "<i8")])
        function(grid, records, row, column, out)
        return grid.tolist(), records.tolist(), out.tolist()

    assert after(indexing) == after(elements)


@pytest.fixture(scope="module", params=[kernel, rolled])
def indexing(request):
    return request.param(elements)


def test_a_pinned_kernel_answers_like_the_plain_one():
    call, out = pinned(rolled(extremes)), np.zeros(4)
    for a, b in ((1, 3), (7, 4)):
        call(a, b, out)
        assert out.tolist() == [min(a, b), max(a, b), min(a, 2), max(a, b)]
