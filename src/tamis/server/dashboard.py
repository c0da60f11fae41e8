"""The dashboard: a job's agents and lineages, and its fleet's results."""

import hmac
import time
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any
from urllib.parse import parse_qs, urlencode
from xml.etree.ElementTree import Element

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from tamis.core.units import format_size
from tamis.core.view import Table
from tamis.pictures.markup import serialise, table_card, tag
from tamis.pipeline.account import Account
from tamis.server.gate import COOKIE, LOGIN
from tamis.server.hub import Hub
from tamis.server.keys import PASS_SECONDS
from tamis.server.pages import login_page, page
from tamis.server.routing import hub_of, read_body, router_for
from tamis.server.views import AgentView, LineageView, agent_views, lineage_view
from tamis.wire.messages import Status, digest_of

router, entrance = router_for("admin"), APIRouter(include_in_schema=False)
_Page = Annotated[int, Query(ge=1, le=10**6, alias="page")]
_A_PAGE = 100
_SENDING = {"rows": "rows", "aggregated": "preprocessed rows", "sieved": "sieved rows"}


@entrance.post(LOGIN)
async def sign_in(request: Request) -> Response:
    keys, form = hub_of(request).keys, (await read_body(request, 4096)).decode(errors="replace")
    token = parse_qs(form).get("token", [""])[0].strip()
    if not hmac.compare_digest(digest_of(token), digest_of(keys.admin)):
        return login_page("That is not the admin token.")
    response, secure = RedirectResponse("./", 303), request.url.scheme == "https"
    response.set_cookie(
        COOKIE, keys.make_pass(), PASS_SECONDS, httponly=True, secure=secure, samesite="strict"
    )
    return response


@router.get("/", response_class=HTMLResponse)
async def dashboard(request: Request, job: str | None = None, number: _Page = 1) -> Response:
    """Get the dashboard of one job; by default, the first."""
    hub = hub_of(request)
    job = next(iter(_jobs(hub)), None) if job is None else job
    query = urlencode({"page": number} | ({} if job is None else {"job": job}))
    agents = tag("div", _agents(hub, job, number), id="agents")
    results = tag("div", [tag("p", "Merging the fleet's models…")], id="results")
    for part, every in ((agents, 2000), (results, 4000)):
        part.attrib |= {"data-from": f"parts/{part.get('id')}?{query}", "data-every": str(every)}
    header = tag("header", [tag("span", "tamis"), tag("h1", "Server")])
    return page(job or "Server", [header, tag("main", [agents, results])], script=True)


@router.get("/parts/agents", include_in_schema=False)
async def agents_part(request: Request, job: str | None = None, number: _Page = 1) -> Response:
    return HTMLResponse("".join(map(serialise, _agents(hub_of(request), job, number))))


@router.get("/parts/results", include_in_schema=False)
async def results_part(request: Request, job: str | None = None) -> Response:
    hub = hub_of(request)
    job = next(iter(_jobs(hub)), "") if job is None else job
    html = await hub.fleet(job, "picture") if job in hub.store.jobs else None
    return HTMLResponse(html or serialise(tag("p", "No model has been uploaded yet.")))


def _jobs(hub: Hub) -> list[str]:
    return sorted({*hub.store.jobs, *(seen.report.job for seen in hub.presence.last.values())})


