"""One batch's labels in the codes of each key, whose classes each came in an order of their own."""

from typing import Any

import numpy as np

from tamis.miners.classify.labels import Label, Labels
from tamis.miners.classify.state import NO_CLASS, Codes

_UNKNOWN = NO_CLASS - 1


class SharedLabels:
    """Codes a batch's labels once, and translates them for each order of classes that keys have."""

    def __init__(self, labels: Any, rows: int) -> None:
        self.codes, self._given = Labels().code_column(labels, rows)
        self.values = list(self._given)
        """The batch's labels, and then those that only some key's model has."""
        self._places = {str(label): place for place, label in enumerate(self._given)}
        self._inward: dict[str, Codes] = {}
        self._outward: dict[str, Codes] = {}

    def own(self, labels: Labels, codes: Codes) -> tuple[Codes, list[Label]]:
        """Like `labels.code`, for some of the batch's codes."""
        if (table := self._inward.get(order := repr(labels.values))) is None:
            known = {str(label): code for code, label in enumerate(labels.values)}
            places = [known.get(str(label), _UNKNOWN) for label in self._given]
            table = self._inward[order] = np.array([*places, NO_CLASS], np.int16)
        own = table.take(codes)
        if _UNKNOWN not in own.tolist():
            return own, []
        values = [*self._given, None]
        return labels.code([values[code] for code in codes.tolist()])

    def shared(self, labels: Labels, codes: Codes) -> Codes:
        """Return a key's codes as places among `values`."""
        if (table := self._outward.get(order := repr(labels.values))) is None:
            for label in labels.values:
                if self._places.setdefault(str(label), len(self.values)) == len(self.values):
                    self.values.append(label)
            places = [self._places[str(label)] for label in labels.values]
            table = self._outward[order] = np.array([*places, NO_CLASS], np.int16)
        return table.take(codes)
