"""Numbers as people write them: decimal commas, thousands marks, brackets and units."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tamis.columns.buffers import (
    only,
    present,
    text_array,
    text_bytes,
    translated,
    truths,
    values_of,
)
from tamis.columns.numbers import PLAIN_NUMBER

MISSING_TEXTS = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", "?"}
)
MISSING_NUMBERS = MISSING_TEXTS | {
    "na", "Na", "N/a", "n.a.", "NAN", "-nan", "NaT", "Null", "nil", "None", "none", "\\N", ".",
    "-", "--", "---", "–", "—", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!",
}  # fmt: skip
_MISSING = text_array(sorted(MISSING_NUMBERS))
_SWAPPED_MARKS = bytes.maketrans(b".,", b",.")
_GROUP_MARK = "[, '\u2019]"
_GROUPED = rf"^[-+]?[1-9]\d{{0,2}}((,\d\d)*{_GROUP_MARK}\d\d\d)+(\.\d*)?$"
_SURE_POINT = re.compile(r"\.(?!\d{3}(?!\d))\d|(?<!\d)0\.\d")
_NEGATIVES = (r"^−(.+)$", r"^\(([\d.].*)\)$", r"^([\d.].*)-$")
_PREFIXES = {"": 1, "n": 1e-9, "µ": 1e-6, "u": 1e-6, "m": 1e-3, "c": 1e-2, "h": 1e2, "k": 1e3}
_PREFIXES |= {"K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_PREFIXES |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
_WITH_UNIT = re.compile(
    r"-?([$€£¥] ?)?-?[\d.,]*\d(\s?[%€$£]|\s?°[CF]?|\s[a-zA-Zµ][a-zA-Z/²³]{0,4})?"
)


@dataclass
class Numerals:
    """One way of writing numbers.

    >>> Numerals(",").read(pa.array(["1.234,5", "(2)", "n/a", "1.5"]))
    (array([1234.5,   -2. ,    nan,    nan]), array([False, False, False,  True]))
    """

    mark: str | None = "."
    """The decimal mark. With None, either is read where that leaves no doubt."""
    unit: str = ""
    """A sign such as "$" or "kg" that may stand beside each number. "mg" is converted to it."""
    dressed: bool = False
    """Whether a number has come with more than a decimal mark, so that Arrow cannot read it."""
    _clean: bool = True

    def read(self, texts: pa.Array) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Return the numbers, NaN where there is none, and where a cell is not merely missing."""
        if self.mark is None and any(mark in text_bytes(texts)[1] for mark in (b".", b",")):
            point, comma = (Numerals(mark, self.unit).read(texts) for mark in ".,")
            doubtful = np.abs(point[0] - comma[0]) > 0
            numbers = np.where(doubtful, np.nan, np.fmax(point[0], comma[0]))
            return numbers, doubtful | (point[1] & comma[1])
        strays = np.zeros(len(texts), np.bool_)
        # A cast that fails is slow, so it is not tried again. The result is the same either way.
        if self._clean:
            with suppress(pa.ArrowInvalid):
                return _cast(self._pointed(texts)), strays
            self._clean = False
        with suppress(pa.ArrowInvalid):
            # Most often the trouble is only cells such as NA, and those end in no digit.
            _cast(self._pointed(_without_missing(texts[:32])))
            return _cast(self._pointed(_without_missing(texts))), strays
        texts = self._pointed(_without_missing(pc.utf8_trim_whitespace(texts)))
        with suppress(pa.ArrowInvalid):
            _cast(texts[:32])
            return _cast(texts), strays
        plain = truths(pc.match_substring_regex(texts, PLAIN_NUMBER))
        numbers = _cast(only(texts, plain)).copy()
        others = np.flatnonzero(~plain & present(texts))
        bare, factors = self._without_unit(texts.take(others))
        cleaned = _undressed(bare)
        readable = truths(pc.match_substring_regex(cleaned, PLAIN_NUMBER))
        numbers[others] = _cast(only(cleaned, readable)) * factors
        self.dressed |= bool(readable.any())
        strays[others] = ~readable & ~truths(pc.match_substring_regex(cleaned, "(?i)^[-+]?nan$"))
        return numbers, strays

    def _pointed(self, texts: pa.Array) -> pa.Array:
        return translated(texts, _SWAPPED_MARKS) if self.mark == "," else texts

    def _without_unit(self, texts: pa.Array) -> tuple[pa.Array, NDArray[np.float64] | float]:
        """Return the cells without their unit, and what their numbers are to be multiplied by."""
        if not self.unit:
            return texts, 1.0
        multiples = _multiples_of(self.unit)
        suffixes = pc.struct_field(pc.extract_regex(texts, r"(?P<unit>\pL[\pL/]*)$"), 0)
        places = pc.index_in(suffixes, text_array(multiples))
        bare = pc.if_else(
            places.is_valid(),
            pc.replace_substring_regex(texts, r"\pL[\pL/]*$", ""),
            pc.replace_substring(texts, self.unit, ""),
        )
        factors = np.array([*multiples.values(), 1.0])[values_of(places, np.int32, -1)]
        return pc.utf8_trim_whitespace(bare), factors


