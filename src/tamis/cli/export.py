"""`tamis export`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tamis.cli.output import note, print_result, print_table, say
from tamis.core.registry import load

_TARGETS = "cortex-m4, cortex-m0, rv32imc, linux-x86_64 or linux-aarch64."


def export(
    model: Annotated[Path, Parameter(help="A file that --save wrote.")],
    /,
    *,
    target: Annotated[str, Parameter(help=_TARGETS)],
    out: Annotated[Path, Parameter(help="The folder for the header and the object file.")] = Path(),
    name: Annotated[
        str | None, Parameter(help="What the files and functions are called; by default as MODEL.")
    ] = None,
    json: Annotated[bool, Parameter(help="Print one JSON object.")] = False,
) -> None:
    """Compile a saved model for a microcontroller or a small board, where it goes on learning."""
    miner = load(model)
    note(f"tamis: compiling for {target}")
    found = miner.export(target, out, name or model.stem)
    if json:
        files = {"header": str(found.header), "object": str(found.object)}
        print_result(found._asdict() | files, as_json=True)
        return
    say(f"Wrote {found.header} and {found.object}")
    sizes = [
        ["flash", found.flash, f"{found.code:,} of code, and the first state; libm is not counted"],
        ["RAM", found.ram, "the model; there is no heap"],
        ["stack", found.stack, "the deepest call"],
    ]
    print_table(["needs", "bytes", "for"], sizes)
