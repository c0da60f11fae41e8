"""Each miner on each target, under QEMU where it is not this machine. Run with `-m emulated`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tamis
from tamis.core.units import parse_size
from tamis.export import TARGETS
from tests.docs.test_manual import ROOT, blocks
from tests.export.rig import STEPS, missing, replay
from tests.export.streams import FIRST, agreement, case, error

pytestmark = pytest.mark.emulated
ROWS = 10_000
LIBM = "sqrt|exp|exp2|log|log2|log1p|pow|sin|cos|sincos|floor|ceil|fmod|rint|fma|fmin|fmax|ldexp"
RUNTIME = re.compile(rf"({LIBM})f?|mem(set|cpy|move)|__aeabi_\w+|__\w+[sdt][fi]\d?")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", STEPS)
def test_a_device_answers_and_learns_as_the_host_does(kind, target, tmp_path, absent):
    if program := missing(target):
        absent(program)
    # Without an FPU, an emulator takes many minutes over a large model.
    memory = "16KiB" if target in ("cortex-m0", "rv32imc") else "64KiB"
    model, rows, given, expected, host = case(kind, memory, ROWS)
    needs = model.export(target, tmp_path)
    played = replay(tmp_path, target, STEPS[kind], rows, given)
    assert agreement(kind, played.answers, expected) >= 0.995
    assert error(kind, played.answers, given) == pytest.approx(
        error(kind, expected, given), abs=0.3
    )
    assert needs.code <= 65536 and needs.ram + needs.stack <= parse_size(memory) + 4096
    assert played.stack <= needs.stack or TARGETS[target].is_linux
    symbols = subprocess.run(
        ["readelf", "-sW", needs.object], capture_output=True, text=True
    ).stdout
    assert [name for name in re.findall(r"UND (\S+)", symbols) if not RUNTIME.fullmatch(name)] == []
    if kind != "cluster":
        assert played.model.rows == host.rows == FIRST + ROWS
        played.model.merge(host)
        assert played.model.result()["rows"] == 2 * host.rows


def test_the_manuals_example_raises_its_alert(tmp_path, absent):
    if program := missing("cortex-m4"):
        absent(program)
    readings = np.random.default_rng(0).normal([32, 60], [0.5, 1], (2000, 2))
    np.savetxt(tmp_path / "healthy.csv", readings, "%.3f", ",", header="flow,celsius", comments="")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    script = "".join(blocks(ROOT / "docs/microcontrollers.md", "sh"))
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", f"exec 2>&1 </dev/null\n{script}"],
        cwd=tmp_path,
        env=os.environ | path,
        capture_output=True,
        text=True,
    )
    assert re.findall("alert at.*", done.stdout) == ["alert at 300: flow"], done.stdout
    assert tamis.load(tmp_path / "pump.tamis").memory == 6144
