"""The kinds of column, each of which turns cells into typed values."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tamis.columns.buffers import (
    is_text,
    only,
    present,
    text_array,
    text_bytes,
    truths,
    whole,
)
from tamis.columns.dates import ZONE_MINUTES, zone_in
from tamis.columns.numbers import to_numbers
from tamis.columns.times import (
    NANOS_IN,
    NO_TIME,
    OrderVotes,
    epoch_nanos,
    formatted_nanos,
    is_naive,
    text_nanos,
    to_nanos,
)
from tamis.columns.zones import LocalTime
from tamis.sources.blocks import PlainForm
from tamis.sources.numerals import MISSING_NUMBERS, MISSING_TEXTS, Numerals

TRUTHS = ("true", "false")
TIMESTAMP = pa.timestamp("ns", "UTC")
_EXCEL_DAYS_TO_1970 = 25_569


class Typed(NamedTuple):
    """A column's values, and the rows that it makes bad."""

    values: pa.Array
    bad: NDArray[np.bool_] | None = None


class Kind:
    """Leaves cells as they are."""

    @property
    def plain_form(self) -> PlainForm | None:
        """How Arrow can do most of what `convert` does."""
        return None

    def convert(self, cells: pa.Array) -> Typed:
        """Give cells their type."""
        return Typed(cells)

    def fault(self, cell: str) -> str:
        """Say what is wrong with a bad cell."""
        return "cannot be read"


@dataclass
class Texts(Kind):
    """Categories and other words."""

    missing: frozenset[str] = MISSING_TEXTS

    def __post_init__(self) -> None:
        self._missing, self._longest = text_array(self.missing), max(map(len, self.missing))

    def convert(self, cells: pa.Array) -> Typed:
        """Trim cells and find the missing ones."""
        texts, (edges, data) = cells, text_bytes(cells)
        # Most columns need none of this, which their bytes tell at a tenth of the cost.
        if np.frombuffer(data, np.int8).min(initial=127) <= ord(" "):
            texts = pc.utf8_trim_whitespace(texts)
        elif np.diff(edges).min(initial=self._longest + 1) > self._longest:
            return Typed(texts)
        if not data.isascii():
            # What looks the same is one category, as when macOS stores an accent apart.
            texts = pc.replace_substring(pc.utf8_normalize(texts, "NFC"), "\u00a0", " ")
        return Typed(only(texts, ~truths(pc.is_in(texts, self._missing))))


@dataclass
class Untyped(Kind):
    """A column whose type is left open. It is text, with numbers made plain."""

    commas: Numerals | None
    """How a cell with a comma is read, if that can be a decimal mark."""
    words: Texts = field(default_factory=Texts)

    def convert(self, cells: pa.Array) -> Typed:
        """Trim cells, find the missing ones, and turn decimal commas into points."""
        if not is_text(cells.type):
            return Typed(cells.cast(pa.string()))
        texts = self.words.convert(cells).values
        if self.commas and b"," in text_bytes(texts)[1]:
            numbers = self.commas.read(only(texts, truths(pc.match_substring(texts, ","))))[0]
            texts = pc.coalesce(pa.array(numbers, from_pandas=True).cast(pa.string()), texts)
        return Typed(texts)


@dataclass
class Mixed(Kind):
    """The usual kind while every cell of a batch fits it, and otherwise text."""

    usual: Kind
    text: Untyped

    @property
    def plain_form(self) -> PlainForm | None:
        """That of the usual kind."""
        return self.usual.plain_form

    def convert(self, cells: pa.Array) -> Typed:
        """Give cells the usual type, if they all can have it."""
        values, bad = self.usual.convert(cells)
        if bad is None or not bad.any():
            return Typed(values)
        return Typed(pc.if_else(bad, self.text.convert(cells).values, values.cast(pa.string())))


class Truths(Kind):
    """`true` and `false`, in any letter case."""

    def convert(self, cells: pa.Array) -> Typed:
        """Read booleans."""
        texts = Texts(MISSING_NUMBERS).convert(cells).values
        true, false = (
            truths(pc.is_in(pc.ascii_lower(texts), text_array(words)))
            for words in (["true", "1"], ["false", "0"])
        )
        return Typed(pa.array(true, mask=~(true | false)), present(texts) & ~(true | false))

    def fault(self, cell: str) -> str:
        """Say what is wrong with a bad cell."""
        return "is neither true nor false"


