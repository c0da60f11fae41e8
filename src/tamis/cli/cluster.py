"""`tamis cluster`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter

from tamis.cli.mining import Mining, Sources, mine
from tamis.cli.output import budget_line, print_table, say
from tamis.cli.reading import Reading
from tamis.core.wording import cluster_remarks
from tamis.miners.cluster.task import ClusterTask


@Parameter(name="*", group="Clustering")
@dataclass(frozen=True, kw_only=True)
class _Options(ClusterTask):
    k: Annotated[int | None, Parameter(name=["-k", "--k"])] = None
    scale: Annotated[bool | None, Parameter(negative="--no-scale")] = None


def cluster(
    *source: Sources,
    task: _Options | None = None,
    mining: Mining | None = None,
    reading: Reading | None = None,
) -> None:
    """Find the groups in a stream of rows."""
    mine(task or _Options(), source, mining, reading)


def show(result: Mapping[str, Any]) -> None:
    """Print a clustering for people."""
    clusters = result["clusters"]
    say(f"{len(clusters)} cluster{'s' * (len(clusters) != 1)} from {budget_line(result)}")
    for line in cluster_remarks(result):
        say(line)
    if not clusters:
        return
    weight = sum(cluster["weight"] for cluster in clusters)
    say()
    features = list(clusters[0])[2:]
    print_table(
        ["cluster", "weight", "share", *features],
        (
            [row["cluster"], round(row["weight"]), f"{row['weight'] / weight:.1%}"]
            + [row[name] for name in features]
            for row in clusters
        ),
    )
