"""The stages that choose rows, and choose and compute columns, and remember nothing."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from tamis.columns.tables import SPARSE, find_column, fold_name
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


class Compute(Stage):
    """Adds a column that an SQL expression gives, in place of any with that name.

    >>> stage = Compute("fahrenheit", "celsius * 1.8 + 32")
    >>> stage.apply(pa.record_batch({"celsius": [20, None]}), Account()).to_pydict()
    {'celsius': [20, None], 'fahrenheit': [68.0, None]}
    """

    def __init__(self, name: str, expression: str) -> None:
        from tamis.sql.expressions import Expression

        self._name, self._expression = name, Expression(expression)
        self.reads = self._expression.columns

    def needs(self, after: Needs) -> Needs:
        own = fold_name(self._name)
        self._name = next((name for name in after.named if fold_name(name) == own), self._name)

        def others(names: Sequence[str]) -> list[str]:
            return [name for name in names if fold_name(name) != own]

        is_number, verbatim = self._name in after.numbers, self._expression.verbatim
        inputs = [
            name for name in self.reads if is_number and name not in (*verbatim, *after.texts)
        ]
        after = replace(
            after,
            columns=None if after.columns is None else others(after.columns),
            verbatim=[name for name in others(after.verbatim) if name not in inputs],
            times=others(after.times),
            numbers=list(dict.fromkeys([*others(after.numbers), *inputs])),
            texts=others(after.texts),
            optional=others(after.optional),
        )
        return also_needing(after, self.reads, self._expression.verbatim)

    def apply(self, batch: pa.RecordBatch, account: Account) -> pa.RecordBatch:
        names, inputs = {fold_name(name): name for name in batch.schema.names}, batch
        for name in self.reads if batch.schema.metadata == SPARSE else ():
            if fold_name(name) not in names:  # no row so far has had this key
                inputs = inputs.append_column(name, pa.nulls(len(batch), pa.float64()))
        cells = self._expression.cells(inputs)
        if (old := names.get(fold_name(self._name))) is not None:
            return batch.set_column(batch.schema.names.index(old), self._name, cells)
        return batch.append_column(self._name, cells)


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
