"""Encodings for a model that takes on further columns."""

from tamis.columns.encoding import Encoding
from tamis.columns.roles import Role
from tamis.columns.rows import Rows
from tamis.miners.features.columns import Columns


def widened(old: Encoding, examples: Rows, memory: int) -> tuple[Encoding, Encoding]:
    """Return `old` with the examples' new columns, and `old` with those columns ignored."""
    known = dict(zip(old.names, old.roles, strict=True))
    names = tuple(dict.fromkeys([*known, *examples.names]))
    columns, cells = Columns(roles=known, names=names).read(examples, 0, examples.count)
    found = columns.encoding([(row, None) for row in cells], memory)
    wide = Encoding(found.names, found.roles, old.chosen)
    padded = Encoding(found.names, [known.get(name, Role.IGNORE) for name in names], old.chosen)
    for categories in old.categories:
        padded.add_categories(categories.slots, list(categories.codes))
    for categories in [*old.categories, *found.categories[len(old.categories) :]]:
        wide.add_categories(categories.slots, list(categories.codes))
    return wide, padded
