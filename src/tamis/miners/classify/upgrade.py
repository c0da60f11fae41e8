"""Opening what release 0.1.0 stored. It had a network and no rules, and other records."""

from typing import Any

import numpy as np

from tamis.core.budget import require
from tamis.core.snapshot import Arrays
from tamis.jit.lanes import LANES
from tamis.miners.classify import state as now
from tamis.miners.classify.ballots import blank_ballots
from tamis.miners.classify.mixing import LONG_DELAY, seed_mixers
from tamis.miners.classify.softmax import LOG_VOTE
from tamis.miners.classify.state import Records
from tamis.miners.pending_labels import Stored


def _record(**names: str) -> np.dtype[Any]:
    kinds = {"i8": "<i8", "i4": "<i4", "i2": "<i2", "f4": "<f4", "pair": "(2,)<f4", "more": "<f4"}
    return np.dtype([(name, kinds[kind]) for kind, each in names.items() for name in each.split()])


_STATE = _record(
    i8="next_scaling right majority_right last_right next_mark mark_stride drifts",
    i4="prototypes recent_slots recent newest",
    i2="marks mistakes classes last majority published",
    f4="calm_rows usual_error recent_error recent_near_error",
    pair="evidence",
    more="unanimous_error usual_distance repeats chance_repeats linear_energy relevance_energy",
)
_CLASS = _record(i8="actual predicted right", f4="residual successor_trust", i2="successor held")
_MIXER = np.dtype([("weights", "<f4", (10,)), ("energy", "<f4")])
_BALLOT = np.dtype(
    [("rows", "<i8"), ("idle", "<i8"), ("votes", "<f4", (4, 10)), ("candidates", "<i2", (4,))]
    + [(name, "<i2") for name in ("guess", "unanimous", "last", "majority")]
)
_UNCHANGED = ("control", "trace", "scaler", "entries", "mistakes", "marks", "drifts", "points")


def upgraded(old: Arrays) -> Arrays:
    """Return the arrays of a model that has the same prototypes, scores and linear weights."""
    require(old["classes"].itemsize == _CLASS.itemsize, "its arrays do not fit its settings")
    state, classes = (
        _recast(old["state"], _STATE, now.STATE),
        _recast(old["classes"], _CLASS, now.CLASS),
    )
    classes["mass"], classes["log_mass"] = classes["actual"], np.log(classes["actual"].clip(1))
    state["mass"], state["shelf"] = classes["mass"].sum(), -1
    state["room"] = len(old["entries"]) - state["recent_slots"]

    mixers = np.zeros((now.FIRST_DELAY + 2, 2, LANES), np.float32)
    seed_mixers(mixers, bool(state[0]["published"]))
    arrays = {name: old[name] for name in (*_UNCHANGED, "relevance") if old[name].size}
    arrays |= {"state": state, "classes": classes, "mixers": mixers}
    if state[0]["published"]:
        return arrays
    sharp, broad, linear, network = old["mixers"].view(_MIXER)["weights"][1, :4]
    logs = (linear + network) / 2 / LOG_VOTE
    voters = [now.SHARP, now.BROAD, now.LIFT, now.RATE, now.RULES, now.TRUST]
    mixers[now.TIMELESS, 0, voters] = sharp, broad, 0, logs, logs, 0.99
    if old["linear"].size:
        weights = np.stack([old["linear"], np.full_like(old["linear"], 10)])
        # The regression now starts from the base rates, which the old constant had to learn.
        weights[0, :, old["points"].shape[1]] -= classes["log_mass"] - classes["log_mass"].max()
        arrays["weights"] = weights
    return arrays


def upgraded_waiting(waiting: Stored, data: bytes) -> bytes:
    """Return waiting rows whose ballots have the same guesses, without the old voters' votes."""
    changed, at = bytearray(data), 0
    for *_, size in [*waiting.rows, *waiting.delayed]:
        require(_BALLOT.itemsize <= size <= len(data) - at, "a row is cut")
        old, new = np.frombuffer(data, _BALLOT, 1, at), blank_ballots(1)
        for name in ("rows", "guess", "unanimous", "last", "majority"):
            new[name] = old[name]
        new["idle"] = old["idle"].clip(0, LONG_DELAY)
        changed[at : at + _BALLOT.itemsize], at = new.tobytes(), at + size
    return bytes(changed)


def _recast(stored: Records, old: np.dtype[Any], new: np.dtype[Any]) -> Records:
    records, recast = stored.view(old), np.zeros(len(stored), new)
    for name in {*(old.names or ())} & {*(new.names or ())}:
        recast[name] = records[name]
    return recast
