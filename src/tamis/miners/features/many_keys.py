"""Encoding one batch for the miners of many keys, once for all keys that have the same columns."""

from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from tamis.columns.encoding import Encoding, Features
from tamis.columns.rows import Rows
from tamis.core.dealt import Dealt, Places
from tamis.miners.features.miner import FeatureMiner

F = TypeVar("F", bound=FeatureMiner[Any])


def served(dealt: Dealt[F], rows: Rows) -> Iterator[tuple[F, Features | Rows, slice]]:
    """Yield each miner, its rows, and where those are in `dealt.order`.

    Rows come as features if the miner's model can learn them at once. They come as they are if it
    still holds first rows, or if they bring it a column.
    """
    dealt.protect()
    alike: dict[bytes, list[int]] = {}
    for place, miner in enumerate(dealt.miners):
        if miner._model is not None:
            alike.setdefault(miner._model.encoding.layout, []).append(place)
    encoded: dict[int, Features] = {}
    for places in alike.values():
        encodings = [dealt.miners[place]._settled().encoding for place in places]
        encoded |= _encoded(dealt, rows, places, encodings)
    by_key = rows if len(encoded) == len(dealt.miners) else rows.take(dealt.order)
    for place, (miner, start, stop) in enumerate(dealt.spans()):
        own = encoded.get(place)
        yield miner, by_key.part(start, stop) if own is None else own, slice(start, stop)


def in_row_order(dealt: Dealt[Any], answers: Any) -> Any:
    """Return answers that follow `dealt.order` in the order of the batch."""
    ordered = np.empty_like(answers)
    ordered[dealt.order] = answers
    return ordered


def _encoded(
    dealt: Dealt[Any], rows: Rows, places: list[int], encodings: list[Encoding]
) -> dict[int, Features]:
    """Return the features of these miners' rows, but for those that have a new column."""
    sizes = np.diff(dealt.ends, prepend=0)
    wanted = np.zeros(len(sizes), np.bool_)
    wanted[places] = True
    if unknown := [at for at in encodings[0].unknown(rows).values() if rows.has_cells(at)]:
        own = rows.take(numbers := _rows_of(dealt, wanted, sizes))
        for column in filter(own.has_cells, unknown):
            wanted[dealt.seats[numbers[own.filled(column, 0, own.count)]]] = False
        encodings = [each for each, keep in zip(encodings, wanted[places], strict=True) if keep]
    if not encodings:
        return {}
    ends = sizes[wanted].cumsum().tolist()
    parts = Encoding.encode_many(encodings, rows, _rows_of(dealt, wanted, sizes), ends)
    return dict(zip(np.flatnonzero(wanted).tolist(), parts, strict=True))


def _rows_of(dealt: Dealt[Any], wanted: Any, sizes: Places) -> Places:
    return dealt.order if wanted.all() else dealt.order[wanted.repeat(sizes)]
