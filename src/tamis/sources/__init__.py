"""The one reader: files and pipes in, typed batches out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tamis.core.needs import Needs
from tamis.sources.options import ReadOptions

if TYPE_CHECKING:
    from tamis.sources.reader import Reader, read

__all__ = ["Needs", "ReadOptions", "Reader", "read"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `tamis --help` does not wait for PyArrow.
    if name not in __all__:
        raise AttributeError(f"module 'tamis.sources' has no attribute {name!r}")
    return getattr(import_module("tamis.sources.reader"), name)
