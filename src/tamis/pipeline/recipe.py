"""What a job does to its rows. It is plain data, so it can be stored and sent."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

from tamis.columns.tables import fold_name, unique_name
from tamis.core.errors import InputError
from tamis.core.registry import KINDS, task_type
from tamis.core.task import Task
from tamis.core.units import parse_count, parse_duration
from tamis.miners.per_key.task import per_key
from tamis.pipeline.late_labels import Joining, LateLabels
from tamis.pipeline.settings import settings_of, within
from tamis.pipeline.stages.base import KEY, RECEIVED_AT, TOPIC, VALUE, Sieve, Stage
from tamis.pipeline.stages.random_sieve import RandomSieve
from tamis.pipeline.stages.stateless import Compute, Filter, Select
from tamis.pipeline.step import Pipeline

Table = dict[str, Any]
MOST_MINERS = 64
_HELPS = {
    "stale": ["pivot"], "value": ["pivot"], "every": ["aggregate"], "grace": ["aggregate"],
    "by": ["aggregate", "sequence"], "time": ["aggregate", "pivot"],
    "max_keys": ["aggregate", "pivot"], "name": ["pivot"], "timezone": ["aggregate"],
}  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Preprocess:
    """One `[[preprocess]]` table. Its stages run in the order of these fields."""

    sequence: str | None = None
    pivot: dict[str, str] | list[str] | None = None
    compute: dict[str, str] | None = None
    filter: str | None = None
    aggregate: dict[str, str] | list[str] | None = None
    select: list[str] | None = None

    stale: str | None = None
    name: str | None = None
    value: str | None = None
    every: str | int | float | None = None
    grace: str | int | None = None
    by: list[str] | None = None
    time: str | None = None
    timezone: str | None = None
    max_keys: int | None = None

    def stages(self) -> list[Stage]:
        """Build the stages."""
        for key, helped in _HELPS.items():
            if getattr(self, key) is not None and not any(getattr(self, one) for one in helped):
                raise InputError(f"{key} goes with {' or '.join(helped)}")
        stages: list[Stage] = []
        if self.sequence:
            from tamis.pipeline.stages.sequence import Deduplicate

            stages.append(Deduplicate(self.sequence, self.by or []))
            stages[-1].terms = repr((self.sequence, self.by or []))
        stages += [self._pivot()] if self.pivot else []
        stages += [Compute(name, text) for name, text in (self.compute or {}).items()]
        stages += [Filter(self.filter)] if self.filter else []
        stages += [self._aggregate()] if self.aggregate else []
        stages += [Select(self.select)] if self.select else []
        if not stages:
            raise InputError("give one of select, filter, compute, aggregate, pivot and sequence")
        return stages

    def definition(self, column: str, before: Callable[[str], str | None]) -> str | None:
        """Say what a column holds after these stages, given what each held `before` them."""
        column, made = fold_name(column), dict[str, str]()

        def source(name: str) -> str | None:
            return made.get(name, name if self.pivot and name in kept else None) or (
                None if self.pivot else before(name)
            )

        kept = (KEY, fold_name(self.time or RECEIVED_AT))
        made |= {
            fold_name(name): f"{self.value} of {topic}" for name, topic in self._topics.items()
        }
        made |= {
            fold_name(name): "".join(sql.split()) for name, sql in (self.compute or {}).items()
        }
        if self.select and column not in map(fold_name, self.select):
            return None
        if not self.aggregate or column in map(fold_name, [kept[1], *(self.by or ())]):
            return source(column)
        outputs = {fold_name(name): sql for name, sql in self._outputs.items()}
        return f"{outputs[column]} every {self.every} by {self.by}" if column in outputs else None

    @property
    def _topics(self) -> dict[str, str]:
        if not isinstance(topics := self.pivot or {}, list):
            return topics
        names = [topic.rpartition("/")[2] for topic in topics]
        return dict(zip(names if len(set(names)) == len(names) else topics, topics, strict=True))

    @property
    def _outputs(self) -> dict[str, str]:
        outputs = self.aggregate or {}
        return outputs if isinstance(outputs, dict) else {text: text for text in outputs}

    @property
    def _most_keys(self) -> int:
        return 10_000 if self.max_keys is None else parse_count(self.max_keys, "max_keys")

    def _pivot(self) -> Stage:
        from tamis.pipeline.stages.pivot import Pivot

        stale, read = parse_duration(self.stale or "1m"), self.value or VALUE
        stage = Pivot(
            self._topics, stale, self.time or RECEIVED_AT, read, self._most_keys, self.name or TOPIC
        )
        stage.terms = repr((self._topics, self.time, read, *filter(None, [self.name])))
        return stage

    def _aggregate(self) -> Stage:
        from tamis.pipeline.stages.aggregate import Aggregate
        from tamis.sieving.clock import Clock

        if self.every is None:
            raise InputError("aggregate needs `every`: a duration such as '1m', or a number")
        time = self.time or (RECEIVED_AT if isinstance(self.every, str) else None)
        clock = Clock.of(time, self.every, self.timezone)
        grace = clock.steps_in(self.grace, "grace") if self.grace else 0
        stage = Aggregate(self._outputs, clock, self.by or [], grace, self._most_keys)
        stage.terms = repr(
            (self._outputs, time, self.every, self.by or [], *filter(None, [self.timezone]))
        )
        return stage


@dataclass(frozen=True, kw_only=True)
class Audit:
    """The `[sieve]` table: the query whose error a sieve must keep within the bound."""

    query: str
    time: str | None = None
    step: str | int | float | None = None
    window: int | str = 60


@dataclass(frozen=True)
class Recipe:
    """The `[[preprocess]]`, `[[mine]]` and `[sieve]` tables of a job.

    >>> recipe = Recipe(mine=[{"task": "cluster", "k": 3}], preprocess=[{"filter": "x > 0"}])
    >>> recipe.names, recipe.pipeline(0).plan_reading().columns
    (['cluster'], None)
    """

    mine: list[Table]
    preprocess: list[Table] = field(default_factory=list)
    sieve: Table | None = None

    @property
    def tasks(self) -> list[Task]:
        """Each miner's options."""
        if not 1 <= len(self.mine) <= MOST_MINERS:
            raise InputError(f"a job has 1 to {MOST_MINERS} [[mine]] tables")
        tasks = []
        for number, table in enumerate(self.mine, start=1):
            with within(f"[[mine]] {number}"):
                if "task" not in table:
                    raise InputError(f"the key 'task' is missing; it is one of {', '.join(KINDS)}")
                kind = task_type(str(table["task"]))
                not_its = {"task", "name", *vars(Joining())} - {each.name for each in fields(kind)}
                options = {key: table[key] for key in table if key.replace("-", "_") not in not_its}
                tasks.append(task := settings_of(options, kind))
                for key in table.keys() - options.keys() - {"task", "name"}:
                    if task.label_column is None:
                        raise InputError(
                            f"{key} is for a task with a label or target, and its labels"
                        )
        return tasks

    @property
    def names(self) -> list[str]:
        """What outputs call each miner: its `name`, or else its task."""
        names: list[str] = []
        for table in self.mine:
            names.append(unique_name(str(table.get("name", table["task"])), names))
        return names

    def pipeline(
        self, place: int, error: float | None = None, task: Task | None = None
    ) -> Pipeline:
        """Build one miner's pipeline, with a sieve if there is an `error` bound."""
        task, stages = task or self.tasks[place], self.stages()
        sieve = self.sieve_for(place, error)
        with within(f"[[mine]] {place + 1}"):
            pipeline = Pipeline(task, per_key(task).start(), stages, sieve=sieve)
            if task.label_column is not None:
                pipeline.labels = LateLabels(task, self._joining(place))
        return pipeline

    def stages(self) -> list[Stage]:
        """Build the stages that stand before each miner."""
        stages = []
        for number, table in enumerate(self.preprocess, start=1):
            with within(f"[[preprocess]] {number}"):
                stages += settings_of(table, Preprocess).stages()
        return stages

    def definition(self, column: str) -> str | None:
        """Say what a column holds as it reaches the miners, or None if no such column does."""
        define: Callable[[str], str | None] = fold_name
        for table in self.preprocess:
            define = partial(settings_of(table, Preprocess).definition, before=define)
        return define(column)

    def sieve_for(self, place: int, error: float | None) -> Sieve | None:
        """Build the sieve that stands before a miner, if one may."""
        task, joining = self.tasks[place], self._joining(place)
        with within("[sieve]"):
            audit = None if self.sieve is None else settings_of(self.sieve, Audit)
            if audit and error is None:
                raise InputError("it needs an error bound in [budget]")
            if error is None or per_key(task).sieving == "never" or joining.id or joining.span:
                return None
            if audit is None:
                return RandomSieve(error)
            from tamis.pipeline.sieve_stage import SieveStage
            from tamis.sieving.plan import Plan

            stage = SieveStage(Plan(**vars(audit), error=error))
            stage.limit(1)
            return stage

    def changes_from(self, old: "Recipe") -> list[str]:
        """Return what differs so that the models and held rows of `old` cannot go on."""
        changes = [] if self._shaping() == old._shaping() else ["its preprocessing"]
        if [task.kind for task in self.tasks] != [task.kind for task in old.tasks]:
            return [*changes, "its tasks"]
        joins = [[each._joining(at).terms for at in range(len(self.mine))] for each in (self, old)]
        changes += ["how its labels are joined"] * (joins[0] != joins[1])
        return changes + [
            f"{option.name} in [[mine]] {number}"
            for number, (task, before) in enumerate(zip(self.tasks, old.tasks, strict=True), 1)
            for option in fields(task)
            if option.name not in ("memory", *task.result_options)
            and getattr(task, option.name) != getattr(before, option.name)
        ]

    def _joining(self, place: int) -> Joining:
        table = {key.replace("-", "_"): value for key, value in self.mine[place].items()}
        with within(f"[[mine]] {place + 1}"):
            return settings_of(
                {key: table[key] for key in table if key in vars(Joining())}, Joining
            )

    def _shaping(self) -> list[Table]:
        """Return the preprocessing that decides the columns; a filter does not."""
        tables = [vars(settings_of(table, Preprocess)) for table in self.preprocess]
        free = ("filter", "stale", "max_keys")
        kept = [
            {key: value for key, value in t.items() if value and key not in free} for t in tables
        ]
        return [table for table in kept if table]
