"""A model as an object file and a header, compiled from the kernels that Python runs."""

from tamis.export.api import Exported, export, export_each
from tamis.export.targets import TARGETS

__all__ = ["TARGETS", "Exported", "export", "export_each"]
