"""Replaying a labelled stream as if each label came a fixed number of rows late."""

from typing import Any

from tamis.columns.encoding import Features
from tamis.jit import lean
from tamis.miners.classify.prequential import learn_rows, predict_rows
from tamis.miners.classify.scratch import Scratch
from tamis.miners.classify.state import NO_CLASS, Codes, Floats, Records


@lean
def alternate(
    arrays: tuple[Any, ...],
    scratch: Scratch,
    rows: Features,
    labels: Codes,
    ballots: Records,
    timing: tuple[int, int, int],
    unused: tuple[Codes, Floats],
) -> tuple[int, int, bool]:
    """For each label, predict the row `lag` further on, and then learn the label's own."""
    (lag, delay, idle), (guess, no_shares) = timing, unused
    for row in range(len(labels)):
        new, end = row + lag, row + 1
        predict_rows(arrays, scratch, rows[new : new + 1], idle, guess, no_shares, ballots[new:])
        idle += 1
        if labels[row] != NO_CLASS:
            idle = min(idle, delay)
            late = rows[row:end]
            if learn_rows(arrays, scratch, late, labels[row:], ballots[row:], guess, idle)[2]:
                return row + 1, idle, True
    return len(labels), idle, False
