"""What a user can say about a file, where the file does not say it itself."""

import io
import re
from dataclasses import dataclass
from typing import Literal

from tamis.core.errors import InputError
from tamis.core.units import parse_count, parse_zone

Format = Literal["csv", "jsonl", "arff", "parquet", "arrow", "lines", "log"]
TimeUnit = Literal["s", "ms", "us", "ns", "excel"]
_TIME_FORMAT = r"(?=.*%)(?:[.,: ]%f|[^%\0]|%[%aAbBdDeFhHIjmMpRsSTyYz])+"
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Settings for reading. Each is found from the file when left out.

    >>> ReadOptions(delimiter=";", decimal=",").strict
    False
    """

    format: Format | None = None
    """The kind of input."""
    encoding: str | None = None
    """The encoding of text, if it is not UTF-8, UTF-16 or Windows-1252."""
    delimiter: str | None = None
    """The character between cells, or "tab" or "space"."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, which settles numbers such as 1,234."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year, which settles dates such as 01/02/03."""
    time_unit: TimeUnit | None = None
    """What the numbers in a time column count: time since 1970, or a spreadsheet's days."""
    time_format: str | None = None
    """How times are written, if in an unusual form: a format of strptime's, such as %Y%j %H%M."""
    timezone: str | None = None
    """The zone of times that have none, and of hours, days and months, such as Europe/Paris."""
    pattern: str | None = None
    """Read a log by this regular expression, whose named groups are the columns."""
    sheet: str | None = None
    """The name or number of a workbook's sheet. By default, the first with any cells."""
    pivot: str | None = None
    """Make a column of each name in this column of a long table, such as entity_id."""
    header: bool | None = None
    """Whether the table's first row names its columns."""
    skip_lines: int | None = None
    """How many lines stand above the table."""
    strict: bool = False
    """Stop at the first bad row."""

    def __post_init__(self) -> None:
        mark = self.delimiter_mark
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            raise InputError(f"--delimiter is one character, 'tab' or 'space', not {mark!r}")
        if self.skip_lines is not None:
            parse_count(self.skip_lines, "--skip-lines", least=0)
        if self.timezone is not None:
            parse_zone(self.timezone)
        if self.time_format is not None and not re.fullmatch(_TIME_FORMAT, self.time_format):
            raise InputError(
                f"--time-format is written as for strptime, such as '%d.%m.%Y %H:%M:%S.%f', "
                f"not {self.time_format!r}"
            )
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InputError(
                f"there is no encoding {self.encoding!r}; write one such as 'utf-8' or 'cp1251'"
            ) from None

    @property
    def delimiter_mark(self) -> str | None:
        """The delimiter as a character."""
        return _DELIMITER_NAMES.get(self.delimiter or "", self.delimiter)
