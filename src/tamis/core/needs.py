"""What a job asks of whoever reads its rows."""

from collections.abc import Sequence
from dataclasses import dataclass

LINE = "line"
NUMBER_ROLES = ("number", "log", "angle")
FEATURE_ROLES = (*NUMBER_ROLES, "category", "unused")
"""The roles of the columns that a model has features for. An unused one is no longer read."""
UNTYPED = {b"tamis": b"untyped"}
"""The metadata of a column that comes as text only because the reader leaves its type open."""
NOMINAL = {b"tamis": b"nominal"}
"""The metadata of a column that its file declares as categories."""


@dataclass(frozen=True)
class Needs:
    """The columns that a job uses, and how.

    A name matches a file's column whatever its letter case and spaces, and the column comes out
    under the name given here. A name that the file lacks is an error, unless it is `optional`.

    >>> Needs(columns=["door"], verbatim=["door"], times=["time"]).named
    ('door', 'time')
    """

    columns: Sequence[str] | None = None
    """Read only these and the columns named below. None reads them all."""
    verbatim: Sequence[str] = ()
    """Text exactly as written, with only an empty cell missing. Typed files keep their types."""
    times: Sequence[str] = ()
    """Timestamps or plain numbers. A row whose cell is empty or neither is rejected."""
    numbers: Sequence[str] = ()
    """Numbers, whatever the first rows hold. A row whose cell is other text is rejected."""
    texts: Sequence[str] = ()
    """Categories, whatever the first rows hold: trimmed, and missing where `NA` or the like."""
    optional: Sequence[str] = ()
    """Names above that a file may lack."""
    filled: Sequence[str] = ()
    """Names above whose cell no row may leave empty."""
    non_negative: Sequence[str] = ()
    """Numbers above that no row may have below 0, or infinite."""
    others: bool = False
    """Read the other columns too, though `columns` names some."""
    mixed: bool = False
    """A column without a role may hold numbers in some rows and words in others, as when rows
    come from many devices. A batch with any words in it has it as `UNTYPED` text."""
    others_verbatim: bool = False
    """Treat as verbatim every column that has no role above, as a job that copies them does."""
    plain_times: bool = False
    """Times that are numbers are used as they stand, and not as moments."""
    timezone: str | None = None
    """The zone of times that have none, unless the reader is told another."""
    separator: str | None = None
    """What stands between the items of one cell, and so is no delimiter unless a header has it."""
    lines: bool = False
    """Read text as plain lines, into the one column `line`."""

    @property
    def reads_all(self) -> bool:
        """Whether columns that it does not name are read, even those that first come late."""
        return self.columns is None or self.others

    @property
    def named(self) -> tuple[str, ...]:
        """Every column asked for by name, once each."""
        return tuple(dict.fromkeys([*(self.columns or ()), *self.with_roles]))

    @property
    def with_roles(self) -> tuple[str, ...]:
        """The columns whose type does not depend on what the first rows hold."""
        return (*self.verbatim, *self.times, *self.numbers, *self.texts)
