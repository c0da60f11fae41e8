"""Libraries that only some users install."""

from importlib import import_module
from typing import Any

from tamis.core.errors import MissingExtraError


def need(module: str, extra: str) -> Any:
    """Import a module of an extra, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"this needs {module.partition('.')[0]}; "
            f'in your clone of tamis, run: pip install ".[{extra}]"'
        ) from error
