"""Each miner on each target, under QEMU where it is not this machine. Run with `-m emulated`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tamis
from tamis.export import TARGETS, export_each
from tests.docs.test_manual import ROOT, blocks
from tests.export.rig import STEPS, missing, replay
from tests.export.streams import FIRST, agreement, case, error

pytestmark = pytest.mark.emulated
ROWS = 10_000
MEMORY = 16384  # without an FPU, an emulator takes many minutes over a large model
LIBM = "sqrt|exp|exp2|log|log2|log1p|pow|sin|cos|sincos|floor|ceil|fmod|rint|fma|fmin|fmax|ldexp"
RUNTIME = re.compile(rf"({LIBM})f?|mem(set|cpy|move)|__aeabi_\w+|__\w+[sdt][fi]\d?")


@pytest.mark.parametrize("kind", STEPS)
def test_each_device_answers_and_learns_as_the_host_does(kind, tmp_path, absent):
    for program in filter(None, map(missing, TARGETS)):
        absent(program)
    model, *stream = case(kind, MEMORY, ROWS)
    for target, needs in export_each(model, {name: tmp_path / name for name in TARGETS}).items():
        print(target, needs)
        check(kind, target, needs, *stream)


def check(kind, target, needs, rows, given, expected, host):
    played = replay(needs.object.parent, target, STEPS[kind], rows, given)
    assert agreement(kind, played.answers, expected) >= 0.995
    assert error(kind, played.answers, given) == pytest.approx(
        error(kind, expected, given), abs=0.3
    )
    assert needs.code <= 65536
    assert needs.ram + needs.stack <= MEMORY + 4096
    assert played.stack <= needs.stack or TARGETS[target].is_linux
    symbols = subprocess.run(
        ["readelf", "-sW", needs.object], capture_output=True, text=True
    ).stdout
    assert [name for name in re.findall(r"UND (\S+)", symbols) if not RUNTIME.fullmatch(name)] == []
    if kind != "cluster":
        assert played.model.rows == host.rows == FIRST + ROWS
        played.model.merge(host)
        assert played.model.result()["rows"] == 2 * host.rows


def test_a_wide_classifier_needs_at_most_4_kib_beside_its_budget(tmp_path):
    labels = np.arange(3000) % 3
    model = tamis.Classifier("32KiB")
    model.update(np.random.default_rng(0).normal(size=(3000, 40)) + labels[:, None], labels)
    folders = {name: tmp_path / name for name in ("cortex-m0", "rv32imc")}
    for needs in export_each(model, folders).values():
        assert needs.code <= 65536
        assert needs.ram + needs.stack <= model.memory + 4096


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
