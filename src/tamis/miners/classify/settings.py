"""What a classifier is made with, and the weights that a user can give to rows and classes."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from tamis.columns.buffers import whole
from tamis.columns.numbers import to_numbers
from tamis.columns.tables import to_column
from tamis.core.errors import InputError
from tamis.miners.classify.labels import to_label
from tamis.miners.classify.state import Floats

DEFAULT_WAITING = 4 * 2**20
LIGHTEST, HEAVIEST = 1e-12, 1e12
ClassWeights = Mapping[Any, float] | Literal["balanced"] | None
_Weight = Annotated[float, msgspec.Meta(ge=LIGHTEST, le=HEAVIEST)]


class Settings(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, frozen=True):
    """What a classifier was made with. `class_weights` has each label as text."""

    published: bool = False
    waiting: int = DEFAULT_WAITING
    target: str | None = None
    threshold: Annotated[float, msgspec.Meta(gt=0, lt=1)] | None = None
    class_weights: dict[str, _Weight] | Literal["balanced"] | None = None

    def deciding(self, threshold: float | None, class_weights: ClassWeights) -> "Settings":
        """Return these settings with another way to turn probabilities into predictions."""
        if threshold is not None and class_weights is not None:
            raise InputError("give a threshold or class weights, not both")
        if threshold is not None and not LIGHTEST <= _number(threshold) < 1:
            raise InputError(f"the threshold is a probability between 0 and 1, not {threshold!r}")
        weights: Any = class_weights
        if isinstance(class_weights, Mapping):
            weights = {str(to_label(label)): _number(w) for label, w in class_weights.items()}
            for label, weight in weights.items():
                if not LIGHTEST <= weight <= HEAVIEST:
                    raise InputError(f"the weight of class {label!r} must be a positive number")
        elif class_weights not in (None, "balanced"):
            raise InputError("class weights are 'balanced', or a dict such as {'fault': 50}")
        threshold = None if threshold is None else float(threshold)
        return msgspec.structs.replace(self, threshold=threshold, class_weights=weights or None)


def row_weights(weights: Any, rows: int) -> Floats:
    """Return a weight for each row. One that is missing or negative is refused."""
    values = to_numbers(whole(to_column(weights)))
    if len(values) != rows:
        raise InputError(f"there are {rows:,} rows but {len(values):,} weights")
    if not (usable := (values >= 0) & (values <= HEAVIEST)).all():
        row = int(usable.argmin())
        found = "missing" if np.isnan(values[row]) else f"{values[row]:g}"
        raise InputError(
            f"a weight is a number from 0 to {HEAVIEST:g}; that of row {row} is {found}"
        )
    return np.where(values > 0, np.maximum(values, LIGHTEST), 0).astype(np.float32)


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan
