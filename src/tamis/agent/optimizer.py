"""The solution optimizer of RA-UDM: measurements in, a plan out. It has no clock and no I/O."""

from typing import Literal

import msgspec
from msgspec.structs import replace

from tamis.core.units import format_size

MOST_COARSENED = 2
"""How many times the models may be halved to save CPU."""

_AIM = 0.92
_SLACK = 0.84
_PLAINLY_SLACK = 0.7
_ROOM_TO_DOUBLE = 0.4
_WORTH_COARSENING = 0.3
_LEAST_SIEVABLE = 0.3
_CATCH_UP_FRAMES = 3
_CALM_FRAMES = 5
_MOST_CALM_FRAMES = 160
_RELIEF_FRAMES = 60
_BATTERY_MARGIN = 0.1
_BATTERY_BAND = 0.03
_CPU_BY_POWER = {"normal": 1.0, "low": 0.5, "floor": 0.1}
_LEAST_CPU = 0.01

Power = Literal["normal", "low", "floor"]


class Limits(msgspec.Struct, frozen=True):
    """The job's budget."""

    memory: int
    cpu: float | None = None
    battery: float | None = None
    error: float | None = None


class Resources(msgspec.Struct, frozen=True):
    """What the device offers in one frame."""

    memory: float = float("inf")
    """The bytes that the models could have."""
    cpu: float = 1.0
    """The cores that the process could have."""
    battery: float | None = None
    plugged: bool = True


class Load(msgspec.Struct, frozen=True):
    """What the stream asked in one frame. Rates are rows a frame."""

    offered: float = 0
    """0 for a source that waits for its reader."""
    handled: float = 0
    backlog: float = 0
    cpu: float = 0
    """The cores that the whole process used."""
    busy: float = 0
    """The share of the frame not spent waiting for rows."""
    mining: float = 0
    """The share of the CPU used that a smaller model would cut."""
    sievable: float = 0
    """The share of the CPU used that a sieve would cut."""
    most_k: float = 1
    """The coarsest sieve within the error bound."""
    guessed: bool = False
    """Whether `offered` and `backlog` say only that the source never ran dry."""


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """What the agent is to do, and the little that the optimizer remembers."""

    memory: int
    cpu: float
    """The share of a core that the process may use."""
    coarsened: int = 0
    k: float = 1
    power: Power = "normal"
    wants_server: bool = False
    capacity: float = 0
    """The most rows a frame that the device can hold under this plan; 0 until it is known."""
    reasons: tuple[str, ...] = ()
    """What changed in this frame, and why."""

    strained: int = 0
    calm: int = 0
    patience: int = _CALM_FRAMES
    since_relief: int = 2 * _MOST_CALM_FRAMES

    @property
    def asks_for(self) -> Literal["server", "device"] | None:
        """The help that the device needs."""
        return "device" if self.power == "floor" else "server" if self.wants_server else None

    @property
    def is_degraded(self) -> bool:
        """Whether any accuracy has been given up for speed."""
        return bool(self.coarsened or self.k > 1 or self.wants_server)


def first_plan(limits: Limits, resources: Resources) -> Plan:
    """Start with the finest models that fit, and every row."""
    return _fit(Plan(memory=limits.memory, cpu=limits.cpu or 1.0), limits, resources)


def next_plan(plan: Plan, limits: Limits, resources: Resources, load: Load | None) -> Plan:
    """Plan the next frame. `load` is None where the last one tells nothing of the stream.

    Under pressure it coarsens the models, then sieves, then asks for a server; and it goes back
    in the opposite order.

    >>> limits = Limits(65536, cpu=0.25, error=0.05)
    >>> flood = Load(9000, 1000, 8000, cpu=0.25, busy=1, mining=0.9, sievable=1, most_k=50)
    >>> plan = first_plan(limits, Resources())
    >>> for _ in range(4):
    ...     plan = next_plan(plan, limits, Resources(), flood)
    >>> plan.coarsened, plan.k > 9
    (1, True)
    """
    allowed = plan.cpu
    plan = _fit(replace(plan, reasons=()), limits, resources)
    if load is None:
        return plan
    if plan.k > load.most_k:
        plan = _sieving(plan, load.most_k, "the error bound allows no more at this rate")
    effort = max(load.busy, load.cpu / allowed)
    wanted = load.offered + load.backlog / _CATCH_UP_FRAMES if load.offered else 0
    demand = effort * wanted / load.handled if load.handled else effort
    behind = load.offered > 0 and effort > _AIM and load.backlog > load.offered / 2
    behind &= demand > 1 if plan.k > 1 else load.offered > load.handled
    plan = replace(
        plan,
        capacity=load.handled / effort if load.handled and effort else plan.capacity,
        strained=plan.strained + 1 if behind else 0,
        calm=plan.calm + 1 if demand < _calm_below(plan) else 0,
        since_relief=min(plan.since_relief + 1, 2 * _MOST_CALM_FRAMES),
    )
    # A burst is left to the queue; without a CPU budget, so is a longer one.
    if plan.strained >= (1 if plan.is_degraded else 2 if allowed < 1 else _CALM_FRAMES):
        return _tighten(plan, limits, load, demand)
    return _relax(plan, load, demand) if plan.calm else plan


