"""A column of text as a few features.

The first names each get a slot, which is 1 for that name and 0 for others. Later names are
points on a sphere in three spare features, placed by their hash: apart, but without a name.
"""

import hashlib
import math
from collections.abc import Iterable, Sequence
from itertools import islice

import msgspec
import numpy as np
from numpy.typing import NDArray

SPARE = 3
OTHER_NAME = "(other)"
TEXT_BYTES_A_SLOT = 32
OBJECT_BYTES_A_SLOT = 96  # a Python string and its place in a dict


class Categories:
    """The names of one column, in at most `slots` slots and a fixed amount of text."""

    def __init__(self, slots: int, names: Iterable[str]) -> None:
        self.slots = slots
        self.width = slots + SPARE
        self.codes: dict[str, int] = {}
        self._text_left = slots * TEXT_BYTES_A_SLOT
        for name in names:
            self._code(name, learn=True)

    def keep(self, count: int) -> None:
        """Forget all names but the first."""
        self.codes = dict(islice(self.codes.items(), count))
        self._text_left = self.slots * TEXT_BYTES_A_SLOT - sum(map(_size, self.codes))

    def point(self, name: str | None, learn: bool) -> list[float]:
        """Return a name's features. Only with `learn` does a new name take a free slot."""
        if name is None:
            return [math.nan] * self.width
        point = [0.0] * self.width
        if (code := self._code(name, learn)) is None:
            point[self.slots :] = _on_sphere(name)
        else:
            point[code] = 1.0
        return point

    def points(
        self, names: Sequence[str | None], codes: NDArray[np.integer], learn: bool
    ) -> NDArray[np.float64]:
        """Return the features of rows that have `names[codes]`."""
        firsts = np.full(len(names), len(codes))
        firsts[codes[::-1]] = np.arange(len(codes))[::-1]
        # In the order in which they first come, since that gives the slots.
        used = firsts.argsort()[: np.count_nonzero(firsts < len(codes))]
        points = np.array([self.point(names[code], learn) for code in used.tolist()])
        firsts[used] = np.arange(len(used))
        return points.take(firsts.take(codes), axis=0)

    def commonest(self, means: NDArray[np.floating]) -> list[str]:
        """Return the commonest name for each row of means. The unnamed rest is many names."""
        names = [*self.codes, OTHER_NAME]
        named = means[:, : len(self.codes)]
        shares = np.column_stack([named, (1 - named.sum(axis=1)) / 8])
        return [names[index] for index in shares.argmax(axis=1)]

    def mapping_from(self, other: "Categories") -> NDArray[np.float64]:
        """Learn another column's names, and return the matrix from its features to these."""
        mapping = np.zeros((other.width, self.width))
        for name, code in other.codes.items():
            mapping[code] = self.point(name, learn=True)
        mapping[other.slots :, self.slots :] = np.eye(SPARE)
        return mapping

    def _code(self, name: str, learn: bool) -> int | None:
        if (code := self.codes.get(name)) is not None or len(self.codes) == self.slots:
            return code
        size = _size(name)
        if size > self._text_left:
            return None
        code = len(self.codes)
        if learn:
            self.codes[name] = code
            self._text_left -= size
        return code


def _size(name: str) -> int:
    return len(msgspec.json.encode(name)) + 1


def _on_sphere(name: str) -> Sequence[float]:
    digest = hashlib.blake2b(name.encode(errors="replace"), digest_size=8).digest()
    height = int.from_bytes(digest[:4]) / 2**31 - 1
    angle = int.from_bytes(digest[4:]) / 2**32 * math.tau
    radius = math.sqrt(1 - height * height)
    return radius * math.cos(angle), radius * math.sin(angle), height
