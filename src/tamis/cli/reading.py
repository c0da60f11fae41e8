"""Reading as the commands do it: shared options, progress, rejects and Ctrl-C."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import Parameter

from tamis.batch.needs import Needs
from tamis.files import StrPath
from tamis.sources.options import ReadOptions

if TYPE_CHECKING:
    from tamis.sources.reader import Reader


@Parameter(name="*", group="Reading")
@dataclass(frozen=True, kw_only=True)
class Reading(ReadOptions):
    """The options of every command that reads rows."""

    rejects: Path | None = None
    """Keep the bad rows in this file."""


@contextmanager
def reading(
    sources: Sequence[StrPath],
    needs: Needs,
    options: Reading | None = None,
    outputs: Iterable[StrPath | None] = (),
) -> Iterator[Reader]:
    """Read for a command. `outputs` are the files that it will write."""
    from tamis.sources.reader import read

    with read(sources, needs, options) as reader:
        yield reader
