"""`tamis classify`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from tamis.cli.mining import Mining, Sources, mine
from tamis.cli.output import budget_line, print_table, say
from tamis.cli.reading import Reading, check_outputs
from tamis.core.errors import InputError
from tamis.core.wording import classify_remarks, mistakes_of, natural_order
from tamis.miners.classify.task import ClassifyTask

_MOST_COLUMNS = 12  # more classes than this make a list of mistakes easier to read than a grid
_MOST_LINES = 20
_Out = Annotated[
    Path | None,
    Parameter(
        group="Model and result",
        help="Write each row with its prediction to this .csv, .jsonl, .parquet or .arrow file.",
    ),
]


@Parameter(name="*", group="Classifying")
@dataclass(frozen=True, kw_only=True)
class _Options(ClassifyTask):
    pass


def classify(
    *source: Sources,
    task: _Options | None = None,
    out: _Out = None,
    mining: Mining | None = None,
    reading: Reading | None = None,
) -> None:
    """Predict a column of a stream, each row before its label is learnt."""
    task, mining = task or _Options(), mining or Mining()
    mining.refuse(out=out)
    if out is None:
        mine(task, source, mining, reading)
        return
    from tamis.cli.writing import writing
    from tamis.columns.tables import beside

    if str(out) == "-":
        raise InputError("--out takes a file, since the scores go to standard output")
    check_outputs([out], [mining.resume] if mining.resume else [])
    with writing(out) as write:
        mine(
            task,
            source,
            mining,
            reading,
            outputs=[out],
            after_step=lambda _, batch, mined: write(beside(batch, mined.predictions)),
        )


def show(result: Mapping[str, Any]) -> None:
    """Print a classifier's scores for people."""
    classes = result["classes"]
    say(f"{len(classes)} class{'es' * (len(classes) != 1)} from {budget_line(result)}")
    for line in classify_remarks(result):
        say(line)
    if not classes:
        return
    say()
    print_table(["each row predicted before its label was learnt", ""], _scores(result))
    say()
    (_show_grid if len(classes) <= _MOST_COLUMNS else _show_mistakes)(result)


def _scores(result: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [
        ("accuracy", f"{result['accuracy']:.2%}"),
        ("balanced accuracy", f"{result['balanced_accuracy']:.2%}"),
        ("kappa", f"{result['kappa']:.4f}"),
        ("baseline: majority", f"{result['baselines']['majority']:.2%}"),
        ("baseline: last label", f"{result['baselines']['last_label']:.2%}"),
    ]


def _show_grid(result: Mapping[str, Any]) -> None:
    classes = sorted(result["classes"], key=lambda row: natural_order(row["label"]))
    cells = {(cell["actual"], cell["predicted"]): cell["rows"] for cell in result["confusion"]}
    labels = [row["label"] for row in classes]
    say("Confusion")
    print_table(
        ["actual \\ predicted", *map(str, labels), "recall"],
        (
            [
                str(row["label"]),
                *(cells.get((row["label"], label), 0) for label in labels),
                f"{row['right'] / row['rows']:.1%}",
            ]
            for row in classes
        ),
    )


def _show_mistakes(result: Mapping[str, Any]) -> None:
    if mistakes := mistakes_of(result):
        say(f"Confusion: the commonest of {len(mistakes):,} kinds of mistake")
        print_table(
            ["actual", "predicted", "rows"],
            ([str(m["actual"]), str(m["predicted"]), m["rows"]] for m in mistakes[:_MOST_LINES]),
            names=2,
        )
