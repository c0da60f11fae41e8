"""`--report`, as every command takes it."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from tamis.cli.reading import check_outputs
from tamis.core.files import StrPath, check_folder

Report = Annotated[Path | None, Parameter(help="Draw the result in this .html file.")]
_NAMED_SOURCES = 3
_NOT_ASKED = {"report", "json", "save", "out", "rejects", "every", "scheduler"}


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
    report: Path | None,
    results: Sequence[Mapping[str, Any]],
    sources: Sequence[StrPath],
    command: str = "",
    options: Sequence[Any] = (),
) -> Iterator[None]:
    """Write the report once the block has printed the results, even into a closed pipe.

    `options` are the command's: dataclasses, or dicts of those that were given.
    """
    try:
        yield
    finally:
        if report:
            from tamis.report import write_report

            title = _title(sources)
            words = (word for group in options for word in _flags(group))
            write_report(results, report, title, command and shlex.join(["tamis", command, *words]))


def _title(sources: Sequence[StrPath]) -> str:
    """Name the sources without their folders, since a report is made to be passed on."""
    names = ["standard input" if path == "-" else Path(path).absolute().name for path in sources]
    more = len(names) - _NAMED_SOURCES
    return ", ".join(names[:_NAMED_SOURCES]) + f" and {more:,} more" * (more > 0)


def _flags(options: Any) -> Iterator[str]:
    """Write the options that shape a result as the command takes them."""
    if is_dataclass(options):
        changed = (f.name for f in fields(options) if getattr(options, f.name) != f.default)
        options = {name: getattr(options, name) for name in changed}
    for name, given in options.items():
        for value in () if name in _NOT_ASKED else given if isinstance(given, list) else [given]:
            yield f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"
            if value is not True:
                yield value.name if isinstance(value, Path) else str(value)
