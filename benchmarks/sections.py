"""Running the parts of a section, which is a module whose `PARTS` take the data folder."""

import sys
import time
import traceback
from importlib import import_module

from benchmarks import harness


def run(wanted, data, page):
    """Run `SECTION` or `SECTION.PART`, and exit with the number of parts that failed."""
    section, _, only = wanted.partition(".")
    module, failures = import_module(f"benchmarks.{section}"), 0
    harness.page = page
    for part in [getattr(module, only)] if only else module.PARTS:
        start, outcome = time.monotonic(), "took"
        try:
            part(data)
        except Exception:
            traceback.print_exc()
            failures, outcome = failures + 1, "FAILED after"
        seconds = time.monotonic() - start
        print(f"\n{section}.{part.__name__} {outcome} {seconds:.0f} s", file=sys.stderr)
    sys.exit(failures)
