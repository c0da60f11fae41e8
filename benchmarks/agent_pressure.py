"""Too many rows, and too little memory."""

import subprocess
import sys
import threading
import time
from contextlib import suppress

import numpy as np
import psutil

import tamis
from benchmarks.agent_rig import CLASSIFY, labelled_rows, scrape, scratch
from benchmarks.harness import aimed, table
from tamis.columns.text_forms import json_lines
from tests.agent.rig import AgentProcess, account, free_port, models, until, write_job

CPU, MEMORY, FRAMES, TIMES = 0.25, "1MiB", 20, 10
STREAM = {"features": 64, "classes": 50, "drift": "none"}
BUDGET = {"memory": MEMORY, "cpu": CPU, "error": 0.05}


def _capacity(folder, source):
    """Return the rows a second that the full model can take in the CPU budget."""
    spent = []
    for rows in (20_000, 20_000, 60_000):  # the first may compile
        job = {"source": source(rows), "mine": [CLASSIFY], "budget": {"memory": MEMORY}}
        job = write_job(folder / f"capacity-{len(list(folder.iterdir()))}", **job)
        before = sum(psutil.Process().cpu_times()[2:4])
        subprocess.run(
            [sys.executable, "-m", "tamis", "agent", job], check=True, capture_output=True
        )
        spent.append(sum(psutil.Process().cpu_times()[2:4]) - before)
    return CPU * 40_000 / (spent[2] - spent[1])


def _pour(lines, rate, stream, began):
    """Write lines round and round at a rate, catching up after a stall."""
    pieces = [b"".join(lines[at : at + 200]) for at in range(0, len(lines), 200)]
    with suppress(OSError, ValueError):
        for number in range(2**62):
            time.sleep(max(began + number * 200 / rate - time.monotonic(), 0))
            stream.write(pieces[number % len(pieces)])


def _flood(folder, source, rate, lines=None):
    """Return the figures of frames 11 on, measured from outside the process."""
    port = free_port()
    job = write_job(folder, source=source, mine=[CLASSIFY], budget=BUDGET, output={"metrics": port})
    with AgentProcess(job, stdin=subprocess.PIPE, bufsize=0) as agent:
        agent.logs("mining")
        process, began, frames = psutil.Process(agent.process.pid), time.monotonic(), []
        if lines:
            arguments = lines, rate, agent.process.stdin, began
            threading.Thread(target=_pour, args=arguments, daemon=True).start()
        for frame in range(FRAMES + 1):
            time.sleep(max(began + frame + 0.1 - time.monotonic(), 0))
            used, metrics = sum(process.cpu_times()[:2]), scrape(port)
            lag = frame - (metrics["received"] - metrics["queued"]) / rate
            frames.append(
                (used, max(lag, 0), process.memory_info().rss / 2**20, metrics["sieve_k"])
            )
        agent.stop()
    used, lag, memory, k = np.array(frames)[10:].T
    cpu = np.diff(used) * 100
    spread = f"{cpu.mean():.1f}% ({cpu.min():.0f} to {cpu.max():.0f})"
    return [
        f"{rate:,.0f}",
        aimed(spread, abs(cpu.mean() - 100 * CPU) <= 5),
        f"{lag.max():.1f} s",
        f"{memory[0]:.0f} to {memory[-1]:.0f} MiB",
        f"{k.mean():.1f}",
        account(folder).balanced,
    ]


def _accuracy(model, rows):
    predicted = model.predict(rows.drop_columns("label"))
    return f"{np.mean(predicted == np.array(rows['label'].to_pylist())):.2%}"


def overload(_):
    """A classifier of 1 MiB on 64 columns, offered ten times what fits a quarter of a core.

    Dropping blindly is what a full queue does: it keeps the first tenth of each burst.
    """
    with scratch() as folder:
        mixed = labelled_rows(60_000, **STREAM)
        burst = mixed.sort_by("label")  # as from a gateway that polls its devices in turn
        lines = json_lines(burst).splitlines(keepends=True)

        def generated(rows):
            return {"generate": "labelled", "options": STREAM} | ({"rows": rows} if rows else {})

        def written(rows):
            (folder / f"{rows}.jsonl").write_bytes(json_lines(mixed[:rows]))
            return {"file": f"../{rows}.jsonl"}

        rate = TIMES * _capacity(folder, generated)
        rows = [["generator", *_flood(folder / "a", generated(None) | {"rate": rate}, rate)]]
        piped = TIMES * _capacity(folder, written)
        rows.append(["JSON Lines in a pipe", *_flood(folder / "b", {"stdin": True}, piped, lines)])
        header = ["source", "rows/s offered", "CPU, mean and range", "most lag", "memory"]
        table("Ten times too many rows", [*header, "keeps 1 row in", "account balances"], rows)

        unseen, rows = labelled_rows(20_000, start=2**40, **STREAM), []
        seconds = range(0, account(folder / "a").received, int(rate))
        streams = {
            "at random (the generator)": (
                "a",
                (labelled_rows(int(rate), start=at, **STREAM) for at in seconds),
            ),
            "class by class (the pipe)": (
                "b",
                [burst] * (account(folder / "b").received // len(burst)),
            ),
        }
        for order, (name, bursts) in streams.items():
            blind, whole = (tamis.Classifier(MEMORY, target="label") for _ in range(2))
            for number, batch in enumerate(bursts):
                blind.update(batch[: len(batch) // TIMES])
                if number < 3:
                    whole.update(batch)
            agent = tamis.from_bytes(models(folder / name)[0])
            rows.append([order, *(_accuracy(model, unseen) for model in (whole, agent, blind))])
        header = ["rows come", "full model, no CPU limit", "agent", "dropping blindly"]
        table("The accuracy that is kept", header, rows)


def memory_cut(_):
    """The job file's memory is cut to a quarter, at five moments of a frame of one second."""
    with scratch() as folder:
        port, delays = free_port(), []
        source = {"generate": "labelled", "options": STREAM, "rate": 2000}
        job = {"source": source, "mine": [CLASSIFY], "output": {"metrics": port}}
        with AgentProcess(write_job(folder, **job, budget={"memory": 2**20})) as agent:
            agent.logs("mining")
            for pause in (1.1, 1.3, 1.5, 1.7, 1.9):
                write_job(folder, **job, budget={"memory": 2**20})
                until(lambda: (before := scrape(port)["model_bytes"]) > 2**19 and before)
                time.sleep(pause)
                start = time.monotonic()
                write_job(folder, **job, budget={"memory": 2**18})
                until(lambda: scrape(port)["model_bytes"] <= 2**18)
                delays.append(time.monotonic() - start)
        table("1 MiB cut to 256 KiB", ["cuts", "longest delay, in frames"], [[5, max(delays)]])
