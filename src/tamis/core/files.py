"""Writing a file so that a failure leaves the old one whole."""

import errno
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from tamis.core.errors import InputError

StrPath = str | os.PathLike[str]
_MOST_TOML_BYTES = 1 << 20


class FolderInUse(InputError):
    """Another process holds a state folder."""


def is_disk_full(error: BaseException) -> bool:
    """Tell whether an error was caused by a lack of room, in a file or in SQLite."""
    cause = error.__cause__ or error
    if getattr(cause, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_IOERR_WRITE"):
        return True
    return isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def sync(descriptor: int) -> None:
    """Put a file on the disk itself. On macOS, fsync leaves it in the drive's cache."""
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # not every file system has it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def check_folder(path: StrPath | None) -> None:
    """Refuse, before any work, an output whose folder is missing, or that is a folder."""
    if path is not None and Path(path).is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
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


def write_secret(path: Path) -> None:
    """Write a new random token that only its owner can read."""
    with replacing(path) as stream:
        os.fchmod(stream.fileno(), 0o600)
        stream.write(os.urandom(32).hex().encode() + b"\n")


def lock_folder(path: Path, holder: str) -> TextIO:
    """Make a state folder. Return a lock on it, held until it is closed or the process dies."""
    if sys.platform == "win32":
        raise InputError("a state folder needs Linux or macOS; on Windows, use WSL or a container")
    import fcntl

    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (path / "lock").open("a")
    except OSError as error:
        raise InputError(f"cannot use {path} as a state folder: {error.strerror}") from error
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise FolderInUse(f"another {holder} is using the state folder {path}") from None
    return lock


@contextmanager
def _drafting(target: Path) -> Iterator[BinaryIO]:
    draft = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.tmp")
    try:
        with draft.open("xb") as stream:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            sync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(target.parent)


def sync_folder(path: Path) -> None:
    """Make the names in a folder durable."""
    if os.name == "posix":
        folder = os.open(path, os.O_RDONLY)
        try:
            sync(folder)
        finally:
            os.close(folder)


def read_toml(path: Path) -> dict[str, Any]:
    """Return the tables of a file of settings."""
    import tomllib

    try:
        with path.open("rb") as stream:
            data = stream.read(_MOST_TOML_BYTES + 1)
        if len(data) > _MOST_TOML_BYTES:
            raise InputError(f"{path} is over 1MiB, too long for a file of settings")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
