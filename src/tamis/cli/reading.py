"""Reading as the commands do it: shared options, progress, rejects and Ctrl-C."""

from __future__ import annotations

import os
import signal
import stat
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from tamis.cli.output import note
from tamis.core.errors import InputError
from tamis.core.files import StrPath
from tamis.core.needs import Needs
from tamis.sources.options import ReadOptions

if TYPE_CHECKING:
    import pyarrow as pa

    from tamis.sources.blocks import Reject
    from tamis.sources.reader import Reader

_SHOWN_REJECTS = 5


@Parameter(name="*", group="Reading")
@dataclass(frozen=True, kw_only=True)
class Reading(ReadOptions):
    """The options of every command that reads rows."""

    header: Annotated[bool | None, Parameter(negative="--no-header")] = None
    """Whether the table's first row names its columns."""
    rejects: Path | None = None
    """Keep the bad rows in this file, each with its line and cause."""


@contextmanager
def reading(
    sources: Sequence[StrPath],
    needs: Needs,
    options: Reading | None = None,
    outputs: Iterable[StrPath | None] = (),
    opener: Callable[..., Reader] | None = None,
) -> Iterator[Reader]:
    """Read for a command. `outputs` are the files that it will write.

    Ctrl-C ends the iteration and sets `interrupted`; a second one raises KeyboardInterrupt.
    """
    from tamis.sources.reader import read

    options = options or Reading()
    check_outputs([options.rejects, *outputs], sources)
    reader = (opener or read)(sources, needs, options)
    reader.on_note = lambda text: note(f"tamis: {text}")
    with _reporting(reader, options), _interruptible(reader), _progress(reader), reader:
        yield reader
    if reader.interrupted:
        note(f"tamis: interrupted after {reader.rows:,} rows")


def check_outputs(outputs: Iterable[StrPath | None], inputs: Iterable[StrPath]) -> None:
    """Refuse an output that is an input, under whatever name, or that is another output."""
    from tamis.sources.streams import source_status

    statuses = filter(None, (source_status(str(path)) for path in inputs))
    files = [status for status in statuses if stat.S_ISREG(status.st_mode)]
    targets: set[Path] = set()
    for output in (Path(path) for path in outputs if path is not None and str(path) != "-"):
        exists = os.access(output, os.F_OK)
        if exists and not output.is_file():
            continue
        if exists and any(os.path.samestat(output.stat(), status) for status in files):
            raise InputError(f"{output} is also an input; write to another file")
        if (target := Path(os.path.realpath(output))) in targets:
            raise InputError(f"{output} is named for two outputs; give each a file of its own")
        targets.add(target)


@contextmanager
def _reporting(reader: Reader, options: Reading) -> Iterator[None]:
    """Show the first bad rows, and keep them all if asked, even when the run then fails."""

    def report(rejects: list[Reject]) -> None:
        earlier = reader.rejected - len(rejects)
        for reject in [] if options.strict else rejects[: max(0, _SHOWN_REJECTS - earlier)]:
            note(f"tamis: {reject.place} rejected: {reject.reason}")
        if keep:
            keep(_reject_table(rejects))

    reader.on_rejects = report
    keep: Callable[[pa.RecordBatch], None] | None = None
    with ExitStack() as stack:
        if options.rejects:
            from tamis.cli.writing import writing

            keep = stack.enter_context(writing(options.rejects))
            keep(_reject_table([]))
        try:
            yield
        except InputError:
            if reader.rejected:
                stack.close()
            raise
    if reader.rejected > _SHOWN_REJECTS:
        where = f"they are in {options.rejects}" if keep else "--rejects FILE keeps them"
        note(f"tamis: {reader.rejected:,} rows rejected in all; {where}")


def _reject_table(rejects: list[Reject]) -> pa.RecordBatch:
    import numpy as np
    import pyarrow as pa

    from tamis.columns.buffers import text_array

    columns = {
        "source": text_array(reject.source for reject in rejects),
        "line": pa.array(np.array([reject.line for reject in rejects], np.int64)),
        "reason": text_array(reject.reason for reject in rejects),
        "text": text_array(reject.text for reject in rejects),
    }
    return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))


@contextmanager
def _interruptible(reader: Reader) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        if reader.interrupted:
            raise KeyboardInterrupt
        reader.interrupt()

    previous = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


@contextmanager
def _progress(reader: Reader) -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    def line() -> Table:
        share = reader.progress
        rejected = f", {reader.rejected:,} rejected" if reader.rejected else ""
        grid = Table.grid(padding=(0, 1))
        grid.add_row(
            ProgressBar(total=None if share is None else 1, completed=share or 0, width=30),
            f"{reader.rows:,} rows{rejected}" if reader.rows else "reading the first rows",
        )
        return grid

    # Rich sends what is printed meanwhile to its own console, which must not take piped results.
    with Live(
        get_renderable=line,
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ):
        yield
