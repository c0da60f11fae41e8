"""The dashboard's addresses. A page and the part of it that is kept fresh have the same one."""

import hmac
import shlex
from urllib.parse import parse_qs
from xml.etree.ElementTree import Element

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from tamis.pictures.markup import serialise, tag
from tamis.server import history
from tamis.server.access import COOKIE, LOGIN
from tamis.server.dashboard import overview
from tamis.server.dashboard.device import device_sections
from tamis.server.dashboard.frame import login_page, page
from tamis.server.dashboard.widgets import Query, address, section
from tamis.server.hub import Hub
from tamis.server.routing import hub_of, read_body, router_for
from tamis.server.tokens import ENROLMENT, PASS_SECONDS
from tamis.server.troubles import troubles
from tamis.server.views import agent_views
from tamis.wire.messages import digest_of

router, entrance = router_for("admin"), APIRouter(include_in_schema=False)
_QUERY = ("job", "device", "q", "sort", "page", "kind", "more", "jobs")


@entrance.post(LOGIN)
async def sign_in(request: Request) -> Response:
    tokens, form = hub_of(request).tokens, (await read_body(request, 4096)).decode(errors="replace")
    token = parse_qs(form).get("token", [""])[0].strip()
    if not hmac.compare_digest(digest_of(token), digest_of(tokens.admin)):
        return login_page(request.scope["query_string"], "That is not the admin token.")
    response = RedirectResponse(address(_query(request)), 303)
    secure = request.url.scheme == "https"
    response.set_cookie(
        COOKIE, tokens.make_pass(), PASS_SECONDS, httponly=True, secure=secure, samesite="strict"
    )
    return response


@router.get(LOGIN, include_in_schema=False)
async def already_signed_in(request: Request) -> Response:
    return RedirectResponse(address(_query(request)), 303)


@router.post("/logout", include_in_schema=False)
async def sign_out(request: Request) -> Response:
    hub, response = hub_of(request), Response(headers={"hx-refresh": "true"})
    if until := hub.tokens.end_of_pass(request.cookies.get(COOKIE, "")):
        await hub.store.end_pass(until)
    response.delete_cookie(COOKIE)
    return response


@router.get("/", response_class=HTMLResponse)
async def dashboard(request: Request) -> Response:
    """Get the dashboard: of the whole server, of one `job`, or of one `device`."""
    hub, query = hub_of(request), _query(request)
    title, parts, is_known = _content(request, hub, query)
    if "hx-request" in request.headers:
        return HTMLResponse("".join(map(serialise, parts)))
    asked = address(query, q="")
    triggers = "every 2s, refresh, input delay:150ms"
    live = _fetched("live", asked, triggers, parts, **{"hx-config": "timeout:5000"})
    live.attrib |= {"hx-include": "#q", "hx-sync": "this:queue last"}
    slow = []
    if is_known and query.keys() & {"job", "device"}:
        if "device" not in query:
            slow.append(_slow("results", query, "4s", "Merging the fleet's models…"))
        slow.append(section("History", [_slow("history", query, "10s", "Drawing…")], "past"))
    proof = hub.tokens.proof_for(request.cookies.get(COOKIE, ""))
    return page(title, [live, *slow], proof, 200 if is_known else 404)


@router.get("/parts/results", include_in_schema=False)
async def results_part(request: Request, job: str = "") -> Response:
    hub = hub_of(request)
    html = await hub.fleets.picture(job) if job in hub.store.jobs else None
    return HTMLResponse(html or serialise(tag("p", "The fleet has no model yet.")))


@router.get("/parts/history", include_in_schema=False)
async def history_part(request: Request, job: str = "", device: str = "") -> Response:
    hub = hub_of(request)
    points = await hub.store.points(history.of_agent(device) if device else history.of_job(job))
    if not any(point.figures for point in points):
        return HTMLResponse(serialise(tag("p", "Nothing has been recorded yet.")))
    note = tag("p", "Times are in UTC. Older points lie further apart.", "quiet")
    return HTMLResponse(serialise(note) + await hub.fleets.merger.call("history", points))


def _query(request: Request) -> Query:
    return {key: value for key in _QUERY if (value := request.query_params.get(key))}


def _content(request: Request, hub: Hub, query: Query) -> tuple[str, list[Element], bool]:
    """Return a page's title and fresh parts, and whether what it is about exists."""
    agents = agent_views(hub)
    found = troubles(hub, agents)
    if id := query.get("device"):
        if not (agent := next((one for one in agents if one.id == id), None)):
            return "No such device", [_missing("device with this id")], False
        own = overview.trouble_section(hub, [one for one in found if one.agent == id], query)
        return agent.name, [own, *device_sections(hub, agent)], True
    if job := query.get("job"):
        agents = [one for one in agents if one.job == job]
        if not agents and job not in hub.store.jobs:
            return "No such job", [_missing(f"job called {job[:255]!r}")], False
        found = [one for one in found if one.job == job]
    elif not agents and not hub.store.jobs:
        path = hub.store.path.absolute().with_name(ENROLMENT[1])
        token = f'"$(cat {shlex.quote(str(path))})"' if path.exists() else f'"${ENROLMENT[0]}"'
        return "Server", [overview.first_device(str(request.base_url).rstrip("/"), token)], True
    parts = [overview.trouble_section(hub, found, query)]
    parts.append(overview.device_section(agents, found, query))
    parts += [] if job else [overview.job_section(hub, agents, found, query)]
    return job or "Server", parts, True


def _missing(what: str) -> Element:
    return section(f"There is no {what}", [tag("a", "See all jobs and devices", href="./")], "lost")


def _slow(name: str, query: Query, every: str, meanwhile: str) -> Element:
    path = address({key: query.get(key, "") for key in ("job", "device")}, f"parts/{name}")
    return _fetched(
        name, path, f"load, every {every}", [tag("p", meanwhile)], **{"hx-sync": "drop"}
    )


def _fetched(id: str, path: str, trigger: str, parts: list[Element], **more: str) -> Element:
    fetching = {"hx-get": path, "hx-trigger": trigger, "hx-swap": "innerMorph"}
    return tag("div", parts, id=id, **fetching, **more)
