"""Gauges, each of which learns what is usual for one signal and says how far it is from that.

A deviation is counted in the larger of two scales. One is the standard deviation, widened while
there is little evidence for it. The other follows from the most extreme value learnt, so that a
signal with heavy tails must break its record by a margin. Scales are renewed only now and then,
so that a fault which builds up over a few rows cannot widen them as it goes.
"""

import numpy as np

from tamis.jit import helper, inline
from tamis.jit.lanes import LANES, at_most, divide, load, lowest, minimum, splat, store, where_less
from tamis.miners.detect.state import (
    COUNT,
    DOWNWARD,
    HIGH,
    LAST,
    LOW,
    MEAN,
    SIGNAL,
    SOUND_HIGH,
    SOUND_LOW,
    STEP_VARIANCE,
    UPWARD,
    VARIANCE,
    F,
    Floats,
)

HORIZON = F(8192)  # rows that the moments remember
_RECORD = F(4.4)  # the deviation at which the most extreme value learnt stands, at the most
_TAME = F(3)
_LEAST_EVIDENCE = F(24)
_DOUBT, _DOUBT_OF_MEANS, _DOUBT_OF_WANDER = F(6), F(2), F(30)
_BRIEF_ROWS, _AMPLE_ROWS = F(500), F(2048)  # of evidence on a shift
_LONGEST_SHIFT = F(128)
_FEWER_TRIES = F(0.08)  # 2 / deviation ** 2 at the default sensitivity
_HEAVY, _MOST_GROWTH = F(1.25), F(3)
TINY = F(1e-30)


@inline
def deviation(gauges: Floats, at: int) -> F:
    """Return how many scales a signal is from its mean: 0 if it is missing or not yet known."""
    gap = gauges[SIGNAL, at] - gauges[MEAN, at]
    found: F = gap * gauges[UPWARD, at] if gap > 0 else -gap * gauges[DOWNWARD, at]
    return found if found > 0 else F(0)


@inline
def largest_deviation(gauges: Floats) -> F:
    """Return the largest `deviation` of all."""
    size, zero = gauges.shape[1], splat(0)
    least = zero
    for at in range(0, size, LANES):
        gap = load(gauges, SIGNAL * size + at) - load(gauges, MEAN * size + at)
        above = (zero - gap) * load(gauges, UPWARD * size + at)
        least = minimum(minimum(above, gap * load(gauges, DOWNWARD * size + at)), least)
    return -lowest(least)


@inline
def tamed(gauges: Floats, at: int, value: F, reach: F) -> F:
    """Return a value, or the nearest that is within `reach` of a gauge's last signal."""
    low, high = gauges[LAST, at] - reach, gauges[LAST, at] + reach
    value = low if value < low else value
    return F(high if value > high else value)


@inline
def smooth_gaps(gauges: Floats, at: int, of: int, gap: F, rate: F, reach: F) -> None:
    """Make a signal the moving mean of gauge `of`, whose gaps reach only a few deviations."""
    if gauges[COUNT, of] >= _LEAST_EVIDENCE:
        reach = min(reach, _TAME * np.sqrt(gauges[VARIANCE, of]))
    gauges[SIGNAL, at] = gauges[LAST, at] + rate * (
        tamed(gauges, at, gap, reach) - gauges[LAST, at]
    )


@helper
def learn_signals(gauges: Floats, learning: bool) -> None:
    """Learn each signal that is present, or only note it as the last one."""
    size, zero, one, endless = gauges.shape[1], splat(0), splat(1), splat(np.inf)
    for at in range(0, size, LANES):
        given, last = load(gauges, SIGNAL * size + at), load(gauges, LAST * size + at)
        signal = where_less(given, endless, given, last)
        store(gauges, LAST * size + at, signal)
        if not learning or not at_most(given, np.inf):
            continue
        present = where_less(given, endless, one, zero)
        count = minimum(load(gauges, COUNT * size + at) + present, splat(HORIZON))
        store(gauges, COUNT * size + at, count)
        # A count starts below 0, and until it passes 1 the gauge only follows its signal.
        rate = where_less(one, count, divide(present, count), one)
        mean = load(gauges, MEAN * size + at)
        gap = where_less(one, count, signal - mean, zero)
        mean = where_less(one, count, mean + rate * gap, signal)
        store(gauges, MEAN * size + at, mean)
        variance = load(gauges, VARIANCE * size + at)
        store(gauges, VARIANCE * size + at, variance + rate * (gap * gap - variance))
        step, steps = signal - last, load(gauges, STEP_VARIANCE * size + at)
        step = where_less(one, count, step, zero)
        store(gauges, STEP_VARIANCE * size + at, steps + rate * (step * step - steps))
        high, low = load(gauges, HIGH * size + at), load(gauges, LOW * size + at)
        high = where_less(one, count, where_less(high, given, given, high), signal)
        store(gauges, HIGH * size + at, high)
        store(gauges, LOW * size + at, where_less(one, count, minimum(given, low), signal))


