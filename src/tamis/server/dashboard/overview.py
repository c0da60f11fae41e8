"""The troubles, jobs and devices of the whole server, or of one job."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from xml.etree.ElementTree import Element

from tamis.core.wording import counted
from tamis.pictures.markup import tag
from tamis.server.dashboard import actions
from tamis.server.dashboard.widgets import (
    Content,
    Query,
    address,
    ago,
    link,
    listing,
    mixed,
    paged,
    section,
    since,
)
from tamis.server.hub import Hub
from tamis.server.troubles import KINDS, Trouble
from tamis.server.views import AgentView
from tamis.wire.messages import Status

_TROUBLES_A_PAGE, _DEVICES_A_PAGE, _JOBS_A_PAGE = 12, 50, 20
_FIGURES: dict[str, tuple[Callable[[Status], float | None], str]] = {
    "rows a second": (lambda status: status.rate, ",.0f"),
    "waiting": (lambda status: status.backlog, ","),
    "CPU": (lambda status: status.cpu, ".0%"),
    "battery": (lambda status: status.battery, ".0%"),
    "received": (lambda status: status.worst_account.received, ","),
    "rejected": (lambda status: status.worst_account.rejected, ","),
}
_TOTALS = ("received", "rejected")  # these stay true of a device that is gone
_FIRST_JOB = """name = "first"

[source]
generate = "clusters"
rate = 100

[[mine]]
task = "cluster"

