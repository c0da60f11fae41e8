"""Exporting a model: what can be, the two files, and what they need."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import msgspec

import tamis
from tamis.core.errors import InputError, TamisError, unknown_name
from tamis.core.files import StrPath, replacing
from tamis.core.miner import Miner
from tamis.core.registry import KINDS
from tamis.export.header import header, identifier
from tamis.export.image import image_of
from tamis.export.order import Call, Compiled, Order
from tamis.export.targets import TARGETS
from tamis.miners.features.device import Function, Program
from tamis.miners.features.miner import FeatureMiner

_LIBRARY_STACK = 256  # the most that a function of libm or of the compiler's runtime takes
_FRAME = re.compile(r"(\d+) stack bytes in function '(.*)'")
_UNOPTIMISED = {
    "NUMBA_CPU_NAME": "generic",
    "NUMBA_OPT": "0",
    "NUMBA_LOOP_VECTORIZE": "0",
    "NUMBA_DISABLE_INTEL_SVML": "1",
}


class Exported(NamedTuple):
    """The two files, and the bytes that the model needs beside libm."""

    header: Path
    object: Path
    code: int
    flash: int
    """The code, and the state that the model starts from."""
    ram: int
    stack: int


def export(model: Miner, target: str, out: StrPath, name: str = "model") -> Exported:
    """Write NAME.h and NAME.o into a folder. Each name in them starts with NAME."""
    if target not in TARGETS:
        raise unknown_name("target", target, TARGETS)
    prefix = identifier(name)
    prefix = prefix if prefix[:1].isalpha() else f"model_{prefix}".rstrip("_")
    miner, program = _program_of(model)
    encoding = miner._settled().encoding
    image = image_of(miner, program)
    folder = Path(out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make {folder}: {error.strerror}") from error
    calls = list(map(_call, program.functions))
    plan = encoding.plan if program.plan is None else program.plan
    compiled, stack = _compile(Order(prefix, target, image, plan.tobytes(), calls))
    files = folder / f"{prefix}.h", folder / f"{prefix}.o"
    found = Exported(*files, compiled.code, compiled.code + len(image.data), len(image.data), stack)
    options = " ".join(filter(None, (TARGETS[target].c_options, found.object.name, "-lm")))
    about = (
        f"A model of 'tamis {miner.kind}' for {target}, exported by tamis {tamis.__version__} "
        f"after {miner.rows:,} rows. Link with: {options}\n\n"
        f"It needs {found.flash:,} bytes of flash beside libm, {found.ram:,} of RAM and "
        f"{found.stack:,} of stack, and no heap. It is ready without a call to set it up. "
        "Make one call at a time: none may interrupt another."
    )
    text = header(prefix, about, program, encoding, image.end - image.start)
    for path, data in zip(files, (text.encode(), compiled.data), strict=True):
        with replacing(path) as file:
            file.write(data)
    return found


def _program_of(model: Miner) -> tuple[FeatureMiner[Any], Program]:
    """Return a copy of a model that is ready for a device, and its functions there."""
    if model.by:
        raise InputError("a model by key cannot be exported whole; export one key's, as model[KEY]")
    module = f"{KINDS[model.kind].folder}.device"
    if not (isinstance(model, FeatureMiner) and find_spec(module)):
        able = [kind for kind in KINDS if find_spec(f"{KINDS[kind].folder}.device")]
        raise InputError(
            f"a model of 'tamis {model.kind}' cannot be exported, since part of its work between "
            f"rows is in Python; those of {', '.join(able)} can"
        )
    if not model.rows:
        raise InputError("the model has no rows yet, so its columns are not known")
    miner = model.copy()
    miner._start(miner._first.emptied(miner.memory), miner._settled())  # no row waits for a label
    return miner, resolve_name(f"{module}:program")(miner)


def _call(function: Function) -> Call:
    kernel, given = f"{function.kernel.__module__}:{function.kernel.__name__}", function.given
    about = function.name, kernel, function.returns, function.takes_row
    return Call(
        *about, given.type if given else None, given[2:] if given else None, bool(function.out)
    )


def _compile(order: Order) -> tuple[Compiled, int]:
    """Return the object file, and the stack that its deepest chain of calls takes."""
    environment = {name: value for name, value in os.environ.items() if "NUMBA_" not in name}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    done = subprocess.run(
        [sys.executable, "-P", "-m", "tamis.export.compiler"],
        input=msgspec.msgpack.encode(order),
        capture_output=True,
        env=environment | _UNOPTIMISED,
        check=False,
    )
    said = done.stderr.decode(errors="replace")
    if done.returncode:
        raise TamisError(f"the model could not be compiled for {order.target}: {said[-2000:]}")
    compiled = msgspec.msgpack.decode(done.stdout, type=Compiled)
    frames = {function: int(size) for size, function in _FRAME.findall(said)}

    def stack(function: str) -> int:
        callees = (stack(one) for one in compiled.calls[function] if one in compiled.calls)
        return frames[function] + max([_LIBRARY_STACK, *callees])

    return compiled, max(map(stack, compiled.calls))
