"""A workbook's sheet as CSV, so that its titles, units and types are read as those of any table.

Calamine holds a whole sheet in memory, with every empty cell between its corners, and aborts if
that is too much. So it runs in a process of its own, under a limit, which this module also is.
"""

import csv
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Generator
from contextlib import suppress
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tamis.core.errors import InputError, MissingExtraError, unknown_name

STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MOST_BYTES = 2 << 30
_REFUSED = 2


def sheet_as_csv(
    path: str, sheet: str | None, note: Callable[[str], None]
) -> Generator[bytes, None, None]:
    """Give a sheet in chunks, with a line for each of its rows."""
    if find_spec("python_calamine") is None:
        raise MissingExtraError("reading a workbook needs: pip install 'tamis[workbooks]'")
    command = [sys.executable, "-P", "-m", __name__, path, sheet or ""]
    with (
        tempfile.TemporaryFile() as errors,
        # In a session of its own, Ctrl-C ends the reading and not that process.
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, start_new_session=True
        ) as child,
    ):
        rows = child.stdout
        assert rows is not None
        try:
            if remark := json.loads(rows.readline() or "null"):
                note(remark)
            yield from iter(lambda: rows.read(1 << 20), b"")
            status = child.wait()
        finally:
            child.kill()
        errors.seek(0)
        if status == _REFUSED:
            raise InputError(errors.read().decode(errors="replace").strip())
        if status:
            raise InputError(
                f"it is damaged, or its sheet needs more than {_MOST_BYTES >> 30} GiB of memory, "
                "which is the limit; save the table as CSV"
            )


def _write(path: str, wanted: str) -> None:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with Path(path).open("rb") as file:  # by its bytes, whatever its name
            book = CalamineWorkbook.from_filelike(file)
        shown = [
            one.name for one in book.sheets_metadata if one.visible == SheetVisibleEnum.Visible
        ]
        names = [_sheet_name(wanted, book.sheet_names, shown)] if wanted else shown
        sheet = next((one for one in map(book.get_sheet_by_name, names) if one.height), None)
    except CalamineError as error:
        raise InputError(
            f"it is an archive or a workbook that cannot be read ({error}); unpack or save the "
            "table as CSV"
        ) from None
    chose = sheet and len(names) > 1
    print(json.dumps(sheet and chose and f"sheet {sheet.name!r} is read; --sheet names another"))
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows(map(_text, row) for row in (sheet.iter_rows() if sheet else ()))


def _sheet_name(wanted: str, names: list[str], shown: list[str]) -> str:
    numbered = {str(number): name for number, name in enumerate(shown, start=1)}
    if name := (numbered | {name.casefold(): name for name in names}).get(wanted.casefold()):
        return name
    raise unknown_name("sheet", wanted, names)


def _text(cell: Any) -> Any:
    if type(cell) is float:
        return int(cell) if cell.is_integer() and abs(cell) < 1e15 else cell
    if type(cell) is str:
        return " ".join(cell.splitlines())
    return cell.total_seconds() if type(cell) is timedelta else cell


def _main(path: str, sheet: str) -> int:
    with suppress(ImportError, ValueError, OSError):  # not every system can set the limit
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (_MOST_BYTES, _MOST_BYTES))
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    try:
        _write(path, sheet)
    except InputError as error:
        print(error, file=sys.stderr)
        return _REFUSED
    return 0


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
