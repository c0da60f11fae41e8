"""Timing contenders side by side, and printing what was measured as Markdown."""

import gc
import subprocess
import sys
import time
from itertools import chain

from benchmarks.page import with_table

page = None  # the path that `--write` gives


def race(contenders, repeats=5, clock=time.perf_counter):
    """Return each contender's best seconds. They take a first turn, and `repeats` more."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(repeats + 1):
        for name, contender in contenders.items():
            gc.collect()
            start = clock()
            contender()
            best[name] = min(best[name], clock() - start)
    return best


def command(*arguments):
    """Return a contender that runs `tamis` as a process of its own."""
    return python("-m", "tamis", *arguments)


def flags(options):
    """Return a command's words for the options of a job file."""
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def python(*arguments):
    """Return a contender that runs Python as a process of its own."""
    line = [sys.executable, *map(str, arguments)]
    return lambda: subprocess.run(line, check=True, capture_output=True).stdout


def aimed(text, met):
    """Return a cell, in bold if its aim is missed."""
    return text if met else f"**{text}**"


def ratio(value, aim=2):
    """Return a cell that says how many times as fast tamis is."""
    form = ",.0f" if value >= 20 else ".1f" if value >= 3 else ".2f" if value >= 0.1 else ".2g"
    return aimed(f"{value:{form}}×", value >= aim)


def _cell(value):
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def table(title, header, rows):
    """Print a titled table as its rows come, and then write it to the page."""
    print(f"\n### {title}\n")
    text = ""
    for row in chain([header, ["---"] * len(header)], rows):
        line = f"| {' | '.join(map(_cell, row))} |\n"
        print(line, end="", flush=True)
        text += line
    if page:
        page.write_text(with_table(page.read_text("utf-8"), title, text), "utf-8")
