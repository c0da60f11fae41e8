"""Hypothesis constraints: the queries that a sieve must keep, each within its own bound."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from tamis.core.errors import InputError, unknown_name
from tamis.core.files import StrPath, read_toml
from tamis.sieving.query import Query, parse_query

DISTANCES = ("relative", "absolute", "model")
MOST_HYPOTHESES = 256


@dataclass(frozen=True)
class Hypothesis:
    """A query, and the greatest mean distance allowed between its full and sieved answers."""

    query: Query
    error: float
    distance: str
    name: str = field(compare=False)

    @classmethod
    def of(
        cls, query: str, error: float, distance: str = "relative", name: str | None = None
    ) -> "Hypothesis":
        """Parse and check one. Under the model distance, the query is what is forecast."""
        if distance not in DISTANCES:
            raise unknown_name("distance", str(distance), DISTANCES)
        parsed = parse_query(query, per_step=distance == "model")
        if parsed.top and distance == "absolute":
            raise InputError("a top list's distance is the share that it misses, never absolute")
        most = math.inf if distance == "absolute" else 1
        is_number = isinstance(error, Real) and not isinstance(error, bool)
        if not is_number or not 0 < error <= most or math.isinf(error):
            wanted = "above 0" if distance == "absolute" else "in (0, 1], such as 0.05 for 5%"
            raise InputError(f"the error bound δ is a number {wanted}, not {error!r}")
        usual = f"forecast of {parsed.text}" if distance == "model" else parsed.text
        return cls(parsed, float(error), distance, name or usual)


class _Entry(msgspec.Struct):
    query: str
    error: float
    distance: str = "relative"
    name: str | None = None


def read_hypotheses(source: StrPath | Iterable[Mapping[str, Any]]) -> list[Hypothesis]:
    """Read a TOML file of `[[hypothesis]]` tables, or the same tables as a list of dicts."""
    entries = _read_file(Path(source)) if isinstance(source, str | PathLike) else source
    if not isinstance(entries, list | tuple) or not 1 <= len(entries) <= MOST_HYPOTHESES:
        raise InputError(
            f"hypotheses are 1 to {MOST_HYPOTHESES} [[hypothesis]] tables, "
            "each with a query and an error"
        )
    hypotheses = []
    for number, entry in enumerate(entries, start=1):
        try:
            for key in entry if isinstance(entry, Mapping) else ():
                if key not in _Entry.__struct_fields__:
                    raise unknown_name("key", str(key), _Entry.__struct_fields__)
            hypotheses.append(
                Hypothesis.of(*msgspec.structs.astuple(msgspec.convert(entry, _Entry)))
            )
        except (msgspec.ValidationError, InputError) as error:
            raise InputError(f"hypothesis {number}: {error}") from error
    return hypotheses


def _read_file(path: Path) -> Any:
    tables = read_toml(path)
    for key in tables.keys() - {"hypothesis"}:
        raise unknown_name(f"table in {path} named", key, ["hypothesis"])
    return tables.get("hypothesis")
