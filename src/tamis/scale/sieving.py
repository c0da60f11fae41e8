"""Summing up a stream's steps in parts. Windows are cut only from the whole, so none is lost."""

from collections.abc import Iterable
from functools import partial

import pyarrow as pa

from tamis.core.errors import InputError
from tamis.scale.spread import Spread
from tamis.sieving.plan import Plan
from tamis.sieving.summary import Summary


def summarise_files(plan: Plan, stream: str, spread: Spread) -> Summary:
    """Return the summary that one reader of the stream's files would make."""
    if plan.time is None and (plan.clock.width > 1 or stream):
        raise InputError(
            "a worker cannot know at which row its files start; give --time, "
            "or leave out --jobs and --scheduler"
        )
    spread.scout()
    digest = partial(_summarise, plan, stream)
    summary: Summary = spread.digest(digest, digest, partial(_merge, plan))
    return summary


def _summarise(plan: Plan, stream: str, batches: Iterable[pa.RecordBatch]) -> Summary:
    summary = plan.summary()
    for batch in batches:
        summary.update(batch, stream)
    return summary


def _merge(plan: Plan, first: Summary, second: Summary) -> Summary:
    # Into a new one, since a task that is run again must find its arguments as they were.
    return plan.summary().merge(first).merge(second)
