"""Numba's compiler, less the work that our kernels do not need. A first run waits for it.

Numba would optimise each helper three times and turn it into machine code, and then do so again
inside each function that calls it, at every level.
"""

import gc
import operator
from typing import Any

from numba import types
from numba.core import codegen, compiler, compiler_machinery, ir, registry, typed_passes
from numba.core.ir_utils import get_definition, guard
from numba.core.untyped_passes import IRProcessing
from numba.cpython.builtins import do_minmax
from numba.extending import intrinsic


class Dispatcher(registry.CPUDispatcher):  # type: ignore[misc]
    """Compiles a function once for all constant arguments, where Numba would once for each."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        constant = (types.IntegerLiteral, types.BooleanLiteral)
        plain = [types.unliteral(arg) if isinstance(arg, constant) else arg for arg in args]
        return super().get_call_template(tuple(plain), kws)


class Compiler(compiler.Compiler):  # type: ignore[misc]
    """Optimises only what Python can call, and that once."""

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
        state.library.enable_object_caching()
        if library is _Helper:
            # Numba files a function under its entry point; any built-in of its own will do.
            state.targetctx = state.targetctx.subtarget(get_executable=lambda *_: [].clear)
        (pipeline,) = super().define_pipelines()
        # This pass fuses array expressions, and kernels are scalar loops.
        pipeline.passes = [p for p in pipeline.passes if p[0] is not typed_passes.NopythonRewrites]
        pipeline.add_pass_after(_Extremes, IRProcessing)
        pipeline.finalize()
        return [pipeline]


class _Kernel(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A kernel with its helpers, optimised in one go."""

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
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _Helper(_Kernel):
    """A helper, which stays as it was written until a kernel links it in."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _extreme(compare: Any) -> Any:
    def typed(context: Any, *given: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            numbers = [builder.extract_value(values[0], at) for at in range(len(given))]
            return do_minmax(context, builder, given, numbers, compare)

        given = tuple(map(types.unliteral, given))
        return context.unify_types(*given)(types.StarArgTuple.from_types(given)), lower

    return intrinsic(typed)


_EXTREMES = {min: _extreme(operator.lt), max: _extreme(operator.gt)}


class _Extremes(compiler_machinery.FunctionPass):  # type: ignore[misc]
    """Emits `min` and `max` in place. Numba compiles a function for each set of types."""

    _name = "tamis_extremes"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for call in (call for call in block.find_exprs("call") if len(call.args) > 1):
                callee = guard(get_definition, state.func_ir, call.func)
                if isinstance(callee, ir.Global) and callee.value in (min, max):
                    callee.value = _EXTREMES[callee.value]
        return False


compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)(_Extremes)
