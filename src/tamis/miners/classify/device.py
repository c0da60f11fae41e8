"""The classifier on a device."""

import numpy as np

from tamis.columns.encoding import Features
from tamis.core.buffer import Buffer
from tamis.jit import helper
from tamis.miners.classify.model import Classifier
from tamis.miners.classify.one_row import run_one
from tamis.miners.classify.state import FINAL, NO_CLASS, shares_of, state_of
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
def predict(buffer: Buffer, features: Features, numbers: Numbers, out: Out) -> float:
    """Return the guess."""
    return float(run_one(buffer, features, NO_CLASS, 0))


@helper
def probabilities(buffer: Buffer, features: Features, numbers: Numbers, out: Out) -> float:
    """Write the probabilities."""
    run_one(buffer, features, NO_CLASS, 0)
    for label in range(state_of(buffer)["classes"]):
        out[label] = shares_of(buffer)[FINAL, label]
    return 0.0


@helper
def learn(buffer: Buffer, features: Features, numbers: Numbers, out: Out) -> float:
    """Learn the label that is given."""
    return float(run_one(buffer, features, int(np.int64(numbers[0, 0])), 0))
