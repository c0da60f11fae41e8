"""Ballots, which record how a row was predicted, for rows that are held or wait for a label."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tamis.core.budget import require, within
from tamis.miners.classify.mixing import LONG_DELAY
from tamis.miners.classify.settings import HEAVIEST, LIGHTEST
from tamis.miners.classify.state import BALLOT, CANDIDATES, NO_CLASS, UNCAST, Records
from tamis.miners.features.held import Extra

NO_BALLOTS = np.empty(0, BALLOT)
_FIELDS = ["idle", "rows", "guess", "last", "majority", "weight"]


def to_extra(label: Any, ballot: Any, learnt: int) -> Extra:
    """Return what is held beside a row's cells: its label, and what is unusual in its ballot."""
    if UNCAST < ballot["rows"] < learnt:
        known = ballot["candidates"] != NO_CLASS
        chances = [*ballot["candidates"][known].tolist(), *ballot["final"][known].tolist()]
        return [label, *ballot[_FIELDS].tolist(), *chances]
    if ballot["weight"] != 1:
        return [label, int(ballot["idle"]), UNCAST, *[NO_CLASS] * 3, float(ballot["weight"])]
    return [label, int(ballot["idle"])] if ballot["idle"] else label


def from_extras(extras: Sequence[Any]) -> tuple[list[Any], Records]:
    """Undo `to_extra`."""
    if list not in map(type, extras):
        return list(extras), NO_BALLOTS
    ballots = blank_ballots(len(extras))
    for ballot, extra in zip(ballots, extras, strict=True):
        if isinstance(extra, list):
            ballot["idle"] = min(extra[1], LONG_DELAY)
            for name, value in zip(_FIELDS[1:], extra[2:], strict=False):
                ballot[name] = value
            chances = extra[1 + len(_FIELDS) :]
            count = min(len(chances) // 2, CANDIDATES)
            ballot["candidates"][:count], ballot["final"][:count] = chances[:count], chances[count:]
    return [extra[0] if isinstance(extra, list) else extra for extra in extras], ballots


_BLANK = np.zeros(1, BALLOT)
_BLANK["rows"], _BLANK["weight"] = UNCAST, 1
_BLANK[["guess", "unanimous", "last", "majority", "candidates"]] = NO_CLASS


def blank_ballots(count: int) -> Records:
    """Return ballots for rows that are yet to be predicted."""
    return np.frombuffer(bytearray(_BLANK.tobytes() * count), BALLOT)


def check_ballots(ballots: Records, classes: Any) -> None:
    """Refuse ballots that name unknown classes. `classes` is one count, or one for each."""
    codes = [ballots[name].T for name in ("guess", "last", "majority", "candidates")]
    require(
        all(((code >= NO_CLASS) & (code < classes)).all() for code in codes),
        "a waiting row names an unknown class",
    )
    require(
        all(within(ballots[name], 0, 1.001) for name in ("final", "mixed"))
        and within(ballots["weight"], LIGHTEST / 2, 2 * HEAVIEST),
        "a waiting row is out of range",
    )
