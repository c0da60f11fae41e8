"""What a clusterer's kernels take on trust, checked when a snapshot is loaded."""

import numpy as np

from tamis._lanes import LANES
from tamis.budget.layout import require
from tamis.miners.cluster.anchors import START
from tamis.miners.cluster.model import Model
from tamis.miners.cluster.state import ID_LIMIT
from tamis.miners.cluster.tracking import Kind
from tamis.miners.features.neighbours import EMPTY, from_blocks
from tamis.miners.features.scaler import FARTHEST


def check(model: Model) -> None:
    """Refuse loaded arrays that the kernels could not safely run on."""
    state, blocks, anchors = model.state, model.arrays["centres"], model.arrays["anchors"]
    require((state["limit"], state["vector"]) == model.limits(), "its limits are wrong")
    require(0 <= state["kept"] <= state["count"] <= state["limit"], "it has too many centres")
    held = model.arrays["tallies"][: state["count"]]
    counts = [state[name] for name in ("next_id", "missing", "events", "due")]
    require(min(counts) >= 0 and max(counts) <= 2**62, "a count is out of range")
    require(
        state["next_id"] < ID_LIMIT and held["owner"].max(initial=0) < ID_LIMIT,
        "an id is out of range",
    )
    require(0 <= state["now"] < 1e30 and (state["recent"] < 1e30).all(), "its clock is wrong")
    points = from_blocks(blocks, len(blocks) * LANES)
    require(
        (np.abs(points[: state["count"]]) <= 2 * FARTHEST).all()
        and (points[state["count"] :] == np.float32(EMPTY)).all()
        and ((held["weight"] >= 0) & (held["weight"] < 2**63)).all()
        and ((held["spread"] >= 0) & np.isfinite(held["spread"])).all(),
        "a centre is out of range",
    )
    starts, pools = anchors[:, START].ravel(), model.arrays["pools"]
    require(
        (np.diff(starts, prepend=0, append=state["count"]) >= 0).all()
        and len(pools) == len(starts)
        and (np.abs(pools) < 1e20).all()
        and 0 <= state["stride"] <= 1024 * len(anchors),
        "an anchor is out of range",
    )
    require((model.arrays["events"]["kind"] < len(Kind)).all(), "an event is unknown")
