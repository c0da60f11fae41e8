"""What a miner offers on a device. Its own `device.py` has a function `program(miner)`."""

import math
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tamis.columns.encoding import Features
from tamis.columns.raw import Plan
from tamis.core.buffer import Buffer
from tamis.core.snapshot import Arrays

CType = Literal["void", "int", "float", "double"]
Out = Any
"""The address of some floats. It can be indexed, and has no length."""
Numbers = NDArray[np.float64]
"""One row. The first is the number that was given. The others last until the model is restored."""


class Given(NamedTuple):
    """The one number that a function takes beside the row. Outside its range, it does nothing."""

    type: CType
    name: str
    least: float = -math.inf
    most: float = math.inf


class Function(NamedTuple):
    """A C function. Its kernel takes the buffer, one row's features, `Numbers` and `out`."""

    name: str
    about: str
    kernel: Callable[[Buffer, Features, Numbers, Out], float]
    returns: CType = "void"
    given: Given | None = None
    out: tuple[str, int] | None = None
    """The name and length of an array that it fills."""
    takes_row: bool = True


class Program(NamedTuple):
    """The functions, and the names of the numbers that they take or give, such as classes."""

    functions: Sequence[Function]
    names: Mapping[str, Sequence[Any]] = MappingProxyType({})
    plan: Plan | None = None
    """How a raw row becomes what the kernels take, if not as `Encoding.plan` says."""
    arrays: Arrays | None = None
    """What the kernels of a model that does not learn there view, in place of the model's own."""
    numbers: int = 1
    """The length of `Numbers`."""
