"""What a `FrequentItems` is made with."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, Literal, Self

import msgspec

from tamis.core.errors import InputError
from tamis.core.units import Span, parse_count, parse_span, parse_zone

GROUPS = {None: 1, "hour": 24, "weekday": 7}
_LONGEST_SPAN = 100 * 365 * 86400


class Settings(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    item: tuple[str, ...] = ()
    window: Span | None = None
    half_life: Span | None = None
    tolerance: float | None = None
    baskets: bool = False
    per: Literal["hour", "weekday"] | None = None
    timezone: str = "UTC"
    interval: int | None = None
    published: bool = False

    @classmethod
    def parse(
        cls,
        item: str | Sequence[str] | None = None,
        window: float | str | None = None,
        half_life: float | str | None = None,
        tolerance: float | None = None,
        interval: int | None = None,
        **others: Any,
    ) -> Self:
        """Read options as users write them."""
        if tolerance is not None and not isinstance(tolerance, Real):
            raise InputError(f"tolerance must be a number above 0, not {tolerance!r}")
        if not isinstance(item, Iterable | None):
            raise InputError(f"item is the name of a column, or several, not {item!r}")
        return cls(
            item=(item,) if isinstance(item, str) else tuple(map(str, item or ())),
            window=None if window is None else parse_span(window, "window"),
            half_life=None if half_life is None else parse_span(half_life, "half_life"),
            tolerance=None if tolerance is None else float(tolerance),
            interval=None if interval is None else parse_count(interval, "interval", 16),
            **others,
        )

    def __post_init__(self) -> None:
        if self.window and self.half_life:
            raise InputError("give a window or a half_life, not both")
        if self.span and not 1 <= self.ticks <= _LONGEST_SPAN * 1e9:
            raise InputError("a window or half_life lies between 1ns and 100 years")
        if self.tolerance is not None and not 0 < self.tolerance < math.inf:
            raise InputError(f"tolerance must be a number above 0, not {self.tolerance!r}")
        if self.tolerance and self.baskets:
            raise InputError("the items of baskets are matched exactly; leave out the tolerance")
        if self.per not in tuple(GROUPS):
            raise InputError(f"per is 'hour' or 'weekday', not {self.per!r}")
        if self.per and not self.baskets:
            raise InputError(f"only baskets are counted per {self.per}")
        if self.interval is not None and not 16 <= self.interval <= 2**50:
            raise InputError("an interval lies between 16 and 2^50 rows")
        if len(set(self.item)) < len(self.item):
            raise InputError("an item names the same column twice")
        parse_zone(self.timezone)

    @property
    def span(self) -> Span | None:
        return self.window or self.half_life

    @property
    def timed(self) -> bool:
        """Whether event time moves the window or fades the counts."""
        return self.span is not None and self.span.timed

    @property
    def time_need(self) -> str | None:
        """What needs each row's time, if anything does."""
        if self.timed:
            return "a window in time" if self.window else "a half-life in time"
        return self.per and f"counting per {self.per}"

    @property
    def ticks(self) -> float:
        """The span in nanoseconds or rows."""
        return self.span.length * (1e9 if self.span.timed else 1) if self.span else 0.0

    @property
    def groups(self) -> int:
        return GROUPS[self.per]

    def differences(self, other: Self) -> list[str]:
        """Name what keeps two models' counts from meaning the same."""
        names = ["window", "half_life", "tolerance", "baskets", "per"]
        names += ["timezone"] * bool(self.per)
        return [name for name in names if getattr(self, name) != getattr(other, name)]
