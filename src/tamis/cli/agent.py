"""`tamis agent`, and what `tamis inspect` shows of its state folder."""

from __future__ import annotations

import logging
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from tamis.cli.logs import logging_to_notes
from tamis.cli.output import explain_compiling, note, print_result, print_table, say
from tamis.cli.reporting import reporting
from tamis.core.errors import InputError, unknown_name
from tamis.core.needs import Needs
from tamis.core.task import Predictor
from tamis.core.wording import plain


def agent(
    job: Annotated[Path, Parameter(help="A job file, in TOML.")],
    /,
    *,
    check: Annotated[bool, Parameter(help="Check the job, say what it keeps, and stop.")] = False,
    quiet: Annotated[bool, Parameter(help="No live view, and only warnings in the log.")] = False,
    json: Annotated[bool, Parameter(help="At the end, print one JSON object.")] = False,
) -> None:
    """Mine a live stream within this device's memory, CPU and battery.

    SIGTERM or Ctrl-C drains and saves. A change to [budget] in the job file takes effect at once.
    """
    if sys.platform == "win32":
        raise InputError("the agent runs on Linux and macOS; on Windows, use WSL or a container")
    stops: list[Callable[[], None]] = []
    with ExitStack() as stack:
        stack.enter_context(
            logging_to_notes("tamis.agent", logging.WARNING if quiet else logging.INFO)
        )
        was_signalled = stack.enter_context(_stopping(stops))
        # Arrow's own allocator and OpenBLAS's threads cost tens of MiB, and gain an agent nothing.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        from tamis.agent.job import load_job
        from tamis.agent.runner import Agent

        explain_compiling()
        runner = Agent(load_job(job))
        if json and runner.outputs.uses_standard_output:
            raise InputError("--json needs standard output, which the job's [output] uses")
        runners: Iterable[Agent] = [runner]
        if server := runner.job.server:
            from tamis.agent.fleet.standby import check_membership, lacks_token, members

            check_membership(runner.job, server)
            runners = members(runner.job, server, was_signalled)
        if check:
            runner.check_state()
            tasks = ", ".join(runner.job.recipe.names)
            if server and (lack := lacks_token(runner.job, server)):
                note(f"tamis: {lack}")
            say(f"{job} is valid: {tasks} on {runner.ingest.feed.name}")
            for line in runner.changes.notes:
                say(plain(f"  {line}"))
            if not runner.changes.is_same:
                say(f"The state as it is now will be kept in {runner.job.state / 'history'}")
            return
        state: dict[str, Any] = {"job": runner.job.name, "account": {}, "miners": []}
        for runner in runners:
            stops[:] = [runner.stop]
            runner.stopping = was_signalled()
            with runner, ExitStack() as viewing:
                if sys.stderr.isatty() and not quiet and not runner.outputs.uses_standard_output:
                    from tamis.cli.agent_view import live_view

                    viewing.enter_context(live_view(runner))
                runner.run()
            if not runner.outputs.uses_standard_output:
                state = runner.summary()
        if json or state["miners"]:
            show(state, json)
        runner.ingest.check_most_used()


def inspect_state(
    folder: Path, as_json: bool, task_options: Mapping[str, Any], report: Path | None
) -> None:
    """Print a state folder's last checkpoint. `task_options` go to the tasks that have them."""
    from tamis.agent.alerts.incidents import Alerts
    from tamis.agent.fleet.fleet_models import FleetModels
    from tamis.agent.state import require_checkpoint, summary

    explain_compiling()
    checkpoint = require_checkpoint(folder)
    pipelines = checkpoint.open_pipelines()
    for pipeline in pipelines:
        pipeline.task = pipeline.task.showing(**task_options)
    state = summary(header := checkpoint.header, pipelines)
    state["alerts"] = Alerts(header.job, header.lineage, checkpoint.alerts).listed()
    FleetModels(folder, checkpoint.header.lineage, len(pipelines)).add_results(state, pipelines)
    with reporting(report, state["miners"], [folder]):
        show(state, as_json)


def state_predictor(
    folder: Path, name: str | None, task_options: Mapping[str, Any]
) -> tuple[Needs, Predictor]:
    """Return what one of a state folder's miners reads, and what answers its rows."""
    from tamis.agent.state import require_checkpoint

    explain_compiling()
    checkpoint = require_checkpoint(folder)
    recipe = checkpoint.header.recipe
    pipelines = dict(zip(recipe.names, checkpoint.open_pipelines(), strict=True))
    able = [known for known, pipeline in pipelines.items() if pipeline.task.predicts]
    if name is None and len(able) > 1:
        raise InputError(f"name one of {', '.join(able)} with --miner")
    if (name := name or [*able, *pipelines][0]) not in pipelines:
        raise unknown_name("miner", name, pipelines)
    pipelines[name].task = pipelines[name].task.showing(**task_options)
    return pipelines[name].predictor(recipe.stages())


def show_alerts(alerts: Sequence[Mapping[str, Any]]) -> None:
    """Print the open alerts."""
    for alert in alerts:
        key = "" if alert["key"] is None else f" [{alert['key']}]"
        say(plain(f"{alert['id']}  {alert['miner']}{key}: {alert['message']}"))


def show(state: Mapping[str, Any], as_json: bool) -> None:
    """Print each miner's result, and the account of rows."""
    if as_json:
        print_result(state, as_json)
        return
    miners = state["miners"]
    for miner in miners:
        say(f"== {state['job']}: {miner['name']}")
        if "fault" in miner:
            say(f"No result: {miner['fault']}")
        else:
            print_result(miner, as_json)
        say()
        if (fleet := miner.get("fleet")) and "fault" not in fleet:
            others = f"with the fleet's {fleet['others_rows']:,} rows"
            say(f"== {state['job']}: {miner['name']}, {others}")
            print_result(fleet, as_json)
            say()
    if alerts := state.get("alerts"):
        say("== open alerts")
        show_alerts(alerts)
        say()
    if state.get("moved"):
        say("The job has left this device; this is how it stood then.")
    fates = [fate for fate in state["account"] if any(each["account"][fate] for each in miners)]
    fates = fates or ["received"]
    print_table(["rows", *fates], ([m["name"], *(m["account"][f] for f in fates)] for m in miners))


@contextmanager
def _stopping(stops: list[Callable[[], None]]) -> Iterator[Callable[[], bool]]:
    """Turn the signals that ask for an end into calls. A second Ctrl-C ends at once."""
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        for stop in stops:
            stop()

    numbers = [signal.SIGTERM, signal.SIGINT]
    numbers += [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)  # as by nohup
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
