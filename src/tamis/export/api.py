"""Exporting a model: what can be, the two files, and what they need."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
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
from tamis.export.order import NEXT_TARGET, Call, Compiled, Order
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
    return export_each(model, {target: out}, name)[target]


def export_each(
    model: Miner, folders: Mapping[str, StrPath], name: str = "model"
) -> dict[str, Exported]:
    """Like `export`, with a folder for each target. Several take little longer than one."""
    if unknown := folders.keys() - TARGETS.keys():
        raise unknown_name("target", min(unknown), TARGETS)
    prefix = identifier(name)
    prefix = prefix if prefix[:1].isalpha() else f"model_{prefix}".rstrip("_")
    miner, program = _program_of(model)
    encoding, image = miner._settled().encoding, image_of(miner, program)
    for folder in folders.values():
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make {folder}: {error.strerror}") from error
    plan = encoding.plan if program.plan is None else program.plan
    order = Order(prefix, list(folders), image, plan.tobytes(), list(map(_call, program.functions)))
    found, ram = {}, len(image.data)
    for target, (compiled, stack) in zip(folders, _compile(order), strict=True):
        files = Path(folders[target], f"{prefix}.h"), Path(folders[target], f"{prefix}.o")
        found[target] = Exported(*files, compiled.code, compiled.code + ram, ram, stack)
        about = _about(miner, target, found[target])
        text = header(prefix, about, program, encoding, image.end - image.start)
        for path, data in zip(files, (text.encode(), compiled.data), strict=True):
            with replacing(path) as file:
                file.write(data)
    return found


def _about(miner: Miner, target: str, found: Exported) -> str:
    options = " ".join(filter(None, (TARGETS[target].c_options, found.object.name, "-lm")))
    return (
        f"A model of 'tamis {miner.kind}' for {target}, exported by tamis {tamis.__version__} "
        f"after {miner.rows:,} rows. Link with: {options}\n\n"
        f"It needs {found.flash:,} bytes of flash beside libm, {found.ram:,} of RAM and "
        f"{found.stack:,} of stack, and no heap. It is ready without a call to set it up. "
        "Make one call at a time: none may interrupt another."
    )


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
    miner = model._settled_copy()
    return miner, resolve_name(f"{module}:program")(miner)


def _call(function: Function) -> Call:
    kernel, given = f"{function.kernel.__module__}:{function.kernel.__name__}", function.given
    about = function.name, kernel, function.returns, function.takes_row
    return Call(
        *about, given.type if given else None, given[2:] if given else None, bool(function.out)
    )


def _compile(order: Order) -> list[tuple[Compiled, int]]:
    """Return each target's object file, and the stack that it needs."""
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
        raise TamisError(f"the model could not be compiled: {said[-2000:]}")
    compiled = msgspec.msgpack.decode(done.stdout, type=list[Compiled])
    return list(zip(compiled, map(_deepest, compiled, said.split(NEXT_TARGET)[1:]), strict=True))


def _deepest(compiled: Compiled, said: str) -> int:
    """Return the stack of the deepest chain of calls, from what LLVM said of each function."""
    frames = {function: int(size) for size, function in _FRAME.findall(said)}

    def stack(function: str) -> int:
        callees = (stack(one) for one in compiled.calls[function] if one in compiled.calls)
        return frames[function] + max([_LIBRARY_STACK, *callees])

    return max(map(stack, compiled.calls))
