"""The tasks, by the name that commands, job files and snapshots use."""

from tamis.core.task import Task
from tamis.miners.classify.task import ClassifyTask
from tamis.miners.cluster.task import ClusterTask
from tamis.miners.frequent.task import FrequentTask

TASKS: dict[str, type[Task]] = {
    "cluster": ClusterTask,
    "classify": ClassifyTask,
    "frequent": FrequentTask,
}
