"""Where compiled code is kept, told to Numba through its setting for cache locators.

Numba's own locators miss an edit to a kernel that is called from another file, and pass over an
installation that cannot be written.
"""

import hashlib
import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

import numba

_IMPORT = re.compile(rb"^from (tamis[\w.]*) import ([\w, ]*)", re.MULTILINE)
_CONFIGURING = threading.Lock()


def enabled(dispatcher: Any) -> Any:
    """Give a new dispatcher the cache, and leave Numba's setting as it was for other code."""
    with _CONFIGURING:
        before = numba.config.CACHE_LOCATOR_CLASSES
        numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{Locator.__name__}"
        try:
            dispatcher.enable_caching()
        finally:
            numba.config.CACHE_LOCATOR_CLASSES = before
    return dispatcher


def discard(function: Callable[..., Any]) -> None:
    """Delete what is kept of a function."""
    shutil.rmtree(Locator(function).get_cache_path(), ignore_errors=True)


def folder() -> Path | None:
    """Return the folder under which compiled code is saved, if any can be written."""
    return next(filter(_can_write, _roots()), None)


class Locator:
    """A folder for each kernel, and in it one for the sources that it was compiled from."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._digest = _sources_digest(function.__module__)
        name = f"{function.__module__}.{function.__name__}"
        place = Path(name + ".checked" * bool(numba.config.BOUNDSCHECK), self._digest)
        # What `tamis warmup` left serves an installation that is read-only by now.
        root = next((r for r in _roots() if _can_write(r) or os.access(r / place, os.R_OK)), None)
        self._path = (root or _roots()[0]) / place

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> Self:
        return cls(function)

    def get_cache_path(self) -> str:
        return str(self._path)

    def ensure_cache_path(self) -> None:
        self._path.mkdir(parents=True, exist_ok=True)
        for outdated in set(self._path.parent.iterdir()) - {self._path}:
            shutil.rmtree(outdated, ignore_errors=True)

    def get_source_stamp(self) -> str:
        return self._digest

    def get_disambiguator(self) -> str:
        return "0"


@cache
def _roots() -> list[Path]:
    """Return the places for compiled code, the best first."""
    chosen = [Path(numba.config.CACHE_DIR).absolute() / "tamis"] if numba.config.CACHE_DIR else []
    installed = Path(__file__).parents[1] / "__pycache__" / "kernels"
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    return [*chosen, installed, *[home / "tamis"] * home.is_absolute()]


@cache
def _can_write(root: Path) -> bool:
    with suppress(OSError):
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
        return True
    return False


@cache
def _sources_digest(module: str) -> str:
    """Hash a module and all of tamis that it imports."""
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
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()[:16]
