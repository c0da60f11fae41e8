"""Lanes as loops give the same bits as lanes, on this machine's own processor."""

import ctypes
import re

import llvmlite.binding as llvm
import numba
import numpy as np

from tamis.export.rolling import rolled
from tamis.jit import lanes
from tamis.jit.pointers import array_at


def work(address, turns):
    values = array_at(address, (100,), np.float32)
    a, b = lanes.load(values, 0), lanes.load(values, 17)
    for turn in range(turns):
        a, b = b, a  # each takes the other's slot
        if values[turn] > 0:
            b = lanes.where_less(a, b, a * b - a, lanes.divide(a, lanes.square_root(b * b)))
        lanes.store(values, 41, lanes.load(values, 40) + a)  # it overlaps what it reads
    lanes.store(values, 0, lanes.with_lane(a, turns, lanes.total(b)))
    lanes.store(values, 60, lanes.tagged(b, 32, 63))
    values[80], values[81] = lanes.lane(b, turns), lanes.at_most(a, 0.0)


def test_no_bit_changes_and_no_arithmetic_is_left_on_whole_lanes():
    compiled = numba.cfunc("void(int64, int64)", error_model="numpy", _nrt=False)(work)
    machine = llvm.Target.from_default_triple().create_target_machine(jit=True)
    module = rolled(llvm.parse_assembly(compiled.inspect_llvm()), machine)
    assert not re.search(r"(fmul|fsub|fdiv) <16", str(module))
    with llvm.create_mcjit_compiler(module, machine) as engine:
        engine.finalize_object()
        address = engine.get_function_address(compiled.native_name)
        looped = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(address)
        for turns in range(8):
            expected = np.random.default_rng(turns).normal(size=100).astype(np.float32)
            found = expected.copy()
            compiled.ctypes(expected.ctypes.data, turns)
            looped(found.ctypes.data, turns)
            assert found.tobytes() == expected.tobytes()
