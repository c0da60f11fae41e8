"""What a clusterer stores, and the checks on loading it."""

from enum import IntEnum
from operator import le
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tamis.columns.neighbours import EMPTY, from_blocks
from tamis.columns.scaler import FARTHEST
from tamis.core.budget import fields_of, require, within
from tamis.core.errors import InputError
from tamis.core.snapshot import Arrays, Shapes
from tamis.core.units import Span
from tamis.jit.lanes import LANES

MOST_CENTRES = 16_384
RECENT_TIMES = 5
NO_OWNER = -1
BORN = -2
"""Until a centre is put in a cluster, its owner is `BORN` less the row at which it was born."""
ID_LIMIT = 2**31 - 1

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
        ("blur", "<f8"),  # what the columns' steps add to a squared radius
        ("now", "<f8"),  # seconds of event time gone by
        ("latest", "<f8"),
        ("recent", "<f8", (RECENT_TIMES,)),
        # The clusters when they were last searched for; see following.py.
        ("next_search", "<i8"),  # until this row count, integrations follow them too
        ("trusted", "<i4"),  # how many there were, or 0 if they are not to be followed
        ("error", "<f4"),  # the mean squared radius
        ("widest", "<f4"),  # the largest
        ("strays", "<f4"),  # the share of the rows in no cluster
        ("log_scale", "<f4"),
    ]
)
FOLLOWING_BYTES = 28  # the end of the state, from `next_search`
# `spread` is the mean squared distance of a centre's rows from it; `owner` is a cluster's id.
TALLY = np.dtype([("weight", "<f8"), ("spread", "<f4"), ("owner", "<i4")])
EVENT = np.dtype([("rows", "<i8"), ("kind", "u1"), ("cluster", "<i4"), ("other", "<i4")])
LENGTH, START, GATE = -3, -2, -1  # an anchor's squared length, first slot and squared radius
CONTROL_AT, TRACE_AT, SCALER_AT, STATE_AT, CENTRES_AT, TALLIES_AT = range(6)  # places in the buffer
ANCHORS_AT, POOLS_AT, EVENTS_AT, PRESENT_AT = range(6, 10)

_LEAST_INDEXED = 8 * LANES
_MOST_ANCHORS = 256


class Kind(IntEnum):
    """What happened to a cluster. A split comes from `other`, and a merge goes into it."""

    BIRTH = 0
    SPLIT = 1
    MERGE = 2
    DEATH = 3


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
        if len({span.timed for span in (self.half_life, self.interval) if span}) > 1:
            raise InputError("half_life and interval must both count rows, or both be durations")

    @property
    def timed(self) -> bool:
        """Whether frames count event time."""
        return any(span.timed for span in (self.half_life, self.interval) if span)


def shapes(width: int, memory: int, capacity: int, published: bool, gappy: int) -> Shapes:
    """Return the arrays for `capacity` centres of `width` features.

    Once a cell has been missing, `gappy` is the number of columns, and `present` holds the share
    of a centre's rows that had each.
    """
    indexed = capacity >= _LEAST_INDEXED and not published
    anchors = min(2 * LANES * -(-capacity // 512), _MOST_ANCHORS) if indexed else 0
    return {
        "state": (STATE, (1,)),
        "centres": (np.dtype("<f4"), (capacity // LANES, width, LANES)),
        "tallies": (TALLY, (capacity,)),
        "anchors": (np.dtype("<f4"), (anchors // LANES, width + 3, LANES)),
        "pools": (np.dtype("<f4"), (anchors, width + 1)),
        "events": (EVENT, (min(max(memory // 512, 8), 1024),)),
    } | ({"present": (np.dtype("<f4"), (capacity, gappy))} if gappy else {})


def upgraded(stored: Arrays, columns: NDArray[np.int64]) -> Arrays:
    """Return a snapshot's arrays in today's form. `columns` has each one's first feature.

    Release 0.1.0 had a shorter state, and -0.0 for a cell that none of a centre's rows had.
    """
    if stored["state"].itemsize != STATE.itemsize - FOLLOWING_BYTES:
        return stored
    state = np.frombuffer(stored["state"].tobytes().ljust(STATE.itemsize, b"\0"), STATE)
    points = from_blocks(stored["centres"], len(stored["tallies"]))[:, columns]
    unknown = (points == 0) & np.signbit(points)
    present = {"present": (~unknown).astype(np.float32)} if unknown.any() else {}
    return {**stored, "state": state, **present}


def limits(capacity: int, settings: Settings) -> tuple[int, int]:
    """Return how many centres it may hold, and how many make one of the paper's vectors."""
    quarter = max(capacity // 4, 2 * (settings.k or 1), LANES)
    vector = min(-(-quarter // LANES) * LANES, capacity) if settings.published else capacity
    return min(capacity, settings.max_centers or capacity), vector


def check(arrays: dict[str, NDArray[Any]], settings: Settings) -> None:
    """Refuse loaded arrays that the kernels could not safely run on."""
    state = fields_of(arrays["state"])
    count, blocks, anchors = state["count"], arrays["centres"], arrays["anchors"]
    expected = limits(len(arrays["tallies"]), settings)
    require((state["limit"], state["vector"]) == expected, "its limits are wrong")
    require(0 <= state["kept"] <= count <= state["limit"], "it has too many centres")
    counts = [state[name] for name in ("next_id", "missing", "events", "due", "next_search")]
    require(min(counts) >= 0 and max(counts) <= 2**62, "a count is out of range")
    held = arrays["tallies"][:count]
    require(max(state["next_id"], held["owner"].max(initial=0)) < ID_LIMIT, "an id is out of range")
    require(0 <= state["now"] < 1e30 and state["recent"].max() < 1e30, "its clock is wrong")
    points = from_blocks(blocks, len(blocks) * LANES)
    require(
        within(points[:count], -2 * FARTHEST, 2 * FARTHEST)
        and (points[count:] == np.float32(EMPTY)).all()
        and within(held["weight"], 0, 2.0**63)
        and within(held["spread"], 0, np.inf),
        "a centre is out of range",
    )
    require(0 <= state["blur"] < np.inf, "its steps are out of range")
    require(within(arrays.get("present", np.zeros(0)), 0, 1.001), "a share is out of range")
    starts = [0, *anchors[:, START].ravel().tolist(), count]
    require(
        all(map(le, starts, starts[1:]))
        and len(arrays["pools"]) == len(anchors) * LANES
        and within(arrays["pools"], -1e20, 1e20)
        and 0 <= state["stride"] <= 1024 * len(anchors),
        "an anchor is out of range",
    )
    require(arrays["events"]["kind"].max(initial=0) < len(Kind), "an event is unknown")
