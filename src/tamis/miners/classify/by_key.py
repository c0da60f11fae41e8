"""Serving many keys at once, whose classes each came in an order of their own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.columns.encoding import Features
from tamis.core.dealt import Places
from tamis.jit import lean
from tamis.jit.pointers import array_at
from tamis.miners.classify.labels import Label, Labels
from tamis.miners.classify.prequential import run_rows
from tamis.miners.classify.state import NO_CLASS, Codes, Floats, Records, no_ballots_of

_UNKNOWN = NO_CLASS - 1


class SharedLabels:
    """A batch's labels, coded once, and in the codes of each row's key.

    `seats` has each row's place among the `keys`.
    """

    def __init__(self, labels: Any, keys: Sequence[Labels], seats: Places) -> None:
        self.codes, self._given = Labels().code_column(labels, len(seats))
        self.values = list(self._given)
        """The batch's labels, and then those that only some key's model has."""
        self._places = {str(label): place for place, label in enumerate(self._given)}
        self._seats = seats
        orders, each = _orders(keys)
        inward = np.full((len(orders), len(self._given) + 1), _UNKNOWN, np.int16)
        inward[:, NO_CLASS] = NO_CLASS
        for table, order in zip(inward, orders, strict=True):
            for code, label in enumerate(order.values):
                if (place := self._places.get(str(label))) is not None:
                    table[place] = code
        self.own: Codes = inward[each.take(seats), self.codes]
        self.brings_class = np.zeros(len(keys), np.bool_)
        """Which keys get a label that they do not know, and so have no `own` code for."""
        self.brings_class[seats[self.own == _UNKNOWN]] = True

    def with_new(self, labels: Labels, rows: Places) -> tuple[Codes, list[Label]]:
        """Like `labels.code`, for some of the batch's rows."""
        if _UNKNOWN not in (own := self.own.take(rows)).tolist():
            return own, []
        values = [*self._given, None]
        return labels.code([values[code] for code in self.codes.take(rows).tolist()])

    def shared(self, keys: Sequence[Labels], codes: Codes) -> Codes:
        """Return a code of each row's key as its place among `values`."""
        orders, each = _orders(keys)
        outward = np.full((len(orders), max(map(len, orders)) + 1), NO_CLASS, np.int16)
        for table, order in zip(outward, orders, strict=True):
            for code, label in enumerate(order.values):
                table[code] = self._places.setdefault(str(label), len(self.values))
                if table[code] == len(self.values):
                    self.values.append(label)
        places: Codes = outward[each.take(self._seats), codes]
        return places


def _orders(keys: Sequence[Labels]) -> tuple[list[Labels], Places]:
    """Return the distinct orders of classes, and each key's place among them."""
    distinct = {labels.text: labels for labels in keys}
    places = {text: place for place, text in enumerate(distinct)}
    return list(distinct.values()), np.array([places[labels.text] for labels in keys])


@lean
def run_keys(
    turns: Records,
    rows: Features,
    labels: Codes,
    answers: Floats,
    idles: Places,
    served: NDArray[np.bool_],
) -> None:
    """Like `run_rows`, for the rows of many keys. Each key's `idle` is written back."""
    for key in range(len(turns)):
        turn, no_weights = turns[key], array_at(0, (0,), np.float32)
        buffer = array_at(turn["address"], (turn["size"],), np.uint8)
        own, ballots = slice(turn["start"], turn["stop"]), no_ballots_of(buffer)
        idles[key] = run_rows(
            buffer, rows[own], labels[own], no_weights, ballots, answers[own], idles[key], 0
        )
    served[0] = True
