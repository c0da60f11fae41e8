"""The list of commands, and how errors end them."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

import tamis
from tamis.cli.output import note
from tamis.core.registry import KINDS

# Named, not imported, so that each run loads only the command that it needs.
_COMMANDS = {
    "demo": ("demo:demo", "Run six jobs on built-in streams."),
    **{name: (f"mining:{name}", kind.summary) for name, kind in KINDS.items()},
    "sieve": ("sieve:sieve", KINDS["sieve"].summary),  # it reads the whole stream first
    "agent": ("agent:agent", "Mine a live stream within this device's budget."),
    "accept": ("agent_orders:accept", "Accept an agent's alert as normal."),
    "rollback": ("agent_orders:rollback", "Return an agent's miner to an earlier checkpoint."),
    "serve": ("serve:serve", "Merge fleets of agents, and mine for those that cannot keep up."),
    "migrate": ("migrate:migrate", "Move a running job to another device."),
    "compare": ("migrate:compare", "Measure a device's model against the server's."),
    "predict": ("models:predict", "Apply a saved model to rows."),
    "inspect": ("models:inspect", "Show what a saved model has found."),
    "merge": ("models:merge", "Combine saved models into one."),
    "export": ("export:export", "Compile a saved model for a microcontroller or a small board."),
    "generate": ("generate:generate", "Write a synthetic stream."),
    "warmup": ("warmup:warmup", "Compile ahead, as when building an image."),
    "completion": ("warmup:completion", "Print a shell's completion script."),
}

app = App(
    name="tamis",
    help="Mine data streams inside a budget of memory, CPU or error.",
    help_format="plaintext",
    version=lambda: tamis.__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
for order, (name, (target, summary)) in enumerate(_COMMANDS.items()):
    app.command(f"tamis.cli.{target}", name=name, help=summary, sort_key=order)


class _WithoutUnusedImports:
    """Keeps Arrow from importing pandas, and Numba SciPy's linear algebra.

    Each takes a quarter of a second, and no command uses either.
    """

    def find_spec(self, name: str, *_: object) -> None:
        if name in ("pandas", "scipy.linalg"):
            raise ModuleNotFoundError(name=name)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Bad usage or input gives one message and status 2."""
    # With its own allocator, Arrow holds tens of MiB more, and more as a stream goes on.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Our matrices are small, and the threads of NumPy's BLAS would spin on the reader's cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if arguments is None:
        sys.meta_path.insert(0, _WithoutUnusedImports())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:
        warnings.formatwarning = lambda message, *_where: f"tamis: {message}\n"
    try:
        status = app(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except (CycloptsError, tamis.TamisError) as error:
        note(f"tamis: {error}")
        return 2
    except BrokenPipeError:
        # Python flushes standard output again at exit, and would report the same pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    return status if isinstance(status, int) else 0
