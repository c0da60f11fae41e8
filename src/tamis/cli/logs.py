"""The log of a command that runs for long."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tamis.cli.output import note
from tamis.core.wording import plain


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.created))
        level = "warning: " * (record.levelno >= logging.WARNING)
        with suppress(OSError):  # a log on a full disk must not stop the mining
            note(plain(f"{stamp} {level}{self.format(record)}"))


@contextmanager
def logging_to_notes(name: str, level: int) -> Iterator[None]:
    """Write a logger's records to standard error, one line each."""
    log, handler = logging.getLogger(name), _Notes()
    log.setLevel(level)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
