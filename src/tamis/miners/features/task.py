"""The options of the tasks that take raw columns as features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tamis.core.needs import Needs
from tamis.core.task import M, Task, split_names


@dataclass(frozen=True, kw_only=True)
class FeatureTask(Task[M]):
    """Which columns are features, and of which kind."""

    columns: str | None = None
    """Use these columns, as A,B. By default all are used but times, counters and ids."""
    ignore: str | None = None
    """Leave these columns out."""
    categories: str | None = None
    """Treat these columns as categories, even if they hold numbers."""

    def column_options(self) -> dict[str, Any]:
        """Return the miner's `columns` and `roles`."""
        roles = dict.fromkeys(split_names(self.categories), "category")
        roles |= dict.fromkeys(split_names(self.ignore), "ignore")
        return {"columns": split_names(self.columns) or None, "roles": roles}

    def named_columns(self) -> dict[str, str | None]:
        return {"columns": self.columns, "categories": self.categories, "ignore": self.ignore}

    def feature_needs(
        self, miner: Any, verbatim: Sequence[str] = (), times: Sequence[str] = ()
    ) -> Needs:
        """Read a new model's columns as asked, and a saved model's by the roles that they have."""
        if not (roles := miner.roles):
            return Needs(
                columns=split_names(self.columns) or None,
                texts=split_names(self.categories),
                verbatim=[*split_names(self.ignore), *verbatim],
                times=times,
            )
        others = [name for name, role in roles.items() if role not in ("number", "category")]
        others = [name for name in others if name not in (*verbatim, *times)]
        categories = [name for name, role in roles.items() if role == "category"]
        return Needs(
            numbers=[name for name, role in roles.items() if role == "number"],
            texts=categories,
            verbatim=[*others, *verbatim],
            times=times,
            optional=others,
            others_verbatim=True,
        )

    def conflicts(self, miner: Any) -> list[str]:
        from tamis.columns.tables import fold_name

        roles = {fold_name(name): role for name, role in miner.roles.items()}
        used = {name for name, role in roles.items() if role in ("number", "category")}
        columns, ignore, categories = (
            set(map(fold_name, split_names(names)))
            for names in (self.columns, self.ignore, self.categories)
        )
        differs = {
            "choice of columns": (columns and columns - ignore != used) or ignore & used,
            "choice of categories": any(roles.get(name) != "category" for name in categories),
        }
        return [what for what, differing in differs.items() if roles and differing]
