"""Writing a file so that a failure leaves the old one whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tamis.errors import InputError

StrPath = str | os.PathLike[str]


def check_folder(path: StrPath | None) -> None:
    """Refuse, before any work, an output whose folder is missing."""
    if path is not None and not Path(path).absolute().parent.is_dir():
        raise InputError(f"cannot write {path}: its folder does not exist")


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """Open a draft that durably takes the place of `path` once the block ends without error."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            # A device or pipe, such as /dev/stdout, must be written and never replaced.
            with Path(path).open("wb") as stream:
                yield stream
        else:
            with _drafting(Path(path).resolve()) as stream:
                yield stream
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def _drafting(target: Path) -> Iterator[BinaryIO]:
    draft = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.tmp")
    try:
        with draft.open("xb") as stream:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    if os.name == "posix":
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
