"""The optimizer's choice of what to send a server. Like the rest of it, this is a pure function."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from tamis.agent.optimizer import Load, Plan
from tamis.wire.messages import Route as Way

Policy = Literal["auto", "always", "never"]

_LINK_AIM = 0.8
_CPU_AIM = 0.85
_RECOVERED = 0.65
_CATCH_UP_FRAMES = 10
_CALM_FRAMES = 5
_MOST_CALM_FRAMES = 160
_SENDING = {"rows": "rows", "aggregated": "preprocessed rows", "sieved": "sieved rows"}


class Context(Struct, frozen=True):
    """The best server that answers, and what the stream would ask of the way to it."""

    bandwidth: float
    """Bytes a frame."""
    row_bytes: float
    """A row's size as sent."""
    kept: float = 1
    """The share of the rows that preprocessing lets through."""
    most_k: float = 1


class Route(Struct, frozen=True, kw_only=True):
    """What goes to a server, and the little that the choice remembers."""

    way: Way = "model"
    k: float = 1
    reason: str = ""
    """What changed in this frame, and why."""

    unit_capacity: float = 0
    """The rows a frame that the device mined, for each core and unsieved, when it gave up."""
    row_cost: float = 0
    """The cores that mining one row a frame took then."""
    own_k: float = 1
    calm: int = 0
    age: int = 2 * _MOST_CALM_FRAMES
    """The frames since the way last changed."""
    patience: int = _CALM_FRAMES
    is_stuck: bool = False


def next_route(
    route: Route, plan: Plan, load: Load, context: Context | None, policy: Policy = "auto"
) -> Route:
    """Choose the next frame's route. `context` is None while no server answers.

    >>> plan = Plan(memory=65536, cpu=0.25, wants_server=True, capacity=1000)
    >>> flood = Load(offered=9000, handled=1000)
    >>> for bandwidth in (1e6, 2e5, 2e4, 1e2):
    ...     context = Context(bandwidth, row_bytes=40, kept=0.25, most_k=20)
    ...     print(next_route(Route(), plan, flood, context).way)
    rows
    aggregated
    sieved
    model
    """
    route = replace(route, reason="", age=min(route.age + 1, 2 * _MOST_CALM_FRAMES))
    if context is None or policy == "never":
        return route if route.way == "model" else _home(route, "no server answers")
    if route.way != "model":
        return _go_on(route, plan, load, context, policy)
    if not (plan.wants_server or policy == "always"):
        return replace(route, is_stuck=False)
    carried = context.bandwidth * context.most_k / (context.row_bytes * context.kept)
    if policy == "auto" and carried < min(1.2 * plan.capacity, _wanted(load)):
        reason = "sending only the model: the link carries fewer rows than the device mines"
        return replace(route, is_stuck=True, reason=reason * (not route.is_stuck))
    too_soon = route.age < 2 * route.patience
    route = replace(
        route,
        unit_capacity=plan.capacity / plan.k / plan.cpu,
        row_cost=load.mining * _effort(load, plan) * plan.cpu * plan.k / max(load.handled, 1),
        own_k=plan.k,
        patience=min(2 * route.patience, _MOST_CALM_FRAMES) if too_soon else _CALM_FRAMES,
        is_stuck=False,
    )
    cause = "the job says so" if policy == "always" else "the device cannot keep up"
    return _sending(route, *_fitting(load, context, 1), cause)


def _go_on(route: Route, plan: Plan, load: Load, context: Context, policy: Policy) -> Route:
    wanted, is_behind = _wanted(load), load.offered > 0 and load.backlog > load.offered
    own_k, effort = min(route.own_k, context.most_k), _effort(load, plan)
    capacity = route.unit_capacity * plan.cpu * own_k
    if is_behind:  # a server that takes less than the device would is no help
        is_calm = load.handled < _RECOVERED * capacity
    else:  # the first measure counts fixed costs against each row, and the second sending
        with_mining = effort + route.row_cost * wanted / own_k / plan.cpu
        is_calm = wanted < _RECOVERED * capacity or with_mining < _RECOVERED
    route = replace(route, calm=route.calm + 1 if is_calm and policy == "auto" else 0)
    if route.calm >= route.patience * (1 + is_behind):
        return _home(route, "the server is no faster" if is_behind else "the device has recovered")
    demand = effort * wanted / max(load.handled, 1)
    is_strained = is_behind and load.handled < load.offered and route.age > 1
    way, k = _fitting(
        load, context, route.k * demand / _CPU_AIM if is_strained or route.k > 1 else 1
    )
    is_finer = (k, way != "rows") < (route.k, route.way != "rows")
    if way == route.way and 0.8 < k / route.k < 1.1 and route.k <= context.most_k:
        return route
    if is_finer and route.age < _CALM_FRAMES and route.k <= context.most_k:
        return route
    return _sending(route, way, k, "there is room" if is_finer else "rows come too fast for more")


def _effort(load: Load, plan: Plan) -> float:
    return max(load.busy, load.cpu / plan.cpu)


def _wanted(load: Load) -> float:
    return load.offered + load.backlog / _CATCH_UP_FRAMES if load.offered else 0


def _fitting(load: Load, context: Context, least_k: float) -> tuple[Way, float]:
    """Return the fullest form of the stream that the link carries."""
    need = load.offered * context.row_bytes / (_LINK_AIM * context.bandwidth)
    k = int(10 * min(max(need * context.kept, least_k, 1), context.most_k)) / 10
    if k > 1:
        return "sieved", k
    return "aggregated" if need > 1 and context.kept < 1 else "rows", 1


def _sending(route: Route, way: Way, k: float, cause: str) -> Route:
    what = _SENDING[way] + f", 1 in {k:g}" * (k > 1)
    calm = 0 if route.way == "model" else route.calm
    return replace(route, way=way, k=k, age=0, calm=calm, reason=f"offloading {what}: {cause}")


def _home(route: Route, cause: str) -> Route:
    return replace(route, way="model", k=1, age=0, calm=0, reason=f"mining here again: {cause}")
