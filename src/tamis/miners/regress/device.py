"""The regressor on a device."""

from tamis.columns.encoding import Features
from tamis.core.buffer import Buffer
from tamis.jit import helper
from tamis.miners.features.device import Function, Given, Numbers, Out, Program
from tamis.miners.regress.model import Regressor
from tamis.miners.regress.prequential import ANSWER_SIZE, LEARN, MEMO_SIZE, NEXT, run_rows
from tamis.miners.regress.targets import LARGEST_TARGET


def program(miner: Regressor) -> Program:
    """Return its C functions."""
    target = Given("float", "target", -LARGEST_TARGET, LARGEST_TARGET)
    return Program(
        [
            Function(
                "predict", "Predict the stream's next row. Nothing changes.", predict, "float"
            ),
            Function("learn", "Learn a row. A target that is NaN is refused.", learn, given=target),
        ],
        numbers=1 + ANSWER_SIZE + MEMO_SIZE + miner._settled().encoding.width,
    )


@helper
def predict(buffer: Buffer, features: Features, numbers: Numbers, out: Out) -> float:
    """Return the prediction."""
    run_rows(buffer, features, numbers[0], numbers[:, 1:], NEXT)
    return float(numbers[0, 1])


@helper
def learn(buffer: Buffer, features: Features, numbers: Numbers, out: Out) -> float:
    """Learn the target that is given."""
    run_rows(buffer, features, numbers[0], numbers[:, 1:], LEARN)
    return 0.0
