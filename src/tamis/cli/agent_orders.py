"""`tamis accept` and `tamis rollback`: what an operator asks of an agent's state folder."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from tamis.cli.output import explain_compiling, print_table, say
from tamis.core.errors import InputError, TamisError
from tamis.core.units import parse_duration
from tamis.core.wording import plain

if TYPE_CHECKING:
    from tamis.agent.history import Copy

_State = Annotated[Path, Parameter(help="An agent's state folder. The agent may be running.")]


def accept(
    state: _State,
    /,
    *alert: Annotated[str, Parameter(help="The ids of open alerts. With none, they are listed.")],
) -> None:
    """Accept alerts as normal. A device that was silent is no longer expected."""
    from tamis.agent.alerts.incidents import Alerts
    from tamis.agent.orders import Accept, give
    from tamis.agent.state import require_checkpoint
    from tamis.cli.agent import show_alerts

    explain_compiling()
    for each in alert:
        say(plain(give(state, Accept(each))))
    if not alert:
        saved = require_checkpoint(state)
        if listed := Alerts(saved.header.job, saved.header.lineage, saved.alerts).listed():
            show_alerts(listed)
        else:
            say("No alert is open.")


def rollback(
    state: _State,
    /,
    *,
    to: Annotated[
        str | None,
        Parameter(
            help="A copy's number, an age such as 6h, or a time. Without it, they are listed."
        ),
    ] = None,
    miner: Annotated[list[str] | None, Parameter(help="A miner's name; by default all.")] = None,
) -> None:
    """Return an agent's miners to an earlier checkpoint. Its place in the source stays."""
    from tamis.agent.orders import RollBack, give
    from tamis.agent.state import history_of, require_checkpoint

    explain_compiling()
    require_checkpoint(state)
    if not (copies := history_of(state).copies()):
        raise InputError(f"{state} holds no earlier checkpoint yet")
    if to is None:
        rows = ([copy.number, _when(copy), copy.reason, _held(copy)] for copy in copies)
        print_table(["copy", "saved (UTC)", "as", "rows learnt"], rows)
    else:
        say(plain(give(state, RollBack(_chosen(copies, to), miner or []))))


def _chosen(copies: "list[Copy]", wanted: str) -> int:
    """Return the number given, or that of the newest copy from no later than a time."""
    if wanted.isdecimal():
        return int(wanted)
    try:
        moment = datetime.fromisoformat(wanted)
        before = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        before = time.time() - parse_duration(wanted)
    if not (earlier := [copy for copy in copies if copy.time <= before]):
        raise InputError(f"no copy is that old; the oldest is from {_when(copies[0])} UTC")
    return earlier[-1].number


def _when(copy: "Copy") -> str:
    return f"{datetime.fromtimestamp(copy.time, UTC):%Y-%m-%d %H:%M}"


def _held(copy: "Copy") -> str:
    from tamis.agent.state import require_checkpoint

    with suppress(TamisError):
        saved = require_checkpoint(copy.path.parent, copy.path.name)
        miners = zip(saved.header.recipe.names, saved.open_pipelines(), strict=True)
        return ", ".join(f"{name} {pipeline.miner.rows:,}" for name, pipeline in miners)
    return "damaged"
