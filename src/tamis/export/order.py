"""What the compiler's process is asked for, and what it answers."""

from msgspec import Struct

from tamis.export.image import Image
from tamis.miners.features.device import CType

NEXT_TARGET = "-- next target --"
"""Parts what LLVM says of each target on standard error."""


class Call(Struct):
    """A miner's C function. `kernel` is MODULE:NAME."""

    name: str
    kernel: str
    returns: CType
    takes_row: bool
    given: CType | None
    limits: tuple[float, float] | None
    fills: bool


class Order(Struct):
    """All that decides an object file for each target."""

    name: str
    targets: list[str]
    image: Image
    plan: bytes
    calls: list[Call]


class Compiled(Struct):
    """An object file, the bytes of its code and constants, and what each function calls."""

    data: bytes
    code: int
    calls: dict[str, list[str]]