@inline
def withhold(gauges: Floats, at: int) -> None:
    """Keep a signal from being learnt. Its extremes are noted, in case the alert is accepted."""
    signal = gauges[SIGNAL, at]
    if signal == signal:
        gauges[LAST, at], gauges[SIGNAL, at] = signal, np.nan
        gauges[HIGH, at], gauges[LOW, at] = (
            max(gauges[HIGH, at], signal),
            min(gauges[LOW, at], signal),
        )


@inline
def take_back(gauges: Floats, at: int, growth: F) -> None:
    """Forget a signal's extremes since its scales were renewed, past `growth` times the old."""
    mean = gauges[MEAN, at]
    gauges[HIGH, at] = min(gauges[HIGH, at], mean + growth * (gauges[SOUND_HIGH, at] - mean))
    gauges[LOW, at] = max(gauges[LOW, at], mean + growth * (gauges[SOUND_LOW, at] - mean))


@inline
def forget(gauges: Floats, at: int, ignored: F) -> None:
    """Start a gauge afresh. It learns nothing from its first `ignored` signals."""
    gauges[COUNT, at], gauges[UPWARD, at], gauges[DOWNWARD, at] = -ignored, 0, 0


@inline
def wander(gauges: Floats, at: int, rate: F) -> F:
    """Return about how many rows a signal stays where it is, beyond what its smoothing explains.

    Its variance is then far above what its steps would give to noise smoothed at this `rate`.
    """
    rows = F(2) * rate * gauges[VARIANCE, at] / (gauges[STEP_VARIANCE, at] + TINY) - F(1)
    return F(min(max(rows, F(0)), F(1e6)))


@inline
def doubt(gauges: Floats, at: int, rate: F) -> F:
    """Return the factor by which a signal's spread may yet prove wider than it has been.

    One that wanders has shown only a few independent values, however many rows it has had.
    """
    rows = _DOUBT + _DOUBT_OF_MEANS / rate + _DOUBT_OF_WANDER * wander(gauges, at, rate)
    return F(F(1) + rows / max(gauges[COUNT, at], F(1)))


@inline
def doubt_of_shift(gauges: Floats, at: int, rate: F) -> F:
    """Like `doubt`, for a level less its baseline, which is steady even where the level is not.

    So its wander soon stops being a cause for doubt. It then allows a lower limit, since a slow
    signal has fewer tries at crossing one (Rice's formula).
    """
    count, slowness = max(gauges[COUNT, at], F(1)), wander(gauges, at, rate)
    youth = min(_BRIEF_ROWS / count, F(1))
    rows = _DOUBT + _DOUBT_OF_MEANS / rate + _DOUBT_OF_WANDER * slowness * youth * youth
    saved = _FEWER_TRIES * np.log(F(1) + min(slowness, _LONGEST_SHIFT))
    return F((F(1) + rows / count) * np.sqrt(F(1) - saved * min(count / _AMPLE_ROWS, F(1))))


@inline
def tail_growth(gauges: Floats, at: int, step: F) -> F:
    """Return by what factor a tail as heavy as a signal's may break its records: 1 if it is light.

    One `step` from the mean is no tail, so a rare flag has none.
    """
    mean = gauges[MEAN, at]
    reach = max(gauges[SOUND_HIGH, at] - mean, mean - gauges[SOUND_LOW, at]) - step
    heaviness = reach / (_RECORD * np.sqrt(gauges[VARIANCE, at]) + TINY)
    return F(min(max(heaviness / _HEAVY, F(1)), _MOST_GROWTH))


@helper
def renew(
    gauges: Floats, at: int, widening: F, skew: F, floor: F, step: F, margin: F, fading: F
) -> None:
    """Work out a gauge's scales, no finer than `floor`.

    Its standard deviation is taken times `widening`, and upwards by the share `skew` more. Its
    records lose the share `fading`, and may always be broken by one `step`.
    """
    mean = gauges[MEAN, at]
    high = gauges[HIGH, at] + fading * (mean - gauges[HIGH, at])
    low = gauges[LOW, at] + fading * (mean - gauges[LOW, at])
    gauges[HIGH, at], gauges[SOUND_HIGH, at] = high, high
    gauges[LOW, at], gauges[SOUND_LOW, at] = low, low
    gauges[UPWARD, at], gauges[DOWNWARD, at] = 0, 0
    if gauges[COUNT, at] >= _LEAST_EVIDENCE:
        spread, floor = np.sqrt(gauges[VARIANCE, at]) * widening, max(floor, F(1e-12))
        above, below = (high - mean + step) * margin, (mean - low + step) * margin
        gauges[UPWARD, at] = F(1) / max(spread + spread * skew, floor, above / _RECORD)
        gauges[DOWNWARD, at] = F(1) / max(spread, floor, below / _RECORD)
