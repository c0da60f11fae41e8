"""Fuzz in this process, under a memory cap: `python -m tests.fuzz [TARGET ...] --cases N`.

A case may end in a TamisError. Any other error is printed, and so is the case that crashes or
hangs the process. A case follows from its target and number alone, so `--first` repeats it.
"""

import argparse
import faulthandler
import logging
import os
import resource
import signal
import sys
import traceback
import warnings
from importlib import import_module
from random import Random

# Set before the libraries load. Arrow's own allocator reserves gigabytes that it never uses.
os.environ |= {"ARROW_DEFAULT_MEMORY_POOL": "system"}
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")
os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}

ROOM = 1 << 30
CASE_SECONDS, COMPILE_SECONDS = 5, 300  # of CPU


def allow(seconds):
    signal.setitimer(signal.ITIMER_PROF, seconds)


def main():
    import psutil

    from tamis import TamisError, jit

    targets = {}
    for module in ("models", "jobs", "resuming", "queries", "reading", "wire"):
        targets |= import_module(f"tests.fuzz.{module}").TARGETS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=list(targets), help=", ".join(targets))
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--cases", type=int, default=1000, help="for each target")
    options = parser.parse_args()

    warnings.simplefilter("ignore")
    logging.disable()
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    jit.before_compiling.append(lambda _: allow(COMPILE_SECONDS))
    cap = psutil.Process().memory_info().vms + ROOM
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))

    faults = set()
    for name in options.targets:
        allow(COMPILE_SECONDS)
        case, refused = targets[name](), 0
        for number in range(options.first, options.first + options.cases):
            print(f"\r{name} {number}", end="", file=sys.stderr, flush=True)
            allow(CASE_SECONDS)
            try:
                case(Random(f"{name} {number}"))
            except TamisError:
                refused += 1
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                own = [frame for frame in frames if "tamis" in frame.filename][-2:] or frames[-1:]
                where = " > ".join(f"{f.filename.rpartition('tamis')[2]}:{f.lineno}" for f in own)
                if where not in faults:
                    print(f"FAULT {name} {number} {where}: {error!r:.200}", flush=True)
                faults.add(where)
        print(f"{name}: {refused} of {options.cases} refused", flush=True)
    allow(0)
    return bool(faults)


sys.exit(main())
