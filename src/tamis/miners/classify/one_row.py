"""One row at a time, with so few arguments that the call costs little. Devices use it too."""

from tamis.columns.encoding import Features
from tamis.core.buffer import Buffer
from tamis.jit import brief
from tamis.miners.classify.prequential import ASKING, GUESS, run_rows
from tamis.miners.classify.state import NO_CLASS, answer_of, label_of, no_ballots_of


@brief
def run_one(buffer: Buffer, row: Features, label: int, idle: int) -> int:
    """Return a row's guess, and learn its label. With `NO_CLASS`, nothing changes."""
    labels, answers = label_of(buffer), answer_of(buffer)
    labels[0], delay = label, ASKING if label == NO_CLASS else 0
    run_rows(buffer, row, labels, answers[0, :0], no_ballots_of(buffer), answers, idle, delay)
    return int(answers[0, GUESS])
