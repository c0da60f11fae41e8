"""Checking X as scikit-learn does, without losing the types of a frame's columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.utils.validation import validate_data

from tamis.columns.tables import position_names, to_table
from tamis.core.errors import InputError


def checked_rows(estimator: Any, X: Any, *, reset: bool) -> Any:
    """Return a matrix, or a table for a data frame. `reset` records the columns of a first fit."""
    if not hasattr(X, "columns"):
        return validate_data(estimator, X, reset=reset, ensure_all_finite=False)
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    table = to_table(X)
    if not table.num_rows:
        raise InputError(f"X has the shape {table.shape}; it needs at least one row and column")
    return table


def roles_for(rows: Any, given: Mapping[str, str] | None) -> dict[str, str]:
    """Make every column of numbers a feature: in scikit-learn, the caller has chosen them."""
    if isinstance(rows, np.ndarray):
        numbers = position_names(rows.shape[1])
    else:
        numbers = [field.name for field in rows.schema if _is_number(field.type)]
    return dict.fromkeys(numbers, "number") | dict(given or {})


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))
