"""The aggregates, as the kernels number them.

A tally holds a few planes of numbers for each: first the count of values, then their sum, least or
greatest; for `stddev`, their mean and the sum of squared deviations from it.
"""

import math

COUNT, SUM, AVG, MIN, MAX, STDDEV = range(6)
PRESENT = 6
"""A count that has no answer where it is 0, as a group without rows has none."""

EMPTY_PLANES = {
    COUNT: (0.0,),
    SUM: (0.0, 0.0),
    AVG: (0.0, 0.0),
    MIN: (0.0, math.inf),
    MAX: (0.0, -math.inf),
    STDDEV: (0.0, 0.0, 0.0),
}
