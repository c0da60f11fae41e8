"""Ballots, which record how a row was predicted, for rows that are held or wait for a label."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tamis.core.budget import require
from tamis.miners.classify.state import BALLOT, NO_CLASS, UNCAST, Records
from tamis.miners.features.columns import Extra

_LATE_FIELDS = ["idle", "rows", "guess", "last", "majority"]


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


def check_ballots(ballots: Records, classes: Any) -> None:
    """Refuse ballots that name unknown classes. `classes` is one count, or one for each."""
    codes = [ballots[name].T for name in ("guess", "last", "majority", "candidates")]
    require(
        all(((code >= NO_CLASS) & (code < classes)).all() for code in codes)
        and np.isfinite(ballots["votes"]).all(),
        "a waiting row names an unknown class",
    )
