"""The arrays that a classifier keeps, and how a budget is shared among them.

They are views of one buffer. Kernels take the buffer and reach an array as `points_of(buffer)`.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tamis.core.budget import fields_of, require, within
from tamis.core.buffer import Buffer, accessor, view, views
from tamis.core.granularity import CONTROL
from tamis.core.snapshot import Arrays, Shapes
from tamis.core.trace import TRACE
from tamis.jit.lanes import LANES

Floats = NDArray[np.float32]
Records = NDArray[Any]
Codes = NDArray[np.int16]
widen: Any = np.int64
"""Brings an integer to the one type that kernels are compiled for; `int` would keep its width."""

NO_CLASS = -1
MOST_ENTRIES = 16_384  # more would cost time and hardly help
FAR = 1e25
TOUCHING = 1e-9  # added to distances, so that their ratios are defined
CANDIDATES = 4

# The voters, each in a lane of its own. Those before `RECENT` know nothing of the rows' order.
SHARP, BROAD, LIFT, RATE, RULES = range(5)
RECENT, RECENT_NEAREST, NEWEST, LAST, SUCCESSOR, TREND = range(5, 11)
VOTERS = 11
TRUST = LANES - 1  # the lane in which a mixer keeps how far it is believed over the base rates

# The mixers: for rows in any order, for rows that only the prototypes were asked about, one that
# is never trained, and one for each band of label delay.
TIMELESS, CLEAR, FIXED, FIRST_DELAY = range(4)
DELAY_BANDS = 8

# Rows of `rules`, which has a column for each rule.
REGION, FEATURE, LOW, HIGH, SHARE = range(5)
# Rows of `row`: the scaled row, its stretch (0 where a cell is missing), and so on.
POINT, STRETCH, SHIFT, CHANGE = range(4)
# Rows of `near`, which has the nearest prototype of each lane.
DISTANCES, BLOCKS, LABELS = range(3)
# Rows of `shares`, which has a column for each class.
FINAL, MIXED, BY_RULES, BY_TREND = range(4)
# Rows of `levels`: the running mean of all rows, and of the labelled ones as their labels came.
SEEN, LEARNT = range(2)

STATE = np.dtype(
    [
        ("next_scaling", "<i8"),
        ("right", "<i8"),
        ("majority_right", "<i8"),
        ("last_right", "<i8"),
        ("next_mark", "<i8"),
        ("mark_stride", "<i8"),
        ("drifts", "<i8"),
        ("concept_start", "<i8"),
        ("origin", "<i8", (4,)),  # the mark from which the history runs: 0, or the latest merge
        ("scored", "<i8"),  # rows whose probabilities were known when their labels came
        ("loss", "<f8"),
        ("base_loss", "<f8"),
        ("mass", "<f8"),  # the rows' weights
        ("random", "<u4"),
        ("prototypes", "<i4"),
        ("recent_slots", "<i4"),
        ("recent", "<i4"),
        ("newest", "<i4"),
        ("room", "<i4"),  # for prototypes: what the ring and the shelves leave
        ("shelf_slots", "<i4"),
        ("marks", "<i2"),
        ("mistakes", "<i2"),
        ("classes", "<i2"),
        ("last", "<i2"),
        ("majority", "<i2"),
        ("published", "<i2"),
        ("balanced", "<i2"),
        ("rules", "<i2"),
        ("trials", "<i2"),
        ("neglected", "<i2"),  # classes that unanimous prototypes overlook too often
        ("shelf", "<i2"),  # the one that the present concept came from, or -1
        ("recalling", "<i2"),  # rows for which shelved concepts may still prove themselves
        ("fruitless", "<i2"),  # concepts shelved since one was recalled
        ("recalls", "<i4"),
        ("threshold", "<f4"),
        ("lead", "<f4"),  # log loss gained over the base rates, since it was last behind them
        ("calm_rows", "<f4"),  # rows since the last drift, up to a cap
        ("usual_error", "<f4"),
        ("recent_error", "<f4"),
        ("recent_near_error", "<f4"),
        ("evidence", "<f4", (2,)),
        ("unanimous_error", "<f4"),
        ("usual_distance", "<f4"),
        ("repeats", "<f4"),  # how often a label repeats the last one
        ("chance_repeats", "<f4"),
        ("relevance_energy", "<f4"),
    ],
    align=True,
)
ENTRY = np.dtype([("weight", "<f4"), ("label", "<i2"), ("merit", "<i2")])
CLASS = np.dtype(
    [
        ("actual", "<i8"),
        ("predicted", "<i8"),
        ("right", "<i8"),
        ("mass", "<f8"),
        ("log_mass", "<f4"),
        ("cost", "<f4"),  # of missing one of its rows
        ("claims", "<f4"),  # rows whose nearest prototype was one of its own
        ("hits", "<f4"),
        ("lift", "<f4"),  # the logarithm of how much likelier such a claim makes it
        ("overlooked", "<f4"),
        ("successor_trust", "<f4"),
        ("successor", "<i2"),
        ("held", "<i2"),
    ]
)
TRIAL = np.dtype(
    [("centre", "<f4")]
    + [(name, "<i2") for name in ("region", "feature", "label", "rows", "repeats")],
    align=True,
)
SHELF = np.dtype(
    [("since", "<i8"), ("error", "<f4"), ("evidence", "<f4")]
    + [(name, "<i2") for name in ("prototypes", "rules", "lead", "filled")]
)
MISTAKE = np.dtype([("rows", "<i8"), ("actual", "<i2"), ("predicted", "<i2")])
MARK = np.dtype([(name, "<i8") for name in ("rows", "right", "majority_right", "last_right")])
DRIFT = np.dtype([("rows", "<i8"), ("error_before", "<f4"), ("error_after", "<f4")])
POLL = np.dtype([("nearest", "<f4"), ("unanimous", "<i2"), ("depth", "<i2")])
"""What is known of the row in hand. `depth` says who has voted."""
UNASKED, PROTOTYPES_ASKED, TIMELESS_ASKED, STREAM_ASKED = range(4)

BALLOT = np.dtype(
    [
        ("rows", "<i8"),  # learnt before it, or `UNCAST` for a row that is yet to be predicted
        ("idle", "<i4"),
        ("weight", "<f4"),
        ("votes", "<i2", (CANDIDATES, LANES)),
        ("final", "<f4", (CANDIDATES,)),
        ("mixed", "<f4", (CANDIDATES,)),
        ("candidates", "<i2", (CANDIDATES,)),
        ("guess", "<i2"),
        ("unanimous", "<i2"),
        ("last", "<i2"),
        ("majority", "<i2"),
    ]
)
"""How a row was predicted, kept until its label says how good each vote was."""
UNCAST = -1


class State(NamedTuple):
    """A classifier's buffer, and its arrays in the order of the buffer's directory."""

    buffer: Buffer
    control: Records
    trace: Records
    scaler: NDArray[np.float64]
    state: Records
    entries: Records
    classes: Records
    mistakes: Records
    marks: Records
    drifts: Records
    ranks: NDArray[np.uint32]  # by class: other rows and its own, by the probability given to it
    trials: Records
    shelves: Records
    points: Floats  # the ring of recent rows, the prototypes, and at the end the shelves
    mixers: Floats  # each one's weights, then the squares of their recent gradients
    relevance: Floats  # logarithms, then the factors by which features are stretched
    rules: Floats
    weights: Floats  # class by input, and then their curvature; empty in a small budget
    trial_sums: Floats
    trend: Floats  # like `weights`, for each feature's change from its level
    levels: Floats


STORED = State._fields[1:]
_OF_ONE_ROW = ("answer", "label", "no_ballots")  # the arguments of `run_rows` for a single row
SCRATCH = ("raw", "poll", "votes", "row", "near", "inputs", "shares", "reach", *_OF_ONE_ROW)
"""The arrays after the stored ones. They hold the row in hand, and are not stored."""


_FORMS: dict[str, tuple[int, np.dtype[Any], int]] = {}


def _reader(name: str, dtype: Any, ndim: int) -> Any:
    place = (*STORED, *SCRATCH).index(name)
    _FORMS[name] = place, np.dtype(dtype), max(ndim, 1)
    return accessor(place, np.dtype(dtype), ndim)


class Views(Mapping[str, NDArray[Any]]):
    """A buffer's arrays by name, made when asked for. Kept, they would outweigh a small model."""

    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer

    def __getitem__(self, name: str) -> NDArray[Any]:
        return view(self._buffer, *_FORMS[name])

    def __iter__(self) -> Iterator[str]:
        return iter((*STORED, *SCRATCH))

    def __len__(self) -> int:
        return len(_FORMS)