def _agents(hub: Hub, job: str | None, number: int) -> list[Element]:
    jobs = _jobs(hub)
    if (job := next(iter(jobs), None) if job is None else job) is None:
        return [
            tag("p", "No agent has reported yet. Give a job file a [server] table, and run it.")
        ]
    agents = sorted((one for one in agent_views(hub) if one.job == job), key=lambda one: one.name)
    lineages = [lineage_view(hub, lineage) for lineage in hub.store.jobs.get(job, {}).values()]
    states = Counter(agent.state for agent in agents)
    counts = {"agents": len(agents), **states, "lineages": len(lineages)}
    facts = (tag("div", [tag("dt", name), tag("dd", f"{n:,}")]) for name, n in counts.items())
    warnings = [
        tag("p", f"Lineage {one.id[:8]} had two writers {_ago(one.conflict)}: was the state folder "
            f"of {one.agent_name} cloned, or restored?", "warning")
        for one in lineages if one.conflict
    ]  # fmt: skip
    pages = range(1, (max(len(agents), len(lineages)) - 1) // _A_PAGE + 2)
    shown = slice((number - 1) * _A_PAGE, number * _A_PAGE)
    tables = (table for table in _tables(agents[shown], lineages[shown]) if table.rows)
    cards = tag("div", map(table_card, tables), "cards")
    parts = [tag("h2", job), tag("dl", facts, "facts"), *warnings[:_A_PAGE], cards]
    if len(pages) > 1:
        parts.append(tag("nav", (_link(str(n), n == number, job=job, page=n) for n in pages)))
    return [
        tag("nav", (_link(name, name == job, job=name) for name in jobs)),
        tag("section", parts, "tamis"),
    ]


def _link(text: str, is_current: bool, **query: Any) -> Element:
    link = tag("a", text, href=f"?{urlencode(query)}")
    link.attrib |= {"aria-current": "page"} if is_current else {}
    return link


def _tables(agents: list[AgentView], lineages: list[LineageView]) -> Iterator[Table]:
    known = [(agent, agent.status) for agent in agents if agent.status]
    yield Table(
        "Resources",
        ["agent", "state", "seen", "CPU", "process", "battery", "link", "rows a second", "waiting"],
        [
            [agent.name, agent.state, _ago(agent.seen), *_resources(status)]
            for agent, status in known
        ],
        texts=[0, 1, 2],
    )
    yield Table(
        "Plans",
        ["agent", "budget", "model", "rows kept", "sends", "asks for", "last change"],
        [[agent.name, *_plan(status)] for agent, status in known if agent.lineage],
        texts=[0, 2, 3, 4, 5, 6],
    )
    fates = Account.__struct_fields__
    yield Table(
        "Account of rows",
        ["agent", "miner", *fates],
        [
            [agent.name, name, *(getattr(account, fate) for fate in fates)]
            for agent, status in known
            for name, account in status.accounts.items()
        ],
        texts=[0, 1],
    )
    header = ["lineage", "agent", "state", "epoch", "uploaded", "source"]
    yield Table("Lineages", header, list(map(_lineage, lineages)), texts=[0, 1, 2, 4, 5])
    keys = ["name", "measure", "device", "server", "distance"]
    yield Table(
        "Compared with the server",
        ["agent", "rows", "miner", *keys[1:]],
        [
            [one.agent_name, one.comparison.rows, *map(miner.get, keys)]
            for one in lineages
            if one.comparison
            for miner in one.comparison.miners
        ],
        texts=[0, 2, 3],
    )


def _lineage(view: LineageView) -> list[Any]:
    state = view.state + f", to move to {view.move_to}" * bool(view.move_to)
    epoch = view.stamp[0] if view.stamp else None
    return [view.id[:8], view.agent_name, state, epoch, _ago(view.uploaded), view.source]


def _resources(status: Status) -> list[Any]:
    return [
        f"{status.cpu:.0%} of {status.cpu_allowed:.0%}",
        format_size(status.rss),
        None if status.battery is None else f"{status.battery:.0%}",
        None if status.bandwidth is None else f"{format_size(int(status.bandwidth))}/s",
        round(status.rate),
        f"{status.backlog:,}" + ", spool full" * status.overloaded,
    ]


def _plan(status: Status) -> list[Any]:
    return [
        format_size(status.memory),
        f"1/{2 ** min(status.coarsened, 32)}" if status.coarsened else "full",
        f"1 in {status.k:g}" if status.k > 1 else "all",
        _SENDING.get(status.route, "its model"),
        status.asks_for and f"a {status.asks_for}",
        status.reason or None,
    ]


def _ago(moment: float | None) -> str:
    if moment is None:
        return "never"
    seconds = max(time.time() - moment, 0)
    units = {"d": 86400, "h": 3600, "min": 60}
    unit = next((name for name, length in units.items() if seconds >= 2 * length), "s")
    return f"{seconds // units.get(unit, 1):.0f} {unit} ago"
