"""The stages that choose rows and columns, and remember nothing."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from tamis.columns.tables import find_column
from tamis.core.needs import Needs
from tamis.pipeline.account import Account
from tamis.pipeline.stages.base import Stage, also_needing, spelt_as


class Select(Stage):
    """Keeps some columns.

    >>> Select(["b"]).apply(pa.record_batch({"a": [1], "b": [2]}), Account()).to_pydict()
    {'b': [2]}
    """

    def __init__(self, columns: Sequence[str]) -> None:
        self.reads = tuple(dict.fromkeys(columns))
        self._names = list(self.reads)

    def needs(self, after: Needs) -> Needs:
        self._names = spelt_as(list(self.reads), after)
        return replace(after, columns=self._names, others=False)

    def apply(self, batch: pa.RecordBatch, account: Account) -> pa.RecordBatch:
        return batch.select([find_column(batch.schema.names, name) for name in self._names])


class Filter(Stage):
    """Keeps the rows where an SQL condition is true.

    >>> Filter("a > 1").apply(pa.record_batch({"a": [1, 2, None]}), Account()).to_pydict()
    {'a': [2]}
    """

    def __init__(self, condition: str) -> None:
        from tamis.sql.expressions import Expression

        self._condition = Expression(condition)
        self.reads = self._condition.columns

    def needs(self, after: Needs) -> Needs:
        return also_needing(after, self.reads, self._condition.verbatim)

    def apply(self, batch: pa.RecordBatch, account: Account) -> pa.RecordBatch:
        kept = batch.filter(self._condition.holds(batch))
        account.filtered += batch.num_rows - kept.num_rows
        return kept
