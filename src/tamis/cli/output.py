"""What commands print. Results go to standard output, and all else to standard error."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tamis.core.wording import plain


def say(text: str = "") -> None:
    """Print a line of a result."""
    print(plain(text))


def note(text: str) -> None:
    """Print a remark that is not part of the result."""
    print("\n".join(map(plain, text.split("\n"))), file=sys.stderr, flush=True)


def print_result(result: Mapping[str, Any], as_json: bool) -> None:
    """Print a result as one JSON object, or for people."""
    if as_json:
        import msgspec

        sys.stdout.flush()
        sys.stdout.buffer.write(msgspec.json.encode(result) + b"\n")
    else:
        from tamis.pictures.text import to_text

        print(to_text(result))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a table."""
    from tamis.pictures.text import table_text

    print(table_text(header, rows))


def explain_compiling() -> None:
    """Say so if this run has to compile kernels, and on a terminal show how far it has come."""
    from tamis.jit import before_compiling, cache

    compiled: list[str] = []

    def explain(kernel: str) -> None:
        if not compiled:
            nowhere = "set NUMBA_CACHE_DIR to a folder that can be written, or every run will"
            later = "later runs start at once" if cache.folder() else nowhere
            note(f"tamis: compiling for this machine; {later}")
        compiled.append(kernel)
        if sys.stderr.isatty():
            note(f"  {len(compiled)}. {kernel.strip('_').replace('_', ' ')}")

    before_compiling[:] = [explain]
