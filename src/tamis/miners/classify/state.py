"""The arrays that a classifier keeps, and how a budget is shared among them."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tamis.core.budget import fields_of, require, within
from tamis.core.snapshot import Shapes
from tamis.jit.lanes import LANES

Floats = NDArray[np.float32]
Records = NDArray[Any]
Codes = NDArray[np.int16]

NO_CLASS = -1
MOST_ENTRIES = 16_384  # more would cost time and hardly help
_MOST_RECENT = 384

# The experts. Each gives every class a vote; the first four know nothing of the rows' order.
SHARP, BROAD, LINEAR, NETWORK, RECENT, RECENT_NEAREST, NEWEST, LAST, SUCCESSOR, RESIDUAL = range(10)
TIMELESS_EXPERTS, EXPERTS = 4, 10

# The mixers: one that is never trained, one for `predict`, and one for each band of label delay.
PRIOR, TIMELESS, FIRST_DELAY = range(3)
MIXERS = 10
CANDIDATES = 4

STATE = np.dtype(
    [
        ("next_scaling", "<i8"),
        ("right", "<i8"),
        ("majority_right", "<i8"),
        ("last_right", "<i8"),
        ("next_mark", "<i8"),
        ("mark_stride", "<i8"),
        ("drifts", "<i8"),
        ("prototypes", "<i4"),
        ("recent_slots", "<i4"),
        ("recent", "<i4"),
        ("newest", "<i4"),
        ("marks", "<i2"),
        ("mistakes", "<i2"),
        ("classes", "<i2"),
        ("last", "<i2"),
        ("majority", "<i2"),
        ("published", "<i2"),
        ("calm_rows", "<f4"),  # rows since the last drift, up to a cap
        ("usual_error", "<f4"),
        ("recent_error", "<f4"),
        ("recent_near_error", "<f4"),
        ("evidence", "<f4", (2,)),
        ("unanimous_error", "<f4"),
        ("usual_distance", "<f4"),
        ("repeats", "<f4"),  # how often a label repeats the last one
        ("chance_repeats", "<f4"),
        ("linear_energy", "<f4"),
        ("relevance_energy", "<f4"),
    ]
)
ENTRY = np.dtype([("weight", "<f4"), ("label", "<i2"), ("merit", "<i2")])
CLASS = np.dtype(
    [
        ("actual", "<i8"),
        ("predicted", "<i8"),
        ("right", "<i8"),
        ("residual", "<f4"),
        ("successor_trust", "<f4"),
        ("successor", "<i2"),
        ("held", "<i2"),
    ]
)
MIXER = np.dtype([("weights", "<f4", (EXPERTS,)), ("energy", "<f4")])
MISTAKE = np.dtype([("rows", "<i8"), ("actual", "<i2"), ("predicted", "<i2")])
MARK = np.dtype([(name, "<i8") for name in ("rows", "right", "majority_right", "last_right")])
DRIFT = np.dtype([("rows", "<i8"), ("error_before", "<f4"), ("error_after", "<f4")])

BALLOT = np.dtype(
    [
        ("rows", "<i8"),  # learnt before it, or `UNCAST` for a row that is yet to be predicted
        ("idle", "<i8"),
        ("votes", "<f4", (CANDIDATES, EXPERTS)),
        ("candidates", "<i2", (CANDIDATES,)),
        ("guess", "<i2"),
        ("unanimous", "<i2"),
        ("last", "<i2"),
        ("majority", "<i2"),
    ]
)
"""How a row was predicted, kept until its label says how good each vote was."""
UNCAST = -1
NO_BALLOTS = np.empty(0, BALLOT)
NO_SHARES = np.empty((0, 0), np.float32)


class Model(NamedTuple):
    """A classifier's arrays. Python passes them as a plain tuple, which Numba types faster."""

    control: Records
    trace: Records
    scaler: NDArray[np.float64]
    state: Records
    points: Floats  # the ring of recent rows, then the prototypes
    entries: Records
    classes: Records
    mixers: Records
    relevance: Floats  # logarithms, then the factors by which features are stretched
    linear: Floats  # class by input; empty if the budget is too small
    network: Floats  # a row for each input, then one for each class; may be empty too
    mistakes: Records
    marks: Records
    drifts: Records


