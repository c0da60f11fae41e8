"""The job file."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from tamis.agent.access import Login, parse_broker
from tamis.agent.optimizer import Limits
from tamis.core.budget import parse_budget
from tamis.core.errors import BudgetError, InputError
from tamis.core.files import read_toml
from tamis.core.task import DEFAULT_MEMORY, Task
from tamis.core.units import format_size, parse_count, parse_duration, parse_size
from tamis.pipeline.recipe import Recipe, Table
from tamis.pipeline.settings import settings_of, within
from tamis.sources.options import ReadOptions

T = TypeVar("T")
_SECRET_KEYS = ("password", "passphrase", "token")
_PATH_KEYS = {
    "state", "file", "trace", "results", "events", "predictions", "alerts", "records",
    "ca", "certificate", "key", "password_file", "passphrase_file", "token_file",
}  # fmt: skip
_OF_BROKERS = {
    "max_message",
    "time_unit",
    "date_order",
    "time_format",
    "timezone",
    *Login.__dataclass_fields__,
}
_READING = set(ReadOptions.__dataclass_fields__)
_NOT_IN_A_LEVEL = re.compile("[/+#\0]")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_SOURCE_KEYS = {
    "mqtt": {"topic", "except_topic", "client_id", "qos", "protocol", "spool", *_OF_BROKERS},
    "kafka": {"topic", "group", "start", "options", "options_env", "options_file", *_OF_BROKERS}
    - {"cleartext"},
    "file": {"follow", "max_message", *_READING} - {"strict"},
    "stdin": {"max_message", *_READING} - {"strict"},
    "generate": {"rate", "rows", "seed", "options"},
}


@dataclass(frozen=True, kw_only=True)
class Source(Login, ReadOptions):
    """The `[source]` table."""

    mqtt: str | None = None
    kafka: str | None = None
    file: str | None = None
    stdin: bool = False
    generate: str | None = None

    topic: list[str] = field(default_factory=list)
    except_topic: list[str] = field(default_factory=list)
    client_id: str | None = None
    qos: Literal[0, 1] = 1
    protocol: Literal["5", "3.1.1"] = "5"
    spool: str = "64MiB"
    max_message: str = "1MiB"
    group: str | None = None
    start: Literal["earliest", "latest"] = "earliest"
    follow: bool = False
    rate: float | None = None
    rows: int | None = None
    seed: int = 0
    options: dict[str, Any] = field(default_factory=dict, repr=False)
    options_env: dict[str, Any] = field(default_factory=dict, repr=False)
    options_file: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def reading(self) -> ReadOptions:
        """How its text is read."""
        options = ReadOptions(**{key: getattr(self, key) for key in _READING})
        is_json = not options.format and (self.file or "").lower().endswith(_JSON_SUFFIXES)
        return replace(options, format="jsonl") if is_json else options

    @property
    def medium(self) -> str:
        """Which of the five it is."""
        if len(kinds := [kind for kind in _SOURCE_KEYS if getattr(self, kind)]) != 1:
            raise InputError(f"give exactly one of {', '.join(_SOURCE_KEYS)}")
        return "stdin" if self.file == "-" else kinds[0]


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The `[budget]` table."""

    memory: str | None = None
    cpu: float | str | None = None
    battery: float | str | None = None
    error: float | str | None = None
    over: str = "1m"
    frame: str = "1s"
    trace: str | None = None


@dataclass(frozen=True, kw_only=True)
class Output(Login):
    """The `[output]` table."""

    results: str | None = None
    events: str | None = None
    predictions: str | None = None
    alerts: str | None = None
    alerts_env: str | None = None
    token_env: str | None = None
    token_file: str | None = None
    requests: str | None = None
    records: str = "training"
    every: str = "10s"
    max_size: str = "16MiB"
    metrics: str | None = None

    @property
    def has_alerts(self) -> bool:
        """Whether alerts go anywhere."""
        return self.alerts is not None or self.alerts_env is not None


@dataclass(frozen=True, kw_only=True)
class Server:
    """The `[server]` table. The first address holds the fleet; any may take an offload."""

    url: list[str]
    name: str | None = None
    token_env: str | None = None
    token_file: str | None = None
    ca: str | None = None
    every: str = "10s"
    fold: float = 0.25
    offload: Literal["auto", "always", "never"] = "auto"
    bandwidth: str | None = None
    compare: int | None = None
    standby: bool = False
    peers: list[str] | None = None

    def __post_init__(self) -> None:
        from tamis.wire.client import check_url

        if not 1 <= len(self.url) <= 8:
            raise InputError("url is one address, or a list of up to 8")
        for url in self.url:
            check_url(url)
        parse_duration(self.every)
        if self.name is not None and not (0 < len(self.name) <= 100 and self.name.isprintable()):
            raise InputError("an agent's name is 1 to 100 printable characters")
        if not 0 <= self.fold <= 0.5:
            raise InputError(
                "fold is the share of the memory that the fleet's model gets: 0 to 0.5"
            )
        if self.bandwidth is not None:
            parse_count(parse_size(self.bandwidth), "bandwidth, in bytes a second,", least=1000)
        if self.compare is not None and not 1 <= self.compare <= 10**9:
            raise InputError("compare is a number of rows, from 1 to 1,000,000,000")


@dataclass(frozen=True, kw_only=True)
class _File:
    name: str | None = None
    state: str = "state"
    checkpoint: str | None = None
    history: str = "64MiB"
    source: Table
    mine: list[Table]
    preprocess: list[Table] = field(default_factory=list)
    sieve: Table | None = None
    budget: Table = field(default_factory=dict)
    output: Table = field(default_factory=dict)
    server: Table | None = None


