"""The `tamis` command."""

import atexit
import gc

from tamis.cli.app import main

__all__ = ["main"]

# The last garbage collection would spend a tenth of a second on the objects of Numba and Arrow.
atexit.register(gc.freeze)


def _settle(*_: object) -> None:
    """Spare what has been imported from the first collection, and from all later ones."""
    gc.callbacks.remove(_settle)
    gc.freeze()
    gc.set_threshold(5000)


# Importing them would set off hundreds of collections, a few of them full ones.
gc.set_threshold(250_000)
gc.callbacks.append(_settle)