def recent_slots(capacity: int) -> int:
    """Return how many of the entries hold the latest rows."""
    return 0 if capacity < 3 * LANES else min(max(capacity // 64, 1) * LANES, _MOST_RECENT)


def entry_bytes(width: int) -> int:
    """Return what a prototype, or a recent row, takes."""
    return 4 * width + ENTRY.itemsize


def shapes(width: int, classes: int, memory: int, spare: int, capacity: int) -> Shapes:
    """Return the arrays for this many features, class slots and entries.

    `spare` is the budget less the names that it must hold. The networks get a share of what
    the least model leaves of that, or nothing.
    """
    floats = np.dtype("<f4")
    inputs = (width // LANES + 1) * LANES  # the features and a constant, in whole lanes
    spare -= 2560 + 140 * width + 56 * classes
    has_linear = 4 * classes * inputs <= spare * 0.8
    has_network = has_linear and 4 * LANES * (width + 1 + classes) <= spare / 5
    return {
        "state": (STATE, (1,)),
        "points": (floats, (capacity // LANES, width, LANES)),
        "entries": (ENTRY, (capacity,)),
        "classes": (CLASS, (classes,)),
        "mixers": (MIXER, (MIXERS,)),
        "relevance": (floats, (2, inputs)),
        "linear": (floats, (classes * has_linear, inputs)),
        "network": (floats, ((width + 1 + classes) * has_network, LANES)),
        "mistakes": (MISTAKE, (min(classes * (classes - 1), memory // 256, 4096),)),
        "marks": (MARK, (2 * min(max(memory // 4096, 1), 64),)),
        "drifts": (DRIFT, (min(max(memory // 4096, 2), 256),)),
    }


def check(model: Model, labels: int) -> None:
    """Refuse loaded arrays whose counts or codes would lead a kernel out of bounds."""
    state, capacity = fields_of(model.state), len(model.entries)
    # The controller and the scaler have checks of their own.
    tables = (model.trace, model.state, model.entries, model.classes, model.mixers, model.drifts)
    floats = [model.relevance, model.linear, model.network, *_fields(tables, "<f4")]
    finite = np.isfinite(model.points).all() and np.isfinite(_joined(floats)).all()
    require(finite, "a value is not finite")
    counts: list[Any] = [[state[name] for name in _names(STATE, "<i8")]]
    counts += _fields((model.classes, model.mistakes, model.marks, model.drifts), "<i8")
    require(within(_joined(counts), 0, 2**56), "a count is out of range")
    ring = state["recent_slots"]
    require(
        state["classes"] == labels <= len(model.classes)
        and ring in range(0, capacity, LANES)
        and 0 <= state["prototypes"] <= capacity - ring
        and 0 <= state["recent"] <= ring
        and 0 <= state["newest"] < max(ring, 1)
        and 0 <= state["marks"] < len(model.marks)
        and 0 <= state["mistakes"] <= len(model.mistakes),
        "a count is out of range",
    )
    mistakes = model.mistakes
    codes = [model.entries["label"], model.classes["successor"], mistakes["actual"]]
    require(
        within(_joined([*codes, mistakes["predicted"]]), 0, max(labels, 1))
        and all(-(labels == 0) <= state[name] < labels for name in ("last", "majority")),
        "a class is unknown",
    )
    require(model.classes["actual"].sum() == model.control[0]["rows"], "rows do not add up")


def _fields(tables: tuple[Records, ...], kind: str) -> list[Any]:
    return [table[name] for table in tables for name in _names(table.dtype, kind)]


@cache
def _names(dtype: np.dtype[Any], kind: str) -> list[str]:
    return [name for name in dtype.names or () if dtype[name].base == kind]


def _joined(parts: list[Any]) -> NDArray[Any]:
    """Return all the values as one array, which is tested sooner than many small ones."""
    return np.concatenate(parts, axis=None)