@dataclass(frozen=True, kw_only=True)
class Job:
    """A checked job file."""

    path: Path
    name: str
    state: Path
    checkpoint_seconds: float | None
    history_bytes: int
    source: Source
    recipe: Recipe
    budget: Budget
    limits: Limits
    tasks: list[Task]
    """The recipe's tasks, each with its part of the memory."""
    output: Output
    server: Server | None

    @property
    def folder(self) -> Path:
        """What the file's paths are relative to."""
        return self.path.parent

    @property
    def output_topics(self) -> list[str]:
        """Filters for the topics that the agent itself publishes to."""
        output, topics = self.output, []
        for key in ("results", "events", "predictions", "alerts", "requests"):
            if (target := getattr(output, key) or "").startswith(("mqtt://", "mqtts://")):
                topics.append(topic := parse_broker(target)[1])
                topics += [f"{topic}/response"] * (key == "requests")
                topics += [
                    self.results_topic(topic, n) for n in self.recipe.names if key == "results"
                ]
        return topics

    def results_topic(self, topic: str, miner: str) -> str:
        """Give each of several miners a level of its own, as a topic retains one message."""
        return topic if len(self.tasks) == 1 else f"{topic}/{_NOT_IN_A_LEVEL.sub('_', miner)}"


def load_job(path: Path) -> Job:
    """Read and check a job file."""
    tables = read_toml(path)
    with within(str(path)):
        return job_of(tables, path.absolute())


def job_of(tables: Table, path: Path) -> Job:
    """Check the tables of the job file at `path`."""
    file = settings_of(tables, _File)
    _check_paths(tables)
    has_topics = "mqtt" in file.source or "kafka" in file.source
    stages = _by_topic(file.preprocess) if has_topics else file.preprocess
    recipe = Recipe(file.mine, stages, file.sieve)
    tasks, source = recipe.tasks, _table("source", file.source, Source)
    with within("[source]"):
        keys = {key.replace("-", "_") for key in file.source} - {*_SOURCE_KEYS}
        if misplaced := sorted(keys - _SOURCE_KEYS[source.medium]):
            raise InputError(f"{misplaced[0]} does not apply to a source of {source.medium}")
    budget = _table("budget", file.budget, Budget)
    with within("[budget]"):
        sizes = _shares(budget.memory, tasks)
        limits = _limits(budget, sum(sizes))
    if file.name is not None and not (0 < len(file.name) <= 100 and file.name.isprintable()):
        raise InputError("a job's name is 1 to 100 printable characters")
    return Job(
        path=path,
        name=file.name or path.stem,
        state=Path(os.path.normpath(path.parent / file.state)),
        checkpoint_seconds=None if file.checkpoint is None else parse_duration(file.checkpoint),
        history_bytes=parse_size(file.history),
        source=source,
        recipe=recipe,
        budget=budget,
        limits=limits,
        tasks=[replace(task, memory=str(size)) for task, size in zip(tasks, sizes, strict=True)],
        output=_table("output", file.output, Output),
        server=None if file.server is None else _table("server", file.server, Server),
    )


def _table(name: str, table: Table, kind: type[T]) -> T:
    with within(f"[{name}]"):
        for key in filter(table.__contains__, _SECRET_KEYS):
            raise InputError(f"a {key} does not belong in a job file; use {key}_env or {key}_file")
        _check_paths(table)
        return settings_of(table, kind)


def _by_topic(tables: list[Table]) -> list[Table]:
    """Number each topic apart unless told, or one publisher's rows would repeat another's."""
    stages = []
    for table in tables:
        if "sequence" not in table or "by" in table:
            stages.append(table)
        elif "aggregate" not in table:
            stages.append(table | {"by": ["topic"]})
        else:  # whose keys `by` would also name
            rest = {key: table[key] for key in table if key != "sequence"}
            stages += [{"sequence": table["sequence"], "by": ["topic"]}, rest]
    return stages


def _check_paths(table: Table) -> None:
    for key, path in table.items():
        if key.replace("-", "_") in _PATH_KEYS and isinstance(path, str):
            names = path.encode(errors="replace").split(b"/")
            if "\0" in path or len(path) > 1024 or max(map(len, names)) > 240:
                raise InputError(f"{key} is too long for a path, or holds a null character")


def _shares(memory: str | None, tasks: list[Task]) -> list[int]:
    """Give each miner the memory that it names, and the others equal parts of the rest."""
    from tamis.miners.per_key.model import DEFAULT_TOTAL

    own = [None if task.memory is None else parse_budget(task.memory) for task in tasks]
    shares = [parse_size(DEFAULT_TOTAL if task.by else DEFAULT_MEMORY) for task in tasks]
    if memory is not None:
        total, named = parse_budget(memory), sum(filter(None, own))
        if named > total:
            sizes = f"{format_size(named)}, more than the job's {format_size(total)}"
            raise BudgetError(f"the miners name {sizes}")
        shares = [(total - named) // max(own.count(None), 1)] * len(tasks)
    return [share if size is None else size for size, share in zip(own, shares, strict=True)]


def _limits(budget: Budget, memory: int) -> Limits:
    if not 0.05 <= parse_duration(budget.frame) <= 3600:
        raise InputError("a frame is from 50ms to 1h long")
    parse_duration(budget.over)
    return Limits(
        memory,
        cpu=_share(budget.cpu, "cpu", 0.01),
        battery=_share(budget.battery, "battery", 0),
        error=_share(budget.error, "error", 1e-9),
    )


def _share(written: float | str | None, key: str, least: float) -> float | None:
    if written is None:
        return None
    try:
        share = float(written[:-1]) / 100 if str(written).endswith("%") else float(written)  # type: ignore[index]
    except ValueError:
        share = -1
    if not least <= share <= 1:
        raise InputError(f"{key} is a share up to 1, such as 0.25 or '25%', not {written!r}")
    return share
