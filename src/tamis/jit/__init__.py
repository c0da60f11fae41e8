"""The one place where functions are compiled and cached, with stock Numba.

Kernels import what they call as `from tamis.… import …`, which is how the cache follows edits.
"""

import inspect
import pickle
from collections.abc import Callable
from functools import cache as once
from functools import wraps
from typing import Any, TypeVar, cast

import numba
from numba import types
from numba.core import event
from numba.extending import lower_builtin, type_callable

from tamis.jit import cache

_F = TypeVar("_F", bound=Callable[..., Any])
_CACHE_FAULTS = (EOFError, pickle.UnpicklingError, OSError)  # no kernel raises these itself

ON_DEVICE = numba.config.OPT == 0
"""Whether `tamis export` is compiling. Kernels may then work in another order, to the same bit."""

before_compiling: list[Callable[[str], None]] = []
"""Called with the name of each kernel that is not in the cache, so that the wait can be told."""


def kernel(function: _F) -> _F:
    """Compile a function that may allocate arrays. It runs without the GIL."""
    return _callable(function, _nrt=True)


def lean(function: _F) -> _F:
    """Like `kernel`, without reference counting: it must not allocate or return an array."""
    return _callable(function, _nrt=False)


def brief(function: _F) -> _F:
    """Like `lean`, for a few rows. It keeps the GIL, which a busy thread is slow to give back."""
    return _callable(function, nogil=False, _nrt=False)


def helper(function: _F) -> _F:
    """Like `inline`, for a helper so long that a kernel should hold it only once."""
    _offer(function, function, _nrt=False)
    return function


def inline(function: _F) -> _F:
    """Compile a `lean` helper into each kernel that calls it. From Python, it runs as Python."""
    # A device's own compilation weighs speed against size.
    _offer(function, function, _nrt=False, forceinline=not ON_DEVICE)
    return function


def pinned(compiled: _F) -> _F:
    """Return a kernel that takes its arguments' types on trust after the first call.

    Looking at them takes 50 ns an array. Use it only where each argument has one possible form.
    """
    if numba.config.DISABLE_JIT or numba.config.BOUNDSCHECK:
        return compiled

    entry: Any

    def first(*arguments: Any) -> Any:
        nonlocal entry
        answer = compiled(*arguments)
        entry = cast(Any, compiled).dispatcher().compile(tuple(map(numba.typeof, arguments)))
        return answer

    entry = first
    return cast(_F, lambda *arguments: entry(*arguments))


def _offer(name: Callable[..., Any], function: Callable[..., Any], **options: bool) -> None:
    """Let kernels call `name`. It is compiled for types, where `njit` would for each constant."""

    @once
    def callee() -> Any:
        only_kernels = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        return numba.njit(error_model="numpy", **only_kernels, **options)(function)

    def typer_for(context: Any) -> Any:
        def typer(*given: Any, **named: Any) -> Any:
            plain = tuple(map(types.unliteral, (*given, *named.values())))
            return context.resolve_function_type(numba.typeof(callee()), plain, {})

        typer.pysig = inspect.signature(function)  # type: ignore[attr-defined]
        return typer

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_function(numba.typeof(callee()), signature)(builder, values)

    type_callable(name)(typer_for)
    lower_builtin(name, types.VarArg(types.Any))(lower)


def _callable(function: _F, nogil: bool = True, **options: bool) -> _F:
    """Return the compiled function, which outlives a cache that is damaged or cannot be written."""
    if numba.config.DISABLE_JIT:
        return function
    compile_ = numba.njit(nogil=nogil, error_model="numpy", no_cfunc_wrapper=True, **options)
    target: Any

    def first(*arguments: Any) -> Any:
        nonlocal target
        target = cache.enabled(compile_(function))
        return target(*arguments)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal target
        try:
            return target(*arguments)
        except _CACHE_FAULTS as fault:
            if not isinstance(fault, OSError):  # as after a power failure
                cache.discard(function)
        try:
            return target(*arguments)  # code that could not be saved is compiled all the same
        except _CACHE_FAULTS:
            target = compile_(function)
            return target(*arguments)

    target = first
    call.dispatcher = lambda: target  # type: ignore[attr-defined]
    _offer(call, function, **options)
    return cast(_F, call)


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, event: Any) -> None:
        compiling = event.data["dispatcher"]
        if "nogil" in compiling.targetoptions:
            for notify in list(before_compiling):
                notify(compiling.py_func.__name__)

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
