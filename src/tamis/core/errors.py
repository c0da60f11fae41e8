"""The errors that tamis raises on purpose. Each message names its cause."""

from collections.abc import Iterable
from difflib import get_close_matches


class TamisError(Exception):
    """Base of every error that bad input or usage can cause."""


class InputError(TamisError, ValueError):
    """Rows, a file or an option cannot be used."""


class MissingExtraError(InputError, ImportError):
    """An optional library is not installed."""


class UnknownNameError(InputError):
    """A column, key or option is not among those that there are."""


class BudgetError(TamisError, ValueError):
    """The budget cannot hold what was asked of it."""


class SnapshotError(TamisError, ValueError):
    """Saved bytes are damaged, cut, or from a newer release."""


def unknown_name(what: str, name: str, known: Iterable[str]) -> InputError:
    """Build the error for a name that is not among `known`, with the nearest one suggested."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    if nearest := get_close_matches(name.casefold(), by_folded, n=1):
        return UnknownNameError(
            f"there is no {what} {name!r}; did you mean {by_folded[nearest[0]]!r}?"
        )
    names = [repr(candidate) for candidate in by_folded.values()]
    listed = ", ".join(names[:12]) + (", …" if len(names) > 12 else "")
    return UnknownNameError(f"there is no {what} {name!r}; there are: {listed or 'none'}")
