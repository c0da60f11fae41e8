"""The agent's status for Prometheus."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from tamis.agent.pacing import Periodic
from tamis.core.errors import InputError, TamisError
from tamis.core.extras import need
from tamis.core.task import Measure
from tamis.pipeline.step import Pipeline

_SILENT_SECONDS = 10
_GAUGES = {
    "cpu_used_ratio": ("cpu", "The share of a core that the process used in the last frame."),
    "cpu_allowed_ratio": ("cpu_allowed", "The share of a core that the plan allows."),
    "resident_memory_bytes": ("rss", "The memory of the whole process."),
    "battery_ratio": ("battery", "The battery's charge."),
    "rows_per_second": ("rate", "The rows taken from the source in the last frame."),
    "capacity_rows_per_second": ("capacity", "The highest rate that the plan can hold."),
    "backlog_rows": ("backlog", "The rows known to be waiting in the source."),
    "coarsened": ("coarsened", "How many times the models are halved to save CPU."),
    "sieve_k": ("k", "One row in this many is mined."),
    "overloaded": ("overloaded", "1 while the spool is full."),
    "missed_messages": ("missed", "The sequence numbers that were skipped."),
    "source_connected": ("connected", "1 while a row that was sent would reach the agent."),
    "undelivered_alerts": ("undelivered_alerts", "The lines of alerts that wait for a receiver."),
}
_OF_MINERS = {
    "model_bytes": ("nbytes", "The bytes that a miner holds."),
    "model_budget_bytes": ("memory", "The bytes that a miner may hold."),
    "open_alerts": ("open_alerts", "The alerts that are open, silent devices among them."),
    "alerts_raised_total": ("alerts_raised", "The alerts that have been opened."),
}


class Metrics:
    """Serves `/metrics` at HOST:PORT, or at a port on loopback."""

    def __init__(self, address: str, job: str, status: Callable[[], dict[str, Any]]) -> None:
        self._prometheus, self._job, self._status = (
            need("prometheus_client", "metrics"),
            job,
            status,
        )
        try:
            parts = urlsplit(f"//{':' * address.isdecimal()}{address}")
            if parts.port is None:
                raise ValueError
        except ValueError:
            raise InputError(f"[output]: metrics is a port or HOST:PORT, not {address!r}") from None
        self._host, self._port = parts.hostname or "127.0.0.1", parts.port
        self._timer, self._measured = Periodic(), dict[str, object]()
        self._results: dict[tuple[str, ...], list[Measure]] = {}

    def measure(self, pipelines: Mapping[str, Pipeline], cpu_share: float) -> None:
        """Read the miners' results, as often as costs little, since no other thread may."""
        if not self._timer.due:
            return
        with self._timer.doing(cpu_share):
            for name, pipeline in pipelines.items():
                state, task = (pipeline.miner.rows, id(pipeline.miner)), pipeline.task
                if state != self._measured.get(name) or task.changes_while_idle:
                    self._measured[name], measures = state, []
                    with suppress(TamisError):  # the rows so far cannot answer its task
                        measures = task.measures(task.result(pipeline.miner))
                    own = [one for one in measures if one.name not in _OF_MINERS]
                    self._results = self._results | {(self._job, name): own}

    def open(self) -> int:
        """Start serving. Return the port."""
        registry = self._prometheus.CollectorRegistry()
        registry.register(self)
        try:
            self._server, _ = self._prometheus.start_http_server(self._port, self._host, registry)
        except (OSError, UnicodeError) as error:
            raise InputError(
                f"cannot serve metrics on {self._host}:{self._port}: {error}"
            ) from error

        class Impatient(self._server.RequestHandlerClass):  # type: ignore[misc, name-defined]
            timeout = _SILENT_SECONDS  # each connection holds a thread

            def handle(self) -> None:
                with suppress(OSError):
                    super().handle()

        self._server.RequestHandlerClass = Impatient
        return int(self._server.server_port)

    def close(self) -> None:
        """Stop serving."""
        self._server.shutdown()
        self._server.server_close()

    def collect(self) -> Iterator[Any]:
        """Yield the metrics of the last frame."""
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        from tamis.pipeline.metrics import account_metrics, result_metrics

        def family(name: str, text: str, *labels: str) -> Any:
            sort = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            return sort(f"tamis_{name}", text, labels=["job_name", *labels])

        status, job = self._status(), self._job
        for name, (key, text) in _GAUGES.items():
            if status.get(key) is not None:
                (gauge := family(name, text)).add_metric([job], status[key])
                yield gauge
        asks = family("asks_for", "1 while the device needs this help.", "help")
        for what in ("server", "device"):
            asks.add_metric([job, what], status["asks_for"] == what)
        dropped = family("dropped_output_lines_total", "The lines that could not be delivered.")
        dropped.add_metric([job], status["dropped_output"])
        yield from (asks, dropped)
        for name, (key, text) in _OF_MINERS.items():
            metric = family(name, text, "miner")
            for miner in status["miners"]:
                metric.add_metric([job, miner["name"]], miner[key])
            yield metric
        accounts: dict[tuple[str, ...], Any] = {
            (job, miner["name"]): miner["account"] for miner in status["miners"]
        }
        yield from account_metrics("tamis", ["job_name", "miner"], accounts)
        yield from result_metrics("tamis", ["job_name", "miner"], self._results)
