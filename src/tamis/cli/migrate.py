"""`tamis migrate` and `tamis compare`, which give a server's agents orders."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from tamis.cli.output import print_result, print_table, say
from tamis.cli.serve import DEFAULT_PORT, DEFAULT_STATE
from tamis.core.errors import InputError, unknown_name
from tamis.core.units import format_size, parse_duration, parse_size

if TYPE_CHECKING:
    from tamis.wire.client import Client

_Lineage = dict[str, Any]
_Job = Annotated[str, Parameter(help="The job's name.")]
_Agent = Annotated[
    str | None,
    Parameter(name=["--agent", "--from"], help="Its agent or lineage, if the job has several."),
]
_Json = Annotated[bool, Parameter(help="Print one JSON object.")]
_POLL_SECONDS = 0.2


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Connection:
    """How to reach a server."""

    server: str = f"http://127.0.0.1:{DEFAULT_PORT}"
    """The server's address."""
    token_file: Path | None = None
    """A file that holds the admin token. By default it is TAMIS_ADMIN_TOKEN."""
    ca: Path | None = None
    """The certificate that vouches for the server."""
    wait: str = "2m"
    """How long to wait for the outcome. The order stands after that."""

    def open(self) -> closing[Client]:
        from tamis.server.tokens import ADMIN, read_secret
        from tamis.wire.client import Client

        parse_duration(self.wait)
        variable = None if self.token_file else ADMIN[0]
        token = read_secret(variable, self.token_file or DEFAULT_STATE / ADMIN[1])
        return closing(Client(self.server, token, self.ca))


def migrate(
    job: _Job,
    /,
    *,
    to: Annotated[
        str | None, Parameter(help="An agent that stands by; by default the best.")
    ] = None,
    agent: _Agent = None,
    connection: Connection | None = None,
    json: _Json = False,
) -> None:
    """Move a running job, with its model, position and unmined rows, to another device."""
    from tamis.wire.messages import MoveOrder, Peer

    connection = connection or Connection()
    with connection.open() as client:
        path = f"/api/lineages/{_find(client, job, agent)['id']}"
        peer = client.ask(Peer, "POST", f"{path}/move", MoveOrder(to))
        lineage = _await(
            client, path, connection, lambda it: it["agent"] == peer.id and it["state"] != "moving"
        )
    if json:
        print_result(lineage, as_json=True)
    else:
        say(f"{job} now runs on {peer.name}")


def compare(
    job: _Job,
    /,
    *,
    rows: Annotated[int, Parameter(help="How many of the next rows both are to mine.")] = 100_000,
    memory: Annotated[str | None, Parameter(help="The server's budget for each miner.")] = None,
    agent: _Agent = None,
    connection: Connection | None = None,
    json: _Json = False,
) -> None:
    """Have the server mine a device's next rows with a large budget, and compare their models."""
    from tamis.wire.messages import ComparisonOrder

    connection = connection or Connection()
    wish = ComparisonOrder(rows, None if memory is None else parse_size(memory))
    with connection.open() as client:
        path = f"/api/lineages/{_find(client, job, agent)['id']}"
        order = client.ask(ComparisonOrder, "POST", f"{path}/comparison", wish)
        found = _await(
            client, path, connection, lambda it: (it["comparison"] or {}).get("order") == order.id
        )["comparison"]
    if json:
        print_result(found, as_json=True)
        return
    say(f"{found['rows']:,} rows, mined on the device and on the server")
    print_table(
        ["miner", "budgets", "measure", "device", "server", "distance"], map(_line, found["miners"])
    )


def _line(miner: dict[str, Any]) -> list[Any]:
    budgets = " and ".join(format_size(miner[f"{side}_memory"]) for side in ("device", "server"))
    figures = map(miner.get, ("device", "server", "distance"))
    return [miner["name"], budgets, miner.get("measure") or miner["fault"], *figures]


def _find(client: Client, job: str, agent: str | None) -> _Lineage:
    everything = client.ask(list[_Lineage], "GET", "/api/lineages")
    if not (lineages := [one for one in everything if one["job"] == job]):
        raise unknown_name("job", job, (one["job"] for one in everything))
    if agent is not None:
        named = [one for one in lineages if agent in (one["agent"], one["agent_name"])]
        named = named or [
            one for one in lineages if len(agent) >= 8 and one["id"].startswith(agent)
        ]
        if not named:
            raise unknown_name(f"agent of {job!r} called", agent, map(_holder, lineages))
        lineages = named
    running = [one for one in lineages if one["state"] not in ("stopped", "offline")] or lineages
    if len(running) > 1:
        names = ", ".join(f"{_holder(one)} ({one['id'][:8]})" for one in running[:12])
        raise InputError(f"{job!r} runs on several agents; name one with --agent: {names}")
    return running[0]


def _holder(lineage: _Lineage) -> str:
    return str(lineage["agent_name"] or lineage["id"])


def _await(
    client: Client, path: str, connection: Connection, is_done: Callable[[_Lineage], bool]
) -> _Lineage:
    deadline = time.monotonic() + parse_duration(connection.wait)
    while not is_done(lineage := client.ask(_Lineage, "GET", path)):
        if time.monotonic() > deadline:
            state = f"the job is {lineage['state']}, at {_holder(lineage)}"
            raise InputError(f"not done after {connection.wait}, and the order stands: {state}")
        time.sleep(_POLL_SECONDS)
    return lineage
