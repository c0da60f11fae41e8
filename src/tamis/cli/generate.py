"""`tamis generate`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import App, Parameter

from tamis.cli.writing import writing

if TYPE_CHECKING:
    import pyarrow as pa

generate = App(name="generate", help="Write a synthetic stream.")


@Parameter(name="*", group="Stream")
@dataclass(frozen=True, kw_only=True)
class Stream:
    """The options of every generator."""

    rows: int = 200_000
    """How many rows to write."""
    seed: int = 0
    """The same seed gives the same rows."""
    out: Annotated[str, Parameter(allow_leading_hyphen=True)] = "-"
    """A .csv, .tsv, .jsonl, .parquet or .arrow file; - is CSV on standard output."""

    def write(self, batches: Iterable[pa.RecordBatch]) -> None:
        """Write a generator's rows."""
        with writing(self.out) as write:
            for batch in batches:
                write(batch)


@generate.command
def telescopes(
    *,
    arrivals: Literal["uniform", "bursty", "periodic", "drifting"] = "uniform",
    per_second: float = 100,
    stream: Stream | None = None,
) -> None:
    """Objects that enter and leave the view of radio telescopes.

    Parameters
    ----------
    arrivals
        How the rate of rows varies.
    per_second
        The mean number of rows in a second of the stream's own time.
    """
    from tamis.generators.telescopes import telescopes

    stream = stream or Stream()
    stream.write(telescopes(stream.rows, arrivals, per_second, stream.seed))
