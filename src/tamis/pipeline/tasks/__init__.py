"""The tasks, by the name that commands, job files and snapshots use."""

from tamis.pipeline.tasks.base import Task
from tamis.pipeline.tasks.classify import ClassifyTask
from tamis.pipeline.tasks.cluster import ClusterTask

TASKS: dict[str, type[Task]] = {
    "cluster": ClusterTask,
    "classify": ClassifyTask,
}
