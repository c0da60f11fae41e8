"""Earlier checkpoints, kept to roll back to."""

import filecmp
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tamis.core.errors import InputError
from tamis.core.files import replacing

_NAME = re.compile(r"(\d{1,15})-(\d{1,11})-(hourly|daily|replaced)")
_MOST = {"hourly": 12, "daily": 7, "replaced": 8}
_HOUR, _DAY = 3600, 86_400


class Copy(NamedTuple):
    """One earlier checkpoint. They are ordered by number, since a device's clock may step back."""

    number: int
    time: int
    reason: str
    path: Path


class History:
    """Holds hourly and daily copies, and those made before a model was replaced.

    A copy is a hard link where the file system has them, and so costs the flash no write.
    """

    def __init__(self, checkpoint: Path) -> None:
        self._checkpoint, self._folder = checkpoint, checkpoint.with_name("history")

    def copies(self) -> list[Copy]:
        """Return them, the oldest first."""
        found = ((_NAME.fullmatch(path.name), path) for path in self._folder.glob("*"))
        return sorted(Copy(int(m[1]), int(m[2]), m[3], path) for m, path in found if m)

    def keep_if_due(self, most_bytes: int) -> None:
        """Copy the checkpoint if an hour has passed, and keep the copies within a size."""
        copies, now = self.copies(), time.time()
        newest = {copy.reason: abs(now - copy.time) for copy in copies}
        fits = self._checkpoint.stat().st_size <= most_bytes
        if fits and min(newest.get("hourly", _HOUR), newest.get("daily", _HOUR)) >= _HOUR:
            copies.append(self.keep("daily" if newest.get("daily", _DAY) >= _DAY else "hourly"))
        self._thin(copies, most_bytes)

    def keep(self, reason: str = "replaced") -> Copy:
        """Copy the checkpoint."""
        last, now = next(reversed(self.copies()), None), int(time.time())
        if (
            last
            and last.reason == reason == "replaced"
            and filecmp.cmp(last.path, self._checkpoint)
        ):
            return last  # a job that fails at each start must not push the other copies out
        number = last.number + 1 if last else 1
        path = self._folder / f"{number}-{max(now, 0)}-{reason}"
        try:
            self._folder.mkdir(exist_ok=True)
            with suppress(OSError):
                os.link(self._checkpoint, path)
            if not path.exists():
                with replacing(path) as target, self._checkpoint.open("rb") as source:
                    shutil.copyfileobj(source, target)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from error
        return Copy(number, now, reason, path)

    def _thin(self, copies: list[Copy], most_bytes: int) -> None:
        """Drop the oldest of the commonest sort. The last model that was replaced always stays."""
        sorts = {reason: [copy for copy in copies if copy.reason == reason] for reason in _MOST}
        for reason, sort in sorts.items():
            while len(sort) > _MOST[reason]:
                sort.pop(0).path.unlink()
        sizes = {copy: copy.path.stat().st_size for sort in sorts.values() for copy in sort}
        del sorts["replaced"][-1:]
        while sum(sizes.values()) > most_bytes and (sort := max(sorts.values(), key=len)):
            del sizes[copy := sort.pop(0)]
            copy.path.unlink()
