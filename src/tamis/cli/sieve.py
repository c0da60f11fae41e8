"""`tamis sieve`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from tamis.cli.mining import Json
from tamis.cli.output import explain_compiling, format_cell, print_result, print_table, say
from tamis.cli.reading import Reading
from tamis.errors import InputError

_LISTED_SIEVES = 20


@Parameter(name="*", group="Sieving")
@dataclass(frozen=True, kw_only=True)
class _Options:
    time: str | None = None
    """The column of times or numbers. Without it, steps are counted in rows."""
    step: str | None = None
    """A step's length: a duration such as 1m, or a number."""
    window: str = "60"
    """The steps in a window."""
    query: str | None = None
    """What the sieve must keep, such as avg(value). By default the target, or count(*)."""
    error: float | None = None
    """The greatest mean error, δ. By default 0.05, and 0.5 with --published."""
    distance: Literal["relative", "absolute", "model"] = "relative"
    """How error is measured; model compares forecasts of the target."""
    hypotheses: Path | None = None
    """A TOML file of queries, each with its own error bound."""
    anchor: Literal["end", "start", "clock"] | None = None
    """Count holes back from the newest step (the default), from the oldest, or on the clock."""
    published: bool = False
    """Follow the paper to the letter. With no SOURCE, repeat its experiment."""
    k: Annotated[int | None, Parameter(name=["-k", "--k"])] = None
    """Take this sieve, whatever its error."""
    max_rows: int | None = None
    """The most rows in a sieved window."""
    max_bytes: str | None = None
    """The most bytes in a sieved window, such as 1MB."""
    max_cpu: str | None = None
    """The most CPU time for the queries on a sieved window, such as 2ms."""
    since: str | None = None
    """Leave out the steps before this time."""
    until: str | None = None
    """Leave out the steps from this time on."""
    target: str | None = None
    """What the training set predicts: a column or a query. By default the query."""
    predictors: Annotated[list[str] | None, Parameter(name=["--predictor", "--predictors"])] = None
    """A column or query to predict from; repeat it for more. By default the target's past."""
    horizon: str = "1"
    """The steps from a window's end to its target."""


@Parameter(name="*", group="Result")
@dataclass(frozen=True, kw_only=True)
class Outputs:
    """What `tamis sieve` writes."""

    out: Path | None = None
    """Write the training set to a .parquet, .arrow, .csv or .jsonl file."""
    raw: bool = False
    """Write the sieved rows themselves, each with its window's id."""
    keep_gaps: bool = False
    """Keep the records that have a missing predictor."""
    figures: Path | None = None
    """Draw the holes and the error of each k to a .png, .svg or .pdf file."""
    json: Json = False


def sieve(
    *source: Annotated[
        str, Parameter(help="Files, or - for standard input. For a join, a file for each stream.")
    ],
    options: _Options | None = None,
    outputs: Outputs | None = None,
    reading: Reading | None = None,
) -> None:
    """Find how many steps a window can do without, and build a training set from the rest."""
    from tamis.cli.sieve_run import run
    from tamis.sieving.plan import Plan

    chosen, outputs = asdict(options or _Options()), outputs or Outputs()
    if not source and not chosen["published"]:
        raise InputError(
            "give a file, or - for standard input; or --published for the paper's data"
        )
    if not source:
        chosen |= {"time": "time", "step": chosen["step"] or "1s"}
    explain_compiling()
    result = run(Plan(**chosen), source, outputs, reading)
    print_result(result, outputs.json)


def show(result: Mapping[str, Any]) -> None:
    """Print a sieve for people."""
    k, share = result["k"], result["distance"] != "absolute"
    say(
        f"k = {k} keeps {result['holes']:,} of a window's {result['window']:,} steps "
        f"and saves {result['saved']:.1%} of its rows"
    )
    say(_stream_line(result))
    say(f"Error of {result['query']}: {_error(result['error'], share)}, "
        f"with a bound of {_error(result['bound'], share)}")  # fmt: skip
    if result["later"]["mean"] is not None:
        say(f"On the last 30%: {_later(result['later'], share)}")
        forward = result["forward"]
        if forward["k"] != k:
            say(f"The first 70% alone gives k = {forward['k']}; unseen, {_later(forward, share)}")
    if result["resources"]:
        from tamis.sieving.resources import format_cost

        for unit, cost in result["resources"].items():
            needed, limit = (format_cost(unit, cost[which]) for which in ("needed", "limit"))
            say(f"The fullest window needs {needed}, with a limit of {limit}")
    if result["hypotheses"]:
        say()
        print_table(
            ["hypothesis", "bound", "error", "later", "p95"], map(_row, result["hypotheses"])
        )
    say()
    print_table(
        ["k", "holes", "error", ""],
        (
            [row["k"], row["holes"], _error(row["error"], share), "chosen" * (row["k"] == k)]
            for row in _listed(result["curve"], k)
        ),
    )
    if written := result.get("written"):
        gaps = written.get("left_out")
        say()
        say(
            f"Wrote {written['rows']:,} rows to {', '.join(written['files'])}"
            + (f"; {gaps:,} windows with gaps are left out" if gaps else "")
        )


def _stream_line(result: Mapping[str, Any]) -> str:
    line = f"{result['rows']:,} rows in {result['steps']:,} steps"
    if result["empty_steps"]:
        line += f"; {result['empty_steps']:,} are empty, at most {result['longest_gap']:,} in a row"
    for key, what in (("rejected", "rejected"), ("outside", "outside --since and --until")):
        line += f"; {result[key]:,} rows {what}" if result[key] else ""
    return line


def _error(error: float | None, share: bool) -> str:
    return f"{error:.2%}" if share and error is not None else format_cell(error)


def _later(later: Mapping[str, Any], share: bool) -> str:
    tail = "" if later["p95"] is None else f", 95th percentile {_error(later['p95'], share)}"
    return f"mean {_error(later['mean'], share)}{tail}"


def _row(hypothesis: Mapping[str, Any]) -> list[str]:
    errors = [hypothesis["bound"], hypothesis["error"], *hypothesis["later"].values()]
    share = hypothesis["distance"] != "absolute"
    return [hypothesis["name"], *(_error(error, share) for error in errors)]


def _listed(curve: list[Mapping[str, Any]], k: int) -> list[Mapping[str, Any]]:
    """Pick the sieves around the chosen one, and some whose holes differ; --json has them all."""
    firsts = list({row["holes"]: row["k"] for row in reversed(curve)}.values())
    picked = {1, k - 1, k, k + 1, *firsts[:: len(firsts) // _LISTED_SIEVES + 1]}
    return [row for row in curve if row["k"] in picked]
