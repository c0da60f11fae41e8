"""The JIT decorators, for kernels whose loops are too short to gain from unrolling.

LLVM unrolls a loop of unknown length and adds code for the remainder. Over a few features or
classes that costs a tenth of the running time and a quarter of the compile time.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

from tamis._jit import inline as plain_inline
from tamis._jit import kernel as plain_kernel
from tamis._jit import lean as plain_lean

_F = TypeVar("_F", bound=Callable[..., Any])


def kernel(function: _F) -> _F:
    """Like `tamis._jit.kernel`."""
    return _rolled(plain_kernel(function))


def lean(function: _F) -> _F:
    """Like `tamis._jit.lean`."""
    return _rolled(plain_lean(function))


def inline(function: _F) -> _F:
    """Like `tamis._jit.inline`."""
    return _rolled(plain_inline(function))


def _rolled(compiled: _F) -> _F:
    if not numba.config.DISABLE_JIT:
        dispatcher: Any = compiled
        dispatcher._compiler.pipeline_class = _pipeline
    return compiled


def _pipeline(typing: Any, target: Any, *rest: Any) -> Any:
    from numba.core.compiler import Compiler

    def post_lowering(module: Any, library: Any) -> None:
        for function in module.functions:
            if function.blocks:
                function.attributes.add("optsize")
        target.post_lowering(module, library)

    return Compiler(typing, target.subtarget(post_lowering=post_lowering), *rest)
