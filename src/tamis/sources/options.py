"""What a user can say about a file, where the file does not say it itself."""

from dataclasses import dataclass
from typing import Literal

Format = Literal["csv", "jsonl", "arff", "parquet", "arrow", "lines"]
DateOrder = Literal["dmy", "mdy", "ymd"]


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
    date_order: DateOrder | None = None
    """The order of day, month and year, which settles dates such as 01/02/03."""
    header: bool | None = None
    """Whether the table's first row names its columns."""
    skip_lines: int | None = None
    """How many lines stand above the table."""
    strict: bool = False
    """Stop at the first bad row."""
