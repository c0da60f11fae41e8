"""All that a `FrequentItems` holds, and how its budget is shared out."""

from copy import copy
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tamis.core import budget as layout
from tamis.miners.frequent.batches import NO_WEIGHTS
from tamis.miners.frequent.counters import Counters, Geometry, counters_overhead, most_near_bytes
from tamis.miners.frequent.items import Form
from tamis.miners.frequent.keys import Keys
from tamis.miners.frequent.settings import Settings
from tamis.miners.frequent.timeline import Timeline, table_count, timeline_shapes
from tamis.miners.frequent.transfer import Reals

_LEAST_MEMORY = 2048
_LEAST_RECORDS = 128
_MOST_WAITING = 8 * 1024
# A snapshot leaves out the index and the waiting rows, which pays for most of its header.
_HEADER = 256


class Sizes(NamedTuple):
    geometry: Geometry
    waiting: int
    """The room for single rows that are not counted yet."""
    fixed: int
    """All but the counters."""


def vector_width(settings: Settings, form: Form | None) -> int:
    return 8 * len(form.kinds) if settings.tolerance and form else 0


@lru_cache(maxsize=32)
def sizes_for(settings: Settings, form: Form | None, memory: int) -> Sizes:
    # Single rows get a sixteenth of a small budget, rising to an eighth of 64 KiB.
    waiting = min(memory // 16 + memory**2 // 2**20, _MOST_WAITING)
    tables = table_count(settings, memory)
    fixed = _HEADER + len(msgspec.json.encode(settings)) + waiting
    fixed += len(msgspec.json.encode(form)) if form and len(form.kinds) > 1 else 0
    fixed += layout.layout_bytes(timeline_shapes(settings, tables))
    size = max(memory - fixed - counters_overhead(memory, tables), 0) // tables
    if settings.tolerance:
        size = min(size, most_near_bytes(tables, vector_width(settings, form)))
    filtered = not (settings.tolerance or settings.published)
    return Sizes(Geometry.within(size, filtered), waiting, fixed)


@lru_cache(maxsize=32)
def budget_for(
    settings: Settings, form: Form | None, memory: int, longest: int = 0, room: float = 0
) -> int:
    """Return the first budget from `memory` up whose tables take such a key and have such room."""
    longest = max(longest, vector_width(settings, form))

    def needed(size: int) -> int:
        geometry = sizes_for(settings, form, size).geometry
        enough = geometry.records >= _LEAST_RECORDS and size >= _LEAST_MEMORY
        enough = enough and geometry.longest >= longest and geometry.room >= room
        return size if enough or size > layout.MOST_MEMORY else size + size // 32 + 64

    return layout.least_budget(needed, memory)


class Model:
    """Counters and their timeline. `form` is None until there is an item."""

    def __init__(self, settings: Settings, form: Form | None, memory: int) -> None:
        if (least := budget_for(settings, form, memory)) > memory:
            what = "a window" if settings.window else "counters"
            raise layout.too_small(memory, f"{what} of these items" if form else what, least)
        self.settings, self.form, self.memory = settings, form, memory
        self.sizes = sizes_for(settings, form, memory)
        self.timeline = Timeline(settings, table_count(settings, memory))
        tables, width = len(self.timeline.panes), vector_width(settings, form)
        self.counters = Counters(settings, memory, tables, self.sizes.geometry, width)

    @property
    def nbytes(self) -> int:
        return self.sizes.fixed + self.counters.nbytes

    def copy(self) -> "Model":
        twin = copy(self)
        twin.counters = self.counters.copy()
        twin.timeline = Timeline(self.settings, len(self.timeline.panes))
        twin.timeline.take(self.timeline.arrays)
        return twin

    def with_form(self, form: Form | None) -> "Model":
        """Return this model, or if these are its first items, one sized for them."""
        if form is None or form is self.form:
            return self
        if self.form:
            self.form.check(form)
            return self
        if len(form.kinds) == 1 and not self.settings.tolerance:
            model = copy(self)
            model.form = form
        else:
            model = Model(self.settings, form, self.memory)
            model.timeline = self.timeline
        return model

    def add_unseen(self, weights: Reals, times: NDArray[np.int64] | None) -> None:
        runs, _ = self.timeline.plan(len(weights), None, times, weights, seen=False)
        runs["stop"] = runs["start"]  # no keys, but tables may have to be emptied or scaled
        nothing = Keys(np.empty(0, np.uint8), np.zeros(2, np.int64))
        self.counters.count(nothing.batch(NO_WEIGHTS), runs)