[server]
"""


def trouble_section(hub: Hub, troubles: list[Trouble], query: Query) -> Element:
    """Return what needs attention, with links that narrow it to one kind."""
    if not troubles:
        return section("Nothing needs your attention", [], "troubles")
    counts, kind = Counter(one.kind for one in troubles), query.get("kind")
    kinds = [
        tag("a", f"{name}: {count:,}", href=address(query, kind=name * (name != kind), more=""))
        for name, count in counts.items()
    ]
    for one, name in zip(kinds, counts, strict=True):
        one.attrib |= {"id": _id("kind", name)} | ({"aria-current": "true"} if name == kind else {})
    chosen = [one for one in troubles if one.kind == kind] or _in_turn(troubles)
    shown, pages = paged(chosen, _TROUBLES_A_PAGE, query, "more", "troubles")
    items = tag("ul", (_trouble(hub, one) for one in shown), "troubles")
    title = f"{counted(len(troubles), 'thing needs', 'things need')} your attention"
    return section(title, [tag("nav", kinds * (len(kinds) > 1)), items, pages], "troubles")


def job_section(
    hub: Hub, agents: list[AgentView], troubles: list[Trouble], query: Query
) -> Element:
    """Return a table of the jobs, the troubled ones first."""
    devices, troubled = Counter(one.job for one in agents), Counter(one.job for one in troubles)
    online = Counter(one.job for one in agents if one.live)
    names = sorted({*hub.store.jobs, *filter(None, devices)}, key=_alphabetical)
    shown, pages = paged(
        sorted(names, key=lambda job: not troubled[job]), _JOBS_A_PAGE, query, "jobs", "jobs"
    )
    rows: dict[str, list[Content]] = {
        _id("job", job): [
            link(job, job=job),
            tag("span", f"{troubled[job]:,}", "bad") if troubled[job] else "0",
            f"{online[job]:,} of {devices[job]:,}",
        ]
        for job in shown
    }
    table = listing("Jobs", ["job", "troubles", "devices online"], rows, texts=1)
    return section("Jobs", [table, pages], "jobs")


def device_section(agents: list[AgentView], troubles: list[Trouble], query: Query) -> Element:
    """Return the one table of devices, searched and sorted as the query asks."""
    kinds = defaultdict[str | None, dict[str, None]](dict)
    for one in troubles:
        kinds[one.agent][one.kind] = None
    words = query.get("q", "").casefold().split()

    def matches(agent: AgentView) -> bool:
        text = " ".join([agent.name, agent.job or "", agent.state, *kinds[agent.id]]).casefold()
        return all(word in text or word == agent.id for word in words)

    def urgency(agent: AgentView) -> int:
        return next((KINDS.index(kind) for kind in KINDS if kind in kinds[agent.id]), len(KINDS))

    orders: dict[str, Callable[[AgentView], object]] = {
        "device": lambda agent: _alphabetical(agent.name),
        "trouble": urgency,
        "job": lambda agent: agent.job and _alphabetical(agent.job),
        "state": lambda agent: agent.state,
        "seen": lambda agent: agent.seen,
    } | {name: partial(_figure, name) for name in _FIGURES}
    sort = asked if (asked := query.get("sort", "")).removeprefix("-") in orders else "trouble"
    order = orders[sort.removeprefix("-")]
    found = sorted(filter(matches, agents), key=lambda agent: _alphabetical(agent.name))
    known = sorted((one for one in found if order(one) is not None), key=order, reverse="-" in sort)  # type: ignore[arg-type]
    found = known + [one for one in found if order(one) is None]
    shown, pages = paged(found, _DEVICES_A_PAGE, query, "page", "devices")
    rows = {f"device-{agent.id}": list(_device(agent, list(kinds[agent.id]))) for agent in shown}
    table = listing("Devices", [_heading(name, sort, query) for name in orders], rows, texts=4)
    shown_part = table if rows else tag("p", "No device matches.", "quiet")
    return section("Devices", [_search(query), shown_part, pages], "devices")


def first_device(url: str, token: str) -> Element:
    """Return what a server with no agent shows: how to add one."""
    parts = [
        tag("p", "Save this as first.toml. For a job that you have, the last table is enough."),
        _code(f'{_FIRST_JOB}url = "{url}"'),
        tag("p", "Then run it with the token that enrols agents. It shows here within seconds."),
        _code(f"TAMIS_TOKEN={token} tamis agent first.toml"),
    ]
    return section("Add your first device", parts, "first")


def _in_turn(troubles: list[Trouble]) -> list[Trouble]:
    """Put the first few of every kind on the first page, so that no kind hides another."""
    seen, few = Counter[str](), _TROUBLES_A_PAGE // len({one.kind for one in troubles})

    def is_late(trouble: Trouble) -> bool:
        seen[trouble.kind] += 1
        return seen[trouble.kind] > few

    return sorted(troubles, key=is_late)


def _trouble(hub: Hub, trouble: Trouble) -> Element:
    agent, name = trouble.agent or "", trouble.agent_name or ""
    who: list[Content] = [tag("b", trouble.kind), " ", link(name, device=agent)]
    who += [" in ", link(trouble.job, job=trouble.job)] if trouble.job else []
    buttons = [actions.accept(agent, name, trouble.alert)] if trouble.alert else []
    if lineage := hub.store.lineages.get(trouble.lineage or ""):
        buttons += actions.moves(hub, lineage) if trouble.kind == "stranded" else []
        buttons += [actions.exclusion(lineage, name)] if trouble.kind == "kept out" else []
    parts = [
        mixed("p", [*who, " ", tag("span", since(trouble.since), "quiet")]),
        tag("p", trouble.message),
        tag("p", trouble.advice, "quiet"),
        *[tag("div", buttons, "actions")] * bool(buttons),
    ]
    return tag("li", parts, id=_id(trouble.kind, agent, trouble.lineage, trouble.alert))


def _device(agent: AgentView, kinds: list[str]) -> Iterator[Content]:
    yield link(agent.name, device=agent.id)
    yield tag("span", ", ".join(kinds), "bad")
    yield link(agent.job, job=agent.job) if agent.job else ""
    yield from (agent.state, ago(agent.seen))
    for name, (_, style) in _FIGURES.items():
        yield "" if (value := _figure(name, agent)) is None else format(value, style)


def _figure(name: str, agent: AgentView) -> float | None:
    status = agent.status if name in _TOTALS else agent.live
    return _FIGURES[name][0](status) if status else None


def _heading(name: str, sort: str, query: Query) -> Element:
    first = f"-{name}" if name in _FIGURES and name != "battery" else name
    other = (name if "-" in first else f"-{name}") if sort == first else first
    href = address(query, sort=other, page="") + "#devices"
    heading = tag("th", [tag("a", name, href=href, id=_id("sort", name))], scope="col")
    if sort.removeprefix("-") == name:
        heading.set("aria-sort", "descending" if "-" in sort else "ascending")
    return heading


def _search(query: Query) -> Element:
    kept = [
        Element("input", type="hidden", name=k, value=query[k])
        for k in ("job", "sort")
        if k in query
    ]
    field = Element("input", type="search", name="q", id="q", value=query.get("q", ""))
    label = tag("label", "Search by name, job, state or trouble", **{"for": "q"})
    # What is being typed is newer than any answer.
    skipped = {"hx-morph-skip": "", "action": "./#devices", "role": "search", "id": "search"}
    return tag("form", [label, field, *kept], "search", **skipped)


def _alphabetical(name: str) -> str:
    """Sort pump-2 before pump-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold())


def _code(text: str) -> Element:
    element = Element("pre", tabindex="0")
    element.text = text
    return element


def _id(*parts: str | None) -> str:
    return "id-" + hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()
