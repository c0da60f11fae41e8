"""The command, the header and the way back, on this machine's own processor."""

import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tamis

HOSTILE = 'heat */ #error "??/\\ é\nx'


@pytest.mark.emulated
def test_two_models_in_one_program_alert_refuse_save_and_restore(run, tmp_path, absent):
    compiler = shutil.which("g++") or absent("g++")
    random = np.random.default_rng(0)
    flow, other = random.normal([[30], [2]], 1, (2, 900))
    valve = random.choice(["open", "shut"], 900)
    rows = {"flow": flow, "Flow!": other, HOSTILE: random.normal(size=900), "valve": valve}
    detector, classifier = tamis.Detector("8KiB"), tamis.Classifier("16KiB")
    detector.update(rows)
    classifier.update(rows, np.where(flow < 29, "dry", "wet"))
    target = f"linux-{platform.machine()}"
    classifier.save(tmp_path / "2nd pump.tamis")
    done = run("export", tmp_path / "2nd pump.tamis", "--target", target, "--out", tmp_path)
    assert all(word in done.out for word in ("model_2nd_pump.o", "flash", "RAM", "stack")), done.err
    detector.export(target, tmp_path, "pump")

    source = Path(__file__).with_name("two_models.cpp")
    line = [compiler, "-Wall", "-Werror", "-pedantic", "-I.", source, "pump.o", "model_2nd_pump.o"]
    subprocess.run([*line, "-Wl,--fatal-warnings"], cwd=tmp_path, check=True)
    done = subprocess.run(["./a.out"], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout.decode()) == (0, HOSTILE)
    assert [tamis.load(tmp_path / f"{name}.tamis").rows for name in ("first", "second")] == [
        907,
        906,
    ]


def _learnt(model):
    model.update({"x": [1.0, 2.0], "site": ["a", "b"]})
    return model


@pytest.mark.parametrize(
    ("make", "target", "cause"),
    [
        (lambda: _learnt(tamis.FrequentItems(item="site")), "cortex-m4", "is in Python"),
        (lambda: _learnt(tamis.PerKey(tamis.Detector(), "site")), "cortex-m4", "one key's"),
        (tamis.Regressor, "cortex-m4", "no rows yet"),
        (lambda: _learnt(tamis.Detector()), "cortex-m5", "cortex-m4"),
    ],
)
def test_what_cannot_be_exported_is_refused_with_the_cause(run, tmp_path, make, target, cause):
    make().save(tmp_path / "model")
    done = run("export", tmp_path / "model", "--target", target, "--out", tmp_path / "out")
    assert (done.status, cause in done.err, (tmp_path / "out").exists()) == (2, True, False)
