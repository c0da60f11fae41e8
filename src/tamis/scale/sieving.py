"""Summing up a stream's steps in parts. Windows are cut only from the whole, so none is lost."""

import operator
from collections.abc import Iterable
from functools import partial
from typing import Any

import pyarrow as pa

from tamis.core.errors import InputError
from tamis.scale.spread import Spread
from tamis.sieving.by_key import KeyedSummary, summary_for
from tamis.sieving.plan import Plan
from tamis.sieving.summary import Summary


def summarise_files(plan: Plan, stream: str, spread: Spread, summary: Any) -> None:
    """Add to `summary` what one reader of the stream's files would. Parts travel as snapshots."""
    if plan.time is None and (plan.clock.width > 1 or stream):
        raise InputError(
            "a worker cannot know at which row its files start; give --time, "
            "or leave out --jobs and --scheduler"
        )
    spread.scout()
    blank = summary_for(plan)
    digest = partial(_summarise, type(blank), blank.to_bytes(), stream)
    for part in spread.digest(partial(digest, True), partial(digest, False), operator.add):
        summary.merge(blank.from_bytes(part))


def _summarise(
    kind: type[Summary | KeyedSummary],
    blank: bytes,
    stream: str,
    is_first: bool,
    batches: Iterable[pa.RecordBatch],
) -> list[bytes]:
    summary = kind.from_bytes(blank)
    for batch in batches:
        summary.update(batch, stream)
    if isinstance(summary, Summary) and not is_first:
        summary.samples.clear()  # a merge keeps only the first part's
    return [summary.to_bytes()]
