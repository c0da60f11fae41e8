"""River's rows: dicts whose keys are of any type, in any order, and come and go."""

import warnings
from typing import Any

from tamis.core.errors import TamisError
from tamis.miners.features.first_rows import FIRST_ROWS
from tamis.miners.features.miner import FeatureMiner

Row = dict[Any, Any]
_EXAMPLES = 32


class Keys:
    """Hands rows to a miner with text for keys, and has it add the keys that come late.

    A late key's role is judged from its first 32 rows, or those in the next 256.
    """

    def __init__(self, miner: FeatureMiner[Any], fixed: bool) -> None:
        self._miner, self._fixed = miner, fixed
        self._known: frozenset[str] = frozenset()
        self._examples: list[Row] = []
        self._due = FIRST_ROWS

    def to_read(self, x: Row) -> Row:
        """Return the row to predict."""
        return x if x.keys() <= self._known else _named(x)

    def to_learn(self, x: Row) -> Row:
        """Return the row to learn."""
        if x.keys() <= self._known and not self._examples:
            return x
        row, learnt = _named(x), self._miner.rows
        if learnt < FIRST_ROWS:
            return dict(sorted(row.items()))
        self._known = self._known or frozenset(self._miner.roles)
        if not self._fixed and not row.keys() <= self._known:
            self._due = self._due if self._examples else learnt + FIRST_ROWS
            self._examples.append(dict(sorted(row.items())))
        if len(self._examples) == _EXAMPLES or (self._examples and learnt >= self._due):
            self._add_columns()
        return row

    def _add_columns(self) -> None:
        examples, self._examples = self._examples, []
        try:
            self._miner.add_columns(examples)
        except TamisError as error:
            self._fixed = True
            warnings.warn(f"new keys are ignored from now on: {error}", stacklevel=4)
        self._known = frozenset(self._miner.roles)


def _named(x: Row) -> Row:
    return {str(key): value for key, value in x.items()}
