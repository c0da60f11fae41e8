"""Libraries that only some jobs need."""

from importlib import import_module
from typing import Any

from tamis.errors import InputError


def need(module: str, extra: str) -> Any:
    """Import a module, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"this job needs {module}: pip install 'tamis[{extra}]'") from error
