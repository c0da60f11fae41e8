"""The tasks, by the name that commands, job files and snapshots use."""

from tamis.pipeline.tasks.base import Task
from tamis.pipeline.tasks.classify import ClassifyTask
from tamis.pipeline.tasks.cluster import ClusterTask
from tamis.pipeline.tasks.frequent import FrequentTask

TASKS: dict[str, type[Task]] = {
    "cluster": ClusterTask,
    "classify": ClassifyTask,
    "frequent": FrequentTask,
}
