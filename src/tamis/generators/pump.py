"""A pump's sensors, once a minute, with one fault in each day after the first."""

import numpy as np
import pyarrow as pa

from tamis.generators.numbered import Dice, Numbered, Numbers

_START = 1_704_067_200  # 2024-01-01, UTC
_DAY = 1440
_FAULTS = ("valve", "bearing", "sensor", "surge")
_MINUTES = np.array([90, 120, 60, 1])


def pump(faults: bool = True, labels: bool = False, seed: int = 0) -> Numbered:
    """Return rows of time, flow, pressure, current, vibration and temperature.

    In turn a valve sticks, a bearing shakes, the pressure sensor freezes and the current surges.
    With `labels`, a last column names the fault.

    >>> next(iter(pump())).schema.names
    ['time', 'flow', 'pressure', 'current', 'vibration', 'temperature']
    """
    dice = Dice(seed)

    def make(numbers: Numbers) -> dict[str, pa.Array]:
        days, noise = numbers // _DAY, dice.normal(numbers, 6).T
        turn = (days - 1) % len(_FAULTS)
        since = numbers % _DAY - 300 - dice.below(800, days, 0)
        faulty = (days > 0) & (since >= 0) & (since < _MINUTES[turn]) & faults
        valve, bearing, sensor, surge = (faulty & (turn == at) for at in range(len(_FAULTS)))
        load, warmth = noise[5], np.sin(2 * np.pi * (numbers / _DAY - 0.375))
        readings = {
            "flow": (32 + 0.4 * load + 0.2 * noise[0] - 3 * valve).round(2),
            "pressure": np.where(sensor, 2.41, 2.4 + 0.05 * noise[1]).round(3),
            "current": (11 + 0.3 * load + 0.1 * noise[2] + 6 * surge).round(2),
            "vibration": (1.2 + 0.06 * noise[3] + 0.3 * bearing).round(3),
            "temperature": (45 + 4 * warmth + 0.2 * noise[4]).round(1),
        }
        columns = {"time": pa.array(_START + 60 * numbers, pa.timestamp("s", "UTC"))}
        columns |= {name: pa.array(values) for name, values in readings.items()}
        if labels:
            columns["fault"] = pa.array([*_FAULTS, "none"]).take(
                np.where(faulty, turn, len(_FAULTS))
            )
        return columns

    return Numbered(make)
