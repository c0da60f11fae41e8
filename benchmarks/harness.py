"""Timing contenders side by side, and printing what was measured as Markdown."""

import gc
import subprocess
import sys
import time
from itertools import chain


def race(contenders, repeats=5, clock=time.perf_counter):
    """Return each contender's best seconds. They take turns, after one run that is not counted."""
    best = dict.fromkeys(contenders, float("inf"))
    for repeat in range(repeats + 1):
        for name, contender in contenders.items():
            gc.collect()
            start = clock()
            contender()
            if repeat:
                best[name] = min(best[name], clock() - start)
    return best


def command(*arguments):
    """Return a contender that runs `tamis` as a process of its own."""
    return python("-m", "tamis", *arguments)


def python(*arguments):
    """Return a contender that runs Python as a process of its own."""
    line = [sys.executable, *map(str, arguments)]
    return lambda: subprocess.run(line, check=True, capture_output=True).stdout


def table(title, header, rows):
    """Print a titled table."""
    print(f"\n### {title}\n")
    for row in chain([header, ["---"] * len(header)], rows):
        cells = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row]
        print(f"| {' | '.join(cells)} |", flush=True)
