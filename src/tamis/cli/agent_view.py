"""The agent's live view in a terminal."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from tamis.agent.pacing import Periodic
from tamis.agent.runner import Agent
from tamis.cli.agent import show
from tamis.core.units import format_size
from tamis.core.wording import plain


@contextmanager
def live_view(agent: Agent) -> Iterator[None]:
    """Redraw after each frame. The miners' results, which cost more, are renewed less often."""
    timer, results, rows = Periodic(), "", None

    def draw(agent: Agent) -> None:
        nonlocal results, rows
        if timer.due and rows != agent.status["miners"]:
            rows = agent.status["miners"]
            with timer.doing(agent.governor.plan.cpu), redirect_stdout(io.StringIO()) as page:
                show(agent.summary(), as_json=False)
            results = page.getvalue()
        lines = [plain(f"{agent.job.name}: {agent.ingest.feed.name}"), *status_lines(agent.status)]
        page_text = Text.from_ansi(
            "\n".join([*lines, "", results]), no_wrap=True, overflow="ellipsis"
        )
        live.update(page_text, refresh=True)

    console = Console(stderr=True)
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        agent.on_frame.append(draw)
        draw(agent)
        try:
            yield
        finally:
            agent.on_frame.remove(draw)


def status_lines(status: Mapping[str, Any]) -> list[str]:
    """Say what the device has, what the stream asks, and what the plan is."""
    device = [f"CPU {status['cpu']:.0%} of {status['cpu_allowed']:.0%}"]
    device.append(f"process {format_size(status['rss'])}")
    if status["battery"] is not None:
        device.append(f"battery {status['battery']:.0%}")
    account = status["miners"][0]["account"]
    stream = [f"{status['rate']:,.0f} rows/s", f"{status['backlog']:,} waiting"]
    stream += [f"{count:,} {fate}" for fate, count in account.items() if count and fate != "queued"]
    plan = {
        f"model at 1/{2 ** status['coarsened']}": status["coarsened"],
        f"1 row in {status['k']:g}": status["k"] > 1,
        f"asking for a {status['asks_for']}": status["asks_for"],
        "OVERLOADED": status["overloaded"],
    }
    changes = ", ".join(text for text, holds in plan.items() if holds)
    return [", ".join(device), ", ".join(stream), f"Plan: {changes or 'full model, every row'}"]
