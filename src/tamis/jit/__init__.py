"""The one place where functions are compiled and cached.

Kernels import what they call as `from tamis.… import …`, which is how the cache follows edits.
"""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching
from numba.core.runtime import rtsys

from tamis._compiler import Compiler, Dispatcher, RolledCompiler

_F = TypeVar("_F", bound=Callable[..., Any])
_IMPORT = re.compile(rb"^from (tamis[\w.]*) import ([\w, ]*)", re.MULTILINE)

before_compiling: list[Callable[[], None]] = []
"""Called whenever a kernel is not in the cache, so that a command can explain the wait."""


def kernel(function: _F) -> _F:
    """Compile a function that may allocate arrays. It runs without the GIL."""
    return _cached(_compile(function, _nrt=True))


def lean(function: _F) -> _F:
    """Like `kernel`, without reference counting: it must not allocate or return an array."""
    return _cached(_compile(function, _nrt=False))


def rolled(function: _F) -> _F:
    """Like `lean`, for a kernel whose loops, and its helpers', are too short to unroll."""
    return _cached(_compile(function, RolledCompiler, _nrt=False))


def helper(function: _F) -> _F:
    """Like `inline`, for a helper so long that a kernel should hold it only once."""
    return _compile(function, _nrt=False, no_cpython_wrapper=True)


def inline(function: _F) -> _F:
    """Compile a `lean` helper into each kernel that calls it. Python cannot call it."""
    return _compile(function, _nrt=False, forceinline=True, no_cpython_wrapper=True)


def pinned(compiled: _F) -> _F:
    """Return a kernel that takes its arguments' types on trust after the first call.

    Looking at them takes 50 ns an array. Use it only where each argument has one possible form.
    """
    if numba.config.DISABLE_JIT or numba.config.BOUNDSCHECK:
        return compiled

    def first(*arguments: Any) -> Any:
        entry[0] = cast(Any, compiled).compile(tuple(map(numba.typeof, arguments)))
        return entry[0](*arguments)

    entry = [first]
    return cast(_F, lambda *arguments: entry[0](*arguments))


def _compile(function: _F, compiler: type = Compiler, **options: bool) -> _F:
    if numba.config.DISABLE_JIT:
        return function
    options |= {"nopython": True, "nogil": True, "no_cfunc_wrapper": True}
    settings = {"error_model": "numpy", "boundscheck": None, **options}
    return cast(_F, Dispatcher(function, targetoptions=settings, pipeline_class=compiler))


def _cached(compiled: _F) -> _F:
    if not numba.config.DISABLE_JIT:
        dispatcher: Any = compiled
        dispatcher._cache = _Cache(dispatcher.py_func)
    return compiled


def cache_folder() -> Path | None:
    """Return the folder under which compiled code is saved, if any can be written."""
    place = _Places(cache_folder).locator
    return None if isinstance(place, _Installed) else Path(place.get_cache_path()).parent


class _Home(caching.UserWideCacheLocator):  # type: ignore[misc]
    def ensure_cache_path(self) -> None:
        # With no home, Numba would make a folder named "~" wherever the command is run.
        if not Path(self.get_cache_path()).is_absolute():
            raise FileNotFoundError("there is no home folder")
        super().ensure_cache_path()


class _Installed(caching.InTreeCacheLocator):  # type: ignore[misc]
    """Where `tamis warmup` saved code. Numba passes over a folder that it cannot write."""

    @classmethod
    def from_function(cls, py_func: Any, py_file: str) -> Any:
        locator = cls(py_func, py_file)
        if numba.config.CACHE_DIR:
            locator._cache_path = caching.UserProvidedCacheLocator(
                py_func, py_file
            ).get_cache_path()
        return locator


class _Places(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes: tuple[type, ...] = (
        caching.UserProvidedCacheLocator, caching.InTreeCacheLocator, _Home, _Installed,
    )  # fmt: skip

    def rebuild(self, target_context: Any, payload: Any) -> Any:
        _, _, (machine_code, _) = payload[0]
        if b"NRT_" in machine_code:  # Numba's runtime takes 20 ms to start, and few kernels call it
            rtsys.initialize(target_context)
        return super().rebuild(target_context, payload)


class _InstalledOnly(_Places):
    _locator_classes = (_Installed,)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class: Any = _Places

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import its whole compiler, and SciPy: 0.2 s that a hit never needs.
        for place in (self, _InstalledCache(self._py_func)):
            with suppress(OSError):
                if (compiled := place._load_overload(sig, target_context)) is not None:
                    return compiled
        for notify in before_compiling:
            notify()
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk costs the next start its speed, nothing more
            super().save_overload(sig, data)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        sources = _sources_digest(self._py_func.__module__)
        return super()._index_key(sig, codegen), sources, bool(numba.config.BOUNDSCHECK)


class _InstalledCache(_Cache):
    _impl_class = _InstalledOnly


@cache
def _sources_digest(module: str) -> str:
    """Hash a module and all of tamis that it imports; Numba watches only the kernel's own file."""
    sources: dict[str, bytes] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name in sources or not (file := getattr(sys.modules.get(name), "__file__", None)):
            continue
        sources[name] = Path(file).read_bytes()
        for parent, children in _IMPORT.findall(sources[name]):
            for child in children.decode().split(", "):
                submodule = f"{parent.decode()}.{child}"
                waiting.append(submodule if submodule in sys.modules else parent.decode())
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()
