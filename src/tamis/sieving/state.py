"""What a `LiveSieve` is made with and has counted, and how many steps its budget holds."""

from functools import lru_cache
from typing import Annotated

import msgspec

from tamis.core.budget import too_small
from tamis.core.errors import InputError
from tamis.sieving.blocks import width_of
from tamis.sieving.online import MOST_WINDOW
from tamis.sieving.plan import Plan
from tamis.sieving.query import Query
from tamis.sieving.recent import Position, RecentSteps, Step
from tamis.sieving.summary import COUNT_ROWS, is_row_count

LONGEST_REASON, REMEMBERED_REVIEWS = 160, 3
_HEADER, _A_QUERY, _A_BOUND = 1024, 64, 64
_LEAST_STEPS, _AMPLE_STEPS, _AMPLE_WINDOWS = 16, 4096, 32
_Count = Annotated[int, msgspec.Meta(ge=0)]


class Settings(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """`grace`, and those options of a `Plan` that a live stream can have."""

    time: str | None = None
    step: str | int | float | None = None
    window: int | str = 60
    query: str | None = None
    error: float | None = None
    distance: str | None = None
    k: int | None = None
    target: str | None = None
    predictors: tuple[str, ...] | None = None
    horizon: int | str = 1
    grace: int | str = 1
    timezone: str | None = None


class Spent(msgspec.Struct, array_like=True):
    """A query's error in the records written, in whole parts of δ, which add up exactly."""

    windows: _Count = 0
    parts: _Count = 0
    spare: _Count = 0
    """What later records may still spend."""


class Progress(msgspec.Struct):
    """The sieve in force, and the counts so far."""

    spent: list[Spent]
    k: Annotated[int, msgspec.Meta(ge=1)] = 1
    review_at: Step | None = None
    origin: Step = 0
    """The first step of the window whose id is 0."""
    received: _Count = 0
    rows: _Count = 0
    late: _Count = 0
    records: _Count = 0
    left_out: _Count = 0
    reviews: _Count = 0
    changes: _Count = 0
    allowed: list[bytes] = []
    """For each of the last reviews, a bit for each k that it allowed."""
    loss: float | None = None
    """What the last review found that k adds to a forecast's loss."""
    reason: Annotated[str, msgspec.Meta(max_length=LONGEST_REASON)] = ""
    """Why the last review could not judge the sieves."""


class Saved(msgspec.Struct, forbid_unknown_fields=True):
    memory: int
    settings: Settings
    progress: Progress
    position: Position


@lru_cache(maxsize=32)
def plan_of(settings: Settings) -> Plan:
    """Check the options. All the keys of a stream share the outcome."""
    options = msgspec.structs.asdict(settings)
    del options["grace"]
    plan = Plan(**options)
    if any(query.groups or query.join for query in plan.queries):
        raise InputError("a live training set takes no GROUP BY and no join; `by` keeps keys apart")
    if plan.mesh.window > MOST_WINDOW:
        raise InputError(f"a live training set has a window of at most {MOST_WINDOW:,} steps")
    return plan.for_training()


def steps_within(settings: Settings, memory: int) -> RecentSteps:
    """Return as many empty steps as the budget holds, or as are of any use."""
    plan = plan_of(settings)
    reach = plan.mesh.window + plan.steps_ahead - 1
    is_timed = plan.time is not None and settings.grace not in (0, "0")
    grace = plan.clock.steps_in(settings.grace, "grace") if is_timed else 0
    least = max(2 * (reach + grace + 1), _LEAST_STEPS)
    ample = max(least, _AMPLE_STEPS, _AMPLE_WINDOWS * plan.mesh.window * len(plan.inputs))
    if memory < bytes_for(settings, least):
        what = f"a window of {plan.mesh.window:,} steps"
        raise too_small(memory, what, bytes_for(settings, least))
    fixed = bytes_for(settings, 0)
    capacity = min((memory - fixed) // (bytes_for(settings, 1) - fixed), ample)
    return RecentSteps(_queries(plan), capacity, reach, grace)


def bytes_for(settings: Settings, steps: int) -> int:
    """Return the budget that holds so many steps."""
    plan = plan_of(settings)
    queries = _queries(plan)
    fixed = _HEADER + len(msgspec.json.encode(settings)) + _A_BOUND * len(plan.bounds)
    fixed += REMEMBERED_REVIEWS * (plan.mesh.window // 6 + 8)
    return fixed + sum(_A_QUERY + 8 * width_of(query) * (steps + 1) for query in queries)


def _queries(plan: Plan) -> list[Query]:
    return [COUNT_ROWS, *dict.fromkeys(query for query in plan.queries if not is_row_count(query))]
