"""What commands, agents, servers and workers ask of a miner, whatever its kind."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.core.view import Result

if TYPE_CHECKING:
    import pyarrow as pa
    import typing_extensions

    from tamis.core.dealt import Dealt
    from tamis.core.miner import Miner

    M = typing_extensions.TypeVar("M", bound=Miner, default=Any)
else:
    M = TypeVar("M")  # Python 3.11 has no default

DEFAULT_MEMORY = "64KiB"
_NAME = re.compile(r"""\s*"((?:[^"]|"")+)"\s*(?=,|$)|([^,]+)""")
Predictor = Callable[["pa.RecordBatch"], "pa.RecordBatch"]
Event = dict[str, Any]
"""A step in an alert's life, in plain JSON values.

`event` is "open", "close" or a word for something else, `alert` is the alert's number in its
miner, and `message` is a sentence. By key, `key` is added. The rest is the miner's own.
"""


def split_names(names: str | None) -> list[str]:
    """Return the names that an option lists. One with a comma of its own stands in quotes.

    >>> split_names('a, "b, c",d')
    ['a', 'b, c', 'd']
    """
    found = _NAME.findall(names or "")
    return [name for quoted, bare in found if (name := quoted.replace('""', '"') or bare.strip())]


def join_names(names: Iterable[str]) -> str:
    """List names as `split_names` reads them."""
    return ",".join('"' + name.replace('"', '""') + '"' if "," in name else name for name in names)


def _whole_names(names: str, columns: Iterable[str]) -> str:
    """Quote each run of listed names that together are the name of one column."""

    def fold_name(name: str) -> str:
        return re.sub(r"[\s_]", "", name.casefold())

    known = {fold_name(column): column for column in columns if "," in column}
    pieces, whole = split_names(names), []
    while pieces:
        runs = (
            size
            for size in range(len(pieces), 1, -1)
            if fold_name(",".join(pieces[:size])) in known
        )
        size = next(runs, 1)
        whole.append(known.get(fold_name(",".join(pieces[:size])), pieces[0]))
        pieces = pieces[size:]
    return names if whole == split_names(names) else join_names(whole)


class Mined(NamedTuple):
    """What became of a batch: the rows that were not learnt, and any answers for its rows."""

    late: int = 0
    rejected: int = 0
    filtered: int = 0
    predictions: pa.RecordBatch | None = None
    rows: pa.RecordBatch | None = None
    """The rows that reached the miner, which the pipeline fills in."""
    events: Sequence[Event] = ()
    """All that these rows did to alerts, in order."""
    records: Sequence[pa.RecordBatch] = ()
    """Rows to keep in files. A batch's metadata has a `part`, and one part has one schema."""

    @classmethod
    def joined(cls, parts: list[Mined]) -> Mined:
        """Return what became of batches that followed each other."""
        return cls(
            sum(part.late for part in parts),
            sum(part.rejected for part in parts),
            sum(part.filtered for part in parts),
            _stacked([part.predictions for part in parts]),
            _stacked([part.rows for part in parts]),
            [event for part in parts for event in part.events],
            [batch for part in parts for batch in part.records],
        )


def _stacked(batches: list[pa.RecordBatch | None]) -> pa.RecordBatch | None:
    """Join batches. Where one lacks a column, its cells are missing."""
    import pyarrow as pa

    if len(given := [batch for batch in batches if batch is not None]) < 2:
        return given[0] if given else None
    tables = [pa.Table.from_batches([batch]) for batch in given]
    whole = pa.concat_tables(tables, promote_options="permissive").combine_chunks()
    return next(iter(whole.to_batches()), given[0])


class Measure(NamedTuple):
    """A figure of a result that is worth watching over time."""

    name: str
    value: float
    of: str = ""
    """The part that it belongs to, such as a cluster's id. Users' text never stands here."""


