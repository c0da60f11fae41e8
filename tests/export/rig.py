"""Building a program around an exported model, and running it. Benchmarks use it too."""

import platform
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tamis
from tamis.export import TARGETS

QEMU = "-nographic -semihosting -monitor none -serial none"


def _bare(flash, ram, hertz):
    places = f"__flash={flash}", f"__ram={ram}", "__flash_size=0x80000", "__ram_size=0x40000"
    symbols = " ".join(f"-Wl,--defsym={place}" for place in (*places, "__stack_size=0x4000"))
    return f"--specs=picolibc.specs --oslib=semihost --crt0=semihost {symbols} -DHERTZ={hertz}"


def _linux(machine):
    runner = "" if platform.machine() == machine else f"qemu-{machine}-static"
    return f"{machine}-linux-gnu-gcc", "-static", runner


# The M0's board is given more memory than the real one has.
_ROOMY = "-global nrf51-soc.sram-size=262144 -global nrf51-soc.flash-size=1048576"
BOARDS = {
    "cortex-m4": (
        "arm-none-eabi-gcc",
        _bare(0, 0x20000000, 25_000_000),
        f"qemu-system-arm -M mps2-an386 -nic none {QEMU} -kernel",
    ),
    "cortex-m0": (
        "arm-none-eabi-gcc",
        _bare(0, 0x20000000, 16_000_000),
        f"qemu-system-arm -M microbit {_ROOMY} {QEMU} -kernel",
    ),
    "rv32imc": (
        "riscv64-unknown-elf-gcc",
        _bare(0x80000000, 0x80200000, 10_000_000),
        f"qemu-system-riscv32 -M virt -bios none -nic none {QEMU} -kernel",
    ),
    "linux-x86_64": _linux("x86_64"),
    "linux-aarch64": _linux("aarch64"),
}
STEPS = {
    "classify": "answer = model_predict(row), model_learn(row, (int)given)",
    "regress": "answer = model_predict(row), model_learn(row, given)",
    "detect": "answer = model_watch(row)",
    "cluster": "answer = model_predict(row)",
}


class Replayed(NamedTuple):
    answers: np.ndarray
    model: object
    instructions: int
    stack: int
    refused: int


def missing(target):
    """Return a program that a target needs and this machine lacks, if there is one."""
    compiler, _, runner = BOARDS[target]
    return next((one for one in (compiler, *runner.split()[:1]) if not shutil.which(one)), None)


def build(folder, target, *parts):
    compiler, options, _ = BOARDS[target]
    line = [compiler, *TARGETS[target].c_options.split(), *options.split(), "-O2", "-Wall", "-I."]
    done = subprocess.run(
        [*line, *parts, "-lm", "-o", "program"], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def run(folder, target, counted=False):
    line = [*BOARDS[target][2].split(), "./program", *["-icount", "shift=0"] * counted]
    done = subprocess.run(
        line, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def replay(folder, target, step, rows, given=0, counted=False):
    """Play rows to the model that was exported into the folder under the name `model`."""
    table = np.column_stack([rows, np.broadcast_to(given, len(rows))])
    table.astype("<f4").tofile(folder / "rows.bin")
    build(folder, target, f"-DSTEP={step}", Path(__file__).with_name("replay.c"), "model.o")
    figures = map(int, run(folder, target, counted).split()[-3:])
    answers = np.fromfile(folder / "answers.bin", "<f4")
    state = (folder / "state.bin").read_bytes()
    return Replayed(answers, state and tamis.from_bytes(state), *figures)
