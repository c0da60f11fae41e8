"""What needs attention, across all jobs, with what to do about it."""

import time
from collections.abc import Iterator
from typing import Literal, get_args

from msgspec import Struct

from tamis.server.hub import Hub
from tamis.server.records import Lineage
from tamis.server.views import AgentView, agent_views

Kind = Literal[
    "alert", "stranded", "silent", "refused", "overloaded", "rejecting", "battery", "left out",
    "went back", "kept out",
]  # fmt: skip
"""The most urgent first."""
KINDS: tuple[Kind, ...] = get_args(Kind)

_ADVICE: dict[Kind, str] = {
    "alert": "Look at the machine. If this is normal, accept the alert.",
    "stranded": "Start the agent that was to take the job, or move the job to another standby.",
    "silent": "Check its power, its network and its log. If it is gone for good, revoke it.",
    "refused": "Mend its job file or raise the server's limit. It goes on mining meanwhile.",
    "overloaded": "Give it more cpu or an error bound in [budget], or let it offload.",
    "rejecting": "Its log names the line, the column and the cause.",
    "battery": "Charge it, or start a standby so that the job can move.",
    "left out": "Its next upload replaces the snapshot. Or delete the lineage.",
    "went back": "Nothing, if its state folder was restored. Else give each device its own.",
    "kept out": "Mend the device and roll its model back, then let it in.",
}
_WENT_BACK_SECONDS = 24 * 3600


class Trouble(Struct, kw_only=True):
    """Something that needs attention. `since` is in seconds since 1970."""

    kind: Kind
    agent: str | None
    agent_name: str | None
    job: str | None
    lineage: str | None
    since: float
    message: str
    advice: str
    alert: str | None = None
    """The id by which an alert is accepted."""


def troubles(hub: Hub, agents: list[AgentView] | None = None) -> list[Trouble]:
    """Return the troubles, the most urgent kind first and within a kind the newest."""
    agents = agent_views(hub) if agents is None else agents
    found = [one for agent in agents for one in _of_agent(hub, agent)]
    found += [one for lineage in hub.store.lineages.values() for one in _of_lineage(hub, lineage)]
    return sorted(found, key=lambda one: (KINDS.index(one.kind), -one.since))


def _of_agent(hub: Hub, agent: AgentView) -> Iterator[Trouble]:
    def trouble(kind: Kind, since: float, message: str, alert: str | None = None) -> Trouble:
        about = {"agent_name": agent.name, "job": agent.job, "lineage": agent.lineage}
        words = {"message": message, "advice": _ADVICE[kind], "alert": alert}
        return Trouble(kind=kind, agent=agent.id, since=since, **about, **words)  # type: ignore[arg-type]

    presence, status = hub.presence, agent.status
    if agent.state == "revoked":
        return
    if refused := presence.refused.get(agent.id):
        what = refused.path.rpartition("/")[2]
        yield trouble("refused", refused.since, f"Its {what} are refused: {refused.cause}")
    is_heard = refused and refused.path.endswith("reports")
    if agent.state == "offline" and not is_heard:
        role = "Its agent" if agent.lineage else "This standby"
        message = f"{role} has stopped reporting." if agent.seen else "It has never reported."
        yield trouble("silent", agent.seen or agent.enrolled, message)
    if status is None:
        return
    is_online = presence.is_online(agent.id)
    for alert in status.alerts:
        message = ": ".join(filter(None, (alert.key, alert.message)))
        message += " (open when it last reported)" * (not is_online)
        message += " (accepted)" * (alert.id in presence.accepted.get(agent.id, ()))
        yield trouble("alert", alert.since, message, alert.id)
    if (more := status.open_alerts - len(status.alerts)) > 0 and status.alerts:
        oldest = min(alert.since for alert in status.alerts)
        yield trouble("alert", oldest, f"{more:,} older alerts are open too.")
    if is_online:
        seen = presence.last[agent.id]
        share = min(seen.rejected / max(seen.received, 1), 1)
        messages: dict[Kind, str] = {
            "overloaded": f"It cannot keep up: {status.backlog:,} rows are waiting.",
            "rejecting": f"It has rejected {share:.0%} of its recent rows.",
            "battery": "Its battery is at its floor.",
        }
        for kind in messages.keys() & seen.since.keys():
            yield trouble(kind, seen.since[kind], messages[kind])


def _of_lineage(hub: Hub, lineage: Lineage) -> Iterator[Trouble]:
    def trouble(kind: Kind, since: float | None, message: str) -> Trouble:
        return Trouble(
            kind=kind,
            agent=agent,
            agent_name=store.name_of(agent),
            job=lineage.job,
            lineage=lineage.id,
            since=since or (lineage.stored.at if lineage.stored else lineage.began),
            message=message,
            advice=_ADVICE[kind],
        )

    store, presence, transit = hub.store, hub.presence, lineage.transit
    agent = lineage.last_holder
    takers = ([lineage.holder] if lineage.holder else transit.to) if transit else []
    if transit and not any(map(presence.is_online, takers)):
        names = " or ".join(str(store.name_of(one)) for one in takers)
        message = f"No device mines the job: it was sent to {names}, which does not report."
        yield trouble("stranded", transit.since, message)
    elif lineage.move_to and not presence.is_online(lineage.move_to):
        message = f"The job is to move to {store.name_of(lineage.move_to)}, which does not report."
        yield trouble("stranded", lineage.move_ordered, message)
    if lineage.kept_out:
        yield trouble("kept out", lineage.kept_out, "Its model is kept out of the fleet's.")
    elif (found := hub.fleets.latest.get(lineage.job)) and lineage.id in found.left_out:
        yield trouble("left out", None, f"Its model is not merged: {found.left_out[lineage.id]}")
    if lineage.conflict and lineage.conflict > time.time() - _WENT_BACK_SECONDS:
        message = "It runs from an older state than the fleet has."
        yield trouble("went back", lineage.conflict, message)
