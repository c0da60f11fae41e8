"""Answering rows before they are learnt, for a miner that does not do so by itself."""

from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa

from tamis.core.errors import InputError
from tamis.core.task import Mined, Predictor, Task

_ROWS_APART = (256, 4096)  # at most: for a model of 64 KiB or less, and for one of 1 MiB or more


class Answers:
    """Answers from a reading of the model, which costs far more than a row and so is kept.

    It is renewed at fixed counts of rows, at least four times as the count doubles. So the
    answers are the same however the rows are batched, and no row has shaped its own.
    """

    def __init__(self) -> None:
        self._readings = WeakKeyDictionary[Any, tuple[int, Predictor | None]]()
        self._schema = pa.schema([])

    @classmethod
    def for_task(cls, task: Task) -> "Answers | None":
        """Return one if the task needs it."""
        return cls() if task.predicts and not task.answers_as_it_learns else None

    def mine(self, task: Task, miner: Any, batch: pa.RecordBatch) -> Mined:
        """Mine a batch. The answers of rows that come before a model can give one are null."""
        parts = []
        while len(batch):
            until, answer = self._reading(task, miner)
            rows, batch = batch[: until - miner.rows], batch[until - miner.rows :]
            answers = self._answers(answer, rows)
            mined = task.mine(miner, rows)
            if answers is None:
                if not self._schema:  # only an answer shows which columns there are
                    self._answers(self._reading(task, miner)[1], rows)
                nulls = [pa.nulls(len(rows), kind) for kind in self._schema.types]
                blank = pa.RecordBatch.from_arrays(nulls, schema=self._schema)
                answers = blank if nulls else rows.select([])
            parts.append(mined._replace(predictions=answers))
        return Mined.joined(parts)

    def _reading(self, task: Task, miner: Any) -> tuple[int, Predictor | None]:
        """Return the count of rows at which a reading ends, and the reading."""
        rows, reading = miner.rows, self._readings.get(miner)
        if reading is None or rows >= reading[0]:
            most = min(max(1 << (miner.nbytes >> 9).bit_length(), _ROWS_APART[0]), _ROWS_APART[1])
            step, answer = min(1 << max(rows.bit_length() - 3, 0), most), None
            with suppress(InputError):
                answer = task.predictor(miner)[1] if rows else None
            reading = self._readings[miner] = rows - rows % step + step, answer
        return reading

    def _answers(self, answer: Predictor | None, rows: pa.RecordBatch) -> pa.RecordBatch | None:
        with suppress(InputError):  # no cell so far was of use
            if answer is not None:
                self._schema = (answers := answer(rows)).schema
                return answers
        return None
