"""What a clusterer stores."""

from typing import Annotated

import msgspec
import numpy as np

from tamis.core.errors import InputError
from tamis.core.snapshot import Shapes
from tamis.core.units import Span
from tamis.jit.lanes import LANES

MOST_CENTRES = 16_384
RECENT_TIMES = 5
NO_OWNER = -1
HINTED = -2  # an owner of `HINTED - id` is a hint; see hints.py
ID_LIMIT = 2**31 - 1
UNKNOWN = np.float32(-0.0)
"""A centre's place in a column that none of its rows had: at the mean, wherever that goes."""

STATE = np.dtype(
    [
        ("count", "<i4"),  # centres held
        ("limit", "<i4"),
        ("vector", "<i4"),  # centres in one of the paper's vectors; only the newest is searched
        ("kept", "<i4"),  # centres that the last integration left; later slots are newborn
        ("stride", "<i4"),  # see anchors.py; 0 while they are not in use
        ("next_id", "<i4"),
        ("due", "<i8"),  # the row count at which the kernel must pause
        ("rows_before_interval", "<i8"),
        ("missing", "<i8"),
        ("events", "<i8"),
        ("near", "<f8"),  # a centre born within this squared distance of another takes its hint
        ("now", "<f8"),  # seconds of event time gone by
        ("latest", "<f8"),
        ("recent", "<f8", (RECENT_TIMES,)),
    ]
)
# `spread` is the mean squared distance of a centre's rows from it; `owner` is a cluster's id.
TALLY = np.dtype([("weight", "<f8"), ("spread", "<f4"), ("owner", "<i4")])
EVENT = np.dtype([("rows", "<i8"), ("kind", "u1"), ("cluster", "<i4"), ("other", "<i4")])

_LEAST_INDEXED = 8 * LANES
_MOST_ANCHORS = 256


class Settings(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, frozen=True):
    """The options that a clusterer was made with."""

    k: Annotated[int, msgspec.Meta(ge=1, le=MOST_CENTRES)] | None = None
    scale: bool = True
    half_life: Span | None = None
    interval: Span | None = None
    max_centers: Annotated[int, msgspec.Meta(ge=2)] | None = None
    published: bool = False

    def __post_init__(self) -> None:
        if not all(1e-9 <= span.length < 2**62 for span in (self.half_life, self.interval) if span):
            raise InputError("a half_life or interval is out of range")

    @property
    def timed(self) -> bool:
        """Whether frames count event time."""
        return any(span.timed for span in (self.half_life, self.interval) if span)


def shapes(width: int, memory: int, capacity: int, published: bool) -> Shapes:
    """Return the arrays for `capacity` centres of `width` features."""
    indexed = capacity >= _LEAST_INDEXED and not published
    anchors = min(2 * LANES * -(-capacity // 512), _MOST_ANCHORS) if indexed else 0
    return {
        "state": (STATE, (1,)),
        "centres": (np.dtype("<f4"), (capacity // LANES, width, LANES)),
        "tallies": (TALLY, (capacity,)),
        "anchors": (np.dtype("<f4"), (anchors // LANES, width + 3, LANES)),
        "pools": (np.dtype("<f4"), (anchors, width + 1)),
        "events": (EVENT, (min(max(memory // 512, 8), 1024),)),
    }