def _fit(plan: Plan, limits: Limits, resources: Resources) -> Plan:
    """Follow the memory, CPU and battery that there are."""
    memory = int(min(limits.memory, resources.memory))
    if (
        memory < plan.memory
        or memory >= 1.5 * plan.memory
        or memory == limits.memory != plan.memory
    ):
        # Going below what is free leaves room for it to waver.
        short = memory < limits.memory
        memory = max(int(memory * 0.9), 1) if short else memory
        cause = "the device has no more free" if short else "the budget"
        plan = _because(plan, f"memory is {format_size(memory)}: {cause}", memory=memory)
    power = _power(plan.power, limits, resources)
    if power != plan.power:
        level = (
            "it is plugged in" if resources.plugged else f"it is at {resources.battery or 0:.0%}"
        )
        state = {"floor": "at its floor, so asking for another device"}.get(power, power)
        plan = _because(plan, f"the battery is {state}: {level}", power=power)
    cpu = max(min((limits.cpu or 1.0) * _CPU_BY_POWER[power], resources.cpu), _LEAST_CPU)
    if cpu != plan.cpu:
        cause = "the budget" if power == "normal" else "to spare the battery"
        cause = "the device has no more" if cpu == resources.cpu < 1 else cause
        plan = _because(plan, f"CPU is {cpu:.0%} of a core: {cause}", cpu=cpu)
    return plan


def _power(power: Power, limits: Limits, resources: Resources) -> Power:
    if limits.battery is None or resources.battery is None or resources.plugged:
        return "normal"
    above = resources.battery - limits.battery
    if above <= _BATTERY_BAND * (power == "floor"):
        return "floor"
    return "low" if above <= _BATTERY_MARGIN + _BATTERY_BAND * (power != "normal") else "normal"


def _calm_below(plan: Plan) -> float:
    return _SLACK if plan.k > 1 or plan.wants_server else _ROOM_TO_DOUBLE


def _tighten(plan: Plan, limits: Limits, load: Load, demand: float) -> Plan:
    cause = f"rows come {load.offered / max(load.handled, 1):.1f} times as fast as they are taken"
    cause = cause if load.offered > 1.05 * load.handled else f"{load.backlog:,.0f} rows are waiting"
    cause = "the source never runs dry" if load.guessed else cause
    if plan.since_relief < max(2 * plan.patience, _RELIEF_FRAMES):  # the last relief came too soon
        patience = min(2 * plan.patience, _MOST_CALM_FRAMES)
        plan = replace(plan, patience=patience, since_relief=2 * _MOST_CALM_FRAMES)
    useful = min(_useful_k(plan, load), load.most_k)
    # After one halving, a smaller model loses more than a sieve does, if the sieve can cope.
    sieve_copes = plan.coarsened and 2 < demand < load.most_k
    if plan.coarsened < MOST_COARSENED and load.mining >= _WORTH_COARSENING and not sieve_copes:
        return _because(plan, f"coarsening the model: {cause}", coarsened=plan.coarsened + 1)
    if 1.1 * plan.k < useful:
        return _sieving(plan, min(max(_k_for(plan, load, demand), 1.1 * plan.k), useful), cause)
    # A pipe that is only catching up looks the same, for a while.
    unsure = load.guessed and plan.k > 1 and plan.strained < 3 * _CALM_FRAMES
    if plan.wants_server or load.offered <= load.handled or unsure:
        return plan
    limit = "a sieve would not help" if useful < load.most_k else "the error bound is reached"
    limit = "the job gives no error bound" if limits.error is None else limit
    return _because(plan, f"asking for a server: {cause}, and {limit}", wants_server=True)


def _relax(plan: Plan, load: Load, demand: float) -> Plan:
    cause = f"the stream needs {demand:.0%} of the CPU allowed"
    if plan.wants_server and plan.calm >= plan.patience:
        plan = _because(plan, f"no longer asking for a server: {cause}", wants_server=False)
        return replace(plan, since_relief=0)
    if plan.k > 1:
        if plan.calm < 2 and demand > _PLAINLY_SLACK:
            return plan
        k = min(_k_for(plan, load, demand), plan.k)
        return _sieving(plan, k, cause) if k < 0.95 * plan.k or k == 1 else plan
    if plan.coarsened and not plan.wants_server and plan.calm >= plan.patience:
        plan = _because(plan, f"refining the model: {cause}", coarsened=plan.coarsened - 1)
        return replace(plan, calm=0, since_relief=0)
    if plan.calm >= _MOST_CALM_FRAMES:
        return replace(plan, patience=_CALM_FRAMES)
    return plan


def _k_for(plan: Plan, load: Load, demand: float) -> float:
    """Return the finest sieve under which the stream fits, given the part that it cannot cut."""
    room = max(_AIM - demand * (1 - load.sievable), 1e-9)
    return max(plan.k * demand * load.sievable / room, 1)


def _useful_k(plan: Plan, load: Load) -> float:
    """Return the sieve past which nearly all the work that is left is work that it cannot cut."""
    return plan.k * load.sievable / (_LEAST_SIEVABLE * max(1 - load.sievable, 1e-3))


def _sieving(plan: Plan, k: float, cause: str) -> Plan:
    k = int(k * 10 + 1e-9) / 10
    change = f"sieving to 1 row in {k:g}" if k > 1 else "mining every row"
    return _because(plan, f"{change}: {cause}", k=k, calm=min(plan.calm, 1) * (k > 1))


def _because(plan: Plan, reason: str, **changes: object) -> Plan:
    return replace(plan, reasons=(*plan.reasons, reason), **changes)
