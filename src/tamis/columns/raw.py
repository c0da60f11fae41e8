"""One raw row as features, inside a kernel.

A raw row has a float for each of `Encoding.inputs`: NaN where missing, and for a category the
place of its name in `Categories.codes`. Any higher whole number stands for a name with no slot.
`Encoding.plan` says what becomes of each.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.columns.categories import SPARE
from tamis.jit import inline, lean

AS_IS, LOGARITHM, DIRECTION, CODE, SLOT = range(5)
"""A `CODE` fills a feature for each slot, and a `SLOT` one with its number, or `slots` for none."""
STEP = np.dtype(
    [
        ("kind", "<i2"),
        ("slots", "<i2"),  # of a category
        ("feature", "<i4"),  # the first that it fills
        ("floor", "<f8"),  # what stands for the logarithm of 0
    ]
)
Plan = NDArray[Any]
Values = NDArray[Any]


@inline
def encode_row(plan: Plan, raw: Values, features: Values) -> None:
    """Write the features of one raw row."""
    for column in range(len(plan)):
        step, value = plan[column], float(raw[column])
        kind, at = step["kind"], int(step["feature"])
        if kind == AS_IS:
            features[at] = value
        elif kind == LOGARITHM:
            features[at] = logarithm(value, step["floor"])
        elif kind == DIRECTION:
            features[at], features[at + 1] = direction(value)
        elif kind == SLOT:
            features[at] = np.floor(min(value, step["slots"])) if value >= 0 else math.nan
        else:
            _encode_category(value, int(step["slots"]), features, at)


@lean
def encode_rows(plan: Plan, raw: NDArray[np.float64], features: NDArray[np.float64]) -> None:
    """Write the features of raw rows."""
    for row in range(len(raw)):
        encode_row(plan, raw[row], features[row])


@inline
def logarithm(value: float, floor: float) -> float:
    """Return a cell of a `log` column. One below 0 is missing."""
    if value > 0:
        return math.log(value)
    return floor if value == 0 else math.nan


@inline
def direction(degrees: float) -> tuple[float, float]:
    """Return a cell of an `angle` column, as a point on a circle."""
    if not abs(degrees) < 1e15:
        return math.nan, math.nan
    radians = degrees % 360 * (math.pi / 180)
    return math.cos(radians), math.sin(radians)


@inline
def _encode_category(code: float, slots: int, features: Values, at: int) -> None:
    known = 0 <= code < 2.0**53
    for slot in range(slots + SPARE):
        features[at + slot] = 0.0 if known else math.nan
    if known and code < slots:
        features[at + int(code)] = 1.0
    elif known:
        spare = at + slots
        features[spare], features[spare + 1], features[spare + 2] = _on_sphere(code)


@inline
def _on_sphere(code: float) -> tuple[float, float, float]:
    """Spread codes evenly, by the two ratios of the plastic number."""
    height, angle = 2 * (code * 0.7548776662 % 1) - 1, math.tau * (code * 0.5698402910 % 1)
    radius = math.sqrt(1 - height * height)
    return radius * math.cos(angle), radius * math.sin(angle), height