control_of = _reader("control", CONTROL, 1)
trace_of = _reader("trace", TRACE, 1)
scaler_of = _reader("scaler", "f8", 2)
state_of = _reader("state", STATE, 0)
entries_of = _reader("entries", ENTRY, 1)
classes_of = _reader("classes", CLASS, 1)
mistakes_of = _reader("mistakes", MISTAKE, 1)
marks_of = _reader("marks", MARK, 1)
drifts_of = _reader("drifts", DRIFT, 1)
ranks_of = _reader("ranks", "u4", 3)
trials_of = _reader("trials", TRIAL, 1)
shelves_of = _reader("shelves", SHELF, 1)
points_of = _reader("points", "f4", 3)
mixers_of = _reader("mixers", "f4", 3)
relevance_of = _reader("relevance", "f4", 2)
rules_of = _reader("rules", "f4", 2)
weights_of = _reader("weights", "f4", 3)
trial_sums_of = _reader("trial_sums", "f4", 3)
trend_of = _reader("trend", "f4", 3)
levels_of = _reader("levels", "f4", 2)
raw_of = _reader("raw", "f8", 2)
poll_of = _reader("poll", POLL, 0)
votes_of = _reader("votes", "f4", 2)
shares_of = _reader("shares", "f4", 2)
row_of = _reader("row", "f4", 2)
near_of = _reader("near", "f4", 2)
inputs_of = _reader("inputs", "f4", 1)
answer_of = _reader("answer", "f4", 2)
label_of = _reader("label", "i2", 1)
no_ballots_of = _reader("no_ballots", BALLOT, 1)
reach_of = _reader("reach", "f4", 1)

