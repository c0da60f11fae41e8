"""The classifier on a device."""

import numpy as np

from tamis.columns.encoding import Features
from tamis.core.buffer import Buffer
from tamis.jit import helper
from tamis.miners.classify.model import Classifier
from tamis.miners.classify.prequential import ASKING, GUESS, run_rows
from tamis.miners.classify.state import (
    FINAL,
    NO_CLASS,
    answer_of,
    label_of,
    no_ballots_of,
    shares_of,
    state_of,
)
from tamis.miners.features.device import Function, Given, Numbers, Out, Program


def program(miner: Classifier) -> Program:
    """Return its C functions."""
    miner._settled().fit_sizes()
    count = len(miner.classes)
    about = "Write the probability of each class for the stream's next row. Nothing changes."
    return Program(
        [
            Function(
                "predict",
                "Return the class of the stream's next row. Nothing changes.",
                predict,
                "int",
            ),
            Function("probabilities", about, probabilities, out=("probabilities", count)),
            Function(
                "learn",
                "Learn a row and its class.",
                learn,
                given=Given("int", "label", 0, count - 1),
            ),
        ],
        names={"class": miner.classes},
    )


@helper
def _run(buffer: Buffer, features: Features, label: int) -> float:
    labels, answers = label_of(buffer), answer_of(buffer)
    labels[0], delay = label, ASKING if label == NO_CLASS else 0
    run_rows(buffer, features, labels, answers[0, :0], no_ballots_of(buffer), answers, 0, delay)
    return float(answers[0, GUESS])


@helper
def predict(buffer: Buffer, features: Features, numbers: Numbers, out: Out) -> float:
    """Return the guess."""
    return _run(buffer, features, NO_CLASS)


@helper
def probabilities(buffer: Buffer, features: Features, numbers: Numbers, out: Out) -> float:
    """Write the probabilities."""
    _run(buffer, features, NO_CLASS)
    for label in range(state_of(buffer)["classes"]):
        out[label] = shares_of(buffer)[FINAL, label]
    return 0.0


@helper
def learn(buffer: Buffer, features: Features, numbers: Numbers, out: Out) -> float:
    """Learn the label that is given."""
    return _run(buffer, features, int(np.int64(numbers[0, 0])))
