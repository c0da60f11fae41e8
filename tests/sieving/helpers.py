import numpy as np
import pyarrow as pa

from tamis.generators.telescopes import telescopes
from tamis.sieving import curves
from tamis.sieving.extent import extent_of
from tamis.sieving.plan import Plan


def errors_of(found):
    return found.curve["error"].to_numpy()


def sky(rows=60_000, arrivals="uniform", per_second=50, seed=0):
    return pa.Table.from_batches(list(telescopes(rows, arrivals, per_second, seed)))


def summary_of(plan, *tables):
    summary = plan.summary()
    for table in tables:
        for name, rows in table.items() if isinstance(table, dict) else [("", table)]:
            summary.update(rows, name)
    return summary


def raw_curve(table, **options):
    """The curve alone, also of a query that `tamis.sieve` would refuse as blind."""
    plan = Plan(**options)
    summary, bound = summary_of(plan, table), plan.stated[0]
    edges = extent_of(summary, plan.mesh.window, None, None).edges
    windows = curves.walk(summary.tally(bound.query), plan.mesh, edges[0], edges[-1])
    return curves.measure(windows, bound.query, edges, bound.distance).mean()


def answers_at(table, start, ks, **options):
    """Return [k, group] for the one window that starts at a step."""
    plan = Plan(**options)
    steps = summary_of(plan, table).tally(plan.stated[0].query)
    return next(curves.walk(steps, plan.mesh, start, start + 1)).answers(np.array(ks))[:, :, 0]
