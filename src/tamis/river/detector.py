"""`tamis.Detector` under River's conventions."""

from collections.abc import Mapping, Sequence

from river import base

from tamis.miners.detect import model as detect
from tamis.river.estimators import Row, _to_learn


class Detector(base.AnomalyDetector):
    """Scores the rows of a stream inside a memory budget, with nothing to tune or scale.

    A row to score is the stream's next, and a fault is not learnt. The parameters are those of
    `tamis.Detector`, which `model` holds along with the alerts.

    >>> model = Detector(memory="16KiB")
    >>> for minute in range(500):
    ...     model.learn_one({"celsius": 20 + minute * 7 % 10 / 10})
    >>> model.score_one({"celsius": 20.4}) < 2 < 5 < model.score_one({"celsius": 35})
    True
    """

    def __init__(
        self,
        memory: int | str = "64KiB",
        *,
        sensitivity: float = 1e-5,
        settle: float | str | None = 1000,
        columns: Sequence[str] | None = None,
        roles: Mapping[str, str] | None = None,
    ) -> None:
        self.memory, self.sensitivity, self.settle = memory, sensitivity, settle
        self.columns, self.roles = columns, roles
        self.model: detect.Detector = detect.Detector(
            memory, sensitivity=sensitivity, settle=settle, columns=columns, roles=roles
        )

    def learn_one(self, x: Row) -> None:
        """Learn one row, unless it is part of a fault."""
        self.model.watch_one(_to_learn(self.model, x))

    def score_one(self, x: Row) -> float:
        """Return s, where about one normal row in 10 ** s is as unusual; 0 before any learning."""
        return self.model.score_one(x, next_in_stream=True)