def _multiples_of(unit: str) -> dict[str, float]:
    """Return how many of a unit the same unit is, with each prefix.

    >>> _multiples_of("kW")["W"], _multiples_of("B")["KiB"]
    (0.001, 1024.0)
    """
    if not re.fullmatch("[a-zA-Zµ/]+", unit):
        return {}
    bases = {
        unit.removeprefix(prefix): size
        for prefix, size in _PREFIXES.items()
        if unit.startswith(prefix) and unit != prefix
    }
    return {
        prefix + base: size / own
        for base, own in bases.items()
        for prefix, size in _PREFIXES.items()
    }


def _undressed(texts: pa.Array) -> pa.Array:
    texts = pc.replace_substring_regex(texts, "[\u00a0\u202f\u2009]", " ")
    texts = pc.replace_substring_regex(texts, "^([-+]) +", r"\1")
    for negative in _NEGATIVES:
        texts = pc.replace_substring_regex(texts, negative, r"-\1")
    grouped = pc.match_substring_regex(texts, _GROUPED)
    return pc.if_else(grouped, pc.replace_substring_regex(texts, _GROUP_MARK, ""), texts)


def _without_missing(texts: pa.Array) -> pa.Array:
    edges, data = text_bytes(texts)
    last = np.frombuffer(b" " + data, np.uint8)[edges[1:]]
    wordy = np.flatnonzero((last - np.uint8(ord("0")) > 9) | (edges[1:] == edges[:-1]))
    keep = np.ones(len(texts), np.bool_)
    keep[wordy] = ~truths(pc.is_in(texts.take(wordy), _MISSING))
    return only(texts, keep)


def _cast(texts: pa.Array) -> NDArray[np.float64]:
    return values_of(texts.cast(pa.float64()), np.float64, np.nan)


class Survey(NamedTuple):
    """What a column's first cells show of its numbers."""

    numbers: int
    numeric: bool
    unit: str
    units: list[str]
    """The units that stand beside the numbers, though they may have no one `unit` in common."""
    mark: str | None = None
    """The decimal mark, if some cell can be read with only one."""
    doubtful: str | None = None
    """A cell such as 1,234, which can be read with either."""
    fixed: bool = False
    """Whether all the numbers are like that, as if written with three decimals."""


def survey(texts: pa.Array) -> Survey:
    """Read a column's first cells with each decimal mark."""
    point, point_strays = Numerals(".").read(texts)
    units = _units_in(texts.filter(point_strays)) if point_strays.any() else []
    if unit := _unit_of(units):
        point, point_strays = Numerals(".", unit).read(texts)
    data = text_bytes(texts)[1]
    if not point_strays.any() and b"," not in data and _shows_point(texts):
        return Survey(int((~np.isnan(point)).sum()), True, unit, units, mark=".")
    comma, comma_strays = Numerals(",", unit).read(texts)
    lead = int(comma_strays.sum()) - int(point_strays.sum())
    values, strays = (comma, comma_strays) if lead < 0 else (point, point_strays)
    values = values[~np.isnan(values)]
    doubtful = np.flatnonzero((point != comma) & ~np.isnan(point) & ~np.isnan(comma))
    return Survey(
        len(values),
        _is_numeric(values, texts.filter(strays)),
        unit,
        units,
        mark="." if lead > 0 else "," if lead < 0 else None,
        doubtful=texts[int(doubtful[0])].as_py().strip() if len(doubtful) else None,
        fixed=len(doubtful) == len(values),
    )


def _shows_point(texts: pa.Array) -> bool:
    """Tell at little cost whether some point cannot be one between thousands."""
    return any(_SURE_POINT.search(cell or "") for cell in texts[:16].to_pylist())


def _is_numeric(values: NDArray[np.float64], strays: pa.Array) -> bool:
    """Tell numbers with some bad cells from words of which some happen to be numbers."""
    if len(values) == 0 or len(strays) > len(values):
        return False
    if len(strays) <= max(2, 0.05 * len(values)):
        return len(strays) < len(values) or len(strays) == 1
    # Such as measurements, with "ERR" where a sensor failed.
    fractions = bool((values != np.floor(values)).any())
    return fractions or (len(strays.unique()) <= 3 and len(set(values.tolist())) > 20)


def _units_in(texts: pa.Array) -> list[str]:
    """Return the units, shortest first, if nearly all of these cells are a number with one."""
    cells = [cell.strip()[:80] for cell in texts.drop_null()[:256].to_pylist()]
    hits = filter(None, map(_WITH_UNIT.fullmatch, cells))
    units = Counter(unit for hit in hits if (unit := (hit[1] or hit[2] or "").strip()))
    if units.total() < max(2, 0.9 * len(cells)):
        return []
    (usual, count), *_ = units.most_common(1)
    related = units.keys() & _multiples_of(usual)
    kept = related or {usual} if count >= 0.9 * len(cells) else units.keys()
    return sorted(kept, key=lambda unit: (len(unit), unit))


def _unit_of(units: list[str]) -> str:
    """Return the one unit to which all of these can be converted."""
    return units[0] if units and set(units[1:]) <= _multiples_of(units[0]).keys() else ""
