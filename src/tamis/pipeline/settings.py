"""Tables of settings as people write them in TOML, checked and typed."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, get_type_hints

import msgspec

from tamis.core.errors import InputError, TamisError, unknown_name
from tamis.core.task import join_names

T = TypeVar("T")


def settings_of(table: object, kind: type[T]) -> T:
    """Build a dataclass from a table. An unknown key is refused, with the nearest suggested.

    Dashes in keys are underscores. A number or a list may stand for text, and text for a list.
    No message repeats a value, which could be a secret.

    >>> from tamis.miners.cluster.task import ClusterTask
    >>> task = settings_of({"half-life": 500, "columns": ["a", "b"]}, ClusterTask)
    >>> task.half_life, task.columns
    ('500', 'a,b')
    """
    if not isinstance(table, Mapping):
        raise InputError("it must be a table of keys")
    hints, fields = get_type_hints(kind), dataclasses.fields(kind)  # type: ignore[arg-type]
    known, values = {field.metadata.get("key", field.name): field.name for field in fields}, {}
    for written, value in table.items():
        if (key := str(written).replace("-", "_")) not in known:
            raise unknown_name("key", str(written), known)
        values[known[key]] = _typed(key, value, hints[known[key]])
    for field in fields:
        if field.name not in values and field.default is field.default_factory:
            raise InputError(f"the key {field.name!r} is missing")
    return kind(**values)


@contextmanager
def within(place: str) -> Iterator[None]:
    """Say where in a file the errors of a block are."""
    try:
        yield
    except TamisError as error:
        raise type(error)(f"{place}: {error}") from error


def _typed(key: str, value: Any, hint: Any) -> Any:
    others: list[Any] = []
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        others = [join_names(value)]
    elif isinstance(value, str | dict):
        others = [[value]]
    elif isinstance(value, int | float) and not isinstance(value, bool):
        others = [str(value)]
    for other in [value, *others]:
        with suppress(msgspec.ValidationError):
            return msgspec.convert(other, hint)
    try:
        return msgspec.convert(value, hint)
    except msgspec.ValidationError as error:
        raise InputError(f"{key}: {str(error).replace('`', '').replace('| null', '')}") from None
