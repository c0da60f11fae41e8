"""Each distance kernel against the core's own peak, and the registers that it is compiled to.

It runs in a process of its own for each instruction set, with an empty cache.
"""

import json
import os
import re
import time
import timeit
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

from benchmarks.harness import python, table
from tamis.columns.neighbours import nearest, nearest_in_lanes, to_blocks
from tamis.jit import lean
from tamis.jit.lanes import LANES, load, lowest, multiply_add, store, total
from tamis.miners.cluster.anchors import ROWS_AT_ONCE, route
from tamis.miners.cluster.ward import _cheapest
from tamis.sieving.distance_kernels import relative_errors, summed_gaps

TARGETS = {"this core": {}, "AVX2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}}
WIDTHS = (2, 10, 50)
POINTS, ANCHORS, ROWS = 512, 64, 20_000


@lean
def _six_chains(values, rounds):
    """As many independent multiply-adds as AVX2's registers hold."""
    k, a, b, c = load(values, 0), load(values, 1), load(values, 2), load(values, 3)
    d, e, f = load(values, 4), load(values, 5), load(values, 6)
    for _ in range(rounds):
        a, b, c = multiply_add(a, k, k), multiply_add(b, k, k), multiply_add(c, k, k)
        d, e, f = multiply_add(d, k, k), multiply_add(e, k, k), multiply_add(f, k, k)
    store(values, LANES, a + b + c + d + e + f)


@lean
def _ten_chains(values, rounds):
    """Enough to keep two AVX-512 units busy."""
    k, a, b, c = load(values, 0), load(values, 1), load(values, 2), load(values, 3)
    d, e, f, g = load(values, 4), load(values, 5), load(values, 6), load(values, 7)
    h, i, j = load(values, 8), load(values, 9), load(values, 10)
    for _ in range(rounds):
        a, b, c = multiply_add(a, k, k), multiply_add(b, k, k), multiply_add(c, k, k)
        d, e, f = multiply_add(d, k, k), multiply_add(e, k, k), multiply_add(f, k, k)
        g, h = multiply_add(g, k, k), multiply_add(h, k, k)
        i, j = multiply_add(i, k, k), multiply_add(j, k, k)
    store(values, LANES, a + b + c + d + e + f + g + h + i + j)


@lean
def _nearest(blocks, rows, out):
    for row in range(len(rows)):
        out[row] = nearest(blocks, 0, POINTS, rows[row])[0]


@lean
def _route(anchors, rows, out):
    for row in range(0, len(rows), ROWS_AT_ONCE):
        route(anchors, rows, row, out)


@lean
def _ward(blocks, rows, out, lightness):
    for row in range(len(rows)):
        out[row] = _cheapest(blocks, lightness, POINTS, row % POINTS, rows[0])[0]


@lean
def _weighted(blocks, rows, out):
    for row in range(len(rows)):
        best, places = nearest_in_lanes(blocks, 0, len(blocks), rows[0], rows[row], row % 2 == 1)
        out[row] = lowest(best) + total(places)


def _registers(compiled):
    """Name the widest registers in which the kernel does packed arithmetic."""
    code = compiled.inspect_asm(compiled.signatures[0])
    used = re.findall(r"v(?:fmadd\d+|mul|sub)p[sd]\s.*%([xyz]mm)", code)
    return max(used, default="none")


def _rate(operations, compiled, *arguments, calls=1):
    seconds = min(
        timeit.Timer(lambda: compiled(*arguments), timer=time.process_time).repeat(8, calls)
    )
    return operations * calls / seconds / 1e9


def measure():
    """Return the peak, and each kernel's registers and shares of it."""
    random, halves = np.random.default_rng(0), np.full(2 * LANES, 0.5, np.float32)
    chains = (6, _six_chains), (10, _ten_chains)
    peak = max(_rate(count * LANES * 10**6, chain, halves, 10**6) for count, chain in chains)
    cases = {
        "nearest centre": (_nearest, POINTS, 0, 1, ()),
        "nearest anchor": (_route, ANCHORS, 3, 1, ()),
        "Ward's cheapest merge": (_ward, POINTS, 0, 1, (np.ones(POINTS, np.float32),)),
        "weighted neighbours": (_weighted, POINTS, 0, 2, ()),
    }
    found = {}
    for name, (compiled, points, spare, each, more) in cases.items():
        shares = []
        for width in WIDTHS:
            blocks = to_blocks(random.normal(size=(points, width + spare)))
            arguments = blocks, random.random((ROWS, width), np.float32), np.empty(ROWS, np.int32)
            shares.append(_rate(each * ROWS * points * width, compiled, *arguments, *more) / peak)
        found[name] = _registers(compiled), " / ".join(f"{share:.0%}" for share in shares)
    full, sieved = random.random((1, 2048)), random.random((8, 1, 2048))
    for name, compiled, arguments in (
        ("the sieve's relative error", relative_errors, (full, 1 / full[0], sieved)),
        (
            "the sieve's summed gaps",
            summed_gaps,
            (full, sieved, 1 / full[0], 1.0, np.empty((8, 2048))),
        ),
    ):
        # One operation a float64 value, and a register holds half as many of those.
        rate = _rate(2 * sieved.size, compiled, *arguments, calls=200)
        found[name] = _registers(compiled), f"{rate / peak:.0%}"
    return peak, found


def kernels(_):
    script = "import json, benchmarks.matrix_kernels as m; print(json.dumps(m.measure()))"
    results = []
    for target in TARGETS.values():
        with TemporaryDirectory() as cache, patch.dict(os.environ, target, NUMBA_CACHE_DIR=cache):
            results.append(json.loads(python("-c", script)()))
    rows = [["peak, billion multiply-adds a second", *(f"{peak:.0f}" for peak, _ in results)]]
    for name in results[0][1]:
        rows.append([name, *("{1} ({0})".format(*found[name]) for _, found in results)])
    table("Kernels", ["kernel", *TARGETS], rows)
