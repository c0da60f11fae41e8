"""Numba's compiler, less the work that our kernels do not need. A first run waits for it.

Numba would optimise each helper three times and turn it into machine code, and then do so again
inside each function that calls it, at every level.
"""

import copy
import gc
import operator
from functools import partial
from typing import Any

from numba import types
from numba.core import (
    codegen,
    compiler,
    compiler_machinery,
    ir,
    registry,
    typed_passes,
    untyped_passes,
)
from numba.core.ir_utils import get_definition, guard
from numba.core.untyped_passes import IRProcessing
from numba.cpython.builtins import cast_int, do_minmax
from numba.extending import intrinsic

from tamis._lowering import Lowering

# Kernels are scalar loops, with no array expression, closure, `with` or literal tricks.
_UNUSED = (
    typed_passes.NopythonRewrites,
    typed_passes.NativeLowering,
    untyped_passes.InlineClosureLikes,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    untyped_passes.WithLifting,
    typed_passes.AnnotateTypes,
    typed_passes.DumpParforDiagnostics,
)
_OPERATIONS: dict[Any, Any] = {}


class Dispatcher(registry.CPUDispatcher):  # type: ignore[misc]
    """Compiles a function once for all constant arguments, where Numba would once for each."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        constant = (types.IntegerLiteral, types.BooleanLiteral)
        plain = [types.unliteral(arg) if isinstance(arg, constant) else arg for arg in args]
        return super().get_call_template(tuple(plain), kws)


class Compiler(compiler.Compiler):  # type: ignore[misc]
    """Optimises only what Python can call, and that once."""

    rolled = False

    def compile_extra(self, func: Any) -> Any:
        # A tenth of the time would go to looking for garbage in what is still being built.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(func)
        finally:
            if collecting:
                gc.enable()

    def define_pipelines(self) -> Any:
        state = self.state
        library = _Helper if state.flags.no_cpython_wrapper else _Kernel
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.rolled = self.rolled
        state.library.enable_object_caching()
        state.targetctx = state.targetctx.subtarget(refresh=partial(_catch_up, state.targetctx))
        state.typingctx = _remembering(state.typingctx)
        if library is _Helper:
            # Numba files a function under its entry point; any built-in of its own will do.
            state.targetctx.get_executable = lambda *_: [].clear
        (pipeline,) = super().define_pipelines()
        pipeline.add_pass_after(Lowering, typed_passes.NativeLowering)
        # Legalising marks where each variable dies, which only reference counts need.
        unused = _UNUSED if state.flags.nrt else (*_UNUSED, typed_passes.IRLegalization)
        pipeline.passes = [step for step in pipeline.passes if step[0] not in unused]
        pipeline.add_pass_after(_InPlace, IRProcessing)
        pipeline.finalize()
        return [pipeline]


class RolledCompiler(Compiler):
    """Keeps LLVM from unrolling loops.

    Over a few features or classes, unrolling costs a tenth of the running time and a quarter of
    the compile time.
    """

    rolled = True


def _catch_up(target: Any) -> None:
    """Take in what has been registered. At each miss, Numba would go through all its imports."""
    for known in target._registries:
        target.install_registry(known)


def _remembering(typing: Any) -> Any:
    """Return a typing context that works out each operator or call once for each set of types."""

    def resolve(function: Any, args: Any, kws: Any) -> Any:
        if isinstance(function, str):  # such as "static_getitem", which takes values and not types
            return typing.resolve_function_type(function, args, kws)
        known = _OPERATIONS if getattr(function, "__module__", None) == "_operator" else calls
        if not known.get(key := (function, *args, *dict(kws).items())):
            known[key] = typing.resolve_function_type(function, args, kws)
        return known[key]

    calls: dict[Any, Any] = {}  # these may hang on the caller's options
    twin = copy.copy(typing)
    twin.resolve_function_type = resolve
    return twin


class _Kernel(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A kernel with its helpers, optimised in one go."""

    rolled: bool

    def add_linking_library(self, library: Any) -> None:
        super().add_linking_library(library)
        if isinstance(library, _Helper):
            known = self._linking_libraries
            known += [each for each in library._linking_libraries if each not in known]

    def finalize(self) -> None:
        self._own = {variable.name for variable in self._final_module.global_variables}
        super().finalize()

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        # Let the unused environments of what was linked in go: loading one imports its module.
        for variable in self._final_module.global_variables:
            if variable.name.startswith("_ZN08NumbaEnv") and variable.name not in self._own:
                variable.linkage = "linkonce_odr"
        for function in self.get_defined_functions() if self.rolled else ():
            function.add_function_attribute("optsize")
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _Helper(_Kernel):
    """A helper, which stays as it was written until a kernel links it and its own helpers in."""

    def finalize(self) -> None:
        self._finalized = True


def _extreme(compare: Any) -> Any:
    def typed(context: Any, *given: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            numbers = [builder.extract_value(values[0], at) for at in range(len(given))]
            return do_minmax(context, builder, given, numbers, compare)

        given = tuple(map(types.unliteral, given))
        return context.unify_types(*given)(types.StarArgTuple.from_types(given)), lower

    return intrinsic(typed)


# Each built-in's intrinsic, and the fewest arguments that it is for.
_IN_PLACE: dict[Any, tuple[Any, int]] = {
    min: (_extreme(operator.lt), 2),
    max: (_extreme(operator.gt), 2),
    int: (cast_int, 1),
}


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _InPlace(compiler_machinery.FunctionPass):  # type: ignore[misc]
    """Emits `min`, `max` and `int` in place. Numba compiles a function for each set of types."""

    _name = "tamis_in_place"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for call in block.find_exprs("call"):
                callee = guard(get_definition, state.func_ir, call.func)
                if isinstance(callee, ir.Global) and callee.value in _IN_PLACE:
                    emitter, fewest = _IN_PLACE[callee.value]
                    callee.value = emitter if len(call.args) >= fewest else callee.value
        return False
