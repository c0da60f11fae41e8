"""Predicting during the first rows, while the columns have no roles yet.

A stand-in model takes its roles from the first row, then from the first 16, and learns each row
as it is held. Its predictions are the ones that count, so they do not depend on batching.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from tamis.columns.roles import Role
from tamis.core.errors import BudgetError, InputError
from tamis.miners.classify.state import BALLOT, NO_CLASS, UNCAST, Records
from tamis.miners.features.first_rows import FIRST_ROWS, Columns, Extra, HeldRow

if TYPE_CHECKING:
    from tamis.miners.classify.learner import Learner

_EVIDENCE = (1, 16, FIRST_ROWS + 1)
_LATE_FIELDS = ["idle", "rows", "guess", "last", "majority"]


class StandIn:
    """The model that answers for the held rows. It can be rebuilt from them at any time."""

    def __init__(self) -> None:
        self.model: Learner | None = None
        self.guesses: list[int] = []
        self.held_bytes = 0

    def rebuilds_by(self, rows: int) -> bool:
        """Tell whether catching up with this many rows takes all of them, not just the new."""
        return any(len(self.guesses) < evidence <= rows for evidence in _EVIDENCE)

    def catch_up(self, owner: Learner, columns: Columns, held: list[HeldRow]) -> None:
        """Learn the held rows that are new, taking new roles on the way."""
        for evidence in _EVIDENCE:
            if len(self.guesses) < evidence:
                self.learn(held[len(self.guesses) : evidence])
                if len(self.guesses) == evidence:
                    self._rebuild(owner, columns, held[:evidence])

    def learn(self, new: list[HeldRow]) -> None:
        """Predict and learn further rows."""
        if self.model is None:
            self.guesses += [NO_CLASS] * len(new)
        elif new:
            try:
                self.guesses += self.model.replay(new).tolist()
            except BudgetError:
                self.model = None
                self.learn(new)

    def _rebuild(self, owner: Learner, columns: Columns, held: list[HeldRow]) -> None:
        seen = {at for cells, _ in held for at, cell in enumerate(cells) if cell is not None}
        unseen = {name: Role.IGNORE for at, name in enumerate(columns.names) if at not in seen}
        columns = msgspec.structs.replace(columns, roles=columns.roles | unseen)
        # So few rows may show no feature, or make an id look like a costly category.
        with suppress(InputError, BudgetError):
            self.model = owner.settled_on(columns, held, scored_by=self.model)


def to_extra(label: Any, ballot: Any, learnt: int) -> Extra:
    """Return what is held beside a row's cells: its label, and how it was predicted if late."""
    if UNCAST < ballot["rows"] < learnt:
        return [label, *ballot[_LATE_FIELDS].tolist()]
    return [label, int(ballot["idle"])] if ballot["idle"] else label


def from_extras(extras: Sequence[Any]) -> tuple[list[Any], Records]:
    """Undo `to_extra`."""
    ballots = blank_ballots(len(extras))
    if list not in map(type, extras):
        return list(extras), ballots
    for row, extra in enumerate(extras):
        if isinstance(extra, list):
            for name, value in zip(_LATE_FIELDS, extra[1:], strict=False):
                ballots[row][name] = value
    return [extra[0] if isinstance(extra, list) else extra for extra in extras], ballots


_BLANK = np.zeros(1, BALLOT)
_BLANK["rows"] = UNCAST
_BLANK[["guess", "unanimous", "last", "majority", "candidates"]] = NO_CLASS


def blank_ballots(count: int) -> Records:
    """Return ballots for rows that are yet to be predicted."""
    return np.frombuffer(bytearray(_BLANK.tobytes() * count), BALLOT)
