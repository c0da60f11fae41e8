"""Accounts and results as Prometheus metrics, for agents and servers alike."""

from collections.abc import Mapping, Sequence

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from tamis.core.task import Measure

_MOST_MEASURES = 64


def account_metrics(
    prefix: str, labels: Sequence[str], accounts: Mapping[tuple[str, ...], Mapping[str, int]]
) -> list[Metric]:
    """Return counters of the rows by their fate, and a gauge of those that still wait."""
    text = "The account: received is the sum of the other fates and the queued rows."
    rows = CounterMetricFamily(f"{prefix}_rows", text, labels=[*labels, "fate"])
    queued = GaugeMetricFamily(f"{prefix}_queued_rows", "The rows that wait.", labels=labels)
    for values, account in accounts.items():
        for fate, count in account.items():
            if fate == "queued":
                queued.add_metric(values, count)
            else:
                rows.add_metric([*values, fate], count)
    return [rows, queued]


def result_metrics(
    prefix: str, labels: Sequence[str], results: Mapping[tuple[str, ...], Sequence[Measure]]
) -> list[Metric]:
    """Return a metric for each name of a measure. One that ends in `_total` is a counter."""
    families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
    for values, measures in results.items():
        for name, value, of in measures[:_MOST_MEASURES]:
            if name not in families:
                family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                text = f"The {name.removesuffix('_total').replace('_', ' ')} in a miner's result."
                families[name] = family(f"{prefix}_{name}", text, labels=[*labels, "of"])
            families[name].add_metric([*values, of], value)
    return list(families.values())
