"""What a clusterer's kernels take on trust, checked when a snapshot is loaded."""

from operator import le

import numpy as np

from tamis.columns.neighbours import EMPTY, from_blocks
from tamis.columns.scaler import FARTHEST
from tamis.core.budget import fields_of, require, within
from tamis.jit.lanes import LANES
from tamis.miners.cluster.anchors import START
from tamis.miners.cluster.integration import Model
from tamis.miners.cluster.state import ID_LIMIT
from tamis.miners.cluster.tracking import Kind


def check(model: Model) -> None:
    """Refuse loaded arrays that the kernels could not safely run on."""
    arrays, state = model.arrays, fields_of(model.arrays["state"])
    count, blocks, anchors = state["count"], arrays["centres"], arrays["anchors"]
    require((state["limit"], state["vector"]) == model.limits(), "its limits are wrong")
    require(0 <= state["kept"] <= count <= state["limit"], "it has too many centres")
    counts = [state[name] for name in ("next_id", "missing", "events", "due")]
    require(min(counts) >= 0 and max(counts) <= 2**62, "a count is out of range")
    held = arrays["tallies"][:count]
    require(max(state["next_id"], held["owner"].max(initial=0)) < ID_LIMIT, "an id is out of range")
    require(0 <= state["now"] < 1e30 and state["recent"].max() < 1e30, "its clock is wrong")
    points = from_blocks(blocks, len(blocks) * LANES)
    require(
        within(points[:count], -2 * FARTHEST, 2 * FARTHEST)
        and (points[count:] == np.float32(EMPTY)).all()
        and within(held["weight"], 0, 2.0**63)
        and within(held["spread"], 0, np.inf),
        "a centre is out of range",
    )
    starts = [0, *anchors[:, START].ravel().tolist(), count]
    require(
        all(map(le, starts, starts[1:]))
        and len(arrays["pools"]) == len(anchors) * LANES
        and within(arrays["pools"], -1e20, 1e20)
        and 0 <= state["stride"] <= 1024 * len(anchors),
        "an anchor is out of range",
    )
    require(arrays["events"]["kind"].max(initial=0) < len(Kind), "an event is unknown")
