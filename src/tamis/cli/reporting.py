"""`--report`, as every command takes it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from tamis.cli.reading import check_outputs
from tamis.core.files import StrPath, check_folder

Report = Annotated[Path | None, Parameter(help="Draw the result in this .html file.")]
_NAMED_SOURCES = 3


def check(
    report: Path | None, inputs: Iterable[StrPath | None], outputs: Iterable[Path | None] = ()
) -> None:
    """Refuse, before any work, a report that could not be written or would overwrite a file."""
    if report:
        from tamis.report import check_report

        check_outputs([report], filter(None, inputs))
        check_outputs([*outputs, report], [])
        check_folder(report)
        check_report(report)


@contextmanager
def reporting(
    report: Path | None, results: Sequence[Mapping[str, Any]], sources: Sequence[StrPath]
) -> Iterator[None]:
    """Write the report once the block has printed the results, even into a closed pipe."""
    try:
        yield
    finally:
        if report:
            from tamis.report import write_report

            write_report(results, report, _title(sources))


def _title(sources: Sequence[StrPath]) -> str:
    """Name the sources without their folders, since a report is made to be passed on."""
    names = ["standard input" if path == "-" else Path(path).absolute().name for path in sources]
    more = len(names) - _NAMED_SOURCES
    return ", ".join(names[:_NAMED_SOURCES]) + f" and {more:,} more" * (more > 0)