class Comparison(NamedTuple, Generic[M]):
    """Two miners that began alike and then learnt the same rows, the server's in a large budget."""

    device: M
    server: M
    start: Result
    """Their result when they were alike."""
    sample: Sequence[pa.RecordBatch]
    """An even sample of the rows since."""


class Distance(NamedTuple):
    """A measure of each miner of a `Comparison`, and how far the device's falls short."""

    measure: str
    device: float
    server: float
    distance: float


@dataclass(frozen=True, kw_only=True)
class Task(ABC, Generic[M]):
    """A miner's options, and all that callers do with it. Only the abstract methods are needed.

    The fields are a command's flags and a job file's keys, and each has a default. A task's module
    imports its miner inside methods, so that `--help` does not load Numba.
    """

    kind: ClassVar[str]
    answers_as_it_learns: ClassVar[bool] = False
    """Whether `mine` returns predictions. Its command then takes `--out`."""
    name_lists: ClassVar[tuple[str, ...]] = ("by", "columns", "ignore", "categories", "item")
    """The options that list columns, with commas between them."""
    result_options: ClassVar[tuple[str, ...]] = ()
    """The options that shape only the result, and so may change while a model goes on."""

    memory: str | None = None
    """The model's budget, such as 16KiB or 1MB. A new model gets 64KiB, or 16MiB with --by."""
    by: str | None = None
    """Keep a model for each key in this column, or in several as A,B, all inside the budget."""
    max_keys: int | None = None
    """Give this many keys a model, and equal shares from the start. Further keys share one."""

    @abstractmethod
    def start(self) -> M:
        """Return a new miner."""

    @abstractmethod
    def needs(self, miner: M) -> Needs:
        """Return what to ask of the reader for this miner."""

    @abstractmethod
    def mine(self, miner: M, batch: pa.RecordBatch) -> Mined:
        """Give a batch to the miner."""

    def finish(self, miner: M) -> None:
        """Mine what the miner has held back, now that the input has ended."""

    def deal(
        self, miner: M, batch: pa.RecordBatch, mine: Callable[[Task, Any, pa.RecordBatch], Mined]
    ) -> Mined:
        """Call `mine` with a task, its miner and its rows: once, or by key once for each."""
        return mine(self, miner, batch)

    # Labels

    @property
    def label_column(self) -> str | None:
        """The column that it learns to predict from the others, and whose cell may come late.

        `mine` then answers a row that has no such cell, and counts it as filtered.
        """
        return None

    def learn_late(self, miner: M, batch: pa.RecordBatch, predicted: pa.Array) -> Mined:
        """Learn earlier rows whose labels have now come. `predicted` was their answer then."""
        return self.mine(miner, batch)

    # Alerts

    @property
    def raises_alerts(self) -> bool:
        """Whether `mine` returns events."""
        return False

    def open_alerts(self, miner: M) -> list[Event]:
        """Return the alerts that are open, each as its "open" event."""
        return []

    def accept(self, miner: M, alert: Event) -> list[Event]:
        """Take what an open alert saw as normal. Return the events of that, its close too."""
        return []

    # Records

    @property
    def writes_records(self) -> bool:
        """Whether `mine` returns records. An agent then leaves none of its rows to a server."""
        return False

    def last_records(self, miner: M) -> Sequence[pa.RecordBatch]:
        """Return the records that only the end of the input completes."""
        return ()

    def fitted(self, columns: Callable[[], Iterable[str]], timezone: str | None) -> Self:
        """Return this task for a source, whose `columns` may have commas in their names.

        The source's `timezone` is the task's too, if it has that option and was given none.
        """
        lists = {name: getattr(self, name, None) for name in self.name_lists}
        lists = {
            name: names for name, names in lists.items() if type(names) is str and "," in names
        }
        known = list(columns()) if lists else []
        changes: dict[str, Any] = {
            name: _whole_names(str(names), known) for name, names in lists.items()
        }
        if timezone and getattr(self, "timezone", "") is None:
            changes["timezone"] = timezone
        return replace(self, **changes) if changes else self

    # Answers

    def result(self, miner: M) -> dict[str, Any]:
        """Return what the miner has found."""
        return miner.result()

    def showing(self, **options: Any) -> Self:
        """Return this task with those of `options` that are among its `result_options`."""
        return replace(self, **{o: options[o] for o in self.result_options if o in options})

    def measures(self, result: Result) -> list[Measure]:
        """Return the few figures of a result that go to metrics and to the server's history."""
        return []

    @property
    def predicts(self) -> bool:
        """Whether it has a `predictor`."""
        return type(self).predictor is not Task.predictor

    def predictor(self, miner: M) -> tuple[Needs, Predictor]:
        """Return what to read, and a function that answers each row of a batch."""
        raise InputError(f"a model made by 'tamis {self.kind}' makes no predictions")

    # Saved models

    def conflicts(self, miner: M) -> list[str]:
        """Return the options given here that a saved miner was not made with."""
        return []

    def resume(self, miner: M) -> None:
        """Make a saved miner ready to go on under this task."""
        if miner.kind != self.kind:
            raise InputError(f"the saved model is from 'tamis {miner.kind}', not '{self.kind}'")
        if conflicts := self.conflicts(miner):
            raise InputError(f"the saved model was made with another {' and '.join(conflicts)}")
        if self.memory is not None:
            miner.resize(self.memory)

    def adapt(self, miner: M, option: str) -> M:
        """Return a saved miner as it goes on now that an option has this task's value.

        A job whose miner cannot do so starts it afresh, and gives this error as the reason.
        """
        raise InputError(f"its option {option} has changed")

    # Sieves and clocks

    @property
    def sieving(self) -> Literal["never", "parsed", "unparsed"]:
        """Whether a sieve may drop its rows, and if so whether `skip` must see their cells."""
        return "unparsed"

    def skip(self, miner: M, rows: pa.RecordBatch | int) -> None:
        """Tell the miner of rows that a sieve dropped, or only how many they were."""

    def idle(self, miner: M, seconds: float) -> None:
        """Tell the miner that so much more time has passed without a row."""

    @property
    def changes_while_idle(self) -> bool:
        """Whether its result can change with time alone."""
        return False

    # A model for each key

    def named_columns(self) -> dict[str, str | None]:
        """Return the options that name columns, with their values. None may name a key."""
        return {}

    def mine_keys(self, dealt: Dealt[M]) -> Mined | None:
        """Like `mine`, for the miners of many keys at once; or None, to have each served alone.

        Predictions are in the order of the rows, and each event has its `key`.
        """
        return None

    def check_by_key(self) -> None:
        """Refuse any option that cannot go with `by`."""

    # Workers and fleets

    def option_needing_order(self, miner: M) -> str | None:
        """Name an option under which a model merged from parts would not mean what it says."""
        return None

    def merged_memory(self, first: M, second: M) -> int:
        """Return the budget in which a fleet merges two miners."""
        return max(first.memory, second.memory)

    def distance(self, comparison: Comparison[M]) -> Distance:
        """Measure a device's miner against the server's."""
        raise InputError(f"models made by 'tamis {self.kind}' are not compared")

    # The command

    @classmethod
    def for_command(cls) -> type[Task[M]]:
        """Return the class of the command's flags, which may be more than a job file's keys."""
        return cls

    def regrouped(self, batches: Iterable[pa.RecordBatch]) -> Iterable[pa.RecordBatch]:
        """Return the batches that the command mines, from those that it reads."""
        return batches

    def advice(self, miner: M) -> str | None:
        """Say if an option that was given has no effect."""
        return None

    # Compiling ahead

    @classmethod
    def examples(cls) -> Sequence[Task[M]]:
        """Return tasks that between them use every kernel. `warmup` makes up their columns."""
        return [cls()]

    def exercise(self, miner: M, batch: pa.RecordBatch) -> None:
        """Make the calls that only the library offers, so that `warmup` compiles those too."""
