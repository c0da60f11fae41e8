"""From kernels to an object file, through llvmlite. It runs as a process of its own.

Numba must be set to leave its code unoptimised, since it would do that for this machine, and
`fixed_directory` changes what every kernel compiles to. The order comes on standard input.
"""

import math
import re
import sys
from pkgutil import resolve_name

import llvmlite.binding as llvm
import msgspec
import numba
import numpy as np
from llvmlite import ir
from numba import types

from tamis.columns.raw import STEP
from tamis.core import buffer
from tamis.export import entries
from tamis.export.image import ALIGNMENT
from tamis.export.order import NEXT_TARGET, Call, Compiled, Order
from tamis.export.rolling import rolled
from tamis.export.targets import TARGETS, Target

_POINTER, _INT, _DOUBLE = ir.PointerType(), ir.IntType(32), ir.DoubleType()
_C_TYPES = {"void": ir.VoidType(), "int": _INT, "float": ir.FloatType(), "double": _DOUBLE}
_FLOATS, _BYTES = types.CPointer(types.float32), types.CPointer(types.uint8)
# Numba's own convention: a status, and first the places for the result and for an exception.
_KERNEL = ir.FunctionType(_INT, [_POINTER, _POINTER, _POINTER, _DOUBLE, _POINTER])


def main() -> None:
    """Answer an `Order` with a `Compiled` for each target. LLVM tells of stacks on stderr."""
    order = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Order)
    buffer.fixed_directory[:] = order.image.directory
    llvm.add_symbol(buffer.FIXED_BUFFER, 1)  # Numba also links for this machine, but nothing runs
    module, public = _linked(order)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.set_option("tamis", "-pass-remarks-analysis=prologepilog")
    compiled = [_compiled(module.clone(), public, TARGETS[name]) for name in order.targets]
    sys.stdout.buffer.write(msgspec.msgpack.encode(compiled))


def _compiled(module: llvm.ModuleRef, public: set[str], target: Target) -> Compiled:
    print(NEXT_TARGET, file=sys.stderr, flush=True)
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu,
        target.features,
        reloc="pic" if target.is_linux else "static",
        codemodel="default",
        abiname=target.abi,
    )
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    # All but the C functions are hidden, so that two models can be linked into one program.
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in public:
            value.linkage = "internal"
    module = module if target.has_fpu else rolled(module, machine)
    _optimise(module, machine, target)
    calls = {f.name: _callees(f) for f in module.functions if not f.is_declaration}
    data = machine.emit_object(module)
    file = llvm.ObjectFileRef.from_data(data)
    code = sum(s.size() for s in file.sections() if s.is_text() or b".rodata" in (s.name() or b""))
    return Compiled(data, code, calls)


def _linked(order: Order) -> tuple[llvm.ModuleRef, set[str]]:
    """Return the state, the C functions and all that they call, and the functions' names."""
    image, place = order.image, len(order.image.directory) // 4 - 3
    outer, inner = ir.Module(), list[str]()
    data = ir.ArrayType(ir.IntType(8), len(image.data))(bytearray(image.data))
    state = ir.GlobalVariable(outer, data.type, buffer.FIXED_BUFFER)
    state.initializer, state.align = data, ALIGNMENT
    saved, size = state.gep([_INT(0), _INT(image.start)]), image.end - image.start

    def define(name: str, entry: entries.Entry, returns: ir.Type, *takes: ir.Type) -> None:
        """The entry `takes` what it reads, is given and writes: a parameter's type, or a value."""
        data = _BYTES if name in ("save", "restore") else _FLOATS
        compiled = numba.cfunc(
            types.float64(data, types.float64, data), error_model="numpy", _nrt=False
        )(entry)
        inner.append(compiled.inspect_llvm())
        kernel = ir.Function(outer, _KERNEL, compiled.native_name.removeprefix("cfunc."))
        parameters = [one for one in takes if isinstance(one, ir.Type)]
        function = ir.Function(outer, ir.FunctionType(returns, parameters), f"{order.name}_{name}")
        builder, passed = ir.IRBuilder(function.append_basic_block()), iter(function.args)
        read, given, written = (next(passed) if isinstance(one, ir.Type) else one for one in takes)
        result = builder.alloca(_DOUBLE)
        given = (
            builder.sitofp(given, _DOUBLE) if given.type == _INT else builder.fpext(given, _DOUBLE)
        )
        builder.call(kernel, [result, builder.alloca(_POINTER), read, given, written])
        if returns == ir.VoidType():
            builder.ret_void()
        elif returns == _POINTER:
            builder.ret(written)
        else:
            convert = builder.fptosi if returns == _INT else builder.fptrunc
            builder.ret(convert(builder.load(result), returns))

    nothing, zero = _POINTER(None), _DOUBLE(0)
    for call in order.calls:
        takes = (
            _POINTER if call.takes_row else nothing,
            _C_TYPES[call.given] if call.given else zero,
            _POINTER if call.fills else nothing,
        )
        define(call.name, _entry(call, order, place), _C_TYPES[call.returns], *takes)
    define("refused", entries.refusals(place), _INT, nothing, zero, nothing)
    if size:
        define("save", entries.saving(size), _POINTER, nothing, zero, saved)
        scratch = image.directory[-4] - image.end  # all but the count of refusals
        restoring = entries.restoring(size, image.arrays_start - image.start, scratch)
        define("restore", restoring, _INT, _POINTER, _INT, saved)

    public = {function.name for function in outer.functions if not function.is_declaration}
    module = llvm.parse_assembly(str(outer))
    for text in inner:
        module.link_in(llvm.parse_assembly(re.sub(r"^target .*", "", text, flags=re.MULTILINE)))
    return module, public


def _entry(call: Call, order: Order, place: int) -> entries.Entry:
    plan = np.frombuffer(order.plan * call.takes_row, STEP)
    limits = call.limits or (-math.inf, math.inf)
    return entries.calling(resolve_name(call.kernel), plan, place, limits)


def _optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine, target: Target) -> None:
    for function in module.functions:
        if not function.name.startswith("llvm."):
            for attribute in ["nounwind"] + ["optsize", "minsize"] * (not target.is_linux):
                function.add_function_attribute(attribute)
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_interleaving = False
    tuning.loop_vectorization = tuning.slp_vectorization = target.is_linux
    for _ in range(2):  # the second round finds constants that inlining has laid bare
        builder = llvm.create_pass_builder(machine, tuning)
        passes = builder.getModulePassManager()
        passes.add_merge_functions_pass()
        passes.run(module, builder)
    module.verify()


def _callees(function: llvm.ValueRef) -> list[str]:
    calls = (one for block in function.blocks for one in block.instructions if one.opcode == "call")
    return sorted({list(call.operands)[-1].name for call in calls})


if __name__ == "__main__":
    main()
