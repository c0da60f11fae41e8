"""The options of the tasks that take raw columns as features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tamis.core.needs import NUMBER_ROLES, Needs
from tamis.core.task import M, Task, split_names

if TYPE_CHECKING:
    import pyarrow as pa

_READ = (*NUMBER_ROLES, "category")


@dataclass(frozen=True, kw_only=True)
class FeatureTask(Task[M]):
    """Which columns are features, and of which kind."""

    columns: str | None = None
    """Use these columns, as A,B. By default all are used but times, counters and ids."""
    ignore: str | None = None
    """Leave these columns out."""
    categories: str | None = None
    """Treat these columns as categories, even if they hold numbers."""
    logs: str | None = None
    """Compare these columns by their ratios, as suits sizes that span orders of magnitude."""
    angles: str | None = None
    """Treat these columns as directions in degrees, so that 359 lies next to 1."""

    def column_options(self) -> dict[str, Any]:
        """Return the miner's `columns` and `roles`."""
        given = self._given_roles() | {"ignore": self.ignore}
        roles = {name: role for role, names in given.items() for name in split_names(names)}
        return {"columns": split_names(self.columns) or None, "roles": roles}

    def named_columns(self) -> dict[str, str | None]:
        return {
            "columns": self.columns,
            "categories": self.categories,
            "ignore": self.ignore,
            "logs": self.logs,
            "angles": self.angles,
        }

    def feature_needs(
        self, miner: Any, verbatim: Sequence[str] = (), times: Sequence[str] = ()
    ) -> Needs:
        """Read a new model's columns as asked, and a saved model's by the roles that they have."""
        saved, beside = bool(miner.roles), (*verbatim, *times)
        roles = miner.roles or miner.wished.roles
        others = [n for n, role in roles.items() if role not in _READ and n not in beside]
        others = [name for name in others if roles[name] != "unused"]
        # A name that was typed must be there, so that a slip is noticed.
        typed = [] if saved else split_names(self.ignore)
        return Needs(
            columns=None if saved else miner.wished.chosen,
            numbers=[name for name, role in roles.items() if role in NUMBER_ROLES],
            texts=[name for name, role in roles.items() if role == "category"],
            verbatim=[*others, *verbatim],
            times=times,
            optional=[n for n in [*others, *miner.optional_columns] if n not in typed],
            others_verbatim=saved,
        )

    def features_of(self, miner: Any, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Return the columns of a batch that are a saved model's features, in its order."""
        names = set(batch.schema.names)
        return batch.select([n for n, role in miner.roles.items() if role in _READ and n in names])

    def conflicts(self, miner: Any) -> list[str]:
        from tamis.columns.tables import fold_name

        def folded(names: str | None) -> set[str]:
            return set(map(fold_name, split_names(names)))

        roles = {fold_name(name): role for name, role in miner.roles.items()}
        used = {name for name, role in roles.items() if role in _READ}
        # A column that has had no cell yet has no role that could differ.
        waiting = {name for name, role in roles.items() if role == "empty"}
        columns, ignore = folded(self.columns) - waiting, folded(self.ignore)
        differs = {"choice of columns": (columns and columns - ignore != used) or ignore & used}
        for role, names in self._given_roles().items():
            what = "choice of categories" if role == "category" else f"choice of {role}s"
            differs[what] = {name for name in folded(names) - waiting if roles.get(name) != role}
        return [what for what, differing in differs.items() if roles and differing]

    def adapt(self, miner: M, option: str) -> M:
        from tamis.miners.features.miner import FeatureMiner

        if option not in ("columns", "ignore") or not isinstance(miner, FeatureMiner):
            return super().adapt(miner, option)
        options = self.column_options()
        ignore = [name for name, role in options["roles"].items() if role == "ignore"]
        miner.choose_columns(options["columns"], ignore)
        return miner

    def _given_roles(self) -> dict[str, str | None]:
        return {"category": self.categories, "log": self.logs, "angle": self.angles}


@dataclass(frozen=True, kw_only=True)
class TimedTask(FeatureTask[M]):
    """A task whose rows may have a time, which is no feature. Each says what it does with it."""

    time: str | None = None

    def column_options(self) -> dict[str, Any]:
        options = super().column_options()
        if self.time and not self.columns:
            options["roles"][self.time] = "ignore"
        return options

    def named_columns(self) -> dict[str, str | None]:
        return {"time": self.time, **super().named_columns()}

    def needs(self, miner: M) -> Needs:
        return self.feature_needs(miner, times=[self.time] if self.time else [])

    def times_of(self, batch: pa.RecordBatch) -> pa.Array | None:
        """Return the column of times, if there is one."""
        return batch.column(self.time) if self.time else None
