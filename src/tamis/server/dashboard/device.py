"""One device's own page."""

from xml.etree.ElementTree import Element

from tamis.core.units import format_size
from tamis.core.view import Table
from tamis.pictures.markup import table_card, tag
from tamis.pipeline.account import Account
from tamis.server.dashboard import actions
from tamis.server.dashboard.widgets import ago, facts, link, mixed, section
from tamis.server.hub import Hub
from tamis.server.records import Lineage
from tamis.server.views import AgentView, lineage_view
from tamis.wire.messages import Status

_SENDING = {"rows": "rows", "aggregated": "preprocessed rows", "sieved": "sieved rows"}
_COMPARED = ["name", "measure", "device", "server", "distance"]


def device_sections(hub: Hub, agent: AgentView) -> list[Element]:
    """Return a device's state, its account of rows, and each job that it holds."""
    figures = {"state": agent.state, "seen": ago(agent.seen)}
    parts = [facts(figures | (_resources(agent.live) if agent.live else {}))]
    if agent.live and agent.lineage:
        parts.append(tag("p", _plan(agent.live), "quiet"))
    if agent.status and (accounts := agent.status.accounts):
        fates = Account.__struct_fields__
        rows = [[name, *(getattr(one, fate) for fate in fates)] for name, one in accounts.items()]
        title = "Account of rows" + ", when it last reported" * (not agent.live)
        parts.append(tag("div", [table_card(Table(title, ["miner", *fates], rows))], "cards"))
    if agent.state != "revoked":
        parts.append(tag("div", [actions.revoke(agent.id, agent.name)], "actions"))
    parts.append(tag("p", f"Agent {agent.id}, enrolled {ago(agent.enrolled)}.", "quiet"))
    held = (one for one in hub.store.lineages.values() if one.last_holder == agent.id)
    return [section("State", parts, "state"), *(_lineage(hub, one, agent.name) for one in held)]


def _resources(status: Status) -> dict[str, str | None]:
    return {
        "rows a second": f"{status.rate:,.0f}",
        "rows waiting": f"{status.backlog:,}",
        "CPU": f"{status.cpu:.0%} of {status.cpu_allowed:.0%}",
        "process": format_size(status.rss),
        "battery": None if status.battery is None else f"{status.battery:.0%}",
        "link": None if status.bandwidth is None else f"{format_size(int(status.bandwidth))}/s",
    }


def _plan(status: Status) -> str:
    said = [f"Its models may hold {format_size(status.memory)}."]
    if status.coarsened:
        said.append(f"They are cut to 1/{2 ** min(status.coarsened, 32)} to save CPU.")
    if status.k > 1:
        said.append(f"It mines 1 row in {status.k:g}.")
    said.append(f"It sends {_SENDING.get(status.route, 'its model')} to the server.")
    return " ".join(
        said + [f"Its plan last changed because: {status.reason}"] * bool(status.reason)
    )


def _lineage(hub: Hub, lineage: Lineage, name: str) -> Element:
    view = lineage_view(hub, lineage)
    state = "on its way to another device" if lineage.transit else view.state
    state += f", and is to move to {view.move_to}" * bool(view.move_to)
    said = f" reads {view.source}. It is {state}. Its model was uploaded {ago(view.uploaded)}."
    buttons = [actions.exclusion(lineage, name), *actions.moves(hub, lineage)]
    parts = [mixed("p", [link(view.job, job=view.job), said]), tag("div", buttons, "actions")]
    if lineage.report.portable and len(buttons) == 1:
        parts.append(tag("p", "To move it, run the job elsewhere with standby = true.", "quiet"))
    if found := lineage.comparison:
        rows = [list(map(miner.get, _COMPARED)) for miner in found.miners]
        title = f"Compared with the server over {found.rows:,} rows"
        table = Table(title, ["miner", *_COMPARED[1:]], rows, texts=[0, 1])
        parts.append(tag("div", [table_card(table)], "cards"))
    return section(f"Lineage {lineage.id[:8]}", parts, f"lineage-{lineage.id}")
