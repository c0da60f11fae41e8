"""The `tamis` command."""

import atexit
import gc

from tamis.cli.app import main

__all__ = ["main"]

# The last garbage collection would spend a tenth of a second on the objects of Numba and Arrow.
atexit.register(gc.freeze)
# Importing them would set off hundreds of collections, a few of them full ones.
gc.set_threshold(5000)
