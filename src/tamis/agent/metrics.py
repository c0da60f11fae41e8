"""The agent's status for Prometheus."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

from tamis.core.errors import InputError
from tamis.core.extras import need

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
    "dropped_output_lines": ("dropped_output", "The lines that could not be delivered."),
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
        return int(self._server.server_port)

    def close(self) -> None:
        """Stop serving."""
        self._server.shutdown()
        self._server.server_close()

    def collect(self) -> Iterator[Any]:
        """Yield the metrics of the last frame."""
        from prometheus_client.core import GaugeMetricFamily

        def family(name: str, text: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"tamis_{name}", text, labels=["job_name", *labels])

        status, job = self._status(), self._job
        for name, (key, text) in _GAUGES.items():
            if status.get(key) is not None:
                (gauge := family(name, text)).add_metric([job], status[key])
                yield gauge
        asks = family("asks_for", "1 while the device needs this help.", "help")
        for what in ("server", "device"):
            asks.add_metric([job, what], status["asks_for"] == what)
        rows = family("rows", "The account: received is the sum of the others.", "miner", "fate")
        used = family("model_bytes", "The bytes that a miner holds.", "miner")
        budget = family("model_budget_bytes", "The bytes that a miner may hold.", "miner")
        for miner in status["miners"]:
            for fate, count in miner["account"].items():
                rows.add_metric([job, miner["name"], fate], count)
            used.add_metric([job, miner["name"]], miner["nbytes"])
            budget.add_metric([job, miner["name"]], miner["memory"])
        yield from (asks, rows, used, budget)
