"""`tamis warmup` and `tamis completion`: setting up an installation."""

from typing import Annotated, Literal

from cyclopts import Parameter

from tamis.cli.output import note, say
from tamis.core.errors import TamisError


def warmup() -> None:
    """Compile every kernel now, so that no later run waits. Run it when building an image."""
    from tamis.cli.rehearsal import REHEARSALS
    from tamis.jit import cache_folder

    if (folder := cache_folder()) is None:
        raise TamisError(
            "there is no folder to keep compiled code in; run this as the owner of the "
            "installation, or set NUMBA_CACHE_DIR to a folder that can be written"
        )
    for rehearse in REHEARSALS:
        note(f"tamis: compiling {rehearse.__doc__}")
        rehearse()
    say(f"The compiled code is under {folder}")


def completion(
    shell: Annotated[Literal["bash", "zsh", "fish", "powershell"], Parameter(help="Your shell.")], /
) -> None:
    """Print a shell's completion script."""
    from tamis.cli.app import app

    print(app.generate_completion(shell=shell))
