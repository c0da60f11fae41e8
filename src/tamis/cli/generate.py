"""`tamis generate`."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from cyclopts import App, Parameter

from tamis.core.errors import InputError
from tamis.core.units import parse_count

generate = App(name="generate", help="Write a synthetic stream.")


@Parameter(name="*", group="Stream")
@dataclass(frozen=True, kw_only=True)
class Stream:
    """The options of every generator."""

    rows: int | None = None
    """How many rows to write: by default 200,000, or with a rate, without end."""
    rate: float | None = None
    """Rows a second. By default, as fast as they are taken."""
    seed: int = 0
    """The same seed gives the same rows."""
    out: Annotated[str, Parameter(allow_leading_hyphen=True)] = "-"
    """A .csv, .tsv, .jsonl, .parquet or .arrow file; - is standard output."""
    format: Literal["csv", "tsv", "jsonl", "parquet", "arrow"] | None = None
    """By default the file's ending decides, and standard output gets CSV."""

    def write(self, name: str, **options: object) -> None:
        """Write a generator's rows. Ctrl-C ends them, and keeps those written."""
        from tamis.cli.writing import writing
        from tamis.columns.slicing import rows_between
        from tamis.generators.catalogue import generator_named
        from tamis.generators.pacing import checked_rate, paced

        rate = checked_rate(self.rate)
        rows = (None if rate else 200_000) if self.rows is None else parse_count(self.rows, "rows")
        if rows is None and self.out != "-":
            raise InputError(
                "a file is written whole: give --rows, or append standard output to it"
            )
        batches = iter(generator_named(name)(**options))
        batches = rows_between(paced(batches, rate) if rate else batches, 0, rows)
        with (
            writing(self.out, self.format and f".{self.format}") as write,
            suppress(KeyboardInterrupt),
        ):
            for batch in batches:
                write(batch)


@generate.command
def clusters(
    *, clusters: int = 5, features: int = 2, drift: float = 1.0, stream: Stream | None = None
) -> None:
    """Rows around centres that drift.

    Parameters
    ----------
    clusters
        How many centres.
    features
        How many columns.
    drift
        How many radii a centre moves in 100,000 rows.
    """
    stream = stream or Stream()
    stream.write("clusters", clusters=clusters, features=features, drift=drift, seed=stream.seed)


@generate.command
def labelled(
    *,
    classes: int = 3,
    features: int = 4,
    drift: Literal["sudden", "gradual", "returning", "none"] = "sudden",
    every: int = 50_000,
    stream: Stream | None = None,
) -> None:
    """Rows with a label whose rule drifts.

    Parameters
    ----------
    classes
        How many labels.
    features
        How many columns beside the label.
    drift
        How one rule gives way to the next.
    every
        The rows between changes of rule.
    """
    stream = stream or Stream()
    stream.write(
        "labelled", classes=classes, features=features, drift=drift, every=every, seed=stream.seed
    )


@generate.command
def zipf(*, items: int = 100_000, exponent: float = 1.1, stream: Stream | None = None) -> None:
    """Items of which a few are common and most are rare.

    Parameters
    ----------
    items
        How many different items.
    exponent
        The Nth commonest comes in proportion to 1 / N to this power.
    """
    stream = stream or Stream()
    stream.write("zipf", items=items, exponent=exponent, seed=stream.seed)


@generate.command
def pump(
    *,
    faults: Annotated[bool, Parameter(negative="--no-faults")] = True,
    labels: bool = False,
    stream: Stream | None = None,
) -> None:
    """A pump's sensors, once a minute.

    Parameters
    ----------
    faults
        Give it one fault in each day after the first.
    labels
        Add a column that names the fault.
    """
    stream = stream or Stream()
    stream.write("pump", faults=faults, labels=labels, seed=stream.seed)


@generate.command
def device(*, stream: Stream | None = None) -> None:
    """This device's CPU, memory, battery, network and disk; by default once a second."""
    stream = stream or Stream()
    replace(stream, rate=1.0 if stream.rate is None else stream.rate).write("device")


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
    stream = stream or Stream()
    stream.write("telescopes", arrivals=arrivals, per_second=per_second, seed=stream.seed)
