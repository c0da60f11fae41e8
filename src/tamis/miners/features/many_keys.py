"""Serving one batch to the miners of many keys: one kernel call for all that have the same columns.

A miner's kernel for this loops over `TURN` records, and runs its usual kernel on each.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tamis.columns.encoding import Encoding, Features
from tamis.columns.rows import Rows
from tamis.core.dealt import Dealt, Places
from tamis.miners.features.miner import FeatureMiner

F = TypeVar("F", bound=FeatureMiner[Any])
_Mask = NDArray[np.bool_]
TURN = np.dtype([(name, "i8") for name in ("address", "size", "start", "stop")])
"""Where a model's buffer is, and which of a group's rows are its own."""


class Group(NamedTuple):
    """Keys whose models have the same columns, and their rows, key by key."""

    places: list[int]
    """Where their miners are among those that were dealt to."""
    models: list[Any]
    turns: NDArray[Any]
    features: Features
    numbers: Places
    """Where the rows are in the batch."""
    served: _Mask
    """For the kernel to set, so that an interrupt can tell whether it has run."""


def groups_of(
    dealt: Dealt[F],
    rows: Rows,
    alone: Callable[[int, Rows, Places], None],
    *,
    apart: _Mask | None = None,
    kernel_ends: bool = False,
) -> list[Group]:
    """Serve the keys that need more than a kernel, and return the others in groups.

    `alone` gets a key's place, its rows and their numbers. That is for keys that hold first rows,
    that are brought a column, or that are marked as `apart`. If the `kernel_ends` all changes to
    the models, they may be spared their checkpoint.
    """
    sizes, alike = np.diff(dealt.ends, prepend=0), dict[bytes, list[int]]()
    models = [None if miner._is_waiting else miner._model for miner in dealt.miners]
    for place in [] if apart is None else np.flatnonzero(apart).tolist():
        models[place] = None
    for place, model in enumerate(models):
        if model is not None:
            alike.setdefault(model.encoding.layout, []).append(place)
    chosen = [
        _with_no_new_column(dealt, rows, sizes, places, models[places[0]].encoding)  # type: ignore[union-attr]
        for places in alike.values()
    ]
    rest = ~np.any([np.zeros(len(sizes), np.bool_), *chosen], axis=0)
    # Categories learn their names as they are encoded.
    in_one_step = kernel_ends and len(chosen) == 1 and not rest.any()
    if not (in_one_step and not models[0].encoding.categories):  # type: ignore[union-attr]
        in_one_step = False
        dealt.protect()
    if rest.any():
        own, start = rows.take(numbers := _rows_of(dealt, rest, sizes)), 0
        stops = sizes[rest].cumsum().tolist()
        for dealt.turn, stop in zip(np.flatnonzero(rest).tolist(), stops, strict=True):
            alone(dealt.turn, own.part(start, stop), numbers[start:stop])
            start = stop
        dealt.turn = None
    served = dealt.served if in_one_step else np.zeros(1, np.bool_)
    return [_group(dealt, rows, sizes, each, models, served) for each in chosen if each.any()]


def _with_no_new_column(
    dealt: Dealt[Any], rows: Rows, sizes: Places, places: list[int], encoding: Encoding
) -> _Mask:
    """Mark those of these keys, which have this encoding, whose rows bring no column."""
    wanted = np.zeros(len(sizes), np.bool_)
    wanted[places] = True
    if unknown := [at for at in encoding.unknown(rows).values() if rows.has_cells(at)]:
        own = rows.take(numbers := _rows_of(dealt, wanted, sizes))
        for column in filter(own.has_cells, unknown):
            wanted[dealt.seats[numbers[own.filled(column, 0, own.count)]]] = False
    return wanted


def _group(
    dealt: Dealt[Any], rows: Rows, sizes: Places, wanted: _Mask, models: list[Any], served: _Mask
) -> Group:
    places, numbers = np.flatnonzero(wanted).tolist(), _rows_of(dealt, wanted, sizes)
    models, ends = [models[place] for place in places], sizes[wanted].cumsum()
    buffers = np.frombuffer(b"".join([model.whereabouts for model in models]), np.int64)
    turns = np.column_stack([buffers.reshape(-1, 2), ends - sizes[wanted], ends]).view(TURN)
    features = Encoding.encode_many([model.encoding for model in models], rows, numbers, ends)
    return Group(places, models, turns[:, 0].copy(), features, numbers, served)


def _rows_of(dealt: Dealt[Any], wanted: _Mask, sizes: Places) -> Places:
    return dealt.order if wanted.all() else dealt.order[wanted.repeat(sizes)]
