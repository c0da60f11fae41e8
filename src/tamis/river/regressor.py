"""`tamis.Regressor` under River's conventions."""

from collections.abc import Mapping, Sequence
from typing import Any

from river import base

from tamis.miners.regress import model as regress
from tamis.river.estimators import Row, _to_learn


class Regressor(base.Regressor):
    """Predicts a number from a drifting stream inside a memory budget, with nothing to tune.

    With `in_order`, a row to predict is the stream's next, so the latest targets may count. Turn it
    off to score a holdout set. The other parameters are those of `tamis.Regressor`, which `model`
    holds.

    >>> model = Regressor(memory="16KiB")
    >>> for celsius in range(300):
    ...     model.learn_one({"celsius": celsius % 41}, celsius % 41 * 1.8 + 32)
    >>> round(model.predict_one({"celsius": 20}))
    68
    """

    def __init__(
        self,
        memory: int | str = "64KiB",
        *,
        in_order: bool = True,
        columns: Sequence[str] | None = None,
        roles: Mapping[str, str] | None = None,
    ) -> None:
        self.memory, self.in_order, self.columns, self.roles = memory, in_order, columns, roles
        self.model: regress.Regressor = regress.Regressor(memory, columns=columns, roles=roles)

    def learn_one(self, x: Row, y: Any) -> None:
        """Learn one row."""
        self.model.update_one(_to_learn(self.model, x), y)

    def predict_one(self, x: Row) -> float:
        """Return the prediction. Before any learning it is 0, as River's metrics need a number."""
        return self.model.predict_one(x, next_in_stream=self.in_order) or 0.0
