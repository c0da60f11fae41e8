"""The step in which a column is reported."""

import numpy as np
import pytest

from tamis.columns.steps import steps_of

RANDOM = np.random.default_rng(0)
BELL = RANDOM.normal(size=500)


@pytest.mark.parametrize(
    ("values", "step"),
    [
        ((230 + 3 * BELL).round(), 1),
        ((230 + 0.4 * BELL).round(), 1),
        ((21 + 0.3 * BELL).round(1), 0.1),
        ((40 * BELL).round() * 0.0625, 0.0625),
        ((RANDOM.choice([100, 500], 500) + 2 * BELL).round(), 1),
        (np.where(RANDOM.random(500) < 0.9, np.nan, (230 + 3 * BELL).round()), 1),
        (BELL, 0),
        (np.maximum(BELL, 0), 0),
        (BELL > 0, 0),
        (RANDOM.choice([0, 1200, 2400], 500), 0),
        (np.full(500, 7), 0),
        (np.full(500, np.nan), 0),
    ],
)
def test_a_rounded_reading_has_a_step_and_a_state_has_none(values, step):
    assert steps_of(values.astype(float)[:, np.newaxis])[0] == pytest.approx(step)
