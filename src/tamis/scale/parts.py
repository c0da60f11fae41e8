"""What one worker does with a run of files, and how the outcomes of two runs are joined.

These are pure functions of their arguments, so one that runs twice still counts once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any, Generic, TypeVar

from tamis.sources.blocks import Reject
from tamis.sources.options import ReadOptions
from tamis.sources.reader import Precedent, Reader

T = TypeVar("T")
Digest = Callable[[Reader], T]
Join = Callable[[T, T], T]


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """What became of some files."""

    value: T
    rows: int
    rejected: int
    refused: int
    rejects: list[Reject]
    notes: list[str]


@dataclass(frozen=True)
class Part(Generic[T]):
    """Files that follow each other, how to read them, and what to make of their rows."""

    paths: Sequence[str]
    precedent: Precedent
    options: ReadOptions
    digest: Digest[T]
    most_rejects: int | None

    def run(self, watch: Callable[[Reader], Any] | None = None) -> Outcome[T]:
        """Read and digest the files. `watch` is shown the reader."""
        rejects: list[Reject] = []

        def keep(more: list[Reject]) -> None:
            rejects.extend(more[: self.most_rejects and self.most_rejects - len(rejects)])

        with Reader(self.paths, self.precedent.needs, self.options, self.precedent) as reader:
            reader.on_rejects = keep
            if watch:
                watch(reader)
            value = self.digest(reader)
        return Outcome(value, reader.rows, reader.rejected, reader.refused, rejects, reader.notes)


def joined(join: Join[T], first: Outcome[T], second: Outcome[T]) -> Outcome[T]:
    """Return the outcome of two runs of files, the second of which follows the first."""
    return Outcome(
        join(first.value, second.value),
        first.rows + second.rows,
        first.rejected + second.rejected,
        first.refused + second.refused,
        first.rejects + second.rejects,
        first.notes + second.notes,
    )


def in_a_tree(join: Join[T], values: Sequence[T]) -> T:
    """Join neighbours, then neighbouring pairs, and so on.

    >>> in_a_tree(lambda first, second: f"({first} {second})", "abcde")
    '(((a b) c) (d e))'
    """
    if len(values) == 1:
        return values[0]
    middle = (len(values) + 1) // 2
    return join(in_a_tree(join, values[:middle]), in_a_tree(join, values[middle:]))


def runs_of(paths: Sequence[str], count: int) -> list[list[str]]:
    """Cut files into at most `count` runs of about the same size, keeping their order."""
    if len(paths) <= count:
        return [[path] for path in paths]
    sizes = [Path(path).stat().st_size + 1 for path in paths]
    ends = list(accumulate(sizes))
    places = (
        int((end - size / 2) * count / ends[-1]) for end, size in zip(ends, sizes, strict=True)
    )
    runs = groupby(zip(places, paths, strict=True), key=lambda pair: pair[0])
    return [[path for _, path in run] for _, run in runs]