_STORED_FORMS = [_FORMS[name][1:] for name in STORED]


def named(buffer: Buffer) -> State:
    """Return a buffer's stored arrays by name."""
    return State(buffer, *views(buffer, _STORED_FORMS))


_MOST_RECENT = 320
_MOST_RULES, _MOST_TRIALS, _MOST_SHELVES = 256, 60, 4


class Sizes(NamedTuple):
    """The lengths of the arrays, but for the number of entries."""

    classes: int
    mistakes: int
    marks: int
    drifts: int
    mixers: int
    bins: int = 0
    weighs: bool = False
    rules: int = 0
    trials: int = 0
    trends: bool = False
    shelves: int = 0


def recent_slots(capacity: int) -> int:
    """Return how many of the entries hold the latest rows."""
    return 0 if capacity < 3 * LANES else min(max(capacity // 56, 1) * LANES, _MOST_RECENT)


def entry_bytes(width: int) -> int:
    """Return what a prototype, or a recent row, takes."""
    return 4 * width + ENTRY.itemsize


def _inputs(width: int) -> int:
    """Return the room for the features and a constant, in whole lanes."""
    return (width // LANES + 1) * LANES


def planned(width: int, classes: int, memory: int, spare: int) -> Sizes:
    """Share out a budget for this many features and class slots.

    `spare` is the budget less the names that it must hold. Each part that a classifier can do
    without gets a share of what the least model leaves of that, or nothing.
    """
    spare = max(spare - 3072 - 150 * width - 150 * classes, 0)
    linear, rule = 8 * classes * _inputs(width), 32 + 8 * classes
    left = spare - linear if linear <= (spare - 40 * width) * 0.8 else -1
    rules = min(
        max(left // 16 // rule // LANES, 8 * LANES * rule <= left) * LANES, _MOST_RULES, 32 * width
    )
    return Sizes(
        classes,
        mistakes=min(classes * (classes - 1), memory // 256, 4096),
        marks=2 * min(max(memory // 4096, 1), 64),
        drifts=min(max(memory // 4096, 2), 256),
        mixers=FIRST_DELAY + (DELAY_BANDS if spare >= 8192 else 2),
        bins=next((bins for bins in (64, 32, 16, 8) if 8 * classes * bins <= spare // 20), 0),
        weighs=left >= 0,
        rules=rules,
        trials=min(left // 5 // (8 * LANES + TRIAL.itemsize), _MOST_TRIALS, 12 * width)
        if rules
        else 0,
        trends=linear <= spare // 16,
        shelves=_MOST_SHELVES * (spare >= 8192),
    )


def as_stored(arrays: Arrays) -> Sizes:
    """Return the sizes of a snapshot's arrays, which leaves out the empty ones."""

    def length(name: str, axis: int = 0) -> int:
        return int(arrays[name].shape[axis]) if name in arrays else 0

    sizes = Sizes(
        length("classes"),
        length("mistakes"),
        length("marks"),
        length("drifts"),
        length("mixers"),
        bins=length("ranks", 2),
        weighs="weights" in arrays,
        rules=length("rules", 1),
        trials=length("trials"),
        trends="trend" in arrays,
        shelves=length("shelves"),
    )
    require(
        min(sizes.classes, sizes.drifts, sizes.marks // 2, sizes.mixers - FIRST_DELAY - 1) > 0
        and sizes.rules in range(0, 2**13 * sizes.weighs + 1, LANES)
        and sizes.trials < (64 if sizes.rules else 1),
        "its arrays do not fit its settings",
    )
    return sizes


def shapes(width: int, sizes: Sizes, capacity: int) -> Shapes:
    """Return the arrays after the scaler."""
    floats, inputs, classes, rules = np.dtype("<f4"), _inputs(width), sizes.classes, sizes.rules
    return {
        "state": (STATE, (1,)),
        "entries": (ENTRY, (capacity,)),
        "classes": (CLASS, (classes,)),
        "mistakes": (MISTAKE, (sizes.mistakes,)),
        "marks": (MARK, (sizes.marks,)),
        "drifts": (DRIFT, (sizes.drifts,)),
        "ranks": (np.dtype("<u4"), (classes * bool(sizes.bins), 2, sizes.bins)),
        "trials": (TRIAL, (sizes.trials,)),
        "shelves": (SHELF, (sizes.shelves,)),
        "points": (floats, (capacity // LANES, width, LANES)),
        "mixers": (floats, (sizes.mixers, 2, LANES)),
        "relevance": (floats, (2, inputs)),
        "rules": (floats, (SHARE + 1, rules)),
        "weights": (floats, (2 * sizes.weighs, classes, inputs + rules)),
        "trial_sums": (floats, (sizes.trials, 2, LANES)),
        "trend": (floats, (2 * sizes.trends, classes, inputs)),
        "levels": (floats, (2 * sizes.trends, inputs)),
        "raw": (np.dtype("<f8"), (1, width)),
        "poll": (POLL, (1,)),
        "votes": (floats, (classes, LANES)),
        "row": (floats, (CHANGE + sizes.trends, inputs)),
        "near": (floats, (LABELS + 1, LANES)),
        "inputs": (floats, ((inputs + rules) * sizes.weighs,)),
        "shares": (floats, (BY_TREND + 1, classes)),
        "reach": (floats, (2 * rules + 1,)),
        "answer": (floats, (1, 2)),
        "label": (np.dtype("<i2"), (1,)),
        "no_ballots": (BALLOT, (0,)),
    }


def check(model: State, labels: int) -> None:
    """Refuse loaded arrays whose counts or codes would lead a kernel out of bounds."""
    state, capacity = fields_of(model.state), len(model.entries)
    # The controller and the scaler have checks of their own.
    tables = (model.trace, model.state, model.entries, model.classes, model.drifts, model.trials)
    floats = [array for array in model if array.dtype == np.float32]
    floats += _fields((*tables, model.shelves), "<f4") + _fields(tables[1:], "<f8")
    require(np.isfinite(_joined(floats)).all(), "a value is not finite")
    counts = _fields((model.state, model.classes, model.mistakes, model.marks, model.drifts), "<i8")
    require(within(_joined(counts), 0, 2**56), "a count is out of range")
    ring, room, shelf = state["recent_slots"], state["room"], state["shelf_slots"]
    shelved = (capacity - ring - room) // max(shelf, 1)
    require(
        state["classes"] == labels <= len(model.classes)
        and ring in range(0, capacity, LANES)
        and shelf in range(0, capacity, LANES)
        and ring + room + shelved * shelf == capacity
        and -1 <= state["shelf"] < shelved <= len(model.shelves)
        and not model.shelves["filled"][shelved:].any()
        and 0 <= state["prototypes"] <= room >= LANES
        and 0 <= state["recent"] <= ring
        and 0 <= state["newest"] < max(ring, 1)
        and 0 <= state["marks"] < len(model.marks)
        and 0 <= state["mistakes"] <= len(model.mistakes)
        and 0 <= state["trials"] <= len(model.trials)
        and within(np.append(model.shelves["rules"], state["rules"]), 0, model.rules.shape[1] + 1)
        and within(model.shelves["prototypes"], 0, shelf + 1)
        and within(model.trials["region"], 0, 2 * model.rules.shape[1] + 1)
        and within(model.trials["feature"], 0, model.points.shape[1])
        and (model.classes["mass"][:labels] > 0).all()
        and (state["mass"] > 0 or not labels),
        "a count is out of range",
    )
    mistakes = model.mistakes
    codes = [model.entries["label"], model.classes["successor"], model.trials["label"]]
    require(
        within(_joined([*codes, mistakes["actual"], mistakes["predicted"]]), 0, max(labels, 1))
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
