"""Serving many keys in one kernel call, until each must integrate."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.columns.encoding import Features
from tamis.core.buffer import view
from tamis.core.dealt import Places
from tamis.core.granularity import CONTROL
from tamis.jit import lean
from tamis.jit.pointers import array_at
from tamis.miners.cluster.frames import close_frame
from tamis.miners.cluster.lwc import FRAME_OVER, absorb, scratch_for
from tamis.miners.cluster.state import CONTROL_AT
from tamis.miners.features.many_keys import Group


def learn_group(group: Group, seconds: NDArray[np.float64] | None) -> None:
    """Have each model learn its rows. `seconds` has the batch's times, if frames count them."""
    models, turns, features = group.models, group.turns, group.features
    settings, due = models[0].settings, np.zeros(len(models), np.bool_)
    if seconds is None and settings.half_life is None:
        options = np.array([[each.fewest for each in models], [each.gappy for each in models]])
        scratch = scratch_for(features)
        _absorb_keys(turns, features, scratch, models[0].columns, options, settings.scale, due)
    for key in np.flatnonzero(due | (turns["start"] < turns["stop"])).tolist():
        model, (_, _, start, stop) = models[key], turns.item(key)
        if due[key]:
            model.end_interval(float(model.rows))
        times = None if seconds is None else seconds[group.numbers[start:stop]]
        model.learn(features[start:stop], times)


@lean
def _absorb_keys(
    turns: NDArray[Any],
    rows: Features,
    scratch: tuple[Any, ...],
    columns: Places,
    options: Places,
    each_column: bool,
    due: NDArray[np.bool_],
) -> None:
    """Move each turn's `start` on, up to its first gap or until an integration is `due`."""
    for key in range(len(turns)):
        turn, fewest, gappy = turns[key], options[0, key], options[1, key] > 0
        buffer = array_at(turn["address"], (turn["size"],), np.uint8)
        while turn["start"] < turn["stop"] and not due[key]:
            own = rows[turn["start"] : turn["stop"]]
            taken, why = absorb(buffer, own, scratch, columns, fewest, gappy, False)
            turn["start"] += taken
            if why != FRAME_OVER:
                break
            now = float(view(buffer, CONTROL_AT, CONTROL, 1)[0]["rows"])
            due[key] = close_frame(buffer, now, each_column, False, False)
