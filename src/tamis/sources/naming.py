"""Which of a file's columns a job gets, and under which names."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tamis.columns.tables import find_column, fold_name
from tamis.core.needs import Needs

KeyPath = tuple[str | int, ...]
"""The way to a nested value, by keys and places in lists."""


def choose(names: Sequence[str | None], needs: Needs) -> dict[str, int]:
    """Map each name that the job will see to the column's place. `None` is a column to skip."""
    places = {name: place for place, name in enumerate(names) if name is not None}
    known = list(places)
    folded = set(map(fold_name, known))
    chosen = {
        name: places[name if name in places else find_column(known, name)]
        for name in needs.named
        if name not in needs.optional or fold_name(name) in folded
    }
    if chosen and not needs.reads_all:
        return chosen
    taken = set(chosen.values())
    chosen |= {name: place for name, place in places.items() if place not in taken}
    return dict(sorted(chosen.items(), key=lambda item: item[1]))


def nested_column(column: pa.Array, path: KeyPath) -> pa.Array:
    """Follow a path into structs and lists. Arrow raises if a list is too short."""
    for key in path:
        if isinstance(key, str):
            column = pc.struct_field(column, [key])
        else:
            column = pc.list_element(column, key)
    return column