@dataclass
class Numbers(Kind):
    """Numbers, all as float64, since a column of whole ones may yet turn decimal."""

    numerals: Numerals

    @property
    def plain_form(self) -> PlainForm | None:
        """Floats, unless they come with units or the like."""
        mark = self.numerals.mark
        return PlainForm(pa.float64(), mark) if mark and not self.numerals.dressed else None

    def convert(self, cells: pa.Array) -> Typed:
        """Read numbers. Those that a file stores as such stay as they are."""
        if not is_text(cells.type):
            return Typed(cells)
        numbers, strays = self.numerals.read(cells)
        return Typed(pa.array(numbers, from_pandas=True), strays)

    def fault(self, cell: str) -> str:
        """Say what is wrong with a bad cell."""
        if any(not Numerals(mark).read(text_array([cell]))[1][0] for mark in self._others(cell)):
            return "has a decimal mark that the first rows did not show; --decimal sets it"
        return "is not a number"

    def _others(self, cell: str) -> str:
        return ".," if cell.strip("+-0123456789., ") == "" else ""


class Vectors(Kind):
    """Lists of numbers. An item that is no number is missing."""

    def convert(self, cells: pa.Array) -> Typed:
        """Read each list's items."""
        items = pa.array(to_numbers(cells.values))
        return Typed(pa.ListArray.from_arrays(cells.offsets, items, mask=cells.is_null()))


@dataclass
class Ticks(Numbers):
    """Times written as plain numbers, which stay numbers unless their unit is given."""

    unit: str | None = None
    local: LocalTime | None = None

    def convert(self, cells: pa.Array) -> Typed:
        """Read numbers, none of which may be missing."""
        values = super().convert(cells).values
        numbers = to_numbers(values)
        if self.unit is None:
            return Typed(values, ~np.isfinite(numbers))
        if self.unit == "excel":
            # A spreadsheet writes days with about ten decimals, and means whole milliseconds.
            nanos = epoch_nanos(np.rint((numbers - _EXCEL_DAYS_TO_1970) * 864e5), 10**6)
            return _stamps(self.local.to_utc(nanos) if self.local else nanos)
        return _stamps(epoch_nanos(numbers, NANOS_IN[self.unit]))

    def fault(self, cell: str) -> str:
        """Say what is wrong with a bad cell."""
        return "is not a time written as a number, like those before it"


@dataclass
class Times(Kind):
    """Dates, with or without a time of day."""

    order: str | None = None
    votes: OrderVotes = field(default_factory=OrderVotes)
    iso: pa.DataType | None = None
    """The type in which Arrow read the first of them."""
    form: str | None = None
    """Their format, as strptime takes it, if it was given."""
    local: LocalTime | None = None

    @property
    def plain_form(self) -> PlainForm | None:
        """Timestamps, if they are written as in ISO 8601."""
        return None if self.iso is None else PlainForm(self.iso)

    def convert(self, cells: pa.Array) -> Typed:
        """Read timestamps, none of which may be missing."""
        if self.local and is_naive(cells.type):
            return _stamps(to_nanos(cells, self.local))
        if cells.type == self.iso:
            return Typed(cells.view(TIMESTAMP), ~present(cells))
        if pa.types.is_temporal(cells.type):
            return Typed(cells, to_nanos(cells) == NO_TIME)
        if pa.types.is_floating(cells.type):
            cells = cells.cast(pa.int64(), safe=False)
        texts = whole(cells).cast(pa.string())
        if self.form:
            return _stamps(formatted_nanos(texts, self.form, self.local))
        return _stamps(text_nanos(texts, self.order, self.local))

    def fault(self, cell: str) -> str:
        """Say what is wrong with a bad cell."""
        if self.form:
            return f"does not fit the time format {self.form!r}"
        if (zone := zone_in(cell)) and zone not in ZONE_MINUTES:
            return f"has the zone {zone}, whose offset is not certain; --timezone names the place"
        if cell[:1].isdecimal() and self._fits_an_order(text_array([cell])):
            return (
                "has an order of day and month that the first rows did not show; see --date-order"
            )
        return "is not a date or time"

    def _fits_an_order(self, texts: pa.Array) -> bool:
        return any(text_nanos(texts, order)[0] != NO_TIME for order in ("dmy", "mdy"))


def _stamps(nanos: NDArray[np.int64]) -> Typed:
    return Typed(pa.array(nanos, TIMESTAMP), nanos == NO_TIME)
